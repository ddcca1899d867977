"""Runs the command in this process, and builds small tracks and structures for it."""

import io
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

from msaf_camhsa.cli.app import main
from msaf_camhsa.structure import Segment, Structure


def run(*arguments, stdin=b"", encoding="utf-8", is_terminal=False):
    """Return the exit status, standard output and standard error. `encoding` is the console's."""
    streams = {
        "stdin": io.TextIOWrapper(io.BytesIO(stdin)),
        "stdout": io.TextIOWrapper(io.BytesIO(), encoding, newline="", write_through=True),
        "stderr": io.StringIO(),
    }
    streams["stdout"].isatty = lambda: is_terminal
    argv = ["msaf-camhsa", *map(str, arguments)]
    with mock.patch.multiple(sys, argv=argv, **streams), pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code, streams["stdout"].buffer.getvalue().decode(), streams["stderr"].getvalue()


def write_tones(path, seconds=6.0, pitch=220.3, rate=8000, **options):
    """Write two channels of different tones, whose phase at the end differs from that at the start."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(round(seconds * rate))[:, None] / rate
    soundfile.write(path, 0.5 * np.cos(2 * np.pi * pitch * times * [1, 1.5]), rate, **options)
    return Path(path)


def pop_song():
    """Return 25 s at 120 BPM in 4/4, with beats from 0.5 s. The first chorus has no vocals."""
    section_fields = [
        (0.0, 0.5, "Z", "silence", 1.0, 0.0),
        (0.5, 4.5, "A", "verse", 0.6, 0.8),
        (4.5, 10.5, "B", "chorus", 0.99, 0.0),
        (10.5, 14.5, "A", "verse", 0.7, 0.9),
        (14.5, 20.5, "B", "chorus", 0.5, 0.7),
        (20.5, 24.5, "C", "outro", 0.8, 0.0),
        (24.5, 25.0, "Z", "silence", 1.0, 0.0),
    ]
    sections = tuple(Segment(*fields) for fields in section_fields)
    phrases = (sections[0], Segment(0.5, 2.5, "A", "verse", 0.6, 1.0), Segment(2.5, 4.5, "D", "verse", 0.6, 0.6))
    beats = tuple(0.5 + 0.5 * beat for beat in range(48))
    return Structure(25.0, sections, phrases + sections[2:], None, beats, beats[::4], 120.0, 4)


def stub_analysis(monkeypatch):
    """Write three tracks, make `analyze` return `pop_song` at once, and return the list of analysed file names."""
    from msaf_camhsa.cli import analyze

    names = []

    def analyze_track(track, **settings):
        soundfile.info(track)  # raises for a file that is not audio
        names.append(track.name)
        return pop_song()

    monkeypatch.setattr(analyze, "analyze_track", analyze_track)
    for name, pitch in {"m/s.wav": 200, "m/t.wav": 300, "other/s.wav": 400}.items():
        write_tones(name, 25, pitch)
    return names
