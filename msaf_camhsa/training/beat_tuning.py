"""Scores and searches the beat decoder's settings."""

from collections.abc import Sequence

import numpy as np

from ..evaluation.scores import score_beats
from ..postprocess.beats.bars import decode_beats
from ..postprocess.beats.config import BeatConfig
from ..structure import Structure
from .search import Grids, tune_config
from .validation import Scores, ValidationTrack, average_scores, prefix_real_scores

_COLLECTIONS_WITHOUT_BEATS = ("speech", "rubato")
BEAT_GRIDS: Grids = {
    "tempo_prior_bpm": (105, 120, 135, 150, 170),
    "tempo_prior_weight": (0.05, 0.15, 0.25, 0.4, 0.6),
    "subdivision_penalty": (0, 0.15, 0.3, 0.5, 0.8),
    "bar_periodicity_weight": (0, 0.1, 0.2, 0.4, 0.8),
    "tempo_deviation_cost": (0, 0.5, 1, 2, 4),
    "tempo_drift_cost": (6, 12, 20, 30, 50),
    "tempo_jump_cost": (2, 3.5, 5, 8, 12),
    "salience_threshold": (0.1, 0.2, 0.3, 0.4),
    "irregularity_weight": (0, 1, 2, 4),
    "run_cost_scale": (0.5, 0.8, 1.1, 1.5),
    "grid_loss_tolerance": (0.05, 0.1, 0.2, 0.3, 0.45),
    "offbeat_vote_threshold": (0.08, 0.15, 0.25, 0.4),
    "downbeat_smoothing": (0.03, 0.06, 0.1, 0.15),
    "boundary_downbeat_weight": (3, 8, 14, 22),
    "irregular_bar_cost": (8, 11, 15, 20),
    "rare_meter_bar_cost": (0.2, 0.5, 0.8, 1.2),
}


def score_beat_grids(tracks: Sequence[ValidationTrack], config: BeatConfig) -> Scores:
    """Return the mean beat scores, and the ratio of the speech and rubato tracks that get no beats."""
    rows = []
    for track in tracks:
        example = track.example
        expects_no_beats = example.collection in _COLLECTIONS_WITHOUT_BEATS
        if not example.reference.beats and not expects_no_beats:
            continue
        grids = [grid for song in track.predictions.songs if (grid := decode_beats(song, config))]
        if expects_no_beats:
            rows.append((example.collection, {"no beats": float(not grids)}))
            continue
        beats = np.concatenate([[], *(grid.beats for grid in grids)])
        downbeats = np.concatenate([[], *(grid.downbeats for grid in grids)])
        estimate = Structure(0, (), (), beats=tuple(beats), downbeats=tuple(downbeats))
        rows.append(prefix_real_scores(example.collection, score_beats(example.reference, estimate)))
    return average_scores(rows)


def tune_beats(tracks: Sequence[ValidationTrack], config: BeatConfig) -> BeatConfig:
    """Return the settings with the best beat scores that a search from `config` finds."""
    return tune_config(config, BEAT_GRIDS, lambda candidate: score_beat_grids(tracks, candidate))
