"""Finds the tracks that a command line names, and the stem of each track's outputs."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from ..annotations.datasets import get_track_name
from ..annotations.tracks import fold_name
from ..audio.source import is_audio_name
from ..errors import InputError
from ..export.records import get_record_path

_CLIP_NAME = re.compile(r"(?P<stem>.*)\.(?:sections|(?:clicks|chorus|preview|loop|retargeted)\.\w+)", re.DOTALL)


@dataclass(frozen=True)
class TrackListing:
    """The result of `find_tracks`.

    Attributes:
        stems: For each track, its outputs' path below the output directory, without a suffix.
        errors: A message for each directory that could not be listed.
    """

    stems: dict[Path, PurePath]
    errors: list[str]


def _list_audio_files(root: Path, errors: list[str]) -> list[Path]:
    """Return the audio files in and below `root`, and append a message to `errors` for each unreadable directory.

    Linked directories are followed last, so a directory with several paths is listed once, under its real path if that
    is below `root`. A link to an ancestor of `root` is a cycle, and is not followed.
    """
    audio_files = []
    visited_paths = {str(ancestor) for ancestor in root.resolve().parents}
    pending_directories = deque([root])
    while pending_directories:
        directory = pending_directories.popleft()
        real_path = os.path.realpath(directory)
        if real_path in visited_paths:
            continue
        visited_paths.add(real_path)
        try:
            with os.scandir(directory) as scanner:
                entries = sorted(
                    (entry for entry in scanner if not entry.name.startswith(".")), key=lambda entry: entry.name
                )
        except OSError as error:
            errors.append(f"{directory}: cannot be listed: {error.strerror}")
            continue
        subdirectories = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                subdirectories.append(directory / entry.name)
            elif entry.is_symlink() and os.path.isdir(entry):
                pending_directories.append(directory / entry.name)
            elif is_audio_name(entry.name):
                audio_files.append(directory / entry.name)
            elif entry.is_symlink() and not os.path.splitext(entry.name)[1] and not os.path.exists(entry):
                # This is probably a directory on a drive that is not mounted.
                errors.append(f"{directory / entry.name}: is a link whose target is missing or inaccessible")
        pending_directories.extendleft(reversed(subdirectories))
    return audio_files


def _exclude_clips(audio_files: Sequence[Path], output_directory: Path) -> list[Path]:
    """Return the files that are not clips of other tracks."""
    track_names = {name for path in audio_files for name in (path.stem, path.name)}

    def is_clip_output(path: Path) -> bool:
        match = _CLIP_NAME.fullmatch(path.name)
        if not match:
            return False
        if get_record_path(path).exists():
            return True
        return match["stem"] in track_names and path.resolve().is_relative_to(output_directory.resolve())

    directories = set(map(os.path.dirname, audio_files))
    clip_directories = {directory for directory in directories if is_clip_output(Path(directory))}
    return [path for path in audio_files if not (is_clip_output(path) or os.path.dirname(path) in clip_directories)]


def _get_stem_key(path: Path) -> str:
    return fold_name(str(path).rpartition(".")[0])


def _get_track_names(tracks: Sequence[Path], listed_files: Sequence[Path]) -> list[str]:
    """Return `get_track_name` of each track, which reads a directory again only if `listed_files` share a stem."""
    stem_counts = Counter(map(_get_stem_key, listed_files))
    return [track.stem if stem_counts[_get_stem_key(track)] == 1 else get_track_name(track) for track in tracks]


def strip_common_ancestor(directories: Sequence[PurePath]) -> list[PurePath]:
    """Return absolute `directories` relative to their common ancestor, with a prefix if their drives differ."""
    directories_by_drive = defaultdict(set)
    for directory in directories:
        directories_by_drive[directory.drive.upper()].add(directory)
    ancestor_depths = {}
    for drive, drive_directories in directories_by_drive.items():
        ancestor_sets = [{directory, *directory.parents} for directory in drive_directories]
        ancestor_depths[drive] = len(set.intersection(*ancestor_sets))
    relative_paths = []
    for directory in directories:
        drive = directory.drive.upper()
        drive_name = re.sub(r"\W+", "", drive) if len(directories_by_drive) > 1 else ""
        relative_paths.append(PurePath(drive_name, *directory.parts[ancestor_depths[drive] :]))
    return relative_paths


def find_tracks(paths: Sequence[Path], output_directory: Path) -> TrackListing:
    """List each track once. Stems keep the subdirectories below the common ancestor of `paths`.

    Raises:
        InputError: If a directory in `paths` has no readable audio files.
    """
    roots = [path if os.path.isdir(path) else path.parent for path in paths]
    subdirectories = strip_common_ancestor([Path(os.path.abspath(root)) for root in roots])
    tracks: dict[str, tuple[Path, PurePath]] = {}
    errors: list[str] = []
    for path, root, subdirectory in zip(paths, roots, subdirectories, strict=True):
        if os.path.isdir(path):
            listed_files = _list_audio_files(path, errors)
            audio_files = _exclude_clips(listed_files, output_directory)
            track_names = _get_track_names(audio_files, listed_files)
        else:
            audio_files = [path]
            track_names = [get_track_name(path)]
        if not audio_files:
            raise InputError("\n".join([*errors, f"{path}: holds no audio files"]))
        for track, name in zip(audio_files, track_names, strict=True):
            stem = subdirectory.joinpath(*track.parts[len(root.parts) : -1], name)
            tracks[os.path.abspath(track)] = (track, stem)
    return TrackListing(dict(tracks.values()), errors)
