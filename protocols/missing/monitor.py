"""The base of the missing-tag protocols: the list of tags, and the cycle that checks it.

A cycle is a queue of steps, each on one antenna. A cycle that a time limit interrupts resumes in
the next round.
"""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ..reader_protocols import ProtocolReader, ReaderProtocol, TimeLimitReached
from ..tag_commands import compute_epc_keys
from .groups import Keys, Mask, activate_group, compute_prefixes

Step: TypeAlias = Callable[[ProtocolReader], None]

COMMAND_OVERHEAD_BITS = 100  # the code, fixed fields and CRC of a command with a vector
_ENTRY = np.dtype([("key", np.uint64), ("has_replied", np.bool_), ("silent_count", np.int32)])
_MAX_GROUP_SIZE = 30_000  # keeps frame sizes within 16 bits
_COMMANDS_PER_GROUP = 12
_DWELL_UTILIZATION = 0.9
_MIN_DWELL_SLOTS = 64  # a dwell with fewer left is not used


class AirCost(NamedTuple):
    """A number of one-bit slots and of command bits."""

    slot_count: float
    bit_count: float

    def compute_duration_us(self, reader: ProtocolReader) -> float:
        """Return their air time on the reader's link, if half of the bits are ones."""
        link = reader.link
        bit_us = link.command_us(2, 1) - link.command_us(1, 0.5)
        return self.slot_count * link.slot_us(1) + self.bit_count * bit_us


GROUP_OVERHEAD = AirCost(0, _COMMANDS_PER_GROUP * COMMAND_OVERHEAD_BITS)


def reserve_air_time(reader: ProtocolReader, antenna_index: int) -> float:
    """Transmit on `antenna_index`, and return the microseconds that a plan may use there."""
    reader.reserve_dwell(_MIN_DWELL_SLOTS, 2 * COMMAND_OVERHEAD_BITS, antenna_index)
    return _DWELL_UTILIZATION * reader.remaining_us


class ListMonitor(ReaderProtocol):
    """Reads every tag in the first cycle. Each later one removes the tags that do not reply.

    Attributes:
        entries: For each listed tag, in the order of keys: its `key`, whether it `has_replied` in
            this cycle, and its `silent_count` of consecutive cycles without a reply.
        cycle_count: The number of finished cycles.
    """

    is_continuous = False
    identifies_tags = False

    def __init__(self) -> None:
        self.entries, self.cycle_count = np.zeros(0, _ENTRY), 0
        self._epcs_by_key: dict[int, str] = {}
        self._steps: deque[Step] = deque()
        self._next_index = 0  # of the first entry that the current step has yet to check
        self._needs_reset = True
        self._added_epcs: set[str] = set()
        self._missing_epcs: set[str] = set()

    @abstractmethod
    def estimate_tag_cost(self) -> AirCost:
        """Return the mean cost per tag of `check_group`."""

    @abstractmethod
    def check_group(self, reader: ProtocolReader, keys: Keys) -> Mask:
        """Run the protocol on the activated tags, which have `keys`. Return which seem present."""

    def run(self, reader: ProtocolReader) -> None:
        start_us, listed_count = reader.now_us, len(self.entries)
        self._added_epcs, self._missing_epcs = set(), set()
        try:
            self._run_steps(reader)
            self._steps.extend(self.plan_cycle(range(reader.antenna_count)))
            self._steps.append(self._finish_cycle)
            self._run_steps(reader)
        finally:
            reader.report["added_epcs"] = sorted(self._added_epcs)
            reader.report["missing_epcs"] = sorted(self._missing_epcs)
            self.extend_report(reader, reader.now_us - start_us, listed_count)

    def plan_cycle(self, antenna_indices: range) -> list[Step]:
        """Return the steps of the next cycle."""
        step = self.check_list if self.cycle_count else self.read_tags
        return [partial(step, antenna_index=index) for index in antenna_indices]

    def select_missing(self, reader: ProtocolReader) -> Mask:
        """At the end of a cycle, return which entries to remove as missing."""
        return self.entries["silent_count"] > 0

    def extend_report(self, reader: ProtocolReader, air_us: float, listed_count: int) -> None:
        """Add figures to the report of a round of `air_us` that began with `listed_count` tags."""
        if listed_count:
            reader.report["us_per_tag"] = round(air_us / listed_count, 3)

    def get_epc(self, key: int) -> str:
        """Return the EPC of the listed tag with `key`."""
        return self._epcs_by_key[key]

    def read_tags(self, reader: ProtocolReader, antenna_index: int) -> None:
        """List the tags whose session flag is A. The first cycle sets every flag to A first."""
        while True:
            reserve_air_time(reader, antenna_index)
            needs_reset = self._needs_reset and not self.cycle_count
            inventory = reader.identify(
                reset=needs_reset, target="a", expected=None, budget_s=math.inf
            )
            self._needs_reset = False
            epcs = inventory.epcs
            has_progress = self._record_reads(epcs)
            # Without progress, the tags lose their flags faster than they are read.
            if not inventory.incomplete or reader.remaining_us or (epcs and not has_progress):
                self._needs_reset = True
                return

    def check_list(self, reader: ProtocolReader, antenna_index: int) -> None:
        """Check the entries in groups, unless all of a group have replied in this cycle."""
        prefixes, max_size = compute_prefixes(self.entries["key"]), _MAX_GROUP_SIZE
        tag_us = self.estimate_tag_cost().compute_duration_us(reader)
        overhead_us = GROUP_OVERHEAD.compute_duration_us(reader)
        while not self.entries["has_replied"][self._next_index :].all():
            available_us = reserve_air_time(reader, antenna_index)
            size = int(max(available_us - overhead_us, available_us / 4) / tag_us)
            last_index = min(self._next_index + max(min(size, max_size), 1), len(prefixes)) - 1
            end_index = int(prefixes.searchsorted(prefixes[last_index], "right"))
            group = self.entries[self._next_index : end_index]
            try:
                if not group["has_replied"].all():
                    self.check_entries(reader, group, antenna_index)
            except TimeLimitReached:
                if min(size, max_size) <= 1:
                    raise
                max_size = min(size, max_size, len(group)) // 2
            else:
                self._next_index = end_index
        self._next_index = 0

    def check_entries(self, reader: ProtocolReader, group: np.ndarray, antenna_index: int) -> None:
        """Update `has_replied` in `group`, a slice of `entries` that fits the current dwell."""
        keys = group["key"].copy()
        activate_group(reader, keys)
        group["has_replied"] |= self.check_group(reader, keys)

    def _run_steps(self, reader: ProtocolReader) -> None:
        while self._steps:
            self._steps[0](reader)
            self._steps.popleft()

    def _record_reads(self, epcs: list[str]) -> bool:
        """List `epcs` as having replied. Return whether any of them had not yet."""
        replied_count = self.entries["has_replied"].sum()
        keys, new_keys = compute_epc_keys(epcs), []
        for key, epc in zip(keys.tolist(), epcs, strict=True):
            if key not in self._epcs_by_key:
                self._epcs_by_key[key] = epc
                new_keys.append(key)
                _record_change(epc, self._added_epcs, self._missing_epcs)
        new_entries = np.zeros(len(new_keys), _ENTRY)
        new_entries["key"] = np.sort(np.array(new_keys, np.uint64))
        indices = self.entries["key"].searchsorted(new_entries["key"])
        self.entries = np.insert(self.entries, indices, new_entries)
        self.entries["has_replied"][self.entries["key"].searchsorted(keys)] = True
        return bool(self.entries["has_replied"].sum() > replied_count)

    def _finish_cycle(self, reader: ProtocolReader) -> None:
        entries = self.entries
        entries["silent_count"] = np.where(entries["has_replied"], 0, entries["silent_count"] + 1)
        entries["has_replied"] = False
        is_missing = self.select_missing(reader)
        for key in entries["key"][is_missing].tolist():
            _record_change(self._epcs_by_key.pop(key), self._missing_epcs, self._added_epcs)
        self.entries = entries[~is_missing]
        self.cycle_count += 1


def _record_change(epc: str, changes: set[str], opposite_changes: set[str]) -> None:
    """Add `epc` to `changes`, unless that cancels an opposite change of the same round."""
    if epc in opposite_changes:
        opposite_changes.remove(epc)
    else:
        changes.add(epc)
