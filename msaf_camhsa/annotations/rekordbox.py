"""Reads one track of a rekordbox collection: its cues as sections, its beat grid and its key."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..errors import MAX_DURATION_SECONDS
from .beats import add_beats
from .captions import parse_caption
from .decoder_delay import measure_rekordbox_delay
from .json_rows import JsonObject, parse_positive_number
from .keys import parse_key
from .labels import normalize_label
from .rows import ROUNDING_TOLERANCE, ContentError, Contents, ReadRequest, Row
from .tracks import select_track

# Starts the XML comment in which our export lists every section, since only some sections have cues.
SECTIONS_COMMENT_PREFIX = "msaf-camhsa "
FIRST_DOWNBEAT_CUE_NAME = "First downbeat"  # our one cue that does not start a section
_MAX_BPM = 1000


def parse_xml(text: str) -> Element:
    """Parse XML, keeping its comments."""
    return ElementTree.fromstring(text, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True)))


def get_cues(track: Element) -> list[tuple[float, str]]:
    """Return the (start, name) of each memory cue and hot cue, in order. At one time, the first named cue is used."""
    marks = [mark for mark in track.findall("POSITION_MARK") if mark.get("Type", "0") == "0"]
    marks.sort(key=lambda mark: (float(mark.attrib["Start"]), mark.get("Num", "-1") != "-1"))
    cues: list[tuple[float, str]] = []
    for mark in marks:
        start = float(mark.attrib["Start"])
        name = mark.get("Name", "")
        if cues and start - cues[-1][0] <= ROUNDING_TOLERANCE:
            cues[-1] = (cues[-1][0], cues[-1][1] or name)
        else:
            cues.append((start, name))
    return cues


def _get_location(track: Element) -> str:
    """Return the track's path, without the slash before a Windows drive."""
    return re.sub(r"^file://(?:localhost)?(?:/(?=[A-Za-z]:))?", "", unquote(track.get("Location", "")))


def _read_beat_grid(track: Element, duration: float) -> tuple[list[float], list[float]]:
    """Return the beats and the downbeats. Each TEMPO element starts even beats that last until the next element."""
    tempos = sorted(track.findall("TEMPO"), key=lambda tempo: float(tempo.attrib["Inizio"]))
    starts = [min(max(float(tempo.attrib["Inizio"]), 0), MAX_DURATION_SECONDS) for tempo in tempos]
    ends = [*starts[1:], min(duration, MAX_DURATION_SECONDS)]
    beats, downbeats = [], []
    for tempo, start, end in zip(tempos, starts, ends, strict=False):
        period = 60 / min(float(tempo.attrib["Bpm"]), _MAX_BPM)
        beats_per_bar = int(tempo.get("Metro", "4/4").partition("/")[0])
        first_downbeat_index = (1 - int(tempo.get("Battito", "1"))) % beats_per_bar
        times = [start + index * period for index in range(max(round((end - start) / period), 1))]
        beats += times
        downbeats += times[first_downbeat_index::beats_per_bar]
    return beats, downbeats


def _read_sections_comment(track: Element) -> JsonObject | None:
    """Return what our export stored in a comment, unless the cues have been edited since."""
    for comment in track:
        if comment.text and comment.text.startswith(SECTIONS_COMMENT_PREFIX):
            stored = json.loads(comment.text.removeprefix(SECTIONS_COMMENT_PREFIX))
            if [tuple(cue) for cue in stored["cues"]] == get_cues(track):
                return stored
    return None


def read_rekordbox(text: str, request: ReadRequest) -> Contents:
    """Read the requested track. Times are corrected for rekordbox's decoder delay if the audio is available."""
    try:
        tracks = parse_xml(text.lstrip()).findall("COLLECTION/TRACK")
    except ElementTree.ParseError as error:
        raise ContentError(f"is not readable XML: {error}") from error
    track = select_track([(_get_location(track), track) for track in tracks], request)

    location = _get_location(track)
    is_local_file = not location.startswith(("//", "\\\\")) and os.path.isfile(location)
    audio = Path(location) if is_local_file and not request.audio else request.audio
    is_available = isinstance(audio, bytes) or (audio and audio.is_file())
    stored = _read_sections_comment(track) or {}
    delay = measure_rekordbox_delay(audio) if audio and is_available else stored.get("delay", 0.0)
    if not is_available and not stored and location.lower().endswith((".mp3", ".m4a", ".mp4")):
        request.report(f"{location} is not available, so the times include rekordbox's decoder delay")

    sections = stored.get("sections") or [
        (max(start - delay, 0.0), name) for start, name in get_cues(track) if name != FIRST_DOWNBEAT_CUE_NAME
    ]
    rows = [
        Row(start, start, *parse_caption(normalize_label(caption)), location=f"cue {number}", can_mark_end=False)
        for number, (start, caption) in enumerate(sections, 1)
    ]
    duration = parse_positive_number(stored.get("duration", track.get("TotalTime") or None), "TotalTime")
    tonality = track.get("Tonality", "")
    contents = Contents(
        {"sections": rows},
        duration,
        tempo=parse_positive_number(track.get("AverageBpm") or None, "AverageBpm"),
        key=parse_key(stored.get("keys", {}).get(tonality, tonality)),
    )
    beats, downbeats = (
        [max(time - delay, 0.0) for time in times if time - delay > -ROUNDING_TOLERANCE]
        for times in _read_beat_grid(track, (duration or 0) + delay)
    )
    return add_beats(contents, beats, downbeats, request.report)
