"""A beam search for the cheapest sequence of jumps that gives a track a target length."""

import math
from dataclasses import dataclass

import numpy as np

from .jumps import Jumps, select_cheapest_per_group
from .vocals import measure_overlap

_BEAM_WIDTH = 400
_DISTANT_BEAM_WIDTH = 8  # while more than twice the track's length is still to be added
_POSITION_BINS = 16
_EXTRA_JUMP_COUNT = 4  # beyond twice the number that the longest jump would need
_MISSING_CHORUS_COST = 4.0
_TRIM_COST = 0.25  # of trimming one second of music


@dataclass(frozen=True)
class PathConstraints:
    """What a path through the track must satisfy. All values are in seconds.

    Attributes:
        start: Where the path starts in the track.
        end: Where it ends.
        min_length: Its minimum length.
        max_length: Its maximum length.
        max_free_length: A longer path is penalised, since more than a decay must be trimmed from it.
        min_run: The minimum time between two jumps, and between a jump and either end.
        chorus_intervals: The choruses, n × 2.
        min_chorus_length: A path that plays less of the choruses is penalised.
    """

    start: float
    end: float
    min_length: float
    max_length: float
    max_free_length: float
    min_run: float
    chorus_intervals: np.ndarray
    min_chorus_length: float

    def is_in_range(self, lengths: np.ndarray) -> np.ndarray:
        return (self.min_length <= lengths) & (lengths <= self.max_length)

    def measure_chorus_ratios(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the fraction of `min_chorus_length` that is played from each of `starts` to `ends`."""
        return measure_overlap(self.chorus_intervals, starts, ends) / self.min_chorus_length


@dataclass(frozen=True)
class _Beam:
    """n partial paths with the same number of jumps.

    Attributes:
        positions: The time in the track after the last jump.
        lengths: The length that the path would have without further jumps.
        costs: The sum of its jumps' costs.
        chorus_ratios: The fraction of `min_chorus_length` that it has played before the last jump.
        jump_indices: n × jumps.
    """

    positions: np.ndarray
    lengths: np.ndarray
    costs: np.ndarray
    chorus_ratios: np.ndarray
    jump_indices: np.ndarray


def _estimate_remaining_costs(lengths: np.ndarray, jumps: Jumps, constraints: PathConstraints) -> np.ndarray:
    """Return a lower bound on the cost of the jumps that paths of these `lengths` still need."""
    skipped_per_cost = jumps.skipped_seconds / jumps.costs
    excess_costs = (lengths - constraints.max_length) / max(skipped_per_cost.max(), 1e-6)
    deficit_costs = (constraints.min_length - lengths) / max(-skipped_per_cost.min(), 1e-6)
    costs = np.maximum(excess_costs, deficit_costs)
    return np.where(costs > 0, costs.clip(min=jumps.costs.min()), 0)


def _extend_beam(beam: _Beam, jumps: Jumps, constraints: PathConstraints, max_cost: float) -> _Beam:
    """Append each possible jump to each path, and keep the best paths that can still cost less than `max_cost`."""
    elapsed_at_exits = beam.lengths[:, None] - (constraints.end - jumps.exits)
    parents, jump_indices = np.nonzero(
        (jumps.exits >= beam.positions[:, None] + constraints.min_run)
        & (jumps.entries <= constraints.end - constraints.min_run)
        & (elapsed_at_exits <= constraints.max_length - constraints.min_run)
        & (beam.costs[:, None] + jumps.costs < max_cost)
    )
    positions = jumps.entries[jump_indices]
    lengths = beam.lengths[parents] - jumps.skipped_seconds[jump_indices]
    costs = beam.costs[parents] + jumps.costs[jump_indices]
    chorus_ratios = beam.chorus_ratios[parents]
    chorus_ratios += constraints.measure_chorus_ratios(beam.positions[parents], jumps.exits[jump_indices])

    remaining_costs = _estimate_remaining_costs(lengths, jumps, constraints)
    is_complete = remaining_costs == 0
    # An incomplete path is credited with the chorus that it would reach in half of the time that it has left.
    time_left = constraints.max_length - elapsed_at_exits[parents, jump_indices]
    horizons = np.where(is_complete, constraints.end, positions + time_left / 2)
    expected_ratios = (chorus_ratios + constraints.measure_chorus_ratios(positions, horizons)).clip(max=1)
    priorities = costs + remaining_costs + _MISSING_CHORUS_COST * (1 - expected_ratios)

    (candidates,) = np.nonzero(costs + remaining_costs < max_cost)
    track_length = constraints.end - constraints.start
    length_bins = (lengths[candidates] / (constraints.max_length - constraints.min_length) * 2).astype(int)
    position_bins = ((positions[candidates] - constraints.start) / track_length * (_POSITION_BINS - 1)).astype(int)
    groups = length_bins * _POSITION_BINS + position_bins
    is_distant = beam.lengths.max() < constraints.min_length - 2 * track_length
    width = _DISTANT_BEAM_WIDTH if is_distant else _BEAM_WIDTH
    ranked = candidates[select_cheapest_per_group(groups, priorities[candidates])]
    retained = np.union1d(ranked[:width], ranked[is_complete[ranked]])
    paths = np.column_stack([beam.jump_indices[parents[retained]], jump_indices[retained]])
    return _Beam(positions[retained], lengths[retained], costs[retained], chorus_ratios[retained], paths)


def _compute_final_costs(beam: _Beam, constraints: PathConstraints) -> np.ndarray:
    """Return each path's cost if it played on to the end, which is infinite unless its length is then in range."""
    final_ratios = constraints.measure_chorus_ratios(beam.positions, np.array(constraints.end))
    missing_ratios = (1 - beam.chorus_ratios - final_ratios).clip(min=0)
    trimmed_seconds = (beam.lengths - constraints.max_free_length).clip(min=0)
    costs = beam.costs + _MISSING_CHORUS_COST * missing_ratios + _TRIM_COST * np.sqrt(trimmed_seconds)
    return np.where(constraints.is_in_range(beam.lengths), costs, np.inf)


def search_path(jumps: Jumps, constraints: PathConstraints) -> np.ndarray | None:
    """Return the indices of the jumps of the cheapest path whose length is in range, or None. A jump may repeat."""
    track_length = constraints.end - constraints.start
    beam = _Beam(
        np.array([constraints.start]), np.array([track_length]), np.zeros(1), np.zeros(1), np.zeros((1, 0), int)
    )
    max_jump_count = 0
    if len(jumps.costs):
        longest_jump = np.abs(jumps.skipped_seconds).max()
        max_jump_count = 2 * math.ceil(abs(constraints.min_length - track_length) / longest_jump) + _EXTRA_JUMP_COUNT
    best_cost = math.inf
    best_path = None
    while len(beam.costs):
        final_costs = _compute_final_costs(beam, constraints)
        if final_costs.min() < best_cost:
            best_cost = final_costs.min()
            best_path = beam.jump_indices[final_costs.argmin()]
        if beam.jump_indices.shape[1] == max_jump_count:
            break
        beam = _extend_beam(beam, jumps, constraints, best_cost)
    return best_path
