"""The autocorrelation tempogram (Grosche, Müller & Kurth 2010)."""

import numpy as np

from .arrays import split_into_frames
from .spectra import EPSILON, get_hann_window

_FRAMES_PER_BATCH = 512


def compute_onset_strength(log_mel: np.ndarray) -> np.ndarray:
    """Return the spectral flux of a frames × bands spectrogram, with one value per frame."""
    return np.maximum(np.diff(log_mel, axis=0, prepend=log_mel[:1]), 0).mean(axis=1)


def compute_tempogram(onsets: np.ndarray, *, window: int, n_lags: int, stride: int = 1) -> np.ndarray:
    """Return the local autocorrelation (frames × lags) around every `stride`-th frame, scaled to 1 at lag 0."""
    frames = split_into_frames(np.pad(onsets, (window // 2, window // 2 - 1)), window, stride)
    fft_length = window + n_lags
    batches = []
    for start in range(0, len(frames), _FRAMES_PER_BATCH):
        spectra = np.fft.rfft(frames[start : start + _FRAMES_PER_BATCH] * get_hann_window(window), fft_length)
        autocorrelation = np.fft.irfft(np.abs(spectra) ** 2, fft_length)[:, :n_lags]
        batches.append(autocorrelation / (autocorrelation[:, :1] + EPSILON))
    return np.concatenate(batches)
