"""Writes a Standard MIDI File of format 0: a tempo map, and a marker and a note per section. A beat is a quarter."""

import bisect
import io
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..structure import DEFAULT_BEATS_PER_BAR, Structure, index_labels
from ..utils.text import to_single_line
from .documents import format_caption
from .tempo_map import MAX_BEAT_SECONDS, TempoSpan, build_tempo_map

_TICKS_PER_BEAT = 960
_TEMPO_TOLERANCE_SECONDS = 0.005
_DEFAULT_SPAN = TempoSpan(time=0.0, position=0, period=0.5, beats_per_bar=4)  # MIDI's default of 120 BPM
_LEAD_IN_UNITS = (Fraction(1), Fraction(1, 2), Fraction(1, 4))  # in beats
_LEAD_IN_TEMPO_TOLERANCE = 0.1
_MIN_LEAD_IN_BEATS = 0.2
_LOWEST_NOTE = 48
_NOTE_RANGE = 48


def _build_spans(structure: Structure) -> list[TempoSpan]:
    """Build the tempo map. A first beat that leaves no room for a sixteenth note before it is moved to 0."""
    beats = [time for time in structure.beats if time >= 0]
    if len(beats) > 1 and beats[0] < _MIN_LEAD_IN_BEATS * min(beats[1] - beats[0], MAX_BEAT_SECONDS):
        structure = replace(structure, beats=(0.0, *beats[1:]))
    return build_tempo_map(structure, tolerance=_TEMPO_TOLERANCE_SECONDS) or [_DEFAULT_SPAN]


def _quantize_lead_in(first_span: TempoSpan) -> Fraction:
    """Round the time before the first beat to beats, in the longest unit that stays near the music's tempo."""
    exact_beats = first_span.time / first_span.period
    for unit in _LEAD_IN_UNITS:
        beats = round(exact_beats / unit) * unit
        if abs(beats - exact_beats) <= _LEAD_IN_TEMPO_TOLERANCE * exact_beats:
            return beats
    return max(beats, _LEAD_IN_UNITS[-1])


def _build_meters(spans: list[TempoSpan], lead_in: Fraction, beats_per_bar: int) -> dict[int, Fraction]:
    """Return the bar length in beats from each tick. A short first bar aligns the bar lines with the downbeats."""
    pickup_beats = (1 - spans[0].beat_position) % beats_per_bar
    first_bar = (lead_in + pickup_beats) % beats_per_bar
    meters = {0: first_bar, int(first_bar * _TICKS_PER_BEAT): Fraction(beats_per_bar)}
    for span in spans:
        if span.beat_position == 1:
            meters[int((lead_in + span.position) * _TICKS_PER_BEAT)] = Fraction(span.beats_per_bar)
    return meters


def _drop_repeats[Value](values_by_tick: dict[int, Value]) -> dict[int, Value]:
    """Return the entries, in order of tick, whose value differs from the previous one."""
    changes: dict[int, Value] = {}
    previous_value = None
    for tick, value in sorted(values_by_tick.items()):
        if value != previous_value:
            changes[tick] = value
        previous_value = value
    return changes


def _convert_to_ticks(times: list[float], tempos: dict[int, int]) -> list[int]:
    """Convert `times` in seconds as a reader does, given the microseconds per beat from each tick."""
    ticks = list(tempos)
    tick_seconds = [tempo / 1e6 / _TICKS_PER_BEAT for tempo in tempos.values()]
    starts = [0.0]
    for index in range(len(ticks) - 1):
        starts.append(starts[-1] + (ticks[index + 1] - ticks[index]) * tick_seconds[index])
    indices = [max(bisect.bisect(starts, time) - 1, 0) for time in times]
    return [
        max(round(ticks[index] + (time - starts[index]) / tick_seconds[index]), 0)
        for time, index in zip(times, indices, strict=True)
    ]


def _to_midi_text(text: str) -> str:
    """Spell UTF-8 in mido's default Latin-1. Its `charset` option sets a global, which is not safe across threads."""
    return to_single_line(text).encode().decode("latin-1")


def to_midi(structure: Structure, audio: Path | None) -> bytes:
    """Render the file. The notes are nearly silent; Ableton Live imports only tempo changes that notes span."""
    from mido import Message, MetaMessage, MidiFile, MidiTrack

    spans = _build_spans(structure)
    lead_in = _quantize_lead_in(spans[0])
    lead_in_ticks = int(lead_in * _TICKS_PER_BEAT)
    periods = {0: spans[0].time / lead_in} if lead_in else {}
    periods |= {lead_in_ticks + span.position * _TICKS_PER_BEAT: span.period for span in spans}
    tempos = _drop_repeats({tick: round(1e6 * period) for tick, period in periods.items()})
    meters = _drop_repeats(_build_meters(spans, lead_in, structure.beats_per_bar or DEFAULT_BEATS_PER_BAR))

    times = [*(section.start for section in structure.sections), structure.duration]
    boundary_ticks = _convert_to_ticks(times, tempos)
    beats = set(structure.beats[1:])
    for index, time in enumerate(times[:-1]):
        if time in beats:  # put the marker exactly on the quarter note
            position = round((boundary_ticks[index] - lead_in_ticks) / _TICKS_PER_BEAT)
            boundary_ticks[index] = lead_in_ticks + position * _TICKS_PER_BEAT

    events: list[tuple[int, Any]] = []
    if audio:
        events.append((0, MetaMessage("track_name", name=_to_midi_text(audio.stem))))
    for tick, meter in meters.items():
        events.append(
            (tick, MetaMessage("time_signature", numerator=meter.numerator, denominator=4 * meter.denominator))
        )
    events += [(tick, MetaMessage("set_tempo", tempo=tempo)) for tick, tempo in tempos.items()]
    label_indices = index_labels(section.label for section in structure.sections).tolist()
    for index, section in enumerate(structure.sections):
        start_tick = boundary_ticks[index]
        note = _LOWEST_NOTE + label_indices[index] % _NOTE_RANGE
        events += [
            (start_tick, MetaMessage("marker", text=_to_midi_text(format_caption(section)))),
            (start_tick, Message("note_on", note=note, velocity=1)),
            (max(boundary_ticks[index + 1], start_tick), Message("note_off", note=note)),
        ]

    track = MidiTrack()
    previous_tick = 0
    for tick, message in sorted(events, key=lambda event: event[0]):
        track.append(message.copy(time=tick - previous_tick))
        previous_tick = tick
    buffer = io.BytesIO()
    MidiFile(type=0, ticks_per_beat=_TICKS_PER_BEAT, tracks=[track]).save(file=buffer)
    return buffer.getvalue()
