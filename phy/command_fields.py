"""The command declarations as constants that kernels can use.

`QUERY.q` is that field's (offset, width) in bits. Offsets assume a pointer of one EBV block and an
empty mask or data field; `shift_field` and `get_handle` locate the fields that follow those.
"""

from collections import namedtuple
from typing import Any

import numpy as np
from construct import SizeofError

from ..base.kernel import inline, step
from .bits import BitField, PackedBits, get_bits, get_field, put_bits
from .commands import COMMANDS, MAX_EBV_BLOCKS, SCAN_START_BITS, CommandKind
from .crc import append_crc, is_crc_valid


def _build_layout(kind: CommandKind) -> Any:
    """Return a named tuple of the command's code, as `value`, and a BitField for each field."""
    declaration = COMMANDS[kind]
    fields = {"code": (0, len(declaration.code))}
    offset = len(declaration.code)
    for field in declaration.fields.subcons:
        try:
            width = field.sizeof()
        except (SizeofError, KeyError):
            width = 8 if field.name == "pointer" else 0
        fields[field.name] = (offset, width)
        offset += width
    fields["crc"] = (offset, declaration.crc_width)
    return namedtuple(declaration.name, ["value", *fields])(  # pyright: ignore
        int(declaration.code, 2), *fields.values()
    )


_LAYOUTS = {kind: _build_layout(kind) for kind in COMMANDS}
QUERY_REP = _LAYOUTS[CommandKind.QUERY_REP]
ACK = _LAYOUTS[CommandKind.ACK]
QUERY = _LAYOUTS[CommandKind.QUERY]
QUERY_ADJUST = _LAYOUTS[CommandKind.QUERY_ADJUST]
SELECT = _LAYOUTS[CommandKind.SELECT]
NAK = _LAYOUTS[CommandKind.NAK]
SCAN = _LAYOUTS[CommandKind.SCAN]
REQ_RN = _LAYOUTS[CommandKind.REQ_RN]
READ = _LAYOUTS[CommandKind.READ]
WRITE = _LAYOUTS[CommandKind.WRITE]
KILL = _LAYOUTS[CommandKind.KILL]
LOCK = _LAYOUTS[CommandKind.LOCK]
ACCESS = _LAYOUTS[CommandKind.ACCESS]
BLOCK_WRITE = _LAYOUTS[CommandKind.BLOCK_WRITE]
BLOCK_ERASE = _LAYOUTS[CommandKind.BLOCK_ERASE]


def _tabulate_field(name: str) -> np.ndarray:
    """Return a row of offsets and a row of widths, indexed by kind. An absent field is (0, 0)."""
    return np.array([getattr(_LAYOUTS.get(kind), name, (0, 0)) for kind in CommandKind]).T.copy()


# Indexed by CommandKind.
_CRC_OFFSETS, CRC_WIDTHS = _tabulate_field("crc")
MIN_COMMAND_LENGTHS = _CRC_OFFSETS + CRC_WIDTHS
RESUMING_SCAN_LENGTH = int(MIN_COMMAND_LENGTHS[CommandKind.SCAN]) + SCAN_START_BITS
_POINTER_OFFSETS = _tabulate_field("pointer")[0]


def _match_first_byte(byte: int) -> CommandKind:
    matches = (kind for kind in COMMANDS if f"{byte:08b}".startswith(COMMANDS[kind].code[:8]))
    return next(matches, CommandKind.INVALID)


_KIND_BY_FIRST_BYTE = np.array([_match_first_byte(byte) for byte in range(256)], np.int8)


@inline
def get_command_kind(bits: PackedBits, length: int) -> int:
    """Return the CommandKind of a frame's code, without validating the remaining bits."""
    kind = int(np.int64(_KIND_BY_FIRST_BYTE[bits[0]])) if length >= 2 else 0
    if kind == CommandKind.SCAN and (
        length < SCAN.code[1] or get_field(bits, SCAN.code) != SCAN.value
    ):
        return CommandKind.INVALID.value
    return kind


@step
def read_pointer(bits: PackedBits, length: int, offset: int) -> tuple[int, int]:
    """Return the value of the EBV at `offset`, and its width in excess of one 8-bit block."""
    value = 0
    for extra_width in range(0, min(8 * MAX_EBV_BLOCKS, length - offset - 7), 8):
        block = get_bits(bits, offset + extra_width, 8)
        value = value << 7 | block & 0x7F
        if block < 0x80:
            return value, extra_width
    return value, length  # unterminated: this width fails every length check


@inline
def shift_field(field: BitField, extra_width: int) -> BitField:
    """Return `field` as located after `extra_width` more bits of variable-length fields."""
    return field[0] + extra_width, field[1]


@inline
def get_handle(bits: PackedBits, length: int) -> int:
    """Return the handle or RN16 of an access command, which is the word before its CRC."""
    return get_bits(bits, length - 32, 16)


@step
def _compute_variable_length(kind: int, bits: PackedBits, length: int) -> int:
    """Return the expected length of a command that has a pointer field."""
    extra_width = read_pointer(bits, length, int(_POINTER_OFFSETS[kind]))[1]
    min_length = int(MIN_COMMAND_LENGTHS[kind]) + extra_width
    if length >= min_length and kind == CommandKind.SELECT:
        return min_length + get_field(bits, shift_field(SELECT.length, extra_width))
    if length >= min_length and kind == CommandKind.BLOCK_WRITE:
        return min_length + 16 * get_field(bits, shift_field(BLOCK_WRITE.words, extra_width))
    return min_length


@inline
def is_length_valid(kind: int, bits: PackedBits, length: int) -> bool:
    """Check `length` against the length implied by `kind` and the frame's own fields."""
    if _POINTER_OFFSETS[kind]:
        return length == _compute_variable_length(kind, bits, length)
    if kind == CommandKind.SCAN and length == RESUMING_SCAN_LENGTH:
        return True
    return kind != CommandKind.INVALID and length == MIN_COMMAND_LENGTHS[kind]


@inline
def get_scan_start(bits: PackedBits, length: int) -> int:
    """Return the slot that a Scan opens: its `start` field, or 0 if it has none."""
    return get_bits(bits, SCAN.start[0], SCAN_START_BITS) if length == RESUMING_SCAN_LENGTH else 0


@inline
def get_validated_kind(bits: PackedBits, length: int) -> int:
    """Return a frame's CommandKind, or INVALID if its length or CRC is wrong."""
    kind = get_command_kind(bits, length)
    if is_length_valid(kind, bits, length) and (
        CRC_WIDTHS[kind] == 0 or is_crc_valid(bits, length, int(CRC_WIDTHS[kind]))
    ):
        return kind
    return CommandKind.INVALID.value


@inline
def append_code_and_crc(bits: PackedBits, layout: Any) -> int:
    """Write the code and CRC of a fixed-length command whose fields are set. Return its length."""
    put_bits(bits, 0, layout.code[1], layout.value)
    crc_offset, crc_width = layout.crc
    return append_crc(bits, crc_offset, crc_width) if crc_width else crc_offset
