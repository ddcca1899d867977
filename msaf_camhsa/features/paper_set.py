"""The features of Chen & Yoshii 2025, section V-B: CQT chroma, 80 mel bands and 384 tempogram lags, every 0.5 s."""

import numpy as np

from .mel import build_mel_filter_bank, compute_log_mel
from .spectra import EPSILON, compute_power_spectra, pool_frames
from .tempogram import compute_onset_strength, compute_tempogram

SAMPLE_RATE = 32000
HOP = 1600
MARGIN = 16000
ROWS_PER_FRAME = 10
_WINDOW = 3200


def measure_chunk(chunk: np.ndarray, *, mel_high_hz: float) -> dict[str, np.ndarray]:
    """Return chroma and mel power every `HOP` samples of a chunk, which has `MARGIN` extra samples on each side."""
    import librosa

    filter_bank = build_mel_filter_bank(
        sample_rate=SAMPLE_RATE, window=_WINDOW, n_bands=80, low_hz=80, high_hz=mel_high_hz
    )
    mel = filter_bank(compute_power_spectra(chunk, margin=MARGIN, window=_WINDOW, hop=HOP))
    cqt = np.abs(librosa.cqt(chunk, sr=SAMPLE_RATE, hop_length=HOP, n_bins=84)).T  # C1 to B7
    chroma = cqt[MARGIN // HOP :][: len(mel)].reshape(-1, 7, 12).sum(axis=1)
    return {"chroma": chroma, "mel": mel}


def compute_features(spectra: dict[str, np.ndarray], gain: float) -> dict[str, np.ndarray]:
    """Convert one song's rows of `measure_chunk` to features, after an amplitude `gain`."""
    chroma = pool_frames(spectra["chroma"], ROWS_PER_FRAME)
    onsets = compute_onset_strength(compute_log_mel(spectra["mel"], gain, _WINDOW))
    return {
        "chroma": chroma / (chroma.max(axis=1, keepdims=True) + EPSILON),
        "mel": compute_log_mel(pool_frames(spectra["mel"], ROWS_PER_FRAME), gain, _WINDOW),
        "tempogram": pool_frames(compute_tempogram(onsets, window=384, n_lags=384), ROWS_PER_FRAME),
    }
