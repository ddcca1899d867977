"""Lists the jumps that a retargeted track may take, each with a cost."""

from dataclasses import dataclass

import numpy as np

from ..features.frames import compute_window_sums
from ..structure import BEAT_TOLERANCE, Structure, get_intervals
from .matching import BeatGrid, compare_beats, find_section_indices
from .vocals import compute_vocal_ratios

_CONTEXT_WEIGHTS = dict(enumerate([1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 2, 2, 1, 1, 1, 1], start=-8))
_MAX_MISMATCH = 1.6  # the context of a jump from an intro or a break spans a change of arrangement
_MAX_JUMPS_PER_BEAT = 40
_MAX_JUMP_COUNT = 3000
_REGION_BARS = 4  # jumps of one length that start within this many bars are interchangeable
_BASE_COST = 0.5  # of any jump, in units of mismatch
_MID_BAR_COST = 0.4
_MID_PHRASE_COST = 0.4  # unless the jump joins the starts of two phrases
_METER_COST = 0.8  # of each sign that the jump changes the position in the true bar
_IRREGULAR_BAR_RADIUS_BEATS = 8
_VOCAL_COST = 2.0
_SAME_WORDS_COST = 0.3
_SAME_WORDS_MAX_MISMATCH = 0.5
_SAME_WORDS_TOLERANCE_BARS = 0.3
_BREATH_RADIUS_SECONDS = 0.15
# The weight of the sung fraction of each window around a splice, in seconds; a least-squares fit to timed lyrics.
_LINE_RISK_WEIGHTS = {(-3.0, -1.0): 0.15, (-1.0, -0.15): 0.25, (-0.15, 0.15): 0.42, (0.15, 1.0): 0.18}


@dataclass(frozen=True)
class Jumps:
    """n jumps, each of which leaves the track at `exits` and enters it at `entries`, in seconds."""

    exits: np.ndarray
    entries: np.ndarray
    costs: np.ndarray

    @property
    def skipped_seconds(self) -> np.ndarray:
        """By how much each jump shortens the track. It is negative for a backward jump."""
        return self.entries - self.exits


def estimate_line_risks(structure: Structure, times: np.ndarray) -> np.ndarray:
    """Return the risk, from 0 to 1, that a splice at each of `times` cuts a sung line.

    Nearby singing counts too: a gap may be a rest within a line, and the detector ends a held note early.
    """
    risks = np.zeros(len(times))
    for (start, end), weight in _LINE_RISK_WEIGHTS.items():
        risks += weight * compute_vocal_ratios(structure, times + start, times + end)
    return risks


def _match_chorus_offsets(structure: Structure, exits: np.ndarray, entries: np.ndarray, tolerance: float) -> np.ndarray:
    """Return whether `exits` and `entries` lie equally far from the starts or ends of two repeats of a chorus."""
    intervals = get_intervals(structure.sections)
    is_chorus = np.array([section.function == "chorus" for section in structure.sections])
    labels = np.array([section.label for section in structure.sections])
    exit_sections = find_section_indices(structure, exits)
    entry_sections = find_section_indices(structure, entries)
    edge_shifts = intervals[entry_sections] - intervals[exit_sections]
    is_aligned = (np.abs(edge_shifts - (entries - exits)[:, None]) < tolerance).any(axis=1)
    is_repeat = labels[exit_sections] == labels[entry_sections]
    return is_chorus[exit_sections] & is_chorus[entry_sections] & is_repeat & is_aligned


def _count_beats_into_phrases(structure: Structure, beat_times: np.ndarray) -> np.ndarray:
    """Return each beat's index within its phrase, or within its section if the structure has no phrases."""
    phrase_starts = get_intervals(structure.phrases or structure.sections)[:, 0]
    first_beats = np.append(0, np.searchsorted(beat_times, phrase_starts - BEAT_TOLERANCE))
    beat_indices = np.arange(len(beat_times))
    return beat_indices - first_beats[np.searchsorted(first_beats, beat_indices, "right") - 1]


def _mask_irregular_bars(grid: BeatGrid) -> np.ndarray:
    """Return whether each beat is near a bar of irregular length, where the beat tracker may have lost the meter."""
    is_irregular = np.append(False, grid.positions[1:] != grid.positions[:-1] % grid.beats_per_bar + 1)
    return (
        compute_window_sums(is_irregular[:, None].astype(np.float32), 2 * _IRREGULAR_BAR_RADIUS_BEATS + 1)[:, 0] > 0.5
    )


def _count_meter_conflicts(
    grid: BeatGrid, phrase_offsets: np.ndarray, exits: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    """Count the signs that a jump from each of the beats `exits` to `entries` changes the position in the true bar.

    The tracked positions are equal, but the bars may be half bars or miscounted. The number of beats skipped and the
    offsets in the two phrases are independent checks.
    """
    lags = entries - exits
    is_irregular = _mask_irregular_bars(grid)
    conflicts = [
        lags % grid.beats_per_bar != 0,
        lags % grid.meter_period != 0,
        (phrase_offsets[entries] - phrase_offsets[exits]) % grid.meter_period != 0,
        is_irregular[exits] | is_irregular[entries],
    ]
    return np.sum(conflicts, axis=0)


def select_cheapest_per_group(groups: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the index of the cheapest member of each group, in order of cost."""
    order = np.argsort(costs, kind="stable")
    _, first_indices = np.unique(groups[order], return_index=True)
    return order[np.sort(first_indices)]


def find_jumps(structure: Structure, grid: BeatGrid, beat_indices: np.ndarray) -> Jumps:
    """Return the cheapest jumps among `beat_indices`, with as many different lengths as possible.

    A jump joins matching beats at the same position in the bar. Neither lies within a vocal interval, unless both
    have the same words in two choruses.
    """
    times = grid.times
    risks = estimate_line_risks(structure, times)
    is_sung = compute_vocal_ratios(structure, times - _BREATH_RADIUS_SECONDS, times + _BREATH_RADIUS_SECONDS) > 0.999
    phrase_offsets = _count_beats_into_phrases(structure, times)
    blocks = []
    for rows, columns, mismatches in compare_beats(grid, beat_indices, _CONTEXT_WEIGHTS):
        row_indices, column_indices = np.nonzero((mismatches < _MAX_MISMATCH) & (rows[:, None] != columns))
        exits = rows[row_indices]
        entries = columns[column_indices]
        pair_mismatches = mismatches[row_indices, column_indices]
        vocal_costs = _VOCAL_COST * (1 - (1 - risks[exits]) * (1 - risks[entries]))
        vocal_costs[is_sung[exits] | is_sung[entries]] = np.inf
        (close,) = np.nonzero(pair_mismatches < _SAME_WORDS_MAX_MISMATCH)
        tolerance = _SAME_WORDS_TOLERANCE_BARS * grid.bar_seconds
        same_words = close[_match_chorus_offsets(structure, times[exits[close]], times[entries[close]], tolerance)]
        vocal_costs[same_words] = vocal_costs[same_words].clip(max=_SAME_WORDS_COST)
        costs = _BASE_COST + pair_mismatches + vocal_costs
        costs += _MID_BAR_COST * (grid.positions[exits] != 1)
        costs += _MID_PHRASE_COST * ((phrase_offsets[exits] > 0) | (phrase_offsets[entries] > 0))
        costs += _METER_COST * _count_meter_conflicts(grid, phrase_offsets, exits, entries)
        (allowed,) = np.nonzero(np.isfinite(costs))
        if len(allowed) > _MAX_JUMPS_PER_BEAT * len(rows):
            allowed = allowed[np.argpartition(costs[allowed], _MAX_JUMPS_PER_BEAT * len(rows))]
            allowed = allowed[: _MAX_JUMPS_PER_BEAT * len(rows)]
        blocks.append((exits[allowed], entries[allowed], costs[allowed]))
    exits, entries, costs = map(np.concatenate, zip(*blocks, strict=True))

    lags = entries - exits
    regions = exits // (_REGION_BARS * grid.beats_per_bar)
    best_per_lag = select_cheapest_per_group(lags, costs)
    best_per_region = select_cheapest_per_group(lags * len(times) + regions, costs)
    selected = np.union1d(best_per_lag[:_MAX_JUMP_COUNT], best_per_region[:_MAX_JUMP_COUNT])
    return Jumps(times[exits[selected]], times[entries[selected]], costs[selected])
