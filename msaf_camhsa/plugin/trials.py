"""Runs several algorithms on one track, each from a cold cache, without writing to the dataset."""

import contextlib
import importlib.util
import random
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msaf
import numpy as np
from msaf.base import Features
from msaf.input_output import FileStruct

from ..errors import InputError
from ..evaluation.estimates import Estimate, remove_beat_lag
from ..evaluation.scores import SegmentLevel
from ..export.manifest import get_package_version
from ..inference.algorithms import ALGORITHMS
from ..model.checkpoint import read_model
from ..structure import Segment, Structure, get_boundaries
from ..utils.hashing import hash_input_file
from . import host
from .cache import MsafTrackCache
from .configuration import (
    OPTIONAL_ARGUMENTS,
    REQUIRED_ARGUMENTS,
    Config,
    complete_config,
    get_algorithm_settings,
    get_run_settings,
    is_builtin_algorithm,
    list_model_files,
    parse_settings,
    to_json_config,
)
from .features import PluginFeatures, SynchronizedFeatures, build_grid_times, find_nearest_frames
from .file_structs import replace_attributes
from .levels import assign_unique_labels, to_levels

_HIERARCHICAL_IDS = {*ALGORITHMS, "scluster", "olda", "vmo"}
_FIXED_FEATURES = {"scluster": ("pcp", "mfcc"), "olda": ("pcp", "mfcc")}  # read regardless of the config
_MODEL_KINDS = {"checkpoint": "network", "detector": "detector", "ivector_model": "ivector"}


def parse_algorithm_ids(argument: str) -> tuple[str, str]:
    """Return the boundary and label ids of "sf+cnmf" or "sf". An algorithm that does not label gets `fmc2d`."""
    boundary_ids = ["gt", *msaf.get_all_boundary_algorithms()]
    label_ids = msaf.get_all_label_algorithms()
    boundaries_id, _, labels_id = argument.partition("+")
    labels_id = labels_id or (boundaries_id if boundaries_id in label_ids else "fmc2d")
    for algorithm_id, task, choices in ((boundaries_id, "boundaries", boundary_ids), (labels_id, "labels", label_ids)):
        if algorithm_id not in choices:
            raise InputError(
                f"{algorithm_id!r} is not an algorithm for {task}; choose from {', '.join(sorted(choices))}"
            )
    return boundaries_id, labels_id


def map_config_keys(boundaries_id: str, labels_id: str, settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """Map each setting that a run accepts to its config keys. The plugin's are accepted by name and by key."""
    builtin_ids = list(filter(is_builtin_algorithm, (boundaries_id, labels_id)))
    config_keys = {
        key: [key]
        for algorithm_id in builtin_ids
        for key in (*REQUIRED_ARGUMENTS, *OPTIONAL_ARGUMENTS, *host.get_default_config(algorithm_id))
    }
    for key, name in get_run_settings(boundaries_id, labels_id, settings if builtin_ids else {}).items():
        for alias in dict.fromkeys((name, key)):
            config_keys.setdefault(alias, []).append(key)
    return config_keys


def _has_synchronized_features(config: Config) -> bool:
    return issubclass(msaf.features_registry[config["feature"]], SynchronizedFeatures)


def _lacks_downbeats(config: Config) -> bool:
    """Return whether the run needs MSAF's optional downbeat estimator, and that is not installed."""
    needs_estimator = config.get("barwise") and not config["annot_beats"] and not _has_synchronized_features(config)
    return bool(needs_estimator) and importlib.util.find_spec("beat_this") is None


@dataclass(frozen=True)
class Trial:
    """A pair of algorithms with its complete config.

    Attributes:
        name: The system's name in the tables.
        cache_key: Everything besides the track that its estimates depend on.
    """

    name: str
    boundaries_id: str
    labels_id: str
    config: Config
    cache_key: dict[str, Any]

    @classmethod
    def from_settings(cls, name: str, boundaries_id: str, labels_id: str, settings: Config) -> Self:
        """Raise `InputError` for an unknown feature, an unreadable model or an invalid value of a setting."""
        for feature_id in filter(None, (settings.get("feature"), settings.get("qm_feature"))):
            if str(feature_id) not in msaf.features_registry:
                raise InputError(f"unknown feature {feature_id!r}; choose from {', '.join(msaf.features_registry)}")
        config = complete_config(settings, boundaries_id, labels_id)
        if "barwise" not in settings and _lacks_downbeats(config):  # `cbm` is barwise by default
            name += f"{',' if ':' in name else ':'}barwise=False"
            config = complete_config(settings | {"barwise": False}, boundaries_id, labels_id)
        setting_names = get_run_settings(boundaries_id, labels_id, config)
        parse_settings(config, setting_names)
        for key, setting_name in setting_names.items():
            if setting_name in _MODEL_KINDS and config.get(key):
                read_model(config[key], _MODEL_KINDS[setting_name])
        cache_key = {
            "version": get_package_version(),
            "msaf": msaf.__version__,
            "config": to_json_config(config),
            "models": sorted(map(hash_input_file, list_model_files(boundaries_id, labels_id, config))),
        }
        return cls(name, boundaries_id, labels_id, config, cache_key)

    @property
    def reads_reference(self) -> bool:
        return self.boundaries_id == "gt" or bool(self.config["annot_beats"])

    @property
    def system_names(self) -> list[str]:
        """Its rows in the tables. A second row has the boundaries without the beat lag, where MSAF has that lag."""
        is_on_builtin_beats = not self.config["framesync"] and not _has_synchronized_features(self.config)
        if host.HAS_BEAT_LAG and is_builtin_algorithm(self.boundaries_id) and is_on_builtin_beats:
            return [self.name, f"{self.name}, corrected"]
        return [self.name]


def _build_estimate(sections: SegmentLevel, hierarchy: Sequence[SegmentLevel], seconds: float) -> Estimate:
    return Estimate(Structure(sections[-1].end, tuple(sections), ()), tuple(hierarchy), seconds)


def _snap_to_grid(segments: Sequence[Segment], grid_times: np.ndarray) -> tuple[Segment, ...]:
    times = grid_times[find_nearest_frames(grid_times, get_boundaries(segments))].tolist()
    return tuple(
        replace(segment, start=start, end=end)
        for segment, start, end in zip(segments, times[:-1], times[1:], strict=True)
        if start < end
    )


@contextlib.contextmanager
def _seed_random_module() -> Iterator[None]:
    """Seed the generator that `cnmf` draws from before MSAF 1.0, and restore it afterwards."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)


class TrialRunner:
    """A context manager that runs trials on one track. Features are cached in a temporary directory."""

    def __init__(self, track: Path) -> None:
        self._temp_directory = Path(tempfile.mkdtemp(prefix="msaf-camhsa-"))
        features_file = str(self._temp_directory / "builtin.json")
        self._file_struct = replace_attributes(FileStruct(str(track)), features_file=features_file)
        self._feature_seconds: dict[str, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._temp_directory)

    def _create_file_struct(self) -> FileStruct:
        """Return the track's files with an empty cache, on disk and, from MSAF 0.3.0, in memory."""
        features_file = str(self._temp_directory / f"{uuid.uuid4().hex}.json")
        return replace_attributes(self._file_struct, features_file=features_file, _memory={})

    def _copy_builtin_features(self, trial: Trial, file_struct: FileStruct) -> float:
        """Cache the built-in features that a trial reads, and return the seconds that they took when first computed."""
        feature_ids = {
            feature_id
            for algorithm_id in filter(is_builtin_algorithm, (trial.boundaries_id, trial.labels_id))
            for feature_id in (trial.config["feature"], *_FIXED_FEATURES.get(algorithm_id, ()))
            if not issubclass(msaf.features_registry[feature_id], PluginFeatures)
        }
        # PCP comes first, since the beats reuse its HPSS.
        for feature_id in sorted(feature_ids - self._feature_seconds.keys(), key=lambda name: (name != "pcp", name)):
            start_time = time.perf_counter()
            Features.select_features(feature_id, self._file_struct, False, False).features  # noqa: B018
            self._feature_seconds[feature_id] = time.perf_counter() - start_time
        if feature_ids:
            shutil.copy(self._file_struct.features_file, file_struct.features_file)
        return sum(self._feature_seconds[feature_id] for feature_id in feature_ids)

    def _run_plugin_algorithm(self, trial: Trial) -> Estimate:
        """Return the boundaries and labels of `msaf.process`, with the functions and beats that it cannot return."""
        start_time = time.perf_counter()
        settings = parse_settings(trial.config, get_algorithm_settings(trial.boundaries_id))
        structure = MsafTrackCache(self._create_file_struct()).get_structure(trial.boundaries_id, settings)
        grid_times = build_grid_times(structure.duration)
        sections, phrases = (_snap_to_grid(level, grid_times) for level in (structure.sections, structure.phrases))
        structure = replace(structure, sections=sections, phrases=phrases)
        return Estimate(structure, (sections, phrases), time.perf_counter() - start_time)

    def _run_in_msaf(self, trial: Trial, with_hierarchy: bool) -> list[Estimate]:
        config = trial.config
        file_struct = self._create_file_struct()
        seconds = self._copy_builtin_features(trial, file_struct)
        start_time = time.perf_counter()
        options = {name: config[name] for name in OPTIONAL_ARGUMENTS if name in config}
        features = Features.select_features(
            config["feature"], file_struct, config["annot_beats"], config["framesync"], **options
        )

        def compute_levels(hier: bool) -> list[list[Segment]]:
            run_config = config | {"features": features, "hier": hier}
            with _seed_random_module():
                result = msaf.run.run_algorithms(file_struct, trial.boundaries_id, trial.labels_id, run_config)
            return assign_unique_labels(to_levels(*result))

        (sections,) = compute_levels(hier=False)
        seconds += time.perf_counter() - start_time
        hierarchy = compute_levels(hier=True) if with_hierarchy and trial.boundaries_id in _HIERARCHICAL_IDS else []
        estimates = [_build_estimate(sections, hierarchy, seconds)]
        if len(trial.system_names) > 1:
            corrected_hierarchy = [remove_beat_lag(level, features.frame_times) for level in hierarchy]
            corrected_sections = remove_beat_lag(sections, features.frame_times)
            estimates.append(_build_estimate(corrected_sections, corrected_hierarchy, seconds))
        return estimates

    def run_trial(self, trial: Trial, *, with_hierarchy: bool) -> dict[str, Estimate]:
        """Return an estimate for each of `trial.system_names`.

        With `with_hierarchy`, a built-in algorithm that can find a hierarchy is run a second time for it.
        """
        if trial.boundaries_id == trial.labels_id and trial.labels_id in ALGORITHMS:
            return {trial.name: self._run_plugin_algorithm(trial)}
        # Libraries warn about the way that MSAF calls them. That repeats for each track, and a user cannot change it.
        with warnings.catch_warnings(action="ignore"):
            return dict(zip(trial.system_names, self._run_in_msaf(trial, with_hierarchy), strict=True))
