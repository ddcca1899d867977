"""Formats a structure as JSON, JSON Lines, a label file, CSV, a cue sheet or FFmpeg chapters."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from ..annotations.captions import encode_caption
from ..annotations.labels import parse_function
from ..annotations.times import CUE_FRAMES_PER_SECOND
from ..errors import InputError
from ..structure import Segment, Structure
from ..utils.text import format_csv, to_single_line
from .jams import JsonObject

_MAX_CUE_TRACKS = 99
_CUE_FILE_TYPES = {".mp3": "MP3", ".aif": "AIFF", ".aiff": "AIFF"}
_CSV_COLUMNS = (
    "file", "level", "start", "end", "label", "function", "confidence", "vocals", "bars", "tempo",
    "key", "loudness", "track_key", "track_loudness",
)  # fmt: skip


def get_displayed_function(segment: Segment) -> str:
    """Return the function, or "" if the label already names it, as "Verse 2" and "Refrain" do."""
    return "" if segment.function in (None, segment.label, parse_function(segment.label)) else str(segment.function)


def format_caption(segment: Segment) -> str:
    """Format the label and the function for display, as in "B chorus". `encode_caption` is the reversible form."""
    return to_single_line(f"{segment.label} {get_displayed_function(segment)}").strip()


def _build_json_document(structure: Structure) -> JsonObject:
    preview_start, preview_end = structure.preview()
    document: JsonObject = {
        "duration": structure.duration,
        "tempo": structure.tempo,
        "beats_per_bar": structure.beats_per_bar,
        "key": structure.key,
        "loudness": structure.loudness,
        "preview": {"start": preview_start, "end": preview_end},
        "sections": [asdict(section) for section in structure.sections],
        "phrases": [asdict(phrase) for phrase in structure.phrases],
        "beats": structure.beats,
        "downbeats": structure.downbeats,
        "vocal_intervals": structure.vocal_intervals,
    }
    if structure.provenance:
        document["provenance"] = structure.provenance
    return document


def to_json(structure: Structure, audio: Path | None) -> str:
    """Format the document that `structure.schema.json` describes."""
    return json.dumps(_build_json_document(structure), indent=2) + "\n"


def to_jsonl(structure: Structure, audio: Path | None) -> str:
    """Format the JSON document on one line, with `audio` in the field `file`."""
    document = {"file": str(audio) if audio else None} | _build_json_document(structure)
    return json.dumps(document, separators=(",", ":")) + "\n"


def to_lab(structure: Structure, audio: Path | None) -> str:
    """Format each section as its start, end and caption, separated by tabs."""
    return "".join(
        f"{section.start:.6f}\t{section.end:.6f}\t{encode_caption(section)}\n" for section in structure.sections
    )


def to_csv(structure: Structure, audio: Path | None) -> str:
    """Format one row per segment of both levels."""
    track_fields = {
        "file": str(audio or ""),
        "tempo": structure.tempo,
        "track_key": structure.key,
        "track_loudness": structure.loudness,
    }
    rows = []
    for level_name, level in structure.levels.items():
        for segment in level:
            fields = track_fields | asdict(segment) | {"level": level_name, "bars": structure.bars(segment)}
            rows.append([fields[column] for column in _CSV_COLUMNS])
    return format_csv([_CSV_COLUMNS, *rows])


def _to_cue_text(text: str) -> str:
    """Replace double quotes and control characters, for which cue sheets have no escapes."""
    return to_single_line(text).replace('"', "'")


def to_cue(structure: Structure, audio: Path | None) -> str:
    """Format one cue sheet track per section. `audio` is written as given."""
    if audio is None:
        raise InputError("a cue sheet needs the audio file's name")
    if _to_cue_text(str(audio)) != str(audio):
        raise InputError(
            f"{audio}: a cue sheet cannot name a path with a double quote, a control character "
            "or bytes that are not UTF-8; rename the file"
        )
    if len(structure.sections) > _MAX_CUE_TRACKS:
        raise InputError(f"{audio}: has {len(structure.sections)} sections, and a cue sheet holds {_MAX_CUE_TRACKS}")
    lines = [
        f"REM DURATION {structure.duration:.6f}",
        f'TITLE "{audio.stem}"',
        f'FILE "{audio}" {_CUE_FILE_TYPES.get(audio.suffix.lower(), "WAVE")}',
    ]
    for track_number, section in enumerate(structure.sections, 1):
        caption = encode_caption(section)
        title = _to_cue_text(caption)
        lines += [f"  TRACK {track_number:02} AUDIO", f'    TITLE "{title}"']
        if title != caption:
            lines.append(f"    REM CAPTION {caption}")
        seconds, frames = divmod(round(section.start * CUE_FRAMES_PER_SECOND), CUE_FRAMES_PER_SECOND)
        lines.append(f"    INDEX 01 {seconds // 60:02}:{seconds % 60:02}:{frames:02}")
    return "\n".join(lines) + "\n"


def to_chapters(structure: Structure, audio: Path | None) -> str:
    """Format an FFmpeg metadata file with one chapter per section."""
    lines = [";FFMETADATA1"]
    for section in structure.sections:
        title = re.sub(r"[=;#\\]", r"\\\g<0>", encode_caption(section))
        if title.endswith("\\"):  # FFmpeg appends the next line even after an escaped backslash
            title += " "
        start_ms = round(1000 * section.start)
        end_ms = round(1000 * section.end)
        lines += ["[CHAPTER]", "TIMEBASE=1/1000", f"START={start_ms}", f"END={end_ms}", f"title={title}"]
    return "\n".join(lines) + "\n"
