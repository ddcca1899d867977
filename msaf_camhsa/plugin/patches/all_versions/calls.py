"""`msaf.process` and `msaf.eval.process`: their arguments, and what they plot, sonify and save."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msaf
import numpy as np
import pandas as pd
from msaf.exceptions import NoAudioFileError
from msaf.input_output import FileStruct

from ....annotations.references import read_reference
from ....errors import MissingFileError
from ....inference.algorithms import ALGORITHMS
from ....structure import Structure, get_boundaries
from ....utils.files import check_is_not_input, write_atomically
from ....utils.hashing import build_cache_key
from ....utils.text import escape_csv_cell
from ...configuration import (
    OPTIONAL_ARGUMENTS,
    REQUIRED_ARGUMENTS,
    Config,
    build_default_config,
    complete_config,
    get_algorithm_settings,
    get_feature_settings,
    to_json_config,
)
from ...host import V0_1, V0_3, V1_0
from ...levels import to_levels
from ..registry import patch
from .audio import is_wav_path

_MIN_SECTION_COUNT = 4  # a built-in level with fewer has at most one segment, between a very short one at each end


class MissingAudioError(MissingFileError, NoAudioFileError):
    """`in_path` does not exist. Callers can catch it as this package's error or as MSAF's."""


@patch("input_output", "get_configuration", V0_1, V0_3, V1_0)
def add_plugin_defaults(
    original: Callable,
    feature: str,
    annot_beats: bool,
    framesync: bool,
    boundaries_id: str,
    labels_id: str | None,
    *arguments: Any,
    **options: Any,
) -> Config:
    """Add the settings of the plugin's features, and let two of its algorithms share a key, which MSAF refuses."""
    builtin_labels_id = None if labels_id in ALGORITHMS else labels_id
    config = original(feature, annot_beats, framesync, boundaries_id, builtin_labels_id, *arguments, **options)
    return build_default_config(get_feature_settings(feature) | get_algorithm_settings(labels_id)) | config


def _resolve_arguments(function: Callable, *arguments: Any, **options: Any) -> dict[str, Any]:
    """Return a call's arguments by name, with a complete `config` that agrees with them.

    An argument that differs from its default overrides `config`, which overrides the defaults.
    """
    signature = inspect.signature(function)
    bound_arguments = signature.bind(*arguments, **options)
    bound_arguments.apply_defaults()
    call = bound_arguments.arguments
    config = dict(call["config"] or {})
    if config.keys() >= REQUIRED_ARGUMENTS.keys():  # it is from `get_configuration`, which omits these if false
        config = dict.fromkeys(OPTIONAL_ARGUMENTS, False) | config
    shared_names = (*REQUIRED_ARGUMENTS, *OPTIONAL_ARGUMENTS)
    for name in shared_names:
        if name not in config or call[name] != signature.parameters[name].default:
            config[name] = call[name]
    call["hier"] = bool(call["hier"])
    call["config"] = complete_config(config, call["boundaries_id"], call["labels_id"]) | {"hier": call["hier"]}
    call |= {name: call["config"].get(name, False) for name in shared_names}
    if not isinstance(call["in_path"], np.ndarray):
        call["in_path"] = os.fspath(call["in_path"])
        if not os.path.exists(call["in_path"]):
            raise MissingAudioError(f"{call['in_path']}: no such file or directory")
    return call


@patch("run", "process", V0_1, V0_3, V1_0)
def process_with_complete_config(original: Callable, *arguments: Any, **options: Any) -> Any:
    """Accept a partial `config`, leave the caller's unchanged, and compute the feature that the estimation records."""
    call = _resolve_arguments(original, *arguments, **options)
    if call["sonify_bounds"] and isinstance(call["in_path"], str) and isinstance(call["out_bounds"], str | Path):
        check_is_not_input(call["out_bounds"], call["in_path"])
    if call["sonify_bounds"] and not is_wav_path(call["out_bounds"]):
        from ....export.encoding import select_encoding  # FFmpeg is slow to import

        select_encoding(call["out_bounds"], call["out_sr"], "mono")  # refuses an unknown suffix before the analysis
    return original(**call)


@patch("eval", "process", V0_1, V0_3, V1_0)
def evaluate_without_saved_table(original: Callable, *arguments: Any, **options: Any) -> pd.DataFrame:
    """Always compute the scores, and save them under a name that is unique to the dataset and the config."""
    call = _resolve_arguments(original, *arguments, **options)
    table = original(**call | {"save": False, "out_file": ""})
    if call["save"]:
        run_key = build_cache_key(os.path.abspath(call["in_path"]), to_json_config(call["config"]))
        prefix = "results_boundsE{boundaries_id}_labelsE{labels_id}_annotatorE{annotator_id}".format(**call)
        default_path = Path(msaf.config.results_dir, f"{prefix}_{run_key}{msaf.config.results_ext}")
        with write_atomically(call["out_file"] or default_path) as temp_path:
            table.map(escape_csv_cell).to_csv(temp_path)
    return table


def _build_structure(times: Any, labels: Any) -> Structure:
    """Use the coarsest level that divides the track as the sections, and the finest level as the phrases."""
    levels = sorted(to_levels(times, labels), key=len)
    sections = next((level for level in levels if len(level) >= _MIN_SECTION_COUNT), levels[0])
    return Structure(sections[-1].end, tuple(sections), tuple(levels[-1]))


@patch("run", "utils.sonify_clicks", V0_1, V0_3, V1_0)
def sonify_sections(original: Callable, audio: np.ndarray, times: Any, out_file: Any, sample_rate: int) -> None:
    """Sonify one level of a hierarchy. MSAF accepts only flat boundaries."""
    if isinstance(times, list):
        labels = [np.zeros(len(level_times) - 1) for level_times in times]
        times = get_boundaries(_build_structure(times, labels).sections)
    original(audio, times, out_file, sample_rate)


@patch("run", "plotting.plot_one_track", V0_1, V0_3, V1_0)
def plot_any_result(
    original: Callable,
    file_struct: FileStruct,
    times: Any,
    labels: Any,
    boundaries_id: str,
    labels_id: str | None,
    **options: Any,
) -> None:
    """Draw the package's figure where MSAF's cannot show the result.

    That is a hierarchy, the labels of the plugin's boundary algorithms, and a single label.
    """
    is_flat_builtin = not isinstance(times, list) and boundaries_id not in ALGORITHMS
    if is_flat_builtin and (labels_id is None or len(set(labels)) > 1):
        return original(file_struct, times, labels, boundaries_id, labels_id, **options)
    import matplotlib.pyplot as plt

    from ....display.figure import plot

    structure = _build_structure(times, labels)
    reference = None
    if (path := Path(file_struct.ref_file)).is_file():
        reference = read_reference(path, options.get("annotator_id", 0), duration=structure.duration)
    plot(structure, title=os.path.basename(file_struct.audio_file), reference=reference, figure=plt.figure())
    plt.show()
