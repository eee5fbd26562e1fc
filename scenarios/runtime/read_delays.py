"""Measures the delay from the start of a round's inventories to the first read of each tag."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..results.model import InventoryReport

_KEY_BYTES = 8


class ReadDelayRecorder:
    """Keeps the time of each read since `start_ns`, and a key that identifies repeated reads."""

    def __init__(self, start_ns: int) -> None:
        self._start_ns = start_ns
        self._times_ns: list[NDArray[np.int64]] = []
        self._keys: list[NDArray[np.uint64]] = []

    def add_reads(self, records: NDArray[Any]) -> None:
        """Add a nonempty batch of READ records, which follows all earlier ones."""
        bit_rows, ends = records["bits"], records["length"] >> 3
        # The key is the end of the EPC, and the CRC of all of it.
        if (end := ends[0]) >= _KEY_BYTES and (ends == end).all():
            keys = bit_rows[:, end - _KEY_BYTES : end].view(np.uint64)[:, 0].copy()
        else:
            columns = np.maximum(ends[:, None] + np.arange(-_KEY_BYTES, 0), 0)
            keys = np.take_along_axis(bit_rows, columns, axis=1).view(np.uint64)[:, 0]
        self._times_ns.append(records["time_ns"] - self._start_ns)
        self._keys.append(keys)

    def extend_report(self, inventory: InventoryReport) -> None:
        """Add the mean and the 99th percentile to `inventory`, if any tag was read."""
        if not self._times_ns:
            return
        delays_ns = np.concatenate(self._times_ns)
        if len(delays_ns) > inventory["identified"]:
            first_indices = np.unique(np.concatenate(self._keys), return_index=True)[1]
            delays_ns = delays_ns[np.sort(first_indices)]
        inventory["delay_mean_us"] = round(float(delays_ns.mean()) / 1e3, 3)
        inventory["delay_p99_us"] = int(delays_ns[math.ceil(0.99 * len(delays_ns)) - 1]) / 1e3
