"""Convert the kernel's accumulator record into a Report."""

import math
from dataclasses import replace

from ..base.kernel import Record
from ..phy.frame_records import MAX_READERS
from ..phy.link_profiles import LINKS
from .accumulator import NOMINAL_REPLY_LENGTHS, AirTimeCategory
from .report import (
    AirTimeEntry,
    NominalSlot,
    Report,
    ValueRange,
    Verdict,
    Violation,
    format_number,
    format_range,
)
from .rule_definitions import FAULT_MESSAGES, PULSE_SHAPE_RULES, RULE_DEFINITIONS, Fault, Rule

_RULES_OMITTED_ON_NOMINAL_LINK = (
    Rule.DELIMITER,
    Rule.TARI,
    Rule.RTCAL,
    Rule.TRCAL,
    Rule.FIXED_RATE,
    Rule.PREAMBLE,
)
_COUNTER_DESCRIPTIONS = {
    "damaged_frame_count": "Truncated or undecoded frames, which are not checked",
    "sample_loss_count": "Frames after lost samples, which are not checked",
    "noise_crc_error_count": (
        "Replies with a CRC error from the channel's noise (violations only with `strict=True`)"
    ),
    "custom_command_count": (
        "Commands with a custom or reserved code, whose bits and replies are not checked"
    ),
    "abandoned_reply_count": "Replies that the reader abandoned before their end, as Gen2 allows",
}
_IMPAIRMENT_NAMES = {"sample_loss_count": "lost samples", "filtered_count": "a receiver filter"}


def create_violation(finding: Record, frame: Record, frame_name: str) -> Violation:
    """Convert a FINDING record and its FRAME record to a Violation."""
    definition, fault = RULE_DEFINITIONS[Rule(finding["rule"])], Fault(finding["fault"])
    unit, measured, allowed = definition.unit, None, None
    if fault:
        actual, expected = int(finding["value"]), int(finding["low"])
        detail = f"{frame_name} {FAULT_MESSAGES[fault].format(actual=actual, expected=expected)}"
    else:
        measured, allowed = _convert_value(finding["value"], unit), _convert_limits(finding, unit)
        detail = f"{format_number(measured)} {unit}, but must be {format_range(allowed, unit)}"
    return Violation(
        rule=definition.name,
        at_us=int(frame["start_ns"]) / 1e3,
        frame=int(frame["frame_number"]),
        name=frame_name,
        reader=int(frame["reader"]),
        measured=measured,
        unit=unit,
        allowed=allowed,
        detail=detail,
    )


def build_report(accumulator: Record, violations: list[Violation], notes: list[str]) -> Report:
    """Build the Report from the final `accumulator`, its `violations` and the input's `notes`."""
    verdicts = [_build_verdict(rule, accumulator) for rule in RULE_DEFINITIONS]
    rule_indices = {verdict.rule: index for index, verdict in enumerate(verdicts)}
    violation_count = sum(verdict.violations for verdict in verdicts)
    counter_notes = [
        f"{description}: {accumulator[counter]:,}."
        for counter, description in _COUNTER_DESCRIPTIONS.items()
        if accumulator[counter]
    ]
    return Report(
        passed=violation_count == 0,
        strict=bool(accumulator["is_strict"]),
        readers=[index for index in range(MAX_READERS) if accumulator["reader_mask"] >> index & 1],
        commands=int(accumulator["command_count"]),
        replies=int(accumulator["reply_count"]),
        air_us=int(accumulator["air_time"]["air_ns"].sum()) / 1e3,
        violation_count=violation_count,
        rules=verdicts,
        violations=sorted(
            violations, key=lambda violation: (rule_indices[violation.rule], violation.at_us)
        ),
        budget=_build_budget(accumulator),
        nominal=_build_nominal_slots(accumulator) if accumulator["nominal_command_count"] else [],
        notes=notes + counter_notes,
    )


def _convert_value(value: float, unit: str | None) -> float:
    """Convert a kernel's `value` (a time is in ns) to `unit`, rounded to three decimals."""
    return round(float(value) / (1e3 if unit == "µs" else 1), 3) + 0.0  # adding 0 turns −0 into 0


def _convert_limits(record: Record, unit: str | None) -> ValueRange:
    low, high = record["low"], record["high"]
    return (
        _convert_value(low, unit) if math.isfinite(low) else None,
        _convert_value(high, unit) if math.isfinite(high) else None,
    )


def _find_unchecked_reason(rule: Rule, accumulator: Record) -> str | None:
    """Return why `rule`, which has no violation, has not passed; or None if it has been checked."""
    statistics = accumulator["rule_statistics"][rule]
    if impairments := [name for counter, name in _IMPAIRMENT_NAMES.items() if statistics[counter]]:
        failure_count = sum(statistics[counter] for counter in _IMPAIRMENT_NAMES)
        total_count = failure_count + statistics["check_count"]
        return (
            f"{' or '.join(impairments)} could explain the {failure_count:,} of {total_count:,} "
            "measurements that failed"
        )
    if statistics["check_count"]:
        return None
    if accumulator["filtered_frame_count"] and rule in PULSE_SHAPE_RULES:
        return "a receiver filter changed the waveform"
    is_nominal = accumulator["nominal_command_count"] and not accumulator["is_strict"]
    if is_nominal and rule in _RULES_OMITTED_ON_NOMINAL_LINK:
        return "the nominal link omits it"
    return f"needs {RULE_DEFINITIONS[rule].required_input}"


def _build_verdict(rule: Rule, accumulator: Record) -> Verdict:
    name, clause, unit, meaning, _ = RULE_DEFINITIONS[rule]
    statistics = accumulator["rule_statistics"][rule]
    check_count = int(statistics["check_count"])
    violation_count = int(statistics["violation_count"])
    inconclusive_count = int(statistics["inconclusive_count"])
    counts = check_count, violation_count, inconclusive_count
    if not violation_count and (reason := _find_unchecked_reason(rule, accumulator)):
        return Verdict(name, meaning, clause, "not checked", reason, *counts, unit=unit)
    status = (
        "failed" if violation_count else "too close to call" if inconclusive_count else "passed"
    )
    verdict = Verdict(name, meaning, clause, status, None, *counts, unit=unit)
    if not math.isfinite(statistics["min_margin"]):
        return verdict
    margin = _convert_value(statistics["min_margin"], unit)
    return replace(
        verdict,
        # A rule that passed can have a negative margin only through rounding.
        margin=max(margin, 0.0) if status == "passed" else margin,
        measured=_convert_value(statistics["value"], unit),
        allowed=_convert_limits(statistics, unit),
        at_us=int(statistics["start_ns"]) / 1e3,
    )


def _build_budget(accumulator: Record) -> list[AirTimeEntry]:
    return [
        AirTimeEntry(
            category.name.lower().replace("_", " "),
            interval_count,
            *(duration_ns / 1e3 for duration_ns in durations_ns),
        )
        for category, (interval_count, *durations_ns) in zip(
            AirTimeCategory, accumulator["air_time"].tolist(), strict=True
        )
        if any(durations_ns)
    ]


def _build_nominal_slots(accumulator: Record) -> list[NominalSlot]:
    link = LINKS["nominal"]
    slots = []
    for reply_length, (slot_count, min_duration_ns, max_duration_ns) in zip(
        NOMINAL_REPLY_LENGTHS, accumulator["nominal_slots"].tolist(), strict=True
    ):
        nominal_us = link.slot_us(reply_length)
        measured_us = (min_duration_ns / 1e3, max_duration_ns / 1e3) if slot_count else None
        is_confirmed = measured_us == (nominal_us, nominal_us) if slot_count else None
        standard_us = round(replace(link, nominal=False).slot_us(reply_length), 3)
        slots.append(
            NominalSlot(
                reply_length, nominal_us, slot_count, measured_us, is_confirmed, standard_us
            )
        )
    return slots
