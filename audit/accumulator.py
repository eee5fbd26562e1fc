"""The record in which the kernel accumulates its results, and the two functions that add checks."""

import math
from enum import IntEnum

import numpy as np

from ..base.kernel import Record, inline, step
from .rule_definitions import LAST_TIME_RULE, PULSE_SHAPE_RULES, Fault, Rule


class AirTimeCategory(IntEnum):
    """What an interval of air time was used for. A slot lasts until the next slot's command.

    The member names are the `use` values of a report's budget. Slots come first, and the two
    categories without frames last.
    """

    EMPTY = 0
    COLLIDED = 1
    READ = 2
    UNREAD = 3  # an RN16 that was not followed by a valid EPC
    SCAN_EMPTY = 4
    SCAN_COLLIDED = 5
    SCAN_SINGLE = 6
    SELECT = 7
    ACCESS = 8
    OTHER = 9
    IDLE = 10
    CARRIER_OFF = 11


NOMINAL_REPLY_LENGTHS = (0, 1, 16)  # in bits
MAX_FINDINGS_PER_FRAME = 2 * len(Rule)  # one frame violates a rule at most twice

# A violation as the kernel records it. `create_violation` converts it for the report.
FINDING = np.dtype(
    [
        ("row_index", "i8"),
        ("rule", "i8"),
        ("fault", "i8"),
        ("value", "f8"),
        ("low", "f8"),  # with a fault: the expected value
        ("high", "f8"),
    ]
)
_RULE_STATISTICS = np.dtype(
    [
        ("check_count", "i8"),
        ("violation_count", "i8"),
        ("inconclusive_count", "i8"),  # checks nearer to a limit than the input's resolution
        # Failed measurements with another possible cause. They do not count as checks.
        ("sample_loss_count", "i8"),
        ("filtered_count", "i8"),
        ("min_margin", "f8"),  # the remaining fields describe the check with this margin
        ("value", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("start_ns", "i8"),
    ]
)
_AIR_TIME_TOTALS = np.dtype(
    [("interval_count", "i8"), ("air_ns", "i8"), ("command_ns", "i8"), ("reply_ns", "i8")]
)
_SLOT_STATISTICS = np.dtype(
    [("slot_count", "i8"), ("min_duration_ns", "i8"), ("max_duration_ns", "i8")]
)
ACCUMULATOR = np.dtype(
    [
        ("max_findings_per_rule", "i8"),
        ("resolution_ns", "f8"),
        ("row_index", "i8"),  # of the frame being checked, in its batch
        ("finding_count", "i8"),
        ("reader_mask", "i8"),  # one bit per reader
        ("command_count", "i8"),
        ("reply_count", "i8"),
        ("nominal_command_count", "i8"),
        ("damaged_frame_count", "i8"),
        ("sample_loss_count", "i8"),
        ("filtered_frame_count", "i8"),
        ("noise_crc_error_count", "i8"),  # replies corrupted by the emulated channel
        ("custom_command_count", "i8"),  # commands with a custom or reserved code
        ("abandoned_reply_count", "i8"),  # replies that the next command interrupted
        ("rule_statistics", _RULE_STATISTICS, len(Rule)),
        ("air_time", _AIR_TIME_TOTALS, len(AirTimeCategory)),
        ("nominal_slots", _SLOT_STATISTICS, len(NOMINAL_REPLY_LENGTHS)),
        ("findings", FINDING, 16 * MAX_FINDINGS_PER_FRAME),
        ("is_strict", "?"),
        ("has_plugin_formats", "?"),  # in the rows of the current batch
        ("needs_plugin_formats", "?"),
        ("has_all_replies", "?"),
    ],
    align=True,
)

# Times are integer nanoseconds, and a limit can be a multiple of a rounded time.
_ROUNDING_NS = 3.0
_ROUNDING_FRACTION = 1e-4
_PULSE_SHAPE_RULE_MASK = sum(1 << rule for rule in PULSE_SHAPE_RULES)


@inline
def check_range(
    accumulator: Record,
    frame: Record,
    rule: Rule,
    value: float,
    low: float,
    high: float,
    error: float,
) -> None:
    """Check that `value`, whose error is less than `error`, lies between `low` and `high`.

    If any of the three is NaN, no check is counted.
    """
    if math.isnan(value - low + high):
        return
    statistics = accumulator.rule_statistics[rule.value]
    statistics.check_count += 1
    margin = min(value - low, high - value)
    if margin < statistics.min_margin or margin < error or frame.follows_sample_loss:
        _record_small_margin(accumulator, frame, rule, value, low, high, error)


@step
def _record_small_margin(
    accumulator: Record,
    frame: Record,
    rule: Rule,
    value: float,
    low: float,
    high: float,
    error: float,
) -> None:
    """Record a new minimum margin, a violation or an inconclusive check for `check_range`."""
    statistics = accumulator.rule_statistics[rule.value]
    margin = min(value - low, high - value)
    rounding_error = _ROUNDING_NS if rule <= LAST_TIME_RULE else _ROUNDING_FRACTION * abs(value)
    error -= 1e-3  # the bound is exclusive: exactly `error` beyond a limit is a violation
    is_violation = margin < -max(rounding_error, error)
    is_distorted = frame.is_filtered and _PULSE_SHAPE_RULE_MASK >> rule.value & 1 == 1
    if frame.follows_sample_loss or (is_violation and is_distorted):
        _discard_check(accumulator, frame, rule, is_violation)
        return
    if margin < statistics.min_margin:
        statistics.min_margin, statistics.start_ns = margin, frame.start_ns
        statistics.value, statistics.low, statistics.high = value, low, high
    if is_violation:
        _record_violation(accumulator, frame, rule, Fault.NONE, value, low, high)
    elif rounding_error < error and margin < error:
        statistics.inconclusive_count += 1


@inline
def check_condition(
    accumulator: Record,
    frame: Record,
    rule: Rule,
    is_satisfied: bool,
    fault: Fault,
    actual: int,
    expected: int,
) -> bool:
    """Count a pass/fail check, and return `is_satisfied`.

    `actual` and `expected` are formatted into the message of `fault`.
    """
    accumulator.rule_statistics[rule.value].check_count += 1
    if frame.follows_sample_loss:
        _discard_check(accumulator, frame, rule, not is_satisfied)
    elif not is_satisfied:
        _record_violation(accumulator, frame, rule, fault, float(actual), float(expected), 0.0)
    return is_satisfied


@step
def _discard_check(accumulator: Record, frame: Record, rule: Rule, has_failed: bool) -> None:
    """Remove the last check of `rule`, whose result lost samples or a filter may have changed."""
    statistics = accumulator.rule_statistics[rule.value]
    statistics.check_count -= 1
    if frame.follows_sample_loss:
        statistics.sample_loss_count += has_failed
    else:
        statistics.filtered_count += has_failed


@step
def _record_violation(
    accumulator: Record,
    frame: Record,
    rule: Rule,
    fault: Fault,
    value: float,
    low: float,
    high: float,
) -> None:
    frame.violation_mask |= 1 << rule.value
    statistics = accumulator.rule_statistics[rule.value]
    statistics.violation_count += 1
    if statistics.violation_count <= accumulator.max_findings_per_rule:
        finding = accumulator.findings[accumulator.finding_count]
        finding.row_index = accumulator.row_index
        finding.rule, finding.fault = rule.value, fault.value
        finding.value, finding.low, finding.high = value, low, high
        accumulator.finding_count += 1


@inline
def is_noise_tolerated(accumulator: Record, frame: Record) -> bool:
    """Return whether errors in the reply `frame` are attributed to an emulated channel's noise."""
    return frame.is_noisy and not accumulator.is_strict


@inline
def uses_nominal_timing(accumulator: Record, frame: Record) -> bool:
    """Return whether `frame` is checked against the nominal link's model, not the standard."""
    return frame.is_nominal and not accumulator.is_strict
