"""One process that owns a GPU and runs functions for a batch's workers, one call or batch of calls at a time.

Each call is one connection to a Unix socket in a private directory, so the server keeps no state that a lost worker
could leave behind. Arrays travel as pickle's out-of-band buffers, which the kernel copies without the interpreter lock.
"""

import collections
import contextlib
import functools
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError

MAX_PENDING_CALLS = 8  # bounds the server's memory; a further call is declined before its arrays are sent
_SIZE_BYTES = 8
_SOCKET_NAME = "socket"
_STARTING_MARKER_NAME = "starting"

_server_directory: ContextVar[Path | None] = ContextVar("server_directory", default=None)
_seconds_by_stage: collections.defaultdict[str, list[float]] = collections.defaultdict(list)


@dataclass(frozen=True)
class ServerConfig:
    """How to start the server.

    Attributes:
        warm_up: A picklable function that the server runs first.
        declines_during_warm_up: Whether calls are declined, instead of delayed, until `warm_up` has returned.
    """

    warm_up: Callable[[], object]
    declines_during_warm_up: bool


@dataclass(frozen=True)
class BatchableCall[Argument, Result]:
    """Applies `function`, which maps a list of arguments to a list of results, to a single `argument`.

    The server runs waiting calls with equal `batch_key`s, other than None, as one call of the first's `function`.
    """

    function: Callable[[list[Argument]], list[Result]]
    argument: Argument
    batch_key: Hashable

    def __call__(self) -> Result:
        return self.function([self.argument])[0]


@dataclass(frozen=True, eq=False)
class _PendingCall:
    stage: str
    function: Any
    future: Future[object] = field(default_factory=Future)

    @property
    def batch_key(self) -> Hashable:
        return self.function.batch_key if isinstance(self.function, BatchableCall) else None


class ServerBusyError(Exception):
    """The server is starting or has `MAX_PENDING_CALLS`, so the caller should compute the result itself."""


def _send_object(connection: socket.socket, value: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    header = pickle.dumps((body, [view.nbytes for view in views]))
    connection.sendall(len(header).to_bytes(_SIZE_BYTES) + header)
    for view in views:
        connection.sendall(view)


def _receive_bytes(connection: socket.socket, size: int) -> memoryview:
    buffer = np.empty(size, np.uint8).data  # `bytearray` would fill it with zeros while it holds the interpreter lock
    offset = 0
    while offset < size:
        count = connection.recv_into(buffer[offset:], 0, socket.MSG_WAITALL)
        if not count:
            raise ConnectionResetError
        offset += count
    return buffer


def _receive_object(connection: socket.socket) -> Any:
    header_size = int.from_bytes(_receive_bytes(connection, _SIZE_BYTES))
    body, sizes = pickle.loads(_receive_bytes(connection, header_size))
    return pickle.loads(body, buffers=[_receive_bytes(connection, size) for size in sizes])


def has_server() -> bool:
    """Return whether the current task runs within `run_with_server`."""
    return _server_directory.get() is not None


def run_with_server[Result](directory: Path, task: Callable[[], Result]) -> Result:
    """Run `task`, whose `call_server` reaches the server that `start_server` returned `directory` for."""
    token = _server_directory.set(directory)
    try:
        return task()
    finally:
        _server_directory.reset(token)


def call_server[Result](stage: str, function: Callable[[], Result]) -> Result:
    """Run the picklable `function` in the server, which adds its time to `stage`, and return its result.

    Raises:
        ServerBusyError: If the server declines the call.
        InputError: If `function` raises one.
        RuntimeError: If `function` raises another error, or the server has stopped.
    """
    directory = _server_directory.get()
    assert directory is not None
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            if (directory / _STARTING_MARKER_NAME).exists():
                raise ServerBusyError
            connection.connect(str(directory / _SOCKET_NAME))
            is_accepted = _receive_object(connection)
            if not is_accepted:
                raise ServerBusyError
            _send_object(connection, (stage, function))
            result = _receive_object(connection)
    except ConnectionError:
        raise RuntimeError("the process that owns the GPU has stopped") from None
    if isinstance(result, Exception):
        raise result
    return result


def get_stage_seconds() -> dict[str, list[float]]:
    """Return the duration of each call or batch so far, by stage. Run it in the server."""
    return dict(_seconds_by_stage)


def _run_call(stage: str, function: Callable[[], object]) -> object:
    """Return the function's result, or an error that a worker can unpickle without importing torch."""
    start = time.perf_counter()
    try:
        return function()
    except InputError as error:
        return type(error)(str(error))  # without the traceback, which keeps tensors allocated
    except Exception as error:
        return RuntimeError(f"{type(error).__name__}: {error}")
    finally:
        _seconds_by_stage[stage].append(time.perf_counter() - start)


def _run_calls(calls: list[_PendingCall]) -> list[object]:
    """Run `calls` as one batch. If that fails, run each alone, so that only the calls that cause an error get it."""
    if len(calls) > 1:
        arguments = [call.function.argument for call in calls]
        results = _run_call(calls[0].stage, functools.partial(calls[0].function.function, arguments))
        if isinstance(results, list):
            return results
    return [_run_call(call.stage, call.function) for call in calls]


class _CallQueue:
    """Runs calls in order in one thread, since several that launch kernels would contend for the interpreter lock."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1)
        self.pending_calls: list[_PendingCall] = []

    def _run_batch(self, first_call: _PendingCall) -> None:
        """Run `first_call` and the pending calls with its key, unless an earlier batch has included it."""
        if first_call.future.done():
            return
        key = first_call.batch_key
        calls = [first_call] if key is None else [call for call in self.pending_calls.copy() if call.batch_key == key]
        for call, result in zip(calls, _run_calls(calls), strict=True):
            self.pending_calls.remove(call)
            call.future.set_result(result)

    def run_call(self, stage: str, function: Callable[[], object]) -> object:
        """Wait for the function's result or error."""
        call = _PendingCall(stage, function)
        self.pending_calls.append(call)
        self.executor.submit(self._run_batch, call)
        return call.future.result()


def _handle_connection(connection: socket.socket, queue: _CallQueue, slots: threading.Semaphore) -> None:
    with connection, contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):  # a worker may be killed
        is_accepted = slots.acquire(blocking=False)
        if is_accepted:
            stack.callback(slots.release)
        _send_object(connection, is_accepted)
        if is_accepted:
            _send_object(connection, queue.run_call(*_receive_object(connection)))


def _exit_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def serve_calls(listener_descriptor: int) -> None:
    """Run the server, until the parent closes its standard input or kills it."""
    directory, warm_up = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    queue = _CallQueue()
    queue.run_call("warm-up", warm_up)  # if it fails, each call reports the same error
    (directory / _STARTING_MARKER_NAME).unlink(missing_ok=True)
    slots = threading.Semaphore(MAX_PENDING_CALLS)
    listener = socket.socket(fileno=listener_descriptor)
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=_handle_connection, args=(connection, queue, slots), daemon=True).start()


@contextlib.contextmanager
def start_server(config: ServerConfig) -> Iterator[Path]:
    """Start the server without waiting for it, and yield the directory for `run_with_server`."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if config.declines_during_warm_up:
            (directory / _STARTING_MARKER_NAME).touch()
        # Only the server keeps the listener open, so its death fails every waiting and later call.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(directory / _SOCKET_NAME))
            listener.listen(socket.SOMAXCONN)
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve_calls; serve_calls({listener.fileno()})"],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C interrupts only the parent, which then kills the server
            )
        with process:
            try:
                assert process.stdin is not None
                process.stdin.write(pickle.dumps((directory, config.warm_up)))
                yield directory
            finally:
                process.kill()
