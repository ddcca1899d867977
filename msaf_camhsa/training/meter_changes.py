"""Changes the meter of a training excerpt by skipping or repeating beats, since the corpus has few odd bars."""

import numpy as np

from ..features.extraction import FINE_SECONDS
from .examples import Example

_SPLICE_LEAD_SECONDS = 0.05  # each beat's audio is cut this long before its onset
# The beats that are played of successive bars of four. Each pattern repeats through the excerpt.
_BAR_PATTERNS = {
    "three": ((0, 1, 3),),
    "five": ((0, 1, 2, 2, 3),),
    "five, with a repeated backbeat": ((0, 1, 2, 3, 3),),
    "seven": ((0, 1, 2, 3, 1, 2, 3),),
    "four and three": ((0, 1, 2, 3), (0, 1, 2)),
    "a half bar": ((0, 1, 2, 3), (0, 1, 2, 3), (0, 1, 2, 3), (0, 1), (0, 1, 2, 3), (0, 1, 2, 3), (0, 1, 2, 3)),
}


def splice_beats(example: Example, length: int, rng: np.random.Generator) -> np.ndarray | None:
    """Return at least `length` spectrogram frame indices that play the example's bars of four in a random meter.

    The result is None if the example has too few such bars.
    """
    beats = np.array(example.reference.beats)
    bar_starts = np.searchsorted(beats, np.array(example.reference.downbeats) - 1e-3)
    bar_starts = bar_starts[:-1][(np.diff(bar_starts) == 4) & (bar_starts[1:] < len(beats))]
    if len(bar_starts) < 16:
        return None
    splices = ((beats - _SPLICE_LEAD_SECONDS - example.features.origin) / FINE_SECONDS).round().astype(int).clip(0)
    pattern = list(_BAR_PATTERNS.values())[rng.integers(len(_BAR_PATTERNS))]
    spans = [
        np.arange(splices[first_beat + offset], splices[first_beat + offset + 1])
        for index, first_beat in enumerate(bar_starts[rng.integers(len(bar_starts) - 15) :][:40])
        for offset in pattern[index % len(pattern)]
    ]
    indices = np.concatenate(spans)
    return indices if len(indices) >= length else None
