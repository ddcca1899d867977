"""Compute self-similarity maps of a song's features, and per-frame summaries of their rows.

A view is one representation in which frames are compared: "chroma", key-invariant chord "intervals", timbre ("mel"),
or the "formants" that follow the lyrics. Input features have `subframes` rows for each of a map's N frames. They are
float32 NumPy arrays or torch tensors.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from .arrays import Array, create_zeros, get_namespace, pad_rows, to_device
from .frames import compute_window_sums

MAPS_PER_VIEW = 4
_NOVELTY_SPANS = (2, 6, 16, 32)  # frames on each side
SUMMARIES_PER_VIEW = 7 + len(_NOVELTY_SPANS)
_DIAGONAL_RADIUS = 4  # frames; a match this close to the diagonal is not a repeat
_DRIFT_PENALTY = 0.05
_INTERVAL_LAGS = (2, 4)  # frames
_FIRST_FORMANT_BAND = 6  # about 300 Hz
_FORMANT_COEFFICIENT_COUNT = 8
_FORMANT_MEAN_ROWS = 21


def _compute_interval_features(chroma: Array, subframes: int) -> Array:
    """Return the cross-spectra of each chroma row with earlier rows, which transposition does not change."""
    xp = get_namespace(chroma)
    radius = subframes // 2
    width = 2 * radius + 1
    pitch_classes = pad_rows(chroma.reshape(len(chroma), -1, 12).sum(1), radius, radius)
    smoothed = compute_window_sums(pitch_classes, width)[radius : radius + len(chroma)] / width
    spectra = xp.fft.rfft(smoothed)[:, 1:]
    cross_spectra = xp.hstack([spectra * xp.roll(spectra, lag * subframes, 0).conj() for lag in _INTERVAL_LAGS])
    compressed = cross_spectra / (xp.sqrt(xp.abs(cross_spectra)) + 1e-3)
    return xp.stack([compressed.real, compressed.imag], -1).reshape(len(chroma), -1)


def _compute_formant_features(mel: Array, subframes: int) -> Array:
    """Return high-pass filtered cepstra of the bands above 300 Hz, which repeat where the lyrics do."""
    bands = mel[:, _FIRST_FORMANT_BAND:]
    band_count = bands.shape[1]
    angles = np.pi * np.outer(np.arange(band_count) + 0.5, np.arange(1, _FORMANT_COEFFICIENT_COUNT + 1)) / band_count
    cepstra = bands @ to_device(np.cos(angles).astype(np.float32), mel)
    return cepstra - compute_window_sums(cepstra, _FORMANT_MEAN_ROWS) / _FORMANT_MEAN_ROWS


# Each view's input feature, and the function that transforms it.
_VIEWS = {
    "chroma": ("chroma", None),
    "intervals": ("chroma", _compute_interval_features),
    "mel": ("mel", None),
    "formants": ("mel", _compute_formant_features),
}


def _compute_frame_similarity(features: Array, subframes: int) -> Array:
    """Return the N × N cosine similarity of frames at their best subframe offset, minus its mean."""
    xp = get_namespace(features)
    padded = pad_rows(features, subframes // 2, subframes)
    frames_by_offset = []
    for offset in range(subframes):
        frames = padded[offset : offset + len(features)].reshape(len(features) // subframes, -1)
        frames_by_offset.append(frames / xp.sqrt(xp.linalg.vecdot(frames, frames)).clip(min=1e-3)[:, None])
    queries = frames_by_offset.pop(subframes // 2)
    similarity = queries @ queries.T  # NumPy computes only half of a symmetric product
    for keys in frames_by_offset:
        xp.maximum(similarity, queries @ keys.T, out=similarity)
    similarity -= similarity.mean()
    return similarity


def _compute_diagonal_means(length: int, cache: dict[int, Array], min_drift_length: int) -> Array:
    """Return the mean similarity over the next `length` frames, by joining two shorter means.

    `cache` maps lengths to results, and must hold length 1. If the first half has at least `min_drift_length` frames,
    the second half may move to an adjacent diagonal, since a repeat's tempo can differ.
    """
    if length not in cache:
        head_length = length // 2
        head = _compute_diagonal_means(head_length, cache, min_drift_length)
        unshifted_tail = _compute_diagonal_means(length - head_length, cache, min_drift_length)
        xp = get_namespace(head)
        padded_tail = create_zeros((len(head), len(head) + 2), head)
        tail = padded_tail[:, 1:-1]
        tail[:-head_length, :-head_length] = unshifted_tail[head_length:, head_length:]
        if head_length >= min_drift_length:
            tail = xp.maximum(tail, xp.maximum(padded_tail[:, 2:], padded_tail[:, :-2]) - _DRIFT_PENALTY)
        means = tail * (1 - head_length / length)
        means += head * (head_length / length)
        cache[length] = means
    return cache[length]


def _compute_view_maps(features: Array, subframes: int, spans: tuple[int, int]) -> list[Array]:
    """Return N × N mean similarities over the next and the previous `spans[0]` frames, then the same for `spans[1]`."""
    similarity = _compute_frame_similarity(features, subframes)
    frame_count = len(similarity)
    margin = spans[1]  # for windows that start before the song
    padded = create_zeros((margin + frame_count, margin + frame_count), similarity)
    padded[margin:, margin:] = similarity
    cache = {1: padded}
    maps = []
    for span in spans:
        means = _compute_diagonal_means(span, cache, min_drift_length=spans[0])
        for start in (margin, margin - span):
            maps.append(means[start : start + frame_count, start : start + frame_count])
    return maps


def compute_novelty(frames: Array, spans: Sequence[int]) -> Array:
    """Return the distance between the means of the next and the previous `span` frames, as frames × spans."""
    xp = get_namespace(frames)
    radius = max(spans)
    count = len(frames)
    cumulative_sums = pad_rows(frames, radius + 1, radius).cumsum(0)
    doubled_sums = 2 * cumulative_sums[radius : radius + count]
    distances = []
    for span in spans:
        differences = cumulative_sums[radius + span :][:count] - doubled_sums + cumulative_sums[radius - span :][:count]
        distances.append(xp.sqrt(xp.linalg.vecdot(differences, differences)) / span)
    return xp.stack(distances, 1)


def _summarize_rows(maps: Array, off_diagonal_mask: Array) -> Array:
    """Reduce a view's 4 × N × N maps to N × 7 repeat strengths.

    The columns are a repeat's start and end over the short span, the same over the long span, the best short match,
    and the best long match before and after the frame.
    """
    xp = get_namespace(maps)
    repeats = maps * off_diagonal_mask
    xp.maximum(repeats, xp.zeros_like(off_diagonal_mask), out=repeats)
    short_next, short_previous, long_next, long_previous = repeats
    columns = []
    for contrast in (short_next - short_previous, long_next - long_previous):
        columns += [xp.amax(contrast, 1), -xp.amin(contrast, 1)]
    long_matches = long_next + long_previous
    earlier_matches = xp.tril(long_matches)
    for matches in (short_next + short_previous, earlier_matches, long_matches - earlier_matches):
        columns.append(xp.amax(matches, 1))
    return xp.stack(columns, 1)


def compute_similarity_maps(
    inputs: Mapping[str, Array], views: Sequence[str], subframes: int, spans: tuple[int, int]
) -> tuple[Array, Array]:
    """Return the maps (4 per view × N × N) and the summaries (N × 11 per view).

    Args:
        inputs: Features by name, each with `N * subframes` rows. A view whose feature is absent gives zeros.
        views: The views' names.
        subframes: Feature rows per map frame.
        spans: The short and the long number of frames over which a repeat is measured.
    """
    first_input = next(iter(inputs.values()))
    xp = get_namespace(first_input)
    frame_count = len(first_input) // subframes
    maps = create_zeros((len(views), MAPS_PER_VIEW, frame_count, frame_count), first_input)
    summaries = create_zeros((frame_count, len(views), SUMMARIES_PER_VIEW), first_input)
    upper_mask = xp.triu(xp.ones_like(maps[0, 0]), _DIAGONAL_RADIUS + 1)
    off_diagonal_mask = upper_mask + upper_mask.T
    for index, view in enumerate(views):
        name, transform = _VIEWS[view]
        if name not in inputs:
            continue
        features = transform(inputs[name], subframes) if transform else inputs[name]
        features = features - features.mean(0)
        xp.stack(_compute_view_maps(features, subframes, spans), out=maps[index])
        rms_norm = xp.sqrt((features**2).sum(1).mean()) + 1e-3
        novelty = compute_novelty(features.reshape(frame_count, subframes, -1).mean(1), _NOVELTY_SPANS) / rms_norm
        summaries[:, index] = xp.hstack([_summarize_rows(maps[index], off_diagonal_mask), novelty])
    return maps.reshape(-1, frame_count, frame_count), summaries.reshape(frame_count, -1)
