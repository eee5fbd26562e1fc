"""Select the tags that reply in each slot of a round, at a cost proportional to their number.

No tag stores a slot counter. Tags whose slot is later in the frame are in `Pool.WAITING`, and each
slot draws Binomial(waiting tags, 1 / remaining slots) of them, which has the same distribution.
"""

import math

from ..base.kernel import Record, inline, step
from ..base.rng import draw_fraction, draw_integer_below
from ..phy.commands import Bank
from .journal import save_pool_entry, save_tag
from .prefetch import prefetch_tag
from .state import Pool, ReplyType, TagArrays, TagState, can_decode

# A 15-bit slot counter at 0 wraps at the next QueryRep, and is 0 again after this many.
WRAP_QUERY_REP_COUNT = 0x8000
_QUERY_REP_COUNT_MASK = 2**30 - 1
_MAX_CACHED_TAGS = 4096  # a larger pool exceeds the CPU cache, and is prefetched
_PREFETCH_DISTANCE = 8
_MAX_BINOMIAL_MEAN = 16  # a larger draw is a sum of smaller ones, so that P(0) cannot underflow


@inline
def _draw_reply_count(round_state: Record, tag_count: int, slot_count: int) -> int:
    """Draw from Binomial(`tag_count`, 1 / `slot_count`) by inverting its distribution function."""
    if slot_count == 1:
        return tag_count
    log_miss_probability = math.log1p(-1.0 / slot_count)
    reply_count = 0
    while tag_count > 0:
        batch_size = min(tag_count, _MAX_BINOMIAL_MEAN * slot_count)
        tag_count -= batch_size
        probability = math.exp(batch_size * log_miss_probability)
        remainder = draw_fraction(round_state) - probability
        hit_count = 0
        while remainder > 0 and hit_count < batch_size:
            probability *= (batch_size - hit_count) / ((hit_count + 1) * (slot_count - 1))
            remainder -= probability
            hit_count += 1
        reply_count += hit_count
    return reply_count


@inline
def clear_pools(round_state: Record) -> None:
    """Empty `Pool.WAITING` and `Pool.EXPIRED`."""
    round_state.waiting_count = round_state.shuffled_count = 0
    round_state.expired_start = round_state.expired_end = 0


@inline
def add_waiting_tag(tags: TagArrays, reader: int, index: int) -> None:
    """Add tag `index` to the tags that get a slot in the next frame of `reader`."""
    round_state = tags.rounds[reader]
    tags.pools[reader, Pool.WAITING.value, round_state.waiting_count] = index
    round_state.waiting_count += 1
    round_state.shuffled_count = 0


@inline
def add_active_tag(tags: TagArrays, reader: int, index: int) -> None:
    """Add tag `index` to the tags that handle each command of `reader` individually."""
    round_state = tags.rounds[reader]
    tags.pools[reader, Pool.ACTIVE.value, round_state.active_count] = index
    round_state.active_count += 1


@step
def _compact_expired_pool(tags: TagArrays, reader: int) -> None:
    round_state, pools = tags.rounds[reader], tags.pools[reader]
    round_state.expired_end -= round_state.expired_start
    for position in range(round_state.expired_end):
        for pool in (Pool.EXPIRED.value, Pool.WRAP_DEADLINE.value):
            pools[pool, position] = pools[pool, position + round_state.expired_start]
    round_state.expired_start = 0


@inline
def add_expired_tag(tags: TagArrays, reader: int, index: int, query_rep_count: int) -> None:
    """Queue tag `index`, whose slot counter is 0 at `query_rep_count`, until that counter wraps."""
    round_state = tags.rounds[reader]
    if round_state.expired_end == tags.pools.shape[2]:
        _compact_expired_pool(tags, reader)
    wrap_deadline = query_rep_count + WRAP_QUERY_REP_COUNT & _QUERY_REP_COUNT_MASK
    tags.pools[reader, Pool.EXPIRED.value, round_state.expired_end] = index
    tags.pools[reader, Pool.WRAP_DEADLINE.value, round_state.expired_end] = wrap_deadline
    round_state.expired_end += 1


@inline
def start_frame(tags: TagArrays, reader: int, q: int) -> None:
    """Start a frame of 2**`q` slots, in which every arbitrating tag gets a new slot."""
    round_state = tags.rounds[reader]
    for position in range(round_state.expired_start, round_state.expired_end):
        add_waiting_tag(tags, reader, int(tags.pools[reader, Pool.EXPIRED.value, position]))
    round_state.expired_start = round_state.expired_end = round_state.query_rep_count = 0
    round_state.q = q
    round_state.remaining_slot_count = 1 << q


@inline
def _has_wrapped_tag(tags: TagArrays, reader: int) -> bool:
    """Return True if the slot counter of the oldest expired tag has wrapped to 0."""
    round_state = tags.rounds[reader]
    query_rep_count, expired_start = round_state.query_rep_count, round_state.expired_start
    if query_rep_count < WRAP_QUERY_REP_COUNT or expired_start == round_state.expired_end:
        return False
    wrap_deadline = int(tags.pools[reader, Pool.WRAP_DEADLINE.value, expired_start])
    return query_rep_count - wrap_deadline & _QUERY_REP_COUNT_MASK < WRAP_QUERY_REP_COUNT


@inline
def _pop_random_waiting_tag(tags: TagArrays, reader: int) -> int:
    """Remove a random tag from `Pool.WAITING`, and return its index.

    This is a Fisher-Yates shuffle from the end of the pool. In a large pool it runs
    `_PREFETCH_DISTANCE` entries ahead, so that those tags can be prefetched.
    """
    round_state, pool = tags.rounds[reader], tags.pools[reader, Pool.WAITING.value]
    lookahead = _PREFETCH_DISTANCE if round_state.waiting_count > _MAX_CACHED_TAGS else 0
    while round_state.shuffled_count <= lookahead:
        last_position = round_state.waiting_count - round_state.shuffled_count - 1
        position = draw_integer_below(round_state, last_position + 1)
        if tags.settings[0].is_journaling:
            save_pool_entry(tags, reader, Pool.WAITING.value, position)
            save_pool_entry(tags, reader, Pool.WAITING.value, last_position)
        pool[position], pool[last_position] = pool[last_position], pool[position]
        round_state.shuffled_count += 1
        if lookahead:
            prefetch_tag(tags, int(pool[last_position]), Bank.EPC.value)
    round_state.shuffled_count -= 1
    round_state.waiting_count -= 1
    return int(pool[round_state.waiting_count])


@inline
def open_slot(tags: TagArrays, reader: int) -> None:
    """Move the tags whose slot counter reaches 0 to the reply state, each with a new RN16."""
    round_state = tags.rounds[reader]
    waiting_count, slot_count = round_state.waiting_count, round_state.remaining_slot_count
    reply_count = _draw_reply_count(round_state, waiting_count, slot_count) if waiting_count else 0
    round_state.remaining_slot_count -= 1
    while reply_count > 0 or _has_wrapped_tag(tags, reader):
        if reply_count > 0:
            reply_count -= 1
            index = _pop_random_waiting_tag(tags, reader)
        else:
            index = int(tags.pools[reader, Pool.EXPIRED.value, round_state.expired_start])
            round_state.expired_start += 1
        tag = tags.tags[index]
        if tag.owner != reader:
            continue  # the tag lost power, was removed, or joined another reader's round
        if can_decode(tag, reader):
            if tags.settings[0].is_journaling:
                save_tag(tags, reader, index)
            tag.state, tag.reply_type = TagState.REPLY, ReplyType.RN16
            tag.rn16 = draw_integer_below(round_state, 0x10000)
            add_active_tag(tags, reader, index)
        else:
            add_expired_tag(tags, reader, index, round_state.query_rep_count)
