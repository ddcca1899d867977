"""Keeps the tracked beats where the music has a pulse. Times are in frames."""

import numpy as np

from ...features.silence import find_runs
from ..viterbi import decode_viterbi
from .activations import sample_activation
from .config import BeatConfig
from .constant_grids import fit_constant_grid, regularize_passages

# Fractions of an inter-beat interval. A peak at the midpoint is the same pulse at twice the tempo, so it is left out.
_INTERBEAT_PHASES = (0.18, 0.25, 0.32, 0.39, 0.61, 0.68, 0.75, 0.82)
_MIN_BEATS = 8


def _compute_salience(beats: np.ndarray, activation: np.ndarray) -> np.ndarray:
    """Return how far each beat's activation exceeds the maximum before the next beat.

    A variable-tempo path also fits noise, so the mean inter-beat activation would be too low a baseline.
    """
    interbeat_times = beats + np.outer(_INTERBEAT_PHASES, np.gradient(beats))
    return sample_activation(activation, beats) - sample_activation(activation, interbeat_times).max(axis=0)


def _find_pulse_ranges(beats: np.ndarray, activation: np.ndarray, config: BeatConfig) -> list[np.ndarray]:
    """Return the start index and the exclusive end index of each run of salient, regular beats."""
    irregularity = np.pad(np.abs(np.diff(np.log(np.diff(beats)))), 1, "edge")
    scores = _compute_salience(beats, activation) - config.salience_threshold
    scores -= config.irregularity_weight * irregularity
    switch_cost = config.compute_run_cost(len(beats))
    has_pulse = decode_viterbi(np.column_stack([np.zeros_like(scores), scores]), switch_cost * (np.eye(2) - 1))
    return [run for run in find_runs(has_pulse == 1) if scores[slice(*run)].sum() > switch_cost]


def _split_at_pauses(beats: np.ndarray, music_intervals: np.ndarray) -> list[np.ndarray]:
    """Return the beats within each music interval that has any."""
    parts = np.split(beats, np.searchsorted(beats, music_intervals.ravel()))
    return [part for part in parts[1::2] if len(part)]


def select_pulse_runs(
    beats: np.ndarray, activation: np.ndarray, music_intervals: np.ndarray, config: BeatConfig
) -> list[np.ndarray]:
    """Return the runs of `beats` that have a pulse and lie within one of the n × 2 `music_intervals`.

    If one constant grid fits all runs, it replaces them and covers the breakdowns between them. It also covers an intro
    and a fade, up to a pause or to the length of the part with a pulse.
    """
    if len(beats) < _MIN_BEATS:
        return []
    ranges = _find_pulse_ranges(beats, activation, config)
    if not ranges:
        return []
    spanned_beats = beats[ranges[0][0] : ranges[-1][1]]
    grid = fit_constant_grid(spanned_beats, activation, config)
    if grid is None:
        runs = [regularize_passages(beats[start:end], activation, config) for start, end in ranges]
        return [part for run in runs for part in _split_at_pauses(run, music_intervals)]
    first_beat, last_beat = spanned_beats[[0, -1]]
    span = last_beat - first_beat
    grid_beats = grid.get_beats(max(first_beat - span, 0), min(last_beat + span, len(activation)))
    overlaps_pulse = (music_intervals[:, 0] < last_beat) & (music_intervals[:, 1] > first_beat)
    return _split_at_pauses(grid_beats, music_intervals[overlaps_pulse])
