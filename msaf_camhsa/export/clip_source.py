"""Reads the track from which clips are cut, with its own channels or mixed down to stereo."""

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from ..audio.ffmpeg import decode_file, open_container
from ..audio.source import Audio
from ..errors import InputError
from ..utils.files import PathLike, check_is_not_input

AudioFile = PathLike | bytes | BinaryIO

# The speaker positions that the FLAC specification assumes for unlabelled channels, by channel count.
_DEFAULT_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}


@dataclass(frozen=True)
class ClipSource:
    """A track that can be decoded repeatedly.

    Attributes:
        file: Its path, or a seekable binary file.
        sample_rate: Its initial sample rate in Hz.
        layout: FFmpeg's name for its initial channels, such as "5.1", or "6 channels" if they are unlabelled.
        is_24_bit: Whether it is lossless with more than 16 bits per sample.
    """

    file: Path | BinaryIO
    sample_rate: int
    layout: str
    is_24_bit: bool

    def check_not_overwritten(self, output_path: PathLike) -> None:
        """Raise `InputError` if `output_path` is this track's file, or is not a path."""
        if not isinstance(output_path, str | os.PathLike):
            raise InputError(
                f"the output must be a path whose suffix names the format, not {type(output_path).__name__}"
            )
        if self.path:
            check_is_not_input(output_path, self.path)

    @property
    def path(self) -> PathLike | None:
        """The track's path, if it has one."""
        name = self.file if isinstance(self.file, Path) else getattr(self.file, "name", None)
        return name if isinstance(name, str | os.PathLike) else None

    def read_blocks(self, sample_rate: int, n_channels: int) -> Iterator[np.ndarray]:
        """Yield samples × `n_channels` at `sample_rate` in Hz. `n_channels` is the track's own count, or 2."""
        source_channel_count = av.AudioLayout(self.layout).nb_channels
        blocks = Audio(self.file, n_channels=source_channel_count).iterate_blocks(sample_rate)
        if n_channels == source_channel_count:
            yield from blocks
            return
        matrix = _build_downmix_matrix(self.layout)
        for block in blocks:
            yield block @ matrix


def _build_downmix_matrix(layout_name: str) -> np.ndarray:
    """Return the gains from each channel to left and right, channels × 2, scaled so that no sum can clip."""
    layout = av.AudioLayout(layout_name)
    channel_count = layout.nb_channels
    if layout.channels[0].name == "NONE":
        layout = av.AudioLayout(_DEFAULT_LAYOUTS.get(channel_count, layout_name))
    # FFmpeg's gains are the response of its resampler to one impulse per channel.
    impulses = av.AudioFrame.from_ndarray(np.eye(channel_count, dtype=np.float32).reshape(1, -1), "flt", layout)
    impulses.sample_rate = 48000
    try:
        (response,) = av.AudioResampler("flt", "stereo").resample(impulses)
        matrix = response.to_ndarray().reshape(channel_count, 2)
    except av.FFmpegError:  # the channels have no speaker positions
        matrix = np.ones((channel_count, 2), np.float32)
    return matrix / max(np.abs(matrix).sum(axis=0).max(), 1)


def open_clip_source(audio: AudioFile) -> ClipSource:
    """Read the format of a track, given as a path, a file's bytes or a binary file.

    Raises:
        InputError: If `audio` has another type, or cannot be decoded.
    """
    if not isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview) and not hasattr(audio, "read"):
        raise InputError(f"audio must be a path, a file's bytes or a binary file, not {type(audio).__name__}")
    track = Audio(audio)
    assert not isinstance(track.source, np.ndarray)
    file = Path(track.source) if isinstance(track.source, str | os.PathLike) else track.source
    first_block = next(decode_file(file, track.name), None)
    if first_block is None:
        raise InputError(f"{track.name}: holds no audio samples")
    channels, sample_rate = first_block

    layout = f"{len(channels)} channels"
    is_24_bit = False
    # The decoder also reads MP3 and Ogg files with damaged headers, which keep these defaults.
    with suppress(av.FFmpegError), file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
        stream.seek(0)
        with open_container(stream) as container:
            audio_stream = container.streams.best("audio")
            if isinstance(audio_stream, av.AudioStream):
                context = audio_stream.codec_context
                # WavPack and DTS have both a lossy and a lossless mode.
                is_24_bit = context.codec.lossless and context.format is not None and context.format.bits > 16
                if context.layout.nb_channels == len(channels):
                    layout = context.layout.name
    return ClipSource(file, sample_rate, layout, is_24_bit)
