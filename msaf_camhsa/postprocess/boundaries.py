"""Decodes the boundaries within a song's music, by any of the three decoders."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..model.predictions import SongPredictions
from .beats.beat_grid import BeatGrid
from .config import PostprocessConfig
from .labels import assign_classes
from .peaks import find_class_changes, find_local_maxima, pick_peaks
from .repeats import align_divisions

MIN_SPACING_SECONDS = 0.5  # no decoder makes a shorter segment
_MIN_SEGMENT_SECONDS = (3.0, 1.0)  # of the joint decoder's sections and phrases
_PEAK_RADIUS_SECONDS = 0.9
_MAX_SNAP_SECONDS = 0.6  # a boundary that is further from every beat stays where it is


def snap_boundaries(
    times: np.ndarray, grid: BeatGrid, beat_activations: np.ndarray, config: PostprocessConfig
) -> np.ndarray:
    """Move each boundary to the most probable of its nearest beat and the others within `snap_radius`.

    `beat_activations` are the boundary activations at the beats.
    """
    nearby = (np.searchsorted(grid.beats, times)[:, None] + np.arange(-3, 3)).clip(0, len(grid.beats) - 1)
    distances = np.abs(grid.beats[nearby] - times[:, None])
    min_distances = distances.min(axis=1, keepdims=True)
    is_candidate = (distances < config.snap_radius) | (distances == min_distances)
    preferences = np.where(grid.positions[nearby] == 1, config.downbeat_preference, 1)
    odds = np.where(is_candidate, (beat_activations[nearby] + 1e-6) * preferences, 0)
    beat_indices = nearby[np.arange(len(times)), odds.argmax(axis=1)]
    return np.where(min_distances[:, 0] < _MAX_SNAP_SECONDS, grid.beats[beat_indices], times)


def insert_boundary(boundaries: list[float], time: float, min_seconds: float) -> bool:
    """Insert `time` between two of the sorted `boundaries` if it is `min_seconds` from both, and return whether so."""
    index = bisect.bisect(boundaries, time)
    if not 0 < index < len(boundaries) or min(time - boundaries[index - 1], boundaries[index] - time) < min_seconds:
        return False
    boundaries.insert(index, time)
    return True


@dataclass(frozen=True)
class BoundaryDecoder:
    """Decodes one level of a song, given its frames × classes posteriors. Boundaries snap to `beat_grid`, if any."""

    song: SongPredictions
    posteriors: np.ndarray
    level: int
    config: PostprocessConfig
    beat_grid: BeatGrid | None

    @functools.cached_property
    def activation(self) -> np.ndarray:
        """The level's boundary activation per subframe."""
        assert self.song.boundary_activations is not None
        return self.song.boundary_activations[self.level].astype(float)

    @functools.cached_property
    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The snapped times and the values of the activation's peaks, highest first."""
        peaks = find_local_maxima(self.activation, round(_PEAK_RADIUS_SECONDS / self.song.subframe_seconds))
        peaks = peaks[np.argsort(-self.activation[peaks], kind="stable")]
        return self._snap_times(self.song.times[peaks], self.activation), self.activation[peaks]

    def _snap_times(self, times: np.ndarray, activation: np.ndarray) -> np.ndarray:
        if self.beat_grid is None:
            return times
        beat_activations = np.interp(self.beat_grid.beats, self.song.times, activation)
        return snap_boundaries(times, self.beat_grid, beat_activations, self.config)

    def _divide_intervals(self, intervals: np.ndarray, times: np.ndarray, min_seconds: float) -> list[np.ndarray]:
        """Divide each interval at those of `times` that leave segments of `min_seconds`. Earlier ones have priority."""
        divisions = []
        for start, end in intervals.tolist():
            boundaries = [start, end]
            for time in times[(times > start) & (times < end)].tolist():
                insert_boundary(boundaries, time, min_seconds)
            divisions.append(np.array(boundaries))
        return divisions

    def _find_class_splits(self, sections: np.ndarray) -> list[int]:
        """Return the index of each section's best weak candidate, if a change of class lifts it over the threshold.

        A candidate gains in proportion to the seconds that the two parts' own classes explain beyond the section's.
        """
        times, values = self.candidates
        threshold = self.config.thresholds[self.level]
        min_seconds = _MIN_SEGMENT_SECONDS[self.level]
        parents = sections[np.searchsorted(sections[:, 0], times).clip(1) - 1]
        starts, ends = parents.T
        is_weak_inner = (values <= threshold) & (times > starts + min_seconds) & (times < ends - min_seconds)

        def compute_explained_seconds(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            return (last - first) * self.song.average_over(self.posteriors, np.column_stack([first, last])).max(axis=1)

        gains = compute_explained_seconds(starts, times) + compute_explained_seconds(times, ends)
        gains -= compute_explained_seconds(starts, ends)
        scores = values + self.config.class_change_weight * gains
        indices = np.flatnonzero(is_weak_inner & (scores > threshold))
        best_index_by_start = {starts[index]: index for index in indices[np.argsort(scores[indices])]}
        return list(best_index_by_start.values())

    def _decode_jointly(self, intervals: np.ndarray) -> list[np.ndarray]:
        """Pick the activation's peaks. The mixture then splits sections of two classes, and divides repeats alike."""
        times, values = self.candidates
        threshold = self.config.thresholds[self.level]
        min_seconds = _MIN_SEGMENT_SECONDS[self.level]
        divisions = self._divide_intervals(intervals, times[values > threshold], min_seconds)
        if self.level > 0 or not divisions:
            return divisions
        values = values.copy()
        values[self._find_class_splits(to_intervals(divisions))] = np.nextafter(threshold, 1)
        divisions = self._divide_intervals(intervals, times[values > threshold], min_seconds)
        sections = to_intervals(divisions)
        classes = assign_classes(self.song, self.posteriors, sections)
        retained, added = align_divisions(sections, classes, times, values, threshold)
        return self._divide_intervals(
            intervals, np.concatenate([retained, self._snap_times(added, self.activation)]), min_seconds
        )

    def _pick_peaks(self) -> np.ndarray:
        period = self.song.subframe_seconds
        offset = self.config.thresholds[self.level]
        peaks = pick_peaks(self.activation, period=period, offset=offset, window=self.config.median_seconds)
        return self._snap_times(self.song.times[peaks], self.activation)

    def _find_class_changes(self) -> np.ndarray:
        song = self.song
        frames = find_class_changes(self.posteriors, self.config.stay_probability)
        changes = np.pad(np.abs(np.diff(self.posteriors, axis=0)).sum(axis=1), (1, 0))
        activation = np.interp(song.times, song.frame_times, changes)
        return self._snap_times(song.frame_times[frames] - song.frame_seconds / 2, activation)

    def decode_boundaries(self, intervals: np.ndarray) -> list[np.ndarray]:
        """Return the boundaries of each of n × 2 intervals in seconds, from its start to its end."""
        if self.song.is_steady:
            return list(intervals)
        if self.config.decoder == "joint":
            return self._decode_jointly(intervals)
        times = np.unique(self._pick_peaks() if self.config.decoder == "peaks" else self._find_class_changes())
        times = times[np.diff(times, prepend=-np.inf) > MIN_SPACING_SECONDS]
        return [
            np.concatenate([[start], times[(times > start + 1) & (times < end - 1)], [end]]) for start, end in intervals
        ]


def to_intervals(divisions: Sequence[np.ndarray]) -> np.ndarray:
    """Convert several sequences of boundaries to n × 2 intervals. Inner boundaries are rounded to 0.1 ms."""
    rounded = [np.concatenate([times[:1], times[1:-1].round(4), times[-1:]]) for times in divisions]
    return np.vstack([np.zeros((0, 2)), *(np.column_stack([times[:-1], times[1:]]) for times in rounded)])


def add_boundaries(
    decoders: Sequence[BoundaryDecoder], intervals: Sequence[np.ndarray], count: int
) -> list[np.ndarray]:
    """Divide the songs' n × 2 `intervals` at up to `count` more candidates, the highest of all songs first.

    Downbeats, or frames without them, follow the activation's peaks. Candidates that leave a short segment are used
    only after all the others.
    """
    by_song = [[list(interval) for interval in song_intervals.tolist()] for song_intervals in intervals]
    candidates = []
    for decoder, song_intervals, divisions in zip(decoders, intervals, by_song, strict=True):
        peak_times, peak_values = decoder.candidates
        grid_times = decoder.beat_grid.downbeats if decoder.beat_grid else decoder.song.frame_times
        times = np.append(peak_times, grid_times)
        values = np.append(peak_values, np.interp(grid_times, decoder.song.times, decoder.activation) - 1)
        indices = np.searchsorted(song_intervals[:, 0], times) - 1
        candidates += [
            (value, time, divisions[index])
            for value, time, index in zip(values, times, indices, strict=True)
            if index >= 0
        ]
    candidates.sort(key=lambda candidate: -candidate[0])
    for min_seconds in (_MIN_SEGMENT_SECONDS[0], MIN_SPACING_SECONDS):
        for _, time, boundaries in candidates:
            if count > 0 and insert_boundary(boundaries, time, min_seconds):
                count -= 1
    return [to_intervals([np.array(boundaries) for boundaries in divisions]) for divisions in by_song]
