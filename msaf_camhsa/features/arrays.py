"""Run the same kernels on NumPy arrays and on torch tensors. `xp` is whichever module an input belongs to."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a torch tensor


def get_namespace(array: Array) -> ModuleType:
    """Return `numpy` or `torch`, without importing torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_device(constant: np.ndarray, like: Array) -> Array:
    """Return `constant` in the namespace and on the device of `like`. NumPy makes no copy."""
    return get_namespace(like).asarray(constant, device=like.device)


def create_zeros(shape: tuple[int, ...], like: Array) -> Array:
    """Return zeros with the namespace, dtype and device of `like`."""
    return get_namespace(like).zeros(shape, dtype=like.dtype, device=like.device)


def pad_rows(array: Array, before: int, after: int) -> Array:
    """Return a copy with `before` and `after` rows of zeros along the first axis."""
    padded = create_zeros((before + len(array) + after, *array.shape[1:]), array)
    padded[before : before + len(array)] = array
    return padded


def split_into_frames(samples: Array, window: int, hop: int) -> Array:
    """Return a frames × `window` view of one-dimensional `samples`, with a frame every `hop` samples."""
    if isinstance(samples, np.ndarray):
        return np.lib.stride_tricks.sliding_window_view(samples, window)[::hop]
    return samples.unfold(0, window, hop)
