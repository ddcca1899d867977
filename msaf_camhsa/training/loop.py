"""The training loop of every network. It needs only torch, NumPy, SciPy, safetensors and mir_eval."""

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..errors import InputError
from ..features.extraction import Arrays
from ..model.checkpoint import ModelFile, read_model, write_model
from ..model.config import DetectorConfig, NetworkConfig
from ..model.torch_runtime import Module, build_module, load_module, resolve_device
from ..utils.hashing import build_cache_key
from .batches import BatchSampler, iterate_steps
from .examples import Example
from .gradients import CudaGradientAccumulator, accumulate_gradients
from .losses import LossWeights, compute_detector_loss, compute_structure_loss
from .muon import Muon
from .presets import Preset

_SAVE_INTERVAL_STEPS = 100
_WARMUP_STEPS = 25
_DECAY_RATIO = 0.6  # the final part of the run, in which the learning rate falls linearly to zero
_EMA_WINDOW_RATIO = 0.05  # the time constant of the weights' moving average, relative to the steps so far
_MIN_MUON_SIZE = 32  # matrices with fewer rows or columns are optimised by AdamW


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _compute_loss(network: Module, weights: LossWeights, use_bfloat16: bool, batch: Mapping[str, Tensor]) -> Tensor:
    with torch.autocast(next(network.parameters()).device.type, torch.bfloat16, enabled=use_bfloat16):
        outputs = network(batch)
    if isinstance(network.config, DetectorConfig):
        return compute_detector_loss(outputs["logits"], batch["targets"], batch["weights"])
    return compute_structure_loss(outputs, batch, network.config, weights)


def _build_optimisers(network: Module, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the large matrices, and AdamW for the other parameters."""
    matrices = []
    other_parameters = []
    for parameter in network.parameters():
        if parameter.ndim == 2 and min(parameter.shape) >= _MIN_MUON_SIZE:
            matrices.append(parameter)
        else:
            other_parameters.append(parameter)
    adamw = torch.optim.AdamW(other_parameters, betas=(0.9, 0.99), weight_decay=0, fused=True)
    return [Muon(matrices, weight_decay), adamw]


def _select_tensors(arrays: Arrays, prefix: str) -> dict[str, Tensor]:
    """Return the arrays whose keys start with `prefix`, as tensors and without the prefix."""
    return {key.removeprefix(prefix): torch.tensor(array) for key, array in arrays.items() if key.startswith(prefix)}


class Trainer:
    """A network, its exponential moving average and its optimisers. A step depends only on these, `step` and a seed."""

    def __init__(self, preset: Preset, network: Module, examples: Sequence[Example], device: torch.device) -> None:
        self.preset = preset
        self.step = 0
        self.network = network.to(device).train()
        self.ema_model = copy.deepcopy(self.network).requires_grad_(False).eval()
        self.optimisers = _build_optimisers(network, preset.weight_decay)
        is_cuda = device.type == "cuda"
        # Filling absent inputs leaves fewer batch shapes, and so fewer CUDA graphs to capture.
        self.sampler = BatchSampler(preset, examples, fills_absent_inputs=is_cuda)
        compute_loss = functools.partial(_compute_loss, network, preset.losses, _has_bfloat16(device))
        self.accumulate_gradients: Callable[[Sequence[Arrays]], float]
        if is_cuda:
            self.accumulate_gradients = CudaGradientAccumulator(compute_loss, list(network.parameters()))
        else:
            self.accumulate_gradients = functools.partial(accumulate_gradients, compute_loss)

    def _compute_learning_rate(self) -> float:
        warmup_scale = (self.step + 1) / _WARMUP_STEPS
        decay_scale = (1 - self.step / self.preset.steps) / _DECAY_RATIO
        return min(1, warmup_scale, decay_scale) * self.preset.learning_rate

    def take_step(self, batches: Sequence[Arrays], seed: int) -> float:
        """Update the weights and their average, and return the loss. A non-finite gradient skips the update."""
        torch.manual_seed(int(np.random.SeedSequence([seed, self.step]).generate_state(1)[0]))
        loss = self.accumulate_gradients(batches)
        is_finite = torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self._compute_learning_rate()
            if is_finite:
                optimiser.step()
            optimiser.zero_grad()
        self.step += 1
        update_ema = get_ema_multi_avg_fn(1 - 1 / max(_EMA_WINDOW_RATIO * self.step, 1))
        update_ema(list(self.ema_model.parameters()), list(self.network.parameters()), self.step)
        return loss

    def save_state(self, path: Path, run_key: str) -> None:
        """Write everything that `restore_state` needs to continue the run."""
        tensors = {f"network/{key}": tensor for key, tensor in self.network.state_dict().items()}
        tensors |= {f"ema_model/{key}": tensor for key, tensor in self.ema_model.state_dict().items()}
        for optimiser_index, optimiser in enumerate(self.optimisers):
            for parameter_index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{optimiser_index}/{parameter_index}/{key}": tensor for key, tensor in state.items()}
        arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        write_model(path, "training", {"run_key": run_key, "step": self.step}, arrays)

    def restore_state(self, state_file: ModelFile) -> None:
        """Continue from a file that `save_state` wrote."""
        self.step = state_file.settings["step"]
        self.network.load_state_dict(_select_tensors(state_file.arrays, "network/"))
        self.ema_model.load_state_dict(_select_tensors(state_file.arrays, "ema_model/"))
        for optimiser_index, optimiser in enumerate(self.optimisers):
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in _select_tensors(state_file.arrays, f"{optimiser_index}/").items():
                parameter_index, name = key.split("/")
                state.setdefault(int(parameter_index), {})[name] = tensor
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def _build_untrained_network(config: NetworkConfig | DetectorConfig, examples: Sequence[Example]) -> Module:
    """Build a network without the heads that `examples` have no labels for, since those would stay random."""
    if isinstance(config, NetworkConfig):
        functions = {section.function for example in examples for section in example.reference.sections}
        has_functions = config.has_functions and not functions <= {None, "silence"}
        n_levels = 2 if any(example.reference.phrases for example in examples) else 1
        config = replace(config, has_functions=has_functions, max_classes=config.max_classes[:n_levels])
    return build_module(config)


def build_run_key(preset: Preset, examples: Sequence[Example], start: ModelFile | None = None, seed: int = 0) -> str:
    """Return a key that two runs share only if they would train the same network."""
    data = [(example.collection, example.name, example.cache_key, example.reference) for example in examples]
    return build_cache_key(preset, seed, start.digest if start else None, data)


def fit_network(
    preset: Preset,
    examples: Sequence[Example],
    state_path: Path,
    *,
    start: ModelFile | None = None,
    device: str | None = None,
    seed: int = 0,
    after_step: Callable[[Trainer, float], None] = lambda *_: None,
) -> Module:
    """Train a network, and return the exponential moving average of its weights.

    Args:
        preset: The network's configuration and the hyperparameters.
        examples: The training set.
        state_path: Where the training state is saved, so that the same call resumes an interrupted run.
        start: A checkpoint to fine-tune. By default the network is initialised randomly.
        device: A torch device. By default CUDA, if it is available.
        seed: Seeds the initialisation and every step.
        after_step: Called with the trainer and the loss after each step.
    """
    run_key = build_run_key(preset, examples, start, seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = load_module(start) if start else _build_untrained_network(preset.network, examples)
        trainer = Trainer(preset, network, examples, resolve_device(device))
        if state_path.exists():
            state_file = read_model(state_path, "training")
            if state_file.settings.get("run_key") != run_key:
                raise InputError(
                    f"{state_path}: belongs to a run with other data or settings; delete it or choose another output"
                )
            trainer.restore_state(state_file)
        # On a CPU the network itself keeps every core busy.
        n_workers = (os.process_cpu_count() or 1) - 1 if next(network.parameters()).is_cuda else 0
        steps = range(trainer.step, preset.steps)
        for batches in iterate_steps(trainer.sampler, network.config, seed, steps, n_workers=n_workers):
            loss = trainer.take_step(batches, seed)
            if trainer.step % _SAVE_INTERVAL_STEPS == 0 or trainer.step == preset.steps:
                trainer.save_state(state_path, run_key)
            after_step(trainer, loss)
    return trainer.ema_model
