"""A diagonal Gaussian mixture fitted by unfolded EM (Chen & Yoshii 2025, eq. 4 to 8).

Training differentiates through this code on tensors, and analysis runs it on arrays, so `xp` is `torch` or `numpy`.
There are N points of D dimensions, and K components.
"""

import itertools
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ..features.spectra import EPSILON

Array = Any
_MIN_MASS = 1e-6
_MIN_GROUP_SIZE = 3  # frames that are needed to initialise a component
_MAX_CANDIDATES = 768


def _run_e_step(
    xp: ModuleType, points: Array, log_weight_mask: Array, weights: Array, means: Array, variances: Array
) -> Array:
    """Return the N × K posteriors."""
    offsets = xp.log(weights) + log_weight_mask - 0.5 * (xp.log(variances) + means**2 / variances).sum(-1)
    logits = offsets + points @ (means / variances).T - points**2 @ (0.5 / variances).T
    likelihoods = xp.exp(logits - xp.amax(logits, -1)[:, None])
    return likelihoods / likelihoods.sum(-1)[:, None]  # eq. 4


def _run_m_step(points: Array, posteriors: Array, variance_floor: float) -> tuple[Array, Array, Array]:
    """Return the K weights, and the K × D means and variances."""
    masses = posteriors.sum(0)[:, None] + _MIN_MASS  # eq. 5
    weights = masses[:, 0] / len(points)  # eq. 6
    means = posteriors.T @ points / masses  # eq. 7
    variances = posteriors.T @ points**2 / masses - means**2  # eq. 8, diagonal
    return weights, means, variances.clip(min=0) + variance_floor


def run_unfolded_em(
    points: Array, means: Array, *, steps: int, variance_floor: float, log_weight_mask: Array = 0, xp: ModuleType = np
) -> Array:
    """Fit the mixture from equal weights and unit variances, and return the N × K posteriors of the last E step.

    Args:
        points: N × D.
        means: The K × D initial means.
        steps: The number of E steps.
        variance_floor: Added to each fitted variance.
        log_weight_mask: Added to the K log weights. A large negative value disables its component.
        xp: The array module.
    """
    posteriors = _run_e_step(xp, points, log_weight_mask, xp.ones_like(means[:, 0]), means, xp.ones_like(means))
    for _ in range(steps - 1):
        posteriors = _run_e_step(xp, points, log_weight_mask, *_run_m_step(points, posteriors, variance_floor))
    return posteriors


def iterate_densest_groups(points: Array, radius: float, xp: ModuleType = np) -> Iterator[tuple[Array, Array]]:
    """Yield the mean of the densest group of unassigned points, and whether it has `_MIN_GROUP_SIZE` points.

    A group lies within the cosine distance `radius` of one point. The iterator is infinite.
    """
    candidates = points[:: math.ceil(len(points) / _MAX_CANDIDATES)]
    directions = candidates / (xp.linalg.norm(candidates, axis=1, keepdims=True) + EPSILON)
    affinities = (directions @ directions.T - (1 - radius)).clip(min=0)
    is_unassigned = xp.ones_like(affinities[0])
    while True:
        densities = is_unassigned * (affinities @ is_unassigned)
        centre_index = densities.argmax()[None]  # a scalar index would synchronise a GPU
        weights = affinities[centre_index][0] * is_unassigned
        mean = weights @ candidates / (weights.sum() + _MIN_MASS)
        yield mean, (weights > 0).sum() >= _MIN_GROUP_SIZE
        is_unassigned = is_unassigned * (directions @ mean < (1 - radius) * xp.linalg.norm(mean))


def find_initial_means(points: np.ndarray, max_components: int, radius: float) -> np.ndarray:
    """Return deterministic K × D initial means: one per dense group of `points`, densest first, and at least one."""
    means: list[np.ndarray] = []
    for mean, is_large_enough in itertools.islice(iterate_densest_groups(points, radius), max_components):
        if means and not is_large_enough:
            break
        means.append(mean)
    return np.array(means)
