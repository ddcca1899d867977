"""Each command, run with the pretrained models on small data sets."""

import csv
import importlib.util
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jams
import mir_eval
import numpy as np
import pytest
import soundfile
from helpers import run_python

import msaf_camhsa
from msaf_camhsa.annotations.references import read_reference
from msaf_camhsa.cli.app import main
from msaf_camhsa.structure import Segment, Structure

MARKUP_NAME = '=1+1 "<b>$x^$[red]'


@pytest.fixture
def run_command(monkeypatch, capfd):
    """A function that runs the command and returns its exit status, standard output and standard error."""

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["msaf-camhsa", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    return run_main


def test_analyze_prints_table_and_writes_nothing_by_default(run_command, dataset):
    initial_paths = sorted(dataset.rglob("*"))
    status, stdout, _ = run_command("analyze", dataset / "audio/a.wav")
    assert status == 0
    assert all(word in stdout for word in ("Start", "Function", "silence", "0:01.0"))
    assert sorted(dataset.rglob("*")) == initial_paths


def test_analyze_prints_only_the_requested_text_format(run_command, dataset):
    track = dataset / "audio/a.wav"
    structure = msaf_camhsa.analyze(track)
    stdout = {
        name: run_command("analyze", track, "--format", name)[1] for name in ("json", "jams", "lab", "csv", "cue")
    }
    assert json.loads(stdout["json"])["phrases"] == [vars(phrase) for phrase in structure.phrases]
    document = jams.load(io.StringIO(stdout["jams"]), validate=True)
    assert len(document.search(namespace="multi_segment")[0].data) == len(structure.sections + structure.phrases)
    intervals, _ = mir_eval.io.load_labeled_intervals(io.StringIO(stdout["lab"]))
    np.testing.assert_allclose(intervals, structure.to_mir_eval()[0], atol=1e-3)
    assert len(list(csv.DictReader(io.StringIO(stdout["csv"])))) == len(structure.sections + structure.phrases)
    assert stdout["cue"].count("INDEX 01") == len(structure.sections)
    assert len(json.loads(run_command("analyze", dataset / "audio", "-f", "json", "-j", 1)[1])) == 2
    assert run_command("analyze", dataset / "audio", "-f", "csv", "-j", 1)[1].count("confidence") == 1


def test_analyze_directory_keeps_subdirectories_survives_bad_file_and_resumes(run_command, dataset, tmp_path):
    music = tmp_path / "music"
    out = tmp_path / "out"
    for directory in ("x", "y"):
        shutil.copytree(dataset / "audio", music / directory)
    (music / "bad.mp3").write_text("no audio")
    status, _, stderr = run_command("analyze", music, "-f", "lab", "-o", out, "-a", "qm", "-j", 2)
    assert status == 1
    assert stderr.splitlines()[-1].startswith(f"error: {music / 'bad.mp3'}: cannot be decoded")
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*.lab")) == [
        "x/a.lab",
        "x/b.lab",
        "y/a.lab",
        "y/b.lab",
    ]
    (music / "bad.mp3").unlink()
    (out / "y/b.lab").unlink()
    assert "of 1 track" in run_command("analyze", music, "-f", "lab", "-o", out, "-a", "qm", "--skip-done")[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere.mp3"], "nowhere.mp3: no such file"),
        (["audio/a.wav", "--skip-done"], "needs --output"),
        (["audio/a.wav", "-f", "doc"], "unknown format"),
        (["audio/a.wav", "--cut-preview", "0"], "positive number"),
        (["audio/a.wav", "--cut-chorus", "--cut-format", "doc"], "unknown --cut-format"),
        (["audio/a.wav", "-"], "cannot be mixed"),
        (["audio/a.wav", "-a", "qm", "--sections", "3"], "qm has no setting"),
        (["audio/a.wav", "-f", "jams", "-o", "references"], "never overwritten"),
        (["references"], "holds no audio files"),
    ],
)
def test_analyze_reports_invalid_arguments_in_one_line(arguments, cause, run_command, dataset, monkeypatch):
    monkeypatch.chdir(dataset)
    status, stdout, stderr = run_command("analyze", *arguments)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert cause in stderr


def test_file_names_are_escaped_in_every_format(run_command, dataset, monkeypatch):
    monkeypatch.chdir(dataset / "audio")
    name = f"{MARKUP_NAME}\nTRACK\x1b.wav"
    shutil.copy("b.wav", name)
    assert MARKUP_NAME + "\\nTRACK\\x1b" in run_command("analyze", name)[1]
    assert {row["file"] for row in csv.DictReader(io.StringIO(run_command("analyze", name, "-f", "csv")[1]))} == {
        f"'{name}"
    }
    assert run_command("analyze", name, "-f", "cue")[:2] == (1, "")  # a cue sheet cannot hold this name
    assert "<b>" not in run_command("analyze", name, "-f", "html")[1]
    assert run_command("analyze", name, "-f", "png", "-o", "out")[0] == 0
    segments = (Segment(0, 1, "<b>"),)
    assert "<b>" not in Structure(1, segments, segments)._repr_html_()


def test_train_writes_checkpoint_that_msaf_loads(run_command, dataset, tmp_path):
    import msaf

    for name, options in {"new": [], "tuned": ["--from", "camhsa"]}.items():
        path = tmp_path / f"{name}.safetensors"
        status, stdout, _ = run_command("train", dataset, "-o", path, "--steps", 2, "-j", 1, *options)
        assert (status, "with 1 held out" in stdout, "after   HR.5F" in stdout) == (0, True, True)
        assert ("before  HR.5F" in stdout) == bool(options)
        assert path.stat().st_size < 4e6
        _, labels = msaf.process(dataset / "audio/a.wav", boundaries_id="camhsa", config={"camhsa_checkpoint": path})
    assert len(labels) > 4
    path.write_bytes(b"edited by the user")
    assert "edited" in run_command("train", dataset, "-o", path)[2]


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="comes with torch's CUDA build")
def test_exit_prints_no_leak_report_after_triton_import():
    code = "from msaf_camhsa.cli.app import main\ntry: main()\nfinally: import triton"
    process = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_fit_ivectors_writes_usable_model(run_command, dataset, tmp_path):
    path = tmp_path / "i.safetensors"
    assert run_command("fit-ivectors", dataset, "-o", path, "--feature", "mfcc", "--components", 4, "-j", 1)[0] == 0
    assert len(msaf_camhsa.analyze(dataset / "audio/a.wav", algorithm="ivector", ivector_model=path).sections) > 1


def test_sweep_prints_tables_of_the_paper(run_command, dataset, tmp_path):
    status, stdout, _ = run_command("sweep", dataset, "--quick", "-o", tmp_path / "out", "-j", 1)
    assert status == 0
    assert all(words in stdout for words in ("MTTG", "gcca of mfcc and chroma, 12 dimensions", ".580 / .525"))
    assert len((tmp_path / "out/tracks.csv").read_text().splitlines()) == 1 + 2 * (9 + 8 + 6)


def test_paper_runs_protocol_on_real_references(run_command, shared, song, tmp_path):
    references = {
        "beatles": ["BeatlesTUT/02_-_Misery.jams", "BeatlesTUT/17_-_Her_Majesty.jams"],
        "salami": ["SALAMI/SALAMI_1067.jams", "SALAMI/SALAMI_354.jams"],
    }
    for name, files in references.items():
        for directory in ("audio", "references"):
            (tmp_path / name / directory).mkdir(parents=True)
        for shift, file in enumerate(files):
            copy = shutil.copy(shared / "references" / file, tmp_path / name / "references")
            soundfile.write(
                copy.replace("references", "audio").replace(".jams", ".wav"),
                np.resize(song[0][shift:], round(read_reference(Path(copy)).duration * 22050)),
                22050,
            )
    sources = ["--sources", shared / "references/SALAMI/sources.csv"]
    arguments = ["--beatles", tmp_path / "beatles", "--salami", tmp_path / "salami", *sources, "--steps", 1, "-j", 1]
    status, stdout, stderr = run_command("paper", *arguments, "-o", tmp_path / "out")
    assert status == 0, stderr
    assert stdout.count("1 training and 1 test tracks") == stdout.count("oracle boundaries") == 3
    assert all(scores in stdout for scores in (".628 / .809 / .758", ".431 / .540 / .561 / .352", ".539 / .653 / .556"))


def test_help_lists_every_command_and_usage_errors_exit_with_2(run_command):
    status, stdout, _ = run_command("--help")
    assert status == 0
    assert all(f"\n  {name} " in stdout for name in ("analyze", "convert", "demo", "compare", "export-graph"))
    assert "--steps" in run_command("train", "--help")[1]
    assert run_command("analyse")[0] == run_command("analyze", "a.wav", "--sections", "six")[0] == 2


def test_analyze_table_imports_no_slow_library(pristine_dataset):
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import msaf_camhsa.__main__"
    modules = run_python(code, "analyze", pristine_dataset / "audio/b.wav").splitlines()[-1].split()
    assert "onnxruntime" in modules
    assert {"filelock", "joblib", "matplotlib", "torch", "msaf"}.isdisjoint(modules)
