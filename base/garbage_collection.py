"""Suspend the cyclic garbage collector while creating many objects that form no cycles."""

import gc
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection() -> Generator[None]:
    """Defer the collections that every 700 new containers would start, to one after the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
