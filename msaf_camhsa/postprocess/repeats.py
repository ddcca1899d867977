"""Divides all repeats of a part alike, so that a verse is not 8 + 5 bars in one place and 13 in another.

An occurrence of a part is a maximal run of adjacent sections with one class. Occurrences with the same class and
duration are repeats, and they decide each inner boundary together.
"""

import numpy as np

_DURATION_TOLERANCE = 0.04  # relative
_TIME_TOLERANCE_SECONDS = 0.8


def align_divisions(
    sections: np.ndarray, classes: np.ndarray, times: np.ndarray, values: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keep an inner boundary in every repeat if its mean activation over them exceeds `threshold`, or else in none.

    Args:
        sections: The n × 2 intervals that were decoded independently, in seconds.
        classes: Each section's class.
        times: The times of all candidate boundaries.
        values: Their activations.
        threshold: The activation that a boundary needs.

    Returns:
        The section starts that are retained, and the times at which repeats lack a retained boundary.
    """
    starts, ends = sections.T
    is_inner = np.append(False, (classes[1:] == classes[:-1]) & (starts[1:] == ends[:-1]))
    occurrence_indices = np.cumsum(~is_inner) - 1
    occurrence_starts = starts[~is_inner]
    durations = ends[np.append(~is_inner[1:], True)] - occurrence_starts
    occurrence_classes = classes[~is_inner]
    keep_mask = np.ones(len(sections), bool)
    added_times = []
    for index in np.flatnonzero(is_inner):
        occurrence = occurrence_indices[index]
        has_same_duration = np.abs(durations / durations[occurrence] - 1) < _DURATION_TOLERANCE
        is_repeat = has_same_duration & (occurrence_classes == classes[index])
        position = (starts[index] - occurrence_starts[occurrence]) / durations[occurrence]
        expected_times = occurrence_starts[is_repeat] + position * durations[is_repeat]
        nearby_values = values * (np.abs(times - expected_times[:, None]) < _TIME_TOLERANCE_SECONDS)
        keep_mask[index] = nearby_values.max(axis=1).mean() > threshold
        if keep_mask[index]:
            has_candidate = nearby_values.max(axis=1) > threshold / 4
            added_times += np.where(has_candidate, times[nearby_values.argmax(axis=1)], expected_times).tolist()
    return starts[keep_mask], np.array(added_times)
