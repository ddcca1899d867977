"""File hashes and cache keys."""

import hashlib
import json
from pathlib import Path

from .files import PathLike, check_file


def hash_file(path: PathLike) -> str:
    """Return the SHA-256 of a file's contents, in hexadecimal."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_input_file(path: PathLike) -> str:
    """Return `hash_file(path)`, or raise `InputError` unless `path` is a non-empty regular file."""
    check_file(Path(path))
    return hash_file(path)


def build_cache_key(*inputs: object) -> str:
    """Return 16 hexadecimal digits that identify everything that a cached result depends on.

    `inputs` are JSON values, or objects with a `repr` that is the same in every process, such as dataclasses and
    paths. Pass the hash of a file or an array, never the array itself, whose `repr` is abbreviated.
    """
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=repr).encode()).hexdigest()[:16]
