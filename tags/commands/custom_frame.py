"""The frame that a custom command opens: each tag replies in the slot that the handler gave it.

`executor.py` runs the handler between `collect_receivers` and `load_replies`. The replying tags are
stored in a chained hash table keyed by slot, so the cost of a slot is proportional to its replies.
The table reuses the pools of the inventory round that the command ends.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import Record, inline, kernel_with
from ...base.rng import draw_integer_below
from ...phy.custom_commands import EPC_REPLY, MAX_VALUE_BITS, RN16_REPLY
from ...phy.frame_records import is_custom_command
from ..flags import invert_flag
from ..slot_pools import add_active_tag, clear_pools
from ..state import (
    NO_INDEX,
    Pool,
    ReplyType,
    TagArrays,
    TagState,
    can_decode,
    count_addressed_tags,
    get_addressed_tag_index,
    has_timed_out,
    invalidate_query_cache,
    is_busy,
    leave_round,
)

MAX_SLOT = 2**32 - 1
UNCHANGED = -1  # returned instead of a number of tags

_BUCKET_HEAD = Pool.WAITING.value  # by bucket: the first tag index of its chain
_NEXT_IN_BUCKET = Pool.EXPIRED.value  # by tag index
_SLOT_QUOTIENT = Pool.WRAP_DEADLINE.value  # by tag index: its slot // the bucket count
# As `query_cache_key`: no tag has changed since `collect_receivers`, except active ones.
_RECEIVERS_CACHE_KEY = -2


class HandlerStatus(IntEnum):
    """The progress of a reader's next custom command."""

    NOT_RUN = 0
    ACCEPTED = 1
    IGNORED = 2


class ReplyFault(IntEnum):
    """The reasons for which `load_replies` rejects a handler's result. 0 is none."""

    POSITION_OUT_OF_RANGE = 1
    POSITIONS_NOT_INCREASING = 2
    SLOT_OUT_OF_RANGE = 3
    VALUE_OUT_OF_RANGE = 4


@inline
def needs_handler(tags: TagArrays, command: Record) -> bool:
    """Check for a custom command whose handler has not run yet."""
    return is_custom_command(command) and not tags.rounds[command.reader].handler_status


@inline
def _release_active_tags(tags: TagArrays, reader: int, now_ns: int) -> bool:
    """End the custom frame for the active tags of `reader`. Return False if one is busy."""
    round_state, is_complete = tags.rounds[reader], True
    for position in range(round_state.active_count if round_state.custom_slot_count else 0):
        tag = tags.tags[tags.pools[reader, Pool.ACTIVE.value, position]]
        if tag.owner != reader or not can_decode(tag, reader):
            continue
        if is_busy(tag, now_ns):
            is_complete = False
            continue
        if tag.state >= TagState.ACKNOWLEDGED and not has_timed_out(tags, tag, now_ns):
            invert_flag(tag, tag.session, now_ns)
        leave_round(tag)
    return is_complete


@kernel_with(reference_counting=False)
def collect_receivers(
    tags: TagArrays,
    reader: int,
    now_ns: int,
    cached_killed_count: int,
    indices: NDArray[np.int32],
    keys: NDArray[np.uint64],
) -> int:
    """Start an empty frame, and move the tags that receive a command at `now_ns` to ready.

    Write their indices and TID hashes, and return their number. Return UNCHANGED instead if they
    are those of the previous call, at which `cached_killed_count` tags had been killed.
    """
    round_state = tags.rounds[reader]
    is_unchanged = (
        _release_active_tags(tags, reader, now_ns)
        and round_state.query_cache_key == _RECEIVERS_CACHE_KEY
        and tags.settings[0].killed_count == cached_killed_count
    )
    clear_pools(round_state)
    round_state.session, round_state.query_rep_count = NO_INDEX, 1
    round_state.custom_slot_count, round_state.allows_truncation = 1, 0
    if is_unchanged:
        return UNCHANGED
    invalidate_query_cache(tags)
    # On a site with several readers, a Query tests owners that only a full pass resets.
    is_cacheable = tags.settings[0].is_ideal_channel or len(tags.rounds) == 1
    receiver_count, cache_key = 0, _RECEIVERS_CACHE_KEY if is_cacheable else NO_INDEX
    for position in range(count_addressed_tags(tags)):
        index = get_addressed_tag_index(tags, position)
        tag = tags.tags[np.uint64(index)]
        if not can_decode(tag, reader):
            continue
        if is_busy(tag, now_ns):
            cache_key = NO_INDEX
            continue
        if tag.state != TagState.READY or tag.owner != NO_INDEX:  # a store is slow in a large array
            leave_round(tag)
        indices[np.uint64(receiver_count)], keys[np.uint64(receiver_count)] = index, tag.tid_hash
        receiver_count += 1
    round_state.query_cache_key = cache_key
    return receiver_count


@inline
def _get_entry(values: NDArray[np.int64], position: int) -> int:
    """Return entry `position` of `values`, or the only entry."""
    return values[np.uint64(min(position, len(values) - 1))]


@inline
def _find_reply_fault(
    receiver_count: int,
    positions: NDArray[np.int64],
    slots: NDArray[np.int64],
    values: NDArray[np.int64],
    reply_code: int,
) -> int:
    previous_position = -1
    for position in positions:
        if not 0 <= position < receiver_count:
            return ReplyFault.POSITION_OUT_OF_RANGE.value
        if position <= previous_position:
            return ReplyFault.POSITIONS_NOT_INCREASING.value
        previous_position = position
    for slot in slots:
        if not 0 <= slot <= MAX_SLOT:
            return ReplyFault.SLOT_OUT_OF_RANGE.value
    for value in values:
        if not 0 <= value < 1 << reply_code:
            return ReplyFault.VALUE_OUT_OF_RANGE.value
    return 0


@kernel_with(reference_counting=False)
def load_replies(
    tags: TagArrays,
    reader: int,
    indices: NDArray[np.int32],
    positions: NDArray[np.int64],
    slots: NDArray[np.int64],
    values: NDArray[np.int64],
    first_slot: int,
    reply_code: int,
    session: int,
) -> int:
    """Give the tags at `indices[positions]` their slots. Return a ReplyFault, or 0.

    `slots` and `values` have one entry for each position or one for all. Without `values`, a tag
    draws its bits in its slot, but a single bit is 1. After a fault, no tag has changed.
    """
    fault = _find_reply_fault(len(indices), positions, slots, values, reply_code)
    if fault:
        return fault
    round_state, pools = tags.rounds[reader], tags.pools[reader]
    slot_count, bucket_bits = 1, 1
    for slot in slots:
        slot_count = max(slot_count, slot + 1)
    while 1 << bucket_bits < min(slot_count, 2 * len(positions), pools.shape[1] // 2):
        bucket_bits += 1
    round_state.custom_slot_count, round_state.query_rep_count = slot_count, first_slot
    round_state.bucket_bits, round_state.custom_reply_code = bucket_bits, reply_code
    round_state.draws_reply_values = len(values) == 0
    for bucket in range(1 << bucket_bits):
        pools[_BUCKET_HEAD, bucket] = NO_INDEX
    has_link_statistics = reply_code > MAX_VALUE_BITS and not tags.settings[0].is_ideal_channel
    for entry in range(len(positions)):
        index, slot = np.uint64(indices[np.uint64(positions[entry])]), _get_entry(slots, entry)
        tag, bucket = tags.tags[index], np.uint64(slot & (1 << bucket_bits) - 1)
        tag.owner, tag.session = reader, session
        if len(values):
            tag.rn16 = _get_entry(values, entry)
        if has_link_statistics:
            tags.links[index, reader].joined += 1
        pools[_SLOT_QUOTIENT, index] = slot >> bucket_bits
        pools[_NEXT_IN_BUCKET, index] = pools[_BUCKET_HEAD, bucket]
        pools[_BUCKET_HEAD, bucket] = index
    return 0


@inline
def is_identifying_round(round_state: Record) -> bool:
    """Check for an inventory round, or a custom frame whose replies can lead to a read."""
    return round_state.custom_slot_count == 0 or round_state.custom_reply_code > MAX_VALUE_BITS


@inline
def open_custom_slot(tags: TagArrays, reader: int) -> None:
    """Set the reply of each tag whose slot equals the QueryRep count of `reader`."""
    round_state, pools = tags.rounds[reader], tags.pools[reader]
    slot, reply_code = round_state.query_rep_count, round_state.custom_reply_code
    if slot >= round_state.custom_slot_count:
        return
    quotient = slot >> round_state.bucket_bits
    index = int(pools[_BUCKET_HEAD, slot & (1 << round_state.bucket_bits) - 1])
    while index != NO_INDEX:
        tag = tags.tags[index]
        is_in_slot = pools[_SLOT_QUOTIENT, index] == quotient
        if is_in_slot and tag.owner == reader and can_decode(tag, reader):
            tag.reply_type = ReplyType.RN16
            if reply_code < MAX_VALUE_BITS:
                tag.reply_type = ReplyType.SHORT_VALUE
            elif reply_code == EPC_REPLY:
                tag.reply_type = ReplyType.EPC
            elif reply_code == RN16_REPLY:
                tag.state = TagState.REPLY
            if round_state.draws_reply_values:
                value = draw_integer_below(round_state, 1 << min(reply_code, MAX_VALUE_BITS))
                tag.rn16 = 1 if reply_code == 1 else value
            add_active_tag(tags, reader, index)
        index = int(pools[_NEXT_IN_BUCKET, index])
