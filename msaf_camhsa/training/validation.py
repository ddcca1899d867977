"""Runs the pipeline on held-out examples, as it runs for users, and scores the resulting structures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..annotations.labels import strip_reference_variations
from ..evaluation.roles import score_highlights, score_roles
from ..evaluation.scores import compute_function_accuracy, score_level
from ..inference.pipeline import Pipeline
from ..model.checkpoint import ModelFile, load_network_config, read_model
from ..model.config import NetworkConfig
from ..model.forward import Detection
from ..model.predictions import Predictions
from ..postprocess.beats.bars import decode_beats
from ..postprocess.beats.beat_grid import BeatGrid
from ..postprocess.beats.config import load_beat_config
from ..postprocess.config import PostprocessConfig
from ..postprocess.postprocessor import Postprocessor
from ..structure import Structure
from .examples import Example

Scores = dict[str, float]

# The collections of real recordings. Their scores are reported apart, with the collection's name as a prefix.
REAL_COLLECTIONS = ("bands", "songs", "dance")
PARTIAL_SCORES = {"songs": score_roles, "dance": score_highlights}  # their references cover only parts of a track


@dataclass(frozen=True)
class ValidationTrack:
    """A held-out example with everything that does not depend on the structure's post-processing settings."""

    example: Example
    detection: Detection | None
    predictions: Predictions
    beat_grids: list[BeatGrid | None]
    network: NetworkConfig
    function_weights: Mapping[str, np.ndarray]

    def estimate_structure(self, config: PostprocessConfig, n_levels: int = 1) -> Structure:
        postprocessor = Postprocessor(self.predictions, self.beat_grids, self.network, config, self.function_weights)
        return postprocessor.build_structure(n_levels=n_levels)


def pair_with_pretrained(checkpoint: ModelFile, device: str | None) -> Pipeline:
    """Return the pipeline of a checkpoint of either kind and the pretrained model of the other kind."""
    if checkpoint.kind == "network":
        return Pipeline(checkpoint, read_model("detector", "detector"), device)
    return Pipeline(read_model("camhsa", "network"), checkpoint, device)


def predict_examples(pipeline: Pipeline, examples: Sequence[Example]) -> list[ValidationTrack]:
    """Run both networks and the beat decoder. An example without a spectrogram keeps its own input "voice"."""
    beat_config = load_beat_config(pipeline.detector)
    network = load_network_config(pipeline.network)
    function_weights = read_model("functions", "functions").arrays
    tracks = []
    for example in examples:
        detection = pipeline.detect(example.features)
        predictions = pipeline.predict_performance(example.features, detection)
        beat_grids = [decode_beats(song, beat_config) for song in predictions.songs]
        tracks.append(ValidationTrack(example, detection, predictions, beat_grids, network, function_weights))
    return tracks


def average_scores(rows: Iterable[tuple[str, Mapping[str, float]]]) -> Scores:
    """Average each score over (collection, scores) rows, without NaN. A collection counts by the root of its size."""
    values_by_name = defaultdict(list)
    for collection, scores in rows:
        for name, value in scores.items():
            if not np.isnan(value):
                values_by_name[name].append((collection, value))
    means = {}
    for name, pairs in values_by_name.items():
        collections, values = zip(*pairs, strict=True)
        sizes = Counter(collections)
        means[name] = float(np.average(values, weights=[sizes[collection] ** -0.5 for collection in collections]))
    return means


def prefix_real_scores(collection: str, scores: Mapping[str, float]) -> tuple[str, Scores]:
    """Return a row for `average_scores`, in which a real collection's scores have its name as a prefix."""
    prefix = f"{collection} " if collection in REAL_COLLECTIONS else ""
    return collection, {prefix + name: value for name, value in scores.items()}


def compute_whole_bar_ratio(structure: Structure) -> float:
    """Return the ratio of the inner sections with beats that have whole bars, or NaN if there are none.

    The first and last sections are left out, since a pickup or a final chord rightly makes their lengths fractional.
    """
    music = [section for section in structure.sections if section.is_music]
    bar_counts = [bars for section in music[1:-1] if (bars := structure.bars(section))]
    return float(np.mean([bars.is_integer() for bars in bar_counts])) if bar_counts else np.nan


def _score_track(track: ValidationTrack, config: PostprocessConfig, level: str) -> Scores:
    example = track.example
    reference = strip_reference_variations(example.reference).levels[level]
    if not reference:
        return {}
    estimate = track.estimate_structure(config, n_levels=2 if level == "phrases" else 1)
    if example.collection in PARTIAL_SCORES:
        scores = PARTIAL_SCORES[example.collection](example.reference.sections, estimate.sections)
        return scores | ({"whole bars": compute_whole_bar_ratio(estimate)} if example.collection == "songs" else {})
    level_scores = score_level(reference, estimate.levels[level], frame_seconds=0.5)
    scores = {"HR.5F": level_scores["HR.5F"], "HR3F": level_scores["HR3F"]}
    if all(segment.label for segment in reference):
        scores["PWF"] = level_scores["PWF"]
    has_functions = any(segment.function and segment.is_music for segment in reference)
    if level == "sections" and has_functions and track.network.has_functions:
        scores["function accuracy"] = compute_function_accuracy(example.reference, estimate)
    return scores


def score_structures(tracks: Sequence[ValidationTrack], config: PostprocessConfig, level: str = "sections") -> Scores:
    """Return the mean scores of one level."""
    return average_scores(
        prefix_real_scores(track.example.collection, _score_track(track, config, level)) for track in tracks
    )
