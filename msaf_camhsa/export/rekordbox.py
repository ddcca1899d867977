"""Writes a rekordbox collection. Each track's entry is XML text, so that entries can be stored and joined later."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..annotations.captions import encode_caption
from ..annotations.decoder_delay import measure_rekordbox_delay
from ..annotations.rekordbox import SECTIONS_COMMENT_PREFIX, get_cues, parse_xml
from ..errors import InputError
from ..structure import Structure
from ..utils.files import PathLike
from ..utils.text import to_single_line
from .cues import rank_cues
from .headers import read_tags
from .keys import to_rekordbox_tonality
from .manifest import get_package_version
from .tempo_map import TempoSpan, build_tempo_map

_MAX_MEMORY_CUES = 10
_MAX_HOT_CUES = 8
# A synchronized deck follows every tempo change, so the tolerance is wide and the changes are few.
_GRID_TOLERANCE_SECONDS = 0.015
_MAX_DRIFT_SECONDS = 0.01  # of a tempo rounded to two decimals, before another TEMPO element resets the grid
_OPENING_BEATS = 8
_MIN_STEADY_BEATS = 16
_OPENING_TEMPO_TOLERANCE = 0.005


def _build_element(tag: str, **attributes: object) -> Element:
    return Element(tag, {name: to_single_line(str(value)) for name, value in attributes.items() if value is not None})


def format_location(path: PathLike) -> str:
    """Format `path` as rekordbox's file URI, which has the host localhost even for a network path."""
    uri = Path(os.path.abspath(path)).as_uri()
    return "file://localhost" + uri.removeprefix("file://" if uri.startswith("file:///") else "file:")


def _extend_to_start(spans: list[TempoSpan], end_time: float) -> list[TempoSpan]:
    """Extend the grid back to within a beat of 0, since a track has no grid before its first TEMPO element.

    The first few beats are often imprecise. If their tempo deviates from that of the longest span that starts among
    them, that span is extended instead.
    """
    end_times = [*(span.time for span in spans[1:]), end_time]
    candidates = [index for index, span in enumerate(spans) if span.position <= _OPENING_BEATS and not span.is_pause]
    index = max(candidates, key=lambda index: end_times[index] - spans[index].time, default=0)
    is_steady = end_times[index] - spans[index].time >= _MIN_STEADY_BEATS * spans[index].period
    if not is_steady or math.isclose(spans[0].period, spans[index].period, rel_tol=_OPENING_TEMPO_TOLERANCE):
        index = min(candidates, default=0)
    span = spans[index]
    beat_count = math.floor(span.time / span.period + 1e-9)
    time = max(span.time - beat_count * span.period, 0.0)
    beat_position = (span.beat_position - 1 - beat_count) % span.beats_per_bar + 1
    return [replace(span, time=time, beat_position=beat_position, is_pause=False), *spans[index + 1 :]]


def _build_beat_grid(structure: Structure, delay: float) -> list[Element]:
    spans = build_tempo_map(structure, tolerance=_GRID_TOLERANCE_SECONDS)
    if not spans:
        return []
    last_beat = max(structure.beats) + delay
    spans = _extend_to_start([replace(span, time=span.time + delay) for span in spans], last_beat)
    elements = []
    for span, end_time in zip(spans, [*(span.time for span in spans[1:]), last_beat], strict=True):
        if span.is_pause:
            continue
        bpm = max(round(60 / span.period, 2), 0.01)
        beat_count = max(round((end_time - span.time) / span.period), 1)
        drift_per_beat = max(abs(60 / bpm - span.period), 1e-12)
        beats_per_element = max(int(_MAX_DRIFT_SECONDS / drift_per_beat), 1)
        for beat_index in range(0, beat_count, beats_per_element):
            element = _build_element(
                "TEMPO",
                Inizio=f"{span.time + beat_index * span.period:.3f}",
                Bpm=f"{bpm:.2f}",
                Metro=f"{span.beats_per_bar}/4",
                Battito=(span.beat_position - 1 + beat_index) % span.beats_per_bar + 1,
            )
            elements.append(element)
    return elements


def _build_position_marks(structure: Structure, colors: Sequence[str], delay: float) -> list[Element]:
    """Build the highest-ranked cues as memory cues, and as hot cues in their section's color, in order of time."""
    cues = rank_cues(structure)
    hot_cues = sorted(cues[:_MAX_HOT_CUES])
    elements = []
    for cue in sorted(cues[:_MAX_MEMORY_CUES]):
        attributes = {"Name": cue.name, "Type": 0, "Start": f"{cue.time + delay:.3f}"}
        elements.append(_build_element("POSITION_MARK", **attributes, Num=-1))
        if cue in hot_cues:
            red, green, blue = bytes.fromhex(colors[cue.section_index].removeprefix("#"))
            number = hot_cues.index(cue)
            elements.append(_build_element("POSITION_MARK", **attributes, Num=number, Red=red, Green=green, Blue=blue))
    return elements


def _build_sections_comment(structure: Structure, track: Element, delay: float) -> Element:
    """Store what the elements cannot hold in a comment, which rekordbox ignores and `load` reads."""
    stored = {
        "duration": structure.duration,
        "delay": delay,
        "keys": {track.get("Tonality"): structure.key} if structure.key else {},
        "sections": [(section.start, encode_caption(section)) for section in structure.sections],
        "cues": get_cues(track),
    }
    text = json.dumps(stored).replace("--", r"\u002d\u002d")  # XML forbids two hyphens in a comment
    return ElementTree.Comment(SECTIONS_COMMENT_PREFIX + text)  # type: ignore[return-value]


def format_rekordbox_track(structure: Structure, audio: Path | None, colors: Sequence[str]) -> str:
    """Format a TRACK element without a TrackID. `colors` has each section's color as #rrggbb."""
    if audio is None:
        raise InputError("a rekordbox collection needs the audio file")
    tags = read_tags(audio)
    track = _build_element(
        "TRACK",
        Name=tags.get("title") or audio.stem,
        Artist=tags.get("artist"),
        Album=tags.get("album"),
        Genre=tags.get("genre"),
        Kind=f"{audio.suffix[1:].upper()} File",
        Size=audio.stat().st_size,
        TotalTime=round(structure.duration),
        AverageBpm=f"{structure.tempo:.2f}" if structure.tempo else None,
        Tonality=to_rekordbox_tonality(structure.key) if structure.key else None,
        Location=format_location(audio),
    )
    delay = measure_rekordbox_delay(audio)
    track.extend(_build_beat_grid(structure, delay))
    track.extend(_build_position_marks(structure, colors, delay))
    track.append(_build_sections_comment(structure, track, delay))
    return ElementTree.tostring(track, encoding="unicode")


def format_rekordbox_collection(entries: Sequence[str]) -> str:
    """Join the entries into a collection, with one playlist that has all of its tracks."""
    collection = _build_element("COLLECTION", Entries=len(entries))
    playlist = _build_element("NODE", Type=1, Name="msaf-camhsa", KeyType=0, Entries=len(entries))
    for track_id, entry in enumerate(entries, 1):
        # Entries that version 0.1.0 stored lack the start of the tag.
        track = parse_xml(entry if entry.startswith("<") else f"<TRACK{entry}")
        track.attrib = {"TrackID": str(track_id)} | track.attrib
        collection.append(track)
        playlist.append(_build_element("TRACK", Key=track_id))
    root = _build_element("DJ_PLAYLISTS", Version="1.0.0")
    root.append(_build_element("PRODUCT", Name="msaf-camhsa", Version=get_package_version(), Company=""))
    root.append(collection)
    playlists = ElementTree.SubElement(root, "PLAYLISTS")
    ElementTree.SubElement(playlists, "NODE", Type="0", Name="ROOT", Count="1").append(playlist)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
