"""Query: the tags that join a round, and the link on which they reply (§6.3.2.12.2.1)."""

import math

from ...base.kernel import Record, inline, step
from ...phy.bits import get_field
from ...phy.command_fields import QUERY
from ...phy.command_traits import get_reply_coding
from ...phy.commands import SEL_CLEAR, SEL_SET
from ...phy.timing import NOMINAL_T1_NS, compute_t1_ns, compute_tpri_ns, get_blf_tolerance
from ..flags import expire_s1, get_flag, invert_flag, is_selected
from ..prefetch import prefetch_addressed_tag
from ..slot_pools import add_waiting_tag, clear_pools
from ..state import (
    NO_INDEX,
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


@inline
def apply_link_settings(tags: TagArrays, command: Record, kind: int) -> None:
    """Set the round's reply coding, rate and timing from a Query or custom command."""
    round_state, is_nominal = tags.rounds[command.reader], command.nominal
    dr_bit, round_state.m, round_state.trext = get_reply_coding(kind, command.bits)
    round_state.is_nominal_link = is_nominal
    round_state.tpri_ns = tpri_ns = compute_tpri_ns(dr_bit, command.trcal_ns)
    round_state.blf_tolerance = 0.0 if is_nominal else get_blf_tolerance(dr_bit, command.trcal_ns)
    round_state.t1_ns = NOMINAL_T1_NS if is_nominal else compute_t1_ns(command.rtcal_ns, tpri_ns)
    # The extra nanosecond covers the rounding of TRcal and T2.
    round_state.t2_limit_ns = math.ceil(tags.settings[0].t2_limit_tpri * tpri_ns) + 1


@step
def handle_query(tags: TagArrays, command: Record) -> None:
    """Fill the round's pools with the tags that match a Query.

    If the Query repeats the previous one and no tag has changed, the matching tags are those still
    in the round, so none is visited. Active tags then handle it in the state machine.
    """
    reader, now_ns, settings = command.reader, command.start_ns, tags.settings[0]
    round_state = tags.rounds[reader]
    sel = get_field(command.bits, QUERY.sel)
    session = get_field(command.bits, QUERY.session)
    target = get_field(command.bits, QUERY.target)
    cache_key = sel << 3 | session << 1 | target
    if cache_key == round_state.query_cache_key and session != 1:  # S1 flags expire under power
        return

    clear_pools(round_state)
    tid_index_key = settings.tid_index_key
    invalidate_query_cache(tags)
    settings.tid_index_key = tid_index_key if sel == SEL_SET else 0
    round_state.query_cache_key, round_state.session = cache_key, session
    round_state.custom_slot_count = 0
    round_state.allows_truncation = sel >= SEL_CLEAR
    for position in range(count_addressed_tags(tags)):
        prefetch_addressed_tag(tags, position)
        index = get_addressed_tag_index(tags, position)
        tag = tags.tags[index]
        if not can_decode(tag, reader) or is_busy(tag, now_ns):
            if tag.owner == reader or tag.state >= TagState.REPLY:
                round_state.query_cache_key = NO_INDEX
            continue
        is_singulated = tag.state >= TagState.ACKNOWLEDGED and not has_timed_out(tags, tag, now_ns)
        if is_singulated and tag.session == session:
            invert_flag(tag, session, now_ns)
        leave_round(tag)
        if session == 1:
            expire_s1(tag, now_ns, settings)
        matches_sel = is_selected(tag, sel)
        if matches_sel and get_flag(tag, session) == target:
            tag.state, tag.owner, tag.session = TagState.ARBITRATE, reader, session
            add_waiting_tag(tags, reader, index)
        if not settings.is_ideal_channel:
            link = tags.links[index, reader]
            link.deselected += not matches_sel
            if matches_sel and tag.state == TagState.READY:
                link.flagged += 1
                link.last_flagged_ms = now_ns // 1_000_000
            link.joined += tag.state != TagState.READY
