"""The baseline features of the GCCA and i-vector paper: MFCC, constant-Q and chroma, every 0.2 s."""

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from ..features.frames import Frames
from ..features.mel import build_mel_filter_bank
from ..features.silence import is_steady
from ..features.spectra import EPSILON, FilterBank, build_triangular_filters, compute_magnitudes, iterate_chunks

if TYPE_CHECKING:
    from ..audio.source import Audio

VIEWS = ("mfcc", "cqt", "chroma")
N_COMPONENTS = 20
_SAMPLE_RATE = 32000
_HOP = 6400
_WINDOW_SIZES = {"mfcc": 19200, "cqt": 19200, "chroma": 12800}
_MIN_CQT_HZ = 62
_MIN_CHROMA_HZ = 440 * 2 ** (-34 / 12)  # B1
_N_OCTAVES = 8


@functools.cache
def _build_filter_bank(view: str) -> FilterBank:
    if view == "mfcc":
        return build_mel_filter_bank(
            sample_rate=_SAMPLE_RATE, window=_WINDOW_SIZES[view], n_bands=40, low_hz=66, high_hz=7000
        )
    bins_per_octave = 8 if view == "cqt" else 12
    min_hz = _MIN_CQT_HZ if view == "cqt" else _MIN_CHROMA_HZ
    corners = min_hz * 2 ** (np.arange(-1, bins_per_octave * _N_OCTAVES + 1) / bins_per_octave)
    return FilterBank(build_triangular_filters(np.fft.rfftfreq(_WINDOW_SIZES[view], 1 / _SAMPLE_RATE), corners))


def _convert_band_power(view: str, power: np.ndarray) -> np.ndarray:
    """Convert a whole track's filter-bank `power` (frames × bands) to the values of `view`."""
    if is_steady(power):  # normalisation would amplify the rounding errors of a constant signal
        power = np.broadcast_to(power[len(power) // 2], power.shape)
    power = power / (power.sum(axis=1).mean(dtype=float) + EPSILON)  # makes the result independent of gain
    if view == "chroma":
        chroma = np.roll(np.sqrt(power).reshape(-1, _N_OCTAVES, 12).sum(axis=1), -1, axis=1)
        return chroma / (chroma.max(axis=1, keepdims=True) + 1e-4)
    decibels = 10 * np.log10(power + 1e-8)
    if view != "mfcc":
        return decibels
    import scipy.fft  # slow to import, and every analysis loads this module

    return scipy.fft.dct(decibels, norm="ortho")[:, :N_COMPONENTS]


def compute_views(audio: Audio, views: Collection[str]) -> dict[str, Frames]:
    """Compute `views` in one pass: "mfcc" (20, with c0), "cqt" (64 bands in dB) or "chroma" (12, from C)."""
    margin = max(_WINDOW_SIZES.values()) // 2
    powers: dict[str, list[np.ndarray]] = {view: [] for view in views}
    for chunk in iterate_chunks(audio.iterate_blocks(_SAMPLE_RATE), step=32 * _HOP, margin=margin):
        spectra = {
            size: compute_magnitudes(chunk, margin=margin, window=size, hop=_HOP) ** 2
            for size in {_WINDOW_SIZES[view] for view in views}
        }
        for view in views:
            powers[view].append(_build_filter_bank(view)(spectra[_WINDOW_SIZES[view]]))
    features = {}
    for view, chunks in powers.items():
        values = _convert_band_power(view, np.concatenate(chunks)).astype(np.float32)
        features[view] = Frames(values, np.arange(len(values)) * _HOP / _SAMPLE_RATE, audio.duration)
    return features


def normalise_frames(decibels: np.ndarray) -> np.ndarray:
    """Scale each constant-Q frame of `decibels` (frames × bands) to unit length."""
    return decibels / np.linalg.norm(decibels, axis=1, keepdims=True)


def compute_principal_axes(values: np.ndarray, n_axes: int) -> np.ndarray:
    """Return the principal axes (dimensions × `n_axes`) of `values` (frames × dimensions), by decreasing variance.

    Each axis's largest entry is made positive, since the signs of eigenvectors differ between builds of LAPACK.
    """
    centred = values - values.mean(axis=0, dtype=float)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :n_axes]
    largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
    return axes * np.sign(largest_entries)


def reduce_cqt(decibels: np.ndarray, *, with_norm: bool = False) -> np.ndarray:
    """Compute the paper's CQT feature: unit-length frames on the track's 20 principal components, times 10.

    Args:
        decibels: Frames × bands of the view "cqt".
        with_norm: Whether to add the original plugin's 21st value, the frame's norm divided by the maximum norm.
    """
    unit_frames = normalise_frames(decibels)
    axes = compute_principal_axes(unit_frames, N_COMPONENTS)
    components = (unit_frames - unit_frames.mean(axis=0, dtype=float)) @ axes
    if with_norm:
        norms = np.linalg.norm(decibels, axis=1, keepdims=True)
        components = np.hstack([components, norms / norms.max()])
    return 10 * components
