"""Reads JSON and JSON Lines: our own exports, JAMS, All-In-One's results, and plain lists of segments."""

import json
import re
from typing import Any

from .beats import add_beats
from .jams_files import read_jams
from .json_rows import (
    get_optional_number,
    mark_silences,
    parse_beats_per_bar,
    parse_number,
    parse_positive_number,
    parse_rows,
)
from .keys import parse_key
from .rows import ContentError, Contents, ReadRequest
from .tracks import select_track


def _parse_documents(text: str) -> Any:
    """Parse JSON, or JSON Lines as a list."""
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return json.loads(text)


def _parse_vocal_intervals(entries: Any) -> tuple[tuple[float, float], ...]:
    if not isinstance(entries, list) or not all(isinstance(entry, list) and len(entry) == 2 for entry in entries):
        raise ContentError("has vocal_intervals that are not pairs of a start and an end")
    times = [parse_number(time, "a vocal interval's time") for entry in entries for time in entry]
    if times != sorted(times):
        raise ContentError("has vocal_intervals that overlap or are out of order")
    return tuple(zip(times[::2], times[1::2], strict=True))


def check_single_annotator(request: ReadRequest) -> None:
    """Reject a request for any annotator but the first, in a format that has only one."""
    if request.annotator:
        raise ContentError(f"has one annotator, so none with the id {request.annotator}")


def read_json(text: str, request: ReadRequest) -> Contents:
    """Read one track from any of the supported kinds of JSON."""
    document = _parse_documents(text)
    if isinstance(document, list) and not any(isinstance(entry, dict) and "sections" in entry for entry in document):
        document = {"sections": document}
    elif isinstance(document, list) or "file" in document:
        entries = document if isinstance(document, list) else [document]
        document = select_track([(str(entry.get("file")), entry) for entry in entries], request)
    if "annotations" in document:
        return read_jams(document, request)
    check_single_annotator(request)
    if "sections" in document:
        levels = {name: parse_rows(name, document.get(name) or ()) for name in ("sections", "phrases")}
    elif "segments" in document:  # All-In-One calls the silences at both ends "start" and "end"
        levels = {"sections": parse_rows("segments", mark_silences(document["segments"], "label", ("start", "end")))}
    elif "chapters" in document:
        levels = {"sections": parse_rows("chapters", document["chapters"])}
    else:
        raise ContentError("is JSON without sections, segments, chapters or annotations")
    contents = Contents(
        levels,
        parse_positive_number(document.get("duration"), "the duration"),
        tempo=parse_positive_number(document.get("tempo", document.get("bpm")), "the tempo"),
        beats_per_bar=parse_beats_per_bar(document),
        key=parse_key(str(document.get("key"))),
        loudness=get_optional_number(document.get("loudness")),
        vocal_intervals=_parse_vocal_intervals(document.get("vocal_intervals") or []),
    )
    beats = [parse_number(time, "a beat") for time in document.get("beats") or ()]
    downbeats = [parse_number(time, "a downbeat") for time in document.get("downbeats") or ()]
    return add_beats(contents, beats, downbeats, request.report)
