"""Layers that the networks share.

A sequence is N frames × width, optionally with a leading batch axis. `padding.py` describes the `mask`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import NetworkConfig
from .padding import average_frames, zero_padding

_MAX_OFFSET = 60
_DROPOUT_PERIOD_FRAMES = 23
_LAG_PERIODS = (7.0, 16.0, 37.0, 85.0, 200.0, 600.0)  # frames
_LAG_FEATURES_PER_HEAD = 3 * len(_LAG_PERIODS)


def concatenate_neighbours(frames: Tensor, distance: int) -> Tensor:
    """Return N × (3 × width): the frames at offsets -`distance`, 0 and `distance`, zero-padded at the ends."""
    length = frames.shape[-2]
    padded = F.pad(frames, (0, 0, distance, distance))
    return torch.cat([padded[..., :length, :], frames, padded[..., 2 * distance :, :]], -1)


class PeriodicDropout(nn.Dropout):
    """Dropout whose mask is periodic in time, because generating random numbers is slow on a CPU."""

    def forward(self, frames: Tensor) -> Tensor:
        if not self.training or not self.p:
            return frames
        length, width = frames.shape[-2:]
        mask = super().forward(frames.new_ones(_DROPOUT_PERIOD_FRAMES, width))
        return frames * mask.repeat(length // _DROPOUT_PERIOD_FRAMES + 1, 1)[:length]


class TimeConvolution(nn.Linear):
    """A three-tap convolution in time."""

    def __init__(self, width: int, out_width: int, dilation: int = 1) -> None:
        super().__init__(3 * width, out_width)
        self.dilation = dilation

    def forward(self, frames: Tensor, mask: Tensor | None = None) -> Tensor:
        return super().forward(concatenate_neighbours(zero_padding(frames, mask), self.dilation))


class DilatedStack(nn.Module):
    """Residual dilated convolutions in time, whose receptive field spans several beats or bars."""

    def __init__(self, width: int, dilations: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in dilations)
        self.convolutions = nn.ModuleList(TimeConvolution(width, width, dilation) for dilation in dilations)
        self.outputs = nn.ModuleList(nn.Linear(width, width) for _ in dilations)
        self.dropout = PeriodicDropout(dropout)

    def forward(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        for norm, convolution, output in zip(self.norms, self.convolutions, self.outputs, strict=True):
            frames = frames + output(self.dropout(F.gelu(convolution(norm(frames), mask))))
        return frames


def compute_relative_offsets(frames: Tensor) -> Tensor:
    """Return the N × N indices of the learned relative position of each query and key."""
    indices = torch.arange(frames.shape[0], device=frames.device)
    return (indices - indices[:, None]).clamp(-_MAX_OFFSET, _MAX_OFFSET) + _MAX_OFFSET


class RelativeLogits(nn.Module):
    """Scaled dot products of queries and keys, with learned relative positions (Shaw et al. 2018)."""

    def __init__(self, width: int, heads: int, *, has_similarity_init: bool) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        # With keys equal to queries, each head is a self-similarity matrix from the first step.
        if has_similarity_init:
            with torch.no_grad():
                self.project.weight[width : 2 * width] = self.project.weight[:width].mul_(2)
        self.positions = nn.Linear(width // heads, 2 * _MAX_OFFSET + 1, bias=False)

    def forward(self, frames: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Map N × width frames to heads × N × N logits and heads × N × (width / heads) values."""
        queries, keys, values = self.project(frames).unflatten(-1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        queries = queries * queries.shape[-1] ** -0.5
        position_logits = self.positions(queries).gather(-1, offsets.expand(self.heads, -1, -1))
        return position_logits + queries @ keys.mT, values


def compute_attended_lags(attention: Tensor) -> Tensor:
    """Return the lag that each head attends to. These are Shaw's relative values, as sinusoids to avoid clipping.

    `attention` is heads × N × N probabilities. The result is N × features: per head and period, the expected cosine
    and sine of the lag, and their magnitude.
    """
    indices = torch.arange(attention.shape[1], device=attention.device)[:, None]
    angles = torch.cat([indices * (2 * torch.pi / period) for period in _LAG_PERIODS], 1)
    cos, sin = angles.cos(), angles.sin()
    key_cos, key_sin = (attention @ torch.cat([cos, sin], 1)).float().chunk(2, -1)
    magnitude = (key_cos.square() + key_sin.square() + 1e-4).sqrt()
    lags = torch.cat([key_cos * cos + key_sin * sin, key_sin * cos - key_cos * sin, magnitude], -1)
    return lags.transpose(0, 1).flatten(1)


class AttentionOutput(nn.Module):
    """The part of a Transformer layer after the softmax: projection, residual connections, norms and feed-forward."""

    def __init__(self, config: NetworkConfig, n_extra_features: int = 0) -> None:
        super().__init__()
        width = config.width
        self.has_lags = config.has_lags
        n_lag_features = config.heads * _LAG_FEATURES_PER_HEAD if config.has_lags else 0
        self.project = nn.Linear(width + n_lag_features + n_extra_features, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.dropout = PeriodicDropout(config.dropout)

    def forward(
        self, frames: Tensor, mask: Tensor | None, attention: Tensor, values: Tensor, *extra_features: Tensor
    ) -> Tensor:
        """Return the new frames. `extra_features` have `n_extra_features` columns in all, and are centred in time."""
        if self.has_lags:
            extra_features = (2 * compute_attended_lags(attention), *extra_features)
        attended = [(attention @ values).transpose(0, 1).flatten(1)]
        attended += [features - average_frames(features, mask) for features in extra_features]
        frames = self.norms[0](frames + self.dropout(self.project(torch.cat(attended, -1))))
        return self.norms[1](frames + self.dropout(self.feed_forward(frames)))
