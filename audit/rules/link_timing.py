"""The rules on the gaps between frames, and on the tag's BLF (Gen2 §6.3.1.6, Table 6.16)."""

import math

from ...base.kernel import Record, inline, step
from ...phy.command_traits import continues_round, opens_slot
from ...phy.commands import CommandKind
from ...phy.timing import (
    CARRIER_OFF_MIN_NS,
    NOMINAL_REPLY_BIT_NS,
    NOMINAL_T1_NS,
    SETTLING_NS,
    T2_RANGE_TPRI,
    T4_MIN_RTCAL,
    T5_MAX_NS,
    compute_t1_margin_ns,
    compute_t1_ns,
    count_reply_periods,
)
from ..accumulator import check_range, is_noise_tolerated, uses_nominal_timing
from ..protocol_state import (
    UNKNOWN,
    CarrierState,
    ReplyStatus,
    ReplyType,
    TagState,
    addresses_single_tag,
)
from ..rule_definitions import Rule
from .frame_format import ERROR_REPLY_BITS, HANDLE_AND_CRC_BITS
from .pie_symbols import SYMBOL_MATCH_TOLERANCE

_MIN_CW_BEFORE_CHANGE_RTCAL = 8
_T7_MIN_NS = 250_000.0
_MAX_BLF_VARIATION_PERCENT = 2.5


@inline
def _check_minimum(
    accumulator: Record, frame: Record, rule: Rule, value_ns: float, min_ns: float, error_ns: float
) -> None:
    check_range(accumulator, frame, rule, value_ns, min_ns, math.inf, error_ns)


@inline
def _compute_t1_limits(accumulator: Record, state: Record) -> tuple[float, float, float]:
    """Return the minimum and maximum T1 after the last command, and their error bound, in ns."""
    if math.isnan(state.rtcal_ns + state.tpri_ns):
        return math.nan, math.nan, 0.0
    t1_ns = compute_t1_ns(state.rtcal_ns, state.tpri_ns)
    upper_t1_ns = compute_t1_ns(
        state.rtcal_ns + state.rtcal_error_ns, state.tpri_ns + state.tpri_error_ns
    )
    margin_ns = compute_t1_margin_ns(t1_ns, state.blf_tolerance)
    error_ns = accumulator.resolution_ns + (upper_t1_ns - t1_ns) * (1 + state.blf_tolerance)
    return t1_ns - margin_ns, t1_ns + margin_ns, error_ns


@step
def check_command_timing(accumulator: Record, state: Record, frame: Record, kind: int) -> None:
    """Check the start time of the command `frame` against the carrier and the previous frames."""
    resolution_ns = accumulator.resolution_ns
    if state.carrier_state == CarrierState.SETTLING:
        elapsed_ns, min_ns = float(frame.start_ns - state.carrier_change_ns), float(SETTLING_NS)
        _check_minimum(accumulator, frame, Rule.SETTLING, elapsed_ns, min_ns, resolution_ns)
    if state.command_kind == UNKNOWN:
        return
    gap_ns = float(frame.start_ns - state.command_end_ns)
    rtcal_ns, rtcal_error_ns = state.rtcal_ns, max(state.rtcal_error_ns, frame.rtcal_error_ns)
    if abs(frame.rtcal_ns - rtcal_ns) > SYMBOL_MATCH_TOLERANCE * rtcal_ns + 2 * rtcal_error_ns:
        # The standard does not say whether the old or the new RTcal applies, so use the shorter.
        rtcal_ns = min(rtcal_ns, frame.rtcal_ns)
        min_ns = _MIN_CW_BEFORE_CHANGE_RTCAL * rtcal_ns
        error_ns = resolution_ns + _MIN_CW_BEFORE_CHANGE_RTCAL * rtcal_error_ns
        _check_minimum(accumulator, frame, Rule.RTCAL_CHANGE, gap_ns, min_ns, error_ns)
    is_nominal = uses_nominal_timing(accumulator, frame)
    min_ns = float(NOMINAL_T1_NS) if is_nominal else T4_MIN_RTCAL * rtcal_ns
    error_ns = resolution_ns + T4_MIN_RTCAL * rtcal_error_ns
    _check_minimum(accumulator, frame, Rule.T4, gap_ns, min_ns, error_ns)

    check_cw_hold(accumulator, state, frame)
    has_reply = state.reply_status != ReplyStatus.NONE
    is_reply_damaged = state.reply_status == ReplyStatus.DAMAGED
    if is_reply_damaged or not (has_reply or accumulator.has_all_replies):
        _check_undecoded_reply_overlap(accumulator, state, frame, kind)
    if is_reply_damaged:
        return
    has_reply_started = has_reply and state.reply_start_ns <= frame.start_ns
    if state.reply_type == ReplyType.IMMEDIATE and not has_reply_started:
        # A wait beyond the minimum T1 is required only if a tag did reply that late.
        min_ns, max_t1_ns, error_ns = _compute_t1_limits(accumulator, state)
        if has_reply and state.reply_start_ns - state.command_end_ns > min_ns:
            min_ns = min(max_t1_ns, float(state.reply_start_ns - state.command_end_ns))
        _check_minimum(accumulator, frame, Rule.T3, gap_ns, min_ns, error_ns)
    if has_reply:
        _check_t2(accumulator, state, frame, kind)


@step
def _check_undecoded_reply_overlap(
    accumulator: Record, state: Record, frame: Record, kind: int
) -> None:
    """Check the command `frame` for overlap with a reply that was truncated or not captured.

    It overlaps if it starts before the reply's expected end, or before the earliest possible end of
    an RN16. A later start proves nothing, so no passed check is counted.
    """
    if not addresses_single_tag(kind):
        return
    min_t1_ns, _, error_ns = _compute_t1_limits(accumulator, state)
    gap_ns, reply_duration_ns = math.nan, state.expected_reply_duration_ns
    if state.reply_status == ReplyStatus.DAMAGED and reply_duration_ns > 0:
        gap_ns = frame.start_ns - state.reply_start_ns - reply_duration_ns
        error_ns = accumulator.resolution_ns + _MAX_BLF_VARIATION_PERCENT / 100 * reply_duration_ns
    elif kind == CommandKind.ACK and opens_slot(state.command_kind):
        period_count = count_reply_periods(16, state.m, state.trext) / (1 + state.blf_tolerance)
        gap_ns = frame.start_ns - state.command_end_ns - min_t1_ns - period_count * state.tpri_ns
        error_ns += period_count * state.tpri_error_ns
    if gap_ns < -error_ns:
        _check_minimum(accumulator, frame, Rule.OVERLAP, gap_ns, 0.0, error_ns)


@step
def _check_t2(accumulator: Record, state: Record, frame: Record, kind: int) -> None:
    gap_ns = float(frame.start_ns - state.reply_end_ns)
    is_single = state.reply_status == ReplyStatus.SINGLE
    if is_single and addresses_single_tag(kind):
        _check_minimum(accumulator, frame, Rule.OVERLAP, gap_ns, 0.0, accumulator.resolution_ns)
        if gap_ns < -accumulator.resolution_ns:
            return
    elif gap_ns < 0:
        accumulator.abandoned_reply_count += 1  # allowed by Table 6.16, note 3
        return

    # The maximum applies only if the command requires that the tag has not timed out. A reader may
    # also let the tag time out, and continue with another.
    if state.tag_state == TagState.ACKNOWLEDGED:
        inverts_flag = continues_round(kind) and state.is_reply_valid != 0
        has_maximum = kind == CommandKind.ACK or kind == CommandKind.REQ_RN or inverts_flag
    else:
        has_maximum = state.tag_state == TagState.REPLY and kind == CommandKind.ACK
    # In a collision, the reply that the reader decoded may have ended before the others, or after
    # the only one that a passive capture contains.
    if is_single or (has_maximum and accumulator.has_all_replies):
        min_ns = T2_RANGE_TPRI[0] * state.tpri_ns if is_single else -math.inf
        max_ns = T2_RANGE_TPRI[1] * state.tpri_ns if has_maximum else math.inf
        is_nearer_maximum = max_ns - gap_ns < gap_ns - min_ns
        period_count = T2_RANGE_TPRI[1] if is_nearer_maximum else T2_RANGE_TPRI[0]
        error_ns = accumulator.resolution_ns + period_count * state.tpri_error_ns
        check_range(accumulator, frame, Rule.T2, gap_ns, min_ns, max_ns, error_ns)


@step
def check_cw_hold(accumulator: Record, state: Record, frame: Record) -> None:
    """Check that `frame` does not end the CW while a delayed or in-process reply is outstanding."""
    if state.reply_type < ReplyType.DELAYED or state.reply_status == ReplyStatus.DAMAGED:
        return
    has_reply = state.reply_status != ReplyStatus.NONE
    cw_start_ns, min_ns = state.command_end_ns, float(T5_MAX_NS)
    if has_reply and state.reply_start_ns > frame.start_ns:
        min_ns = min(min_ns, float(state.reply_start_ns - cw_start_ns))
    elif state.is_reply_pending and accumulator.has_all_replies:
        cw_start_ns = state.reply_end_ns
    elif has_reply or not accumulator.has_all_replies:
        return
    cw_ns = float(frame.start_ns - cw_start_ns)
    _check_minimum(accumulator, frame, Rule.CW_HOLD, cw_ns, min_ns, accumulator.resolution_ns)


@step
def check_off_time(accumulator: Record, state: Record, frame: Record) -> None:
    """Check how long the carrier was off before the carrier-on event `frame`."""
    # Gen2 sets no minimum for the gap in a frequency hop.
    if state.carrier_state == CarrierState.OFF and frame.frequency_khz == state.frequency_khz:
        off_ns, min_ns = float(frame.start_ns - state.carrier_change_ns), float(CARRIER_OFF_MIN_NS)
        _check_minimum(accumulator, frame, Rule.OFF_TIME, off_ns, min_ns, accumulator.resolution_ns)


@step
def check_reply_timing(accumulator: Record, state: Record, frame: Record) -> None:
    """Check the start time of the reply `frame` and, unless it is a collision, its BLF."""
    min_ns, max_ns, error_ns = _compute_t1_limits(accumulator, state)
    delay_ns, rule = float(frame.start_ns - state.command_end_ns), Rule.T1
    is_delayed = state.reply_type >= ReplyType.DELAYED
    if state.command_kind == CommandKind.KILL:
        # The length identifies the second Kill, even if the capture started after the first.
        is_delayed = frame.length != HANDLE_AND_CRC_BITS
    if state.is_reply_pending:
        delay_ns, rule = float(frame.start_ns - state.reply_end_ns), Rule.T7
        min_ns = max(_T7_MIN_NS, T2_RANGE_TPRI[1] * state.tpri_ns)
    elif is_delayed:
        rule = Rule.T6 if state.reply_type == ReplyType.IN_PROCESS else Rule.T5
    if is_delayed:
        max_ns = float(T5_MAX_NS)
        frame.trext = 1  # these replies always have the extended preamble
    if is_noise_tolerated(accumulator, frame) and not min_ns <= delay_ns <= max_ns:
        error_ns += state.tpri_ns / 2  # an IQ receiver estimates the start from the preamble
    check_range(accumulator, frame, rule, delay_ns, min_ns, max_ns, error_ns)
    # One-bit replies are all equal, so an apparently single one may span several tags' replies.
    if frame.collision_offset < 0 and frame.length > 1:
        _check_blf(accumulator, state, frame)


@inline
def _check_blf(accumulator: Record, state: Record, frame: Record) -> None:
    duration_ns = float(frame.end_ns - frame.start_ns)
    if uses_nominal_timing(accumulator, frame):
        period_count = frame.length * NOMINAL_REPLY_BIT_NS / state.tpri_ns
    elif (
        state.command_kind == CommandKind.KILL
        and frame.length == ERROR_REPLY_BITS
        and state.reply_type != ReplyType.DELAYED
    ):
        period_count = math.nan  # the standard does not say which preamble this error reply has
    else:
        period_count = float(count_reply_periods(frame.length, state.m, frame.trext))
    blf_khz = 1e6 * period_count / duration_ns if math.isnan(frame.blf_khz) else frame.blf_khz
    commanded_khz = 1e6 / state.tpri_ns
    min_khz = commanded_khz * (1 - state.blf_tolerance)
    max_khz = commanded_khz * (1 + state.blf_tolerance)
    relative_error = accumulator.resolution_ns / duration_ns + state.tpri_error_ns / state.tpri_ns
    check_range(accumulator, frame, Rule.BLF, blf_khz, min_khz, max_khz, max_khz * relative_error)
    check_range(
        accumulator,
        frame,
        Rule.BLF_VARIATION,
        100 * frame.blf_deviation,
        -math.inf,
        _MAX_BLF_VARIATION_PERCENT,
        100 * frame.blf_deviation_error,
    )
