"""Run tasks in worker processes, where a killed worker fails only its current task.

An executor fails all its tasks when any of its processes dies, so each worker is an executor with one process.
The executors are loky's, which pickle closures and, unlike "spawn", do not run the user's script again.
"""

import contextlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

# A second, standalone loky would register itself as the "loky" start method that joblib uses.
from joblib.externals.loky import ProcessPoolExecutor

_MAX_ATTEMPTS = 2
_IDLE_TIMEOUT_SECONDS = 300
_THREAD_EXIT_TIMEOUT_SECONDS = 1
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_is_worker = False
_idle_workers: list[_Worker] = []  # a new interpreter takes seconds to start, so the next batch reuses it


def can_start_workers() -> bool:
    """Return False in a worker, whose cores are already allocated, and in a daemon, which cannot have children."""
    return not (_is_worker or multiprocessing.current_process().daemon)


def _can_fork() -> bool:
    """Return whether forking, which takes milliseconds and keeps the imported modules, is safe."""
    has_threads = threading.active_count() > 1 or bool({"torch", "onnxruntime"} & sys.modules.keys())
    is_main_process = multiprocessing.current_process().name == "MainProcess"  # loky refuses nested forks
    return sys.platform == "linux" and is_main_process and not has_threads


def _get_process_environment(thread_count: int) -> object:
    """Return the state that a worker inherits at its start, which must be unchanged for it to be reused."""
    return thread_count, os.getcwd(), dict(os.environ), list(sys.path)


def _exit_when_stopped(stop_reader: Connection) -> None:
    """Exit, even during a task, when the parent writes to the pipe or closes it by dying."""
    with contextlib.suppress(OSError):
        stop_reader.poll(None)
    os._exit(1)


def _initialize_worker(thread_count: int, stop_reader: Connection, forked_stop_writer: Connection | None) -> None:
    from threadpoolctl import threadpool_limits

    global _is_worker
    _is_worker = True
    if "OMP_NUM_THREADS" not in os.environ:
        os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)))  # for libraries loaded later
        threadpool_limits(thread_count)
    if forked_stop_writer:
        forked_stop_writer.close()
        threadpool_limits(1, "openmp")  # a fork lacks the parent's OpenMP threads, and would wait for them
    threading.Thread(target=_exit_when_stopped, args=(stop_reader,), daemon=True).start()


class _Worker:
    """One process, which runs one task at a time and is replaced if it dies."""

    def __init__(self, thread_count: int, *, use_fork: bool) -> None:
        self.thread_count = thread_count
        self.environment = _get_process_environment(thread_count)
        self._is_stopped = False
        self._executor_threads: set[threading.Thread] = set()
        self._lock = threading.Lock()  # keeps `stop` from missing a process that is being started
        self._stop_reader, self._stop_writer = multiprocessing.Pipe(duplex=False)
        self._start_executor(use_fork=use_fork)

    def _start_executor(self, *, use_fork: bool) -> None:
        self.is_forked = use_fork
        self._executor = ProcessPoolExecutor(
            max_workers=1,
            timeout=None if use_fork else _IDLE_TIMEOUT_SECONDS,
            context=multiprocessing.get_context("fork") if use_fork else None,
            initializer=_initialize_worker,
            initargs=(self.thread_count, self._stop_reader, self._stop_writer if use_fork else None),
        )
        if use_fork:
            # Fork now. Once a task has finished, the executor's threads are idle and hold no lock at the next fork.
            other_threads = set(threading.enumerate())
            self._executor.submit(os.getpid).exception()
            self._executor_threads = set(threading.enumerate()) - other_threads

    def _submit_task(self, task: Callable[[], Any]) -> Future:
        with self._lock:
            if self._is_stopped:
                raise BrokenExecutor
            try:
                return self._executor.submit(task)
            except BrokenExecutor:
                self._executor.shutdown()
                self._start_executor(use_fork=False)
                return self._executor.submit(task)

    def run_task(self, task: Callable[[], Any], killed_result: object) -> Any:
        for _ in range(_MAX_ATTEMPTS):
            with contextlib.suppress(BrokenExecutor, SystemExit):
                return self._submit_task(task).result()
        return killed_result

    def stop(self) -> None:
        """End the process without waiting for its task."""
        with self._lock:
            self._is_stopped = True
            self._stop_writer.send_bytes(b"stop")
        self._executor.shutdown()
        for thread in self._executor_threads:  # a remaining thread would keep the next batch from forking
            thread.join(_THREAD_EXIT_TIMEOUT_SECONDS)
        self._stop_reader.close()
        self._stop_writer.close()


def _acquire_worker(thread_count: int, *, use_fork: bool) -> _Worker:
    """Return an idle worker that was started in the current environment, or else a new one."""
    while True:
        try:
            worker = _idle_workers.pop()
        except IndexError:
            return _Worker(thread_count, use_fork=use_fork)
        if worker.environment == _get_process_environment(thread_count):
            return worker
        worker.stop()


@contextlib.contextmanager
def run_in_processes(
    tasks: Sequence[Callable[[], Any]], worker_count: int, thread_count: int, killed_result: object
) -> Iterator[Iterator]:
    """Start the workers, and yield an iterator of the tasks' results in order.

    Args:
        tasks: Picklable functions without arguments.
        worker_count: The number of processes.
        thread_count: The number of BLAS and OpenMP threads in each process.
        killed_result: The result of a task whose worker was killed in both attempts.
    """
    use_fork = _can_fork()
    workers = [_acquire_worker(thread_count, use_fork=use_fork) for _ in range(worker_count)]
    available_workers: SimpleQueue[_Worker] = SimpleQueue()
    for worker in workers:
        available_workers.put(worker)

    def run_task(task: Callable[[], Any]) -> Any:
        worker = available_workers.get()
        try:
            return worker.run_task(task, killed_result)
        finally:
            available_workers.put(worker)

    with ThreadPoolExecutor(worker_count) as dispatcher:
        is_finished = False
        try:
            yield dispatcher.map(run_task, tasks)
            is_finished = True
        finally:
            for worker in workers:
                if is_finished and not worker.is_forked:
                    _idle_workers.append(worker)
                else:
                    worker.stop()
