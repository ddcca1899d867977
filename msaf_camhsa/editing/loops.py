"""Ranks the whole-bar intervals of a track by how well they loop."""

from typing import NamedTuple

import numpy as np

from ..audio.source import Audio
from ..errors import InputError
from ..structure import Structure
from .alignment import align_splices
from .jumps import estimate_line_risks
from .matching import BeatGrid, build_beat_grid, compare_beats, find_section_indices
from .track import measure_track

_CONTEXT_WEIGHTS = dict(enumerate([1, 1, 3, 3, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1], start=-2))
_MIN_BARS = 4  # or a third of a track of fewer than 12 bars
_MAX_LOOP_COUNT = 20
_MAX_CANDIDATE_COUNT = 5000
_NEIGHBOR_BARS = 4  # a loop of the same length that starts within this many bars of a better one is omitted
_ODD_BARS_COST = 0.1
_VOCAL_COST = 0.2
_WAVEFORM_WEIGHT = 0.25


class Loop(NamedTuple):
    """A loop's `start` and `end` in seconds, and its `score`, from 0 to 1 for an exact repeat."""

    start: float
    end: float
    score: float


def _list_candidates(structure: Structure, grid: BeatGrid) -> list[tuple[float, int, int]]:
    """Return the cost, first beat and end beat of the cheapest whole-bar intervals that hold only music."""
    (downbeats,) = np.nonzero(grid.positions == 1)
    bar_numbers = np.cumsum(grid.positions == 1)
    min_bars = max(min(_MIN_BARS, len(downbeats) // 3), 1)
    gap_counts = np.cumsum([not section.is_music for section in structure.sections])
    passages = gap_counts[find_section_indices(structure, grid.times + 0.1)]
    risks = estimate_line_risks(structure, grid.times)
    candidates: list[tuple[float, int, int]] = []
    for starts, ends, mismatches in compare_beats(grid, downbeats, _CONTEXT_WEIGHTS):
        bar_counts = bar_numbers[ends] - bar_numbers[starts, None]
        beat_counts = ends - starts[:, None]
        costs = mismatches + _VOCAL_COST * np.maximum(risks[starts, None], risks[ends])
        costs += _ODD_BARS_COST * (beat_counts % (2 * grid.beats_per_bar) != 0)
        rows, columns = np.nonzero((bar_counts >= min_bars) & (passages[starts, None] == passages[ends]))
        best = np.argsort(costs[rows, columns], kind="stable")[:_MAX_CANDIDATE_COUNT]
        rows = rows[best]
        columns = columns[best]
        candidates += zip(costs[rows, columns].tolist(), starts[rows].tolist(), ends[columns].tolist(), strict=True)
    return sorted(candidates)


def _suppress_neighbors(candidates: list[tuple[float, int, int]], radius: int) -> list[tuple[float, int, int]]:
    """Return the best candidates, without those that are a better one moved by fewer than `radius` beats."""
    kept: list[tuple[float, int, int]] = []
    for cost, start, end in candidates:
        if not any(end - start == other[2] - other[1] and abs(start - other[1]) < radius for other in kept):
            kept.append((cost, start, end))
            if len(kept) == _MAX_LOOP_COUNT:
                break
    return kept


def rank_loops(structure: Structure, audio: Audio, sample_rate: int) -> list[Loop]:
    """Return the best loops, best first. Their edges are whole samples at `sample_rate`.

    Raises:
        InputError: If the track has no steady beat, or no whole bar of uninterrupted music.
    """
    track = measure_track(structure, audio)
    grid = build_beat_grid(track)
    if grid is None:
        raise InputError(f"{track.name}: has no steady beat, and so no loop of whole bars")
    candidates = _suppress_neighbors(_list_candidates(track.structure, grid), _NEIGHBOR_BARS * grid.beats_per_bar)
    if not candidates:
        raise InputError(f"{track.name}: has too few consecutive bars of music for a loop")
    costs, start_beats, end_beats = map(np.array, zip(*candidates, strict=True))
    alignments = align_splices(audio, sample_rate, grid.times[start_beats], grid.times[end_beats])
    sample_count = int(track.features.duration * sample_rate)
    loops = []
    for cost, start, end, alignment in zip(
        costs, grid.times[start_beats], grid.times[end_beats], alignments, strict=True
    ):
        cut_offset = max(alignment.cut_offset, -round(start * sample_rate))
        start_sample = round(start * sample_rate) + cut_offset
        end_sample = min(round(end * sample_rate) + cut_offset + alignment.cut_shift, sample_count)
        score = (1 - _WAVEFORM_WEIGHT) * max(1 - cost, 0) + _WAVEFORM_WEIGHT * max(alignment.correlation, 0)
        loops.append(Loop(start_sample / sample_rate, end_sample / sample_rate, round(float(score), 4)))
    return sorted(loops, key=lambda loop: -loop.score)
