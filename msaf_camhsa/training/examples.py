"""Training examples, and the files that cache them between rendering and the training loop."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import safetensors

from ..features.extraction import InputFeatures
from ..structure import Segment, Structure
from ..utils.array_files import write_arrays


@dataclass(frozen=True)
class Example:
    """A track's input features and reference annotation. The optional feature "voice" is 1 in vocal frames.

    `cache_key` identifies the file contents that the features were computed from. It is None if there were no files.
    """

    name: str
    collection: str
    features: InputFeatures
    reference: Structure
    cache_key: str | None = None


def add_vocal_activity(features: InputFeatures, vocal_intervals: np.ndarray) -> InputFeatures:
    """Add the feature "voice", given N × 2 sorted start and end times in seconds."""
    times = features.origin + np.arange(features.n_frames) * features.frame_seconds
    is_vocal = np.searchsorted(vocal_intervals.ravel(), times) % 2 == 1
    return replace(features, arrays=features.arrays | {"voice": is_vocal[:, None].astype(np.float16)})


def build_example_path(directory: Path, collection: str, name: str, cache_key: str) -> Path:
    """Return the path from which `load_example` recovers `collection`, `name` and `cache_key`."""
    return directory / collection / f"{name}.{cache_key}.safetensors"


def save_example(path: Path, features: InputFeatures, reference: Structure) -> None:
    """Write the feature arrays as tensors, and everything else as JSON metadata."""
    metadata = {
        "features": {name: value for name, value in vars(features).items() if name != "arrays"},
        "levels": [[asdict(segment) for segment in level] for level in reference.levels.values()],
        "beats": reference.beats,
        "downbeats": reference.downbeats,
    }
    write_arrays(path, features.arrays, "example", metadata)


def load_example(path: Path, excluded_features: Collection[str] = ()) -> Example:
    """Read the file at a path from `build_example_path`, except for the arrays named in `excluded_features`."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = json.loads(file.metadata()["example"])
        names = sorted(set(file.keys()) - set(excluded_features))
        features = InputFeatures({name: file.get_tensor(name) for name in names}, **metadata["features"])
    sections, phrases = (tuple(Segment(**fields) for fields in level) for level in metadata["levels"])
    reference = Structure(
        features.duration, sections, phrases, beats=tuple(metadata["beats"]), downbeats=tuple(metadata["downbeats"])
    )
    name, cache_key = path.stem.rsplit(".", 1)
    return Example(name, path.parent.name, features, reference, cache_key)
