"""The section-level model, a small graph network that gives each section of a song its function.

It corrects the structure network's frame-level functions from the section's repeats, neighbours, position, vocals and
loudness. The same lines run on NumPy arrays for analysis, and on batches of torch tensors for training.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any

N_RELATIONS = 5
SIMILAR_REPEATS_RELATION = 1  # the index of the relation to the repeats with similar vocals
N_LAYERS = 2
_LOUDNESS_STD_FLOOR = 0.1  # bels; smaller differences between sections count for little


@dataclass(frozen=True)
class SectionSummary:
    """What is known about each of a song's n sections."""

    seconds: np.ndarray
    classes: np.ndarray  # equal for sections that repeat one another
    probabilities: np.ndarray  # n × `FUNCTION_CLASSES`: the structure network's means
    vocal_ratios: np.ndarray | None
    mel_levels: np.ndarray | None  # in bels


def standardize_levels(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each section's level in standard deviations from the weighted mean."""
    offsets = levels - np.average(levels, weights=weights)
    scale = np.hypot(np.average(offsets**2, weights=weights) ** 0.5, _LOUDNESS_STD_FLOOR)
    return (offsets / scale).clip(-2.5, 2.5)


def build_function_inputs(summary: SectionSummary) -> dict[str, np.ndarray]:
    """Return "log_probabilities" (n × functions), "features" (n × inputs) and "relations" (`N_RELATIONS` × n × n).

    A relation's row averages a section's repeats, its repeats with similar vocals, the previous section, the next
    section, or the whole song.
    """
    n_sections = len(summary.seconds)
    ratios = summary.seconds / summary.seconds.sum()
    ends = ratios.cumsum()
    is_repeat = summary.classes[:, None] == summary.classes
    zeros = np.zeros(n_sections)
    vocals = zeros if summary.vocal_ratios is None else summary.vocal_ratios
    columns = [
        np.log(summary.seconds / 16).clip(-2, 2),
        2 * (ends - ratios) - 1,
        2 * ends - 1,
        np.arange(n_sections) == 0,
        np.arange(n_sections) == n_sections - 1,
        np.log(is_repeat.sum(axis=1)).clip(0, 2),
        2 * (is_repeat @ ratios),
        ~np.tril(is_repeat, -1).any(axis=1),  # the first occurrence
        ~np.triu(is_repeat, 1).any(axis=1),  # the last occurrence
        np.full(n_sections, summary.vocal_ratios is not None),
        2 * vocals,
        2 * np.minimum(2.5 * vocals, 1),
        zeros if summary.mel_levels is None else standardize_levels(summary.mel_levels, ratios),
        zeros if summary.mel_levels is None else standardize_levels(summary.mel_levels, ratios * (vocals + 0.01)),
    ]
    log_probabilities = np.log(summary.probabilities + 1e-3)
    vocal_similarity = np.exp(-((4 * (vocals[:, None] - vocals)) ** 2))
    relations = np.stack(
        [
            is_repeat * ratios,
            is_repeat * vocal_similarity * ratios,
            np.eye(n_sections, k=-1),
            np.eye(n_sections, k=1),
            np.tile(ratios, (n_sections, 1)),
        ]
    )
    inputs = {
        "log_probabilities": log_probabilities,
        "features": np.column_stack([2 * summary.probabilities, *columns]),
        "relations": relations / np.maximum(relations.sum(axis=2, keepdims=True), 1e-9),
    }
    return {name: values.astype(np.float32) for name, values in inputs.items()}


def run_function_model(weights: Mapping[str, Array], inputs: Mapping[str, Array]) -> Array:
    """Return n × functions logits from `build_function_inputs`. The inputs may have leading batch axes."""
    hidden = (inputs["features"] @ weights["input"] + weights["input_bias"]).clip(min=0)
    for layer in range(N_LAYERS):
        messages = (inputs["relations"] @ hidden[..., None, :, :] @ weights[f"relations.{layer}"]).sum(-3)
        hidden = hidden + (messages + hidden @ weights[f"self.{layer}"] + weights[f"bias.{layer}"]).clip(min=0)
    return weights["prior_scale"] * inputs["log_probabilities"] + hidden @ weights["output"]
