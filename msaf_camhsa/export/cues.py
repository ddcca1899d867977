"""Ranks a track's cue points by their usefulness to a DJ."""

import bisect
from enum import IntEnum
from typing import NamedTuple

from ..annotations.captions import encode_caption
from ..annotations.rekordbox import FIRST_DOWNBEAT_CUE_NAME
from ..structure import BEAT_TOLERANCE, DEFAULT_BEATS_PER_BAR, Segment, Structure


class _Priority(IntEnum):
    OUTRO = 1
    CHORUS = 2
    BREAKDOWN = 3
    CHANGE = 4
    REPEAT = 5


class Cue(NamedTuple):
    """A cue point: its time in seconds, its name, and the index of its section."""

    time: float
    name: str
    section_index: int


def _is_chorus(section: Segment) -> bool:
    """Return whether `section` is a chorus or a drop. The analysis gives drops the function chorus."""
    return section.function == "chorus" or (section.function or section.label).lower().startswith("drop")


def _get_priority(section: Segment, previous: Segment | None) -> _Priority:
    follows_chorus = previous is not None and _is_chorus(previous)
    if _is_chorus(section) and not follows_chorus:
        return _Priority.CHORUS
    if previous and (previous.function or previous.label) == (section.function or section.label):
        return _Priority.REPEAT if previous.label == section.label else _Priority.CHANGE
    if follows_chorus or section.function in ("bridge", "instrumental"):
        return _Priority.BREAKDOWN
    return _Priority.CHANGE


def _find_outro(sections: tuple[Segment, ...], music_indices: list[int]) -> int:
    """Return the index at which the last run of outro sections starts, or without one, that of the last music."""
    index = max((index for index in music_indices if sections[index].function == "outro"), default=music_indices[-1])
    while index and sections[index].function == sections[index - 1].function == "outro":
        index -= 1
    return index


def _extract_first_cue(structure: Structure, cues: dict[int, Cue]) -> Cue:
    """Return the cue on the first downbeat in music. A cue less than a bar earlier is removed from `cues`."""
    starts = [section.start for section in structure.sections]
    bar_seconds = 60 / (structure.tempo or 120) * (structure.beats_per_bar or DEFAULT_BEATS_PER_BAR)
    for time in structure.downbeats:
        index = bisect.bisect(starts, time + BEAT_TOLERANCE) - 1
        if index not in cues or time < 0:
            continue
        if time - starts[index] > bar_seconds:
            return Cue(time, FIRST_DOWNBEAT_CUE_NAME, index)
        return cues.pop(index)._replace(time=time)
    return cues.pop(min(cues))


def rank_cues(structure: Structure) -> list[Cue]:
    """Return the cues in order of priority: first downbeat, outro, choruses and drops, breakdowns, other sections.

    Silence and non-music have none. The longest breakdown ranks with the first chorus, so that a track with many
    choruses keeps one.
    """
    sections = structure.sections
    cues = {
        index: Cue(section.start, encode_caption(section), index)
        for index, section in enumerate(sections)
        if section.is_music
    }
    if not cues:
        return []
    outro_index = _find_outro(sections, list(cues))
    first_cue = _extract_first_cue(structure, cues)
    sort_keys: dict[int, tuple[_Priority, float]] = {}
    for index in cues:
        section = sections[index]
        previous = sections[index - 1] if index else None
        priority = _Priority.OUTRO if index == outro_index else _get_priority(section, previous)
        if priority == _Priority.CHORUS:
            sort_keys[index] = (priority, section.start)  # earliest first
        else:
            sort_keys[index] = (priority, section.start - section.end)  # longest first
    breakdown_indices = [index for index in cues if sort_keys[index][0] == _Priority.BREAKDOWN]
    if breakdown_indices:
        longest_breakdown_index = min(breakdown_indices, key=sort_keys.__getitem__)
        sort_keys[longest_breakdown_index] = (_Priority.CHORUS, 0.0)
    return [first_cue, *(cues[index] for index in sorted(cues, key=sort_keys.__getitem__))]
