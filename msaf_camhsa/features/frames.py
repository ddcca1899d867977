"""Feature frames with timestamps, and operations along their time axis."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, get_namespace

_MAX_STEP_RATIO = 1.75  # to the grid's median step; a longer step spans a pause
_EDGE_TOLERANCE_SECONDS = 0.05


@dataclass(frozen=True)
class Frames:
    """Frames × dimensions `values`, centred at `times` in seconds, of a track of `duration` seconds."""

    values: np.ndarray
    times: np.ndarray
    duration: float

    @property
    def period(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else self.duration

    def get_nearest(self, times: np.ndarray) -> np.ndarray:
        """Return the values of the frames nearest to `times`."""
        midpoints = (self.times[1:] + self.times[:-1]) / 2
        return self.values[np.searchsorted(midpoints, times)]

    def pool_from(self, starts: np.ndarray) -> np.ndarray:
        """Return the mean frame from each start time to the next, or the following frame if none lies between."""
        start_indices = np.searchsorted(self.times, starts).clip(max=len(self.times) - 1)
        frame_counts = np.diff(start_indices, append=len(self.times)).clip(min=1)
        return np.add.reduceat(self.values, start_indices, dtype=float) / frame_counts[:, None]


def fill_grid(times: np.ndarray, duration: float, default_step: float) -> np.ndarray:
    """Return 0, the beat or bar `times` and `duration`, with long gaps divided evenly at about the median step."""
    median_step = np.median(np.diff(times)) if len(times) > 1 else default_step
    is_interior = (times > _EDGE_TOLERANCE_SECONDS) & (times < duration - _EDGE_TOLERANCE_SECONDS)
    edges = np.concatenate([[0], times[is_interior], [duration]])
    step_ratios = np.diff(edges) / median_step
    step_counts = np.where(step_ratios > _MAX_STEP_RATIO, step_ratios.round(), 1)
    return np.interp(np.arange(step_counts.sum() + 1), np.append(0, step_counts.cumsum()), edges)


def compute_window_sums(values: Array, width: int) -> Array:
    """Sum the `width` rows around each row of frames × dimensions, repeating the edge rows past the ends."""
    xp = get_namespace(values)
    indices = xp.arange(-(width // 2) - 1, len(values) + (width - 1) // 2, device=values.device)
    cumulative_sums = values[indices.clip(0, len(values) - 1)].cumsum(0)
    return cumulative_sums[width:] - cumulative_sums[:-width]
