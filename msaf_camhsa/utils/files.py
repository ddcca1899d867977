"""Check input files, and write output files atomically."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError, MissingFileError

PathLike = str | os.PathLike[str]


def check_file(path: Path) -> None:
    """Raise `InputError` unless `path` is a non-empty regular file."""
    if not path.exists():
        raise MissingFileError(f"{path}: no such file")
    if not path.is_file():
        raise InputError(f"{path}: is not a file")
    if not path.stat().st_size:
        raise InputError(f"{path}: the file is empty")


def check_is_not_input(output: PathLike, source: PathLike) -> None:
    """Raise `InputError` if `output` and `source` are the same file, also through a link."""
    if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
        raise InputError(f"{output}: is the input file, which is never overwritten")


def build_temp_path(directory: Path) -> Path:
    """Return a unique path for a hidden temporary file in `directory`."""
    return directory / f".{uuid.uuid4().hex}.part"


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, so that no reader sees a partial file.

    A new file's mode follows the umask. A replaced file keeps its mode, and so stays shared or private.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temp_path = build_temp_path(target.parent)
    try:
        yield temp_path
        with suppress(OSError):  # `target` is new, or the file system has no modes
            shutil.copymode(target, temp_path)
        temp_path.replace(target)
    finally:
        temp_path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write `text` atomically as UTF-8, without translating line endings."""
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(text.encode(errors="replace"))
