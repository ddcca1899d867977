"""List and render the collections of training audio: the corpus's MIDI collections, and the generated ones."""

import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.signal

from ...annotations.corpus import CorpusTrack, read_tracks
from ...audio.source import Audio
from ...structure import Segment, Structure
from . import speech
from .audience import SCENE_SECONDS, render_non_music
from .dance import compose_dance_loops
from .effects import add_reverb, apply_recording_effects
from .leads import render_lead
from .live import extend_for_stage
from .loops import Loop, extract_midi_loop, extract_recording_loops
from .lyrics import SectionMelody, assign_syllables, compose_melody
from .parts import NOTE_TIMES, START
from .performance import randomize_performance, sample_smooth_noise
from .producer import get_form, produce_song, sample_dance_form
from .real_vocals import render_real_song, render_real_vocal
from .rendering import (
    Rendering,
    list_speakers,
    read_score,
    render_score,
    render_track,
    sample_soundfont,
    sample_speaker,
)
from .singer import NO_VOCALS, synthesize_vocals
from .soundfont import synthesize_parts
from .sounds import RECORDING_SUFFIXES, Sounds
from .tracker_modules import render_module

_SOLO_SECONDS = 24
_SOLO_SECTION = Segment(0.3, _SOLO_SECONDS - 1, "", "chorus")
_RUBATO_SECONDS = 90
_MAX_RECORDING_SECONDS = 240
_MIN_LOOP_SOURCE_SECONDS = 30
_HELD_OUT_SOURCE_COUNT = 20
_MAJOR_HEXACHORD = np.array([0, 2, 4, 5, 7, 9])

type Origin = CorpusTrack | Path | None


@dataclass(frozen=True)
class RenderSource:
    """One item of a collection.

    Attributes:
        corpus: The corpus directory.
        sounds: The soundfonts and audio packages.
        collection: The collection's name.
        split: "train", "valid" or "test".
        name: An identifier, unique within the collection and split, that seeds the random generator.
        origin: The corpus track or audio file to render, or None if the item is composed from the seed alone.
    """

    corpus: Path
    sounds: Sounds
    collection: str
    split: str
    name: str
    origin: Origin = None

    def render(self, take: int, sample_rate: int) -> Rendering:
        """Render the random variant number `take`. The same arguments always give the same samples."""
        if self.collection in _GENERATED_COLLECTIONS:
            rng = np.random.default_rng([zlib.crc32(f"{self.collection}/{self.split}/{self.name}".encode()), take])
            return _GENERATED_COLLECTIONS[self.collection].render_source(self, sample_rate, rng)
        assert isinstance(self.origin, CorpusTrack)
        return render_track(self.origin, take, self.sounds, sample_rate)


@functools.cache
def _load_pop_references(corpus: Path, split: str) -> list[Structure]:
    """Load the Billboard references of `split` that contain a chorus."""
    references = (track.read_reference() for track in read_tracks(corpus, "billboard", split))
    return [
        reference for reference in references if any(section.function == "chorus" for section in reference.sections)
    ]


def _render_loop_song(source: RenderSource, loops: list[Loop], sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Arrange `loops` in a random dance or pop form, with or without vocals."""
    pop_references = _load_pop_references(source.corpus, source.split)
    is_dance = rng.random() < (0.7 if source.origin is None else 0.4)
    form = sample_dance_form(rng) if is_dance else get_form(pop_references[rng.integers(len(pop_references))])
    has_vocals = rng.random() < (0.25 if is_dance else 0.65)
    speaker = sample_speaker(source.sounds, source.split, rng) if has_vocals else None
    return produce_song(form, loops, speaker, sample_rate, rng)


def _render_file(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Decode the start of a recording or tracker module, without effects or section labels."""
    assert isinstance(source.origin, Path)
    if source.origin.suffix.lower() not in RECORDING_SUFFIXES:
        samples, reference = render_module(source.origin, sample_rate)
        return Rendering(samples, reference, NO_VOCALS)
    samples = np.concatenate(list(Audio(source.origin).iterate_blocks(sample_rate)))[
        : _MAX_RECORDING_SECONDS * sample_rate
    ]
    vocal_intervals = None if source.collection == "sung_recordings" else NO_VOCALS
    return Rendering(samples, Structure(len(samples) / sample_rate, (), ()), vocal_intervals)


def _render_dance_loops(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a song from newly composed electronic loops."""
    n_loops = int(rng.choice([1, 2, 3]))
    soundfont = sample_soundfont(source.sounds, source.split, rng)
    is_syncopated = source.collection == "syncopated_loops"
    loops = compose_dance_loops(n_loops, soundfont, sample_rate, rng, is_syncopated=is_syncopated)
    return _render_loop_song(source, loops, sample_rate, rng)


def _render_file_loops(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a song from loops of a recording or tracker module."""
    samples, reference, _ = _render_file(source, sample_rate, rng)
    samples = np.resize(samples, max(len(samples), _MIN_LOOP_SOURCE_SECONDS * sample_rate))
    n_loops = int(rng.choice([1, 1, 1, 2, 4]))
    loops = extract_recording_loops(samples, reference, n_loops, sample_rate, rng)
    return _render_loop_song(source, loops, sample_rate, rng)


def _render_midi_loop(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a song from one loop of a MIDI track, or from dance loops if the track has no suitable bars."""
    assert isinstance(source.origin, CorpusTrack)
    parts, reference = read_score(source.origin, rng)
    soundfont = sample_soundfont(source.sounds, source.split, rng)
    loop = extract_midi_loop(parts, reference, soundfont, sample_rate, rng)
    if loop is None:
        return _render_dance_loops(source, sample_rate, rng)
    return _render_loop_song(source, [loop], sample_rate, rng)


def _compose_solo(rng: np.random.Generator, *, is_vocal: bool) -> np.ndarray:
    """Compose the notes of `_SOLO_SECTION`. A vocal solo is detuned, and may be rapped."""
    tonic = rng.integers(12)
    detune = rng.uniform(-0.3, 0.3)
    scale = (tonic + _MAJOR_HEXACHORD + (detune if is_vocal else 0.0)) % 12
    beat_seconds = rng.uniform(0.35, 0.9)
    is_rap = is_vocal and rng.random() < 0.22
    notes = compose_melody(_SOLO_SECTION.end - 1, beat_seconds, scale, rng, is_rap=is_rap)
    notes = notes[notes[:, START] >= 0]
    notes[:, NOTE_TIMES] += _SOLO_SECTION.start
    return notes


def _render_solo_voice(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render unaccompanied vocals, which the training loop mixes over other music."""
    notes = _compose_solo(rng, is_vocal=True)
    section = replace(_SOLO_SECTION, function=str(rng.choice(["verse", "chorus"])))
    notes = assign_syllables([SectionMelody(section, notes)], rng)
    speaker = sample_speaker(source.sounds, source.split, rng)
    samples, vocal_intervals = synthesize_vocals(notes, speaker, _SOLO_SECONDS * sample_rate, sample_rate, rng)
    samples = apply_recording_effects(samples, sample_rate, rng, vintage_probability=0)
    return Rendering(samples, Structure(_SOLO_SECONDS, (), ()), vocal_intervals)


def _render_solo_instrument(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render an unaccompanied lead instrument, which the training loop mixes over other music."""
    samples = render_lead(_SOLO_SECONDS, sample_soundfont(source.sounds, source.split, rng), sample_rate, rng)
    samples = apply_recording_effects(samples, sample_rate, rng, vintage_probability=0)
    return Rendering(samples, Structure(_SOLO_SECONDS, (), ()), NO_VOCALS)


def _render_real_singer(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    assert isinstance(source.origin, Path)
    render = render_real_vocal if source.collection == "real_vocals" else render_real_song
    return render(source.origin, sample_rate, rng)


def _render_non_music(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    is_background = source.collection == "crowd_noise"
    samples = render_non_music(source.sounds, source.split, sample_rate, rng, is_background=is_background)
    return Rendering(samples, Structure(SCENE_SECONDS, (), ()), None)


def _render_band(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a band's score on stage, with a long solo and more reverberation, or with its melody on an instrument."""
    assert isinstance(source.origin, CorpusTrack)
    parts, reference = read_score(source.origin, rng)
    if source.collection == "instrumental_bands":
        return render_score(source.origin, parts, reference, source.sounds, sample_rate, rng, vocal_probability=0)
    parts, reference = extend_for_stage(parts, reference, rng)
    rendering = render_score(source.origin, parts, reference, source.sounds, sample_rate, rng, vocal_probability=0.95)
    return rendering._replace(samples=add_reverb(rendering.samples, sample_rate, rng, wet_gain=rng.uniform(0, 0.8)))


def _render_speech(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render speech, as an example of audio without beats."""
    speakers = list_speakers(source.sounds, source.split)
    samples = speech.concatenate_utterances(speakers[rng.integers(len(speakers))], _SOLO_SECONDS, rng)
    samples = scipy.signal.resample_poly(samples, sample_rate // 25, speech.SAMPLE_RATE // 25).astype(np.float32)
    samples = apply_recording_effects(samples, sample_rate, rng)
    return Rendering(samples, Structure(len(samples) / sample_rate, (), ()), None)


def _render_rubato(source: RenderSource, sample_rate: int, rng: np.random.Generator) -> Rendering:
    """Render a piano piece with so much tempo variation that it has no perceptible beat."""
    assert isinstance(source.origin, CorpusTrack)
    parts, reference = read_score(source.origin, rng)
    score_times = np.arange(0, reference.duration + 60, 0.1)
    log_stretch = 0.2 + 0.35 * sample_smooth_noise(score_times, rng.uniform(0.5, 1), rng)
    performance_times = np.cumsum(0.1 * np.exp(log_stretch))
    parts = randomize_performance(parts, reference, lambda times: np.interp(times, score_times, performance_times), rng)
    soundfont = sample_soundfont(source.sounds, source.split, rng)
    samples = synthesize_parts(parts, soundfont, duration=_RUBATO_SECONDS, sample_rate=sample_rate)
    samples = apply_recording_effects(samples, sample_rate, rng)
    return Rendering(samples, Structure(_RUBATO_SECONDS, (), ()), NO_VOCALS)


type _OriginLister = Callable[[Path, Sounds, str], Sequence[Origin]]


def _list_recordings(corpus: Path, sounds: Sounds, split: str) -> list[Path]:
    return sounds.list_recordings(split)


def _list_vocal_recordings(corpus: Path, sounds: Sounds, split: str) -> list[Path]:
    return sounds.list_recordings(split, has_vocals=True)


def _list_modules(corpus: Path, sounds: Sounds, split: str) -> list[Path]:
    return sounds.list_modules(split)


def _list_midi_loop_tracks(corpus: Path, sounds: Sounds, split: str) -> list[CorpusTrack]:
    return read_tracks(corpus, "billboard_midi", split)


def _list_rubato_tracks(corpus: Path, sounds: Sounds, split: str) -> list[CorpusTrack]:
    return read_tracks(corpus, "pop909", split)[:_HELD_OUT_SOURCE_COUNT] if split == "valid" else []


def _list_band_tracks(corpus: Path, sounds: Sounds, split: str) -> list[CorpusTrack]:
    collections = ("billboard_midi", "beatles_midi", "billboard_leadsheets")
    return [track for collection in collections for track in read_tracks(corpus, collection, split)]


def _list_guitar_recordings(corpus: Path, sounds: Sounds, split: str) -> list[Path]:
    return sounds.list_clips("guitars") if split == "train" else []


def _make_audio_lister(directory_name: str) -> _OriginLister:
    """Make the lister of a corpus directory of real recordings, all of which belong to the train split."""
    return lambda corpus, sounds, split: sorted((corpus / directory_name).glob("audio/*")) if split == "train" else []


def _make_seed_lister(training_count: int) -> _OriginLister:
    """Make the lister of a collection that is composed from seeds, with `training_count` items in the train split."""
    return lambda corpus, sounds, split: [None] * (training_count if split == "train" else _HELD_OUT_SOURCE_COUNT)


class _GeneratedCollection(NamedTuple):
    """A collection that is not stored in the corpus.

    Attributes:
        list_origins: Takes the corpus directory, the sounds and a split; returns each item's `RenderSource.origin`.
        render_source: Takes an item, a sample rate and a seeded generator; returns the item's rendering.
    """

    list_origins: _OriginLister
    render_source: Callable[[RenderSource, int, np.random.Generator], Rendering]


_GENERATED_COLLECTIONS = {
    "recording_loops": _GeneratedCollection(_list_recordings, _render_file_loops),
    "module_loops": _GeneratedCollection(_list_modules, _render_file_loops),
    "midi_loops": _GeneratedCollection(_list_midi_loop_tracks, _render_midi_loop),
    "dance_loops": _GeneratedCollection(_make_seed_lister(280), _render_dance_loops),
    "syncopated_loops": _GeneratedCollection(_make_seed_lister(280), _render_dance_loops),
    "game_recordings": _GeneratedCollection(_list_recordings, _render_file),
    "sung_recordings": _GeneratedCollection(_list_vocal_recordings, _render_file),
    "modules": _GeneratedCollection(_list_modules, _render_file),
    "solo_voices": _GeneratedCollection(_make_seed_lister(700), _render_solo_voice),
    "solo_instruments": _GeneratedCollection(_make_seed_lister(600), _render_solo_instrument),
    "guitar_recordings": _GeneratedCollection(_list_guitar_recordings, _render_file),
    "real_vocals": _GeneratedCollection(_make_audio_lister("vocals"), _render_real_singer),
    "real_songs": _GeneratedCollection(_make_audio_lister("songs_train"), _render_real_singer),
    "non_music": _GeneratedCollection(_make_seed_lister(500), _render_non_music),
    "crowd_noise": _GeneratedCollection(_make_seed_lister(80), _render_non_music),
    "live_bands": _GeneratedCollection(_list_band_tracks, _render_band),
    "instrumental_bands": _GeneratedCollection(_list_band_tracks, _render_band),
    "speech": _GeneratedCollection(_make_seed_lister(40), _render_speech),
    "rubato": _GeneratedCollection(_list_rubato_tracks, _render_rubato),
}


def list_sources(corpus: Path, sounds: Sounds, collection: str, split: str) -> list[RenderSource]:
    """List the items of `collection` in `split`.

    The list is empty for a generated collection if `sounds.packages` is None, and for any other that `corpus` lacks.
    """
    if collection in _GENERATED_COLLECTIONS:
        origins = _GENERATED_COLLECTIONS[collection].list_origins(corpus, sounds, split) if sounds.packages else []
    else:
        origins = read_tracks(corpus, collection, split) if (corpus / collection).is_dir() else []
    sources = []
    for index, origin in enumerate(origins):
        name = origin.id if isinstance(origin, CorpusTrack) else f"{index:04}"
        sources.append(RenderSource(corpus, sounds, collection, split, name, origin))
    return sources
