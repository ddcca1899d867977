"""Model-made labels for real recordings that have none, where a trained detector is confident."""

from dataclasses import replace

import numpy as np

from ..features.extraction import FINE_SECONDS
from ..features.frames import compute_window_sums
from ..inference.pipeline import Pipeline
from ..model.forward import sigmoid
from .examples import Example
from .validation import predict_examples

_UNLABELLED_COLLECTIONS = ("game_recordings", "sung_recordings", "real_songs")
_MIN_BEAT_ACTIVATION = 0.55  # the mean over a track's decoded beats
_MIN_DOWNBEAT_ACTIVATION = 0.4
_MIN_VOCAL_PROBABILITY = 0.6
_MAX_UNSUNG_PROBABILITY = 0.05
_VOCAL_SMOOTHING_FRAMES = 15


def generate_pseudo_labels(example: Example, teacher: Pipeline) -> Example:
    """Give an unlabelled recording the teacher's beats, and its vocals if those are unknown.

    The decoder continues the beats through passages where the teacher detects none, which is what is new to learn.
    """
    if example.collection not in _UNLABELLED_COLLECTIONS:
        return example
    features = example.features
    (track,) = predict_examples(teacher, [example])
    assert track.detection is not None
    grids = [grid for grid in track.beat_grids if grid]

    def keep_confident(times: np.ndarray, logits: np.ndarray, min_activation: float) -> tuple[float, ...]:
        frames = ((times - features.origin) / FINE_SECONDS).round().astype(int).clip(0, len(logits) - 1)
        return tuple(times.tolist()) if len(times) and sigmoid(logits[frames]).mean() > min_activation else ()

    decoded_beats = np.concatenate([[], *(grid.beats for grid in grids)])
    decoded_downbeats = np.concatenate([[], *(grid.downbeats for grid in grids)])
    beats = keep_confident(decoded_beats, track.detection.beat, _MIN_BEAT_ACTIVATION)
    downbeats = keep_confident(decoded_downbeats, track.detection.downbeat, _MIN_DOWNBEAT_ACTIVATION) if beats else ()
    if "voice" not in features.arrays:
        sums = compute_window_sums(sigmoid(track.detection.vocal)[:, None], _VOCAL_SMOOTHING_FRAMES)
        probability = sums / _VOCAL_SMOOTHING_FRAMES
        activity = np.select(
            [probability > _MIN_VOCAL_PROBABILITY, probability < _MAX_UNSUNG_PROBABILITY], [1, 0], np.nan
        )
        features = replace(features, arrays=features.arrays | {"voice": activity.astype(np.float16)})
    return replace(example, features=features, reference=replace(example.reference, beats=beats, downbeats=downbeats))
