"""Randomize the timing, dynamics and instrumentation of a score, so that no two repeats are identical."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...annotations.labels import SILENCE
from ...structure import Segment, Structure, get_boundaries
from .parts import (
    BASS_PROGRAMS,
    CHORD_PROGRAMS,
    CONTROL_TIME,
    END,
    LEAD_PROGRAMS,
    NOTE_TIMES,
    PAD_PROGRAMS,
    PITCH,
    START,
    SYLLABLE,
    VELOCITY,
    VOCAL_PART_NAME,
    Part,
)

type TimeWarp = Callable[[np.ndarray], np.ndarray]  # maps score times to performance times, in seconds

_DRUM_KITS = (0, 8, 16, 24, 25, 32, 40)


def sample_smooth_noise(positions: np.ndarray, knot_spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Interpolate standard normal values, drawn every `knot_spacing` from 0, linearly at `positions`."""
    knots = np.arange(0, positions.max(initial=0) + 2 * knot_spacing, knot_spacing)
    return np.interp(positions, knots, rng.normal(size=len(knots)))


def sample_time_warp(reference: Structure, rubato: float, rng: np.random.Generator) -> TimeWarp:
    """Sample a tempo change with drift and a ritardando at section ends, both scaled by `rubato` in log tempo."""
    score_times = np.arange(0, reference.duration + 60, 0.1)
    mean_log_stretch = rng.uniform(-0.15, 0.15)
    drift = sample_smooth_noise(score_times, 15, rng) + sample_smooth_noise(score_times, 1.5, rng)
    log_stretch = mean_log_stretch + rubato * drift
    for section_end in get_boundaries(reference.sections)[1:]:
        log_stretch += rubato * rng.uniform(0, 6) * np.exp(-(((score_times - section_end + 0.5) / 0.8) ** 2))
    performance_times = np.concatenate([[0], np.cumsum(0.1 * np.exp(log_stretch))[:-1]])
    return lambda times: np.interp(times, score_times, performance_times)


def warp_structure(reference: Structure, warp: TimeWarp) -> Structure:
    """Map the duration, segments, beats and downbeats of `reference` to performance time."""

    def warp_time(time: float) -> float:
        return float(warp(np.array(time)))

    def warp_segment(segment: Segment) -> Segment:
        return replace(segment, start=warp_time(segment.start), end=warp_time(segment.end))

    return Structure(
        warp_time(reference.duration),
        tuple(map(warp_segment, reference.sections)),
        tuple(map(warp_segment, reference.phrases)),
        beats=tuple(warp(np.array(reference.beats)).tolist()),
        downbeats=tuple(warp(np.array(reference.downbeats)).tolist()),
    )


def _sample_program(part: Part, rng: np.random.Generator) -> int:
    """Sample a program that suits the part's register and polyphony."""
    if part.is_drum:
        return int(rng.choice(_DRUM_KITS))
    if np.percentile(part.notes[:, PITCH], 80) < 52:
        return int(rng.choice(BASS_PROGRAMS))
    return int(rng.choice(LEAD_PROGRAMS if part.is_melody else CHORD_PROGRAMS + PAD_PROGRAMS[:6]))


def _improvise_part(parts: list[Part], reference: Structure, rng: np.random.Generator) -> Part:
    """Build a non-repeating lead part from a random subset of the pitched notes in `parts`."""
    pitched_notes = np.vstack([part.notes[:, :SYLLABLE] for part in parts if not part.is_drum])
    draws = rng.random(len(pitched_notes))
    notes_per_second = rng.uniform(0.7, 2.5)
    notes = pitched_notes[draws < notes_per_second * reference.duration / len(pitched_notes)]
    notes = notes[sample_smooth_noise(notes[:, START], 4, rng) > -0.5]  # insert rests of a few seconds
    notes[:, END] = notes[:, START] + rng.uniform(0.15, 0.7, len(notes))
    notes[:, PITCH] = 60 + (notes[:, PITCH] + rng.choice([0, 0, 0, 7, 2, -2], len(notes))) % 24
    notes[:, VELOCITY] = 85
    return Part(int(rng.choice(LEAD_PROGRAMS)), False, notes)


def _humanize_notes(
    part: Part, reference: Structure, error_scale: float, mute_probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the part's notes with timing, pitch and velocity errors and omissions, all scaled by `error_scale`.

    Silence sections are muted, and every other section is muted with `mute_probability`.
    """
    notes = part.notes.copy()
    n_notes = len(notes)
    n_sections = len(reference.sections)
    section_indices = np.searchsorted(get_boundaries(reference.sections)[1:-1], notes[:, START] + 0.1)
    if part.is_melody:
        notes[:, NOTE_TIMES] += 0.06 * error_scale * sample_smooth_noise(notes[:, START], 1, rng)[:, None]
        pitch_errors = rng.choice([-2, 2, 5, -5], n_notes)
        has_pitch_error = rng.random(n_notes) < 0.15 * error_scale
        notes[has_pitch_error, PITCH] += pitch_errors[has_pitch_error]
    notes[:, NOTE_TIMES] += rng.normal(0, 0.015 * error_scale, (n_notes, 1))

    velocity_offsets = rng.normal(0, 8, n_sections)[section_indices]
    velocity_offsets += 7 * sample_smooth_noise(notes[:, START], 4, rng)
    velocity_offsets += rng.normal(0, 8, n_notes)
    notes[:, VELOCITY] = np.clip(notes[:, VELOCITY] + error_scale * velocity_offsets, 15, 127)

    is_silence = [section.function == SILENCE for section in reference.sections]
    is_section_muted = (rng.random(n_sections) < mute_probability) | is_silence
    keep_mask = rng.random(n_notes) > 0.08 * error_scale
    return notes[keep_mask & ~is_section_muted[section_indices]]


def randomize_performance(
    parts: list[Part], reference: Structure, warp: TimeWarp, rng: np.random.Generator
) -> list[Part]:
    """Return `parts` in performance time, with random programs, gains, transposition, tuning and errors."""
    error_scale = rng.uniform(0.3, 1.3)
    program_change_probability = rng.choice([0.1, 0.5, 0.9])
    transposition = rng.integers(-4, 5)
    tuning = rng.uniform(-0.3, 0.3)
    if rng.random() < 0.4:
        parts = [*parts, _improvise_part(parts, reference, rng)]
    has_drums = rng.random() < 0.85

    performed_parts = []
    for part in parts:
        if not len(part.notes) or (part.is_drum and not has_drums):
            continue
        mute_probability = 0.15 if len(parts) > 4 and part.name != VOCAL_PART_NAME else 0.0
        notes = _humanize_notes(part, reference, error_scale, mute_probability, rng)
        notes[:, NOTE_TIMES] = warp(notes[:, NOTE_TIMES])
        if not part.is_drum:
            notes[:, PITCH] += transposition
        controls = part.controls.copy()
        controls[:, CONTROL_TIME] = warp(controls[:, CONTROL_TIME])
        program = _sample_program(part, rng) if rng.random() < program_change_probability else part.program
        gain_db = rng.normal(0, 3)
        if part.is_melody:
            gain_db += 3
        gain = part.gain * 10 ** (gain_db / 20)
        detune = tuning + rng.normal(0, 0.04)
        performed_parts.append(replace(part, program=program, notes=notes, controls=controls, gain=gain, detune=detune))
    return performed_parts
