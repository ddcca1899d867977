"""Render parts with a General MIDI soundfont."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, MissingFileError
from .parts import PITCH, PITCH_BEND, VOLUME_CONTROLLER, Part

_TICKS_PER_SECOND = 200
_MIN_NOTE_SECONDS = 0.02
_NOTE_OFF, _CONTROL_CHANGE, _NOTE_ON = range(3)  # event types, in their order within a tick
_EVENT_TIME, _EVENT_TYPE = range(2)  # the first columns of an event array


@functools.lru_cache(maxsize=4)
def _load_synthesizer(soundfont: Path) -> Any:
    try:
        from tinysoundfont._tinysoundfont import SoundFont
    except ImportError as error:
        raise InputError("rendering needs: pip install --no-deps tinysoundfont") from error
    if not soundfont.is_file():
        raise MissingFileError(f"{soundfont}: no such soundfont")
    synthesizer = SoundFont(str(soundfont))
    synthesizer.set_max_voices(64)
    return synthesizer


def _build_events(part: Part, channel: int) -> np.ndarray:
    """Return shape (n_events, 5): time in seconds, event type, channel, pitch or controller, velocity or value."""
    is_valid_pitch = (part.notes[:, PITCH] >= 0) & (part.notes[:, PITCH] < 128)
    starts, ends, pitches, velocities = part.notes[is_valid_pitch].T
    initial_volume_event = [0, VOLUME_CONTROLLER, 100]
    control_times, controllers, values = np.vstack([initial_volume_event, part.controls]).T
    scaled_volumes = np.minimum(0.75 * values * part.gain ** (1 / 3), 127)
    values = np.where(controllers == VOLUME_CONTROLLER, scaled_volumes, values)
    event_groups = (
        (starts, _NOTE_ON, channel, pitches, velocities),
        (np.maximum(ends, starts + _MIN_NOTE_SECONDS), _NOTE_OFF, channel, pitches, 0),
        (control_times, _CONTROL_CHANGE, channel, controllers, values),
    )
    return np.vstack([np.column_stack(np.broadcast_arrays(*columns)) for columns in event_groups])


def _schedule_events(parts: list[Part], duration: float, sample_rate: int) -> list[list[int]]:
    """Return the events before `duration` seconds in playback order, with times as tick-aligned sample indices."""
    events = np.vstack([_build_events(part, channel) for channel, part in enumerate(parts)])
    events = events[events[:, _EVENT_TIME] < duration]
    ticks = np.floor(np.maximum(events[:, _EVENT_TIME], 0) * _TICKS_PER_SECOND)
    events[:, _EVENT_TIME] = ticks * sample_rate / _TICKS_PER_SECOND
    order = np.lexsort((events[:, _EVENT_TYPE], events[:, _EVENT_TIME]))
    return events[order].astype(int).tolist()


def _render_block(synthesizer: Any, block: np.ndarray) -> None:
    """Overwrite the float32 array `block` with the synthesizer's next samples."""
    synthesizer.render(block.data.cast("B"), False)


def synthesize_parts(parts: list[Part], soundfont: Path, *, duration: float, sample_rate: int) -> np.ndarray:
    """Render the first `duration` seconds of `parts` as mono float32 samples."""
    from tinysoundfont._tinysoundfont import OutputMode

    synthesizer = _load_synthesizer(soundfont)
    synthesizer.reset()
    synthesizer.set_output(OutputMode.Mono, sample_rate, -10.0)
    _render_block(synthesizer, np.zeros(sample_rate, np.float32))  # discard the previous call's release tails
    for channel, part in enumerate(parts):
        synthesizer.channel_set_preset_number(channel, part.program, part.is_drum)
        synthesizer.channel_set_tuning(channel, part.detune)

    samples = np.zeros(round(duration * sample_rate), np.float32)
    position = 0
    for sample_index, event_type, channel, number, value in _schedule_events(parts, duration, sample_rate):
        if sample_index > position:
            _render_block(synthesizer, samples[position:sample_index])
            position = sample_index
        if event_type == _NOTE_ON:
            synthesizer.channel_note_on(channel, number, value / 127)
        elif event_type == _NOTE_OFF:
            synthesizer.channel_note_off(channel, number)
        elif number == PITCH_BEND:
            synthesizer.channel_set_pitch_wheel(channel, value)
        else:
            synthesizer.channel_midi_control(channel, number, value)
    _render_block(synthesizer, samples[position:])
    return samples
