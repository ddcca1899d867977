"""Runs a network once on several songs of different lengths, so that they share its kernel launches on a GPU."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .detector import Detector
from .network import Network


def _stack_with_padding(tensors: Sequence[Tensor]) -> Tensor:
    """Stack `tensors` on a new first axis, with zeros after each up to the largest size of every axis."""
    shape = map(max, zip(*(tensor.shape for tensor in tensors), strict=True))
    stacked = tensors[0].new_zeros(len(tensors), *shape)
    for index, tensor in enumerate(tensors):
        stacked[index][tuple(map(slice, tensor.shape))] = tensor
    return stacked


def run_stacked(module: Network | Detector, songs: Sequence[Mapping[str, Tensor]]) -> list[dict[str, Tensor]]:
    """Return for each of `songs`, whose inputs have the same names, the outputs that `module` gives it alone."""
    if len(songs) == 1:
        return [module(songs[0])]
    frame_counts = [module.count_frames(inputs) for inputs in songs]
    batch = {name: _stack_with_padding([inputs[name] for inputs in songs]) for name in songs[0]}
    first_input = next(iter(batch.values()))
    masks = _stack_with_padding([first_input.new_ones(count, 1) for count in frame_counts])
    outputs = torch.vmap(module)(batch, masks)
    axis = module.OUTPUT_TIME_AXIS
    return [
        {
            name: values[index].narrow(axis, 0, values[index].shape[axis] * count // max(frame_counts))
            for name, values in outputs.items()
        }
        for index, count in enumerate(frame_counts)
    ]
