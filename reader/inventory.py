"""One inventory: its Selects, the partitioning of a large population, and pausing."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from ..base.constants import INFINITE_TIME_NS, MAX_Q
from ..base.errors import InputError
from ..estimators.ilcm import estimate_tags_ilcm
from ..phy.commands import SEL_ALL, SEL_CLEAR, SEL_SET
from ..phy.replies import restore_truncated_replies
from .access import AccessProgram, Dialogue, Operation, get_access_program
from .filters import (
    CLEAR_ELSE_SET,
    KEEP_ELSE_CLEAR,
    KEEP_ELSE_SET,
    SET_ELSE_CLEAR,
    Filter,
    FlagName,
    assign_default_actions,
    build_tid_suffix_filter,
    make_self_contained,
    validate_choice,
)
from .q_policy.setup import QPolicyController
from .results import AccessOutcome, Inventory, TagRead, decode_tag_reads
from .state import READ, READ_BUFFER_SIZE, MacPhase, MacStatus, SlotOutcome, StopReason
from .transceiver import Transceiver

SearchTarget: TypeAlias = Literal["a", "b", "dual"]
SelName: TypeAlias = Literal["all", "sl", "not-sl"]
ReadCallback: TypeAlias = Callable[[NDArray[Any]], None]
AccessPlan: TypeAlias = Sequence[Operation] | Callable[[Dialogue], object]
_PausablePass: TypeAlias = Generator[None, None, StopReason]  # yields when `pause_ns` is reached

DEFAULT_BUDGET_S = 7 * 86_400.0
_MAX_TAGS_PER_PARTITION = 50_000  # more would overload a frame at MAX_Q
_MAX_SUFFIX_BITS = 32
_SEL_BY_NAME = {"all": SEL_ALL, "sl": SEL_SET, "not-sl": SEL_CLEAR}
# By the Query's Sel: the Select action that excludes the tags outside a partition.
_PARTITION_ACTIONS = {SEL_ALL: SET_ELSE_CLEAR, SEL_SET: KEEP_ELSE_CLEAR, SEL_CLEAR: KEEP_ELSE_SET}
# These strings are stored in results, as an inventory's `reason`.
INCOMPLETE_MESSAGES = {
    StopReason.DEADLINE: "the air-time budget ran out",
    StopReason.READ_LIMIT: "the limit of reads was reached",
    StopReason.STALLED: "tags kept answering, but none could be read",
}


@dataclass(frozen=True)
class Search:
    """The settings of an inventory.

    Attributes:
        session: The Gen2 session, 0 to 3.
        target: The session flag to query: "a", "b", or "dual", which reads the A tags and then
            all tags as B.
        reset: If True, first set every session flag to the target, so that every tag replies.
        filters: Select filters, sent in order.
        sel: The Query's Sel field: "all", "sl" or "not-sl". Defaults to "sl" if a filter targets
            SL, otherwise to "all". If it is set, the filters' actions are not adjusted.
        access: Operations to run in order on each tag read, until one fails; or a function that
            takes the tag's `Dialogue`.
        expected: Estimated tag count, which sets the initial Q.
        budget_s: Maximum air time, in seconds.
        max_reads: Maximum number of reads, or None for no limit.

    Raises:
        InputError: If a field is invalid.
    """

    session: int = 0
    target: SearchTarget = "a"
    reset: bool = True
    filters: Sequence[Filter] = ()
    sel: SelName | None = None
    access: AccessPlan = ()
    expected: float | None = None
    budget_s: float = DEFAULT_BUDGET_S
    max_reads: int | None = None

    def __post_init__(self) -> None:
        if self.session not in (0, 1, 2, 3):
            raise InputError(f"session is {self.session!r}, but Gen2 has sessions 0 to 3.")
        if self.target != "a":
            validate_choice("target", self.target, SearchTarget)
        if self.sel is not None:
            validate_choice("sel", self.sel, SelName)
        if not self.budget_s > 0:
            raise InputError(f"budget_s is {self.budget_s}, but must be above 0.")
        if self.max_reads is not None and self.max_reads < 1:
            raise InputError(f"max_reads is {self.max_reads}, but must be at least 1, or None.")
        if self.expected is not None and not 0 <= self.expected < math.inf:
            raise InputError(f"expected is {self.expected}, but must be a tag count, or None.")
        _validate_list("filters", self.filters, Filter)
        if not callable(self.access):
            _validate_list("access", self.access, Operation)

    @property
    def select_filters(self) -> list[Filter]:
        """The filters with the actions that are transmitted."""
        if self.sel:
            return assign_default_actions(self.filters)
        return make_self_contained(self.filters, self.session)

    @property
    def query_sel(self) -> int:
        """The value of the Query's Sel field."""
        uses_sl = any(select_filter.target == "sl" for select_filter in self.filters)
        return _SEL_BY_NAME[self.sel or ("sl" if uses_sl else "all")]


def _validate_list(name: str, items: object, item_type: type) -> None:
    if not (isinstance(items, list | tuple) and all(isinstance(item, item_type) for item in items)):
        raise InputError(
            f"{name} is {items!r}, but must be a list, such as [{item_type.__name__}(…)]."
        )


@cache
def build_reset_select(session: int, is_target_b: bool) -> str:
    """Return the bits of a Select that sets every tag's `session` flag to A, or to B."""
    action = CLEAR_ELSE_SET if is_target_b else SET_ELSE_CLEAR
    return Filter("", action=action, target=get_args(FlagName)[int(session)]).bits


class InventoryRunner:
    """A pausable inventory, as `Reader.begin` returns it.

    Attributes:
        search: The inventory's settings.
        records: The batches of READ records so far, unless they go to `on_reads`.
        accessed: For each tag accessed so far, its read and its access outcomes.
        result: The finished inventory, or None until then.
    """

    def __init__(
        self,
        transceiver: Transceiver,
        search: Search,
        q_controller: QPolicyController,
        on_reads: ReadCallback | None,
    ) -> None:
        self.search = search
        self.records: list[NDArray[Any]] = []
        self.accessed: list[tuple[TagRead, list[AccessOutcome]]] = []
        self.result: Inventory | None = None
        self._transceiver, self._state = transceiver, transceiver.state
        self._q_controller = q_controller
        self._on_reads = on_reads
        self._filters = search.select_filters
        self._sl_filters = [
            select_filter for select_filter in self._filters if select_filter.target == "sl"
        ]
        self._sel = search.query_sel
        self._failed_access_epcs: set[str] = set()
        self._read_count = 0
        self._generator: Generator[None, None, Inventory] | None = None

    def run(self) -> Inventory:
        """Run the inventory to its end.

        Returns:
            The result.
        """
        self.run_until(INFINITE_TIME_NS)
        assert self.result is not None
        return self.result

    def run_until(self, until_ns: int) -> Inventory | None:
        """Run to the first slot boundary at or after a time. Pausing does not affect the frames.

        Args:
            until_ns: Simulated time, in nanoseconds.

        Returns:
            The result if the inventory has ended, otherwise None.
        """
        if self.result is None:
            self._generator = self._generator or self._run_search()
            self._state["pause_ns"] = until_ns
            try:
                next(self._generator)
            except StopIteration as completion:
                self.result, self._generator = completion.value, None
            finally:
                self._state["pause_ns"] = INFINITE_TIME_NS
        return self.result

    def stop(self) -> Inventory:
        """End a paused inventory as if `budget_s` had elapsed.

        Returns:
            The result.
        """
        if self._generator is not None:
            self._state["deadline_ns"] = self._transceiver.now_ns
        return self.run()

    def set_access(self, access: AccessPlan) -> None:
        """Replace the access plan of a paused inventory.

        Args:
            access: As for `Search.access`. It applies to the tags that are not yet read.
        """
        self.search = replace(self.search, access=access)

    @property
    def at_rest(self) -> bool:
        """True if no acknowledged tag awaits a command, so that the reader may idle or retune."""
        return bool(self._state["last_outcome"] != SlotOutcome.SINGLE.value)

    def _run_search(self) -> Generator[None, None, Inventory]:
        transceiver, search, state = self._transceiver, self.search, self._state
        start_ns = transceiver.now_ns
        state["slot_counts"] = state["read_count"] = 0
        state["session"] = search.session
        state["remaining_read_count"] = search.max_reads or -1
        state["deadline_ns"] = min(start_ns + search.budget_s * 1e9, INFINITE_TIME_NS)
        if search.reset:
            transceiver.transmit_bits(build_reset_select(search.session, search.target == "b"))
        self._transmit_filters(self._filters, self._needs_partitions(search.expected))

        state["target"] = search.target == "b"
        stop_reason = yield from self._read_partition(0, 0, search.expected)
        identified_count = self._read_count
        if search.target == "dual" and stop_reason == StopReason.COMPLETE:
            state["target"] = 1
            expected_count = max(identified_count, search.expected or 0) or None
            self._restore_sl(self._needs_partitions(expected_count))
            stop_reason = yield from self._read_partition(0, 0, expected_count)
            identified_count = max(identified_count, self._read_count - identified_count)
        state["deadline_ns"] = INFINITE_TIME_NS
        slot_counts = transceiver.get_slot_counts(start_ns)
        incomplete = INCOMPLETE_MESSAGES.get(stop_reason)
        return Inventory(slot_counts, identified_count, incomplete, self.records, self.accessed)

    def _can_partition(self) -> bool:
        """Return True if SL, which partitioning overwrites, is unused or set by the filters."""
        overwriting_actions = (None, SET_ELSE_CLEAR, CLEAR_ELSE_SET)
        return self._sel == SEL_ALL or (
            bool(self._sl_filters) and self._sl_filters[0].action in overwriting_actions
        )

    def _needs_partitions(self, expected_count: float | None) -> bool:
        return (expected_count or 0) > _MAX_TAGS_PER_PARTITION and self._can_partition()

    def _transmit_filters(self, filters: Sequence[Filter], is_partitioned: bool) -> None:
        """Send `filters`, without Truncate if a partition's Select follows (§6.3.2.12.1.1)."""
        for select_filter in filters:
            if is_partitioned and select_filter.truncate:
                select_filter = replace(select_filter, truncate=False)
            self._transceiver.transmit_bits(select_filter.bits)

    def _restore_sl(self, is_partitioned: bool) -> None:
        """Resend the filters on SL, which a partition's Select may have overwritten."""
        if self._sel != SEL_ALL and self._can_partition():
            self._transmit_filters(self._sl_filters, is_partitioned)

    def _select_partition(self, suffix: int, suffix_length: int) -> None:
        """Set SL so that a Query matches only the searched tags whose TID ends in `suffix`."""
        self._restore_sl(is_partitioned=True)
        action = _PARTITION_ACTIONS[self._sel]
        self._transceiver.transmit_bits(build_tid_suffix_filter(suffix, suffix_length, action).bits)

    def _read_partition(
        self, suffix: int, suffix_length: int, expected_count: float | None
    ) -> _PausablePass:
        """Read the tags whose TID ends in `suffix`, in smaller partitions if there are too many."""
        can_partition = suffix_length < _MAX_SUFFIX_BITS and self._can_partition()
        if not can_partition or expected_count is None or expected_count <= _MAX_TAGS_PER_PARTITION:
            if suffix_length:
                self._select_partition(suffix, suffix_length)
            self._state["sel"] = self._sel or (SEL_SET if suffix_length else SEL_ALL)
            self._state["can_partition"] = can_partition
            stop_reason = yield from self._run_frames(expected_count)
            if stop_reason != StopReason.OVERLOADED:
                return stop_reason
            expected_count = self._estimate_overload_count()
        extra_bit_count = max(1, math.ceil(math.log2(expected_count / _MAX_TAGS_PER_PARTITION)))
        extra_bit_count = min(extra_bit_count, _MAX_SUFFIX_BITS - suffix_length)
        expected_count /= 1 << extra_bit_count
        for partition in range(1 << extra_bit_count):
            previous_read_count = self._read_count
            stop_reason = yield from self._read_partition(
                partition << suffix_length | suffix, suffix_length + extra_bit_count, expected_count
            )
            if stop_reason != StopReason.COMPLETE:
                return stop_reason
            # Partitions have similar sizes, so the next one needs no frames to estimate its own.
            expected_count = self._read_count - previous_read_count
        return StopReason.COMPLETE

    def _estimate_overload_count(self) -> float:
        """Estimate the tag count from the latest slots at MAX_Q; too low if all collided."""
        slot_counts = self._state["window_slot_counts"].tolist()
        return min(estimate_tags_ilcm(*slot_counts) / sum(slot_counts), 16) * 2**MAX_Q

    def _run_frames(self, expected_count: float | None) -> _PausablePass:
        """Run the MAC from a first Query until it stops."""
        transceiver, state = self._transceiver, self._state
        self._q_controller.start_inventory(transceiver.link, expected_count)
        state["stop_reason"] = state["stall_score"] = 0
        state["window_slot_counts"] = state["last_outcome"] = 0
        program = None
        while True:
            if not state["read_count"]:
                program = self._configure_access()
            state["status"], state["phase"] = MacStatus.ADVANCE.value, MacPhase.BETWEEN_SLOTS.value
            transceiver.air.run_mac(transceiver.mac)
            status = state["status"]
            if status == MacStatus.NEEDS_HOST_DECISION.value:
                self._q_controller.run_estimator()
                continue
            self._drain_reads(program)
            if status == MacStatus.DONE.value:
                return StopReason(state["stop_reason"])
            if state["now_ns"] >= state["pause_ns"]:
                yield

    def _configure_access(self) -> AccessProgram | None:
        """Return the program that the MAC runs after each read, or None if Python must decide."""
        access, state = self.search.access, self._state
        if not access or callable(access) or self._failed_access_epcs:
            state["is_access_automatic"] = 0
            state["pause_read_count"] = 1 if access else READ_BUFFER_SIZE
            return None
        program, batch_size = get_access_program(access), max(READ_BUFFER_SIZE // len(access), 1)
        program.load_into_mac(self._transceiver, batch_size)
        state["is_access_automatic"], state["pause_read_count"] = 1, batch_size
        return program

    def _drain_reads(self, program: AccessProgram | None) -> None:
        """Empty the MAC's read buffer into `records` or the callback, and run any access."""
        records = self._transceiver.mac.reads[: self._state["read_count"]]
        self._state["read_count"] = 0
        if self._filters and self._filters[-1].truncate:
            mask_bits = self._filters[-1].mask_bits
            restore_truncated_replies(records["bits"], records["length"], mask_bits)
        if program and len(records):
            self._collect_outcomes(program, records)
        if len(records) and (program or not self.search.access or self._access_tag(records)):
            self._read_count += len(records)
            if self._on_reads:
                self._on_reads(records)
            else:  # numpy copies bytes faster than records
                self.records.append(np.frombuffer(records.tobytes(), READ))

    def _collect_outcomes(self, program: AccessProgram, records: NDArray[Any]) -> None:
        """Append to `accessed` the reads in `records`, on which the MAC has run `program`."""
        results = self._transceiver.mac.access_results[: self._state["access_result_count"]]
        reads, outcomes = decode_tag_reads(records), program.decode_outcomes(results)
        bounds = np.searchsorted(results["read_index"], np.arange(len(reads) + 1)).tolist()
        outcome_lists = [outcomes[start:stop] for start, stop in pairwise(bounds)]
        self.accessed += zip(reads, outcome_lists, strict=True)
        if program.is_tag_unresponsive(results[-1]):  # the MAC pauses after such a tag
            self._failed_access_epcs.add(reads[-1].epc)

    def _access_tag(self, records: NDArray[Any]) -> bool:
        """Access the tag that was just read. Return False for a re-read after a failed access."""
        read, access = decode_tag_reads(records)[0], self.search.access
        if read.epc in self._failed_access_epcs:
            # The tag never inverted its flag. A retry would fail in the same way, indefinitely.
            self._failed_access_epcs.remove(read.epc)
            return False
        dialogue = Dialogue(self._transceiver, read)
        if callable(access):
            access(dialogue)
        else:
            for operation in access:
                if dialogue.run(operation).result != "ok":
                    break
        if dialogue.is_tag_unresponsive:
            self._failed_access_epcs.add(read.epc)
        if dialogue.outcomes:
            self.accessed.append((read, dialogue.outcomes))
        return True
