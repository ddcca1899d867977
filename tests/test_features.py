import librosa
import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import torch

from msaf_camhsa.audio.source import Audio
from msaf_camhsa.features import nnls
from msaf_camhsa.features.extraction import FEATURE_SETS
from msaf_camhsa.features.frames import compute_window_sums
from msaf_camhsa.features.mel import build_mel_filter_bank
from msaf_camhsa.features.similarity import compute_novelty, compute_similarity_maps
from msaf_camhsa.features.spectra import compute_magnitudes, iterate_chunks
from msaf_camhsa.features.tempogram import compute_tempogram
from msaf_camhsa.qm import features as qm


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.mark.parametrize("length", [1, 255, 4096, 4097, 20001])
def test_chunked_magnitudes_match_librosa_for_any_block_sizes(length):
    rng = np.random.default_rng(length)
    samples = rng.normal(size=length).astype(np.float32)
    chunks = iterate_chunks(np.split(samples, np.sort(rng.integers(length, size=5))), step=4096, margin=512)
    actual = np.vstack([compute_magnitudes(chunk, margin=512, window=512, hop=256) for chunk in chunks])
    expected = np.abs(librosa.stft(np.pad(samples, (256, 512)), n_fft=512, hop_length=256, center=False)).T
    assert len(actual) == -(-length // 256)
    np.testing.assert_allclose(actual, expected[: len(actual)], atol=1e-3)


def test_mel_filters_match_librosa():
    actual = build_mel_filter_bank(sample_rate=11025, window=512, n_bands=40, low_hz=40, high_hz=5000)(
        np.eye(257, dtype=np.float32)
    )
    expected = librosa.filters.mel(sr=11025, n_fft=512, n_mels=40, fmin=40, fmax=5000, htk=True, norm=None)
    np.testing.assert_allclose(actual, expected.T, atol=1e-5)


def test_tempogram_matches_librosa():
    onsets = np.pad(np.random.default_rng(0).random(900), 1)
    expected = librosa.feature.tempogram(onset_envelope=onsets, win_length=384).T
    np.testing.assert_allclose(compute_tempogram(onsets, window=384, n_lags=384), expected, atol=1e-5)


def test_note_activations_agree_with_exact_nnls():
    rng = np.random.default_rng(0)
    spectra = (rng.random((5, 84)) < 0.06) @ nnls.build_note_templates().T + 0.05 * rng.random((5, 256))
    exact = [scipy.optimize.nnls(nnls.build_note_templates(), row)[0] for row in spectra]
    assert compute_correlation(nnls.solve_note_activations(spectra.astype(np.float32)), exact) > 0.999


@pytest.mark.parametrize("name", ["Mindless_cut", "GigueEnRondeau", "LouisArmstrong-FrankieJohnny"])
def test_nnls_chroma_matches_the_original_plugin(name, shared):
    features = FEATURE_SETS["default"].extract(Audio(next(shared.rglob(f"{name}.mp3"))))
    expected = np.load(shared / "corpus/nnls_reference" / f"{name}.npy")
    actual = features.arrays["chroma"][2 : len(expected) - 99]
    frame_indices = np.arange(len(actual)) + features.origin / features.frame_seconds  # the plugin's row 0 is frame 2
    assert (
        compute_correlation(
            actual, scipy.interpolate.interp1d(np.arange(len(expected)), expected, axis=0)(frame_indices)
        )
        >= 0.99
    )


def test_features_do_not_depend_on_leading_silence():
    feature_set = FEATURE_SETS["chroma-mel"]
    rng = np.random.default_rng(0)
    pitches = rng.uniform(200, 800, 30).repeat(feature_set.sample_rate // 3)
    song = np.sin(2 * np.pi * pitches.cumsum() / feature_set.sample_rate) + rng.normal(0, 0.05, len(pitches))
    early, late = (
        feature_set.extract(Audio(np.pad(song, (n_hops * feature_set.hop // 2, 0)), feature_set.sample_rate))
        for n_hops in (8, 13)
    )
    assert late.origin - early.origin == pytest.approx(2.5 * feature_set.frame_seconds)
    np.testing.assert_allclose(late.arrays["mel"][:-1], early.arrays["mel"][: late.n_frames - 1], atol=0.02)
    assert compute_correlation(late.arrays["chroma"][:100], early.arrays["chroma"][:100]) > 0.94


def test_each_chroma_peaks_at_the_pitch_class_of_a_sine():
    audio = Audio(np.sin(2 * np.pi * 329.63 * np.arange(96000) / 32000), 32000)  # E
    assert FEATURE_SETS["default"].extract(audio).arrays["chroma"][10, 12:].argmax() == 7  # from A
    paper = FEATURE_SETS["paper"].extract(audio).arrays
    assert {name: array.shape for name, array in paper.items()} == {
        "chroma": (6, 12),
        "mel": (6, 80),
        "tempogram": (6, 384),
    }
    assert paper["chroma"][3].argmax() == 4  # from C
    views = qm.compute_views(audio, qm.VIEWS)
    assert views["chroma"].values[7].argmax() == 4
    assert views["cqt"].values[7].argmax() == round(8 * np.log2(329.63 / 62))
    assert views["mfcc"].values.shape == (15, 20)


def test_window_sums_equal_a_convolution():
    values = np.random.default_rng(0).random((30, 1))
    np.testing.assert_allclose(compute_window_sums(values, 5)[2:-2, 0], np.convolve(values[:, 0], np.ones(5), "valid"))


def test_novelty_matches_difference_of_zero_padded_means():
    frames = np.random.default_rng(0).random((12, 3))
    padded = np.pad(frames, ((4, 4), (0, 0)))
    expected = [np.linalg.norm(padded[i + 4 : i + 8].mean(0) - padded[i : i + 4].mean(0)) for i in range(12)]
    np.testing.assert_allclose(compute_novelty(frames, (2, 4))[:, 1], expected)


def test_kernels_give_the_same_features_and_maps_for_torch_tensors():
    feature_set = FEATURE_SETS["chroma-mel"]
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(200, 800, 40).repeat(4 * feature_set.hop)
    samples = np.sin(2 * np.pi * frequencies.cumsum() / feature_set.sample_rate) + rng.normal(0, 0.05, len(frequencies))

    def run_kernels(chunk):
        features = feature_set.compute_features(feature_set.measure_chunk(chunk), 0.5)
        maps, summaries = compute_similarity_maps(features, ("chroma", "intervals", "mel", "formants"), 3, (6, 24))
        return [*features.values(), maps, summaries]

    chunk = samples[:-300].astype(np.float32)
    for actual, expected in zip(run_kernels(torch.from_numpy(chunk)), run_kernels(chunk), strict=True):
        assert actual.dtype == torch.float32
        np.testing.assert_allclose(actual.numpy(), expected, atol=2e-3)


def test_raw_features_measure_loudness_above_the_analysis_bandwidth():
    sine = 0.1 * np.sin(2 * np.pi * 12000 * np.arange(88200) / 44100)
    raw_features = FEATURE_SETS["chroma-mel"].measure_audio(Audio(sine, 44100))
    assert raw_features.measure_loudness(0, 2) == pytest.approx(-23.01, abs=0.01)


@pytest.mark.parametrize("zero_count", [1, 333, 2205])
def test_leading_silence_shifts_the_times_and_keeps_the_features(zero_count):
    rng = np.random.default_rng(0)
    samples = (rng.normal(0, 0.1, (40, 1024)) * rng.random((40, 1))).ravel().astype(np.float32)
    expected = FEATURE_SETS["chroma-mel"].extract(Audio(np.pad(samples, (3000, 3000)), 11025))
    actual = FEATURE_SETS["chroma-mel"].extract(Audio(np.pad(samples, (3000 + zero_count, 3000)), 11025))
    assert actual.origin - expected.origin == pytest.approx(zero_count / 11025)
    assert actual.sound_interval[0] == pytest.approx((3000 + zero_count) / 11025, abs=0.03)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(actual.arrays[name], array, atol=5e-3)
