"""The detector's training excerpts. Power spectrograms are added, so any vocal can be mixed over any music.

A position is a fractional index of a spectrogram frame. One feature frame holds `FINE_STEPS` spectrogram frames.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.signal

from ..features.extraction import FINE_BANDS, FINE_SECONDS, FINE_STEPS, Arrays
from .augmentation import interpolate_rows, sample_smooth_noise
from .examples import Example
from .meter_changes import splice_beats

# The columns of the targets, in the order of the detector's logits.
BEAT_COLUMN, DOWNBEAT_COLUMN, VOCAL_COLUMN, NON_MUSIC_COLUMN = range(4)
_COLUMN_WEIGHTS = np.array([1.0, 1.0, 0.8, 0.4], np.float32)
_POSITIVE_WEIGHTS = np.array([2.0, 4.0, 0.0, 0.0], np.float32)  # added where the target is 1, as beats are rare

# The collections that are mixed over an excerpt. Lead instruments are hard negatives for the vocal output, and speech
# over music is music.
_OVERLAY_PROBABILITIES = {
    "real_vocals": 0.42,
    "solo_voices": 0.14,
    "solo_instruments": 0.36,
    "guitar_recordings": 0.05,
    "speech": 0.03,
}
_OVERLAY_GAIN_RANGE_BELS = (-0.9, 0.5)
_METER_CHANGE_PROBABILITY = 0.12
_VENUE_PROBABILITY = 0.3
_NON_MUSIC_PROBABILITY = 0.17  # that a song starts or ends within the excerpt
_BEAT_STD_SECONDS = 0.9 * FINE_SECONDS
_MAX_BEAT_SECONDS = 2.0  # a longer gap between reference beats is unlabelled


class DetectorExcerpt(NamedTuple):
    """Feature arrays, with targets and loss weights as spectrogram frames × 4. Unlabelled targets have weight 0."""

    arrays: Arrays
    targets: np.ndarray
    weights: np.ndarray


def _sample_positions(example: Example, speeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return positions that advance by `speeds` from a random start, and wrap around in a short example."""
    n_frames = FINE_STEPS * example.features.n_frames
    positions = np.cumsum(speeds)
    start = np.clip(rng.uniform(-0.03, 1.03), 0, 1) * max(n_frames - 1 - positions[-1], 0)
    return (positions + start) % n_frames


def _sample_power(example: Example, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the power spectra nearest to `positions`, with a random band shift and equaliser."""
    spectrogram = example.features.arrays["spectrogram"].reshape(-1, FINE_BANDS)
    bels = spectrogram[np.minimum(positions.round().astype(int), len(spectrogram) - 1)].astype(np.float32)
    bands = (np.arange(FINE_BANDS) + rng.integers(-1, 2)).clip(0, FINE_BANDS - 1)
    equaliser = 0.35 * sample_smooth_noise(FINE_BANDS, 14, rng).T
    return np.exp(np.float32(np.log(10)) * (bels[:, bands] + equaliser))


def _apply_limiter(power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a fast limiter with a bass-weighted side chain, so that a kick drum attenuates every band."""
    level = power @ (np.arange(1, FINE_BANDS + 1) ** rng.uniform(-2, 0)).astype(np.float32)
    decay = np.exp(-FINE_SECONDS / rng.uniform(0.02, 0.15))
    envelope = np.maximum(level, scipy.signal.lfilter([1 - decay], [1, -decay], level))
    gain = (1 + envelope / (np.median(envelope) + 1e-12)) ** -rng.uniform(0.4, 1.2)
    return power * gain.astype(np.float32)[:, None]


def _degrade_power(power: np.ndarray, mean_power: float, rng: np.random.Generator) -> np.ndarray:
    """Randomly add hiss and noise with the music's own spectrum, and apply a limiter. Modifies `power`."""
    if rng.random() < 0.3:
        hiss_power = np.float32(10 ** rng.uniform(-4, -1.5) * mean_power)
        power += hiss_power * rng.standard_exponential(power.shape, np.float32)
    if rng.random() < 0.2:
        noise_spectrum = np.float32(10 ** rng.uniform(-1.2, -0.2)) * power.mean(axis=0)
        power += noise_spectrum * rng.standard_exponential(power.shape, np.float32)
    if rng.random() < 0.3:
        power = _apply_limiter(power, rng)
    return power


def _get_vocal_activity(example: Example, positions: np.ndarray) -> np.ndarray:
    """Return the vocal activity at `positions`, or NaN if the example has none."""
    activity = example.features.arrays.get("voice")
    if activity is None:
        return np.full(len(positions), np.nan, np.float32)
    return activity[np.minimum(positions // FINE_STEPS, len(activity) - 1).astype(int), 0].astype(np.float32)


def _compute_beat_targets(beats: Sequence[float], times: np.ndarray, max_gap_seconds: float) -> np.ndarray:
    """Return a narrow Gaussian around each beat, and NaN outside the beats or in a gap of `max_gap_seconds` or more."""
    padded_beats = np.array([-np.inf, *beats, np.inf])
    next_indices = np.searchsorted(padded_beats, times)
    previous_beats = padded_beats[next_indices - 1]
    next_beats = padded_beats[next_indices]
    distances = np.minimum(next_beats - times, times - previous_beats)
    is_labelled = next_beats - previous_beats < max_gap_seconds
    return np.where(is_labelled, np.exp(-0.5 * (distances / _BEAT_STD_SECONDS) ** 2), np.nan)


def _mix_overlays(
    power: np.ndarray, vocal_activity: np.ndarray, overlays: Mapping[str, Sequence[Example]], rng: np.random.Generator
) -> np.ndarray:
    """Randomly add a solo voice and a solo instrument to `power` in place, and return the new vocal activity."""
    length = len(power)
    mean_power = power.mean()
    probability_scale = 0.15 if np.nanmax(vocal_activity, initial=0) > 0 else 1
    for collection, probability in _OVERLAY_PROBABILITIES.items():
        solos = overlays.get(collection)
        if solos and rng.random() < probability * probability_scale:
            solo = solos[int(rng.integers(len(solos)))]
            positions = _sample_positions(solo, np.full(length, np.exp(rng.uniform(-0.15, 0.25))), rng)
            solo_power = _sample_power(solo, positions, rng)
            is_playing = sample_smooth_noise(length, 400, rng)[:, 0] > -1
            gain = 10 ** rng.uniform(*_OVERLAY_GAIN_RANGE_BELS) * mean_power / (solo_power.mean() + 1e-9)
            power += solo_power * (np.float32(gain) * is_playing[:, None])
            solo_activity = _get_vocal_activity(solo, positions)
            vocal_activity = np.where(is_playing & (solo_activity != 0), solo_activity, vocal_activity)
    return vocal_activity


def _sample_background(
    examples: Sequence[Example], length: int, rng: np.random.Generator
) -> tuple[Example, np.ndarray]:
    example = examples[int(rng.integers(len(examples)))]
    return example, _sample_positions(example, np.full(length, np.exp(rng.uniform(-0.15, 0.15))), rng)


def _add_reverb(power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add an exponentially decaying tail, whose power fluctuates from frame to frame as that of noise does."""
    decay = np.float32(1e-6 ** (FINE_SECONDS / rng.uniform(0.4, 2.2)))
    wet_power = np.float32(10 ** rng.uniform(-1, 0.15))
    tail = scipy.signal.lfilter(np.array([0, 1 - decay], np.float32), np.array([1, -decay], np.float32), power, axis=0)
    return power + 2 * wet_power * tail * rng.random(power.shape, np.float32)


def _simulate_venue(power: np.ndarray, crowds: Sequence[Example], rng: np.random.Generator) -> np.ndarray:
    """Add a hall's reverberation, and at times its audience."""
    if crowds and rng.random() < 0.6:
        crowd_power = _sample_power(*_sample_background(crowds, len(power), rng), rng)
        power = power + crowd_power * np.float32(10 ** rng.uniform(-2.8, -0.7) * power.mean() / crowd_power.mean())
    return _add_reverb(power, rng)


def _sample_music_gain(length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the power gain of music that starts abruptly or dies away, and the gain of the non-music beside it."""
    seconds = (np.arange(length) - rng.uniform(0.1, 0.9) * length) * FINE_SECONDS
    background_gain = 10 ** rng.uniform(-2.5, -0.3)
    if rng.random() < 0.5:
        is_music = seconds >= 0
        return is_music.astype(float), np.where(is_music, background_gain * np.exp(-seconds.clip(0) / 3), 1)
    music_gain = 10 ** (-3 * seconds.clip(0) / rng.uniform(0.4, 4))
    return music_gain, np.where(seconds > rng.uniform(-1.5, 0.3), 1, background_gain / 10)


def _sample_music_positions(example: Example, length: int, is_rubato: bool, rng: np.random.Generator) -> np.ndarray:
    if is_rubato:
        tempo_drift = 0.4 * sample_smooth_noise(length, 22, rng)
    else:
        tempo_drift = rng.choice([0, 0, 0.02]) * sample_smooth_noise(length, 100, rng)
    speeds = np.exp(rng.uniform(-0.2, 0.14) + tempo_drift[:, 0].astype(float))
    offsets = np.cumsum(speeds)
    if not is_rubato and rng.random() < _METER_CHANGE_PROBABILITY:
        indices = splice_beats(example, int(offsets[-1]) + 1, rng)
        if indices is not None:
            return indices[offsets.astype(int)] + offsets % 1
    return _sample_positions(example, speeds, rng)


def _interpolate_chroma(example: Example, positions: np.ndarray) -> np.ndarray:
    return interpolate_rows(example.features.arrays["chroma"], positions[::FINE_STEPS] / FINE_STEPS)


def mix_excerpt(
    example: Example, overlays: Mapping[str, Sequence[Example]], n_frames: int, rng: np.random.Generator
) -> DetectorExcerpt:
    """Return a random, augmented excerpt of `n_frames` feature frames. `overlays` lists examples by collection."""
    length = FINE_STEPS * n_frames
    is_rubato = example.collection in ("sonatas", "symphonies") and rng.random() < 0.6
    positions = _sample_music_positions(example, length, is_rubato, rng)
    power = _sample_power(example, positions, rng)
    chroma = _interpolate_chroma(example, positions)
    targets = np.zeros((length, len(_COLUMN_WEIGHTS)), np.float32)
    is_non_music = np.full(length, example.collection == "non_music")
    if not is_non_music.any():
        targets[:, VOCAL_COLUMN] = _mix_overlays(power, _get_vocal_activity(example, positions), overlays, rng)
        if not is_rubato:
            times = example.features.origin + positions * FINE_SECONDS
            reference = example.reference
            targets[:, BEAT_COLUMN] = _compute_beat_targets(reference.beats, times, _MAX_BEAT_SECONDS)
            targets[:, DOWNBEAT_COLUMN] = _compute_beat_targets(reference.downbeats, times, 4 * _MAX_BEAT_SECONDS)
    has_scene = bool(overlays.get("non_music")) and not is_non_music.any() and rng.random() < _NON_MUSIC_PROBABILITY
    if has_scene:
        scene, scene_positions = _sample_background(overlays["non_music"], length, rng)
        scene_power = _sample_power(scene, scene_positions, rng)
        scene_power *= np.float32(10 ** rng.uniform(-3, 0.2) * power.mean() / scene_power.mean())
        music_gain, scene_gain = _sample_music_gain(length, rng)
        power = power * music_gain[:, None].astype(np.float32) + scene_power * scene_gain[:, None].astype(np.float32)
        is_non_music = music_gain < 0.05
        chroma = np.where(is_non_music[::FINE_STEPS, None], _interpolate_chroma(scene, scene_positions), chroma)
    if rng.random() < (0.7 if has_scene else _VENUE_PROBABILITY):
        power = _simulate_venue(power, overlays.get("crowd_noise", ()), rng)
    # Talk is neither clearly sung nor clearly not, so vocals are unlabelled in non-music.
    targets[is_non_music] = (0, 0, np.nan, 1)

    # Non-music is mostly quieter than a track's average, but so are some passages of music.
    is_quiet = rng.random() < (0.75 if is_non_music.all() else 0.08)
    gain_bels = rng.uniform(-3.2 if is_non_music.all() else -2.5, -0.3) if is_quiet else rng.uniform(-0.7, 0.4)
    bels = np.log10(_degrade_power(power, power.mean(), rng) + np.float32(1e-10)) + np.float32(gain_bels)
    is_labelled = ~np.isnan(targets)
    targets = np.nan_to_num(targets)
    weights = is_labelled * _COLUMN_WEIGHTS * (1 + _POSITIVE_WEIGHTS * targets)
    return DetectorExcerpt({"spectrogram": bels.reshape(n_frames, -1), "chroma": chroma}, targets, weights)
