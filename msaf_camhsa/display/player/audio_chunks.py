"""Splits a track into short chunks of compressed audio that a browser can decode independently.

The player decodes only the chunks that it is about to play. Seeking is therefore sample-accurate at any bit rate, and
memory does not grow with the decoded track.
"""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from ...annotations.containers import open_audio_container
from ...audio.byte_ranges import split_mp3_at_tags
from ...audio.ffmpeg import open_container, read_channel_layout
from ...audio.source import Audio
from ...export.encoding import MP3_OPTIONS

MAX_DURATION_SECONDS = 2 * 3600  # browsers fail on larger pages
_SAMPLE_RATE = 44100
_CHANNEL_BIT_RATE = 64000
_MAX_COPIED_BYTES = MAX_DURATION_SECONDS * 2 * _CHANNEL_BIT_RATE // 8
_FRAMES_PER_CHUNK = 256
_TIME_TOLERANCE = 0.002  # seconds by which copied frames may be offset
_PADDING_SECONDS = 0.5  # encoded after the structure's end
_LAME_DELAY = 1105  # samples
_LAME_FRAME_LENGTH = 1152  # samples
_FRAMES_PER_BATCH = 4 * _FRAMES_PER_CHUNK  # encoded by one thread
_BATCH_OVERLAP_FRAMES = 12  # on each side; it covers the first chunk's pre-roll and the encoder's lookahead
_MAX_ENCODER_THREADS = 8  # one decoder cannot supply more
_AAC_FRAME_LENGTH = 1024  # samples
_ADTS_HEADER_BYTES = 7
_MP3_RESERVOIR_BYTES = 511  # a frame's data can start this far back in earlier frames
_MP3_MAX_HEADER_BYTES = 38  # header, checksum and side information
_MP3_KILOBIT_RATES = {  # by frame length in samples, then by the header's bit rate index
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


@dataclass(frozen=True)
class CompressedAudio:
    """Chunks of MP3 or AAC frames, without tags or a container.

    Attributes:
        chunks: Each chunk's frames, preceded by the pre-roll frames that a decoder needs for the first one.
        frame_count: The number of frames, without pre-rolls.
        frame_length: The number of samples per frame.
        delay: The number of decoded samples before the track's time 0.
        sample_rate: The sample rate in Hz.
        channel_count: 1 or 2.
    """

    chunks: list[bytes]
    frame_count: int
    frame_length: int
    delay: int
    sample_rate: int
    channel_count: int

    @property
    def chunk_ends(self) -> list[int]:
        """The track's sample index at the end of each chunk."""
        end_frames = [*range(_FRAMES_PER_CHUNK, self.frame_count, _FRAMES_PER_CHUNK), self.frame_count]
        return [end_frame * self.frame_length - self.delay for end_frame in end_frames]


def _split_into_chunks(frames: list[bytes], first_index: int = 0) -> list[bytes]:
    """Join the frames from `first_index` on into chunks, each with its pre-roll."""
    chunks = []
    for start_index in range(first_index, len(frames), _FRAMES_PER_CHUNK):
        preroll_index = max(start_index - 2, 0)  # a frame's samples overlap those of the two previous frames
        reservoir_bytes = 0
        while preroll_index > 0 and reservoir_bytes < _MP3_RESERVOIR_BYTES:
            preroll_index -= 1
            reservoir_bytes += max(len(frames[preroll_index]) - _MP3_MAX_HEADER_BYTES, 1)
        chunks.append(b"".join(frames[preroll_index : start_index + _FRAMES_PER_CHUNK]))
    return chunks


def _parse_mp3_format(frame: bytes) -> tuple[int, int, int, bool]:
    """Return the header's sync byte, its version and layer bits, its sample rate bits, and whether it is mono."""
    return frame[0], frame[1] >> 1, frame[2] & 0x0C, frame[3] >> 6 == 3


def _take_valid_mp3_frames(packets: list[bytes], sample_rate: int, frame_length: int) -> list[bytes]:
    """Return the leading packets that are single frames of one format. Any other packet might contain a tag."""
    expected_format = _parse_mp3_format(packets[0])
    for index, packet in enumerate(packets):
        if len(packet) < 4 or _parse_mp3_format(packet) != expected_format:
            return packets[:index]
        bytes_per_second = 125 * _MP3_KILOBIT_RATES[frame_length][packet[2] >> 4]
        padding_bytes = packet[2] >> 1 & 1
        if len(packet) != bytes_per_second * frame_length // sample_rate + padding_bytes:
            return packets[:index]
    return packets


def _add_adts_headers(packets: list[bytes], audio_specific_config: bytes) -> list[bytes]:
    """Convert AAC-LC packets to ADTS frames (ISO/IEC 14496-3, 1.A.2)."""
    config_bits = int.from_bytes(audio_specific_config[:2])
    rate_index = config_bits >> 7 & 15
    channel_config = config_bits >> 3 & 15
    # Sync word, LC profile, sample rate, channels, and the buffer fullness of a variable bit rate.
    header = 0xFFF1 << 40 | 1 << 38 | rate_index << 34 | channel_config << 30 | 0x7FF << 2
    frames = []
    for packet in packets:
        frame_size = _ADTS_HEADER_BYTES + len(packet)
        frames.append((header | frame_size << 13).to_bytes(_ADTS_HEADER_BYTES) + packet)
    return frames


def _read_packets(
    container: av.container.InputContainer, stream: av.AudioStream, duration: float
) -> tuple[list[bytes], int | None]:
    """Return the packets of the first `duration` seconds, and the delay in samples, or None if nothing decodes."""
    codec = stream.codec_context
    frame_length = codec.frame_size
    sample_count = duration * codec.sample_rate
    packets: list[bytes] = []
    delay = None
    for packet in container.demux(stream):
        if not packet.size or (delay is not None and len(packets) * frame_length - delay > sample_count):
            break
        packets.append(bytes(packet))
        if delay is None:
            decoded_count = sum(frame.samples for frame in codec.decode(packet))
            if decoded_count:
                delay = len(packets) * frame_length - decoded_count  # FFmpeg skipped the same samples in the analysis
    return packets, delay


def _copy_frames(container: av.container.InputContainer, duration: float) -> CompressedAudio | None:
    """Return the container's frames if they are MP3 or AAC-LC, which every browser decodes, and otherwise None.

    Frames have no timestamps, so audio that starts late, has gaps or ends early is not copied: decoding it fills or
    reports the missing part.
    """
    stream = container.streams.best("audio")
    assert isinstance(stream, av.AudioStream)
    codec = stream.codec_context
    sample_rate = codec.sample_rate
    channel_count = codec.layout.nb_channels
    frame_length = codec.frame_size
    is_mp3 = codec.codec.canonical_name == "mp3" and frame_length in _MP3_KILOBIT_RATES
    is_aac = codec.name == "aac" and codec.profile == "LC" and frame_length == _AAC_FRAME_LENGTH
    if channel_count > 2 or not (is_mp3 or (is_aac and codec.extradata)):
        return None
    stream_start = (stream.start_time or 0) * (stream.time_base or 0)
    if stream_start > (container.start_time or 0) / av.time_base + _TIME_TOLERANCE:
        return None
    packets, delay = _read_packets(container, stream, duration)
    if delay is None or sum(map(len, packets)) > _MAX_COPIED_BYTES:
        return None
    if is_mp3:
        frames = _take_valid_mp3_frames(packets, sample_rate, frame_length)
    else:
        frames = _add_adts_headers(packets, codec.extradata or b"")
    copied_seconds = (len(frames) * frame_length - delay) / sample_rate
    if copied_seconds <= max(duration - _TIME_TOLERANCE, 0):
        return None
    return CompressedAudio(_split_into_chunks(frames), len(frames), frame_length, delay, sample_rate, channel_count)


def _copy_audio(path: Path, duration: float) -> CompressedAudio | None:
    try:
        with open_audio_container(path) as (container, byte_range):
            if container.format.name != "mp3":
                return _copy_frames(container, duration)
            # The analysis reads the same bytes, so both remove the same encoder delay.
            with open_container(split_mp3_at_tags(byte_range)[0], "mp3") as first_container:
                return _copy_frames(first_container, duration)
    except av.FFmpegError:  # a recording of a stream can start within a frame
        return None


def _read_batches(path: Path, duration: float, channel_count: int) -> Iterator[tuple[np.ndarray, int, int | None]]:
    """Yield overlapping batches of samples × channels, each with the start and end index of its own frames."""
    overlap_length = _BATCH_OVERLAP_FRAMES * _LAME_FRAME_LENGTH
    remaining_count = round((duration + _PADDING_SECONDS) * _SAMPLE_RATE)
    blocks = []
    start_index = 0
    for block in Audio(path, n_channels=channel_count).iterate_blocks(_SAMPLE_RATE):
        blocks.append(block[:remaining_count])
        remaining_count -= len(block)
        while True:
            end_index = start_index + _FRAMES_PER_BATCH
            end_sample = end_index * _LAME_FRAME_LENGTH
            if sum(map(len, blocks)) < end_sample + overlap_length:
                break
            samples = np.concatenate(blocks)
            yield samples[: end_sample + overlap_length], start_index, end_index
            blocks = [samples[end_sample - overlap_length :]]
            start_index = _BATCH_OVERLAP_FRAMES
        if remaining_count <= 0:
            break
    yield np.concatenate(blocks), start_index, None


def _encode_batch(samples: np.ndarray, start_index: int, end_index: int | None) -> tuple[list[bytes], int]:
    """Encode a batch of `_read_batches` as MP3, and return its chunks and its frame count."""
    channel_count = samples.shape[1]
    layout = "mono" if channel_count == 1 else "stereo"
    encoder = av.CodecContext.create("libmp3lame", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate = _SAMPLE_RATE
    encoder.layout = layout
    encoder.format = "fltp"
    encoder.bit_rate = _CHANNEL_BIT_RATE * channel_count
    encoder.options = dict(MP3_OPTIONS, compression_level="7")
    input_frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1).reshape(1, -1), "flt", layout)
    input_frame.sample_rate = _SAMPLE_RATE
    frames = [bytes(packet) for packet in (*encoder.encode(input_frame), *encoder.encode(None))][:end_index]
    return _split_into_chunks(frames, start_index), len(frames) - start_index


def _encode_mp3(path: Path, duration: float, channel_count: int) -> CompressedAudio:
    """Encode batches in parallel. No chunk mixes frames of two encoders, so the joins are exact."""
    thread_count = min(os.process_cpu_count() or 1, _MAX_ENCODER_THREADS)
    pending_batches: deque[Future[tuple[list[bytes], int]]] = deque()
    results = []
    with ThreadPoolExecutor(thread_count) as executor:
        for batch in _read_batches(path, duration, channel_count):
            pending_batches.append(executor.submit(_encode_batch, *batch))
            if len(pending_batches) > thread_count:
                results.append(pending_batches.popleft().result())
        results += [future.result() for future in pending_batches]
    chunks = [chunk for batch_chunks, _ in results for chunk in batch_chunks]
    frame_count = sum(batch_frame_count for _, batch_frame_count in results)
    return CompressedAudio(chunks, frame_count, _LAME_FRAME_LENGTH, _LAME_DELAY, _SAMPLE_RATE, channel_count)


def compress_audio(path: Path, duration: float) -> CompressedAudio:
    """Return the first `duration` seconds of a file: its own frames if they can be copied, and otherwise MP3."""
    channel_count = min(read_channel_layout(path)[1], 2)
    return _copy_audio(path, duration) or _encode_mp3(path, duration, channel_count)
