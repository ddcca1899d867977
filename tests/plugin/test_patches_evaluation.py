"""Patches to how MSAF reads references and scores estimations."""

import shutil
import tracemalloc
from pathlib import Path

import jams
import mir_eval
import msaf
import numpy as np
import pytest
from helpers import write_jams
from plugin_helpers import evaluate, get_duration, process, write_noise

import msaf_camhsa
from msaf_camhsa.annotations.references import read_reference
from msaf_camhsa.structure import Structure, build_segments


@pytest.mark.patch("score_selected_levels")
def test_hierarchical_scores_equal_mir_eval(dataset):
    path = dataset / "audio/b.wav"
    times, labels = process(path, "camhsa", hier=True)
    reference = read_reference(dataset / "references/b.jams")
    reference_intervals, reference_labels = zip(*map(reference.to_mir_eval, reference.levels), strict=True)
    intervals = [msaf.utils.times_to_intervals(np.append(level[:-1], reference.duration)) for level in times]
    config = msaf.io.get_configuration("pcp", False, False, "camhsa", None)
    msaf.io.save_estimations(msaf.io.FileStruct(path), times[::-1], labels[::-1], "camhsa", None, hier=True, **config)
    scores = evaluate(path, "camhsa", hier=True).iloc[0]
    precision, recall, _ = mir_eval.hierarchy.tmeasure(reference_intervals, intervals, window=15)
    assert precision != recall
    np.testing.assert_allclose([scores["t_precision15"], scores["t_recall15"]], [precision, recall])
    labels = [list(map(str, level)) for level in labels]
    expected = mir_eval.hierarchy.lmeasure(reference_intervals, reference_labels, intervals, labels)
    np.testing.assert_allclose([scores["l_precision"], scores["l_recall"], scores["l_measure"]], expected)


def test_unlabelled_segments_do_not_count_as_repeats(dataset):
    file_struct = msaf.io.FileStruct(dataset / "audio/b.wav")
    times = [np.array([0, 11, 22, 33.0]), np.array([0, 5, 11, 22, 27, 33.0])]
    scores = []
    for labels in ([np.full(3, -1), np.full(5, -1)], [np.arange(3), np.arange(5)]):
        msaf.io.save_estimations(file_struct, times, labels, "custom", None, hier=True)
        scores.append(msaf.eval.process_track(file_struct, "custom", None, {"hier": True})["l_measure"])
    assert scores[0] == scores[1] > 0


@pytest.mark.patch("append_last_frame")
def test_reference_may_end_before_or_after_audio(track):
    for offset in (-4, -0.01, 4):
        end = get_duration(track) + offset
        write_jams(track.parents[1] / "references/a.jams", Structure(end, build_segments([0, 11, 22, end], "ABA"), ()))
        process(track, "olda", hier=True)
        assert 0 < evaluate(track, "olda", hier=True)["l_measure"][0] <= 1
        for labels_id in ("fmc2d", None, "camhsa"):
            times, _ = process(track, "gt", labels_id)
            assert evaluate(track, "gt", labels_id)["HitRate_3R"][0] >= 0.75
        assert len(times) == (5 if offset < -1 else 4)


@pytest.mark.patch("read_level_with_duration")
def test_open_last_section_of_reference_ends_with_audio(track):
    (track.parents[1] / "references/a.jams").unlink()
    (track.parents[1] / "references/a.txt").write_text("0:00 Verse\n0:11 Chorus\n0:22 Verse\n")
    times, _ = process(track, "gt", "fmc2d")
    assert times[-1] == pytest.approx(get_duration(track), abs=1e-3)
    assert np.abs(times - 22).min() < 1


@pytest.mark.patch("evaluate_without_saved_table")
def test_saved_scores_are_not_returned_for_another_dataset(dataset, tmp_path):
    other_dataset = shutil.copytree(dataset, tmp_path / "other")
    (other_dataset / "audio/a.wav").unlink()
    (other_dataset / "audio/b.wav").rename(other_dataset / "audio/=b.wav")
    (other_dataset / "references/b.jams").rename(other_dataset / "references/=b.jams")
    for directory, expected_names in ((dataset, ["a", "b"]), (other_dataset, ["=b"])):
        process(directory, "qm", n_jobs=1)
        assert list(evaluate(directory, "qm", save=True, n_jobs=1)["track_id"]) == expected_names
    assert sorted("'=b" in path.read_text() for path in Path("results").iterdir()) == [False, True]


def test_second_salami_annotator_is_another_person(shared, tmp_path):
    (tmp_path / "references").mkdir()
    shutil.copy(shared / "references/SALAMI/SALAMI_788.jams", tmp_path / "references/a.jams")
    assert [len(msaf.io.read_references(tmp_path / "audio/a.flac", annotator)[1]) for annotator in (0, 1)] == [4, 10]


@pytest.mark.patch("read_coarsest_level")
def test_annotator_id_selects_second_annotator(dataset):
    path, reference_path = dataset / "audio/b.wav", str(dataset / "references/b.jams")
    times, _ = process(path, "qm")
    intervals = msaf.utils.times_to_intervals(times)
    observations = [{"time": start, "duration": end - start, "value": "A"} for start, end in intervals]
    document = jams.load(reference_path)
    document.annotations.append(jams.Annotation("segment_salami_upper", observations))
    document.save(reference_path)
    first_score, second_score = (evaluate(path, "qm", annotator_id=index)["HitRate_0.5F"][0] for index in (0, 1))
    assert first_score < second_score == 1
    np.testing.assert_allclose(msaf.io.read_references(str(path), 1)[0], times)
    np.testing.assert_allclose(process(path, "gt", annotator_id=1)[0], times)


@pytest.mark.patch("read_all_levels")
def test_multi_segment_reference_is_read_and_scored(dataset):
    path, reference_path = dataset / "audio/b.wav", dataset / "references/b.jams"
    msaf_camhsa.save(msaf_camhsa.analyze(path), reference_path)
    times, _ = process(path, "camhsa", hier=True)
    reference_times, _, _ = msaf.io.read_hier_references(str(reference_path))
    assert [len(level) for level in reference_times] == [len(level) for level in times]
    config = msaf.io.get_configuration("pcp", False, False, "camhsa", None) | {"hier": True}
    scores = msaf.eval.compute_gt_results(dataset / "estimations/b.jams", reference_path, "camhsa", None, config)
    assert scores["l_measure"] == pytest.approx(1, abs=0.01)


@pytest.mark.patch("skip_reference_without_beats", "load_label_file")
def test_label_file_is_reference_for_builtin_algorithms(tmp_path):
    path = write_noise(tmp_path / "audio/Song.v2.WAV", 3)
    (tmp_path / "references").mkdir()
    (tmp_path / "references/song.v2.LAB").write_text("0 3 A\n")
    process(path)
    assert evaluate(path)["HitRate_3R"][0] == 1


@pytest.mark.patch("count_frame_pairs")
def test_pairwise_scores_equal_mir_eval_in_little_memory():
    def build_intervals(duration):
        return [msaf.utils.times_to_intervals(np.linspace(0, duration, count)) for count in (4, 5)]

    reference, estimate = build_intervals(60)
    scores = msaf.eval.compute_results(reference, estimate, "ABA", "ABBC", 251, "a")
    assert scores["PWF"] == pytest.approx(mir_eval.segment.pairwise(reference, [*"ABA"], estimate, [*"ABBC"])[2])
    tracemalloc.start()
    try:
        msaf.eval.compute_results(*build_intervals(1200), "ABA", "ABBC", 251, "a")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2e7  # one frames × frames matrix has 1.4e8 bytes


@pytest.mark.patch("score_degenerate_reference")
@pytest.mark.parametrize(("labels", "expected"), [(("A", "B"), 1), (("", ""), None)])
def test_reference_may_end_at_estimated_boundary_or_lack_labels(labels, expected):
    reference = np.array([[0, 4.0], [4, 8]])
    estimate = np.array([[0, 4.0], [4, 8], [8, 8.1]])
    assert msaf.eval.compute_results(reference, estimate, labels, "ABC", 251, "a").get("PWF") == expected
