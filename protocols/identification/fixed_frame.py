"""Framed slotted ALOHA with a constant frame size. It needs only standard commands."""

from ..reader_protocols import ProtocolReader
from .base import IdentificationProtocol, Q, QueryFields, StallDetector


class FixedFrame(IdentificationProtocol):
    """Repeats frames of 2**`q` slots until one has no collision."""

    def __init__(self, q: Q = 8) -> None:
        self._q = q

    def read_tags(self, reader: ProtocolReader, query: QueryFields) -> None:
        stall_detector = StallDetector()
        while (frame := reader.read_frame("Query", 1 << self._q, q=self._q, **query)).collided:
            stall_detector.add_frame(frame.single, frame.collided)
