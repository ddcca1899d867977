"""Confidence intervals and significance tests. Songs are resampled whole, since their tracks are not independent."""

import functools
from collections.abc import Sequence

import numpy as np

from ..structure import index_labels

_N_BOOTSTRAP_SAMPLES = 2000
_N_PERMUTATIONS = 10000


def _aggregate_by_song(values: Sequence[float], songs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each song's sum and count of `values`, without NaN. `songs` names the song of each value."""
    scores = np.asarray(values, float)
    is_known = ~np.isnan(scores)
    song_indices = index_labels(np.asarray(songs)[is_known])
    return np.bincount(song_indices, scores[is_known]), np.bincount(song_indices)


def compute_mean_and_interval(values: Sequence[float], songs: Sequence[str]) -> tuple[float, float, float]:
    """Return the mean over tracks and the bounds of its 95% bootstrap interval. NaN values are excluded."""
    totals, counts = _aggregate_by_song(values, songs)
    if not len(totals):
        return np.nan, np.nan, np.nan
    samples = np.random.default_rng(0).integers(len(totals), size=(_N_BOOTSTRAP_SAMPLES, len(totals)))
    low, high = np.percentile(totals[samples].sum(axis=1) / counts[samples].sum(axis=1), [2.5, 97.5])
    return totals.sum() / counts.sum(), low, high


@functools.lru_cache(maxsize=1)
def _generate_signs(n_songs: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], size=(_N_PERMUTATIONS, n_songs))


def compute_paired_p_value(first: Sequence[float], second: Sequence[float], songs: Sequence[str]) -> float:
    """Return the two-sided p-value of a paired permutation test that the means of `first` and `second` are equal."""
    differences, _ = _aggregate_by_song(np.subtract(first, second).tolist(), songs)
    is_as_extreme = np.abs(_generate_signs(len(differences)) @ differences) >= abs(differences.sum()) - 1e-12
    return float((1 + is_as_extreme.sum()) / (1 + _N_PERMUTATIONS))


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Return `p_values` corrected for multiple comparisons by Holm's method, in the same order."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)
