"""The key model, a small network whose layers are circular convolutions over the twelve pitch classes.

Transposing its input therefore transposes its output. The first layer detects chords and chord changes in each
frame. The others classify that layer's means over several pooling regions of a passage, such as the starts of its
sections, which tell the tonic from the other chords. The layers run on NumPy arrays and on torch tensors.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ..features.arrays import Array
from ..features.frames import compute_window_sums
from ..structure import Segment

CHROMA_BINS = 24  # NNLS chroma: twelve bass and then twelve treble classes, from A
INPUT_CHANNELS = 6
REGION_COUNT = 5
MODES = ("major", "minor")
KEYS = tuple(f"{tonic} {mode}" for tonic in "A Bb B C Db D Eb E F F# G Ab".split() for mode in MODES)

_CONTEXT_FRAMES = 3  # about one chord
_NORM_FLOOR = 0.3  # keeps a nearly silent register near zero
_SECTION_EDGE_SECONDS = 2.0
_PHRASE_START_SECONDS = 1.5
_OPENING_SECONDS = 10.0
_INTERVALS = (np.arange(12)[:, None] - np.arange(12)) % 12


def build_key_inputs(chroma: np.ndarray) -> np.ndarray:
    """Map frames × 24 chroma to frames × 12 × `INPUT_CHANNELS`: bass and treble in, before and after each frame."""
    registers = chroma.astype(np.float32).reshape(-1, 2, 12)
    registers /= np.linalg.norm(registers, axis=2, keepdims=True) + _NORM_FLOOR
    frames = 3 * (registers - registers.mean(axis=2, keepdims=True)).mT
    shift = _CONTEXT_FRAMES // 2 + 1
    context = np.pad(
        compute_window_sums(frames, _CONTEXT_FRAMES) / _CONTEXT_FRAMES, ((shift, shift), (0, 0), (0, 0)), "edge"
    )
    return np.concatenate([frames, context[: -2 * shift], context[2 * shift :]], axis=2)


def _mask_intervals(times: np.ndarray, starts: np.ndarray, seconds: float) -> np.ndarray:
    """Return whether each of `times` lies less than `seconds` after one of the ordered `starts`."""
    return np.searchsorted(starts, times, "right") > np.searchsorted(starts + seconds, times, "right")


def build_region_masks(times: np.ndarray, sections: Sequence[Segment], phrases: Sequence[Segment]) -> np.ndarray:
    """Return which of one song's frames, at `times` in seconds, lie in each pooling region: `REGION_COUNT` × frames.

    The regions are all frames, the starts of sections, their ends, the starts of phrases, and the song's opening.
    """
    section_starts = np.array([section.start for section in sections if section.is_music])
    phrase_starts = np.array([phrase.start for phrase in phrases or sections if phrase.is_music])
    return np.stack([
        np.ones(len(times), bool),
        _mask_intervals(times, section_starts, _SECTION_EDGE_SECONDS),
        _mask_intervals(times, section_starts[1:] - _SECTION_EDGE_SECONDS, _SECTION_EDGE_SECONDS),
        _mask_intervals(times, phrase_starts, _PHRASE_START_SECONDS),
        _mask_intervals(times, section_starts[:1], _OPENING_SECONDS),
    ])  # fmt: skip


def compute_pooling_weights(region_masks: np.ndarray) -> np.ndarray:
    """Map a passage's regions × frames masks to weights whose rows sum to 1.

    The passage's mean counts as one more frame of each region, and so replaces a region that the passage lacks.
    """
    weights = region_masks.astype(np.float32) + 1 / region_masks.shape[1]
    return weights / weights.sum(axis=1, keepdims=True)


def _convolve_pitches(weights: Mapping[str, Array], layer: str, inputs: Array) -> Array:
    """Apply a layer's 12 × input channels × output channels kernel to ... × 12 × input channels."""
    batch_shape = inputs.shape[:-2]
    matrix = weights[f"{layer}.kernel"][_INTERVALS].swapaxes(1, 2).reshape(12 * inputs.shape[-1], -1)
    return (inputs.reshape(-1, len(matrix)) @ matrix).reshape(*batch_shape, 12, -1) + weights[f"{layer}.bias"]


def encode_frames(weights: Mapping[str, Array], inputs: Array) -> Array:
    """Map the result of `build_key_inputs` to frames × 12 × channels. It may have leading batch axes."""
    return _convolve_pitches(weights, "frames", inputs).clip(min=0)


def classify_encodings(weights: Mapping[str, Array], encodings: Array) -> tuple[Array, Array]:
    """Map n × regions × 12 × channels means of `encode_frames` to n × 24 logits of `KEYS` and n tonality logits."""
    inputs = encodings.swapaxes(1, 2).reshape(len(encodings), 12, -1)
    hidden = _convolve_pitches(weights, "hidden", inputs).clip(min=0)
    outputs = _convolve_pitches(weights, "output", hidden)
    return outputs[..., : len(MODES)].reshape(-1, len(KEYS)), outputs[..., len(MODES)].sum(-1)


def classify_passages(
    weights: Mapping[str, np.ndarray], encodings: np.ndarray, region_masks: np.ndarray, passages: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `classify_encodings` to n `passages` of one song, each of which is an array of frame indices.

    `encodings` is the song's `encode_frames`, and `region_masks` its `build_region_masks`.
    """
    means = [
        np.tensordot(compute_pooling_weights(region_masks[:, frames]), encodings[frames], 1) for frames in passages
    ]
    return classify_encodings(weights, np.stack(means))
