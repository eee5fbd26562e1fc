"""Advance an iterator in a second thread. The kernels release the GIL, so both cores are used."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


def prefetch_items(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield `items`, none of which is None, while a thread computes the next one.

    The first is computed in the calling thread, where Ctrl-C can interrupt compilation.
    """
    with ThreadPoolExecutor(1) as executor:
        item = next(items, None)
        while item is not None:
            future = executor.submit(next, items, None)
            yield item
            item = future.result()
