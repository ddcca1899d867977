"""Identifies unedited section clips by a checksum in their comment tag, so that their directory needs no record.

The checksum is the SHA-256 of the clip's file name and of its bytes other than the checksum. It no longer
matches once the clip is edited or renamed.
"""

import hashlib
import mmap
import os
from pathlib import Path

_TAG_PREFIX = "msaf-camhsa section "
_PLACEHOLDER = "0" * 32
CHECKSUM_TAGS = {"comment": _TAG_PREFIX + _PLACEHOLDER}


def _find_checksum_offset(contents: mmap.mmap) -> int | None:
    tag_offset = contents.find(_TAG_PREFIX.encode())
    return None if tag_offset < 0 else tag_offset + len(_TAG_PREFIX)


def _compute_checksum(name: str, contents: mmap.mmap, offset: int) -> bytes:
    digest = hashlib.sha256(name.encode("ascii", "ignore"))  # file systems differ in Unicode normalisation
    with memoryview(contents) as view:
        digest.update(view[:offset])
        digest.update(view[offset + len(_PLACEHOLDER) :])
    return digest.hexdigest()[: len(_PLACEHOLDER)].encode()


def _is_ogg(name: str) -> bool:
    """Return whether `name` is an Ogg file, whose page CRCs prevent replacing the placeholder after encoding."""
    return name.lower().endswith(".ogg")


def write_checksum(temp_path: Path, name: str) -> None:
    """Fill in the checksum of a file that was encoded with `CHECKSUM_TAGS` and will be renamed to `name`."""
    if _is_ogg(name):
        return
    with temp_path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            offset = _find_checksum_offset(contents)
            if offset is None:
                return
            checksum = _compute_checksum(name, contents, offset)
        file.seek(offset)
        file.write(checksum)


def is_unedited_clip(path: Path) -> bool:
    """Return whether `path` is a regular file with a valid checksum."""
    if path.is_symlink() or not path.is_file() or not path.stat().st_size or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        offset = _find_checksum_offset(contents)
        if offset is None:
            return False
        stored_checksum = contents[offset : offset + len(_PLACEHOLDER)]
        return _is_ogg(path.name) or stored_checksum == _compute_checksum(path.name, contents, offset)
