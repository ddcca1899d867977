"""SpecTNT (Lu et al. 2021): attention across each frame's bins, then across the frames' summaries."""

import torch
from torch import Tensor, nn

from .config import NetworkConfig
from .layers import AttentionOutput, RelativeLogits
from .padding import compute_attention

_SPECTRAL_HEADS = 4


class SpecTntBlock(nn.Module):
    """A spectral Transformer layer over each frame's tokens, then a temporal one over the frames' summary tokens."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        token_width = config.width // 2
        self.to_token = nn.Linear(config.width, token_width)
        self.spectral = nn.TransformerEncoderLayer(token_width, _SPECTRAL_HEADS, config.width, 0.0, batch_first=True)
        self.from_token = nn.Linear(token_width, config.width)
        self.logits = RelativeLogits(config.width, config.heads, has_similarity_init=config.has_similarity_init)
        self.output = AttentionOutput(config)

    def _attend_across_bins(self, tokens: Tensor, token_mask: Tensor) -> Tensor:
        """Return the spectral layer's output for the first `len(token_mask)` tokens of each frame."""
        layer = self.spectral
        queries = tokens[:, : len(token_mask)]
        # Requesting the weights avoids the fused kernel, whose backward pass is slow for so few tokens.
        attended, _ = layer.self_attn(queries, tokens, tokens, attn_mask=token_mask, average_attn_weights=False)
        queries = layer.norm1(queries + attended)
        return layer.norm2(queries + layer.linear2(layer.linear1(queries).relu()))

    def forward(
        self, frames: Tensor, mask: Tensor | None, offsets: Tensor, tokens: Tensor, token_mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new frames, their attention as heads × N × N probabilities, and the new tokens.

        Args:
            frames: The N × width summary tokens.
            mask: Marks the frames that are not padding.
            offsets: The result of `compute_relative_offsets`.
            tokens: N × bins × (width / 2).
            token_mask: Added to the logits of the spectral attention, whose first token is the summary.
        """
        all_tokens = self._attend_across_bins(torch.cat([self.to_token(frames)[:, None], tokens], 1), token_mask)
        frames = frames + self.from_token(all_tokens[:, 0])
        logits, values = self.logits(frames, offsets)
        attention = compute_attention(logits, mask)
        return self.output(frames, mask, attention, values), attention, all_tokens[:, 1:]
