"""Reads a track's tags."""

from pathlib import Path

from ..annotations.containers import open_audio_container
from ..errors import InputError
from ..utils.files import check_file
from ..utils.text import to_single_line


def read_tags(track: Path) -> dict[str, str]:
    """Read the tags by lower-case name, each on one line."""
    import av

    check_file(track)
    try:
        with open_audio_container(track) as (container, _):
            stream = container.streams.best("audio")
            # Ogg stores its tags with the stream. Elsewhere a stream's title names the stream, as in "Stereo".
            tags = stream.metadata if stream and container.format.name == "ogg" else container.metadata
            return {name.lower(): to_single_line(value).strip() for name, value in tags.items()}
    except av.FFmpegError as error:
        raise InputError(f"{track}: cannot be decoded as audio: {error.strerror}") from error
