"""The limits of a site's dwells, within which a reader protocol transmits."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Protocol

from ..worst_case_timing import WorstCaseTiming


class CarrierScheduler(Protocol):
    """The part of `AntennaScheduler` that a protocol needs. That class depends on this package."""

    antenna_index: int

    @property
    def antennas(self) -> Sized: ...

    def reserve_dwell(
        self, antenna_index: int, duration_ns: int, deadline_ns: int
    ) -> int | None: ...


@dataclass
class DwellSchedule:
    """The dwells of a site's reader.

    Attributes:
        scheduler: The scheduler of the reader's carrier.
        timing: Upper bounds on the reader's exchanges.
        guard_ns: The longest time from the start of a Query to the end of its read.
        max_reservation_ns: The longest duration that can be requested within one dwell.
        end_ns: The end of the current round.
    """

    scheduler: CarrierScheduler
    timing: WorstCaseTiming
    guard_ns: int
    max_reservation_ns: int
    end_ns: int = 0
