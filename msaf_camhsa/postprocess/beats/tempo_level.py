"""Chooses one tempo level for a whole song, from the periodicity of its activations."""

import numpy as np

from ...features.extraction import FINE_SECONDS
from .activations import Activations
from .config import BeatConfig

_TEMPOS = np.geomspace(54, 215, 280)  # BPM, half a percent apart
_PERIODS = 60 / FINE_SECONDS / _TEMPOS  # frames
_MAX_LAG = 208  # frames
_UPSAMPLING_FACTOR = 8
_LEVEL_RATIOS = np.array([1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4])  # between the tempos of two levels of one pulse
_HINT_TOLERANCE = 0.12  # octaves; a level ratio of 4:3 is 0.42


def _compute_periodicities(activation: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return the positive part of the autocovariance at `periods`, in frames, of any shape, with a maximum of 1.

    Its peaks are about two frames wide, so linear interpolation alone would favour periods of whole frames.
    """
    centred = activation - activation.mean()
    covariance = np.correlate(np.pad(centred, (0, _MAX_LAG)), centred)
    spectrum = np.fft.hfft(covariance)[: _MAX_LAG + 1]
    upsampled = np.fft.irfft(spectrum, 2 * _MAX_LAG * _UPSAMPLING_FACTOR)
    periodicities = np.interp(periods * _UPSAMPLING_FACTOR, np.arange(len(upsampled)), upsampled).clip(0)
    return periodicities / max(periodicities.max(), 1e-9)


def find_level_ratios(ratios: np.ndarray) -> np.ndarray:
    """Return the ratio between two tempo levels that is nearest to each of `ratios`."""
    return _LEVEL_RATIOS[np.abs(np.log(ratios[..., None] / _LEVEL_RATIOS)).argmin(axis=-1)]


def estimate_period(activations: Activations, config: BeatConfig, tempo_hint: float | None) -> float:
    """Return the period in frames at which to track the beats.

    Twice the true period is as periodic as it, so a period is penalised for the periodicity of its half. It is
    rewarded if the downbeats recur every three or four periods. With `tempo_hint`, in BPM, only periods that are a
    level of that tempo compete.
    """
    whole_beats, half_beats = _compute_periodicities(activations.beat, np.stack([_PERIODS, _PERIODS / 2]))
    scores = whole_beats - config.subdivision_penalty * half_beats
    bar_periods = np.outer((3, 4), _PERIODS)
    whole_bars, half_bars = _compute_periodicities(activations.downbeat, np.stack([bar_periods, bar_periods / 2]))
    scores += config.bar_periodicity_weight * (whole_bars - half_bars).max(axis=0)
    scores -= config.tempo_prior_weight * np.log2(_TEMPOS / config.tempo_prior_bpm) ** 2
    if tempo_hint is not None:
        ratios = tempo_hint / _TEMPOS
        scores[np.abs(np.log2(ratios / find_level_ratios(ratios))) > _HINT_TOLERANCE] = -np.inf
    return float(_PERIODS[scores.argmax()])
