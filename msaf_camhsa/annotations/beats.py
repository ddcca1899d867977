"""Makes the beats, the tempo and the meter that a file states consistent."""

import statistics
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from .rows import Contents, Report

_TEMPO_TOLERANCE = 0.02
_LOCAL_TEMPO_BEATS = 8
_MIN_BEAT_SECONDS = 0.02


def _sort_times(times: Iterable[float]) -> list[float]:
    """Sort `times`, and drop those that are negative or repeat the previous time."""
    sorted_times: list[float] = []
    for time in sorted(times):
        if time >= (sorted_times[-1] + _MIN_BEAT_SECONDS if sorted_times else 0):
            sorted_times.append(time)
    return sorted_times


def _measure_tempo(beats: list[float]) -> float:
    """Return the BPM of the mean interval among those within 10% of the median interval."""
    intervals = [after - before for before, after in pairwise(beats)]
    median = statistics.median_low(intervals)
    return 60 / statistics.fmean(interval for interval in intervals if abs(interval - median) <= 0.1 * median)


def _is_tempo_of_beats(tempo: float, beats: list[float]) -> bool:
    """Return whether `tempo` is near the measured tempo, or near the local tempo of at least 5% of the beats."""
    local_tempos = [
        60 * _LOCAL_TEMPO_BEATS / (end - start) for start, end in zip(beats, beats[_LOCAL_TEMPO_BEATS:], strict=False)
    ]
    tolerance = _TEMPO_TOLERANCE * tempo
    faster_count = sum(local_tempo > tempo - tolerance for local_tempo in local_tempos)
    slower_count = sum(local_tempo < tempo + tolerance for local_tempo in local_tempos)
    is_within_range = min(faster_count, slower_count) > 0.05 * len(local_tempos)
    return is_within_range or abs(_measure_tempo(beats) - tempo) <= tolerance


def add_beats(contents: Contents, beats: Iterable[float], downbeats: Iterable[float], report: Report) -> Contents:
    """Add beats, in seconds. The tempo and the meter are measured from them if absent or contradicted by them."""
    stated_beats = list(beats)
    if negative_count := sum(time < 0 for time in stated_beats):
        report(f"{negative_count} beat(s) before 0 s are ignored")
    beat_times = _sort_times(stated_beats)
    downbeat_times = _sort_times(downbeats)

    tempo = contents.tempo
    if len(beat_times) > 1 and not (tempo and _is_tempo_of_beats(tempo, beat_times)):
        tempo = _measure_tempo(beat_times)
        if contents.tempo:
            report(f"tempo={contents.tempo:g} disagrees with the beats, so their tempo of {tempo:.2f} BPM is used")

    beats_per_bar = contents.beats_per_bar
    downbeat_indices = [bisect_left(beat_times, time - _MIN_BEAT_SECONDS) for time in downbeat_times]
    bar_lengths = Counter(after - before for before, after in pairwise(downbeat_indices) if after > before)
    if bar_lengths and beats_per_bar not in bar_lengths:
        ((beats_per_bar, _),) = bar_lengths.most_common(1)
        if contents.beats_per_bar:
            report(f"beats_per_bar={contents.beats_per_bar} disagrees with the downbeats, so {beats_per_bar} is used")
    return replace(
        contents, beats=tuple(beat_times), downbeats=tuple(downbeat_times), tempo=tempo, beats_per_bar=beats_per_bar
    )
