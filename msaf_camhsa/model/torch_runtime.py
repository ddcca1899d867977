"""Runs the networks on torch: users' checkpoints, GPUs, and the validation of a training run."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import DeviceMemoryError, InputError
from ..features.extraction import Arrays
from .checkpoint import ModelFile, load_detector_config, load_network_config
from .config import DetectorConfig, NetworkConfig
from .detector import Detector
from .network import Network

Module = Network | Detector

_kernel_lock = threading.Lock()

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, so a parallel operation in the child would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def resolve_device(name: str | None) -> torch.device:
    """Return the device `name`. None selects CUDA if it is available, and otherwise the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"the device {name!r} cannot be used: {str(error).splitlines()[0]}") from error
    return device


def build_module(config: NetworkConfig | DetectorConfig) -> Module:
    """Build a randomly initialised network in single precision, regardless of torch's default dtype."""
    return (Network(config) if isinstance(config, NetworkConfig) else Detector(config)).float()


def load_module(checkpoint: ModelFile) -> Module:
    """Build the checkpoint's network on the CPU, in evaluation mode."""
    config = load_network_config(checkpoint) if checkpoint.kind == "network" else load_detector_config(checkpoint)
    with torch.random.fork_rng(devices=[]):  # initialisation must not advance the caller's random generator
        module = build_module(config)
    module.load_state_dict({name: torch.tensor(array) for name, array in checkpoint.arrays.items()})
    return module.eval()


def get_weights(module: Module) -> Arrays:
    return {name: value.cpu().numpy() for name, value in module.state_dict().items()}


def to_tensors(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(device, torch.float32) for name, array in arrays.items()}


def run_module(module: Module, inputs: Arrays) -> Arrays:
    """Run one song on the module's device. This is stateless, so threads may share a module."""
    with torch.inference_mode():
        outputs = module(to_tensors(inputs, next(module.parameters()).device))
    return {name: value.cpu().numpy() for name, value in outputs.items()}


_resolve_cached_device = functools.cache(resolve_device)


def run_kernel(kernel: Callable[[list[Any]], list[Any]], batch: Sequence[Arrays], device: str) -> list[Arrays]:
    """Run a function over a list of named tensors on `device`, in single precision, one thread at a time."""
    with _kernel_lock, torch.inference_mode():
        # cuDNN plans each convolution again for each song's length, and rounds to TF32, which can move a boundary.
        was_enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = False
        try:
            results = kernel([to_tensors(inputs, _resolve_cached_device(device)) for inputs in batch])
            return [{name: value.contiguous().cpu().numpy() for name, value in outputs.items()} for outputs in results]
        except torch.OutOfMemoryError:
            raise DeviceMemoryError(f"does not fit in the free memory of {device!r}; use the device 'cpu'") from None
        finally:
            torch.backends.cudnn.enabled = was_enabled
