"""Converts between MSAF's config dictionaries and `Settings`. A setting's config key is its name with a prefix."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import msaf
import numpy as np

from ..errors import InputError
from ..inference.algorithms import ALGORITHMS, NetworkAlgorithm
from ..inference.track_cache import FEATURES
from ..model.checkpoint import get_pretrained_path
from ..settings import Settings
from ..utils.files import PathLike
from . import host

Config = dict[str, Any]
SettingNames = dict[str, str]  # the name of each setting, by config key

GRID_FEATURE_ID = "camhsa_grid"
# The arguments of `msaf.process` that are also config keys. The last two exist from MSAF 0.3.0.
REQUIRED_ARGUMENTS = {"feature": "pcp", "annot_beats": False, "framesync": False}
OPTIONAL_ARGUMENTS = ("multibeat", "barwise") if host.HAS_BARWISE_FEATURES else ()
# The default features of MSAF's versions, and the plugin's grid. With these, an algorithm uses its own feature.
NEUTRAL_FEATURES = ("pcp", "structembs", GRID_FEATURE_ID)

_PREFIXES = ("camhsa_", "spectnt_", "qm_", "gcca_", "ivector_")
_QM_SETTINGS = ("types", "feature", "cqt_norm")
_BOUNDARY_SETTINGS = ("detail", "n_sections", "snap")
_BEAT_SETTINGS = ("tempo", "beats_per_bar")
_PATH_SUFFIXES = ("_checkpoint", "_detector", "_model")


def is_builtin_algorithm(algorithm_id: str | None) -> bool:
    """Return whether an id names an algorithm that is not the plugin's, and so reads the run's features."""
    return algorithm_id not in (None, "gt", *ALGORITHMS)


def _to_json_value(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, msaf.base.MetaFeatures):
        return value.get_id()
    return getattr(value, "__name__", None) or str(value)


def to_json_config(config: Mapping[str, Any]) -> Config:
    """Return the values as they are read back from JSON: paths as strings, NumPy values as numbers, tuples as lists."""
    return json.loads(json.dumps(dict(config), default=_to_json_value))


def _build_config_key(owner_id: str, name: str) -> str:
    if name.startswith(_PREFIXES):
        return name
    if name in _QM_SETTINGS:
        return f"qm_{name}"
    return f"spectnt_{name}" if owner_id == "spectnt" else f"camhsa_{name}"


def get_algorithm_settings(algorithm_id: str | None) -> SettingNames:
    """Return the settings of one of the plugin's algorithms. Any other id has none."""
    if algorithm_id not in ALGORITHMS:
        return {}
    return {_build_config_key(algorithm_id, name): name for name in ALGORITHMS[algorithm_id].settings}


def _get_source_id(feature_id: str) -> str | None:
    """Return "pcp" for "pcp_bars" or "pcp_beats", and None for a feature that is not averaged over beats or bars."""
    return getattr(msaf.features_registry.get(feature_id), "source_id", None)


def _list_feature_dependencies(feature_id: str, gcca_views: Iterable[str] = ()) -> set[str]:
    """List the entries of `FEATURES` that a feature is computed from."""
    source_id = _get_source_id(feature_id)
    dependencies = {"camhsa", source_id} if source_id else {feature_id}
    if "gcca" in dependencies:
        for view in gcca_views:
            dependencies |= _list_feature_dependencies(view)
    return dependencies & FEATURES.keys()


def get_feature_settings(feature_id: str, gcca_views: Iterable[str] = ()) -> SettingNames:
    """Return the settings that a feature reads."""
    dependencies = sorted(_list_feature_dependencies(feature_id, gcca_views))
    names = [name for dependency in dependencies for name in FEATURES[dependency]]
    if _get_source_id(feature_id):
        names += [name for name in ALGORITHMS["camhsa"].settings if name in _BEAT_SETTINGS]
    return {_build_config_key(feature_id, name): name for name in names}


def get_run_settings(boundaries_id: str, labels_id: str | None, config: Mapping[str, Any]) -> SettingNames:
    """Return the settings that affect a run."""
    feature_settings = get_feature_settings(config.get("feature", "pcp"), config.get("gcca_views", ()))
    label_settings = {
        key: name for key, name in get_algorithm_settings(labels_id).items() if name not in _BOUNDARY_SETTINGS
    }
    return feature_settings | label_settings | get_algorithm_settings(boundaries_id)


def build_default_config(setting_names: SettingNames) -> Config:
    return to_json_config({key: getattr(Settings, name) for key, name in setting_names.items()})


PLUGIN_DEFAULTS = build_default_config(
    {key: name for algorithm_id in ALGORITHMS for key, name in get_algorithm_settings(algorithm_id).items()}
)


def parse_settings(config: Mapping[str, Any], setting_names: SettingNames) -> Settings:
    """Read the listed settings from `config`, where each may appear under its config key or its name."""
    values = {name: config[key] for key, name in setting_names.items() if key in config}
    values |= {name: config[name] for name in setting_names.values() if name in config and name != "feature"}
    if "qm_feature" in setting_names and not values.get("feature") and config.get("feature") not in NEUTRAL_FEATURES:
        values["feature"] = config.get("feature")
    return Settings(**to_json_config(values))


def list_model_files(boundaries_id: str, labels_id: str | None, config: Mapping[str, Any]) -> set[PathLike]:
    """List the checkpoints and i-vector models that a run reads."""
    paths: set[PathLike] = set()
    feature_ids: set[str] = set()
    for algorithm_id in {boundaries_id, labels_id} - {"gt", None}:
        algorithm = ALGORITHMS.get(str(algorithm_id))
        settings = parse_settings(config, get_algorithm_settings(algorithm_id))
        if isinstance(algorithm, NetworkAlgorithm):
            paths.add(settings.checkpoint or get_pretrained_path(algorithm.weights))
            paths.add(settings.detector or get_pretrained_path("detector"))
        else:
            feature_id = (settings.feature or algorithm.feature) if algorithm else config.get("feature", "pcp")
            feature_ids |= _list_feature_dependencies(feature_id, config.get("gcca_views", ()))
    if "camhsa" in feature_ids:
        paths.add(config.get("camhsa_checkpoint") or get_pretrained_path("camhsa"))
        paths.add(config.get("camhsa_detector") or get_pretrained_path("detector"))
    if "ivector" in feature_ids:
        paths.add(config.get("ivector_model") or get_pretrained_path("ivector"))
    return paths


def _add_prefixes(config: Config, setting_names: SettingNames, defaults: Config) -> Config:
    """Replace a setting's name with its config key, unless a built-in algorithm has a parameter of that name."""
    result = dict(config)
    for key, name in setting_names.items():
        if name == key or name not in config or name in defaults:
            continue
        values = to_json_config({"by_name": config[name], "by_key": config.get(key, PLUGIN_DEFAULTS[key])})
        if values["by_key"] not in (PLUGIN_DEFAULTS[key], values["by_name"]):
            raise InputError(f"the config keys {name!r} and {key!r} are one setting, but have different values")
        result.pop(name, None)
        result[key] = config[name]
    return result


def _check_unused_keys(
    config: Config, setting_names: SettingNames, defaults: Config, boundaries_id: str, labels_id: str | None
) -> None:
    """Raise `InputError` for a key that the run ignores, unless it has the default value of some algorithm."""
    used_keys = {"hier", *setting_names, *(defaults.keys() - PLUGIN_DEFAULTS.keys())}
    unused_values = to_json_config({key: value for key, value in config.items() if key not in used_keys})
    all_defaults: Config = {}
    for algorithm_id in (*msaf.get_all_boundary_algorithms(), *msaf.get_all_label_algorithms()):
        all_defaults |= host.get_default_config(algorithm_id)
    all_defaults = to_json_config(all_defaults)
    has_plugin_algorithm = boundaries_id in ALGORITHMS or labels_id in ALGORITHMS
    for key, value in sorted(unused_values.items()):
        is_plugin_key = key.startswith(_PREFIXES) or key in Settings.__annotations__
        is_default = key in all_defaults and value == all_defaults[key]
        if (has_plugin_algorithm or is_plugin_key) and not is_default:
            run_name = "+".join(filter(None, (boundaries_id, labels_id)))
            raise InputError(
                f"{run_name} does not use the config key {key!r}; "
                f"of msaf-camhsa's keys it takes {', '.join(setting_names) or 'none'}"
            )


def complete_config(config: Mapping[str, Any], boundaries_id: str, labels_id: str | None) -> Config:
    """Return a copy of `config` with the run's defaults, and with the plugin's settings as prefixed JSON values.

    Raises:
        InputError: For a key that the run would ignore. Built-in algorithms take any key that is not the plugin's.
        RuntimeError: From MSAF, for an unknown algorithm.
    """
    host.get_boundary_segmenter(boundaries_id)
    host.get_label_segmenter(labels_id)
    result = REQUIRED_ARGUMENTS | {key: value for key, value in config.items() if key != "features"}
    # `get_configuration` records these only if they are true, and estimations are matched by the recorded keys.
    options = {name: result.pop(name) for name in OPTIONAL_ARGUMENTS if name in result}
    arguments = (result[name] for name in REQUIRED_ARGUMENTS)
    defaults = msaf.io.get_configuration(*arguments, boundaries_id, labels_id, **options)
    setting_names = get_run_settings(boundaries_id, labels_id, result)
    result = _add_prefixes(result, setting_names, defaults)
    _check_unused_keys(result, setting_names, defaults, boundaries_id, labels_id)
    for key, value in to_json_config({key: result[key] for key in setting_names if key in result}).items():
        # A relative path would name another file on a cluster, or after a change of the working directory.
        is_path = value and key.endswith(_PATH_SUFFIXES)
        result[key] = os.path.abspath(os.path.expanduser(value)) if is_path else value
    return defaults | result
