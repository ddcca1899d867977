"""Searches a structure network's post-processing settings on validation tracks."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from ..evaluation.scores import sample_functions
from ..postprocess.config import PostprocessConfig
from .albums import Albums
from .search import Grids, tune_config
from .validation import PARTIAL_SCORES, ValidationTrack, score_structures

_MIN_CALIBRATION_SECTIONS = 50
_MIN_ALBUM_SONGS = 50
_THRESHOLDS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.65)
_RADII = (0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7)
_WEIGHTS = (0, 0.5, 1, 1.5, 2, 3, 4)
SECTION_GRIDS: Grids = {
    ("thresholds", 0): _THRESHOLDS,
    ("initial_radii", 0): _RADII,
    "floor_scale": (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2),
    "class_change_weight": (0, 0.01, 0.02, 0.04, 0.08),
    "solo_threshold": (0.45, 0.6, 0.75, 0.9),
    "vocal_weight": _WEIGHTS,
    ("loudness_weights", 0): _WEIGHTS,
    ("loudness_weights", 1): _WEIGHTS,
    "snap_radius": (0.3, 0.4, 0.5, 0.7, 1.0),
    "downbeat_preference": (2, 4, 8, 16),
}
PHRASE_GRIDS: Grids = {("thresholds", 1): _THRESHOLDS, ("initial_radii", 1): _RADII}
# The paper's decoders have no other settings, at sections and at phrases.
PAPER_GRIDS: dict[str, tuple[Grids, Grids]] = {
    "peaks": ({("thresholds", 0): _THRESHOLDS, "median_seconds": (8, 16, 32)}, {("thresholds", 1): _THRESHOLDS}),
    "viterbi": ({"stay_probability": (0.9, 0.99, 0.999, 1 - 1e-5, 1 - 1e-7, 1 - 1e-10, 1 - 1e-14)}, {}),
}
_SPLIT_THRESHOLDS = (0.4, 0.46, 0.52, 0.57, 0.62, 0.66, 0.7, 0.75, 0.8, 0.85)
SPLIT_GRIDS: Grids = {("split_thresholds", 0): _SPLIT_THRESHOLDS, ("split_thresholds", 1): _SPLIT_THRESHOLDS}
LINK_GRIDS: Grids = {"link_threshold": (0.25, 0.3, 0.35, 0.4, 0.45, 0.55, 0.65, 0.75)}


def _fit_calibration(tracks: Sequence[ValidationTrack], config: PostprocessConfig) -> tuple[float, float]:
    """Fit Platt scaling, so that a ratio p of the functions with confidence p is correct."""
    confidences = []
    is_correct = []
    for track in tracks:
        reference = track.example.reference.sections
        has_functions = bool(reference) and all(section.function for section in reference[1:-1])
        if track.example.collection in PARTIAL_SCORES or not has_functions:
            continue
        for section in track.estimate_structure(replace(config, calibration=(1.0, 0.0))).sections:
            if section.confidence is not None and section.is_music:
                functions = sample_functions(reference, np.linspace(section.start, section.end, 22)[1:-1])
                confidences.append(section.confidence)
                is_correct.append(np.mean(functions == section.function) > 0.5)
    if len(confidences) < _MIN_CALIBRATION_SECTIONS:
        return config.calibration
    probabilities = np.clip(confidences, 1e-3, 1 - 1e-3)
    logits = np.log(probabilities / (1 - probabilities))
    signs = np.where(is_correct, 1, -1)
    slope, offset = minimize(lambda line: np.logaddexp(0, -signs * (line[0] * logits + line[1])).mean(), [1, 0]).x
    return round(float(slope), 3), round(float(offset), 3)


def tune_network(tracks: Sequence[ValidationTrack], config: PostprocessConfig) -> PostprocessConfig:
    """Search the settings of each level that the network has, and then calibrate the confidences."""
    n_levels = len(tracks[0].network.max_classes)
    grids_by_level = PAPER_GRIDS.get(config.decoder, (SECTION_GRIDS, PHRASE_GRIDS))[:n_levels]
    for level, grids in zip(("sections", "phrases"), grids_by_level, strict=False):
        config = tune_config(config, grids, functools.partial(score_structures, tracks, level=level))
    return replace(config, calibration=_fit_calibration(tracks, config))


def tune_song_splitting(albums: Albums, config: PostprocessConfig) -> PostprocessConfig:
    """Search the thresholds that split a file into songs and that link their labels."""
    if len(albums.songs) < _MIN_ALBUM_SONGS:
        return config
    config = tune_config(config, SPLIT_GRIDS, albums.score_splits)
    return tune_config(config, LINK_GRIDS, albums.score_links)
