"""The reference Q policy, which knows how many tags are unread and in which pool they are.

It is outside `reader/`, which receives only the resulting Q.
"""

from ...base.kernel import Record, inline, step
from ...estimators.frame_size import compute_q
from ...reader.q_policy.cost_model import TagCountDistribution, choose_min_cost_q
from ...tags.flags import get_flag, is_selected
from ...tags.state import Pool, TagArrays, TagState, can_decode


@step
def choose_oracle_q(state: Record, tags: TagArrays) -> int:
    """Return a Q or KEEP_Q for the MAC `state`, before its first slot or after any slot."""
    reader = state.command.reader
    if state.q < 0:
        return compute_q(_count_addressed_tags(state, tags) / state.costs.best_load)
    round_state = tags.rounds[reader]
    waiting_count = _count_responsive_tags(
        tags, reader, Pool.WAITING.value, 0, round_state.waiting_count
    )
    unread_count = waiting_count + _count_responsive_tags(
        tags, reader, Pool.EXPIRED.value, round_state.expired_start, round_state.expired_end
    )
    for offset in range(round_state.active_count):
        tag = tags.tags[tags.pools[reader, Pool.ACTIVE.value, offset]]
        unread_count += tag.state == TagState.REPLY
    return choose_min_cost_q(
        state,
        _create_exact_distribution(waiting_count),
        _create_exact_distribution(unread_count),
        float(2**31),
    )


@inline
def _create_exact_distribution(tag_count: int) -> TagCountDistribution:
    """Return the distribution with mean `tag_count` and zero variance."""
    return TagCountDistribution(float(tag_count), -1 / tag_count if tag_count else 0.0)


@inline
def _count_addressed_tags(state: Record, tags: TagArrays) -> int:
    """Count the tags that match the Query that the MAC is about to send."""
    tag_count = 0
    for index in range(tags.settings[0].allocated_count):
        tag = tags.tags[index]
        if is_selected(tag, state.sel) and can_decode(tag, state.command.reader):
            tag_count += get_flag(tag, state.session) == state.target
    return tag_count


@step
def _count_responsive_tags(tags: TagArrays, reader: int, pool: int, start: int, end: int) -> int:
    """Count the tags in `pool[start:end]` that can still reply. On an ideal channel, all can."""
    if tags.settings[0].is_ideal_channel:
        return end - start
    tag_count = 0
    for offset in range(start, end):
        tag = tags.tags[tags.pools[reader, pool, offset]]
        tag_count += tag.owner == reader and can_decode(tag, reader)
    return tag_count
