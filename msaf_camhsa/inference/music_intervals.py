"""Finds the intervals of a track that are music, and those that are applause, talk or noise."""

import numpy as np

from ..features.extraction import InputFeatures
from ..features.silence import find_runs
from ..postprocess.viterbi import decode_viterbi
from ..structure import MIN_SEGMENT_SECONDS

MIN_SILENCE_SECONDS = 2.0  # a pause this long gets a section of its own, and no beats
_MIN_NON_MUSIC_SECONDS = 3.0  # of sound, without the pauses in it
_MAX_NON_MUSIC_PAUSE_SECONDS = 5.0  # a longer pause within non-music is silence
_MIN_INNER_NON_MUSIC_SECONDS = 10.0  # between two passages of music; a shorter one is taken for a break in the song
_MIN_LOUD_INNER_NON_MUSIC_SECONDS = 20.0  # the same at the music's own level, where it may be a noisy drop
_MAX_ISLAND_SECONDS = 60.0
_MIN_ISLAND_LOGIT = -3.3
_QUIET_ATTENUATION_BELS = 0.3  # below the upper quartile of the track's level
_RELEASE_SECONDS = 0.9  # for which the last chord rings after the detector's output has switched
_POOLED_FRAMES = 2  # input frames per step of the Viterbi decoder
_MAX_LOGIT = 4.0
_SWITCH_COST = 8.0  # in logit-seconds


def subtract_intervals(intervals: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Return the parts of n × 2 sorted, disjoint `intervals` that lie outside m × 2 sorted, disjoint `removed`."""
    edges = np.unique(np.concatenate([np.ravel(intervals), np.ravel(removed)]))
    centres = (edges[:-1] + edges[1:]) / 2
    is_included = np.searchsorted(np.ravel(intervals), centres) % 2 == 1
    is_removed = np.searchsorted(np.ravel(removed), centres) % 2 == 1
    remainder = edges[find_runs(is_included & ~is_removed)] if len(centres) else np.zeros((0, 2))
    return remainder[np.diff(remainder)[:, 0] > MIN_SEGMENT_SECONDS]


def _select_pauses(features: InputFeatures, min_seconds: float) -> np.ndarray:
    pauses = np.reshape(features.pauses, (-1, 2))
    return pauses[np.diff(pauses)[:, 0] >= min_seconds]


def _absorb_islands(is_non_music: np.ndarray, logits: np.ndarray, is_quiet: np.ndarray, step_seconds: float) -> None:
    """Mark as non-music, in place, each short, quiet run of music with a high mean logit, such as a sound check."""
    for start, end in find_runs(~is_non_music) if is_non_music.any() else ():
        is_short = (end - start) * step_seconds < _MAX_ISLAND_SECONDS
        if is_short and logits[start:end].mean() > _MIN_ISLAND_LOGIT and is_quiet[start:end].mean() > 0.5:
            is_non_music[start:end] = True


def find_non_music(features: InputFeatures, logits: np.ndarray | None) -> np.ndarray:
    """Return the n × 2 intervals of applause, talk and noise in seconds, given the detector's logit per input frame."""
    if logits is None or logits.max() < 0:
        return np.zeros((0, 2))
    step_seconds = _POOLED_FRAMES * features.frame_seconds
    logits = logits[::_POOLED_FRAMES]
    evidence = logits.clip(-_MAX_LOGIT, _MAX_LOGIT) * step_seconds
    transitions = -_SWITCH_COST * (1 - np.eye(2))
    is_non_music = decode_viterbi(np.column_stack([np.zeros_like(evidence), evidence]), transitions) == 1
    levels = np.log10((10 ** features.arrays["mel"][::_POOLED_FRAMES].astype(float)).sum(axis=1))
    is_quiet = levels < np.percentile(levels, 75) - _QUIET_ATTENUATION_BELS
    _absorb_islands(is_non_music, logits, is_quiet, step_seconds)
    runs = find_runs(is_non_music)
    is_at_edge = (runs == 0) | (runs == len(logits))
    intervals = np.where(is_at_edge, features.sound_interval, features.origin + (runs - 0.5) * step_seconds)
    is_run_quiet = [is_quiet[start:end].mean() > 0.5 for start, end in runs]
    min_seconds = np.where(is_run_quiet, _MIN_INNER_NON_MUSIC_SECONDS, _MIN_LOUD_INNER_NON_MUSIC_SECONDS)
    intervals = intervals[is_at_edge.any(axis=1) | (np.diff(intervals)[:, 0] >= min_seconds)]
    intervals[intervals[:, 0] > features.sound_interval[0], 0] += _RELEASE_SECONDS
    intervals = intervals[intervals[:, 1] > intervals[:, 0]].clip(*features.sound_interval)
    intervals = subtract_intervals(intervals, _select_pauses(features, _MAX_NON_MUSIC_PAUSE_SECONDS))
    pauses = _select_pauses(features, 0)
    sound_seconds = [np.diff(subtract_intervals(interval, pauses)).sum() for interval in intervals]
    return intervals[np.greater_equal(sound_seconds, _MIN_NON_MUSIC_SECONDS)]


def find_music(features: InputFeatures, non_music: np.ndarray | None = None) -> np.ndarray:
    """Return the n × 2 intervals of the sound that are neither long pauses nor `non_music`, in seconds."""
    sound = subtract_intervals(np.array([features.sound_interval]), _select_pauses(features, MIN_SILENCE_SECONDS))
    return sound if non_music is None else subtract_intervals(sound, non_music)
