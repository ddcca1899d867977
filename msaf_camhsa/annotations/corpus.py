"""The training corpus: one directory per collection, each with an index, annotations, and MIDI files or chroma."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import MissingFileError
from ..structure import Segment, Structure
from .labels import fit_to_duration

_CHROMA_SCALE = 32  # chroma is stored as uint8, multiplied by this factor


@dataclass(frozen=True)
class CorpusTrack:
    """One row of a collection's `index.csv`.

    Attributes:
        directory: The collection's directory.
        id: The stem of the track's files.
        split: "train", "valid" or "test".
        duration: The track's duration in seconds.
    """

    directory: Path
    id: str
    split: str
    duration: float

    @property
    def collection(self) -> str:
        """The collection's name."""
        return self.directory.name

    @property
    def midi_path(self) -> Path:
        """The path of the track's MIDI file, which may not exist."""
        return self.directory / "midi" / f"{self.id}.mid"

    def read_table(self, table_name: str) -> list[list[str]]:
        """Read the rows of `<table_name>/<id>.tsv`, such as "sections" or "beats". A missing file has no rows."""
        path = self.directory / table_name / f"{self.id}.tsv"
        if not path.exists():
            return []
        return [line.split("\t") for line in path.read_text("utf-8").splitlines()]

    def read_reference(self) -> Structure:
        """Read the annotated sections and phrases, fitted to `duration`."""
        return Structure(self.duration, self._read_level("sections"), self._read_level("phrases"))

    def load_chroma(self) -> np.ndarray:
        """Load the recording's NNLS chroma, with shape (frames, 24)."""
        return np.load(self.directory / "chroma" / f"{self.id}.npy").astype(np.float32) / _CHROMA_SCALE

    def _read_level(self, level_name: str) -> tuple[Segment, ...]:
        segments = []
        for start, end, label, *optional_cells in self.read_table(level_name):
            function = optional_cells[0] if optional_cells else ""
            if float(end) > float(start):
                segments.append(Segment(float(start), float(end), label, function or None))
        return fit_to_duration(tuple(segments), self.duration)


def read_tracks(corpus: Path, collection: str, split: str) -> list[CorpusTrack]:
    """Read the tracks of `collection` that belong to `split`: "train", "valid" or "test"."""
    index_path = corpus / collection / "index.csv"
    if not index_path.is_file():
        raise MissingFileError(f"{index_path}: no such file")
    with index_path.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    return [CorpusTrack(index_path.parent, row["id"], split, float(row["duration"])) for row in rows]


def _read_audio_reference(track: CorpusTrack) -> Structure:
    if rows := track.read_table("sections"):
        return replace(track, duration=float(rows[-1][1])).read_reference()
    sections = [Segment(float(start), float(end), role) for start, end, role in track.read_table("roles")]
    if not sections:
        sections = [Segment(float(start), float(end), "chorus") for start, end in track.read_table("highlights")]
    beat_rows = track.read_table("beats") or track.read_table("madmom-beats")
    beats = tuple(float(time) for time, _ in beat_rows)
    downbeats = tuple(float(time) for time, beat_position in beat_rows if beat_position == "1")
    return Structure(sections[-1].end, tuple(sections), (), beats=beats, downbeats=downbeats)


def read_audio_references(directory: Path) -> dict[Path, Structure]:
    """Map each audio file of the collection "bands", "songs" or "dance" to its reference.

    Roles and highlights become sections that have gaps, which `evaluation.roles` scores against.
    """
    return {
        audio_path: _read_audio_reference(CorpusTrack(directory, audio_path.stem, "valid", 0.0))
        for audio_path in sorted(directory.glob("audio/*"))
    }
