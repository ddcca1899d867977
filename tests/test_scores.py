"""mir_eval is the oracle for every score."""

import itertools
import tracemalloc

import mir_eval
import numpy as np
import pytest

from msaf_camhsa.evaluation import agreement
from msaf_camhsa.evaluation.roles import score_roles
from msaf_camhsa.evaluation.scores import (
    compute_function_accuracy,
    compute_l_measure,
    compute_t_measure,
    score_beats,
    score_level,
)
from msaf_camhsa.structure import Segment, Structure, get_intervals

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def generate_level(rng, end, max_boundaries):
    """Generate a level. Half of the levels have boundaries exactly on frame times, to exercise rounding."""
    inner = rng.uniform(0, end, rng.integers(max_boundaries)).round(rng.choice([1, 4]))
    edges = np.unique([0, *inner[inner < end], end])
    return [Segment(*pair, rng.choice(list("AaBCD"))) for pair in itertools.pairwise(edges)]


def generate_hierarchy(rng, end):
    return sorted((generate_level(rng, end, 3 + 4 * depth) for depth in range(rng.integers(1, 4))), key=len)


def get_labels(level):
    return [segment.label for segment in level]


@pytest.mark.parametrize("seed", range(40))
def test_score_level_matches_mir_eval(seed):
    rng = np.random.default_rng(seed)
    end = round(rng.uniform(5, 60), seed % 3)
    frame = (0.1, 0.5)[seed % 2]
    reference, estimate = generate_level(rng, end, 20), generate_level(rng, end, 20)
    reference_intervals, estimated_intervals = get_intervals(reference), get_intervals(estimate)
    expected = [
        *(value for window in (0.5, 3) for trim in (False, True)
          for value in mir_eval.segment.detection(reference_intervals, estimated_intervals, window, trim=trim)),
        *mir_eval.segment.deviation(reference_intervals, estimated_intervals),
        *mir_eval.segment.pairwise(
            reference_intervals, get_labels(reference), estimated_intervals, get_labels(estimate), frame
        ),
    ]  # fmt: skip
    names = [rate + suffix for rate in ("HR.5", "tHR.5", "HR3", "tHR3") for suffix in "PRF"]
    names += ["MTTG", "MGTT", "PWP", "PWR", "PWF"]
    assert score_level(reference, estimate, frame_seconds=frame) == pytest.approx(
        dict(zip(names, expected, strict=True)), abs=1e-12
    )


@pytest.mark.parametrize("estimated_time", [7, 13])
def test_score_level_counts_a_hit_at_the_window_limit(estimated_time):
    reference, estimate = ([Segment(0, time, "A"), Segment(time, 30, "B")] for time in (10, estimated_time))
    expected = mir_eval.segment.detection(get_intervals(reference), get_intervals(estimate), 3, trim=True)
    assert score_level(reference, estimate)["tHR3F"] == expected[2] == 1


def test_pairwise_matches_mir_eval_with_gaps():
    arguments = np.array([[0, 2], [3, 5], [5.5, 9]]), list("ABA"), np.array([[0, 4], [4, 9.0]]), list("AB")
    assert agreement.pairwise(*arguments) == pytest.approx(mir_eval.segment.pairwise(*arguments))


@pytest.mark.parametrize("seed", range(16))
def test_l_and_t_measures_match_mir_eval(seed, monkeypatch):
    monkeypatch.setattr(agreement, "_MAX_BATCH_PAIRS", 50)
    rng = np.random.default_rng(seed)
    end = round(rng.uniform(4, 10), seed % 3)
    window = (1.5, 3, None)[seed % 3]
    reference, estimate = generate_hierarchy(rng, end), generate_hierarchy(rng, end)
    reference_intervals, estimated_intervals = ([*map(get_intervals, levels)] for levels in (reference, estimate))
    expected = mir_eval.hierarchy.lmeasure(
        reference_intervals, [*map(get_labels, reference)], estimated_intervals, [*map(get_labels, estimate)]
    )
    assert compute_l_measure(reference, estimate) == pytest.approx(expected, abs=1e-12)
    options = {"window": window, "transitive": seed % 2 == 0}
    expected = mir_eval.hierarchy.tmeasure(reference_intervals, estimated_intervals, **options)
    assert agreement.tmeasure(reference_intervals, estimated_intervals, **options) == pytest.approx(expected, abs=1e-12)


def test_l_and_t_measures_sort_and_truncate_levels():
    coarse = [Segment(0, 10, "A"), Segment(10, 20, "B")]
    fine = [Segment(5 * n, 5 * n + 5, label) for n, label in enumerate("abcd")]
    estimate = [[*fine, Segment(20, 30, "e")], coarse]
    assert (
        compute_l_measure([coarse, fine], estimate)
        == compute_t_measure([coarse, fine], estimate, window=15)
        == (1, 1, 1)
    )


def test_l_and_t_measures_are_zero_below_one_frame():
    clip = [[Segment(0, 0.05, "A")]]
    assert compute_l_measure(clip, clip) == compute_t_measure(clip, clip, window=15) == (0, 0, 0)


def test_scoring_ninety_minutes_allocates_under_60_mb():
    levels = [[Segment(start, start + size, str(start)) for start in range(0, 5400, size)] for size in (20, 5)]
    tracemalloc.start()
    scores = (
        score_level(levels[0], levels[0])["PWF"],
        compute_l_measure(levels, levels),
        compute_t_measure(levels, levels, window=15),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores == (1, (1, 1, 1), (1, 1, 1))
    assert peak < 60e6


def test_function_accuracy_excludes_unknown_functions():
    reference = (Segment(0, 10, "A", "verse"), Segment(10, 30, "?"), Segment(30, 40, "B", "chorus"))
    estimate = (Segment(0, 35, "A", "verse"), Segment(35, 40, "B", "chorus"))
    assert compute_function_accuracy(Structure(40, reference, ()), Structure(40, estimate, ())) == pytest.approx(0.75)
    assert np.isnan(compute_function_accuracy(Structure(30, reference[1:2], ()), Structure(40, estimate, ())))


@pytest.mark.parametrize(("expected", "actual"), [("silence", "non-music"), ("non-music", "silence")])
def test_function_accuracy_counts_non_music_as_silence(expected, actual):
    reference = (Segment(0, 10, "Z", expected), Segment(10, 20, "A", "verse"))
    estimate = (Segment(0, 15, "Z", actual), Segment(15, 20, "A", "verse"))
    assert compute_function_accuracy(Structure(20, reference, ()), Structure(20, estimate, ())) == pytest.approx(0.75)


@pytest.mark.parametrize("function", ["silence", "non-music"])
def test_score_roles_counts_non_music_as_unsung(function):
    roles = [Segment(0, 10, "unsung"), Segment(10, 20, "chorus"), Segment(30, 50, "not-chorus")]
    sections = [Segment(0, 15, "Z", function), Segment(15, 50, "A", "chorus")]
    assert score_roles(roles, sections) == pytest.approx(
        {"function accuracy": 15 / 40, "vocal accuracy": 35 / 40, "chorus label agreement": 0.5}
    )


def test_score_level_handles_thousands_of_overlapping_hit_windows():
    reference = [Segment(start, start + 1, "A") for start in range(3000)]
    estimate = [Segment(start + 0.75, start + 1.75, "A") for start in range(3000)]
    assert score_level(reference, estimate)["HR3F"] == 1


@pytest.mark.filterwarnings("error")
def test_score_level_does_not_warn_about_a_single_segment():
    level = [Segment(0, 9, "A")]
    scores = score_level(level, level)
    assert (scores["HR3F"], scores["tHR3F"]) == (1, 0)


def build_beat_structure(beats, downbeats=()):
    return Structure(30, (), (), beats=tuple(beats), downbeats=tuple(downbeats))


def test_score_beats_skips_five_seconds_and_amlt_accepts_half_tempo():
    beats = np.arange(0, 30, 0.5)
    reference = build_beat_structure(beats, beats[::4])
    assert set(score_beats(reference, build_beat_structure(beats[10:], beats[12::4])).values()) == {1}
    assert score_beats(reference, build_beat_structure(beats[::2], beats[2::4])) == pytest.approx(
        {"beat F": 2 / 3, "AMLt": 1, "downbeat F": 0}
    )


def test_score_beats_ignores_beats_after_the_reference():
    beats = np.arange(0, 30, 0.5)
    assert set(
        score_beats(build_beat_structure(beats[:40], beats[:40:4]), build_beat_structure(beats, beats[::4])).values()
    ) == {1}


def test_score_beats_is_zero_without_estimate_and_nan_without_reference():
    scores = score_beats(build_beat_structure(range(30)), build_beat_structure([]))
    np.testing.assert_equal(scores, {"beat F": 0, "AMLt": 0, "downbeat F": np.nan})
