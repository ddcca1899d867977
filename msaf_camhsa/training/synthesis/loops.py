"""Extract four-bar loops from recordings and MIDI parts, as layers that can be muted separately."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal

from ...features.spectra import EPSILON
from ...structure import Structure
from .parts import NOTE_TIMES, PITCH, START, Part, replace_voice_program
from .soundfont import synthesize_parts

DRUMS, BASS, HARMONY, MELODY = range(4)  # layer roles
BARS_PER_LOOP = 4
BEATS_PER_LOOP = 4 * BARS_PER_LOOP
_WINDOW_SIZE = 512
_HOP_SIZE = 128
_ONSET_HOP_SIZE = 64
_RELEASE_SECONDS = 0.6
_ONSET_TOLERANCE_SECONDS = 0.02


@dataclass(frozen=True)
class Loop:
    """A repeatable excerpt.

    Attributes:
        layers: Shape (n_layers, n_samples).
        roles: Shape (n_layers,). DRUMS, BASS, HARMONY or MELODY for each layer.
        has_known_meter: Whether the loop is known, rather than assumed, to be `BARS_PER_LOOP` bars of 4/4.
    """

    layers: np.ndarray
    roles: np.ndarray
    has_known_meter: bool

    @property
    def n_samples(self) -> int:
        return self.layers.shape[1]

    def estimate_scale(self, sample_rate: int) -> np.ndarray:
        """Return the six pitch classes with the most power in the pitched layers."""
        power = np.abs(scipy.fft.rfft(self.layers[self.roles != DRUMS].sum(axis=0))) ** 2
        frequencies = np.fft.rfftfreq(self.n_samples, 1 / sample_rate)
        is_in_band = (frequencies > 100) & (frequencies < 1500)
        pitch_classes = np.rint(69 + 12 * np.log2(frequencies[is_in_band] / 440)).astype(int) % 12
        return np.bincount(pitch_classes, power[is_in_band], 12).argsort()[-6:]


class _LoopCandidate(NamedTuple):
    score: float
    parts: list[Part]
    duration: float


def _separate_layers(samples: np.ndarray, sample_rate: int, has_known_meter: bool) -> Loop:
    """Split `samples` by harmonic-percussive separation (Fitzgerald 2010), and then by frequency band."""
    overlap = _WINDOW_SIZE - _HOP_SIZE
    frequencies, _, spectra = scipy.signal.stft(samples, sample_rate, nperseg=_WINDOW_SIZE, noverlap=overlap)
    magnitudes = np.abs(spectra)
    harmonic_power = scipy.ndimage.median_filter(magnitudes, (1, 15)) ** 2
    percussive_power = scipy.ndimage.median_filter(magnitudes, (9, 1)) ** 2
    harmonic_mask = harmonic_power / (harmonic_power + percussive_power + 1e-20)
    percussive_mask = 1 - harmonic_mask
    low_band = (frequencies < 180)[:, None]
    high_band = (frequencies > 1400)[:, None]
    roles, masks = zip(
        (DRUMS, percussive_mask * low_band),
        (DRUMS, percussive_mask * ~low_band),
        (BASS, harmonic_mask * low_band),
        (HARMONY, harmonic_mask * ~(low_band | high_band)),
        (MELODY, harmonic_mask * high_band),
        strict=True,
    )
    _, layers = scipy.signal.istft(spectra * np.stack(masks), nperseg=_WINDOW_SIZE, noverlap=overlap)
    return Loop(layers[:, : len(samples)].astype(np.float32), np.array(roles), has_known_meter)


def _estimate_loop_period(samples: np.ndarray, sample_rate: int) -> tuple[int, int]:
    """Return the offset and length, in samples, of the 5 to 11 s period with the highest onset autocorrelation.

    The offset is the phase of that period with the highest onset strength.
    """
    _, _, spectra = scipy.signal.stft(samples, nperseg=2 * _ONSET_HOP_SIZE, noverlap=_ONSET_HOP_SIZE)
    log_magnitudes = np.log(np.abs(spectra) + 1e-3 * samples.std())
    onset_strength = np.maximum(np.diff(log_magnitudes), 0).sum(axis=0)
    centered_strength = onset_strength - onset_strength.mean()
    autocorrelation = scipy.signal.correlate(centered_strength, centered_strength)[len(onset_strength) - 1 :]
    min_lag, max_lag = (seconds * sample_rate // _ONSET_HOP_SIZE for seconds in (5, 11))
    lag = min_lag + autocorrelation[min_lag:max_lag].argmax()
    n_periods = len(onset_strength) // lag
    phase = onset_strength[: n_periods * lag].reshape(-1, lag).sum(axis=0).argmax()
    return int(phase * _ONSET_HOP_SIZE), lag * _ONSET_HOP_SIZE


def extract_recording_loops(
    samples: np.ndarray, reference: Structure, count: int, sample_rate: int, rng: np.random.Generator
) -> list[Loop]:
    """Extract up to `count` loops of equal length from the louder half of a recording.

    The loops start on downbeats if `reference` has more than eight. Otherwise the period is estimated.
    """
    has_known_meter = len(reference.downbeats) > 8
    if has_known_meter:
        boundaries = np.rint(np.array(reference.downbeats[::BARS_PER_LOOP]) * sample_rate).astype(int)
        lengths = np.diff(boundaries)
        loop_length = int(np.sort(lengths)[len(lengths) // 2])
        starts = boundaries[:-1][np.abs(lengths - loop_length) < 0.02 * sample_rate]
    else:
        offset, loop_length = _estimate_loop_period(samples, sample_rate)
        starts = np.arange(offset, len(samples) - loop_length, loop_length)
    excerpts = sorted((samples[start : start + loop_length] for start in starts), key=np.std)
    loud_excerpts = excerpts[len(excerpts) // 2 :]
    return [
        _separate_layers(np.resize(loud_excerpts[index], loop_length), sample_rate, has_known_meter)
        for index in rng.permutation(len(loud_excerpts))[:count]
    ]


def _classify_role(part: Part) -> int:
    if part.is_drum:
        return DRUMS
    if np.median(part.notes[:, PITCH]) < 48:
        return BASS
    return MELODY if part.is_melody else HARMONY


def synthesize_loop(parts: list[Part], duration: float, soundfont: Path, sample_rate: int) -> Loop:
    """Render each part as a layer of `duration` seconds. Release tails wrap around to the start."""
    n_samples = round(duration * sample_rate)
    layers = []
    for part in parts:
        samples = synthesize_parts(
            [replace_voice_program(part)], soundfont, duration=duration + _RELEASE_SECONDS, sample_rate=sample_rate
        )
        release_tail = samples[n_samples:]
        samples[: len(release_tail)] += release_tail
        layers.append(samples[:n_samples])
    return Loop(np.array(layers), np.array([_classify_role(part) for part in parts]), has_known_meter=True)


def _slice_parts(parts: list[Part], start: float, end: float) -> list[Part]:
    """Return the parts with over three onsets between `start` and `end`, shifted to time 0 and without controls."""
    sliced_parts = []
    for part in parts:
        notes = part.notes[(part.notes[:, START] > start) & (part.notes[:, START] < end)]
        if len(notes) > 3:
            notes[:, NOTE_TIMES] -= start + _ONSET_TOLERANCE_SECONDS
            sliced_parts.append(replace(part, notes=notes, controls=np.zeros((0, 3))))
    return sliced_parts


def extract_midi_loop(
    parts: list[Part], reference: Structure, soundfont: Path, sample_rate: int, rng: np.random.Generator
) -> Loop | None:
    """Render the first four bars of a random section, preferring those with many active parts.

    Return None if no section starts with four bars of 4/4 that last 5 to 14 s, or if under three parts play in it.
    """
    beats = np.array(reference.beats)
    downbeats = np.array(reference.downbeats)
    candidates = []
    for first_bar in np.searchsorted(downbeats, [section.start - 0.1 for section in reference.sections]):
        if first_bar + BARS_PER_LOOP >= len(downbeats):
            continue
        start = downbeats[first_bar] - _ONSET_TOLERANCE_SECONDS
        end = downbeats[first_bar + BARS_PER_LOOP] - _ONSET_TOLERANCE_SECONDS
        if np.sum((beats > start) & (beats < end)) == BEATS_PER_LOOP and 5 < end - start < 14:
            active_parts = _slice_parts(parts, start, end)
            candidates.append(_LoopCandidate(len(active_parts) + 2 * rng.random(), active_parts[:10], end - start))
    best_candidate = max(candidates, key=lambda candidate: candidate.score, default=None)
    if best_candidate is None or len(best_candidate.parts) < 3:
        return None
    loop = synthesize_loop(best_candidate.parts, best_candidate.duration, soundfont, sample_rate)
    levels = loop.layers.std(axis=1, keepdims=True)
    balancing_gains = (levels / levels.mean() + np.float32(0.1 + EPSILON)) ** -0.5
    return replace(loop, layers=loop.layers * balancing_gains)
