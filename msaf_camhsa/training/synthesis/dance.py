"""Compose electronic dance loops: drum machine, bass line, chords, arpeggio and lead."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .loops import BARS_PER_LOOP, DRUMS, Loop, synthesize_loop
from .lyrics import compose_melody
from .parts import CHORD_PROGRAMS, LEAD_PROGRAMS, PAD_PROGRAMS, PITCH, START, VELOCITY, Part

_STEPS_PER_BAR = 16
_STEP_COUNT = BARS_PER_LOOP * _STEPS_PER_BAR
_ALL_STEPS = np.arange(_STEP_COUNT)
_OFFBEAT_STEPS = _ALL_STEPS[2::4]
_MINOR_SCALE = np.array([0, 2, 3, 5, 7, 8, 10])
_SYNTH_PROGRAMS = (80, 81, 81, 81, 82, 84, 86, 87, 62, 63, 50, 90, 0, 1, 4, 10, 11, 45)
_SYNTH_BASS_PROGRAMS = (38, 39, 39, 87, 81, 80, 33)
_CYMBAL_KEYS = (42, 42, 42, 46, 70, 51, 54)
_COMMON_RHYTHMS = (
    (2, 6, 10, 14), (0, 3, 6, 8, 11, 14), (0, 3, 6, 10, 12), range(0, 16, 2), range(16), (0,), (0, 6), (0, 8),
)  # fmt: skip
_TRIPLET_TEMPO_RANGE = (54, 135)
_KICK_SECONDS = 0.4
_LAYER_LEVELS_DB = np.array([0, -6, -14, -2, -5, -7, -10, -4])  # kick, snare, cymbals, bass, keys, pad, arpeggio, lead
_CYMBAL_LAYER = 2


class _Style(NamedTuple):
    """A family of drum patterns. Steps are sixteenth notes within a bar."""

    probability: float
    tempo_range: tuple[int, int]  # in BPM
    kick_patterns: tuple[tuple[int, ...], ...]
    snare_steps: tuple[int, ...]


_STYLES = (
    _Style(0.28, (116, 145), ((0, 4, 8, 12),), (4, 12)),
    _Style(0.24, (145, 210), ((0, 4, 8, 12),), (4, 12)),
    _Style(0.16, (150, 200), ((0, 10), (0, 6, 10), (0, 7, 10), (0, 2, 10), (0, 8, 10)), (4, 12)),
    _Style(0.06, (138, 160), ((0,), (0, 6), (0, 3, 14), (0, 11)), (8,)),
    _Style(0.26, (78, 140), ((0, 10), (0, 7, 8), (0, 3, 10), (0, 6, 8), (0, 8, 11), (0, 3, 6, 10), (0, 8)), (4, 12)),
)


@dataclass(frozen=True)
class _SongSettings:
    """The settings that all loops of a song share."""

    style: _Style
    is_syncopated: bool
    step_seconds: float
    step_offsets: np.ndarray  # shape (4,); the swing or triplet displacement of each step in a beat, in steps
    tonic: int  # a pitch class
    kick_samples: np.ndarray
    sidechain_depth: float  # from 0 to 1
    bass_program: int
    keys_program: int
    pad_program: int
    arpeggio_program: int
    lead_program: int
    drum_kit: int
    snare_key: int

    @property
    def loop_seconds(self) -> float:
        return _STEP_COUNT * self.step_seconds

    def compute_step_times(self, steps: np.ndarray) -> np.ndarray:
        """Convert step indices to seconds."""
        return (steps + self.step_offsets[steps % 4]) * self.step_seconds


def _synthesize_kick(sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a random kick drum: a saturated, falling sine sweep with a noise transient."""
    times = np.arange(int(_KICK_SECONDS * sample_rate)) / sample_rate
    frequencies = rng.uniform(42, 62) + rng.uniform(80, 700) * np.exp(-times * rng.uniform(30, 120))
    sweep = np.sin(2 * np.pi * frequencies.cumsum() / sample_rate) * np.exp(-times * rng.uniform(7, 25))
    transient = rng.uniform(0, 0.6) * rng.standard_normal(len(times)) * np.exp(-times * 250)
    drive = rng.choice([1, 2, 4, 12])
    return np.tanh((sweep + transient) * drive) * (1 - times / _KICK_SECONDS)


def _sample_song_settings(sample_rate: int, is_syncopated: bool, rng: np.random.Generator) -> _SongSettings:
    style = _STYLES[rng.choice(len(_STYLES), p=[style.probability for style in _STYLES])]
    has_triplets = is_syncopated and rng.random() < 0.25
    tempo = rng.uniform(*(_TRIPLET_TEMPO_RANGE if has_triplets else style.tempo_range))
    tonic = int(rng.integers(12))
    swing = rng.choice([0, 0, 0, 0.15, 0.3])
    return _SongSettings(
        style=style,
        is_syncopated=is_syncopated,
        step_seconds=15 / tempo,
        step_offsets=np.array([0, 1 / 3, 2 / 3, -0.3] if has_triplets else [0, swing, 0, swing]),
        tonic=tonic,
        kick_samples=_synthesize_kick(sample_rate, rng),
        sidechain_depth=max(rng.uniform(-0.5, 0.9), 0),
        bass_program=int(rng.choice(_SYNTH_BASS_PROGRAMS)),
        keys_program=int(rng.choice(_SYNTH_PROGRAMS + CHORD_PROGRAMS[:12])),
        pad_program=int(rng.choice(PAD_PROGRAMS)),
        arpeggio_program=int(rng.choice(_SYNTH_PROGRAMS)),
        lead_program=int(rng.choice(_SYNTH_PROGRAMS + LEAD_PROGRAMS)),
        drum_kit=int(rng.choice([0, 16, 24, 25, 25])),
        snare_key=int(rng.choice([38, 39, 40])),
    )


def _sample_rhythm(rng: np.random.Generator) -> np.ndarray:
    """Sample the onset steps of a pattern that repeats every one or two bars."""
    period = _STEPS_PER_BAR * int(rng.choice([1, 2]))
    if rng.random() < 0.7:
        bar_steps = _COMMON_RHYTHMS[rng.integers(len(_COMMON_RHYTHMS))]
        return np.flatnonzero(np.isin(_ALL_STEPS % _STEPS_PER_BAR, bar_steps))
    metrical_weights = np.resize([1.6, 0.6], period)
    has_onset = rng.random(period) < rng.uniform(0.1, 0.5) * metrical_weights
    has_onset[0] = True
    return np.flatnonzero(np.resize(has_onset, _STEP_COUNT))


def _sample_chord_roots(rng: np.random.Generator) -> np.ndarray:
    """Sample a chord progression, as the scale degree of the root at each step."""
    half_bar_steps = _STEPS_PER_BAR // 2
    roots = np.repeat(rng.choice([0, 0, 5, 5, 6, 6, 2, 3, 4], 2 * BARS_PER_LOOP), half_bar_steps)
    steps_per_chord = half_bar_steps * int(rng.choice([1, 2, 2, 2, 2, 4, 8]))
    roots = roots[_ALL_STEPS - _ALL_STEPS % steps_per_chord]
    is_anticipated = rng.random() < 0.12
    return np.roll(roots, -2) if is_anticipated else roots


def _compose_parts(settings: _SongSettings, rng: np.random.Generator) -> list[Part]:
    """Compose every layer but the kick, in the order of `_LAYER_LEVELS_DB`."""

    def build_part(program: int, steps: np.ndarray, pitches: np.ndarray, gate: float, is_drum: bool = False) -> Part:
        """Build notes or chords that last the fraction `gate` of the time to the next onset."""
        starts = settings.compute_step_times(steps)
        ends = starts + gate * np.diff(starts, append=settings.loop_seconds)
        velocities = np.resize(rng.uniform(70, 115, 4), len(steps))
        voices = [
            np.column_stack(np.broadcast_arrays(starts, ends, voice_pitches, velocities))
            for voice_pitches in np.atleast_2d(pitches.T)
        ]
        return Part(program, is_drum, np.vstack(voices))

    roots = _sample_chord_roots(rng)
    chords = (settings.tonic + _MINOR_SCALE[(roots[:, None] + [0, 2, 4]) % 7]) % 12  # shape (_STEP_COUNT, 3)
    pad_steps = np.flatnonzero(np.diff(roots, prepend=-1))
    bass_steps, keys_steps, arpeggio_steps, cymbal_steps = (_sample_rhythm(rng) for _ in range(4))
    snare_steps = np.flatnonzero(np.isin(_ALL_STEPS % _STEPS_PER_BAR, settings.style.snare_steps))
    if rng.random() < 0.3:  # a fill on the last beat
        snare_steps = np.union1d(snare_steps, _ALL_STEPS[-4:])
    if settings.is_syncopated:
        bass_steps, keys_steps, cymbal_steps = (
            _OFFBEAT_STEPS if rng.random() < 0.35 else steps for steps in (bass_steps, keys_steps, cymbal_steps)
        )
        has_extra_snare = (rng.random(_STEP_COUNT) < rng.uniform(-0.1, 0.3)) & (_ALL_STEPS % 4 > 0)
        snare_steps = np.union1d(snare_steps, np.flatnonzero(has_extra_snare))
    scale = (settings.tonic + _MINOR_SCALE) % 12
    melody = compose_melody(settings.loop_seconds, 4 * settings.step_seconds, scale, rng, is_rap=False)

    snare = build_part(settings.drum_kit, snare_steps, np.array(settings.snare_key), 0.5, is_drum=True)
    cymbal_keys = np.resize(rng.choice(_CYMBAL_KEYS, 2), len(cymbal_steps))
    cymbals = build_part(settings.drum_kit, cymbal_steps, cymbal_keys, 0.5, is_drum=True)
    bass = build_part(settings.bass_program, bass_steps, 31 + (chords[bass_steps, 0] - 31) % 12, rng.uniform(0.5, 1))
    keys = build_part(settings.keys_program, keys_steps, 55 + (chords[keys_steps] - 55) % 12, rng.uniform(0.4, 1))
    pad = build_part(settings.pad_program, pad_steps, 60 + chords[pad_steps], 1)
    arpeggio_pitches = 72 + chords[arpeggio_steps, np.arange(len(arpeggio_steps)) % 3]
    arpeggio = build_part(settings.arpeggio_program, arpeggio_steps, arpeggio_pitches, 0.6)
    melody = melody[melody[:, START] >= 0]
    melody[:, PITCH] += 12 * rng.integers(2)
    melody[:, VELOCITY] += 10
    return [snare, cymbals, bass, keys, pad, arpeggio, Part(settings.lead_program, False, melody)]


def _sample_kick_steps(settings: _SongSettings, rng: np.random.Generator) -> np.ndarray:
    """Sample the kick's onset steps: two alternating bar patterns, plus random offbeats if syncopated."""
    patterns = settings.style.kick_patterns
    pattern_indices = np.resize(rng.integers(len(patterns), size=2), BARS_PER_LOOP)
    steps = np.concatenate([np.add(patterns[index], bar * _STEPS_PER_BAR) for bar, index in enumerate(pattern_indices)])
    if settings.is_syncopated and rng.random() < 0.4:
        steps = np.union1d(steps, rng.choice(_OFFBEAT_STEPS, rng.integers(1, 7)))
    return steps


def _convolve_circularly(signal: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(signal) * np.fft.rfft(kernel, len(signal)), len(signal))


def _compose_loop(settings: _SongSettings, soundfont: Path, sample_rate: int, rng: np.random.Generator) -> Loop:
    """Compose and render one loop, add its kick, and mix its layers."""
    loop = synthesize_loop(_compose_parts(settings, rng), settings.loop_seconds, soundfont, sample_rate)
    kick_times = settings.compute_step_times(_sample_kick_steps(settings, rng))
    kick_impulses = np.zeros(loop.n_samples)
    kick_impulses[(kick_times * sample_rate).astype(int)] = 1
    layers = np.vstack([_convolve_circularly(kick_impulses, settings.kick_samples), loop.layers])
    roles = np.append(DRUMS, loop.roles)
    if settings.is_syncopated:
        drives = rng.choice([0.1, 0.1, 1, 5], (len(layers), 1))
        layers = np.tanh(drives * layers / (layers.std(axis=1, keepdims=True) + 1e-6))

    release_curve = np.linspace(1, 0, int(min(3.5 * settings.step_seconds, 0.25) * sample_rate)) ** 2
    sidechain_envelope = _convolve_circularly(kick_impulses, release_curve).clip(0, 1)
    layers[roles != DRUMS] *= 1 - settings.sidechain_depth * sidechain_envelope

    levels_db = _LAYER_LEVELS_DB + rng.normal(0, 3.5, len(layers))
    if settings.is_syncopated:
        levels_db[_CYMBAL_LAYER] += 6
    layers *= (10 ** (levels_db / 20) / (layers.std(axis=1) + 1e-6))[:, None]
    return replace(loop, layers=layers.astype(np.float32), roles=roles)


def compose_dance_loops(
    count: int, soundfont: Path, sample_rate: int, rng: np.random.Generator, *, is_syncopated: bool = False
) -> list[Loop]:
    """Compose `count` loops with the same tempo, key and instruments, and different chords and rhythms.

    `is_syncopated` makes beat tracking harder, with loud offbeats, irregular drums, distortion and sometimes triplets.
    """
    settings = _sample_song_settings(sample_rate, is_syncopated, rng)
    return [_compose_loop(settings, soundfont, sample_rate, rng) for _ in range(count)]
