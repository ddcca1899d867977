"""Selects the excerpt that represents a track."""

import bisect
import math
from dataclasses import dataclass

from ..errors import InputError
from ..structure import BEAT_TOLERANCE, Segment, Structure
from .chorus import select_highlights
from .vocals import lacks_vocal_intervals

_MAX_LEAD_SECONDS = 0.5  # from the preview's start to the first sung note
_LEAD_RATIO = 0.55  # of a shorter breath
_MAX_PICKUP_SECONDS = 8.0  # includes the previous line, if that runs into the chorus
_MAX_PICKUP_RATIO = 0.25  # of the preview
_CLEAR_BREATH_SECONDS = 0.8  # a shorter gap may be a rest within a line
_EARLY_START_COST = 0.1  # per second
_MIN_CLEAR_SCORE = 0.6


@dataclass(frozen=True)
class _Start:
    """A start `time` in seconds. Its `score` is 1 in a clear breath at the chorus, and at most 0 in a sung line."""

    time: float
    score: float


def _find_music_bounds(structure: Structure, chorus: Segment) -> tuple[float, float]:
    """Return the start and end of the uninterrupted music around `chorus`."""
    gaps = [section for section in structure.sections if not section.is_music and section is not chorus]
    music_start = max((gap.end for gap in gaps if gap.start < chorus.start), default=0.0)
    music_end = min((gap.start for gap in gaps if gap.start > chorus.start), default=structure.duration)
    return music_start, music_end


def _snap_to_downbeat(structure: Structure, start: float, seconds: float) -> float:
    """Return the last downbeat at or before `start`, or `start` if that downbeat is too early."""
    latest_start = min(start + BEAT_TOLERANCE, structure.duration - seconds)
    downbeat_count = bisect.bisect_right(structure.downbeats, latest_start)
    if not downbeat_count:
        return start
    downbeat = structure.downbeats[downbeat_count - 1]
    bar_seconds = 60 / (structure.tempo or 60) * (structure.beats_per_bar or 4)
    # The downbeat before a passage without beats is too early, and so is one from which the chorus is not reached.
    return downbeat if start - downbeat < min(1.5 * bar_seconds, seconds / 2) else start


def _find_breath(structure: Structure, target: float, earliest: float) -> _Start:
    """Return the best start from `earliest` to `target` that lies between vocal intervals."""
    breath_starts = [-math.inf, *(end for _, end in structure.vocal_intervals)]
    breath_ends = [*(start for start, _ in structure.vocal_intervals), math.inf]
    candidates = [_Start(target, -math.inf)]
    for breath_start, breath_end in zip(breath_starts, breath_ends, strict=True):
        breath_seconds = breath_end - breath_start
        time = min(breath_end - min(_LEAD_RATIO * breath_seconds, _MAX_LEAD_SECONDS), target)
        # The previous line may end just after the bar line.
        time = max(time, breath_start + min((1 - _LEAD_RATIO) * breath_seconds, _MAX_LEAD_SECONDS / 2))
        if earliest <= time <= target + _MAX_LEAD_SECONDS:
            clarity = min(breath_seconds / _CLEAR_BREATH_SECONDS, 1)
            candidates.append(_Start(time, clarity - _EARLY_START_COST * abs(target - time)))
    return max(candidates, key=lambda candidate: candidate.score)


def _find_start(structure: Structure, chorus: Segment, seconds: float) -> _Start:
    """Return where a preview of one repeat of the chorus starts."""
    music_start, music_end = _find_music_bounds(structure, chorus)
    latest_start = max(min(max(music_end - seconds, music_start), structure.duration - seconds), 0.0)
    target = _snap_to_downbeat(structure, min(chorus.start, latest_start), seconds)
    max_pickup = min(_MAX_PICKUP_SECONDS, _MAX_PICKUP_RATIO * seconds)
    breath = _find_breath(structure, target, max(target - max_pickup, 0.0))
    time = min(breath.time, max(structure.duration - seconds, 0.0))
    return _Start(time, breath.score - max(chorus.start - latest_start, 0))


def select_preview(structure: Structure, seconds: float) -> tuple[float, float]:
    """Return the start and end of an excerpt of `seconds` that starts in the breath before the chorus's first line.

    If the main chorus has no clear breath before it, or is too near the end, another of its repeats is used.
    If the vocal intervals are unknown, the excerpt starts on the main chorus's downbeat.
    """
    if not seconds > 0:
        raise InputError(f"a preview must last more than 0 seconds, not {seconds}")
    choruses = select_highlights(structure)
    if lacks_vocal_intervals(structure):
        choruses = choruses[:1]
    starts = [_find_start(structure, chorus, seconds) for chorus in choruses]
    start = max(starts, key=lambda candidate: min(candidate.score, _MIN_CLEAR_SCORE)).time
    return float(start), float(min(start + seconds, structure.duration))
