"""Air-time accounting: assign every interval of a reader's time to an AirTimeCategory."""

from ..base.kernel import Record, inline, step
from ..phy.command_traits import continues_round, opens_slot
from ..phy.commands import CommandKind
from ..phy.custom_commands import NO_REPLY
from .accumulator import NOMINAL_REPLY_LENGTHS, AirTimeCategory
from .protocol_state import (
    UNKNOWN,
    ReplyStatus,
    RoundState,
    is_access_kind,
    is_plugin_epc_reply,
    is_select_kind,
)

# Longer than any wait that the protocol requires between slots: 32 Tpri is at most 800 µs.
_IDLE_THRESHOLD_NS = 1_000_000


@inline
def _is_slot_category(category: int) -> bool:
    return UNKNOWN < category < AirTimeCategory.SELECT


@inline
def _is_active_category(category: int) -> bool:
    """Return whether intervals of `category` contain frames."""
    return UNKNOWN < category < AirTimeCategory.IDLE


@step
def start_air_time_interval(
    accumulator: Record, state: Record, category: AirTimeCategory, now_ns: int
) -> None:
    """Add the interval ending at `now_ns` to its category's totals, and start one of `category`."""
    pause_ns, end_ns = now_ns - state.interval_end_ns, now_ns
    if state.interval_category != UNKNOWN and now_ns != state.interval_start_ns:
        if _is_active_category(state.interval_category) and pause_ns > _IDLE_THRESHOLD_NS:
            end_ns = min(now_ns, predict_interval_end_ns(state))
            idle_totals = accumulator.air_time[AirTimeCategory.IDLE.value]
            idle_totals.interval_count += 1
            idle_totals.air_ns += now_ns - end_ns
        totals = accumulator.air_time[state.interval_category]
        totals.interval_count += 1
        totals.air_ns += end_ns - state.interval_start_ns
        totals.command_ns += state.interval_command_ns
        totals.reply_ns += state.interval_reply_ns
    state.interval_category = category.value
    state.interval_start_ns = state.interval_end_ns = now_ns
    state.interval_command_ns = state.interval_reply_ns = 0


@inline
def predict_interval_end_ns(state: Record) -> int:
    """Return when the next command would start if the reader repeated its most recent wait."""
    if state.interval_category >= AirTimeCategory.IDLE:
        return state.interval_end_ns
    has_reply = state.reply_status != ReplyStatus.NONE
    return state.interval_end_ns + (state.reply_wait_ns if has_reply else state.silence_wait_ns)


@step
def account_command_time(accumulator: Record, state: Record, frame: Record, kind: int) -> None:
    """Account for the command `frame`. `state` must still describe the previous command."""
    pause_ns, category = frame.start_ns - state.interval_end_ns, state.interval_category
    is_inventory_step = continues_round(kind) or kind == CommandKind.ACK
    if is_inventory_step and _is_slot_category(category) and 0 <= pause_ns <= _IDLE_THRESHOLD_NS:
        if frame.is_nominal and state.command_kind == CommandKind.QUERY_REP:
            _record_nominal_slot(accumulator, state, frame.start_ns - state.command_start_ns)
        if state.reply_status == ReplyStatus.NONE:
            state.silence_wait_ns = pause_ns
        else:
            state.reply_wait_ns = pause_ns

    if opens_slot(kind) and not (frame.plugin_match and frame.reply_code == NO_REPLY):
        is_scan = state.round_state == RoundState.SCAN
        slot_category = AirTimeCategory.SCAN_EMPTY if is_scan else AirTimeCategory.EMPTY
        start_air_time_interval(accumulator, state, slot_category, frame.start_ns)
    elif is_select_kind(kind):
        start_air_time_interval(accumulator, state, AirTimeCategory.SELECT, frame.start_ns)
    elif is_access_kind(kind):
        if category != AirTimeCategory.ACCESS:
            start_air_time_interval(accumulator, state, AirTimeCategory.ACCESS, frame.start_ns)
    elif kind == CommandKind.ACK and category == AirTimeCategory.EMPTY:
        state.interval_category = AirTimeCategory.UNREAD.value
    elif not (
        _is_active_category(category) and (kind == CommandKind.ACK or kind == CommandKind.NAK)
    ):
        start_air_time_interval(accumulator, state, AirTimeCategory.OTHER, frame.start_ns)
    state.interval_command_ns += frame.end_ns - frame.start_ns
    state.interval_end_ns = frame.end_ns


@step
def account_reply_time(accumulator: Record, state: Record, frame: Record) -> None:
    """Account for the reply `frame`. `state` must already describe that reply."""
    if not _is_active_category(state.interval_category):
        start_air_time_interval(accumulator, state, AirTimeCategory.OTHER, frame.start_ns)
    is_single = state.reply_status == ReplyStatus.SINGLE or (
        state.reply_status == ReplyStatus.DAMAGED and frame.expected_duration_ns > 0
    )
    if opens_slot(state.command_kind):
        if state.round_state == RoundState.SCAN:
            category = AirTimeCategory.SCAN_SINGLE if is_single else AirTimeCategory.SCAN_COLLIDED
        elif is_plugin_epc_reply(state) and state.is_reply_valid:
            category = AirTimeCategory.READ
        else:
            category = AirTimeCategory.UNREAD if is_single else AirTimeCategory.COLLIDED
        state.interval_category = category.value
    elif (
        state.command_kind == CommandKind.ACK
        and state.is_reply_valid
        and state.interval_category <= AirTimeCategory.UNREAD
    ):
        state.interval_category = AirTimeCategory.READ.value
    state.interval_reply_ns += max(frame.end_ns - max(frame.start_ns, state.interval_end_ns), 0)
    state.interval_end_ns = max(state.interval_end_ns, frame.end_ns)


@step
def _record_nominal_slot(accumulator: Record, state: Record, duration_ns: int) -> None:
    """Add a QueryRep slot of `duration_ns` to the statistics for its reply length."""
    reply_length = 0 if state.reply_status == ReplyStatus.NONE else state.reply_length
    for index in range(len(NOMINAL_REPLY_LENGTHS)):
        if reply_length == NOMINAL_REPLY_LENGTHS[index]:
            statistics = accumulator.nominal_slots[index]
            if statistics.slot_count == 0 or duration_ns < statistics.min_duration_ns:
                statistics.min_duration_ns = duration_ns
            statistics.max_duration_ns = max(statistics.max_duration_ns, duration_ns)
            statistics.slot_count += 1
