"""The library's entry points. None of them writes a file."""

import numbers
from collections.abc import Callable
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..audio.source import Audio, AudioSource
from ..errors import InputError, check_duration
from ..features.extraction import FEATURE_SETS, FRAME_SECONDS, build_chroma_features
from ..model.checkpoint import load_network_config
from ..settings import AnalysisSettings, NetworkSettings
from ..structure import Structure
from .algorithms import NetworkAlgorithm, resolve_algorithm
from .pipeline import build_pipeline
from .track_cache import FeatureTrackCache, TrackCache

NetworkAlgorithmId = Literal["camhsa", "camhsa_sc", "camhsa_vmo", "camhsa_gmm", "spectnt"]
AlgorithmId = Literal[NetworkAlgorithmId, "qm", "gcca", "ivector"]

_NNLS_BINS = 24
_DECODING_RATIO = 0.7  # of an analysis's time, including the spectra


class _ProgressReporter:
    """Passes on only ratios that rise, since some algorithms decode a track twice."""

    def __init__(self, callback: Callable[[float], object] | None) -> None:
        self._callback = callback
        self._last_ratio = -1.0

    def report_ratio(self, ratio: float) -> None:
        if self._callback is not None and ratio > self._last_ratio:
            self._last_ratio = ratio
            self._callback(ratio)

    def report_decoding(self, decoded_ratio: float) -> None:
        self.report_ratio(_DECODING_RATIO * decoded_ratio)


def analyze(
    source: AudioSource,
    sample_rate: float | None = None,
    *,
    algorithm: AlgorithmId = "camhsa",
    progress: Callable[[float], object] | None = None,
    max_duration: float | None = None,
    **settings: Unpack[AnalysisSettings],
) -> Structure:
    """Find a recording's sections, phrases and beats.

    Args:
        source: An audio or video file, as a path, bytes or an open binary file. Or samples: one-dimensional, or
            two-dimensional with the channels on the shorter axis.
        sample_rate: The rate of the samples in Hz. A file has its own.
        algorithm: An algorithm's id, such as "camhsa", "spectnt" or "qm".
        progress: Called in this thread with a ratio that rises from 0 to 1. An exception from it cancels the analysis.
        max_duration: In seconds. Longer audio is refused from its header, or as soon as decoding passes the limit.
        **settings: That algorithm's, such as `n_sections`, `detail`, `letters`, `snap`, `checkpoint` and `device`.

    Returns:
        The structure, with times in seconds.

    Raises:
        InputError: For input or a setting that cannot be used. It names the file and the cause.

    Example:
        >>> for section in analyze("song.mp3").sections:  # doctest: +SKIP
        ...     print(section.start, section.label, section.function)
    """
    implementation, validated_settings = resolve_algorithm(algorithm, settings)
    if max_duration is not None and not (isinstance(max_duration, numbers.Real) and float(max_duration) > 0):
        raise InputError(f"max_duration must be a positive number of seconds, not {max_duration!r}")
    reporter = _ProgressReporter(progress)
    reporter.report_ratio(0.0)
    audio = Audio(source, sample_rate, max_duration=max_duration, progress=reporter.report_decoding)
    structure = implementation.segment(TrackCache(audio), validated_settings)
    reporter.report_ratio(1.0)
    return structure


def embed(
    source: AudioSource,
    sample_rate: float | None = None,
    *,
    level: Literal["sections", "phrases"] = "sections",
    algorithm: NetworkAlgorithmId = "camhsa",
    **settings: Unpack[NetworkSettings],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's embeddings, which lie close together where the music repeats.

    They can be compared within a song, and not between songs. Silence before, between and after songs has no frames.

    Args:
        source: As for `analyze`.
        sample_rate: As for `analyze`.
        level: "sections" or "phrases".
        algorithm: "camhsa" or "spectnt".
        **settings: `checkpoint`, `detector` and `device`.

    Returns:
        The centre of each frame in seconds, and the frames × dimensions embeddings.

    Example:
        >>> times, embeddings = embed("song.mp3")  # doctest: +SKIP
        >>> similarity = embeddings @ embeddings.T  # doctest: +SKIP
    """
    implementation, validated_settings = resolve_algorithm(algorithm, settings)
    if not isinstance(implementation, NetworkAlgorithm):
        raise InputError(f"{algorithm} has no network, and so no embeddings")
    if level not in ("sections", "phrases"):
        raise InputError(f"level must be sections or phrases, not {level!r}")
    predictions = TrackCache(Audio(source, sample_rate)).get_predictions(
        build_pipeline(validated_settings, implementation.weights)
    )
    frames = predictions.get_embeddings(slice(1) if level == "sections" else slice(-1, None))
    return frames.times, frames.values


def analyze_features(
    *, nnls_chroma: ArrayLike, duration: float | None = None, **settings: Unpack[AnalysisSettings]
) -> Structure:
    """Run `camhsa` on NNLS chroma alone, as the McGill Billboard data set ships it. It finds no voice and no beats.

    Args:
        nnls_chroma: Frames × 24: twelve bass and then twelve treble classes from A. Frame k is at k · 4096 / 44100 s.
        duration: The track's length in seconds, by default that of the frames.
        **settings: As for `analyze`.

    Returns:
        The structure, with times in seconds.

    Example:
        >>> analyze_features(nnls_chroma=np.zeros((100, 24))).sections[0].function
        'silence'
    """
    implementation, validated_settings = resolve_algorithm("camhsa", settings)
    chroma = np.asarray(nnls_chroma, np.float32)
    if chroma.ndim != 2 or chroma.shape[1] != _NNLS_BINS or not len(chroma):
        raise InputError(f"nnls_chroma must be frames × 24, not {chroma.shape}")
    if not np.isfinite(chroma).all() or chroma.min() < 0:
        raise InputError("nnls_chroma must be finite and not negative")
    if duration is not None and not duration > 0:
        raise InputError(f"duration must be positive, not {duration}")
    check_duration("nnls_chroma", len(chroma) * FRAME_SECONDS)
    network = build_pipeline(validated_settings, "camhsa").network
    config = load_network_config(network)
    if FEATURE_SETS[config.feature_set].bins["chroma"] != _NNLS_BINS or "chroma" not in config.input_names:
        raise InputError(f"{network.path}: this network does not take NNLS chroma")
    return implementation.segment(
        FeatureTrackCache("nnls_chroma", build_chroma_features(chroma, duration).crop), validated_settings
    )
