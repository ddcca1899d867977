"""Detect silence and stationary sound, independently of a track's gain."""

import numpy as np

from .arrays import split_into_frames

# Relative to the 90th percentile of the power. Music starts with an onset, but often ends with a fade.
_START_THRESHOLD_DB = -42
_END_THRESHOLD_DB = -48
_MAX_DRONE_DEVIATION = 0.1  # of a frame's spectrum from the mean spectrum, relative to its power
_MIN_SOUND_SECONDS = 0.1  # the median filter's width, which removes clicks


def compute_block_powers(samples: np.ndarray, length: int) -> np.ndarray:
    """Return the variance of each block of `length` samples, which a DC offset does not change."""
    if padding := -len(samples) % length:
        samples = np.pad(samples, (0, padding), mode="edge")
    blocks = samples.reshape(-1, length)
    blocks = blocks - blocks[:, :1]  # so that a constant block gives exactly zero
    means = blocks @ np.full(length, 1 / length, blocks.dtype)
    return np.maximum(np.vecdot(blocks, blocks) / length - means**2, 0)


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start index and the exclusive end index of each run of true values, as runs × 2."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def find_sound_intervals(powers: np.ndarray, block_seconds: float, *, min_gap_seconds: float) -> np.ndarray:
    """Return the start and end in seconds of each non-silent interval, as intervals × 2, bridging shorter gaps."""
    width = round(_MIN_SOUND_SECONDS / block_seconds) | 1
    median_powers = np.sort(split_into_frames(np.pad(powers, width // 2), width, 1), axis=1)[:, width // 2]
    audible_powers = median_powers[median_powers > max(1e-6 * median_powers.max(), 1e-16)]
    if not len(audible_powers):
        return np.zeros((0, 2))
    reference_power = np.percentile(audible_powers, 90)
    runs = find_runs(median_powers > reference_power * 10 ** (_END_THRESHOLD_DB / 10))
    is_gap = (runs[1:, 0] - runs[:-1, 1]) * block_seconds >= min_gap_seconds
    starts = runs[np.append(True, is_gap), 0]
    ends = runs[np.append(is_gap, True), 1]
    # Delay each start to the first block above the start threshold.
    onset_indices = np.flatnonzero(median_powers > reference_power * 10 ** (_START_THRESHOLD_DB / 10))
    starts = np.append(onset_indices, len(powers))[np.searchsorted(onset_indices, starts)]
    return np.column_stack([starts, ends])[starts < ends] * block_seconds


def find_sound_interval(powers: np.ndarray, block_seconds: float) -> tuple[float, float]:
    """Return the start and end in seconds without leading and trailing silence, or (0, 0) for a silent track."""
    intervals = find_sound_intervals(powers, block_seconds, min_gap_seconds=np.inf)
    if not len(intervals):
        return 0.0, 0.0
    return float(intervals[0, 0]), float(intervals[0, 1])


def is_steady(power: np.ndarray) -> bool:
    """Return whether a frames × bands power spectrogram is stationary, ignoring about 2% at each end."""
    interior = power[len(power) // 50 + 3 : -len(power) // 50 - 3]
    if not len(interior):
        return False
    mean_spectrum = interior.mean(axis=0)
    return bool(np.abs(interior - mean_spectrum).sum(axis=1).max() <= _MAX_DRONE_DEVIATION * mean_spectrum.sum())
