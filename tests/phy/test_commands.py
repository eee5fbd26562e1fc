import pytest
from bit_notation import expand_bits
from hypothesis import given, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.phy.bits import hex_to_bits, pack_bits
from gen2emu.phy.command_fields import MIN_COMMAND_LENGTHS, get_validated_kind
from gen2emu.phy.commands import (
    COMMAND_KINDS_BY_NAME,
    COMMANDS,
    EBV,
    CommandKind,
    build_command,
    parse_command,
)
from gen2emu.phy.crc import crc_bits

HANDLE = 0x1601
BIT_STRINGS = st.text("01", min_size=1, max_size=160)


EXAMPLES = [
    ("Query", {}, "1000 0 00 0 00 00 0 0000 10000"),
    (
        "Query",
        {"dr": 1, "m": 2, "trext": 1, "sel": 3, "session": 2, "target": 1, "q": 4},
        "1000 1 10 1 11 10 1 0100 10011",
    ),
    (
        "Select",
        {"target": 4, "bank": 1, "pointer": 32, "mask": "00110000"},
        "1010 100 000 01 00100000 00001000 00110000 0 CDD3h",
    ),
    ("Req_RN", {"rn16": 0x1600}, "11000001 1600h 8B71h"),
    ("Access", {"password": 0xBACC, "handle": HANDLE}, "11000110 BACCh 1601h 63D6h"),
    ("Read", {"bank": 0, "pointer": 0, "words": 2, "handle": HANDLE}, "C2h 00 00h 02h 1601h A096h"),
    (
        "Write",
        {"bank": 1, "pointer": 2, "data": 0x436, "handle": HANDLE},
        "C3h 01 02h 0436160111FDh",
    ),
    ("Lock", {"mask": 48, "action": 32, "handle": HANDLE}, "C5h 0000110000 0000100000 1601h 6D59h"),
]


@pytest.mark.parametrize(("name", "fields", "groups"), EXAMPLES)
def test_build_and_parse_command_standard_examples_match(name, fields, groups):
    bits = expand_bits(groups)
    assert build_command(name, **fields) == bits
    parsed = parse_command(bits)
    assert (parsed.name, parsed.crc_ok) == (name, True)
    assert fields.items() <= parsed.fields.items()
    assert get_validated_kind(pack_bits(bits), len(bits)) == COMMAND_KINDS_BY_NAME[name]


def test_min_command_lengths_match_standard():
    lengths = {
        COMMANDS[kind].name: MIN_COMMAND_LENGTHS[kind]
        for kind in COMMANDS
        if kind != CommandKind.SCAN
    }
    assert list(lengths.values()) == [4, 18, 22, 9, 45, 8, 40, 58, 66, 59, 60, 56, 58, 58]


@pytest.mark.parametrize(
    ("value", "blocks"), [(0, "00"), (127, "7F"), (128, "8100"), (16383, "FF7F"), (16384, "818000")]
)
def test_ebv_build_boundary_values_returns_expected_blocks(value, blocks):
    assert EBV.build(value) == bytes(map(int, hex_to_bits(blocks)))


@given(st.integers(0, 2**35 - 1), st.text("01", max_size=255), st.lists(st.integers(0, 65535)))
def test_build_command_variable_length_fields_round_trip(pointer, mask, data):
    for name, fields in [
        ("Select", {"target": 4, "bank": 2, "pointer": pointer, "mask": mask}),
        ("BlockWrite", {"bank": 3, "pointer": pointer, "data": data, "handle": HANDLE}),
    ]:
        bits = build_command(name, **fields)
        assert fields.items() <= parse_command(bits).fields.items()
        assert get_validated_kind(pack_bits(bits), len(bits)) == COMMAND_KINDS_BY_NAME[name]


@given(
    st.sampled_from([declaration.code for declaration in COMMANDS.values()]),
    BIT_STRINGS,
    st.booleans(),
)
def test_get_validated_kind_random_bits_agrees_with_parse_command(code, body, has_crc):
    bits = code + body + (crc_bits(code + body) if has_crc else "")
    parsed = parse_command(bits)
    is_valid = parsed.fault is None and parsed.crc_ok is not False
    assert get_validated_kind(pack_bits(bits), len(bits)) == (
        COMMAND_KINDS_BY_NAME[parsed.name] if is_valid else CommandKind.INVALID
    )


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("Qery", {}, "Did you mean Query"),
        ("Query", {"sesion": 1}, "Did you mean session"),
        ("Query", {"q": 16}, "q number 16"),
        ("ACK", {}, "needs a value for 'rn16'"),
    ],
)
def test_build_command_invalid_input_raises_error_naming_it(name, fields, message):
    with pytest.raises(InputError, match=message):
        build_command(name, **fields)
