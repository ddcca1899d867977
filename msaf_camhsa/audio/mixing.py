"""Mix channels to mono without phase cancellation."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

_WINDOW_SAMPLES = 1 << 15  # per polarity decision
# A window whose correlation exceeds this magnitude sets its polarity alone. Otherwise all windows so far set it.
_DECISIVE_CORRELATION = 0.95
_INVERSION_CORRELATION = -0.3  # below this, a channel counts as inverted


class Mixer:
    """Averages each block's channels, negating any channel that is anticorrelated with the sum of those before it."""

    def __init__(self) -> None:
        self._total_products = defaultdict[int, float](float)
        self._total_energies = defaultdict[int, float](float)

    def _is_inverted(self, index: int, mono: np.ndarray, channel: np.ndarray, channel_sum: np.ndarray) -> bool:
        """Add one window to the totals of channel `index`, and return the channel's polarity in that window."""
        product = float(mono.dot(channel))
        mean_energy = float(channel_sum.dot(channel_sum)) / 2 - product  # of `mono` and `channel`
        self._total_products[index] += product
        self._total_energies[index] += mean_energy
        if abs(product) < _DECISIVE_CORRELATION * mean_energy:
            return self._total_products[index] < _INVERSION_CORRELATION * self._total_energies[index]
        return product < _INVERSION_CORRELATION * mean_energy

    def mix_channels(self, channels: Sequence[np.ndarray]) -> np.ndarray:
        """Return the mono mix of the track's next block."""
        mono = channels[0]
        window_count = max(round(len(mono) / _WINDOW_SAMPLES), 1)
        edges = [len(mono) * index // window_count for index in range(window_count + 1)]
        for index, channel in enumerate(channels[1:]):
            channel_sum = mono + channel
            for start, end in itertools.pairwise(edges):
                if self._is_inverted(index, mono[start:end], channel[start:end], channel_sum[start:end]):
                    channel_sum[start:end] = mono[start:end] - channel[start:end]
            mono = channel_sum
        if len(channels) > 1:
            mono *= 1 / len(channels)
        return mono
