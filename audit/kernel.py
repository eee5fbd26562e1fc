"""The compiled pass over a batch of frames, which applies every rule to each frame in order."""

import math
from typing import Any

from numpy.typing import NDArray

from ..base.kernel import Record, inline, kernel_with, step
from ..phy.bits import PackedBits, get_bits
from ..phy.command_traits import opens_round, opens_slot
from ..phy.commands import SEL_CLEAR, CommandKind
from ..phy.custom_commands import CODE_BITS, is_plugin_code
from ..phy.trace_buffer import TraceEvent
from .accumulator import MAX_FINDINGS_PER_FRAME, AirTimeCategory, check_condition
from .air_time import (
    account_command_time,
    account_reply_time,
    predict_interval_end_ns,
    start_air_time_interval,
)
from .protocol_state import (
    UNKNOWN,
    CarrierState,
    ReplyStatus,
    ReplyType,
    RoundState,
    TagState,
    discard_select_history,
    end_round,
)
from .rule_definitions import Fault, Rule
from .rules.frame_format import check_command_bits, check_reply_bits, get_command_code
from .rules.link_timing import (
    check_command_timing,
    check_cw_hold,
    check_off_time,
    check_reply_timing,
)
from .rules.pie_symbols import check_symbols, update_link_settings
from .rules.sequence import check_command_sequence, check_reply_sequence, infer_hidden_collision

_DONE_BIT_OFFSET = 7  # in an in-process reply, after its Barker code


@kernel_with(reference_counting=False)
def check_rows(
    accumulators: NDArray[Any],
    states: NDArray[Any],
    rows: NDArray[Any],
    bits: PackedBits,
    collision_mask: PackedBits,
    start_index: int,
) -> int:
    """Check `rows` from `start_index` until they end, or Python must run first.

    Return the index of the first unchecked row. Empty `rows` close the last air-time intervals.
    """
    accumulator = accumulators[0]
    if len(rows) == 0:
        for reader_index in range(len(states)):
            end_ns = predict_interval_end_ns(states[reader_index])
            start_air_time_interval(accumulator, states[reader_index], AirTimeCategory.IDLE, end_ns)
    for row_index in range(start_index, len(rows)):
        if accumulator.finding_count + MAX_FINDINGS_PER_FRAME > len(accumulator.findings):
            return row_index
        frame = rows[row_index]
        if not accumulator.has_plugin_formats and _may_be_plugin_command(frame, bits):
            accumulator.needs_plugin_formats = True
            return row_index
        state: Record = states[frame.reader]
        frame.violation_mask, frame.command_code = 0, UNKNOWN
        accumulator.row_index = row_index
        accumulator.reader_mask |= 1 << frame.reader
        accumulator.damaged_frame_count += frame.is_damaged
        accumulator.filtered_frame_count += frame.is_filtered
        if frame.event == TraceEvent.COMMAND:
            next_event = rows[row_index + 1].event if row_index + 1 < len(rows) else UNKNOWN
            _process_command(accumulator, state, frame, bits[frame.bits_offset :], next_event)
        elif frame.event == TraceEvent.REPLY:
            _process_reply(accumulator, state, frame, bits[frame.bits_offset :], collision_mask)
        elif frame.event == TraceEvent.CARRIER_ON:
            _process_carrier_on(accumulator, state, frame)
        elif frame.event == TraceEvent.CARRIER_OFF and state.carrier_state != CarrierState.OFF:
            _process_carrier_off(accumulator, state, frame)
        if frame.follows_sample_loss:
            _process_sample_loss(accumulator, state)
    return len(rows)


@inline
def _may_be_plugin_command(frame: Record, bits: PackedBits) -> bool:
    return (
        frame.length >= CODE_BITS
        and frame.event == TraceEvent.COMMAND
        and is_plugin_code(get_bits(bits, 8 * frame.bits_offset, CODE_BITS))
    )


@step
def _process_sample_loss(accumulator: Record, state: Record) -> None:
    """Make `state` unknown, because the lost samples may have contained any frames."""
    accumulator.sample_loss_count += 1
    end_round(state, RoundState.UNKNOWN)
    state.carrier_state, state.command_kind = CarrierState.UNKNOWN.value, UNKNOWN
    state.reply_type = ReplyType.UNKNOWN.value


@step
def _process_command(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, next_event: int
) -> None:
    accumulator.command_count += 1
    accumulator.nominal_command_count += frame.is_nominal
    kind = CommandKind.INVALID.value
    if not frame.is_damaged:
        frame.command_code = get_command_code(bits, frame.length)
        kind = check_command_bits(accumulator, state, frame, bits)
        check_symbols(accumulator, state, frame, bits, kind)
        if kind == CommandKind.ACK and not accumulator.has_all_replies:
            infer_hidden_collision(accumulator, state, frame, bits, next_event)
        check_command_timing(accumulator, state, frame, kind)
    if opens_round(kind):
        update_link_settings(state, frame, bits, kind)
    check_command_sequence(accumulator, state, frame, bits, kind)
    account_command_time(accumulator, state, frame, kind)

    state.carrier_state = CarrierState.ON.value
    state.command_kind = UNKNOWN if frame.is_damaged else kind
    state.command_code = frame.command_code
    state.command_start_ns, state.command_end_ns = frame.start_ns, frame.end_ns
    state.rtcal_ns, state.rtcal_error_ns = frame.rtcal_ns, frame.rtcal_error_ns
    state.reply_status = ReplyStatus.NONE.value
    state.is_reply_valid = state.is_reply_pending = 0


@step
def _process_reply(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, collision_mask: PackedBits
) -> None:
    accumulator.reply_count += 1
    frame.command_code, frame.m, frame.trext = state.command_code, state.m, state.trext
    if state.plugin_code and opens_slot(state.command_kind):
        frame.command_code = state.plugin_code  # it determines the reply's format
    frame.may_be_truncated = state.mask_end_residues > 0 and state.sel >= SEL_CLEAR
    has_previous_reply = (
        state.reply_status == ReplyStatus.SINGLE or state.reply_status == ReplyStatus.COLLIDED
    )
    if has_previous_reply and frame.start_ns < state.reply_end_ns:  # another tag of a collision
        state.reply_status, state.is_reply_valid = ReplyStatus.COLLIDED.value, 0
        state.reply_end_ns = max(state.reply_end_ns, frame.end_ns)
        if state.tag_state != TagState.OPEN or state.command_kind == CommandKind.REQ_RN:
            state.rn16_mask = 0
    elif frame.is_damaged and has_previous_reply:
        state.tag_state = TagState.UNKNOWN.value  # it may be a fragment of an undetected command
        discard_select_history(state)
        return
    else:
        if frame.is_damaged or state.reply_type == ReplyType.UNKNOWN:
            state.tag_state = TagState.UNKNOWN.value
        else:
            is_solicited = state.reply_type != ReplyType.NONE and (
                state.is_reply_pending != 0 or not has_previous_reply
            )
            if not check_condition(
                accumulator, frame, Rule.SEQUENCE, is_solicited, Fault.UNSOLICITED_REPLY, 0, 0
            ):
                return
            check_reply_timing(accumulator, state, frame)
            is_valid = frame.collision_offset < 0 and check_reply_bits(
                accumulator, state, frame, bits
            )
            check_reply_sequence(accumulator, state, frame, bits, collision_mask, is_valid)
            state.is_reply_valid = is_valid
            if state.reply_type == ReplyType.IN_PROCESS:
                state.is_reply_pending = is_valid and get_bits(bits, _DONE_BIT_OFFSET, 1) == 0
                if not is_valid:  # its done bit is unreliable, so more replies may follow
                    state.reply_type = ReplyType.UNKNOWN.value
        status = ReplyStatus.SINGLE if frame.collision_offset < 0 else ReplyStatus.COLLIDED
        state.reply_status = ReplyStatus.DAMAGED.value if frame.is_damaged else status.value
        state.reply_start_ns, state.reply_end_ns = frame.start_ns, frame.end_ns
        state.reply_length, state.reply_snr_db = frame.length, frame.snr_db
        state.expected_reply_duration_ns = frame.expected_duration_ns
    account_reply_time(accumulator, state, frame)


@step
def _process_carrier_on(accumulator: Record, state: Record, frame: Record) -> None:
    check_off_time(accumulator, state, frame)
    is_hop = abs(frame.frequency_khz - state.frequency_khz) > 0  # false if either is NaN
    # A change of only the power or the antenna does not restart the settling time.
    if is_hop or state.carrier_state <= CarrierState.OFF:
        state.carrier_state, state.carrier_change_ns = CarrierState.SETTLING.value, frame.start_ns
        start_air_time_interval(accumulator, state, AirTimeCategory.IDLE, frame.start_ns)
    state.frequency_khz = frame.frequency_khz


@step
def _process_carrier_off(accumulator: Record, state: Record, frame: Record) -> None:
    check_cw_hold(accumulator, state, frame)
    start_air_time_interval(accumulator, state, AirTimeCategory.CARRIER_OFF, frame.start_ns)
    # In a passive capture, an apparent loss of carrier may be a dropout of the receiver.
    end_round(state, RoundState.NONE if accumulator.has_all_replies else RoundState.UNKNOWN)
    state.carrier_state, state.carrier_change_ns = CarrierState.OFF.value, frame.start_ns
    state.command_kind = state.command_code = UNKNOWN
    state.reply_type, state.reply_status = ReplyType.UNKNOWN.value, ReplyStatus.NONE.value
    state.tpri_ns = math.nan
    discard_select_history(state)
    if math.isnan(state.frequency_khz):
        state.frequency_khz = frame.frequency_khz
