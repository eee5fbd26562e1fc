"""SFMTI, slot filter-based missing tag identification: every slot on the air has exactly one tag.

The reader broadcasts two bits for each slot of a virtual frame: its number of tags if that is 1 to
3 and a second hash separates them, otherwise 0. Only the counted tags get a slot on the air.
"""

import math
from typing import ClassVar

import numpy as np
from construct import BitsInteger, Struct

from ..reader_protocols import ProtocolReader
from ..tag_commands import Fields, TagBatch, TagCommand, TagReplies
from .groups import (
    GROUP_STATE,
    MAX_VECTOR_BITS,
    SEGMENT_FIELDS,
    Integers,
    Keys,
    Mask,
    compute_slots,
    draw_seed,
    locate_unchecked_tags,
)
from .monitor import AirCost, ListMonitor

# The load that maximizes the tags per virtual slot, exp(-load) × (load + load² / 2 + load³ / 9).
_LOAD = 1.68
_TAGS_PER_VIRTUAL_SLOT = 0.674
_MAX_TAGS_PER_SLOT = 3
_MIN_FRAME_SIZE = 8  # a few more bits cost less than another command
_SEGMENT_SIZE = MAX_VECTOR_BITS // 2  # in unary, 3,430 ± 40 bits


class Sfmti(ListMonitor):
    """Names every missing tag, unless an unlisted tag replies in its slot.

    Attributes:
        is_unary: Send each count as that many ones and a zero, instead of as two bits. The filter
            then has 2.48 bits per tag instead of 2.97.
    """

    is_unary: ClassVar[bool] = False

    def estimate_tag_cost(self) -> AirCost:
        slot_count = 1 / _TAGS_PER_VIRTUAL_SLOT
        return AirCost(1, slot_count + 1 if self.is_unary else 2 * slot_count)

    def check_group(self, reader: ProtocolReader, keys: Keys) -> Mask:
        is_present, indices = np.zeros(len(keys), bool), np.arange(len(keys))
        while len(indices):
            frame_size = max(math.ceil(len(indices) / _LOAD), _MIN_FRAME_SIZE)
            seed = draw_seed(reader)
            slots, second_hashes = compute_slots(keys[indices], seed, frame_size)
            tag_counts = _build_filter(slots, second_hashes, frame_size)
            has_slot, air_slots = _assign_air_slots(tag_counts, slots, second_hashes)
            is_busy = _run_frame(reader, seed, tag_counts, self.is_unary)
            is_present[indices[has_slot]] = is_busy[air_slots]
            indices = indices[~has_slot]
        return is_present


def _build_filter(slots: Integers, second_hashes: Integers, frame_size: int) -> Integers:
    """Return the number of tags in each virtual slot, or 0 if they cannot be separated."""
    tag_counts = np.bincount(slots, minlength=frame_size)
    tag_counts[tag_counts > _MAX_TAGS_PER_SLOT] = 0
    used_bits = np.zeros(frame_size, np.int64)
    np.bitwise_or.at(used_bits, slots, 1 << second_hashes % np.maximum(tag_counts[slots], 1))
    return np.where(used_bits == (1 << tag_counts) - 1, tag_counts, 0)


def _assign_air_slots(
    tag_counts: Integers, slots: Integers, second_hashes: Integers
) -> tuple[Mask, Integers]:
    """Return which tags the filter `tag_counts` gives a slot on the air, and those slots."""
    has_slot = tag_counts[slots] > 0
    slots, first_air_slots = slots[has_slot], tag_counts.cumsum() - tag_counts
    return has_slot, first_air_slots[slots] + second_hashes[has_slot] % tag_counts[slots]


def _encode_filter(tag_counts: Integers, is_unary: bool) -> Mask:
    if not is_unary:
        return np.stack([tag_counts >> 1, tag_counts & 1], axis=1).ravel() > 0
    vector = np.ones(len(tag_counts) + tag_counts.sum(), bool)
    vector[(tag_counts + 1).cumsum() - 1] = False
    return vector


def _decode_filter(vector: Mask, is_unary: bool) -> Integers:
    if is_unary:
        return np.diff(np.flatnonzero(~vector), prepend=-1) - 1
    low_bits = vector[1::2].astype(np.int64)
    return 2 * vector[::2][: len(low_bits)] + low_bits


def _run_frame(reader: ProtocolReader, seed: int, tag_counts: Integers, is_unary: bool) -> Mask:
    """Broadcast the filter in segments, and return which slots on the air were busy."""
    is_busy = [np.zeros(0, bool)]
    fields = {"is_unary": is_unary, "seed": seed, "frame_size": len(tag_counts)}
    for offset in range(0, len(tag_counts), _SEGMENT_SIZE):
        segment = tag_counts[offset : offset + _SEGMENT_SIZE]
        if slot_count := int(segment.sum()):
            vector = _encode_filter(segment, is_unary)
            frame = reader.observe_frame(
                "SlotFilter", slot_count, offset=offset, vector=vector, **fields
            )
            is_busy.append(frame.is_busy)
    return np.concatenate(is_busy)


def _handle_slot_filter(fields: Fields, tags: TagBatch) -> TagReplies:
    tag_counts = _decode_filter(fields["vector"], fields["is_unary"])
    indices, slots, second_hashes = locate_unchecked_tags(fields, tags, len(tag_counts))
    has_slot, air_slots = _assign_air_slots(tag_counts, slots, second_hashes)
    tags.state["is_unchecked"][indices[has_slot]] = False
    return TagReplies(indices[has_slot], air_slots)


SLOT_FILTER = TagCommand(
    "SlotFilter",
    0xE024,
    Struct("is_unary" / BitsInteger(1), *SEGMENT_FIELDS.subcons),
    _handle_slot_filter,
    state=GROUP_STATE,
)
