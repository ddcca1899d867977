"""MSAF's features files, with the plugin's entries and the built-in ones."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jams
import librosa
import msaf
import numpy as np
import pytest
from helpers import assert_same
from plugin_helpers import (
    IS_V0_1,
    evaluate,
    process,
    requires_v0_1,
    requires_v0_3_or_later,
    select_features,
    write_noise,
)

from msaf_camhsa.features.frames import Frames
from msaf_camhsa.model import checkpoint
from msaf_camhsa.plugin import cache
from msaf_camhsa.plugin.cache import MsafTrackCache

FRAMES = Frames(np.ones((9, 1)), np.ones(9), 1)


@pytest.fixture
def network_runs(monkeypatch):
    """A list that gains an item whenever predictions are computed instead of read from a features file."""
    runs = []
    get_or_compute = MsafTrackCache.get_or_compute

    def record_computation(track_cache, name, cache_key, result_type, compute):
        return get_or_compute(track_cache, name, cache_key, result_type, lambda: runs.append(name) or compute())

    monkeypatch.setattr(MsafTrackCache, "get_or_compute", record_computation)
    return runs


@pytest.fixture
def noise_track(tmp_path, features_directory):
    return write_noise(tmp_path / "set/audio/a.wav", 2)


def compute_mfcc(path, **options):
    return msaf.features.MFCC(msaf.io.FileStruct(path), msaf.base.FeatureTypes.framesync, **options).features


def remove_source_hashes(features_path):
    """Turn a features file into one that MSAF wrote without the plugin."""
    entries = {key: value for key, value in json.loads(features_path.read_text()).items() if "camhsa" not in key}
    for entry in entries.values():
        if isinstance(entry, dict):
            del entry["made_from"]
    features_path.write_text(json.dumps(entries))


def test_predictions_are_cached_beside_builtin_features(track, features_directory, network_runs):
    old_entries = json.loads((features_directory / "a.json").read_bytes())
    assert_same(process(track, "camhsa"), process(track, "camhsa"))
    assert len(network_runs) == 1
    assert old_entries.items() < json.loads((features_directory / "a.json").read_bytes()).items()
    assert {"pcp", "mfcc"} <= old_entries.keys()


@pytest.mark.patch("merge_features_atomically")
def test_builtin_feature_keeps_cached_predictions(noise_track, network_runs):
    process(noise_track, "camhsa")
    compute_mfcc(noise_track)
    process(noise_track, "camhsa")
    assert network_runs.count(network_runs[0]) == 1


@requires_v0_3_or_later
def test_predictions_are_cached_only_in_cache_dir(dataset, tmp_path, network_runs):
    for cache_dir in (None, tmp_path / "cache", tmp_path / "cache"):
        msaf.process(dataset / "audio/b.wav", boundaries_id="camhsa", cache_dir=cache_dir)
    assert len(network_runs) == 2
    assert list(tmp_path.rglob("*.json")) == [tmp_path / "cache/b.json"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:99],
        lambda data: data[:5000] + b"AAAA" + data[5004:],
        lambda data: b"",
        lambda data: data.replace(b'"duration":', b'"former_field":'),
    ],
    ids=["truncated", "overwritten", "empty", "other fields"],
)
def test_undecodable_entry_is_recomputed(damage, dataset, features_directory, network_runs):
    expected = process(dataset / "audio/b.wav", "camhsa")
    path = features_directory / "b.json"
    path.write_bytes(damage(path.read_bytes()))
    assert_same(process(dataset / "audio/b.wav", "camhsa"), expected)
    assert len(network_runs) == 2


def test_entry_of_other_package_version_is_replaced(noise_track, features_directory, network_runs, monkeypatch):
    process(noise_track, "camhsa")
    monkeypatch.setattr(cache, "get_package_version", lambda: "99.0")
    process(noise_track, "camhsa")
    assert len(network_runs) == 2
    assert len(json.loads((features_directory / "a.json").read_text()).keys() - {"globals"}) == 1


def test_replaced_checkpoint_invalidates_predictions_and_estimation(
    dataset, features_directory, tmp_path, network_runs
):
    model = checkpoint.read_model(checkpoint.get_pretrained_path("camhsa"), "network")
    path = tmp_path / "best (1).safetensors"

    def write_scaled_checkpoint(scale):
        weights = {name: scale * array for name, array in model.arrays.items()}
        checkpoint.write_model(path, model.kind, model.settings, weights)

    track, config = dataset / "audio/b.wav", {"camhsa_checkpoint": path}
    for scale in (1, 1.01):
        write_scaled_checkpoint(scale)
        process(track, "camhsa", config=config)
    assert len(network_runs) == 2
    assert len(evaluate(track, "camhsa", config=config)) == 1
    write_scaled_checkpoint(1)
    with pytest.raises(msaf.exceptions.NoEstimationsError, match="the model has changed"):
        evaluate(track, "camhsa", config=config)


def test_audio_is_hashed_once_per_run(dataset, features_directory, monkeypatch):
    paths = []
    hash_file = cache.hash_file
    monkeypatch.setattr(cache, "hash_file", lambda path: paths.append(path) or hash_file(path))
    process(dataset / "audio/b.wav", "gcca", hier=True)
    assert len(paths) == 1


@dataclass(frozen=True)
class Song:
    activation: np.ndarray
    beats: np.ndarray | None
    sound_interval: tuple[float, float]
    level: np.float32


@dataclass(frozen=True)
class Album:
    duration: float
    songs: tuple[Song, ...]


def test_get_or_compute_restores_nested_dataclasses(noise_track):
    activation = np.asfortranarray(np.arange(6, dtype=np.float16).reshape(2, 3))
    songs = Song(activation, None, (0.1, np.inf), np.float32(0.1)), Song(np.zeros((0, 2)), np.arange(1), (), 1)
    album = Album(9.5, songs)
    for compute in (lambda: album, None):
        result = MsafTrackCache(msaf.io.FileStruct(noise_track)).get_or_compute("album", "", Album, compute)
    assert result is not album
    assert repr(result) == repr(album)


def test_concurrent_writes_keep_all_entries(noise_track, monkeypatch):
    write_text = Path.write_text
    monkeypatch.setattr(Path, "write_text", lambda *arguments: time.sleep(0.005) or write_text(*arguments))
    file_struct = msaf.io.FileStruct(noise_track)

    def store_entry(index):
        MsafTrackCache(file_struct).get_or_compute(str(index), "", Frames, lambda: FRAMES)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store_entry, range(40)))
    assert len(json.loads(Path(file_struct.features_file).read_text()).keys() - {"globals"}) == 40


@pytest.mark.patch("read_current_features")
def test_audio_of_same_name_and_size_gets_new_features(noise_track):
    def compute_features(seed):
        write_noise(noise_track, 2, seed)
        return compute_mfcc(noise_track), select_features("qm_mfcc", noise_track, framesync=True).features

    first, second, third = map(compute_features, (0, 1, 0))
    assert not any(map(np.allclose, first, second, strict=True))
    np.testing.assert_allclose(np.hstack(first), np.hstack(third))


def test_features_of_two_versions_of_a_track_do_not_mix(noise_track):
    for seconds, feature_id in [(2, "mfcc"), (3, "tempogram"), (2, "mfcc")]:
        features = select_features(feature_id, write_noise(noise_track, seconds), framesync=True)
        assert (len(features.features), features.dur) == (1 + seconds * 22050 // 1024, seconds)


def test_partly_written_builtin_entry_is_recomputed(noise_track, features_directory):
    expected = compute_mfcc(noise_track)
    (features_directory / "a.json").write_text('{"globals": {"du')
    assert_same([compute_mfcc(noise_track)], [expected])


@pytest.mark.parametrize("boundaries_id", ["sf", "camhsa"])
def test_truncated_track_is_refused_although_cached(boundaries_id, track):
    process(track, boundaries_id)
    track.write_bytes(b"")
    with pytest.raises(ValueError, match=r"a\.wav: the file is empty"):
        process(track, boundaries_id)
    with pytest.raises(msaf.exceptions.NoEstimationsError, match="the audio has changed"):
        evaluate(track, boundaries_id)


def test_published_features_work_with_empty_audio_file(track, features_directory):
    expected = process(track)
    remove_source_hashes(features_directory / "a.json")
    features_path = features_directory / "a.json"
    features_path.write_text(features_path.read_text().replace('"audio_size"', '"unused"'))
    track.write_bytes(b"")
    assert_same(process(track), expected)
    assert len(evaluate(track)) == 1
    process(track, "gt")
    assert evaluate(track, "gt")["PWF"][0] == 1


def test_entries_written_without_plugin_are_kept_and_used_only_if_verifiable(noise_track, monkeypatch):
    features_path = Path(msaf.io.FileStruct(noise_track).features_file)
    compute_mfcc(noise_track)
    remove_source_hashes(features_path)
    process(noise_track, "qm")
    assert "mfcc" in json.loads(features_path.read_text())
    monkeypatch.setattr(msaf.features.MFCC, "compute_features", lambda _: np.zeros((44, 1)))
    assert compute_mfcc(noise_track).any() == (not IS_V0_1)  # later versions record the size of the audio


def test_entry_written_without_plugin_is_not_used_for_newer_audio(noise_track):
    features_path = Path(msaf.io.FileStruct(noise_track).features_file)
    old_features = compute_mfcc(noise_track)
    remove_source_hashes(features_path)
    os.utime(features_path, (1e9, 1e9))
    process(write_noise(noise_track, 2, seed=1), "qm")
    assert not np.allclose(compute_mfcc(noise_track), old_features)


def test_other_hop_length_does_not_mix_with_cached_features(noise_track):
    for feature_id, hop_length in [("mfcc", 1024), ("tempogram", 512), ("mfcc", 512)]:
        arguments = msaf.io.FileStruct(noise_track), msaf.base.FeatureTypes.framesync
        features = msaf.features_registry[feature_id](*arguments, hop_length=hop_length)
        assert len(features.features) == 1 + 2 * 22050 // hop_length


@requires_v0_1
@pytest.mark.patch("separate_features_files")
def test_each_hop_length_has_its_own_features_file(noise_track, monkeypatch):
    expected = [compute_mfcc(noise_track, hop_length=hop_length) for hop_length in (1024, 512)]
    monkeypatch.delattr(msaf.features.MFCC, "compute_features")
    assert_same([compute_mfcc(noise_track, hop_length=hop_length) for hop_length in (1024, 512)], expected)


@requires_v0_1
@pytest.mark.patch("reuse_hpss", "reuse_beats")
def test_hpss_runs_once_for_all_features(noise_track, monkeypatch):
    calls = []
    hpss = librosa.effects.hpss
    monkeypatch.setattr(librosa.effects, "hpss", lambda samples: calls.append(samples) or hpss(samples))
    for feature_id in ("pcp", "mfcc", "gcca"):
        process(noise_track, feature=feature_id)
    assert len(calls) == 1


@pytest.mark.parametrize("feature_id", ["mfcc", "qm_mfcc"])
def test_edited_annotated_beats_give_new_features(feature_id, noise_track):
    reference_path = noise_track.parents[1] / "references/a.jams"
    reference_path.parent.mkdir()
    for beats in ([0.7, 1.4], [0.5, 1.0, 1.5]):
        document = jams.JAMS(file_metadata={"duration": 2})
        document.annotations.append(jams.Annotation("beat", [{"time": t, "duration": 0, "value": 1} for t in beats]))
        document.save(str(reference_path))
        frame_times = select_features(feature_id, noise_track, annot_beats=True).frame_times
        assert list(frame_times[:-1] if IS_V0_1 else frame_times[1:]) == beats
