"""A song's decoded beats."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class BeatGrid:
    """Beat times in seconds, and each beat's position in its bar, from 1."""

    beats: np.ndarray
    positions: np.ndarray

    @property
    def downbeats(self) -> np.ndarray:
        return self.beats[self.positions == 1]
