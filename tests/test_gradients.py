from dataclasses import replace

import numpy as np
import pytest
import torch

from msaf_camhsa.features.extraction import FEATURE_SETS, InputFeatures
from msaf_camhsa.model.config import DetectorConfig
from msaf_camhsa.model.torch_runtime import build_module
from msaf_camhsa.structure import Segment, Structure
from msaf_camhsa.training import loop
from msaf_camhsa.training.examples import Example
from msaf_camhsa.training.presets import PRESETS


def build_random_example(config):
    rng = np.random.default_rng(0)
    feature_set = FEATURE_SETS[config.feature_set]
    duration = 400 * feature_set.frame_seconds
    arrays = {name: rng.random((400, bins)) for name, bins in feature_set.bins.items()}
    if isinstance(config, DetectorConfig):
        arrays["spectrogram"] = rng.normal(-3, 1, (400, 320))
    features = InputFeatures(arrays, feature_set.frame_seconds, 0, (0, duration), duration)
    sections = tuple(Segment(n * duration / 16, (n + 1) * duration / 16, "AB"[n % 2], "verse") for n in range(16))
    reference = Structure(duration, sections, (), beats=tuple(np.arange(0, duration, 0.5)))
    return Example("song", "dataset", features, reference)


def build_trainer(preset, device):
    torch.manual_seed(0)
    network = build_module(preset.network)
    return loop.Trainer(preset, network, [build_random_example(preset.network)], torch.device(device))


def compute_loss_and_gradient(trainer, seed):
    network = trainer.network
    network.zero_grad()
    loss = trainer.accumulate_gradients(trainer.sampler.sample_batches(network.config, np.random.default_rng(seed)))
    gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in network.parameters()]
    return loss, torch.cat([gradient.flatten() for gradient in gradients]).cpu()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["default", "spectnt", "paper", "paper-spectnt", "detector"])
def test_cuda_graph_gradients_match_cpu_gradients(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(loop, "_has_bfloat16", lambda _: False)
    config = PRESETS[name].network
    if name != "detector":
        config = replace(config, dropout=0.0, em_init="densest")  # makes the loss deterministic
    preset = replace(PRESETS[name], network=config, max_excerpt_frames=70, tracks_per_step=2)
    cpu_trainer = build_trainer(preset, "cpu")
    cuda_trainer = build_trainer(preset, "cuda")
    for step in range(4):  # an eager run, a capture, and two replays
        expected_loss, expected_gradient = compute_loss_and_gradient(cpu_trainer, step)
        loss, gradient = compute_loss_and_gradient(cuda_trainer, step)
        assert loss == pytest.approx(expected_loss, rel=1e-3)
        assert (gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()
    assert all(runner.graphs for runner in cuda_trainer.accumulate_gradients.runners)
