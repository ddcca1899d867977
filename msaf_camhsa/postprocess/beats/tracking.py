"""Finds the most likely beats at one tempo level, by Viterbi decoding over time and tempo. Times are in frames.

A tempo state allows two neighbouring inter-beat intervals, so that a period between whole frames costs nothing. The
states span one octave, in which every tempo has exactly one of its binary levels.
"""

import numpy as np

from ...features.frames import compute_window_sums
from .activations import Activations, compute_peak_centroids
from .config import BeatConfig

_MIN_PEAK_RATIO = 0.4  # of the median activation on the beats, below which a beat has no peak to be centred on


def _compute_path_scores(
    gains: np.ndarray, intervals: np.ndarray, period: float, config: BeatConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Run the forward pass, in blocks of the shortest interval, whose frames cannot affect each other.

    Args:
        gains: The score of a beat in each frame, after `intervals[-1] + 1` frames of padding.
        intervals: Each tempo state's shorter inter-beat interval, consecutive and ascending.
        period: The song's typical inter-beat interval.
        config: The costs.

    Returns:
        Two arrays of frames × states: the score of the best path that arrives at a beat in each state, and of the best
        that leaves it in each state.
    """
    block_size = intervals[0]
    n_states = len(intervals)
    arriving = gains[:, None] - config.tempo_deviation_cost * np.log2((intervals + 0.5) / period) ** 2
    leaving = np.zeros_like(arriving)
    # Blocks are flattened, since NumPy's overhead per call is several times lower on contiguous vectors.
    padding = intervals[-1] + 1
    flat_leaving = leaving.ravel()
    score_blocks = arriving[padding:].reshape(-1, block_size * n_states)
    next_score_blocks = leaving[padding:].reshape(-1, block_size * n_states)
    frames, states = np.divmod(np.arange(block_size * n_states), n_states)
    frame_starts = np.arange(block_size) * n_states
    # The cost between each element and the next, which is infinite from one frame to the next.
    drift_costs = np.append(config.tempo_drift_cost / intervals[1:], np.inf)[states[:-1]]
    shorter_offsets = (padding + frames - intervals[states]) * n_states + states
    longer_offsets = shorter_offsets - n_states
    for index, (scores, next_scores) in enumerate(zip(score_blocks, next_score_blocks, strict=True)):
        history = flat_leaving[index * len(scores) :]
        scores += np.maximum(history[shorter_offsets], history[longer_offsets])
        jump_scores = np.maximum.reduceat(scores, frame_starts) - config.tempo_jump_cost
        np.maximum(scores, jump_scores[frames], out=next_scores)
        slower_scores = next_scores[1:]
        np.maximum(slower_scores, scores[:-1] - drift_costs, out=slower_scores)
        faster_scores = next_scores[:-1]
        np.maximum(faster_scores, scores[1:] - drift_costs, out=faster_scores)
    return arriving, leaving


def _decode_beat_frames(accents: np.ndarray, period: float, config: BeatConfig) -> np.ndarray:
    """Return the frames of the beats on the best path."""
    intervals = np.arange(round(period / 2**0.5), round(period * 2**0.5))
    padding = intervals[-1] + 1
    # With a local mean of zero, the number of beats does not bias the tempo where the detector finds none.
    window = round(4 * period)
    gains = accents - compute_window_sums(accents.astype(float), window) / window
    gains = np.pad(gains, (padding, -len(gains) % intervals[0]))
    arriving, leaving = _compute_path_scores(gains, intervals, period, config)

    steps = np.abs(intervals[:, None] - intervals)
    drift_costs = steps * config.tempo_drift_cost / np.maximum.outer(intervals, intervals)
    costs = np.where(steps > 1, config.tempo_jump_cost, np.minimum(drift_costs, config.tempo_jump_cost))
    final_scores = arriving[len(accents) : len(accents) + padding]
    frame, state = np.unravel_index(final_scores.argmax(), final_scores.shape)
    frame += len(accents)
    path = []
    while frame >= padding:
        path.append(frame - padding)
        frame -= intervals[state]
        if leaving[frame - 1, state] > leaving[frame, state]:
            frame -= 1
        state = (arriving[frame] - costs[state]).argmax()
    return np.array(path[::-1], int)


def track_beats(activations: Activations, period: float, config: BeatConfig) -> np.ndarray:
    """Return beats throughout the song, with or without a pulse, within half an octave of `period`.

    The path maximises the sum of the accents. A beat then moves to the centroid of its activation peak, and those
    without a peak are evenly spaced between the others.
    """
    activation = activations.beat
    frames = _decode_beat_frames(activations.accents, period, config)
    if not len(frames):
        return frames.astype(float)
    has_peak = activation[frames] > _MIN_PEAK_RATIO * np.median(activation[frames])
    has_peak[[0, -1]] = True
    centroids = compute_peak_centroids(activation, frames[has_peak])
    return np.interp(np.arange(len(frames)), np.flatnonzero(has_peak), centroids)
