"""The result of an analysis.

Times are in seconds from the start of the track. A level is a sequence of segments without gaps: sections are the
coarse level, and phrases the fine one. A label says which segments repeat, and a function says what a segment is for.
"""

import bisect
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

FUNCTIONS = ("intro", "verse", "pre-chorus", "chorus", "bridge", "instrumental", "outro", "silence", "non-music")
NON_MUSIC_FUNCTIONS = ("silence", "non-music")
MIN_SEGMENT_SECONDS = 0.1
SILENCE_LABEL = "Z"  # as in SALAMI
PREVIEW_SECONDS = 30.0
BEAT_TOLERANCE = 0.07  # seconds; a beat that precedes a boundary by no more than this counts as on the boundary
DEFAULT_BEATS_PER_BAR = 4  # assumed where the meter is unknown


@dataclass(frozen=True)
class Segment:
    """A labelled time interval of a track.

    Attributes:
        start: The start time in seconds.
        end: The end time in seconds.
        label: A letter, or the name from a label file. Segments with the same label are repeats.
        function: intro, verse, pre-chorus, chorus, bridge, instrumental, outro, silence or non-music, which is
            applause, talk, tuning or room noise. None if it is unknown.
        confidence: The probability that `function` is correct, or None.
        vocals: The sung or rapped fraction of its duration, from 0 to 1. None if vocal activity was not measured.
        key: Its key, such as "F# minor", or None.
        loudness: Its RMS level in dBFS, or None.

    Example:
        >>> Segment(12.0, 28.0, "B", "chorus").function
        'chorus'
    """

    start: float
    end: float
    label: str
    function: str | None = None
    confidence: float | None = None
    vocals: float | None = None
    key: str | None = None
    loudness: float | None = None

    @property
    def is_music(self) -> bool:
        """Whether its function is neither silence nor non-music."""
        return self.function not in NON_MUSIC_FUNCTIONS


@dataclass(frozen=True, eq=False)
class Trace:
    """An algorithm's intermediate results, for figures.

    Attributes:
        span: The start and end, in seconds, of the interval that both arrays sample uniformly.
        features: The features that were segmented, frames × dimensions.
        boundary_activation: One value per time step, or None if the algorithm has none.
    """

    span: tuple[float, float]
    features: np.ndarray
    boundary_activation: np.ndarray | None = None


@dataclass(frozen=True)
class Structure:
    """A track's sections, phrases and beats.

    Attributes:
        duration: The track's length in seconds.
        sections: The coarse level. It covers 0 to `duration` without gaps.
        phrases: The fine level, which covers the same interval. It is empty for a label file with one level.
        beats: The time of each beat in seconds. Passages without a steady pulse have none.
        downbeats: The subset of `beats` that start a bar.
        tempo: The main tempo in beats per minute, or None without beats.
        beats_per_bar: The most frequent number of beats in a bar, or None without beats.
        trace: The algorithm's intermediate results, for figures. It is not saved.
        provenance: The audio's hash, the model and the settings, which the command puts in JSON and JAMS.
        key: The main key, such as "F# minor", or None.
        loudness: The RMS level of the music in dBFS, or None.
        vocal_intervals: The start and end of each sung passage, from breath to breath. Only JSON saves them.

    Example:
        >>> verse = Segment(0.0, 4.0, "A", "verse")
        >>> structure = Structure(4.0, (verse,), (), beats=(0, 1, 2, 3), downbeats=(0, 2), beats_per_bar=2)
        >>> structure.bars(verse), structure.beat_positions
        (2.0, (1, 2, 1, 2))
    """

    duration: float
    sections: tuple[Segment, ...]
    phrases: tuple[Segment, ...]
    trace: Trace | None = field(default=None, repr=False, compare=False)
    beats: tuple[float, ...] = field(default=(), repr=False)
    downbeats: tuple[float, ...] = field(default=(), repr=False)
    tempo: float | None = None
    beats_per_bar: int | None = None
    provenance: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    key: str | None = None
    loudness: float | None = None
    vocal_intervals: tuple[tuple[float, float], ...] = field(default=(), repr=False, compare=False)

    @property
    def beat_positions(self) -> tuple[int, ...]:
        """Each beat's position in its bar, from 1. Beats before the first downbeat count back from it."""
        beats_per_bar = self.beats_per_bar or DEFAULT_BEATS_PER_BAR
        beat_indices = np.arange(len(self.beats))
        downbeat_indices = np.searchsorted(self.beats, self.downbeats) if len(self.downbeats) else np.zeros(1, int)
        bar_indices = np.maximum(np.searchsorted(downbeat_indices, beat_indices, "right") - 1, 0)
        return tuple(((beat_indices - downbeat_indices[bar_indices]) % beats_per_bar + 1).tolist())

    def bars(self, segment: Segment) -> float | None:
        """Return a segment's length in bars.

        Args:
            segment: A section or a phrase, or any other interval of the track.

        Returns:
            The bars from downbeat to downbeat, plus a fraction for the beats outside them. None if it holds no beats.

        Example:
            >>> waltz = Structure(8.0, (), (), beats=tuple(range(8)), downbeats=(0, 3, 6), beats_per_bar=3)
            >>> waltz.bars(Segment(0.0, 6.0, "A"))
            2.0
        """
        first_beat = bisect.bisect_left(self.beats, segment.start - BEAT_TOLERANCE)
        end_beat = bisect.bisect_left(self.beats, segment.end - BEAT_TOLERANCE)
        beat_count = end_beat - first_beat
        if beat_count <= 0:
            return None
        next_beat_time = self.beats[end_beat] if end_beat < len(self.beats) else math.inf
        first_downbeat = bisect.bisect_left(self.downbeats, self.beats[first_beat])
        last_downbeat = bisect.bisect_right(self.downbeats, next_beat_time) - 1
        whole_bar_count = max(last_downbeat - first_downbeat, 0)  # counted between downbeats, so any meter is valid
        if whole_bar_count:
            bars_start = bisect.bisect_left(self.beats, self.downbeats[first_downbeat])
            bars_end = bisect.bisect_left(self.beats, self.downbeats[last_downbeat])
            beat_count -= bars_end - bars_start
        return whole_bar_count + beat_count / (self.beats_per_bar or DEFAULT_BEATS_PER_BAR)

    @property
    def main_chorus(self) -> Segment:
        """The most typical repeat of the longest-running chorus, or without one, of the most repeated part.

        In a song, sung sections take precedence over instrumental ones. Among repeats it prefers a high confidence,
        the median length and a whole number of bars.

        Example:
            >>> sections = Segment(0.0, 16.0, "A", "verse"), Segment(16.0, 32.0, "B", "chorus")
            >>> Structure(32.0, sections, ()).main_chorus.start
            16.0
        """
        from .editing.chorus import select_main_chorus

        return select_main_chorus(self)

    def preview(self, seconds: float = PREVIEW_SECONDS) -> tuple[float, float]:
        """Select the best excerpt of a given length, which leads into the main chorus.

        It starts in the breath before the chorus's first line, or at the drop of an instrumental. Another repeat is
        used if the main chorus has no clear breath or is too near the end.

        Args:
            seconds: The excerpt's length. A shorter track is returned in full.

        Returns:
            Its start and end, in seconds.

        Raises:
            InputError: If `seconds` is not positive.

        Example:
            >>> sections = Segment(0.0, 40.0, "A", "verse"), Segment(40.0, 90.0, "B", "chorus")
            >>> Structure(90.0, sections, ()).preview(30)
            (40.0, 70.0)
        """
        from .editing.preview import select_preview

        return select_preview(self, seconds)

    @property
    def levels(self) -> dict[str, tuple[Segment, ...]]:
        """Both levels by name, coarse first."""
        return {"sections": self.sections, "phrases": self.phrases}

    def to_mir_eval(self, level: str = "sections") -> tuple[np.ndarray, list[str]]:
        """Return one level in the form that `mir_eval.segment` takes.

        Args:
            level: "sections" or "phrases".

        Returns:
            The starts and ends in seconds, n × 2, and the n labels.

        Example:
            >>> intervals, labels = Structure(8.0, (Segment(0.0, 8.0, "A"),), ()).to_mir_eval()
            >>> intervals.tolist(), labels
            ([[0.0, 8.0]], ['A'])
        """
        segments = self.levels[level]
        return get_intervals(segments), [segment.label for segment in segments]

    def _repr_html_(self) -> str:
        from .display.notebook import render_notebook_html

        return render_notebook_html(self)


def get_intervals(segments: Sequence[Segment]) -> np.ndarray:
    """Return the start and end times of n segments in seconds, n × 2."""
    return np.array([(segment.start, segment.end) for segment in segments], float).reshape(-1, 2)


def get_boundaries(segments: Sequence[Segment]) -> np.ndarray:
    """Return the n + 1 boundary times of n contiguous segments, in seconds."""
    return np.array([*(segment.start for segment in segments), segments[-1].end])


def index_labels(labels: Iterable[Hashable]) -> np.ndarray:
    """Return each label's index, counted from 0 in order of first appearance."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(label, len(indices)) for label in labels], int)


def format_label(number: int) -> str:
    """Return A to Z for 0 to 25, then AA, AB and so on, so that no two labels differ only by case."""
    quotient, remainder = divmod(int(number), 26)
    prefix = format_label(quotient - 1) if quotient else ""
    return prefix + chr(ord("A") + remainder)


def build_segments(boundaries: Iterable[float], labels: Iterable[Hashable]) -> tuple[Segment, ...]:
    """Return the n segments between n + 1 boundary times, labelled with letters in order of first appearance."""
    return tuple(
        Segment(float(start), float(end), format_label(index))
        for (start, end), index in zip(itertools.pairwise(boundaries), index_labels(labels), strict=True)
    )
