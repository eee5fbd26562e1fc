"""Enhanced dynamic framed slotted ALOHA (EDFSA). It needs only standard commands.

Frames have a maximum size. If more tags are unread than suit it, only one of 2**k random groups
replies. A Query whose Q is larger by k, of which only the first slots are opened, has that effect.
"""

import math

from ...estimators import count_tags
from ..reader_protocols import ProtocolReader
from .base import MAX_Q, IdentificationProtocol, Q, QueryFields, StallDetector

# Frames of L and 2L slots are equally efficient at n = 2 ln(2) L tags: 355 tags for L = 256.
_MAX_LOAD = 2 * math.log(2)
_MIN_Q = 3


def choose_edfsa_q(unread_count: float) -> int:
    """Return log2 of the frame size times the group count, for `unread_count` tags."""
    q = math.ceil(math.log2(max(unread_count, 1) / _MAX_LOAD))
    return min(max(q, _MIN_Q), MAX_Q)


class Edfsa(IdentificationProtocol):
    """Starts with 2**`initial_q` slots, and uses frames of at most 2**`max_q`."""

    def __init__(self, initial_q: Q = 7, max_q: Q = 8) -> None:
        self._initial_q, self._max_q = initial_q, max_q

    def read_tags(self, reader: ProtocolReader, query: QueryFields) -> None:
        expected_count, stall_detector = reader.search.expected, StallDetector()
        q = self._initial_q if expected_count is None else choose_edfsa_q(expected_count)
        while True:
            group_count = 1 << max(q - self._max_q, 0)
            frame = reader.read_frame("Query", (1 << q) // group_count, q=q, **query)
            if not frame.collided and group_count == 1:
                return
            stall_detector.add_frame(frame.single, frame.collided)
            group_size = count_tags(frame.empty, frame.single, frame.collided, "vogt")
            next_q = choose_edfsa_q(group_size * group_count - frame.single)
            # Without the limit, a `max_q` below _MIN_Q would never reach a single group.
            q = next_q if frame.collided else min(next_q, q - 1)
