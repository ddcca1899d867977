"""Reads cue sheets, FFmpeg chapters and our HTML player."""

import html
import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from .captions import parse_caption
from .json_files import read_json
from .labels import normalize_label
from .rows import ContentError, Contents, ReadRequest, Row
from .times import CUE_FRAMES_PER_SECOND

MISSING_EDITS_MESSAGE = (
    "holds the structure as it was exported, without any edits made in the page, which stay in the browser. "
    "To use them, open the page, download the JSON and read that file instead"
)
# A segment in a player of version 0.1.0. Its title ends with the function and the confidence.
_PLAYER_BUTTON = re.compile(
    r'<button data-start="([^"]*)" data-end="([^"]*)" data-label="([^"]*)" title="[^"]*? (\S*) (?:(\d+)%)?"'
)


@dataclass
class _CueTrack:
    """A TRACK of a cue sheet. `caption` is the exact text of a title in which we replaced double quotes."""

    line_number: int
    start: float | None = None
    title: str = ""
    caption: str = ""

    def to_row(self) -> Row:
        if self.start is None:
            raise ContentError(f"line {self.line_number} starts a track that has no INDEX 01")
        is_title_unedited = self.caption.replace('"', "'") == self.title
        label, function = parse_caption(normalize_label(self.caption if is_title_unedited else self.title))
        return Row(self.start, self.start, label, function, location=f"line {self.line_number}", can_mark_end=False)


def _parse_cue_time(text: str, line_number: int) -> float:
    match = re.fullmatch(r"(\d+):([0-5]?\d):([0-7]?\d)", text)
    if not match:
        raise ContentError(f"line {line_number} has a time that cannot be read: {text!r:.40}; write mm:ss:ff")
    minutes, seconds, frames = map(int, match.groups())
    return 60 * minutes + seconds + frames / CUE_FRAMES_PER_SECOND


def read_cue(text: str, request: ReadRequest) -> Contents:
    """Read one section per track of a cue sheet."""
    tracks: list[_CueTrack] = []
    file_names = []
    duration = None
    for line_number, line in enumerate(text.split("\n"), 1):
        match = re.match(r"\s*((?:REM\s+)?\S*)\s*(.*)", line.rstrip(), re.IGNORECASE)
        assert match
        argument = match[2]
        match match[1].upper().split():
            case ["FILE"]:
                file_names.append(argument.rpartition(" ")[0].strip('"'))
            case ["REM", "DURATION"] if re.fullmatch(r"\d+\.\d+", argument):
                duration = float(argument)
            case ["TRACK"]:
                tracks.append(_CueTrack(line_number))
            case ["TITLE"] if tracks:
                tracks[-1].title = argument.removeprefix('"').removesuffix('"')
            case ["REM", "CAPTION"] if tracks:
                tracks[-1].caption = argument
            case ["INDEX"] if tracks and (index := re.match(r"0*1\s+(.*)", argument)):
                if tracks[-1].start is not None:
                    raise ContentError(f"line {line_number} is a second INDEX 01 in one track")
                tracks[-1].start = _parse_cue_time(index[1], line_number)
                tracks[-1].line_number = line_number
    if len(file_names) > 1:
        raise ContentError(f"describes {len(file_names)} audio files, and a structure has one")
    audio = None
    if file_names and request.path:
        candidates = (request.path.parent / name for name in (file_names[0], PureWindowsPath(file_names[0]).name))
        audio = next(filter(os.path.isfile, candidates), None)
    return Contents({"sections": [track.to_row() for track in tracks]}, duration, audio)


def read_chapters(text: str, request: ReadRequest) -> Contents:
    """Read one section per chapter of an FFmpeg metadata file."""
    import av

    from ..audio.ffmpeg import open_container

    text = re.sub(r"(?m)^(\[\w+\])[ \t]+$", r"\1", text)  # FFmpeg ignores a section with trailing spaces
    try:
        with open_container(io.BytesIO(text.encode()), "ffmetadata") as container:
            chapters = container.chapters()
    except av.FFmpegError as error:
        raise ContentError(f"is not readable as FFmpeg metadata: {error.strerror}") from error
    rows = []
    for number, chapter in enumerate(chapters, 1):
        start, end = (float(time * (chapter["time_base"] or 0)) for time in (chapter["start"], chapter["end"]))
        title = next((value for name, value in chapter["metadata"].items() if name.lower() == "title"), "")
        label, function = parse_caption(normalize_label(title))
        rows.append(Row(start, max(start, end), label, function, location=f"chapter {number}", can_mark_end=False))
    return Contents({"sections": rows})


def _read_player_buttons(text: str, level_name: str) -> list[Row]:
    markup = text.partition(f'<div class="level {level_name}"')[2].partition("</div>")[0]
    rows = []
    for number, (start, end, label, function, percent) in enumerate(_PLAYER_BUTTON.findall(markup), 1):
        confidence = int(percent) / 100 if percent else None
        location = f"entry {number} of {level_name}"
        rows.append(
            Row(float(start), float(end), html.unescape(label), function or None, confidence, location=location)
        )
    return rows


def is_editable_player(path: Path) -> bool:
    """Return whether `path` is one of our HTML players that has an editor. Those of version 0.1.0 have none."""
    with suppress(OSError), path.open("rb") as file:  # the reader reports a file that cannot be read
        return bool(re.match(rb'(?is)\W*<(!doctype )?html.*<script[^>]{0,99} id="structure"', file.read(1 << 13)))
    return False


def read_player(text: str, request: ReadRequest) -> Contents:
    """Read the structure with which our HTML player was written."""
    if embedded := re.search(r'<script[^>]{0,99} id="structure"[^>]{0,99}>([^<]*)</script>', text):
        request.report(MISSING_EDITS_MESSAGE)
        return read_json(embedded[1], request)
    levels = {name: _read_player_buttons(text, name) for name in ("sections", "phrases")}
    if not levels["sections"]:
        raise ContentError("is a web page, but not one of our players")
    return Contents(levels)
