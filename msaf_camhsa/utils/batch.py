"""Run a job on many tracks, with a progress bar. A track's failure does not stop the other tracks."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .cluster import run_on_cluster
from .device_server import MAX_PENDING_CALLS, ServerConfig, run_with_server, start_server
from .progress import create_progress_bar

_WORKER_KILLED = object()


@dataclass(frozen=True)
class Failure:
    """The result of a track that failed. `message` is one line that names the track and the cause."""

    message: str


def describe_error(error: Exception, name: object) -> str:
    """Format `error` as one line that contains the track's `name`."""
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    message = " ".join(message.splitlines())
    return message if str(name) in message else f"{name}: {message}"


def _run_job[Item, Result](job: Callable[[Item], Result], item: Item, name: str) -> Result | Failure:
    try:
        return job(item)
    except Exception as error:
        return Failure(describe_error(error, name))


@contextlib.contextmanager
def _run_with_gpu_server(
    tasks: Sequence[Callable[[], Any]], config: ServerConfig, worker_count: int, thread_count: int
) -> Iterator[Iterator]:
    from .processes import run_in_processes

    with start_server(config) as directory:
        served_tasks = [functools.partial(run_with_server, directory, task) for task in tasks]
        with run_in_processes(served_tasks, worker_count, thread_count, _WORKER_KILLED) as results:
            yield results


def _start_tasks(
    tasks: Sequence[Callable[[], Any]], n_jobs: int | None, gpu_server: ServerConfig | None
) -> contextlib.AbstractContextManager[Iterable]:
    """Select a backend, and return a context manager that yields the tasks' results in order."""
    sequential_run = contextlib.nullcontext(task() for task in tasks)
    if (n_jobs == 1 or len(tasks) <= 1) and "distributed" not in sys.modules:
        return sequential_run
    import joblib

    from .processes import can_start_workers, run_in_processes

    backend, _ = joblib.parallel.get_active_backend()
    if hasattr(backend, "client"):
        return run_on_cluster(tasks, backend.client, _WORKER_KILLED)
    if not isinstance(backend, joblib.parallel.LokyBackend):  # the caller selected it with `parallel_config`
        parallel = joblib.Parallel(n_jobs, return_as="generator" if backend.supports_return_generator else "list")
        return contextlib.nullcontext(parallel(joblib.delayed(task)() for task in tasks))
    if not can_start_workers() or (gpu_server and sys.platform == "win32"):  # the server needs Unix sockets
        return sequential_run
    core_count = joblib.cpu_count()
    worker_count = min(joblib.effective_n_jobs(n_jobs), core_count, len(tasks))
    if worker_count <= 1:
        return sequential_run
    thread_count = core_count // worker_count
    if gpu_server is None:
        return run_in_processes(tasks, worker_count, thread_count, _WORKER_KILLED)
    if n_jobs == -1:  # extra workers use the cores of those that are waiting for the GPU
        worker_count = min(worker_count + min(core_count // 2, MAX_PENDING_CALLS), len(tasks))
    return _run_with_gpu_server(tasks, gpu_server, worker_count, thread_count)


def run_batch[Item, Result](
    job: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    title: str,
    n_jobs: int | None,
    get_name: Callable[[Item], object] = str,
    gpu_server: ServerConfig | None = None,
) -> Iterator[Result | Failure]:
    """Run `job` on every item. An item whose worker is killed is retried once.

    Args:
        job: Takes one item. It, the items and its results must be picklable.
        items: Usually tracks.
        title: The progress bar's label.
        n_jobs: The maximum number of processes, as in joblib: -1 is one per core, and None is 1 unless
            `parallel_config` sets it.
        get_name: Returns an item's name for a failure's message.
        gpu_server: If given, the workers share one more process, which owns the GPU.

    Yields:
        One result or `Failure` per item, in order.

    Example:
        >>> list(run_batch(len, ["verse"], title="Counting", n_jobs=1))
        [5]
    """
    if n_jobs == 0:
        raise InputError("the number of jobs cannot be 0; -1 means one per core")
    names = [str(get_name(item)) for item in items]
    tasks = [functools.partial(_run_job, job, item, name) for item, name in zip(items, names, strict=True)]
    total = len(tasks)
    # The workers start first, since the progress bar's thread would prevent forking.
    with _start_tasks(tasks, n_jobs, gpu_server) as results, create_progress_bar() as progress:
        for index, result in enumerate(progress.track(results, total, description=title)):
            is_next_decile = 10 * (index + 1) // total > 10 * index // total
            if progress.disable and total > 1 and is_next_decile:
                print(f"{title}: {index + 1}/{total}", file=sys.stderr, flush=True)
            if result is _WORKER_KILLED:
                yield Failure(f"{names[index]}: its worker was killed each time, perhaps for lack of memory")
            else:
                yield result


def collect_results[Result](results: Iterable[Result | Failure]) -> list[Result]:
    """Finish a batch and return its results, or raise an `InputError` that lists every failure."""
    all_results = list(results)
    if messages := [result.message for result in all_results if isinstance(result, Failure)]:
        raise InputError("\n".join(messages))
    return [result for result in all_results if not isinstance(result, Failure)]
