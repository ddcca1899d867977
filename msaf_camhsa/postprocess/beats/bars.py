"""Decodes a song's beats and bars: the tempo level, the beat path, the runs with a pulse, and then the meter."""

import numpy as np

from ...features.extraction import FINE_SECONDS
from ...model.forward import sigmoid
from ...model.predictions import BeatLogits, SongPredictions
from .activations import Activations, sample_peak_values, subdivide_beats
from .beat_grid import BeatGrid
from .config import BeatConfig
from .meter import METERS, compute_downbeat_log_odds, decode_bar_positions
from .offbeats import correct_phase
from .pulse import select_pulse_runs
from .tempo_level import estimate_period, find_level_ratios
from .tracking import track_beats

_ONSET_TOLERANCE = 0.07  # seconds by which a beat may precede the music interval that it starts
_GRID_TOLERANCE = 5e-4  # seconds by which rounding makes a constant grid's intervals differ
_MIN_GRID_RATIO = 0.3
_TEMPO_TOLERANCE = 0.06


def _convert_to_tempo(
    runs: list[np.ndarray], tempo: float, accents: np.ndarray, config: BeatConfig
) -> list[np.ndarray]:
    """Subdivide or decimate runs of beats, in frames, to the level nearest to `tempo`, keeping the high `accents`."""
    intervals = np.concatenate([np.diff(run) for run in runs])
    if not len(intervals):
        return runs
    ratio = float(find_level_ratios(np.array(tempo * np.median(intervals) * FINE_SECONDS / 60)))
    if ratio >= 1:
        return [subdivide_beats(run, round(ratio)) for run in runs]
    decimated_runs = []
    for run in runs:
        values = sample_peak_values(accents, run)
        positions = decode_bar_positions(values - values.mean(), [round(1 / ratio)], config)
        decimated_runs.append(run[positions == 1])
    return [run for run in decimated_runs if len(run)]


def _find_beat_runs(
    logits: BeatLogits, activations: Activations, music_intervals: np.ndarray, config: BeatConfig, tempo: float | None
) -> list[np.ndarray]:
    """Return the runs of beats in frames, at the level that suits `activations` best."""
    period = estimate_period(activations, config, tempo)
    beats = track_beats(activations, period, config)
    frame_intervals = (music_intervals - _ONSET_TOLERANCE - logits.origin) / FINE_SECONDS
    runs = select_pulse_runs(beats, activations.beat, frame_intervals, config)
    return [correct_phase(run, activations.downbeat, logits.band_levels, config) for run in runs]


def decode_beats(
    song: SongPredictions, config: BeatConfig, tempo: float | None = None, beats_per_bar: int | None = None
) -> BeatGrid | None:
    """Decode a song's beats and bars, or return None if it has no pulse.

    Args:
        song: The networks' outputs.
        config: The decoder's settings.
        tempo: A hint in BPM. The beats are at the level of the song's pulse that is nearest to it.
        beats_per_bar: The only meter to use. Single bars can still be shorter.
    """
    logits = song.beat_logits
    if logits is None:
        return None
    activations = Activations(sigmoid(logits.beat.astype(np.float32)), sigmoid(logits.downbeat.astype(np.float32)))
    runs = _find_beat_runs(logits, activations, song.music_intervals, config, tempo)
    if runs and tempo is not None:
        runs = _convert_to_tempo(runs, tempo, activations.accents, config)
    if not runs:
        return None

    frames = np.concatenate(runs)
    times = logits.origin + frames * FINE_SECONDS
    boundary_values = np.zeros(len(times))
    if song.boundary_activations is not None:
        boundary_values = np.interp(times, song.times, song.boundary_activations.mean(axis=0, dtype=float))
    log_odds = compute_downbeat_log_odds(
        sample_peak_values(activations.beat, frames),
        sample_peak_values(activations.downbeat, frames),
        boundary_values,
        config,
    )
    meters = METERS if beats_per_bar is None else [beats_per_bar]
    run_starts = np.cumsum([len(run) for run in runs[:-1]], dtype=int)
    positions = [decode_bar_positions(run_odds, meters, config) for run_odds in np.split(log_odds, run_starts)]
    return BeatGrid(times.clip(0).round(4), np.concatenate(positions))


def estimate_tempo(beats: np.ndarray) -> float | None:
    """Return the tempo in BPM: that of a constant grid, or else the mean over the intervals near the median."""
    intervals = np.diff(beats)
    if not len(intervals):
        return None
    median = np.sort(intervals)[len(intervals) // 2]
    is_typical = np.abs(intervals - median) < _GRID_TOLERANCE
    if is_typical.mean() <= _MIN_GRID_RATIO:
        is_typical = np.abs(intervals / median - 1) < _TEMPO_TOLERANCE
    return round(60 / float(intervals[is_typical].mean()), 2)


def estimate_meter(positions: np.ndarray) -> int | None:
    """Return the bar length, of at least two beats, whose bars hold the most beats."""
    if not len(positions):
        return None
    bar_lengths = positions[np.append(positions[1:] == 1, True)]
    return max(int(np.bincount(bar_lengths, weights=bar_lengths).argmax()), 2)
