"""Render non-music as it sounds between the songs of a concert: applause, crowds, stage talk, tuning and room noise."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.signal
import soxr

from ...audio.source import Audio
from ...errors import InputError
from ...features.spectra import EPSILON
from .effects import add_reverb, apply_recording_effects
from .parts import PITCH_BEND, PITCH_BEND_CENTER, Part
from .performance import sample_smooth_noise
from .rendering import list_speakers, sample_soundfont
from .soundfont import synthesize_parts
from .sounds import ASTERISK_SUFFIX, Sounds

SCENE_SECONDS = 40
_APPLAUSE_PROGRAM = 126
_GUITAR_STRINGS = np.array([40, 45, 50, 55, 59, 64])
_GUITAR_PROGRAMS = (24, 25, 26, 27, 28, 29, 30, 33, 34, 105)
_DRUMS = (36, 36, 38, 38, 37, 42, 44, 45, 48, 51)
_MAX_CLIP_SECONDS = 12


@functools.cache
def _list_clips(sounds: Sounds, category: str) -> tuple[Path, ...]:
    return tuple(sounds.list_clips(category))


@functools.lru_cache(maxsize=4096)
def _load_clip(path: Path, sample_rate: int) -> np.ndarray:
    """Decode the start of a file, with an RMS of 1. A damaged file gives silence."""
    try:
        samples = Audio(path).read_samples(sample_rate)[: _MAX_CLIP_SECONDS * sample_rate]
    except InputError:
        return np.zeros(sample_rate, np.float32)
    return _normalize_level(samples - samples.mean())


def _normalize_level(samples: np.ndarray) -> np.ndarray:
    """Scale to an RMS of about 1 over the passages that sound."""
    block_powers = np.square(samples[: len(samples) // 256 * 256]).reshape(-1, 256).mean(axis=1)
    level = np.sqrt(np.percentile(block_powers, 90)) if len(block_powers) else 0
    return (samples / (max(level, 0.05 * np.abs(samples).max(initial=0)) + EPSILON)).astype(np.float32)


class _SceneRenderer:
    """Renders the layers of one scene, each `SCENE_SECONDS` long."""

    def __init__(self, sounds: Sounds, split: str, sample_rate: int, rng: np.random.Generator) -> None:
        self.sounds = sounds
        self.split = split
        self.sample_rate = sample_rate
        self.rng = rng
        self.times = np.arange(SCENE_SECONDS * sample_rate) / sample_rate

    def _add_at(self, samples: np.ndarray, clip: np.ndarray, seconds: float) -> None:
        target = samples[round(seconds * self.sample_rate) :][: len(clip)]
        target += clip[: len(target)]

    def _sample_clip(self, paths: tuple[Path, ...], speed: float) -> np.ndarray:
        clip = _load_clip(paths[self.rng.integers(len(paths))], self.sample_rate)
        return soxr.resample(clip, speed * self.sample_rate, self.sample_rate, "LQ")

    def _sample_swells(self) -> np.ndarray:
        """Return a gain that rises quickly and decays slowly, once or several times."""
        rng = self.rng
        envelope = np.full(len(self.times), 10 ** rng.uniform(-2, -0.3))
        for onset in rng.uniform(-5, SCENE_SECONDS - 5, rng.integers(1, 4)):
            rise = ((self.times - onset) / rng.uniform(0.3, 2.5)).clip(0, 1)
            envelope += rise * np.exp(-np.maximum(self.times - onset - rng.uniform(1, 12), 0) / rng.uniform(1, 6))
        return envelope

    def render_room_noise(self) -> np.ndarray:
        rng = self.rng
        noise = scipy.signal.lfilter([1], [1, -rng.uniform(0.3, 0.99)], rng.standard_normal(len(self.times)))
        harmonics = rng.choice([50, 60]) * rng.integers(1, 12, 6)
        hum = sum(rng.exponential() * np.sin(2 * np.pi * hertz * self.times) for hertz in harmonics)
        return _normalize_level(noise) + max(rng.uniform(-0.4, 0.5), 0) * hum

    def render_claps(self) -> np.ndarray:
        """Render from one to hundreds of people, each of whom claps at their own rate and distance."""
        rng = self.rng
        activity = self._sample_swells()
        samples = np.zeros(len(self.times))
        people_per_timbre = 10 ** rng.uniform(0, 1.4)
        for _ in range(rng.integers(1, 9)):
            impulses = np.zeros(len(self.times))
            for _ in range(max(rng.poisson(people_per_timbre), 1)):
                intervals = rng.normal(1, 0.07, 7 * SCENE_SECONDS) / rng.uniform(2.5, 6)
                indices = (intervals.cumsum() * self.sample_rate).astype(int)
                indices = indices[indices < len(impulses)]
                indices = indices[activity[indices] > rng.uniform(0, 0.7)]
                impulses[indices] += rng.lognormal(0, 0.8) * rng.lognormal(0, 0.3, len(indices))
            clap_times = self.times[: self.sample_rate // 25]
            burst = rng.standard_normal(len(clap_times)) * np.exp(-clap_times / rng.uniform(0.001, 0.005))
            resonance = scipy.signal.iirpeak(rng.uniform(700, 2800), rng.uniform(0.8, 4), fs=self.sample_rate)
            samples += scipy.signal.oaconvolve(impulses, scipy.signal.lfilter(*resonance, burst))[: len(samples)]
        return samples

    def _render_grains(self, paths: tuple[Path, ...]) -> np.ndarray:
        """Overlap random excerpts of a few recordings."""
        rng = self.rng
        paths = tuple(paths[index] for index in rng.integers(len(paths), size=rng.integers(1, 5)))
        samples = np.zeros(len(self.times))
        speed = np.exp(rng.uniform(-0.25, 0.25))
        start = 0.0
        while start < SCENE_SECONDS:
            clip = self._sample_clip(paths, speed * rng.uniform(0.93, 1.07))
            clip = clip[rng.integers(len(clip) // 2 + 1) :]
            self._add_at(samples, clip * scipy.signal.windows.tukey(len(clip), 0.4), start)
            start += max(len(clip) / self.sample_rate * rng.uniform(0.2, 0.7), 0.3)
        return samples

    def render_recorded_crowd(self) -> np.ndarray:
        return self._render_grains(_list_clips(self.sounds, "crowds")) * self._sample_swells()

    def render_ambience(self) -> np.ndarray:
        return self._render_grains(_list_clips(self.sounds, "ambience"))

    def render_soundfont_applause(self) -> np.ndarray:
        notes = np.array([[0, SCENE_SECONDS, pitch, 100] for pitch in self.rng.integers(52, 72, 3)], float)
        return self._synthesize_parts([Part(_APPLAUSE_PROGRAM, False, notes)]) * self._sample_swells()

    def _sample_talker(self) -> tuple[Path, ...]:
        """Return the files of a speaker of sentences, of single words, or of exclamations."""
        speakers = list_speakers(self.sounds, self.split)
        choice = self.rng.random()
        if choice < 0.35:
            exclamations = _list_clips(self.sounds, "exclamations")
            directory = exclamations[self.rng.integers(len(exclamations))].parent
            return tuple(path for path in exclamations if path.parent == directory)
        if choice < 0.85:
            speakers = [paths for paths in speakers if paths[0].suffix == ASTERISK_SUFFIX] or speakers
        return speakers[self.rng.integers(len(speakers))]

    def render_talk(self) -> np.ndarray:
        """Render one talker. Most of the recorded speakers are women, so slower playback stands for men."""
        rng = self.rng
        paths = self._sample_talker()
        speed = rng.uniform(0.66, 1.1)
        mean_pause = 10 ** rng.uniform(-1, 0.3)
        samples = np.zeros(len(self.times))
        start = rng.uniform(0, 2)
        while start < SCENE_SECONDS:
            clip = self._sample_clip(paths, speed * rng.uniform(0.95, 1.05))
            self._add_at(samples, clip * rng.lognormal(0, 0.3), start)
            start += max(len(clip) / self.sample_rate - 0.2, 0.2) + rng.exponential(mean_pause)
        return samples

    def render_babble(self) -> np.ndarray:
        talkers = [self.rng.lognormal(0, 0.5) * self.render_talk() for _ in range(self.rng.integers(2, 6))]
        shifts = self.rng.integers(len(self.times), size=self.rng.integers(1, 6))
        babble = np.sum([np.roll(np.sum(talkers, axis=0), shift) for shift in shifts], axis=0)
        return add_reverb(babble, self.sample_rate, self.rng, wet_gain=self.rng.uniform(0.7, 3))

    def render_shouts(self) -> np.ndarray:
        """Render whistles and whoops: short tones that rise, hold and fall."""
        rng = self.rng
        samples = np.zeros(len(self.times))
        for start in rng.uniform(0, SCENE_SECONDS, rng.integers(2, 25)):
            times = self.times[: int(rng.uniform(0.3, 2) * self.sample_rate)]
            arch = np.sin(np.pi * (times / times[-1]) ** rng.uniform(0.4, 1.2)).clip(0) ** rng.uniform(0.15, 0.7)
            is_whistle = rng.random() < 0.35
            peak_hertz = rng.uniform(1500, 3200) if is_whistle else rng.uniform(300, 1100)
            octaves = rng.uniform(0.2, 0.8) * (arch - 1) + 0.015 * sample_smooth_noise(times, 0.04, rng)
            phase = 2 * np.pi * np.cumsum(peak_hertz * 2**octaves) / self.sample_rate
            numbers = range(1, 2 if is_whistle else min(int(self.sample_rate / 2 / peak_hertz), 7) + 1)
            tone = sum(rng.lognormal(0, 0.8) / number**1.5 * np.sin(number * phase) for number in numbers)
            self._add_at(samples, rng.lognormal(0, 0.6) * arch * tone, start)
        return samples

    def render_tuning(self) -> np.ndarray:
        """Render open strings that are plucked and retuned without a pulse, and a few stray drum hits."""
        rng = self.rng
        starts = np.cumsum(0.25 + rng.exponential(rng.uniform(0.8, 4), 60))
        strings = _GUITAR_STRINGS[(rng.random(len(starts)) < 0.4).cumsum() % len(_GUITAR_STRINGS)]
        notes = np.column_stack([starts, starts + rng.uniform(0.2, 2, len(starts)), strings, rng.uniform(40, 100, 60)])
        times = np.arange(0, SCENE_SECONDS, 0.05)
        bends = PITCH_BEND_CENTER + rng.uniform(0, 1200) * sample_smooth_noise(times, 1.5, rng)
        controls = np.column_stack([times, np.full(len(times), PITCH_BEND), bends.clip(0, 16383)])
        hit_times = rng.uniform(0, SCENE_SECONDS, rng.integers(1, 14))
        drums = rng.choice(_DRUMS, len(hit_times))
        hits = np.column_stack([hit_times, hit_times + 0.1, drums, rng.uniform(30, 100, len(hit_times))])
        return self._synthesize_parts(
            [Part(int(rng.choice(_GUITAR_PROGRAMS)), False, notes, controls), Part(0, True, hits)]
        )

    def _synthesize_parts(self, parts: list[Part]) -> np.ndarray:
        soundfont = sample_soundfont(self.sounds, self.split, self.rng)
        return synthesize_parts(parts, soundfont, duration=SCENE_SECONDS, sample_rate=self.sample_rate)


def render_non_music(
    sounds: Sounds, split: str, sample_rate: int, rng: np.random.Generator, *, is_background: bool = False
) -> np.ndarray:
    """Render `SCENE_SECONDS` of mono non-music. A background, to go under music, has no talker or tuning."""
    scene = _SceneRenderer(sounds, split, sample_rate, rng)
    # Each layer with its probability and its lowest level in dB.
    layers: list[tuple[Callable[[], np.ndarray], float, float]] = [
        (scene.render_room_noise, 1.0, -40),
        (scene.render_claps, 0.4, -14),
        (scene.render_recorded_crowd, 0.35, -14),
        (scene.render_soundfont_applause, 0.12, -14),
        (scene.render_babble, 0.55, -24),
        (scene.render_shouts, 0.35, -20),
        (scene.render_ambience, 0.06, -15),
    ]
    if not is_background:
        layers += [(scene.render_talk, 0.6, -5), (scene.render_tuning, 0.35, -18)]
    samples = np.zeros(len(scene.times), np.float32)
    for render_layer, probability, min_decibels in layers:
        if rng.random() < probability:
            decibels = rng.uniform(min_decibels, min(min_decibels + 25, 0))
            samples += _normalize_level(render_layer()) * np.float32(10 ** (decibels / 20))
    if rng.random() < 0.5:
        samples = add_reverb(samples, sample_rate, rng, wet_gain=rng.uniform(0.3, 1.5))
    return apply_recording_effects(samples, sample_rate, rng, vintage_probability=0.05)
