"""Samples the augmented batches of each training step, in worker processes when a GPU trains."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader

from ..features.extraction import Arrays
from ..model.config import DetectorConfig, NetworkConfig
from ..model.inputs import build_detector_inputs, build_network_inputs, fill_absent_inputs
from .augmentation import AUGMENTATIONS
from .examples import Example
from .mixing import NON_MUSIC_COLUMN, mix_excerpt
from .presets import Preset
from .targets import build_targets

_HALF_PRECISION_INPUTS = ("maps", "contrasts")  # the large inputs, which a GPU reads in bfloat16 anyway


class BatchSampler:
    """Draws augmented batches. A collection's total probability is proportional to its weight in the preset."""

    def __init__(self, preset: Preset, examples: Sequence[Example], *, fills_absent_inputs: bool) -> None:
        self.preset = preset
        self.examples = examples
        self.fills_absent_inputs = fills_absent_inputs
        self.collections: dict[str, list[Example]] = defaultdict(list)
        for example in examples:
            self.collections[example.collection].append(example)
        weights = {
            name: (preset.sampling[name].weight if name in preset.sampling else 1) / len(members)
            for name, members in self.collections.items()
        }
        self.probabilities = np.array([weights[example.collection] for example in examples])
        self.probabilities /= self.probabilities.sum()

    def sample_examples(self, count: int, rng: np.random.Generator) -> list[Example]:
        return [self.examples[index] for index in rng.choice(len(self.examples), count, p=self.probabilities)]

    def _sample_structure_batch(self, config: NetworkConfig, rng: np.random.Generator) -> Arrays:
        augment = AUGMENTATIONS[self.preset.augmentation]
        arrays: Arrays = {}
        while arrays.keys().isdisjoint(config.input_names):  # feature dropout can remove all of an ablation's inputs
            example, interferer = self.sample_examples(2, rng)
            arrays, times = augment(example, interferer, self.preset.max_excerpt_frames, rng)
        inputs = build_network_inputs(arrays, config)
        if self.fills_absent_inputs:
            inputs = fill_absent_inputs(inputs, config)
        return inputs | build_targets(
            example.reference, times, subframes=config.subframes, boundary_std=self.preset.boundary_std
        )

    def _sample_detector_batch(self, config: DetectorConfig, rng: np.random.Generator) -> Arrays:
        examples = self.sample_examples(self.preset.tracks_per_step, rng)
        excerpts = [mix_excerpt(example, self.collections, self.preset.max_excerpt_frames, rng) for example in examples]
        inputs = [build_detector_inputs(excerpt.arrays, config) for excerpt in excerpts]
        batch = {name: np.concatenate([arrays[name] for arrays in inputs]) for name in inputs[0]}
        columns = slice(None if config.has_non_music else NON_MUSIC_COLUMN)
        batch["targets"] = np.stack([excerpt.targets[:, columns] for excerpt in excerpts])
        batch["weights"] = np.stack([excerpt.weights[:, columns] for excerpt in excerpts])
        return batch

    def sample_batches(self, config: NetworkConfig | DetectorConfig, rng: np.random.Generator) -> list[Arrays]:
        """Return a step's inputs and targets: one batch for the detector, or one per track for a structure network."""
        if isinstance(config, DetectorConfig):
            return [self._sample_detector_batch(config, rng)]
        return [self._sample_structure_batch(config, rng) for _ in range(self.preset.tracks_per_step)]


@dataclass(frozen=True)
class _StepDataset:
    """The batches of each step, which depend only on `seed` and the step's number."""

    sampler: BatchSampler
    config: NetworkConfig | DetectorConfig
    seed: int

    def sample_step(self, step: int) -> list[Arrays]:
        return self.sampler.sample_batches(self.config, np.random.default_rng([self.seed, step]))

    def __getitem__(self, step: int) -> list[dict[str, Tensor]]:
        """Return the batches as tensors, which reach the main process through shared memory."""
        return [
            {
                name: torch.from_numpy(array).half() if name in _HALF_PRECISION_INPUTS else torch.from_numpy(array)
                for name, array in batch.items()
            }
            for batch in self.sample_step(step)
        ]


def iterate_steps(
    sampler: BatchSampler, config: NetworkConfig | DetectorConfig, seed: int, steps: range, *, n_workers: int
) -> Iterator[list[Arrays]]:
    """Yield the batches of each of `steps`. Forked workers share the examples' memory, so only Linux has any."""
    dataset = _StepDataset(sampler, config, seed)
    if not n_workers or sys.platform != "linux":
        yield from map(dataset.sample_step, steps)
        return
    loader: DataLoader = DataLoader(
        dataset,  # type: ignore[arg-type]
        batch_size=None,
        sampler=steps,
        num_workers=n_workers,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: threadpool_limits(1),
        generator=torch.Generator(),
    )
    for batches in loader:
        yield [{name: tensor.numpy() for name, tensor in batch.items()} for batch in batches]
