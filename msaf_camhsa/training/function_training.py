"""Trains the section-level model on the sections that the pipeline estimates for augmented training examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..features.extraction import Arrays, InputFeatures
from ..model.checkpoint import ModelFile
from ..model.config import FUNCTION_CLASSES
from ..model.forward import predict_song
from ..model.function_model import N_LAYERS, N_RELATIONS, SectionSummary, build_function_inputs, run_function_model
from ..model.runtime import load_model
from ..postprocess.boundaries import BoundaryDecoder, to_intervals
from ..postprocess.config import load_postprocess_config
from ..postprocess.functions import summarize_sections
from ..postprocess.labels import assign_classes, compute_mixture_posteriors
from ..utils.progress import create_progress_bar
from .augmentation import augment_example
from .batches import BatchSampler
from .examples import Example
from .presets import Preset
from .targets import build_targets

_MIN_LABELLED_RATIO = 0.7  # of a song's sections, whose function must be known
_WIDTH = 32
_STEPS = 300
_SONGS_PER_STEP = 24
_MAX_FRAMES = 4480  # input frames, which is one window of the structure network


@dataclass(frozen=True)
class LabelledSections:
    """A song's estimated sections, and the reference's seconds of each function in them: n × `FUNCTION_CLASSES`."""

    collection: str
    summary: SectionSummary
    function_seconds: np.ndarray


def estimate_sections(
    network: ModelFile, example: Example, interferer: Example, rng: np.random.Generator, device: str | None = None
) -> LabelledSections:
    """Augment an example, and divide it into sections with `network` and its own post-processing."""
    model = load_model(network, device)
    config = load_postprocess_config(network)
    arrays, times = augment_example(example, interferer, _MAX_FRAMES, rng)
    period = example.features.frame_seconds
    span = np.array([[0, (len(times) - 1) * period]])
    song = predict_song(model, InputFeatures(arrays, period, 0.0, (0.0, span[0, 1]), span[0, 1]), span)
    posteriors = compute_mixture_posteriors(song, 0, model.config, config)
    (boundaries,) = BoundaryDecoder(song, posteriors, 0, config, None).decode_boundaries(span)
    intervals = to_intervals([boundaries])
    summary = summarize_sections(song, intervals, assign_classes(song, posteriors, intervals))
    functions = build_targets(example.reference, times, subframes=song.subframes, boundary_std=0)["functions"]
    is_function = functions[:, None] == np.arange(len(FUNCTION_CLASSES))
    return LabelledSections(
        example.collection, summary, song.average_over(is_function, intervals) * summary.seconds[:, None]
    )


def collect_sections(
    network: ModelFile, preset: Preset, examples: Sequence[Example], count: int, device: str | None = None
) -> list[LabelledSections]:
    """Estimate the sections of `count` augmented songs, drawn with the preset's weights from those with functions."""

    def has_functions(example: Example) -> bool:
        sections = example.reference.sections
        return sum(bool(section.function) for section in sections) >= _MIN_LABELLED_RATIO * len(sections)

    sampler = BatchSampler(preset, list(filter(has_functions, examples)), fills_absent_inputs=False)
    rng = np.random.default_rng(0)
    songs = []
    with create_progress_bar() as progress:
        for _ in progress.track(range(count), description="Estimating sections"):
            example, interferer = sampler.sample_examples(2, rng)
            songs.append(estimate_sections(network, example, interferer, rng, device))
    return songs


def _initialize_weights(n_features: int) -> dict[str, Tensor]:
    """Return random weights whose output is at first the structure network's own."""
    weights = {
        "input": torch.randn(n_features, _WIDTH) / n_features**0.5,
        "input_bias": torch.zeros(_WIDTH),
        "output": torch.zeros(_WIDTH, len(FUNCTION_CLASSES)),
        "prior_scale": torch.ones(()),
    }
    for layer in range(N_LAYERS):
        weights[f"relations.{layer}"] = torch.randn(N_RELATIONS, _WIDTH, _WIDTH) / (2 * N_RELATIONS * _WIDTH) ** 0.5
        weights[f"self.{layer}"] = torch.randn(_WIDTH, _WIDTH) / (2 * _WIDTH) ** 0.5
        weights[f"bias.{layer}"] = torch.zeros(_WIDTH)
    return {name: tensor.requires_grad_() for name, tensor in weights.items()}


def _build_batch(songs: Sequence[LabelledSections]) -> dict[str, Tensor]:
    """Stack the songs' inputs and "targets", padded with zeros. A song's targets sum to 1."""
    n_sections = max(len(song.function_seconds) for song in songs)
    batch: dict[str, np.ndarray] = {}
    for index, song in enumerate(songs):
        arrays = build_function_inputs(song.summary)
        arrays["targets"] = song.function_seconds / song.summary.seconds.sum()
        for name, array in arrays.items():
            shape = (N_RELATIONS, n_sections, n_sections) if name == "relations" else (n_sections, array.shape[1])
            stacked = batch.setdefault(name, np.zeros((len(songs), *shape), np.float32))
            stacked[index][tuple(map(slice, array.shape))] = array
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def fit_function_model(songs: Sequence[LabelledSections], *, steps: int = _STEPS, seed: int = 0) -> Arrays:
    """Train the section-level model by cross entropy, weighted by duration, and return its weights."""
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        weights = _initialize_weights(build_function_inputs(songs[0].summary)["features"].shape[1])
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        batch = _build_batch([songs[index] for index in rng.integers(len(songs), size=_SONGS_PER_STEP)])
        log_probabilities = run_function_model(weights, batch).log_softmax(-1)
        loss = -(batch["targets"] * log_probabilities).sum() / _SONGS_PER_STEP
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}
