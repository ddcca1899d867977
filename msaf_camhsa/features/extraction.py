"""Extract the networks' input features.

Audio is measured one chunk at a time, which gives `RawFeatures`. Any interval of those then becomes `InputFeatures`,
normalised by that interval's level and tuning, so that a song has the same features alone as within an album.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..audio.loudness import measure_loudness
from . import default_set, nnls, paper_set
from .anchoring import anchor_blocks
from .silence import compute_block_powers, find_sound_intervals
from .spectra import interpolate_frames, iterate_chunks

if TYPE_CHECKING:  # the training loop runs where no decoder is installed
    from ..audio.source import Audio

Arrays = dict[str, np.ndarray]

FRAME_SECONDS = nnls.HOP / nnls.SAMPLE_RATE
FINE_STEPS = default_set.FINE_STEPS
FINE_BANDS = default_set.FINE_BANDS
FINE_SECONDS = FRAME_SECONDS / FINE_STEPS
_MIN_PAUSE_SECONDS = 0.5
_POWER_BLOCK_SAMPLES = 256
_REFERENCE_POWER = 0.01  # each song is normalised to -20 dBFS
_CHROMA_ONSET_LEAD_SECONDS = 0.12  # a chroma frame's window includes an onset this much before it occurs


def _get_pauses(sound_intervals: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Return the start and end of each gap between intervals × 2."""
    return tuple(zip(sound_intervals[:-1, 1].tolist(), sound_intervals[1:, 0].tolist(), strict=True))


@dataclass(frozen=True)
class InputFeatures:
    """One song's features, without leading and trailing silence. All times are seconds from the track's start.

    Attributes:
        arrays: Frames × bins arrays. A row of "spectrogram" holds `FINE_STEPS` frames, the first at the row's time.
        frame_seconds: The frame period.
        origin: The centre of frame 0.
        sound_interval: The start and end of the sound.
        duration: The duration of the whole track.
        pauses: The start and end of each silence within `sound_interval`.
    """

    arrays: Arrays
    frame_seconds: float
    origin: float
    sound_interval: tuple[float, float]
    duration: float
    pauses: tuple[tuple[float, float], ...] = ()

    @property
    def n_frames(self) -> int:
        return len(next(iter(self.arrays.values())))

    def crop(self, start: float, end: float | None) -> InputFeatures:
        """Return the sound from `start` to `end`, without normalising it again. A silent interval returns `self`."""
        edges = [self.sound_interval[0], *np.ravel(self.pauses), self.sound_interval[1]]
        intervals = np.reshape(edges, (-1, 2)).clip(start, end)
        intervals = intervals[intervals[:, 1] > intervals[:, 0]]
        if not len(intervals):
            return self
        sound_interval = float(intervals[0, 0]), float(intervals[-1, 1])
        first_frame, last_frame = (int((time - self.origin) / self.frame_seconds + 1e-6) for time in sound_interval)
        frames = slice(min(first_frame, self.n_frames - 1), last_frame + 1)
        arrays = {name: array[frames] for name, array in self.arrays.items()}
        origin = self.origin + first_frame * self.frame_seconds
        return InputFeatures(arrays, self.frame_seconds, origin, sound_interval, self.duration, _get_pauses(intervals))


@dataclass(frozen=True)
class FeatureSet:
    """The definition of a network's input features.

    Attributes:
        bins: Each feature's number of bins.
        sample_rate: In Hz.
        hop: Samples per frame.
        step: Samples per chunk, without its margins.
        margin: Extra samples on each side of a chunk.
        measure_chunk: Maps a chunk to arrays with one row per frame, except for those in `fine_array_names`.
        compute_features: Maps one song's rows of those arrays, and its amplitude gain, to the features.
        fine_array_names: The arrays with `rows_per_frame` rows per frame.
        is_anchored: Whether the frames are aligned by `anchor_blocks`, instead of to the first sample.
    """

    bins: dict[str, int]
    sample_rate: int
    hop: int
    step: int
    margin: int
    measure_chunk: Callable[[np.ndarray], Arrays]
    compute_features: Callable[[Arrays, float], Arrays]
    fine_array_names: tuple[str, ...]
    rows_per_frame: int
    is_anchored: bool = False

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.sample_rate

    def measure_audio(self, audio: Audio) -> RawFeatures:
        """Decode and measure a whole track, holding only one chunk of samples at a time."""
        chunk_arrays = []
        chunk_powers = []
        blocks = audio.iterate_blocks(self.sample_rate)
        zero_count, blocks = anchor_blocks(blocks, self.hop) if self.is_anchored else (0, blocks)
        for chunk in iterate_chunks(blocks, step=self.step, margin=self.margin):
            chunk_arrays.append(self.measure_chunk(chunk))
            chunk_powers.append(compute_block_powers(chunk[self.margin : -self.margin], _POWER_BLOCK_SAMPLES))
        # `pop` frees each array's chunks before the next array is concatenated.
        arrays = {name: np.concatenate([arrays.pop(name) for arrays in chunk_arrays]) for name in list(chunk_arrays[0])}
        powers = np.concatenate(chunk_powers)
        delay = zero_count / self.sample_rate
        return RawFeatures(self, powers, arrays, delay, audio.duration, audio.compute_mean_squares())

    def extract(self, audio: Audio) -> InputFeatures:
        """Return the features of a track that is one song."""
        return self.measure_audio(audio).extract_interval()


@dataclass(frozen=True)
class RawFeatures:
    """A whole track's measurements, before normalisation.

    Attributes:
        features: The feature set that measured them.
        powers: The variance of the resampled signal, every `block_seconds`.
        arrays: The concatenated results of `features.measure_chunk`.
        delay: The seconds of zeros before the track in `powers` and `arrays`. Private methods' times include it.
        duration: In seconds.
        mean_squares: The full-band mono mix's mean square, every `audio.loudness.LEVEL_BLOCK_SECONDS`.
    """

    features: FeatureSet
    powers: np.ndarray
    arrays: Arrays
    delay: float
    duration: float
    mean_squares: np.ndarray

    @property
    def block_seconds(self) -> float:
        return _POWER_BLOCK_SAMPLES / self.features.sample_rate

    def measure_loudness(self, start: float, end: float) -> float:
        """Return the mono mix's RMS level in dBFS from `start` to `end` seconds."""
        return measure_loudness(self.mean_squares, start, end)

    def _slice_arrays(self, start: float, end: float) -> tuple[float, Arrays]:
        """Return the first frame's time, and the arrays' rows from `start` to `end` seconds.

        The frame grid starts at the last fine row before `start`, so it does not depend on a song's offset in a file.
        """
        fine_names = self.features.fine_array_names
        rows_per_frame = self.features.rows_per_frame
        frame_seconds = self.features.frame_seconds
        row_count = min(len(array) for name, array in self.arrays.items() if name in fine_names)
        first_row = min(int(start / frame_seconds * rows_per_frame + 1e-6), row_count - 1)
        first_frame = first_row / rows_per_frame
        available_frames = math.ceil((row_count - first_row) / rows_per_frame)
        frame_count = min(int(max(end / frame_seconds - first_frame, 0)) + 1, available_frames)
        arrays = {}
        for name, array in self.arrays.items():
            if name in fine_names:
                arrays[name] = array[first_row : first_row + frame_count * rows_per_frame]
            else:
                arrays[name] = interpolate_frames(array, first_frame, frame_count)
        return first_frame * frame_seconds, arrays

    def _compute_gain(self, start: float, end: float) -> float:
        """Return the amplitude gain that gives an interval `_REFERENCE_POWER`, or 1 if it is silent."""
        powers = self.powers[round(start / self.block_seconds) : round(end / self.block_seconds)]
        return float(_REFERENCE_POWER / powers.mean()) ** 0.5 if powers.any() else 1.0

    def extract_interval(self, start: float = 0.0, end: float | None = None) -> InputFeatures:
        """Return float16 features of the sound from `start` to `end` seconds, or to the track's end."""
        if end is None:
            end = self.duration
        first_block = int((start + self.delay) / self.block_seconds) if start else 0
        powers = self.powers[first_block : int((end + self.delay) / self.block_seconds) + 1]
        delayed_intervals = find_sound_intervals(powers, self.block_seconds, min_gap_seconds=_MIN_PAUSE_SECONDS)
        delayed_intervals = np.minimum(delayed_intervals + first_block * self.block_seconds, end + self.delay)
        if not len(delayed_intervals):
            delayed_intervals = np.full((1, 2), start + self.delay)
        delayed_span = float(delayed_intervals[0, 0]), float(delayed_intervals[-1, 1])
        delayed_origin, spectra = self._slice_arrays(*delayed_span)
        arrays = self.features.compute_features(spectra, self._compute_gain(*delayed_span))
        intervals = (delayed_intervals - self.delay).clip(0, end)
        return InputFeatures(
            arrays={name: array.astype(np.float16, order="C") for name, array in arrays.items()},
            frame_seconds=self.features.frame_seconds,
            origin=delayed_origin - self.delay,
            sound_interval=(float(intervals[0, 0]), float(intervals[-1, 1])),
            duration=self.duration,
            pauses=_get_pauses(intervals),
        )


def build_chroma_features(chroma: np.ndarray, duration: float | None = None) -> InputFeatures:
    """Wrap precomputed NNLS chroma (frames × 24), in which silent frames are all zero."""
    duration = duration or len(chroma) * FRAME_SECONDS
    sound_times = np.flatnonzero(chroma.any(axis=1)) * FRAME_SECONDS
    onset_times = sound_times + _CHROMA_ONSET_LEAD_SECONDS
    offset_times = sound_times + FRAME_SECONDS
    start = end = 0.0
    if len(sound_times) > 1:
        start = min(float(onset_times[0]), duration)
        end = min(float(offset_times[-1]), duration)
    first_frame = min(int(start / FRAME_SECONDS), len(chroma) - 1)
    arrays = {"chroma": chroma[first_frame : int(end / FRAME_SECONDS) + 1].astype(np.float16, order="C")}
    is_pause = (np.diff(sound_times) > _MIN_PAUSE_SECONDS + FRAME_SECONDS) & (onset_times[1:] < end)
    pauses = tuple((float(offset_times[index]), float(onset_times[index + 1])) for index in np.flatnonzero(is_pause))
    return InputFeatures(arrays, FRAME_SECONDS, first_frame * FRAME_SECONDS, (start, end), duration, pauses)


def _build_default_set(bins: dict[str, int], *, is_anchored: bool) -> FeatureSet:
    return FeatureSet(
        bins=bins,
        sample_rate=nnls.SAMPLE_RATE,
        hop=nnls.HOP,
        step=256 * nnls.HOP,
        margin=default_set.MARGIN,
        measure_chunk=functools.partial(default_set.measure_chunk, has_tempogram="tempogram" in bins),
        compute_features=default_set.compute_features,
        fine_array_names=("fine", "coarse"),
        rows_per_frame=FINE_STEPS,
        is_anchored=is_anchored,
    )


def _build_paper_set(mel_high_hz: float) -> FeatureSet:
    return FeatureSet(
        bins={"chroma": 12, "mel": 80, "tempogram": 384},
        sample_rate=paper_set.SAMPLE_RATE,
        hop=paper_set.ROWS_PER_FRAME * paper_set.HOP,
        step=2048 * paper_set.HOP,
        margin=paper_set.MARGIN,
        measure_chunk=functools.partial(paper_set.measure_chunk, mel_high_hz=mel_high_hz),
        compute_features=paper_set.compute_features,
        fine_array_names=("chroma", "mel"),
        rows_per_frame=paper_set.ROWS_PER_FRAME,
    )


# Checkpoints store these names. "default" belongs to the default network of model format 1.
FEATURE_SETS = {
    "chroma-mel": _build_default_set({"chroma": 24, "mel": 40, "voice": 1}, is_anchored=True),
    "default": _build_default_set({"chroma": 24, "mel": 40, "tempogram": 48}, is_anchored=False),
    "paper": _build_paper_set(16000),
    "paper-1600hz": _build_paper_set(1600),
}
