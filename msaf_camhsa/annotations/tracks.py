"""Selects one track's entry in a file that names its tracks."""

import filecmp
import itertools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from ..audio.source import is_audio_name
from .rows import ContentError, ReadRequest


def fold_name(name: str) -> str:
    """Convert `name` to one letter case and one Unicode form, for comparison."""
    return unicodedata.normalize("NFC", name).casefold()


def _parse_path(name: object) -> PureWindowsPath:
    return PureWindowsPath(fold_name(str(name)))  # this class accepts both kinds of slash


def _has_same_stem(first: PureWindowsPath, second: PureWindowsPath) -> bool:
    return not {first.stem, first.name}.isdisjoint({second.stem, second.name})


def _count_common_prefix(sequences: Sequence[Sequence[str]]) -> int:
    columns = zip(*sequences, strict=False)
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, columns)))


def _count_shared_parents(first: PureWindowsPath, second: PureWindowsPath) -> int:
    """Count the directory names that two paths share, from the file name upwards."""
    return _count_common_prefix([first.parent.parts[::-1], second.parent.parts[::-1]])


def _compare_named_file(name: str, audio: Path, request: ReadRequest) -> bool | None:
    """Return whether the file that an entry names has the contents of `audio`, or None if there is no such file."""
    if name.startswith(("//", "\\\\")):  # a network path in a label file is never opened
        return None
    directories = [Path(), request.path.parent] if request.path else [Path()]
    paths = [directory / name for directory in directories if os.path.isfile(directory / name)]
    if not paths or not audio.is_file():
        return None
    return any(path.samefile(audio) or filecmp.cmp(path, audio, shallow=False) for path in paths)


def _check_single_track(name: str, audio: Path, request: ReadRequest) -> None:
    """Reject a different file of the same name. A track that was moved, renamed or transcoded is accepted."""
    named_path, audio_path = _parse_path(name), _parse_path(audio.absolute())
    is_same_file = _compare_named_file(name, audio, request)
    if is_same_file or not is_audio_name(named_path.name):
        return
    is_same_directory = not named_path.parent.name or _count_shared_parents(named_path, audio_path) > 0
    if is_same_file is False and named_path.name == audio_path.name:
        raise ContentError(f"describes {name}, which is a different file from {audio}")
    if not is_same_directory or not _has_same_stem(named_path, audio_path):
        request.report(f"describes {name}, and is applied to {audio}")


def _find_matching_indices(names: Sequence[str], audio: Path, request: ReadRequest) -> list[int]:
    """Find the entries that name `audio`, or its path below their common directory, which may have moved."""
    audio_path = _parse_path(audio.absolute())
    paths = [_parse_path(name) for name in names]
    common_depth = _count_common_prefix([path.parent.parts for path in paths])
    scores = {}
    for index, path in enumerate(paths):
        if not _has_same_stem(path, audio_path):
            continue
        is_same_name = path.name == audio_path.name
        is_same_file = _compare_named_file(names[index], audio, request)
        shared_count = _count_shared_parents(path, audio_path)
        directory_names = [part for part in path.parent.parts[common_depth:] if part not in (path.anchor, "..")]
        required_count = max(len(directory_names), 1 if path.parent.name not in ("", "..") else 0)
        is_other_file = is_same_file is False and is_same_name
        if is_same_file or (shared_count >= required_count and not is_other_file):
            scores[index] = (bool(is_same_file), shared_count, is_same_name)
    best_score = max(scores.values(), default=None)
    return [index for index, score in scores.items() if score == best_score]


def select_track[Entry](entries: Sequence[tuple[str, Entry]], request: ReadRequest) -> Entry:
    """Select among (track path, entry) pairs by the request's audio path, or else by the label file's own stem."""
    names = [name for name, _ in entries]
    audio = request.audio if isinstance(request.audio, Path) else None
    if len(entries) == 1:
        if audio:
            _check_single_track(names[0], audio, request)
        return entries[0][1]
    if audio:
        indices = _find_matching_indices(names, audio, request)
    else:
        label_path = _parse_path(request.path or "")
        indices = [index for index, name in enumerate(names) if _has_same_stem(_parse_path(name), label_path)]
    if len(indices) != 1:
        listing = ", ".join([*names[:3], "..."] if len(names) > 3 else names)
        cause = f"none of which is {audio}" if audio and not indices else "so give the audio file of one of them"
        raise ContentError(f"holds {len(entries)} tracks ({listing}), {cause}")
    return entries[indices[0]][1]
