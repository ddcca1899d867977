"""The cache of the built-in features: tied to the audio's hash, and safe under concurrent writes."""

import copy
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from msaf.base import Features
from msaf.exceptions import FeaturesNotFound

from ...cache import get_track_cache
from ...file_structs import replace_attributes
from ...host import V0_1, V0_3, V1_0
from ..registry import patch


def _redirect_features(features: Features, path: Path) -> Features:
    """Return a shallow copy of `features` whose features file is `path`."""
    result = copy.copy(features)
    result.file_struct = replace_attributes(features.file_struct, features_file=str(path))
    return result


@patch("base", "Features.read_features", V0_1, V0_3, V1_0)
def read_current_features(original: Callable, self: Features, tol: float = 1e-3) -> None:
    """Report an entry as missing if it is damaged or was computed from other audio or other annotated beats."""
    try:
        path, _ = get_track_cache(self).find_entry(self.get_id())
    except KeyError:
        if not Path(self.file_struct.features_file or "").is_file():
            return original(self, tol)  # raises MSAF's error for a missing file
        raise FeaturesNotFound(f"{self.file_struct.audio_file}: has no cached {self.get_id()}") from None
    reader = _redirect_features(self, path)
    original(reader, tol)
    vars(self).update(vars(reader), file_struct=self.file_struct)


@patch("base", "Features.write_features", V0_1, V0_3, V1_0)
def merge_features_atomically(original: Callable, self: Features) -> None:
    """Let MSAF write a temporary file, then merge its entries into the track's file."""
    with tempfile.TemporaryDirectory() as temp_directory:
        # MSAF tries to read the file first. The unique name ensures that no directory has such a file.
        temp_path = Path(temp_directory, Path(temp_directory).name)
        writer = _redirect_features(self, temp_path)
        vars(writer).pop("_track_cache", None)
        original(writer)
        get_track_cache(self).store_entries(json.loads(temp_path.read_bytes()), self.dur)
