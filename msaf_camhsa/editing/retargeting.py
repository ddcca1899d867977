"""Plans an edit that gives a track another length at the same tempo."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ..audio.source import Audio
from ..errors import InputError, check_target_length
from ..features.extraction import InputFeatures
from ..structure import Structure, get_intervals
from .alignment import CROSSFADE_SECONDS, align_splices
from .jumps import Jumps, find_jumps
from .matching import BeatGrid, build_beat_grid
from .path_search import PathConstraints, search_path
from .track import MeasuredTrack, measure_track

_SPLICE_LEAD_SECONDS = 0.7 * CROSSFADE_SECONDS  # the crossfade ends before the beat, whose onset then masks it
_MIN_SPLICE_TIME = 0.1  # in seconds; the lead and the alignment could move an earlier splice before the track
_MAX_TRIM_BARS = 0.99
_MAX_PADDING_SECONDS = 1.0  # of the silence after the music
_MIN_RUN_BARS = 1.5
_MIN_RUN_RATIO = 0.07  # of the shorter of the track and the result
_MAX_MIN_RUN_BARS = 4
_MIN_CHORUS_RATIO = 0.3  # of the result, unless the main chorus is shorter
_DECAY_BELS = 1.0  # below the median level
_LENGTH_TOLERANCE_SECONDS = 0.01
_MAX_ALIGNMENT_PASSES = 3
_PROBE_STEP_SECONDS = 0.5
_PROBE_GROWTH = 1.04


@dataclass(frozen=True)
class Edit:
    """The source `intervals` in playing order, in seconds, and how much sound is trimmed from each end."""

    intervals: list[tuple[float, float]]
    trimmed_opening: float
    trimmed_ending: float


@dataclass(frozen=True)
class _MusicSpan:
    """The music's `start` and `end`, the length of its final `decay`, and the track's `duration`, in seconds.

    `sound_end` is later than `end` if non-music follows.
    """

    start: float
    end: float
    decay: float
    duration: float
    sound_end: float

    def fits_without_jumps(self, seconds: float) -> bool:
        """Return whether removing silence and non-music is enough."""
        return self.end - self.start - _LENGTH_TOLERANCE_SECONDS <= seconds <= self.duration


def _measure_decay(features: InputFeatures, end: float) -> float:
    """Return for how many seconds before `end` the level stays `_DECAY_BELS` below its median."""
    levels = features.arrays["mel"].max(axis=1).astype(np.float32)
    loud_times = features.origin + np.flatnonzero(levels >= np.median(levels) - _DECAY_BELS) * features.frame_seconds
    return max(end - loud_times[loud_times <= end].max(initial=0) - features.frame_seconds, 0.0)


def _find_music_span(track: MeasuredTrack) -> _MusicSpan:
    music = [section for section in track.structure.sections if section.is_music]
    if not music:
        raise InputError(f"{track.name}: holds no music")
    sound_start, sound_end = track.features.sound_interval
    start = max(music[0].start, sound_start)
    end = sound_end if music[-1] is track.structure.sections[-1] else min(music[-1].end, sound_end)
    start = max(start - CROSSFADE_SECONDS, 0.0)  # keeps the first onset whole
    return _MusicSpan(start, end, _measure_decay(track.features, end), track.features.duration, sound_end)


def _build_constraints(structure: Structure, grid: BeatGrid, span: _MusicSpan, seconds: float) -> PathConstraints:
    main_chorus = structure.main_chorus
    choruses = [
        section
        for section in structure.sections
        if section.function == main_chorus.function
        and (section.function == "chorus" or section.label == main_chorus.label)
        and (section.vocals or 0) >= (main_chorus.vocals or 0) / 2
    ]
    min_run_bars = _MIN_RUN_RATIO * min(seconds, span.end - span.start) / grid.bar_seconds
    # A window of half a true bar would force a jump into the middle of one.
    max_trim = _MAX_TRIM_BARS * grid.bar_seconds * grid.meter_period / grid.beats_per_bar
    return PathConstraints(
        start=span.start,
        end=span.end,
        min_length=seconds - min(span.duration - span.end, _MAX_PADDING_SECONDS),
        max_length=seconds + max_trim,
        max_free_length=seconds + span.decay,
        min_run=float(np.clip(min_run_bars, _MIN_RUN_BARS, _MAX_MIN_RUN_BARS)) * grid.bar_seconds,
        chorus_intervals=get_intervals(choruses),
        min_chorus_length=min(0.95 * (main_chorus.end - main_chorus.start), _MIN_CHORUS_RATIO * seconds),
    )


def _find_usable_jumps(structure: Structure, grid: BeatGrid, span: _MusicSpan, seconds: float) -> Jumps:
    """Return the jumps among the beats that an edit of this length can reach from the ends or the main chorus."""
    anchors = np.array([span.start, structure.main_chorus.start, span.end])
    is_reachable = np.abs(grid.times[:, None] - anchors).min(axis=1) < max(seconds, grid.bar_seconds)
    (beat_indices,) = np.nonzero(is_reachable & (grid.times >= _MIN_SPLICE_TIME))
    jumps = find_jumps(structure, grid, beat_indices if len(beat_indices) else np.arange(1))
    return Jumps(jumps.exits - _SPLICE_LEAD_SECONDS, jumps.entries - _SPLICE_LEAD_SECONDS, jumps.costs)


def _get_unedited_length(span: _MusicSpan, seconds: float) -> float:
    """Return the length nearest to `seconds` that needs no jumps, in hundredths of a second."""
    return min(max(seconds, math.ceil(100 * (span.end - span.start)) / 100), math.floor(100 * span.duration) / 100)


def _find_nearest_length(structure: Structure, grid: BeatGrid, span: _MusicSpan, seconds: float) -> float:
    """Probe lengths ever further from `seconds`, and return the first that has a path."""
    unedited_length = _get_unedited_length(span, seconds)
    distance = _PROBE_STEP_SECONDS
    while distance < abs(unedited_length - seconds):
        for length in (round(seconds + distance, 1), round(seconds - distance, 1)):
            if length > 0:
                jumps = _find_usable_jumps(structure, grid, span, length)
                if search_path(jumps, _build_constraints(structure, grid, span, length)) is not None:
                    return length
        distance = max(distance + _PROBE_STEP_SECONDS, distance * _PROBE_GROWTH)
    return unedited_length


def _describe_failure(jumps: Jumps, constraints: PathConstraints) -> str:
    if constraints.max_length < 2 * constraints.min_run:
        return "that is too short for the opening and the ending"
    if not len(jumps.costs):
        return "no two beats match outside the sung lines"
    return "no jumps between matching beats outside the sung lines give that length"


def _align_path(
    audio: Audio, sample_rate: int, jumps: Jumps, path: np.ndarray, constraints: PathConstraints
) -> list[tuple[float, float]]:
    """Return the exit and entry of each jump of a path, aligned to the waveform.

    Alignment changes the path's length, so the search is repeated with the aligned times if that leaves its range.
    """
    unaligned_splices = list(zip(jumps.exits[path].tolist(), jumps.entries[path].tolist(), strict=True))
    jumps = replace(jumps, entries=jumps.entries.copy())
    is_aligned = np.zeros(len(jumps.costs), bool)
    for _ in range(_MAX_ALIGNMENT_PASSES):
        pending = np.unique(path[~is_aligned[path]])
        if len(pending):
            alignments = align_splices(audio, sample_rate, jumps.exits[pending], jumps.entries[pending])
            entry_samples = np.round(jumps.entries[pending] * sample_rate) + [item.shift for item in alignments]
            jumps.entries[pending] = entry_samples / sample_rate
            is_aligned[pending] = True
        if constraints.is_in_range(constraints.end - constraints.start - jumps.skipped_seconds[path].sum()):
            return list(zip(jumps.exits[path].tolist(), jumps.entries[path].tolist(), strict=True))
        if (next_path := search_path(jumps, constraints)) is None:
            break
        path = next_path
    return unaligned_splices


def _trim_path(
    structure: Structure, span: _MusicSpan, splices: list[tuple[float, float]], seconds: float, sample_rate: int
) -> Edit:
    """Give a path its exact length in samples.

    An excess is taken from the final decay, then from the opening up to the first sung line, and then from the ending.
    A deficit is filled with the silence after the music, and then with that before it.
    """
    excess = span.end - span.start - sum(entry - exit for exit, entry in splices) - seconds
    if excess > 0:
        first_vocal = next((start for start, end in structure.vocal_intervals if end > span.start), math.inf)
        start_shift = max(min(excess - span.decay, first_vocal - span.start), 0.0)
    else:
        start_shift = min(excess + span.duration - span.end, 0.0)
    edges = [round(time * sample_rate) for time in (span.start + start_shift, *itertools.chain(*splices))]
    edges.append(edges[-1] + round(seconds * sample_rate) - sum(edges[1::2]) + sum(edges[:-1:2]))
    intervals = [(start / sample_rate, end / sample_rate) for start, end in itertools.batched(edges, 2, strict=True)]
    return Edit(intervals, max(start_shift, 0.0), max(span.sound_end - intervals[-1][1], 0.0))


def plan_edit(structure: Structure, audio: Audio, sample_rate: int, seconds: float) -> Edit:
    """Choose the source intervals that make a track last `seconds`. Their edges are whole samples at `sample_rate`.

    Raises:
        InputError: If there is no good edit of that length. The message gives the nearest length that has one.
    """
    check_target_length("seconds", seconds)
    track = measure_track(structure, audio)
    structure = track.structure
    span = _find_music_span(track)
    if span.fits_without_jumps(seconds):
        return _trim_path(structure, span, [], seconds, sample_rate)
    failure_prefix = f"{track.name}: cannot be retargeted to {seconds:g} s"
    grid = build_beat_grid(track)
    if grid is None:
        nearest_length = _get_unedited_length(span, seconds)
        raise InputError(
            f"{failure_prefix}: it has no steady beat; the nearest length that works is {nearest_length:g} s"
        )
    constraints = _build_constraints(structure, grid, span, seconds)
    jumps = _find_usable_jumps(structure, grid, span, seconds)
    path = search_path(jumps, constraints)
    if path is None:
        nearest_length = _find_nearest_length(structure, grid, span, seconds)
        reason = _describe_failure(jumps, constraints)
        raise InputError(f"{failure_prefix}: {reason}; the nearest length that works is {nearest_length:g} s")
    return _trim_path(structure, span, _align_path(audio, sample_rate, jumps, path, constraints), seconds, sample_rate)
