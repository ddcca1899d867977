"""The hidden record that is stored beside each output of a command.

Users share output directories, so a record holds no path: it identifies the source's path by a hash. Records of
format 1 held the absolute path, and are rewritten in the current format when they are read.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..utils.files import PathLike, write_text
from ..utils.hashing import build_cache_key

RECORDS_DIRECTORY = ".msaf-camhsa"
_FORMAT = 2


@dataclass(frozen=True)
class SourceRecord:
    """The input from which an output was made.

    Attributes:
        name: The file name without its directory, for messages. None for a source without a path.
        path_key: The result of `build_path_key`. None for a source without a path.
        stat_signature: The result of `read_stat_signature`.
        sha256: The hash of the contents. None for a directory.
    """

    name: str | None
    path_key: str | None
    stat_signature: list[int] | None
    sha256: str | None


@dataclass(frozen=True)
class FileRecord:
    """A file as it was written. `size_and_mtime` excludes the ctime, which the final rename changes."""

    sha256: str | None
    size_and_mtime: list[int] | None


@dataclass(frozen=True)
class OutputRecord:
    """How an output was made.

    Attributes:
        command: The command that wrote it.
        source: Its input.
        cache_key: Identifies its other dependencies, such as models and settings.
        files: A directory's files by name, or a single file under the empty name.
        replaced_hashes: The hashes of the previous output's files, which remain if the write was interrupted.
    """

    command: str
    source: SourceRecord
    cache_key: str
    files: Mapping[str, FileRecord]
    replaced_hashes: Mapping[str, str | None]


def hash_name(name: PathLike) -> str:
    """Return a file name of fixed length that identifies `name`. Stored records depend on this exact hash."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def build_path_key(path: PathLike) -> str:
    """Return a key that identifies an absolute path without disclosing it."""
    return build_cache_key(os.path.abspath(path))


def read_stat_signature(path: PathLike) -> list[int] | None:
    """Return the size in bytes and the mtime and ctime in nanoseconds, or None if `path` does not exist."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def read_size_and_mtime(path: PathLike) -> list[int] | None:
    signature = read_stat_signature(path)
    return signature[:2] if signature else None


def read_file_id(path: PathLike) -> tuple[int, int] | str | None:
    """Return a value that is equal for all paths of one file, including links, or None if it does not exist."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Some network file systems report every inode as 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def _join_record_path(output_path: Path) -> str:
    directory, name = os.path.split(output_path)  # pathlib would take as long as reading the record
    return os.path.join(directory, RECORDS_DIRECTORY, hash_name(name))


def get_record_path(output_path: Path) -> Path:
    """Return the path of an output's record. The name is hashed, since it may already have the maximum length."""
    return Path(_join_record_path(output_path))


def save_record(output_path: Path, record: OutputRecord) -> None:
    write_text(get_record_path(output_path), json.dumps({"format": _FORMAT, **asdict(record)}))


def _migrate_format_1(document: Mapping[str, Any]) -> OutputRecord:
    source = document["source"]
    source_path = source["path"]
    return OutputRecord(
        command=document["command"],
        source=SourceRecord(
            name=os.path.basename(source_path) if source_path else None,
            path_key=build_path_key(source_path) if source_path else None,
            stat_signature=source["stamp"] or None,
            sha256=source["sha256"],
        ),
        cache_key=build_cache_key(document["recipe"]),
        files={name: FileRecord(file["sha256"], file["stamp"]) for name, file in document["files"].items()},
        replaced_hashes={name: file["sha256"] for name, file in document["replaced"].items()},
    )


def read_json(path: PathLike) -> Any:
    """Parse a small UTF-8 JSON file. A buffer and the detection of the encoding would take as long as the rest."""
    with open(path, "rb", buffering=0) as file:
        return json.loads(file.read().decode())


def load_record(output_path: Path) -> OutputRecord | None:
    """Return an output's record, or None if it is missing, corrupt or of a later format."""
    try:
        document = read_json(_join_record_path(output_path))
        if document["format"] == 1:
            record = _migrate_format_1(document)
            with suppress(OSError):  # the directory may be read-only
                save_record(output_path, record)
            return record
        if document["format"] != _FORMAT:
            return None
        return OutputRecord(
            command=document["command"],
            source=SourceRecord(**document["source"]),
            cache_key=document["cache_key"],
            files={name: FileRecord(**fields) for name, fields in document["files"].items()},
            replaced_hashes=document["replaced_hashes"],
        )
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return None
