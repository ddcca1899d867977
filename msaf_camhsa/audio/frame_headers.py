"""Distinguish padding after a complete compressed frame from zeros that overwrite the frame's end.

In a stream that states no duration, this is the only difference between a padded file and an incomplete download.
"""

import re

FRAME_SYNC = re.compile(rb"\xff[\xe2-\xfd]|\x0b\x77")  # MPEG audio or ADTS, and AC-3
_MAX_TRAILING_ZEROS = 8  # bytes; entropy-coded data does not end in more
_MAX_SIGNATURE_BYTES = 28  # for a version such as "LAME3.100 (beta)", between the coded samples and the zero fill


def _get_mp3_data_end(frame: bytes) -> int | None:
    """Return the offset at which an MPEG frame's coded samples end, or None for layers I and II.

    Any later bytes are padding or the next frame's bit reservoir. See ISO/IEC 11172-3, 2.4.1.7, and 13818-3.
    """
    is_layer_3 = frame[1] & 0x06 == 0x02
    if not is_layer_3:
        return None
    is_mpeg_1 = frame[1] & 0x18 == 0x18
    header_bytes = 4 if frame[1] & 0x01 else 6  # with a CRC
    channel_count = 1 if frame[3] >> 6 == 3 else 2
    if is_mpeg_1:
        reservoir_bits = 9
        first_granule_bit = 18 if channel_count == 1 else 20
        granule_bits = 59
        granule_count = 2 * channel_count
    else:
        reservoir_bits = 8
        first_granule_bit = 8 + channel_count
        granule_bits = 63
        granule_count = channel_count
    side_info_bits = first_granule_bit + granule_count * granule_bits
    data_start = header_bytes + side_info_bits // 8
    side_info = f"{int.from_bytes(frame[header_bytes:data_start]):0{side_info_bits}b}"
    main_data_begin = int(side_info[:reservoir_bits], 2)
    granule_starts = range(first_granule_bit, side_info_bits, granule_bits)
    data_bits = sum(int(side_info[start : start + 12], 2) for start in granule_starts)  # part2_3_length
    return data_start + max(data_bits // 8 - main_data_begin, 0)


def is_frame_zeroed(frame: bytes, format_name: str) -> bool:
    """Return whether zeros have overwritten the end of a stream's last frame. `format_name` is FFmpeg's."""
    zeros_start = len(frame.rstrip(b"\0"))
    if len(frame) - zeros_start <= _MAX_TRAILING_ZEROS:
        return False
    if format_name != "mp3":
        return True
    # An MP3 encoder may fill its last frame with zeros, but only from the end of that frame's coded samples.
    data_end = _get_mp3_data_end(frame)
    return data_end is not None and not -_MAX_TRAILING_ZEROS <= zeros_start - data_end <= _MAX_SIGNATURE_BYTES
