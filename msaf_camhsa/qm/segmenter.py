"""The QM Segmenter (Levy & Sandler 2008): HMM states, their local histograms, and constrained clustering."""

import numpy as np

from ..features.frames import Frames, compute_window_sums
from ..structure import Structure, Trace, build_segments
from .clustering import cluster_histograms
from .hmm import decode_states

_N_STATES = 40
_HISTOGRAM_SECONDS = 3.0
_NEIGHBOUR_SECONDS = (4.0, 2.0)  # on each side, for sections and for phrases
_MIN_BOUNDARY_GAP_SECONDS = 1


def count_states(frames: Frames) -> np.ndarray | None:
    """Count the HMM's states around each frame: frames × states. Return None for a short or constant feature."""
    if len(frames.values) < 2 * _N_STATES or np.ptp(frames.values, axis=0).max() < 1e-6:
        return None
    one_hot_states = np.eye(_N_STATES, dtype=np.int32)[decode_states(frames.values, _N_STATES)]
    radius = round(_HISTOGRAM_SECONDS / frames.period) // 2
    return compute_window_sums(one_hot_states, 2 * radius + 1)


def cluster_frames(frames: Frames, counts: np.ndarray | None, n_types: int, level: int) -> np.ndarray:
    """Return each frame's segment type, given its state `counts`.

    `level` is 0 for sections, and 1 for phrases, which have twice `n_types` and half the neighbourhood.
    """
    if counts is None:
        return np.zeros(len(frames.values), int)
    radius = max(round(_NEIGHBOUR_SECONDS[level] / frames.period), 1)
    return cluster_histograms(counts, n_types * 2**level, radius)


def find_majority_types(frames: Frames, types: np.ndarray, boundaries: np.ndarray) -> list[int]:
    """Return the most frequent of the frames' `types` in each segment. `boundaries` are in seconds."""
    boundary_frames = np.searchsorted(frames.times, boundaries)
    starts = np.minimum(boundary_frames[:-1], len(types) - 1)
    ends = np.maximum(boundary_frames[1:], starts + 1)
    return [int(np.bincount(types[start:end]).argmax()) for start, end in zip(starts, ends, strict=True)]


def _add_type_changes(frames: Frames, types: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """Add to `boundaries` the changes of type that are at least 1 s from them and from the previous change."""
    change_frames = np.flatnonzero(np.diff(types)) + 1
    times = ((frames.times[change_frames - 1] + frames.times[change_frames]) / 2).round(3)
    times = times[np.diff(times, prepend=-np.inf) >= _MIN_BOUNDARY_GAP_SECONDS]
    next_indices = np.searchsorted(boundaries, times).clip(1, len(boundaries) - 1)
    distances = np.minimum(times - boundaries[next_indices - 1], boundaries[next_indices] - times)
    return np.union1d(boundaries, times[distances >= _MIN_BOUNDARY_GAP_SECONDS])


def segment(frames: Frames, n_types: int, *, n_levels: int = 2) -> Structure:
    """Find sections of `n_types` types as in the paper and, if `n_levels` is 2, phrases within them."""
    counts = count_states(frames)
    boundaries = np.array([0, frames.duration])
    levels = []
    for level in range(n_levels):
        types = cluster_frames(frames, counts, n_types, level)
        boundaries = _add_type_changes(frames, types, boundaries)
        levels.append(build_segments(boundaries, find_majority_types(frames, types, boundaries)))
    return Structure(frames.duration, levels[0], levels[-1], Trace((0, frames.duration), frames.values))
