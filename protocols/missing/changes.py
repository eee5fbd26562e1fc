"""The protocol of `identify = "changes"`: SFMTI, with arrivals read first and departures confirmed.

New tags have session flag A. Reading them first leaves no unlisted tag to reply in a missing tag's
slot, so the list is exact on the ideal channel.
"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from ..reader_protocols import ProtocolReader, TimeLimitReached
from .groups import Integers, Keys, Mask
from .monitor import GROUP_OVERHEAD, Step, reserve_air_time
from .polling import estimate_poll_cost, poll_tags
from .sfmti import Sfmti

_SITE_CONFIRM_ROUNDS = 2
_MAX_RECHECK_AGE = 1024  # in cycles
_SET_MATCHING_TO_A, _EPC_BANK, _EPC_BIT_ADDRESS, _MAX_MASK_BITS = 1, 1, 32, 255  # Select's fields


class _Departure(NamedTuple):
    epc: str
    cycle_index: int


class Changes(Sfmti):
    """Keeps the list of present tags, and names each departed and new one.

    Args:
        confirm_rounds: The number of consecutive checks in which a tag must be silent on every
            antenna to count as departed. Defaults to 2 on a site, otherwise to 1.
    """

    identifies_tags = is_unary = True

    def __init__(self, confirm_rounds: Annotated[int, Ge(1)] | None = None) -> None:
        super().__init__()
        self._confirm_rounds = confirm_rounds
        self._departures: dict[int, _Departure] = {}  # by key
        # The indices that an interrupted step has yet to poll.
        self._unpolled_indices: Integers | None = None
        self._is_read_interrupted = False

    def plan_cycle(self, antenna_indices: range) -> list[Step]:
        phases = [(self._recheck_departures, self._read_arrivals)]
        phases += [(self.check_list,), (self._confirm_silent_tags,)]
        return [
            partial(step, antenna_index=antenna_index)
            for steps in phases
            for antenna_index in antenna_indices
            for step in steps
        ]

    def check_entries(self, reader: ProtocolReader, group: np.ndarray, antenna_index: int) -> None:
        """Poll the silent tags of `group` instead, if most have already replied."""
        silent_keys = group["key"][~group["has_replied"]]
        poll_us = estimate_poll_cost(len(self.entries)).compute_duration_us(reader)
        filter_us = len(group) * self.estimate_tag_cost().compute_duration_us(reader)
        if len(silent_keys) * poll_us > filter_us + GROUP_OVERHEAD.compute_duration_us(reader):
            super().check_entries(reader, group, antenna_index)
            return
        try:
            self._poll_entries(reader, antenna_index, self.entries["key"].searchsorted(silent_keys))
        finally:
            self._unpolled_indices = None  # `check_list` resumes by itself

    def select_missing(self, reader: ProtocolReader) -> Mask:
        default_rounds = _SITE_CONFIRM_ROUNDS if reader.is_on_site else 1
        is_missing = self.entries["silent_count"] >= (self._confirm_rounds or default_rounds)
        if reader.is_on_site:
            listed_keys = set(self.entries["key"].tolist())
            self._departures = {
                key: departure
                for key, departure in self._departures.items()
                if key not in listed_keys
                and self.cycle_count - departure.cycle_index < _MAX_RECHECK_AGE
            }
            for key in self.entries["key"][is_missing].tolist():
                self._departures[key] = _Departure(self.get_epc(key), self.cycle_count)
        return is_missing

    def extend_report(self, reader: ProtocolReader, air_us: float, listed_count: int) -> None:
        reader.report["present"] = len(self.entries)
        reader.report["unconfirmed"] = np.count_nonzero(
            (self.entries["silent_count"] > 0) & ~self.entries["has_replied"]
        )
        reader.report["air_us"] = round(air_us, 3)

    def _read_arrivals(self, reader: ProtocolReader, antenna_index: int) -> None:
        """Read the new tags, for at most one round, so that the list is always checked."""
        if self._is_read_interrupted and self.cycle_count:
            self._is_read_interrupted = False
            return
        start_us = reader.now_us
        try:
            self.read_tags(reader, antenna_index)
        except TimeLimitReached:
            self._is_read_interrupted = bool(self.cycle_count) and reader.now_us > start_us
            raise

    def _confirm_silent_tags(self, reader: ProtocolReader, antenna_index: int) -> None:
        self._poll_entries(reader, antenna_index, np.flatnonzero(~self.entries["has_replied"]))

    def _poll_entries(self, reader: ProtocolReader, antenna_index: int, indices: Integers) -> None:
        keys = self.entries["key"].copy()
        for replied_indices in self._poll_keys(reader, antenna_index, keys, indices):
            self.entries["has_replied"][replied_indices] = True

    def _recheck_departures(self, reader: ProtocolReader, antenna_index: int) -> None:
        """Poll each departed tag after 1, 2, 4, … cycles, and reset the flag of one that replies.

        A tag that had only faded can still have flag B, with which no inventory would read it.
        """
        due_keys = [
            key
            for key, departure in self._departures.items()
            if (self.cycle_count - departure.cycle_index).bit_count() == 1
        ]
        keys = np.concatenate([np.array(due_keys, np.uint64), self.entries["key"]])
        # A tag that another antenna has read again has its key twice, and needs no poll.
        indices = np.flatnonzero(~np.isin(keys[: len(due_keys)], self.entries["key"]))
        for replied_indices in self._poll_keys(reader, antenna_index, keys, indices):
            for index in replied_indices.tolist():
                _reset_flag(reader, antenna_index, self._departures[due_keys[index]].epc)

    def _poll_keys(
        self, reader: ProtocolReader, antenna_index: int, keys: Keys, indices: Integers
    ) -> Iterator[Integers]:
        """Poll `keys[indices]`, or resume doing so. Yield the indices that reply to each Poll."""
        if self._unpolled_indices is None:
            self._unpolled_indices = indices
        while len(indices := self._unpolled_indices):
            polled_indices, has_replied = poll_tags(reader, antenna_index, keys, indices)
            self._unpolled_indices = np.setdiff1d(indices, polled_indices, assume_unique=True)
            yield polled_indices[has_replied]
        self._unpolled_indices = None


def _reset_flag(reader: ProtocolReader, antenna_index: int, epc: str) -> None:
    reserve_air_time(reader, antenna_index)
    reader.send(
        "Select",
        target=reader.search.session,
        action=_SET_MATCHING_TO_A,
        bank=_EPC_BANK,
        pointer=_EPC_BIT_ADDRESS,
        mask=f"{int(epc, 16):0{4 * len(epc)}b}"[:_MAX_MASK_BITS],
    )
