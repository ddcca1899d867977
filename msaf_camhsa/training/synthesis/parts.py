"""Represent music as note arrays, one `Part` per instrument, and read it from MIDI files. Times are in seconds."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

START, END, PITCH, VELOCITY, SYLLABLE = range(5)  # columns of a note array; only vocal notes have SYLLABLE
NOTE_TIMES = slice(START, END + 1)
CONTROL_TIME, CONTROL_NUMBER, CONTROL_VALUE = range(3)  # columns of a control array

PITCH_BEND = -1  # the CONTROL_NUMBER of pitch-bend events, which are not controller changes in MIDI
PITCH_BEND_CENTER = 8192
VOLUME_CONTROLLER = 7
_EXPRESSION_CONTROLLER = 11
_SUSTAIN_CONTROLLER = 64
_PEDAL_DOWN_VALUE = 64
_MAX_SUSTAIN_SECONDS = 3

# Zero-based General MIDI programs. A program that is listed twice is sampled twice as often.
LEAD_PROGRAMS = (40, 41, 42, 56, 57, 59, 64, 65, 66, 68, 71, 73, 75, 78, 22, 27, 29, 29, 30, 30, 80, 81, 84, 110)
CHORD_PROGRAMS = (0, 0, 1, 2, 4, 5, 6, 7, 11, 16, 17, 18, 21, 24, 25, 26, 27, 28, 29, 30, 46, 105)
PAD_PROGRAMS = (19, 44, 48, 49, 50, 51, 61, 62, 88, 89, 90, 95)
BASS_PROGRAMS = (32, 33, 34, 35, 36, 38, 39, 43, 58)
_VOICE_PROGRAMS = (52, 53, 54, 85)
_STRINGS_PROGRAM = 48

VOCAL_PART_NAME = "singer"  # the part with this name is rendered by the vocoder instead of the soundfont


@dataclass
class Part:
    """The notes and controller events of one instrument.

    Attributes:
        program: The General MIDI program, or the drum kit if `is_drum`.
        is_drum: Whether pitches select percussion sounds.
        notes: Shape (n_notes, 4), with the columns START, END, PITCH and VELOCITY.
        controls: Shape (n_events, 3), with the columns CONTROL_TIME, CONTROL_NUMBER and CONTROL_VALUE.
        gain: A linear amplitude factor.
        detune: A tuning offset in semitones.
        name: The MIDI track name.
    """

    program: int
    is_drum: bool
    notes: np.ndarray
    controls: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    gain: float = 1.0
    detune: float = 0.0
    name: str = ""

    @property
    def is_melody(self) -> bool:
        """Whether the part is pitched, mostly monophonic and above the bass register."""
        onset_intervals = np.diff(np.sort(self.notes[:, START]), prepend=-1)
        chord_ratio = np.mean(onset_intervals < 0.03)
        return bool(not self.is_drum and np.median(self.notes[:, PITCH]) > 55 and chord_ratio < 0.2)


def replace_voice_program(part: Part) -> Part:
    """Replace a choir or voice program with strings, because sampled voices would contradict the vocal labels."""
    return replace(part, program=_STRINGS_PROGRAM) if part.program in _VOICE_PROGRAMS else part


def _apply_sustain(notes: np.ndarray, pedal_events: np.ndarray) -> None:
    """Extend, in place, each note that ends while the pedal is down to the next pedal release."""
    is_down = pedal_events[:, CONTROL_VALUE] >= _PEDAL_DOWN_VALUE
    release_times = pedal_events[~is_down, CONTROL_TIME]
    if not len(release_times):
        return
    previous_events = np.searchsorted(pedal_events[:, CONTROL_TIME], notes[:, END]) - 1
    is_sustained = (previous_events >= 0) & is_down[previous_events] & (notes[:, END] < release_times[-1])
    ends = notes[is_sustained, END]
    next_releases = release_times[np.searchsorted(release_times, ends)]
    notes[is_sustained, END] = np.minimum(next_releases, ends + _MAX_SUSTAIN_SECONDS)


def _convert_track(track: Any) -> Part:
    """Convert a symusic track whose times are in seconds."""
    note_fields = track.notes.numpy()
    starts = note_fields["time"]
    notes = np.column_stack([starts, starts + note_fields["duration"], note_fields["pitch"], note_fields["velocity"]])

    control_fields = track.controls.numpy()
    controls = np.column_stack([control_fields["time"], control_fields["number"], control_fields["value"]])
    _apply_sustain(notes, controls[controls[:, CONTROL_NUMBER] == _SUSTAIN_CONTROLLER])
    level_controls = controls[np.isin(controls[:, CONTROL_NUMBER], (VOLUME_CONTROLLER, _EXPRESSION_CONTROLLER))]

    bend_fields = track.pitch_bends.numpy()
    bend_times = bend_fields["time"]
    bend_values = bend_fields["value"] + PITCH_BEND_CENTER
    bends = np.column_stack([bend_times, np.full(len(bend_times), PITCH_BEND), bend_values])
    controls = np.vstack([level_controls, bends])
    return Part(track.program, track.is_drum, notes.astype(float), controls.astype(float), name=track.name)


def read_parts(midi_path: Path) -> list[Part]:
    """Read the non-empty tracks of a MIDI file, with the sustain pedal applied to the note durations."""
    import symusic

    score: Any = symusic.Score(str(midi_path), ttype="second")
    return [_convert_track(track) for track in score.tracks if len(track.notes)]


def read_beats(midi_path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """Read a MIDI file's notated beat and downbeat times. Return None if under 30% of its notes start on a beat."""
    import symusic

    score: Any = symusic.Score(str(midi_path))
    onsets_in_quarters = np.concatenate([track.notes.numpy()["time"] for track in score.tracks]) / score.tpq
    is_on_beat = np.abs(onsets_in_quarters - onsets_in_quarters.round()) < 0.08
    if np.mean(is_on_beat) < 0.3:
        return None
    score_in_seconds = score.to("second")
    return np.array(score_in_seconds.get_beats(), float), np.array(score_in_seconds.get_downbeats(), float)
