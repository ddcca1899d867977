"""Running a pair of algorithms on one track, each on the features that it reads.

MSAF gives both algorithms one `Features` object. The plugin's algorithms need `GridFeatures` for exact times, and the
built-in ones need the features that the caller selected, so a mixed pair runs in two steps.
"""

import contextlib
import copy
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msaf
import numpy as np
from msaf.base import Features, FeatureTypes
from msaf.input_output import FileStruct

from ....annotations.references import read_levels, select_hierarchy
from ....inference.algorithms import ALGORITHMS
from ....structure import get_boundaries, index_labels
from ... import host
from ...cache import get_track_cache, share_track_cache
from ...configuration import Config, get_algorithm_settings, get_feature_settings, is_builtin_algorithm, parse_settings
from ...features import FeatureTypeError, GridFeatures, PluginFeatures, SynchronizedFeatures, find_nearest_frames
from ...file_structs import get_reference_path, replace_attributes
from ...host import V0_1, V0_3, V1_0
from ..registry import patch

_MSAF_SEED = 123
_END_TOLERANCE_SECONDS = 1.0  # a reference that ends within this of the audio's end has the same end
# Below these limits, the algorithms crash or do not terminate.
_MIN_FRAME_COUNTS: dict[str | None, int] = {"scluster": 21} if host.VERSION == V0_1 else {}
_MIN_CHANGING_RATIOS: dict[str | None, float] = {"scluster": 0.5, "cnmf": 0.1}
_CHANGE_INTERVAL_SECONDS = 0.5  # longer than the native frames of the plugin's features, which MSAF's frames repeat
_MIN_RELATIVE_CHANGE = 1e-3
_numpy_generator_lock = threading.RLock()


class _Level(NamedTuple):
    times: np.ndarray  # n + 1 boundaries in seconds
    labels: Any  # n numbers


def _is_degenerate(features: Features, algorithm_id: str | None) -> bool:
    """Return whether the features are too short, or too steady as in silence or a drone, for an algorithm."""
    frames = features.features
    if len(frames) <= msaf.config.minimum_frames or len(frames) < _MIN_FRAME_COUNTS.get(algorithm_id, 0):
        return True
    if algorithm_id not in _MIN_CHANGING_RATIOS:
        return False
    frames = frames[:: max(1, round(_CHANGE_INTERVAL_SECONDS * len(frames) / features.dur))]
    changes = np.linalg.norm(np.diff(frames, axis=0), axis=1)
    changing_count = np.sum(changes > _MIN_RELATIVE_CHANGE * np.linalg.norm(frames[1:], axis=1))
    return changing_count < _MIN_CHANGING_RATIOS[algorithm_id] * max(1, len(changes))


@contextlib.contextmanager
def _seed_numpy() -> Iterator[None]:
    """Seed NumPy's global generator as MSAF does for a single file, and restore the caller's state afterwards."""
    with _numpy_generator_lock:
        state = np.random.get_state()
        np.random.seed(_MSAF_SEED)
        try:
            yield
        finally:
            np.random.set_state(state)


@patch("run", "np.random.seed", V0_1, V0_3, V1_0)
def skip_global_seed(original: Callable, seed: int) -> None:
    """Leave the caller's generator alone. `_seed_numpy` seeds each track, also in a collection's workers."""


@patch("base", "Features.select_features", V0_1, V0_3, V1_0)
def select_synchronized_features(
    original: Callable, features_id: str, file_struct: FileStruct, *arguments: Any, **options: Any
) -> Features:
    """Put the PCP and MFCC that `scluster` and `olda` select themselves on the beats or bars of the run's features."""
    run_features = getattr(file_struct, "synchronized_features", None)
    if run_features is None:
        return original(features_id, file_struct, *arguments, **options)
    features = original(f"{features_id}_{run_features.unit}", run_features.file_struct, *arguments, **options)
    features.settings = run_features.settings
    share_track_cache(run_features, features)
    return features


class _TrackRun:
    """The steps of one run on one track. `run_algorithms` is MSAF's unpatched function."""

    def __init__(self, run_algorithms: Callable, file_struct: FileStruct, config: Config, annotator_id: int) -> None:
        self.run_algorithms = run_algorithms
        self.file_struct = file_struct
        self.config = config
        self.annotator_id = annotator_id
        self.features = config["features"]
        self.track_cache = get_track_cache(self.features, file_struct)
        if isinstance(self.features, SynchronizedFeatures):
            self.file_struct = replace_attributes(file_struct, synchronized_features=self.features)
        if isinstance(self.features, PluginFeatures):
            setting_names = get_feature_settings(self.features.get_id(), config.get("gcca_views", ()))
            if setting_names.keys() & config.keys():
                self.features.settings = parse_settings(config, setting_names)

    def _run_msaf(self, features: Features, boundaries_id: str, labels_id: str | None) -> list[_Level]:
        config = self.config | {"features": features}
        times, labels = self.run_algorithms(self.file_struct, boundaries_id, labels_id, config, self.annotator_id)
        is_hierarchy = isinstance(times, list)  # MSAF returns a flat result for very short audio, also with `hier`
        return list(map(_Level, times, labels, strict=True)) if is_hierarchy else [_Level(times, labels)]

    def _can_run(self, *algorithm_ids: str | None) -> bool:
        """Return whether built-in algorithms can run on the features, and log a warning if not."""
        if isinstance(self.features, GridFeatures):
            raise FeatureTypeError(
                f"{self.features.get_id()} has 100 frames per second, which is too many for a built-in algorithm; "
                "use feature='camhsa'"
            )
        if any(_is_degenerate(self.features, algorithm_id) for algorithm_id in algorithm_ids):
            logging.warning("%s: is too short or too steady, so it has one label", self.track_cache.audio.name)
            return False
        return True

    def run_builtin(self, boundaries_id: str, labels_id: str | None) -> list[_Level]:
        """Run built-in algorithms on the selected features."""
        levels = []
        if self._can_run(boundaries_id, labels_id):
            with _seed_numpy():
                levels = self._run_msaf(self.features, boundaries_id, labels_id)
        return levels or [_Level(np.array([0, self.features.dur]), np.array([0]))]

    def run_plugin(self, boundaries_id: str) -> list[_Level]:
        """Run one of the plugin's algorithms on its grid. The selected features are not computed."""
        features = GridFeatures(self.track_cache.file_struct, FeatureTypes.framesync)
        features.algorithm_id = boundaries_id
        features.settings = parse_settings(self.config, get_algorithm_settings(boundaries_id))
        share_track_cache(self.features, features)
        return [_Level(times, index_labels(labels)) for times, labels in self._run_msaf(features, boundaries_id, None)]

    def read_reference(self, *, cover_track: bool) -> list[_Level]:
        """Read the reference's exact times. With `cover_track`, each level spans 0 to the audio's duration."""
        path = get_reference_path(self.file_struct)
        duration = self.track_cache.get_duration()
        hierarchy = select_hierarchy(read_levels(path, self.annotator_id, duration=duration))
        levels = []
        for segments in hierarchy if self.config["hier"] else hierarchy[:1]:
            times = get_boundaries(segments)
            if cover_track:
                inner_times = times[:-1] if times[-1] > duration - _END_TOLERANCE_SECONDS else times
                times = np.unique([0, *inner_times[inner_times < duration], duration])
            levels.append(_Level(times, index_labels(segment.label.lower() for segment in segments)))
        return levels

    def _label_with_builtin(self, labels_id: str, times: np.ndarray) -> np.ndarray:
        """Label the frames nearest to the boundaries `times`, and return one label for each exact segment."""
        frame_starts = self.features.frame_times[: len(self.features.features)]
        if host.HAS_BEAT_LAG and self.features.feat_type is not FeatureTypes.framesync:
            frame_starts = np.append(0, frame_starts[:-1])
        start_indices = find_nearest_frames(frame_starts, times[:-1])
        boundary_indices = np.unique([0, *start_indices, len(frame_starts) - 1])
        if len(boundary_indices) == 2:
            return np.zeros(len(start_indices), int)
        # Some algorithms normalise the features in place, which would affect the next level.
        features = copy.deepcopy(self.features) if self.config["hier"] else self.features
        config = self.config | {"features": features, "hier": False}
        segmenter = host.get_label_segmenter(labels_id)(self.file_struct, in_bound_idxs=boundary_indices, **config)
        with _seed_numpy():
            _, labels = segmenter.processFlat()
        return np.array(labels, int)[np.searchsorted(boundary_indices[1:-1], start_indices, side="right")]

    def label_levels(self, labels_id: str, levels: list[_Level]) -> list[_Level]:
        """Replace the labels of `levels` with those of another algorithm, and keep the times."""
        times = [level.times for level in levels]
        if labels_id in ALGORITHMS:  # all levels at once, since sections and phrases have different mixtures
            segmenter = host.get_label_segmenter(labels_id)(self.file_struct, **self.config)
            labels = [index_labels(level_labels) for level_labels in segmenter.label_levels(times)]
        elif self._can_run(labels_id):
            labels = [self._label_with_builtin(labels_id, level_times) for level_times in times]
        else:
            labels = [np.zeros(len(level_times) - 1, int) for level_times in times]
        return list(map(_Level, times, labels, strict=True))


@patch("run", "run_algorithms", V0_1, V0_3, V1_0)
def run_on_required_features(
    original: Callable,
    file_struct: FileStruct,
    boundaries_id: str,
    labels_id: str | None,
    config: Config,
    annotator_id: int = 0,
) -> tuple[Any, Any]:
    """Compute the selected features, and so MSAF's HPSS and beats, only if a built-in algorithm reads them."""
    run = _TrackRun(original, file_struct, config, annotator_id)
    is_labelled = labels_id in (None, boundaries_id)
    if boundaries_id in ALGORITHMS:
        levels = run.run_plugin(boundaries_id)
    elif boundaries_id != "gt":
        is_labelled = labels_id not in ALGORITHMS
        levels = run.run_builtin(boundaries_id, labels_id if is_labelled else None)
    elif is_builtin_algorithm(labels_id) and not config["hier"]:
        get_reference_path(file_struct)  # without a reference, MSAF only logs a warning
        is_labelled = True
        levels = run.run_builtin(boundaries_id, labels_id)
    else:
        levels = run.read_reference(cover_track=labels_id in ALGORITHMS)
    if labels_id and not is_labelled:
        levels = run.label_levels(labels_id, levels)
    if run.features.dur is None:  # `msaf ui` reads it, also if the features were not needed
        run.features.dur = run.track_cache.get_duration() if boundaries_id == "gt" else float(levels[0].times[-1])
    if config["hier"]:
        return [level.times for level in levels], [level.labels for level in levels]
    return levels[0].times, levels[0].labels
