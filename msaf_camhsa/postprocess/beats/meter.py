"""Groups beats into bars, by Viterbi decoding over the meter and the position in the bar."""

from collections.abc import Sequence

import numpy as np

from ..peaks import find_local_maxima
from ..viterbi import decode_viterbi
from .config import BeatConfig

METERS = (4, 3, 2, 5, 6, 7)  # beats per bar
_COMMON_METERS = (3, 4)
_DOWNBEAT_PRIOR = 1 / 4
_BOUNDARY_RADIUS = 3  # beats


def compute_downbeat_log_odds(
    beat_values: np.ndarray, downbeat_values: np.ndarray, boundary_values: np.ndarray, config: BeatConfig
) -> np.ndarray:
    """Return the log odds that each beat is a downbeat, given the three activations at the beats."""
    smoothing = config.downbeat_smoothing
    probabilities = (downbeat_values + smoothing * _DOWNBEAT_PRIOR) / (beat_values + smoothing)
    # Where the detector finds few downbeats, the meter with the fewest would otherwise win.
    probabilities *= max(_DOWNBEAT_PRIOR / probabilities.mean(), 1)
    probabilities = probabilities.clip(smoothing, 1 - smoothing)
    log_odds = np.log(probabilities / (1 - probabilities))
    peaks = find_local_maxima(boundary_values, _BOUNDARY_RADIUS)
    log_odds[peaks] += config.boundary_downbeat_weight * boundary_values[peaks]
    return log_odds


def decode_bar_positions(downbeat_log_odds: np.ndarray, meters: Sequence[int], config: BeatConfig) -> np.ndarray:
    """Return each beat's position in its bar, from 1. A bar has one of `meters` beats, or ends early at a cost."""
    state_meters = np.repeat(meters, meters)
    positions = np.concatenate([np.arange(1, meter + 1) for meter in meters])
    is_downbeat = positions == 1

    # Rows are the current state, and columns the next.
    is_same_meter = state_meters[:, None] == state_meters
    ends_half_bar = (2 * positions == state_meters)[:, None] & is_downbeat
    is_next_position = (positions % state_meters + 1)[:, None] == positions
    transition_costs = np.full(is_same_meter.shape, np.inf)
    transition_costs[:, is_downbeat] = config.irregular_bar_cost
    transition_costs[is_same_meter & ends_half_bar] = config.irregular_bar_cost / 2
    transition_costs[is_same_meter & is_next_position] = 0

    meter_costs = np.where(np.isin(state_meters, _COMMON_METERS), 0, config.rare_meter_bar_cost / state_meters)
    log_emissions = np.outer(downbeat_log_odds, is_downbeat) - meter_costs
    return positions[decode_viterbi(log_emissions, -transition_costs)]
