"""The plugin's `Features` classes. Each gives MSAF a frames × dimensions matrix and each frame's time in seconds."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import msaf
import numpy as np
from msaf.base import Features, FeatureTypes
from msaf.exceptions import FeatureTypeNotFound
from msaf.input_output import FileStruct

from ..errors import InputError
from ..features.frames import Frames, fill_grid
from ..inference.algorithms import ALGORITHMS, NetworkAlgorithm
from ..inference.track_cache import FEATURES
from ..model.checkpoint import get_pretrained_path
from ..settings import Settings
from . import host
from .cache import get_track_cache
from .configuration import GRID_FEATURE_ID

GRID_FRAME_RATE = 100  # Hz
_DEFAULT_UNIT_SECONDS = {"beats": 0.5, "bars": 2.0}  # the frame length in a track without beats


class FeatureTypeError(InputError, FeatureTypeNotFound):
    """A feature cannot be used as requested. Callers can catch it as this package's error or as MSAF's."""


def build_grid_times(duration: float) -> np.ndarray:
    """Return the times of `GridFeatures` in seconds. The last is `duration`, since MSAF ends a track there."""
    frame_count = max(1, round(duration * GRID_FRAME_RATE))
    return np.append(np.arange(frame_count) / GRID_FRAME_RATE, duration)


def find_nearest_frames(frame_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of the sorted `frame_times` for each of `times`."""
    return np.searchsorted((frame_times[1:] + frame_times[:-1]) / 2, times)


def get_builtin_beats(estimate_beats: Callable[[Features], Any], features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and frame indices of MSAF's beats. They are cached, since they require an HPSS."""
    track_cache = get_track_cache(features)

    def compute_beats() -> Frames:
        if features._audio is None:
            features._audio = track_cache.audio.read_samples(features.sr)
        times, indices = estimate_beats(features)
        return Frames(indices, times, len(features._audio) / features.sr)

    cache_key = f"{features.sr} {features.hop_length} librosa {version('librosa')} msaf {msaf.__version__}"
    beats = track_cache.get_or_compute("beats", cache_key, Frames, compute_beats)
    return beats.times, beats.values


class PluginFeatures:
    """The base of the plugin's classes. The track cache stores what they are derived from, not their matrices.

    MSAF registers only direct subclasses of `Features`, so this is a mixin.
    """

    feature_id: str
    source_id: str | None = None  # the feature that is averaged over beats or bars

    def __init__(
        self,
        file_struct: FileStruct,
        feat_type: FeatureTypes,
        sr: int = msaf.config.sample_rate,
        hop_length: int = msaf.config.hop_size,
        **settings: Any,
    ) -> None:
        Features.__init__(self, file_struct, sr, hop_length, feat_type)
        self.frames_per_beat = getattr(msaf.config, "frames_per_beat", None)
        self.settings = Settings(**settings)

    @classmethod
    def get_id(cls) -> str:
        return cls.feature_id

    def get_native_frames(self: Features) -> Frames:
        """Return the underlying feature at its native frame rate."""
        return get_track_cache(self).get_feature(self.source_id or self.feature_id, self.settings)

    def compute_features(self: Features) -> np.ndarray:
        """Return the underlying feature on MSAF's frames, which are `hop_length` samples apart."""
        frames = self.get_native_frames()
        self.dur = frames.duration
        period = self.hop_length / self.sr
        return frames.get_nearest(np.arange(1 + int(self.dur / period)) * period).astype(float)


class ResampledFeatures(PluginFeatures):
    """One of the library's features on MSAF's frames, beats or bars. MSAF's beats are estimated only if needed."""

    def read_features(self: Features, tol: float = 1e-3) -> None:
        self._framesync_features = self.compute_features()
        self._compute_framesync_times()
        type_name = self.feat_type.name
        if not type_name.endswith(("beatsync", "multibeat")):
            return  # MSAF derives barwise features from the frame-synchronous ones
        if type_name.startswith("est"):
            beat_times, beat_indices = get_builtin_beats(Features.estimate_beats, self)
        else:
            beat_times, beat_indices = self.read_ann_beats()
        if type_name.endswith("multibeat"):
            values, times = self._compute_multibeat_features(beat_indices, beat_times)
        elif host.HAS_BEAT_LAG:
            values, times = self.compute_beat_sync_features(beat_indices, beat_times, pad=True)
        else:
            values = self.compute_beat_sync_features(beat_indices, pad=True)
            times = self._compute_beatsync_times(beat_times, beat_indices)
        setattr(self, f"_{type_name}_features", values)
        setattr(self, f"_{type_name}_times", times)


class _CustomFrameFeatures(PluginFeatures):
    """Features with frames of their own. A frame's time is its start, and the last frame is at the track's end."""

    def __init__(self, file_struct: FileStruct, feat_type: FeatureTypes, *arguments: Any, **settings: Any) -> None:
        # For any other type, MSAF inserts a boundary at the second frame, which it takes for the first beat.
        super().__init__(file_struct, FeatureTypes.framesync, *arguments, **settings)
        self._frames: Frames | None = None

    def build_frames(self) -> Frames:
        raise NotImplementedError

    def _get_frames(self) -> Frames:
        if self._frames is None:
            self._frames = self.build_frames()
            self.dur = self._frames.duration
        return self._frames

    @property
    def features(self) -> np.ndarray:
        return self._get_frames().values

    @property
    def frame_times(self) -> np.ndarray:
        return self._get_frames().times

    # From MSAF 0.2.0, `sf` analyses these two, and moves its boundaries to `frame_times`.
    @property
    def framesync_features(self: Features) -> np.ndarray:
        if self._framesync_features is None:
            self._framesync_features = self.compute_features()
        return self._framesync_features

    @property
    def framesync_times(self: Features) -> np.ndarray:
        return np.arange(len(self.framesync_features)) * self.hop_length / self.sr


class GridFeatures(_CustomFrameFeatures, Features):
    """The features of one of the plugin's algorithms every 10 ms: a network's embeddings, or the QM Segmenter's input.

    A `Segmenter` returns frame indices, so on this grid its boundaries are within 5 ms of those of `analyze`.
    """

    feature_id = GRID_FEATURE_ID
    algorithm_id = "camhsa"

    def get_native_frames(self) -> Frames:
        algorithm = ALGORITHMS[self.algorithm_id]
        if isinstance(algorithm, NetworkAlgorithm):
            checkpoint = self.settings.checkpoint or get_pretrained_path(algorithm.weights)
            return get_track_cache(self).get_feature("camhsa", replace(self.settings, checkpoint=checkpoint))
        return get_track_cache(self).get_feature(self.settings.feature or algorithm.feature, self.settings)

    def build_frames(self) -> Frames:
        frames = self.get_native_frames()
        times = build_grid_times(frames.duration)
        # Half precision keeps an hour of embeddings at 46 MB.
        return Frames(
            replace(frames, values=frames.values.astype(np.float16)).get_nearest(times), times, frames.duration
        )


class SynchronizedFeatures(_CustomFrameFeatures):
    """The mean of the feature `source_id` over each of `camhsa`'s beats or bars."""

    unit: str  # "beats" or "bars"

    def __init__(self, file_struct: FileStruct, feat_type: FeatureTypes, *arguments: Any, **settings: Any) -> None:
        allowed_types = ("est_beatsync", "est_barwise") if self.unit == "bars" else ("est_beatsync",)
        if feat_type.name not in allowed_types:
            raise FeatureTypeError(
                f"{self.feature_id} has its own frames, so it has no type {feat_type.name}; "
                "framesync, annot_beats, multibeat and barwise must be False"
            )
        super().__init__(file_struct, feat_type, *arguments, **settings)

    def build_frames(self) -> Frames:
        structure = get_track_cache(self).get_structure("camhsa", self.settings)
        starts = structure.beats if self.unit == "beats" else structure.downbeats
        times = fill_grid(np.array(starts), structure.duration, _DEFAULT_UNIT_SECONDS[self.unit])
        means = self.get_native_frames().pool_from(times[:-1])
        return Frames(np.vstack([means, means[-1:]]), times, structure.duration)


def _define_class(mixin: type, feature_id: str, **attributes: str) -> None:
    """Define a subclass of `Features`, which registers it, as an attribute of this module, where pickle finds it."""
    namespace = {"feature_id": feature_id, "__module__": __name__} | attributes
    globals()[feature_id] = type(Features)(feature_id, (mixin, Features), namespace)


def register_features() -> None:
    """Register each entry of `FEATURES`, and a `_beats` and a `_bars` variant of every feature."""
    for feature_id in FEATURES:
        _define_class(ResampledFeatures, feature_id)
    for source_id in [feature_id for feature_id in msaf.features_registry if feature_id != GRID_FEATURE_ID]:
        for unit in _DEFAULT_UNIT_SECONDS:
            _define_class(SynchronizedFeatures, f"{source_id}_{unit}", source_id=source_id, unit=unit)
    # MSAF 0.1.80 also lists the features that algorithms accept, in a default argument.
    for valid_features in msaf.algorithms.interface.SegmenterInterface._preprocess.__defaults__ or ():
        if isinstance(valid_features, list):
            valid_features += [name for name, cls in msaf.features_registry.items() if issubclass(cls, PluginFeatures)]
