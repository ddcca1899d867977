"""Gradient accumulation over the batches of one training step.

The networks are so small that kernel launches would dominate the time on a GPU. There, the forward and backward pass
of each batch shape is captured once as a CUDA graph, and a step's batches are replayed concurrently.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..features.extraction import Arrays

BatchFunction = Callable[[Mapping[str, Tensor]], Tensor]
_MAX_GRAPHS_PER_STREAM = 48  # further batch shapes run eagerly


def _convert_batch(batch: Arrays, cuda_device: torch.device | None = None) -> dict[str, Tensor]:
    """Convert arrays to tensors, on `cuda_device` if it is given, with floating-point values in single precision."""
    tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
    if cuda_device:
        tensors = {name: tensor.pin_memory().to(cuda_device, non_blocking=True) for name, tensor in tensors.items()}
    return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}


def accumulate_gradients(compute_loss: BatchFunction, batches: Sequence[Arrays]) -> float:
    """Add the gradient of each batch's loss to the parameters' `grad`, and return the mean loss."""
    losses = []
    for batch in batches:
        loss = compute_loss(_convert_batch(batch))
        loss.backward()
        losses.append(loss.item())
    return float(np.mean(losses))


@dataclass(frozen=True)
class _CapturedGraph:
    """A CUDA graph with the static tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    output: Tensor


class _CudaStreamRunner:
    """Runs `function` on one CUDA stream. Its graphs share a memory pool, so a run invalidates the previous output."""

    def __init__(self, function: BatchFunction, device: torch.device) -> None:
        self.function = function
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.warmed_up_shapes: set[tuple] = set()
        self.graphs: dict[tuple, _CapturedGraph] = {}

    def _capture_graph(self, inputs: dict[str, Tensor]) -> _CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.memory_pool)
        output = self.function(inputs)
        graph.capture_end()
        return _CapturedGraph(graph, inputs, output)

    def run_batch(self, batch: Arrays) -> Tensor:
        """Enqueue `function` on `batch` without synchronising."""
        shapes = tuple(sorted((name, array.shape) for name, array in batch.items()))
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            inputs = _convert_batch(batch, self.device)
            if shapes not in self.graphs:
                # The first run of a shape is eager, because kernel selection cannot be captured.
                if shapes not in self.warmed_up_shapes or len(self.graphs) >= _MAX_GRAPHS_PER_STREAM:
                    self.warmed_up_shapes.add(shapes)
                    return self.function(inputs)
                self.graphs[shapes] = self._capture_graph(inputs)
            captured = self.graphs[shapes]
            for name, tensor in inputs.items():
                captured.inputs[name].copy_(tensor)
            captured.graph.replay()
            return captured.output


def _compute_loss_and_gradients(
    compute_loss: BatchFunction, parameters: Sequence[Tensor], batch: Mapping[str, Tensor]
) -> Tensor:
    """Return one vector: the loss, then the flattened gradient of each parameter."""
    loss = compute_loss(batch)
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([tensor.flatten() for tensor in (loss.detach(), *gradients)])


class CudaGradientAccumulator:
    """The equivalent of `accumulate_gradients` for parameters on a GPU, with one CUDA stream per batch."""

    def __init__(self, compute_loss: BatchFunction, parameters: Sequence[Tensor]) -> None:
        # A bound method would create a reference cycle, and the garbage collector could then free old graphs during
        # a capture.
        self.function = functools.partial(_compute_loss_and_gradients, compute_loss, parameters)
        self.parameters = parameters
        self.runners: list[_CudaStreamRunner] = []

    def __call__(self, batches: Sequence[Arrays]) -> float:
        device = self.parameters[0].device
        while len(self.runners) < len(batches):
            self.runners.append(_CudaStreamRunner(self.function, device))
        outputs = [runner.run_batch(batch) for runner, batch in zip(self.runners, batches, strict=False)]
        for runner in self.runners:
            torch.cuda.current_stream(device).wait_stream(runner.stream)
        sizes = [parameter.numel() for parameter in self.parameters]
        loss, *gradients = torch.stack(outputs).sum(0).split([1, *sizes])
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        return loss.item() / len(batches)
