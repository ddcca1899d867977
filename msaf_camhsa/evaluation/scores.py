"""Per-track scores, equal to mir_eval's. Times are in seconds.

HR is the hit rate of boundaries within 0.5 s or 3 s, and PW the pairwise agreement of labels. Each has a precision (P),
a recall (R) and an F-measure (F). A leading "t" means trimmed: without the first and the last boundary.
"""

import warnings
from collections.abc import Sequence

import mir_eval
import numpy as np

from ..structure import NON_MUSIC_FUNCTIONS, Segment, Structure, get_boundaries, get_intervals
from . import agreement
from .agreement import PrecisionRecallF

SegmentLevel = Sequence[Segment]
HEADLINE_SCORES = ("HR.5F", "tHR.5F", "HR3F", "tHR3F", "PWF")
BEAT_SCORES = ("beat F", "AMLt", "downbeat F")
_HIT_RATE_WINDOWS = {"HR.5": 0.5, "HR3": 3.0}


def _adjust_level(level: SegmentLevel, end: float) -> tuple[np.ndarray, list[str]]:
    """Return intervals and labels from 0 to `end`. Later segments are dropped, and the last is extended to `end`."""
    segments = [segment for segment in level if segment.start < end] or [level[0]]
    boundaries = np.concatenate([[0], get_boundaries(segments)[1:-1], [end]])
    return np.column_stack([boundaries[:-1], boundaries[1:]]), [segment.label for segment in segments]


def _adjust_hierarchy(levels: Sequence[SegmentLevel], end: float) -> tuple[list[np.ndarray], list[list[str]]]:
    """Return each level's intervals and labels from 0 to `end`, ordered from coarse to fine."""
    adjusted_levels = [_adjust_level(level, end) for level in sorted(levels, key=len)]
    return [intervals for intervals, _ in adjusted_levels], [labels for _, labels in adjusted_levels]


def _score_hit_rates(reference_times: np.ndarray, estimated_times: np.ndarray) -> dict[str, float]:
    """Return P, R and F of HR.5, tHR.5, HR3 and tHR3, for two strictly increasing arrays of boundaries."""
    reference = np.column_stack([reference_times[:-1], reference_times[1:]])
    estimate = np.column_stack([estimated_times[:-1], estimated_times[1:]])
    scores: dict[str, float] = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # trimming one segment leaves no boundary
        for name, window in _HIT_RATE_WINDOWS.items():
            for prefix, trim in (("", False), ("t", True)):
                values = mir_eval.segment.detection(reference, estimate, window, trim=trim)
                scores |= {prefix + name + suffix: value for suffix, value in zip("PRF", values, strict=True)}
    return scores


def _compute_median_deviation(times: np.ndarray, target_times: np.ndarray) -> float:
    """Return the median distance to the nearest of the sorted `target_times`, without mir_eval's quadratic matrix."""
    midpoints = (target_times[1:] + target_times[:-1]) / 2
    return float(np.median(np.abs(times - target_times[np.searchsorted(midpoints, times)])))


def score_level(reference: SegmentLevel, estimate: SegmentLevel, *, frame_seconds: float = 0.1) -> dict[str, float]:
    """Score one level of an estimate.

    Args:
        reference: The reference segments.
        estimate: The estimated segments. For pairwise scores they are truncated or extended to the reference's end.
        frame_seconds: The time between the frames whose labels are compared.

    Returns:
        P, R and F of HR.5, tHR.5, HR3, tHR3 and PW. Also MTTG and MGTT, the median seconds from a reference boundary
        to the nearest estimated one, and the reverse.

    Example:
        >>> reference = [Segment(0, 10, "verse"), Segment(10, 20, "chorus")]
        >>> scores = score_level(reference, [Segment(0, 12, "A"), Segment(12, 20, "B")])
        >>> scores["tHR.5F"], scores["tHR3F"]
        (0.0, 1.0)
    """
    reference_times = mir_eval.util.intervals_to_boundaries(get_intervals(reference))
    estimated_times = mir_eval.util.intervals_to_boundaries(get_intervals(estimate))
    scores = _score_hit_rates(reference_times, estimated_times)
    scores["MTTG"] = _compute_median_deviation(reference_times, estimated_times)
    scores["MGTT"] = _compute_median_deviation(estimated_times, reference_times)
    end = reference[-1].end
    pairwise_scores = agreement.pairwise(*_adjust_level(reference, end), *_adjust_level(estimate, end), frame_seconds)
    return scores | dict(zip(("PWP", "PWR", "PWF"), pairwise_scores, strict=True))


def compute_l_measure(
    reference: Sequence[SegmentLevel], estimate: Sequence[SegmentLevel], *, frame_seconds: float = 0.1
) -> PrecisionRecallF:
    """Return precision, recall and F of the L-measure. Levels may be in any order and end at different times."""
    end = max(level[-1].end for level in reference)
    return agreement.lmeasure(*_adjust_hierarchy(reference, end), *_adjust_hierarchy(estimate, end), frame_seconds)


def compute_t_measure(
    reference: Sequence[SegmentLevel], estimate: Sequence[SegmentLevel], *, window: float
) -> PrecisionRecallF:
    """Return precision, recall and F of the T-measure, within `window` seconds before and after each frame."""
    end = max(level[-1].end for level in reference)
    reference_intervals, _ = _adjust_hierarchy(reference, end)
    estimated_intervals, _ = _adjust_hierarchy(estimate, end)
    return agreement.tmeasure(reference_intervals, estimated_intervals, window=window)


def score_hierarchy(reference: Sequence[SegmentLevel], estimate: Sequence[SegmentLevel]) -> dict[str, float]:
    """Return the T-measures within 10 s and 15 s, under MSAF's column names, and the L-measure."""
    names = ("precision", "recall", "measure")
    scores: dict[str, float] = {}
    for window in (10, 15):
        values = compute_t_measure(reference, estimate, window=window)
        scores |= {f"t_{name}{window}": value for name, value in zip(names, values, strict=True)}
    values = compute_l_measure(reference, estimate)
    return scores | {f"l_{name}": value for name, value in zip(names, values, strict=True)}


def sample_functions(level: SegmentLevel, times: np.ndarray) -> np.ndarray:
    """Return the function of the segment at each time, or "" where it is unknown."""
    functions = np.array([segment.function or "" for segment in level])
    return functions[np.searchsorted(get_boundaries(level)[1:-1], times)]


def compute_function_accuracy(reference: Structure, estimate: Structure) -> float:
    """Return the ratio of 0.1 s frames with the correct function, among those whose reference function is known.

    Non-music counts as silence, since references seldom distinguish them. Without a known function the result is NaN.
    """
    times = np.arange(0.05, reference.sections[-1].end, 0.1)
    expected = sample_functions(reference.sections, times)
    actual = sample_functions(estimate.sections, times)
    is_correct = (expected == actual) | (np.isin(expected, NON_MUSIC_FUNCTIONS) & np.isin(actual, NON_MUSIC_FUNCTIONS))
    is_known = expected != ""
    return float(is_correct[is_known].mean()) if is_known.any() else np.nan


def _trim_beats(times: Sequence[float], end: float) -> np.ndarray:
    """Drop the beats of the first 5 s, as is conventional, and those from `end` on."""
    return mir_eval.beat.trim_beats(np.array([time for time in times if time < end], float))


def score_beats(reference: Structure, estimate: Structure) -> dict[str, float]:
    """Score an estimate's beats, excluding those of the first 5 s and those after the reference's last beat.

    Returns:
        "beat F" and "downbeat F", the F-measures within 70 ms, and "AMLt", the ratio of tracked beats when double
        tempo, half tempo and the off-beat count as correct. A score is NaN if the reference has no beats or no
        downbeats for it, and 0 if only the estimate has none.

    Example:
        >>> reference = Structure(9, (), (), beats=(5, 6, 7, 8), downbeats=(5, 7))
        >>> score_beats(reference, Structure(9, (), (), beats=(5, 6, 7, 8), downbeats=(6, 8)))
        {'beat F': 1.0, 'AMLt': 1.0, 'downbeat F': 0.0}
    """
    end = max(reference.beats or reference.downbeats, default=0) + 0.1  # the reference may end before the audio
    reference_beats = _trim_beats(reference.beats, end)
    reference_downbeats = _trim_beats(reference.downbeats, end)
    scores = dict.fromkeys(BEAT_SCORES, np.nan)
    with warnings.catch_warnings(action="ignore"):  # mir_eval warns about an estimate without beats
        if len(reference_beats):
            estimated_beats = _trim_beats(estimate.beats, end)
            scores["beat F"] = float(mir_eval.beat.f_measure(reference_beats, estimated_beats))
            scores["AMLt"] = float(mir_eval.beat.continuity(reference_beats, estimated_beats)[3])
        if len(reference_downbeats):
            estimated_downbeats = _trim_beats(estimate.downbeats, end)
            scores["downbeat F"] = float(mir_eval.beat.f_measure(reference_downbeats, estimated_downbeats))
    return scores
