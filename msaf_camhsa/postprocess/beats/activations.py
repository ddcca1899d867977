"""The detector's activations, and functions that read them at times in fractional spectrogram frames."""

from dataclasses import dataclass

import numpy as np

PEAK_RADIUS = 2  # frames


@dataclass(frozen=True)
class Activations:
    """The probabilities of a beat and of a downbeat in each spectrogram frame."""

    beat: np.ndarray
    downbeat: np.ndarray

    @property
    def accents(self) -> np.ndarray:
        """Their sum, by which the beats that include the downbeats outscore a backbeat."""
        return self.beat + self.downbeat


def sample_activation(activation: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate `activation` at `times` of any shape. Its first and last values continue past its ends."""
    frames = np.floor(times).astype(int)
    fractions = times - frames
    return (1 - fractions) * activation.take(frames, mode="clip") + fractions * activation.take(frames + 1, mode="clip")


def compute_peak_centroids(activation: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the centroid of the squared activation within `PEAK_RADIUS` of each time."""
    frames = times.round().astype(int)[:, None] + np.arange(-PEAK_RADIUS, PEAK_RADIUS + 1)
    weights = activation[frames.clip(0, len(activation) - 1)] ** 2 + 1e-9
    return (weights * frames).sum(axis=1) / weights.sum(axis=1)


def sample_peak_values(activation: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the maximum of `activation` within one frame of each time."""
    return activation.take(times.round().astype(int)[:, None] + np.arange(-1, 2), mode="clip").max(axis=1)


def subdivide_beats(beats: np.ndarray, factor: int) -> np.ndarray:
    """Divide each inter-beat interval into `factor` equal parts."""
    return np.interp(np.arange(factor * (len(beats) - 1) + 1) / factor, np.arange(len(beats)), beats)
