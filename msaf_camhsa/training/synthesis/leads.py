"""Improvise and render lead instruments that bend, glide and swell like a voice: hard negatives for vocal detection."""

from pathlib import Path

import numpy as np
import scipy.signal
import soxr

from ...features.spectra import EPSILON
from .parts import END, PITCH, PITCH_BEND, PITCH_BEND_CENTER, START, VELOCITY, Part
from .performance import sample_smooth_noise
from .soundfont import synthesize_parts

# Guitars, horns, strings, harmonica, organs, pianos and synthesisers, as zero-based General MIDI programs.
SOLO_PROGRAMS = (26, 27, 29, 29, 30, 30, 30, 56, 57, 59, 64, 65, 66, 66, 71, 73, 40, 110, 22, 22, 16, 18, 0, 4, 80, 81)
_PENTATONIC_SCALE = np.array([0, 3, 5, 7, 10])
_OVERSAMPLING = 3  # keeps the distortion's aliases quiet
_WAVETABLE_SIZE = 512


def improvise_solo(
    start: float, end: float, beat_seconds: float, scale: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return n × 4 notes between two times that never repeat: phrases of runs and held notes on `scale`."""
    pitches = np.sort((scale[:, None] + 12 * np.arange(4, 8)).ravel()) + 12 * rng.choice([-1, 0, 0])
    pitches = pitches[pitches > 43]
    degree = len(pitches) // 3
    time = start
    notes = []
    while time < end:
        unit = beat_seconds / rng.choice([1, 2, 2, 2, 3, 4, 4])
        velocity = rng.uniform(75, 115)
        for length in [*(unit * rng.choice([1, 1, 1, 2, 3], rng.integers(2, 18))), beat_seconds * rng.integers(1, 5)]:
            degree = int(np.clip(degree + rng.choice([-2, -1, -1, 0, 1, 1, 2]), 0, len(pitches) - 4))
            notes.append((time, time + length * rng.uniform(0.9, 1), pitches[degree], velocity + rng.normal(0, 6)))
            time += length
        time = start + beat_seconds * (np.ceil((time - start) / beat_seconds) + rng.choice([0, 0, 1, 2]))
    played = np.array(notes).clip(None, [np.inf, end, 127, 127])
    return played[played[:, START] < end]


def _sample_expression(notes: np.ndarray, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return offsets in semitones at `times`: bends into some notes, and vibrato that grows on held ones."""
    note_indices = np.searchsorted(notes[1:, START], times)
    elapsed = np.maximum(times - notes[note_indices, START], 0)
    is_long = notes[:, END] - notes[:, START] > 0.25
    bend_depths = rng.choice([0.5, 1, 2], len(notes)) * (is_long & (rng.random(len(notes)) < rng.uniform(0.1, 0.8)))
    bends = bend_depths[note_indices] * np.exp(-elapsed / rng.uniform(0.04, 0.2, len(notes))[note_indices])
    cycles = rng.uniform(4.5, 7) * times + 0.5 * sample_smooth_noise(times, 0.7, rng)
    vibrato = rng.uniform(0, 0.7) * ((elapsed - 0.15) / 0.3).clip(0, 1) * np.sin(2 * np.pi * cycles)
    return vibrato - bends + rng.uniform(0, 0.1) * sample_smooth_noise(times, 0.08, rng)


def build_solo_part(notes: np.ndarray, rng: np.random.Generator) -> Part:
    """Give `notes` to a random lead instrument, with pitch bends."""
    times = np.arange(notes[0, START], notes[-1, END], 0.02)
    values = (PITCH_BEND_CENTER + 4096 * _sample_expression(notes, times, rng)).clip(0, 16383)
    controls = np.column_stack([times, np.full(len(times), PITCH_BEND), values])
    return Part(int(rng.choice(SOLO_PROGRAMS)), False, notes, controls, gain=rng.uniform(1, 2))


def _synthesize_oscillator(notes: np.ndarray, n_samples: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Play `notes` legato on a wavetable with a random spectrum, which is brighter where it is louder."""
    control_times = np.arange(0, n_samples / sample_rate + 0.01, 0.005)
    note_indices = np.searchsorted(notes[1:, START], control_times)
    glide = np.exp(-0.005 / rng.uniform(0.002, 0.05))
    pitches = notes[note_indices, PITCH] - notes[0, PITCH]
    pitches = scipy.signal.lfilter([1 - glide], [1, -glide], pitches) + notes[0, PITCH]
    pitches += _sample_expression(notes, control_times, rng)
    elapsed = np.maximum(control_times - notes[note_indices, START], 0)
    remaining = notes[note_indices, END] + 0.03 - control_times
    decay_seconds = 10 ** rng.uniform(-0.5, 1.3)
    gains = (
        (elapsed / rng.uniform(0.005, 0.08)).clip(0, 1)
        * np.exp(-elapsed / decay_seconds)
        * (remaining / 0.04).clip(0, 1)
    )
    gains *= (
        notes[note_indices, VELOCITY] / 100 * np.exp(rng.uniform(0, 0.3) * sample_smooth_noise(control_times, 0.2, rng))
    )

    times = np.arange(n_samples) / sample_rate
    cycles = np.cumsum(440 * 2 ** ((np.interp(times, control_times, pitches) - 69) / 12)) / sample_rate
    table_indices = (cycles % 1 * _WAVETABLE_SIZE).astype(int)
    numbers = np.arange(1, 21)
    amplitudes = rng.lognormal(0, 0.6, len(numbers)) * numbers ** -rng.uniform(0.4, 1.5)
    spectrum = amplitudes * np.exp(2j * np.pi * rng.random(len(numbers)))
    dull, bright = (np.fft.irfft([0, *(spectrum * numbers**-tilt)], _WAVETABLE_SIZE) for tilt in (1.2, 0))
    envelope = np.interp(times, control_times, gains)
    waveform = dull[table_indices] + envelope * (bright - dull)[table_indices]
    breath = rng.uniform(0, 0.08) * waveform.std() * rng.standard_normal(n_samples)
    return envelope * (waveform + breath)


def _apply_resonances(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Apply fixed resonances, as of a horn or a cabinet, and at times a moving one, as of a wah pedal."""
    transform = scipy.signal.ShortTimeFFT.from_window("hann", sample_rate, 512, 384)
    octaves = np.log2(transform.f.clip(50))[:, None]
    spectra = transform.stft(samples)
    decibels = rng.uniform(2, 8) * sample_smooth_noise(octaves[:, 0], 0.4, rng)[:, None]
    if rng.random() < 0.2:
        centres = 9.7 + 0.6 * sample_smooth_noise(np.arange(spectra.shape[1]) * transform.delta_t, 0.25, rng)
        decibels = decibels + 15 * np.exp(-(((octaves - centres) / 0.4) ** 2))
    return transform.istft(spectra * 10 ** (decibels / 20), k1=len(samples))


def render_lead(duration: float, soundfont: Path, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Render an unaccompanied solo on a soundfont's instrument or an oscillator, often through an amplifier."""
    scale = (_PENTATONIC_SCALE + rng.integers(12)) % 12
    notes = improvise_solo(0.2, duration - 0.5, rng.uniform(0.35, 0.9), scale, rng)
    high_rate = _OVERSAMPLING * sample_rate
    if rng.random() < 0.5:
        samples = synthesize_parts([build_solo_part(notes, rng)], soundfont, duration=duration, sample_rate=high_rate)
    else:
        samples = _synthesize_oscillator(notes, round(duration * high_rate), high_rate, rng)
    samples = samples / (samples.std() + EPSILON)
    if rng.random() < 0.5:
        samples = np.tanh(10 ** rng.uniform(-0.2, 1.2) * samples + rng.uniform(0, 0.5))
    samples = _apply_resonances(soxr.resample(samples - samples.mean(), high_rate, sample_rate), sample_rate, rng)
    return samples.astype(np.float32)
