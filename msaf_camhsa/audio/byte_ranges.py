"""Split a file into byte ranges. Chained Ogg streams and concatenated MP3s need a new decoder for each range."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

_CHUNK_BYTES = 1 << 18
_MAX_MARKER_BYTES = 32
_MAX_OFFSET = 1 << 48
_OGG_PAGE = re.compile(rb"OggS\0[\0-\7]")
_OGG_HEADER_BYTES = 27  # the last one counts the segment sizes that follow
_OGG_FLAGS_OFFSET = 5
_OGG_FIRST_PAGE_FLAG = 2
_OGG_LAST_PAGE_FLAG = 4
_ID3_HEADER = re.compile(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
_ID3_HEADER_BYTES = 10
_ITUNES_DELAY_COMMENT = re.compile(rb"i\0?T\0?u\0?n\0?S\0?M\0?P\0?B")  # with zeros in UTF-16
_APE_MARKER = re.compile(rb"APETAGEX")
_APE_FOOTER_BYTES = 32
_APE_IS_HEADER_FLAG = 32
_APE_HAS_HEADER_FLAG = 128


class ByteRange:
    """A range of a binary file, which FFmpeg reads as a file. It detects raw formats by the suffix of `name`."""

    def __init__(self, file: BinaryIO, name: str, start: int, end: int) -> None:
        self.file = file
        self.name = name
        self.start = start
        self.size = end - start
        self._position = 0

    def get_subrange(self, start: int, end: int) -> ByteRange:
        return ByteRange(self.file, self.name, self.start + start, self.start + end)

    def read_at(self, offset: int, count: int) -> bytes:
        """Read up to `count` bytes at `offset`, without changing the position."""
        self.file.seek(self.start + offset)
        return self.file.read(max(min(count, self.size - offset), 0))

    def find_markers(self, marker: re.Pattern[bytes]) -> Iterator[int]:
        """Yield the offset of each match of `marker`."""
        for chunk_offset in range(0, self.size, _CHUNK_BYTES):
            for match in marker.finditer(self.read_at(chunk_offset, _CHUNK_BYTES + _MAX_MARKER_BYTES)):
                if match.start() < _CHUNK_BYTES:
                    yield chunk_offset + match.start()

    def find_last(self, data: bytes) -> int | None:
        """Return the offset of the last occurrence of `data`, or None."""
        for chunk_offset in reversed(range(0, self.size, _CHUNK_BYTES)):
            index = self.read_at(chunk_offset, _CHUNK_BYTES + len(data)).rfind(data)
            if index >= 0:
                return chunk_offset + index
        return None

    def skip_zeros(self, offset: int = 0) -> int:
        """Return the offset of the first nonzero byte from `offset`, or `size` if there is none."""
        for chunk_offset in range(offset, self.size, _CHUNK_BYTES):
            chunk = self.read_at(chunk_offset, _CHUNK_BYTES)
            if remainder := chunk.lstrip(b"\0"):
                return chunk_offset + len(chunk) - len(remainder)
        return self.size

    def read(self, count: int) -> bytes:
        data = self.read_at(self._position, count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}[whence]
        if not 0 <= position < _MAX_OFFSET:  # a damaged index can hold any offset
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


def _read_final_page(link: ByteRange) -> tuple[int, bool]:
    """Return the end offset that a link's final page states, and whether that page is flagged as the last."""
    page_start = link.find_last(b"OggS\0") or 0
    header = link.read_at(page_start, _OGG_HEADER_BYTES).ljust(_OGG_HEADER_BYTES, b"\0")
    segment_count = header[-1]
    segment_sizes = link.read_at(page_start + _OGG_HEADER_BYTES, segment_count)
    page_end = page_start + _OGG_HEADER_BYTES + segment_count + sum(segment_sizes)
    return page_end, bool(header[_OGG_FLAGS_OFFSET] & _OGG_LAST_PAGE_FLAG)


def _strip_ogg_trailer(link: ByteRange) -> ByteRange:
    """Remove tags and padding after the last page, from which FFmpeg would estimate a longer duration."""
    page_end, is_last_page = _read_final_page(link)
    return link.get_subrange(0, min(page_end, link.size)) if is_last_page else link


def split_ogg_chain(file: ByteRange) -> list[ByteRange]:
    """Return the links of an Ogg chain. Each link starts with one first page per stream."""
    link_offsets = [0]
    follows_first_page = True
    for offset in file.find_markers(_OGG_PAGE):
        is_first_page = bool(file.read_at(offset + _OGG_FLAGS_OFFSET, 1)[0] & _OGG_FIRST_PAGE_FLAG)
        if is_first_page and not follows_first_page:
            link_offsets.append(offset)
        follows_first_page = is_first_page
    link_offsets.append(file.size)
    return [_strip_ogg_trailer(file.get_subrange(start, end)) for start, end in itertools.pairwise(link_offsets)]


def is_ogg_truncated(link: ByteRange) -> bool:
    """Return whether `link` ends inside a page, or in unknown bytes before its last page.

    Ogg states no duration, and many encoders do not flag the last page, so the flag's absence alone proves nothing.
    """
    page_end, is_last_page = _read_final_page(link)
    if page_end > link.size:
        return True
    return not is_last_page and link.read_at(page_end, 3) not in (b"", b"TAG", b"ID3", b"APE")


def strip_leading_padding(file: ByteRange) -> ByteRange:
    """Remove zeros before an ID3v2 tag, which FFmpeg recognises only at offset 0."""
    offset = file.skip_zeros()
    return file.get_subrange(offset, file.size) if _ID3_HEADER.match(file.read_at(offset, _ID3_HEADER_BYTES)) else file


def _read_id3_size(file: ByteRange, offset: int) -> int:
    """Return the size in bytes of the ID3v2 tag at `offset`, including its header."""
    size = 0
    for byte in file.read_at(offset + 6, 4):  # seven bits per byte
        size = size << 7 | byte
    return _ID3_HEADER_BYTES + size


def strip_id3_tag(file: ByteRange) -> ByteRange:
    """Remove an ID3v2 tag at offset 0."""
    has_tag = _ID3_HEADER.match(file.read_at(0, _ID3_HEADER_BYTES))
    return file.get_subrange(_read_id3_size(file, 0), file.size) if has_tag else file


def _find_tags(file: ByteRange) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of each ID3v2 and APE tag."""
    for offset in file.find_markers(_ID3_HEADER):
        yield offset, offset + _read_id3_size(file, offset)
    for offset in file.find_markers(_APE_MARKER):
        footer = file.read_at(offset, _APE_FOOTER_BYTES).ljust(_APE_FOOTER_BYTES, b"\0")
        flags = footer[23]
        if flags & _APE_IS_HEADER_FLAG:  # every tag has a footer too
            continue
        size = int.from_bytes(footer[12:16], "little")
        if flags & _APE_HAS_HEADER_FLAG:
            size += _APE_FOOTER_BYTES
        yield offset + _APE_FOOTER_BYTES - size, offset + _APE_FOOTER_BYTES


def _has_itunes_delay(tag: ByteRange) -> bool:
    """Return whether `tag` is an ID3v2 tag with iTunes' comment on the encoder delay and padding."""
    return tag.start >= 0 and tag.read_at(0, 3) == b"ID3" and any(tag.find_markers(_ITUNES_DELAY_COMMENT))


def split_mp3_at_tags(file: ByteRange) -> list[ByteRange]:
    """Return the ranges between tags. FFmpeg skips only the first tag, and decodes the others' images as noise.

    A range starts with the preceding ID3v2 tag if that states the encoder delay.
    """
    ranges = []
    range_start = 0
    frames_start = 0
    for tag_start, tag_end in [*sorted(_find_tags(file)), (file.size, file.size)]:
        if tag_start > frames_start:
            ranges.append(file.get_subrange(range_start, tag_start))
        if tag_end > frames_start:
            frames_start = tag_end
            range_start = tag_start if _has_itunes_delay(file.get_subrange(tag_start, tag_end)) else tag_end
    return ranges
