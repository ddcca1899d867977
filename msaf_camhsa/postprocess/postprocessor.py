"""From the networks' predictions to a `Structure`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..model.config import NetworkConfig
from ..model.predictions import Predictions, SongPredictions
from ..structure import SILENCE_LABEL, Segment, Structure, format_label, get_intervals, index_labels
from .beats.bars import estimate_meter, estimate_tempo
from .beats.beat_grid import BeatGrid
from .boundaries import BoundaryDecoder, add_boundaries, to_intervals
from .config import PostprocessConfig
from .functions import (
    compute_vocal_ratios,
    find_vocal_intervals,
    is_instrumental,
    predict_functions,
    summarize_sections,
)
from .gaps import fill_gaps, plan_music_intervals
from .labels import assign_classes, compute_mixture_posteriors, link_classes
from .merging import merge_sections
from .trace import build_trace

Clusterer = Callable[[SongPredictions, int], np.ndarray]  # from a song and a level to frames × classes posteriors
SongIntervals = list[np.ndarray]  # for each song, n × 2 starts and ends


def _decode_intervals(decoders: Sequence[BoundaryDecoder], spans: SongIntervals) -> SongIntervals:
    """Divide each song's `spans` into segments with that song's decoder."""
    return [
        to_intervals(decoder.decode_boundaries(song_spans)) for decoder, song_spans in zip(decoders, spans, strict=True)
    ]


def _assign_letters(segments: Sequence[Segment]) -> list[Segment]:
    """Replace the labels with letters in order of first appearance, without the letter of silence."""
    silence_index = ord(SILENCE_LABEL) - ord("A")
    indices = index_labels(segment.label for segment in segments).tolist()
    return [
        replace(segment, label=format_label(index if index < silence_index else index + 1))
        for segment, index in zip(segments, indices, strict=True)
    ]


@dataclass(frozen=True)
class Postprocessor:
    """Turns one track's predictions into segments.

    Attributes:
        predictions: The networks' outputs.
        beat_grids: Each song's decoded beats, or None for a song without a pulse.
        network: The structure network's configuration.
        config: Its post-processing settings.
        function_weights: The weights of the section-level model.
        letters: Each step up or down narrows or widens the mixture's components, for more or fewer labels.
        snap: Whether boundaries move onto beats.
        clusterer: What a cascade uses in place of the jointly trained mixture.
    """

    predictions: Predictions
    beat_grids: Sequence[BeatGrid | None]
    network: NetworkConfig
    config: PostprocessConfig
    function_weights: Mapping[str, np.ndarray]
    letters: float = 0
    snap: bool = True
    clusterer: Clusterer | None = None

    @property
    def _snap_grids(self) -> Sequence[BeatGrid | None]:
        return self.beat_grids if self.snap else [None] * len(self.beat_grids)

    def _build_decoders(self, level: int) -> list[BoundaryDecoder]:
        decoders = []
        for song, beat_grid in zip(self.predictions.songs, self._snap_grids, strict=True):
            if self.clusterer:
                posteriors = self.clusterer(song, level)
            else:
                posteriors = compute_mixture_posteriors(song, level, self.network, self.config, self.letters)
            decoders.append(BoundaryDecoder(song, posteriors, level, self.config, beat_grid))
        return decoders

    def _assign_classes(self, decoders: Sequence[BoundaryDecoder], intervals: SongIntervals) -> list[np.ndarray]:
        classes = [
            assign_classes(decoder.song, decoder.posteriors, song_intervals)
            for decoder, song_intervals in zip(decoders, intervals, strict=True)
        ]
        return link_classes(self.predictions.content, intervals, classes, self.config.link_threshold)

    def _build_segments(
        self, decoders: Sequence[BoundaryDecoder], intervals: SongIntervals, *, with_functions: bool
    ) -> list[Segment]:
        """Return the segments of all songs. Their labels are class numbers, until `_assign_letters`."""
        segments = []
        classes = self._assign_classes(decoders, intervals)
        for song, song_intervals, song_classes in zip(self.predictions.songs, intervals, classes, strict=True):
            vocal_ratios = compute_vocal_ratios(song, song_intervals)
            functions: Sequence[tuple[str | None, float | None]] = [(None, None)] * len(song_intervals)
            if with_functions and song.function_probabilities is not None and len(song_intervals):
                summary = summarize_sections(song, song_intervals, song_classes)
                functions = predict_functions(summary, self.function_weights, self.config)
            for index, (start, end) in enumerate(song_intervals.tolist()):
                vocals = None if vocal_ratios is None else round(float(vocal_ratios[index]), 3)
                segments.append(Segment(start, end, str(song_classes[index]), *functions[index], vocals))
        return segments

    def _measure_boundaries(self, decoders: Sequence[BoundaryDecoder], intervals: SongIntervals) -> list[float]:
        """Return the boundary activation at each section's start, or infinity after a gap or another song."""
        strengths = []
        for decoder, song_intervals in zip(decoders, intervals, strict=True):
            starts, ends = song_intervals.T
            activations = np.interp(starts, decoder.song.times, decoder.activation)
            strengths += np.where(starts == np.append(np.nan, ends)[:-1], activations, np.inf).tolist()
        return strengths

    def _join_solos(
        self, decoders: Sequence[BoundaryDecoder], intervals: SongIntervals, sections: Sequence[Segment]
    ) -> SongIntervals | None:
        """Return the intervals without the weak boundaries within a solo, or None if there is no divided solo.

        A solo is one instrumental part of a song that has vocals elsewhere.
        """
        is_inside_solo = [
            previous.label == section.label and previous.function == section.function == "instrumental"
            for previous, section in itertools.pairwise(sections)
        ]
        if not any(is_inside_solo):
            return None
        is_weak = np.less(self._measure_boundaries(decoders, intervals), self.config.solo_threshold)
        section_counts = [len(song_intervals) for song_intervals in intervals]
        has_vocals = np.repeat([not is_instrumental(decoder.song) for decoder in decoders], section_counts)
        keep_mask = ~(is_weak & has_vocals & np.append(False, is_inside_solo))
        joined = []
        song_offsets = np.cumsum(section_counts)[:-1]
        for song_intervals, is_start in zip(intervals, np.split(keep_mask, song_offsets), strict=True):
            joined.append(np.column_stack([song_intervals[is_start, 0], song_intervals[np.roll(is_start, -1), 1]]))
        return joined

    def _decode_sections(self, n_sections: int | None, detail: float) -> list[Segment]:
        decoders = self._build_decoders(0)
        music = plan_music_intervals(self.predictions, self._snap_grids, n_sections)
        intervals = _decode_intervals(decoders, music)
        sections = self._build_segments(decoders, intervals, with_functions=True)
        if self.config.decoder == "joint" and (joined := self._join_solos(decoders, intervals, sections)):
            intervals = joined
            sections = self._build_segments(decoders, intervals, with_functions=True)
        count = len(sections)
        if not count or not (n_sections or detail):
            return sections
        edges = np.concatenate([[0], np.vstack(music).ravel(), [self.predictions.duration]])
        n_gaps = int(np.count_nonzero(np.diff(edges.reshape(-1, 2))))
        target_count = n_sections - n_gaps if n_sections else round(count * 2**detail)
        if target_count > count:
            intervals = add_boundaries(decoders, intervals, target_count - count)
            sections = self._build_segments(decoders, intervals, with_functions=True)
        if n_sections and len(sections) < target_count:
            raise InputError(f"n_sections={n_sections} exceeds the maximum of {len(sections) + n_gaps} for this track")
        strengths = self._measure_boundaries(decoders, intervals)
        return merge_sections(sections, strengths, target_count, is_exact=bool(n_sections))

    def _decode_phrases(self, sections: Sequence[Segment]) -> list[Segment]:
        decoders = self._build_decoders(1)
        is_nested = self.config.decoder == "joint"  # the paper's decoders treat the levels independently
        if is_nested:
            section_intervals = get_intervals(sections)
            song_starts = [song.times[0] for song in self.predictions.songs[1:]]
            spans = np.split(section_intervals, np.searchsorted(section_intervals.mean(axis=1), song_starts))
        else:
            spans = plan_music_intervals(self.predictions, self._snap_grids)
        intervals = _decode_intervals(decoders, spans)
        phrases = self._build_segments(decoders, intervals, with_functions=False)
        if not is_nested:
            return phrases
        section_starts = [section.start for section in sections]
        parents = np.searchsorted(section_starts, [phrase.start for phrase in phrases], "right") - 1
        return [
            replace(phrase, function=sections[parent].function, confidence=sections[parent].confidence)
            for phrase, parent in zip(phrases, parents, strict=True)
        ]

    def build_structure(self, *, n_sections: int | None = None, detail: float = 0.0, n_levels: int = 2) -> Structure:
        """Decode sections, phrases and beats. Each unit of `detail` doubles the number of sections."""
        songs = self.predictions.songs
        duration = self.predictions.duration
        if songs[0].boundary_activations is None and (self.config.decoder != "viterbi" or n_sections or detail):
            raise InputError(
                "this checkpoint has no boundary branch: use decoder='viterbi' without n_sections or detail"
            )
        sections = self._decode_sections(n_sections, detail)
        if not sections and 2 * np.diff(songs[0].music_intervals).sum() > duration:  # too short to analyse
            whole = (Segment(0.0, duration, "A"),)
            return Structure(duration, whole, whole)
        phrases = self._decode_phrases(sections) if min(n_levels, len(songs[0].embeddings)) > 1 else sections
        grids = [grid for grid in self.beat_grids if grid]
        beats = np.concatenate([np.zeros(0), *(grid.beats for grid in grids)])
        positions = np.concatenate([np.zeros(0, int), *(grid.positions for grid in grids)])
        return Structure(
            duration,
            fill_gaps(_assign_letters(sections), self.predictions, is_divided=not n_sections),
            fill_gaps(_assign_letters(phrases), self.predictions),
            build_trace(songs) if sections else None,
            beats=tuple(beats.tolist()),
            downbeats=tuple(beats[positions == 1].tolist()),
            tempo=estimate_tempo(beats),
            beats_per_bar=estimate_meter(positions),
            vocal_intervals=tuple(interval for song in songs for interval in find_vocal_intervals(song)),
        )

    def label_segments(self, level: int, boundaries: np.ndarray) -> np.ndarray:
        """Return labels from 0 for the segments between any boundaries. Those that are mostly not music share one."""
        songs = self.predictions.songs
        intervals = np.column_stack([boundaries[:-1], boundaries[1:]])
        music_seconds = np.array(
            [np.diff(boundaries.clip(*song.music_intervals.T[:, :, None])).sum(axis=0) for song in songs]
        )
        is_music = 2 * music_seconds.sum(axis=0) > np.diff(boundaries)
        song_indices = np.where(is_music, music_seconds.argmax(axis=0), -1)
        decoders = self._build_decoders(min(level, len(songs[0].embeddings) - 1))
        classes = self._assign_classes(decoders, [intervals[song_indices == index] for index in range(len(songs))])
        labels = np.full(len(intervals), -1)
        labels[is_music] = np.concatenate(classes)
        return index_labels(labels)
