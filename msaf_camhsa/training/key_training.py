"""Trains the key model on the corpus's Billboard chroma, and on rendered drums and noise, which have no key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..annotations.corpus import CorpusTrack, read_tracks
from ..audio.source import Audio
from ..features.extraction import FEATURE_SETS, FRAME_SECONDS
from ..model.key_model import (
    INPUT_CHANNELS,
    KEYS,
    MODES,
    REGION_COUNT,
    build_key_inputs,
    build_region_masks,
    classify_encodings,
    classify_passages,
    compute_pooling_weights,
    encode_frames,
)
from ..structure import Segment
from .synthesis.unpitched import render_drums, render_noise

_POOLED_FRAMES = 7  # as in a frame of the pretrained structure networks
_POOLED_SECONDS = _POOLED_FRAMES * FRAME_SECONDS
_FRAME_CHANNELS = 16
_HIDDEN_CHANNELS = 8
_SAMPLES_PER_REGION = (24, 6, 6, 6, 6)  # frames, whose mean estimates the region's
_EXCERPT_FRAMES = 32  # about one section
_EXCERPT_PROBABILITY = 0.25  # since sections are classified as well as songs
_MIN_PASSAGE_FRAMES = 20
_MAX_SAMPLING_WEIGHT = 300  # a passage is drawn in proportion to its frames, up to this number
_KEYED_BATCH_SIZE = 32
_UNPITCHED_BATCH_SIZE = 6
_UNPITCHED_CLIPS = 120
_UNPITCHED_SECONDS = 16.0
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.2
_DROPOUT = 0.1


@dataclass(frozen=True)
class KeyExample:
    """A passage in one key.

    Attributes:
        inputs: Frames × 12 × `INPUT_CHANNELS`.
        region_masks: `REGION_COUNT` × frames.
        key_mask: Which `KEYS` are correct: two if the mode is unknown, and none for unpitched sound.
    """

    inputs: np.ndarray
    region_masks: np.ndarray
    key_mask: np.ndarray


def _build_pooled_inputs(chroma: np.ndarray) -> np.ndarray:
    frames = chroma[: len(chroma) // _POOLED_FRAMES * _POOLED_FRAMES].astype(np.float32)
    return build_key_inputs(frames.reshape(-1, _POOLED_FRAMES, chroma.shape[1]).mean(axis=1))


def _compute_frame_times(frame_count: int) -> np.ndarray:
    return np.arange(frame_count) * _POOLED_SECONDS + _POOLED_FRAMES // 2 * FRAME_SECONDS


def _read_track_examples(track: CorpusTrack) -> list[KeyExample]:
    from mir_eval.key import split_key_string

    inputs = _build_pooled_inputs(track.load_chroma())
    reference = track.read_reference()
    region_masks = build_region_masks(_compute_frame_times(len(inputs)), reference.sections, reference.phrases)
    parsed_keys = [split_key_string(key) for key in KEYS]
    examples = []
    for start, end, tonic, mode in track.read_table("keys"):
        frames = slice(round(float(start) / _POOLED_SECONDS), round(float(end) / _POOLED_SECONDS))
        correct_keys = [split_key_string(f"{tonic} {name}") for name in ([mode] if mode else MODES)]
        if len(inputs[frames]) >= _MIN_PASSAGE_FRAMES:
            key_mask = np.array([key in correct_keys for key in parsed_keys])
            examples.append(KeyExample(inputs[frames], region_masks[:, frames], key_mask))
    return examples


def read_key_examples(corpus: Path, split: str) -> list[KeyExample]:
    """Read one example for each passage in one key of the split's Billboard records."""
    return [example for track in read_tracks(corpus, "billboard", split) for example in _read_track_examples(track)]


def render_unpitched_examples(soundfonts: Sequence[Path], seed: int = 0) -> list[KeyExample]:
    """Return clips without a key: five of drums for each one of noise."""
    rng = np.random.default_rng(seed)
    feature_set = FEATURE_SETS["chroma-mel"]
    clips = []
    for index in range(_UNPITCHED_CLIPS):
        if index % 6:
            soundfont = soundfonts[index * len(soundfonts) // _UNPITCHED_CLIPS]
            samples = render_drums(_UNPITCHED_SECONDS, soundfont, feature_set.sample_rate, rng)
        else:
            samples = render_noise(_UNPITCHED_SECONDS, feature_set.sample_rate, rng)
        chroma = feature_set.extract(Audio(samples, feature_set.sample_rate)).arrays["chroma"]
        if len(chroma) >= _POOLED_FRAMES:
            inputs = _build_pooled_inputs(chroma)
            sections = [Segment(0.0, _UNPITCHED_SECONDS, "A")]
            region_masks = build_region_masks(_compute_frame_times(len(inputs)), sections, ())
            clips.append(KeyExample(inputs, region_masks, np.zeros(len(KEYS), bool)))
    return clips


def _initialize_weights() -> dict[str, Tensor]:
    shapes = {
        "frames": (INPUT_CHANNELS, _FRAME_CHANNELS),
        "hidden": (REGION_COUNT * _FRAME_CHANNELS, _HIDDEN_CHANNELS),
        "output": (_HIDDEN_CHANNELS, len(MODES) + 1),
    }
    weights = {}
    for layer, (n_inputs, n_outputs) in shapes.items():
        weights[f"{layer}.kernel"] = torch.randn(12, n_inputs, n_outputs) / (12 * n_inputs) ** 0.5
        weights[f"{layer}.bias"] = torch.zeros(n_outputs)
    return {name: tensor.requires_grad_() for name, tensor in weights.items()}


def _sample_frames(example: KeyExample, rng: np.random.Generator) -> np.ndarray:
    """Return the inputs of `_SAMPLES_PER_REGION` random frames of each region, in the passage or an excerpt of it."""
    frames = slice(None)
    if len(example.inputs) > _EXCERPT_FRAMES and rng.random() < _EXCERPT_PROBABILITY:
        start = rng.integers(len(example.inputs) - _EXCERPT_FRAMES)
        frames = slice(start, start + _EXCERPT_FRAMES)
    # Inverse transform sampling of all regions at once: region r covers the cumulative weights from r to r + 1.
    cumulative_weights = compute_pooling_weights(example.region_masks[:, frames]).cumsum(dtype=float)
    quantiles = np.repeat(np.arange(REGION_COUNT), _SAMPLES_PER_REGION) + rng.random(sum(_SAMPLES_PER_REGION))
    inputs = example.inputs[frames]
    return inputs[np.searchsorted(cumulative_weights, quantiles) % len(inputs)]


def _sample_batch(examples: Sequence[KeyExample], rng: np.random.Generator) -> Tensor:
    """Return examples × frames × 12 × channels, with a random gain per register and offset per pitch class."""
    inputs = np.stack([_sample_frames(example, rng) for example in examples])
    gains = np.tile(rng.uniform(0.7, 1.2, (len(examples), 1, 1, 2)), INPUT_CHANNELS // 2)
    offsets = np.tile(rng.normal(0, 0.08, (len(examples), 1, 12, 2)), INPUT_CHANNELS // 2)
    return torch.from_numpy(inputs * gains.astype(np.float32) + offsets.astype(np.float32))


def _compute_loss(weights: Mapping[str, Tensor], examples: Sequence[KeyExample], rng: np.random.Generator) -> Tensor:
    """Return the cross-entropy of the keys plus that of having any key, on random frames of `examples`."""
    regions = encode_frames(weights, _sample_batch(examples, rng)).split(_SAMPLES_PER_REGION, dim=1)
    encodings = torch.stack([region.mean(1) for region in regions], dim=1)
    key_logits, tonality_logits = classify_encodings(weights, F.dropout(encodings, _DROPOUT))
    key_masks = torch.from_numpy(np.stack([example.key_mask for example in examples]))
    has_key = key_masks.any(1)
    log_likelihoods = key_logits[has_key].log_softmax(1).masked_fill(~key_masks[has_key], -torch.inf).logsumexp(1)
    return F.binary_cross_entropy_with_logits(tonality_logits, has_key.float()) - log_likelihoods.mean()


def fit_key_model(
    examples: Sequence[KeyExample], unpitched: Sequence[KeyExample], steps: int, seed: int = 0
) -> dict[str, np.ndarray]:
    """Train on `examples` and on the `unpitched` clips, and return the weights."""
    rng = np.random.default_rng(seed)
    sampling_weights = np.minimum([len(example.inputs) for example in examples], _MAX_SAMPLING_WEIGHT)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        weights = _initialize_weights()
        optimiser = torch.optim.AdamW(weights.values(), weight_decay=_WEIGHT_DECAY, fused=True)
        for step in range(steps):
            indices = rng.choice(len(examples), _KEYED_BATCH_SIZE, p=sampling_weights / sampling_weights.sum())
            batch = [examples[index] for index in indices]
            batch += [unpitched[index] for index in rng.integers(len(unpitched), size=_UNPITCHED_BATCH_SIZE)]
            optimiser.zero_grad()
            _compute_loss(weights, batch, rng).backward()
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 50, 1 - step / steps)
            optimiser.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def score_key_model(weights: Mapping[str, np.ndarray], examples: Sequence[KeyExample]) -> float:
    """Return the ratio of `examples` whose most probable key is correct."""
    correct_count = 0
    for example in examples:
        encodings = encode_frames(weights, example.inputs)
        key_logits, _ = classify_passages(weights, encodings, example.region_masks, [np.arange(len(encodings))])
        correct_count += int(example.key_mask[key_logits.argmax()])
    return correct_count / len(examples)
