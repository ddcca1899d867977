"""Cache keys of rendered examples, from the contents of the files that they are made from."""

import functools
from dataclasses import replace
from pathlib import Path

from ..annotations.corpus import CorpusTrack, read_tracks
from ..utils.hashing import build_cache_key, hash_file
from .synthesis.collections import RenderSource
from .synthesis.sounds import Sounds

CACHE_VERSION = 3  # increment it when synthesis or feature extraction changes its output
_VOCAL_TABLES = ("activity", "lines")  # the labels of the corpus's real singers
_TRACK_FILE_SUFFIXES = {"midi": ".mid", "chroma": ".npy", "sections": ".tsv", "phrases": ".tsv", "beats": ".tsv"}


def find_recorded_track(source: RenderSource) -> CorpusTrack | None:
    """Return the Billboard recording that `source` was transcribed from, if it is a lead sheet."""
    track = source.origin
    if not isinstance(track, CorpusTrack) or source.collection != "billboard_leadsheets":
        return None
    return replace(track, directory=track.directory.with_name("billboard"), id=track.id.removeprefix("bb"))


class SourceHasher:
    """Hashes what the sources of one split are rendered from. It reads each file once, so use it for one plan only."""

    def __init__(self, corpus: Path, sounds: Sounds, split: str) -> None:
        self.corpus = corpus
        self.sounds = sounds
        self.split = split
        self.file_hashes: dict[Path, str | None] = {}

    def _hash_optional_file(self, path: Path) -> str | None:
        if path not in self.file_hashes:
            self.file_hashes[path] = hash_file(path) if path.is_file() else None
        return self.file_hashes[path]

    def _hash_track(self, track: CorpusTrack) -> str:
        paths = [track.directory / name / f"{track.id}{suffix}" for name, suffix in _TRACK_FILE_SUFFIXES.items()]
        return build_cache_key(track.duration, [self._hash_optional_file(path) for path in paths])

    @functools.cached_property
    def _sounds_hash(self) -> str:
        """The hash of the soundfonts, and of the utterances that singing is synthesised from."""
        groups = [self.sounds.get_soundfonts(self.split), *self.sounds.list_speakers(self.split)]
        return build_cache_key([[self._hash_optional_file(path) for path in paths] for paths in groups])

    @functools.cached_property
    def _forms_hash(self) -> str:
        """The hash of the Billboard tracks, whose forms the collections of loops are arranged in."""
        return build_cache_key([self._hash_track(track) for track in read_tracks(self.corpus, "billboard", self.split)])

    @functools.cached_property
    def _clips_hash(self) -> str:
        """The hash of the recordings that non-music is assembled from."""
        paths = [
            path for category in ("crowds", "ambience", "exclamations") for path in self.sounds.list_clips(category)
        ]
        return build_cache_key([self._hash_optional_file(path) for path in paths])

    def hash_source(self, source: RenderSource) -> str:
        """Return a hash that changes with the contents of any input file of `source`, and not with its location."""
        hashes: list[str | None] = []
        if isinstance(source.origin, CorpusTrack):
            hashes.append(self._hash_track(source.origin))
        elif source.origin is not None:
            table_paths = [source.origin.parents[1] / name / f"{source.origin.stem}.tsv" for name in _VOCAL_TABLES]
            hashes += [self._hash_optional_file(path) for path in (source.origin, *table_paths)]
        if recorded_track := find_recorded_track(source):
            hashes.append(self._hash_track(recorded_track))
        if source.collection in ("non_music", "crowd_noise"):
            hashes.append(self._clips_hash)
        if source.collection.endswith("_loops"):
            hashes.append(self._forms_hash)
        return build_cache_key(CACHE_VERSION, self.split, source.collection, source.name, self._sounds_hash, hashes)
