"""Opens an audio file to read its headers, without decoding it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..audio.byte_ranges import ByteRange, strip_leading_padding

if TYPE_CHECKING:
    from av.container import InputContainer


@contextmanager
def open_audio_container(audio: Path | bytes) -> Iterator[tuple[InputContainer, ByteRange]]:
    """Yield the container of a path or of a file's bytes, and the byte range that its packet positions refer to."""
    from ..audio.ffmpeg import open_container  # FFmpeg takes long to load, and most formats do not need it

    with io.BytesIO(audio) if isinstance(audio, bytes) else audio.open("rb") as file:
        name = "" if isinstance(audio, bytes) else audio.name
        byte_range = strip_leading_padding(ByteRange(file, name, 0, file.seek(0, io.SEEK_END)))
        with open_container(byte_range) as container:
            yield container, byte_range
