"""Decode ahead in a second thread."""

import os
from collections import deque
from collections.abc import Generator, Iterator

_PREFETCH_BLOCKS = 16


def has_spare_core() -> bool:
    """Return whether a second thread has a core. A batch sets each worker's core count in OMP_NUM_THREADS."""
    return os.process_cpu_count() != 1 and os.environ.get("OMP_NUM_THREADS") != "1"


def prefetch_items[Item](items: Iterator[Item]) -> Generator[Item]:
    """Yield the items, and raise their errors, while a background thread computes the next ones."""
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(1)
    try:
        futures = deque(executor.submit(next, items, None) for _ in range(_PREFETCH_BLOCKS))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, items, None))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)
