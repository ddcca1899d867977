"""Boundary snapping, the paper's decoders, and the cascades."""

import librosa
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from test_postprocess import CONFIG

from msaf_camhsa.postprocess import cascades, peaks
from msaf_camhsa.postprocess.beats.beat_grid import BeatGrid
from msaf_camhsa.postprocess.boundaries import snap_boundaries
from msaf_camhsa.structure import format_label


def snap_time(time, activations_by_beat=None):
    """Snap to 16 beats that are just within `snap_radius` of each other. Times are in beats; beat 4 is a downbeat."""
    period = 0.9 * CONFIG.snap_radius
    grid = BeatGrid(period * np.arange(16), np.arange(16) % 4 + 1)
    activations = np.full(16, 0.01)
    for beat, activation in (activations_by_beat or {}).items():
        activations[beat] = activation
    return snap_boundaries(np.array([period * time]), grid, activations, CONFIG)[0] / period


def test_snap_boundaries_prefers_a_downbeat_by_downbeat_preference():
    assert snap_time(4.9, {4: 1.1 / CONFIG.downbeat_preference, 5: 1}) == pytest.approx(4)
    assert snap_time(4.9, {4: 0.9 / CONFIG.downbeat_preference, 5: 1}) == pytest.approx(5)


def test_snap_boundaries_ignores_beats_beyond_snap_radius():
    assert snap_time(5.3, {4: 1, 5: 0.1}) == pytest.approx(5)


def test_snap_boundaries_leaves_a_boundary_that_is_far_from_every_beat():
    assert snap_time(30) == pytest.approx(30)


def test_pick_peaks_compares_with_the_running_median():
    activation = np.append(np.zeros(100), np.full(100, 0.5))
    activation[[30, 60, 150, 170]] = 0.4, 0.2, 0.7, 0.9
    assert peaks.pick_peaks(activation, period=0.5, offset=0.3, window=16).tolist() == [30, 170]


def test_find_class_changes_matches_librosa():
    rng = np.random.default_rng(0)
    posteriors = 0.5 * np.eye(4)[np.repeat([0, 2, 1, 2], 40)] + 0.5 * rng.dirichlet(np.full(4, 0.2), 160)
    states = librosa.sequence.viterbi((posteriors.T + 0.01) / 1.04, librosa.sequence.transition_loop(4, 0.999))
    expected = (np.flatnonzero(np.diff(states)) + 1).tolist()
    assert len(expected) == 3
    assert peaks.find_class_changes(posteriors, 0.999).tolist() == expected


def test_format_label_continues_with_upper_case_letters():
    assert [format_label(number) for number in (0, 25, 26, 27, 702)] == ["A", "Z", "AA", "AB", "AAA"]


@pytest.mark.parametrize(
    ("clusterer", "n_classes"),
    [("cluster_spectrally", 3), ("cluster_oracle_symbols", 3), ("fit_mixture", 3), ("fit_mixture", None)],
)
def test_cascade_recovers_the_generating_classes(clusterer, n_classes):
    classes = np.repeat([0, 1, 0, 2, 1, 2], 30)
    features = 3 * np.eye(8)[classes] + np.random.default_rng(0).normal(0, 0.1, (180, 8))
    posteriors = getattr(cascades, clusterer)(features, 0, n_classes)
    assert posteriors.shape == (180, 3)
    assert adjusted_rand_score(classes, posteriors.argmax(axis=1)) > 0.9
