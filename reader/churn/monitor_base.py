"""The result type, the protocols and the rough tag count that both churn monitors share."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, NotRequired, Protocol, TypedDict

from ...estimators.churn import ChurnEstimate, Scan
from ...estimators.churn.estimate import CaptureMode, ChurnEstimateJson
from ...estimators.churn.sizing import AccuracyRequirementJson
from ..reader import Reader
from ..results import SlotCounts
from .frame_runner import Pausable

_PROBE_SLOT_COUNT = 32
_REFINEMENT_SLOT_COUNT = 256
_PROBE_GROWTH_FACTOR = 16
_MAX_PROBE_FRAME_SIZE = 2**29


class ScanParametersJson(TypedDict):
    """The frame size f, the observed slot count f′ and the seed r of one seeded scan."""

    frame: int
    observed: int
    key: int


class ScanDetailsJson(TypedDict, total=False):
    """A round's scan parameters. `MarkMonitor` sends no seeded scan, and sets only `promise`."""

    frame: int
    observed: int
    key: int
    promise: AccuracyRequirementJson
    changeover: ScanParametersJson


class ScanJson(ScanDetailsJson):
    """A round's `scan` entry: the slot counts and air time of all its frames, and the details."""

    empty: int
    single: int
    collided: int
    air_us: float


class ChurnObservationJson(TypedDict):
    """The entries that a monitor adds to a round. The first round has no `churn`."""

    scan: ScanJson
    churn: NotRequired[dict[str, ChurnEstimateJson]]


class ChurnObservation(NamedTuple):
    """The result of one round of churn monitoring.

    Attributes:
        churn: The estimate of each method, by name. Empty in the first round.
        slots: The slot counts and air time of all the round's frames.
        details: The parameters of the round's scans, and the accuracy they were sized for.
        present: The estimated number of tags present, or None if it is too uncertain.
        new: The estimated number of new tags, or None. In the first round, every tag is new.
        scans: The round's seeded scans: one, or two in a round that changes the key.
    """

    churn: dict[str, ChurnEstimate]
    slots: SlotCounts
    details: ScanDetailsJson
    present: float | None
    new: float | None
    scans: Sequence[Scan] = ()

    def to_json(self) -> ChurnObservationJson:
        """Convert the observation to the form that a run stores.

        Returns:
            The `scan` entry of a round and, if there are estimates, its `churn` entry.
        """
        empty, single, collided, air_us = self.slots
        scan = ScanJson(
            empty=empty, single=single, collided=collided, air_us=air_us, **self.details
        )
        document = ChurnObservationJson(scan=scan)
        if self.churn:
            document["churn"] = {name: estimate.to_json() for name, estimate in self.churn.items()}
        return document


class ChurnMonitor(Protocol):
    def observe(self) -> ChurnObservation:
        """Observe the tags, and estimate the churn since the previous call."""
        ...

    def begin_observation(self) -> Pausable[ChurnObservation]:
        """Return `observe` as an operation that the monitor's `FrameRunner` can pause."""
        ...


def resolve_capture_mode(reader: Reader, capture: CaptureMode) -> CaptureMode:
    """Resolve "detect" to "present" once `reader` has measured an RSSI.

    Replies of different strength can capture a slot, at rates too low for a test to detect.
    """
    return "present" if capture == "detect" and reader.state["has_measured_rssi"] else capture


def sum_slots(slot_counts: Sequence[SlotCounts], air_us: float) -> SlotCounts:
    """Sum the empty, single and collided slots of `slot_counts`, with `air_us` as the air time."""
    empty, single, collided = map(sum, zip(*(counts[:3] for counts in slot_counts), strict=True))
    return SlotCounts(empty, single, collided, air_us)


def estimate_rough_count(
    observe_frame: Callable[[int, int], Pausable[SlotCounts]],
) -> Pausable[float]:
    """Estimate the tag count to about 10% from the empty slots of a few truncated frames.

    `observe_frame(frame_size, slot_count)` observes the leading slots of a frame of 2^k slots.
    """
    frame_size = _PROBE_SLOT_COUNT
    while True:
        probe_counts = yield from observe_frame(frame_size, _PROBE_SLOT_COUNT)
        if probe_counts.empty >= 4 or frame_size >= _MAX_PROBE_FRAME_SIZE:
            break
        frame_size *= _PROBE_GROWTH_FACTOR
    tag_count = _estimate_from_empty_slots(probe_counts, frame_size)
    if tag_count < _PROBE_SLOT_COUNT and frame_size == _PROBE_SLOT_COUNT:
        return tag_count
    frame_size = max(
        1 << round(tag_count).bit_length(), frame_size // _PROBE_GROWTH_FACTOR, _PROBE_SLOT_COUNT
    )
    slot_counts = yield from observe_frame(frame_size, min(frame_size, _REFINEMENT_SLOT_COUNT))
    return _estimate_from_empty_slots(slot_counts, frame_size)


def _estimate_from_empty_slots(slot_counts: SlotCounts, frame_size: int) -> float:
    return frame_size * math.log(slot_counts.total / max(slot_counts.empty, 0.5))
