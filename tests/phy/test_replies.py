from itertools import pairwise

import numpy as np
import pytest
from bit_notation import expand_bits
from hypothesis import given, strategies as st

from gen2emu.phy.bits import hex_to_bits, pack_bits, unpack_bits
from gen2emu.phy.crc import crc_bits
from gen2emu.phy.replies import (
    extract_epc_bytes,
    extract_epc_column,
    extract_epcs,
    is_epc_reply_valid,
    is_plain_epc_reply,
    is_truncated_epc_reply,
    parse_reply,
    restore_truncated_epc,
    restore_truncated_replies,
)

HANDLE = 0x1601
ROW_SIZE = 66
EPCS = st.lists(st.binary(min_size=2, max_size=2), max_size=31).map(b"".join)


def append_crc_bits(bits):
    return bits + crc_bits(bits)


def build_epc_reply(epc, pc_flags=0):
    pc = len(epc) // 2 << 11 | pc_flags
    return append_crc_bits(hex_to_bits(f"{pc:04X}{epc.hex()}"))


def pack_rows(replies):
    """Return the packed rows and the lengths, with stale bytes after each reply."""
    bit_rows = np.full((len(replies), ROW_SIZE), 0xA5, np.uint8)
    for row, bits in zip(bit_rows, replies, strict=True):
        packed = pack_bits(bits)
        row[: packed.size] = packed
    return bit_rows, np.array([len(bits) for bits in replies], np.int16)


@pytest.mark.parametrize(
    ("command", "groups", "name", "fields"),
    [
        ("Req_RN", "1601h 5B04h", "Handle", {"rn16": HANDLE}),
        ("Read", "0 DEADC0DEh 1601h B813h", "Data", {"data": "DEADC0DE", "handle": HANDLE}),
        ("Write", "0 1601h 7C15h", "Success", {"handle": HANDLE}),
        ("Write", "1 04h 1601h 6566h", "Error", {"error": 4, "handle": HANDLE}),
        ("ACK", "00000 6666h C390h", "EPC", {"truncated": expand_bits("6666h")}),
        ("ACK", "0800h 1111h CCAEh", "EPC", {"pc": 0x800, "epc": "1111"}),
    ],
)
def test_parse_reply_standard_examples_returns_expected_fields(command, groups, name, fields):
    parsed = parse_reply(expand_bits(groups), command)
    assert (parsed.name, parsed.fields, parsed.crc_ok) == (name, fields, True)


@pytest.mark.parametrize("xpc", ["0001", "80010002"])
def test_parse_reply_with_xpc_words_excludes_them_from_epc(xpc):
    bits = build_epc_reply(bytes.fromhex(f"{xpc}ABCD"), pc_flags=0x200)
    assert parse_reply(bits, "ACK").fields["epc"] == "ABCD"


def test_parse_reply_length_differs_from_pc_word_sets_fault():
    bits = append_crc_bits(expand_bits("1000h 1111h"))
    assert "64 bits, but it has 48" in parse_reply(bits, "ACK").fault
    assert not is_epc_reply_valid(pack_bits(bits), len(bits))


@given(st.lists(EPCS, max_size=5))
def test_epc_extractors_any_lengths_return_the_same_epcs(epcs):
    replies = [build_epc_reply(epc) for epc in epcs]
    bit_rows, lengths = pack_rows(replies)
    expected = [epc.hex().upper() for epc in epcs]
    assert [parse_reply(bits, "ACK").fields["epc"] for bits in replies] == expected
    assert extract_epcs(bit_rows, lengths) == expected
    assert extract_epc_bytes(bit_rows, lengths) == epcs
    offsets, text = extract_epc_column(bit_rows.ravel(), ROW_SIZE * np.arange(len(epcs)), lengths)
    assert offsets.dtype == np.int32
    assert [text[start:stop].decode() for start, stop in pairwise(offsets)] == expected


def test_is_plain_epc_reply_rejects_empty_truncated_xpc_and_wrong_length():
    replies = [
        build_epc_reply(b"\x11\x11"),
        build_epc_reply(b""),
        expand_bits("00000 6666h C390h"),
        build_epc_reply(b"\0\0\x11\x11", pc_flags=0x200),
        append_crc_bits(expand_bits("1000h 1111h")),
    ]
    bit_rows, lengths = pack_rows(replies)
    assert is_plain_epc_reply(bit_rows, lengths).tolist() == [True, False, False, False, False]
    is_truncated = list(map(is_truncated_epc_reply, bit_rows, lengths))
    assert is_truncated == [False, False, True, False, False]


@given(EPCS.filter(len), st.data())
def test_restore_truncated_replies_any_mask_length_rebuilds_full_reply(epc, data):
    epc_bits, full_reply = hex_to_bits(epc.hex()), build_epc_reply(epc)
    mask_length = data.draw(st.integers(1, len(epc_bits)))
    mask_bits = epc_bits[:mask_length]
    truncated_reply = append_crc_bits("00000" + epc_bits[mask_length:])
    assert restore_truncated_epc(truncated_reply, mask_bits) == epc_bits
    assert restore_truncated_epc(full_reply, mask_bits) is None
    bit_rows, lengths = pack_rows([truncated_reply, full_reply])
    restore_truncated_replies(bit_rows, lengths, mask_bits)
    assert list(map(unpack_bits, bit_rows, lengths)) == [full_reply, full_reply]
