"""Tells the beat from the off-beat where the detector finds downbeats on both, since the timbre changes on the beat."""

import numpy as np

from ...features.similarity import compute_novelty
from ..peaks import find_local_maxima
from .activations import sample_activation, subdivide_beats
from .config import BeatConfig

_NOVELTY_RADII = (8, 16)  # half beats on each side of a change
_MIN_VOTING_BEATS = 4 * max(_NOVELTY_RADII)


def _compute_offbeat_lead(half_beats: np.ndarray, band_levels: np.ndarray) -> float:
    """Return from -1 to 1 how much more the sharp changes of timbre fall on the odd `half_beats` than on the even."""
    edges = (half_beats - 0.5).round().astype(int).clip(0, len(band_levels) - 1)
    levels = band_levels[edges[0] : edges[-1] + 1].astype(np.float32)
    levels = np.maximum(levels, np.percentile(levels[::16], 5))
    mean_levels = np.add.reduceat(levels, edges - edges[0])[:-1] / np.diff(edges).clip(1)[:, None]
    novelties = compute_novelty(mean_levels - mean_levels.mean(axis=0), _NOVELTY_RADII)
    leads = []
    for radius, novelty in zip(_NOVELTY_RADII, novelties.T, strict=True):
        peaks = find_local_maxima(novelty, radius)
        peaks = peaks[(peaks > radius) & (peaks < len(novelty) - radius)]
        sharpness = (2 * novelty[peaks] - novelty[peaks - 1] - novelty[peaks + 1]) ** 2
        leads.append(np.where(peaks % 2 == 1, sharpness, -sharpness).sum() / (sharpness.sum() + 1e-9))
    return float(np.mean(leads))


def correct_phase(
    beats: np.ndarray, downbeat_activation: np.ndarray, band_levels: np.ndarray, config: BeatConfig
) -> np.ndarray:
    """Return a run of `beats`, or else its off-beats. Times are frames of `band_levels`, which is frames × bands."""
    if len(beats) < _MIN_VOTING_BEATS:
        return beats
    half_beats = subdivide_beats(beats, 2)
    values = sample_activation(downbeat_activation, half_beats)
    offbeat_ratio = values[1::2].mean() / (values[::2].mean() + 1e-9)
    if offbeat_ratio < config.offbeat_vote_threshold:  # no lead can reach the threshold
        return beats
    is_offbeat = offbeat_ratio * _compute_offbeat_lead(half_beats, band_levels) > config.offbeat_vote_threshold
    return half_beats[1::2] if is_offbeat else beats
