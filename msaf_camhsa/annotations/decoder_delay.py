"""Measures by how much rekordbox's times are later than ours in an MP3 or AAC file.

FFmpeg drops the encoder delay that a file states, and rekordbox plays it. rekordbox also plays an MP3's Xing or Info
frame, as silence, if that frame has the channel mode of the next frame.
"""

import re
from contextlib import suppress
from pathlib import Path

from ..audio.byte_ranges import ByteRange
from .containers import open_audio_container

_MAX_FRAME_BYTES = 2881
# An MPEG layer III frame header, its side information, and the tag. Group 1 is the byte with the channel mode.
_XING_FRAME = re.compile(
    rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb].(.)(?:.{9}|.{17}|.{32})(?:..)?(?:Xing|Info)",
    re.DOTALL,
)


def _count_xing_samples(file: ByteRange, first_frame_offset: int, first_frame: bytes) -> int:
    """Return the samples that rekordbox plays for a Xing or Info frame before the first audio frame."""
    search_offset = max(first_frame_offset - _MAX_FRAME_BYTES, 0)
    match = _XING_FRAME.search(file.read_at(search_offset, first_frame_offset - search_offset))
    if not match or match[1][0] >> 6 != first_frame[3] >> 6:
        return 0
    is_mpeg_1 = first_frame[1] & 0x08
    return 1152 if is_mpeg_1 else 576


def measure_rekordbox_delay(audio: Path | bytes) -> float:
    """Return the delay in seconds. It is 0 for other codecs, and for a file that cannot be opened as audio."""
    import av

    with suppress(av.FFmpegError), open_audio_container(audio) as (container, byte_range):
        stream = container.streams.best("audio")
        if isinstance(stream, av.AudioStream) and stream.codec.canonical_name in ("mp3", "aac"):
            packet = next(container.demux(stream))
            sample_count = 0
            if packet.has_sidedata("skip_samples"):
                sample_count = int.from_bytes(bytes(packet.get_sidedata("skip_samples"))[:4], "little")
            if container.format.name == "mp3" and packet.pos and packet.size > 3:
                sample_count += _count_xing_samples(byte_range, packet.pos, bytes(packet))
            return sample_count / stream.codec_context.sample_rate if sample_count else 0.0
    return 0.0
