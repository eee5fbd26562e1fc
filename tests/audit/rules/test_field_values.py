"""Field values and truncation that Gen2 forbids are reported, and those that it allows are not."""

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

from gen2emu.audit import audit, list_frames
from gen2emu.phy import build_command

HANDLE_REPLY = append_crc(format_word(HANDLE))
TABLE_I2_CODES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 0x0B, 0x0F}


def build_select(length=16, **fields):
    defaults = {"target": 4, "bank": 1, "pointer": 32, "mask": "0" * length}
    return build_command("Select", **defaults | fields)


def send_selects(*selects, sel=3):
    builder = SequenceBuilder()
    for select in selects:
        builder.add_bits(select)
    return builder.add_command("Query", sel=sel)


def add_epc_reply(builder, payload):
    return builder.add_reply(format_word(RN16)).add_ack().add_reply(append_crc(payload))


def add_truncated_reply(builder, bit_count=80):
    return add_epc_reply(builder, "00000" + "1" * bit_count)


def send_kill(builder, rfu=0):
    return builder.request_cover_code().add_command("Kill", password=1, rfu=rfu, handle=HANDLE)


def send_both_kills():
    return send_kill(send_kill(SequenceBuilder().open_tag()).add_reply(HANDLE_REPLY))


def send_block_command(name, **fields):
    return SequenceBuilder().open_tag().add_command(name, bank=3, handle=HANDLE, **fields)


PLAIN, TRUNCATING = build_select(), build_select(truncate=1)
VIOLATING_CASES = [
    *(("format", f"Target {n:03b}", send_selects(build_select(target=n))) for n in (5, 6, 7)),
    ("format", "Pointer 32", send_selects(build_select(4, bank=0))),
    ("format", "Length 4", send_selects(build_select(4, bank=0, pointer=0))),
    ("format", "RFU bits 111", send_kill(SequenceBuilder().open_tag(), rfu=7)),
    ("format", "WordCount 0", send_block_command("BlockErase", pointer=200, words=0)),
    ("format", "WordCount 0", send_block_command("BlockWrite", pointer=0, data=[])),
    ("format", "two XPC words", add_epc_reply(send_selects(), f"{0x0A00_8000:032b}")),
    ("format", "32 bits", send_both_kills().add_reply(HANDLE_REPLY)),
    (
        "format",
        "33 bits",
        send_kill(SequenceBuilder().open_tag()).add_reply(SUCCESS_REPLY, has_pilot=True),
    ),
    ("format", "533 bits", add_truncated_reply(send_selects(TRUNCATING), 512)),
    (
        "sequence",
        "halves of a password",
        send_kill(SequenceBuilder().open_tag()).add_reply(HANDLE_REPLY).add_ack(rn16=HANDLE),
    ),
    ("truncation", "Target 010", send_selects(build_select(target=2, truncate=1))),
    ("truncation", "MemBank 10", send_selects(build_select(bank=2, truncate=1))),
    ("truncation", "bit 1Fh", send_selects(build_select(pointer=16, truncate=1))),
    ("truncation", "bit 210h", send_selects(build_select(pointer=0x201, truncate=1))),
    ("truncation", "not in the last", send_selects(TRUNCATING, PLAIN)),
    ("truncation", "Sel is 00", add_truncated_reply(send_selects(TRUNCATING, sel=0))),
    ("truncation", "Sel is 01", add_truncated_reply(send_selects(sel=1))),
    ("truncation", "no Select asserted", add_truncated_reply(send_selects(PLAIN))),
    ("truncation", "79 bits", add_truncated_reply(send_selects(TRUNCATING), 79)),
]


@pytest.mark.parametrize(("rule", "detail", "builder"), VIOLATING_CASES)
def test_audit_forbidden_field_is_reported_once(rule, detail, builder):
    (violation,) = audit(builder.build_batches()).violations
    assert violation.rule == rule
    assert detail in violation.detail


CONFORMING_CASES = {
    "file type": send_selects(build_select(8, bank=0, pointer=0)),
    "mask from the PC word into the EPC": send_selects(build_select(pointer=17, truncate=1)),
    "mask to the last possible EPC bit": send_selects(build_select(pointer=0x200, truncate=1)),
    "empty mask": add_truncated_reply(send_selects(build_select(0, truncate=1)), 96),
    "mask of the whole EPC": add_truncated_reply(send_selects(build_select(96, truncate=1)), 0),
    "Truncate in the last Select": add_truncated_reply(send_selects(PLAIN, TRUNCATING, sel=2)),
    "repeated Selects": send_selects(PLAIN, TRUNCATING, PLAIN, TRUNCATING),
    "later round": add_truncated_reply(send_selects(TRUNCATING).add_command("Query", sel=3)),
    "Select after the round": send_selects(TRUNCATING).add_bits(PLAIN).add_query(),
    "Select before the capture": add_truncated_reply(send_selects()),
    "tag that missed the Select": add_epc_reply(send_selects(TRUNCATING), EPC_REPLY[:-16]),
    "empty EPC": add_epc_reply(send_selects(PLAIN, sel=0), format_word(0)),
    "one XPC word": add_epc_reply(send_selects(), f"{0x0A00_0001:032b}"),
    "BlockErase of one word": send_block_command("BlockErase", pointer=128, words=1),
}


@pytest.mark.parametrize("case", CONFORMING_CASES)
def test_audit_allowed_field_has_no_violation(case):
    assert CONFORMING_CASES[case].find_violated_rules() == []


@pytest.mark.parametrize("code", [*range(17), 0x40, 0x55, 0xFF])
def test_audit_error_code_outside_table_i2_violates_format(code):
    reply = append_crc(f"1{code:08b}{format_word(HANDLE)}")
    builder = SequenceBuilder().open_tag().add_access("Read").add_reply(reply)
    assert builder.find_violated_rules() == ([] if code in TABLE_I2_CODES else ["format"])


def test_list_frames_32_bit_truncated_reply_is_not_an_empty_epc():
    builder = add_truncated_reply(send_selects(build_select(85, truncate=1)), 11)
    assert builder.find_violated_rules() == []
    assert list(list_frames(builder.build_batches()))[-1].fields == {"truncated": "1" * 11}
