"""A song whose bars, chords and repeats are known exactly, for the tests of retargeting and loops."""

import functools
import io

import numpy as np
import soundfile

from msaf_camhsa import Segment, Structure

SAMPLE_RATE = 8000
BAR_SECONDS = 2.0
BAR_SAMPLES = 16000
MUSIC_START = 0.5
DECAY_SECONDS = 1.5
# Each section's chord roots in semitones, one per bar.
ROOTS = {"intro": (1, 6, 1, 8), "verse": (0, 9, 5, 7), "chorus": (2, 10, 3, 11), "outro": (4, 6, 8, 4)}
FORM = ("intro", "verse", "verse", "chorus", "verse", "verse", "chorus", "chorus", "outro")


def synthesize_bar(root):
    """Return one bar of a triad that is struck on each beat, with an accent that depends on the beat's position."""
    times = np.arange(BAR_SAMPLES) / SAMPLE_RATE
    frequencies = np.round(110 * 2 ** ((root + np.array([0, 12, 16, 19])) / 12) * BAR_SECONDS) / BAR_SECONDS
    chord = np.sin(2 * np.pi * frequencies[:, None] * times).sum(axis=0)
    accents = np.repeat([1.0, 0.4, 0.7, 0.5], BAR_SAMPLES // 4)
    drum = np.random.default_rng(0).normal(size=BAR_SAMPLES) * np.exp(-60 * (times % 0.5))
    return 0.08 * (chord * (0.5 + accents * np.exp(-6 * (times % 0.5))) + accents * drum)


@functools.cache
def build_song(form=FORM):
    """Return the stereo samples, a 16-bit WAV file's bytes and the structure, whose beats are up to 12 ms off."""
    bars = [synthesize_bar(root) for function in form for root in ROOTS[function]]
    decay = bars[-1][: round(DECAY_SECONDS * SAMPLE_RATE)]
    decay = decay * np.geomspace(0.2, 0.02, len(decay))
    silence = np.zeros(round(MUSIC_START * SAMPLE_RATE))
    file = io.BytesIO()
    soundfile.write(
        file, np.concatenate([silence, *bars, decay, silence])[:, None] * [1, 0.5], SAMPLE_RATE, format="WAV"
    )
    samples, _ = soundfile.read(io.BytesIO(file.getvalue()))
    duration = len(samples) / SAMPLE_RATE
    edges = [*(MUSIC_START + 4 * BAR_SECONDS * index for index in range(len(form))), duration - MUSIC_START]
    sections = [Segment(0.0, MUSIC_START, "Z", "silence", vocals=0.0)]
    sections += [Segment(edges[index], edges[index + 1], name, name, vocals=0.0) for index, name in enumerate(form)]
    sections.append(Segment(edges[-1], duration, "Z", "silence", vocals=0.0))
    beats = MUSIC_START + 0.5 * np.arange(4 * len(bars)) + np.random.default_rng(1).uniform(0, 0.012, 4 * len(bars))
    beats = tuple(beats.tolist())
    structure = Structure(duration, tuple(sections), (), beats=beats, downbeats=beats[::4], tempo=120, beats_per_bar=4)
    return samples, file.getvalue(), structure


def get_root(time, form=FORM):
    """Return the chord root of the song at `time` in seconds."""
    roots = [root for function in form for root in ROOTS[function]]
    return roots[int((time - MUSIC_START) / BAR_SECONDS)]
