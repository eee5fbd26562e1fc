"""The zero-one estimator (ZOE) of Zheng and Li. It needs the custom command `ZeroOne`.

Each frame has one slot, in which every tag replies with probability 2**-threshold.
"""

import math

import numpy as np
from construct import BitsInteger, Struct

from ..tag_commands import Fields, TagBatch, TagCommand, TagReplies
from .base import (
    COUNTING_FIELDS,
    CountingProtocol,
    FrameRequest,
    Measurement,
    draw_seeds,
    find_repliers,
    hash_tags,
)

_MAX_THRESHOLD = 31
_SLOTS_PER_SEARCH_STEP = 32
_BEST_EMPTY_FRACTION = math.exp(-1)
_MAX_DEVIATION = 0.5  # of a slot's 0 or 1
_MIN_LOAD, _MAX_LOAD = 0.25, 4.0  # bound the slot count if the search was misled


def _handle_zero_one(fields: Fields, tags: TagBatch) -> TagReplies:
    max_hash = np.uint64((1 << 64 - fields["threshold"]) - 1)
    return TagReplies(find_repliers(fields, tags, hash_tags(fields, tags) <= max_hash))


ZERO_ONE = TagCommand(
    "ZeroOne",
    0xE014,
    Struct(*COUNTING_FIELDS, "threshold" / BitsInteger(5)),
    _handle_zero_one,
    reply=1,
)


def _count_empty_slots(
    random: np.random.Generator, threshold: int, slot_count: int
) -> Measurement[int]:
    is_busy = yield [
        FrameRequest("ZeroOne", 1, {"seed": seed, "threshold": threshold})
        for seed in draw_seeds(random, slot_count)
    ]
    return slot_count - int(is_busy.sum())


def _search_threshold(random: np.random.Generator) -> Measurement[int]:
    """Bisect for the threshold at which about one tag replies per slot."""
    low, high, distances = 1, _MAX_THRESHOLD, {}
    while low <= high:
        middle = (low + high) // 2
        empty_count = yield from _count_empty_slots(random, middle, _SLOTS_PER_SEARCH_STEP)
        excess = empty_count / _SLOTS_PER_SEARCH_STEP - _BEST_EMPTY_FRACTION
        distances[middle] = abs(excess)
        low, high = (low, middle - 1) if excess > 0 else (middle + 1, high)
    return min(distances, key=lambda threshold: (distances[threshold], threshold))


class Zoe(CountingProtocol):
    """Searches for a threshold, and then observes as many slots as its load requires."""

    def compute_slot_count(self, load: float) -> int:
        """Return the slots that the guarantee needs at a mean of `load` replies per slot."""
        tolerance = math.exp(-load) * -math.expm1(-self.epsilon * load)
        return math.ceil((self.z_score * _MAX_DEVIATION / tolerance) ** 2)

    def estimate_count(self, random: np.random.Generator) -> Measurement[float]:
        threshold = yield from _search_threshold(random)
        load, empty_count, slot_count = 1.0, 0, 0
        # The first batch suits the best load, and the second adds what the measured load needs.
        for _ in range(2):
            required_count = self.compute_slot_count(min(max(load, _MIN_LOAD), _MAX_LOAD))
            if load and (missing_count := required_count - slot_count) > 0:
                empty_count += yield from _count_empty_slots(random, threshold, missing_count)
                slot_count = required_count
                load = math.log(slot_count / max(empty_count, 0.5))
        return load / -math.log1p(-(2.0**-threshold))
