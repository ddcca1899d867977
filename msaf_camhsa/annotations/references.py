"""Reads any label file, or any of our text exports, as levels of segments or as a `Structure`."""

import io
import os
import warnings
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ..errors import MAX_DURATION_SECONDS, InputError
from ..structure import Segment, Structure
from ..utils.files import PathLike, check_file
from .labels import UNLABELLED, parse_function
from .levels import build_level
from .readers import read_contents
from .rows import BOUNDARY_TOLERANCE, FUNCTION_LEVEL, ContentError, Contents, ReadRequest, Report

Levels = dict[str, tuple[Segment, ...]]
FileSource = PathLike | bytes | BinaryIO
_MAX_FILE_BYTES = 1 << 28  # an HTML player with two hours of audio is smaller
# The units other than seconds that whole numbers may have, by the divisor that converts them to seconds.
_UNIT_DIVISORS = {60: "hours and minutes for minutes and seconds", 100: "hundredths of a second", 1000: "milliseconds"}


def _get_source_name(source: FileSource) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return "the bytes"
    name = getattr(source, "name", None)
    return name if isinstance(name, str) and name else "the file"


def _resolve_source(source: FileSource, max_bytes: int = -1) -> Path | bytes:
    """Convert `source` to a path or to bytes. A binary file is read from its start, up to `max_bytes`."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, io.TextIOBase):
        raise InputError(f'{_get_source_name(source)}: is open as text; open it with mode "rb"')
    if not hasattr(source, "read"):
        raise InputError(f"expected a path, bytes or a binary file, not {type(source).__name__}")
    if hasattr(source, "seekable") and source.seekable():
        source.seek(0)
    return source.read(max_bytes)


def _read_bytes(source: Path | bytes) -> bytes:
    if isinstance(source, Path):
        check_file(source)
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    if not 0 < size <= _MAX_FILE_BYTES:
        raise ContentError(f"exceeds the limit of {_MAX_FILE_BYTES >> 20} MB" if size else "is empty")
    return source.read_bytes() if isinstance(source, Path) else source


def _convert_to_seconds(contents: Contents, duration: float | None, report: Report) -> Contents:
    """Check the times against the audio's `duration`. Whole numbers that fit it in another unit are converted."""
    rows = [row for level in contents.levels.values() for row in level]
    if not rows:
        raise ContentError("holds no segments")
    last_row = max(rows, key=lambda row: max(row.start, row.end))
    end = max(last_row.start, last_row.end)
    if duration is None:
        if end > MAX_DURATION_SECONDS:
            raise ContentError(
                f"{last_row.location} reaches {end:.9g} s, past the limit of {MAX_DURATION_SECONDS // 3600} hours; "
                "are its times in seconds?"
            )
        return contents
    if end <= 1.1 * duration + 2 and (end > duration / 30 or len(rows) < 3):
        return contents
    for divisor, unit in _UNIT_DIVISORS.items():
        resolution = 60 if divisor == 60 else 1
        is_whole = all(row.start % resolution == row.end % resolution == 0 for row in rows)
        if is_whole and not contents.beats and 0.85 < end / divisor / duration < 1.05:
            report(f"reaches {end:.9g} s and the audio lasts {duration:.1f} s, so its times are read as {unit}")
            levels = {
                name: [replace(row, start=row.start / divisor, end=row.end / divisor) for row in level]
                for name, level in contents.levels.items()
            }
            return replace(contents, levels=levels, duration=None)
    raise ContentError(
        f"{last_row.location} reaches {end:.9g} s, but the audio lasts {duration:.1f} s; "
        "is it this track's file, and are its times in seconds?"
    )


def _measure_duration(audio: Path | bytes) -> float:
    from ..audio.source import Audio

    return Audio(audio).measure()


def _read_file(
    file: FileSource, annotator: int, duration: float | None, report: Report, audio: FileSource | None = None
) -> tuple[Levels, Contents]:
    """Return the file's levels, and its contents with the best known duration. Errors name the file."""
    name = _get_source_name(file)
    try:
        source = _resolve_source(file, _MAX_FILE_BYTES + 1)
        audio_source = None if audio is None else _resolve_source(audio)
        request = ReadRequest(source if isinstance(source, Path) else None, audio_source, annotator, report)
        contents = read_contents(_read_bytes(source), request)
        if audio_source is None and not contents.duration:
            audio_source = contents.audio
        if duration is None and audio_source is not None:
            duration = _measure_duration(audio_source)
        contents = _convert_to_seconds(contents, duration, report)
        stated_duration = contents.duration if (contents.duration or 0) <= MAX_DURATION_SECONDS else None
        contents = replace(contents, duration=float(duration) if duration else stated_duration)
        levels = {
            level_name: segments
            for level_name, rows in contents.levels.items()
            if rows and (segments := build_level(rows, contents.duration, report))
        }
        if not levels:
            raise ContentError("holds no segments")
    except ContentError as error:
        raise InputError(f"{name}: {error}") from None
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        # JSON and XML may hold a value of any type in any field.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{name}: is not a readable {Path(name).suffix[1:].upper() or 'label'} file: {cause}"
        ) from error
    return levels, contents


def _read_annotation(path: Path, annotator: int, duration: float | None) -> tuple[Levels, Contents]:
    """Read a file for scoring or training, which know only `FUNCTIONS`: "Guitar solo" becomes instrumental."""
    levels, contents = _read_file(path, annotator, duration, report=lambda message: None)
    for name, level in levels.items():
        levels[name] = tuple(replace(segment, function=parse_function(segment.function or "")) for segment in level)
    return levels, contents


def read_levels(path: Path, annotator: int = 0, *, duration: float | None = None) -> Levels:
    """Read one annotator's levels by name, coarse first.

    `duration` is the audio's length in seconds. Times that do not fit it are refused, and an open last section
    ends there.
    """
    return _read_annotation(path, annotator, duration)[0]


def select_hierarchy(levels: Levels) -> list[tuple[Segment, ...]]:
    """Select the levels that form a hierarchy. SALAMI's function level only names the upper level."""
    return [segments for namespace, segments in levels.items() if namespace != FUNCTION_LEVEL] or list(levels.values())


def _assign_functions(level: tuple[Segment, ...], function_level: tuple[Segment, ...]) -> tuple[Segment, ...]:
    """Give each segment the function that `function_level` has at its midpoint."""
    boundaries = [segment.start for segment in function_level[1:]]
    return tuple(
        replace(segment, function=function_level[bisect_right(boundaries, (segment.start + segment.end) / 2)].function)
        for segment in level
    )


def _build_structure(levels: Levels, contents: Contents) -> Structure:
    sections, *finer_levels = select_hierarchy(levels)
    phrases = finer_levels[-1] if finer_levels else ()
    if function_level := levels.get(FUNCTION_LEVEL):
        sections = _assign_functions(sections, function_level)
        phrases = _assign_functions(phrases, function_level)
    return Structure(
        sections[-1].end,
        sections,
        phrases,
        beats=contents.beats,
        downbeats=contents.downbeats,
        tempo=contents.tempo,
        beats_per_bar=contents.beats_per_bar,
        key=contents.key,
        loudness=contents.loudness,
        vocal_intervals=contents.vocal_intervals,
    )


def read_reference(path: Path, annotator: int = 0, *, duration: float | None = None) -> Structure:
    """Read the coarsest and the finest level, with their times as annotated, and any beats. See `read_levels`."""
    return _build_structure(*_read_annotation(path, annotator, duration))


def _cover_duration(level: tuple[Segment, ...], duration: float, report: Report) -> tuple[Segment, ...]:
    """Pad or truncate a level so that it covers 0 to `duration`. An empty level stays empty."""
    segments = [segment for segment in level if segment.start < duration]
    if not segments:
        return (Segment(0.0, duration, UNLABELLED),) if level else ()
    start = segments[0].start
    end = level[-1].end
    if start > BOUNDARY_TOLERANCE:
        report(f"there is a gap from 0 s to {start:g} s; it is left unlabelled")
        segments.insert(0, Segment(0.0, start, UNLABELLED))
    if end < duration - BOUNDARY_TOLERANCE:
        report(f"there is a gap from {end:g} s to the end at {duration:g} s; it is left unlabelled")
        segments.append(Segment(end, duration, UNLABELLED))
    if end > duration + BOUNDARY_TOLERANCE:
        report(f"it runs to {end:g} s, and is truncated where the audio ends, at {duration:g} s")
    segments[0] = replace(segments[0], start=0.0)
    segments[-1] = replace(segments[-1], end=duration)
    return tuple(segments)


def load(
    path: FileSource,
    *,
    audio: FileSource | None = None,
    duration: float | None = None,
    annotator: int = 0,
    report: Report = warnings.warn,
) -> Structure:
    """Read a structure from one of our text formats, from a label file, or from All-In-One's JSON.

    Labels are kept as they are written. A gap becomes the segment "(unlabelled)", and an overlap is cut where
    the next segment starts.

    Args:
        path: The file's path, its bytes, or a binary file. The format is detected from the contents.
        audio: The track that it describes, in one of the same forms. It gives `duration`, and its path selects the
            track in a file that has several.
        duration: The track's length in seconds. The times are checked against it, and an open last section
            ends there. By default it is the audio's length, or else what the file states.
        annotator: The index of the annotator to read from a JAMS file, from 0.
        report: Is called with one line for each gap, overlap, ignored note and change of unit.

    Returns:
        A structure that covers 0 to its duration. `phrases` is empty if the file has one level.

    Raises:
        InputError: The file cannot be read, is ambiguous or does not fit the audio. The message gives the line.

    Example:
        >>> structure = load("song.lab", audio="song.mp3")  # doctest: +SKIP
        >>> [section.label for section in structure.sections]  # doctest: +SKIP
        ['Intro', 'Verse 1', 'Chorus']
    """
    if duration is not None and not 0 < duration <= MAX_DURATION_SECONDS:
        raise InputError(f"duration must be between 0 and {MAX_DURATION_SECONDS} seconds, not {duration}")
    messages: list[str] = []
    levels, contents = _read_file(path, annotator, duration, messages.append, audio)
    structure = _build_structure(levels, contents)
    track_duration = contents.duration or structure.duration
    if duration is None and audio is None and structure.duration > track_duration + BOUNDARY_TOLERANCE:
        track_duration = structure.duration  # the duration that the file states is out of date
    sections, phrases = (_cover_duration(level, track_duration, messages.append) for level in structure.levels.values())
    beats, downbeats = (
        times[: bisect_right(times, track_duration + BOUNDARY_TOLERANCE)]
        for times in (structure.beats, structure.downbeats)
    )
    if len(beats) < len(structure.beats):
        messages.append(
            f"{len(structure.beats) - len(beats)} beat(s) after the end at {track_duration:g} s are ignored"
        )
    for message in dict.fromkeys(messages):
        report(f"{_get_source_name(path)}: {message}")
    return replace(
        structure, duration=track_duration, sections=sections, phrases=phrases, beats=beats, downbeats=downbeats
    )
