"""Process-wide settings of the libraries under an analysis: BLAS's threads and the C allocator."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

_MAPPED_BLOCK_BYTES = 31 << 20  # glibc's dynamic mmap threshold rises to at most 32 MiB
_HEAP_BLOCK_BYTES = 30 << 20  # two of these stay below the trim threshold


@functools.cache
def prepare_heap() -> None:
    """Make glibc reuse freed arrays, instead of unmapping each one and taking page faults on the next.

    Freeing a mapped block raises the mmap threshold to its size, and the trim threshold to twice that (mallopt(3)).
    The next blocks therefore extend the heap, and NumPy requests huge pages for them. No block is written to.
    """
    np.empty(_MAPPED_BLOCK_BYTES, np.uint8)
    heap_blocks = [np.empty(_HEAP_BLOCK_BYTES, np.uint8) for _ in range(2)]
    heap_blocks.clear()


@functools.cache
def _find_blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimiter:
    """Counts the threads that need the limit, so that the last one to finish restores the caller's setting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._active_limit = contextlib.ExitStack()

    @contextlib.contextmanager
    def limit_threads(self) -> Iterator[None]:
        """Run BLAS on one thread. The matrices are small, and its idle threads spin on the cores that decode."""
        with self._lock:
            if not self._user_count:
                self._active_limit.enter_context(_find_blas_libraries().limit(limits=1))
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self._active_limit.close()


limit_blas_threads = _BlasLimiter().limit_threads
