"""One call of a protocol's `run`: drives the MAC, enforces the limits, and counts the slots."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.constants import INFINITE_TIME_NS, MAX_Q
from ...base.plugin_guard import PluginGuard
from ...phy.command_encoder import PackedCommand
from ...phy.command_fields import MIN_COMMAND_LENGTHS
from ...phy.command_traits import has_delayed_reply
from ...phy.commands import CommandKind
from ...phy.replies import extract_epc_bytes, restore_truncated_replies
from ...phy.timing import T5_MAX_NS
from ..inventory import InventoryRunner, Search, build_reset_select
from ..q_policy.setup import QPolicyController
from ..reply import Reply
from ..results import Inventory, concatenate_reads
from ..slot_observation import observe_slots, reserve_slot_replies
from ..state import KEEP_Q, READ_BUFFER_SIZE, MacPhase, MacStatus, SlotOutcome
from ..transceiver import Transceiver
from ..worst_case_timing import WorstCaseTiming
from .replies import FrameReplies, TimeLimitReached
from .schedule import DwellSchedule

# A protocol is faulty after this many calls, or 256 times as many slots, without a new EPC.
MAX_CALLS_WITHOUT_PROGRESS = 1 << 19
_WORK_PER_CALL = 256  # in slots
_MAX_CACHED_COMMANDS = 256
_MAX_READ_REPLY_BITS = 16 * 255
_QUERY_LENGTH = int(MIN_COMMAND_LENGTHS[CommandKind.QUERY])
_SLOT_COMMAND_NAMES = frozenset(("Query", "QueryRep", "QueryAdjust", "Scan"))
_CUSTOM_KINDS = frozenset((CommandKind.SCAN.value, CommandKind.PLUGIN.value))
_QUERY_REP_KIND = CommandKind.QUERY_REP.value
_OUTCOMES = tuple(SlotOutcome)
# Plain values, because an enum member's lookup takes as long as a compiled slot.
_EMPTY, _SINGLE, _COLLIDED = (outcome.value for outcome in _OUTCOMES)
_SLOT_PHASE, _LAST_COMMAND_PHASE = MacPhase.SLOT.value, MacPhase.LAST_COMMAND.value
_ADVANCE_STATUS, _PAUSED_STATUS = MacStatus.ADVANCE.value, MacStatus.PAUSED.value


class ProtocolSession:
    """Implements `ProtocolReader`, which documents the calls.

    Attributes:
        deadline_ns: No slot or command starts at or after this time.
        slot_counts: The slots so far, by SlotOutcome.
    """

    def __init__(
        self,
        transceiver: Transceiver,
        q_controller: QPolicyController,
        guard: PluginGuard,
        search: Search,
        schedule: DwellSchedule | None,
    ) -> None:
        self.transceiver, self.search, self.schedule = transceiver, search, schedule
        self._q_controller, self._guard = q_controller, guard
        self._state, self._views = transceiver.state, transceiver.state_views
        self.deadline_ns = int(min(transceiver.now_ns + search.budget_s * 1e9, INFINITE_TIME_NS))
        self.slot_counts = [0, 0, 0]
        link = transceiver.link
        self._slot_ns = (schedule.timing if schedule else WorstCaseTiming(link)).slot_ns
        self._bit_ns = math.ceil(1e3 * (link.command_us(2, 2) - link.command_us(1, 1)))
        self._batches: list[NDArray[Any]] = []
        self._unreleased_session: int | None = None  # of a tag that has yet to invert its flag
        self._is_custom_frame = False
        self._command_cache: dict[tuple[object, ...], PackedCommand] = {}
        self._work = self._distinct_epc_count = 0
        self._configure_mac()

    def select_tags(self, resets_flags: bool) -> dict[str, int]:
        search, filters = self.search, self.search.select_filters
        is_target_b = search.target == "b"
        selects = [build_reset_select(search.session, is_target_b)] if resets_flags else []
        self._begin_call(0)
        self.release_tag()
        for bits in (*selects, *(select_filter.bits for select_filter in filters)):
            self.transceiver.transmit_bits(bits)
        return {"sel": search.query_sel, "session": search.session, "target": int(is_target_b)}

    def send_command(self, name: str, fields: dict[str, Any]) -> Reply | None:
        transceiver = self.transceiver
        command = transceiver.encode_command(name, fields)
        self._begin_call(self._compute_extra_ns(name, command, fields))
        if name == "Select":  # it would return the tag to the ready state with its flag unchanged
            self.release_tag()
        if name == "ACK":
            return self._send_ack(command)
        if name in _SLOT_COMMAND_NAMES or command[2] in _CUSTOM_KINDS:
            self._prepare_opening(command[2], fields.get("session", 0))
            self._views.session[0] = fields.get("session", 0)
        reply = transceiver.exchange_command(command, None)
        if name in _SLOT_COMMAND_NAMES:
            self.slot_counts[_EMPTY if reply is None else _SINGLE + reply.collided] += 1
        elif name == "NAK":
            self._unreleased_session = None
        return reply

    def read_slot(self, name: str, fields: dict[str, Any]) -> SlotOutcome:
        command, session = self._encode_repeated_command(name, fields), fields.get("session", 0)
        self._begin_call(max(command[1] - _QUERY_LENGTH, 0) * self._bit_ns)
        self._prepare_opening(command[2], session)
        self._start_frame(session, 1)
        self.transceiver.transmit_command(command, _SLOT_PHASE)
        self._finish_frame()
        outcome = self._views.last_outcome[0]
        self.slot_counts[outcome] += 1
        return _OUTCOMES[outcome]

    def run_frame(
        self, name: str, slot_count: int, fields: dict[str, Any], acknowledges: bool
    ) -> FrameReplies:
        transceiver, session = self.transceiver, fields.get("session", 0)
        command = transceiver.encode_command(name, fields)
        extra_ns = max(command[1] - _QUERY_LENGTH, 0) * self._bit_ns
        self._work += slot_count
        self._begin_call(extra_ns)
        self._prepare_opening(command[2], session)
        self._drain_reads()
        batch_index = len(self._batches)
        if acknowledges:
            self._views.q[0] = min((slot_count - 1).bit_length(), MAX_Q)  # for `Reader.backlog`
            reserve_slot_replies(transceiver, slot_count)
            self._start_frame(session, slot_count)
            transceiver.transmit_command(command, _SLOT_PHASE)
            self._finish_frame()
            self._drain_reads()
            counts = self._views.frame_slot_counts.tolist()
            values = transceiver.mac.slot_replies[: sum(counts)].copy()
        else:
            counts, values = self._observe_slots(command, session, slot_count, extra_ns)
        for outcome, count in enumerate(counts):
            self.slot_counts[outcome] += count
        records = concatenate_reads(self._batches[batch_index:])
        frame = FrameReplies(counts[_EMPTY], counts[_SINGLE], counts[_COLLIDED], values, records)
        if len(values) < slot_count:
            raise TimeLimitReached(frame)
        return frame

    def run_inventory(self, search: Search) -> Inventory:
        self._begin_call(0)
        self.release_tag()
        self._drain_reads()
        remaining_s = max(self.deadline_ns - self.transceiver.now_ns, 1) / 1e9
        search = replace(search, budget_s=min(search.budget_s, remaining_s))
        self._views.is_single_frame[0] = 0
        try:
            inventory = InventoryRunner(self.transceiver, search, self._q_controller, None).run()
        finally:
            self._configure_mac()
        self._batches += inventory.records
        self._work += inventory.slots.total + _WORK_PER_CALL * inventory.identified
        for outcome in range(3):
            self.slot_counts[outcome] += inventory.slots[outcome]  # pyright: ignore
        return inventory

    def reserve_dwell(self, slot_count: int, command_length: int, antenna_index: int) -> int:
        schedule = self.schedule
        if schedule is None:
            return slot_count
        self.release_tag()
        first_slot_ns = max(command_length - _QUERY_LENGTH, 0) * self._bit_ns + 1
        duration_ns = schedule.guard_ns + first_slot_ns + (slot_count - 1) * self._slot_ns
        end_ns = schedule.scheduler.reserve_dwell(
            antenna_index, min(duration_ns, schedule.max_reservation_ns), schedule.end_ns
        )
        if end_ns is None:
            raise TimeLimitReached
        if schedule.scheduler.antenna_index != antenna_index:  # its dwell had just ended
            return self.reserve_dwell(slot_count, command_length, antenna_index)
        self.deadline_ns = end_ns - schedule.guard_ns
        available_ns = self.deadline_ns - self.transceiver.now_ns - first_slot_ns
        return max(min(slot_count, 1 + available_ns // self._slot_ns), 0)

    def release_tag(self) -> None:
        """Send the QueryRep at which the tag that was just read inverts its flag, if one is due."""
        if (session := self._unreleased_session) is not None:
            command = self._encode_repeated_command("QueryRep", {"session": session})
            self._unreleased_session = None
            self.transceiver.transmit_command(command, _LAST_COMMAND_PHASE)

    def collect_records(self) -> list[NDArray[Any]]:
        """Return the batches of READ records so far."""
        self._drain_reads()
        return self._batches

    def close(self) -> None:
        """Return the MAC to the built-in inventory, and make every later call fail."""
        self._state["is_single_frame"], self._state["deadline_ns"] = 0, INFINITE_TIME_NS
        self.deadline_ns, self.schedule = 0, None

    def _encode_repeated_command(self, name: str, fields: dict[str, Any]) -> PackedCommand:
        """Encode with a cache, because a protocol with a command per slot has few distinct ones."""
        key = (name, *fields.items())
        try:
            command = self._command_cache.get(key)
        except TypeError:  # a field is an array
            return self.transceiver.encode_command(name, fields)
        if command is None:
            if len(self._command_cache) == _MAX_CACHED_COMMANDS:
                self._command_cache.clear()
            command = self._command_cache[key] = self.transceiver.encode_command(name, fields)
        return command

    def _configure_mac(self) -> None:
        state = self._state
        state["is_single_frame"], state["requested_q"], state["q"] = 1, KEEP_Q, 0
        state["is_access_automatic"] = state["can_partition"] = state["read_count"] = 0
        state["pause_read_count"], state["remaining_read_count"] = READ_BUFFER_SIZE, -1

    def _begin_call(self, extra_ns: int) -> None:
        """Check both limits. `extra_ns` is the time by which the exchange exceeds a Query's."""
        if self._views.now_ns[0] + extra_ns >= self.deadline_ns:
            raise TimeLimitReached
        self._work += _WORK_PER_CALL
        if self._work > MAX_CALLS_WITHOUT_PROGRESS * _WORK_PER_CALL:
            self._check_progress()

    def _check_progress(self) -> None:
        epcs: set[bytes] = set()
        for records in self.collect_records():
            epcs.update(extract_epc_bytes(records["bits"], records["length"]))
        if len(epcs) == self._distinct_epc_count:
            raise self._guard.create_error(
                f"made {MAX_CALLS_WITHOUT_PROGRESS:,} calls, or opened "
                f"{MAX_CALLS_WITHOUT_PROGRESS * _WORK_PER_CALL:,} slots, without reading a new "
                "EPC or returning. Check the condition that ends its loop."
            )
        self._work, self._distinct_epc_count = 0, len(epcs)

    def _compute_extra_ns(self, name: str, command: PackedCommand, fields: dict[str, Any]) -> int:
        extra_ns = max(command[1] - _QUERY_LENGTH, 0) * self._bit_ns
        if self.schedule and name == "Read":
            link, length = self.transceiver.link, 16 * fields.get("words", 0)
            reply_us = link.reply_us(length or _MAX_READ_REPLY_BITS) / (1 - link.blf_tolerance)
            extra_ns += math.ceil(1e3 * reply_us)
        elif self.schedule and has_delayed_reply(command[2]):
            extra_ns += T5_MAX_NS
        return extra_ns

    def _prepare_opening(self, kind: int, session: int) -> None:
        """Release the tag that was just read, unless the command that opens the next slot will."""
        is_custom = kind in _CUSTOM_KINDS
        if self._unreleased_session != session or (is_custom and not self._is_custom_frame):
            self.release_tag()
        self._unreleased_session = None
        if kind != _QUERY_REP_KIND:
            self._is_custom_frame = is_custom

    def _send_ack(self, command: PackedCommand) -> Reply | None:
        """Send an ACK as part of a slot, so that the MAC records the read or sends a NAK."""
        self._start_frame(self._views.session[0], 1)
        reply = self.transceiver.exchange_command(command, None, MacPhase.ACK.value)
        self._finish_frame()
        return reply

    def _start_frame(self, session: int, slot_count: int) -> None:
        views = self._views
        counts = views.frame_slot_counts
        counts[0] = counts[1] = counts[2] = views.stop_reason[0] = views.stall_score[0] = 0
        views.session[0], views.remaining_slot_count[0] = session, slot_count
        views.deadline_ns[0] = self.deadline_ns
        if views.read_count[0] == READ_BUFFER_SIZE:
            self._drain_reads()

    def _finish_frame(self) -> None:
        transceiver, views = self.transceiver, self._views
        while views.status[0] == _PAUSED_STATUS:
            self._drain_reads()
            views.status[0] = _ADVANCE_STATUS
            transceiver.air.run_mac(transceiver.mac)
        # The MAC releases the tag itself if the deadline ends the frame.
        is_acknowledged = views.last_outcome[0] == _SINGLE and not views.remaining_slot_count[0]
        self._unreleased_session = views.session[0] if is_acknowledged else None

    def _observe_slots(
        self, command: PackedCommand, session: int, slot_count: int, extra_ns: int
    ) -> tuple[list[int], NDArray[np.int32]]:
        """Observe batches of slots that are certain to start before the deadline."""
        transceiver, views = self.transceiver, self._views
        totals, batches = [0, 0, 0], []
        while slot_count and (available_ns := self.deadline_ns - views.now_ns[0] - extra_ns) > 0:
            batch_size = min(slot_count, 1 + (available_ns - 1) // self._slot_ns)
            if batches:
                command = transceiver.encode_command("QueryRep", {"session": session})
            batches.append(observe_slots(transceiver, command, session, batch_size).copy())
            totals = [total + count for total, count in zip(totals, views.slot_counts, strict=True)]
            slot_count, extra_ns = slot_count - batch_size, 0
        return totals, batches[0] if len(batches) == 1 else np.concatenate(batches)

    def _drain_reads(self) -> None:
        if read_count := self._views.read_count[0]:
            self._views.read_count[0] = 0
            records = concatenate_reads([self.transceiver.mac.reads[:read_count]])
            filters = self.search.filters
            if filters and filters[-1].truncate:
                restore_truncated_replies(records["bits"], records["length"], filters[-1].mask_bits)
            self._batches.append(records)
            self._work += _WORK_PER_CALL * read_count
