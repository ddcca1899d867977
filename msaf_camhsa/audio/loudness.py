"""Measure RMS levels at the source's sample rate, since resampling for the analysis removes the treble."""

import math

import numpy as np

LEVEL_BLOCK_SECONDS = 0.02
MIN_LOUDNESS_DBFS = -120.0
_WINDOWS_PER_SECOND = 200


class LevelMeter:
    """Accumulates the energy of consecutive mono blocks, whose lengths and sample rates may differ."""

    def __init__(self) -> None:
        self._blocks: list[tuple[np.ndarray, int, int, float]] = []

    def add_block(self, samples: np.ndarray, sample_rate: float) -> float:
        """Record a block and return its sum of squares, which is not finite if any sample is not."""
        window_length = math.ceil(sample_rate / _WINDOWS_PER_SECOND)
        remainder_start = len(samples) - len(samples) % window_length
        windows = samples[:remainder_start].reshape(-1, window_length)
        remainder = samples[remainder_start:]
        energies = np.empty(len(windows) + 1, np.float32)
        np.vecdot(windows, windows, out=energies[:-1])
        energies[-1] = remainder.dot(remainder)
        self._blocks.append((energies, window_length, len(samples), sample_rate))
        return float(energies.sum())

    def compute_mean_squares(self) -> np.ndarray:
        """Return the mean square of each `LEVEL_BLOCK_SECONDS` so far. The last block is padded with silence."""
        times = [np.zeros(1)]
        energies = [np.zeros(1, np.float32)]
        for window_energies, window_length, sample_count, sample_rate in self._blocks:
            window_ends = np.minimum(np.arange(1, len(window_energies) + 1) * window_length, sample_count)
            times.append(times[-1][-1] + window_ends / sample_rate)
            energies.append(window_energies / np.float32(sample_rate))
        block_edges = np.arange(math.ceil(times[-1][-1] / LEVEL_BLOCK_SECONDS) + 1) * LEVEL_BLOCK_SECONDS
        cumulative_energy = np.interp(block_edges, np.concatenate(times), np.concatenate(energies).cumsum(dtype=float))
        return (np.diff(cumulative_energy) / LEVEL_BLOCK_SECONDS).astype(np.float32)


def measure_loudness(mean_squares: np.ndarray, start: float, end: float) -> float:
    """Return the RMS level in dBFS from `start` to `end` seconds, or `MIN_LOUDNESS_DBFS` if that is higher.

    A full-scale sine has -3.01 dBFS. `mean_squares` has one value per `LEVEL_BLOCK_SECONDS`.
    """
    start_position = max(start / LEVEL_BLOCK_SECONDS, 0)
    end_position = min(end / LEVEL_BLOCK_SECONDS, len(mean_squares))
    if end_position <= start_position:
        return MIN_LOUDNESS_DBFS
    indices = np.arange(int(start_position), math.ceil(end_position))
    overlaps = np.minimum(indices + 1, end_position) - np.maximum(indices, start_position)
    mean_square = np.average(mean_squares[indices], weights=overlaps)
    return 10 * math.log10(max(mean_square, 10 ** (MIN_LOUDNESS_DBFS / 10)))
