"""Collections such as rekordbox.xml, which keep each track's entry across runs, moves and releases."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from command import pop_song, run, stub_analysis
from helpers import ROOT

from msaf_camhsa.cli import analyze

COLLECTION_OPTIONS = ["-f", "rekordbox", "-f", "library"]


@pytest.fixture
def analyzed_names(monkeypatch):
    return stub_analysis(monkeypatch)


def read_collections(output_directory="out"):
    """Return whether each track has the user's labels, by relative path. Both collections must agree."""
    rows = csv.DictReader(Path(output_directory, "library.csv").read_text("utf-8-sig").splitlines())
    library = [(os.path.relpath(row["file"]), "My drop" in row["form"]) for row in rows]
    rekordbox = [
        (
            os.path.relpath(Path.from_uri(track.get("Location"))),
            any("My drop" in mark.get("Name", "") for mark in track),
        )
        for track in ElementTree.parse(f"{output_directory}/rekordbox.xml").findall("COLLECTION/TRACK")
    ]
    assert library == rekordbox == list(dict(library).items())
    return dict(library)


def update_collections(directory, output_directory="out"):
    return run("analyze", directory, *COLLECTION_OPTIONS, "-o", output_directory, "--skip-done", "-j", 1)


@pytest.fixture
def corrected_library(analyzed_names, monkeypatch):
    """Collections in `out` of the tracks in `m`, of which s.wav is corrected."""
    monkeypatch.setattr("msaf_camhsa.inference.api.analyze", lambda audio: pop_song())
    Path("user.lab").write_text("0\t2\tMy intro\n2\t25\tMy drop\n")
    assert update_collections("m")[0] == 0
    assert run("convert", "user.lab", "--audio", "m/s.wav", *COLLECTION_OPTIONS, "-o", "out")[0] == 0
    assert read_collections() == {"m/s.wav": True, "m/t.wav": False}
    analyzed_names.clear()


def test_collections_survive_kill_grow_and_omit_missing_tracks(analyzed_names, monkeypatch):
    def update_and_count(directory):
        analyzed_names.clear()
        return update_collections(directory)[0], len(analyzed_names), list(read_collections())

    with monkeypatch.context() as patch:
        patch.setattr(
            analyze, "analyze_track", lambda track, **_: pop_song() if track.name == "s.wav" else sys.exit(137)
        )
        assert update_collections("m")[0] == 137
    assert update_and_count("other") == (0, 1, ["m/s.wav", "other/s.wav"])
    assert update_and_count("m") == (0, 1, ["m/s.wav", "m/t.wav", "other/s.wav"])
    Path("other/s.wav").unlink()
    Path("m/t.wav").write_text("no audio")
    assert update_and_count("m") == (1, 0, ["m/s.wav"])
    Path("out/library.csv").write_text("my notes")
    assert "library.csv: has been edited" in run(*"analyze m -f library -o out".split())[2]


@pytest.mark.parametrize("directory", ["music", 'a, "b" & \\1 %20 歌'])
def test_entries_follow_moved_directory_without_analysis(directory, corrected_library, analyzed_names):
    os.rename("m", directory)
    for _ in range(2):
        assert "was written by convert" in update_collections(directory)[2]
        assert read_collections() == {f"{directory}/s.wav": True, f"{directory}/t.wav": False}
    assert analyzed_names == []
    assert len(list(Path("out").rglob("*.entry"))) == 4


def test_correction_follows_track_whose_name_is_swapped(corrected_library):
    for source, target in (("s", "temp"), ("t", "s"), ("temp", "t")):
        os.rename(f"m/{source}.wav", f"m/{target}.wav")
    update_collections("m")
    assert read_collections() == {"m/s.wav": False, "m/t.wav": True}


def test_correction_replaces_analysis_of_copy_once_original_is_removed(corrected_library):
    shutil.copytree("m", "music")
    update_collections("music")
    assert read_collections()["m/s.wav"]
    shutil.rmtree("m")
    update_collections("music")
    assert read_collections() == {"music/s.wav": True, "music/t.wav": False}


def test_correction_applies_to_track_named_through_link(corrected_library):
    os.symlink("m", "link")
    update_collections("link/s.wav")
    assert read_collections() == {"link/s.wav": True, "m/t.wav": False}


def test_correction_of_missing_track_is_reported_and_kept(corrected_library):
    os.rename("m", "music")
    assert "omits the corrected track" in update_collections("other")[2]
    update_collections("music")
    assert read_collections()["music/s.wav"]


@pytest.mark.parametrize("moved_names", [["out"], ["out", "m"]])
def test_collections_keep_earlier_tracks_after_output_directory_moves(moved_names, corrected_library):
    os.mkdir("new")
    for name in moved_names:
        os.rename(name, f"new/{name}")
    assert update_collections("other", "new/out")[0] == 0
    library = "new/m" if "m" in moved_names else "m"
    assert read_collections("new/out") == {f"{library}/s.wav": True, f"{library}/t.wav": False, "other/s.wav": False}


def test_library_keeps_track_with_escaped_path_after_output_directory_moves(analyzed_names):
    os.rename("m", "live;-2020")
    os.mkdir("new")
    assert run("analyze", "live;-2020", "-f", "library", "-o", "out", "-j", 1)[0] == 0
    os.rename("out", "new/out")
    assert run("analyze", "other", "-f", "library", "-o", "new/out", "-j", 1)[0] == 0
    assert Path("new/out/library.csv").read_text("utf-8-sig").count("live;'-2020") == 2


def test_outputs_of_version_0_1_are_recognised_and_lose_absolute_paths(analyzed_names):
    """Version 0.1.0 analysed these tracks in another directory, and then converted a correction of s.wav."""
    for name, text in json.loads((ROOT / "tests/stored/outputs-1.json").read_text()).items():
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_bytes(text.encode())
    for name, period in {"s": 40, "t": 30}.items():
        soundfile.write(f"m/{name}.wav", (np.arange(48000) % period * 200).astype(np.int16), 8000)
    stderr = run("analyze", "m", "-f", "lab", *COLLECTION_OPTIONS, "-o", "out", "-j", 1)[2]
    assert stderr.count("error") == stderr.count("was written by convert") == 3
    assert read_collections() == {"m/s.wav": True, "m/t.wav": False}
    assert "My drop" in Path("out/s.lab").read_text()
    assert "chorus" in Path("out/t.lab").read_text()
    assert not any(b"fixture" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
