"""The registry of algorithms, which the library, the plugin, the command line and `compare` all read."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..model.checkpoint import load_network_config, read_model
from ..postprocess.beats.bars import decode_beats
from ..postprocess.beats.config import load_beat_config
from ..postprocess.config import load_postprocess_config
from ..postprocess.key import add_keys
from ..postprocess.loudness import add_loudness
from ..postprocess.postprocessor import Clusterer, Postprocessor
from ..settings import Settings
from ..structure import Structure, index_labels
from .pipeline import build_pipeline
from .track_cache import FEATURES, TrackCache


def _map_levels(n_levels: int) -> list[int]:
    """Map the levels of a given hierarchy to ours: the coarser half to sections (0), and the rest to phrases (1)."""
    return [2 * index // n_levels for index in range(n_levels)]


@dataclass(frozen=True)
class NetworkAlgorithm:
    """Post-processes a network's predictions.

    Attributes:
        weights: The name of its pretrained network.
        settings: The names of the settings that it reads.
        clusterer: For a cascade, the function in `postprocess.cascades` that replaces the network's mixture.
        decoder: For a cascade, its boundary decoder.
    """

    weights: str
    settings: tuple[str, ...]
    clusterer: str | None = None
    decoder: str | None = None

    def _build_clusterer(self, settings: Settings) -> Clusterer | None:
        if self.clusterer is None:
            return None
        from ..postprocess import cascades  # loads scikit-learn

        clusterer = getattr(cascades, self.clusterer)
        return functools.partial(
            cascades.compute_cascade_posteriors, clusterer=clusterer, classes=settings.classes_per_level
        )

    def _build_postprocessor(self, track: TrackCache, settings: Settings) -> Postprocessor:
        pipeline = build_pipeline(settings, self.weights)
        predictions = track.get_predictions(pipeline)
        config = load_postprocess_config(pipeline.network)
        beat_config = load_beat_config(pipeline.detector)
        return Postprocessor(
            predictions,
            [decode_beats(song, beat_config, settings.tempo, settings.beats_per_bar) for song in predictions.songs],
            load_network_config(pipeline.network),
            replace(config, decoder=self.decoder or settings.decoder or config.decoder),
            read_model("functions", "functions").arrays,
            settings.letters,
            settings.snap,
            self._build_clusterer(settings),
        )

    def segment(self, track: TrackCache, settings: Settings) -> Structure:
        """Find the track's sections, phrases and beats."""
        postprocessor = self._build_postprocessor(track, settings)
        try:
            structure = postprocessor.build_structure(n_sections=settings.n_sections, detail=settings.detail)
        except InputError as error:
            raise InputError(f"{track.audio.name}: {error}") from None
        structure = add_keys(structure, postprocessor.predictions.songs, read_model("key", "key").arrays)
        mean_squares = postprocessor.predictions.mean_squares
        return structure if mean_squares is None else add_loudness(structure, mean_squares)

    def label(self, track: TrackCache, settings: Settings, levels: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Label the segments between given boundaries in seconds, coarse level first."""
        postprocessor = self._build_postprocessor(track, settings)
        return list(map(postprocessor.label_segments, _map_levels(len(levels)), levels, strict=True))


@dataclass(frozen=True)
class QmAlgorithm:
    """The QM Segmenter on `feature`, or on the feature that the settings name."""

    feature: str
    settings: tuple[str, ...]

    def segment(self, track: TrackCache, settings: Settings) -> Structure:
        """Find the track's sections and phrases."""
        from ..qm import segmenter as qm

        return qm.segment(track.get_feature(settings.feature or self.feature, settings), settings.types)

    def label(self, track: TrackCache, settings: Settings, levels: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Label the segments between given boundaries in seconds, coarse level first."""
        from ..qm import segmenter as qm

        frames = track.get_feature(settings.feature or self.feature, settings)
        counts = qm.count_states(frames)
        types = [qm.cluster_frames(frames, counts, settings.types, level) for level in range(min(len(levels), 2))]
        return [
            index_labels(qm.find_majority_types(frames, types[level], times))
            for level, times in zip(_map_levels(len(levels)), levels, strict=True)
        ]


Algorithm = NetworkAlgorithm | QmAlgorithm

_BEAT_SETTINGS = ("snap", "tempo", "beats_per_bar")
_JOINT_SETTINGS = (*FEATURES["camhsa"], "decoder", "detail", "n_sections", "letters", *_BEAT_SETTINGS)
_CASCADE_SETTINGS = (*FEATURES["camhsa"], "classes", *_BEAT_SETTINGS)
ALGORITHMS: dict[str, Algorithm] = {
    "camhsa": NetworkAlgorithm("camhsa", _JOINT_SETTINGS),
    "camhsa_sc": NetworkAlgorithm("camhsa", _CASCADE_SETTINGS, "cluster_spectrally", "viterbi"),
    "camhsa_vmo": NetworkAlgorithm("camhsa", _CASCADE_SETTINGS, "cluster_oracle_symbols", "viterbi"),
    "camhsa_gmm": NetworkAlgorithm("camhsa", _CASCADE_SETTINGS, "fit_mixture", "peaks"),
    "spectnt": NetworkAlgorithm("spectnt", _JOINT_SETTINGS),
    "qm": QmAlgorithm("qm_cqt", ("types", "feature", *itertools.chain(*FEATURES.values()))),
    "gcca": QmAlgorithm("gcca", ("types", *FEATURES["gcca"])),
    "ivector": QmAlgorithm("ivector", ("types", *FEATURES["ivector"])),
}


def resolve_algorithm(algorithm_id: str, settings: Mapping[str, object]) -> tuple[Algorithm, Settings]:
    """Return an algorithm and its validated settings. A setting that it would ignore is an error."""
    if algorithm_id not in ALGORITHMS:
        raise InputError(f"unknown algorithm {algorithm_id!r}; choose from {', '.join(ALGORITHMS)}")
    algorithm = ALGORITHMS[algorithm_id]
    if unknown := sorted(settings.keys() - set(algorithm.settings)):
        raise InputError(f"{algorithm_id} has no setting {unknown[0]!r}; it has {', '.join(algorithm.settings)}")
    return algorithm, Settings(**settings)  # type: ignore[arg-type]
