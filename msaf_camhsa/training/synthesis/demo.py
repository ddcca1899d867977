"""Compose and synthesize the demo song from sine waves, noise and the vocoder, without any data file."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...structure import Segment, Structure
from .formants import build_formant_speaker
from .singer import synthesize_vocals

SAMPLE_RATE = 22050
FORM = ("intro", "verse", "chorus", "verse", "chorus", "bridge", "chorus", "outro")
_MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
# The scale degree of each bar's chord root.
_CHORD_ROOTS = {
    "intro": (0, 3, 0, 4),
    "verse": (0, 5, 1, 4, 0, 5, 1, 4),
    "chorus": (3, 4, 0, 5, 3, 4, 0, 0),
    "bridge": (3, 3, 2, 2, 3, 3, 4, 4),
    "outro": (3, 0, 3, 0),
}
_INSTRUMENTAL_FUNCTIONS = ("intro", "outro")
_STEPS_PER_BAR = 8
_REST = -1
_SILENCE_SECONDS = 1.0
_VOCAL_GAIN = 0.3


class _DrumKit(NamedTuple):
    kick: np.ndarray
    snare: np.ndarray
    hi_hat: np.ndarray
    crash: np.ndarray


class _SoundEvent(NamedTuple):
    samples: np.ndarray
    time: float  # in seconds
    gain: float


@functools.lru_cache(maxsize=256)
def _synthesize_tone(pitch: int, duration: float, harmonic_ratio: float, decay_rate: float) -> np.ndarray:
    """Synthesize six harmonics whose amplitudes fall by `harmonic_ratio`. `decay_rate` is per second."""
    times = np.arange(int(duration * SAMPLE_RATE), dtype=np.float32) / SAMPLE_RATE
    phases = 2 * np.pi * 440 * 2 ** ((pitch - 69) / 12) * times
    envelope = np.minimum(np.minimum(times / 0.01, (duration - times) / 0.05), 1) * np.exp(-decay_rate * times)
    harmonics = [harmonic_ratio**index * np.sin((index + 1) * phases) for index in range(6)]
    return envelope * np.sum(harmonics, axis=0)


def _synthesize_drum_kit(rng: np.random.Generator) -> _DrumKit:
    times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    noise = rng.normal(size=SAMPLE_RATE)
    high_passed_noise = np.diff(noise, prepend=0)
    return _DrumKit(
        kick=(np.sin(2 * np.pi * (50 * times - 3 * np.exp(-30 * times))) * np.exp(-14 * times))[:8000],
        snare=(0.35 * noise * np.exp(-22 * times))[:6000],
        hi_hat=(0.06 * high_passed_noise * np.exp(-60 * times))[:2000],
        crash=0.16 * high_passed_noise * np.exp(-5 * times),
    )


def _compute_pitch(tonic: int, degree: int, octave: int) -> int:
    """Return the MIDI pitch of a major scale degree, `octave` octaves above the MIDI pitch `tonic`."""
    return tonic + 12 * (octave + degree // 7) + int(_MAJOR_SCALE[degree % 7])


def _sample_melodies(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Sample a melody per function, shape (n_bars, `_STEPS_PER_BAR`): degrees above the chord root, or `_REST`."""
    melodies = {
        function: rng.choice([_REST, _REST, 0, 0, 2, 2, 4, 1], (len(roots), _STEPS_PER_BAR))
        for function, roots in _CHORD_ROOTS.items()
    }
    has_bridge_onset = np.arange(_STEPS_PER_BAR) % 3 == 0  # the bridge has longer notes
    melodies["bridge"] = np.where(has_bridge_onset, melodies["bridge"].clip(0), _REST)
    return melodies


def _generate_accompaniment(
    function: str, start: float, tonic: int, step_seconds: float, drums: _DrumKit
) -> Iterator[_SoundEvent]:
    """Yield the arpeggio, bass, pad and drum sounds of a section that begins at `start` seconds."""
    has_drums = function not in _INSTRUMENTAL_FUNCTIONS
    if function == "bridge":
        drum_pattern = (drums.kick, *[drums.hi_hat] * 3, drums.snare, *[drums.hi_hat] * 3)
    else:
        drum_pattern = (drums.kick, drums.hi_hat, drums.snare, drums.hi_hat) * 2

    yield _SoundEvent(drums.crash, start, 1.0 if has_drums else 0.0)
    for bar, root in enumerate(_CHORD_ROOTS[function]):
        for step in range(_STEPS_PER_BAR):
            time = start + step_seconds * (_STEPS_PER_BAR * bar + step)
            if function != "bridge":
                arpeggio_pitch = _compute_pitch(tonic, root + 2 * (step % 3), 0)
                yield _SoundEvent(_synthesize_tone(arpeggio_pitch, 2 * step_seconds, 0.45, 4), time, 0.22)
            if step % 2 == 0:
                bass_tone = _synthesize_tone(_compute_pitch(tonic, root, -1), 2 * step_seconds, 0.5, 2)
                yield _SoundEvent(bass_tone, time, 0.35 if has_drums else 0.15)
            if step == 0 and function in ("chorus", "bridge"):
                for degree in (root, root + 2, root + 4):
                    pad_pitch = _compute_pitch(tonic, degree, 1)
                    yield _SoundEvent(_synthesize_tone(pad_pitch, _STEPS_PER_BAR * step_seconds, 0.7, 0.3), time, 0.12)
            if has_drums:
                yield _SoundEvent(drum_pattern[step], time, 1.0 if function == "chorus" else 0.5)


def _generate_vocal_notes(
    function: str, section_index: int, start: float, melody: np.ndarray, tonic: int, step_seconds: float
) -> Iterator[tuple[float, ...]]:
    """Yield the rows of a section's vocal note array. Choruses are higher and louder, and repeat their lyrics."""
    is_chorus = function == "chorus"
    first_syllable = 0 if is_chorus else 71 * section_index + 64
    degree_offset = 3 if is_chorus else 0
    velocity = 110 if is_chorus else 85
    for bar, root in enumerate(_CHORD_ROOTS[function]):
        onset_steps = np.flatnonzero(melody[bar] != _REST).tolist()
        for step, next_step in zip(onset_steps, [*onset_steps[1:], _STEPS_PER_BAR], strict=False):
            if bar % 4 == 3 and step >= 4:  # each four-bar phrase ends with a rest
                break
            section_step = _STEPS_PER_BAR * bar + step
            time = start + step_seconds * section_step
            n_steps = min(next_step - step, 3)
            pitch = _compute_pitch(tonic, (root + melody[bar, step]) % 7 + degree_offset, 1)
            yield time, time + step_seconds * n_steps, pitch, velocity, first_syllable + section_step


def compose_song(
    *, form: Sequence[str] = FORM, seed: int = 0, key: int = 48, tempo: float = 120
) -> tuple[np.ndarray, Structure]:
    """Compose a pop song in 4/4. Return its mono samples at `SAMPLE_RATE` and its reference structure.

    Args:
        form: The function of each section: "intro", "verse", "chorus", "bridge" or "outro".
        seed: The seed of the melodies, the voice and the timing deviations.
        key: The MIDI pitch of the tonic.
        tempo: The tempo in BPM.
    """
    rng = np.random.default_rng(seed)
    melodies = _sample_melodies(rng)
    drums = _synthesize_drum_kit(rng)
    step_seconds = 30 / tempo
    bar_seconds = _STEPS_PER_BAR * step_seconds
    duration = 2 * _SILENCE_SECONDS + bar_seconds * sum(len(_CHORD_ROOTS[function]) for function in form)
    mix = np.zeros(int((duration + 2) * SAMPLE_RATE), np.float32)

    sections = [Segment(0, _SILENCE_SECONDS, "silence", "silence")]
    vocal_notes: list[tuple[float, ...]] = []
    for section_index, function in enumerate(form):
        start = sections[-1].end
        sections.append(Segment(start, start + bar_seconds * len(_CHORD_ROOTS[function]), function, function))
        for event in _generate_accompaniment(function, start, key, step_seconds, drums):
            offset = int((event.time + rng.uniform(0, 0.012)) * SAMPLE_RATE)
            mix[offset : offset + len(event.samples)] += event.gain * rng.uniform(0.8, 1.1) * event.samples
        if function not in _INSTRUMENTAL_FUNCTIONS:
            vocal_notes += _generate_vocal_notes(function, section_index, start, melodies[function], key, step_seconds)
    if vocal_notes:
        vocals, _ = synthesize_vocals(np.array(vocal_notes), build_formant_speaker(), len(mix), SAMPLE_RATE, rng)
        mix += _VOCAL_GAIN * vocals

    music_end = sections[-1].end
    sections.append(Segment(music_end, duration, "silence", "silence"))
    beats = tuple(np.arange(_SILENCE_SECONDS, music_end - step_seconds, 2 * step_seconds).tolist())
    reference = Structure(
        duration, tuple(sections), (), beats=beats, downbeats=beats[::4], tempo=tempo, beats_per_bar=4
    )
    return 0.9 * mix[: round(duration * SAMPLE_RATE)] / np.abs(mix).max(), reference
