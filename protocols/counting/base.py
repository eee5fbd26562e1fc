"""Runs the frames of a counting protocol on every antenna, across dwells and rounds."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from statistics import NormalDist
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

import numpy as np
from annotated_types import Interval
from construct import BitsInteger
from numpy.typing import NDArray

from ..reader_protocols import ProtocolReader, ReaderProtocol
from ..tag_commands import Fields, TagBatch, hash_keys
from ..tag_selection import SEL_FIELD, match_sel

_SEED_BITS = 32
COUNTING_FIELDS = (SEL_FIELD, "seed" / BitsInteger(_SEED_BITS))
_MAX_COMMAND_BITS = 160
_SELECT_OVERHEAD_BITS = 32  # the time of a Select's frame-sync and of the wait after it


class FrameRequest(NamedTuple):
    """A frame of one-bit replies. If it has several slots, its command has a `start` field."""

    command: str
    slot_count: int
    fields: dict[str, int]


_Result = TypeVar("_Result")
# Yields lists of frames, and receives whether each of their slots was busy, concatenated.
Measurement: TypeAlias = Generator[Sequence[FrameRequest], NDArray[np.bool_], _Result]


def hash_tags(fields: Fields, tags: TagBatch) -> NDArray[np.uint64]:
    """Return each tag's hash for the command's `seed`."""
    return hash_keys(tags.tid_keys, fields["seed"])


def find_repliers(fields: Fields, tags: TagBatch, mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices of the tags in `mask` that the command's `sel` addresses."""
    matches = match_sel(fields, tags)
    return (mask if matches is True else mask & matches).nonzero()[0]


def draw_seeds(random: np.random.Generator, count: int) -> list[int]:
    return random.integers(1 << _SEED_BITS, size=count).tolist()


class CountingProtocol(ReaderProtocol):
    """Reports a `tag_count` within `epsilon` times the true count, with probability 1 - `delta`.

    Slots are chosen by a hash of the TID, so a tag that several antennas reach counts once.
    """

    is_continuous = False
    identifies_tags = False

    def __init__(
        self,
        epsilon: Annotated[float, Interval(ge=0.01, le=0.5)] = 0.05,
        delta: Annotated[float, Interval(ge=0.001, le=0.5)] = 0.05,
    ) -> None:
        self.epsilon, self.delta = epsilon, delta
        self.z_score = NormalDist().inv_cdf(1 - delta / 2)
        self._measurement: Measurement[float] | None = None
        self._requests: Sequence[FrameRequest] = ()
        self._is_busy = np.zeros(0, np.bool_)
        # The next slot to observe: antenna, frame, slot in the frame, and index in `_is_busy`.
        self._position = [0, 0, 0, 0]

    @abstractmethod
    def estimate_count(self, random: np.random.Generator) -> Measurement[float]:
        """Request frames, and return the estimated number of tags."""

    def run(self, reader: ProtocolReader) -> None:
        # Only a site continues an interrupted count; elsewhere the tags change between rounds.
        if self._measurement is None or not reader.is_on_site:
            self._measurement = self.estimate_count(reader.random)
            self._set_requests(next(self._measurement))
        try:
            while True:
                self._observe_requests(reader)
                self._set_requests(self._measurement.send(self._is_busy))
        except StopIteration as completion:
            self._measurement = None
            reader.report.update(tag_count=completion.value, epsilon=self.epsilon)

    def _set_requests(self, requests: Sequence[FrameRequest]) -> None:
        self._requests, self._position = requests, [0, 0, 0, 0]
        self._is_busy = np.zeros(sum(request.slot_count for request in requests), np.bool_)

    def _observe_requests(self, reader: ProtocolReader) -> None:
        filters, sel, selected_carrier = reader.search.filters, reader.search.query_sel, None
        command_length = _MAX_COMMAND_BITS + sum(
            len(select_filter.bits) + _SELECT_OVERHEAD_BITS for select_filter in filters
        )
        while self._position[0] < reader.antenna_count:
            antenna_index, request_index, start, offset = self._position
            command, slot_count, fields = self._requests[request_index]
            count = reader.reserve_dwell(slot_count - start, command_length, antenna_index) or 1
            if filters and selected_carrier != reader.carrier_drop_count:
                selected_carrier = reader.carrier_drop_count
                reader.select_tags(reset=False)
            fields = fields | {"start": start} if slot_count > 1 else fields
            frame = reader.observe_frame(command, count, sel=sel, **fields)
            if frame.empty < count:
                self._is_busy[offset : offset + count] |= frame.is_busy
            if start + count < slot_count:
                self._position = [antenna_index, request_index, start + count, offset + count]
            elif request_index + 1 < len(self._requests):
                self._position = [antenna_index, request_index + 1, 0, offset + count]
            else:
                self._position = [antenna_index + 1, 0, 0, 0]
