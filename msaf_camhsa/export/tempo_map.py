"""Converts beats to the continuous grid of tempos and meters that DAWs and DJ programs need.

Positions are counted in beats from the first beat. A pause is filled with beats, so that the bar lines after it fall
on the music's downbeats again.
"""

import bisect
import itertools
from dataclasses import dataclass

import numpy as np

from ..structure import DEFAULT_BEATS_PER_BAR, Structure

MAX_BEAT_SECONDS = 3.0
_MIN_FILLER_BEAT_SECONDS = 0.125  # 480 BPM, which DAWs accept
_MIN_PAUSE_RATIO = 1.5


@dataclass(frozen=True)
class TempoSpan:
    """A part of the grid with one tempo and one meter. It lasts until the next span starts.

    Attributes:
        time: Its start in seconds.
        position: Its start in beats.
        period: The duration of a beat in seconds.
        beats_per_bar: The meter.
        beat_position: The first beat's position in its bar, from 1.
        is_pause: Whether its beats only fill a pause.
    """

    time: float
    position: int
    period: float
    beats_per_bar: int
    beat_position: int = 1
    is_pause: bool = False


def _detect_pauses(intervals: np.ndarray) -> np.ndarray:
    """Return a mask of the inter-beat `intervals` that are far longer than both neighbours, or too long for a beat."""
    padded = np.pad(intervals, 1, mode="reflect")
    return (intervals > _MIN_PAUSE_RATIO * np.maximum(padded[:-2], padded[2:])) | (intervals > MAX_BEAT_SECONDS)


def _count_filler_beats(seconds: float, period: float, other_beat_count: int, beats_per_bar: int) -> int:
    """Count the beats that fill a pause. If the tempo allows, they complete whole bars with the other beats."""
    beat_count = round((seconds / period + other_beat_count) / beats_per_bar) * beats_per_bar - other_beat_count
    if beat_count < 1:
        beat_count = (beat_count - 1) % beats_per_bar + 1
    if _MIN_FILLER_BEAT_SECONDS <= seconds / beat_count <= MAX_BEAT_SECONDS:
        return beat_count
    return max(round(seconds / period), 1)


def _find_span_end(times: list[float], first: int, last: int, tolerance: float) -> int:
    """Return the furthest index up to `last` such that one tempo from `first` fits all `times` within `tolerance`."""
    min_period = 0.0
    max_period = np.inf
    end_index = first + 1
    for index in range(first + 1, last + 1):
        seconds = times[index] - times[first]
        beat_count = index - first
        min_period = max(min_period, (seconds - tolerance) / beat_count)
        max_period = min(max_period, (seconds + tolerance) / beat_count)
        if min_period > max_period:
            break
        if min_period <= seconds / beat_count <= max_period:
            end_index = index
    return end_index


def _assign_positions(
    times: np.ndarray, downbeat_indices: list[int], is_pause: np.ndarray, beats_per_bar: int
) -> tuple[list[int], dict[int, int]]:
    """Return each beat's position, and the meter from each position at which it is set. The first is at most 0."""
    intervals = np.diff(times)
    period = min(float(np.median(intervals)), MAX_BEAT_SECONDS)
    beat_counts = np.where(is_pause, np.maximum(np.rint(intervals / period), 1), 1).astype(int)
    position = int(beat_counts[: downbeat_indices[0]].sum())
    first_bar_position = -(-position % beats_per_bar)  # at most 0, since bars are counted back from the first downbeat
    meters = {first_bar_position: beats_per_bar}
    for first, last in itertools.pairwise(downbeat_indices):
        pause_indices = first + np.flatnonzero(is_pause[first:last])
        for index in pause_indices:
            other_beat_count = int(beat_counts[first:last].sum() - beat_counts[index])
            beat_counts[index] = _count_filler_beats(intervals[index], period, other_beat_count, beats_per_bar)
        beat_count = int(beat_counts[first:last].sum())
        bar_count, extra_beat_count = divmod(beat_count, beats_per_bar)
        if extra_beat_count:  # one irregular bar takes the remainder, so that the next downbeat starts a bar
            irregular_length = beat_count if bar_count < 2 and not len(pause_indices) else extra_beat_count
            meters[position] = irregular_length
            meters[position + irregular_length] = beats_per_bar
        position += beat_count
    return [0, *np.cumsum(beat_counts).tolist()], meters


def _build_spans(
    times: list[float], positions: list[int], is_pause: np.ndarray, meters: dict[int, int], tolerance: float
) -> list[TempoSpan]:
    """Start a span at every change of tempo and of meter."""
    pause_indices = np.flatnonzero(is_pause)
    knots = []  # the beat indices between which the tempo is constant
    for first, last in itertools.pairwise(sorted({0, *pause_indices, *(pause_indices + 1), len(times) - 1})):
        while first < last:
            knots.append(first)
            first = _find_span_end(times, first, last, tolerance)
    tempo_positions = [positions[knot] for knot in knots]
    knots.append(len(times) - 1)
    meter_positions = sorted(meters)
    spans = []
    for position in sorted({*tempo_positions, *meter_positions[1:]}):
        knot_index = bisect.bisect(tempo_positions, position) - 1
        first, last = knots[knot_index : knot_index + 2]
        period = (times[last] - times[first]) / (positions[last] - positions[first])
        time = times[first] + (position - positions[first]) * period
        meter_position = meter_positions[bisect.bisect(meter_positions, position) - 1]
        beats_per_bar = meters[meter_position]
        beat_position = (position - meter_position) % beats_per_bar + 1
        is_filler = bool(is_pause[first]) and position < positions[last]
        spans.append(TempoSpan(time, position, period, beats_per_bar, beat_position, is_filler))
    return spans


def build_tempo_map(structure: Structure, *, tolerance: float) -> list[TempoSpan]:
    """Build few spans whose grid is within `tolerance` seconds of every beat. There are none without two beats."""
    times = np.unique([time for time in structure.beats if time >= 0])
    if len(times) < 2:
        return []
    midpoints = (times[:-1] + times[1:]) / 2
    downbeats = [time for time in structure.downbeats if time >= 0] or [times[0]]
    downbeat_indices = np.unique(np.searchsorted(midpoints, downbeats)).tolist()
    is_pause = _detect_pauses(np.diff(times))
    beats_per_bar = structure.beats_per_bar or DEFAULT_BEATS_PER_BAR
    positions, meters = _assign_positions(times, downbeat_indices, is_pause, beats_per_bar)
    return _build_spans(times.tolist(), positions, is_pause, meters, tolerance)
