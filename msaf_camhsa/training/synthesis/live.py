"""Extend a score as a band does on stage: with a long solo over a part that repeats, and a vamp at either end."""

from dataclasses import replace

import numpy as np

from ...structure import Segment, Structure
from .leads import build_solo_part, improvise_solo
from .parts import CONTROL_TIME, NOTE_TIMES, PITCH, START, VELOCITY, Part

_ONSET_TOLERANCE_SECONDS = 0.06  # a note that starts this early still belongs to the next section
_SOURCE_SECONDS = (6, 45)


def _repeat_times(times: np.ndarray, source: Segment, position: float, n_repeats: int) -> np.ndarray:
    """Return sorted `times` with those in `source` inserted `n_repeats` times at `position`."""
    length = source.end - source.start
    onsets = times + _ONSET_TOLERANCE_SECONDS
    copied = times[(onsets >= source.start) & (onsets < source.end)] - source.start + position
    copies = [copied + index * length for index in range(n_repeats)]
    return np.concatenate([times[onsets < position], *copies, times[onsets >= position] + n_repeats * length])


def _repeat_part(part: Part, source: Segment, position: float, n_repeats: int, rng: np.random.Generator) -> Part:
    """Insert the accompaniment's notes in `source` at `position`. Each repeat has its own dynamics, or rests."""
    length = source.end - source.start
    onsets = part.notes[:, START] + _ONSET_TOLERANCE_SECONDS
    notes = part.notes.copy()
    notes[onsets >= position, NOTE_TIMES] += n_repeats * length
    controls = part.controls.copy()
    controls[controls[:, CONTROL_TIME] + _ONSET_TOLERANCE_SECONDS >= position, CONTROL_TIME] += n_repeats * length
    copies = []
    for index in range(0 if part.is_melody else n_repeats):
        copy = part.notes[(onsets >= source.start) & (onsets < source.end)].copy()
        copy[:, NOTE_TIMES] += position - source.start + index * length
        copy[:, VELOCITY] = (copy[:, VELOCITY] + 20 * (index / n_repeats - 0.5) + rng.normal(0, 6)).clip(15, 127)
        if rng.random() > 0.1:
            copies.append(copy[rng.random(len(copy)) > 0.1])
    notes = np.vstack([notes, *copies])
    return replace(part, notes=notes[np.argsort(notes[:, START], kind="stable")], controls=controls)


def _insert_segments(segments: tuple[Segment, ...], inserted: list[Segment]) -> tuple[Segment, ...]:
    position = inserted[0].start
    length = inserted[-1].end - position
    before = [
        replace(segment, end=min(segment.end, position)) for segment in segments if segment.start < position - 1e-3
    ]
    after = [
        replace(segment, start=max(segment.start, position) + length, end=segment.end + length)
        for segment in segments
        if segment.end > position + 1e-3
    ]
    return (*before, *inserted, *after)


def _insert_jam(
    parts: list[Part], reference: Structure, position: float, function: str, seconds: float, rng: np.random.Generator
) -> tuple[list[Part], Structure]:
    """Insert one section of about `seconds` at `position`: a random section's accompaniment under an improvisation."""
    sources = [
        section
        for section in reference.sections
        if section.is_music and _SOURCE_SECONDS[0] < section.end - section.start < _SOURCE_SECONDS[1]
    ]
    pitched_notes = [part.notes for part in parts if not part.is_drum]
    if not sources or not pitched_notes:
        return parts, reference
    source = sources[rng.integers(len(sources))]
    length = source.end - source.start
    n_repeats = max(round(seconds / length), 1)
    end = position + n_repeats * length
    parts = [_repeat_part(part, source, position, n_repeats, rng) for part in parts]
    if function == "instrumental" or rng.random() < 0.6:
        scale = np.bincount(np.vstack(pitched_notes)[:, PITCH].astype(int) % 12, minlength=12).argsort()[-6:]
        beat_seconds = float(np.median(np.diff(reference.beats))) if len(reference.beats) > 1 else 0.5
        parts.append(build_solo_part(improvise_solo(position, end, beat_seconds, scale, rng), rng))
    repeats = [Segment(position + index * length, position + (index + 1) * length, "") for index in range(n_repeats)]
    beats, downbeats = (
        tuple(_repeat_times(np.array(times), source, position, n_repeats).tolist())
        for times in (reference.beats, reference.downbeats)
    )
    return parts, Structure(
        reference.duration + end - position,
        _insert_segments(reference.sections, [Segment(position, end, f"jam at {position:.0f}", function)]),
        _insert_segments(reference.phrases, repeats) if reference.phrases else (),
        beats=beats,
        downbeats=downbeats,
    )


def extend_for_stage(parts: list[Part], reference: Structure, rng: np.random.Generator) -> tuple[list[Part], Structure]:
    """Add a solo of half a minute to three minutes in the second half, and at times an instrumental ending."""
    music = [section for section in reference.sections if section.is_music]
    if len(music) < 4:
        return parts, reference
    if rng.random() < 0.3:
        position = music[-1].start if music[-1].function == "outro" else music[-1].end
        parts, reference = _insert_jam(parts, reference, position, "outro", rng.uniform(15, 70), rng)
    position = music[rng.integers(len(music) // 2, len(music) - 1)].start
    return _insert_jam(parts, reference, position, "instrumental", 30 * 6 ** rng.random(), rng)
