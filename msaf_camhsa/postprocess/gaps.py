"""The intervals that are divided into sections, and the silent and non-music segments between them."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..model.config import FUNCTION_CLASSES
from ..model.predictions import Predictions, SongPredictions
from ..structure import MIN_SEGMENT_SECONDS, SILENCE_LABEL, Segment
from .beats.beat_grid import BeatGrid

_NOISE_PROBABILITY = 0.5  # of the function "silence", from which sound at either end of a song is not music
_START_SNAP_SECONDS = 0.12
_MIN_COUNTED_GAP_SECONDS = 10.0  # a shorter gap does not count towards `n_sections`
_MAX_JOINED_GAP_SECONDS = 3.0  # a shorter silence between music and non-music joins the non-music


def _trim_noise(song: SongPredictions) -> np.ndarray:
    """Return the music intervals without any hiss at the song's ends, which a level cannot tell from music."""
    intervals = song.music_intervals
    if song.function_probabilities is None or song.boundary_activations is None or song.is_steady:
        return intervals
    activation = song.boundary_activations[0]
    music_frames = np.flatnonzero(
        song.function_probabilities[:, FUNCTION_CLASSES.index("silence")] < _NOISE_PROBABILITY
    )
    if not len(music_frames):
        return intervals

    def find_peak_near(frame: int) -> float:
        window = slice(max(frame - 1, 0) * song.subframes, (frame + 1) * song.subframes + 1)
        return float(song.times[window][activation[window].argmax()])

    start = find_peak_near(music_frames[0]) if music_frames[0] > 0 else -np.inf
    end = find_peak_near(music_frames[-1] + 1) if music_frames[-1] + 1 < song.n_frames else np.inf
    trimmed = intervals.clip(start, end)
    return trimmed if np.diff(trimmed).sum() > 1 else intervals


def _refine_intervals(song: SongPredictions, beat_grid: BeatGrid | None) -> np.ndarray:
    intervals = _trim_noise(song).copy()
    if beat_grid:
        starts = intervals[:, 0]
        nearest_beats = beat_grid.beats[np.abs(starts[:, None] - beat_grid.beats).argmin(axis=1)]
        intervals[:, 0] = np.where(np.abs(nearest_beats - starts) < _START_SNAP_SECONDS, nearest_beats, starts)
    return intervals[np.diff(intervals)[:, 0] > MIN_SEGMENT_SECONDS]


def _extend_longest_intervals(intervals: np.ndarray, count: int, duration: float) -> np.ndarray:
    """Extend the `count` longest intervals in place over all the others, and return the mask of those kept."""
    keep_mask = np.zeros(len(intervals), bool)
    keep_mask[np.argsort(-np.diff(intervals)[:, 0])[:count]] = True
    intervals[keep_mask, 1] = [*intervals[keep_mask, 0][1:], duration]
    intervals[keep_mask.argmax(), 0] = 0
    return keep_mask


def plan_music_intervals(
    predictions: Predictions, beat_grids: Sequence[BeatGrid | None], n_sections: int | None = None
) -> list[np.ndarray]:
    """Return each song's n × 2 intervals of music in seconds. Their starts snap to a beat of its grid.

    A gap that is too short for a segment joins the music before it. With `n_sections` so does a gap under ten
    seconds, and then the shortest gaps until each interval can have a section.
    """
    by_song = list(map(_refine_intervals, predictions.songs, beat_grids, strict=True))
    song_indices = np.repeat(np.arange(len(by_song)), [len(intervals) for intervals in by_song])
    if not len(song_indices):
        return by_song
    duration = predictions.duration
    edges = np.concatenate([[0], np.vstack(by_song).ravel().round(4).clip(0, duration), [duration]])
    gaps = edges.reshape(-1, 2)  # this and `intervals` are views of `edges`
    intervals = edges[1:-1].reshape(-1, 2)
    gap_seconds = np.diff(gaps)[:, 0]
    is_segment = gap_seconds > (MIN_SEGMENT_SECONDS if n_sections is None else _MIN_COUNTED_GAP_SECONDS)
    if n_sections is not None:
        max_gap_count = max(n_sections - len(intervals), 0)
        is_segment[np.argsort(-gap_seconds)[max_gap_count:]] = False
    gaps[~is_segment, 0] = gaps[~is_segment, 1]
    if not is_segment[0]:
        gaps[0] = 0
    keep_mask = np.ones(len(intervals), bool)
    if n_sections is not None and n_sections < len(intervals):
        keep_mask = _extend_longest_intervals(intervals, n_sections, duration)
    return [intervals[keep_mask & (song_indices == index)] for index in range(len(by_song))]


def _divide_gap(start: float, end: float, predictions: Predictions) -> list[tuple[float, float, str]]:
    """Return the start, end and function of each part of a gap: non-music where it was detected, else silence."""
    detected = [(first, last) for first, last in predictions.non_music_intervals if start < (first + last) / 2 < end]
    if not detected:
        return [(start, end, "silence")]
    edges = [start, *np.ravel(detected).round(4).tolist(), end]
    # Silence at the track's own ends keeps a segment however short it is.
    if edges[1] - start < (MIN_SEGMENT_SECONDS if start == 0 else _MAX_JOINED_GAP_SECONDS):
        edges[1] = start
    if end - edges[-2] < (MIN_SEGMENT_SECONDS if end == predictions.duration else _MAX_JOINED_GAP_SECONDS):
        edges[-2] = end
    parts = zip(itertools.pairwise(edges), itertools.cycle(("silence", "non-music")), strict=False)
    return [(first, last, function) for (first, last), function in parts if last > first]


def fill_gaps(music: Sequence[Segment], predictions: Predictions, *, is_divided: bool = True) -> tuple[Segment, ...]:
    """Add silent and non-music segments wherever `music` leaves a gap between 0 and the track's duration.

    Unless `is_divided`, each gap is one segment, with the function of its longest part.
    """
    vocals = None if predictions.songs[0].vocal_probability is None else 0.0
    segments: list[Segment] = []
    for previous, following in itertools.pairwise([None, *music, None]):
        start = previous.end if previous else 0.0
        end = following.start if following else predictions.duration
        if end > start:
            parts = _divide_gap(start, end, predictions)
            if not is_divided:
                parts = [(start, end, max(parts, key=lambda part: part[1] - part[0])[2])]
            segments += [Segment(first, last, SILENCE_LABEL, function, 1.0, vocals) for first, last, function in parts]
        if following:
            segments.append(following)
    return tuple(segments)
