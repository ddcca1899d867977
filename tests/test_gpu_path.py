"""The GPU path, with torch on the CPU as its device."""

import functools
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from msaf_camhsa import InputError, analyze
from msaf_camhsa.audio.source import Audio
from msaf_camhsa.cli.analyze import analyze as analyze_command
from msaf_camhsa.inference.gpu_batch import configure_gpu_server
from msaf_camhsa.inference.pipeline import build_pipeline
from msaf_camhsa.inference.track_cache import TrackCache
from msaf_camhsa.model.stacking import run_stacked
from msaf_camhsa.settings import Settings
from msaf_camhsa.utils import device_server
from msaf_camhsa.utils.batch import Failure, run_batch
from msaf_camhsa.utils.device_server import (
    BatchableCall,
    ServerBusyError,
    ServerConfig,
    call_server,
    run_with_server,
    start_server,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"
IDLE_SERVER = ServerConfig(os.getpid, declines_during_warm_up=False)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)


def predict_track(path, device):
    return TrackCache(Audio(path)).get_predictions(build_pipeline(Settings(device=device), "camhsa")).songs[0]


def wait_for_calls(queue, call_count, timeout=60):
    deadline = time.monotonic() + timeout
    while len(queue.pending_calls) < call_count and time.monotonic() < deadline:
        time.sleep(0.01)


def assert_close_predictions(actual, expected):
    np.testing.assert_allclose(actual.boundary_activations, expected.boundary_activations, atol=5e-3)
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=3e-2)
    np.testing.assert_allclose(actual.beat_logits.beat, expected.beat_logits.beat, atol=5e-2)


def test_batch_on_device_gives_cpu_sections_and_isolates_a_bad_file(dataset):
    def run_job(path):
        call_server("test", os.getpid)  # waits for the warm-up
        return analyze(path, device=DEVICE), call_server("test", device_server.get_stage_seconds)

    paths = [dataset / "audio" / name for name in ("a.wav", "missing.wav", "b.wav")]
    server = ServerConfig(configure_gpu_server(DEVICE).warm_up, declines_during_warm_up=False)
    results = list(run_batch(run_job, paths, title="", n_jobs=2, gpu_server=server))
    assert "missing.wav" in results[1].message
    for path, (actual, stage_seconds) in zip(paths[::2], results[::2], strict=True):
        expected = analyze(path)
        assert [section.label for section in actual.sections] == [section.label for section in expected.sections]
        expected_ends = [section.end for section in expected.sections]
        assert [section.end for section in actual.sections] == pytest.approx(expected_ends, abs=0.01)
        assert stage_seconds.keys() >= {"spectra", "features", "detector", "network"}


def test_predictions_match_cpu_in_process_and_while_server_starts(dataset):
    path = dataset / "audio" / "b.wav"
    expected = predict_track(path, None)
    assert_close_predictions(predict_track(path, DEVICE), expected)
    assert torch.backends.cudnn.enabled
    with start_server(ServerConfig(functools.partial(time.sleep, 600), declines_during_warm_up=True)) as directory:
        assert_close_predictions(run_with_server(directory, lambda: predict_track(path, DEVICE)), expected)


def test_out_of_memory_names_the_file(dataset, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("msaf_camhsa.model.torch_runtime.to_tensors", raise_out_of_memory)
    with pytest.raises(InputError, match=r"b\.wav: does not fit in the free memory"):
        analyze(dataset / "audio" / "b.wav", device=DEVICE)


def test_killed_worker_fails_only_its_track():
    def run_job(item):
        if item == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return call_server("test", functools.partial(np.negative, np.full(1 << 20, item)))

    results = list(run_batch(run_job, range(3), title="", n_jobs=2, gpu_server=IDLE_SERVER))
    assert isinstance(results[1], Failure)
    np.testing.assert_array_equal(results[2], np.full(1 << 20, -2))


def test_server_bounds_its_queue_frees_lost_calls_and_reports_its_death():
    with start_server(IDLE_SERVER) as directory:

        def call(function):
            return run_with_server(directory, lambda: call_server("test", function))

        connections = [socket.socket(socket.AF_UNIX) for _ in range(device_server.MAX_PENDING_CALLS)]
        for connection in connections:
            connection.connect(str(directory / "socket"))
            assert device_server._receive_object(connection)
        with pytest.raises(ServerBusyError):
            call(os.getpid)
        for connection in connections:
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(1) == b""
            connection.close()
        with pytest.raises(RuntimeError, match="ValueError"):
            call(functools.partial(int, "six"))
        server_pid = call(os.getpid)
        with ThreadPoolExecutor(1) as executor:
            pending_call = executor.submit(call, functools.partial(time.sleep, 600))
            os.kill(server_pid, signal.SIGKILL)
            with pytest.raises(RuntimeError, match="has stopped"):
                pending_call.result(60)
        with pytest.raises(RuntimeError, match="has stopped"):
            call(os.getpid)


def test_waiting_songs_run_as_one_batch_and_get_their_own_predictions(dataset, monkeypatch):
    paths = [dataset / "audio" / name for name in ("a.wav", "b.wav")]
    queue = device_server._CallQueue()
    barrier = threading.Barrier(len(paths), lambda: queue.executor.submit(wait_for_calls, queue, len(paths)))
    batch_sizes = []

    def call_queue(stage, call):
        if stage in ("detector", "network"):
            barrier.wait(60)
        return queue.run_call(stage, call)

    def record_size(module, songs):
        batch_sizes.append(len(songs))
        return run_stacked(module, songs)

    monkeypatch.setattr("msaf_camhsa.model.device.has_server", lambda: True)
    monkeypatch.setattr("msaf_camhsa.model.device.call_server", call_queue)
    monkeypatch.setattr("msaf_camhsa.model.stacking.run_stacked", record_size)
    with ThreadPoolExecutor(len(paths)) as executor:
        results = list(executor.map(predict_track, paths, [DEVICE] * len(paths)))
    assert batch_sizes == [2, 2]
    for actual, path in zip(results, paths, strict=True):
        assert_close_predictions(actual, predict_track(path, None))


def test_batch_has_one_key_and_its_error_fails_only_the_call_that_causes_it():
    batches = []

    def invert_items(items):
        batches.append(sorted(items))
        return [1 / item for item in items]

    queue = device_server._CallQueue()
    keys_by_item = {1: "a", 2: "a", 4: "b", 0: "b", 8: None, 16: None}
    queue.executor.submit(wait_for_calls, queue, len(keys_by_item))
    calls = [BatchableCall(invert_items, item, key) for item, key in keys_by_item.items()]
    with ThreadPoolExecutor(len(calls)) as executor:
        results = list(executor.map(functools.partial(queue.run_call, "test"), calls))
    assert "ZeroDivisionError" in str(results.pop(3))
    assert results == [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]
    assert sorted(batches) == [[0], [0, 4], [1, 2], [4], [8], [16]]
    assert not queue.pending_calls


def test_only_gpu_devices_start_a_server():
    assert configure_gpu_server(None) is None
    assert configure_gpu_server("cpu") is None
    assert configure_gpu_server(torch.device("cuda", 1)).warm_up.args == ("cuda:1",)


@pytest.mark.parametrize("options", [["--device", "cuda"], ["--set", "device=cuda"], None])
def test_command_and_plugin_start_the_server(options, dataset, monkeypatch):
    devices = []

    def record_device(config):
        devices.extend(config.warm_up.args)
        raise InterruptedError

    monkeypatch.setattr("msaf_camhsa.utils.batch.start_server", record_device)
    if options:
        CliRunner().invoke(analyze_command, [str(dataset / "audio"), *options])
    else:
        import msaf

        config = msaf.io.get_configuration("pcp", False, False, "camhsa", None) | {"camhsa_device": "cuda"}
        with pytest.raises(InterruptedError):
            msaf.process(str(dataset), boundaries_id="camhsa", n_jobs=2, config=config)
    assert devices == ["cuda"]
