"""The layout of a user's data set: MSAF's `audio/` and `references/`, or a plain directory of audio files."""

import functools
import os
import time
import warnings
from collections import defaultdict
from pathlib import Path

from ..audio.source import is_audio_name
from ..errors import InputError, MissingFileError
from .tracks import fold_name

SUFFIXES = (".jams", ".lab", ".tsv", ".csv", ".txt", ".json")  # of references, in order of preference
_MTIME_RESOLUTION_NS = 20_000_000


def _list_directory(directory: Path) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError as error:
        raise InputError(f"{directory}: cannot be listed: {error.strerror}") from error


def _warn_of_skipped_subdirectory(subdirectory: Path) -> None:
    """Warn if `subdirectory` holds audio files at any depth, or may hold some because it cannot be listed."""
    errors: list[OSError] = []
    has_audio = any(any(map(is_audio_name, names)) for _, _, names in os.walk(subdirectory, onerror=errors.append))
    if has_audio or errors:
        cause = "holds audio files" if has_audio else f"cannot be listed ({errors[0].strerror})"
        warnings.warn(f"{subdirectory}: {cause}, and is skipped: a data set's tracks share one directory", stacklevel=3)


def list_audio_files(directory: Path, audio_dir: str = "audio") -> list[Path]:
    """List the audio files in `directory / audio_dir` if that exists, or else in `directory`, sorted by name."""
    if not directory.is_dir():
        raise MissingFileError(f"{directory}: no such directory")
    audio_directory = directory / audio_dir
    if not audio_directory.is_dir() and not audio_directory.is_symlink():
        audio_directory = directory
    tracks = []
    for name in _list_directory(audio_directory):
        path = audio_directory / name
        if is_audio_name(name) and not path.is_dir():
            tracks.append(path)
        elif not name.startswith(".") and not path.is_file():
            _warn_of_skipped_subdirectory(path)
    if not tracks:
        raise InputError(f"{audio_directory}: holds no audio files")
    return tracks


def get_dataset_root(track: Path, audio_dir: str = "audio", references_dir: str = "references") -> Path:
    """Return the directory that holds a track's references, features and estimations."""
    directory = track.parent
    has_sibling_references = (directory.parent / references_dir).is_dir() and not (directory / references_dir).is_dir()
    return directory.parent if directory.name == audio_dir or has_sibling_references else directory


@functools.lru_cache(maxsize=16)
def _index_names_by_stem(directory: Path, version: int) -> dict[str, list[str]]:
    """Group a directory's file names by folded stem. `version` is part of the cache key."""
    names = defaultdict(list)
    for name in _list_directory(directory):
        names[fold_name(os.path.splitext(name)[0])].append(name)
    return names


def _find_names_with_stem(directory: Path, stem: str) -> list[str]:
    """Find the file names with `stem`, in any letter case and Unicode form. A missing directory has none."""
    if not directory.is_dir():
        return []
    modified_ns = directory.stat().st_mtime_ns
    # A second change within the resolution of file times leaves them equal, so a recent listing is not reused.
    version = modified_ns if time.time_ns() - modified_ns > _MTIME_RESOLUTION_NS else time.time_ns()
    return _index_names_by_stem(directory.absolute(), version).get(fold_name(stem), [])


def get_track_name(track: Path) -> str:
    """Return the stem, or the whole name if two tracks share a stem, as s.wav and s.mp3 do."""
    if not os.access(track.parent, os.R_OK):  # a file can be readable in a directory that cannot be listed
        return track.stem
    names = _find_names_with_stem(track.parent, track.stem)
    return track.name if any(name != track.name and is_audio_name(name) for name in names) else track.stem


def find_reference(track: Path, references: Path) -> Path | None:
    """Find the file in the directory `references` that is named after `track`. An exact name, then JAMS, wins."""
    stems = (track.name, track.stem)
    candidates = [
        references / name
        for stem in stems
        for name in _find_names_with_stem(references, stem)
        if Path(name).suffix.lower() in SUFFIXES
    ]
    return min(candidates, key=lambda path: (path.stem not in stems, SUFFIXES.index(path.suffix.lower())), default=None)


def find_track_reference(track: Path) -> Path | None:
    """Find the track's reference in the standard layout."""
    return find_reference(track, get_dataset_root(track.absolute()) / "references")


def find_labelled_tracks(directory: Path) -> dict[Path, Path]:
    """Map each track in `directory` that has a reference to that reference."""
    references = {track: path for track in list_audio_files(directory) if (path := find_track_reference(track))}
    if not references:
        raise InputError(f"{directory}: no track has a file of the same name in references/")
    return references
