"""A small network that detects vocals, beats and downbeats in the fine spectrogram."""

import itertools
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..features.extraction import FINE_BANDS, FINE_STEPS
from .config import DetectorConfig
from .inputs import CHORD_SPANS, DETECTOR_STRIDE, N_LEVEL_BANDS
from .layers import DilatedStack
from .padding import zero_padding


class Detector(nn.Module):
    """Convolutions in time and frequency, then in time only. The vocal head is earlier, as it needs less context."""

    OUTPUT_TIME_AXIS = 1

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config = config
        channels = config.channels
        width = config.width
        self.convolutions = nn.ModuleList(
            [
                nn.Conv2d(2, channels[0], (4, 6), (DETECTOR_STRIDE, 2), (1, 2)),
                *(nn.Conv2d(n_in, n_out, 3, (1, 2), 1) for n_in, n_out in itertools.pairwise(channels)),
            ]
        )
        for convolution in self.convolutions:
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")  # type: ignore[arg-type]
        self.input_projection = nn.Linear(channels[-1] * FINE_BANDS // 2 ** len(channels), width)
        self.change_projection = nn.Linear(2 * len(CHORD_SPANS), width)
        self.vocal_stack = DilatedStack(width, config.vocal_dilations, config.dropout)
        self.beat_stack = DilatedStack(width, config.beat_dilations, config.dropout)
        if config.has_non_music:
            self.context_projection = nn.Linear(FINE_STEPS // DETECTOR_STRIDE * width + N_LEVEL_BANDS, width)
            self.context_stack = DilatedStack(width, config.context_dilations, config.dropout)
        self.vocal_head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 if config.has_non_music else 1))
        self.beat_head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * DETECTOR_STRIDE))

    def count_frames(self, inputs: Mapping[str, Tensor]) -> int:
        """Return the number of detector frames in `inputs`."""
        return inputs["changes"].shape[1]

    def forward(self, inputs: Mapping[str, Tensor], mask: Tensor | None = None) -> dict[str, Tensor]:
        """Map `build_detector_inputs` to "logits": batch × spectrogram frames × outputs.

        The outputs are the beat, the downbeat, the vocal and, with the context stack, non-music. Padded inputs need
        the `mask` of their detector frames.
        """
        image = inputs["contrasts"]
        if not torch.compiler.is_compiling() and mask is None:  # `torch.vmap` has only the default layout
            image = image.contiguous(memory_format=torch.channels_last)
        for convolution in self.convolutions:
            image = zero_padding(F.relu_(convolution(image)), mask)
        hidden = self.vocal_stack(self.input_projection(image.permute(0, 2, 3, 1).flatten(2)), mask)
        beat_hidden = self.beat_stack(hidden + self.change_projection(inputs["changes"]), mask)
        beat_logits = self.beat_head(beat_hidden).unflatten(-1, (-1, 2)).flatten(1, 2) - 2  # beats are rare
        stride = DETECTOR_STRIDE
        if self.config.has_non_music:
            factor = FINE_STEPS // DETECTOR_STRIDE
            stacked = hidden.unflatten(1, (-1, factor)).flatten(2)
            context = self.context_projection(torch.cat([stacked, inputs["levels"]], -1))
            hidden = self.context_stack(context, None if mask is None else mask[::factor])
            stride = FINE_STEPS
        slow_logits = self.vocal_head(hidden)[:, :, None].expand(-1, -1, stride, -1).flatten(1, 2)
        return {"logits": torch.cat([beat_logits, slow_logits], -1).float()}
