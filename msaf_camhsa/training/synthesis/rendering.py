"""Render a MIDI track of the corpus as audio, with a time-aligned reference."""

import functools
import zlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...annotations.corpus import CorpusTrack
from ...annotations.labels import SILENCE, fit_to_duration
from ...features.silence import compute_block_powers, find_sound_interval
from ...structure import Segment, Structure, get_boundaries
from .band import arrange_chart, parse_chart
from .effects import apply_recording_effects
from .lyrics import add_vocal_part
from .parts import END, PITCH, START, VOCAL_PART_NAME, Part, read_beats, read_parts, replace_voice_program
from .performance import randomize_performance, sample_time_warp, warp_structure
from .singer import NO_VOCALS, mix_vocals
from .soundfont import synthesize_parts
from .sounds import ASTERISK_SUFFIX, Sounds
from .speech import Speaker, load_speaker

_FREE_TEMPO_COLLECTIONS = ("sonatas", "symphonies", "folk")
_UNRELIABLE_BEAT_COLLECTIONS = ("sonatas", "symphonies", "pop909")  # their notated beats differ from the perceived ones
_VOCAL_PROBABILITY = 0.82
_POWER_BLOCK_SIZE = 256


class Rendering(NamedTuple):
    """Rendered audio and its labels.

    Attributes:
        samples: Mono samples.
        reference: The segments and beats, as far as they are known.
        vocal_intervals: The vocal intervals in seconds, shape (n_intervals, 2), or None if vocal activity is unknown.
    """

    samples: np.ndarray
    reference: Structure
    vocal_intervals: np.ndarray | None


@functools.cache
def list_speakers(sounds: Sounds, split: str) -> list[tuple[Path, ...]]:
    """List the utterance files of each speaker in `split`, scanning the packages once per process."""
    return sounds.list_speakers(split)


def sample_speaker(sounds: Sounds, split: str, rng: np.random.Generator) -> Speaker:
    """Load a random speaker of `split`. Speakers of sentences have four times the weight of the others."""
    speakers = list_speakers(sounds, split)
    weights = np.array([4.0 if paths[0].suffix == ASTERISK_SUFFIX else 1.0 for paths in speakers])
    return load_speaker(speakers[rng.choice(len(speakers), p=weights / weights.sum())])


def sample_soundfont(sounds: Sounds, split: str, rng: np.random.Generator) -> Path:
    """Return a random soundfont of `split`."""
    soundfonts = sounds.get_soundfonts(split)
    return soundfonts[rng.integers(len(soundfonts))]


def _fit_segments(segments: tuple[Segment, ...], start: float, end: float, duration: float) -> tuple[Segment, ...]:
    """Extend or trim `segments` to span `start` to `end`, and label the rest of `duration` as silence."""
    fitted_segments = [
        segment
        for segment in segments
        if segment.function != SILENCE and segment.end > start + 1 and segment.start < end - 1
    ]
    if not fitted_segments:
        return ()
    fitted_segments[0] = replace(fitted_segments[0], start=start)
    fitted_segments[-1] = replace(fitted_segments[-1], end=end)
    if start > 0:
        fitted_segments.insert(0, Segment(0.0, start, SILENCE, SILENCE))
    return fit_to_duration(tuple(fitted_segments), duration)


def _fit_reference(reference: Structure, samples: np.ndarray, duration: float, sample_rate: int) -> Structure:
    """Align both levels of `reference` with the first and last audible block of `samples`."""
    powers = compute_block_powers(samples, _POWER_BLOCK_SIZE)
    start, end = find_sound_interval(powers, _POWER_BLOCK_SIZE / sample_rate)
    return replace(
        reference,
        duration=duration,
        sections=_fit_segments(reference.sections, start, end, duration),
        phrases=_fit_segments(reference.phrases, start, end, duration),
    )


def _filter_beats(times: np.ndarray, onsets: np.ndarray, reference: Structure) -> tuple[float, ...]:
    """Return the beat `times` within the span of `onsets`, or none if they miss over 60% of the section boundaries."""
    times = times[(times > onsets.min() - 0.05) & (times < onsets.max() + 0.05)]
    distances = np.abs(get_boundaries(reference.sections)[1:-1, None] - times).min(axis=1, initial=1)
    if np.sum(distances > 0.1) > 0.6 * len(distances):
        return ()
    return tuple(times.tolist())


def read_score(track: CorpusTrack, rng: np.random.Generator) -> tuple[list[Part], Structure]:
    """Read a track's parts, and its reference with beats where they are reliable.

    For a track with a chord chart, the accompaniment is a random arrangement of the chart.
    """
    reference = track.read_reference()
    parts = read_parts(track.midi_path)
    beat_times = None
    if chart := parse_chart(track.read_table("beats")):
        parts = arrange_chart(chart, reference, rng) + [part for part in parts if part.name == "melody"]
        beat_times = (
            np.array([beat.start for beat in chart]),
            np.array([beat.start for beat in chart if beat.position == 0]),
        )
    elif track.collection not in _UNRELIABLE_BEAT_COLLECTIONS:
        beat_times = read_beats(track.midi_path)

    for part in parts:
        part.notes = part.notes[part.notes[:, START] < track.duration]
        part.notes[:, END] = np.minimum(part.notes[:, END], track.duration)
    parts = [part for part in parts if len(part.notes)]
    if beat_times is None:
        return parts, replace(reference, beats=(), downbeats=())
    onsets = np.concatenate([part.notes[:, START] for part in parts])
    beats, downbeats = (_filter_beats(times, onsets, reference) for times in beat_times)
    return parts, replace(reference, beats=beats, downbeats=downbeats)


def _apply_fade_out(samples: np.ndarray, end: float, fade_seconds: float, sample_rate: int) -> None:
    """Apply, in place, a quadratic fade that reaches zero at `end` seconds."""
    remaining_seconds = np.float32(end) - np.arange(len(samples), dtype=np.float32) / sample_rate
    samples *= np.clip(remaining_seconds / np.float32(fade_seconds), 0, 1) ** 2


def render_track(track: CorpusTrack, take: int, sounds: Sounds, sample_rate: int) -> Rendering:
    """Render a random performance of `track` as it is written, seeded by its ID and `take`."""
    rng = np.random.default_rng([zlib.crc32(track.id.encode()), take])
    return render_score(track, *read_score(track, rng), sounds, sample_rate, rng)


def render_score(
    track: CorpusTrack,
    parts: list[Part],
    reference: Structure,
    sounds: Sounds,
    sample_rate: int,
    rng: np.random.Generator,
    *,
    vocal_probability: float = _VOCAL_PROBABILITY,
) -> Rendering:
    """Render a random performance of the `parts` of `track`, with a singer at `vocal_probability`.

    Only the train split is time-warped, because the other splits are scored against the corpus's unmodified labels.
    A track with a chord chart is never warped, because it must stay aligned with the transcribed recording.
    """
    is_training = track.split == "train"
    has_chart = bool(track.read_table("beats"))
    has_free_tempo = track.collection in _FREE_TEMPO_COLLECTIONS
    is_warped = is_training and not has_chart
    if sounds.packages and not has_free_tempo and rng.random() < vocal_probability:
        parts = add_vocal_part(parts, reference, rng)

    rubato = rng.uniform(0.01, 0.07) if has_free_tempo else rng.uniform(0, 0.015)
    tempo_warp = sample_time_warp(reference, rubato, rng)
    leading_seconds = rng.choice([0, 1, 1, 5]) * rng.random()
    trailing_seconds = rng.uniform(0, 6)

    def warp_times(times: np.ndarray) -> np.ndarray:
        return tempo_warp(times) + leading_seconds if is_warped else times

    parts = randomize_performance(parts, reference, warp_times, rng)
    reference = warp_structure(reference, warp_times)
    duration = reference.duration + trailing_seconds if is_warped else reference.duration

    instrumental_parts = [replace_voice_program(part) for part in parts if part.name != VOCAL_PART_NAME]
    soundfont = sample_soundfont(sounds, track.split, rng)
    samples = synthesize_parts(instrumental_parts, soundfont, duration=duration, sample_rate=sample_rate)
    vocal_intervals = NO_VOCALS
    for part in parts:
        if part.name == VOCAL_PART_NAME:
            part.notes[:, PITCH] += part.detune
            speaker = sample_speaker(sounds, track.split, rng)
            samples, vocal_intervals = mix_vocals(samples, part.notes, speaker, sample_rate, rng)

    fade_out_probability = 0.6 if has_chart else 0.2
    if is_training and not has_free_tempo and rng.random() < fade_out_probability:
        last_note_end = max(part.notes[:, END].max(initial=0) for part in parts)
        _apply_fade_out(samples, last_note_end, rng.uniform(5, 20), sample_rate)
    if is_warped:
        reference = _fit_reference(reference, samples, duration, sample_rate)
    return Rendering(apply_recording_effects(samples, sample_rate, rng), reference, vocal_intervals)
