"""Runs the heavy stages of an analysis on a GPU: spectra, chroma, the detector, similarity maps and the network.

A stage maps NumPy arrays to NumPy arrays. In a batch, workers send stages to the one process that owns the GPU, and
compute those that it declines on the CPU, so they never import torch or idle. The songs that are waiting there for the
same network run as one batch. Without such a process, stages run in this one.
"""

import ctypes
import functools
import importlib.util
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..features.extraction import Arrays, FeatureSet
from ..features.similarity import compute_similarity_maps
from ..utils.device_server import BatchableCall, ServerBusyError, ServerConfig, call_server, has_server
from .checkpoint import ModelFile, load_network_config, read_model
from .forward import Model, NetworkRunner
from .runtime import load_runner, require_torch

if TYPE_CHECKING:
    from .torch_runtime import Module

Kernel = Callable[[Arrays], Arrays]
BatchKernel = Callable[[list[Arrays]], list[Arrays]]

_STEPS_PER_CHUNK = 16  # six minutes, so that most songs need one call


def is_gpu_device(device: object) -> bool:
    """Return whether `device` selects this path: CUDA, or "cpu:0", which runs it with torch on the CPU."""
    return str(device).startswith("cuda") or str(device) == "cpu:0"


def _run_on_device(device: str, kernel: BatchKernel, batch: Sequence[Arrays]) -> list[Arrays]:
    require_torch(f"the device {device!r}")
    from .torch_runtime import run_kernel

    return run_kernel(kernel, batch, device)


def _map_kernel(kernel: Kernel, batch: list[Arrays]) -> list[Arrays]:
    return list(map(kernel, batch))


def _run_stage(
    stage: str, device: str, kernel: BatchKernel, cpu_kernel: Kernel, inputs: Arrays, batch_key: Hashable = None
) -> Arrays:
    """Run `kernel` on tensors on `device`, or `cpu_kernel` on `inputs` if the batch's server declines it.

    Calls with equal `batch_key`s, other than None, can share one call of `kernel`.
    """
    call = BatchableCall(functools.partial(_run_on_device, device, kernel), inputs, batch_key)
    if not has_server():
        return call()
    try:
        return call_server(stage, call)
    except ServerBusyError:
        return cpu_kernel(inputs)


def _measure_samples(feature_set: FeatureSet, inputs: Arrays) -> Arrays:
    return feature_set.measure_chunk(inputs["samples"])


def _measure_samples_in_steps(feature_set: FeatureSet, inputs: Arrays) -> Arrays:
    """Measure a long chunk in the feature set's own steps, which fit in the CPU's cache."""
    samples = inputs["samples"]
    margins = 2 * feature_set.margin
    starts = range(0, len(samples) - margins, feature_set.step)
    parts = [feature_set.measure_chunk(samples[start : start + feature_set.step + margins]) for start in starts]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _compute_features(feature_set: FeatureSet, gain: float, spectra: Arrays) -> Arrays:
    return feature_set.compute_features(spectra, gain)


def move_feature_set(feature_set: FeatureSet, device: str) -> FeatureSet:
    """Return `feature_set` with its kernels on `device`. Sets with a tempogram have only NumPy kernels."""
    if "tempogram" in feature_set.bins:
        return feature_set

    def measure_chunk(chunk: np.ndarray) -> Arrays:
        kernel = functools.partial(_map_kernel, functools.partial(_measure_samples, feature_set))
        cpu_kernel = functools.partial(_measure_samples_in_steps, feature_set)
        return _run_stage("spectra", device, kernel, cpu_kernel, {"samples": chunk})

    def compute_features(spectra: Arrays, gain: float) -> Arrays:
        kernel = functools.partial(_compute_features, feature_set, gain)
        return _run_stage("features", device, functools.partial(_map_kernel, kernel), kernel, spectra)

    step = _STEPS_PER_CHUNK * feature_set.step
    return replace(feature_set, step=step, measure_chunk=measure_chunk, compute_features=compute_features)


@functools.lru_cache(maxsize=6)
def _load_device_module(checkpoint: ModelFile, device: str) -> Module:
    from .torch_runtime import load_module

    return load_module(checkpoint if checkpoint.arrays else read_model(checkpoint.path, checkpoint.kind)).to(device)


def _add_similarity_maps(checkpoint: ModelFile, inputs: Arrays) -> Arrays:
    if checkpoint.kind != "network" or not (config := load_network_config(checkpoint)).views:
        return inputs
    maps, summaries = compute_similarity_maps(inputs, config.views, config.subframes, config.repeat_spans)
    return inputs | {"maps": maps, "summaries": summaries}


def _run_network_on_device(checkpoint: ModelFile, device: str, batch: list[Any]) -> list[Any]:
    from .stacking import run_stacked

    songs: list[Any] = [_add_similarity_maps(checkpoint, inputs) for inputs in batch]
    return run_stacked(_load_device_module(checkpoint, device), songs)


def load_device_runner(checkpoint: ModelFile, device: str) -> NetworkRunner:
    """Return a runner of a detector or a structure network. The latter computes its own similarity maps."""
    reference = replace(checkpoint, arrays={}) if has_server() else checkpoint  # the server reads the weights once
    kernel = functools.partial(_run_network_on_device, reference, device)

    def run_on_cpu(inputs: Arrays) -> Arrays:
        return load_runner(checkpoint, None)(_add_similarity_maps(checkpoint, inputs))

    def run_network(inputs: Arrays) -> Arrays:
        return _run_stage(checkpoint.kind, device, kernel, run_on_cpu, inputs, (checkpoint.digest, device, *inputs))

    return run_network


def load_device_model(checkpoint: ModelFile, device: str) -> Model:
    """Return a structure network on `device`. Its configuration has no views, so no maps are computed for it."""
    config = replace(load_network_config(checkpoint), views=())
    return Model(load_device_runner(checkpoint, device), config, checkpoint.arrays["initial_means"])


def _has_cuda_driver() -> bool:
    """Return whether torch and NVIDIA's driver are installed, without starting either."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return importlib.util.find_spec("torch") is not None


def build_server_config(device: str, warm_up: Callable[[], object]) -> ServerConfig:
    """Let workers use the CPU while CUDA starts, unless it cannot start: then every track reports the cause."""
    return ServerConfig(warm_up, declines_during_warm_up=device.startswith("cuda") and _has_cuda_driver())
