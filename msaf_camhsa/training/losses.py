"""The losses of Chen & Yoshii 2025, eq. 16 to 24, and our pair, repeat and function losses.

N is the number of network frames. Unlabelled frames are masked rather than removed by indexing, so that no shape
depends on the data and a GPU never synchronises.
"""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.config import NetworkConfig
from ..model.gmm import iterate_densest_groups, run_unfolded_em
from .targets import UNLABELLED

_INITIAL_RADII = (0.5, 0.4)  # cosine distances within which frames start as one component, per level
_PAIR_STRIDE = 2  # adjacent frames give nearly the same gradient, at four times the cost
_MIN_REPEAT_LAG_FRAMES = 12
_ALIGNMENT_TOLERANCE_SECONDS = 0.7
_MASK_PENALTY = 1e3  # subtracted from a logit, it makes the probability 0


@dataclass(frozen=True)
class LossWeights:
    """The weight of each loss term. The defaults are eq. 16 with both dice weights at 1."""

    feature: float = 1.0
    boundary_entropy: float = 1.0
    boundary_dice: float = 1.0
    cluster_entropy: float = 1.0
    cluster_dice: float = 1.0
    pairs: float = 0.0
    repeats: float = 0.0
    function: float = 0.0
    fine_level: float = 1.0


def _compute_log_dice(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Return the negative log of the Dice coefficient (eq. 21 and 24)."""
    return -torch.log((2 * (probabilities * targets).sum() + 1e-6) / (probabilities.sum() + targets.sum() + 1e-6))


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _build_pair_masks(classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return two N × N masks: both frames have the same label, and both frames are labelled."""
    is_labelled = (classes[:, None] != UNLABELLED) & (classes != UNLABELLED)
    return is_labelled & (classes[:, None] == classes), is_labelled


def compute_feature_loss(embeddings: Tensor, classes: Tensor) -> Tensor:
    """Return eq. 17 for N × D `embeddings`, or 0 for an excerpt of one class, where it is undefined."""
    is_same, is_labelled = _build_pair_masks(classes)
    is_different = is_labelled & ~is_same
    class_sizes = is_same.sum(1).clamp(min=1)
    centroids = is_same.to(embeddings.dtype) @ embeddings / class_sizes[:, None]  # eq. 18, one row per frame
    squared = embeddings.square().sum(1, keepdim=True) - 2 * embeddings @ centroids.T + centroids.square().sum(1)
    distances = squared.clamp(min=1e-6).sqrt()
    # A centroid occurs once per frame of its class, so each term is divided by the class size.
    repulsion = (-distances - class_sizes.log()).masked_fill(~is_different, -_MASK_PENALTY).logsumexp(1)
    return _compute_masked_mean(distances.diagonal() + repulsion, is_different.any(1))


def compute_segmentation_loss(logits: Tensor, targets: Tensor, weights: LossWeights) -> Tensor:
    """Return eq. 19 for one level's boundary logits."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets)  # eq. 20
    return weights.boundary_entropy * entropy + weights.boundary_dice * _compute_log_dice(logits.sigmoid(), targets)


def compute_clustering_loss(posteriors: Tensor, classes: Tensor, weights: LossWeights) -> Tensor:
    """Return eq. 22 for N × K `posteriors`."""
    is_same, is_labelled = (mask.to(posteriors.dtype) for mask in _build_pair_masks(classes))
    affinities = 1e-4 + (1 - 2e-4) * posteriors @ posteriors.T  # the logarithm's gradient is unbounded at 0 and 1
    entropies = F.binary_cross_entropy(affinities, is_same, reduction="none")  # eq. 23
    entropy = _compute_masked_mean(entropies, is_labelled)
    dice = _compute_log_dice(affinities * is_labelled, is_same)
    return weights.cluster_entropy * entropy + weights.cluster_dice * dice


def compute_pair_loss(embeddings: Tensor, classes: Tensor) -> Tensor:
    """Return the cross entropy of "same class" given two frames' cosine, which calibrates cosines across tracks."""
    directions = F.normalize(embeddings, dim=1)
    is_same, is_labelled = _build_pair_masks(classes)
    logits = 8 * (directions @ directions.T - 0.5)
    entropies = F.binary_cross_entropy_with_logits(logits, is_same.to(logits.dtype), reduction="none")
    return _compute_masked_mean(entropies, is_labelled)


def compute_repeat_loss(attention: Tensor, classes: Tensor, sections: Tensor, elapsed: Tensor) -> Tensor:
    """Return the negative log of each frame's attention (N × heads × N) to the other sections of its class.

    Heads 0 to 2 must attend to frames at the same `elapsed` seconds within those sections, and head 3 to any of their
    frames. Further heads are unsupervised.
    """
    frames = torch.arange(len(classes), device=classes.device)
    queries = slice(None, None, _PAIR_STRIDE)
    is_same_class, _ = _build_pair_masks(classes)
    is_other_section = sections[queries, None] != sections
    is_distant = (frames[queries, None] - frames).abs() > _MIN_REPEAT_LAG_FRAMES
    is_repeat = is_other_section & is_distant & is_same_class[queries]
    is_aligned = is_repeat & ((elapsed[queries, None] - elapsed).abs() < _ALIGNMENT_TOLERANCE_SECONDS)
    head_masks = torch.stack([is_aligned, is_aligned, is_aligned, is_repeat], 1)
    attention_mass = (attention[queries, :4].float() * head_masks).sum(-1)
    return _compute_masked_mean(-(attention_mass + 1e-3).log().mean(1), is_repeat.any(1))


def compute_posteriors(embeddings: Tensor, config: NetworkConfig, level: int) -> Tensor:
    """Run the unfolded EM (eq. 14), through which the clustering loss reaches the network. Returns N × K."""
    n_components = config.max_classes[level]
    run_em = functools.partial(
        run_unfolded_em, embeddings, steps=config.em_steps, variance_floor=config.variance_floor, xp=torch
    )
    if config.em_init != "densest":
        return run_em(torch.randn(n_components, embeddings.shape[1], device=embeddings.device))
    groups = iterate_densest_groups(embeddings.detach(), _INITIAL_RADII[level], xp=torch)
    means, is_large_enough = map(torch.stack, zip(*itertools.islice(groups, n_components), strict=True))
    # `find_initial_means` keeps the first group and stops at the next one that is too small.
    is_unused = F.pad((~is_large_enough[1:]).cumsum(0), (1, 0)) > 0
    return run_em(means, log_weight_mask=-_MASK_PENALTY * is_unused)


def compute_structure_loss(
    outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor], config: NetworkConfig, weights: LossWeights
) -> Tensor:
    """Return eq. 16, summed over the levels that both `outputs` and the `targets` of `build_targets` have."""
    terms = []
    for level in range(min(len(config.max_classes), len(targets["classes"]))):
        embeddings = outputs["embeddings"][:, level]
        strided_embeddings = embeddings[::_PAIR_STRIDE]
        classes = targets["classes"][level, ::_PAIR_STRIDE]
        loss = compute_clustering_loss(compute_posteriors(embeddings, config, level)[::_PAIR_STRIDE], classes, weights)
        if "boundaries" in outputs:
            activation = targets["boundaries"][level]
            logits = outputs["boundaries"][:, level].flatten()[: len(activation)]
            loss = loss + compute_segmentation_loss(logits, activation, weights)
        if weights.feature:
            loss = loss + weights.feature * compute_feature_loss(strided_embeddings, classes)
        if weights.pairs:
            loss = loss + weights.pairs * compute_pair_loss(strided_embeddings, classes)
        terms.append(weights.fine_level * loss if level > 0 else loss)
    if weights.repeats:
        loss = compute_repeat_loss(outputs["attention"], targets["classes"][0], targets["sections"], targets["elapsed"])
        terms.append(weights.repeats * loss)
    if "functions" in outputs:
        entropies = F.cross_entropy(
            outputs["functions"], targets["functions"], ignore_index=UNLABELLED, reduction="none", label_smoothing=0.05
        )
        terms.append(weights.function * entropies.mean())
    return torch.stack(terms).sum()


def compute_detector_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted binary cross entropy of the beat, downbeat and vocal logits."""
    return F.binary_cross_entropy_with_logits(logits, targets, weights)
