"""The QM Segmenter and its features."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.stats
from scipy.spatial.distance import jensenshannon
from sklearn.cluster import kmeans_plusplus
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA

from msaf_camhsa.audio.source import Audio
from msaf_camhsa.features.frames import Frames
from msaf_camhsa.qm import clustering, features, hmm, ivectors, segmenter
from msaf_camhsa.qm.gcca import compute_gcca, project_views
from msaf_camhsa.structure import get_boundaries


def test_reduce_cqt_matches_sklearn_pca():
    decibels = np.random.default_rng(0).normal(-40, np.linspace(1, 9, 64), (300, 64))
    expected = 10 * PCA(20, svd_solver="full").fit_transform(features.normalise_frames(decibels))
    np.testing.assert_allclose(np.abs(features.reduce_cqt(decibels)), np.abs(expected), atol=1e-6)


def generate_noisy_views(widths):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(2000, 3)) * [3, 1.2, 0.5]
    return shared, [shared @ rng.normal(size=(3, width)) + rng.normal(size=(2000, width)) for width in widths]


def test_project_views_matches_sklearn_cca_for_two_views():
    _, views = generate_noisy_views((8, 6))
    expected_views = CCA(3, max_iter=5000, tol=1e-12).fit_transform(*views)
    for actual, expected in zip(project_views(views, 3, regularisation=0), expected_views, strict=True):
        assert all(abs(np.corrcoef(actual[:, axis], expected[:, axis])[0, 1]) > 0.9999 for axis in range(3))


def test_compute_gcca_recovers_shared_factor_from_rank_deficient_views():
    shared, views = generate_noisy_views((8, 6, 7))
    views[0] = np.hstack([views[0], views[0], np.ones((2000, 1))])
    assert abs(np.corrcoef(compute_gcca(views, 3)[:, 0], shared[:, 0])[0, 1]) > 0.95
    assert not compute_gcca([np.ones((50, 4)), np.zeros((50, 5))], 4).any()


def test_ivector_model_recovers_latent_factors():
    rng = np.random.default_rng(0)
    means = 8 * rng.normal(size=(4, 20))
    loadings = 0.6 * rng.normal(size=(4, 20, 2))
    factors = rng.normal(size=(600, 2)).repeat(15, axis=0)
    components = rng.integers(4, size=9000)
    frames = means[components] + np.einsum("ndr,nr->nd", loadings[components], factors) + rng.normal(size=(9000, 20))
    excerpts = ivectors.sample_excerpts("mfcc", np.split(frames, 5))
    background = ivectors.fit_background(excerpts, 4)
    model = ivectors.IvectorModel(
        "mfcc", 15, background, ivectors.fit_variability(excerpts, background, window=15, rank=2)
    )
    actual = model.extract(frames)[7::15]
    expected = factors[7::15]
    residual = np.linalg.lstsq(actual, expected - expected.mean(axis=0))[1].sum() / len(expected)
    assert residual < 0.05 * expected.var(axis=0).sum()
    np.testing.assert_allclose(actual.std(axis=0), 1, atol=0.15)


def test_sample_excerpts_is_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr(ivectors, "_MAX_EXCERPTS", 20)
    excerpts = ivectors.sample_excerpts("mfcc", (np.full((600, 20), track) for track in range(100)))
    assert len(excerpts) == 20
    assert 30 < excerpts.mean() < 70


def test_gcca_and_cqt_are_invariant_to_eigenvector_signs(monkeypatch):
    _, views = generate_noisy_views((24, 6))
    expected = np.hstack([compute_gcca(views, 6), features.reduce_cqt(views[0])])
    eigh = np.linalg.eigh
    rng = np.random.default_rng(0)

    def decompose_with_random_signs(matrix):
        result = eigh(matrix)
        return result._replace(eigenvectors=result.eigenvectors * rng.choice([-1, 1], len(matrix)))

    monkeypatch.setattr(np.linalg, "eigh", decompose_with_random_signs)
    for _ in range(3):
        np.testing.assert_allclose(
            np.hstack([compute_gcca(views, 6), features.reduce_cqt(views[0])]), expected, atol=1e-9
        )


def test_log_emissions_match_scipy():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(50, 3))
    model = hmm.GaussianHmm(rng.normal(size=(4, 3)), np.cov(rng.normal(size=(3, 30))), np.eye(4))
    expected = np.array(
        [scipy.stats.multivariate_normal(mean, model.covariance).logpdf(points) for mean in model.means]
    )
    log_emissions, offset = hmm._compute_log_emissions(points, points.T @ points / 50, model)
    np.testing.assert_allclose(log_emissions.T, expected - expected.max(axis=0), atol=1e-9)
    assert offset == pytest.approx(expected.max(axis=0).sum())


@pytest.mark.parametrize("chunk_frames", [1, 2, 3, 16])
def test_forward_backward_matches_path_enumeration(chunk_frames, monkeypatch):
    monkeypatch.setattr(hmm, "_CHUNK_FRAMES", chunk_frames)
    rng = np.random.default_rng(0)
    emissions = rng.random((5, 3))
    transitions = rng.dirichlet(np.ones(3), 3)
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    weights = emissions[np.arange(5), paths].prod(axis=1) * transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1) / 3
    probabilities = weights / weights.sum()
    states = np.eye(3)[paths]
    posteriors, counts, log_likelihood = hmm.run_forward_backward(emissions, transitions)
    assert log_likelihood == pytest.approx(np.log(weights.sum()))
    np.testing.assert_allclose(posteriors, np.tensordot(probabilities, states, 1))
    np.testing.assert_allclose(counts, np.einsum("p,pni,pnj->ij", probabilities, states[:, :-1], states[:, 1:]))


def test_forward_backward_does_not_underflow_when_every_transition_is_improbable():
    expected = np.eye(3)[np.arange(200) % 3]
    transitions = np.eye(3) + 1e-11
    posteriors, _, log_likelihood = hmm.run_forward_backward(expected + np.exp(-60), transitions)
    np.testing.assert_allclose(posteriors, expected, atol=1e-3)
    assert log_likelihood == pytest.approx(199 * np.log(1e-11) - np.log(3))


def test_forward_backward_propagates_the_first_frame_through_all_chunks_in_linear_time(monkeypatch):
    filter_chunks = Mock(wraps=hmm._filter_chunks)
    monkeypatch.setattr(hmm, "_filter_chunks", filter_chunks)
    emissions = np.ones((40 * hmm._CHUNK_FRAMES, 2))
    emissions[0] = 0.9, 0.1
    posteriors, _, _ = hmm.run_forward_backward(emissions, np.eye(2))
    np.testing.assert_allclose(posteriors[:, 0], 0.9)
    assert sum(len(call.args[0]) for call in filter_chunks.call_args_list) <= 5 * 40


def test_fit_hmm_recovers_means_covariance_and_transitions(monkeypatch):
    monkeypatch.setattr(hmm, "_TOLERANCE", 0)
    means = np.array([[-2.0, -1.0], [2.0, 1.0]])
    covariance = np.array([[1.0, -0.4], [-0.4, 0.5]])  # that of all frames together is [[5, 1.6], [1.6, 1.5]]
    noise = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 1000)
    model, _ = hmm.fit_hmm(means[np.repeat([0, 1] * 10, 50)] + noise, 2)
    np.testing.assert_allclose(np.sort(model.means, axis=0), means, atol=0.15)
    np.testing.assert_allclose(model.covariance, covariance, atol=0.1)
    np.testing.assert_allclose(np.diag(model.transitions), 0.98, atol=0.005)


def test_histogram_divergences_match_scipy():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(15, np.ones(40) / 40, 6)
    centres = rng.dirichlet(np.ones(40), 3)
    expected = [[2 * jensenshannon(row, centre) ** 2 for centre in centres] for row in counts]
    np.testing.assert_allclose(clustering.HistogramDivergences(counts)(centres).T, expected, atol=1e-8)


def test_select_initial_frames_matches_sklearn():
    rng = np.random.default_rng(0)
    for n_states, n_types in itertools.product((1, 3, 40), (1, 4, 10)):
        counts = rng.multinomial(15, rng.dirichlet(np.ones(n_states)), 200)
        _, expected = kmeans_plusplus(counts.astype(float), n_types, random_state=0)
        assert clustering.select_initial_frames(counts, n_types) == expected.tolist()


def test_segment_recovers_synthetic_structure():
    rng = np.random.default_rng(0)
    parts = np.repeat([0, 1, 0, 2, 1, 0], 120)
    values = 2 * rng.normal(size=(3, 6, 20))[parts, np.arange(720) % 6] + rng.normal(size=(720, 20))
    structure = segmenter.segment(Frames(values, 0.2 * np.arange(720), 144), 3)
    assert [section.label for section in structure.sections] == list("ABACBA")
    np.testing.assert_allclose(get_boundaries(structure.sections), 24 * np.arange(7), atol=1.5)


@pytest.mark.parametrize("radius", [1, 3, 40])
def test_count_neighbour_types_covers_both_sides_and_excludes_the_frame(radius):
    types = np.random.default_rng(0).integers(3, size=30)
    neighbourhoods = np.lib.stride_tricks.sliding_window_view(np.pad(types, radius, mode="edge"), 2 * radius + 1)
    expected = [(np.delete(neighbourhoods, radius, axis=1) == label).sum(axis=1) for label in range(3)]
    np.testing.assert_array_equal(clustering.count_neighbour_types(types, 3, radius), expected)


@pytest.mark.parametrize("seed", range(3))
def test_cluster_histograms_is_invariant_to_summation_order(seed):
    """Ten disjoint histograms are equidistant from five centres, so rounding errors could break the ties."""
    rng = np.random.default_rng(seed)
    probabilities = np.kron(np.eye(10), np.full(4, 0.25))
    counts = rng.multinomial(15, probabilities.repeat(50, axis=0))
    shuffled = counts[:, rng.permutation(40)]
    np.testing.assert_array_equal(*(clustering.cluster_histograms(variant, 5, 20) for variant in (counts, shuffled)))


@pytest.mark.parametrize(("hz", "pitch_class"), [(261.63, 0), (440, 9), (1975.5, 11)])
def test_compute_views_peaks_at_pitch_class_and_band_of_a_sine(hz, pitch_class):
    views = features.compute_views(Audio(np.sin(2 * np.pi * hz * np.arange(64000) / 32000), 32000), ("chroma", "cqt"))
    assert views["chroma"].values[5].argmax() == pitch_class
    assert views["cqt"].values[5].argmax() == round(8 * np.log2(hz / 62))


def test_decode_states_uses_learned_transitions(monkeypatch):
    """A classifier of single frames has an accuracy of only 84% on this input."""
    monkeypatch.setattr(hmm, "_TOLERANCE", 0)  # the initial means are close, so the first iterations gain little
    expected = np.repeat([0, 1] * 5, 100)
    states = hmm.decode_states(2 * expected[:, None] + np.random.default_rng(0).normal(size=(1000, 1)), 2)
    assert max(np.mean(states == expected), np.mean(states != expected)) > 0.97


def test_cluster_histograms_breaks_ties_by_neighbours():
    counts = np.array([[16, 0], [0, 16]]).repeat(100, axis=0)
    counts[[50, 150]] = 8
    types = clustering.cluster_histograms(counts, 2, 20)
    assert np.flatnonzero(np.diff(types)).tolist() == [99]


def test_add_type_changes_merges_changes_within_one_second():
    types = np.repeat([0, 1, 2, 0], [50, 3, 47, 50])
    frames = Frames(np.zeros((150, 1)), 0.2 * np.arange(150), 30)
    assert segmenter._add_type_changes(frames, types, np.array([0, 30])).tolist() == [0, 9.9, 19.9, 30]


def test_phrases_have_twice_the_types_of_sections():
    counts = 15 * np.eye(6, dtype=int).repeat(60, axis=0)
    frames = Frames(np.zeros((360, 1)), 0.2 * np.arange(360), 72)
    assert [len(set(segmenter.cluster_frames(frames, counts, 3, level))) for level in (0, 1)] == [3, 6]
