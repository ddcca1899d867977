"""Synthesize singing with a source-filter vocoder that time-stretches spoken syllables over a melody."""

from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

from ...features.silence import find_runs
from ...features.spectra import EPSILON, get_hann_window
from . import speech
from .parts import END, PITCH, START, SYLLABLE, VELOCITY
from .performance import sample_smooth_noise
from .speech import Speaker

NO_VOCALS = np.zeros((0, 2))  # the vocal intervals of instrumental audio
_FRAME_SECONDS = 0.0116
_HOPS_PER_WINDOW = 4
_MAX_VOCAL_GAP_SECONDS = 0.35  # shorter rests are part of a vocal interval
_BACKING_VELOCITY_THRESHOLD = 100
_NOISE_FRAME_COUNT = 997


class _Frames(NamedTuple):
    """The vocoder frames to synthesize. Each array has shape (n_frames,)."""

    times: np.ndarray  # in seconds
    note_indices: np.ndarray
    speech_positions: np.ndarray  # fractional indices into the speaker's frames
    speech_indices: np.ndarray  # `speech_positions`, rounded


class _Voice(NamedTuple):
    """The transformation from a speaker to a singer."""

    formant_ratio: float
    speaking_pitch: float  # a MIDI pitch


def _align_syllables(notes: np.ndarray, speaker: Speaker, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `times`, a fractional speech frame index and whether a syllable is active.

    Each vowel starts at its note's onset. Adjacent notes with the same syllable form a melisma.
    """
    rest_seconds = notes[1:, START] - notes[:-1, END]
    is_syllable_start = np.append(True, (np.diff(notes[:, SYLLABLE]) != 0) | (rest_seconds > 0.15))
    is_syllable_end = np.append(is_syllable_start[1:], True)
    syllables = speaker.syllables[notes[is_syllable_start, SYLLABLE].astype(int) % len(speaker.syllables)]
    onset_seconds, _, coda_seconds = (np.diff(syllables, axis=1) * speech.FRAME_SECONDS).T

    vowel_starts = notes[is_syllable_start, START]
    starts = vowel_starts - np.minimum(onset_seconds + 0.005, 0.35 * np.diff(vowel_starts, prepend=-1))
    ends = np.minimum(notes[is_syllable_end, END], np.append(starts[1:], np.inf) - 1e-3)
    vowel_ends = ends - np.minimum(coda_seconds + 0.005, 0.3 * (ends - vowel_starts))
    knots = np.column_stack([starts, vowel_starts, vowel_ends, ends]).ravel()
    is_active = np.searchsorted(knots, times) % 4 != 0  # every fourth interval lies between two syllables
    return np.interp(times, knots, syllables.ravel()), is_active


def _sample_voice(speaker: Speaker, rng: np.random.Generator) -> _Voice:
    """Sample a voice. Most speakers are female, so half of the high voices are shifted to a male range."""
    median_pitch = np.median(speaker.pitches)
    if median_pitch > 53 and rng.random() < 0.5:
        return _Voice(formant_ratio=rng.uniform(0.8, 0.92), speaking_pitch=rng.uniform(44, 50))
    return _Voice(formant_ratio=rng.uniform(0.92, 1.12), speaking_pitch=median_pitch)


def _sample_sung_contour(notes: np.ndarray, frames: _Frames, rng: np.random.Generator) -> np.ndarray:
    """Sample each frame's MIDI pitch, with portamento, scoops, falls, vibrato and drift."""
    times = frames.times
    note_indices = frames.note_indices
    seconds_since_onset = np.maximum(times - notes[note_indices, START], 0)
    seconds_to_offset = np.abs(notes[note_indices, END] - times)
    is_pitch_corrected = rng.random() < 0.15
    deviation_scale = 0.15 if is_pitch_corrected else rng.uniform(0.5, 1.4)

    target_pitches = np.nan_to_num(notes[:, PITCH], nan=60) + deviation_scale * rng.normal(0, 0.15, len(notes))
    scoops = rng.exponential(0.9, len(notes))[note_indices] * np.exp(-seconds_since_onset / rng.uniform(0.03, 0.1))
    falls = rng.exponential(1.2, len(notes))[note_indices] * np.exp(-seconds_to_offset / 0.05)
    portamento_frames = max(deviation_scale * rng.uniform(1.5, 4), 0.3)
    contour = target_pitches[note_indices] - deviation_scale * (scoops + falls)
    contour = scipy.ndimage.gaussian_filter1d(contour, portamento_frames)

    vibrato_hz = rng.uniform(4.8, 6.8) + 0.4 * sample_smooth_noise(times, 0.7, rng)
    vibrato_cycles = np.cumsum(vibrato_hz) * _FRAME_SECONDS
    vibrato_depths = rng.uniform(0, 0.85) ** 2 * np.clip((seconds_since_onset - 0.15) / 0.4, 0, 1)
    vibrato = vibrato_depths * np.sin(2 * np.pi * vibrato_cycles)
    drift = 0.13 * sample_smooth_noise(times, 0.2, rng)
    jitter = 0.07 * sample_smooth_noise(times, 0.035, rng)
    return contour + deviation_scale * (vibrato + drift + jitter)


def _sample_pitch_contour(
    notes: np.ndarray, frames: _Frames, speaker: Speaker, voice: _Voice, rng: np.random.Generator
) -> np.ndarray:
    """Sample each frame's MIDI pitch: the melody in the voice's octave, or the speaker's intonation for rap."""
    sung_contour = _sample_sung_contour(notes, frames, rng)
    is_rap = np.isnan(notes[frames.note_indices, PITCH])
    if not is_rap.all():
        target_median_pitch = voice.speaking_pitch + rng.uniform(4, 12)
        sung_contour += 12 * np.rint((target_median_pitch - np.median(sung_contour[~is_rap])) / 12)
    intonation = speaker.pitches[frames.speech_indices] - np.median(speaker.pitches)
    rap_contour = rng.uniform(0.4, 1) * intonation + voice.speaking_pitch + rng.uniform(0, 6)
    return np.where(is_rap, scipy.ndimage.uniform_filter1d(rap_contour, 3), sung_contour)


def _generate_pulse_train(pitches: np.ndarray, hop_size: int, sample_rate: int) -> np.ndarray:
    """Return a band-limited pulse train of shape (n_frames, hop_size), with the power density of white noise."""
    cycles_per_sample = (440 * 2 ** ((pitches.clip(36, 90) - 69) / 12) / sample_rate).astype(np.float32)
    frame_fractions = np.arange(hop_size, dtype=np.float32) / hop_size
    ramps = np.diff(cycles_per_sample, append=cycles_per_sample[-1])[:, None] * frame_fractions
    cycles = np.cumsum(cycles_per_sample[:, None] + ramps, dtype=float)
    half_phases = (np.pi * (cycles - np.rint(cycles))).astype(np.float32).reshape(-1, hop_size) + np.float32(1e-6)
    n_terms = 2 * np.floor(0.49 / cycles_per_sample)[:, None] + 1
    dirichlet_kernel = np.sin(n_terms * half_phases) / np.sin(half_phases)
    return (dirichlet_kernel - 1) / np.sqrt(n_terms)


def _generate_voiced_source(
    notes: np.ndarray, frames: _Frames, contour: np.ndarray, hop_size: int, sample_rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Sum the pulse trains of the lead voice and up to three backing voices, as shape (n_frames, hop_size)."""
    source = _generate_pulse_train(contour, hop_size, sample_rate)
    has_backing = notes[frames.note_indices, VELOCITY] > _BACKING_VELOCITY_THRESHOLD
    n_backing_voices = rng.choice([0, 1, 1, 2, 3])
    for interval in rng.choice([0, 0, 0, 3.5, 7, -5, 12, -12], n_backing_voices):
        is_double_tracked = interval == 0 and rng.random() < 0.3
        backing_contour = contour + np.rint(interval) + 0.15 * sample_smooth_noise(frames.times, 0.15, rng)
        gains = np.where(has_backing | is_double_tracked, rng.uniform(0.3, 0.9), 0).astype(np.float32)
        source += _generate_pulse_train(backing_contour, hop_size, sample_rate) * gains[:, None]
    return source


def _interpolate_envelopes(
    speaker: Speaker, speech_positions: np.ndarray, frequencies: np.ndarray, formant_ratio: float
) -> np.ndarray:
    """Return log magnitudes of shape (n_frames, len(frequencies)), with the formants scaled by `formant_ratio`."""
    bins = np.rint(frequencies / formant_ratio / speech.ENVELOPE_FREQUENCIES[1]).astype(int)
    bins = np.minimum(bins, len(speech.ENVELOPE_FREQUENCIES) - 2)
    indices = speech_positions.astype(int)
    weights = (speech_positions % 1).astype(np.float32)[:, None]
    previous_envelopes = speaker.envelopes[indices]
    return (previous_envelopes + weights * (speaker.envelopes[indices + 1] - previous_envelopes))[:, bins]


def _compute_vocal_spectra(
    source: np.ndarray, frames: _Frames, speaker: Speaker, voice: _Voice, sample_rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Mix the voiced `source` with noise and apply the vocal tract filter. Return the STFT, (n_frames, n_bins)."""
    n_frames, hop_size = source.shape
    window_size = _HOPS_PER_WINDOW * hop_size
    window = get_hann_window(window_size)
    frequencies = np.fft.rfftfreq(window_size, 1 / sample_rate)
    source_frames = sliding_window_view(np.pad(source.ravel(), window_size // 2), window_size)[:-1:hop_size]
    voiced_spectra = scipy.fft.rfft(source_frames * window)
    noise_table = scipy.fft.rfft(rng.standard_normal((_NOISE_FRAME_COUNT, window_size), np.float32) * window)
    noise_spectra = noise_table[rng.integers(_NOISE_FRAME_COUNT, size=n_frames)]

    vocal_effort = rng.uniform(-0.3, 1)  # higher effort flattens the spectral tilt
    is_shouted = rng.random() < 0.1
    roughness = rng.uniform(0.3, 0.7) if is_shouted else rng.uniform(0.02, 0.15)
    aperiodicity = np.minimum(roughness + (frequencies / rng.uniform(4000, 11000)) ** 2, 0.9).astype(np.float32)
    periodicity = speaker.voicing[frames.speech_indices].astype(np.float32)[:, None] * (1 - aperiodicity)
    spectra = voiced_spectra * periodicity + noise_spectra * (1 - periodicity)

    singers_formant = rng.uniform(0, 1) * np.exp(-(((frequencies - 2900 * voice.formant_ratio) / 600) ** 2))
    log_gains = 0.55 * vocal_effort * np.log(frequencies.clip(200, 3000)) + singers_formant
    log_gains[frequencies < rng.uniform(60, 180)] -= 2  # a low-cut filter
    envelopes = _interpolate_envelopes(speaker, frames.speech_positions, frequencies, voice.formant_ratio)
    spectra *= np.exp(envelopes + (log_gains - log_gains.mean()).astype(np.float32))
    return spectra


def _sample_frame_gains(
    spectra: np.ndarray, notes: np.ndarray, frames: _Frames, rng: np.random.Generator
) -> np.ndarray:
    """Sample each frame's gain, from dynamic range compression, the note's velocity and a random fluctuation."""
    levels = np.abs(spectra).mean(axis=1)
    compressor_gains = (levels / np.median(levels) + 0.15) ** -rng.uniform(0.1, 0.7)
    velocity_gains = (notes[frames.note_indices, VELOCITY] / 100) ** 0.7
    return compressor_gains * (velocity_gains * np.exp(0.1 * sample_smooth_noise(frames.times, 0.15, rng)))


def _overlap_add(spectra: np.ndarray, frame_indices: np.ndarray, hop_size: int, n_samples: int) -> np.ndarray:
    """Invert an STFT of which only the frames at `frame_indices` are nonzero."""
    window_size = _HOPS_PER_WINDOW * hop_size
    frame_blocks = (scipy.fft.irfft(spectra) * get_hann_window(window_size)).reshape(-1, _HOPS_PER_WINDOW, hop_size)
    output_blocks = np.zeros((n_samples // hop_size + _HOPS_PER_WINDOW + 1, hop_size), np.float32)
    for offset in range(_HOPS_PER_WINDOW):
        output_blocks[frame_indices + offset] += frame_blocks[:, offset]
    return output_blocks.ravel()[window_size // 2 :][:n_samples]


def _apply_vocal_effects(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> None:
    """Apply, in place, saturation with probability 0.2 and an echo with probability 0.5."""
    if rng.random() < 0.2:
        samples[:] = np.tanh(samples / 1.5) * 1.7
    echo_delay = round(rng.uniform(0.07, 0.4) * sample_rate)
    echo_gain = max(rng.uniform(-0.25, 0.25), 0)
    samples[echo_delay:] += echo_gain * samples[:-echo_delay]


def synthesize_vocals(
    notes: np.ndarray, speaker: Speaker, n_samples: int, sample_rate: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Synthesize a melody in a random voice derived from `speaker`.

    `notes` has shape (n_notes, 5) and is sorted by onset. A NaN pitch is rapped, and a velocity above 100 enables
    backing voices.

    Returns:
        `n_samples` float32 samples with about unit power while the voice is active, and the vocal intervals in
        seconds, shape (n_intervals, 2).
    """
    hop_size = round(_FRAME_SECONDS * sample_rate)
    times = np.arange(n_samples // hop_size) * hop_size / sample_rate
    speech_positions, is_active = _align_syllables(notes, speaker, times)
    frame_indices = np.flatnonzero(scipy.ndimage.maximum_filter1d(is_active, 9))  # rests are not synthesized
    if not len(frame_indices):
        return np.zeros(n_samples, np.float32), NO_VOCALS
    frames = _Frames(
        times=times[frame_indices],
        note_indices=np.searchsorted(notes[1:, START], times[frame_indices] + 0.03),
        speech_positions=speech_positions[frame_indices],
        speech_indices=speech_positions[frame_indices].round().astype(int),
    )

    voice = _sample_voice(speaker, rng)
    contour = _sample_pitch_contour(notes, frames, speaker, voice, rng)
    source = _generate_voiced_source(notes, frames, contour, hop_size, sample_rate, rng)
    spectra = _compute_vocal_spectra(source, frames, speaker, voice, sample_rate, rng)
    gains = np.where(is_active[frame_indices], _sample_frame_gains(spectra, notes, frames, rng), 0)
    spectra *= gains.astype(np.float32)[:, None]

    samples = _overlap_add(spectra, frame_indices, hop_size, n_samples)
    samples /= np.sqrt(samples @ samples / (hop_size * is_active.sum())) + np.float32(EPSILON)
    _apply_vocal_effects(samples, sample_rate, rng)
    is_vocal = scipy.ndimage.grey_closing(is_active.astype(np.uint8), round(_MAX_VOCAL_GAP_SECONDS / _FRAME_SECONDS))
    return samples, find_runs(is_vocal > 0) * hop_size / sample_rate


def mix_vocals(
    accompaniment: np.ndarray, notes: np.ndarray, speaker: Speaker, sample_rate: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Mix vocals for `notes`, in any order, into `accompaniment` at -7 to 4 dB. Return the mix and vocal intervals."""
    notes = notes[np.argsort(notes[:, START])]
    notes = notes[np.diff(notes[:, START], prepend=-1) > 0.06]
    if not len(notes):
        return accompaniment, NO_VOCALS
    vocals, vocal_intervals = synthesize_vocals(notes, speaker, len(accompaniment), sample_rate, rng)
    gain = np.float32(accompaniment.std() * 10 ** (rng.uniform(-7, 4) / 20))
    return accompaniment + vocals * gain, vocal_intervals
