"""Exempts long-lived objects from garbage collection."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_new_objects() -> Iterator[None]:
    """Suspend the collector during a block whose objects live until exit, and exclude them from later collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
