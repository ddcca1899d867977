"""Read an audio or video file, its bytes, or an array as float32 samples at any sample rate."""

import io
import itertools
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soxr
from numpy.typing import ArrayLike

from ..errors import InputError, check_duration
from ..utils.files import PathLike
from .loudness import LevelMeter
from .mixing import Mixer
from .prefetch import has_spare_core, prefetch_items

AudioSource = PathLike | bytes | BinaryIO | ArrayLike

_BLOCK_SAMPLES = 1 << 17
AUDIO_SUFFIXES = frozenset(
    ".wav .flac .mp3 .ogg .oga .opus .m4a .m4b .aac .aif .aiff .aifc .au .caf .wma .wv .ape .mka"
    " .mp4 .m4v .mov .mkv .webm .avi .wmv".split()
)  # fmt: skip


def is_audio_name(name: str) -> bool:
    """Return whether a directory entry counts as a track. Hidden files, such as macOS's `._song.mp3`, do not."""
    return not name.startswith(".") and os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


class _TimedBlock(NamedTuple):
    samples: np.ndarray
    sample_rate: float
    end_time: float  # seconds of the source that had been decoded


class Audio:
    """A source of samples, which is decoded block by block each time that it is read.

    Args:
        source: A path, a file's bytes, a binary file, or samples with the channels on the shorter axis.
            A binary file is read from its start and left open.
        sample_rate: The sample rate in Hz, if `source` is samples.
        n_channels: If given, blocks are samples × channels instead of mono.
        max_duration: Reading a source of more seconds raises InputError.
        progress: Called in the reader's thread before each block, with the ratio of the source that has been decoded.

    Attributes:
        duration: The seconds that have been read so far, which is the total once all blocks have been read.

    Example:
        >>> Audio(np.zeros((2, 44100)), 44100).read_samples(11025).shape
        (11025,)
    """

    def __init__(
        self,
        source: AudioSource,
        sample_rate: float | None = None,
        n_channels: int | None = None,
        *,
        max_duration: float | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> None:
        self.sample_rate = sample_rate
        self.n_channels = n_channels
        self.duration = 0.0
        self._max_duration = max_duration
        self._progress = progress
        self._decoded_ratio = 0.0
        self._level_meter = LevelMeter()
        self.source: PathLike | BinaryIO | np.ndarray
        if isinstance(source, str | os.PathLike):
            self.name = str(source)
            self.source = source
        elif isinstance(source, bytes | bytearray | memoryview):
            self.name = "the bytes"
            self.source = io.BytesIO(source)
        elif hasattr(source, "read"):
            name = getattr(source, "name", None)
            self.name = name if isinstance(name, str) and name else "the file"
            self.source = _make_seekable(source, self.name)
        else:
            self.name = "the samples"
            self.source = np.asarray(source)

    def _set_decoded_ratio(self, ratio: float) -> None:
        self._decoded_ratio = ratio

    def _record_block(self, block: _TimedBlock) -> None:
        self.duration = block.end_time
        if self._progress:
            self._progress(self._decoded_ratio)

    def _read_channels(self) -> Iterator[tuple[list[np.ndarray], float]]:
        if isinstance(self.source, np.ndarray):
            return _split_array(self.source, self.sample_rate, self._max_duration, self._set_decoded_ratio)
        from .ffmpeg import decode_file  # FFmpeg is slow to load, and cached results do not need it

        file = Path(self.source) if isinstance(self.source, str | os.PathLike) else self.source
        return decode_file(
            file, self.name, self.n_channels, max_duration=self._max_duration, report_position=self._set_decoded_ratio
        )

    def _decode_blocks(self) -> Generator[_TimedBlock]:
        mixer = Mixer()
        level_meter = self._level_meter = LevelMeter()
        sample_counts = Counter[float]()  # by sample rate, so that the duration has no accumulated rounding error
        for channels, sample_rate in self._read_channels():
            with np.errstate(invalid="ignore", over="ignore"):
                if self.n_channels:
                    samples = np.stack(channels, axis=1)
                    is_finite = bool(np.isfinite(samples).all())
                else:
                    samples = mixer.mix_channels(channels)
                    is_finite = math.isfinite(level_meter.add_block(samples, sample_rate))
            if not is_finite:
                raise InputError(f"{self.name}: holds NaN or infinite samples")
            sample_counts[sample_rate] += len(samples)
            end_time = sum(count / rate for rate, count in sample_counts.items())
            check_duration(self.name, end_time, self._max_duration)
            yield _TimedBlock(samples, sample_rate, end_time)
        if not sample_counts:
            raise InputError(f"{self.name}: holds no audio samples")

    def _resample_blocks(self, source_blocks: Iterator[_TimedBlock], sample_rate: float) -> Iterator[_TimedBlock]:
        # soxr is flat up to 91% of the new Nyquist frequency. It is faster than FFmpeg's resampler with a filter
        # of similar quality, and as fast as a polyphase matrix product.
        for source_rate, blocks in itertools.groupby(source_blocks, key=attrgetter("sample_rate")):
            resampler = soxr.ResampleStream(source_rate, sample_rate, self.n_channels or 1, quality="HQ")
            for block in blocks:
                yield _TimedBlock(resampler.resample_chunk(block.samples), sample_rate, block.end_time)
            yield _TimedBlock(resampler.resample_chunk(block.samples[:0], last=True), sample_rate, block.end_time)

    def iterate_native_blocks(self) -> Iterator[tuple[np.ndarray, float]]:
        """Yield blocks of samples at the source's sample rate, each with that rate in Hz."""
        for block in self._decode_blocks():
            self._record_block(block)
            yield block.samples, block.sample_rate

    def measure(self) -> float:
        """Decode the whole source, and return its duration in seconds."""
        deque(self.iterate_native_blocks(), maxlen=0)
        return self.duration

    def iterate_blocks(self, sample_rate: float) -> Iterator[np.ndarray]:
        """Yield blocks of samples at `sample_rate` in Hz. With more than one core, a thread decodes ahead."""
        source_blocks = self._decode_blocks()
        with closing(prefetch_items(source_blocks) if has_spare_core() else source_blocks) as blocks:
            for block in self._resample_blocks(blocks, sample_rate):
                self._record_block(block)
                yield block.samples

    def read_samples(self, sample_rate: float) -> np.ndarray:
        """Return all mono samples at `sample_rate` in Hz, with the values and length that librosa gives."""
        samples = np.concatenate([*self.iterate_blocks(sample_rate), np.zeros(1, np.float32)])
        return samples[: math.ceil(self.duration * sample_rate - 1e-4)]

    def compute_mean_squares(self) -> np.ndarray:
        """Return the input of `loudness.measure_loudness` for the mono blocks that were last read.

        Full scale is 1 for floating-point samples, and half of the type's range for integers.
        """
        mean_squares = self._level_meter.compute_mean_squares()
        if isinstance(self.source, np.ndarray) and self.source.dtype.kind in "iu":
            mean_squares /= _get_full_scale(self.source.dtype) ** 2
        return mean_squares


def _make_seekable(file: Any, name: str) -> BinaryIO:
    """Return `file`, or a copy of a pipe: some formats store their index last, and a track can be read twice."""
    if isinstance(file, io.TextIOBase):
        raise InputError(f'{name}: is open as text; open it with mode "rb"')
    return file if hasattr(file, "seekable") and file.seekable() else io.BytesIO(file.read())


def _get_full_scale(integer_type: np.dtype) -> float:
    return 2.0 ** (8 * integer_type.itemsize - 1)


def _split_array(
    samples: np.ndarray, sample_rate: float | None, max_duration: float | None, report_position: Callable[[float], None]
) -> Iterator[tuple[list[np.ndarray], float]]:
    """Yield blocks of float32 channels, each with `sample_rate`. The last two arguments are as for `decode_file`."""
    if sample_rate is None or not sample_rate > 0:
        raise InputError("samples need a positive sample_rate")
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
        raise InputError(f"samples must be real numbers in one or two dimensions, not {samples.dtype} {samples.shape}")
    if not samples.size:
        return
    channels = np.atleast_2d(samples)
    if channels.shape[0] > channels.shape[1]:
        channels = channels.T
    check_duration("the samples", channels.shape[1] / sample_rate, max_duration)
    for start in range(0, channels.shape[1], _BLOCK_SAMPLES):
        block = channels[:, start : start + _BLOCK_SAMPLES]
        if block.dtype.kind == "u":  # silence is the middle of the range
            block = block - _get_full_scale(block.dtype)
        report_position(start / channels.shape[1])
        yield list(block.astype(np.float32, order="C")), sample_rate
