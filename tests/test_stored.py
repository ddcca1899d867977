"""Files that released versions wrote must open whole. Never regenerate those in stored/; add new ones beside them."""

import msaf
import numpy as np
import pytest
from helpers import ROOT

from msaf_camhsa.features.extraction import FEATURE_SETS, InputFeatures
from msaf_camhsa.model.checkpoint import load_detector_config, read_model
from msaf_camhsa.model.forward import predict_song
from msaf_camhsa.model.inputs import build_detector_inputs
from msaf_camhsa.model.runtime import load_model, load_runner
from msaf_camhsa.postprocess.beats.config import BeatConfig, load_beat_config
from msaf_camhsa.postprocess.config import load_postprocess_config
from msaf_camhsa.qm.model_file import load_ivector_model

STORED = ROOT / "tests/stored"


def build_test_frames(n_frames, n_bins):
    """Return irregular values that do not depend on a random number generator's version."""
    return np.sin(np.arange(n_frames * n_bins) ** 1.3).reshape(n_frames, n_bins) ** 2


@pytest.mark.parametrize(
    ("version", "expected"), [(1, [-2.064, 0.005, 1.99, -0.881]), (5, [-1.316, 0.405, 2.195, -1.512])]
)
def test_stored_network_gives_the_same_embeddings(version, expected):
    model = load_model(read_model(STORED / f"network-{version}.safetensors", "network"), "cpu")
    bins = FEATURE_SETS[model.config.feature_set].bins
    arrays = {name: build_test_frames(200, n_bins) for name, n_bins in bins.items()}
    song = predict_song(model, InputFeatures(arrays, 0.093, 0, (0, 19), 19), np.array([[0, 19]]))
    np.testing.assert_allclose(song.embeddings[0][20], expected, atol=0.01)


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (1, {"thresholds": (0.4, 0.4), "initial_radii": (0.45, 0.3)}),
        (5, {"thresholds": (0.4, 0.3), "snap_radius": 0.4, "split_thresholds": (0.8, 0.7), "link_threshold": 0.65}),
    ],
)
def test_stored_network_keeps_its_postprocess_settings(version, expected):
    config = load_postprocess_config(read_model(STORED / f"network-{version}.safetensors", "network"))
    assert {name: getattr(config, name) for name in expected} == expected


def test_detector_of_format_5_keeps_its_logits_and_gets_the_default_beat_settings():
    checkpoint = read_model(STORED / "detector-5.safetensors", "detector")
    arrays = {"chroma": build_test_frames(200, 24), "spectrogram": build_test_frames(200, 320)}
    logits = load_runner(checkpoint, "cpu")(build_detector_inputs(arrays, load_detector_config(checkpoint)))["logits"]
    np.testing.assert_allclose(logits[0, 20], [-1.688, -1.970, 0.421], atol=0.01)
    assert load_beat_config(checkpoint) == BeatConfig()


def test_ivector_model_of_format_1_gives_the_same_ivectors():
    model = load_ivector_model(read_model(STORED / "ivector-1.safetensors", "ivector"))
    np.testing.assert_allclose(model.extract(build_test_frames(9, 20))[4], [-0.4351, 0.6245], atol=1e-3)


def test_estimations_of_version_0_1_are_readable():
    config = msaf.io.get_configuration("pcp", False, False, "camhsa", None)
    intervals, labels = msaf.io.read_estimations(STORED / "estimations-1.jams", "camhsa", None, hier=False, **config)
    assert (intervals.tolist(), labels) == ([[0, 4], [4, 9]], ["A", "B"])
