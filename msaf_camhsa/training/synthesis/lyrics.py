"""Compose the vocal part: a melody for each vocal section, with lyrics that repeat in choruses but not in verses."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...annotations.labels import strip_variation
from ...structure import Segment, Structure
from .parts import END, NOTE_TIMES, PITCH, START, VELOCITY, VOCAL_PART_NAME, Part

# Probabilities by section function.
_VOCAL_PROBABILITIES = {"intro": 0.1, "instrumental": 0.02, "outro": 0.5, "silence": 0.0}
_LYRICS_REPEAT_PROBABILITIES = {"verse": 0.1, "pre-chorus": 0.65, "chorus": 0.93, "bridge": 0.7}
_BACKING_PROBABILITIES = {"chorus": 0.75, "outro": 0.6, "pre-chorus": 0.4, "bridge": 0.4}

_VOCAL_NAME_PATTERN = re.compile(r"melod|voc|voice|vox|sing|^harmony", re.IGNORECASE)
_DISTINCT_LINE_COUNT = 3
_LYRIC_LINE_SECONDS = 4


class SectionMelody(NamedTuple):
    """A section and its vocal notes, shape (n_notes, 4), in song time."""

    section: Segment
    notes: np.ndarray


class _SectionLyrics(NamedTuple):
    """The lyrics of one section. Both arrays have shape (n_notes,)."""

    offsets: np.ndarray  # note onsets in seconds from the section start
    syllables: np.ndarray
    is_repeated: bool  # whether later sections with the same label reuse these syllables
    has_backing: bool


def sample_vocal_sections(reference: Structure, rng: np.random.Generator) -> list[Segment]:
    """Sample the sections that have vocals, with a probability that depends on their function."""
    return [
        section for section in reference.sections if rng.random() < _VOCAL_PROBABILITIES.get(section.function or "", 1)
    ]


def _compose_line(
    n_steps: int, step_seconds: float, density: float, scale: np.ndarray, rng: np.random.Generator, *, is_rap: bool
) -> np.ndarray:
    """Compose a random walk over `scale` that starts at time 0 and leaves a rest at the end of `n_steps`."""
    n_active_steps = int(n_steps * rng.uniform(0.8 if is_rap else 0.6, 0.95))
    start_steps = np.flatnonzero((rng.random(n_active_steps) < density) | (np.arange(n_active_steps) == 0))
    max_note_steps = 1.5 if is_rap else 8
    end_steps = np.minimum(np.append(start_steps[1:], n_active_steps), start_steps + max_note_steps)

    scale_pitches = np.sort(np.concatenate([scale + 48, scale + 60, scale + 72]))
    initial_degree = len(scale) + rng.integers(len(scale))
    degrees = initial_degree + rng.choice([-2, -1, 0, 0, 1, 2], len(start_steps)).cumsum()
    degrees = degrees.clip(len(scale) // 2, len(scale_pitches) - len(scale) // 2 - 1)
    pitches = np.where(is_rap, np.nan, scale_pitches[degrees])
    return np.column_stack([start_steps * step_seconds, end_steps * step_seconds, pitches, np.full(len(pitches), 90)])


def compose_melody(
    duration: float, beat_seconds: float, scale: np.ndarray, rng: np.random.Generator, *, is_rap: bool
) -> np.ndarray:
    """Compose `duration` seconds of notes, shape (n_notes, 4), from repeated lines of one or two bars.

    `scale` holds the pitch classes to use; with `is_rap`, the pitches are NaN. Pickup notes start before time 0.
    """
    min_step_seconds = 0.11 if is_rap else 0.17
    step_seconds = beat_seconds / 2 ** np.floor(np.log2(beat_seconds / min_step_seconds))
    beats_per_line = 8 if beat_seconds < 0.7 else 4
    steps_per_line = round(beat_seconds / step_seconds) * beats_per_line
    density = rng.uniform(0.75, 0.95) if is_rap else rng.uniform(0.3, 0.85)
    lines = [
        _compose_line(steps_per_line, step_seconds, density, scale, rng, is_rap=is_rap)
        for _ in range(_DISTINCT_LINE_COUNT)
    ]
    downbeat_offset = step_seconds * rng.integers(-2, 3)
    line_starts = np.arange(0, duration, steps_per_line * step_seconds) + downbeat_offset
    notes = np.vstack([lines[rng.integers(len(lines))] + [start, start, 0, 0] for start in line_starts])
    return notes[notes[:, START] < duration - step_seconds]


def _find_nearest_indices(times: np.ndarray, candidate_times: np.ndarray) -> np.ndarray:
    """Return, for each of `times`, the index of the nearest of `candidate_times`."""
    return np.abs(times - candidate_times[:, None]).argmin(axis=0)


def _repeat_syllables(
    lyrics: _SectionLyrics, first_lyrics: _SectionLyrics, refrain_start: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the syllables of `lyrics`, with random lines and all after `refrain_start` taken from `first_lyrics`."""
    line_indices = (lyrics.offsets // _LYRIC_LINE_SECONDS).clip(0).astype(int)
    line_draws = rng.random(line_indices.max() + 1)
    repeat_probability = 0.92 if first_lyrics.is_repeated or rng.random() < 0.08 else 0
    is_repeated = (line_draws < repeat_probability)[line_indices]
    is_repeated |= lyrics.offsets > refrain_start
    is_repeated &= lyrics.offsets < first_lyrics.offsets[-1] + 1
    repeated_syllables = first_lyrics.syllables[_find_nearest_indices(lyrics.offsets, first_lyrics.offsets)]
    return np.where(is_repeated, repeated_syllables, lyrics.syllables)


def assign_syllables(melodies: list[SectionMelody], rng: np.random.Generator) -> np.ndarray:
    """Concatenate the notes of `melodies` as shape (n_notes, 5), with a syllable index for each.

    The velocities are replaced: 118, which enables the vocoder's backing voices, or 85.
    """
    first_lyrics_by_label: dict[str, _SectionLyrics] = {}
    next_syllable = int(rng.integers(1000))
    has_refrain = rng.random() < 0.25
    note_arrays = [np.zeros((0, 5))]
    for section, notes in melodies:
        if not len(notes):
            continue
        function = section.function or ""
        duration = section.end - section.start
        offsets = notes[:, START] - section.start
        is_new_syllable = rng.random(len(notes)) > 0.12
        syllables = next_syllable + np.cumsum(is_new_syllable)
        next_syllable = syllables[-1] + 1
        if function == "chorus" and rng.random() < 0.4:  # the second half repeats the first half's lyrics
            syllables = syllables[_find_nearest_indices(offsets % (duration / 2), offsets)]
        is_repeated = rng.random() < _LYRICS_REPEAT_PROBABILITIES.get(function, 0.5)
        has_backing = rng.random() < _BACKING_PROBABILITIES.get(function, 0.15)
        lyrics = _SectionLyrics(offsets, syllables, is_repeated, has_backing)

        first_lyrics = first_lyrics_by_label.setdefault(strip_variation(section.label), lyrics)
        refrain_start = 0.8 * duration if has_refrain else np.inf
        syllables = _repeat_syllables(lyrics, first_lyrics, refrain_start, rng)
        velocities = np.full(len(notes), 118 if first_lyrics.has_backing else 85)
        note_arrays.append(np.column_stack([notes[:, :VELOCITY], velocities, syllables]))
    return np.vstack(note_arrays)


def _compute_section_mask(notes: np.ndarray, sections: list[Segment]) -> np.ndarray:
    """Return whether each note starts in any of `sections`."""
    onsets = notes[:, START]
    return np.any([(onsets >= section.start - 0.05) & (onsets < section.end - 0.05) for section in sections], axis=0)


def _extract_top_line(notes: np.ndarray) -> np.ndarray:
    """Return the highest note of each chord, extended to the next onset if the gap is under 0.3 s."""
    notes = notes[np.lexsort((-notes[:, PITCH], (notes[:, START] * 20).round()))]
    notes = notes[np.diff(notes[:, START], prepend=-1) > 0.09]
    next_onsets = np.append(notes[1:, START], np.inf)
    is_legato = next_onsets - notes[:, END] < 0.3
    notes[:, END] = np.where(is_legato, next_onsets, np.maximum(notes[:, END], notes[:, START] + 0.2))
    return notes


def _compute_vocal_score(part: Part, vocal_sections: list[Segment], duration: float) -> float:
    """Score `part` as a vocal melody: monophonic, stepwise, in a vocal range and silent outside `vocal_sections`."""
    line = _extract_top_line(part.notes)
    is_in_vocal_section = _compute_section_mask(line, vocal_sections)
    n_vocal_notes = is_in_vocal_section.sum()
    note_rate = n_vocal_notes / sum(section.end - section.start for section in vocal_sections)
    if not (52 < np.median(line[:, PITCH]) < 88 and 0.5 < note_rate < 4.5):
        return 0.0
    outside_note_rate = (~is_in_vocal_section).sum() / max(duration - n_vocal_notes / note_rate, 5)
    monophony_ratio = len(line) / len(part.notes)
    leap_ratio = np.mean(np.abs(np.diff(line[:, PITCH], prepend=line[0, PITCH])) > 5)
    score = monophony_ratio - leap_ratio + min(note_rate, 1.5) / 3 - 0.5 * min(outside_note_rate / note_rate, 1)
    if _VOCAL_NAME_PATTERN.search(part.name):
        score += 1
    if part.name == "melody":
        score += 1
    return score


def add_vocal_part(parts: list[Part], reference: Structure, rng: np.random.Generator) -> list[Part]:
    """Move the melody of randomly selected vocal sections from its instrument to a new part, `VOCAL_PART_NAME`.

    A vocal section gets a newly composed melody if it is rapped or has under 0.4 melody notes per second.
    """
    vocal_sections = sample_vocal_sections(reference, rng)
    pitched_parts = [part for part in parts if not part.is_drum]
    if not vocal_sections or not pitched_parts:
        return parts
    melody_part = max(pitched_parts, key=lambda part: _compute_vocal_score(part, vocal_sections, reference.duration))
    line = _extract_top_line(melody_part.notes)
    pitch_classes = np.concatenate([part.notes[:, PITCH] for part in pitched_parts]).astype(int) % 12
    scale = np.bincount(pitch_classes).argsort()[-6:]
    beat_seconds = float(np.median(np.diff(reference.beats))) if reference.beats else 0.6
    has_rap_verses = rng.random() < 0.12

    melodies = []
    for section in vocal_sections:
        notes = line[_compute_section_mask(line, [section])]
        duration = section.end - section.start
        is_rap = has_rap_verses and section.function == "verse"
        if duration > 2 and (is_rap or len(notes) < 0.4 * duration):
            # Seeding by label gives repeated sections the same melody.
            label_rng = np.random.default_rng([len(line), *strip_variation(section.label).encode()])
            notes = compose_melody(duration, beat_seconds, scale, label_rng, is_rap=is_rap)
            notes[:, NOTE_TIMES] += section.start
        melodies.append(SectionMelody(section, notes))

    output_parts = []
    for part in parts:
        if part is melody_part or _VOCAL_NAME_PATTERN.search(part.name):
            part = replace(part, notes=part.notes[~_compute_section_mask(part.notes, vocal_sections)])
        output_parts.append(part)
    output_parts.append(Part(0, False, assign_syllables(melodies, rng), name=VOCAL_PART_NAME))
    return [part for part in output_parts if len(part.notes)]
