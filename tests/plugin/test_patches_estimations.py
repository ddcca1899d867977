"""Patches to how MSAF saves and finds estimations."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jams
import mir_eval
import msaf
import numpy as np
import pytest
from helpers import ROOT
from plugin_helpers import evaluate, process, write_noise


@pytest.fixture
def file_struct(tmp_path):
    return msaf.io.FileStruct(tmp_path / "audio/a.wav")


def save_estimation(file_struct, boundaries_id, labels_id, times, **params):
    labels = np.arange(len(times) - 1)
    msaf.io.save_estimations(file_struct, np.array(times, float), labels, boundaries_id, labels_id, **params)


def read_end_time(file_struct, boundaries_id, labels_id, **params):
    intervals, _ = msaf.io.read_estimations(file_struct.est_file, boundaries_id, labels_id, hier=False, **params)
    return intervals[-1, 1]


@pytest.mark.patch("find_exact_estimation")
def test_estimations_are_matched_exactly(file_struct):
    runs = [
        ("camhsa_sc", None, {}),
        ("camhsa", "fmc2d", {}),
        ("camhsa", None, {"model": "best (1).pt"}),
        ("camhsa", None, {}),
    ]
    for end_time, (boundaries_id, labels_id, params) in enumerate(runs * 2, 1):
        save_estimation(file_struct, boundaries_id, labels_id, [0, end_time], **params)
    assert [read_end_time(file_struct, *algorithm_ids, **params) for *algorithm_ids, params in runs] == [5, 6, 7, 8]
    document = jams.load(file_struct.est_file)
    assert len(document.annotations) == 4
    assert msaf.io.find_estimation(document, "cam", None, {"hier": False}) is None


def test_parameter_may_be_omitted_only_if_one_run_matches(file_struct):
    save_estimation(file_struct, "custom", None, [0, 1], size=1)
    assert read_end_time(file_struct, "custom", None) == 1
    save_estimation(file_struct, "custom", None, [0, 2], size=2)
    with pytest.raises(msaf.exceptions.NoEstimationsError):
        read_end_time(file_struct, "custom", None)


@pytest.mark.patch("merge_estimation_atomically")
def test_config_values_that_are_not_json_damage_no_estimation(tmp_path):
    path = write_noise(tmp_path / "audio/a.wav", 1)
    process(path, "qm")
    params = {"file": Path("x"), "count": np.int64(3), "norm": np.inf}
    file_struct = msaf.io.FileStruct(path)
    save_estimation(file_struct, "custom", None, [0, 2], hier=False, **params)
    assert (read_end_time(file_struct, "qm", None), read_end_time(file_struct, "custom", None, **params)) == (1, 2)


def test_concurrent_saves_keep_all_estimations(file_struct):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: save_estimation(file_struct, f"run{index}", None, [0, 1]), range(24)))
    assert len(jams.load(file_struct.est_file).annotations) == 24


def test_damaged_estimations_file_is_renamed(file_struct):
    path = Path(file_struct.est_file)
    path.parent.mkdir()
    path.write_text('{"annot')
    save_estimation(file_struct, "custom", None, [0, 1])
    assert next(path.parent.glob("a.jams.damaged*")).read_text() == '{"annot'
    assert read_end_time(file_struct, "custom", None) == 1


@pytest.mark.patch("load_without_validation")
def test_invalid_annotation_does_not_hide_the_others(file_struct):
    save_estimation(file_struct, "custom", None, [0, 1])
    path = Path(file_struct.est_file)
    document = json.loads(path.read_text())
    document["annotations"].append({"namespace": "segment_tut", "data": [{"time": 0, "duration": 1, "value": 7}]})
    path.write_text(json.dumps(document))
    assert read_end_time(file_struct, "custom", None) == 1


@pytest.mark.patch("format_label_past_z")
def test_many_labels_stay_distinct(file_struct):
    save_estimation(file_struct, "custom", None, range(81))
    _, labels = msaf.io.read_estimations(file_struct.est_file, "custom", hier=False)
    assert len(set(mir_eval.util.index_labels(labels)[0])) == 80


@pytest.mark.patch("name_unreadable_estimations")
def test_missing_estimations_file_is_named(file_struct):
    with pytest.raises(msaf.exceptions.NoEstimationsError, match=r"a\.jams: is missing"):
        read_end_time(file_struct, "custom", None)


@pytest.mark.patch("score_current_estimation")
def test_estimation_of_replaced_audio_is_not_scored(dataset):
    process(dataset / "audio/a.wav", "qm")
    write_noise(dataset / "audio/a.wav", 45)
    with pytest.raises(msaf.exceptions.NoEstimationsError, match="the audio has changed"):
        evaluate(dataset / "audio/a.wav", "qm")


def test_estimation_of_version_0_1_0_is_scored_with_warning(tmp_path, caplog):
    path = write_noise(tmp_path / "audio/a.wav", 9)
    for directory in ("estimations", "references"):
        (tmp_path / directory).mkdir()
        shutil.copy(ROOT / "tests/stored/estimations-1.jams", tmp_path / directory / "a.jams")
    assert msaf.eval.process(path, "camhsa")["PWF"][0] == 1
    assert "does not say which model" in caplog.text
