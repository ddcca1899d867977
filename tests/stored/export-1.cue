TITLE "song"
FILE "song.wav" WAVE
  TRACK 01 AUDIO
    TITLE "A silence"
    INDEX 01 00:00:00
  TRACK 02 AUDIO
    TITLE "B pre-chorus"
    INDEX 01 00:00:15
  TRACK 03 AUDIO
    TITLE "B chorus"
    INDEX 01 00:00:45
