"""Align the frame grid to the audio's content instead of the file's start, so that a longer lead-in changes nothing."""

import itertools
from collections.abc import Iterator

import numpy as np

_SEARCH_SAMPLES = 1 << 18
_ENERGY_WINDOW_SAMPLES = 64


def anchor_blocks(blocks: Iterator[np.ndarray], hop: int) -> tuple[int, Iterator[np.ndarray]]:
    """Prepend zeros to `blocks` of samples, so that the loudest instant of their opening is at a multiple of `hop`.

    Returns:
        The number of zeros, which is less than `hop`, and the padded blocks.
    """
    opening = [np.zeros(0, np.float32)]
    for block in blocks:
        opening.append(block)
        if sum(map(len, opening)) >= _SEARCH_SAMPLES:
            break
    powers = np.concatenate([block[:_SEARCH_SAMPLES] for block in opening])[:_SEARCH_SAMPLES] ** 2
    cumulative_energy = powers.cumsum(dtype=float)
    energies = cumulative_energy[_ENERGY_WINDOW_SAMPLES:] - cumulative_energy[:-_ENERGY_WINDOW_SAMPLES]
    zero_count = -int(energies.argmax()) % hop if len(energies) else 0
    return zero_count, itertools.chain([np.zeros(zero_count, np.float32)], opening, blocks)
