"""Tables and typed lists. Each describes 90 s of audio unless its test states another duration."""

import csv
import io
import random

import pytest

from msaf_camhsa import InputError, load
from msaf_camhsa.annotations.references import read_levels, read_reference

EXPECTED = [(0, 10.5, "Intro"), (10.5, 70.25, "Café verse 1"), (70.25, 90, "B")]
# V stands for the second label.
LABEL_FILES = {
    "tabs": "0\t10.5\tIntro\n10.5\t70.25\tV\n70.25\t90\tB\n",
    "double tabs": "0\t10.5\t\tIntro\n10.5\t70.25\t\tV\n70.25\t90\t\tB\n",
    "tabs and spaces": "0\t10.5\tIntro\n10.5 70.25 V\n70.25\t90  B\n",
    "a tab, then a space": "0\t10.5 Intro\n10.5\t70.25 V\n70.25\t90 B\n",
    "spaces": "# made on 3 May\n0.0  10.5 Intro\n\n10.5 70.25 V\n70.25 90.0 B",
    "spaces under a header": "Start Time  End Time  Label\n0 10.5 Intro\n10.5 70.25 V\n70.25 90 B\n",
    "a comment for a header": "# start duration label\n0 10.5 Intro\n10.5 59.75 V\n70.25 19.75 B\n",
    "a row commented out": "0\t10.5\tIntro\n#10.5\t30\tOld\n10.5\t70.25\tV\n70.25\t90\tB\n",
    "title": 'Song,,\r\n\r\nStart (s),End,Label\r\n0,10.5,Intro\r\n10.5,70.25,"V"\r\n70.25,90,B\r\n,,\r\n',
    "numbered title": "01 My song\n0\tIntro\n10.5\tV\n70.25\tB\n",
    "a title that starts with a number": "20 Years Gone\n0:00 Intro\n0:10.5 V\n1:10.25 B\n",
    "a title above unsorted rows": "Song\nB,70.25,90\nIntro,0,10.5\nV,10.5,70.25\n",
    "details above": "Tempo,120\nLength,1:30\n\nstart,end,label\n0,10.5,Intro\n10.5,70.25,V\n70.25,90,B\n",
    "details, no header": "Tempo,120\n0,10.5,Intro\n10.5,70.25,V\n70.25,90,B\nMade with an editor\n",
    "sep line": "sep=;\nstart;end;label\n0;10.5;Intro\n10.5;70.25;V\n70.25;90;B\n",
    "decimal commas": "Start;End;Label\r0;10,5;Intro\r10,5;70,25;V\r70,25;90;B\r",
    "decimal commas and spaces": "0,0 Intro\n10,5 V\n70,25 B\n",
    "comma and space": "0, 10.5, Intro\n10.5, 70.25, V\n70.25, 90, B\n",
    "german": "Anfang;Ende;Bezeichnung\n0;10,5;Intro\n10,5;70,25;V\n70,25;90;B\n",
    "a language that we lack": "Alku;Loppu;Osa\n0;10,5;Intro\n10,5;70,25;V\n70,25;90;B\n",
    "one known heading": "Start;Slut;Navn\n0;10,5;Intro\n10,5;70,25;V\n70,25;90;B\n",
    "function header": "start,end,function\n0,10.5,Intro\n10.5,70.25,V\n70.25,90,B\n",
    "title column": "title,start,end,type\nSong,0,10.5,Intro\nSong,10.5,70.25,V\nSong,70.25,90,B\n",
    "name column": "name,start,end,kind\nSong,0,10.5,Intro\nSong,10.5,70.25,V\nSong,70.25,90,B\n",
    "title, no header": "01 Song,0,10.5,Intro\n01 Song,10.5,70.25,V\n01 Song,70.25,90,B\n",
    "numbered sections": "section,name,start,end\n1,Intro,0,10.5\n2,V,10.5,70.25\n3,B,70.25,90\n",
    "notes column": "start,end,label,notes\n0,10.5,Intro,\n10.5,70.25,V,check 2\n70.25,90,B,\n",
    "bars and seconds": "start_bar,startTime,label\n1,0,Intro\n5,10.5,V\n33,70.25,B\n",
    "an unknown number": "start,energy,label\n0,70,Intro\n10.5,80,V\n70.25,95,B\n",
    "milliseconds": "start_ms,end_ms,label\n0,10500,Intro\n10500,70250,V\n70250,90000,B\n",
    "units row": "start,end,label\nms,ms,\n0,10500,Intro\n10500,70250,V\n70250,90000,B\n",
    "unnamed milliseconds": "0\t10500\tIntro\n10500\t70250\tV\n70250\t90000\tB\n",
    "hundredths": '0\t1050\t"Intro"\n1050\t7025\t"V"\t(-10)\n7025\t9000\t"B"\n',
    "clock times": "0:00,0:10.5,Intro\n0:10.5,1:10.25,V\n00:01:10.25,1:30,B\n",
    "spoken times": "0s\tIntro\n10.5 sec\tV\n1m10.25s\tB\n1'30\"\tEnd\n",
    "durations": "label,time,duration\nIntro,0,10.5\nV,10.5,59.75\nB,70.25,19.75\n",
    "unnamed durations": "0,10.5,Intro\n10.5,59.75,V\n70.25,19.75,B\n",
    "sonic visualiser": "0.0,1,10.5,Intro\n10.5,2,59.75,V\n70.25,1,19.75,B\n",
    "sonic annotator": '"a.mp3",0.0,10.5,1,"Intro"\n,10.5,59.75,2,"V"\n,70.25,19.75,1,"B"\n',
    "reaper": "#,Name,Start,End,Length\nR1,Intro,0:00.0,0:10.5,0:10.5\nR2,V,0:10.5,1:10.25,0:59.75\nR3,B,1:10.25,1:30,",
    "audition": "Name\tStart\tDuration\tTime Format\tType\nIntro\t0:00.0\t0:00.0\tdecimal\tCue\n"
    "V\t0:10.5\t0:00.0\tdecimal\tCue\nB\t1:10.25\t0:00.0\tdecimal\tCue\n",
    "starts only": "0\tIntro\n10.5\tV\n70.25\tB\n90\tEnd\n",
    "an open end": "start,end,label\n0,10.5,Intro\n10.5,70.25,V\n70.25,,B\n",
    "audacity points": "0\t0\tIntro\n10.5\t10.5\tV\n70.25\t70.25\tB\n",
    "audacity spectral": "0,0\t10,5\tIntro\n\\\t20,0\t900,0\n10,5\t70,25\tV\n70,25\t90,0\tB\n",
    "notes": "0\t10.5\tIntro\n10.5\t70.25\tV\n70.25\t90\tB\n15\t15\tcheck\n70.25\t70.25\tlate?\n",
    "a row twice": "0\t10.5\tIntro\n0\t10.5\tIntro\n10.5\t70.25\tV\n70.25\t90\tB\n",
    "a region around the song": "0\t90\tSong\n0\t10.5\tIntro\n10.5\t70.25\tV\n70.25\t90\tB\n",
    "row numbers": ",start,end,label\n0,0,10.5,Intro\n1,10.5,70.25,V\n2,70.25,90,B\n",
    "row numbers, no header": "1,0,Intro\n2,10.5,V\n3,70.25,B\n",
    "unsorted": "70.25\t90\tB\n0\t10.5\tIntro\n10.5\t70.25\tV\n",
    "dashes": "0:00 - 0:10.5 Intro\n0:10.5 – 1:10.25: V\n1:10.25-1:30 - B\n",
    "ranges in a cell": "Time,Section\n0:00-0:10.5,Intro\n0:10.5-1:10.25,V\n1:10.25-1:30,B\n",
    "a video's description": "Chapters:\n[0:00] Intro\n[0:10.5] V\n[1:10.25] B\n",
    "a numbered list": "1. 0:00 - Intro\n2. 0:10.5 - V\n3. 1:10.25 - B\n",
    "label first": "Intro: 0:00\nV: 0:10.5\nB 1:10.25\n",
    "label, then a range": "Intro (0:00-0:10.5)\nV (0:10.5 - 1:10.25)\nB (1:10.25 to 1:30)\n",
    "song section": "Start,End,Song Section\n0,10.5,Intro\n10.5,70.25,V\n70.25,90,B\n",
    "song part": "Time,Description,Song Part\n0,piano,Intro\n10.5,drums,V\n70.25,band,B\n",
    "energy level": "Start,Section,Energy level\n0,Intro,low\n10.5,V,high\n70.25,B,low\n",
    "level of energy": "Start,Level,Section\n0,low,Intro\n10.5,high,V\n70.25,low,B\n",
    "field words in other headings": "Fade in,Start,Time signature,Part,Track notes\n2,0,4/4,Intro,a\n"
    "0,10.5,3/4,V,a\n1,70.25,4/4,B,b\n",
    "unknown time heading": "When,Notes,Section\n0,piano,Intro\n10.5,drums,V\n70.25,band,B\n",
    "the songs of a mix": "Time,Song\n0,Intro\n10.5,V\n70.25,B\n",
    "total row": "Section,Start,End,Length\nIntro,0,10.5,10.5\nV,10.5,70.25,59.75\nB,70.25,90,19.75\nTotal,,,90\n",
    "no-break spaces": "0:00\xa0Intro\n0:10.5\xa0-\xa0V\n1:10.25 \xa0B\n",
    "tempo remark": "0 Intro\n10.5 V\n70.25 B\n85 BPM\n",
    "numbered remark": "0:00 Intro\n0:10.5 V\n1:10.25 B\n\n80 percent done\n2nd take\n",
    "a title of heading words": "From Me To You\n0:00 Intro\n0:10.5 V\n1:10.25 B\n",
    "uneven tabs": "0\t10.5\tIntro\n10.5\t70.25\t\tV\n70.25\t90\tB\n",
    "final silence ends before it starts": "0\t10.5\tIntro\n10.5\t70.25\tV\n70.25\t90\tB\n90\t89.2\tsilence\n",
    "empty silence at 0": "0\tSilence\n0\tIntro\n10.5\tV\n70.25\tB\n",
    "json titles": '[{"startTime": 0, "title": "Intro"}, {"startTime": 10.5, "title": "V"}, '
    '{"start_ms": 70250, "kind": "B"}]',
    "a track column of instruments": "Start,Section,Track\n0,Intro,piano\n10.5,V,drums\n70.25,B,piano\n",
    "total in a typed list": "0:00 Intro\n0:10.5 V\n1:10.25 B\n1:30 total\n",
    "a decade in the title": "80s Mix\n0:00 Intro\n0:10.5 V\n1:10.25 B\n",
    "a year for a title": "2024\n0,10.5,Intro\n10.5,70.25,V\n70.25,90,B\n",
    "a numbered title, label first": "Symphony 5\nIntro 0:00\nV 0:10.5\nB 1:10.25\n",
    "a detail that resembles a header": "Title,My song\n0,Intro\n10.5,V\n70.25,B\n",
    "typed ranges under one heading": "Time Section\n0:00-0:10.5 Intro\n0:10.5-1:10.25 V\n1:10.25-1:30 B\n",
    "no-break spaces in a header": "Start\xa0Time End\xa0Time Label\n0 10.5 Intro\n10.5 70.25 V\n70.25 90 B\n",
    "ranges of bars": "Section,Bars,Start\nIntro,1-4,0:00\nV,5-20,0:10.5\nB,21-40,1:10.25\n",
    "an empty label column": "Start,Label,Name\n0,,Intro\n10.5,,V\n70.25,,B\n",
    "sums of all columns": "Part,Start,End\nIntro,0,10.5\nV,10.5,70.25\nB,70.25,90\nTotal,80.75,170.75\n",
    "exponents": "start_ms,label\n0.0E+00,Intro\n1.05E+04,V\n7.025E+04,B\n",
    "markdown": "```\n| Start | Part |\n|---|---|\n| 0:00 | Intro |\n| 0:10.5 | V |\n| 1:10.25 | B |\n```\n",
}


def write_file(text, directory, name="a.txt", encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return directory / name


def get_spans(level):
    return [(round(segment.start, 6), round(segment.end, 6), segment.label) for segment in level]


@pytest.mark.parametrize("variant", LABEL_FILES)
def test_read_reference_accepts_common_layouts_in_each_encoding(variant, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        path = write_file(LABEL_FILES[variant].replace("V", EXPECTED[1][2]), tmp_path, encoding=encoding)
        assert get_spans(read_reference(path, duration=90).sections) == EXPECTED


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0 1\n10 2\n25 1\n40 end\n", ["1", "2", "1"]),
        ("0,1\n10,2\n25,3\n", ["1", "2", "3"]),
        ("0\t10\t0\n10\t25\t1\n25\t40\t0\n", ["0", "1", "0"]),
        ("0.0\n10.0\n25.0\n40.0\n", ["", "", ""]),
        ("Intro 0 10\nVerse 1 10 25\nVerse 2 25 40\n", ["Intro", "Verse 1", "Verse 2"]),
        ("Part 1 0\nPart 2 10\nPart 3 25\n", ["Part 1", "Part 2", "Part 3"]),
        ("0\tA, intro, | C |\n5\t| F |\n10\tB, verse, | G |, (voice\n25\tA, outro, | C |\n40\tend\n", ["A", "B", "A"]),
        ("0.0\n10.0\n25.0\n", ["", "", ""]),
        ("0,10\n10,25\n25,40\n", ["", "", ""]),
        ("0:00 8 bars\n0:10 2nd verse\n0:25 16 bars\n", ["8 bars", "2nd verse", "16 bars"]),
        ("0 10 Intro\n10 25 8 bars - loud\n25 40 A\n40 End\n", ["Intro", "8 bars - loud", "A"]),
        ('0\t10\t"Hey\n10\t25\t12" mix\n25\t40\t"B" part\n', ['"Hey', '12" mix', '"B" part']),
        ('0\t10\t"Hey\n10\t25\tA\n25\t40\tyou"\n', ['"Hey', "A", 'you"']),
        ("0,10,Intro\n10,25,Verse, part 2\n25,40,A; B\n", ["Intro", "Verse, part 2", "A; B"]),
        ("0:00:00,0:10:00,A\n0:10:00,0:25:00,B\n0:25:00,0:40:00,C\n", ["A", "B", "C"]),
        ("0:00-A\n0:10-B\n0:25-C\n", ["A", "B", "C"]),
        ("Part,Start,End\nA,0,10\nB,10,25\nTotal,25,40\n", ["A", "B", "Total"]),
        ("0:00-0:09 A\n0:10-0:24 B\n0:25-0:40 C\n", ["A", "B", "C"]),
        ("\u200e0:00 (Intro)\n\u200e0:10 Verse [x2]\n[0:25] [B]\n", ["(Intro)", "Verse [x2]", "[B]"]),
        ("Intro (x2) 0:00\n[Verse] 0:10\nB (0:25)\n", ["Intro (x2)", "[Verse]", "B"]),
        ("0\tA, quiet\n10\tB, loud\n25\tA, with drums\n", ["A, quiet", "B, loud", "A, with drums"]),
        ("0\tFirst verse\n10\tLast verse\n25\tLast chorus\n", ["First verse", "Last verse", "Last chorus"]),
    ],
)
def test_read_reference_preserves_labels(text, labels, tmp_path):
    sections = read_reference(write_file(text, tmp_path), duration=40).sections
    assert get_spans(sections) == list(zip((0, 10, 25), (10, 25, 40), labels, strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("just words\n", "holds no rows"),
        ("0:00 Intro, 0:10 Verse\n", "line 1 holds several times"),
        ("start,end,label\n", "holds no rows"),
        ("0\t9\tA\n9\t1x\tB\n12\t40\tC\n", "line 2 has a time that cannot be read: '1x'"),
        ("0\tA\n1O\tB\n25\tC\n40\tEnd\n", "line 2 has a time"),
        ("O\tA\n10\tB\n25\tC\n40\tEnd\n", "line 1 has a time"),
        ("O A\n10 B\n25 C\n40 End\n", "line 1 has a time"),
        ("0\tA\n10\tB\n25\tC\n4O\tEnd\n", "line 4 has a time"),
        ("0:00 A\nVerse\n0:25 C\n", "line 2 has a time"),
        ("0:00 - 0:10 A\n0:10 - 0:2S B\n0:25 - 0:40 C\n", "line 2 has a time"),
        ("0:00 A\n0:75 B\n0:30 C\n", "line 2 has a time"),
        ("start,end,label\n#N/A,10,A\n10,40,B\n", "line 2 has a time"),
        (",A\n10,B\n20,C\n", "line 1 has a time"),
        ("start,label\nNaN,A\n10,B\n20,C\n", "line 2 has a time"),
        ('start,end,label\n0,10,"two\nlines"\n,40,B\n', "line 4 has a time"),
        ("0\t9\tA\n9\t5\tB\n", "line 2 ends before"),
        ("-5\t9\tA\n9\t40\tB\n", "line 1 has a time that is negative"),
        ("0\t30\tA\n10\t25\tB\n30\t40\tC\n", r"line 2 \(10 s to 25 s\) overlaps line 1"),
        ("0,8,A\n10,6,B\n25,15,C\n", "column 2 holds numbers that could be ends, durations"),
        ("0,00\n10,50\n25,00\n", "line 1: its commas could"),
        ("0,0,10,5,A\n10,5,25,0,B\n25,0,40,0,C\n", "line 1: its commas could"),
        ("0\tA\n950\tB\n1,040\tC\n", "line 3: 1,040 could have decimals or thousands"),
        ("start_bar,label\n1,A\n9,B\n17,C\n", r"line 2: column 1 \('start_bar'\) has the unit 'bar'"),
        ("0\t441000\tA\n441000\t1764000\tB\n", "line 2 reaches 1764000 s, but the audio lasts 40.0 s"),
        ("0\tA\n1000\tB\n2500\tC\n", "line 3 reaches 2500 s, but the audio lasts 40.0 s"),
        ("0,0.10,A\n0.10,0.25,B\n0.25,0.40,C\n", "line 3 reaches 0.4 s, but the audio lasts 40.0 s"),
        ("Time (min.sec),Part\n0.00,A\n0.15,B\n", "line 2: column 1 .* has the unit 'min.sec'"),
        ("Time (min),Part\n0.00,A\n0.30,B\n", "line 2: column 1 .* has the unit 'min'"),
        ("Min,Sec,Part\n0,0,A\n0,15,B\n", "line 2: column 1 .* has the unit 'min'"),
        ("Start sec,Start min,Part\n0,0,A\n15,0,B\n", "line 2: column 2 .* has the unit 'min'"),
        ("Time,Singer,Movement\n0,Al,A\n9,Bo,B\n", "column 2 .* and column 3 .* could both hold the labels"),
        ("start,label,notes\n0,A,x\n9,Verse, part 2,y\n", "line 3 has more cells than the header"),
        ("0\tA\n10\tB\n10\tC\n", "line 2 and line 3 both start at 10 s"),
        ("0:00 A\n8 bars of drums\n0:15 B\n", "line 2 has a time that cannot be read: '8 bars of drums'"),
        ("20 Years Gone\n0 A\n10 B\n", "line 1 could be a section or a remark"),
        ("0 A\n10 B\n2 guitars\n", "line 3 could be a section or a remark"),
        ("0:00 A\n0:10 B\nOutro\n", "line 3 has a time that cannot be read: 'Outro'"),
        ("0:00 A\n0:10 B\n~0:25 C\n", "line 3 has a time that cannot be read: '~0:25'"),
        ("1,A,1.1.00,5.1.00\n2,B,5.1.00,9.1.00\n3,C,9.1.00,13.1.00\n", "line 1 has the time '1.1.00' in bars"),
        ('[{"min": 0, "sec": 5, "label": "A"}]', "entry 1 of sections has the unit 'min'"),
        ("0:00 A\n\n0:10 B\n\n0:2S C\n", "line 5 has a time"),
        ("Name\tStart\nA\t00:00:00:00\nB\t00:00:10:12\n", "line 2 has the time '00:00:00:00' in timecode with frames"),
        ("Name,Start,End\nA,1.1.00,5.1.00\n", "line 2 has the time '1.1.00' in bars and beats"),
        ("0 A\n10 B\n25 C\n\n32 bars in all\n", "line 5 could be a section or a remark"),
        ('[[0, 10, "A"], [10, 40, "B"]]', "entry 1 of sections is not an object"),
        ('[{"start": 0, "tags": ["A"]}]', "entry 1 of sections could have its label in tags"),
        ("WEBVTT\n\n00:00.000 --> 00:40.000\nA\n", "is a WebVTT file"),
        ("1\n00:00:00,000 --> 00:00:40,000\nA\n", "is a SubRip"),
        ('<?xml version="1.0"?>\n<sv><data/></sv>', "is a Sonic Visualiser layer"),
        ('[{"start": 0, "kind": "A", "mood": "calm"}]', "entry 1 of sections could have its label in kind or mood"),
        ("file,start,label\nx.mp3,0,A\nx.mp3,9,B\ny.mp3,0,A\ny.mp3,20,B\n", r"holds 2 tracks \(x.mp3, y.mp3\)"),
    ],
)
def test_read_reference_rejects_ambiguous_files_with_the_location_and_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=f"a.txt: {cause}"):
        read_reference(write_file(text, tmp_path), duration=40)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("0\tA\n10\tB\n", "line 2 starts 'B' at 10 s, and nothing says"), ("0\t240000\tA\n", "line 1 .* 6 hours")],
)
def test_read_levels_needs_the_duration_for_open_ends_and_other_units(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_levels(write_file(text, tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "start,0,10.5,70.25\nend,10.5,70.25,90\nlabel,Intro,Verse,B\n",
        "Song\n\nLabel;Intro;Verse\nStart;0;10,5\nEnd;10,5;90\n",
        "Intro\tVerse 1\tB\n0:00\t0:10\t1:10\t1:30\n",
        "0,10.5,70.25\n10.5,70.25,90\nIntro,Verse,B\n",
    ],
)
def test_read_reference_rejects_transposed_tables(text, tmp_path):
    with pytest.raises(InputError, match=r"a\.txt.* line \d holds several times"):
        read_reference(write_file(text, tmp_path), duration=90)


def test_read_reference_does_not_take_the_label_start_for_a_row_heading(tmp_path):
    path = write_file("label,time,duration\nStart,0,10.5\nB,10.5,79.5\n", tmp_path)
    assert get_spans(read_reference(path, duration=90).sections) == [(0, 10.5, "Start"), (10.5, 90, "B")]


@pytest.mark.parametrize("end", ['"1,040.5"', '"1.040,5"', '"1\xa0040,5"', "17:20.5", "1.0405e3"])
def test_load_parses_thousands_separators(end, tmp_path):
    assert load(write_file(f"start,end,label\n0,{end},A\n", tmp_path)).duration == 1040.5


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_load_decodes_wide_unicode_forms(encoding):
    assert load("0\t10\tIntro\r\n10\t20\tКуплет\r\n".encode(encoding)).sections[1].label == "Куплет"


def test_load_never_decodes_utf_8_as_a_code_page(tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        label = "".join(chr(rng.randrange(0x4E00, 0x9FA0)) for _ in range(4))
        assert load(write_file(f"0,10,{label}\n10,20,Verse 1\n", tmp_path)).sections[0].label == label


def test_read_reference_splits_raw_salami_rows_into_levels_and_functions(tmp_path):
    rows = ["Silence", "A, a, Verse, (flute", "b", "B, c, Chorus", "c', flute)", "A', a, Verse", "b", "End"]
    reference = read_reference(write_file("".join(f"{5 * n}.0\t{row}\n" for n, row in enumerate(rows)), tmp_path))
    assert get_spans(reference.sections) == [(0, 5, "Silence"), (5, 15, "A"), (15, 25, "B"), (25, 35, "A'")]
    assert [segment.function for segment in reference.sections] == ["silence", "verse", "chorus", "verse"]
    assert [segment.label for segment in reference.phrases] == ["Silence", "a", "b", "c", "c'", "a", "b"]


def test_load_reads_two_audacity_label_tracks_as_two_levels(tmp_path):
    reference = load(write_file("0\t20\tA\n20\t40\tB\n0\t10\ta\n10\t20\tb\n20\t40\tc\n", tmp_path))
    assert get_spans(reference.sections) == [(0, 20, "A"), (20, 40, "B")]
    assert get_spans(reference.phrases) == [(0, 10, "a"), (10, 20, "b"), (20, 40, "c")]


def test_read_reference_reads_the_shared_samples(shared):
    for path in (shared / "inputs/labels").iterdir():
        if path.stem not in ("mistyped", "salami-raw"):
            sections = read_reference(path, duration=40).sections
            assert [(segment.start, segment.end) for segment in sections] == [(0, 10), (10, 25), (25, 40)], path.name
            assert len({segment.label for segment in sections}) > 1 or path.stem == "times-only"


@pytest.mark.parametrize(
    "row_format",
    ["{time}", "{time}\t{beat}", "{time}\t{beat}\t{bar}", "{time:.6f}\t{time:.6f}\t{beat}", "{time},{beat},{label}"],
)
def test_load_rejects_a_row_per_beat(row_format, tmp_path):
    rows = [
        row_format.format(time=0.25 + index / 2, beat=index % 4 + 1, bar=index // 4 + 1, label="AB"[index // 40])
        for index in range(80)
    ]
    with pytest.raises(InputError, match=r"is a beat list, with a row every 0\.50 s"):
        load(write_file("\n".join(rows), tmp_path), duration=40)


def test_load_rejects_a_row_per_bar_and_accepts_short_phrases(tmp_path):
    bars = "".join(f"{2 * index},{'AB'[index // 10]}\n" for index in range(20))
    with pytest.raises(InputError, match="is a beat list, with a row every 2"):
        load(write_file(bars, tmp_path), duration=40)
    phrases = "".join(f"{2 * index},{'aab'[index % 3]}\n" for index in range(20))
    assert len(load(write_file(phrases, tmp_path), duration=40).sections) == 20


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["Вступление", "Куплет"]),
        ("koi8_r", ["Intro", "Припев"]),
        ("cp1250", ["Předehra", "Závěr"]),
        ("cp1254", ["Giriş", "Kıta"]),
        ("cp1253", ["Εισαγωγή", "Ρεφρέν"]),
        ("cp932", ["Aメロ", "サビ"]),
        ("gbk", ["前奏", "副歌"]),
        ("mac_roman", ["Début", "Brücke"]),
        ("cp850", ["Début", "Pré-refrain"]),
        ("cp850", ["Intro", "Schluß"]),
        ("cp850", ["Intro", "Último coro"]),
        ("mac_roman", ["Intro", "Clímax"]),
        ("cp1250", ["Intro", "Strofă"]),
        ("cp1250", ["Wstęp", "Početak"]),
        ("cp852", ["Intro", "Zakończenie"]),
        ("cp1257", ["Pāreja", "Beigas"]),
    ],
)
def test_load_rejects_other_code_pages(encoding, labels, tmp_path):
    line_number = 2 if labels[0].isascii() else 1
    with pytest.raises(
        InputError, match=rf"a\.txt: line {line_number} has an encoding other .* save the file as UTF-8"
    ):
        load(write_file(f"0\t10\t{labels[0]}\r\n10\t20\t{labels[1]}\r\n", tmp_path, encoding=encoding))


@pytest.mark.parametrize(
    "label",
    [
        *("Deuxième thème", "Pont à deux", "Überleitung", "Größer", "Introdução", "Señal – más rápido", "DÉBUT"),
        *("Café", "Chœur", "Arrêt", "Último coro", "Più lento", "Övergång", "Første vers", "Singer’s “hook”", "1ª vez"),
    ],
)
def test_load_decodes_unambiguous_windows_1252(label):
    assert load(f"0;10;{label}".encode("cp1252")).sections[0].label == label


@pytest.mark.parametrize(
    "text",
    [
        "0\tSilence\n0\tA, a, Intro, (organ\n5\ta, organ)\n10\tB, b, Verse\n25\tA, c, Chorus\n40\tEnd",
        "0\tA, Intro, (flute\n10\tB, Verse, flute)\n25\tA, Chorus\n40\tSilence\n40\tEnd",
        "0\t10\tA\tintro\n10\t25\tB\tverse\n25\t40\tA\tchorus\n",
        "Start\tSection\tFunction\n0\tA\tIntro\n10\tB\tVerse\n25\tA\tChorus\n",
    ],
)
def test_load_separates_letters_from_functions(text, tmp_path):
    sections = load(write_file(text, tmp_path), duration=40).sections
    assert get_spans(sections) == [(0, 10, "A"), (10, 25, "B"), (25, 40, "A")]
    assert [section.function for section in sections] == ["intro", "verse", "chorus"]


def test_load_splits_only_a_letter_and_a_function(tmp_path):
    captions = ["A verse", "A cappella chorus", "DJ intro", "Last chorus", "Chorus [x2]", "End"]
    text = "".join(f"{5 * index}\t{5 * index + 5}\t{caption}\n" for index, caption in enumerate(captions))
    sections = load(write_file(text, tmp_path)).sections
    assert [section.label for section in sections] == ["A", *captions[1:]]
    assert [section.function for section in sections] == ["verse", "chorus", "intro", "chorus", "chorus", None]


NAMES = ["Intro", "Verse 1", "Verse 2", "Pré-refrain", "A'", "b", "Chorus (x2)", "8 bars", "Solo, guitar", "Brücke"]
NON_LATIN_NAMES = ["サビ", "Куплет", "♪ → ★", "A′", "乘辟烘逛"]
HEADINGS = {
    "start": ["start", "Start (s)", "onset", "start_time", "Beginn", "FROM"],
    "end": ["end", "End time", "offset", "endTime", "Ende", "to"],
    "duration": ["duration", "Length (s)"],
    "label": ["label", "Section", "name", "Part"],
}


def generate_label_file(rng):
    """Return random sections, the text of a file that states them, and its encoding."""
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    separator = rng.choice("\t;,| ")
    has_header = rng.random() < 0.5
    digit_count = rng.choice([0, 1, 3])
    decimal_mark = rng.choice(".,")
    is_clock = rng.random() < 0.4
    times = [0.0]
    for _ in range(rng.randint(3, 14)):
        times.append(round(times[-1] + rng.uniform(3, 45), digit_count))
    names = NAMES if encoding == "cp1252" else NAMES + NON_LATIN_NAMES
    labels = [*rng.sample(["Intro", "b"], 2), *rng.choices(names, k=len(times) - 3)]
    if separator == " ":
        labels = [label.removeprefix("8 ") for label in labels]
    fields = ["start", *rng.choice([["end"], ["duration"], []]), "label"]
    if separator != " " and has_header:
        rng.shuffle(fields)
    elif separator != " " and rng.random() < 0.3:
        fields = [fields[-1], *fields[:-1]]

    def format_time(seconds):
        if not is_clock:
            return f"{seconds:.{digit_count}f}".replace(".", decimal_mark)
        minutes, remainder = divmod(round(seconds, digit_count), 60)
        width = 3 + digit_count if digit_count else 2
        return f"{minutes:.0f}:{remainder:0{width}.{digit_count}f}".replace(".", decimal_mark)

    sections = list(zip(times, times[1:], labels, strict=False))
    records = [
        {"start": format_time(start), "end": format_time(end), "duration": format_time(end - start), "label": label}
        for start, end, label in sections
    ]
    if len(fields) == 2 and rng.random() < 0.5:
        records.append({"start": format_time(times[-1]), "label": "End"})
    if len(fields) == 3 and rng.random() < 0.2:
        rng.shuffle(records)
    rows = [["My song"], []] if rng.random() < 0.3 else []
    if has_header:
        rows.append([rng.choice(HEADINGS[field]) for field in fields])
    rows += [[record[field] for field in fields] for record in records]
    rows += [[]] * rng.randint(0, 2)
    line_end = rng.choice(["\n", "\r\n", "\r"])
    if separator == " ":
        return sections, line_end.join(map(" ".join, rows)), encoding
    buffer = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(buffer, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(rows)
    return sections, buffer.getvalue(), encoding


def test_read_reference_restores_random_sections_from_random_layouts(tmp_path):
    for seed in range(300):
        sections, text, encoding = generate_label_file(random.Random(seed))
        path = write_file(text, tmp_path, encoding=encoding)
        assert get_spans(read_reference(path, duration=sections[-1][1]).sections) == sections, (seed, text)
