"""Run batches on a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import InputError

_CONNECT_TIMEOUT_SECONDS = 10


@contextlib.contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Run the batches of a `with` block on a Dask cluster, whose workers must see the same files.

    Args:
        address: The scheduler's address, such as "tcp://10.0.0.1:8786". With None, batches run locally.

    Raises:
        InputError: If Dask is not installed, or no scheduler answers at `address`.
    """
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client

        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except ImportError:
        raise InputError("a cluster needs Dask: pip install distributed") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there") from error
    with client, joblib.parallel_config(backend="dask"):
        yield


@contextlib.contextmanager
def run_on_cluster(tasks: Sequence[Callable[[], Any]], client: Any, killed_result: object) -> Iterator[Iterator]:
    """Submit `tasks` to a Dask `client`, and yield an iterator of their results in order.

    Dask reschedules the tasks of a killed worker. A task that kills several workers gives `killed_result`.
    """
    from distributed import KilledWorker

    def get_result(future: Any) -> Any:
        try:
            return future.result()
        except KilledWorker:
            return killed_result

    futures = [client.submit(task, pure=False) for task in tasks]
    try:
        yield map(get_result, futures)
    finally:
        client.cancel(futures)
