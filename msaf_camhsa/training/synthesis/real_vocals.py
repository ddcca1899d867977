"""Vary the corpus's recordings of real singers, alone or in songs, and keep their vocal intervals aligned."""

from pathlib import Path

import numpy as np
import scipy.signal
import soxr

from ...annotations.corpus import CorpusTrack
from ...audio.source import Audio
from ...features.spectra import EPSILON
from ...structure import Structure
from .effects import apply_recording_effects
from .performance import sample_smooth_noise
from .rendering import Rendering


def _load_transposed(path: Path, table_name: str, semitones: float, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a recording played faster or slower, and the vocal intervals in its table `table_name`."""
    speed = 2 ** (semitones / 12)
    samples = soxr.resample(Audio(path).read_samples(sample_rate), speed * sample_rate, sample_rate)
    rows = CorpusTrack(path.parents[1], path.stem, "train", 0.0).read_table(table_name)
    edges = np.maximum.accumulate(np.array([row[:2] for row in rows], float).ravel())  # lyric lines may overlap
    return samples, edges.reshape(-1, 2) / speed


def _produce_vocal(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Apply a studio's random treble boost, saturation, doubling and echo."""
    samples = scipy.signal.lfilter([1, -rng.uniform(0, 0.9)], [1], samples)
    samples /= samples.std() + EPSILON
    if rng.random() < 0.4:
        samples = np.tanh(10 ** rng.uniform(-0.6, 0.5) * samples)
    times = np.arange(len(samples)) / sample_rate
    dry = samples.copy()
    for _ in range(rng.choice([0, 0, 0, 1, 2, 3])):
        delays = rng.uniform(0.01, 0.04) + 0.003 * sample_smooth_noise(times, 0.25, rng)
        samples += rng.uniform(0.4, 1) * np.interp(times - delays, times, dry)
    echo_delay = round(rng.uniform(0.08, 0.4) * sample_rate)
    samples[echo_delay:] += max(rng.uniform(-0.3, 0.3), 0) * dry[:-echo_delay]
    return samples.astype(np.float32)


def render_real_vocal(path: Path, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a variant of an unaccompanied singer of the collection "vocals"."""
    samples, vocal_intervals = _load_transposed(path, "activity", rng.uniform(-2.5, 4.5), sample_rate)
    samples = apply_recording_effects(
        _produce_vocal(samples, sample_rate, rng), sample_rate, rng, vintage_probability=0
    )
    return Rendering(samples, Structure(len(samples) / sample_rate, (), ()), vocal_intervals)


def render_real_song(path: Path, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a variant of a song of the collection "songs_train", whose lyric lines are its vocal intervals."""
    samples, vocal_intervals = _load_transposed(path, "lines", rng.uniform(-3, 3), sample_rate)
    if rng.random() < 0.5:
        samples = apply_recording_effects(samples, sample_rate, rng, vintage_probability=0)
    return Rendering(samples, Structure(len(samples) / sample_rate, (), ()), vocal_intervals)
