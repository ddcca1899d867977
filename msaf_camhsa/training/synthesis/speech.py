"""Analyze a speaker's utterances into the syllables, pitch and spectral envelopes that the vocoder needs."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal

from ...audio.source import Audio
from ...errors import InputError
from ...features.spectra import EPSILON, get_hann_window

SAMPLE_RATE = 16000
FRAME_SECONDS = 0.01
ENVELOPE_FREQUENCIES = np.linspace(0, SAMPLE_RATE / 2, 257)
SYLLABLE_START, VOWEL_START, VOWEL_END, SYLLABLE_END = range(4)  # columns of `Speaker.syllables`
_WINDOW_SIZE = 512
_FFT_SIZE = 2 * _WINDOW_SIZE
_MAX_SPEAKER_SECONDS = 100
_MAX_UTTERANCE_SECONDS = 8
_MARGIN_SAMPLES = 400
_PITCH_LAGS = slice(SAMPLE_RATE // 420, SAMPLE_RATE // 75)  # 420 Hz down to 75 Hz


@dataclass(frozen=True)
class Speaker:
    """The vocoder parameters of one speaker, with one frame every `FRAME_SECONDS`.

    Attributes:
        envelopes: Shape (n_frames, len(ENVELOPE_FREQUENCIES)). Natural-log magnitudes, normalized per vowel.
        pitches: Shape (n_frames,). MIDI pitches, interpolated across unvoiced frames.
        voicing: Shape (n_frames,). From 0 for noise to 1 for a periodic signal.
        syllables: Shape (n_syllables, 4). The frame indices SYLLABLE_START, VOWEL_START, VOWEL_END and SYLLABLE_END.
    """

    envelopes: np.ndarray
    pitches: np.ndarray
    voicing: np.ndarray
    syllables: np.ndarray


def concatenate_utterances(paths: tuple[Path, ...], duration: float, rng: np.random.Generator) -> np.ndarray:
    """Concatenate trimmed, peak-normalized files at `SAMPLE_RATE` in random order, until `duration` seconds."""
    utterances: list[np.ndarray] = []
    for index in rng.permutation(len(paths)):
        try:
            samples = Audio(paths[index]).read_samples(SAMPLE_RATE)[: _MAX_UTTERANCE_SECONDS * SAMPLE_RATE]
        except InputError:  # a few files in the packages are corrupt
            continue
        peak = np.abs(samples).max()
        audible_indices = np.flatnonzero(np.abs(samples) >= 0.03 * peak)
        trimmed = samples[max(audible_indices[0] - _MARGIN_SAMPLES, 0) : audible_indices[-1] + _MARGIN_SAMPLES]
        utterances.append(np.pad(trimmed / (peak + EPSILON), _MARGIN_SAMPLES))
        if sum(map(len, utterances)) > duration * SAMPLE_RATE:
            break
    return np.concatenate(utterances)


def _estimate_f0(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's fundamental frequency in Hz and its voicing, from spectra of shape (n_frames, n_bins).

    The autocorrelation is divided by that of the window (Boersma 1993).
    """
    autocorrelation = scipy.fft.irfft(power)
    window_autocorrelation = scipy.fft.irfft(np.abs(scipy.fft.rfft(get_hann_window(_WINDOW_SIZE), _FFT_SIZE)) ** 2)
    window_correction = window_autocorrelation[_PITCH_LAGS] / window_autocorrelation[0]
    strengths = autocorrelation[:, _PITCH_LAGS] / (autocorrelation[:, :1] + EPSILON) / window_correction
    lags = np.arange(_PITCH_LAGS.start, _PITCH_LAGS.stop)
    octave_cost = 0.08 * np.log2(lags)  # penalizes subharmonics
    f0 = SAMPLE_RATE / lags[(strengths - octave_cost).argmax(axis=1)]

    has_low_band_energy = power[:, :64].sum(axis=1) > 0.3 * power.sum(axis=1)  # below 1 kHz
    voicing = np.clip(4 * (strengths.max(axis=1) - 0.4), 0, 1)
    voicing = scipy.ndimage.median_filter(np.where(has_low_band_energy, voicing, 0), 3)
    voiced_frames = np.flatnonzero(voicing > 0.9)
    return np.interp(np.arange(len(f0)), voiced_frames, scipy.ndimage.median_filter(f0[voiced_frames], 7)), voicing


def _compute_envelopes(power: np.ndarray, f0: np.ndarray) -> np.ndarray:
    """Return log-magnitude envelopes: `power` averaged over bands `f0` Hz wide, and constant below `f0`."""
    cumulative_power = power.cumsum(axis=1, dtype=float)
    band_widths = f0[:, None] * _FFT_SIZE / SAMPLE_RATE
    center_bins = np.maximum(np.arange(0, _WINDOW_SIZE + 1, 2), band_widths)
    low_bins = (center_bins - band_widths / 2).round().clip(0, _WINDOW_SIZE).astype(int)
    high_bins = (center_bins + band_widths / 2).round().clip(0, _WINDOW_SIZE).astype(int)
    band_power = np.take_along_axis(cumulative_power, high_bins, 1) - np.take_along_axis(cumulative_power, low_bins, 1)
    mean_power = band_power / np.maximum(high_bins - low_bins, 1)
    return scipy.ndimage.uniform_filter1d(0.5 * np.log(mean_power + 1e-7).astype(np.float32), 3, axis=1)


def _find_syllables(levels_db: np.ndarray, voicing: np.ndarray) -> np.ndarray:
    """Return `Speaker.syllables`. A syllable spans the level minima on either side of a voiced peak."""
    peaks, _ = scipy.signal.find_peaks(levels_db, height=np.percentile(levels_db, 95) - 14, prominence=3, distance=9)
    peaks = peaks[voicing[peaks] > 0.9]
    syllables = []
    for previous_peak, peak, next_peak in zip(peaks, peaks[1:], peaks[2:], strict=False):
        min_start = max(previous_peak, peak - 22)
        max_end = min(next_peak, peak + 25)
        start = min_start + levels_db[min_start:peak].argmin()
        end = peak + 1 + levels_db[peak + 1 : max_end + 1].argmin()
        is_vowel = (levels_db[start : end + 1] > levels_db[peak] - 5) & (voicing[start : end + 1] > 0.8)
        non_vowel_frames = np.concatenate([[start - 1], start + np.flatnonzero(~is_vowel), [end + 1]])
        vowel_start = non_vowel_frames[non_vowel_frames < peak][-1] + 1
        vowel_end = non_vowel_frames[non_vowel_frames > peak][0] - 1
        syllables.append((start, vowel_start, vowel_end, end))
    return np.array(syllables)


@functools.cache
def load_speaker(paths: tuple[Path, ...]) -> Speaker:
    """Analyze a fixed random subset of one speaker's utterance files."""
    samples = concatenate_utterances(paths, _MAX_SPEAKER_SECONDS, np.random.default_rng(0))
    frames = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW_SIZE)[:: round(FRAME_SECONDS * SAMPLE_RATE)]
    power = np.abs(scipy.fft.rfft(frames * get_hann_window(_WINDOW_SIZE), _FFT_SIZE)) ** 2
    f0, voicing = _estimate_f0(power)
    levels_db = scipy.ndimage.uniform_filter1d(10 * np.log10(power[:, 12:256].sum(axis=1) + 1e-6), 3)
    syllables = _find_syllables(levels_db, voicing)
    vowel_centers = (syllables[:, VOWEL_START] + syllables[:, VOWEL_END]) // 2
    vowel_log_levels = np.interp(np.arange(len(power)), vowel_centers, levels_db[vowel_centers]) * np.log(10) / 20
    envelopes = _compute_envelopes(power, np.where(voicing > 0.5, f0, 200))
    envelopes -= vowel_log_levels[:, None].astype(np.float32)
    return Speaker(envelopes, 69 + 12 * np.log2(f0 / 440), voicing, syllables)
