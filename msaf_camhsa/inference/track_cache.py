"""One track under analysis: its audio, and the results that have been computed from it so far."""

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..audio.source import Audio
from ..errors import DeviceMemoryError, InputError
from ..features.extraction import FEATURE_SETS
from ..features.frames import Frames
from ..model.checkpoint import load_network_config, read_model
from ..model.device import is_gpu_device, move_feature_set
from ..model.predictions import Predictions
from ..qm import features as qm
from ..qm.gcca import compute_gcca
from ..qm.model_file import load_ivector_model
from ..settings import Settings
from .pipeline import FeatureExtractor, Pipeline, build_pipeline
from .resources import limit_blas_threads, prepare_heap

_EMBEDDING_PERIOD_SECONDS = 0.2

# Each feature id, with the settings that it reads.
FEATURES = {
    "camhsa": ("checkpoint", "detector", "device"),
    "gcca": ("gcca_views", "gcca_dimensions"),
    "ivector": ("ivector_model", "ivector_window"),
    "qm_mfcc": (),
    "qm_cqt": ("cqt_norm",),
    "qm_chroma": (),
}


class TrackCache:
    """Computes each result once, in memory. The plugin's subclass also stores results on disk."""

    def __init__(self, audio: Audio) -> None:
        self.audio = audio
        self._results: dict[tuple[str, str], Any] = {}

    def get_or_compute[Result: (Predictions, Frames)](
        self, name: str, cache_key: str, result_type: type[Result], compute: Callable[[], Result]
    ) -> Result:
        """Return the result called `name`. `cache_key` identifies everything that it depends on besides the audio."""
        if (name, cache_key) not in self._results:
            self._results[name, cache_key] = compute()
        return self._results[name, cache_key]

    def get_duration(self) -> float:
        """Return the decoded duration in seconds."""

        def decode_audio() -> Frames:
            collections.deque(self.audio.iterate_native_blocks(), maxlen=0)
            return Frames(np.zeros((0, 0)), np.zeros(0), self.audio.duration)

        return self.get_or_compute("duration", "", Frames, decode_audio).duration

    def _predict(self, pipeline: Pipeline) -> Predictions:
        feature_set = FEATURE_SETS[load_network_config(pipeline.network).feature_set]
        if pipeline.device and is_gpu_device(pipeline.device):
            feature_set = move_feature_set(feature_set, pipeline.device)
        prepare_heap()
        try:
            with limit_blas_threads():
                with pipeline.load_in_background():
                    raw_features = feature_set.measure_audio(self.audio)
                predictions = pipeline.predict_track(raw_features.extract_interval)
            return replace(predictions, mean_squares=raw_features.mean_squares)
        except DeviceMemoryError as error:
            raise InputError(f"{self.audio.name}: {error}") from None

    def get_predictions(self, pipeline: Pipeline) -> Predictions:
        """Return the outputs of the pipeline's networks."""
        return self.get_or_compute("network", pipeline.digest, Predictions, lambda: self._predict(pipeline))

    def get_views(self, names: Sequence[str]) -> list[Frames]:
        """Return the feature paper's "mfcc", "cqt" or "chroma". The audio is decoded at most once for all of them."""
        compute_views = functools.cache(lambda: qm.compute_views(self.audio, names))

        def get_view(name: str) -> Frames:
            return self.get_or_compute(f"qm_{name}", "", Frames, lambda: compute_views()[name])

        return [get_view(name) for name in names]

    def compute_msaf_feature(self, name: str) -> Frames:
        """Compute a feature that only MSAF has. The plugin's subclass implements it."""
        raise InputError(f"unknown feature {name!r}; outside MSAF the features are {', '.join(FEATURES)}")

    def _resample_embeddings(self, settings: Settings) -> Frames:
        """Return the embeddings on an even grid, which also covers the silences."""
        frames = self.get_predictions(build_pipeline(settings, "camhsa")).get_embeddings()
        times = np.arange(0, frames.duration, _EMBEDDING_PERIOD_SECONDS)
        return Frames(frames.get_nearest(times), times, frames.duration)

    def _compute_ivectors(self, settings: Settings) -> Frames:
        model = load_ivector_model(read_model(settings.ivector_model or "ivector", "ivector"))
        (frames,) = self.get_views([model.view])
        return replace(frames, values=model.extract(frames.values, settings.ivector_window))

    def _compute_gcca(self, settings: Settings) -> Frames:
        self.get_views([view for view in qm.VIEWS if f"qm_{view}" in settings.gcca_views])  # decodes once for all
        first, *others = (self.get_feature(name, settings) for name in settings.gcca_views)
        views = [first.values, *(other.get_nearest(first.times) for other in others)]
        n_dimensions = settings.gcca_dimensions or min(view.shape[1] for view in views)
        return replace(first, values=compute_gcca(views, n_dimensions))

    def get_feature(self, name: str, settings: Settings) -> Frames:
        """Return any feature by its MSAF id."""
        if name not in FEATURES:
            return self.compute_msaf_feature(name)
        if name == "camhsa":
            return self._resample_embeddings(settings)
        if name == "ivector":
            return self._compute_ivectors(settings)
        if name == "gcca":
            return self._compute_gcca(settings)
        (frames,) = self.get_views([name.removeprefix("qm_")])
        if name == "qm_cqt":
            return replace(frames, values=qm.reduce_cqt(frames.values, with_norm=settings.cqt_norm))
        return frames


class FeatureTrackCache(TrackCache):
    """A track that is known only by its input features, as precomputed chroma and training examples are."""

    def __init__(self, name: str, extract: FeatureExtractor) -> None:
        super().__init__(Audio(name))
        self._extract = extract

    def _predict(self, pipeline: Pipeline) -> Predictions:
        return pipeline.predict_track(self._extract)
