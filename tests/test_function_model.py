"""The section-level model, with random weights and with constructed ones."""

from dataclasses import replace

import numpy as np
import torch
from test_postprocess import IDENTITY_WEIGHTS, build_song, decode_song, join_functions

from msaf_camhsa.model.config import FUNCTION_CLASSES
from msaf_camhsa.model.function_model import SectionSummary, build_function_inputs, run_function_model

SUMMARY = SectionSummary(
    seconds=np.array([10.0, 20, 30, 40]),
    classes=np.array([0, 1, 0, 0]),
    probabilities=np.random.default_rng(0).dirichlet(np.ones(8), 4),
    vocal_ratios=np.array([0, 1, 1, 1.0]),
    mel_levels=np.array([-4, -3, -2.5, -2]),
)


def build_random_weights():
    rng = np.random.default_rng(0)
    return {name: np.float32(rng.normal(0, 0.3, np.shape(array))) for name, array in IDENTITY_WEIGHTS.items()}


def test_relations_average_repeats_neighbours_and_the_song():
    expected = [[1 / 8, 0, 3 / 8, 4 / 8], [0, 0, 3 / 7, 4 / 7], [0, 1, 0, 0], [0, 0, 0, 1], [0.1, 0.2, 0.3, 0.4]]
    np.testing.assert_allclose(build_function_inputs(SUMMARY)["relations"][:, 2], expected, atol=1e-5)


def test_torch_batch_matches_numpy():
    weights = build_random_weights()
    inputs = build_function_inputs(SUMMARY)
    batch = {name: torch.tensor(np.stack([0 * array, array])) for name, array in inputs.items()}
    actual = run_function_model({name: torch.tensor(array) for name, array in weights.items()}, batch)
    np.testing.assert_allclose(actual[1], run_function_model(weights, inputs), atol=1e-3)


def test_logits_depend_on_relative_levels_and_not_on_gain():
    def compute_logits(mel_levels):
        return run_function_model(
            build_random_weights(), build_function_inputs(replace(SUMMARY, mel_levels=mel_levels))
        )

    expected = compute_logits(SUMMARY.mel_levels)
    np.testing.assert_allclose(compute_logits(SUMMARY.mel_levels - 2), expected, atol=1e-3)
    assert np.abs(compute_logits(SUMMARY.mel_levels[::-1]) - expected).max() > 0.05


def test_message_from_repeats_corrects_a_function():
    chorus = FUNCTION_CLASSES.index("chorus")
    weights = {name: np.array(array) for name, array in IDENTITY_WEIGHTS.items()}
    weights["input"][chorus, 0] = 1  # channel 0 is the chorus probability,
    weights["relations.0"][0, 0, 1] = 1  # and channel 1 is its mean over the repeats
    weights["output"][1, chorus] = 5
    song = build_song("ababab", "vcvvvc")
    assert join_functions(decode_song(song)) == "vcvvvc"
    assert join_functions(decode_song(song, function_weights=weights)) == "vcvcvc"
