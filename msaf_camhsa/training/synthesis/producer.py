"""Arrange loops as a song whose sections differ in layers, filters and vocals rather than in harmony."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.fft

from ...annotations.labels import SILENCE, strip_variation
from ...structure import Segment, Structure
from .effects import apply_recording_effects
from .loops import BASS, BEATS_PER_LOOP, DRUMS, Loop
from .lyrics import SectionMelody, assign_syllables, compose_melody, sample_vocal_sections
from .parts import NOTE_TIMES
from .rendering import Rendering
from .singer import NO_VOCALS, mix_vocals
from .speech import Speaker

# From 0 to 1. A higher density gives more and louder layers, and fewer filters.
_DENSITY_BY_FUNCTION = {"intro": 0.4, "verse": 0.55, "pre-chorus": 0.7, "chorus": 0.97, "bridge": 0.45, "outro": 0.45}
_DANCE_FORMS = (
    "ivpcvpco ivcvco ipcbpco ivpcbpco ivpcbvpcco ivcbcvc ivbpcvpc ipcvpco ivcbvco ivpcc cvpcbc ivbcvbco".split()
)
_FUNCTION_BY_LABEL = {"i": "intro", "v": "verse", "p": "pre-chorus", "c": "chorus", "b": "instrumental", "o": "outro"}
_HIGH_PASS_BYPASS_HZ = 1.0
_LOW_PASS_BYPASS_HZ = 1e5
_MIN_MIX_DISTANCE_DB = 2.7
_MAX_MIX_ATTEMPTS = 12
_REPEAT_COUNTS = (1, 2, 3, 4, 6)
_MAX_SONG_SECONDS = 270


class FormSection(NamedTuple):
    """One section of a song's form. `duration` is a target in seconds, which is rounded to whole loops."""

    label: str
    function: str
    duration: float


class _RenderedSection(NamedTuple):
    label: str
    function: str
    samples: np.ndarray


@dataclass(frozen=True)
class _LoopMix:
    """A loop with a linear gain for each layer, and the cutoffs of two third-order filters."""

    loop: Loop
    gains: np.ndarray
    high_pass_hz: float
    low_pass_hz: float

    def compute_spectrum(self, sample_rate: int) -> np.ndarray:
        """Return the real FFT of one period of the filtered mix."""
        frequencies = np.fft.rfftfreq(self.loop.n_samples, 1 / sample_rate).clip(1).astype(np.float32)
        high_pass_attenuation = 1 + (self.high_pass_hz / frequencies) ** 6
        low_pass_attenuation = 1 + (frequencies / self.low_pass_hz) ** 6
        response = (high_pass_attenuation * low_pass_attenuation) ** -0.5
        return scipy.fft.rfft(self.gains.astype(np.float32) @ self.loop.layers) * response.astype(np.float32)

    def render_samples(self, n_samples: int, sample_rate: int) -> np.ndarray:
        """Repeat the filtered mix to a length of `n_samples`."""
        return np.resize(scipy.fft.irfft(self.compute_spectrum(sample_rate), self.loop.n_samples), n_samples)

    def compute_octave_levels(self, sample_rate: int) -> np.ndarray:
        """Return the levels in dB of the seven octaves below the Nyquist frequency."""
        power = np.abs(self.compute_spectrum(sample_rate)) ** 2
        octave_power = np.add.reduceat(power, len(power) // 2 ** np.arange(7, 0, -1))
        return 10 * np.log10(octave_power + 1e-4 * octave_power.max() + 1e-9)


def sample_dance_form(rng: np.random.Generator) -> list[FormSection]:
    """Sample a typical form of electronic dance music."""
    durations = {
        label: int(rng.choice([8, 15] if function == "pre-chorus" else [15, 15, 28]))
        for label, function in _FUNCTION_BY_LABEL.items()
    }
    return [
        FormSection(label, _FUNCTION_BY_LABEL[label], durations[label] * float(rng.choice([1, 1, 1, 1, 0.6, 1.6])))
        for label in rng.choice(_DANCE_FORMS)
    ]


def get_form(reference: Structure) -> list[FormSection]:
    """Return the form of `reference` without its silences. A section with no function becomes a verse."""
    return [
        FormSection(strip_variation(section.label), section.function or "verse", section.end - section.start)
        for section in reference.sections
        if section.function != SILENCE
    ]


def _sample_mix(loop: Loop, function: str, rng: np.random.Generator) -> _LoopMix:
    """Sample layer gains and filters for a section. At least one layer, harmonic or melodic if possible, is active."""
    density = _DENSITY_BY_FUNCTION.get(function, 0.6)
    is_active = rng.random(len(loop.roles)) < density + 0.15
    for role in (DRUMS, BASS):
        if rng.random() >= density + 0.2:
            is_active[loop.roles == role] = False
    upper_layers = np.flatnonzero(~np.isin(loop.roles, (DRUMS, BASS)))
    is_active[rng.choice(upper_layers if len(upper_layers) else len(loop.roles))] = True
    inactive_gain = rng.choice([0, 0, 0.2])
    level_db = (density - 1) * rng.uniform(0, 10)
    gains = np.where(is_active, 1, inactive_gain) * 10 ** (level_db / 20)
    high_pass_hz = 2 ** rng.uniform(7, 9.6) if rng.random() < 0.45 * (1 - density) else _HIGH_PASS_BYPASS_HZ
    low_pass_hz = 2 ** rng.uniform(8.6, 11.3) if rng.random() < 0.8 * (1 - density) else _LOW_PASS_BYPASS_HZ
    return _LoopMix(loop, gains, high_pass_hz, low_pass_hz)


def _compute_spectral_distance(levels_db: np.ndarray, other_levels_db: np.ndarray) -> float:
    """Return the mean absolute level difference in dB, after removing 70% of the overall gain difference."""
    differences = levels_db - other_levels_db
    return np.abs(differences - 0.7 * differences.mean()).mean()


def _sample_label_mixes(
    form: list[FormSection], loops: list[Loop], sample_rate: int, rng: np.random.Generator
) -> dict[str, _LoopMix]:
    """Sample a mix for each label, retrying those that are too similar to an earlier one.

    Choruses are sampled first, so that rejection does not bias them towards sparse mixes.
    """
    mixes: dict[str, _LoopMix] = {}
    accepted_levels: list[np.ndarray] = []
    for section in sorted(form, key=lambda section: section.function != "chorus"):
        if section.label in mixes:
            continue
        loop = loops[len(mixes) % len(loops)]
        for _ in range(_MAX_MIX_ATTEMPTS):
            mix = _sample_mix(loop, section.function, rng)
            levels = mix.compute_octave_levels(sample_rate)
            distances = (_compute_spectral_distance(levels, other_levels) for other_levels in accepted_levels)
            if all(distance > _MIN_MIX_DISTANCE_DB for distance in distances):
                break
        mixes[section.label] = mix
        accepted_levels.append(levels)
    return mixes


def _render_filter_sweep(
    mix: _LoopMix, n_samples: int, sample_rate: int, rng: np.random.Generator, *, is_falling: bool
) -> np.ndarray:
    """Render `mix` with a rising or falling low-pass or high-pass cutoff, by crossfading four fixed filters."""
    if rng.random() < 0.6:
        stages = [replace(mix, low_pass_hz=cutoff) for cutoff in np.geomspace(rng.uniform(300, 900), 6000, 4)]
    else:
        stages = [replace(mix, high_pass_hz=cutoff) for cutoff in np.geomspace(40, rng.uniform(200, 700), 4)]
    first_stage, last_stage = (3, 0) if is_falling else (0, 3)
    stage_positions = np.linspace(first_stage, last_stage, n_samples, dtype=np.float32)
    weighted_stages = [
        stage.render_samples(n_samples, sample_rate) * (1 - abs(stage_positions - index)).clip(0)
        for index, stage in enumerate(stages)
    ]
    return np.sum(weighted_stages, axis=0)


def _add_transition_effects(
    samples: np.ndarray, beat_length: int, function: str, probability: float, rng: np.random.Generator
) -> None:
    """Add to a section, in place and at random, an opening crash, a riser or drum roll, and a closing break.

    `beat_length` is in samples. `probability` scales the probability of each effect.
    """
    is_pre_chorus = function == "pre-chorus"
    noise = samples.std() * np.diff(rng.standard_normal(len(samples) + 1, np.float32))
    progress = np.linspace(0, 1, len(samples), dtype=np.float32)
    if rng.random() < probability:
        crash = rng.uniform(0.2, 0.7) * noise * np.exp(-progress * len(samples) / beat_length)
        samples[: 4 * beat_length] += crash[: 4 * beat_length]
    if is_pre_chorus and rng.random() < probability:
        riser = rng.uniform(0.3, 1.2) * noise * progress**1.5
        if rng.random() < 0.6:  # a drum roll that accelerates from one to four hits per beat
            hits_per_beat = 2 ** np.floor(3 * progress).clip(0, 2)
            hit_phases = (np.arange(len(samples)) / beat_length * hits_per_beat) % 1
            samples += riser * np.exp(-6 * hit_phases)
        else:
            samples += riser * 0.5
    if rng.random() < probability * (0.9 if is_pre_chorus else 0.4):
        break_length = beat_length * int(rng.choice([1, 2, 4]))
        samples[-break_length:] *= rng.uniform(0.02, 0.3)


def _select_repeat_count(duration: float, loop_length: int, sample_rate: int) -> int:
    """Return the number of loop repeats nearest to `duration` seconds. The error of three repeats counts double."""

    def compute_cost(count: int) -> float:
        error = abs(count * loop_length / sample_rate - duration)
        return 2 * error if count == 3 else error

    return min(_REPEAT_COUNTS, key=compute_cost)


def _render_sections(
    form: list[FormSection], loops: list[Loop], sample_rate: int, rng: np.random.Generator
) -> list[_RenderedSection]:
    """Render each section as a whole number of loops, and stop once the song exceeds `_MAX_SONG_SECONDS`."""
    mixes = _sample_label_mixes(form, loops, sample_rate, rng)
    loop_length = loops[0].n_samples
    effect_probability = float(rng.choice([0, 0.5, 0.9]))
    variation_probability = rng.choice([0, 0, 0.1, 0.2])
    sections: list[_RenderedSection] = []
    for label, function, duration in form:
        n_repeats = _select_repeat_count(duration, loop_length, sample_rate)
        n_samples = n_repeats * loop_length
        mix = mixes[label]
        is_layer_varied = rng.random(len(mix.gains)) < variation_probability
        varied_mix = replace(mix, gains=np.where(is_layer_varied, 0.4, mix.gains))
        if function in ("intro", "pre-chorus", "outro") and rng.random() < 0.5 * effect_probability:
            samples = _render_filter_sweep(varied_mix, n_samples, sample_rate, rng, is_falling=function == "outro")
        else:
            samples = varied_mix.render_samples(n_samples, sample_rate)
            if n_repeats % 2 == 0 and rng.random() < 3 * variation_probability:  # vary only the first half
                samples[n_samples // 2 :] = mix.render_samples(n_samples // 2, sample_rate)
        _add_transition_effects(samples, loop_length // BEATS_PER_LOOP, function, effect_probability, rng)

        # Adjacent sections with the same label have no audible boundary, so they are merged.
        if sections and sections[-1].label == label:
            samples = np.concatenate([sections.pop().samples, samples])[: max(_REPEAT_COUNTS) * loop_length]
        sections.append(_RenderedSection(label, function, samples))
        if sum(len(section.samples) for section in sections) > _MAX_SONG_SECONDS * sample_rate:
            break
    return sections


def _build_reference(
    sections: list[_RenderedSection], loop: Loop, start_sample: int, n_samples: int, sample_rate: int
) -> Structure:
    """Label `sections`, which begin at `start_sample` of `n_samples`. Each loop repeat is a phrase of four bars."""
    duration = n_samples / sample_rate
    boundaries = (np.cumsum([start_sample, *(len(section.samples) for section in sections)]) / sample_rate).tolist()
    segments = [
        Segment(start, end, section.label, section.function)
        for (start, end), section in zip(itertools.pairwise(boundaries), sections, strict=True)
    ]
    beat_seconds = loop.n_samples / sample_rate / BEATS_PER_LOOP
    beats = tuple(np.arange(boundaries[0], boundaries[-1] - 0.01, beat_seconds).tolist())
    phrases = [Segment(start, end, "") for start, end in itertools.pairwise([*beats[::BEATS_PER_LOOP], boundaries[-1]])]
    leading_silence = Segment(0.0, boundaries[0], SILENCE, SILENCE)
    trailing_silence = Segment(boundaries[-1], duration, SILENCE, SILENCE)
    return Structure(
        duration,
        (leading_silence, *segments, trailing_silence),
        (leading_silence, *phrases, trailing_silence),
        beats=beats,
        downbeats=beats[::4],
    )


def _compose_vocal_notes(reference: Structure, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Compose vocal notes, shape (n_notes, 5). Sections with the same label share a melody, unless they are rapped."""
    seed = rng.integers(1 << 30)
    has_rap_verses = rng.random() < 0.45
    beat_seconds = reference.beats[1] - reference.beats[0]
    melodies = []
    for section in sample_vocal_sections(reference, rng):
        is_rap = has_rap_verses and section.function == "verse"
        melody_rng = rng if is_rap else np.random.default_rng([seed, *section.label.encode()])
        notes = compose_melody(section.end - section.start, beat_seconds, scale, melody_rng, is_rap=is_rap)
        notes[:, NOTE_TIMES] += section.start + rng.normal(0, 0.012, (len(notes), 1))
        melodies.append(SectionMelody(section, notes))
    return assign_syllables(melodies, rng)


def produce_song(
    form: list[FormSection], loops: list[Loop], speaker: Speaker | None, sample_rate: int, rng: np.random.Generator
) -> Rendering:
    """Render a song from loops.

    Args:
        form: The sections, in order.
        loops: Loops of equal length, which are assigned to the form's labels in rotation.
        speaker: The source of the vocals, or None for an instrumental.
        sample_rate: The sample rate of `loops` and of the result, in Hz.
        rng: The random generator.
    """
    sections = _render_sections(form, loops, sample_rate, rng)
    first_loop = loops[0]
    start_sample = int(rng.uniform(0, 1) * sample_rate)
    samples = np.pad(np.concatenate([section.samples for section in sections]), (start_sample, sample_rate))
    reference = _build_reference(sections, first_loop, start_sample, len(samples), sample_rate)
    vocal_intervals = NO_VOCALS
    if speaker is not None:
        notes = _compose_vocal_notes(reference, first_loop.estimate_scale(sample_rate), rng)
        samples, vocal_intervals = mix_vocals(samples, notes, speaker, sample_rate, rng)
    if not first_loop.has_known_meter:
        reference = replace(reference, beats=(), downbeats=())
    samples = apply_recording_effects(samples, sample_rate, rng, vintage_probability=0)
    return Rendering(samples, reference, vocal_intervals)
