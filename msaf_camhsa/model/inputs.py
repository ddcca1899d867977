"""Converts a song's features to the networks' inputs. It uses only NumPy, so it serves torch and ONNX Runtime."""

from collections.abc import Mapping

import numpy as np

from ..features.extraction import FEATURE_SETS, FINE_BANDS, FINE_STEPS, Arrays
from ..features.frames import compute_window_sums
from ..features.similarity import compute_novelty, compute_similarity_maps
from .config import DetectorConfig, NetworkConfig

POSITION_ENCODING_SIZE = 10
CHORD_SPANS = (2, 4, 8, 16)  # feature frames on each side of a chord change
N_LEVEL_BANDS = 4
DETECTOR_STRIDE = 2  # spectrogram frames per detector frame
_MIN_BELS = -8.0
_MOVING_MEAN_FRAMES = 33  # feature frames, 3 s
_BAND_NEIGHBOURS = (np.abs(np.subtract.outer(np.arange(FINE_BANDS), np.arange(FINE_BANDS))) <= 4).astype(np.float32)
# A product with this matrix subtracts from each band the mean of its neighbours.
_BAND_CONTRAST = np.eye(FINE_BANDS, dtype=np.float32) - _BAND_NEIGHBOURS / _BAND_NEIGHBOURS.sum(axis=0)


def _scale_feature(name: str, frames: np.ndarray) -> np.ndarray:
    """Scale the frames × bins feature `name` to about unit range."""
    frames = frames.astype(np.float32)
    if name == "chroma":
        return np.sqrt(frames)
    if name == "voice":
        return 2 * frames - 1
    centred = frames - np.median(frames[:: 1 + len(frames) // 512], axis=0)
    return np.maximum(centred, -3) if name == "mel" else 4 * centred


def _standardise_feature(frames: np.ndarray) -> np.ndarray:
    centred = frames - frames.mean(axis=0)
    return centred / (centred.std() + 1e-3)


def _encode_positions(n_frames: int) -> np.ndarray:
    """Return per frame four cosines of its relative position, and three exponential decays from each end."""
    indices = np.arange(n_frames)[:, None]
    decay_frames = np.array([3.0, 20.0, 80.0])
    cosines = np.cos(np.pi * indices / n_frames * np.arange(1, 5))
    from_start = np.exp(-indices / decay_frames)
    from_end = np.exp((indices + 1 - n_frames) / decay_frames)
    return np.hstack([cosines, from_start, from_end]).astype(np.float32)


def build_network_inputs(features: Mapping[str, np.ndarray], config: NetworkConfig) -> Arrays:
    """Return those of `config.input_names` that are in `features`, scaled and padded to whole network frames.

    The result also has the similarity "maps", their "summaries" and the "positions", if the network takes them.
    """
    inputs = {
        name: np.pad(_scale_feature(name, features[name]), ((0, -len(features[name]) % config.subframes), (0, 0)))
        for name in config.input_names
        if name in features
    }
    if config.is_standardised:
        inputs = {name: _standardise_feature(frames) for name, frames in inputs.items()}
    n_frames = len(next(iter(inputs.values()))) // config.subframes
    if config.views:
        inputs["maps"], inputs["summaries"] = compute_similarity_maps(
            inputs, config.views, config.subframes, config.repeat_spans
        )
    if config.dilations:
        inputs["positions"] = _encode_positions(n_frames)
    return inputs


def fill_absent_inputs(inputs: Arrays, config: NetworkConfig) -> Arrays:
    """Add zeros for each absent feature. The network ignores a feature that is all zeros."""
    length = len(next(iter(inputs.values())))
    bins = FEATURE_SETS[config.feature_set].bins
    return {name: np.zeros((length, bins[name]), np.float32) for name in config.input_names} | inputs


def build_detector_inputs(features: Mapping[str, np.ndarray], config: DetectorConfig) -> Arrays:
    """Return the detector's inputs as a batch of one.

    "contrasts" is 1 × 2 × spectrogram frames × bands: the spectrogram minus its moving mean in time, and minus its
    local mean in frequency. "changes" is 1 × detector frames × 8: bass and treble chroma novelty at `CHORD_SPANS`.
    For the context stack, "levels" is 1 × feature frames × `N_LEVEL_BANDS`, relative to the track's level.
    """
    bels = np.maximum(features["spectrogram"].astype(np.float32), _MIN_BELS).reshape(-1, FINE_STEPS, FINE_BANDS)
    frame_bels = bels.mean(axis=1)
    moving_mean = compute_window_sums(frame_bels, _MOVING_MEAN_FRAMES) / _MOVING_MEAN_FRAMES
    contrasts = np.empty((2, *bels.shape), np.float32)
    np.subtract(bels, moving_mean[:, None], out=contrasts[0])
    np.matmul(bels.reshape(-1, FINE_BANDS), 2 * _BAND_CONTRAST, out=contrasts[1].reshape(-1, FINE_BANDS))
    bass, treble = np.split(np.sqrt(features["chroma"].astype(np.float32)), 2, axis=1)
    novelty = np.hstack([compute_novelty(bass, CHORD_SPANS), compute_novelty(treble, CHORD_SPANS)])
    changes = novelty.repeat(FINE_STEPS // DETECTOR_STRIDE, axis=0)
    inputs = {"contrasts": contrasts.reshape(1, 2, -1, FINE_BANDS), "changes": changes[None]}
    if config.has_non_music:
        inputs["levels"] = (frame_bels.reshape(1, len(bels), N_LEVEL_BANDS, -1).mean(axis=3) + 5) / 2
    return inputs
