"""Dynamic framed slotted ALOHA with the Eom-Lee backlog estimate.

Its frame sizes are not powers of two, so it needs the custom command `SizedQuery`.
"""

import math
from typing import Annotated

from annotated_types import Interval
from construct import BitsInteger, Struct

from ..reader_protocols import ProtocolReader
from ..tag_commands import Fields, TagBatch, TagCommand, TagReplies
from ..tag_selection import QUERY_FIELDS, match_query
from .base import IdentificationProtocol, QueryFields, StallDetector

_SIZE_BITS = 24
_MAX_FRAME_SIZE = (1 << _SIZE_BITS) - 1
_CONVERGENCE_THRESHOLD = 1e-3


def _handle_sized_query(fields: Fields, tags: TagBatch) -> TagReplies:
    indices = match_query(fields, tags).nonzero()[0]
    return TagReplies(indices, tags.random.integers(max(fields["size"], 1), size=len(indices)))


SIZED_QUERY = TagCommand(
    "SizedQuery",
    0xE010,
    Struct(*QUERY_FIELDS, "size" / BitsInteger(_SIZE_BITS)),
    _handle_sized_query,
    reply="rn16",
    crc_width=5,
)


def estimate_backlog(frame_size: int, single_count: int, collided_count: int) -> float:
    """Estimate the number of tags in the collided slots of a frame.

    The load and the mean number of tags in a collided slot determine each other, and are iterated
    from two tags per collision.
    """
    tags_per_collision, previous = 2.0, math.inf
    while abs(tags_per_collision - previous) >= _CONVERGENCE_THRESHOLD:
        load = (tags_per_collision * collided_count + single_count) / frame_size
        busy_probability = -math.expm1(-load)
        collision_probability = busy_probability - load * math.exp(-load)
        previous = tags_per_collision
        tags_per_collision = load * busy_probability / collision_probability
    return tags_per_collision * collided_count


class EomLee(IdentificationProtocol):
    """Starts with `initial_size` slots, and then opens one slot for each estimated unread tag."""

    def __init__(
        self, initial_size: Annotated[int, Interval(ge=1, le=_MAX_FRAME_SIZE)] = 128
    ) -> None:
        self._initial_size = initial_size

    def read_tags(self, reader: ProtocolReader, query: QueryFields) -> None:
        backlog, stall_detector = reader.search.expected or self._initial_size, StallDetector()
        while True:
            size = min(max(round(backlog), 1), _MAX_FRAME_SIZE)
            frame = reader.read_frame("SizedQuery", size, size=size, **query)
            if not frame.collided:
                return
            stall_detector.add_frame(frame.single, min(frame.collided, 1))  # the frames grow
            backlog = estimate_backlog(size, frame.single, frame.collided)
