"""Convolutional front ends (eq. 11). Each maps one input feature to network frames × about 12 bins × channels.

The first convolution is written as a matrix product, which is several times faster for so few input channels.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import concatenate_neighbours
from .padding import average_frames, zero_padding

PITCH_CLASSES = 12


class FrontEnd(nn.Module):
    """Two convolutions and a residual connection. For chroma, the convolutions are circular on the pitch axis."""

    def __init__(self, name: str, input_bins: int, subframes: int, channels: int) -> None:
        super().__init__()
        self.is_chroma = name == "chroma"
        self.subframes = subframes
        self.input_bins = input_bins
        self.stride = 2 * math.ceil(input_bins / (2 * PITCH_CLASSES))
        if self.is_chroma:
            self.output_bins = PITCH_CLASSES
            # The song's mean chroma is one more row, so that a chord is represented relative to the key.
            patch_size = (3 * subframes + 1) * input_bins
        else:
            self.output_bins = input_bins // self.stride
            patch_size = 3 * subframes * 2 * self.stride
        self.first = nn.Linear(patch_size, channels)
        self.second = nn.Conv2d(channels, channels, 3, padding=(1, 0 if self.is_chroma else 1))

    def _convolve_pitch_classes(self, windows: Tensor, mean_chroma: Tensor) -> Tensor:
        """Apply the first layer at each of the 12 transpositions."""
        key_profile = 6 * (mean_chroma - mean_chroma.mean()).expand(windows.shape[0], -1)
        kernels = self.first.weight.unflatten(1, (-1, PITCH_CLASSES))
        classes = torch.arange(PITCH_CLASSES, device=windows.device)
        # Plain indexing would accumulate the gradient on several threads, in a nondeterministic order.
        rolled_kernels = kernels.index_select(2, (classes - classes[:, None]).flatten() % PITCH_CLASSES)
        circulant = rolled_kernels.unflatten(2, (PITCH_CLASSES, -1)).permute(2, 0, 1, 3).flatten(2)
        responses = F.linear(torch.cat([windows, key_profile], -1), circulant.flatten(0, 1))
        return responses.unflatten(-1, (PITCH_CLASSES, -1)) + self.first.bias

    def _convolve_bands(self, windows: Tensor) -> Tensor:
        """Apply the first layer to patches of 2 × `stride` bins, at every `stride` bins."""
        padded = F.pad(windows.unflatten(1, (-1, self.input_bins)), (self.stride // 2, self.stride // 2))
        blocks = padded[..., : (self.output_bins + 1) * self.stride].unflatten(-1, (-1, self.stride)).transpose(1, 2)
        return self.first(torch.cat([blocks[:, :-1], blocks[:, 1:]], -1).flatten(2))

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Map (N × subframes) × `input_bins` features to N × `output_bins` × channels."""
        windows = concatenate_neighbours(features.reshape(-1, self.subframes * self.input_bins), 1)
        if self.is_chroma:
            hidden = F.relu(self._convolve_pitch_classes(windows, average_frames(features, mask)))
            padded = torch.cat([hidden[:, -1:], hidden, hidden[:, :1]], 1)
        else:
            hidden = padded = F.relu(self._convolve_bands(windows))
        image = zero_padding(padded[None].permute(0, 3, 1, 2), mask)
        return hidden + F.relu(self.second(image).permute(0, 2, 3, 1))[0]


class VocalFrontEnd(nn.Module):
    """One layer over the vocal probability around each frame and its mean over the song."""

    output_bins = 1

    def __init__(self, subframes: int, channels: int) -> None:
        super().__init__()
        self.subframes = subframes
        self.first = nn.Linear(3 * subframes + 1, channels)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Map (N × subframes) × 1 features to N × 1 × channels."""
        windows = concatenate_neighbours(features.reshape(-1, self.subframes), 1)
        song_mean = 3 * average_frames(features, mask).expand(windows.shape[0], 1)
        return F.relu(self.first(torch.cat([windows, song_mean], -1)))[:, None]
