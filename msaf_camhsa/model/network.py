"""The joint network of Chen & Yoshii 2025, figure 2. Every structure model is a configuration of it.

It takes one song of N frames at a time. Its last stage, the mixture, is in `gmm.py`, which also runs without torch.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..features.extraction import FEATURE_SETS
from ..features.similarity import SUMMARIES_PER_VIEW
from .camhsa import CamhsaLayer, to_image_batch
from .config import FUNCTION_CLASSES, NetworkConfig
from .frontend import FrontEnd, VocalFrontEnd
from .inputs import POSITION_ENCODING_SIZE
from .layers import DilatedStack, TimeConvolution, compute_relative_offsets
from .padding import MASK_PENALTY, average_frames
from .spectnt import SpecTntBlock

_CHANNELS = {"chroma": 32, "mel": 16, "tempogram": 8, "voice": 16}


def _compute_presence(features: Tensor) -> Tensor:
    """Return the scalar 1, or 0 if `features` are the zeros that replace an absent input."""
    return features.abs().max().sign()


def _build_front_end(name: str, config: NetworkConfig) -> FrontEnd | VocalFrontEnd:
    if name == "voice":
        return VocalFrontEnd(config.subframes, _CHANNELS[name])
    return FrontEnd(name, FEATURE_SETS[config.feature_set].bins[name], config.subframes, _CHANNELS[name])


class _BoundaryHead(nn.Module):
    def __init__(self, width: int, subframes: int) -> None:
        super().__init__()
        self.hidden = TimeConvolution(width, width)
        self.logits = TimeConvolution(width, subframes)
        nn.init.constant_(self.logits.bias, -3)  # boundaries are rare

    def forward(self, latent: Tensor, mask: Tensor | None) -> Tensor:
        return self.logits(F.relu(self.hidden(latent, mask)), mask)  # eq. 13, before the sigmoid


class Network(nn.Module):
    """Front ends, an encoder, a function head, and per level a boundary head and an embedding head."""

    OUTPUT_TIME_AXIS = 0

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        front_ends = {name: _build_front_end(name, config) for name in config.input_names}
        self.front_ends = nn.ModuleDict(front_ends)
        # Summing one projection per input equals projecting their concatenation, and allows absent inputs.
        self.input_projections = nn.ModuleDict()
        for name, front_end in front_ends.items():
            n_bins = 2 if self._is_pooled(name) else front_end.output_bins
            self.input_projections[name] = nn.Linear(n_bins * _CHANNELS[name], width)
        self.norm = nn.LayerNorm(width)
        if config.dilations:
            self.positional_embedding = nn.Linear(POSITION_ENCODING_SIZE, width)
        if config.views:
            n_summaries = SUMMARIES_PER_VIEW * len(config.views)
            if config.has_relative_summaries:
                n_summaries *= 2
            self.summary_projection = nn.Linear(n_summaries, width)

        if config.encoder == "spectnt":
            self.to_tokens = nn.ModuleDict({name: nn.Linear(_CHANNELS[name], width // 2) for name in front_ends})
            self.bin_codes = nn.ParameterDict(
                {name: torch.randn(front_end.output_bins, width // 2) / 4 for name, front_end in front_ends.items()}
            )
        layer_class = SpecTntBlock if config.encoder == "spectnt" else CamhsaLayer
        self.layers = nn.ModuleList(layer_class(config) for _ in range(config.layers))
        # One stack precedes the encoder, and one follows each of its layers.
        self.stacks = nn.ModuleList([DilatedStack(width, config.front_dilations + config.dilations, config.dropout)])
        self.stacks.extend(DilatedStack(width, config.dilations, config.dropout) for _ in range(config.layers))
        self.final_norm = nn.LayerNorm(width) if config.dilations else nn.Identity()

        self.boundary_heads = nn.ModuleList()
        if config.has_boundaries:
            self.boundary_heads.extend(_BoundaryHead(width, config.subframes) for _ in config.max_classes)
        self.embedding_heads = nn.ModuleList(
            nn.Linear(width, config.embedding_size) if config.embedding_size else nn.Identity()
            for _ in config.max_classes
        )
        self.function_head = nn.Linear(width, len(FUNCTION_CLASSES)) if config.has_functions else None
        # Training samples new initial means at each step. Analysis uses this fixed sample, to be deterministic.
        self.register_buffer("initial_means", torch.randn(max(config.max_classes), config.embedding_size or width))

    def count_frames(self, inputs: Mapping[str, Tensor]) -> int:
        """Return the N of `inputs`."""
        return next(len(inputs[name]) for name in self.front_ends if name in inputs) // self.config.subframes

    def _is_pooled(self, name: str) -> bool:
        """Return whether the input `name` is reduced to its mean and maximum over transpositions."""
        return name == "chroma" and self.config.is_key_invariant

    def _project_feature_map(self, name: str, feature_map: Tensor, mask: Tensor | None) -> Tensor:
        """Map a front end's N × bins × channels output to N × width."""
        if self._is_pooled(name):
            flattened = torch.cat([feature_map.mean(1), feature_map.amax(1)], -1)
        else:
            flattened = feature_map.flatten(1) / 2
        projected = self.input_projections[name](flattened)
        if self.config.is_centred:
            projected = projected - average_frames(projected, mask)
        if self.config.is_standardised:
            projected = projected / (average_frames(projected.float().square(), mask).mean() + 1e-6).sqrt()
        return projected

    def _project_inputs(
        self, inputs: Mapping[str, Tensor], feature_maps: Mapping[str, Tensor], mask: Tensor | None
    ) -> list[Tensor]:
        """Return the N × width terms whose sum is the encoder's input."""
        terms = [
            self._project_feature_map(name, feature_map, mask) * _compute_presence(inputs[name])  # eq. 11
            for name, feature_map in feature_maps.items()
        ]
        if self.config.dilations:
            terms.append(self.positional_embedding(inputs["positions"]))
        if self.config.views:
            summaries = 4 * inputs["summaries"] - 1
            if self.config.has_relative_summaries:
                summaries = torch.cat([summaries, 2 * (summaries - average_frames(summaries, mask))], -1)
            terms.append(self.summary_projection(summaries))
        return terms

    def _encode_camhsa(
        self, frames: Tensor, mask: Tensor | None, similarity_maps: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the encoded frames, and the first layer's attention."""
        offsets = compute_relative_offsets(frames)
        attentions = []
        for layer, stack in zip(self.layers, self.stacks[1:], strict=True):  # eq. 12
            frames, attention = layer(frames, mask, offsets, similarity_maps)
            frames = stack(frames, mask)
            attentions.append(attention)
        return frames, attentions[0]

    def _encode_spectnt(
        self, frames: Tensor, mask: Tensor | None, inputs: Mapping[str, Tensor], feature_maps: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the encoded frames, and the first block's attention. The tokens of absent inputs are masked."""
        offsets = compute_relative_offsets(frames)
        tokens = torch.cat(
            [self.to_tokens[name](feature_maps[name]) + self.bin_codes[name] for name in feature_maps], 1
        )
        presence = torch.cat(
            [_compute_presence(inputs[name]).expand(feature_maps[name].shape[1]) for name in feature_maps]
        )
        token_mask = MASK_PENALTY * (F.pad(presence, (1, 0), value=1) - 1).expand(tokens.shape[1] + 1, -1)
        attentions = []
        for layer, stack in zip(self.layers, self.stacks[1:], strict=True):
            if layer is self.layers[-1]:
                token_mask = token_mask[:1]  # only the summary token of the last block is read
            frames, attention, tokens = layer(frames, mask, offsets, tokens, token_mask)
            frames = stack(frames, mask)
            attentions.append(attention)
        return frames, attentions[0]

    def forward(self, inputs: Mapping[str, Tensor], mask: Tensor | None = None) -> dict[str, Tensor]:
        """Map the result of `build_network_inputs`, and its `mask` if it is padded, to these outputs:

        - "embeddings": N × levels × dimensions.
        - "boundaries": N × levels × subframes logits, if the network has boundary heads.
        - "functions": N × functions logits, if it has a function head.
        - "attention": the first layer's N × heads × N probabilities, in training only.
        """
        config = self.config
        feature_maps = {
            name: front_end(inputs[name], mask) for name, front_end in self.front_ends.items() if name in inputs
        }
        terms = self._project_inputs(inputs, feature_maps, mask)
        frames = self.stacks[0](self.norm(torch.stack(terms).float().sum(0)), mask)
        if config.encoder == "spectnt":
            frames, attention = self._encode_spectnt(frames, mask, inputs, feature_maps)
        else:
            # Under autocast, the projections have the precision that the convolutions will use.
            similarity_maps = 4 * to_image_batch(inputs["maps"].to(terms[-1].dtype), mask) if config.views else None
            frames, attention = self._encode_camhsa(frames, mask, similarity_maps)
        latent = self.final_norm(frames)

        embeddings = torch.stack([head(latent) for head in self.embedding_heads], 1).float()
        if config.embedding_norm:
            embeddings = config.embedding_norm * F.normalize(embeddings, dim=-1)
        outputs = {"embeddings": embeddings}
        if self.boundary_heads:
            outputs["boundaries"] = torch.stack([head(latent, mask) for head in self.boundary_heads], 1).float()
        if self.function_head is not None:
            outputs["functions"] = self.function_head(latent).float()
        if self.training:
            outputs["attention"] = attention.transpose(0, 1)
        return outputs
