"""What an application relies on in `analyze`: its types, progress, cancellation and duration limit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
from helpers import ROOT, encode
from threadpoolctl import ThreadpoolController

from msaf_camhsa import InputError, analyze
from msaf_camhsa.inference.algorithms import ALGORITHMS, NetworkAlgorithm
from msaf_camhsa.inference.api import AlgorithmId, NetworkAlgorithmId
from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE

TYPED_CALLS = {
    'analyze("a.mp3", algorithm="qm", types=4, progress=print, max_duration=600)': True,
    'embed("a.mp3", level="phrases", device="cuda")': True,
    'analyze("a.mp3", n_section="six")': False,
    'analyze("a.mp3", n_sections="six")': False,
    'analyze("a.mp3", algorithm="camsha")': False,
    'embed("a.mp3", n_sections=6)': False,
    'analyze_features(nnls_chroma=[[0.0]], snap="no")': False,
}


@pytest.fixture(scope="module")
def samples(song):
    return song[0][: 40 * SAMPLE_RATE]


@pytest.fixture(scope="module")
def flac_path(samples, tmp_path_factory):
    return encode(tmp_path_factory.mktemp("api") / "song.flac", samples, SAMPLE_RATE, "flac")


def test_algorithm_literals_match_the_registry():
    assert set(get_args(AlgorithmId)) == set(ALGORITHMS)
    network_ids = {name for name, algorithm in ALGORITHMS.items() if isinstance(algorithm, NetworkAlgorithm)}
    assert set(get_args(NetworkAlgorithmId)) == network_ids


def test_mypy_rejects_wrong_settings(tmp_path, monkeypatch):
    mypy_api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    followed_modules = ("msaf_camhsa", "msaf_camhsa.inference.api", "msaf_camhsa.settings")
    config_path = tmp_path / "mypy.ini"
    config_path.write_text(  # checking every import would take a minute
        "[mypy]\nfollow_imports=skip\nignore_missing_imports=True\nno_site_packages=True\n"
        f"[mypy-{','.join(followed_modules)}]\nfollow_imports=silent\n"
    )
    program = "\n".join(["import msaf_camhsa", *(f"msaf_camhsa.{call}" for call in TYPED_CALLS)])
    report, _, _ = mypy_api.run(["--config-file", str(config_path), "-c", program])
    for line_number, (call, is_valid) in enumerate(TYPED_CALLS.items(), 2):
        assert (f"<string>:{line_number}: error" not in report) == is_valid, (call, report)


def test_progress_rises_to_one_in_the_calling_thread(samples, flac_path, monkeypatch):
    monkeypatch.setattr("msaf_camhsa.audio.source.has_spare_core", lambda: False)
    for arguments in ([flac_path], [samples, SAMPLE_RATE]):
        ratios = []
        analyze(*arguments, progress=ratios.append)
        assert (ratios[0], ratios[-1]) == (0, 1)
        assert len(ratios) > 3
        assert 0 < np.diff(ratios).min() <= np.diff(ratios).max() < 0.6


def test_exception_from_progress_cancels_and_leaves_no_thread(flac_path, monkeypatch):
    def cancel_analysis(ratio):
        if ratio:
            raise PermissionError(threading.get_ident())

    monkeypatch.setattr("msaf_camhsa.audio.source.has_spare_core", lambda: True)
    threads = set(threading.enumerate())
    with pytest.raises(PermissionError, match=str(threading.get_ident())):
        analyze(flac_path, progress=cancel_analysis)
    assert set(threading.enumerate()) <= threads


def test_analyze_limits_blas_to_one_thread_and_restores_the_limit(samples):
    libraries = ThreadpoolController().select(user_api="blas")
    # Other packages bundle a BLAS that was built without threads.
    blas = libraries.select(filepath=[entry["filepath"] for entry in libraries.info() if "numpy" in entry["filepath"]])
    if not blas.info():
        pytest.skip("needs NumPy's bundled OpenBLAS")
    thread_counts = []

    def record_thread_count(_ratio):
        thread_counts.append(min(library["num_threads"] for library in blas.info()))

    with blas.limit(limits=2):
        analyze(samples[: 15 * SAMPLE_RATE], SAMPLE_RATE, progress=record_thread_count)
    assert (thread_counts[0], thread_counts[1], thread_counts[-1]) == (2, 1, 2)


def test_max_duration_refuses_from_the_header_or_during_decoding(samples, flac_path, tmp_path, monkeypatch):
    monkeypatch.setattr("msaf_camhsa.audio.source.has_spare_core", lambda: False)
    headerless_path = encode(tmp_path / "song.mp2", samples, SAMPLE_RATE, "mp2", out_rate=32000)
    cases = [([flac_path], 0), ([samples, SAMPLE_RATE], 0), ([headerless_path], 0.4)]
    for arguments, max_ratio in cases:
        ratios = []
        with pytest.raises(InputError, match=r"(song\.\w+|samples): is longer than max_duration=15 seconds"):
            analyze(*arguments, max_duration=15, progress=ratios.append)
        assert ratios[-1] <= max_ratio
    assert analyze(flac_path, max_duration=40).duration == 40


@pytest.mark.parametrize("max_duration", [0, -1, float("nan"), "60"])
def test_invalid_max_duration_is_named(max_duration):
    with pytest.raises(InputError, match="max_duration must be"):
        analyze("song.mp3", max_duration=max_duration)


def test_concurrent_threads_give_the_serial_results(samples):
    clips = [samples[start * SAMPLE_RATE :][: 20 * SAMPLE_RATE] for start in (0, 10, 20)]
    with ThreadPoolExecutor(len(clips)) as executor:
        actual = list(executor.map(lambda clip: analyze(clip, SAMPLE_RATE).sections, clips))
    assert actual == [analyze(clip, SAMPLE_RATE).sections for clip in clips]
