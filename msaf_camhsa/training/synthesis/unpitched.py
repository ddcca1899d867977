"""Render sounds that have no key: drums alone, and noise."""

from pathlib import Path

import numpy as np

from .parts import Part
from .soundfont import synthesize_parts

_DRUM_KITS = (0, 8, 16, 24, 25, 32, 40)  # General MIDI programs
_DRUM_GROUPS = ((35, 36), (37, 38, 39, 40), (42, 44, 46, 51, 54, 69), (41, 43, 45, 47, 48, 50), (49, 57, 62, 63, 64))
_STEPS_PER_PATTERN = 32  # sixteenth notes


def render_drums(duration: float, soundfont: Path, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Render `duration` seconds of a random two-bar pattern on a random kit."""
    step_times = np.arange(0, duration, 15 / rng.uniform(70, 170))
    notes = []
    for group in (*_DRUM_GROUPS[:3], *(group for group in _DRUM_GROUPS if rng.random() < 0.3)):
        is_hit = rng.random(_STEPS_PER_PATTERN) < rng.uniform(0.05, 0.5)
        is_hit[rng.integers(_STEPS_PER_PATTERN)] = True
        starts = step_times[np.resize(is_hit, len(step_times))]
        velocities = rng.uniform(50, 115) + rng.uniform(-12, 12, len(starts))
        notes.append(np.column_stack(np.broadcast_arrays(starts, starts + 0.2, rng.choice(group), velocities)))
    part = Part(int(rng.choice(_DRUM_KITS)), True, np.vstack(notes), detune=rng.uniform(-3, 3))
    return synthesize_parts([part], soundfont, duration=duration, sample_rate=sample_rate)


def render_noise(duration: float, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Render `duration` seconds of noise with a random spectral slope, from blue to brown."""
    spectrum = np.fft.rfft(rng.normal(size=round(duration * sample_rate)))
    frequencies = np.linspace(0, sample_rate / 2, len(spectrum))
    samples = np.fft.irfft(spectrum * (frequencies + rng.uniform(20, 300)) ** rng.uniform(-1.2, 0.4))
    return (0.1 * samples / samples.std()).astype(np.float32)
