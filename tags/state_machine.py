"""The tag state machine (§6.3.2.6, annex B): a command in, the replying tags out.

Tags in the ready and arbitrate states are handled in bulk, by `commands/` and `slot_pools.py`.
Active tags (reply, acknowledged, open and secured) handle each command through `_TRANSITIONS`.
"""

from enum import IntEnum

import numpy as np

from ..base.kernel import Record, inline, step
from ..phy.bits import get_field
from ..phy.command_fields import ACK, QUERY, QUERY_ADJUST, QUERY_REP, get_handle, get_validated_kind
from ..phy.command_traits import (
    compute_next_q,
    has_session_field,
    is_access_command,
    is_block_command,
    opens_round,
)
from ..phy.commands import UPDN_DECREMENT, UPDN_INCREMENT, UPDN_UNCHANGED, CommandKind
from ..phy.frame_records import ReaderAction, is_custom_command
from .commands.access import execute_access_command, parse_word_range
from .commands.custom_frame import HandlerStatus, open_custom_slot
from .commands.query import apply_link_settings, handle_query
from .commands.select import handle_select
from .flags import invert_flag, switch_carrier
from .slot_pools import add_active_tag, add_expired_tag, open_slot, start_frame
from .state import (
    Pool,
    ReplyType,
    TagArrays,
    TagState,
    can_decode,
    has_timed_out,
    is_busy,
    leave_round,
)

_INVALID_KIND = CommandKind.INVALID.value
_CUSTOM_KIND = CommandKind.PLUGIN.value  # tags handle Scan as they do a plug-in


class _TagEvent(IntEnum):
    """A command and its condition, as in the rows of annex B.

    "Valid" means that the command carries the tag's RN16 or, from the open state on, its handle.
    """

    QUERY_SAME_SESSION = 0  # Query, QueryRep or QueryAdjust
    QUERY_OTHER_SESSION = 1
    ACK_VALID = 2
    ACK_INVALID = 3
    REQ_RN_VALID = 4
    REQ_RN_INVALID = 5
    ACCESS_VALID = 6  # any access command except Req_RN
    ACCESS_INVALID = 7
    OTHER_COMMAND = 8


(
    _IGNORE,  # keep the state, and send no reply
    _ARBITRATE,  # go to arbitrate
    _INVERT_FLAG,  # invert the session flag, and go to ready
    _SEND_EPC,  # send PC, EPC and CRC; from reply, go to acknowledged
    _EXECUTE,  # run the command; commands/access.py sets the reply and the next state
) = range(5)

# A Select, a custom command or a Query that starts a different round has already moved the tags
# that it affects out of these states. QueryAdjust and Query then give arbitrating tags a new slot.
# fmt: off
_TRANSITIONS = {
    # Event                         reply       acknowledged  open          secured
    _TagEvent.QUERY_SAME_SESSION:  (_ARBITRATE, _INVERT_FLAG, _INVERT_FLAG, _INVERT_FLAG),
    _TagEvent.QUERY_OTHER_SESSION: (_IGNORE,    _IGNORE,      _IGNORE,      _IGNORE),
    _TagEvent.ACK_VALID:           (_SEND_EPC,  _SEND_EPC,    _SEND_EPC,    _SEND_EPC),
    _TagEvent.ACK_INVALID:         (_ARBITRATE, _ARBITRATE,   _ARBITRATE,   _ARBITRATE),
    _TagEvent.REQ_RN_VALID:        (_ARBITRATE, _EXECUTE,     _EXECUTE,     _EXECUTE),
    _TagEvent.REQ_RN_INVALID:      (_ARBITRATE, _IGNORE,      _IGNORE,      _IGNORE),
    _TagEvent.ACCESS_VALID:        (_ARBITRATE, _ARBITRATE,   _EXECUTE,     _EXECUTE),
    _TagEvent.ACCESS_INVALID:      (_ARBITRATE, _ARBITRATE,   _IGNORE,      _IGNORE),
    _TagEvent.OTHER_COMMAND:       (_ARBITRATE, _ARBITRATE,   _ARBITRATE,   _ARBITRATE),
}
# fmt: on
_TRANSITION_ARRAY = np.array([_TRANSITIONS[event] for event in _TagEvent], np.int8)


@inline
def _decode_command_kind(round_state: Record, command: Record) -> int:
    """Return the CommandKind of `command`, or INVALID if tags must ignore it."""
    if command.action != ReaderAction.SEND:
        return _INVALID_KIND
    if is_custom_command(command):
        is_accepted = round_state.handler_status == HandlerStatus.ACCEPTED
        round_state.handler_status = HandlerStatus.NOT_RUN
        return _CUSTOM_KIND if is_accepted else _INVALID_KIND
    kind = get_validated_kind(command.bits, command.length)
    if (command.trcal_ns > 0) != opens_round(kind):
        return _INVALID_KIND  # a preamble instead of a frame-sync, or the reverse
    if kind == CommandKind.QUERY_ADJUST:
        updn = get_field(command.bits, QUERY_ADJUST.updn)
        is_valid = updn == UPDN_INCREMENT or updn == UPDN_UNCHANGED or updn == UPDN_DECREMENT
        return kind if is_valid else _INVALID_KIND
    if is_block_command(kind):
        _, _, word_count, _ = parse_word_range(command)
        return kind if word_count else _INVALID_KIND
    return kind


@inline
def _get_session(kind: int, command: Record) -> int:
    """Return the session field of a Query, QueryAdjust or QueryRep."""
    if kind == CommandKind.QUERY_REP:
        return get_field(command.bits, QUERY_REP.session)
    if kind == CommandKind.QUERY_ADJUST:
        return get_field(command.bits, QUERY_ADJUST.session)
    return get_field(command.bits, QUERY.session)


@inline
def _classify_event(tag: Record, kind: int, command: Record) -> int:
    """Return the `_TagEvent` that `command` is for the active `tag`."""
    if has_session_field(kind):
        if _get_session(kind, command) == tag.session:
            return _TagEvent.QUERY_SAME_SESSION.value
        return _TagEvent.QUERY_OTHER_SESSION.value
    expected_rn16 = int(np.int64(tag.handle if tag.state >= TagState.OPEN else tag.rn16))
    if kind == CommandKind.ACK:
        is_valid = get_field(command.bits, ACK.rn16) == expected_rn16
        return _TagEvent.ACK_VALID.value if is_valid else _TagEvent.ACK_INVALID.value
    if not is_access_command(kind):
        return _TagEvent.OTHER_COMMAND.value
    is_valid = get_handle(command.bits, command.length) == expected_rn16
    if kind == CommandKind.REQ_RN:
        return _TagEvent.REQ_RN_VALID.value if is_valid else _TagEvent.REQ_RN_INVALID.value
    return _TagEvent.ACCESS_VALID.value if is_valid else _TagEvent.ACCESS_INVALID.value


@inline
def _interrupts_password(tag: Record, kind: int, event: int) -> bool:
    """Return True if the command is not allowed between the halves of an Access or Kill."""
    return tag.pending_password_kind != 0 and not (
        kind == tag.pending_password_kind
        or kind == CommandKind.REQ_RN
        or kind == CommandKind.QUERY
        or event == _TagEvent.ACCESS_INVALID
    )


@inline
def _apply_transition(tags: TagArrays, index: int, kind: int, command: Record) -> None:
    """Apply the cell of `_TRANSITIONS` for `command` and the state of the active tag `index`."""
    tag = tags.tags[index]
    event = _classify_event(tag, kind, command)
    column = tag.state - TagState.REPLY.value
    # Unsigned indices skip numba's check for negative ones.
    transition = _TRANSITION_ARRAY[np.uint64(event), np.uint64(column)]
    if _interrupts_password(tag, kind, event):
        tag.state, tag.pending_password_kind = TagState.ARBITRATE, 0
    elif transition == _ARBITRATE:
        tag.state = TagState.ARBITRATE
    elif transition == _INVERT_FLAG:
        invert_flag(tag, tag.session, command.start_ns)
        leave_round(tag)
    elif transition == _SEND_EPC:
        tag.state, tag.reply_type = max(tag.state, TagState.ACKNOWLEDGED.value), ReplyType.EPC
    elif transition == _EXECUTE:
        execute_access_command(tags, index, kind, command)
    tag.has_cover_code = tag.reply_type == ReplyType.NEW_RN16


@inline
def _dispatch_to_active_tags(tags: TagArrays, kind: int, command: Record) -> None:
    """Apply T2 timeouts and `command` to `Pool.ACTIVE`, and remove the tags that leave it."""
    reader, now_ns = command.reader, command.start_ns
    round_state = tags.rounds[reader]
    active_count, round_state.active_count = round_state.active_count, 0
    for position in range(active_count):
        index = int(tags.pools[reader, Pool.ACTIVE.value, position])
        tag = tags.tags[index]
        if tag.owner != reader or tag.state < TagState.REPLY:
            continue
        tag.reply_type = ReplyType.NONE
        query_rep_count = round_state.query_rep_count
        if has_timed_out(tags, tag, now_ns):
            tag.state = TagState.ARBITRATE
        elif kind != _INVALID_KIND and can_decode(tag, reader) and not is_busy(tag, now_ns):
            _apply_transition(tags, index, kind, command)
            # The QueryRep that moves a tag to arbitrate does not decrement its slot counter.
            query_rep_count += kind == CommandKind.QUERY_REP
        if tag.state >= TagState.REPLY or tag.reply_type != ReplyType.NONE:
            add_active_tag(tags, reader, index)
        elif tag.state == TagState.ARBITRATE and not round_state.custom_slot_count:
            add_expired_tag(tags, reader, index, query_rep_count)


@step
def _dispatch_to_all_tags(tags: TagArrays, kind: int, command: Record) -> int:
    """Run a command that may visit every tag. Return `kind`, or INVALID if tags ignore it."""
    if kind == CommandKind.SELECT:
        return kind if handle_select(tags, command) else _INVALID_KIND
    if kind == CommandKind.QUERY:
        handle_query(tags, command)
        apply_link_settings(tags, command, kind)
    elif kind == _CUSTOM_KIND:  # its handler has already run
        apply_link_settings(tags, command, kind)
    else:
        if command.action == ReaderAction.CARRIER_ON or command.action == ReaderAction.CARRIER_OFF:
            switch_carrier(tags, command)
        return _INVALID_KIND
    return kind


@inline
def handle_command(tags: TagArrays, command: Record) -> None:
    """Apply `command` to the population.

    The tags that reply are then those in the reader's `Pool.ACTIVE` whose `reply_type` is not NONE.
    """
    reader = command.reader
    round_state = tags.rounds[reader]
    kind = _decode_command_kind(round_state, command)
    if opens_round(kind) or kind == CommandKind.SELECT or kind == _INVALID_KIND:
        kind = _dispatch_to_all_tags(tags, kind, command)
    _dispatch_to_active_tags(tags, kind, command)

    if round_state.custom_slot_count:
        round_state.query_rep_count += kind == CommandKind.QUERY_REP
        if kind == _CUSTOM_KIND or kind == CommandKind.QUERY_REP:
            open_custom_slot(tags, reader)
    elif has_session_field(kind) and _get_session(kind, command) == round_state.session:
        if kind == CommandKind.QUERY_REP:
            round_state.query_rep_count += 1
        else:
            start_frame(tags, reader, compute_next_q(kind, command.bits, round_state.q))
        open_slot(tags, reader)
