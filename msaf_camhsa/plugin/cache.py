"""Stores the plugin's features as entries in MSAF's features file, beside those of the built-in features.

The plugin's entries keep their native frame rate, since on MSAF's frames they take longer to write than to compute.
Each entry records under "made_from" the hashes of the audio and of the annotated beats that it was computed from.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msaf
import numpy as np
from msaf.input_output import FileStruct

from ..audio.source import Audio
from ..export.manifest import get_package_version
from ..features.frames import Frames
from ..inference.algorithms import ALGORITHMS
from ..inference.serialization import decode_result, encode_result
from ..inference.track_cache import TrackCache
from ..model.predictions import Predictions
from ..settings import Settings
from ..structure import Structure
from ..utils.directories import lock_directory
from ..utils.files import write_atomically
from ..utils.hashing import build_cache_key, hash_file
from .file_structs import has_audio

Document = dict[str, Any]
# The values of the entry "globals" that all built-in features in one file have in common.
_GRID_PARAMETERS = ("sample_rate", "hop_length", "frames_per_beat")


def _load_document(path: Path) -> Document:
    """Return the contents of a features file, or an empty document if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _is_plugin_entry(entry: object) -> bool:
    return isinstance(entry, dict) and "result" in entry


class MsafTrackCache(TrackCache):
    """One track's results during one run. They are also stored in `file_struct.features_file`, unless that is None."""

    def __init__(self, file_struct: FileStruct) -> None:
        samples = getattr(file_struct, "audio", None)  # only an `AudioStruct` has samples
        super().__init__(Audio(file_struct.audio_file) if samples is None else Audio(samples, file_struct.sr))
        self.file_struct = file_struct
        self._structures: dict[tuple[str, str], Structure] = {}
        self._features: dict[tuple[str, str], Frames] = {}

    def __deepcopy__(self, memo: object) -> Self:
        """Share the results between copies. MSAF deep-copies a `Features` object to label a hierarchy."""
        return self

    @functools.cached_property
    def audio_hash(self) -> str | None:
        """The SHA-256 of the audio file, or None if there is no such file."""
        return hash_file(self.file_struct.audio_file) if os.path.isfile(self.file_struct.audio_file) else None

    @functools.cached_property
    def beats_hash(self) -> str | None:
        """The SHA-256 of the reference if it has beats, on which MSAF also caches features, or None."""
        path = Path(self.file_struct.ref_file)
        content = path.read_bytes() if path.suffix.lower() == ".jams" and path.is_file() else b""
        return hashlib.sha256(content).hexdigest() if re.search(rb'"namespace":\s*"beat', content) else None

    @property
    def _source_hashes(self) -> list[str | None]:
        return [self.audio_hash, self.beats_hash]

    def _is_current(self, entry: Document, document: Document, path: Path) -> bool:
        """Return whether an entry of the file at `path` belongs to the track's present audio and beats."""
        if self.audio_hash is None:
            return True
        if entry.get("made_from") is not None:
            return entry["made_from"] == self._source_hashes
        # MSAF wrote this entry without the plugin. A published dataset has such entries beside empty audio files.
        audio_stat = os.stat(self.file_struct.audio_file)
        if audio_stat.st_size == 0:
            return True
        # From 0.3.0, MSAF records the size of the audio.
        return (
            "made_from" not in entry
            and document.get("globals", {}).get("audio_size") == audio_stat.st_size
            and audio_stat.st_mtime_ns <= path.stat().st_mtime_ns
        )

    def _list_features_files(self) -> list[Path]:
        """List the writable features file, then the one that a read-only dataset of MSAF 0.1.80 may contain."""
        if self.file_struct.features_file is None:
            return []
        paths = [Path(self.file_struct.features_file)]
        if directory_name := getattr(msaf.config.dataset, "features_dir", None):
            paths.append(Path(self.file_struct.ds_path, directory_name, paths[0].name))
        return list(dict.fromkeys(paths))

    def find_entry(self, key: str) -> tuple[Path, Document]:
        """Return the path of the file that has a current entry for `key`, and that entry, or raise `KeyError`."""
        for path in self._list_features_files():
            document = _load_document(path)
            entry = document.get(key)
            if isinstance(entry, dict) and self._is_current(entry, document, path):
                return path, entry
        raise KeyError(key)

    def _load_reusable_entries(self, path: Path, new_globals: Document | None) -> Document:
        """Return the entries at `path` that stay valid. `new_globals` comes with a new built-in feature."""
        document = _load_document(path)
        entries = [entry for entry in document.values() if isinstance(entry, dict)]
        if any(entry.get("made_from") not in (None, self._source_hashes) for entry in entries):
            return {}
        # Rewriting the file changes its modification time, so the verdict on MSAF's entries is recorded now.
        for entry in entries:
            entry["made_from"] = self._source_hashes if self._is_current(entry, document, path) else None
        old_globals = document.get("globals", {})
        keeps_builtin_entries = new_globals is None or (
            old_globals.get("made_from") is not None
            and all(old_globals.get(name) == new_globals.get(name) for name in _GRID_PARAMETERS)
        )
        version = get_package_version()
        return {
            key: entry
            for key, entry in document.items()
            if (entry.get("version") == version if _is_plugin_entry(entry) else keeps_builtin_entries)
        }

    def store_entries(self, entries: Document, duration: float) -> None:
        """Add entries to the features file, under a lock and atomically. A failed write is only logged."""
        path = Path(self.file_struct.features_file)
        sources = {"made_from": self._source_hashes}
        # MSAF 0.1.80 reads the duration from "globals" when it saves an estimation.
        default_entries = {"globals": {"dur": duration} | sources}
        new_entries = {key: entry | sources if isinstance(entry, dict) else entry for key, entry in entries.items()}
        try:
            with lock_directory(path), write_atomically(path) as temp_path:
                old_entries = self._load_reusable_entries(path, entries.get("globals"))
                temp_path.write_text(json.dumps(default_entries | old_entries | new_entries))
        except OSError as error:
            logging.warning("Couldn't save the features: %s", error)

    def get_or_compute[Result: (Predictions, Frames)](
        self, name: str, cache_key: str, result_type: type[Result], compute: Callable[[], Result]
    ) -> Result:
        def load_or_compute() -> Result:
            version = get_package_version()
            key = f"camhsa_{name}_{build_cache_key(version, cache_key)}"
            with contextlib.suppress(KeyError, ValueError):  # the entry is missing, damaged or has other fields
                _, entry = self.find_entry(key)
                return decode_result(entry["result"], vars(sys.modules[result_type.__module__]))
            result = compute()
            self.store_entries({key: {"version": version, "result": encode_result(result)}}, result.duration)
            return result

        has_file = self.file_struct.features_file is not None
        return super().get_or_compute(name, cache_key, result_type, load_or_compute if has_file else compute)

    def get_duration(self) -> float:
        if not has_audio(self.file_struct):
            with contextlib.suppress(KeyError):
                return self.find_entry("globals")[1]["dur"]
        return super().get_duration()

    def get_feature(self, name: str, settings: Settings) -> Frames:
        """Return a feature, computed once per run although both `Features` and `Segmenter` request it."""
        key = (name, repr(settings))
        if key not in self._features:
            self._features[key] = super().get_feature(name, settings)
        return self._features[key]

    def get_structure(self, algorithm_id: str, settings: Settings) -> Structure:
        """Return an algorithm's result, computed once per run."""
        key = (algorithm_id, repr(settings))
        if key not in self._structures:
            self._structures[key] = ALGORITHMS[algorithm_id].segment(self, settings)
        return self._structures[key]

    def compute_msaf_feature(self, name: str) -> Frames:
        """Compute any registered feature frame-synchronously, since the QM Segmenter needs evenly spaced frames."""
        if name not in msaf.features_registry:
            return super().compute_msaf_feature(name)
        features = msaf.base.Features.select_features(name, self.file_struct, False, True)
        return Frames(np.asarray(features.features, np.float32), features.frame_times, features.dur)


def get_track_cache(features: Any, file_struct: FileStruct | None = None) -> MsafTrackCache:
    """Return the cache of a run. MSAF passes one `Features` object through each run, so that object holds it.

    `file_struct` is used if `features` has none.
    """
    if not hasattr(features, "_track_cache"):
        features._track_cache = MsafTrackCache(getattr(features, "file_struct", file_struct))
    return features._track_cache


def share_track_cache(source: Any, target: Any) -> None:
    """Make the `Features` object `target` use the cache of `source`."""
    target._track_cache = get_track_cache(source)
