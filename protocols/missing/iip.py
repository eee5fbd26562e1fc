"""IIP, the iterative ID-free protocol: frames repeat until each tag has had a slot of its own.

A vector before each frame marks the slots of several tags, half of which then skip the frame. A
vector after it silences the tags that were alone.
"""

import math

import numpy as np
from construct import Struct

from ..reader_protocols import ProtocolReader
from ..tag_commands import BitVector, Fields, TagBatch, TagCommand, TagReplies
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

# The load that maximizes the tags checked per slot, load / 2 × (exp(-load) + exp(-load / 2)).
_LOAD = 1.516
_SLOTS_PER_TAG = 1.917
_STATE = {**GROUP_STATE, "reply_slot": np.int16}  # the slot plus 1, or 0 without a reply


class Iip(ListMonitor):
    """Names every missing tag, unless an unlisted tag replies in its slot."""

    def estimate_tag_cost(self) -> AirCost:
        return AirCost(_SLOTS_PER_TAG, 2 * _SLOTS_PER_TAG)

    def check_group(self, reader: ProtocolReader, keys: Keys) -> Mask:
        is_present, indices = np.zeros(len(keys), bool), np.arange(len(keys))
        while len(indices):
            frame_size, seed = math.ceil(len(indices) / _LOAD), draw_seed(reader)
            slots, second_hashes = compute_slots(keys[indices], seed, frame_size)
            is_collided = np.bincount(slots, minlength=frame_size) > 1
            replies = _select_repliers(is_collided, slots, second_hashes)
            is_single = np.bincount(slots[replies], minlength=frame_size) == 1
            is_busy = _run_frame(reader, seed, is_collided, is_single)
            is_present[indices] = is_verified = replies & (is_single & is_busy)[slots]
            indices = indices[~(is_verified | replies & ~is_busy[slots])]
        return is_present


def _select_repliers(is_collided: Mask, slots: Integers, second_hashes: Integers) -> Mask:
    return ~is_collided[slots] | (second_hashes & 1 == 1)


def _run_frame(reader: ProtocolReader, seed: int, is_collided: Mask, is_single: Mask) -> Mask:
    """Run a frame in segments, silence the tags of `is_single` slots, and return the busy slots."""
    frame_size = len(is_collided)
    is_busy = np.zeros(frame_size, bool)
    for offset in range(0, frame_size, MAX_VECTOR_BITS):
        segment = slice(offset, offset + MAX_VECTOR_BITS)
        vector = is_collided[segment]
        frame = reader.observe_frame(
            "PreFrame", len(vector), seed=seed, frame_size=frame_size, offset=offset, vector=vector
        )
        is_busy[segment] = frame.is_busy
        reader.send("PostFrame", vector=is_single[segment] & is_busy[segment])
    return is_busy


def _handle_pre_frame(fields: Fields, tags: TagBatch) -> TagReplies:
    indices, slots, second_hashes = locate_unchecked_tags(fields, tags, len(fields["vector"]))
    replies = _select_repliers(fields["vector"], slots, second_hashes)
    tags.state["reply_slot"][:] = 0
    tags.state["reply_slot"][indices[replies]] = slots[replies] + 1
    return TagReplies(indices[replies], slots[replies])


def _handle_post_frame(fields: Fields, tags: TagBatch) -> None:
    # A tag that missed this frame's PreFrame can hold any slot of an earlier one.
    is_silenced = np.zeros(MAX_VECTOR_BITS + 1, bool)
    is_silenced[1 : len(fields["vector"]) + 1] = fields["vector"]
    indices = np.flatnonzero(tags.state["reply_slot"])
    tags.state["is_unchecked"][indices[is_silenced[tags.state["reply_slot"][indices]]]] = False


PRE_FRAME = TagCommand("PreFrame", 0xE022, SEGMENT_FIELDS, _handle_pre_frame, state=_STATE)
POST_FRAME = TagCommand(
    "PostFrame", 0xE023, Struct("vector" / BitVector), _handle_post_frame, reply=None, state=_STATE
)
