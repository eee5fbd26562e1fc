"""The rules on a command's PIE symbols and waveform (Gen2 §6.3.1.2)."""

import math

from ...base.kernel import Record, step
from ...phy.bits import PackedBits, count_ones
from ...phy.command_traits import get_reply_coding, opens_round
from ...phy.commands import CommandKind
from ...phy.timing import (
    DELIMITER_NS,
    DELIMITER_TOLERANCE,
    DEPTH_MIN,
    EDGE_MAX_TARI,
    NOMINAL_COMMAND_BIT_NS,
    PULSE_RANGE_TARI,
    RTCAL_RANGE_TARI,
    TARI_RANGE_NS,
    TRCAL_RANGE_RTCAL,
    TRCAL_RANGES_NS,
    compute_pie_duration_ns,
    compute_tpri_ns,
    get_blf_tolerance,
)
from ..accumulator import check_condition, check_range, uses_nominal_timing
from ..protocol_state import CUSTOM_KIND, is_select_kind
from ..rule_definitions import Fault, Rule

# Gen2 allows ±1% on TRcal and on every value that it states in Tari.
_LOWER_FACTOR, _UPPER_FACTOR = 0.99, 1.01
# So two symbols with the same nominal length may differ by this fraction.
SYMBOL_MATCH_TOLERANCE = 0.02
_MIN_PULSE_NS = 2_000.0


@step
def check_symbols(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, kind: int
) -> None:
    """Check the symbol lengths, preamble, duration and waveform of the command `frame`."""
    duration_ns = float(frame.end_ns - frame.start_ns)
    if uses_nominal_timing(accumulator, frame):
        expected_ns = float(frame.length * NOMINAL_COMMAND_BIT_NS)
        check_range(accumulator, frame, Rule.DURATION, duration_ns, expected_ns, expected_ns, 0.0)
        return
    delimiter_ns, tari_ns = frame.delimiter_ns, frame.tari_ns
    rtcal_ns, trcal_ns = frame.rtcal_ns, frame.trcal_ns
    min_ns = (1 - DELIMITER_TOLERANCE) * DELIMITER_NS
    max_ns = (1 + DELIMITER_TOLERANCE) * DELIMITER_NS
    error_ns = frame.delimiter_error_ns
    check_range(accumulator, frame, Rule.DELIMITER, delimiter_ns, min_ns, max_ns, error_ns)
    min_ns, max_ns = _LOWER_FACTOR * TARI_RANGE_NS[0], _UPPER_FACTOR * TARI_RANGE_NS[1]
    check_range(accumulator, frame, Rule.TARI, tari_ns, min_ns, max_ns, frame.tari_error_ns)
    min_ns = _LOWER_FACTOR * RTCAL_RANGE_TARI[0] * tari_ns
    max_ns = _UPPER_FACTOR * RTCAL_RANGE_TARI[1] * tari_ns
    error_ns = frame.rtcal_error_ns + 3 * frame.tari_error_ns
    check_range(accumulator, frame, Rule.RTCAL, rtcal_ns, min_ns, max_ns, error_ns)

    if opens_round(kind):
        _check_trcal(accumulator, frame, bits, kind)
    elif kind != CUSTOM_KIND and kind != CommandKind.INVALID:
        if math.isnan(trcal_ns):
            trcal_ns = 0.0
        else:
            fault = Fault.UNEXPECTED_PREAMBLE
            check_condition(accumulator, frame, Rule.PREAMBLE, trcal_ns == 0, fault, 0, 0)
        if not (is_select_kind(kind) or frame.is_solved):
            rule, tolerance = Rule.FIXED_RATE, SYMBOL_MATCH_TOLERANCE
            expected_ns = state.round_tari_ns
            error_ns = frame.tari_error_ns + state.round_tari_error_ns
            _check_match(accumulator, frame, rule, tari_ns, expected_ns, tolerance, error_ns)
            expected_ns = state.round_rtcal_ns
            error_ns = frame.rtcal_error_ns + state.round_rtcal_error_ns
            _check_match(accumulator, frame, rule, rtcal_ns, expected_ns, tolerance, error_ns)

    one_count = count_ones(bits, frame.length)
    error_ns = accumulator.resolution_ns + frame.delimiter_error_ns
    if math.isnan(delimiter_ns):
        delimiter_ns = float(DELIMITER_NS)
        error_ns += DELIMITER_TOLERANCE * DELIMITER_NS
    error_ns += abs(1 + frame.length - 2 * one_count) * frame.tari_error_ns
    error_ns += (1 + one_count) * frame.rtcal_error_ns + (frame.trcal_error_ns if trcal_ns else 0.0)
    expected_ns = compute_pie_duration_ns(
        frame.length, one_count, delimiter_ns, tari_ns, rtcal_ns, trcal_ns
    )
    tolerance = _UPPER_FACTOR - 1
    _check_match(accumulator, frame, Rule.DURATION, duration_ns, expected_ns, tolerance, error_ns)
    _check_waveform(accumulator, frame)


@step
def _check_match(
    accumulator: Record,
    frame: Record,
    rule: Rule,
    value_ns: float,
    expected_ns: float,
    tolerance: float,
    error_ns: float,
) -> None:
    """Check that two measurements agree within the fraction `tolerance`.

    `error_ns` widens the range, because the range is not a fixed limit of the standard.
    """
    min_ns = expected_ns * (1 - tolerance) - error_ns
    max_ns = expected_ns * (1 + tolerance) + error_ns
    check_range(accumulator, frame, rule, value_ns, min_ns, max_ns, 0.0)


@step
def _check_trcal(accumulator: Record, frame: Record, bits: PackedBits, kind: int) -> None:
    trcal_ns = frame.trcal_ns
    if math.isnan(trcal_ns):
        return
    if check_condition(accumulator, frame, Rule.PREAMBLE, trcal_ns != 0, Fault.NO_PREAMBLE, 0, 0):
        dr_min_ns, dr_max_ns = TRCAL_RANGES_NS[get_reply_coding(kind, bits)[0]]
        rtcal_min_ns = TRCAL_RANGE_RTCAL[0] * frame.rtcal_ns
        rtcal_max_ns = TRCAL_RANGE_RTCAL[1] * frame.rtcal_ns
        # If RTcal is NaN, these comparisons select the limits of the divide ratio.
        min_ns = _LOWER_FACTOR * (rtcal_min_ns if rtcal_min_ns > dr_min_ns else dr_min_ns)
        max_ns = _UPPER_FACTOR * (rtcal_max_ns if rtcal_max_ns < dr_max_ns else dr_max_ns)
        error_ns = frame.trcal_error_ns + TRCAL_RANGE_RTCAL[1] * frame.rtcal_error_ns
        check_range(accumulator, frame, Rule.TRCAL, trcal_ns, min_ns, max_ns, error_ns)


@step
def _check_waveform(accumulator: Record, frame: Record) -> None:
    tari_ns, error_ns = frame.tari_ns, accumulator.resolution_ns + frame.tari_error_ns / 2
    min_ns = max(_LOWER_FACTOR * PULSE_RANGE_TARI[0] * tari_ns, _MIN_PULSE_NS)
    max_ns = _UPPER_FACTOR * PULSE_RANGE_TARI[1] * tari_ns
    check_range(accumulator, frame, Rule.PULSE_WIDTH, frame.pulse_ns, min_ns, max_ns, error_ns)
    max_ns = _UPPER_FACTOR * EDGE_MAX_TARI * tari_ns
    check_range(accumulator, frame, Rule.RISE_TIME, frame.rise_ns, -math.inf, max_ns, error_ns)
    check_range(accumulator, frame, Rule.FALL_TIME, frame.fall_ns, -math.inf, max_ns, error_ns)
    depth_percent, error_percent = 100 * frame.depth, 100 * frame.depth_error
    check_range(
        accumulator, frame, Rule.DEPTH, depth_percent, 100 * DEPTH_MIN, math.inf, error_percent
    )


@step
def update_link_settings(state: Record, frame: Record, bits: PackedBits, kind: int) -> None:
    """Store in `state` the link settings that the Query or Scan `frame` sets for its round."""
    dr_bit, state.m, state.trext = get_reply_coding(kind, bits)
    state.round_tari_ns, state.round_tari_error_ns = frame.tari_ns, frame.tari_error_ns
    state.round_rtcal_ns, state.round_rtcal_error_ns = frame.rtcal_ns, frame.rtcal_error_ns
    # If TRcal's error spans two bands of Table 6.9, the wider tolerance applies.
    state.blf_tolerance = 0.0
    for error_sign in range(-1, 2):
        trcal_ns = frame.trcal_ns + error_sign * frame.trcal_error_ns
        state.blf_tolerance = max(state.blf_tolerance, get_blf_tolerance(dr_bit, trcal_ns))
    state.tpri_ns = compute_tpri_ns(dr_bit, frame.trcal_ns) if state.blf_tolerance else math.nan
    state.tpri_error_ns = compute_tpri_ns(dr_bit, frame.trcal_error_ns)
