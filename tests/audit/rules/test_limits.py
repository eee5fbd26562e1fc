"""Every numeric rule is violated just outside its limit, and passes just inside."""

import pytest
from frame_sequence_builder import (
    EPC_REPLY,
    HANDLE,
    RN16,
    SUCCESS_REPLY,
    SequenceBuilder,
    append_crc,
    format_word,
)

from gen2emu.audit import audit
from gen2emu.audit.rule_definitions import RULE_DEFINITIONS

AUTHENTICATE = append_crc("11010101" + "0" * 24 + format_word(HANDLE))
IN_PROGRESS_REPLY, DONE_REPLY = (
    append_crc(f"1110010{done_bit}0{format_word(HANDLE)}") for done_bit in "01"
)
BELOW, ABOVE = -1, 1


def start_write():
    return SequenceBuilder().open_tag().request_cover_code().add_access("Write")


def start_authenticate():
    return SequenceBuilder().open_tag().add_bits(AUTHENTICATE)


def switch_carrier_off():
    return SequenceBuilder().add_query().set_carrier(False, frequency_khz=915_250)


def create_fast_builder(**options):
    """Speedway mode 0: 640 kHz ± 15%, and an RTcal of exactly 10 Tpri."""
    return SequenceBuilder(6.25, 15.625, 100 / 3, dr=1, **options)


# The rule, a function that builds frames with a value, the limit, and the side that violates it.
LIMIT_CASES = [
    ("delimiter", lambda value: SequenceBuilder().add_query(delimiter=value), 11.875, BELOW),
    ("delimiter", lambda value: SequenceBuilder().add_query_rep(delimiter=value), 13.125, ABOVE),
    ("Tari", lambda value: SequenceBuilder().add_query_rep(tari=value, rtcal=17), 6.1875, BELOW),
    ("Tari", lambda value: SequenceBuilder().add_query_rep(tari=value), 25.25, ABOVE),
    ("RTcal", lambda value: SequenceBuilder().add_query_rep(rtcal=value), 61.875, BELOW),
    ("RTcal", lambda value: SequenceBuilder().add_query_rep(rtcal=value), 75.75, ABOVE),
    ("TRcal", lambda value: SequenceBuilder(trcal_us=value).add_query(), 81.675, BELOW),
    ("TRcal", lambda value: SequenceBuilder(10, 25, value).add_query(), 75.75, ABOVE),
    ("TRcal", lambda value: SequenceBuilder(trcal_us=value).add_query(), 202, ABOVE),
    ("TRcal", lambda value: SequenceBuilder(10, 25, value, dr=1).add_query(), 32.967, BELOW),
    (
        "fixed rate",
        lambda value: SequenceBuilder(20, 55, 100).add_query().add_query_rep(tari=value),
        20.4,
        ABOVE,
    ),
    (
        "fixed rate",
        lambda value: SequenceBuilder(20, 55, 100).add_query().add_query_rep(1000, rtcal=value),
        53.9,
        BELOW,
    ),
    (
        "RTcal change",
        lambda value: SequenceBuilder(trcal_us=150).add_query().add_query(value, rtcal=70),
        560,
        BELOW,
    ),
    (
        "duration",
        lambda value: SequenceBuilder().add_query_rep(stretch_us=value - 212.5),
        214.625,
        ABOVE,
    ),
    (
        "duration",
        lambda value: SequenceBuilder().add_query_rep(stretch_us=value - 212.5),
        210.375,
        BELOW,
    ),
    (
        "pulse width",
        lambda value: SequenceBuilder().add_query_rep(pulse_ns=1e3 * value),
        6.55875,
        BELOW,
    ),
    (
        "pulse width",
        lambda value: create_fast_builder().add_query_rep(pulse_ns=1e3 * value),
        2,
        BELOW,
    ),
    (
        "pulse width",
        lambda value: SequenceBuilder().add_query_rep(pulse_ns=1e3 * value),
        13.25625,
        ABOVE,
    ),
    (
        "rise time",
        lambda value: SequenceBuilder().add_query_rep(rise_ns=1e3 * value),
        8.3325,
        ABOVE,
    ),
    (
        "fall time",
        lambda value: SequenceBuilder().add_query_rep(fall_ns=1e3 * value),
        8.3325,
        ABOVE,
    ),
    (
        "modulation depth",
        lambda value: SequenceBuilder().add_query_rep(depth=value / 100),
        80,
        BELOW,
    ),
    (
        "T1",
        lambda value: SequenceBuilder().add_query().add_reply(format_word(1), value),
        238,
        BELOW,
    ),
    (
        "T1",
        lambda value: SequenceBuilder().add_query().add_reply(format_word(1), value),
        262,
        ABOVE,
    ),
    (
        "T1",
        lambda value: create_fast_builder().add_query().add_reply(format_word(1), value),
        11.28125,
        BELOW,
    ),
    (
        "T1",
        lambda value: create_fast_builder().request_rn16().add_ack().add_reply(EPC_REPLY, value),
        19.96875,
        ABOVE,
    ),
    (
        "T1",
        lambda value: SequenceBuilder(20, 60, 256 / 3, 1, 4).add_query().add_reply("x" * 16, value),
        68,
        ABOVE,
    ),
    ("T2", lambda value: SequenceBuilder().request_rn16().add_ack(value), 75, BELOW),
    ("T2", lambda value: SequenceBuilder().request_rn16().add_query_rep(value), 75, BELOW),
    ("T2", lambda value: SequenceBuilder().open_tag().add_access("Read", value), 75, BELOW),
    ("T2", lambda value: SequenceBuilder().request_rn16().add_ack(value), 500, ABOVE),
    ("T2", lambda value: create_fast_builder(m=8).request_rn16().add_ack(value), 31.25, ABOVE),
    (
        "T2",
        lambda value: SequenceBuilder().add_query().add_reply("x" * 16).add_ack(value),
        500,
        ABOVE,
    ),
    (
        "T2",
        lambda value: SequenceBuilder().read_tag().add_command("Req_RN", value, rn16=RN16),
        500,
        ABOVE,
    ),
    ("T2", lambda value: SequenceBuilder().read_tag().add_query_rep(value), 500, ABOVE),
    ("T3", lambda value: SequenceBuilder().add_query().add_query_rep(value), 238, BELOW),
    ("T4", lambda value: SequenceBuilder().add_command("NAK").add_query(value), 150, BELOW),
    ("T4", lambda value: create_fast_builder().add_query().add_query_rep(value), 31.25, BELOW),
    ("T5", lambda value: start_write().add_reply(SUCCESS_REPLY, value, has_pilot=True), 238, BELOW),
    (
        "T5",
        lambda value: start_write().add_reply(SUCCESS_REPLY, value, has_pilot=True),
        20_000,
        ABOVE,
    ),
    (
        "T6",
        lambda value: start_authenticate().add_reply(DONE_REPLY, value, has_pilot=True),
        238,
        BELOW,
    ),
    (
        "T6",
        lambda value: start_authenticate().add_reply(DONE_REPLY, value, has_pilot=True),
        20_000,
        ABOVE,
    ),
    (
        "T7",
        lambda value: (
            start_authenticate()
            .add_reply(IN_PROGRESS_REPLY, has_pilot=True)
            .add_reply(DONE_REPLY, value, has_pilot=True)
        ),
        500,
        BELOW,
    ),
    (
        "T7",
        lambda value: (
            start_authenticate()
            .add_reply(IN_PROGRESS_REPLY, has_pilot=True)
            .add_reply(DONE_REPLY, value, has_pilot=True)
        ),
        2e4,
        ABOVE,
    ),
    ("CW hold", lambda value: start_write().add_query_rep(value), 20_000, BELOW),
    ("CW hold", lambda value: start_write().set_carrier(False, value), 20_000, BELOW),
    (
        "CW hold",
        lambda value: (
            start_authenticate().add_reply(IN_PROGRESS_REPLY, has_pilot=True).add_query_rep(value)
        ),
        20_000,
        BELOW,
    ),
    ("settling", lambda value: SequenceBuilder().set_carrier(True).add_query(value), 1500, BELOW),
    (
        "off time",
        lambda value: switch_carrier_off().set_carrier(True, value, frequency_khz=915_250),
        1000,
        BELOW,
    ),
    (
        "BLF",
        lambda value: SequenceBuilder().add_query().add_reply(format_word(1), blf_ratio=value / 40),
        38.4,
        BELOW,
    ),
    (
        "BLF",
        lambda value: (
            SequenceBuilder(m=4, trext=1)
            .add_query()
            .add_reply(format_word(1), blf_ratio=value / 40)
        ),
        41.6,
        ABOVE,
    ),
    (
        "BLF",
        lambda value: (
            create_fast_builder().add_query().add_reply(format_word(1), blf_ratio=value / 640)
        ),
        736,
        ABOVE,
    ),
    (
        "BLF",
        lambda value: start_write().add_reply(SUCCESS_REPLY, 3000, value / 40, has_pilot=True),
        38.4,
        BELOW,
    ),
    (
        "BLF",
        lambda value: SequenceBuilder().add_query().add_reply(format_word(1), blf_khz=value),
        41.6,
        ABOVE,
    ),
    (
        "BLF variation",
        lambda value: (
            SequenceBuilder().add_query().add_reply(format_word(1), blf_deviation=value / 100)
        ),
        2.5,
        ABOVE,
    ),
]


@pytest.mark.parametrize(("rule", "build_sequence", "limit", "side"), LIMIT_CASES)
def test_audit_rule_fails_only_outside_its_limit(rule, build_sequence, limit, side):
    step = 0.1 if limit > 600 and rule == "BLF" else 0.01
    assert build_sequence(limit).find_violated_rules() == []
    inside_report = audit(build_sequence(limit - side * step).build_batches())
    assert inside_report.violations == []
    assert inside_report.rule(rule).margin == pytest.approx(step, rel=0.3)

    (violation,) = audit(build_sequence(limit + side * step).build_batches()).violations
    assert violation.rule == rule
    assert violation.measured == pytest.approx(limit + side * step, abs=step / 3)
    assert violation.allowed[side == ABOVE] == pytest.approx(limit, abs=0.002)


def test_limit_cases_cover_every_numeric_rule():
    numeric_rules = {rule.name for rule in RULE_DEFINITIONS.values() if rule.unit}
    assert numeric_rules == {rule for rule, *_ in LIMIT_CASES} | {"overlap"}


@pytest.mark.parametrize(("gap_us", "rule"), [(-0.01, "overlap"), (0.01, "T2")])
def test_audit_ack_near_reply_end_violates_overlap_or_t2(gap_us, rule):
    assert SequenceBuilder().request_rn16().add_ack(gap_us).find_violated_rules() == [rule]


def test_audit_command_before_slow_reply_violates_t3():
    builder = SequenceBuilder().add_query().add_query_rep(245)
    builder.now_us = builder.rows[0]["end_us"]
    (violation,) = audit(builder.add_reply(format_word(1), 260).build_batches()).violations
    assert (violation.rule, violation.measured_us, violation.allowed_us) == ("T3", 245, (260, None))


@pytest.mark.parametrize(
    ("t1_us", "status"),
    [(260, "passed"), (261.5, "too close to call"), (262.5, "too close to call"), (263, "failed")],
)
def test_audit_t1_verdict_allows_for_resolution(t1_us, status):
    zero_errors = {f"{symbol}_error_ns": 0 for symbol in ("rtcal", "trcal")}
    batches = (
        SequenceBuilder()
        .add_query()
        .add_reply(format_word(1), t1_us)
        .build_batches(resolution_ns=1000, **zero_errors)
    )
    report = audit(batches)
    assert (report.rule("T1").status, report.passed) == (status, status != "failed")
