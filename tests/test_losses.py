"""The mixture and the losses."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

from msaf_camhsa.features.extraction import FEATURE_SETS
from msaf_camhsa.model.checkpoint import get_pretrained_path, read_model
from msaf_camhsa.model.gmm import find_initial_means, run_unfolded_em
from msaf_camhsa.model.inputs import build_network_inputs
from msaf_camhsa.model.torch_runtime import load_module, to_tensors
from msaf_camhsa.training import losses
from msaf_camhsa.training.losses import LossWeights
from msaf_camhsa.training.presets import PRESETS

ENTROPY_ONLY = LossWeights(boundary_dice=0, cluster_dice=0)


def build_abab_features(config):
    """Return 140 feature frames in four sections of 35."""
    rng = np.random.default_rng(2)
    bins = FEATURE_SETS[config.feature_set].bins
    return {name: rng.random((2, width), np.float32)[[0, 1, 0, 1]].repeat(35, axis=0) for name, width in bins.items()}


def build_abab_targets(n_levels=1):
    frames = torch.arange(20)
    classes = frames // 5 % 2
    return {
        "boundaries": (torch.arange(140) % 35 == 0).float().expand(n_levels, -1),
        "classes": classes.expand(n_levels, -1),
        "functions": classes,
        "sections": frames // 5,
        "elapsed": frames % 5,
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("xp", [np, torch])
def test_unfolded_em_matches_scikit_learn(xp):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 4)) + 2 * rng.integers(3, size=(200, 1))
    means = rng.normal(size=(3, 4))
    initial = {"weights_init": np.full(3, 1 / 3), "means_init": means, "precisions_init": np.ones((3, 4))}
    oracle = GaussianMixture(3, covariance_type="diag", reg_covar=0.1, max_iter=9, tol=0, **initial).fit(points)
    actual = run_unfolded_em(xp.asarray(points), xp.asarray(means), steps=10, variance_floor=0.1, xp=xp)
    np.testing.assert_allclose(actual, oracle.predict_proba(points), atol=1e-5)


def test_find_initial_means_returns_one_mean_per_group_largest_first():
    centres = 3 * np.eye(8)[[5, 1, 2]]
    points = centres.repeat([20, 50, 10], axis=0) + np.random.default_rng(0).normal(0, 0.1, (80, 8))
    np.testing.assert_allclose(find_initial_means(points, 12, 0.4), centres[[1, 0, 2]], atol=0.12)
    assert len(find_initial_means(points, 2, 0.4)) == 2


def test_em_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    points = torch.tensor(rng.normal(size=(9, 2)), requires_grad=True)
    means = torch.tensor(rng.normal(size=(3, 2)))
    assert torch.autograd.gradcheck(lambda x: run_unfolded_em(x, means, steps=10, variance_floor=0.5, xp=torch), points)


def test_training_posteriors_match_analysis_posteriors():
    config = PRESETS["default"].network
    noise = np.random.default_rng(0).normal(0, 0.3, (82, 8))
    points = np.float32(3 * np.eye(8)[[5, 1, 2, 7]].repeat([20, 50, 10, 2], axis=0) + noise)
    means = find_initial_means(points, 12, PRESETS["default"].postprocess.initial_radii[0])
    expected = np.pad(run_unfolded_em(points, means, steps=10, variance_floor=1), ((0, 0), (0, 9)))
    np.testing.assert_allclose(losses.compute_posteriors(torch.tensor(points), config, 0), expected, atol=1e-3)


def test_feature_loss_matches_worked_example():
    # The centroids are 1 and 6. The distances are 1, 1, 0 within a class and 6, 4, 5 to the other class.
    embeddings = torch.tensor([[0.0], [2.0], [6.0]])
    assert losses.compute_feature_loss(embeddings, torch.tensor([4, 4, 9])) == pytest.approx((2 - 15) / 3, abs=1e-3)
    assert losses.compute_feature_loss(embeddings, torch.tensor([4, 4, 4])) == 0


def test_segmentation_loss_matches_worked_example():
    logits = torch.tensor([0.8, 0.4]).logit()
    targets = torch.tensor([1.0, 0.0])
    entropy = -(math.log(0.8) + math.log(0.6)) / 2
    dice = -math.log(2 * 0.8 / (1 + 1.2))
    assert losses.compute_segmentation_loss(logits, targets, ENTROPY_ONLY) == pytest.approx(entropy, abs=1e-5)
    assert losses.compute_segmentation_loss(logits, targets, LossWeights()) == pytest.approx(entropy + dice, abs=1e-5)


def test_clustering_loss_matches_worked_example():
    # The affinities are 0.82 and 0.68 on the diagonal, and 0.26 off it.
    posteriors = torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    classes = torch.tensor([0, 1])
    entropy = -(math.log(0.82 * 0.68) + 2 * math.log(0.74)) / 4
    dice = -math.log(2 * 1.5 / (2 + 2.02))
    assert losses.compute_clustering_loss(posteriors, classes, ENTROPY_ONLY) == pytest.approx(entropy, abs=1e-3)
    assert losses.compute_clustering_loss(posteriors, classes, LossWeights()) == pytest.approx(entropy + dice, abs=1e-3)


def test_pair_loss_matches_worked_example():
    # Cosines of 1 and 0 give logits of 4 and -4, both with the correct sign.
    loss = losses.compute_pair_loss(3 * torch.eye(2), torch.tensor([0, 1]))
    assert loss == pytest.approx(math.log1p(math.exp(-4)), abs=1e-6)


def test_detector_loss_matches_worked_example():
    logits = torch.tensor([0.8, 0.4]).logit()
    loss = losses.compute_detector_loss(logits, targets=torch.tensor([1.0, 0.0]), weights=torch.tensor([3.0, 0.0]))
    assert loss == pytest.approx(-3 * math.log(0.8) / 2)


def test_repeat_loss_is_negative_log_attention_to_other_sections_of_the_class():
    frames = torch.arange(200)
    sections = frames // 40
    classes = torch.tensor([0, 0, 1, -1, -1])[sections]
    aligned = torch.eye(200)[(frames + 40) % 80]
    misaligned = torch.eye(200)[(frames + 20) % 40 + torch.where(frames < 40, 40, 0)]
    identity = torch.eye(200)[frames % 80]

    def compute_loss(attention, classes):
        heads = torch.stack([attention] * 4 + [identity], 1)
        return losses.compute_repeat_loss(heads, classes, sections, frames % 40 / 2)

    hit, miss = -np.log([1.001, 0.001])
    assert compute_loss(aligned, classes) == pytest.approx(hit, abs=1e-4)
    assert compute_loss(misaligned, classes) == pytest.approx((3 * miss + hit) / 4, abs=1e-4)
    assert compute_loss(identity, classes) == pytest.approx(miss, abs=1e-4)
    assert compute_loss(aligned, sections) == 0


@pytest.mark.parametrize(
    "compute_loss",
    [
        losses.compute_feature_loss,
        losses.compute_pair_loss,
        lambda posteriors, classes: losses.compute_clustering_loss(posteriors, classes, LossWeights()),
    ],
)
def test_losses_ignore_unlabelled_frames(compute_loss):
    rng = np.random.default_rng(0)
    frames = torch.tensor(rng.dirichlet([1] * 4, 30))
    classes = torch.tensor(rng.integers(-1, 3, 30))
    assert compute_loss(frames, classes) == pytest.approx(compute_loss(frames[classes >= 0], classes[classes >= 0]))
    assert compute_loss(frames, torch.full([30], -1)) == 0


@pytest.mark.parametrize("term", sorted(vars(LossWeights()).keys() - {"fine_level"}))
def test_each_loss_term_has_a_gradient_at_every_front_end(term):
    config = replace(PRESETS["default"].network, em_init="normal")
    weights = LossWeights(**dict.fromkeys(vars(LossWeights()), 0) | {term: 1})
    network = load_module(read_model(get_pretrained_path("camhsa"), "network")).train()
    outputs = network(to_tensors(build_network_inputs(build_abab_features(config), config), torch.device("cpu")))
    losses.compute_structure_loss(outputs, build_abab_targets(), config, weights).backward()
    assert all(front_end.first.weight.grad.abs().sum() > 0 for front_end in network.front_ends.values())


def test_structure_loss_scales_the_fine_level_by_its_weight(monkeypatch):
    monkeypatch.setattr(losses, "_INITIAL_RADII", (0.5, 0.5))
    config = replace(PRESETS["default"].network, max_classes=(9, 9))
    weights = LossWeights(fine_level=0.5)
    outputs = {"embeddings": torch.randn(20, 1, 32).expand(-1, 2, -1), "boundaries": torch.zeros(20, 2, 7)}
    coarse_loss = losses.compute_structure_loss(outputs, build_abab_targets(1), config, weights)
    total_loss = losses.compute_structure_loss(outputs, build_abab_targets(2), config, weights)
    assert total_loss == pytest.approx(1.5 * coarse_loss)
