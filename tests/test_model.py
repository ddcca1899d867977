"""The networks, their inputs, their runners and their checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from msaf_camhsa import InputError
from msaf_camhsa.features.extraction import FEATURE_SETS, InputFeatures
from msaf_camhsa.inference.pipeline import Pipeline
from msaf_camhsa.inference.track_cache import FeatureTrackCache
from msaf_camhsa.model import checkpoint, forward, runtime
from msaf_camhsa.model.config import DetectorConfig
from msaf_camhsa.model.inputs import build_detector_inputs, build_network_inputs, fill_absent_inputs
from msaf_camhsa.model.layers import compute_attended_lags
from msaf_camhsa.model.stacking import run_stacked
from msaf_camhsa.model.torch_runtime import build_module, get_weights, load_module, run_module, to_tensors
from msaf_camhsa.postprocess.beats.config import BeatConfig, load_beat_config
from msaf_camhsa.postprocess.config import load_postprocess_config
from msaf_camhsa.postprocess.labels import compute_mixture_posteriors
from msaf_camhsa.training.presets import PRESETS


def build_random_arrays(config, n_frames):
    rng = np.random.default_rng(n_frames)
    bins = FEATURE_SETS[config.feature_set].bins | {"spectrogram": 320}
    return {name: rng.random((n_frames, width), np.float32) for name, width in bins.items()}


def build_inputs(config, arrays):
    build = build_detector_inputs if isinstance(config, DetectorConfig) else build_network_inputs
    return build(arrays, config)


def read_pretrained(name="camhsa"):
    return checkpoint.read_model(checkpoint.get_pretrained_path(name), "network", "detector")


def to_features(arrays):
    duration = 0.093 * len(arrays["chroma"])
    return InputFeatures(arrays, 0.093, 0, (0, duration), duration)


def predict_all_frames(model, features):
    return forward.predict_song(model, features, np.array([features.sound_interval]))


@pytest.mark.parametrize("preset", ["paper", "paper-spectnt", "default"])
def test_network_treats_an_all_zero_feature_as_absent(preset):
    config = PRESETS[preset].network
    network = build_module(config).eval()
    inputs = build_network_inputs({"mel": build_random_arrays(config, 70)["mel"]}, config)
    actual = run_module(network, fill_absent_inputs(inputs, config))
    np.testing.assert_allclose(actual["boundaries"], run_module(network, inputs)["boundaries"], atol=1e-4)


@pytest.mark.parametrize("name", ["camhsa", "spectnt", "detector", "paper"])
def test_stacked_songs_get_the_outputs_that_they_get_alone(name):
    torch.manual_seed(0)
    module = build_module(PRESETS[name].network).eval() if name == "paper" else load_module(read_pretrained(name))
    songs = [build_inputs(module.config, build_random_arrays(module.config, n_frames)) for n_frames in (90, 21, 140)]
    with torch.inference_mode():
        results = run_stacked(module, [to_tensors(inputs, torch.device("cpu")) for inputs in songs])
    for actual, inputs in zip(results, songs, strict=True):
        for key, expected in run_module(module, inputs).items():
            np.testing.assert_allclose(actual[key].numpy(), expected, atol=1e-3, strict=True)


@pytest.mark.parametrize("name", ["camhsa", "spectnt", "detector"])
@pytest.mark.parametrize("n_frames", [21, 1000])
def test_pretrained_graph_matches_its_torch_module(name, n_frames):
    module = load_module(read_pretrained(name))
    all_arrays = build_random_arrays(module.config, n_frames)
    for arrays in (all_arrays, {key: all_arrays[key] for key in ("chroma", "spectrogram")}):
        inputs = build_inputs(module.config, arrays)
        actual = runtime.load_runner(read_pretrained(name), None)(inputs)
        expected = run_module(module, inputs)
        assert actual.keys() == expected.keys()
        for key in actual:
            np.testing.assert_allclose(actual[key], expected[key], atol=5e-3)


def test_exported_graph_has_dynamic_length_and_contains_no_source_path(tmp_path):
    from msaf_camhsa.model.graphs import write_graph

    config = DetectorConfig(channels=(4,), width=8, vocal_dilations=(1,), beat_dilations=(3,))
    checkpoint.write_checkpoint(tmp_path / "d.safetensors", config, BeatConfig(), get_weights(build_module(config)))
    model_file = checkpoint.read_model(tmp_path / "d.safetensors", "detector")
    write_graph(model_file, tmp_path / "d.onnx")
    inputs = build_detector_inputs(build_random_arrays(config, 90), config)
    actual = runtime._GraphRunner(tmp_path / "d.onnx")(inputs)
    np.testing.assert_allclose(actual["logits"], run_module(load_module(model_file), inputs)["logits"], atol=1e-4)
    assert b"detector.py" not in (tmp_path / "d.onnx").read_bytes()


def test_training_and_inference_differ_only_by_dropout():
    network = load_module(read_pretrained())
    inputs = to_tensors(build_inputs(network.config, build_random_arrays(network.config, 140)), torch.device("cpu"))
    with torch.no_grad():
        expected = network(inputs)
    torch.testing.assert_close(network(inputs), expected, atol=1e-3, rtol=1e-3)
    assert (network.train()(inputs)["embeddings"] - expected["embeddings"]).abs().max() > 0.01


def test_default_network_is_invariant_to_transposition():
    model = runtime.load_model(read_pretrained(), None)
    arrays = build_random_arrays(model.config, 300)
    transposed = arrays | {"chroma": np.roll(arrays["chroma"].reshape(-1, 2, 12), 5, axis=2).reshape(-1, 24)}
    actual = model.run(build_network_inputs(transposed, model.config))
    expected = model.run(build_network_inputs(arrays, model.config))
    np.testing.assert_allclose(actual["boundaries"], expected["boundaries"], atol=5e-3)


def test_network_inputs_distinguish_spectra_of_equal_level():
    config = PRESETS["default"].network
    mel = np.tile(np.repeat([[1.0, -1.0], [-1.0, 1.0]], 20, axis=1).repeat(280, axis=0), (2, 1))
    inputs = build_network_inputs({"mel": mel}, config)
    similarity = inputs["maps"][4 * config.views.index("mel")]
    assert similarity[5, 85] > similarity[5, 45] + 1
    assert np.abs(inputs["mel"][0] - inputs["mel"][300]).min() > 1


def test_standardised_inputs_are_invariant_to_gain():
    config = PRESETS["paper"].network
    arrays = build_random_arrays(config, 30)
    attenuated = build_network_inputs({name: 0.5 * frames for name, frames in arrays.items()}, config)
    for name, frames in build_network_inputs(arrays, config).items():
        np.testing.assert_allclose(attenuated[name], frames, atol=0.03)
        assert frames.std() == pytest.approx(1, abs=0.01)


def test_compute_attended_lags_encodes_the_lag_of_each_head():
    delayed = torch.eye(1200).roll(-5, 1)
    uniform = torch.full((1200, 1200), 1 / 1200)
    lags = compute_attended_lags(torch.stack([delayed, uniform]))
    delayed_lags, uniform_lags = lags[5:].unflatten(1, (2, 3, -1)).unbind(1)
    angles = -5 * 2 * np.pi / np.array([7, 16, 37, 85, 200, 600])
    np.testing.assert_allclose(delayed_lags, [[np.cos(angles), np.sin(angles), np.ones(6)]] * 1195, atol=1e-3)
    assert uniform_lags.abs().max() < 0.03


@pytest.mark.parametrize("n_frames", [1, 640, 641, 1100, 3000])
def test_predict_song_aligns_and_joins_the_windows_of_a_long_song(n_frames):
    config = PRESETS["default"].network
    rng = np.random.default_rng(0)
    window_lengths = []

    def echo_input(inputs):
        """Return the input as the logits, and as embeddings with a new rotation for each window."""
        frames = inputs["voice"][:: config.subframes]
        points = np.hstack([np.cos(9 * frames), np.sin(9 * frames)]) @ np.linalg.qr(rng.normal(size=(2, 2)))[0]
        window_lengths.append(len(frames))
        return {"embeddings": 3 * points[:, None], "boundaries": inputs["voice"].reshape(len(frames), 1, -1)}

    signal = rng.random((n_frames * config.subframes, 1))
    features = to_features({"voice": signal, "chroma": signal.repeat(24, 1)})
    song = predict_all_frames(forward.Model(echo_input, config, np.zeros(0)), features)
    np.testing.assert_allclose(
        song.boundary_activations[0][: len(signal)], 1 / (1 + np.exp(1 - 2 * signal[:, 0])), atol=2e-3
    )
    angles = 18 * signal[:: config.subframes, 0]
    points = song.embeddings[0][:n_frames].astype(float)
    np.testing.assert_allclose(points @ points[0] / 9, np.cos(angles - angles[0]), atol=0.05)
    assert max(window_lengths) <= 640


def test_predict_song_averages_mel_levels_within_each_network_frame():
    model = runtime.load_model(read_pretrained(), None)
    levels = np.random.default_rng(0).uniform(-6, -2, 20)
    mel = levels.repeat(model.config.subframes)[:, None] + np.linspace(-1, 1, 40)
    song = predict_all_frames(model, to_features(build_random_arrays(model.config, len(mel)) | {"mel": mel}))
    np.testing.assert_allclose(song.mel_levels, levels, atol=0.01)


def test_predict_song_skips_the_frames_between_music_intervals():
    model = runtime.load_model(read_pretrained(), None)
    arrays = build_random_arrays(model.config, 140)
    paused = to_features({name: np.insert(frames, [70] * 50, 0, axis=0) for name, frames in arrays.items()})
    actual = forward.predict_song(model, paused, 0.093 * np.array([[0, 69.5], [120, 190]]))
    np.testing.assert_array_equal(actual.embeddings, predict_all_frames(model, to_features(arrays)).embeddings)
    np.testing.assert_allclose(actual.times[69:71], 0.093 * np.array([69, 120]))


def test_mixture_posteriors_multiply_the_variance_floor_by_floor_scale():
    model = runtime.load_model(read_pretrained(), None)
    song = predict_all_frames(model, to_features(build_random_arrays(model.config, 700)))
    embeddings = 3 * np.eye(32)[[0, 1]].repeat(50, axis=0) + np.random.default_rng(0).normal(0, 0.1, (100, 32))
    song = replace(song, embeddings=embeddings[None])

    def compute_posteriors(variance_floor, floor_scale):
        config = replace(load_postprocess_config(read_pretrained()), floor_scale=floor_scale)
        return compute_mixture_posteriors(song, 0, replace(model.config, variance_floor=variance_floor), config)

    np.testing.assert_allclose(compute_posteriors(1, 4), compute_posteriors(4, 1), atol=1e-6)
    assert np.abs(compute_posteriors(1, 4) - compute_posteriors(1, 1)).max() > 0.05


def test_cached_predictions_depend_on_the_detector(tmp_path):
    detector = read_pretrained("detector")
    config = checkpoint.load_detector_config(detector)
    checkpoint.write_checkpoint(
        tmp_path / "biased",
        replace(config, vocal_bias=30, non_music_bias=-30),
        load_beat_config(detector),
        detector.arrays,
    )
    biased_detector = checkpoint.read_model(tmp_path / "biased", "detector")
    cache = FeatureTrackCache("song", to_features(build_random_arrays(config, 97)).crop)
    predictions = cache.get_predictions(Pipeline(read_pretrained(), detector))
    assert cache.get_predictions(Pipeline(read_pretrained(), detector)) is predictions
    biased_predictions = cache.get_predictions(Pipeline(read_pretrained(), biased_detector))
    assert biased_predictions.songs[0].vocal_probability.min() > 0.99 > predictions.songs[0].vocal_probability.min()


def test_run_detector_gives_the_same_logits_in_chunks(monkeypatch):
    runner = runtime.load_runner(read_pretrained("detector"), None)
    config = checkpoint.load_detector_config(read_pretrained("detector"))
    features = to_features(build_random_arrays(config, 700))
    expected = forward.run_detector(runner, config, features)
    monkeypatch.setattr(forward, "_DETECTOR_CHUNK_FRAMES", 300)
    actual = forward.run_detector(runner, config, features)
    for name, logits in vars(expected).items():
        if logits is not None:
            np.testing.assert_allclose(getattr(actual, name), logits, atol=0.02)


def test_user_checkpoint_is_thread_safe_after_an_error_and_with_default_dtype_float64(tmp_path):
    (tmp_path / "user.safetensors").write_bytes(checkpoint.get_pretrained_path("camhsa").read_bytes())
    torch.set_default_dtype(torch.float64)
    try:
        model = runtime.load_model(checkpoint.read_model(tmp_path / "user.safetensors", "network"), None)
        tracks = [to_features(build_random_arrays(model.config, n_frames)) for n_frames in range(100, 220, 30)]
        with pytest.raises((RuntimeError, ValueError)):
            predict_all_frames(model, to_features({"chroma": np.ones((9000, 24)), "mel": np.ones((9000, 7))}))
        with ThreadPoolExecutor(4) as pool:
            songs = list(pool.map(lambda track: predict_all_frames(model, track), tracks))
    finally:
        torch.set_default_dtype(torch.float32)
    pretrained_model = runtime.load_model(read_pretrained(), None)
    for track, song in zip(tracks, songs, strict=True):
        np.testing.assert_allclose(
            song.boundary_activations, predict_all_frames(pretrained_model, track).boundary_activations, atol=3e-3
        )


@pytest.mark.parametrize("preset", ["default", "detector", "spectnt", "paper"])
def test_network_creates_every_tensor_on_its_device(preset):
    config = PRESETS[preset].network
    device = torch.device("meta")  # like a GPU, it rejects CPU tensors
    inputs = to_tensors(build_inputs(config, build_random_arrays(config, 70)), device)
    outputs = build_module(config).to(device)(inputs)
    assert {output.device for output in outputs.values()} == {device}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["camhsa", "detector"])
def test_cuda_outputs_match_cpu_outputs(name):
    model_file = read_pretrained(name)
    config = load_module(model_file).config
    inputs = build_inputs(config, build_random_arrays(config, 1000))
    actual = runtime.load_runner(model_file, "cuda")(inputs)
    for key, expected in runtime.load_runner(model_file, "cpu")(inputs).items():
        np.testing.assert_allclose(actual[key], expected, atol=0.1)


def test_checkpoint_round_trips_its_config_and_column_major_arrays(tmp_path):
    config = PRESETS["paper-no-boundaries"].network
    postprocess = replace(PRESETS["paper-no-boundaries"].postprocess, thresholds=(0.1, 0.2))
    weights = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    checkpoint.write_checkpoint(tmp_path / "m.safetensors", config, postprocess, {"w": weights})
    model_file = checkpoint.read_model(tmp_path / "m.safetensors", "network")
    assert checkpoint.load_network_config(model_file) == config
    assert load_postprocess_config(model_file) == postprocess
    np.testing.assert_array_equal(model_file.arrays["w"], weights)


def test_read_model_rejects_corrupt_files_other_kinds_and_newer_formats(tmp_path, monkeypatch):
    (tmp_path / "junk.pt").write_bytes(b"junk" * 9)
    with pytest.raises(InputError, match=r"junk\.pt: is damaged or is not"):
        checkpoint.read_model(tmp_path / "junk.pt", "network")
    with pytest.raises(InputError, match="kind 'ivector'"):
        checkpoint.read_model(checkpoint.get_pretrained_path("ivector"), "network")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        checkpoint.write_model(tmp_path / "future", "network", {}, {})
    with pytest.raises(InputError, match="needs a newer"):
        checkpoint.read_model(tmp_path / "future", "network")
