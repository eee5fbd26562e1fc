"""The rules on the order of frames, checked by tracking the tags' states (Gen2 §6.3.2.6)."""

import math

from ...base.kernel import Record, inline, step
from ...phy.bits import PackedBits, get_bits, get_field
from ...phy.command_fields import ACK, QUERY, QUERY_ADJUST, QUERY_REP, READ, get_handle
from ...phy.command_traits import (
    continues_round,
    has_delayed_reply,
    has_immediate_reply,
    is_cover_coded,
    opens_round,
    opens_slot,
)
from ...phy.commands import CommandKind
from ...phy.custom_commands import MAX_VALUE_BITS, NO_REPLY, is_plugin_code
from ...phy.trace_buffer import TraceEvent
from ..accumulator import check_condition
from ..protocol_state import (
    CHALLENGE_KIND,
    CUSTOM_KIND,
    MIN_RELIABLE_REPLY_SNR_DB,
    OPTIONAL_KIND,
    UNKNOWN,
    CarrierState,
    ReplyStatus,
    ReplyType,
    RoundState,
    TagState,
    addresses_single_tag,
    end_round,
    get_optional_reply_type,
    is_plugin_epc_reply,
    is_select_kind,
)
from ..rule_definitions import Fault, Rule
from .frame_format import HANDLE_AND_CRC_BITS

_FULL_WORD_MASK = 0xFFFF
# After this T2 from the captured reply, a faster tag of the same slot may have timed out.
_LATE_ACK_THRESHOLD_TPRI = 15
# An ACK that differs from the RN16 in at most this many bits addresses the same tag.
_MAX_RN16_BIT_ERRORS = 2
_BLOCK_PERMALOCK_CODE = 0xC9
_READ_LOCK_BIT_OFFSET = 16  # BlockPermalock's Read/Lock field


@inline
def _check_sequence(accumulator: Record, frame: Record, is_valid: bool, fault: Fault) -> bool:
    return check_condition(accumulator, frame, Rule.SEQUENCE, is_valid, fault, 0, 0)


@inline
def _sends_half_password(kind: int) -> bool:
    return kind == CommandKind.ACCESS or kind == CommandKind.KILL


@step
def infer_hidden_collision(
    accumulator: Record, state: Record, ack: Record, bits: PackedBits, next_event: int
) -> None:
    """Reclassify the last RN16 as a collision if `ack` may address a tag that was not captured.

    A reply to the ACK, as `next_event`, proves that it does. A missing reply disproves it only if
    that tag had not timed out.
    """
    if next_event == TraceEvent.REPLY:
        state.expected_reply_duration_ns = math.nan  # the truncated reply was a slower tag's
    mismatch_mask = get_field(bits, ACK.rn16) ^ state.tag_rn16
    has_single_rn16 = state.tag_state == TagState.REPLY and state.reply_status == ReplyStatus.SINGLE
    if not (has_single_rn16 and mismatch_mask != 0):
        return
    is_late = ack.start_ns - state.reply_end_ns > _LATE_ACK_THRESHOLD_TPRI * state.tpri_ns
    is_late |= accumulator.rule_statistics[Rule.T2.value].violation_count > 0
    for _ in range(_MAX_RN16_BIT_ERRORS):
        mismatch_mask &= mismatch_mask - 1  # clears the lowest set bit
    may_have_reply = next_event == TraceEvent.REPLY or next_event == UNKNOWN
    is_weak = state.reply_snr_db < MIN_RELIABLE_REPLY_SNR_DB
    if may_have_reply or is_weak or (is_late and mismatch_mask != 0):
        state.reply_status, state.rn16_mask = ReplyStatus.COLLIDED.value, 0


@step
def check_command_sequence(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, kind: int
) -> None:
    """Check that the command `frame` is valid in `state`, and update `state`."""
    if state.carrier_state == CarrierState.OFF:
        _check_sequence(accumulator, frame, False, Fault.NO_CARRIER)
    if state.reply_status == ReplyStatus.NONE and state.reply_type > ReplyType.NONE:
        _handle_missing_reply(accumulator, state)

    if opens_round(kind):
        is_query = kind == CommandKind.QUERY
        state.round_state = RoundState.INVENTORY.value if is_query else RoundState.SCAN.value
        state.session = get_field(bits, QUERY.session)
        state.tag_state = TagState.NONE.value
        state.plugin_code = frame.command_code if kind == CommandKind.PLUGIN else 0
        state.plugin_reply_code = frame.reply_code
        if frame.reply_code > MAX_VALUE_BITS:
            state.round_state = RoundState.PLUGIN_INVENTORY.value
    elif continues_round(kind):
        _check_slot_command(accumulator, state, frame, bits, kind)
    elif kind == CommandKind.NAK:
        state.tag_state = TagState.NONE.value
    elif is_select_kind(kind):
        end_round(state, RoundState.NONE)
        state.follows_challenge |= kind == CHALLENGE_KIND
    elif addresses_single_tag(kind):
        if state.tag_state != TagState.UNKNOWN and not _check_addressed_command(
            accumulator, state, frame, bits, kind
        ):
            state.tag_state = TagState.UNKNOWN.value  # so that one fault is reported once
    elif kind == CUSTOM_KIND and frame.command_code >> 14 == 0b11 and not frame.trcal_ns > 0:
        state.tag_state = TagState.UNKNOWN.value  # the code is in the range of access commands
    else:
        end_round(state, RoundState.UNKNOWN)
        if is_plugin_code(frame.command_code):  # unregistered or corrupted
            state.plugin_code, state.plugin_reply_code = frame.command_code, UNKNOWN
    if kind == CommandKind.READ:
        width = READ.words[1]
        state.read_word_count = get_bits(bits, frame.length - HANDLE_AND_CRC_BITS - width, width)
    state.reply_type = _get_reply_type(state, frame, bits, kind)


@inline
def _handle_missing_reply(accumulator: Record, state: Record) -> None:
    if not accumulator.has_all_replies and state.tag_state != TagState.OPEN:
        state.tag_state = TagState.UNKNOWN.value
    if _sends_half_password(state.command_kind):
        state.half_password_kind = UNKNOWN


@step
def _check_slot_command(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, kind: int
) -> None:
    """Check that a QueryRep or QueryAdjust belongs to the current round."""
    is_valid = True
    if state.round_state == RoundState.INVENTORY:
        field = QUERY_REP.session if kind == CommandKind.QUERY_REP else QUERY_ADJUST.session
        session = get_field(bits, field)
        is_valid = session == state.session
        check_condition(
            accumulator, frame, Rule.SEQUENCE, is_valid, Fault.SESSION, session, state.session
        )
    elif state.round_state == RoundState.NONE:
        is_valid = _check_sequence(accumulator, frame, False, Fault.NO_ROUND)
    state.tag_state = TagState.NONE.value if is_valid else TagState.UNKNOWN.value


@step
def _check_addressed_command(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, kind: int
) -> bool:
    """Check an ACK or access command against the tag's known state. Return whether it is valid."""
    is_between_halves = state.tag_state == TagState.OPEN and state.half_password_kind > 0
    if is_between_halves and kind != CommandKind.REQ_RN and kind != state.half_password_kind:
        is_valid, fault = False, Fault.HALF_PASSWORD
    elif kind == CommandKind.ACK:
        is_valid, fault = state.tag_state != TagState.NONE, Fault.NO_RN16
    elif kind == CommandKind.REQ_RN:
        is_valid, fault = state.tag_state >= TagState.ACKNOWLEDGED, Fault.NOT_ACKNOWLEDGED
    elif state.tag_state != TagState.OPEN:
        is_valid, fault = False, Fault.NO_HANDLE
    else:
        is_valid = state.command_kind == CommandKind.REQ_RN or not is_cover_coded(kind)
        fault = Fault.NO_COVER_CODE
    if not _check_sequence(accumulator, frame, is_valid, fault):
        return False

    rn16 = get_field(bits, ACK.rn16) if kind == CommandKind.ACK else get_handle(bits, frame.length)
    if not _check_rn16(accumulator, state, frame, rn16):
        return False
    if state.tag_state == TagState.REPLY:
        state.tag_rn16, state.rn16_mask = rn16, _FULL_WORD_MASK
    return True


@step
def _check_rn16(accumulator: Record, state: Record, frame: Record, rn16: int) -> bool:
    """Check `rn16` against the known bits of the tag's RN16 or handle. Return the result."""
    if state.rn16_mask == 0:
        return True
    expected_rn16 = state.tag_rn16 & state.rn16_mask | rn16 & ~state.rn16_mask
    if state.tag_state == TagState.OPEN:
        rule, fault = Rule.HANDLE, Fault.HANDLE
    else:
        rule, fault = Rule.RN16, Fault.RN16
    is_match = rn16 == expected_rn16
    return check_condition(accumulator, frame, rule, is_match, fault, rn16, expected_rn16)


@step
def _get_reply_type(state: Record, frame: Record, bits: PackedBits, kind: int) -> int:
    """Return the ReplyType that the command `frame` requests."""
    if kind == CommandKind.KILL:  # only the second half has a delayed reply
        is_second_half = state.tag_state == TagState.OPEN and state.half_password_kind == kind
        return ReplyType.DELAYED.value if is_second_half else ReplyType.IMMEDIATE.value
    if kind == CommandKind.PLUGIN and frame.reply_code == NO_REPLY:
        return ReplyType.NONE.value
    if has_immediate_reply(kind):
        return ReplyType.IMMEDIATE.value
    if has_delayed_reply(kind):
        return ReplyType.DELAYED.value
    if kind == OPTIONAL_KIND:
        is_block_permalock = frame.command_code >> 8 == _BLOCK_PERMALOCK_CODE
        if is_block_permalock and get_bits(bits, _READ_LOCK_BIT_OFFSET, 1) == 1:
            return ReplyType.DELAYED.value
        return get_optional_reply_type(frame.command_code)
    if kind == CommandKind.INVALID or kind == CUSTOM_KIND:
        return ReplyType.UNKNOWN.value
    return ReplyType.NONE.value


@step
def check_reply_sequence(
    accumulator: Record,
    state: Record,
    frame: Record,
    bits: PackedBits,
    collision_mask: PackedBits,
    is_valid: bool,
) -> None:
    """Update `state` for the reply `frame` to a known command, and check the reply's handle.

    `is_valid` means that the reply has no collision, and has a valid format and CRC.
    """
    kind = state.command_kind
    if opens_slot(kind):
        is_final = state.round_state == RoundState.SCAN or is_plugin_epc_reply(state)
        state.tag_state = TagState.NONE.value if is_final else TagState.REPLY.value
        state.rn16_mask = 0
        if frame.length == 16:
            state.tag_rn16, state.rn16_mask = get_bits(bits, 0, 16), _FULL_WORD_MASK
            if frame.collision_offset >= 0:
                state.rn16_mask &= ~get_bits(collision_mask, 8 * frame.collision_offset, 16)
    elif kind == CommandKind.ACK:
        if state.tag_state == TagState.REPLY:
            state.tag_state = TagState.ACKNOWLEDGED.value
    elif state.tag_state == TagState.ACKNOWLEDGED:
        state.tag_state, state.half_password_kind = TagState.OPEN.value, 0
        state.tag_rn16 = get_bits(bits, 0, 16) if is_valid else 0
        state.rn16_mask = _FULL_WORD_MASK if is_valid else 0
    elif state.tag_state == TagState.OPEN and kind != CommandKind.REQ_RN:
        if is_valid:
            _check_rn16(accumulator, state, frame, get_handle(bits, frame.length))
        if _sends_half_password(kind):
            if not is_valid or state.half_password_kind == UNKNOWN:
                state.half_password_kind = UNKNOWN
            else:
                is_first_half = (
                    state.half_password_kind == 0 and frame.length == HANDLE_AND_CRC_BITS
                )
                state.half_password_kind = kind if is_first_half else 0
