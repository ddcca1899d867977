"""Compute short-time spectra (frames × bins) of audio that arrives in blocks."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from .arrays import Array, get_namespace, split_into_frames, to_device

EPSILON = 1e-30


def iterate_chunks(blocks: Iterable[np.ndarray], *, step: int, margin: int) -> Iterator[np.ndarray]:
    """Regroup samples into chunks of `step`, with `margin` more on each side and zeros past the ends.

    The last chunk is shorter, so the chunks without their margins add up to the input.
    """
    padding = np.zeros(margin, np.float32)
    chunk_length = step + 2 * margin
    pending_blocks = [padding]
    pending_length = margin
    for block in blocks:
        pending_blocks.append(block)
        pending_length += len(block)
        if pending_length > chunk_length:
            samples = np.concatenate(pending_blocks)
            while len(samples) > chunk_length:
                yield samples[:chunk_length]
                samples = samples[step:]
            pending_blocks = [samples]
            pending_length = len(samples)
    samples = np.concatenate([*pending_blocks, padding])
    for start in range(0, len(samples) - 2 * margin, step):
        yield samples[start : start + chunk_length]


@functools.cache
def get_hann_window(length: int) -> np.ndarray:
    """Return the periodic Hann window."""
    return np.hanning(length + 1)[:-1].astype(np.float32)


def compute_magnitudes(chunk: Array, *, margin: int, window: int, hop: int) -> Array:
    """Return the magnitude STFT (frames × bins) of a chunk. Frame k is centred at sample `margin + k * hop`."""
    xp = get_namespace(chunk)
    samples = chunk[margin - window // 2 : len(chunk) - margin + window // 2 - 1]
    # NumPy computes in single precision, which is twice as fast, only with a `norm` that scales. The window undoes it.
    frames = split_into_frames(samples, window, hop) * to_device(window * get_hann_window(window), chunk)
    return xp.abs(xp.fft.rfft(frames, norm="forward"))


def compute_power_spectra(chunk: Array, *, margin: int, window: int, hop: int) -> Array:
    """Return the squares of `compute_magnitudes`."""
    spectra = compute_magnitudes(chunk, margin=margin, window=window, hop=hop)
    spectra *= spectra
    return spectra


def pool_frames(frames: Array, factor: int) -> Array:
    """Average each `factor` rows of frames × bins. Output k is centred on frame `k * factor`."""
    pooled_count = -(-len(frames) // factor)
    indices = get_namespace(frames).arange(pooled_count * factor, device=frames.device) - factor // 2
    return frames[indices.clip(0, len(frames) - 1)].reshape(pooled_count, factor, -1).mean(1)


def interpolate_frames(frames: Array, start: float, count: int) -> Array:
    """Return `count` rows from the fractional row index `start`, by linear interpolation."""
    first_index = int(start)
    fraction = float(start % 1)
    interpolated = frames[first_index : first_index + count] * (1 - fraction)
    if fraction:
        next_frames = frames[first_index + 1 : first_index + 1 + count]
        interpolated[: len(next_frames)] += fraction * next_frames
    return interpolated


class FilterBank:
    """Multiplies frames × bins spectra by a bins × bands matrix of narrow filters, skipping most of its zeros."""

    def __init__(self, weights: np.ndarray, *, bands_per_group: int = 16) -> None:
        self._band_count = weights.shape[1]
        self._groups = []
        for first_band in range(0, self._band_count, bands_per_group):
            bands = slice(first_band, first_band + bands_per_group)
            nonzero_bins = np.flatnonzero(weights[:, bands].any(axis=1))
            bins = slice(int(nonzero_bins[0]), int(nonzero_bins[-1]) + 1)
            self._groups.append((bins, bands, np.ascontiguousarray(weights[bins, bands], np.float32)))
        self._dense_weights = weights[: max(bins.stop for bins, _, _ in self._groups)].astype(np.float32)

    def __call__(self, spectra: Array) -> Array:
        if not isinstance(spectra, np.ndarray):  # on a GPU, one large product is faster than many small ones
            return spectra[:, : len(self._dense_weights)] @ to_device(self._dense_weights, spectra)
        filtered = np.empty((len(spectra), self._band_count), np.result_type(spectra, np.float32))
        for bins, bands, weights in self._groups:
            np.matmul(spectra[:, bins], weights, out=filtered[:, bands])
        return filtered


def build_triangular_filters(frequencies: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return bins × bands weights, where band i rises from `corners[i]`, peaks at i + 1 and ends at i + 2."""
    filters = [np.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(len(corners) - 2)]
    return np.stack(filters, axis=1)


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale the last axis to unit L2 norm. Zero vectors stay zero."""
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + EPSILON)
