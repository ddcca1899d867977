"""Writes a command's outputs without destroying the user's files.

A command replaces a file only if it wrote that file from the same source and the file is unedited, which the output's
record shows. A file without a record belongs to the user.

Example:
    >>> output = Output(Path("out/song.lab"), "analyze", OutputSource("song.mp3"), {"detail": 1})  # doctest: +SKIP
    >>> output.check()  # before the analysis, to fail early  # doctest: +SKIP
    >>> with output.write_atomically() as temp_path:  # doctest: +SKIP
    ...     temp_path.write_text("0 10 A")
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..utils.directories import probe_directory
from ..utils.files import PathLike
from ..utils.hashing import build_cache_key, hash_file
from .records import (
    FileRecord,
    OutputRecord,
    SourceRecord,
    build_path_key,
    load_record,
    read_size_and_mtime,
    read_stat_signature,
    save_record,
)
from .staging import create_staging_directory

# An output of this command can be computed again, so any command with the same source may replace it.
REPRODUCIBLE_COMMAND = "analyze"


class ProtectedFileError(InputError):
    """An output's path holds a file that the command may not replace."""


def get_package_version() -> str:
    from importlib.metadata import version  # slow to import

    return version("msaf-camhsa")


def _hash_regular_file(path: PathLike) -> str | None:
    return hash_file(path) if os.path.isfile(path) else None


def check_writable(directory: Path) -> None:
    """Raise `InputError` unless files can be created in `directory`, which need not exist yet."""
    existing_ancestor = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    try:
        probe_directory(existing_ancestor)
    except OSError as error:
        raise InputError(f"{directory}: cannot be written: {error.strerror}") from error


class OutputSource:
    """The input from which an output is made: a track, a data set's directory, or bytes.

    A track is identified by its path or by its hash, so it may be either edited or moved. A directory is identified
    only by its path. Bytes, and a file that `is_temporary`, are identified only by their hash.
    """

    def __init__(self, origin: PathLike | bytes, *, is_temporary: bool = False) -> None:
        self._origin = origin
        self.path = None if isinstance(origin, bytes) or is_temporary else os.path.abspath(origin)
        self.path_key = build_path_key(self.path) if self.path else None
        self.stat_signature = read_stat_signature(self.path) if self.path else None

    @functools.cached_property
    def sha256(self) -> str | None:
        """The hash of the contents, computed once. None for a directory."""
        if isinstance(self._origin, bytes):
            return hashlib.sha256(self._origin).hexdigest()
        return _hash_regular_file(self._origin)

    def to_record(self) -> SourceRecord:
        name = os.path.basename(self.path) if self.path else None
        return SourceRecord(name, self.path_key, self.stat_signature, self.sha256)

    def has_same_path(self, recorded: SourceRecord) -> bool:
        return self.path_key is not None and self.path_key == recorded.path_key

    def has_same_hash(self, recorded: SourceRecord) -> bool:
        return self.sha256 is not None and self.sha256 == recorded.sha256

    def has_same_stat(self, recorded: SourceRecord) -> bool:
        """Return whether the path, size and times are as recorded, in which case the contents are not hashed."""
        is_existing = self.stat_signature is not None
        return is_existing and self.has_same_path(recorded) and self.stat_signature == recorded.stat_signature


@dataclass(frozen=True)
class Output:
    """One output of a command: a file, or a directory of files.

    Attributes:
        path: Its destination.
        command: The command that writes it. Only that command may replace it, unless it is `REPRODUCIBLE_COMMAND`.
        source: The input from which it is made.
        dependencies: Its other inputs, such as models and settings, as `build_cache_key` takes them. A change makes
            the output stale, and does not protect it.
        overwrite: Replace protected files too.
        pieces: For a directory, a regular expression for the file names that are part of the output even without a
            record. Other files in the directory are kept. None for a file.
    """

    path: Path
    command: str
    source: OutputSource
    dependencies: Mapping[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    pieces: str | None = None

    def _get_file_path(self, name: str) -> Path:
        return self.path / name if name else self.path

    def is_current(self) -> bool:
        """Return whether the output is complete, unedited, and made from the same contents and dependencies.

        Only the record is read while sizes and times are as recorded. Otherwise the files are hashed and the record
        is updated, so a copied library is hashed once.
        """
        record = load_record(self.path)
        if record is None or record.command != self.command or record.cache_key != build_cache_key(self.dependencies):
            return False
        is_source_touched = not self.source.has_same_stat(record.source)
        if is_source_touched:
            is_same_directory = self.source.has_same_path(record.source) and self.source.sha256 == record.source.sha256
            if not (is_same_directory or self.source.has_same_hash(record.source)):
                return False
        files = {}
        for name, file in record.files.items():
            file_path = self._get_file_path(name)
            files[name] = FileRecord(file.sha256, read_size_and_mtime(file_path))
            if files[name] != file and _hash_regular_file(file_path) != file.sha256:
                return False
        if is_source_touched or files != record.files:
            with suppress(OSError):
                save_record(self.path, replace(record, source=self.source.to_record(), files=files))
        return True

    def _find_conflict_reason(self, record: OutputRecord | None, name: str, sha256: str | None) -> str | None:
        """Return why the existing file `name`, whose hash is `sha256`, may not be replaced, or None if it may."""
        if record is None or (name not in record.files and name not in record.replaced_hashes):
            return "exists, and there is no record that msaf-camhsa wrote it"
        is_as_written = name in record.files and record.files[name].sha256 == sha256
        is_previous_output = name in record.replaced_hashes and record.replaced_hashes[name] == sha256
        if not (is_as_written or is_previous_output):
            return "has been edited since it was written"
        if not (self.source.has_same_path(record.source) or self.source.has_same_hash(record.source)):
            if record.source.name is None:
                return "is the result for other standard input"
            return f"is the result for another input, named {record.source.name}"
        if record.command not in (self.command, REPRODUCIBLE_COMMAND):
            return f"was written by {record.command}"
        return None

    def _list_replaced_names(self, record: OutputRecord | None, new_names: Sequence[str]) -> list[str]:
        """Return the names of the existing files that an output with `new_names` replaces or removes."""
        if self.pieces is None or not self.path.is_dir():
            return [""] if os.path.lexists(self.path) else []
        known_names = set(new_names)
        if record:
            known_names.update(record.files, record.replaced_hashes)
        return [name for name in sorted(os.listdir(self.path)) if name in known_names or re.match(self.pieces, name)]

    def _check_replaceable(self, record: OutputRecord | None, names: Sequence[str]) -> dict[str, str | None]:
        """Raise if a file in `names` is protected, and return the hashes of those that the command itself wrote."""
        hashes = {}
        for name in names:
            file_path = self._get_file_path(name)
            sha256 = _hash_regular_file(file_path)
            conflict_reason = self._find_conflict_reason(record, name, sha256)
            if conflict_reason is None:
                hashes[name] = sha256
            elif not self.overwrite:
                raise ProtectedFileError(f"{file_path}: {conflict_reason}; not replaced without --overwrite")
        return hashes

    def check(self) -> None:
        """Raise `ProtectedFileError`, naming the file and the reason, unless the output may be written."""
        record = load_record(self.path)
        self._check_replaceable(record, self._list_replaced_names(record, []))

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a temporary path with the output's file name, which replaces the output if the block succeeds.

        For a directory output it is an empty directory. A killed or failed block leaves the previous output intact.

        Raises:
            ProtectedFileError: As `check` does, both before the block and after it.
            InputError: If the disk is full or the directory is not writable.
        """
        self.check()
        try:
            with create_staging_directory(self.path.parent) as staging_directory:
                temp_path = staging_directory / self.path.name
                if self.pieces is not None:
                    temp_path.mkdir()
                yield temp_path
                self._commit_files(temp_path)
        except OSError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self.path}: cannot be written: {error.strerror or error}") from error

    def _commit_files(self, temp_path: Path) -> None:
        new_names = [""] if self.pieces is None else sorted(os.listdir(temp_path))
        previous_record = load_record(self.path)
        replaced_names = self._list_replaced_names(previous_record, new_names)
        record = OutputRecord(
            command=self.command,
            source=self.source.to_record(),
            cache_key=build_cache_key(self.dependencies),
            files={
                name: FileRecord(_hash_regular_file(temp_path / name), read_size_and_mtime(temp_path / name))
                for name in new_names
            },
            replaced_hashes=self._check_replaceable(previous_record, replaced_names),
        )
        # The record is saved first and lists the previous files too, so it covers every file that a kill can leave.
        save_record(self.path, record)
        for name in set(replaced_names) - set(new_names):
            self._get_file_path(name).unlink()
        if self.pieces is not None:
            self.path.mkdir(exist_ok=True)
        for name in new_names:
            (temp_path / name).replace(self._get_file_path(name))
