"""From a track's input features to its predictions: song by song, first the detector and then the structure network."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from ..features.extraction import InputFeatures
from ..model.checkpoint import ModelFile, load_detector_config, read_model
from ..model.device import is_gpu_device, load_device_model, load_device_runner
from ..model.forward import Detection, extract_beat_logits, predict_song, run_detector, select_frames, sigmoid
from ..model.predictions import Predictions, SongPredictions
from ..model.runtime import load_graphs_in_background, load_model, load_runner
from ..postprocess.config import load_postprocess_config
from ..settings import Settings
from ..utils.hashing import build_cache_key
from .music_intervals import find_music, find_non_music
from .song_splitting import compute_content, find_song_boundaries

_GPU_CHUNKS_PER_CALL = 2  # of the detector, so that most songs need one call

# Returns the input features between two times in seconds; an end of None is the track's.
FeatureExtractor = Callable[[float, float | None], InputFeatures]


def add_vocal_probability(features: InputFeatures, detection: Detection) -> InputFeatures:
    """Add the structure network's input "voice"."""
    return replace(features, arrays=features.arrays | {"voice": sigmoid(detection.vocal)[:, None].astype(np.float16)})


@dataclass(frozen=True)
class Pipeline:
    """A structure network and the detector, on a device."""

    network: ModelFile
    detector: ModelFile
    device: str | None = None

    @property
    def digest(self) -> str:
        """The cache key of both models."""
        return build_cache_key(self.network.digest, self.detector.digest)

    def load_in_background(self) -> AbstractContextManager[None]:
        """Load the pretrained networks for the CPU during a `with` block, if a core is free for that."""
        return load_graphs_in_background([self.detector, self.network], self.device)

    def detect(self, features: InputFeatures) -> Detection | None:
        """Run the detector, or return None for features without the fine spectrogram, such as chroma alone."""
        if "spectrogram" not in features.arrays:
            return None
        config = load_detector_config(self.detector)
        if self.device and is_gpu_device(self.device):
            run = load_device_runner(self.detector, self.device)
            return run_detector(run, config, features, chunks_per_call=_GPU_CHUNKS_PER_CALL)
        return run_detector(load_runner(self.detector, self.device), config, features)

    def _find_song_boundaries(
        self, features: InputFeatures, span: tuple[float, float], gaps: np.ndarray
    ) -> list[float]:
        if not len(gaps):
            return []
        thresholds = load_postprocess_config(self.network).split_thresholds
        return find_song_boundaries(compute_content(features), span, gaps, thresholds)

    def _predict_song(
        self, features: InputFeatures, detection: Detection | None, music_intervals: np.ndarray
    ) -> SongPredictions:
        if self.device and is_gpu_device(self.device):
            model = load_device_model(self.network, self.device)
        else:
            model = load_model(self.network, self.device)
        song = predict_song(model, features, music_intervals)
        if detection is None or song.is_steady:
            return song
        first, last = select_frames(features, music_intervals)[[0, -1]].tolist()
        return replace(song, beat_logits=extract_beat_logits(detection, features, slice(first, last + 1)))

    def predict_performance(self, features: InputFeatures, detection: Detection | None) -> Predictions:
        """Predict one song, or several with only non-music between them, as in a concert."""
        non_music = find_non_music(features, detection.non_music if detection else None)
        music = find_music(features, non_music)
        if detection:
            features = add_vocal_probability(features, detection)
        boundaries = []
        if len(non_music) and len(music):
            boundaries = self._find_song_boundaries(features, (music[0, 0], music[-1, 1]), non_music)
        songs = tuple(
            self._predict_song(features, detection, intervals)
            for intervals in np.split(music, np.searchsorted(music[:, 0], boundaries))
            if len(intervals) or not boundaries
        )
        return Predictions(songs, features.duration, tuple(map(tuple, non_music.tolist())))

    def predict_track(self, extract: FeatureExtractor) -> Predictions:
        """Predict a whole track. Songs between silences are normalised separately, so each gets its own result."""
        whole = extract(0.0, None)
        boundaries = self._find_song_boundaries(whole, whole.sound_interval, np.reshape(whole.pauses, (-1, 2)))
        parts = itertools.starmap(extract, itertools.pairwise([0.0, *boundaries, None])) if boundaries else [whole]
        results = [self.predict_performance(part, self.detect(part)) for part in parts]
        songs = [song for result in results for song in result.songs]
        songs = [song for song in songs if len(song.music_intervals)] or songs[:1]
        non_music = tuple(interval for result in results for interval in result.non_music_intervals)
        content = None
        if len(songs) > 1:
            content = compute_content(whole)
            content = replace(content, values=content.values.astype(np.float16))
        return Predictions(tuple(songs), whole.duration, non_music, content)


def build_pipeline(settings: Settings, default_network: str) -> Pipeline:
    """Load the models that `settings` name, or else the pretrained `default_network` and the pretrained detector."""
    network = read_model(settings.checkpoint or default_network, "network")
    return Pipeline(network, read_model(settings.detector or "detector", "detector"), settings.device)
