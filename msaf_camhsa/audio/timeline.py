"""Track a stream's packets, to find the gaps that a player fills with silence and to detect lost audio."""

import re
from collections import deque
from typing import NamedTuple, NoReturn

import av
from av.container import InputContainer

from ..errors import InputError, check_duration
from .byte_ranges import ByteRange, is_ogg_truncated
from .frame_headers import FRAME_SYNC, is_frame_zeroed

_MAX_LOST_SECONDS = 0.5  # allows for encoder padding and a few invalid packets
_MAX_LOST_RATIO = 0.002  # concatenating MP3s without tags loses one frame per file
_LAST_VIDEO_FRAME_SECONDS = 1.0
_TIMESTAMP_JITTER_SECONDS = 0.2
_START_JITTER_SECONDS = 0.002  # Matroska's timestamps are in milliseconds
_CLOCK_RESET_SECONDS = 10.0  # a larger jump in a broadcast's timestamps is a reset, not a gap
_MAX_MPEG_FRAME_BYTES = 1729  # FFmpeg includes any bytes before a frame in its packet
_UNKNOWN_SIZE_BYTES = 0x7FFF0000  # programs that write to a pipe state about this size or more
_ZERO_RUN = re.compile(rb"\0{4096}")  # longer than any format's padding
_CHUNK_ID = re.compile(rb"[A-Za-z_][\w ]{3}|ID3|TAG")

# FFmpeg's format names.
_ELEMENTARY_FORMATS = ("mp3", "aac", "ac3", "eac3")  # frames without a container
_PCM_FORMATS = ("wav", "w64", "aiff", "caf", "au")
_GAPLESS_FORMATS = (*_ELEMENTARY_FORMATS, *_PCM_FORMATS, "ogg", "flac")


class FrameGroup(NamedTuple):
    """Contiguous frames, the seconds of silence before them, and the seconds of encoder delay at their start."""

    gap_seconds: float
    frames: list[av.AudioFrame]
    delay_seconds: float = 0.0


def _has_variable_flac_blocks(container: InputContainer, stream: av.AudioStream) -> bool:
    """Return whether STREAMINFO's minimum and maximum block sizes differ.

    Encoders before 2007 numbered such frames by sample without flagging it, and FFmpeg's timestamps are then wrong.
    """
    if container.format.name != "flac":
        return False
    stream_info = stream.codec_context.extradata or b""
    return stream_info[0:2] != stream_info[2:4]


class Timeline:
    """The decoding position and losses in one byte range. `stated_end` is the header's end time in seconds, or 0."""

    def __init__(self, source: ByteRange, container: InputContainer, stream: av.AudioStream, stated_end: float) -> None:
        self._source = source
        self._format = container.format.name
        codec = stream.codec_context
        self._is_pcm = codec.name.startswith("pcm_")
        stated_bytes = stated_end * (codec.bit_rate or 0) / 8
        is_size_unknown = self._format in _PCM_FORMATS and stated_bytes > 0.99 * _UNKNOWN_SIZE_BYTES
        self.stated_end = 0.0 if is_size_unknown else stated_end
        self.start_time = max(container.start_time or 0, 0) / av.time_base

        cover_art = av.stream.Disposition.attached_pic
        has_video = any(cover_art not in video.disposition for video in container.streams.video)
        self._allows_gaps = self._format not in _GAPLESS_FORMATS or (self._format == "ogg" and has_video)
        is_discontinuous = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._allows_clock_resets = is_discontinuous and self._format != "ogg"
        self._ignores_timestamps = _has_variable_flac_blocks(container, stream)
        self._max_packet_bytes = _MAX_MPEG_FRAME_BYTES if self._format == "mp3" else source.size

        self._time = self.start_time
        self._other_streams_end = 0.0
        self._decoded_seconds = 0.0
        self._rejected_seconds = 0.0
        self._skipped_seconds = 0.0
        # Where the valid packets start and end, and their total size.
        self._start_offset = 0
        self._end_offset = 0
        self._valid_bytes = 0
        self._last_packets = deque[av.Packet](maxlen=4)

    def add_packets(self, packets: list[av.Packet], frames: list[av.AudioFrame]) -> list[FrameGroup]:
        """Count a batch of valid packets, and return their decoded `frames`, split at each gap."""
        batch_offset = self._end_offset
        self._count_bytes(packets)
        if not frames:
            return []
        last_frame = frames[-1]
        sample_rate = last_frame.sample_rate
        seconds = sum([frame.samples for frame in frames]) / sample_rate
        if self._decoded_seconds and last_frame.time is not None and frames[0].sample_rate == sample_rate:
            end_time = last_frame.time + last_frame.samples / sample_rate
            if end_time < self._time + seconds + _TIMESTAMP_JITTER_SECONDS:
                self._advance_time(seconds)
                return [FrameGroup(0.0, frames)]
        groups: list[FrameGroup] = []
        for frame in frames:
            gap_seconds = self._skip_gap(frame, batch_offset)
            if gap_seconds or not groups:
                groups.append(FrameGroup(gap_seconds, []))
            groups[-1].frames.append(frame)
            self._advance_time(frame.samples / frame.sample_rate)
        return groups

    def add_invalid_packet(self, packet: av.Packet) -> None:
        self._rejected_seconds += float((packet.duration or 0) * (packet.time_base or 0))

    def add_other_stream_packet(self, packet: av.Packet) -> None:
        """Count a packet of another stream. A file is complete if any of its streams reaches the stated end."""
        if packet.pts is not None and packet.time_base:
            end_time = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            self._other_streams_end = max(self._other_streams_end, end_time + _LAST_VIDEO_FRAME_SECONDS)

    def _count_bytes(self, packets: list[av.Packet]) -> None:
        if packets and not packets[-1].size:  # the empty packet that flushes the decoder
            packets = packets[:-1]
        if not packets:
            return
        if not self._end_offset:
            self._start_offset = packets[0].pos or 0
        self._end_offset = (packets[-1].pos or self._end_offset) + min(packets[-1].size, self._max_packet_bytes)
        if self._format in _ELEMENTARY_FORMATS:
            sizes = [packet.size for packet in packets]
            if max(sizes) > self._max_packet_bytes:
                sizes = [min(size, self._max_packet_bytes) for size in sizes]
            self._valid_bytes += sum(sizes)
            self._last_packets.extend(packets)

    def _advance_time(self, seconds: float) -> None:
        self._decoded_seconds += seconds
        self._time += seconds

    def _skip_gap(self, frame: av.AudioFrame, batch_offset: int) -> float:
        """Advance to the timestamp of `frame`, and return the seconds of silence to insert before it."""
        has_started = self._decoded_seconds > 0
        gap_seconds = (frame.time or 0.0) - self._time
        jitter_seconds = _TIMESTAMP_JITTER_SECONDS if has_started else _START_JITTER_SECONDS
        if gap_seconds < jitter_seconds or self._ignores_timestamps:
            return 0.0
        self._time += gap_seconds
        if has_started and self._allows_clock_resets and gap_seconds > _CLOCK_RESET_SECONDS:
            return 0.0
        check_duration(self._source.name, gap_seconds)
        if has_started and (not self._allows_gaps or self._has_zero_run(batch_offset)):
            self._skipped_seconds += gap_seconds
        return gap_seconds

    def _has_zero_run(self, batch_offset: int) -> bool:
        """Return whether the batch spans zeros. An incomplete download has them; a recording's pause has no bytes."""
        batch_range = self._source.get_subrange(batch_offset or self._start_offset, self._end_offset)
        return not self._is_pcm and next(batch_range.find_markers(_ZERO_RUN), None) is not None

    def check_complete(self) -> None:
        """Raise `InputError` if the byte range, which has been read to its end, has lost audio."""
        if self._format == "ogg" and is_ogg_truncated(self._source):
            raise InputError(f"{self._source.name}: is truncated: the end of the file is missing")
        missing_seconds = self.stated_end - max(self._time, self._other_streams_end)
        if missing_seconds > _MAX_LOST_SECONDS:
            self._raise_damaged(missing_seconds)
        if not self._decoded_seconds:
            return
        lost_seconds = self._skipped_seconds
        if self._format not in _ELEMENTARY_FORMATS:
            lost_seconds = max(lost_seconds, self._rejected_seconds)
        elif abs(self.stated_end - self._decoded_seconds) > _MAX_LOST_SECONDS:
            audio_bytes = self._find_audio_end() - self._start_offset
            lost_seconds = max(lost_seconds, self._decoded_seconds * (audio_bytes / self._valid_bytes - 1))
        if lost_seconds > max(_MAX_LOST_SECONDS, _MAX_LOST_RATIO * self._decoded_seconds):
            self._raise_damaged(lost_seconds)
        if self._format in _PCM_FORMATS and self._is_pcm:
            self._check_trailing_samples()

    def _find_audio_end(self) -> int:
        """Return the offset at which an elementary stream's frames end. Tags and padding may follow a whole frame."""
        for packet in reversed(self._last_packets):
            data = bytes(packet)
            # `packet.pos` omits the bytes that the AAC demuxer skipped, so the frame is searched for.
            if FRAME_SYNC.match(data) and (frame_offset := self._source.find_last(data)) is not None:
                frame_end = frame_offset + len(data)
                has_invalid_frame = FRAME_SYNC.match(self._source.read_at(frame_end, 2))
                return self._source.size if has_invalid_frame or is_frame_zeroed(data, self._format) else frame_end
        return self._source.size

    def _check_trailing_samples(self) -> None:
        """Raise `InputError` if samples, rather than metadata chunks, follow the data that the header states."""
        estimated_seconds = self._decoded_seconds * self._source.size / self._end_offset
        if estimated_seconds - self._decoded_seconds <= _MAX_LOST_SECONDS:
            return
        next_bytes = self._source.read_at(self._source.skip_zeros(self._end_offset), 4)
        if next_bytes and not _CHUNK_ID.match(next_bytes):
            raise InputError(
                f"{self._source.name}: its header states {self._decoded_seconds:.1f} s, but the file holds about"
                f" {estimated_seconds:.1f} s; repair it, as with `ffmpeg -ignore_length 1 -i`"
            )

    def _raise_damaged(self, lost_seconds: float) -> NoReturn:
        raise InputError(
            f"{self._source.name}: is truncated or damaged: only {self._decoded_seconds:.1f} s"
            f" of {self._decoded_seconds + lost_seconds:.1f} s can be decoded"
        )
