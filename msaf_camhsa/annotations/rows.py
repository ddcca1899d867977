"""The data that every reader takes and returns. Times are in seconds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..structure import Segment

Report = Callable[[str], object]
FLAT_LEVEL = "segment_open"
FUNCTION_LEVEL = "segment_salami_function"
BOUNDARY_TOLERANCE = 0.5  # the gap or overlap that results from annotating one boundary twice
ROUNDING_TOLERANCE = 0.02  # the error that results from writing a time with few digits


class ContentError(InputError):
    """An error in a file's contents. `references.py` prefixes the file's name to the message."""


@dataclass(frozen=True)
class ReadRequest:
    """What the caller asks of a file."""

    path: Path | None  # None if the file was given as bytes
    audio: Path | bytes | None  # the track that the file describes
    annotator: int  # the index of the annotator to read from a JAMS file
    report: Report  # is called with a message for each correction that the reader makes


@dataclass(frozen=True, kw_only=True)
class Row(Segment):
    """A segment as a file states it. `end` equals `start` if the file states only the start."""

    location: str = field(compare=False)  # identifies the row in a message, as in "line 3"
    can_mark_end: bool = True  # False in formats where a final row is a section even if its label is "End"

    def __post_init__(self) -> None:
        if not -BOUNDARY_TOLERANCE < self.start < math.inf or not math.isfinite(self.end):
            raise ContentError(f"{self.location} has a time that is negative or not finite")

    @property
    def is_point(self) -> bool:
        """Whether the row has no duration."""
        return self.end <= self.start

    def to_segment(self, end: float) -> Segment:
        """Convert the row to a segment that ends at `end`."""
        start = max(self.start, 0.0)
        return Segment(start, end, self.label, self.function, self.confidence, self.vocals, self.key, self.loudness)


@dataclass(frozen=True)
class Contents:
    """What a file states about one track. The attributes without a comment are those of `Structure`."""

    levels: dict[str, list[Row]]  # by name, coarse first
    duration: float | None = None
    audio: Path | None = None  # the audio file that a cue sheet names, if it exists
    beats: tuple[float, ...] = ()
    downbeats: tuple[float, ...] = ()
    tempo: float | None = None
    beats_per_bar: int | None = None
    key: str | None = None
    loudness: float | None = None
    vocal_intervals: tuple[tuple[float, float], ...] = ()
