"""Patches to where MSAF finds tracks and stores results, and to its collections."""

import os
import shutil
import threading
from pathlib import Path

import jams
import joblib
import msaf
import numpy as np
import pytest
from helpers import assert_same, encode
from plugin_helpers import evaluate, process, write_noise

from msaf_camhsa import InputError


def deny_write_access(monkeypatch, directory):
    access = os.access

    def check_access(path, mode):
        return access(path, mode) and not (mode == os.W_OK and str(directory) in str(path))

    monkeypatch.setattr(os, "access", check_access)


@pytest.mark.parametrize("algorithm", ["sf", "camhsa", "qm"])
def test_track_with_same_name_or_edited_audio_gets_its_own_result(algorithm, tmp_path, features_directory):
    for directory, seconds in [("first", 2), ("second", 3), ("first", 2.5)]:
        times, _ = process(write_noise(tmp_path / directory / "song.wav", seconds), algorithm)
        assert times[-1] == pytest.approx(seconds)
        document = jams.load(str(tmp_path / directory / "estimations/song.jams"))
        assert document.file_metadata.duration == pytest.approx(seconds)
    assert not (tmp_path / "estimations").exists()


@pytest.mark.patch("assign_unique_paths")
def test_tracks_with_same_name_in_two_subdirectories_have_separate_files(dataset):
    for genre, name in {"rock": "a", "jazz": "b"}.items():
        for directory in (dataset / genre, dataset / "references" / genre):
            directory.mkdir()
        shutil.copy(dataset / f"audio/{name}.wav", dataset / genre / "01.wav")
        shutil.copy(dataset / f"references/{name}.jams", dataset / f"references/{genre}/01.jams")
    tracks = [dataset / name for name in ("rock/01.wav", "jazz/01.wav", "audio/a.wav", "audio/b.wav")]
    for path in tracks:
        process(path, "qm")
    scores = [evaluate(path, "qm")["PWF"][0] for path in tracks]
    assert scores[:2] == scores[2:]
    assert scores[0] != scores[1]


@pytest.mark.patch("list_all_tracks")
def test_plain_directory_with_any_names_and_formats_is_processed(tmp_path):
    directory = tmp_path / "Live [2001]"
    directory.mkdir()
    codecs = {"A.WAV": "pcm_s16le", "b.m4a": "aac", "s.flac": "flac", "s.mp3": "libmp3lame", "é.1.aiff": "pcm_s16be"}
    for seconds, (name, codec) in enumerate(codecs.items(), 1):
        encode(directory / name, np.random.default_rng(0).uniform(-0.3, 0.3, 22050 * seconds), 22050, codec)
    (directory / "._A.WAV").write_bytes(b"resource fork")
    (directory / "cover.jpg").write_bytes(b"image")
    assert [round(times[-1]) for times, _ in process(directory, "camhsa", n_jobs=1)] == [1, 2, 3, 4, 5]
    assert len(list((directory / "estimations").glob("*.jams"))) == 5


def test_dataset_files_have_absolute_paths(dataset, features_directory, monkeypatch):
    monkeypatch.chdir(dataset.parent)
    file_struct = msaf.io.get_dataset_files("set")[0]
    paths = file_struct.audio_file, file_struct.est_file, file_struct.features_file
    assert paths == tuple(str(dataset / name) for name in ("audio/a.wav", "estimations/a.jams", "features/a.json"))


def test_read_only_dataset_is_processed_and_scored(dataset, monkeypatch):
    expected_paths = sorted(dataset.rglob("*"))
    deny_write_access(monkeypatch, dataset)
    process(dataset, "qm", n_jobs=1)
    assert evaluate(dataset, "qm", n_jobs=1)["PWF"].notna().all()
    assert sorted(dataset.rglob("*")) == expected_paths


def test_directory_that_refuses_files_counts_as_read_only(dataset, monkeypatch):
    """On Windows, `os.access` reports every directory as writable."""
    touch = Path.touch

    def touch_outside_dataset(path, *arguments):
        if dataset in path.parents:
            raise PermissionError(path)
        touch(path, *arguments)

    monkeypatch.setattr(Path, "touch", touch_outside_dataset)
    process(dataset / "audio/b.wav", "qm")
    assert sorted(os.listdir(dataset)) == ["audio", "references"]


def test_features_and_estimations_in_read_only_dataset_are_used(track, monkeypatch):
    expected = process(track)
    deny_write_access(monkeypatch, track.parents[1])
    monkeypatch.delattr(msaf.features.PCP, "compute_features")
    assert len(evaluate(track)) == 1
    assert_same(process(track), expected)


@pytest.mark.patch("ignore_directory_error", "log_save_error")
def test_result_is_returned_if_it_cannot_be_saved(dataset, features_directory, caplog):
    features_directory.write_text("not a directory")
    (dataset / "estimations").symlink_to(dataset / "missing disk")
    assert len(process(dataset / "audio/a.wav", "qm")[1]) > 1
    assert "not saved" in caplog.text


@pytest.mark.patch("create_segmentation_pool", "map_over_tracks", "create_evaluation_pool")
def test_failed_tracks_are_named_and_keep_their_index(dataset, features_directory, caplog):
    result_a, result_b = process(dataset, "qm", n_jobs=1)
    (dataset / "audio/ab.mp3").write_bytes(b"no audio")
    shutil.copy(dataset / "audio/a.wav", dataset / "audio/0.wav")
    results = process(dataset, "qm", n_jobs=1)
    for result, expected in zip(results, [result_a, result_a, ([], []), result_b], strict=True):
        assert_same(result, expected)
    assert "ab.mp3: cannot be decoded" in caplog.text
    table = evaluate(dataset, "qm", n_jobs=1)
    assert list(table["track_id"]) == ["0", "a", "ab", "b"]
    assert list(table["PWF"].notna()) == [False, True, False, True]
    assert "0.wav: has no reference" in table["error"][0]


def test_collection_without_any_result_raises(dataset, tmp_path):
    with pytest.raises(InputError, match=r"(?s)2 of 2 tracks failed.*missing\.safetensors: no such file"):
        process(dataset, "camhsa", n_jobs=1, config={"camhsa_checkpoint": "missing.safetensors"})
    with pytest.raises(InputError, match="holds no audio files"):
        process(dataset / "references")
    with pytest.raises(msaf.exceptions.NoAudioFileError, match="missing"):
        process(tmp_path / "missing")


def test_collection_runs_on_dask_cluster(dataset, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected_results = process(shutil.copytree(dataset, tmp_path / "serial"), "qm", n_jobs=None)
    options = {"n_workers": 2, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream() as tasks:
            results = process(dataset, "qm", n_jobs=-1)
        assert len(tasks.data) == 2
    for result, expected in zip(results, expected_results, strict=True):
        assert_same(result, expected)


def test_threads_do_not_share_features(dataset, monkeypatch):
    barrier = threading.Barrier(2, timeout=60)
    run_algorithms = msaf.run.run_algorithms

    def run_after_both_have_features(*arguments, **options):
        barrier.wait()
        return run_algorithms(*arguments, **options)

    monkeypatch.setattr(msaf.run, "run_algorithms", run_after_both_have_features)
    with joblib.parallel_config(backend="threading"):
        results = process(dataset, "qm", n_jobs=2)
    assert [round(times[-1]) for times, _ in results] == [45, 34]
