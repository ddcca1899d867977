"""Stores each track's entry in a collection, such as library.csv, so that the collection can grow and survive a kill.

An entry's file is named by the hash of the track's absolute path, and holds only the path relative to the output
directory. An entry that `convert` wrote is a correction, and may be the only copy of it.
"""

import functools
import glob
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..utils.files import write_text
from .entry_locations import parse_locations, replace_location
from .manifest import REPRODUCIBLE_COMMAND, OutputSource
from .records import (
    RECORDS_DIRECTORY,
    FileRecord,
    OutputRecord,
    get_record_path,
    hash_name,
    load_record,
    read_json,
    read_stat_signature,
    save_record,
)

_FORMAT = 2


@dataclass(frozen=True)
class Entry:
    """A stored entry.

    Attributes:
        path: The entry's file.
        track_path: The track's absolute path when the entry was last written.
        text: The track's part of the collection, with an empty location.
    """

    path: Path
    track_path: str
    text: str

    @functools.cached_property
    def record(self) -> OutputRecord | None:
        """The entry's output record, or None if it is lost."""
        return load_record(self.path)

    @property
    def is_correction(self) -> bool:
        return self.record is not None and self.record.command != REPRODUCIBLE_COMMAND

    @functools.cached_property
    def has_track(self) -> bool:
        """Whether `track_path` is the path for which the entry was written, and still exists."""
        return _build_entry_name(self.track_path) == self.path.name and os.path.exists(self.track_path)


class EntryStore:
    """The entries of the collection file `collection_path`, whose format is `collection_format`."""

    def __init__(self, collection_path: Path, collection_format: str) -> None:
        self.collection_path = collection_path
        self.collection_format = collection_format
        self.directory = collection_path.parent / RECORDS_DIRECTORY / collection_format
        self._base_directory = os.path.realpath(collection_path.parent)

    def get_entry_path(self, track_path: str | Path) -> Path:
        return self.directory / _build_entry_name(track_path)

    def serialize_entry(self, track_path: str | Path, text: str) -> str:
        """Return the contents of an entry's file."""
        try:
            relative_path = os.path.relpath(track_path, self._base_directory)
        except ValueError:  # on another Windows drive, so only the collection file locates the track
            relative_path = os.path.basename(track_path)
        text = replace_location(self.collection_format, text, None)
        return json.dumps({"format": _FORMAT, "track": relative_path, "text": text})

    def _read_listed_tracks(self) -> dict[str, str]:
        """Return the track paths in the collection file, by the names of their entries."""
        try:
            collection_text = self.collection_path.read_bytes().decode(errors="replace")
            return {_build_entry_name(path): path for path in parse_locations(self.collection_format, collection_text)}
        except OSError, ValueError:
            return {}

    def _save_entry(self, entry: Entry, record: OutputRecord | None) -> None:
        """Write an existing entry again, with `record` updated so that the entry does not count as edited."""
        contents = self.serialize_entry(entry.track_path, entry.text)
        if record:
            files = {"": FileRecord(hashlib.sha256(contents.encode()).hexdigest(), None)}
            previous_hashes = {name: file.sha256 for name, file in record.files.items()}
            save_record(entry.path, replace(record, files=files, replaced_hashes=previous_hashes))
        write_text(entry.path, contents)

    def load_entries(self, skipped_names: Container[str] = ()) -> list[Entry]:
        """Return the entries. Rewrite those of format 1, and those whose relative path is no longer valid."""
        entries = []
        listed_tracks = None
        for name in sorted(glob.iglob("*.entry", root_dir=self.directory)):
            if name in skipped_names:
                continue
            try:
                document = read_json(os.path.join(self.directory, name))
                is_outdated = isinstance(document, list)  # format 1, with the absolute path
                stored_path, text = document if is_outdated else (document["track"], document["text"])
            except FileNotFoundError, ValueError, KeyError, TypeError:
                continue
            path = self.directory / name
            track_path = os.path.normpath(os.path.join(self._base_directory, stored_path))
            if _build_entry_name(track_path) != name and not _has_recorded_size(track_path, load_record(path)):
                # The output directory has moved without the track.
                if listed_tracks is None:
                    listed_tracks = self._read_listed_tracks()
                if name in listed_tracks and os.path.exists(listed_tracks[name]):
                    track_path = listed_tracks[name]
                    is_outdated = True
            entry = Entry(path, track_path, text)
            if is_outdated:
                self._save_entry(entry, load_record(path))
            entries.append(entry)
        return entries

    def relocate_entries(self, sources: Sequence[OutputSource], current_paths: Iterable[Path] = ()) -> bool:
        """Assign the entries of moved or renamed tracks to the tracks' new paths, which are matched by hash.

        A correction replaces an analysis, but never another correction.

        Args:
            sources: The tracks of this run.
            current_paths: The entries that are known to be current analyses of `sources`. They do not move.

        Returns:
            Whether any entry was moved.
        """
        sources_by_path = {source.path: source for source in sources if source.path}
        entries = self.load_entries({os.path.basename(path) for path in current_paths})
        displaced_entries = [entry for entry in entries if _is_displaced(entry, sources_by_path)]
        displaced_entries += _find_aliased_corrections(entries, sources_by_path)
        for entry in displaced_entries:  # a track that moved with the output directory need not be in this run
            if not entry.has_track and entry.track_path not in sources_by_path:
                sources_by_path[entry.track_path] = OutputSource(entry.track_path)
        moves = _match_entries(displaced_entries, sources_by_path.values())
        if not moves:
            return False

        # A cancelled move leaves its entry at the old path, which can block another move.
        entries_by_name = {entry.path.name: entry for entry in [*self.load_entries(), *entries]}
        while blocked_names := [name for name in moves if _is_blocked(name, moves, entries_by_name)]:
            for name in blocked_names:
                del moves[name]

        target_paths = set()
        for name, source in moves.items():
            entry = entries_by_name[name]
            assert entry.record and source.path
            target_path = self.get_entry_path(source.path)
            self._save_entry(
                Entry(target_path, source.path, entry.text), replace(entry.record, source=source.to_record())
            )
            target_paths.add(target_path)
        for old_path in {self.directory / name for name in moves} - target_paths:
            old_path.unlink(missing_ok=True)
            get_record_path(old_path).unlink(missing_ok=True)
        return bool(moves)


def _build_entry_name(track_path: str | Path) -> str:
    return f"{hash_name(os.path.abspath(track_path))}.entry"


def _has_recorded_size(track_path: str, record: OutputRecord | None) -> bool:
    signature = read_stat_signature(track_path)
    recorded_signature = record.source.stat_signature if record else None
    return signature is not None and recorded_signature is not None and signature[0] == recorded_signature[0]


def _is_displaced(entry: Entry, sources_by_path: dict[str, OutputSource]) -> bool:
    """Return whether the entry's track may now have another path."""
    if entry.record is None:
        return False
    if not entry.has_track:
        return True
    if not entry.is_correction:
        return False  # if another file has taken the path, its analysis replaces the entry
    source = sources_by_path.get(entry.track_path) or OutputSource(entry.track_path)
    return not (source.has_same_stat(entry.record.source) or source.has_same_hash(entry.record.source))


def _find_aliased_corrections(entries: Sequence[Entry], sources_by_path: dict[str, OutputSource]) -> list[Entry]:
    """Return the corrections of tracks that this run names by another path, through a symbolic link."""
    corrections = [
        entry
        for entry in entries
        if entry.is_correction and entry.track_path not in sources_by_path and entry.has_track
    ]
    real_paths = {os.path.realpath(path) for path in sources_by_path} if corrections else set()
    return [entry for entry in corrections if os.path.realpath(entry.track_path) in real_paths]


def _match_entries(entries: Sequence[Entry], sources: Iterable[OutputSource]) -> dict[str, OutputSource]:
    """Return, by entry name, the source with the contents that the entry records. Each source is used once.

    Only sources of a recorded size are hashed. Corrections are matched first. Among copies, the order of preference is
    the entry's current path, then the recorded file name.
    """
    sources_by_size = defaultdict(list)
    for source in sources:
        if source.stat_signature:
            sources_by_size[source.stat_signature[0]].append(source)
    matches = {}
    for entry in sorted(entries, key=lambda entry: not entry.is_correction):
        assert entry.record
        recorded = entry.record.source
        if recorded.stat_signature is None:
            continue
        candidates = sources_by_size[recorded.stat_signature[0]]
        candidates.sort(
            key=lambda source: (source.path != entry.track_path, os.path.basename(source.path or "") != recorded.name)
        )
        for source in candidates:
            with suppress(OSError):  # an unreadable track is reported by its analysis
                if source.has_same_hash(recorded):
                    matches[entry.path.name] = source
                    candidates.remove(source)
                    break
    return matches


def _is_blocked(name: str, moves: dict[str, OutputSource], entries_by_name: dict[str, Entry]) -> bool:
    """Return whether the move of the entry `name` would replace an entry that stays and has precedence."""
    target_name = _build_entry_name(moves[name].path or "")
    if target_name not in entries_by_name or target_name in moves:
        return False
    return entries_by_name[target_name].is_correction or not entries_by_name[name].is_correction
