"""Mel filters on the HTK scale, and log-mel compression."""

import functools
import math

import numpy as np

from .arrays import Array, get_namespace
from .spectra import FilterBank, build_triangular_filters


def compute_mel_edges(n_bands: int, low_hz: float, high_hz: float) -> np.ndarray:
    """Return the `n_bands + 2` corner frequencies in Hz, equally spaced in mels."""
    return np.geomspace(low_hz + 700, high_hz + 700, n_bands + 2) - 700


@functools.cache
def build_mel_filter_bank(*, sample_rate: int, window: int, n_bands: int, low_hz: float, high_hz: float) -> FilterBank:
    """Build triangular filters of height 1 for the spectra of `window` samples."""
    frequencies = np.fft.rfftfreq(window, 1 / sample_rate)
    return FilterBank(build_triangular_filters(frequencies, compute_mel_edges(n_bands, low_hz, high_hz)))


def compute_log_mel(mel_power: Array, gain: float, window: int) -> Array:
    """Convert power to bels after an amplitude `gain`, with a soft floor about 70 dB below the track's level."""
    log_mel = mel_power * (gain / window) ** 2
    log_mel += 1e-10
    get_namespace(log_mel).log(log_mel, out=log_mel)  # NumPy vectorises `log` on more CPUs than `log10`
    log_mel *= 1 / math.log(10)
    return log_mel
