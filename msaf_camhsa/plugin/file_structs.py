"""Helpers for MSAF's `FileStruct`, which holds the paths of one track's files."""

import copy
import os
from pathlib import Path

from msaf.exceptions import NoReferencesError
from msaf.input_output import FileStruct

from ..errors import MissingFileError


class MissingReferenceError(MissingFileError, NoReferencesError):
    """A track has no reference. Callers can catch it as this package's error or as MSAF's."""


def replace_attributes(file_struct: FileStruct, **attributes: object) -> FileStruct:
    """Return a copy of `file_struct` with other attribute values, such as another `est_file`."""
    result = copy.copy(file_struct)
    vars(result).update(attributes)
    return result


def has_audio(file_struct: FileStruct) -> bool:
    """Return whether the audio file exists and is not empty. Published datasets omit it, or ship an empty file."""
    return os.path.isfile(file_struct.audio_file) and os.path.getsize(file_struct.audio_file) > 0


def get_reference_path(file_struct: FileStruct) -> Path:
    """Return the path of the track's reference, or raise `MissingReferenceError`."""
    if not os.path.isfile(file_struct.ref_file):
        raise MissingReferenceError(
            f"{file_struct.audio_file}: has no reference; {file_struct.ref_file} does not exist"
        )
    return Path(file_struct.ref_file)
