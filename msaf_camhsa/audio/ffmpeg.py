"""Decode a file with FFmpeg, on the timeline that a player shows."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from ..errors import InputError, check_duration
from ..utils.files import check_file
from .byte_ranges import ByteRange, split_mp3_at_tags, split_ogg_chain, strip_id3_tag, strip_leading_padding
from .timeline import FrameGroup, Timeline

Block = tuple[list[np.ndarray], int]  # one float32 array per channel, and the sample rate in Hz

_PACKETS_PER_BATCH = 32
_BLOCK_SAMPLES = 1 << 17  # smaller blocks spend more on calls than they gain from the CPU's cache
_MAX_JUNK_RATIO = 0.01  # of a file's size, for an undecodable range between tags
_MAX_PADDING_SECONDS = 0.5  # a header's duration can include the codec's padding, which decoding removes


def open_container(file: Any, format_name: str | None = None, **options: str) -> InputContainer:
    """Open a binary file for demuxing. No protocol is allowed, so a playlist cannot open the files that it names."""
    return av.open(file, "r", format_name, container_options={"protocol_whitelist": "none", **options})


def _get_duration(container: InputContainer) -> float:
    stream = container.streams.best("audio")
    if stream and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def _read_stated_end(source: ByteRange, container: InputContainer, stream: av.AudioStream) -> float:
    """Return the end time in seconds that the header states, or 0.

    FFmpeg estimates a missing duration from the file's size, and clamps a stated one to it. So the header is read
    again with a different or unknown size.
    """
    format_name = container.format.name.split(",")[0]
    duration = _get_duration(container)
    if format_name in ("mov", "ogg"):
        return duration + float((stream.start_time or 0) * (stream.time_base or 0))
    if format_name == "caf" and stream.codec_context.name.startswith("pcm_"):
        return stream.frames / stream.codec_context.sample_rate
    if format_name == "w64":
        stated_size = int.from_bytes(source.read_at(16, 8), "little")
        return duration * stated_size / source.size
    resized_source = source.get_subrange(0, source.size // 2 if format_name == "mp3" else 1 << 40)
    file = resized_source if format_name in ("mp3", "wav") else SimpleNamespace(read=resized_source.read)
    with contextlib.suppress(av.FFmpegError), open_container(file, format_name, max_probe_packets="1") as header:
        is_estimated = format_name == "mp3" and _get_duration(header) != duration
        return 0.0 if is_estimated else _get_duration(header)
    return duration


def _demux_batches(container: InputContainer, stream: av.AudioStream, timeline: Timeline) -> Iterator[list[av.Packet]]:
    """Yield batches of the packets of `stream`, and report those of other streams to `timeline`."""
    if container.format.name.startswith(("mov", "avi")):  # each stream states its end, so the others are not needed
        for other_stream in container.streams:
            if other_stream is not stream:
                other_stream.discard = av.stream.Discard.all
    packets = container.demux()
    is_finished = False
    while not is_finished:
        batch: list[av.Packet] = []
        try:
            batch.extend(itertools.islice(packets, _PACKETS_PER_BATCH))
        except av.InvalidDataError:
            # FFmpeg rejects the empty page with which VLC ends an Ogg file, and some tags after WavPack blocks.
            # The duration check finds a real loss.
            if container.format.name not in ("ogg", "wv"):
                raise
        is_finished = len(batch) < _PACKETS_PER_BATCH
        stream_packets = [packet for packet in batch if packet.stream is stream]
        if len(stream_packets) < len(batch):
            for packet in batch:
                if packet.stream is not stream:
                    timeline.add_other_stream_packet(packet)
        yield stream_packets


def _decode_container(source: ByteRange, container: InputContainer, max_duration: float | None) -> Iterator[FrameGroup]:
    stream = container.streams.best("audio")
    if not isinstance(stream, av.AudioStream):
        raise InputError(f"{source.name}: has no audio stream")
    if stream.codec_context is None:
        raise InputError(f"{source.name}: cannot be decoded as audio: FFmpeg does not know its codec")
    timeline = Timeline(source, container, stream, _read_stated_end(source, container, stream))
    check_duration(source.name, timeline.stated_end - timeline.start_time - _MAX_PADDING_SECONDS, max_duration)
    decode_packet = stream.codec_context.decode
    for batch in _demux_batches(container, stream, timeline):
        frames: list[av.AudioFrame] = []
        for packet in batch.copy():
            try:
                frames += decode_packet(packet)
            except av.FFmpegError:
                timeline.add_invalid_packet(packet)
                batch.remove(packet)
        yield from timeline.add_packets(batch, frames)
    timeline.check_complete()


def _read_tag_delay(tagged_source: ByteRange, untagged_container: InputContainer) -> float:
    """Return the encoder delay in seconds that FFmpeg removes from an MP3 only because of its iTunes tag.

    Editors copy that tag to excerpts and joined files, where its duration and padding would cut out audio.
    """
    with contextlib.suppress(av.FFmpegError), open_container(tagged_source, "mp3") as container:
        return max((container.start_time or 0) - (untagged_container.start_time or 0), 0) / av.time_base
    return 0.0


def _decode_frames(file: ByteRange, max_duration: float | None) -> Iterator[FrameGroup]:
    with open_container(file) as container:
        format_name = container.format.name
        if format_name not in ("mp3", "ogg"):
            yield from _decode_container(file, container, max_duration)
            return
    sources = split_mp3_at_tags(file) if format_name == "mp3" else split_ogg_chain(file)
    for tagged_source in sources:
        source = strip_id3_tag(tagged_source)
        try:
            container = open_container(source, format_name)
        except av.FFmpegError:
            is_outermost = len(sources) > 1 and tagged_source in (sources[0], sources[-1])
            if format_name == "mp3" and (is_outermost or source.size < _MAX_JUNK_RATIO * file.size):
                continue  # padding, or another type of tag
            raise
        with container:
            groups = _decode_container(source, container, max_duration)
            if source is not tagged_source:
                delay_seconds = _read_tag_delay(tagged_source, container)
                yield from (group._replace(delay_seconds=delay_seconds) for group in itertools.islice(groups, 1))
            yield from groups


class _FrameBuffer:
    """Concatenates frames of one format, since converting each small frame costs more than decoding it."""

    def __init__(self, first_frame: av.AudioFrame, n_channels: int | None) -> None:
        self.fifo = av.AudioFifo()
        self._sample_rate = first_frame.sample_rate
        self._n_channels = n_channels or first_frame.layout.nb_channels
        keeps_layout = self._n_channels == first_frame.layout.nb_channels
        self._converter = av.AudioResampler("fltp", first_frame.layout if keeps_layout else f"{n_channels}c", threads=1)

    def read_blocks(self) -> Iterator[Block]:
        """Empty the buffer."""
        if (frame := self.fifo.read()) is not None:
            frame.pts = None
            for float_frame in self._converter.resample(frame):
                planes: tuple[Any, ...] = float_frame.planes
                yield [np.frombuffer(plane, np.float32, float_frame.samples) for plane in planes], self._sample_rate

    def generate_silence(self, seconds: float) -> Iterator[Block]:
        for remaining_count in range(round(seconds * self._sample_rate), 0, -_BLOCK_SAMPLES):
            yield [np.zeros(min(remaining_count, _BLOCK_SAMPLES), np.float32)] * self._n_channels, self._sample_rate


def _convert_to_blocks(groups: Iterator[FrameGroup], n_channels: int | None) -> Iterator[Block]:
    buffer = None
    for gap_seconds, frames, delay_seconds in groups:
        buffer = buffer or _FrameBuffer(frames[0], n_channels)
        if gap_seconds or delay_seconds:
            yield from buffer.read_blocks()
            yield from buffer.generate_silence(gap_seconds)
        for frame in frames:
            frame.pts = None
            try:
                buffer.fifo.write(frame)
            except ValueError:  # the sample rate or the channel layout has changed
                yield from buffer.read_blocks()
                buffer = _FrameBuffer(frame, n_channels)
                buffer.fifo.write(frame)
        if delay_samples := round(delay_seconds * frames[0].sample_rate):
            buffer.fifo.read(delay_samples, partial=True)
        if buffer.fifo.samples >= _BLOCK_SAMPLES:
            yield from buffer.read_blocks()
    if buffer:
        yield from buffer.read_blocks()


def decode_file(
    source: Path | BinaryIO,
    name: str,
    n_channels: int | None = None,
    *,
    max_duration: float | None = None,
    report_position: Callable[[float], None] | None = None,
) -> Iterator[Block]:
    """Yield a file's blocks. The sample rate and the number of channels can change between blocks.

    Args:
        source: A path, or a seekable binary file.
        name: The file's name in error messages.
        n_channels: The number of channels to mix to. None keeps the file's channels.
        max_duration: A header that states more seconds is an InputError.
        report_position: Called before each block with the ratio of the file's bytes that have been read.
    """
    try:
        if isinstance(source, Path):
            check_file(source)
        with source.open("rb") if isinstance(source, Path) else contextlib.nullcontext(source) as file:
            file_range = ByteRange(file, name, 0, file.seek(0, io.SEEK_END))
            if not (first_bytes := file_range.read_at(0, 1024)):
                raise InputError(f"{name}: the file is empty")
            groups = _decode_frames(strip_leading_padding(file_range), max_duration)
            for block in _convert_to_blocks(groups, n_channels):
                if report_position:
                    report_position(file.tell() / file_range.size)
                yield block
    except PermissionError as error:
        raise InputError(f"{name}: cannot be decoded as audio: {error.strerror}") from error
    except av.FFmpegError as error:
        is_text = all(byte >= ord(" ") or byte in b"\t\n\r" for byte in first_bytes)
        cause = "it is text, such as a playlist or a web page" if is_text else error.strerror
        raise InputError(f"{name}: cannot be decoded as audio: {cause}") from error


def read_channel_layout(path: Path) -> tuple[int, int]:
    """Return the sample rate in Hz and the number of channels at the start of a file."""
    for channels, sample_rate in decode_file(path, str(path)):
        return sample_rate, len(channels)
    raise InputError(f"{path}: holds no audio samples")
