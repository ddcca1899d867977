"""Writes a table with one row per track. Each row is CSV text, so that rows can be stored and joined later."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from ..structure import Structure
from ..utils.text import format_csv
from .headers import read_tags
from .keys import to_camelot

_COLUMNS = (
    "file", "artist", "title", "duration", "tempo", "beats_per_bar", "form", "functions", "preview_start",
    "key", "camelot", "loudness",
)  # fmt: skip


def format_library_row(structure: Structure, audio: Path | None) -> str:
    """Format one track's row."""
    tags = read_tags(audio) if audio else {}
    music_sections = [section for section in structure.sections if section.is_music]
    preview_start, _ = structure.preview()
    row = (
        os.path.abspath(audio) if audio else "",
        tags.get("artist", ""),
        tags.get("title", ""),
        round(structure.duration, 3),
        round(structure.tempo, 2) if structure.tempo else None,
        structure.beats_per_bar,
        " ".join(section.label for section in music_sections),
        " ".join(section.function for section in music_sections if section.function),
        round(preview_start, 3),
        structure.key,
        to_camelot(structure.key) if structure.key else None,
        None if structure.loudness is None else round(structure.loudness, 1),
    )
    return format_csv([row])


def format_library_table(entries: Sequence[str]) -> str:
    """Join the rows under a header. Rows that an earlier version stored are padded with empty cells."""
    lines = [format_csv([_COLUMNS])]
    for entry in entries:
        missing_count = len(_COLUMNS) - len(next(csv.reader(io.StringIO(entry))))
        lines.append(entry.removesuffix("\r\n") + "," * missing_count + "\r\n")
    return "".join(lines)
