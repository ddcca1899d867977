"""Model files: safetensors, with the format version and the configuration as metadata."""

import functools
import hashlib
import importlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..utils.array_files import parse_arrays, write_arrays
from ..utils.files import PathLike, check_file
from .config import DetectorConfig, NetworkConfig
from .migration import migrate_from_format_1, migrate_from_format_5

FORMAT_VERSION = 6
PRETRAINED_NAMES = ("camhsa", "spectnt", "detector", "functions", "key", "ivector")


def get_pretrained_path(name: str) -> Path:
    """Return the path of a model that is installed with the package."""
    directory = importlib.import_module("msaf_camhsa.weights").__path__[0]  # importlib.resources is slow to import
    return Path(directory, f"{name}.safetensors")


@dataclass(frozen=True)
class ModelFile:
    """A parsed model file. Two compare equal when their contents do, whatever their paths."""

    path: Path = field(compare=False)
    digest: str
    kind: str = field(compare=False)
    settings: dict[str, Any] = field(compare=False)
    arrays: dict[str, np.ndarray] = field(compare=False)


def write_model(path: PathLike, kind: str, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write a model file of any kind in the current format."""
    write_arrays(path, arrays, "msaf_camhsa", {"kind": kind, "format": FORMAT_VERSION, "settings": settings})


@functools.lru_cache(maxsize=8)
def _parse_model(path: Path, data: bytes) -> ModelFile:
    try:
        arrays, description = parse_arrays(data, "msaf_camhsa")
    except ValueError as error:
        raise InputError(f"{path}: is damaged or is not an msaf-camhsa model file") from error
    kind = description["kind"]
    version = description["format"]
    settings = description["settings"]
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: has format {version}, which needs a newer msaf-camhsa")
    if kind in ("network", "detector") and version < FORMAT_VERSION:
        if version not in (1, 5):
            raise InputError(f"{path}: has format {version}, which was never released")
        if version == 1:
            settings, arrays = migrate_from_format_1(settings, arrays)
        settings, arrays = migrate_from_format_5(settings, arrays)
    return ModelFile(path, hashlib.sha256(data).hexdigest(), kind, settings, arrays)


def resolve_model_path(source: PathLike) -> Path:
    """Return the path of a model file, given its path or the name of a pretrained model."""
    if source in PRETRAINED_NAMES:
        return get_pretrained_path(str(source))
    return Path(source).expanduser()


def read_model(source: PathLike, *kinds: str) -> ModelFile:
    """Read a model file of one of `kinds`, by its path or pretrained name, and migrate it to the current format."""
    path = resolve_model_path(source)
    check_file(path)
    model_file = _parse_model(path, path.read_bytes())
    if model_file.kind not in kinds:
        raise InputError(f"{path}: holds a model of the kind {model_file.kind!r}, not {kinds[0]!r}")
    return model_file


def write_checkpoint(
    path: PathLike, config: NetworkConfig | DetectorConfig, postprocess: Any, weights: Mapping[str, np.ndarray]
) -> None:
    """Write a network's weights in half precision, with its configuration and its post-processing dataclass."""
    kind = "network" if isinstance(config, NetworkConfig) else "detector"
    settings = asdict(config) | {"postprocess": asdict(postprocess)}
    write_model(path, kind, settings, {name: array.astype(np.float16) for name, array in weights.items()})


def build_config[Config](config_class: type[Config], settings: Mapping[str, Any]) -> Config:
    """Build a configuration dataclass from stored JSON values. Settings that it has no field for are left out."""
    names = settings.keys() & {config_field.name for config_field in fields(config_class)}  # type: ignore[arg-type]
    return config_class(
        **{name: tuple(settings[name]) if isinstance(settings[name], list) else settings[name] for name in names}
    )


def load_network_config(checkpoint: ModelFile) -> NetworkConfig:
    return build_config(NetworkConfig, checkpoint.settings)


def load_detector_config(checkpoint: ModelFile) -> DetectorConfig:
    return build_config(DetectorConfig, checkpoint.settings)
