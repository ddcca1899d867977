"""The estimations files: each run is matched exactly, records its sources, and cannot damage another."""

import contextlib
import functools
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jams
import numpy as np
from msaf.exceptions import NoEstimationsError
from msaf.input_output import FileStruct

from ....errors import InputError, MissingFileError
from ....inference.algorithms import ALGORITHMS
from ....structure import format_label
from ....utils.directories import lock_directory
from ....utils.files import PathLike, write_atomically
from ....utils.hashing import hash_input_file
from ...cache import MsafTrackCache, get_track_cache
from ...configuration import (
    NEUTRAL_FEATURES,
    PLUGIN_DEFAULTS,
    Config,
    is_builtin_algorithm,
    list_model_files,
    to_json_config,
)
from ...file_structs import has_audio, replace_attributes
from ...host import V0_1, V0_3, V1_0
from ..registry import patch

_IGNORED_KEYS = ("timestamp", "audio_sha256", "model_sha256", "features", "camhsa_device", "spectnt_device")


class MissingEstimationsError(MissingFileError, NoEstimationsError):
    """An estimations file cannot be read. Callers can catch it as `NoEstimationsError` or as `OSError`."""


def _build_run_key(sandbox: Mapping[str, Any]) -> Config:
    """Return the parameters that identify a run.

    A setting of the plugin counts only if it differs from its default, so that a new setting orphans no estimation.
    """
    key = to_json_config({name: value for name, value in sandbox.items() if name not in _IGNORED_KEYS})
    boundaries_id = key.get("boundaries_id")
    if boundaries_id in ALGORITHMS and key.get("labels_id") == boundaries_id:  # it labels its segments either way
        key["labels_id"] = None
    reads_features = is_builtin_algorithm(boundaries_id) or is_builtin_algorithm(key.get("labels_id"))
    if not reads_features and key.get("feature") in NEUTRAL_FEATURES:  # MSAF's default differs between versions
        key["feature"] = None
    return {name: value for name, value in key.items() if value not in (None, PLUGIN_DEFAULTS.get(name))}


def _find_estimation_indices(sandboxes: Sequence[Mapping[str, Any]], parameters: Mapping[str, Any]) -> list[int]:
    expected_key = _build_run_key(parameters)
    return [index for index, sandbox in enumerate(sandboxes) if _build_run_key(sandbox) == expected_key]


@patch("input_output", "find_estimation", V0_1, V0_3, V1_0)
def find_exact_estimation(
    original: Callable, jam: jams.JAMS, boundaries_id: str, labels_id: str | None, params: Config
) -> jams.Annotation | None:
    """Compare values instead of matching them as patterns. Parameters may be omitted if only one run matches."""
    parameters = {**params, "boundaries_id": boundaries_id, "labels_id": labels_id}
    sandboxes = [dict(annotation.sandbox.__json__) for annotation in jam.annotations]
    indices = _find_estimation_indices(sandboxes, parameters)
    if not indices:
        partial_sandboxes = [{name: sandbox.get(name) for name in parameters} for sandbox in sandboxes]
        indices = _find_estimation_indices(partial_sandboxes, parameters)
        if len(indices) != 1:
            return None
    # MSAF still checks the namespace of the selected annotation.
    selection = jams.JAMS()
    selection.annotations.append(jam.annotations[indices[0]])
    stored_labels_id = sandboxes[indices[0]].get("labels_id")
    labels_pattern = stored_labels_id and re.escape(stored_labels_id)
    return original(selection, re.escape(boundaries_id), labels_pattern, {"hier": params["hier"]})


@patch("input_output", "jams.load", V0_1, V0_3, V1_0)
def load_without_validation(original: Callable, path: PathLike, **options: Any) -> jams.JAMS:
    """Accept a `Path`, and skip validation by default, so that one invalid annotation does not hide the others."""
    return original(str(path), **{"validate": False} | options)


@patch("input_output", "read_estimations", V0_1, V0_3, V1_0)
def name_unreadable_estimations(original: Callable, est_file: PathLike, *ids: Any, **params: Any) -> tuple[Any, Any]:
    """Raise an error with the path for a missing or damaged file, and default `hier` to False."""
    try:
        return original(est_file, *ids, **{"hier": False} | params)
    except (FileNotFoundError, json.JSONDecodeError) as error:
        raise MissingEstimationsError(f"{est_file}: is missing or damaged; run msaf.process first") from error


@patch("input_output", "chr", V0_1, V0_3, V1_0)
def format_label_past_z(original: Callable, code: int) -> str:
    """Continue with AA after Z. MSAF's 33rd label is "a", which mir_eval merges with "A"."""
    return original(code) if code <= ord("Z") else format_label(code - ord("A"))


@functools.lru_cache(maxsize=8)
def _hash_model(path: str, mtime_ns: int, ctime_ns: int) -> str:
    """Return the file's SHA-256. The two timestamps are part of the cache key."""
    return hash_input_file(path)


def hash_models(boundaries_id: str, labels_id: str | None, config: Config) -> list[str]:
    """Return the sorted SHA-256 of each model file that a run reads, or no hash if one of them cannot be read."""
    with contextlib.suppress(InputError, OSError):
        stats = {str(path): os.stat(path) for path in list_model_files(boundaries_id, labels_id, config)}
        return sorted(_hash_model(path, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items())
    return []


def _load_estimations(path: Path) -> dict[str, Any]:
    """Return the JAMS document at `path`. A damaged file is renamed, and then counts as missing."""
    try:
        document = json.loads(path.read_bytes())
        return document | {"annotations": list(document["annotations"])}
    except FileNotFoundError:
        pass
    except ValueError, KeyError, TypeError:
        backup_path = path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
        logging.warning("%s was damaged; it is kept as %s", path, backup_path.name)
    return {"annotations": []}


def _merge_estimation(path: Path, new_document: dict[str, Any], duration: float) -> None:
    """Add the one annotation of `new_document` to the file, replacing any of the same run."""
    (new_annotation,) = new_document["annotations"]
    with lock_directory(path), write_atomically(path) as temp_path:
        document = new_document | _load_estimations(path)
        sandboxes = [annotation.get("sandbox") or {} for annotation in document["annotations"]]
        for index in reversed(_find_estimation_indices(sandboxes, new_annotation["sandbox"])):
            del document["annotations"][index]
        document["annotations"].append(new_annotation)
        document["file_metadata"] |= {"duration": duration}
        temp_path.write_text(json.dumps(document, indent=2))


@patch("input_output", "save_estimations", V0_1, V0_3, V1_0)
def merge_estimation_atomically(
    original: Callable,
    file_struct: FileStruct,
    times: Any,
    labels: Any,
    boundaries_id: str,
    labels_id: str | None,
    **params: Any,
) -> None:
    """Let MSAF write a temporary file, with the result's duration and sources, then merge it into the track's file."""
    features = params.pop("features", None)
    params = {"hier": False} | to_json_config(params)
    if has_audio(file_struct):
        track_cache = get_track_cache(features, file_struct) if features else MsafTrackCache(file_struct)
        params["audio_sha256"] = track_cache.audio_hash
    if model_hashes := hash_models(boundaries_id, labels_id, params):
        params["model_sha256"] = model_hashes
    is_hierarchy = np.ndim(times[0]) > 0
    times = list(times) if is_hierarchy else np.array(times)  # MSAF tells the two apart by this type
    duration = float(times[0][-1] if is_hierarchy else times[-1])
    with tempfile.TemporaryDirectory() as temp_directory:
        est_file = Path(temp_directory, "estimation.jams")
        # MSAF reads the duration from the features file.
        features_file = Path(temp_directory, "features.json")
        features_file.write_text(json.dumps({"globals": {"dur": duration}}))
        temp_struct = replace_attributes(file_struct, est_file=str(est_file), features_file=str(features_file))
        original(temp_struct, times, labels, boundaries_id, labels_id, **params)
        _merge_estimation(Path(file_struct.est_file), json.loads(est_file.read_bytes()), duration)


@patch("run", "io.save_estimations", V0_1, V0_3, V1_0)
def log_save_error(original: Callable, file_struct: FileStruct, *arguments: Any, **params: Any) -> None:
    """Log a failed write, so that `msaf.process` still returns the result."""
    try:
        original(file_struct, *arguments, **params)
    except OSError as error:
        logging.error("%s: the estimation is returned but not saved: %s", file_struct.audio_file, error)
