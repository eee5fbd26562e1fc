"""The loop that the identification baselines share, and their stall detection."""

from abc import abstractmethod
from typing import Annotated, TypeAlias

from annotated_types import Interval

from ..reader_protocols import ProtocolReader, ProtocolStalled, ReaderProtocol, SlotOutcome

MAX_Q = 15
Q: TypeAlias = Annotated[int, Interval(ge=0, le=MAX_Q)]
QueryFields: TypeAlias = dict[str, int]

_MAX_PASSES_WITHOUT_READ = 16
_MAX_COLLISIONS_WITHOUT_READ = 1 << 16
_MAX_FRAMES_WITHOUT_READ = 1 << 10


class IdentificationProtocol(ReaderProtocol):
    """Repeats `read_tags` until a one-slot Query is empty.

    On an ideal channel one pass reads every tag. Capture and lost commands can hide tags from it.
    """

    def run(self, reader: ProtocolReader) -> None:
        query = reader.select_tags()
        futile_pass_count = 0
        while futile_pass_count < _MAX_PASSES_WITHOUT_READ:
            previous_read_count = reader.read_count
            self.read_tags(reader, query)
            if reader.read_slot("Query", q=0, **query) == SlotOutcome.EMPTY:
                return
            has_read = reader.read_count > previous_read_count
            futile_pass_count = 0 if has_read else futile_pass_count + 1
        raise ProtocolStalled

    @abstractmethod
    def read_tags(self, reader: ProtocolReader, query: QueryFields) -> None:
        """Read the tags that a Query with the fields `query` addresses."""


class StallDetector:
    """Raises ProtocolStalled after many frames or collisions without a read."""

    def __init__(self) -> None:
        self._frame_count = self._collided_count = 0

    def add_frame(self, single_count: int, collided_count: int) -> None:
        if single_count:
            self._frame_count = self._collided_count = 0
            return
        self._frame_count += 1
        self._collided_count += collided_count
        if (
            self._frame_count >= _MAX_FRAMES_WITHOUT_READ
            or self._collided_count >= _MAX_COLLISIONS_WITHOUT_READ
        ):
            raise ProtocolStalled
