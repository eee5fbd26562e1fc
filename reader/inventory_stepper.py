"""Runs an inventory one slot or one frame at a time, for a caller that chooses Q."""

from ..base.constants import INFINITE_TIME_NS
from .inventory import Search
from .q_policy.dispatch import MAX_PLUGIN_SLOTS_WITHOUT_READ, QPolicy
from .q_policy.plugin import get_call_bytes, unpack_slot_report
from .reader import Reader
from .state import HOST_CHOOSES_Q, KEEP_Q, MacPhase, MacStatus, StopReason

# Plain values, because an enum member's lookup takes as long as a compiled slot.
_ADVANCE_STATUS, _BETWEEN_SLOTS_PHASE = MacStatus.ADVANCE.value, MacPhase.BETWEEN_SLOTS.value


class InventoryStepper:
    """Starts an inventory on a new `reader`, and pauses it before the first Query.

    It replaces the reader's Q policy. Reads are counted, and not stored.
    """

    def __init__(self, reader: Reader) -> None:
        reader.begin(Search()).run_until(0)
        self._views, self._mac, self._run_mac = reader.state_views, reader.mac, reader.air.run_mac
        self._call_bytes = get_call_bytes(reader.state["plugin_call"])
        reader.state["policy"] = QPolicy.PLUGIN.value  # without a function, it only reports slots
        reader.state["can_partition"] = 0
        self._slot_count = self._read_count = self._last_read_slot_count = 0

    @property
    def is_complete(self) -> bool:
        """True if the latest frame was empty."""
        return self._views.stop_reason[0] == StopReason.COMPLETE

    def run_slots(self, q: int, is_whole_frame: bool) -> tuple[tuple[int, ...], int, bool]:
        """Apply `q`, a Q or KEEP_Q, and run one slot, or all the slots up to the frame's end.

        Return the fields of the last slot's `SlotReport`, the number of tags read, and whether the
        inventory has ended.
        """
        views = self._views
        requested_q = views.requested_q
        if q != KEEP_Q:
            requested_q[0] = q
        elif requested_q[0] == HOST_CHOOSES_Q:
            requested_q[0] = views.q[0]
        while True:  # the MAC also pauses for a full read buffer, and before a compute delay
            views.pause_ns[0] = INFINITE_TIME_NS if is_whole_frame else views.now_ns[0] + 1
            views.status[0], views.phase[0] = _ADVANCE_STATUS, _BETWEEN_SLOTS_PHASE
            views.read_count[0] = 0
            self._run_mac(self._mac)
            report = unpack_slot_report(self._call_bytes)
            has_stopped, slot_count = views.stop_reason[0] != 0, report[6]
            if is_whole_frame:
                if has_stopped or requested_q[0] == HOST_CHOOSES_Q:
                    break
            elif has_stopped or slot_count != self._slot_count:
                break
        self._slot_count, read_count = slot_count, views.slot_counts[1] - self._read_count
        if read_count:
            self._read_count += read_count
            self._last_read_slot_count = slot_count
        is_idle = slot_count - self._last_read_slot_count >= MAX_PLUGIN_SLOTS_WITHOUT_READ
        return report, read_count, has_stopped or is_idle
