"""Arrange a chord chart for a pop band, with a different texture in each section."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...annotations.labels import SILENCE, strip_variation
from ...structure import Segment, Structure
from .parts import BASS_PROGRAMS, CHORD_PROGRAMS, LEAD_PROGRAMS, PAD_PROGRAMS, Part

# General MIDI percussion keys. A key that is listed twice is sampled twice as often.
_KICK_KEY = 36
_CRASH_KEY = 49
_SNARE_KEYS = (38, 38, 40, 37)
_FILL_KEYS = (38, 38, 50, 48, 45, 43, 41)
_CYMBAL_KEYS = (42, 42, 42, 46, 51, 54, 69)

_PROGRAMS_BY_INSTRUMENT = {
    "drums": (0,),
    "bass": BASS_PROGRAMS,
    "keys": CHORD_PROGRAMS,
    "guitar": CHORD_PROGRAMS,
    "pad": PAD_PROGRAMS,
    "voice": LEAD_PROGRAMS,
    "harmony": LEAD_PROGRAMS,
    "solo": LEAD_PROGRAMS,
}
_DRUMS, _BASS, _KEYS, _GUITAR, _PAD = range(5)  # indices into `_Texture.is_active`
_ACTIVE_PROBABILITIES = np.array([0.85, 0.9, 0.7, 0.55, 0.35])
_PATTERN_COUNT = 5
_PATTERN_STEPS = 8  # eighth notes
_MELODY_STEPS = 16 * _PATTERN_STEPS
_REST = -1
_ENERGY_BY_FUNCTION = {
    "intro": -0.25,
    "verse": -0.15,
    "pre-chorus": 0.05,
    "chorus": 0.25,
    "instrumental": 0.1,
    "outro": 0.15,
}
_MELODY_PROBABILITY_BY_FUNCTION = {"intro": 0.12, "instrumental": 0.12, "outro": 0.55}

type _NotesByInstrument = dict[str, list[tuple[float, float, int, float]]]  # rows of a note array


@dataclass(frozen=True)
class ChartBeat:
    """One beat of a chord chart.

    Attributes:
        start: The start time in seconds.
        end: The end time in seconds.
        position: The zero-based index within the bar.
        chord: The pitch classes of the root, third and fifth, or None for no chord.
    """

    start: float
    end: float
    position: int
    chord: tuple[int, ...] | None


@dataclass(frozen=True)
class _Texture:
    """The instrumentation, rhythms and melody of a passage.

    Attributes:
        is_active: Shape (5,). Whether the drums, bass, keys, guitar and pad play.
        patterns: Shape (5, `_PATTERN_STEPS`). The onsets of the kick, cymbal, bass, keys and guitar.
        cymbal_key: The percussion key of the cymbal.
        snare_key: The percussion key of the snare.
        melody: Shape (`_MELODY_STEPS`,). The index of a chord tone for each eighth note, or `_REST`.
    """

    is_active: np.ndarray
    patterns: np.ndarray
    cymbal_key: int
    snare_key: int
    melody: np.ndarray


class _SectionStyle(NamedTuple):
    """The settings that all sections with the same label and function share."""

    texture: _Texture
    energy: float
    has_harmony: bool


def _parse_triad(chord_symbol: str) -> tuple[int, ...] | None:
    """Return the pitch classes of the root, third and fifth of a symbol such as "F#:min7", or None for no chord."""
    match = re.match(r"([A-G])([#b]*):?(.*)", chord_symbol)
    if not match:
        return None
    letter, accidentals, quality = match.groups()
    root = "C D EF G A B".index(letter) + accidentals.count("#") - accidentals.count("b")
    if quality.startswith(("min", "dim", "hdim")):
        third = 3
    elif quality.startswith("sus"):
        third = 5
    else:
        third = 4
    return tuple((root + interval) % 12 for interval in (0, third, 7))


def parse_chart(rows: list[list[str]]) -> list[ChartBeat]:
    """Parse rows of start time, end time, one-based beat position and chord symbol."""
    return [
        ChartBeat(float(start), float(end), int(position) - 1, _parse_triad(chord_symbol))
        for start, end, position, chord_symbol in rows
    ]


def _sample_texture(energy: float, rng: np.random.Generator) -> _Texture:
    """Sample a texture. `energy` is about -0.5 to 0.5, and raises the onset density and the instrument count."""
    draws = rng.random((_PATTERN_COUNT, _PATTERN_STEPS))
    densities = rng.uniform(0.1, 0.8, (_PATTERN_COUNT, 1)) + energy / 2
    patterns = draws < densities
    patterns[:, 0] = True

    has_note = rng.random(_MELODY_STEPS) < rng.uniform(0.4, 0.8)
    melody = np.where(has_note, rng.integers(0, 4, _MELODY_STEPS), _REST)
    for line_end in range(2 * _PATTERN_STEPS, _MELODY_STEPS + 1, 2 * _PATTERN_STEPS):
        melody[line_end - rng.integers(1, 7) : line_end] = _REST
    melody = np.roll(melody, rng.integers(-3, 3))  # vocal lines start before or after the downbeat

    is_active = rng.random(len(_ACTIVE_PROBABILITIES)) < _ACTIVE_PROBABILITIES + energy
    cymbal_key = int(rng.choice(_CYMBAL_KEYS))
    snare_key = int(rng.choice(_SNARE_KEYS))
    return _Texture(is_active, patterns, cymbal_key, snare_key, melody)


def _blend_textures(base: _Texture, other: _Texture, probability: float, rng: np.random.Generator) -> _Texture:
    """Return `base` with each setting replaced by that of `other` with `probability`."""

    def blend_rows(base_rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        is_replaced = rng.random(len(base_rows)) < probability
        rows = base_rows.copy()
        rows[is_replaced] = other_rows[is_replaced]
        return rows

    drum_source = other if rng.random() < probability else base
    is_active = blend_rows(base.is_active, other.is_active)
    if not is_active[[_KEYS, _GUITAR, _PAD]].any():
        is_active[_KEYS] = True
    patterns = blend_rows(base.patterns, other.patterns)
    melody = blend_rows(base.melody, other.melody)
    return _Texture(is_active, patterns, drum_source.cymbal_key, drum_source.snare_key, melody)


def _sample_section_style(
    function: str | None, song_texture: _Texture, contrast: float, rng: np.random.Generator
) -> _SectionStyle:
    """Sample a style with a new melody. `contrast`, from 0 to 1, sets how far it departs from `song_texture`."""
    energy = contrast * (_ENERGY_BY_FUNCTION.get(function or "", 0) + rng.normal(0, 0.2))
    new_texture = _sample_texture(energy, rng)
    has_harmony = rng.random() < (0.7 if function == "chorus" else 0.2)
    texture = _blend_textures(song_texture, new_texture, contrast, rng)
    return _SectionStyle(replace(texture, melody=new_texture.melody), energy, has_harmony)


def _sample_lead_instruments(function: str | None, has_harmony: bool, rng: np.random.Generator) -> list[str]:
    """Sample the instruments that play a section's melody, lowest first."""
    if rng.random() < _MELODY_PROBABILITY_BY_FUNCTION.get(function or "", 0.97):
        return ["voice", "harmony"] if has_harmony else ["voice"]
    return ["solo"] if rng.random() < 0.65 else []


def _add_beat_notes(
    notes: _NotesByInstrument,
    beat: ChartBeat,
    beat_index: int,
    texture: _Texture,
    lead_instruments: list[str],
    energy: float,
    swing: float,
) -> None:
    """Append the notes of one beat. `beat_index` counts from the section start; `swing` is 0.5 for even eighths."""
    duration = beat.end - beat.start
    velocity = 82 + 30 * energy
    for eighth_index, time in enumerate((beat.start, beat.start + swing * duration)):
        step = (2 * beat.position + eighth_index) % _PATTERN_STEPS
        has_kick, has_cymbal, has_bass, has_keys, has_guitar = texture.patterns[:, step]
        if texture.is_active[_DRUMS]:
            is_backbeat = step % 4 == 2
            is_hit_by_key = {
                _KICK_KEY: has_kick and not is_backbeat,
                texture.snare_key: is_backbeat,
                texture.cymbal_key: has_cymbal or eighth_index == 0,
            }
            notes["drums"] += [(time, time + 0.1, key, velocity) for key, is_hit in is_hit_by_key.items() if is_hit]
        if beat.chord is None:
            continue

        root, _, fifth = beat.chord
        voicing = [55 + (pitch_class - 55) % 12 for pitch_class in beat.chord]
        if texture.is_active[_BASS] and has_bass:
            pitch_class = fifth if step == 4 else root
            notes["bass"].append((time, time + 0.7 * duration, 31 + (pitch_class - 31) % 12, velocity))
        if texture.is_active[_KEYS] and has_keys:
            notes["keys"] += [(time, time + duration, pitch, velocity - 15) for pitch in voicing]
        if texture.is_active[_GUITAR] and has_guitar:
            dyad = (voicing[step % 3], voicing[(step + 1) % 3] + 12)
            notes["guitar"] += [(time, time + duration / 2, pitch, velocity) for pitch in dyad]
        if texture.is_active[_PAD] and step % 4 == 0:
            notes["pad"] += [(time, time + 2 * duration, pitch + 12, velocity - 25) for pitch in voicing]

        melody_tone = texture.melody[(2 * beat_index + eighth_index) % _MELODY_STEPS]
        if melody_tone == _REST:
            continue
        if energy > 0.1:
            melody_tone += 1
        for chord_tone, instrument in enumerate(lead_instruments, start=melody_tone):
            octave, tone_index = divmod(chord_tone, 3)
            pitch = sorted(voicing)[tone_index] + 12 * octave
            notes[instrument].append((time, time + 0.6 * duration, pitch, velocity + 15))


def _add_drum_transitions(
    notes: _NotesByInstrument, beats: list[ChartBeat], texture: _Texture, probability: float, rng: np.random.Generator
) -> None:
    """Append a crash on the first of `beats` and a fill on the last ones, each with `probability`, if drums play."""
    if not texture.is_active[_DRUMS]:
        probability = 0.0
    if rng.random() < probability:
        notes["drums"].append((beats[0].start, beats[0].start + 1, _CRASH_KEY, rng.uniform(60, 110)))
    if rng.random() < probability:
        for beat in beats[-rng.integers(1, 4) :]:
            times = np.linspace(beat.start, beat.end, rng.choice([2, 4]), endpoint=False)
            notes["drums"] += [(time, time + 0.1, int(rng.choice(_FILL_KEYS)), rng.uniform(60, 110)) for time in times]


def _select_beats(beats: list[ChartBeat], segment: Segment) -> list[ChartBeat]:
    return [beat for beat in beats if segment.start - 0.05 <= beat.start < segment.end - 0.05]


def arrange_chart(chart: list[ChartBeat], reference: Structure, rng: np.random.Generator) -> list[Part]:
    """Sample an arrangement of `chart` whose texture follows the sections and phrases of `reference`."""
    contrast = rng.uniform(0.1, 0.9)
    swing = float(rng.choice([0.5, 0.5, 0.5, 0.66]))
    song_texture = _sample_texture(0, rng)
    styles: dict[tuple[str, str | None], _SectionStyle] = {}
    notes: _NotesByInstrument = {instrument: [] for instrument in _PROGRAMS_BY_INSTRUMENT}
    for section in reference.sections:
        if section.function == SILENCE:
            continue
        style_key = (strip_variation(section.label), section.function)
        if style_key not in styles:
            styles[style_key] = _sample_section_style(section.function, song_texture, contrast, rng)
        texture, energy, has_harmony = styles[style_key]
        energy += 0.2 * (section.start / reference.duration - 0.5) + rng.normal(0, 0.07)
        texture = _blend_textures(texture, _sample_texture(energy, rng), 0.15, rng)
        lead_instruments = _sample_lead_instruments(section.function, has_harmony, rng)

        section_beats = _select_beats(chart, section)
        for phrase in reference.phrases or [section]:
            if phrase_beats := _select_beats(section_beats, phrase):
                texture = _blend_textures(texture, _sample_texture(energy, rng), 0.06, rng)
                _add_drum_transitions(notes, phrase_beats, texture, 0.15, rng)
                for beat_index, beat in enumerate(phrase_beats, start=section_beats.index(phrase_beats[0])):
                    _add_beat_notes(notes, beat, beat_index, texture, lead_instruments, energy, swing)
        if section_beats:
            _add_drum_transitions(notes, section_beats, texture, 0.4, rng)
    return [
        Part(int(rng.choice(programs)), instrument == "drums", np.array(notes[instrument], float), name=instrument)
        for instrument, programs in _PROGRAMS_BY_INSTRUMENT.items()
        if notes[instrument]
    ]
