"""Simulate a recording chain: equalization, reverberation, compression and noise."""

import numpy as np
import scipy.signal

from .performance import sample_smooth_noise

_EQUALIZER_LENGTH = 512
_COMPRESSOR_BLOCK_SIZE = 256


def _sample_equalizer_response(low_hz: float, high_hz: float, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Sample the impulse response of a linear-phase equalizer whose passband is `low_hz` to `high_hz`."""
    frequencies = np.maximum(np.fft.rfftfreq(_EQUALIZER_LENGTH, 1 / sample_rate), 10)
    gains_db = 4 * sample_smooth_noise(np.log2(frequencies), 1, rng)
    gains = 10 ** (gains_db / 20)
    gains /= np.sqrt((1 + (low_hz / frequencies) ** 6) * (1 + (frequencies / high_hz) ** 10))
    return (np.fft.fftshift(np.fft.irfft(gains)) * np.hanning(_EQUALIZER_LENGTH)).astype(np.float32)


def sample_room_response(sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Sample a room impulse response: a unit direct path followed by exponentially decaying noise."""
    rt60_seconds = rng.uniform(0.2, 2.0)
    response = rng.normal(size=int(rt60_seconds * sample_rate))
    response *= np.logspace(0, -3, len(response))
    reverb_gain = 0.05 + 0.75 * rng.random() ** 1.5
    response *= reverb_gain / np.linalg.norm(response)
    response[0] = 1
    return response.astype(np.float32)


def add_reverb(samples: np.ndarray, sample_rate: int, rng: np.random.Generator, *, wet_gain: float) -> np.ndarray:
    """Add the reverberation of a random room, with `wet_gain` times the amplitude of the direct sound."""
    response = sample_room_response(sample_rate, rng)
    response[1:] *= wet_gain / np.linalg.norm(response[1:])
    return scipy.signal.oaconvolve(samples.astype(np.float32), response)[: len(samples)]


def _compress_dynamics(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Apply a random compressor and soft clipper to samples of unit variance."""
    blocks = np.pad(samples, (0, -len(samples) % _COMPRESSOR_BLOCK_SIZE)).reshape(-1, _COMPRESSOR_BLOCK_SIZE)
    time_constant = rng.uniform(0.05, 1.0)
    smoothing = np.exp(-_COMPRESSOR_BLOCK_SIZE / sample_rate / time_constant)
    powers = scipy.signal.lfilter([1 - smoothing], [1, -smoothing], (blocks**2).mean(axis=1))
    gains = (powers + 0.1) ** (-rng.uniform(0, 0.7) / 2)
    compressed = (blocks * gains[:, None].astype(np.float32)).ravel()[: len(samples)]
    drive = rng.uniform(0.05, 0.7)
    return np.tanh(drive * compressed) / drive


def _sample_noise(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Sample low-pass filtered noise. One seventh of it is generated and then repeated."""
    pole = rng.uniform(0, 0.95)
    noise = scipy.signal.lfilter([1], [1, -pole], rng.standard_normal(n_samples // 7 + 1))
    return np.resize(noise.astype(np.float32), n_samples)


def apply_recording_effects(
    samples: np.ndarray, sample_rate: int, rng: np.random.Generator, *, vintage_probability: float = 0.15
) -> np.ndarray:
    """Apply a random recording chain to mono `samples`. The result is float32, time-aligned and peaks at 0.9.

    With `vintage_probability`, the chain has the narrow bandwidth and high noise level of an early record.
    """
    is_vintage = rng.random() < vintage_probability
    low_hz = rng.uniform(100, 350) if is_vintage else rng.uniform(20, 80)
    high_hz = rng.uniform(2000, 4500) if is_vintage else rng.uniform(4000, 20000)
    equalizer_response = _sample_equalizer_response(low_hz, high_hz, sample_rate, rng)
    impulse_response = scipy.signal.fftconvolve(equalizer_response, sample_room_response(sample_rate, rng))
    delay = _EQUALIZER_LENGTH // 2
    filtered = scipy.signal.oaconvolve(samples, impulse_response)[delay : delay + len(samples)]
    compressed = _compress_dynamics(filtered / (filtered.std() + 1e-9), sample_rate, rng)
    noise = _sample_noise(len(compressed), rng)
    noise_db = rng.uniform(-35, -12) if is_vintage else rng.uniform(-80, -30)
    mix = compressed + noise * np.float32(compressed.std() / noise.std() * 10 ** (noise_db / 20))
    return (0.9 * mix / (np.abs(mix).max() + 1e-9)).astype(np.float32)
