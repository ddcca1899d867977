"""Data augmentation in the feature domain, which costs far less than rendering an example again.

A position is a fractional frame index. Feature arrays are frames × bins.
"""

import numpy as np

from ..features.frames import compute_window_sums
from ..features.mel import compute_mel_edges
from ..structure import get_boundaries
from .examples import Example

Excerpt = tuple[dict[str, np.ndarray], np.ndarray]  # feature arrays, and each frame's time in the example, in seconds

_LENGTH_QUANTUM_SECONDS = 15.6
_CHROMA_ONLY_PROBABILITY = 0.08
_LOOPED_CHROMA_PROBABILITY = 0.07
_FEATURE_DROPOUT_PROBABILITIES = {"chroma": 0.05, "voice": 0.03, "tempogram": 0.3}


def interpolate_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate the 2-D array `rows` linearly at the fractional row indices `positions`."""
    lower = np.clip(positions.astype(int), 0, len(rows) - 1)
    upper = np.minimum(lower + 1, len(rows) - 1)
    fraction = np.clip(positions - lower, 0, 1).astype(np.float32)[:, None]
    return (1 - fraction) * rows[lower].astype(np.float32) + fraction * rows[upper]


def sample_smooth_noise(length: int, period: int, rng: np.random.Generator, width: int = 1) -> np.ndarray:
    """Return `length` × `width` piecewise linear noise, with a standard normal knot every `period` rows."""
    knots = rng.standard_normal((length // period + 2, width), np.float32)
    return interpolate_rows(knots, np.arange(length) / period)


def _transpose_chroma(chroma: np.ndarray, semitones: int) -> np.ndarray:
    return np.roll(chroma.reshape(len(chroma), -1, 12), semitones, axis=-1).reshape(chroma.shape)


def _crop_randomly(positions: np.ndarray, max_frames: int, rng: np.random.Generator) -> np.ndarray:
    # The start is drawn past both ends and clipped, so that crops often contain the true beginning or ending.
    max_start = max(len(positions) - max_frames, 0)
    start = int(np.clip(rng.uniform(-1, 2), 0, 1) * max_start)
    return positions[start : start + max_frames]


def _extract_excerpt(example: Example, positions: np.ndarray) -> Excerpt:
    features = example.features
    arrays = {name: interpolate_rows(frames, positions) for name, frames in features.arrays.items()}
    return arrays, features.origin + positions * features.frame_seconds


def shift_pitch(example: Example, _interferer: Example, max_frames: int, rng: np.random.Generator) -> Excerpt:
    """Apply the paper's augmentation to a random crop: a pitch shift of -1, 0 or 1 semitone."""
    positions = _crop_randomly(np.arange(example.features.n_frames), max_frames, rng)
    arrays, times = _extract_excerpt(example, positions)
    semitones = int(rng.integers(-1, 2))
    centre_hz = compute_mel_edges(arrays["mel"].shape[1], 80, 16000)[1:-1]
    band_positions = np.interp(centre_hz * 2 ** (-semitones / 12), centre_hz, np.arange(len(centre_hz)))
    arrays["chroma"] = _transpose_chroma(arrays["chroma"], semitones)
    arrays["mel"] = interpolate_rows(arrays["mel"].T, band_positions).T
    return arrays, times


def _sample_time_warp(example: Example, max_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of an excerpt with a new, drifting tempo, which sometimes omits one section."""
    features = example.features
    log_speed = rng.uniform(-0.2, 0.3)
    drift = rng.uniform(0, 0.03) * sample_smooth_noise(2 * features.n_frames, 60, rng)[:, 0]
    speeds = np.exp(log_speed + drift)
    positions = np.cumsum(speeds) - speeds[0] * rng.random()
    positions = positions[positions <= max(features.n_frames - 1, positions[0])]

    boundaries = (get_boundaries(example.reference.sections) - features.origin) / features.frame_seconds
    if len(boundaries) > 8 and rng.random() < 0.3:
        omitted = rng.integers(1, len(boundaries) - 3)
        positions = positions[(positions < boundaries[omitted]) | (positions >= boundaries[omitted + 1])]

    # The length is quantised, because every distinct length compiles its own convolution kernels.
    quantum = round(_LENGTH_QUANTUM_SECONDS / features.frame_seconds)
    if rng.random() < 0.04:  # a short clip rather than a whole song
        max_frames = min(max_frames, quantum * int(rng.integers(1, 6)))
    length = quantum * max(round(len(positions) / quantum), 1)
    positions = np.interp(np.linspace(0, len(positions) - 1, length), np.arange(len(positions)), positions)
    return _crop_randomly(positions, max_frames, rng)


def _augment_chroma(
    chroma: np.ndarray, times: np.ndarray, example: Example, interference: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Mix in `interference`, transpose, and vary the bass level, the noise floor and the gain."""
    mix_ratio = np.clip(rng.uniform(-0.2, 0.35) + 0.1 * sample_smooth_noise(len(times), 40, rng), 0, 1)
    chroma = (1 - mix_ratio) * chroma + mix_ratio * _transpose_chroma(interference, int(rng.integers(12)))
    chroma = _transpose_chroma(chroma, int(rng.integers(12)))
    if rng.random() < 0.1:  # a key change for the last sections
        is_modulated = times >= rng.choice(get_boundaries(example.reference.sections)[-5:])
        if is_modulated.any():
            chroma[is_modulated] = _transpose_chroma(chroma[is_modulated], int(rng.choice([1, 2])))
    chroma[:, :12] *= rng.uniform(0.4, 1.3)
    return np.maximum(chroma - rng.uniform(0, 0.1), 0) * np.float32(rng.uniform(0.8, 1.25))


def _augment_mel(mel: np.ndarray, interference: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Apply compression, frequency warping, a time-varying equaliser and a drifting gain to log-mel frames.

    The fast fluctuations of `interference` are added too, so that no repeat is an exact copy.
    """
    n_frames, n_bands = mel.shape
    band_positions = np.arange(n_bands) * rng.uniform(0.85, 1.15)
    equaliser = interpolate_rows(sample_smooth_noise(n_frames, 12, rng, 6).T, np.linspace(0, 5, n_bands)).T
    relative_level = (mel.mean(axis=1, keepdims=True) - mel.mean()).clip(-0.7, 0.7)
    mel = mel - rng.uniform(0, 0.6) * relative_level
    mel = interpolate_rows(mel.T, band_positions).T * np.float32(rng.uniform(0.6, 1.2))
    if interference is not None:
        fluctuations = (interference - compute_window_sums(interference, 31) / 31).clip(-1, 1)
        mel += max(rng.uniform(-0.15, 0.45), 0) * fluctuations
    return mel + rng.uniform(0, 0.17) * (equaliser + sample_smooth_noise(n_frames, 50, rng))


def _simulate_vocal_probability(vocal_activity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn true vocal activity into probabilities with errors like the detector's on real songs."""
    n_frames = len(vocal_activity)
    window = int(rng.choice([3, 7, 15]))
    noise_scale = rng.uniform(0.2, 1)
    smoothed = 2 * compute_window_sums(vocal_activity, window) / window - 1
    logits = rng.uniform(1.8, 4) * smoothed + rng.normal(0, 0.5)
    noise = (
        1.3 * sample_smooth_noise(n_frames, 5, rng)
        + sample_smooth_noise(n_frames, 30, rng)
        + 1.2 * sample_smooth_noise(n_frames, 150, rng)
    )
    return 1 / (1 + np.exp(-logits - noise_scale * noise))


def augment_example(example: Example, interferer: Example, max_frames: int, rng: np.random.Generator) -> Excerpt:
    """Return at most `max_frames` of `example` with a random tempo, key and timbre, mixed with some of `interferer`.

    Whole input features are sometimes dropped.
    """
    arrays, times = _extract_excerpt(example, _sample_time_warp(example, max_frames, rng))
    n_interferer_frames = interferer.features.n_frames
    indices = (np.arange(len(times)) + rng.integers(n_interferer_frames)) % n_interferer_frames
    interference = {name: frames[indices].astype(np.float32) for name, frames in interferer.features.arrays.items()}

    arrays["chroma"] = _augment_chroma(arrays["chroma"], times, example, interference["chroma"], rng)
    is_loop_based = example.collection.endswith("_loops")  # the sections of these differ only in timbre
    if "mel" not in arrays or (rng.random() < _CHROMA_ONLY_PROBABILITY and not is_loop_based):
        return {"chroma": arrays["chroma"]}, times
    arrays["mel"] = _augment_mel(arrays["mel"], interference.get("mel"), rng)
    if "voice" in arrays:
        arrays["voice"] = _simulate_vocal_probability(arrays["voice"], rng)
    if rng.random() < _LOOPED_CHROMA_PROBABILITY:  # one chord loop throughout the song
        loop_positions = np.arange(len(times)) % rng.uniform(30, 110) + rng.uniform(0, 0.8) * len(times)
        arrays["chroma"] = 0.85 * interpolate_rows(arrays["chroma"], loop_positions) + 0.15 * arrays["chroma"]
    for name, probability in _FEATURE_DROPOUT_PROBABILITIES.items():
        if rng.random() < probability:
            arrays.pop(name, None)
    return arrays, times


AUGMENTATIONS = {"pitch": shift_pitch, "varied": augment_example}
