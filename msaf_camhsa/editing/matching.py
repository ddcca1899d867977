"""Finds pairs of beats around which the music matches, so that playback can jump from one to the other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..features.extraction import FINE_BANDS, FINE_SECONDS, InputFeatures
from ..features.frames import Frames
from ..features.spectra import EPSILON, normalize_rows
from ..structure import Structure, get_intervals
from .track import MeasuredTrack

_MIN_BEAT_COUNT = 8
_MIN_CERTAIN_BAR_SECONDS = 1.8
_STEPS_PER_BEAT = 4
_TIMBRE_BANDS = 10
_TIMBRE_RANGE_BELS = 4.0  # below a band's maximum; quieter levels are inaudible beside the rest
_CHROMA_WEIGHT = 0.5
_TEMPO_WEIGHT = 30.0  # so that a tempo change of 10% adds a mismatch of about 0.3
_PAIRS_PER_BLOCK = 1 << 21


@dataclass(frozen=True)
class BeatGrid:
    """The n beats of a track that lie in music.

    Attributes:
        times: In seconds.
        positions: Each beat's position in its bar, from 1.
        vectors: n × dimensions. Two beats of the track have a mean squared distance of about 1.
        beats_per_bar: The most frequent number of beats in a bar.
        bar_seconds: The median duration of a bar.
    """

    times: np.ndarray
    positions: np.ndarray
    vectors: np.ndarray
    beats_per_bar: int
    bar_seconds: float

    @property
    def meter_period(self) -> int:
        """The beats in a bar, or in two if the bars may be half bars: at double tempo, or 4/4 counted in two."""
        if self.beats_per_bar == 2 or self.bar_seconds < _MIN_CERTAIN_BAR_SECONDS:
            return 2 * self.beats_per_bar
        return self.beats_per_bar


def find_section_indices(structure: Structure, times: np.ndarray) -> np.ndarray:
    """Return the index of the section that contains each of `times`."""
    return np.searchsorted(get_intervals(structure.sections)[1:, 0], times, "right")


def _standardize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Centre and scale n × dimensions, so that the mean squared distance between two rows is 1."""
    centered = vectors - vectors.mean(axis=0)
    return centered / np.sqrt(2 * np.square(centered).sum(axis=1).mean() + EPSILON)


def _pool_steps(values: np.ndarray, frame_times: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the mean of frames × dimensions over each interval. The intervals are in order and do not overlap."""
    return Frames(values, frame_times, frame_times[-1]).pool_from(np.stack([starts, ends], axis=-1).ravel())[::2]


def _compute_beat_vectors(features: InputFeatures, times: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Describe each beat by its harmony, the rhythm and level of its mel bands, and its tempo."""
    chroma_times = features.origin + np.arange(features.n_frames) * features.frame_seconds
    chroma = _pool_steps(features.arrays["chroma"], chroma_times, times, times + durations)
    chroma = normalize_rows(chroma.reshape(len(times), 2, -1)).reshape(len(times), -1)  # bass and treble

    spectrogram = features.arrays["spectrogram"].reshape(-1, _TIMBRE_BANDS, FINE_BANDS // _TIMBRE_BANDS)
    levels = spectrogram.mean(axis=2, dtype=np.float32)
    levels = np.maximum(levels, levels.max(axis=0) - _TIMBRE_RANGE_BELS)
    # Each step starts a little before its onset, so that an error in the beat's time does not move the onset out.
    step_edges = times[:, None] + durations[:, None] * (np.arange(_STEPS_PER_BEAT + 1) - 0.25) / _STEPS_PER_BEAT
    fine_times = features.origin + np.arange(len(levels)) * FINE_SECONDS
    timbre = _pool_steps(levels, fine_times, step_edges[:, :-1], step_edges[:, 1:]).reshape(len(times), -1)

    return np.hstack([
        np.sqrt(_CHROMA_WEIGHT) * _standardize_vectors(chroma),
        np.sqrt(1 - _CHROMA_WEIGHT) * _standardize_vectors(timbre),
        np.sqrt(_TEMPO_WEIGHT) * np.log(durations / np.median(durations))[:, None],
    ]).astype(np.float32)  # fmt: skip


def build_beat_grid(track: MeasuredTrack) -> BeatGrid | None:
    """Describe the beats that lie in music, or return None if there are fewer than `_MIN_BEAT_COUNT`."""
    structure = track.structure
    times, beat_indices = np.unique(np.array(structure.beats, float), return_index=True)
    is_music = np.array([section.is_music for section in structure.sections])
    keep_mask = is_music[find_section_indices(structure, times + 0.1)] & (times < track.features.sound_interval[1])
    times = times[keep_mask]
    if len(times) < _MIN_BEAT_COUNT:
        return None
    intervals = np.diff(times)
    beat_seconds = float(np.median(intervals))
    durations = np.append(intervals, intervals[-1]).clip(max=1.5 * beat_seconds)  # a longer interval spans a pause
    beats_per_bar = structure.beats_per_bar or max(structure.beat_positions)
    positions = np.array(structure.beat_positions)[beat_indices][keep_mask]
    vectors = _compute_beat_vectors(track.features, times, durations)
    return BeatGrid(times, positions, vectors, beats_per_bar, beats_per_bar * beat_seconds)


def compare_beats(
    grid: BeatGrid, beat_indices: np.ndarray, context_weights: Mapping[int, float]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Compare all pairs of `beat_indices` that have the same position in the bar, in blocks of bounded size.

    Args:
        grid: The track's beats.
        beat_indices: The beats to compare.
        context_weights: The weight of the beat at each offset from the compared one.

    Yields:
        m row beats, n column beats, and their m × n mismatches: 0 for an exact repeat, about 1 for unrelated music.
    """
    offsets = np.array(list(context_weights))
    weights = np.array(list(context_weights.values()), np.float32)
    gains = np.sqrt(weights / weights.sum())[:, None]
    for position in np.unique(grid.positions[beat_indices]):
        columns = beat_indices[grid.positions[beat_indices] == position]
        context_indices = (columns[:, None] + offsets).clip(0, len(grid.times) - 1)
        contexts = (grid.vectors[context_indices] * gains).reshape(len(columns), -1)
        squared_norms = np.square(contexts).sum(axis=1)
        row_count = max(_PAIRS_PER_BLOCK // len(columns), 1)
        for first_row in range(0, len(columns), row_count):
            rows = slice(first_row, first_row + row_count)
            mismatches = squared_norms[rows, None] + squared_norms - 2 * contexts[rows] @ contexts.T
            yield columns[rows], columns, mismatches.clip(min=0)
