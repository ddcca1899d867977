"""Runs the networks over a song of any length, on either runtime."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..features.extraction import FINE_BANDS, FINE_STEPS, Arrays, InputFeatures
from ..features.silence import is_steady
from ..features.spectra import normalize_rows
from .config import DetectorConfig, NetworkConfig
from .inputs import build_detector_inputs, build_network_inputs
from .predictions import BeatLogits, SongPredictions

NetworkRunner = Callable[[Arrays], Arrays]  # a loaded network, from named inputs to named outputs

_WINDOW_FRAMES = 640  # network frames; the attention maps grow quadratically
_MIN_OVERLAP_FRAMES = 200
# A track that two windows cannot cover uses the length of the training excerpts, at two thirds of the cost per frame.
_SHORT_WINDOW_FRAMES = 400
_SHORT_MIN_OVERLAP_FRAMES = 96
_MIN_FRAMES = 3  # instance normalisation over a map needs several frames
_DETECTOR_CHUNK_FRAMES = 3072  # input frames, so that most songs need no margins
_DETECTOR_MARGIN_FRAMES = 96  # covers the detector's receptive field
_N_WIDE_BANDS = 10


@dataclass(frozen=True)
class Model:
    """A structure network that is ready to run."""

    run: NetworkRunner
    config: NetworkConfig
    initial_means: np.ndarray


@dataclass(frozen=True)
class Detection:
    """The detector's logits, with its configured biases added."""

    beat: np.ndarray  # per spectrogram frame
    downbeat: np.ndarray  # per spectrogram frame
    vocal: np.ndarray  # per input frame
    non_music: np.ndarray | None  # per input frame


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Apply the logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Apply the softmax over the last axis."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def run_detector(
    run: NetworkRunner, config: DetectorConfig, features: InputFeatures, *, chunks_per_call: int = 1
) -> Detection:
    """Run the detector on `features` in overlapping chunks, which bounds its memory."""
    n_chunks = -(-features.n_frames // (chunks_per_call * _DETECTOR_CHUNK_FRAMES))
    chunks = []
    for start, end in itertools.pairwise(np.linspace(0, features.n_frames, n_chunks + 1).astype(int)):
        first = max(start - _DETECTOR_MARGIN_FRAMES, 0)
        frames = slice(first, end + _DETECTOR_MARGIN_FRAMES)
        arrays = {name: features.arrays[name][frames] for name in ("spectrogram", "chroma")}
        inputs = build_detector_inputs(arrays, config)
        chunks.append(run(inputs)["logits"][0, FINE_STEPS * (start - first) : FINE_STEPS * (end - first)])
    beat, downbeat, *slow_outputs = np.concatenate(chunks).T
    vocal, *others = (logits.reshape(-1, FINE_STEPS).mean(axis=1) for logits in slow_outputs)
    non_music = others[0] + config.non_music_bias if config.has_non_music else None
    return Detection(beat, downbeat, vocal + config.vocal_bias, non_music)


def extract_beat_logits(detection: Detection, features: InputFeatures, frames: slice) -> BeatLogits:
    """Return what the beat decoder reads for a range of input frames."""
    fine_frames = slice(FINE_STEPS * frames.start, FINE_STEPS * frames.stop)
    band_stride = FINE_BANDS // _N_WIDE_BANDS
    spectrogram = features.arrays["spectrogram"][frames].reshape(-1, FINE_BANDS).astype(np.float32)
    pooling = np.eye(_N_WIDE_BANDS, dtype=np.float32).repeat(band_stride, axis=0) / band_stride
    return BeatLogits(
        origin=features.origin + frames.start * features.frame_seconds,
        beat=detection.beat[fine_frames].astype(np.float16),
        downbeat=detection.downbeat[fine_frames].astype(np.float16),
        band_levels=(spectrogram @ pooling).astype(np.float16),
    )


def _align_embeddings(embeddings: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Rotate a window's embeddings so that its first frames agree with `overlap` (orthogonal Procrustes)."""
    products = np.einsum("nld,nle->lde", embeddings[: len(overlap)], overlap)
    # The small identity term leaves the directions that the overlap does not span unchanged.
    left, _, right = np.linalg.svd(products + 0.01 * np.abs(products).max() * np.eye(embeddings.shape[2]))
    return np.einsum("nld,lde->nle", embeddings, left @ right)


def _plan_windows(n_frames: int) -> tuple[np.ndarray, int]:
    """Return the start frames and the length of the evenly spaced windows that cover a long song."""
    window_frames = _WINDOW_FRAMES
    max_hop = _WINDOW_FRAMES - _MIN_OVERLAP_FRAMES
    if n_frames > window_frames + max_hop:
        window_frames = _SHORT_WINDOW_FRAMES
        max_hop = _SHORT_WINDOW_FRAMES - _SHORT_MIN_OVERLAP_FRAMES
    n_windows = 1 + math.ceil((n_frames - window_frames) / max_hop)
    return np.linspace(0, n_frames - window_frames, n_windows).astype(int), window_frames


def _run_windows(model: Model, arrays: Arrays, n_frames: int) -> Arrays:
    """Run the network. A long song runs in full windows that overlap and are crossfaded."""
    if n_frames <= _WINDOW_FRAMES:
        return model.run(build_network_inputs(arrays, model.config))
    subframes = model.config.subframes
    starts, window_frames = _plan_windows(n_frames)
    fade = np.minimum(np.arange(1, window_frames + 1), np.arange(window_frames, 0, -1)) ** 2
    running_means: Arrays = {}
    total_weights = np.zeros(n_frames)
    previous_end = 0
    for start in starts:
        end = start + window_frames
        window = {name: frames[subframes * start : subframes * end] for name, frames in arrays.items()}
        outputs = model.run(build_network_inputs(window, model.config))
        if previous_end:
            overlap = running_means["embeddings"][start:previous_end]
            outputs["embeddings"] = _align_embeddings(outputs["embeddings"], overlap)
        total_weights[start:end] += fade
        for name, values in outputs.items():
            mean = running_means.setdefault(name, np.zeros((n_frames, *values.shape[1:]), np.float32))[start:end]
            mean += ((values - mean).T * (fade / total_weights[start:end])).T
        previous_end = end
    if model.config.embedding_norm:
        running_means["embeddings"] = model.config.embedding_norm * normalize_rows(running_means["embeddings"])
    return running_means


def select_frames(features: InputFeatures, intervals: np.ndarray) -> np.ndarray:
    """Return the indices of the input frames that cover n × 2 intervals in seconds, or frame 0 if there are none."""
    bounds = ((intervals - features.origin) / features.frame_seconds + 1e-6).astype(int).clip(0, features.n_frames - 1)
    if not len(bounds):
        return np.zeros(1, int)
    return np.unique(np.concatenate([np.arange(first, last + 1) for first, last in bounds]))


def predict_song(model: Model, features: InputFeatures, music_intervals: np.ndarray) -> SongPredictions:
    """Run the structure network on the frames within `music_intervals`, so that a pause changes nothing around it."""
    subframes = model.config.subframes
    indices = select_frames(features, music_intervals)
    n_frames = max(-(-len(indices) // subframes), _MIN_FRAMES)
    padded_indices = np.append(indices, indices[-1] + 1 + np.arange(n_frames * subframes - len(indices)))
    arrays = {
        name: frames[np.minimum(padded_indices, indices[-1])].astype(np.float32)
        for name, frames in features.arrays.items()
        if name != "spectrogram"
    }
    outputs = _run_windows(model, arrays, n_frames)
    optional_fields = {}
    if "boundaries" in outputs:
        by_level = outputs["boundaries"].transpose(1, 0, 2)
        optional_fields["boundary_activations"] = sigmoid(by_level).reshape(len(by_level), -1)
    if "functions" in outputs:
        optional_fields["function_probabilities"] = softmax(outputs["functions"])
    if "voice" in arrays:
        optional_fields["vocal_probability"] = arrays["voice"][:, 0]
    if "mel" in arrays:
        optional_fields["mel_levels"] = arrays["mel"].reshape(n_frames, -1).mean(axis=1)
    if "chroma" in arrays:
        optional_fields["chroma"] = arrays["chroma"].reshape(n_frames, subframes, -1).mean(axis=1)
    return SongPredictions(
        music_intervals=music_intervals,
        times=features.origin + padded_indices * features.frame_seconds,
        frame_seconds=model.config.frame_seconds,
        embeddings=outputs["embeddings"].transpose(1, 0, 2).astype(np.float16, order="C"),
        initial_means=model.initial_means,
        beat_logits=None,
        is_steady=is_steady(np.exp(2.3 * arrays["mel"]) if "mel" in arrays else arrays["chroma"]),
        **{name: values.astype(np.float16) for name, values in optional_fields.items()},
    )
