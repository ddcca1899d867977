"""Temporary directories in which outputs are written before they are renamed into position.

A process holds the lock `X.lock` for as long as it uses the directory `X.part`. The operating system releases the lock
of a killed process, so a later run can distinguish abandoned directories from those of a concurrent run.
"""

import functools
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .records import RECORDS_DIRECTORY

_UNLOCKED_MAX_AGE_SECONDS = 3600


def _remove_if_abandoned(temp_path: Path) -> None:
    """Remove a temporary directory or file that is not in use.

    Raises:
        OSError: If another process holds its lock, or the current user may not remove it.
    """
    lock_path = temp_path.with_suffix(".lock")
    if lock_path.exists():
        from filelock import FileLock

        with FileLock(lock_path, blocking=False):
            shutil.rmtree(temp_path)
        lock_path.unlink()
    elif time.time() - temp_path.lstat().st_mtime > _UNLOCKED_MAX_AGE_SECONDS:
        # Records, and the outputs of version 0.1.0, are written without a lock.
        if temp_path.is_dir():
            shutil.rmtree(temp_path)
        else:
            temp_path.unlink()


def remove_abandoned_temp_paths(output_directory: Path) -> None:
    """Remove the partial outputs that killed processes left in the records directory of `output_directory`."""
    records_directory = output_directory / RECORDS_DIRECTORY
    try:
        names = os.listdir(records_directory)
    except OSError:
        return
    for name in names:
        if name.endswith(".part"):
            with suppress(OSError):
                _remove_if_abandoned(records_directory / name)


# Listing a directory before every write would take quadratic time.
_remove_abandoned_temp_paths_once = functools.cache(remove_abandoned_temp_paths)


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory on the file system of `output_directory`, and remove it afterwards."""
    from filelock import FileLock  # slow to import

    _remove_abandoned_temp_paths_once(output_directory.absolute())
    staging_directory = output_directory / RECORDS_DIRECTORY / f"{uuid.uuid4().hex}.part"
    lock_path = staging_directory.with_suffix(".lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(lock_path):
            staging_directory.mkdir()
            yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        with suppress(OSError):
            lock_path.unlink()
