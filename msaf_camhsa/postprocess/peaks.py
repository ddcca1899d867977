"""The paper's decoders: peak picking on the boundary activation, or Viterbi decoding of the posteriors."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .viterbi import decode_viterbi


def find_local_maxima(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the indices of the values that are the first maximum within `radius` on either side."""
    windows = sliding_window_view(np.pad(values, radius, constant_values=-np.inf), 2 * radius + 1)
    return np.flatnonzero(windows.argmax(axis=1) == radius)


def pick_peaks(activation: np.ndarray, *, period: float, offset: float, window: float) -> np.ndarray:
    """Return the local maxima that exceed the running median by `offset`, as MSAF does.

    `period` is the time between two values and `window` the median's length, both in seconds.
    """
    radius = round(window / 2 / period)
    peaks = find_local_maxima(activation, max(round(0.5 / period), 1))
    windows = sliding_window_view(np.pad(activation, radius, mode="symmetric"), 2 * radius + 1)
    return peaks[activation[peaks] > np.median(windows[peaks], axis=1) + offset]


def find_class_changes(posteriors: np.ndarray, stay_probability: float) -> np.ndarray:
    """Return the frames at which the Viterbi path through frames × classes posteriors changes class."""
    n_classes = posteriors.shape[1]
    switch_probability = (1 - stay_probability) / max(n_classes - 1, 1)
    transitions = np.where(np.eye(n_classes, dtype=bool), stay_probability, switch_probability)
    states = decode_viterbi(np.log(posteriors.astype(float) + 1e-2), np.log(transitions))
    return np.flatnonzero(np.diff(states)) + 1
