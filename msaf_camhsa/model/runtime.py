"""Loads checkpoints for inference. Pretrained ones run on ONNX Runtime, which starts much faster than torch."""

import contextlib
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ..audio.prefetch import has_spare_core
from ..errors import InputError
from ..features.extraction import Arrays
from .checkpoint import ModelFile, get_pretrained_path, load_network_config
from .forward import Model, NetworkRunner

_MAX_THREADS = 4  # the networks are too small to gain from more
_load_lock = threading.Lock()
_graph_runners: weakref.WeakSet[_GraphRunner] = weakref.WeakSet()


def require_torch(purpose: str) -> None:
    """Raise an InputError with the install command if torch is missing. `purpose` is the message's subject."""
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise InputError(
            f'{purpose} needs torch; install it with: pip install ".[torch]" (in your clone of msaf-camhsa)'
        ) from error


@functools.cache
def _register_shared_arena() -> None:
    """Register one memory arena for all sessions, since the networks run one after the other."""
    import onnxruntime as ort

    memory_info = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory_info, ort.OrtArenaCfg({}))


def _create_session(path: Path) -> Any:
    import onnxruntime

    _register_shared_arena()
    options = onnxruntime.SessionOptions()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(limit) if limit.isdigit() else min(os.process_cpu_count() or 1, _MAX_THREADS)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # input shapes differ from song to song
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class _GraphRunner:
    """Runs an ONNX graph. Each process creates its own session at the first call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.session: Any = None
        _graph_runners.add(self)

    def load_session(self) -> None:
        with _load_lock:
            if self.session is None:
                self.session = _create_session(self.path)

    def __call__(self, inputs: Arrays) -> Arrays:
        self.load_session()
        length = len(next(iter(inputs.values())))
        absent_inputs = {
            node.name: np.zeros((length, node.shape[1]), np.float32)
            for node in self.session.get_inputs()
            if node.name not in inputs
        }
        output_names = [node.name for node in self.session.get_outputs()]
        return dict(zip(output_names, self.session.run(output_names, inputs | absent_inputs), strict=True))


def _reset_after_fork() -> None:
    """Detach a forked child from its parent's sessions, whose thread pools have no threads in the child."""
    global _load_lock
    _load_lock = threading.Lock()  # another thread of the parent may have held it
    for runner in _graph_runners:
        if runner.session is not None:
            # The session's destructor would wait for those threads for ever, so it must not run, even at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner.session))
            runner.session = None


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_reset_after_fork)


def _is_pretrained(checkpoint: ModelFile) -> bool:
    return checkpoint.path == get_pretrained_path(checkpoint.path.stem)


@functools.lru_cache(maxsize=6)
def _load_cached_runner(checkpoint: ModelFile, is_pretrained: bool, device: str) -> NetworkRunner:
    if is_pretrained and device == "cpu":
        return _GraphRunner(checkpoint.path.with_suffix(".onnx"))
    require_torch(f"the device {device!r}" if is_pretrained else f"the checkpoint {checkpoint.path}")
    from .torch_runtime import load_module, resolve_device, run_module

    return functools.partial(run_module, load_module(checkpoint).to(resolve_device(device)))


def load_runner(checkpoint: ModelFile, device: str | None) -> NetworkRunner:
    """Load a structure network or a detector, once per process. The default `device` is the CPU."""
    with _load_lock:
        return _load_cached_runner(checkpoint, _is_pretrained(checkpoint), device or "cpu")


@contextlib.contextmanager
def load_graphs_in_background(checkpoints: Iterable[ModelFile], device: str | None) -> Iterator[None]:
    """Create the sessions of those `checkpoints` that run on ONNX Runtime in a thread, which ends with the block.

    ONNX Runtime releases the interpreter lock meanwhile. If loading fails, the runner's first call raises the error.
    """
    with ThreadPoolExecutor(1) as executor:
        if device in (None, "cpu") and has_spare_core():
            for checkpoint in filter(_is_pretrained, checkpoints):
                runner = load_runner(checkpoint, device)
                if isinstance(runner, _GraphRunner) and runner.session is None:
                    executor.submit(runner.load_session)
        yield


def load_model(checkpoint: ModelFile, device: str | None) -> Model:
    return Model(load_runner(checkpoint, device), load_network_config(checkpoint), checkpoint.arrays["initial_means"])
