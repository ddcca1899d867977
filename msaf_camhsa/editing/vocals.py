"""Queries on a structure's vocal intervals."""

import numpy as np

from ..structure import Structure


def lacks_vocal_intervals(structure: Structure) -> bool:
    """Return whether the track may have vocals whose times are unknown, as after `load`."""
    return not structure.vocal_intervals and any(section.vocals != 0 for section in structure.sections)


def compute_vocal_ratios(structure: Structure, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the sung fraction of each interval from `starts` to `ends`, which are in seconds."""
    if not structure.vocal_intervals:
        return np.zeros(np.shape(starts))
    return measure_overlap(np.array(structure.vocal_intervals), starts, ends) / (ends - starts)


def measure_overlap(intervals: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the seconds from `starts` to `ends` that lie within n × 2 ordered, disjoint `intervals`."""
    durations = np.diff(intervals)[:, 0]
    totals = np.stack([durations.cumsum() - durations, durations.cumsum()], axis=1).ravel()
    overlaps = np.interp(ends, intervals.ravel(), totals) - np.interp(starts, intervals.ravel(), totals)
    return overlaps.clip(min=0)
