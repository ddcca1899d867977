"""Decides which segments repeat one another: within a song by its mixture, and between songs by their content."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..features.frames import Frames
from ..features.spectra import normalize_rows
from ..model.config import NetworkConfig
from ..model.gmm import find_initial_means, run_unfolded_em
from ..model.predictions import SongPredictions
from .config import PostprocessConfig

_LETTERS_SCALE = 0.6  # the factor on the components' width for each step of the setting `letters`
_TYPICAL_FRAMES = 640  # a longer song may have proportionally more classes,
_MAX_CLASS_FACTOR = 4  # up to this many times the configured number
_SIGNATURE_SECONDS = 14.9  # at a segment's start and end, over which it is compared with other songs' segments


def compute_mixture_posteriors(
    song: SongPredictions, level: int, network: NetworkConfig, config: PostprocessConfig, letters: float = 0
) -> np.ndarray:
    """Return frames × components posteriors from the unfolded EM that the network was trained through (eq. 14)."""
    points = song.embeddings[level].astype(np.float32)
    scale = _LETTERS_SCALE**letters
    if network.em_init == "densest":
        length_factor = np.clip(len(points) / _TYPICAL_FRAMES, 1, _MAX_CLASS_FACTOR)
        max_components = round(network.max_classes[level] * length_factor / min(scale, 1))
        means = find_initial_means(points, max_components, min(scale * config.initial_radii[level], 1.5))
    else:
        means = song.initial_means[: network.max_classes[level]].astype(np.float32)
    variance_floor = network.variance_floor * config.floor_scale * scale
    return run_unfolded_em(points, means, steps=network.em_steps, variance_floor=variance_floor)


def assign_classes(song: SongPredictions, posteriors: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return the component with the highest mean posterior in each of n × 2 intervals (eq. 15)."""
    return song.average_over(posteriors, intervals).argmax(axis=1)


def _compute_signatures(content: Frames, intervals: np.ndarray) -> np.ndarray:
    """Return unit vectors of each segment's content after its start and before its end: 2 × segments × values."""
    n_frames = round(_SIGNATURE_SECONDS / content.period)
    signatures = np.zeros((2, len(intervals), n_frames, content.values.shape[1]), np.float32)
    for index, (start, end) in enumerate(np.searchsorted(content.times, intervals)):
        frames = content.values[start:end].astype(np.float32)
        for side, excerpt in enumerate((frames[:n_frames], frames[::-1][:n_frames])):
            excerpt = excerpt + np.roll(excerpt, 1, axis=0)  # tolerates a boundary error of one frame
            signatures[side, index, : len(excerpt)] = excerpt - 0.8 * excerpt.sum(axis=0) / max(len(excerpt), 1)
    return normalize_rows(signatures.reshape(2, len(intervals), n_frames * content.values.shape[1]))


def link_classes(
    content: Frames | None, intervals: Sequence[np.ndarray], classes: Sequence[np.ndarray], threshold: float
) -> list[np.ndarray]:
    """Renumber each song's classes so that two songs share one only if their content correlates above `threshold`.

    The matching is one to one, so the classes within a song stay distinct. `content` is None for a single song.
    """
    if content is None:
        return list(classes)
    signatures = _compute_signatures(content, np.vstack(intervals))
    linked_classes: list[np.ndarray] = []
    new_ids = itertools.count()
    for song_classes in classes:
        earlier_ids = np.concatenate([np.zeros(0, int), *linked_classes])
        offset = len(earlier_ids)
        correlations = (signatures[:, offset : offset + len(song_classes)] @ signatures[:, :offset].mT).max(axis=0)
        matched_ids: dict[int, int] = {}
        matches = np.argwhere(correlations > threshold).tolist()
        for segment, earlier_segment in sorted(matches, key=lambda pair: -correlations[tuple(pair)]):
            if earlier_ids[earlier_segment] not in matched_ids.values():
                matched_ids.setdefault(song_classes[segment], earlier_ids[earlier_segment])
        ids = {class_index: next(new_ids) for class_index in song_classes} | matched_ids
        linked_classes.append(np.array([ids[class_index] for class_index in song_classes], int))
    return linked_classes
