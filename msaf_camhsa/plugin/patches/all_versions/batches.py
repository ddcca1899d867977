"""Collections: a track that fails, or whose worker is killed, stops no other track."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msaf.input_output import FileStruct

from ....errors import InputError
from ....inference.algorithms import ALGORITHMS, NetworkAlgorithm
from ....inference.gpu_batch import configure_gpu_server
from ....utils.batch import Failure, run_batch
from ...configuration import is_builtin_algorithm
from ...host import V0_1, V0_3, V1_0
from ..registry import patch

# A function with its arguments and keyword arguments, as `joblib.delayed` returns it.
# The first argument is a `FileStruct`, and the last three are `boundaries_id`, `labels_id` and `config`.
_DelayedCall = tuple[Callable, tuple, dict]


def _get_file_struct(call: _DelayedCall) -> FileStruct:
    _, arguments, _ = call
    return arguments[0]


def _get_audio_file(call: _DelayedCall) -> str:
    return _get_file_struct(call).audio_file


def _run_call(call: _DelayedCall) -> Any:
    function, (*arguments, config), options = call
    return function(*arguments, dict(config), **options)  # MSAF 0.1.80 modifies the config, which threads would share


def _run_calls(calls: Sequence[_DelayedCall], title: str, n_jobs: int | None, device: object = None) -> list:
    """Return each call's result or `Failure`. Log the failures at the end, or raise them if no call succeeded."""
    server = configure_gpu_server(device)
    results = list(run_batch(_run_call, calls, title=title, n_jobs=n_jobs, get_name=_get_audio_file, gpu_server=server))
    messages = [result.message for result in results if isinstance(result, Failure)]
    summary = "\n  ".join([f"{len(messages)} of {len(results)} tracks failed:", *messages])
    if len(messages) == len(results):
        raise InputError(summary)
    if messages:
        logging.error("%s", summary)
    return results


def _compile_beat_tracker() -> None:
    """Fill numba's cache in this process. Workers that compile librosa's functions at the same time corrupt it."""
    import librosa

    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 1 << 16).astype(np.float32)
    librosa.beat.beat_track(y=librosa.effects.percussive(samples))


def _segment_tracks(calls: Iterable[_DelayedCall], n_jobs: int | None) -> list:
    """Return each track's times and labels, which are empty for a track that failed."""
    calls = list(calls)
    _, (*_, boundaries_id, labels_id, config), _ = calls[0]
    algorithm_ids = (boundaries_id, labels_id)
    if len(calls) > 1 and n_jobs not in (1, None) and any(map(is_builtin_algorithm, algorithm_ids)):
        _compile_beat_tracker()
    runs_network = any(isinstance(ALGORITHMS.get(algorithm_id), NetworkAlgorithm) for algorithm_id in algorithm_ids)
    device = config.get("camhsa_device") or config.get("spectnt_device")
    empty_result = ([], []) if config["hier"] else (np.zeros(0), np.zeros(0, int))
    results = _run_calls(calls, "Segmenting", n_jobs, device if runs_network else None)
    return [empty_result if isinstance(result, Failure) else result for result in results]


@patch("run", "Parallel", V0_1)
def create_segmentation_pool(original: Callable, n_jobs: int | None) -> Callable[[Iterable], list]:
    """Replace `joblib.Parallel` with the package's workers."""
    return functools.partial(_segment_tracks, n_jobs=n_jobs)


@patch("run", "utils.parallel_map", V0_3, V1_0)
def map_over_tracks(
    original: Callable,
    function: Callable,
    file_structs: Iterable[FileStruct],
    *arguments: Any,
    n_jobs: int | None,
    verbose: int,
    **options: Any,
) -> list:
    """Replace MSAF's parallel map with the package's workers."""
    return _segment_tracks(((function, (file_struct, *arguments), options) for file_struct in file_structs), n_jobs)


@patch("eval", "Parallel", V0_1, V0_3, V1_0)
def create_evaluation_pool(original: Callable, n_jobs: int | None, verbose: int = 0) -> Callable[[Iterable], list]:
    """Give a track that fails a row without scores, with the cause in the column `error`."""

    def score_tracks(delayed_calls: Iterable[_DelayedCall]) -> list[dict[str, Any]]:
        calls = list(delayed_calls)
        rows = []
        for call, result in zip(calls, _run_calls(calls, "Evaluating", n_jobs), strict=True):
            if isinstance(result, Failure):
                result = {"track_id": Path(_get_file_struct(call).est_file).stem, "error": result.message}
            rows.append(result)
        return rows

    return score_tracks
