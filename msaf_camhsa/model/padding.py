"""Operations that ignore the frames by which a song is padded to the length of the longest in its batch.

A `mask` is N × 1, with 1 for the song's own frames and 0 for the padding. None means that there is no padding.
"""

from torch import Tensor

MASK_PENALTY = 1e4  # subtracted from a logit, it makes the probability 0


def zero_padding(values: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the padding of ... × N × width `values`, so that a convolution reads zeros past the song's end."""
    return values if mask is None else values * mask


def zero_map_padding(maps: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the padded rows and columns of ... × N × N `maps`."""
    return maps if mask is None else maps * (mask * mask.T)


def average_frames(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the mean over the song's own rows of `values`, which has the same number of rows for each frame."""
    if mask is None:
        return values.mean(0)
    return (values * mask.repeat_interleave(len(values) // len(mask), 0)).mean(0) / mask.mean()


def compute_attention(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Apply the softmax to heads × N × N `logits`, over the song's own keys."""
    return (logits if mask is None else logits + MASK_PENALTY * (mask.T - 1)).softmax(-1)
