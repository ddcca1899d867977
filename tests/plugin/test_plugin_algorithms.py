"""The plugin's algorithms in `msaf.process`, alone and paired with built-in ones."""

import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import jams
import msaf
import numpy as np
import pytest
import soundfile
from helpers import ROOT, assert_same, write_jams
from plugin_helpers import (
    IS_V0_1,
    assert_on_grid,
    evaluate,
    get_duration,
    process,
    requires_v0_3_or_later,
    requires_v1_0,
    select_features,
)

import msaf_camhsa
from msaf_camhsa.inference.algorithms import ALGORITHMS, QmAlgorithm
from msaf_camhsa.model.checkpoint import get_pretrained_path
from msaf_camhsa.plugin.segmenters import PluginSegmenter
from msaf_camhsa.structure import get_boundaries

NEW_BUILTIN_IDS = [] if IS_V0_1 else ["cc", "siplca"]


def test_algorithms_and_features_are_registered():
    assert set(ALGORITHMS) <= set(msaf.get_all_boundary_algorithms()) & set(msaf.get_all_label_algorithms())
    assert {"camhsa", "gcca", "ivector", "qm_mfcc", "qm_cqt", "qm_chroma"} <= msaf.features_registry.keys()


def test_process_runs_segmenter_through_msafs_own_functions(dataset):
    calls = set()
    sys.setprofile(lambda frame, *_: calls.add((frame.f_globals.get("__name__"), frame.f_code.co_name)))
    try:
        msaf.process(dataset / "audio/b.wav", boundaries_id="qm")
        msaf.eval.process(dataset / "audio/b.wav", "qm")
    finally:
        sys.setprofile(None)
    expected = {
        "msaf.run": ["process", "run_algorithms", "run_flat"],
        "msaf.input_output": ["save_estimations", "find_estimation", "read_estimations"],
        "msaf.eval": ["process", "process_track", "compute_gt_results", "compute_results"],
        "msaf_camhsa.plugin.segmenters": ["processFlat"],
    }
    assert {(module, name) for module, names in expected.items() for name in names} <= calls


@pytest.mark.patch("run_on_required_features")
def test_segmenter_receives_embeddings_on_fine_grid(dataset, monkeypatch):
    received = []
    process_flat = PluginSegmenter.processFlat
    monkeypatch.setattr(
        PluginSegmenter, "processFlat", lambda self: received.append(self.features) or process_flat(self)
    )
    monkeypatch.delattr(msaf.base.Features, "compute_HPSS")
    path = dataset / "audio/b.wav"
    msaf.process(path, boundaries_id="camhsa")
    (features,) = received
    assert isinstance(features, msaf.base.Features)
    np.testing.assert_allclose(np.diff(features.frame_times[:-1]), 0.01)
    assert (features.frame_times[-1], len(features.features)) == (features.dur, len(features.frame_times))
    embeddings = select_features("camhsa", path, framesync=True).features
    np.testing.assert_allclose(features.features[1000], embeddings[round(10 * 22050 / 1024)], atol=0.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_process_equals_analyze_without_builtin_features(algorithm, dataset, features_directory, monkeypatch):
    monkeypatch.delattr(msaf.base.Features, "compute_HPSS")
    path = dataset / "audio/a.wav"
    expected = msaf_camhsa.analyze(path, algorithm=algorithm)
    times, labels = msaf.process(path, boundaries_id=algorithm)
    assert_on_grid(times, expected.sections)
    assert times[-1] == expected.duration
    assert labels[0] == 0 < labels.max()
    expected_labels = np.array([section.label for section in expected.sections])
    np.testing.assert_array_equal(np.equal.outer(labels, labels), np.equal.outer(expected_labels, expected_labels))
    assert_same(msaf.process(path, boundaries_id=algorithm, labels_id=algorithm), (times, labels))
    (section_times, phrase_times), _ = msaf.process(path, boundaries_id=algorithm, hier=True)
    assert_on_grid(section_times, expected.sections)
    assert_on_grid(phrase_times, expected.phrases)
    jams.load(str(dataset / "estimations/a.jams"), validate=True)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_algorithm_labels_reference_boundaries(algorithm, dataset, song, song_file, monkeypatch):
    monkeypatch.delattr(msaf.base.Features, "compute_HPSS")
    path = shutil.copy(song_file, dataset / "audio")
    write_jams(dataset / "references/song.jams", song[1])
    msaf.process(path, boundaries_id="gt", labels_id=algorithm)
    scores = msaf.eval.process(path, boundaries_id="gt", labels_id=algorithm).iloc[0]
    assert scores["HitRate_0.5F"] == 1
    assert scores["PWF"] > 0.6  # one label for the whole song scores 0.44


@pytest.mark.parametrize("boundaries_id", ["sf", "foote", "olda", "scluster", "cnmf", "vmo", *NEW_BUILTIN_IDS])
def test_camhsa_labels_builtin_boundaries_without_moving_them(boundaries_id, track):
    times, labels = process(track, boundaries_id, "camhsa")
    assert len(labels) == len(times) - 1
    assert labels.min() == 0
    if boundaries_id != "cnmf":  # it is random
        assert_same([times], process(track, boundaries_id)[:1])


@pytest.mark.parametrize("labels_id", ["fmc2d", "scluster", "cnmf", "vmo", "qm", *NEW_BUILTIN_IDS])
def test_other_algorithm_labels_camhsa_boundaries_without_moving_them(labels_id, track):
    times, labels = process(track, "camhsa", labels_id, hier=True)
    assert_same(times, process(track, "camhsa", hier=True)[0])
    assert [len(level) - 1 for level in times] == [len(level) for level in labels]


@pytest.mark.patch("add_plugin_defaults")
def test_plugin_labeler_receives_all_levels_at_once(dataset, monkeypatch):
    received = []

    def label_by_length(algorithm, track_cache, settings, levels):
        received.append(levels)
        return [np.diff(times) for times in levels]

    monkeypatch.setattr(QmAlgorithm, "label", label_by_length)
    times, _ = process(dataset / "audio/b.wav", "gcca", "qm", hier=True)
    assert_same(*received, times)


def test_builtin_labeler_receives_frames_at_segment_starts(track, monkeypatch):
    indices = []

    def label_in_reverse(segmenter):
        indices.extend(segmenter.in_bound_idxs)
        return segmenter.in_bound_idxs, np.arange(len(indices) - 1)[::-1]

    monkeypatch.setattr(msaf.algorithms.fmc2d.Segmenter, "processFlat", label_in_reverse)
    times, labels = process(track, "qm", "fmc2d")
    frame_times = select_features("pcp", track).frame_times
    frame_starts = np.append(0, frame_times[:-1]) if IS_V0_1 else frame_times
    assert indices[:-1] == [np.abs(frame_starts - time).argmin() for time in times[:-1]]
    assert list(labels) == list(range(len(labels)))[::-1]


@pytest.mark.parametrize("labels_id", [None, "qm", "fmc2d"])
def test_reference_hierarchy_keeps_its_times(labels_id, track):
    reference = msaf_camhsa.load(track.parents[1] / "references/a.jams")
    times, _ = process(track, "gt", labels_id, hier=True)
    for level_times, segments in zip(times, reference.levels.values(), strict=True):
        np.testing.assert_allclose(level_times, get_boundaries(segments), atol=1e-3)


def test_segmenter_returns_indices_of_builtin_features(track):
    features = select_features("pcp", track)
    segmenter_class = msaf.algorithms.camhsa.Segmenter
    indices, labels = segmenter_class(features.file_struct, features=features).processFlat()
    assert (indices[0], indices[-1], len(labels)) == (0, len(features.features) - 1, len(indices) - 1)
    _, new_labels = segmenter_class(features.file_struct, in_bound_idxs=indices, features=features).processFlat()
    assert len(new_labels) == len(labels)


@requires_v0_3_or_later
def test_process_accepts_samples_and_writes_nothing(dataset, tmp_path):
    samples, sample_rate = soundfile.read(dataset / "audio/b.wav", dtype="float32")
    expected = msaf_camhsa.analyze(samples, sample_rate)
    times, _ = msaf.process(samples, sr=sample_rate, boundaries_id="camhsa", hier=True, cache_dir=tmp_path / "cache")
    assert_on_grid(times[0], expected.sections)
    assert_on_grid(times[1], expected.phrases)
    for feature in ("qm_mfcc", "qm_mfcc_bars"):
        times, _ = process(samples[: 15 * sample_rate], "foote", "camhsa", feature=feature, sr=sample_rate)
        assert times[-1] == pytest.approx(15)
    assert (os.listdir(), os.listdir(tmp_path)) == ([], ["set"])


@requires_v1_0
def test_web_page_session_lists_runs_and_exports_camhsa(dataset):
    from msaf.ui.session import Session

    session = Session([str(dataset / "audio/b.wav")])
    assert set(ALGORITHMS) <= set(session.get_info()["boundaries"])
    result = session.songs[0].segment("camhsa", "camhsa", msaf.config.default_feature, None)
    starts = [segment["start"] for segment in result["segments"]]
    assert_on_grid(
        [*starts, get_duration(dataset / "audio/b.wav")], msaf_camhsa.analyze(dataset / "audio/b.wav").sections
    )
    assert result["scores"][0]["PWF"] > 0.5
    assert len(json.loads(session.songs[0].export_jams(0))["annotations"][0]["data"]) == len(starts)
    session.close()


def test_config_keys_reach_the_algorithms(track):
    def run_qm(**config):
        return msaf.process(track, boundaries_id="qm", config=config)

    assert set(run_qm(qm_types=2)[1]) == {0, 1}
    assert_same(run_qm(qm_feature="gcca"), msaf.process(track, boundaries_id="gcca"))
    assert_same(run_qm(qm_feature="qm_mfcc"), process(track, "qm", feature="qm_mfcc"))
    assert len(run_qm(qm_feature="pcp")[1]) > 1
    assert len(run_qm(qm_feature="gcca", gcca_views=["qm_cqt", "pcp", "camhsa"])[1]) > 1
    assert len(process(track, "camhsa", config={"camhsa_n_sections": np.int64(3)})[1]) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boundaries_id": "camhsa", "config": {"checkpoint": "nonexistent"}}, "nonexistent: no such file"),
        ({"boundaries_id": "spectnt", "config": {"checkpoint": "nonexistent"}}, "nonexistent: no such file"),
        ({"feature": "camhsa", "config": {"checkpoint": "nonexistent"}}, "nonexistent: no such file"),
        ({"config": {"n_sections": 4}}, "'n_sections'"),
        ({"config": {"camhsa_detail": 1}}, "'camhsa_detail'"),
        ({"boundaries_id": "qm", "config": {"n_sections": 4}}, "'n_sections'"),
        ({"boundaries_id": "camhsa", "config": {"sections": 4}}, "'sections'"),
        ({"boundaries_id": "camhsa", "config": {"camhsa_checkpiont": "x"}}, "'camhsa_checkpiont'"),
        ({"boundaries_id": "gt", "labels_id": "camhsa", "config": {"n_sections": 4}}, "'n_sections'"),
        ({"boundaries_id": "camhsa", "config": {"n_sections": 4, "camhsa_n_sections": 3}}, "one setting"),
        ({"feature": "camhsa_grid"}, "too many for a built-in algorithm"),
    ],
)
def test_process_refuses_setting_that_it_cannot_use(options, message, dataset):
    with pytest.raises(ValueError, match=message):
        process(dataset / "audio/b.wav", **options)


def test_evaluation_finds_run_under_equivalent_arguments(dataset):
    path = dataset / "audio/b.wav"
    assert len(process(path, "camhsa", feature="pcp", config={"n_sections": 2})[1]) == 2
    config = {"camhsa_n_sections": 2, "device": "cpu"}
    assert len(msaf.eval.process(path, "camhsa", "camhsa", config=config)) == 1
    with pytest.raises(msaf.exceptions.NoEstimationsError, match="with these settings"):
        evaluate(path, "camhsa")


def test_estimation_records_absolute_path_and_hash_of_model(dataset):
    model_path = Path(shutil.copy(get_pretrained_path("ivector"), "custom.safetensors"))
    process(dataset / "audio/b.wav", "ivector", config={"ivector_model": model_path})
    (annotation,) = json.loads((dataset / "estimations/b.jams").read_text())["annotations"]
    assert annotation["sandbox"]["ivector_model"] == str(model_path.absolute())
    assert annotation["sandbox"]["model_sha256"] == [hashlib.sha256(model_path.read_bytes()).hexdigest()]


def test_documentation_examples_run(track, monkeypatch):
    monkeypatch.chdir(track.parent)
    track.rename("song.wav")
    features_path = track.parents[1] / "features/a.json"
    features_path.with_stem("song").write_text(features_path.read_text().replace("a.wav", "song.wav"))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/msaf.md").read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, variables := {})
        assert variables["times"][-1] == pytest.approx(get_duration("song.wav"), abs=1e-3)
