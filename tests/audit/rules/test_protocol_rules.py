"""Format and sequence faults are reported, and conforming reader behaviour is not."""

import pytest
from frame_sequence_builder import (
    EPC_REPLY,
    HANDLE,
    RN16,
    SUCCESS_REPLY,
    SequenceBuilder,
    append_crc,
    flip_bit,
    format_word,
)
from hypothesis import given, strategies as st

from gen2emu.audit import audit, list_frames
from gen2emu.audit.inputs.frames import create_frame_batch
from gen2emu.base.errors import InputError
from gen2emu.phy.commands import build_command
from gen2emu.phy.trace_buffer import TraceEvent

QUERY = build_command("Query", q=4)
SELECT = build_command("Select", target=4, bank=1, pointer=32, mask="00110000")
SCAN = build_command("Scan", frame=8, observed=8, seed=1)
HANDLE_REPLY = append_crc(format_word(HANDLE))
READ_REPLY = append_crc("0" + format_word(0xDEAD) + format_word(0xC0DE) + format_word(HANDLE))
MEMORY_LOCKED_REPLY = append_crc("100000100" + format_word(HANDLE))


def send_first_password_half(name):
    return (
        SequenceBuilder().open_tag().request_cover_code().add_access(name).add_reply(HANDLE_REPLY)
    )


def build_block_permalock(read_lock_bit):
    mask = format_word(1) if read_lock_bit else ""
    return append_crc(f"11001001{0:08b}{read_lock_bit}11{0:08b}{1:08b}{mask}{format_word(HANDLE)}")


FAULT_CASES = [
    ("preamble", "needs a preamble", lambda: SequenceBuilder().add_query(has_preamble=False)),
    (
        "preamble",
        "needs a frame-sync",
        lambda: SequenceBuilder().add_query().add_query_rep(has_preamble=True),
    ),
    ("format", "cannot have 5 bits", lambda: SequenceBuilder().add_query().add_bits("00000")),
    ("format", "cannot have 54 bits", lambda: SequenceBuilder().add_bits(SELECT + "0")),
    ("format", "UpDn 111", lambda: SequenceBuilder().add_query().add_bits("100100111")),
    ("format", "cannot have 15 bits", lambda: SequenceBuilder().add_query().add_reply("1" * 15)),
    (
        "format",
        "112 bits",
        lambda: SequenceBuilder().request_rn16().add_ack().add_reply(append_crc(EPC_REPLY[:96])),
    ),
    (
        "format",
        "33 bits",
        lambda: SequenceBuilder().open_tag().add_access("Read").add_reply(SUCCESS_REPLY),
    ),
    ("CRC", "1Ch, but its bits give 1Dh", lambda: SequenceBuilder().add_bits(flip_bit(QUERY, 21))),
    ("CRC", "CRC CDD3h", lambda: SequenceBuilder().add_bits(flip_bit(SELECT, 30))),
    (
        "CRC",
        "EPC ends in CRC 1835h",
        lambda: SequenceBuilder().request_rn16().add_ack().add_reply(flip_bit(EPC_REPLY, 40)),
    ),
    (
        "CRC",
        "Data",
        lambda: SequenceBuilder().open_tag().add_access("Read").add_reply(flip_bit(READ_REPLY, 3)),
    ),
    (
        "CRC",
        "BlockPermalock",
        lambda: SequenceBuilder().open_tag().add_bits(flip_bit(build_block_permalock(0), 20)),
    ),
    (
        "RN16",
        "A5C2h, but the tag's RN16 was A5C3h",
        lambda: SequenceBuilder().request_rn16().add_ack(rn16=0xA5C2),
    ),
    (
        "RN16",
        "ACK",
        lambda: (
            SequenceBuilder().request_rn16().add_ack(rn16=1).add_reply(EPC_REPLY).add_query_rep()
        ),
    ),
    (
        "RN16",
        "ACK",
        lambda: SequenceBuilder().add_query().add_reply("0" + "x" * 15).add_ack(rn16=0x8000),
    ),
    ("RN16", "Req_RN", lambda: SequenceBuilder().read_tag().add_command("Req_RN", rn16=1)),
    (
        "handle",
        "handle is 1601h",
        lambda: SequenceBuilder().open_tag().add_access("Read", handle=RN16),
    ),
    ("handle", "ACK", lambda: SequenceBuilder().open_tag().add_ack()),
    (
        "handle",
        "Success",
        lambda: (
            SequenceBuilder()
            .open_tag()
            .add_access("Lock")
            .add_reply(append_crc("0" * 17), 900, has_pilot=True)
        ),
    ),
    ("sequence", "no tag has sent an RN16", lambda: SequenceBuilder().add_query().add_ack()),
    (
        "sequence",
        "no tag has sent an RN16",
        lambda: SequenceBuilder().request_rn16().add_command("NAK").add_ack(),
    ),
    (
        "sequence",
        "no tag is acknowledged",
        lambda: SequenceBuilder().request_rn16().add_command("Req_RN", rn16=RN16),
    ),
    (
        "sequence",
        "no tag has sent a handle",
        lambda: SequenceBuilder().read_tag().add_access("Read"),
    ),
    (
        "sequence",
        "follow a Req_RN",
        lambda: SequenceBuilder().open_tag().add_access("Read").add_access("Write"),
    ),
    (
        "sequence",
        "halves of a password",
        lambda: send_first_password_half("Access").add_access("Read"),
    ),
    (
        "sequence",
        "S0, but the round's is S2",
        lambda: SequenceBuilder().add_query(session=2).add_query_rep(),
    ),
    (
        "sequence",
        "no Query has opened",
        lambda: SequenceBuilder().add_query().add_bits(SELECT).add_query_rep(),
    ),
    (
        "sequence",
        "no Query has opened",
        lambda: SequenceBuilder().add_query().set_carrier(False).set_carrier(True).add_query_rep(),
    ),
    ("sequence", "carrier is off", lambda: SequenceBuilder().set_carrier(False).add_query()),
    (
        "sequence",
        "follows no command",
        lambda: SequenceBuilder().add_query().add_command("NAK").add_reply(format_word(1)),
    ),
    (
        "sequence",
        "follows no command",
        lambda: SequenceBuilder().request_rn16().add_reply(format_word(1)),
    ),
]


@pytest.mark.parametrize(("rule", "detail", "build_sequence"), FAULT_CASES)
def test_audit_fault_is_reported_once(rule, detail, build_sequence):
    (violation,) = audit(build_sequence().build_batches()).violations
    assert violation.rule == rule
    assert detail in violation.detail


CONFORMING_CASES = {
    "a long pause after an abandoned RN16": lambda: (
        SequenceBuilder().request_rn16().add_query_rep(5000)
    ),
    "a long pause, then a new round": lambda: SequenceBuilder().read_tag().add_query(1e6),
    "a late NAK": lambda: SequenceBuilder().read_tag().add_command("NAK", 900),
    "a late QueryRep after EPCs collided": lambda: (
        SequenceBuilder().request_rn16().add_ack().add_reply("x" * 128).add_query_rep(900)
    ),
    "interrupting a collision": lambda: (
        SequenceBuilder().add_query().add_reply("x" * 16).add_query_rep(-300)
    ),
    "a short T2 after a collision": lambda: (
        SequenceBuilder().add_query().add_reply("x" * 16).add_query_rep(10)
    ),
    "interrupting a single reply": lambda: SequenceBuilder().request_rn16().add_query_rep(-300),
    "resolving a collision": lambda: (
        SequenceBuilder()
        .add_query()
        .add_reply("1x1x" * 4)
        .add_ack(rn16=0xBAEF)
        .add_reply(EPC_REPLY)
    ),
    "a collision stored as two rows": lambda: (
        SequenceBuilder().request_rn16(1).add_reply(format_word(RN16), -570).add_ack()
    ),
    "requesting the EPC again": lambda: SequenceBuilder().read_tag().add_ack().add_reply(EPC_REPLY),
    "repeating an ACK without a reply": lambda: (
        SequenceBuilder().request_rn16().add_ack().add_ack().add_reply(EPC_REPLY)
    ),
    "an EPC with a response": lambda: (
        SequenceBuilder().request_rn16().add_ack().add_reply(EPC_REPLY + append_crc(format_word(7)))
    ),
    "any pause once a tag is open": lambda: (
        SequenceBuilder()
        .open_tag()
        .add_access("Read", 1e6)
        .add_reply(READ_REPLY)
        .add_query_rep(1e5)
    ),
    "an ACK with the handle": lambda: (
        SequenceBuilder()
        .open_tag()
        .add_ack(9000, HANDLE)
        .add_reply(EPC_REPLY)
        .add_access("Read", 9000)
    ),
    "an error reply": lambda: (
        SequenceBuilder().open_tag().add_access("Read").add_reply(MEMORY_LOCKED_REPLY)
    ),
    "a delayed error": lambda: (
        SequenceBuilder()
        .open_tag()
        .add_access("Lock")
        .add_reply(MEMORY_LOCKED_REPLY, 4000, has_pilot=True)
    ),
    "Access": lambda: (
        send_first_password_half("Access")
        .request_cover_code()
        .add_access("Access")
        .add_reply(HANDLE_REPLY)
        .add_access("Read")
    ),
    "a wrong password": lambda: (
        send_first_password_half("Access")
        .request_cover_code()
        .add_access("Access")
        .request_cover_code()
        .add_access("Read")
    ),
    "abandoning a password": lambda: send_first_password_half("Access").add_query_rep(),
    "Kill": lambda: (
        send_first_password_half("Kill")
        .request_cover_code()
        .add_access("Kill")
        .add_reply(SUCCESS_REPLY, 9000, has_pilot=True)
    ),
    "a first Kill without a reply": lambda: (
        SequenceBuilder().open_tag().request_cover_code().add_access("Kill").add_query_rep()
    ),
    "reading permalocks": lambda: (
        SequenceBuilder()
        .open_tag()
        .add_bits(build_block_permalock(0))
        .add_reply(append_crc("0" + format_word(0) + format_word(HANDLE)))
    ),
    "permalocking": lambda: (
        SequenceBuilder()
        .open_tag()
        .add_bits(build_block_permalock(1))
        .add_reply(SUCCESS_REPLY, 5000, has_pilot=True)
    ),
    "a custom command": lambda: (
        SequenceBuilder()
        .open_tag()
        .add_bits(format_word(0xE007) + "101")
        .add_reply("11", 7000)
        .add_query_rep()
    ),
    "NXP's command with the scan's code": lambda: (
        SequenceBuilder().open_tag().add_bits(append_crc(format_word(0xE001) + format_word(HANDLE)))
    ),
    "a reserved code that opens a round": lambda: (
        SequenceBuilder()
        .add_bits(SELECT)
        .add_bits("1011" * 9, has_preamble=True)
        .add_reply("1" * 21, 40)
        .add_ack()
        .add_query_rep()
    ),
    "a scan": lambda: (
        SequenceBuilder()
        .add_bits(SCAN, has_preamble=True)
        .add_reply("1")
        .add_query_rep()
        .add_reply(format_word(1))
        .add_query_rep(900)
    ),
    "another RTcal after a pause": lambda: (
        SequenceBuilder().add_query().add_bits(SELECT, 600, tari=20, rtcal=50)
    ),
    "a short frequency hop": lambda: (
        SequenceBuilder()
        .add_query()
        .set_carrier(False, frequency_khz=1)
        .set_carrier(True, 200, frequency_khz=2)
    ),
    "noise detected as a reply": lambda: (
        SequenceBuilder().add_query().add_reply("", 720, is_damaged=1).add_ack(10)
    ),
    "a command that was not decoded": lambda: (
        SequenceBuilder()
        .add_bits(SELECT)
        .add_bits("", is_damaged=1)
        .add_reply(format_word(1))
        .add_query_rep()
    ),
}


@pytest.mark.parametrize("case", CONFORMING_CASES)
def test_audit_conforming_sequence_has_no_violation(case):
    assert CONFORMING_CASES[case]().find_violated_rules() == []


def test_audit_command_after_second_kill_violates_cw_hold():
    assert send_first_password_half("Kill").request_cover_code().add_access(
        "Kill"
    ).add_query_rep().find_violated_rules() == ["CW hold"]


def test_audit_capture_starting_at_any_frame_has_no_violation():
    builder = (
        send_first_password_half("Kill")
        .request_cover_code()
        .add_access("Kill")
        .add_reply(SUCCESS_REPLY, 9000, has_pilot=True)
        .add_inventory()
    )
    while len(builder.rows) > 1:
        assert builder.find_violated_rules() == []
        del builder.rows[0]
    with pytest.raises(InputError, match="no frames that can be checked"):  # only a reply is left
        builder.find_violated_rules()


def test_audit_passive_capture_missing_any_reply_has_no_violation():
    builder = (
        SequenceBuilder()
        .open_tag()
        .request_cover_code()
        .add_access("Write")
        .add_reply(SUCCESS_REPLY, 3000, has_pilot=True)
        .add_query_rep()
    )
    rows = builder.rows
    for missed_row in (row for row in rows if row["event"] == TraceEvent.REPLY):
        builder.rows = [row for row in rows if row is not missed_row]
        assert builder.find_violated_rules(has_all_replies=False) == []


@pytest.mark.parametrize(("early_us", "expected_rules"), [(-1, []), (1, ["overlap"])])
def test_audit_ack_before_earliest_rn16_end_violates_overlap(early_us, expected_rules):
    earliest_end_us = 238 + 23 * 25 / 1.04
    without_reply = SequenceBuilder().add_query().add_ack(gap_us=earliest_end_us - early_us)
    assert without_reply.find_violated_rules(has_all_replies=False) == expected_rules
    with_damaged_reply = (
        SequenceBuilder().add_query().add_reply("", gap_us=245, blf_ratio=0.4, is_damaged=1)
    )
    assert (
        with_damaged_reply.add_ack(
            gap_us=earliest_end_us - early_us - 245 - 7 * 25 / 0.4
        ).find_violated_rules()
        == expected_rules
    )


def test_audit_passive_capture_accepts_other_rn16_only_if_tag_replies():
    assert (
        SequenceBuilder()
        .request_rn16()
        .add_ack(rn16=7)
        .add_reply(EPC_REPLY)
        .find_violated_rules(has_all_replies=False)
        == []
    )
    assert SequenceBuilder().request_rn16().add_ack(rn16=7).add_query_rep().find_violated_rules(
        has_all_replies=False
    ) == ["RN16"]


def test_audit_noisy_crc_error_is_violation_only_if_strict():
    frames = (
        SequenceBuilder()
        .request_rn16()
        .add_ack()
        .add_reply(flip_bit(EPC_REPLY, 40), is_noisy=1)
        .add_command("NAK")
        .build_batches()
    )
    report = audit(frames)
    assert report.passed
    assert report.notes[0].endswith("`strict=True`): 1.")
    assert [violation.rule for violation in audit(frames, strict=True).violations] == ["CRC"]


def test_audit_two_readers_are_checked_independently():
    builder = SequenceBuilder().add_inventory(1)
    builder.rows += (
        SequenceBuilder(20, 60, 256 / 3, 1, 4, reader=5)
        .add_inventory(2)
        .request_rn16()
        .add_ack(81)
        .rows
    )
    (violation,) = audit(builder.build_batches()).violations
    assert (violation.rule, violation.reader) == ("T2", 5)


def test_audit_batch_boundaries_do_not_change_report():
    builder = (
        SequenceBuilder()
        .add_inventory(slot_count=6)
        .open_tag()
        .add_access("Read", 60)
        .add_reply(READ_REPLY, 270)
        .add_query_rep()
    )
    expected_report, rows = audit(builder.build_batches()), builder.rows
    batches = []
    for row_index, row in enumerate(rows):
        builder.rows = [row]
        batches += builder.build_batches(frame_number=row_index)
    assert len(expected_report.violations) == 2
    assert audit(batches) == expected_report


def test_audit_rule_without_input_is_not_checked():
    builder = SequenceBuilder().request_rn16().add_ack().add_reply(EPC_REPLY)
    del builder.rows[:2]
    statuses = {verdict.rule: verdict.status for verdict in audit(builder.build_batches()).rules}
    assert statuses["CRC"] == statuses["Tari"] == "passed"
    for rule in ("T1", "T2", "T5", "BLF", "TRcal", "RN16", "pulse width"):
        assert statuses[rule] == "not checked"


def test_audit_keep_limits_stored_violations_but_not_count():
    builder = SequenceBuilder().add_query()
    for _ in range(3000):
        builder.add_query_rep(100)
    report = audit(builder.build_batches(), keep=2500)
    assert (report.violation_count, report.rule("T4").violations) == (6000, 3000)
    stored_frame_numbers = [
        violation.frame for violation in report.violations if violation.rule == "T4"
    ]
    assert stored_frame_numbers == list(range(1, 2501))


def test_audit_budget_accounts_for_all_air_time():
    builder = (
        SequenceBuilder()
        .set_carrier(True, 0)
        .add_bits(SELECT)
        .add_query()
        .add_query_rep()
        .add_reply("x" * 16)
    )
    builder.add_query_rep().add_reply(format_word(RN16)).add_query_rep().add_reply(
        format_word(RN16)
    ).add_ack().add_reply(EPC_REPLY)
    builder.add_command("Req_RN", rn16=RN16).add_reply(HANDLE_REPLY).set_carrier(
        False, 5125
    ).set_carrier(True, 2000)
    report = audit(builder.build_batches())
    assert {entry.use: (entry.count, entry.air_us) for entry in report.budget} == {
        "idle": (2, 1500 + 5000),
        "select": (1, 112.5 + 53 * 25 + SELECT.count("1") * 25 + 314.5),
        "empty": (1, 1012.5 + 314.5),
        "collided": (1, 212.5 + 250 + 575 + 125),
        "unread": (1, 212.5 + 250 + 575 + 125),
        "read": (1, 212.5 + 250 + 575 + 125 + 787.5 + 250 + 3375 + 125),
        "access": (1, builder.rows[-3]["end_us"] - builder.rows[-4]["start_us"] + 125),
        "carrier off": (1, 2000),
    }
    assert report.air_us == builder.now_us


BIT_STRINGS = st.one_of(
    st.text("01", max_size=70),
    st.sampled_from([QUERY, SELECT, SCAN, EPC_REPLY, "0000", "01" + format_word(RN16)]),
)


@given(
    st.lists(
        st.tuples(st.sampled_from(TraceEvent), BIT_STRINGS, st.integers(0, 10**6)), max_size=30
    )
)
def test_list_frames_arbitrary_frames_agree_with_audit(rows):
    events, bits, starts_ns = zip((TraceEvent.COMMAND, QUERY, 0), *rows, strict=True)
    symbols = {"tari_ns": 25e3, "rtcal_ns": 75e3, "trcal_ns": 2e5}
    frames = [
        create_frame_batch(
            starts_ns, [start_ns + 1000 for start_ns in starts_ns], events, bits, **symbols
        )
    ]
    listed_count = sum(len(frame.broken) for frame in list_frames(frames))
    assert 0 < listed_count <= audit(frames).violation_count
