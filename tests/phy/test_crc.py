import pytest
from bit_notation import expand_bits

from gen2emu.phy.bits import hex_to_bits
from gen2emu.phy.crc import crc_bits


@pytest.mark.parametrize(
    ("data", "crc"),
    [
        ("0000", "E2F0"),  # annex F
        ("08001111", "CCAE"),
        ("100011112222", "968F"),
        ("1800111122223333", "78F6"),
        ("3000111122223333444455556666", "1835"),
        (b"123456789".hex(), "D64E"),
        ("3000E2004216CB60601500951ED6", "B91F"),  # sent by a real tag
    ],
)
def test_crc_bits_reference_messages_match_crc16(data, crc):
    assert crc_bits(hex_to_bits(data)) == hex_to_bits(crc)


def test_crc_bits_unaligned_captured_reply_matches_crc16():
    assert crc_bits(expand_bits("0 E200381160006015311Fh")) == expand_bits("F03Ah")


def test_crc_bits_check_string_matches_crc5():
    assert crc_bits(hex_to_bits(b"123456789".hex()), 5) == "00000"
