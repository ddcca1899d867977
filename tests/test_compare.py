"""`msaf-camhsa compare`, as a researcher runs it."""

import csv
import json
import os
import shutil
import sys
import warnings

import mir_eval
import msaf
import numpy as np
import pytest
from command import run

import msaf_camhsa
from msaf_camhsa.annotations.references import read_reference
from msaf_camhsa.evaluation.estimates import remove_beat_lag
from msaf_camhsa.evaluation.scores import compute_function_accuracy, score_level
from msaf_camhsa.experiments.systems import build_trials
from msaf_camhsa.model.checkpoint import get_pretrained_path
from msaf_camhsa.plugin import host
from msaf_camhsa.plugin.trials import TrialRunner
from msaf_camhsa.structure import build_segments, get_boundaries

FORM = [(0, 10, "Verse 1"), (10, 20, "Chorus"), (20, 30, "Verse 2")]


def write_lab(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{start}\t{end}\t{label}\n" for start, end, label in rows))


def set_reference(dataset, track, rows):
    (dataset / f"references/{track}.jams").unlink(missing_ok=True)
    write_lab(dataset / f"references/{track}.lab", rows)


@pytest.fixture
def compare(dataset, tmp_path):
    """Run the command on `dataset`, and return the exit status, its output, and the rows of tracks.csv."""

    def run_compare(*arguments):
        status, printed, errors = run("compare", dataset, "-o", tmp_path / "out", "-j", 1, "--worst", 0, *arguments)
        table = tmp_path / "out/tracks.csv"
        rows = csv.DictReader(table.read_text("utf-8-sig").splitlines()) if table.exists() else ()
        return status, printed + errors, {(row.get("system"), row.get("track")): row for row in rows}

    return run_compare


@pytest.fixture
def single_track(dataset):
    (dataset / "audio/b.wav").unlink()


def test_compare_scores_equal_msaf_eval(compare, dataset, tmp_path):
    (dataset / "audio/b.wav").write_text("no audio")
    before = sorted(dataset.rglob("*"))
    status, printed, rows = compare("--algorithms", "camhsa", "sf", "--worst", 3)
    assert sorted(dataset.rglob("*")) == before
    assert status == 1
    assert "b.wav: cannot be decoded" in printed
    rows = {system: row for (system, _), row in rows.items()}
    corrected_systems = ["sf+fmc2d, corrected"] if msaf.__version__ == "0.1.80" else []
    assert list(rows) == ["camhsa", "sf+fmc2d", *corrected_systems, "one segment", "end silences only"]
    assert all(name in printed for name in rows)
    assert float(rows["end silences only"]["tHR3F"]) > float(rows["one segment"]["tHR3F"])
    assert rows["sf+fmc2d"]["L"] == ""
    for name in ("scores.png", "worst/1-a.png"):
        assert (tmp_path / "out" / name).read_bytes().startswith(b"\x89PNG")
    msaf.process(dataset / "audio/a.wav", boundaries_id="camhsa")
    expected = msaf.eval.process(dataset / "audio/a.wav", "camhsa").iloc[0]
    for column, msaf_column in {"tHR3P": "HitRate_t3P", "HR.5R": "HitRate_0.5R", "PWP": "PWP", "PWR": "PWR"}.items():
        assert float(rows["camhsa"][column]) == pytest.approx(expected[msaf_column], abs=1e-4)
    msaf.process(dataset / "audio/a.wav", boundaries_id="camhsa", hier=True)
    expected = msaf.eval.process(dataset / "audio/a.wav", "camhsa", hier=True).iloc[0]
    assert float(rows["camhsa"]["L"]) == pytest.approx(expected["l_measure"], abs=1e-4)


def test_compare_passes_settings_to_each_algorithm_and_saves_estimates(compare, dataset, tmp_path, single_track):
    set_reference(dataset, "a", FORM)
    model = shutil.copy(get_pretrained_path("camhsa"), tmp_path / "my model.safetensors")
    tuned = f"camhsa:checkpoint={model},n_sections=2"
    status, _, rows = compare("--algorithms", "camhsa", tuned, "qm", "--set", "n_sections=3", "--set", "qm_types=2")
    assert status == 0
    reference, audio = read_reference(dataset / "references/a.lab"), dataset / "audio/a.wav"
    structures = [msaf_camhsa.load(path) for path in sorted((tmp_path / "out/estimates").glob("*/a.json"))]
    settings = {"camhsa": {"n_sections": 3}, tuned: {"n_sections": 2}, "qm": {"algorithm": "qm", "types": 2}}
    for structure, (system, system_settings) in zip(structures, settings.items(), strict=True):
        expected = msaf_camhsa.analyze(audio, **system_settings)
        np.testing.assert_allclose(get_boundaries(structure.sections), get_boundaries(expected.sections), atol=0.00501)
        hit_rate = score_level(reference.sections, structure.sections)["HR3F"]
        assert float(rows[system, "a"]["HR3F"]) == pytest.approx(hit_rate, abs=1e-4)
    accuracy = compute_function_accuracy(reference, structures[0])
    assert float(rows["camhsa", "a"]["function"]) == pytest.approx(accuracy, abs=1e-4)
    assert rows["qm", "a"]["function"] == ""


def test_saved_estimates_give_same_scores(compare, dataset, tmp_path, monkeypatch, single_track):
    first = compare("--algorithms", "qm")[2]["qm", "a"]
    monkeypatch.setattr(TrialRunner, "run_trial", None)
    assert compare("--algorithms", "qm", "--skip-done")[2]["qm", "a"] == first
    reloaded = compare("--estimates", f"old={tmp_path / 'out/estimates/qm'}")[2]["old", "a"]
    assert reloaded == first | {"system": "old", "seconds": ""}
    assert "would replace" in compare("--algorithms", "qm", "--estimates", f"old={tmp_path / 'out/estimates/qm'}")[1]
    assert compare("--algorithms", "qm")[0] == 1  # it tried to run
    assert compare("--algorithms", "qm", "--skip-done", "--set", "types=3")[0] == 1


def test_pwf_equals_msafs_and_part_pwf_merges_variations(compare, dataset, tmp_path, single_track):
    set_reference(dataset, "a", FORM)
    times = np.array([0, 10, 20, 28.0])  # it ends before the reference
    msaf.io.save_estimations(msaf.io.FileStruct(dataset / "audio/a.wav"), times, [0, 1, 0], "custom", None)
    expected = msaf.eval.process_track(dataset / "audio/a.wav", "custom", None, {"hier": False})
    write_lab(tmp_path / "letters/a.lab", zip(times[:-1], times[1:], "ABA", strict=True))
    write_lab(tmp_path / "words/a.txt", FORM)
    systems = "--estimates", f"letters={tmp_path / 'letters'}", "--estimates", f"words={tmp_path / 'words'}"
    _, printed, rows = compare(*systems)
    for score in ("PWP", "PWR", "PWF"):
        assert float(rows["letters", "a"][score]) == pytest.approx(expected[score], abs=1e-4)
    assert expected["PWP"] < 0.7
    assert rows["letters", "a"]["partPWP"] == rows["words", "a"]["partPWF"] == rows["words", "a"]["PWF"] == "1.0"
    assert "partPWF" in printed
    _, printed, exact_rows = compare(*systems, "--exact-labels")
    assert exact_rows["letters", "a"]["PWF"] == rows["letters", "a"]["PWF"]
    assert "partPWF" not in [*printed.split(), *exact_rows["letters", "a"]]


@pytest.mark.skipif(not host.HAS_BARWISE_FEATURES, reason="needs MSAF 0.3.0 or later")
def test_compare_runs_newer_builtin_algorithms(compare, single_track, monkeypatch):
    monkeypatch.setitem(sys.modules, "beat_this", None)
    status, _, rows = compare("--algorithms", "cc", "siplca", "cbm", "cbm:feature=pcp_bars")
    assert status == 0
    expected = ["cc", "siplca", "cbm+fmc2d:barwise=False", "cbm+fmc2d:feature=pcp_bars"]
    assert [system for system, _ in rows][:-2] == expected


def test_compare_hides_warnings_from_builtin_algorithms(compare, single_track, monkeypatch, recwarn):
    def warn_and_segment(segmenter):
        warnings.warn("deprecated call", UserWarning, stacklevel=1)
        return np.array([0, len(segmenter.features.features) - 1]), np.array([-1])

    monkeypatch.setattr(msaf.algorithms.sf.Segmenter, "processFlat", warn_and_segment)
    assert compare("--algorithms", "sf:feature=qm_mfcc,framesync=true")[0] == 0
    assert "deprecated call" not in [str(warning.message) for warning in recwarn]


def test_relative_model_path_is_resolved_before_workers_start():
    shutil.copy(get_pretrained_path("detector"), "custom.safetensors")
    trials = build_trials(
        {"camhsa": {}, "sf:feature=pcp_bars": {"feature": "pcp_bars"}}, {"detector": "custom.safetensors"}
    )
    assert [trial.config["camhsa_detector"] for trial in trials] == [os.path.abspath("custom.safetensors")] * 2


def test_all_in_one_json_gets_function_and_beat_scores(compare, dataset, tmp_path):
    beats = np.arange(0, 30, 0.5)
    late = np.where(beats < 20, beats, beats + 0.2)
    (tmp_path / "allin1").mkdir()

    def write_json(path, labels, beats):
        segments = [{"start": 10 * index, "end": 10 * index + 10, "label": label} for index, label in enumerate(labels)]
        path.write_text(json.dumps({"bpm": 120, "beats": [*beats], "downbeats": [*beats[::4]], "segments": segments}))

    for track, estimated_beats in {"a": late, "b": []}.items():
        (dataset / f"references/{track}.jams").unlink()
        write_json(dataset / f"references/{track}.json", ["verse", "chorus", "verse"], beats)
        write_json(tmp_path / f"allin1/{track}.json", ["verse", "chorus", "bridge"], estimated_beats)
    write_lab(tmp_path / "allin1/a.lab", FORM)
    status, printed, rows = compare("--estimates", f"allin1={tmp_path / 'allin1'}")
    assert status == 0
    assert "downbeat F" in printed
    assert float(rows["allin1", "a"]["function"]) == pytest.approx(2 / 3, abs=1e-4)
    assert float(rows["allin1", "a"]["beat F"]) == pytest.approx(
        mir_eval.beat.f_measure(beats[10:], late[10:-1]), abs=1e-4
    )
    assert (rows["allin1", "b"]["beat F"], rows["one segment", "b"]["beat F"]) == ("0.0", "")


def test_track_with_missing_estimate_is_named_and_omitted_from_means(compare, tmp_path):
    write_lab(tmp_path / "other/a.lab", [(start, end, "") for start, end, _ in FORM])
    status, printed, rows = compare("--estimates", f"other={tmp_path / 'other'}")
    assert status == 1
    assert "b.wav: has no estimate" in printed
    assert ("one segment", "b") in rows
    assert rows["other", "a"]["PWF"] == ""
    assert "1 of the tracks" in printed
    assert rows["one segment", "a"]["PWF"][1:4] in next(line for line in printed.splitlines() if "one segment" in line)


def test_reference_that_ends_before_audio_scores_1_against_itself(compare, dataset, single_track):
    set_reference(dataset, "a", FORM)
    row = compare("--estimates", f"self={dataset / 'references'}")[2]["self", "a"]
    assert {row[score] for score in ("HR.5F", "tHR3F", "PWF", "function")} == {"1.0"}


def test_skip_done_reruns_gt_trial_when_reference_changes(compare, dataset, single_track):
    for end in (10, 15):
        set_reference(dataset, "a", [(0, end, "A"), (end, 30, "B")])
        assert compare("--algorithms", "gt+qm", "--skip-done")[2]["gt+qm", "a"]["tHR.5R"] == "1.0"


def test_references_and_estimates_that_do_not_fit_the_audio_are_refused(compare, dataset, tmp_path):
    too_long = [(0, 150.5, "A"), (150.5, 300.1, "B")]
    set_reference(dataset, "b", too_long)
    write_lab(tmp_path / "other/a.lab", too_long)
    status, printed, rows = compare("--estimates", f"other={tmp_path / 'other'}")
    assert (status, printed.count("but the audio lasts")) == (1, 2)
    assert list(rows) == [("one segment", "a"), ("end silences only", "a")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--algorithms", "camhsa", "--set", "checkpoint=nonexistent"], "nonexistent: no such file"),
        (["--algorithms", "camhsa:checkpoint=nonexistent"], "nonexistent: no such file"),
        (["--algorithms", "sf", "--set", "checkpoint=nonexistent"], "has the setting 'checkpoint'"),
        (["--algorithms", "sf:M_gausian=3"], "sf has no setting 'M_gausian'"),
        (["--algorithms", "sf:feature=nothing"], "unknown feature 'nothing'"),
        (["--algorithms", "qm:types=0"], "types must be a whole number"),
        (["--algorithms", "camhsa:mine.safetensors"], "ID:key=value"),
        (["--algorithms", "third/"], "--estimates NAME=DIR"),
        (["--algorithms", "fourth/"], "'fourth/' is not an algorithm"),
        (["--algorithms", "sf+foote"], "'foote' is not an algorithm for labels"),
        (["--algorithms", "sf", "sf+fmc2d"], "two systems are called"),
        (["--algorithms", "qm", "-o", "set/audio/a.wav/out"], "out: cannot be written"),
        (["--estimates", "third"], "takes NAME=DIR"),
        (["--estimates", "x=third"], "no label file named after a track"),
        (["--estimates", "x=fourth"], "fourth: no such directory"),
    ],
)
def test_invalid_argument_is_reported_before_analysis(compare, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "third").mkdir()
    status, printed, _ = compare(*arguments)
    assert status == 1
    assert message in printed
    assert not (tmp_path / "out").exists()


def test_edited_outputs_are_not_overwritten(compare, tmp_path, single_track):
    assert compare("--algorithms", "qm")[0] == compare("--algorithms", "qm")[0] == 0
    for name in ("estimates/qm/a.json", "table.tex"):
        (tmp_path / "out" / name).write_text("edited text")
        status, printed, _ = compare("--algorithms", "qm")
        assert (status, (tmp_path / "out" / name).read_text()) == (1, "edited text")
        assert f"{name}: has been edited" in printed
    assert compare("--algorithms", "qm", "--overwrite")[0] == 0


def test_compare_on_cluster_gives_same_scores(compare, dataset, tmp_path):
    distributed = pytest.importorskip("distributed")
    arguments = "--estimates", f"reference={dataset / 'references'}"
    expected = compare(*arguments)[2]
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        status, _, rows = compare(*arguments, "--scheduler", cluster.scheduler_address, "-j", -1)
        assert cluster.workers[0].state.executed_count >= 2
    assert (status, rows) == (0, expected)
    assert rows["reference", "b"]["L"] == "1.0"


def test_remove_beat_lag_shifts_boundaries_and_drops_end_segments():
    frame_times = np.arange(0.5, 10, 0.5)
    corrected = remove_beat_lag(build_segments([0, 0.5, 4, 9.5, 9.9], [9, 0, 1, 9]), frame_times)
    assert [(segment.start, segment.end, segment.label) for segment in corrected] == [(0, 3.5, "A"), (3.5, 9.9, "B")]


def test_paper_names_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "symusic", None)
    status, _, errors = run("paper", "--corpus", tmp_path)
    assert status == 1
    assert "[train]" in errors


def test_paper_overwrites_only_unedited_scores(dataset, tmp_path, monkeypatch):
    from msaf_camhsa.experiments.protocols import Protocol

    path = tmp_path / "out/beatles/sections.csv"

    def write_scores(*_):
        write_lab(path, FORM)
        return []

    monkeypatch.setattr(Protocol, "run_on_datasets", write_scores)
    (tmp_path / "out").mkdir()
    command = "paper", "--beatles", dataset, "-o", tmp_path / "out"
    assert run(*command)[0] == run(*command)[0] == 0
    path.write_text("edited text")
    assert (run(*command)[0], path.read_text()) == (1, "edited text")
    assert run(*command, "--overwrite")[0] == 0
