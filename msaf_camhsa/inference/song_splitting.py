"""Finds where one song of a file ends and the next begins: at a gap after which the music does not return."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..features.extraction import InputFeatures
from ..features.frames import Frames
from ..features.spectra import normalize_rows

_CONTENT_FRAME_SECONDS = 0.46
_EXCERPT_FRAMES = 10  # content frames that are matched to find a repeat
_CONTEXT_FRAMES = 400  # content frames on each side of a gap that are compared
_QUERY_STRIDE = 2
_MIN_SONG_SECONDS = 30.0
_TRACK_GAP_SECONDS = 1.5  # a gap this long has the first of the two thresholds


def compute_content(features: InputFeatures) -> Frames:
    """Pool chroma and mel bands to about two frames a second. Each is centred and has the same norm."""
    step = max(round(_CONTENT_FRAME_SECONDS / features.frame_seconds), 1)
    times = features.origin + (np.arange(0, features.n_frames, step) + step // 2) * features.frame_seconds
    # The mean leaves out the pauses, since all music is alike in how it differs from a long silence.
    is_sound = np.searchsorted(np.ravel(features.pauses), times) % 2 == 0
    parts = []
    for name in ("chroma", "mel"):
        if name in features.arrays:
            frames = np.pad(features.arrays[name].astype(np.float32), ((0, -features.n_frames % step), (0, 0)), "edge")
            frames = frames.reshape(-1, step, frames.shape[1]).mean(axis=1)
            parts.append(normalize_rows(frames - frames[is_sound].sum(axis=0) / max(int(is_sound.sum()), 1)))
    return Frames(np.hstack(parts) / len(parts) ** 0.5, times, features.duration)


def _stack_excerpts(values: np.ndarray) -> np.ndarray:
    """Return a unit vector of the next few seconds per frame. Most of its mean is removed, as songs share timbres."""
    windows = sliding_window_view(np.pad(values, ((0, _EXCERPT_FRAMES - 1), (0, 0))), _EXCERPT_FRAMES, axis=0)
    return normalize_rows((windows - 0.7 * windows.mean(axis=2, keepdims=True)).reshape(len(windows), -1))


def _summarize_matches(similarities: np.ndarray) -> float:
    return float(np.percentile(similarities.max(axis=1), 90))


def _score_self_matches(excerpts: np.ndarray) -> float:
    lags = np.arange(0, len(excerpts), _QUERY_STRIDE)[:, None] - np.arange(len(excerpts))
    return _summarize_matches(excerpts[::_QUERY_STRIDE] @ excerpts.T * (np.abs(lags) > _EXCERPT_FRAMES))


def score_recurrence(before: np.ndarray, after: np.ndarray) -> float:
    """Compare the best matches between two sides' content with those within a side. One song scores about 1."""
    left = _stack_excerpts(before[-_CONTEXT_FRAMES:])
    right = _stack_excerpts(after[:_CONTEXT_FRAMES])
    similarities = left[::_QUERY_STRIDE] @ right.T
    across = max(_summarize_matches(similarities), _summarize_matches(similarities.T))
    within = (_score_self_matches(left) + _score_self_matches(right)) / 2
    return across / max(within, 1e-6)


def find_song_boundaries(
    content: Frames, span: tuple[float, float], gaps: np.ndarray, thresholds: Sequence[float]
) -> list[float]:
    """Return the centres of the gaps that separate two songs, in seconds.

    Args:
        content: From `compute_content`.
        span: The start and end of the music in seconds.
        gaps: The pauses or non-music within `span`, n × 2.
        thresholds: The recurrence score below which a long gap, and then a short one, separates two songs.
    """
    boundaries = []
    song_start, end = span
    for gap_start, gap_end in gaps:
        if min(gap_start - song_start, end - gap_end) < _MIN_SONG_SECONDS:
            continue
        first, stop, resume, last = np.searchsorted(content.times, (song_start, gap_start, gap_end, end))
        threshold = thresholds[0] if gap_end - gap_start >= _TRACK_GAP_SECONDS else thresholds[1]
        if score_recurrence(content.values[first:stop], content.values[resume:last]) < threshold:
            boundaries.append(float(gap_start + gap_end) / 2)
            song_start = gap_end
    return boundaries
