"""The world of a replay: tags enter and leave at the times derived from a read log."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...base.constants import INFINITE_TIME_NS
from ...base.rng import create_stream
from ...tags.epc import encode_serial_tids
from ...tags.hashing import Keys, compute_epc_keys
from ..config.common import Scenario
from .control import GroundTruth, RoundRequest
from .world import World

_MIN_UPDATE_INTERVAL_NS = 10_000_000
_MAX_UPDATES_PER_HOLD = 100


@dataclass(frozen=True)
class PresenceIntervals:
    """The intervals in which a log's tags are present. One tag can have several.

    Attributes:
        hold_s: An interval lasts from a read until this many seconds pass without another.
        tag_index: The tag of each interval.
        enter_ns: Start time of each interval, in ascending order.
        leave_ns: End time of each interval.
        active_periods_ns: One (start, end) row per period in which the logged reader was active.
    """

    hold_s: float
    tag_index: NDArray[np.int32]
    enter_ns: NDArray[np.int64]
    leave_ns: NDArray[np.int64]
    active_periods_ns: NDArray[np.int64]


class LogReplayWorld(World):
    """Adds each tag for the duration of its `intervals`. `epcs` is indexed by tag."""

    def __init__(
        self,
        scenario: Scenario,
        trace: Path | None,
        intervals: PresenceIntervals,
        epcs: list[str],
    ) -> None:
        super().__init__(scenario, trace)
        self.intervals, self.epcs, self._tag_indices = intervals, epcs, intervals.tag_index
        # A returning tag keeps its TID, and therefore its slot in a scan.
        first_serial = create_stream(scenario.seed, "replay").integers(2**47)
        self._tids = encode_serial_tids(first_serial + np.arange(len(epcs)))
        self._update_interval_ns = max(
            _MIN_UPDATE_INTERVAL_NS, round(intervals.hold_s * (1e9 / _MAX_UPDATES_PER_HOLD))
        )
        self._leave_order = np.argsort(intervals.leave_ns, kind="stable")
        self._leave_ns = np.append(intervals.leave_ns[self._leave_order], INFINITE_TIME_NS)
        self._enter_ns = np.append(intervals.enter_ns, INFINITE_TIME_NS)
        self._entered_count = self._left_count = 0
        self._population_indices = np.zeros(len(intervals.tag_index), np.int64)  # by interval
        # The state at the last round boundary.
        self._open_interval_counts = np.zeros(len(epcs), np.int64)
        self._was_present = np.zeros(len(epcs), bool)
        self._boundary_counts = (0, 0)
        self.resume_updates()

    @property
    def next_transition_ns(self) -> int:
        """Time at which the next tag enters or leaves."""
        return int(min(self._enter_ns[self._entered_count], self._leave_ns[self._left_count]))

    def suspend_updates(self) -> None:
        """Defer arrivals and departures until `resume_updates`."""
        self.population.clear_update_callback()

    def resume_updates(self) -> None:
        """Apply arrivals and departures as simulated time passes."""
        self.population.set_update_callback(self.advance_to)

    def advance_to(self, now_ns: int) -> int:
        """Apply the arrivals and departures up to `now_ns`, and return the next update time."""
        entered_count = int(self._enter_ns.searchsorted(now_ns, "right"))
        left_count = int(self._leave_ns.searchsorted(now_ns, "right"))
        if entered_count > self._entered_count:
            entering = slice(self._entered_count, entered_count)
            tag_indices = self._tag_indices[entering]
            epcs = [self.epcs[index] for index in tag_indices.tolist()]
            tids = self._tids[tag_indices]
            self._population_indices[entering] = self.population.add(epcs, tids=tids)
        if left_count > self._left_count:
            leaving = self._leave_order[self._left_count : left_count]
            self.population.remove(self._population_indices[leaving])
        self._entered_count, self._left_count = entered_count, left_count
        return max(self.next_transition_ns, now_ns + self._update_interval_ns)

    @cached_property
    def _interval_keys(self) -> Keys:
        return compute_epc_keys(self.epcs)[self._tag_indices]

    def _list_present_keys(self, time_ns: int) -> Keys:
        intervals = self.intervals
        return self._interval_keys[(intervals.enter_ns <= time_ns) & (time_ns < intervals.leave_ns)]

    def _measure_ground_truth(self, request: RoundRequest) -> GroundTruth:
        self.advance_to(request["at_ns"])
        first_entry, first_exit = self._boundary_counts
        self._boundary_counts = self._entered_count, self._left_count
        entered_tags = self._tag_indices[first_entry : self._entered_count]
        exited_tags = self._tag_indices[self._leave_order[first_exit : self._left_count]]
        np.add.at(self._open_interval_counts, entered_tags, 1)
        np.subtract.at(self._open_interval_counts, exited_tags, 1)
        changed_tags = np.union1d(entered_tags, exited_tags)
        was_present = self._was_present[changed_tags]
        self._was_present[changed_tags] = is_present = self._open_interval_counts[changed_tags] > 0
        present_count, new_count = len(self.population), int((is_present & ~was_present).sum())
        return {
            "present": present_count,
            "departed": int((was_present & ~is_present).sum()),
            "remaining": present_count - new_count,
            "new": new_count,
        }
