"""The Viterbi algorithm. It is written here since librosa's loads Numba, which takes longer than an analysis."""

import numpy as np


def decode_viterbi(log_emissions: np.ndarray, log_transitions: np.ndarray) -> np.ndarray:
    """Return the most likely state of each frame.

    Args:
        log_emissions: Frames × states. Add any initial log probabilities to the first row.
        log_transitions: States × states, from the row's state to the column's. -inf forbids a transition.
    """
    incoming = np.ascontiguousarray(log_transitions.T)
    scores = log_emissions.astype(float)
    for frame in range(1, len(scores)):
        scores[frame] += (incoming + scores[frame - 1]).max(axis=1)
    states = np.empty(len(scores), int)
    states[-1] = scores[-1].argmax()
    for frame in range(len(scores) - 2, -1, -1):
        states[frame] = (incoming[states[frame + 1]] + scores[frame]).argmax()
    return states
