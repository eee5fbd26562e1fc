"""TRP, the trusted reader protocol: one frame, sized to detect a loss above a tolerance."""

import math
from typing import Annotated

from annotated_types import Ge, Interval
from construct import BitsInteger, Struct

from ..reader_protocols import ProtocolReader
from ..tag_commands import Fields, TagBatch, TagCommand, TagReplies
from .groups import (
    GROUP_STATE,
    SEED_BITS,
    Keys,
    Mask,
    compute_slots,
    draw_seed,
    locate_unchecked_tags,
)
from .monitor import AirCost, ListMonitor

_MAX_CONFIDENCE = 0.99  # with a tolerance of 0, a frame then has 100 slots per tag


class Trp(ListMonitor):
    """Names only the missing tags whose slot no present tag shares.

    Args:
        tolerance: The largest number of missing tags that may go undetected.
        confidence: The probability of detecting a larger loss.
    """

    def __init__(
        self,
        tolerance: Annotated[int, Ge(0)] = 10,
        confidence: Annotated[float, Interval(ge=0.5, le=_MAX_CONFIDENCE)] = 0.95,
    ) -> None:
        super().__init__()
        self._tolerance, self._confidence = tolerance, confidence

    def estimate_tag_cost(self) -> AirCost:
        # Each missing tag's slot is empty with probability exp(-load).
        loss_count = min(self._tolerance + 1, max(len(self.entries), 1))
        empty_probability = -math.expm1(math.log1p(-self._confidence) / loss_count)
        return AirCost(-1 / math.log(empty_probability), 0)

    def check_group(self, reader: ProtocolReader, keys: Keys) -> Mask:
        frame_size = math.ceil(len(keys) * self.estimate_tag_cost().slot_count)
        seed = draw_seed(reader)
        frame = reader.observe_frame("HashFrame", frame_size, seed=seed, frame_size=frame_size)
        return frame.is_busy[compute_slots(keys, seed, frame_size)[0]]


def _handle_hash_frame(fields: Fields, tags: TagBatch) -> TagReplies:
    indices, slots, _ = locate_unchecked_tags(fields, tags, fields["frame_size"])
    tags.state["is_unchecked"][:] = False
    return TagReplies(indices, slots)


HASH_FRAME = TagCommand(
    "HashFrame",
    0xE021,
    Struct("seed" / BitsInteger(SEED_BITS), "frame_size" / BitsInteger(24)),
    _handle_hash_frame,
    state=GROUP_STATE,
)
