"""Lock output directories across processes and accounts, and find substitutes for read-only ones."""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .files import build_temp_path

# Not ".lock": data sets may hold a file of that name that only its owner can open for writing.
_LOCK_FILE_NAME = ".camhsa.lock"
# Locking needs write access. The file is empty, and the directory's mode decides who can reach it.
_LOCK_FILE_MODE = 0o666


def probe_directory(directory: Path) -> None:
    """Raise `OSError` unless a file can be created in `directory`. On Windows, `os.access` is always true."""
    probe_path = build_temp_path(directory)
    probe_path.touch()
    probe_path.unlink()


@functools.lru_cache(maxsize=256)
def _is_writable(directory: Path, st_mode: int) -> bool:
    """Return whether a file can be created in `directory`. `st_mode` is part of the cache key."""
    try:
        probe_directory(directory)
    except OSError:
        return False
    return True


def find_writable_directory(directory: Path) -> Path:
    """Return `directory`, which need not exist yet, or a substitute in the user's cache if it is read-only."""
    existing_ancestor = next(path for path in (directory, *directory.parents) if path.is_dir())
    if os.access(existing_ancestor, os.W_OK) and _is_writable(existing_ancestor, existing_ancestor.stat().st_mode):
        return directory
    import platformdirs

    # Estimations are stored under this name, so it must not change with `build_cache_key`.
    path_hash = hashlib.sha256(bytes(directory)).hexdigest()[:16]
    return platformdirs.user_cache_path("msaf-camhsa") / path_hash / directory.name


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the directory that contains `path`, against all threads, processes and accounts.

    One lock per directory suffices, since a write takes milliseconds. The system releases a killed process's lock.
    """
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(_LOCK_FILE_NAME), mode=_LOCK_FILE_MODE):
        yield
