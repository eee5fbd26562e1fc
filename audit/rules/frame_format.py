"""The rules on one frame's bits: its length, fields and CRC (Gen2 §6.3.1.5, §6.3.2.12)."""

import numpy as np

from ...base.kernel import Record, inline, step
from ...phy.bits import PackedBits, get_bits, get_field
from ...phy.command_fields import CRC_WIDTHS, QUERY_ADJUST, get_command_kind, is_length_valid
from ...phy.command_traits import opens_slot
from ...phy.commands import UPDN_DECREMENT, UPDN_INCREMENT, UPDN_UNCHANGED, CommandKind
from ...phy.crc import compute_crc5, compute_crc16, is_crc_valid
from ...phy.custom_commands import MAX_VALUE_BITS
from ...phy.replies import (
    MIN_EPC_REPLY_LENGTH,
    compute_epc_reply_length,
    get_epc_word_count,
    is_epc_length_valid,
)
from ..accumulator import check_condition, is_noise_tolerated
from ..inputs.frames import PluginMatch
from ..protocol_state import (
    CHALLENGE_KIND,
    CUSTOM_KIND,
    OPTIONAL_KIND,
    UNKNOWN,
    ReplyType,
    RoundState,
    TagState,
    get_optional_reply_type,
    is_plugin_epc_reply,
)
from ..rule_definitions import Fault, Rule
from .field_values import check_command_fields, check_epc_fields, check_error_code

HANDLE_AND_CRC_BITS = 32  # a success reply is these, after a header bit
ERROR_REPLY_BITS = 41
_VALID_UPDN_MASK = 1 << UPDN_INCREMENT | 1 << UPDN_UNCHANGED | 1 << UPDN_DECREMENT


@inline
def get_command_code(bits: PackedBits, length: int) -> int:
    """Return the first 16 of a command's `length` bits, padded with zeros on the right."""
    width = min(length, 16)
    return get_bits(bits, 0, width) << (16 - width)


@inline
def _check_length(accumulator: Record, frame: Record, is_valid: bool) -> bool:
    if not is_valid and is_noise_tolerated(accumulator, frame):
        accumulator.noise_crc_error_count += 1
        return False
    return check_condition(accumulator, frame, Rule.FORMAT, is_valid, Fault.LENGTH, frame.length, 0)


@step
def _check_crc(accumulator: Record, frame: Record, bits: PackedBits, crc_width: int) -> bool:
    payload_length = frame.length - crc_width
    actual_crc = get_bits(bits, payload_length, crc_width)
    if crc_width == 5:
        expected_crc = compute_crc5(bits, payload_length)
    else:
        expected_crc = compute_crc16(bits, payload_length)
    is_valid = actual_crc == expected_crc
    if not is_valid and is_noise_tolerated(accumulator, frame):
        accumulator.noise_crc_error_count += 1
        return False
    return check_condition(
        accumulator, frame, Rule.CRC, is_valid, Fault.CRC, actual_crc, expected_crc
    )


@step
def check_command_bits(accumulator: Record, state: Record, frame: Record, bits: PackedBits) -> int:
    """Check a command's format and CRC. Return its kind, or INVALID if no tag would accept it."""
    length = frame.length
    kind = get_command_kind(bits, length)
    has_valid_length = is_length_valid(kind, bits, length)
    crc_width = CRC_WIDTHS[kind]
    if frame.plugin_match:
        kind, crc_width = CommandKind.PLUGIN.value, np.int64(frame.crc_width)
        has_valid_length = frame.plugin_match == PluginMatch.VALID
    elif kind == CommandKind.INVALID and get_optional_reply_type(frame.command_code):
        is_challenge = get_optional_reply_type(frame.command_code) == ReplyType.NONE
        kind = CHALLENGE_KIND if is_challenge else OPTIONAL_KIND
        has_valid_length, crc_width = length >= 8 + HANDLE_AND_CRC_BITS, 16
    # Chip vendors use Scan's code for custom commands of other lengths.
    elif length >= 4 and (
        kind == CommandKind.INVALID or (kind == CommandKind.SCAN and not has_valid_length)
    ):
        accumulator.custom_command_count += 1
        return CUSTOM_KIND
    if kind == CommandKind.QUERY_ADJUST and has_valid_length:
        updn = get_field(bits, QUERY_ADJUST.updn)
        is_valid = _VALID_UPDN_MASK >> updn & 1 == 1
        check_condition(accumulator, frame, Rule.FORMAT, is_valid, Fault.UPDN, updn, 0)
    else:
        is_valid = _check_length(accumulator, frame, has_valid_length)
    if is_valid and crc_width:
        is_valid = _check_crc(accumulator, frame, bits, int(crc_width)) and check_command_fields(
            accumulator, state, frame, bits, kind
        )
    return kind if is_valid else CommandKind.INVALID.value


@step
def check_reply_bits(accumulator: Record, state: Record, frame: Record, bits: PackedBits) -> bool:
    """Check the format and CRC of one tag's reply to a known command. Return whether both pass."""
    length, is_epc_reply = frame.length, state.command_kind == CommandKind.ACK
    if state.plugin_code and opens_slot(state.command_kind):
        if state.plugin_reply_code == UNKNOWN or state.round_state == RoundState.UNKNOWN:
            return True
        is_epc_reply = is_plugin_epc_reply(state)
        if not is_epc_reply:
            expected_length = min(state.plugin_reply_code, MAX_VALUE_BITS)
            return _check_length(accumulator, frame, length == expected_length)
    elif opens_slot(state.command_kind):
        is_scan_bit = state.round_state != RoundState.INVENTORY and length == 1
        return _check_length(accumulator, frame, length == 16 or is_scan_bit)
    if length < (MIN_EPC_REPLY_LENGTH if is_epc_reply else HANDLE_AND_CRC_BITS):
        return _check_length(accumulator, frame, False)
    if is_epc_reply:
        word_count = get_epc_word_count(bits)  # 0 in a truncated reply
        expected_length = compute_epc_reply_length(word_count)
        # After a Challenge, a response with its own CRC may follow the EPC's CRC (Table 6.17).
        if word_count and length > expected_length + 16 and is_crc_valid(bits, expected_length, 16):
            return check_condition(accumulator, frame, Rule.CRC, True, Fault.CRC, 0, 0)
        if not word_count and state.follows_challenge and not is_crc_valid(bits, length, 16):
            return False  # a truncated reply has no length field that would locate its CRC
        has_valid_length = is_epc_length_valid(bits, length)
    else:
        has_valid_length = _is_access_reply_length_valid(state, length, get_bits(bits, 0, 1))
    if not (
        _check_crc(accumulator, frame, bits, 16)
        and _check_length(accumulator, frame, has_valid_length)
    ):
        return False
    if is_epc_reply:
        check_epc_fields(accumulator, state, frame, bits)
    elif (
        length == ERROR_REPLY_BITS
        and state.reply_type != ReplyType.IN_PROCESS
        and get_bits(bits, 0, 1)
    ):
        check_error_code(accumulator, frame, bits)
    return True


@step
def _is_access_reply_length_valid(state: Record, length: int, header_bit: int) -> bool:
    kind = state.command_kind
    if kind == OPTIONAL_KIND:
        return True
    if kind == CommandKind.REQ_RN:
        return length == HANDLE_AND_CRC_BITS
    is_half_known = state.tag_state == TagState.OPEN and state.half_password_kind != UNKNOWN
    if (
        kind == CommandKind.KILL
        and is_half_known
        and not (header_bit and length == ERROR_REPLY_BITS)
    ):
        # Only the reply to the second half has a header bit (Tables 6.48 and 6.13).
        if state.half_password_kind == 0:
            return length == HANDLE_AND_CRC_BITS
        return length == 1 + HANDLE_AND_CRC_BITS and not header_bit
    if length == HANDLE_AND_CRC_BITS:
        return kind == CommandKind.ACCESS or kind == CommandKind.KILL
    if header_bit:
        return length == ERROR_REPLY_BITS
    data_length = length - 1 - HANDLE_AND_CRC_BITS
    if kind == CommandKind.READ:
        word_count = state.read_word_count  # 0 reads to the end of the bank
        return data_length == 16 * word_count if word_count else data_length % 16 == 0
    return data_length == 0 and kind != CommandKind.ACCESS
