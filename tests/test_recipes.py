"""The recipes in the docs run as written, and produce their expected results."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import av
import mido
import pytest
import soundfile
from command import run
from helpers import ROOT

import msaf_camhsa

RECIPES = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/recipes.md").read_text("utf-8"), re.S | re.M))


def run_shell_line(line):
    """Run one line of a shell recipe, and return its standard output."""
    command, _, stdin_path = line.partition(" < ")
    program, *arguments = shlex.split(command)
    if program == "msaf-camhsa":
        status, stdout, stderr = run(*arguments, stdin=Path(stdin_path).read_bytes() if stdin_path else b"")
        assert status in (0, None), stderr
        return stdout
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def read_chapters(path):
    with av.open(path) as file:
        return file.chapters()


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


# Each recipe's check, which receives the commands' standard output and the Python code's variables.
CHECKS = {
    "Correct a result": lambda stdout, _: "My part" in Path("corrected/song.lab").read_text() and "PWF" in stdout,
    "Use your own labels": lambda _, variables: (
        sorted(os.listdir("labelled/song.sections")) == ["01 Verse 1.flac", "02 Hook.flac"]
        and variables["structure"].sections[1].label == "Hook"
        and "Hook" in Path("song.svg").read_text("utf-8")
    ),
    "Export to a DAW, Audacity or rekordbox": lambda *_: (
        sum(event.type == "marker" for event in mido.MidiFile("results/song.mid")) > 1
        and Path("results/song.txt").read_text().count("\t") >= 4
        and ElementTree.parse("results/rekordbox.xml").findall(".//POSITION_MARK")
    ),
    "Add chapters to a file": lambda *_: len(read_chapters("chaptered.m4a")) > 1,
    "Cut sections, and check them by ear": lambda *_: len(list(Path("results").rglob("*.wav"))) > 3,
    "Fit a song to a length": lambda _, variables: (
        soundfile.info("results/song.retargeted.wav").duration == 75
        and len(read_csv_rows("results/song.intervals.csv")) > 1
        and sum(end - start for start, end in variables["intervals"]) == pytest.approx(75)
    ),
    "Find a seamless loop": lambda _, variables: (
        "Loop Count   : 1" in soundfile.info("results/song.loop.wav").extra_info and variables["score"] > 0.5
    ),
    "Make previews": lambda *_: soundfile.info("previews/b.preview.mp3").duration == pytest.approx(30, abs=0.1),
    "List a library's tempo, key and loudness": lambda *_: (
        [Path(row["file"]).name for row in read_csv_rows("catalogue/library.csv") if row["key"]] == ["b.wav"]
    ),
    "Stream results to another program": lambda stdout, _: (
        [Path(json.loads(line)["file"]).name for line in stdout.splitlines()] == ["b.wav", "standard input"]
    ),
    "Get the embeddings": lambda _, variables: variables["similarity"].shape == (len(variables["times"]),) * 2,
    "Analyse an upload": lambda _, variables: (
        len(json.loads(variables["response"])["sections"]) > 1
        and soundfile.info("preview.mp3").duration == pytest.approx(15, abs=0.1)
    ),
}


@pytest.fixture(scope="module")
def corrected_structure(pristine_dataset):
    structure = msaf_camhsa.analyze(pristine_dataset / "audio/b.wav")
    return replace(structure, sections=(replace(structure.sections[0], label="My part"), *structure.sections[1:]))


@pytest.mark.parametrize("title", RECIPES)
def test_recipe_produces_expected_result(title, pristine_dataset, corrected_structure):
    os.mkdir("music")
    shutil.copy(shutil.copy(pristine_dataset / "audio/b.wav", "music"), "song.wav")
    msaf_camhsa.save(corrected_structure, "corrected.json")
    Path("labels.txt").write_text(f"0\t10\tVerse 1\n10\t{corrected_structure.duration}\tHook\n")
    stdout = ""
    variables = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.S):
        if language == "python":
            exec(code, variables)
        else:
            stdout += "".join(map(run_shell_line, code.splitlines()))
    assert CHECKS[title](stdout, variables)
