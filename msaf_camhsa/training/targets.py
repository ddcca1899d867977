"""The structure network's training targets."""

import numpy as np

from ..annotations.labels import strip_variation
from ..features.extraction import Arrays
from ..model.config import FUNCTION_CLASSES
from ..structure import Segment, Structure, get_boundaries, index_labels

UNLABELLED = -1


def _find_segment_indices(segments: tuple[Segment, ...], times: np.ndarray) -> np.ndarray:
    return np.searchsorted(get_boundaries(segments)[1:-1], times)


def _compute_boundary_activation(segments: tuple[Segment, ...], times: np.ndarray, std: float) -> np.ndarray:
    """Return a Gaussian of `std` frames wherever the excerpt enters another segment, by a jump in `times` too."""
    segment_indices = _find_segment_indices(segments, times)
    first_frames = np.flatnonzero(np.diff(segment_indices)) + 1
    if not len(first_frames):
        return np.zeros(len(times), np.float32)
    seconds_past_boundary = times[first_frames] - get_boundaries(segments)[segment_indices[first_frames]]
    positions = first_frames - np.clip(seconds_past_boundary / np.median(np.diff(times)), 0, 1)
    distances = np.abs(np.arange(len(times))[:, None] - positions).min(axis=1)
    if std == 0:
        return (distances <= 0.5).astype(np.float32)
    return np.exp(-0.5 * (distances / std) ** 2).astype(np.float32)


def _compute_class_indices(segments: tuple[Segment, ...]) -> np.ndarray:
    """Return each segment's class. Variations such as A and A' share one."""
    labels = [strip_variation(segment.label) for segment in segments]
    return np.where([bool(label) for label in labels], index_labels(labels), UNLABELLED)


def _get_function_index(section: Segment) -> int:
    if not section.function:
        return UNLABELLED
    return FUNCTION_CLASSES.index(section.function if section.is_music else "silence")


def build_targets(reference: Structure, times: np.ndarray, *, subframes: int, boundary_std: float) -> Arrays:
    """Return the targets of an excerpt. Unknown classes and functions are `UNLABELLED`.

    Args:
        reference: The annotation. Levels without segments are omitted from the result.
        times: Each feature frame's time in `reference`, in seconds.
        subframes: The number of feature frames per network frame.
        boundary_std: The width of a boundary's Gaussian, in feature frames. 0 marks a single frame.

    Returns:
        "boundaries": levels × feature frames activations. "classes": levels × network frames class indices.
        Per network frame, "functions": the function's index, "sections": the section's index, and "elapsed": the
        seconds since that section's start.
    """
    centre_times = times[np.minimum(np.arange(0, len(times), subframes) + subframes // 2, len(times) - 1)]
    levels = [segments for segments in reference.levels.values() if segments]
    classes = [_compute_class_indices(level)[_find_segment_indices(level, centre_times)] for level in levels]
    functions = np.array([_get_function_index(section) for section in reference.sections])
    section_indices = _find_segment_indices(reference.sections, centre_times)
    return {
        "boundaries": np.stack([_compute_boundary_activation(level, times, boundary_std) for level in levels]),
        "classes": np.stack(classes),
        "functions": functions[section_indices],
        "sections": section_indices,
        "elapsed": centre_times - get_boundaries(reference.sections)[section_indices],
    }
