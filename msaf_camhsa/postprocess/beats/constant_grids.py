"""Evenly spaced beats, for music that a sequencer or a click track keeps in time. Times are in frames."""

from dataclasses import dataclass

import numpy as np

from ...features.silence import find_runs
from .activations import PEAK_RADIUS, compute_peak_centroids, sample_activation
from .config import BeatConfig

_PERIOD_TOLERANCE = 0.02  # relative distance from the tracked period within which the grid's is searched for
_N_PHASES = 64
_BAR_BEATS = 4  # periods are measured over this many beats, which averages out their timing errors
_MIN_TEMPO_JUMP = 0.06


@dataclass(frozen=True)
class ConstantGrid:
    """Beats at `origin` plus every whole multiple of `period`."""

    origin: float
    period: float

    def get_beats(self, start: float, end: float) -> np.ndarray:
        """Return the beats from `start` to `end`, with a tolerance of `PEAK_RADIUS` at both."""
        first_index = np.ceil((start - PEAK_RADIUS - self.origin) / self.period)
        return np.arange(self.origin + first_index * self.period, end + PEAK_RADIUS, self.period)


def _search_period_and_phase(activation: np.ndarray, initial_period: float) -> tuple[float, float]:
    """Return the period near `initial_period` with the strongest harmonics, and the phase with the most activation."""
    fft_size = 1 << (4 * len(activation)).bit_length()
    power = np.abs(np.fft.rfft(activation - activation.mean(), fft_size)) ** 2
    ratios = np.arange(1 - _PERIOD_TOLERANCE, 1 + _PERIOD_TOLERANCE, initial_period / fft_size / 4)
    frequencies = ratios / initial_period
    harmonic_bins = np.outer((1, 2, 3, 4), frequencies * fft_size).round().astype(int)
    period = 1 / frequencies[power[harmonic_bins].sum(axis=0).argmax()]
    phases = np.arange(_N_PHASES) * period / _N_PHASES
    totals = sample_activation(activation, phases[:, None] + np.arange(0, len(activation) - period, period)).sum(axis=1)
    return period, phases[totals.argmax()]


def _fit_grid(activation: np.ndarray, initial_period: float) -> ConstantGrid:
    """Search for a grid, and refine it by weighted least squares on the centroids of its peaks."""
    period, phase = _search_period_and_phase(activation, initial_period)
    beats = np.arange(phase, len(activation), period)
    weights = sample_activation(activation, beats) + 1e-3
    period, origin = np.polyfit(np.arange(len(beats)), compute_peak_centroids(activation, beats), 1, w=weights)
    return ConstantGrid(origin, period)


def fit_constant_grid(beats: np.ndarray, activation: np.ndarray, config: BeatConfig) -> ConstantGrid | None:
    """Return the grid that replaces the tracked `beats`, or None if it misses their peaks overall or in a long run."""
    if len(beats) < 3 * _BAR_BEATS:
        return None
    start = max(int(beats[0]) - PEAK_RADIUS, 0)
    activation = activation[start : int(beats[-1]) + PEAK_RADIUS + 1]
    beats = beats - start
    grid = _fit_grid(activation, float(np.median(beats[_BAR_BEATS:] - beats[:-_BAR_BEATS])) / _BAR_BEATS)

    # The grid's off-beats count too, since the detector can prefer them for a passage.
    half_period = grid.period / 2
    nearest_half_beats = grid.origin + half_period * np.round((beats - grid.origin) / half_period)
    tracked_values = sample_activation(activation, beats)
    losses = tracked_values - sample_activation(activation, nearest_half_beats)
    excess_losses = np.cumsum(losses - config.grid_loss_tolerance * tracked_values.mean())
    worst_run_loss = (excess_losses - np.minimum.accumulate(excess_losses)).max()
    if excess_losses[-1] > 0 or worst_run_loss > config.compute_run_cost(len(beats)):
        return None
    return ConstantGrid(start + grid.origin, grid.period)


def regularize_passages(beats: np.ndarray, activation: np.ndarray, config: BeatConfig) -> np.ndarray:
    """Replace the beats between two jumps of tempo or phase with a constant grid, wherever one fits."""
    bar_lengths = beats[_BAR_BEATS:] - beats[:-_BAR_BEATS]
    changes = np.abs(np.log(bar_lengths[_BAR_BEATS:] / bar_lengths[:-_BAR_BEATS]))
    jumps = [_BAR_BEATS + start + changes[start:end].argmax() for start, end in find_runs(changes > _MIN_TEMPO_JUMP)]
    passages = []
    for passage in np.split(beats, jumps):
        grid = fit_constant_grid(passage, activation, config)
        passages.append(passage if grid is None else grid.get_beats(passage[0], passage[-1]))
    return np.concatenate(passages)
