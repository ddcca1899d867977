"""Gives each section its function and its ratio of vocals."""

from collections.abc import Mapping

import numpy as np

from ..features.frames import compute_window_sums
from ..model.config import FUNCTION_CLASSES
from ..model.forward import sigmoid, softmax
from ..model.function_model import (
    SIMILAR_REPEATS_RELATION,
    SectionSummary,
    build_function_inputs,
    run_function_model,
    standardize_levels,
)
from ..model.predictions import SongPredictions
from .config import PostprocessConfig

_VOCAL_FUNCTION_MASK = np.isin(FUNCTION_CLASSES, ("verse", "pre-chorus", "chorus", "bridge"))
_MIN_VOCAL_RATIO = 0.3  # of a section, from which it counts as sung
_SONG_VOCAL_RATIOS = (0.1, 0.35)  # of a song: the most for an instrumental, and the least for a fully sung one
_REPEAT_WEIGHT = 0.6  # of the mean over its repeats, in a section's choice between the sung functions
_VOCAL_SMOOTHING_SECONDS = 1.5  # so that a breath counts as singing


def compute_vocal_ratios(song: SongPredictions, intervals: np.ndarray) -> np.ndarray | None:
    """Return the ratio of each of n × 2 intervals that is sung or rapped, or None if vocals were not measured."""
    if song.vocal_probability is None:
        return None
    width = round(_VOCAL_SMOOTHING_SECONDS / song.subframe_seconds) | 1
    is_vocal = compute_window_sums(song.vocal_probability[:, None].astype(np.float32), width)[:, 0] > width / 2
    return song.average_over(is_vocal, intervals)


def is_instrumental(song: SongPredictions) -> bool:
    """Return whether the song's vocals were measured, and are too rare to be more than false detections."""
    ratios = compute_vocal_ratios(song, np.array([[song.times[0], song.times[-1]]]))
    return ratios is not None and bool(ratios[0] < _SONG_VOCAL_RATIOS[0])


def find_vocal_intervals(song: SongPredictions) -> list[tuple[float, float]]:
    """Return the start and end of each sung passage in seconds. A breath of about 0.3 s separates two."""
    if song.vocal_probability is None or not len(song.music_intervals):
        return []
    is_vocal = compute_window_sums(song.vocal_probability[:, None].astype(np.float32), 3)[:, 0] > 1.5
    # A run also ends where the frames skip a pause.
    is_continued = np.append(False, is_vocal[:-1] & is_vocal[1:] & (np.diff(song.times) < 1.5 * song.subframe_seconds))
    starts = song.times[is_vocal & ~is_continued].clip(0)
    ends = song.times[is_vocal & ~np.append(is_continued[1:], False)] + song.subframe_seconds
    return list(zip(starts.round(3).tolist(), ends.round(3).tolist(), strict=True))


def summarize_sections(song: SongPredictions, intervals: np.ndarray, classes: np.ndarray) -> SectionSummary:
    """Pool a song's predictions over n × 2 intervals. The network must have a function head."""
    assert song.function_probabilities is not None
    return SectionSummary(
        seconds=np.diff(intervals)[:, 0],
        classes=classes,
        probabilities=song.average_over(song.function_probabilities, intervals),
        vocal_ratios=compute_vocal_ratios(song, intervals),
        mel_levels=None if song.mel_levels is None else song.average_over(song.mel_levels, intervals),
    )


def _compute_real_music_prior(summary: SectionSummary, config: PostprocessConfig) -> np.ndarray:
    """Return n × functions logits for vocals and loudness, which say more on real records than on rendered ones."""
    prior = np.zeros(summary.probabilities.shape)
    vocal_ratios = np.zeros(len(prior)) if summary.vocal_ratios is None else summary.vocal_ratios
    # From 0 for an instrumental, in which a few false detections mean nothing, to 1 for a sung song.
    song_weight = np.interp(np.average(vocal_ratios, weights=summary.seconds), _SONG_VOCAL_RATIOS, (0, 1))
    vocal_evidence = song_weight * (vocal_ratios / _MIN_VOCAL_RATIO - 1).clip(-1, 1)
    prior[:, _VOCAL_FUNCTION_MASK] = config.vocal_weight * vocal_evidence[:, None]
    if summary.mel_levels is not None:
        levels = standardize_levels(summary.mel_levels, summary.seconds * (1.01 + vocal_evidence)).clip(-1.5, 1.5)
        vocal_song_weight, instrumental_song_weight = config.loudness_weights
        prior[:, FUNCTION_CLASSES.index("chorus")] += (
            np.interp(song_weight, (0, 1), (instrumental_song_weight, vocal_song_weight)) * levels
        )
    return prior


def _pool_repeats(probabilities: np.ndarray, repeat_weights: np.ndarray) -> np.ndarray:
    """Redistribute each section's probability of the sung functions towards that of its repeats, so that they agree.

    `probabilities` is n × functions, and each row of the n × n `repeat_weights` sums to 1.
    """
    vocal_probabilities = probabilities[:, _VOCAL_FUNCTION_MASK]
    repeat_means = repeat_weights @ vocal_probabilities + 1e-9
    pooled = repeat_means * vocal_probabilities.sum(axis=1, keepdims=True) / repeat_means.sum(axis=1, keepdims=True)
    result = probabilities.copy()
    result[:, _VOCAL_FUNCTION_MASK] = (1 - _REPEAT_WEIGHT) * vocal_probabilities + _REPEAT_WEIGHT * pooled
    return result


def predict_functions(
    summary: SectionSummary, weights: Mapping[str, np.ndarray], config: PostprocessConfig
) -> list[tuple[str, float]]:
    """Return each section's function and the calibrated probability that it is correct."""
    inputs = build_function_inputs(summary)
    logits = run_function_model(weights, inputs) + _compute_real_music_prior(summary, config)
    logits[:, FUNCTION_CLASSES.index("silence")] = -np.inf
    probabilities = _pool_repeats(softmax(logits), inputs["relations"][SIMILAR_REPEATS_RELATION])
    probabilities[0, FUNCTION_CLASSES.index("bridge")] = 0  # a bridge leads from one section to another
    best = probabilities.max(axis=1).clip(1e-3, 1 - 1e-3)
    slope, offset = config.calibration
    confidences = sigmoid(slope * np.log(best / (1 - best)) + offset)
    return [
        (FUNCTION_CLASSES[index], round(float(confidence), 3))
        for index, confidence in zip(probabilities.argmax(axis=1), confidences, strict=True)
    ]
