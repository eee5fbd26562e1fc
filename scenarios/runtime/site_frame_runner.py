"""A site reader's scans: split to fit its dwells and rounds, and repeated on every antenna."""

import numpy as np

from ...base.errors import InputError
from ...estimators.churn import Scan, ScanReplyName
from ...estimators.churn.union import merge_slots
from ...reader.antenna_scheduler import AntennaScheduler
from ...reader.churn.frame_runner import FrameRunner, MarkFrame, Pausable, ScanRequest
from ...reader.churn.monitor_base import sum_slots
from ...reader.filters import Filter
from ...reader.reader import Reader
from ...reader.results import SlotCounts
from ..worlds.control import MARKS_KEY, ControlChannel, MarkSelection
from .site_timing import SiteTiming

_SCANS_PER_FIRST_ESTIMATE = 3  # the two that are compared, and a changeover


class SiteFrameRunner(FrameRunner):
    """Transmits through `scheduler`, and tells the world which slots to record as ground truth.

    Attributes:
        deadline_ns: The end of the current round's time for scans. Set it before resuming one.
    """

    has_continuous_arrivals = True

    def __init__(
        self,
        reader: Reader,
        scheduler: AntennaScheduler,
        control: ControlChannel,
        reader_index: int,
        timing: SiteTiming,
        round_count: int,
    ) -> None:
        super().__init__(reader)
        self._scheduler, self._control, self._reader_index = scheduler, control, reader_index
        self._timing, self._round_count = timing.worst_case, round_count
        self.round_budget_us, self.max_q = timing.scan_budget_us, timing.max_mark_q
        self.deadline_ns = 0

    def validate_air_time(self, air_us: float) -> None:
        round_count = int(np.ceil(air_us / self.round_budget_us))
        if round_count > max(self._round_count // _SCANS_PER_FIRST_ESTIMATE, 1):
            raise InputError(
                f"churn.error and churn.tolerance need a first scan of {air_us / 1e6:.3g} s per "
                f"antenna, which takes {round_count:,} rounds. An estimate needs "
                f"{_SCANS_PER_FIRST_ESTIMATE * round_count:,} rounds, but the run has "
                f"{self._round_count:,}. Raise churn.tolerance or duration_s, or omit error and "
                "tolerance to fit the scans to each round."
            )

    def run_scan(
        self, frame_size: int, observed_count: int, key: int, reply: ScanReplyName
    ) -> Pausable[tuple[Scan, SlotCounts]]:
        return self._scan_antennas(ScanRequest(frame_size, key, 0, observed_count, reply), True)

    def run_scan_request(self, request: ScanRequest) -> Pausable[tuple[Scan, SlotCounts]]:
        return self._scan_antennas(request, is_ground_truth=False)

    def _scan_antennas(
        self, request: ScanRequest, is_ground_truth: bool
    ) -> Pausable[tuple[Scan, SlotCounts]]:
        """Scan every slot on every antenna, and merge the slot states.

        Two tags in the same slot on different antennas then count as one, as in a capture.
        """
        reader, scheduler, timing = self._reader, self._scheduler, self._timing
        frame_size, key, first_slot, slot_count, reply = request
        observed_count = first_slot + slot_count
        states, words = np.zeros(slot_count, np.uint8), np.zeros(slot_count, np.uint16)
        next_slots, slot_counts = [first_slot] * len(scheduler.antennas), []
        while (min_slot := min(next_slots)) < observed_count:
            end_ns = yield from self._reserve_dwell(
                timing.scan_start_ns, next_slots.index(min_slot)
            )
            start_slot = next_slots[scheduler.antenna_index]
            if start_slot == observed_count:
                continue
            if is_ground_truth:
                self._announce_slots(key, frame_size, observed_count, start_slot)
            segment, counts = reader.scan_until(
                frame_size, observed_count, key, reply, start_slot, end_ns, timing
            )
            next_slots[scheduler.antenna_index] = end_slot = start_slot + segment.observed
            if is_ground_truth:
                self._control.announce_scan_end(self._reader_index, end_slot)
            positions = slice(start_slot - first_slot, end_slot - first_slot)
            merge_slots(states[positions], words[positions], segment)
            slot_counts.append(counts)
        may_capture = bool(reader.state["has_measured_rssi"])
        fingerprints = words if reply == "fingerprint" else None
        air_us = sum(counts.air_us for counts in slot_counts)
        scan = Scan(frame_size, key, states, reply, fingerprints, may_capture)
        return scan, sum_slots(slot_counts, air_us)

    def run_mark_frame(self, frame: MarkFrame) -> Pausable[SlotCounts]:
        """Run `frame` within one dwell, because a carrier drop ends a standard frame."""
        timing = self._timing
        slots_ns = timing.query_ns + (frame.slot_count - 1) * timing.slot_ns
        yield from self._reserve_dwell(timing.compute_selects_ns() + slots_ns, 0)
        selection = MarkSelection(
            session=frame.session,
            flag=frame.flag,
            suffix=frame.suffix,
            suffix_bits=frame.suffix_bits,
            sampled_partition_count=frame.sampled_partition_count,
        )
        self._announce_slots(MARKS_KEY, frame.slot_count, frame.slot_count, 0, selection)
        slot_counts = yield from super().run_mark_frame(frame)
        self._control.announce_scan_end(self._reader_index, frame.slot_count)
        return slot_counts

    def send_select(self, select_filter: Filter) -> Pausable[None]:
        yield from self._reserve_dwell(self._timing.compute_selects_ns(), 0)
        yield from super().send_select(select_filter)

    def _reserve_dwell(self, duration_ns: int, antenna_index: int) -> Pausable[int]:
        """Pause until the scheduler has `duration_ns` in one dwell. Return the time limit."""
        scheduler = self._scheduler
        while not (end_ns := scheduler.reserve_dwell(antenna_index, duration_ns, self.deadline_ns)):
            yield
        return end_ns

    def _announce_slots(
        self,
        key: int,
        frame_size: int,
        observed_count: int,
        start_slot: int,
        selection: MarkSelection | None = None,
    ) -> None:
        self._reader.idle(0)  # makes the world apply the carrier change
        bit_rate = self._reader.link.reply_bits_per_s
        self._control.announce_scan(
            self._reader_index, key, frame_size, observed_count, bit_rate, start_slot, selection
        )
