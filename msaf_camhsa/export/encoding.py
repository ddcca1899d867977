"""Writes samples to an audio file with FFmpeg, in the format that the file's suffix names."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..errors import InputError
from ..utils.files import PathLike, write_atomically


@dataclass(frozen=True)
class _FileFormat:
    """A container and its codecs. `codec_24_bit` is None for a lossy format."""

    container: str
    codec: str
    codec_24_bit: str | None = None


_FILE_FORMATS = {
    "wav": _FileFormat("wav", "pcm_s16le", "pcm_s24le"),
    "flac": _FileFormat("flac", "flac", "flac"),
    "aiff": _FileFormat("aiff", "pcm_s16be", "pcm_s24be"),
    "mp3": _FileFormat("mp3", "libmp3lame"),
    "m4a": _FileFormat("ipod", "aac"),
    "ogg": _FileFormat("ogg", "libopus"),
}
_LOSSY_BITS_PER_SAMPLE = 128000 / 44100  # per channel
# At a constant bit rate LAME is slower, and FFmpeg 9.1 cannot finish the file.
MP3_OPTIONS: dict[str, Any] = {"abr": "1"}
# Below this rate FFmpeg misstates the encoder delay, so a clip would start late and loop out of time.
_MIN_MP3_SAMPLE_RATE = 32000
_MAX_FLAC_CHANNELS = 8


@dataclass(frozen=True)
class Encoding:
    """How an audio file is written.

    Attributes:
        container: FFmpeg's name for the container format.
        codec: FFmpeg's name for the encoder.
        sample_rate: In Hz.
        layout: FFmpeg's name for the channel layout.
        sample_format: FFmpeg's name for the sample format, or None for a lossy encoder's default.
    """

    container: str
    codec: str
    sample_rate: int
    layout: str
    sample_format: str | None

    @property
    def n_channels(self) -> int:
        return av.AudioLayout(self.layout).nb_channels


def select_encoding(path: PathLike, sample_rate: int, layout: str, *, is_24_bit: bool = False) -> Encoding:
    """Return the encoding for the suffix of `path` that is nearest to this rate, channel layout and bit depth.

    Raises:
        InputError: If the suffix is unknown, or is .flac and `layout` has more than eight channels.
    """
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FILE_FORMATS:
        raise InputError(f"{path}: the suffix must be one of {', '.join(_FILE_FORMATS)}")
    file_format = _FILE_FORMATS[suffix]
    channel_count = av.AudioLayout(layout).nb_channels
    if suffix == "flac" and channel_count > _MAX_FLAC_CHANNELS:
        raise InputError(f"{Path(path).name}: FLAC holds {_MAX_FLAC_CHANNELS} channels, not {channel_count}; use wav")
    if file_format.codec_24_bit and is_24_bit:
        return Encoding(file_format.container, file_format.codec_24_bit, sample_rate, layout, "s32")
    if file_format.codec_24_bit:
        return Encoding(file_format.container, file_format.codec, sample_rate, layout, "s16")
    supported_rates = av.Codec(file_format.codec, "w").audio_rates or [sample_rate]
    min_rate = max(sample_rate, _MIN_MP3_SAMPLE_RATE) if suffix == "mp3" else sample_rate
    output_rate = min((rate for rate in supported_rates if rate >= min_rate), default=max(supported_rates))
    output_layout = "mono" if channel_count == 1 else "stereo"
    return Encoding(file_format.container, file_format.codec, output_rate, output_layout, None)


@contextmanager
def open_audio_writer(
    path: PathLike, encoding: Encoding, *, tags: Mapping[str, str] | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a block of samples × channels, from -1 to 1. The file appears once it is complete.

    Raises:
        OSError: If the disk is full or the file cannot be written.
    """
    container_options = {"rf64": "auto"} if encoding.container == "wav" else {}  # plain WAV is limited to 4 GB
    codec_options = dict(MP3_OPTIONS) if encoding.container == "mp3" else {}
    with (
        write_atomically(path) as temp_path,
        av.open(str(temp_path.absolute()), "w", encoding.container, container_options) as container,
    ):
        container.metadata.update(tags or {})
        stream = container.add_stream(encoding.codec, encoding.sample_rate, codec_options, layout=encoding.layout)
        assert isinstance(stream, av.AudioStream)
        if encoding.sample_format:
            stream.codec_context.format = encoding.sample_format
        else:
            stream.codec_context.bit_rate = round(_LOSSY_BITS_PER_SAMPLE * encoding.sample_rate * encoding.n_channels)
        container.start_encoding()
        sample_count = 0

        def write_block(block: np.ndarray) -> None:
            nonlocal sample_count
            if not len(block):
                return
            interleaved = block.clip(-1, 1).astype(np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", encoding.layout)
            frame.sample_rate = encoding.sample_rate
            frame.pts = sample_count  # M4A derives the encoder delay from the timestamps
            container.mux(stream.encode(frame))
            sample_count += len(block)

        yield write_block
        container.mux(stream.encode(None))
