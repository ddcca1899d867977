"""Scores and searches the biases of the detector's vocal and non-music outputs."""

from collections.abc import Sequence

import numpy as np

from ..evaluation.scores import sample_functions
from ..inference.music_intervals import find_non_music
from ..model.config import DetectorConfig
from .examples import Example
from .search import Grids, tune_config
from .validation import REAL_COLLECTIONS, Scores, ValidationTrack, average_scores

_BIASES = (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2)
BIAS_GRIDS: Grids = {"vocal_bias": _BIASES, "non_music_bias": _BIASES}


def _get_frame_times(example: Example) -> np.ndarray:
    features = example.features
    return features.origin + np.arange(features.n_frames) * features.frame_seconds


def _score_vocals(example: Example, is_vocal: np.ndarray) -> Scores:
    """Return the frame accuracy, or on a real song the recalls of the frames with a sung and with an unsung role."""
    if "voice" in example.features.arrays:
        return {"vocal frame accuracy": float(np.mean(is_vocal == (example.features.arrays["voice"][:, 0] > 0.5)))}
    if example.collection != "songs":
        return {}
    times = _get_frame_times(example)
    expected = np.full(len(times), np.nan)
    for role in example.reference.sections:
        expected[(times >= role.start) & (times < role.end)] = role.label != "unsung"
    return {
        name: float(np.mean(is_vocal[expected == value] == value))
        for name, value in (("songs sung recall", 1), ("songs unsung recall", 0))
        if (expected == value).any()
    }


def _score_non_music(example: Example, logits: np.ndarray) -> Scores:
    """Return the ratios of a real recording's non-music that is found, and of its music that is kept."""
    times = _get_frame_times(example)
    is_detected = np.searchsorted(find_non_music(example.features, logits).ravel(), times) % 2 == 1
    if example.collection != "bands":
        return {"music kept": float(1 - is_detected.mean())}
    functions = sample_functions(example.reference.sections, times)
    is_non_music = functions == "non-music"
    is_music = ~np.isin(functions, ("", "silence", "non-music"))
    scores = {"music kept": float(1 - is_detected[is_music].mean())}
    return scores | ({"non-music recall": float(is_detected[is_non_music].mean())} if is_non_music.any() else {})


def score_detections(tracks: Sequence[ValidationTrack], base: DetectorConfig, config: DetectorConfig) -> Scores:
    """Score the tracks' detections, which were made with the biases of `base`, with the biases of `config`."""
    rows = []
    for track in tracks:
        example = track.example
        if track.detection is None:
            continue
        scores = _score_vocals(example, track.detection.vocal > base.vocal_bias - config.vocal_bias)
        if track.detection.non_music is not None and example.collection in REAL_COLLECTIONS:
            logits = track.detection.non_music + config.non_music_bias - base.non_music_bias
            scores |= _score_non_music(example, logits)
        rows.append((example.collection, scores))
    return average_scores(rows)


def tune_biases(tracks: Sequence[ValidationTrack], config: DetectorConfig) -> DetectorConfig:
    return tune_config(config, BIAS_GRIDS, lambda candidate: score_detections(tracks, config, candidate))
