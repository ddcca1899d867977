"""Scores against references that cover only part of a track: the roles of a song's lyrics, or a dance track's drops.

A role is "chorus", "not-chorus" (sung), "sung" (either) or "unsung". Ratios are taken over frames 0.1 s apart.
"""

from collections.abc import Sequence

import numpy as np

from ..structure import NON_MUSIC_FUNCTIONS, Segment, get_intervals

_FRAME_SECONDS = 0.1
_DROP_TOLERANCE_SECONDS = 0.5
_ACCEPTED_FUNCTIONS = {
    "chorus": ("chorus",),
    "not-chorus": ("verse", "pre-chorus", "bridge"),
    "sung": ("verse", "pre-chorus", "bridge", "chorus"),
    "unsung": ("intro", "instrumental", "outro", *NON_MUSIC_FUNCTIONS),
}


def _sample_attribute(segments: Sequence[Segment], attribute: str, times: np.ndarray) -> np.ndarray:
    """Return `attribute` of the segment that contains each time, or "" if there is no such segment or value."""
    starts, ends = get_intervals(segments).T
    indices = np.searchsorted(starts, times, "right") - 1
    values = np.array([getattr(segment, attribute) or "" for segment in segments])
    return np.where((indices >= 0) & (times < ends[indices]), values[indices], "")


def _compute_match_probability(first_labels: np.ndarray, second_labels: np.ndarray) -> float:
    """Return the probability that a random label of each array is the same, or NaN if either array is empty."""
    if not len(first_labels) or not len(second_labels):
        return np.nan
    labels = np.unique(first_labels)
    return float(sum(np.mean(first_labels == label) * np.mean(second_labels == label) for label in labels))


def score_roles(roles: Sequence[Segment], sections: Sequence[Segment]) -> dict[str, float]:
    """Score estimated sections against reference segments whose labels are roles. Non-music counts as silence.

    Returns:
        "function accuracy", the ratio of the frames with a role whose function fits that role; "vocal accuracy", the
        ratio on which both agree whether it is sung; and "chorus label agreement", the mean of two probabilities: that
        two chorus frames have the same label, and that a chorus frame and a not-chorus frame do not. The last is NaN
        unless both roles occur.
    """
    times = np.arange(0, roles[-1].end, _FRAME_SECONDS)
    times = times[_sample_attribute(roles, "label", times) != ""]
    frame_roles = _sample_attribute(roles, "label", times)
    frame_labels = _sample_attribute(sections, "label", times)
    frame_functions = _sample_attribute(sections, "function", times)

    is_function_correct = np.zeros(len(times), bool)
    for role, functions in _ACCEPTED_FUNCTIONS.items():
        is_function_correct |= (frame_roles == role) & np.isin(frame_functions, functions)
    is_vocal_correct = np.isin(frame_functions, _ACCEPTED_FUNCTIONS["sung"]) == (frame_roles != "unsung")

    chorus_labels = frame_labels[frame_roles == "chorus"]
    match_within_chorus = _compute_match_probability(chorus_labels, chorus_labels)
    match_outside_chorus = _compute_match_probability(chorus_labels, frame_labels[frame_roles == "not-chorus"])
    return {
        "function accuracy": float(is_function_correct.mean()),
        "vocal accuracy": float(is_vocal_correct.mean()),
        "chorus label agreement": (match_within_chorus + 1 - match_outside_chorus) / 2,
    }


def score_highlights(highlights: Sequence[Segment], sections: Sequence[Segment]) -> dict[str, float]:
    """Score estimated sections against a dance track's drops.

    Returns:
        "drop boundary recall", the ratio of the drops with a boundary within 0.5 s of their start; and "drop chorus
        recall", the ratio of their frames whose function is chorus.
    """
    start_errors = np.abs(get_intervals(highlights)[:, :1] - get_intervals(sections)[:, 0]).min(axis=1)
    times = np.concatenate([np.arange(drop.start, drop.end, _FRAME_SECONDS) for drop in highlights])
    return {
        "drop boundary recall": float(np.mean(start_errors <= _DROP_TOLERANCE_SECONDS)),
        "drop chorus recall": float(np.mean(_sample_attribute(sections, "function", times) == "chorus")),
    }
