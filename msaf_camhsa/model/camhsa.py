"""Convolution-augmented multi-head self-attention (Chen, Su & Yoshii 2023), the encoder of eq. 12.

N is the number of frames. `torch.compiler.is_compiling()` is true during ONNX export.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..features.similarity import MAPS_PER_VIEW
from .config import NetworkConfig
from .layers import AttentionOutput, RelativeLogits
from .padding import compute_attention, zero_map_padding

_MAP_CHANNELS = 16


def to_image_batch(maps: Tensor, mask: Tensor | None) -> Tensor:
    """Convert channels × N × N maps to a batch of one image, in torch's fastest memory layout for convolutions."""
    if torch.compiler.is_compiling() or mask is not None:  # `torch.vmap` has only the default layout
        return maps[None]
    return maps[None].contiguous(memory_format=torch.channels_last)


def _compute_row_means(image: Tensor) -> Tensor:
    """Reduce a 1 × channels × N × N image to N × channels."""
    if not image.requires_grad:
        return image.squeeze(0).mean(2).T
    # The gradient of a matrix product keeps the channels-last layout, unlike that of `mean`.
    rows = image.squeeze(0).permute(1, 2, 0)
    return (rows.new_ones(len(rows), 1, len(rows)) @ rows).squeeze(1) / len(rows)


def _apply_convolution(convolution: nn.Conv2d, image: Tensor) -> Tensor:
    """Apply `convolution`. A 1 × 1 kernel is exported as a matrix product, which saves two layout conversions."""
    if torch.compiler.is_compiling() and convolution.kernel_size == (1, 1):
        return (convolution.weight.flatten(1) @ image.flatten(2)).unflatten(2, image.shape[2:])
    return convolution(image)


@torch.no_grad()
def _add_diagonal_kernels(convolution: nn.Conv2d) -> None:
    """Add a diagonal with a random gain to each kernel, since a repeat is a diagonal stripe in an attention map."""
    out_channels, in_channels, size, _ = convolution.weight.shape
    gains = 6 * torch.rand(out_channels, in_channels, 1, 1) ** 2
    convolution.weight += gains * torch.eye(size) / (in_channels * size)


class CamhsaLayer(nn.Module):
    """Treats the heads' logits as the channels of an image and convolves it before the softmax."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        kernel_in, kernel_out = config.map_kernels
        self.logits = RelativeLogits(config.width, config.heads, has_similarity_init=config.has_similarity_init)
        self.conv_in = nn.Conv2d(config.heads, _MAP_CHANNELS, kernel_in, padding=kernel_in // 2, bias=False)
        if config.views:
            n_maps = MAPS_PER_VIEW * len(config.views)
            padding = config.view_kernel // 2
            self.conv_views = nn.Conv2d(n_maps, _MAP_CHANNELS, config.view_kernel, padding=padding, bias=False)
        self.norm = nn.BatchNorm2d(_MAP_CHANNELS, track_running_stats=False)  # over the single image
        self.conv_out = nn.Conv2d(_MAP_CHANNELS, config.heads, kernel_out, padding=kernel_out // 2, bias=False)
        if config.has_diagonal_init:
            _add_diagonal_kernels(self.conv_in)
            _add_diagonal_kernels(self.conv_out)
        self.output = AttentionOutput(config, n_extra_features=_MAP_CHANNELS if config.views else 0)

    def _normalise_image(self, image: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            weights = mask * mask.T / mask.sum() ** 2
            centred = image - (image * weights).sum((2, 3), keepdim=True)
            variances = (centred.square() * weights).sum((2, 3), keepdim=True)
            scales = self.norm.weight[:, None, None] * (variances + self.norm.eps).rsqrt()
            return zero_map_padding(centred * scales + self.norm.bias[:, None, None], mask)
        # For one image, instance norm equals batch norm. The first is faster in ONNX Runtime, the second in torch.
        if torch.compiler.is_compiling():
            return F.instance_norm(image, weight=self.norm.weight, bias=self.norm.bias)
        return self.norm(image)

    def forward(
        self, frames: Tensor, mask: Tensor | None, offsets: Tensor, similarity_maps: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the new N × width frames, and the attention as heads × N × N probabilities."""
        logits, values = self.logits(frames, offsets)
        image = self.conv_in(to_image_batch(zero_map_padding(logits, mask), mask))
        if similarity_maps is not None:
            image.add_(_apply_convolution(self.conv_views, similarity_maps))
        activations = F.relu_(self._normalise_image(image, mask))
        attention = compute_attention(_apply_convolution(self.conv_out, activations).squeeze(0), mask)
        # The softmax discards the magnitude of a row's activations, which indicates a boundary, so it is passed on.
        row_scale = 4 if mask is None else 4 / mask.mean()
        extra_features = [] if similarity_maps is None else [row_scale * _compute_row_means(activations)]
        return self.output(frames, mask, attention, values, *extra_features), attention
