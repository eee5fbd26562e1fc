"""The declaration, encoding and parsing of tag command plug-ins."""

import json

import numpy as np
import pytest
from construct import BitsInteger, Computed, Const, Default, Enum, Flag, Int8ub, Struct, this
from hypothesis import given, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.phy import build_command, crc_bits, parse_command
from gen2emu.phy.bits import pack_bits
from gen2emu.phy.command_encoder import encode_command
from gen2emu.protocols import BitVector, PluginError, TagCommand, register_plugin

CODE_BITS = "1110000010000000"
COMPOUND_FIELDS = Struct(
    Const(0b10, BitsInteger(2)),
    "mode" / Enum(BitsInteger(1), off=0, on=1),
    "count" / Default(BitsInteger(2), 1),
    "data" / Struct("level" / BitsInteger(3, signed=True))[this.count],
    "vector" / BitVector,
)


def register_command(fields, name="Test", code=0xE080, **options):
    register_plugin("tag_command", name, TagCommand(name, code, fields, print, **options))


def test_build_command_compound_fields_give_expected_bits():
    register_command(COMPOUND_FIELDS)
    bits = build_command("Test", m=2, mode="on", data=[{"level": -1}], vector=[1, 0, 1])
    payload = CODE_BITS + "0100" + "10" + "1" + "01" + "111" + "000000000011" + "101"
    assert bits == payload + crc_bits(payload)
    frame = parse_command(bits)
    assert (frame.name, frame.crc_ok) == ("Test", True)
    assert json.loads(json.dumps(frame.fields)) == {
        **{"dr": 0, "m": 2, "trext": 0, "mode": "on", "count": 1},
        **{"data": [{"level": -1}], "vector": "101"},
    }


@given(st.lists(st.integers(1, 70), max_size=4), st.sampled_from([0, 5, 16]), st.data())
def test_integer_fields_match_construct(widths, crc_width, data):
    subcons = [f"f{index}" / BitsInteger(width) for index, width in enumerate(widths)]
    register_command(Struct("on" / Flag, *subcons), crc_width=crc_width)
    values = {item.name: data.draw(st.integers(0, 2 ** item.sizeof() - 1)) for item in subcons}
    values["on"] = data.draw(st.booleans())
    bits = build_command("Test", **values)
    assert encode_command("Test", values)[:2] == (pack_bits(bits).tobytes(), len(bits))
    assert parse_command(bits).fields == {"dr": 0, "m": 0, "trext": 0} | values
    assert parse_command(bits + "0").fault and parse_command(bits[:-1]).fault


@given(st.sampled_from(["", "0000101"]), st.text("01", max_size=80))
def test_parse_command_any_bits_give_json_or_fault(prefix, bits):
    register_command(COMPOUND_FIELDS, crc_width=5)
    frame = parse_command(CODE_BITS + prefix + bits)
    assert frame.name == "Test"
    assert frame.fault or "vector" in json.dumps(frame.fields)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"code": 0xC1}, "code is 193"),
        ({"code": 0xE001}, "that of Scan"),
        ({"fields": [1]}, "construct Struct"),
        ({"fields": Struct("m" / Flag)}, "'m' is reserved"),
        ({"reply": 17}, "reply is 17"),
        ({"crc_width": 8}, "crc_width is 8"),
        ({"state": {"items": object}}, "state must map"),
        ({"state": ["items"]}, "state must map"),
    ],
)
def test_tag_command_invalid_attribute_raises(options, message):
    with pytest.raises(PluginError, match=f"'Test' is invalid: .*{message}"):
        register_command(**{"fields": Struct()} | options)


@pytest.mark.parametrize(
    ("field", "value", "error_type", "message"),
    [
        (Int8ub, 200, PluginError, "one byte per bit"),
        (Computed(lambda context: 1 / 0), None, PluginError, "ZeroDivisionError"),
        (BitVector, np.ones(4096, bool), InputError, "at most 4,095 bits"),
        (BitVector, [0, 2], InputError, "sequence of 0 and 1"),
        (BitsInteger(4), np.int64(16), InputError, "out of range"),
    ],
)
def test_build_command_invalid_field_names_command(field, value, error_type, message):
    register_command(Struct("value" / field))
    with pytest.raises(error_type, match=f"Test.*{message}"):
        build_command("Test", value=value)


def test_build_command_duplicate_code_names_both_plugins():
    register_command(Struct())
    register_command(Struct(), name="Other")
    with pytest.raises(PluginError, match="'Other' has the same code, 0xE080, as 'Test'"):
        build_command("Test")
