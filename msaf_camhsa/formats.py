"""The registry of output formats."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .display.colors import get_segment_colors
from .errors import InputError
from .export import documents, library
from .export.jams import to_jams
from .structure import Structure
from .utils.files import PathLike, check_file, check_is_not_input, write_atomically
from .utils.text import CSV_ENCODING

TextFormat = Literal["json", "jsonl", "jams", "lab", "txt", "csv", "cue", "chapters", "html", "rekordbox", "library"]


@dataclass(frozen=True)
class Collection:
    """A format that has one file for many tracks.

    Attributes:
        file_name: The file's name in the output directory.
        entry: Formats one track, given its structure and its audio file.
        joined: Formats the file, given the entries.
    """

    file_name: str
    entry: Callable[[Structure, Path | None], str]
    joined: Callable[[Sequence[str]], str]

    def format_single_track(self, structure: Structure, audio: Path | None) -> str:
        """Format a collection that holds one track."""
        return self.joined([self.entry(structure, audio)])


def _to_html(structure: Structure, audio: Path | None) -> str:
    from .display.player.page import to_html

    return to_html(structure, audio)


def _to_figure(output_format: str, structure: Structure, audio: Path | None) -> bytes:
    from .annotations.datasets import find_track_reference
    from .annotations.references import read_reference
    from .display.figure import render_figure

    reference_path = find_track_reference(audio) if audio else None
    reference = read_reference(reference_path, duration=structure.duration) if reference_path else None
    return render_figure(structure, output_format, title=audio.name if audio else "", reference=reference)


def _format_rekordbox_entry(structure: Structure, audio: Path | None) -> str:
    from .export.rekordbox import format_rekordbox_track  # every command loads this module, and few need XML

    return format_rekordbox_track(structure, audio, get_segment_colors(structure.sections))


def _format_rekordbox_collection(entries: Sequence[str]) -> str:
    from .export.rekordbox import format_rekordbox_collection

    return format_rekordbox_collection(entries)


def _to_midi(structure: Structure, audio: Path | None) -> bytes:
    from .export.midi import to_midi

    return to_midi(structure, audio)


COLLECTIONS = {
    "rekordbox": Collection("rekordbox.xml", _format_rekordbox_entry, _format_rekordbox_collection),
    "library": Collection("library.csv", library.format_library_row, library.format_library_table),
}
FIGURE_FORMATS = ("png", "svg", "pdf")
TEXT_FORMATS: dict[str, Callable[[Structure, Path | None], str]] = {
    "json": documents.to_json,
    "jsonl": documents.to_jsonl,
    "jams": to_jams,
    "lab": documents.to_lab,
    "txt": documents.to_lab,  # Audacity's label import lists only this suffix
    "csv": documents.to_csv,
    "cue": documents.to_cue,
    "chapters": documents.to_chapters,
    "html": _to_html,
    **{name: collection.format_single_track for name, collection in COLLECTIONS.items()},
}
_BINARY_FORMATS: dict[str, Callable[[Structure, Path | None], bytes]] = {
    "mid": _to_midi,
    **{name: functools.partial(_to_figure, name) for name in FIGURE_FORMATS},
}
FORMATS = (*TEXT_FORMATS, *_BINARY_FORMATS)


def _to_audio_path(audio: PathLike | None) -> Path | None:
    if not isinstance(audio, str | os.PathLike | None):
        raise InputError(f"audio must be the track's path, not {type(audio).__name__}; write the track to a file first")
    return Path(audio) if audio else None


def dumps(structure: Structure, format: TextFormat, *, audio: PathLike | None = None) -> str:
    """Format a structure as text.

    Args:
        structure: The structure to export.
        format: json, jsonl, jams, lab, txt, csv, cue, chapters, html, rekordbox or library.
        audio: The track's path. cue, html and rekordbox need it, and other formats take a name or tags from it.

    Raises:
        InputError: If `format` is unknown, or needs `audio` and that is None.

    Example:
        >>> from msaf_camhsa import Segment
        >>> dumps(Structure(8.0, (Segment(0.0, 8.0, "A", "verse"),), ()), "lab").split()
        ['0.000000', '8.000000', 'A', 'verse']
    """
    if format not in TEXT_FORMATS:
        raise InputError(f"unknown text format {format!r}; choose from {', '.join(TEXT_FORMATS)}")
    return TEXT_FORMATS[format](structure, _to_audio_path(audio))


def encode_file_text(text: str, output_format: str) -> bytes:
    """Encode the text of a file as UTF-8. The CSV formats get the byte-order mark that Excel needs."""
    return text.encode(CSV_ENCODING if output_format in ("csv", "library") else "utf-8", errors="replace")


def _get_relative_audio_path(audio: Path, directory: Path) -> Path:
    """Return the path of `audio` from `directory`. Links are resolved, since ".." leaves a link's target."""
    audio = audio.parent.resolve() / audio.name
    try:
        return Path(os.path.relpath(audio, directory.resolve()))
    except ValueError:  # on another Windows drive
        return audio


def render_file_contents(structure: Structure, output_format: str, audio: Path | None, directory: Path) -> bytes:
    """Render the bytes of a file in any format, to be written in `directory`."""
    if output_format in _BINARY_FORMATS:
        return _BINARY_FORMATS[output_format](structure, audio)
    if audio and output_format == "cue":  # players resolve the audio path against the cue sheet's directory
        check_file(audio)
        audio = _get_relative_audio_path(audio, directory)
    return encode_file_text(TEXT_FORMATS[output_format](structure, audio), output_format)


def save(structure: Structure, path: PathLike, *, audio: PathLike | None = None) -> None:
    """Write a structure to a file, which is replaced if it exists.

    Args:
        structure: The structure to export.
        path: Its suffix names the format: one that `dumps` takes, or mid, png, svg or pdf. xml means rekordbox.
        audio: The track's path, as for `dumps`.

    Raises:
        InputError: If the suffix is unknown, the format needs `audio` and that is None, or `path` is the track.
    """
    suffix = Path(path).suffix.lower().removeprefix(".")
    output_format = "rekordbox" if suffix == "xml" else suffix
    if output_format not in FORMATS:
        raise InputError(f"{path}: the suffix must be one of {', '.join(FORMATS)}")
    audio_path = _to_audio_path(audio)
    if audio_path:
        check_is_not_input(path, audio_path)
    contents = render_file_contents(structure, output_format, audio_path, Path(path).parent)
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(contents)
