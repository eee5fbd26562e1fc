"""The parts from which commands are declared with construct, at one byte per bit."""

from typing import Any, NamedTuple

import numpy as np
from construct import (
    Adapter,
    BitsInteger,
    ConstructError,
    Default,
    Flag,
    GreedyBytes,
    Prefixed,
    Renamed,
    Struct,
    Subconstruct,
)
from numpy.typing import NDArray

_VECTOR_LENGTH_BITS = 12


class CommandDeclaration(NamedTuple):
    """A command's format: `code`, then `fields`, then a CRC of `crc_width` bits over both."""

    name: str
    code: str
    fields: Struct
    crc_width: int = 16


class TrailingField(Subconstruct):
    """A last field that a command may omit. Its value is then None."""

    def __init__(self, field: Any) -> None:
        super().__init__(field)
        self.flagbuildnone = True

    def _parse(self, stream: Any, context: Any, path: Any) -> Any:
        is_omitted = stream.tell() == len(stream.getvalue())
        return None if is_omitted else self.subcon.parse_stream(stream)

    def _build(self, obj: Any, stream: Any, context: Any, path: Any) -> Any:
        return None if obj is None else super()._build(obj, stream, context, path)  # pyright: ignore

    def _sizeof(self, context: Any, path: Any) -> int:  # pyright: ignore
        return 0


class _BitVectorAdapter(Adapter):
    def _decode(self, obj: bytes, context: Any, path: Any) -> NDArray[np.bool_]:
        return np.frombuffer(obj, np.bool_)

    def _encode(self, obj: Any, context: Any, path: Any) -> bytes:
        bits = (
            np.array([bit == "1" if bit in "01" else 2 for bit in obj]) if type(obj) is str else obj
        )
        bits = np.asarray(bits)
        if bits.ndim != 1 or not ((bits == 0) | (bits == 1)).all():
            raise ConstructError("a bit vector must be a sequence of 0 and 1", path)
        if len(bits) >> _VECTOR_LENGTH_BITS:
            raise ConstructError(f"a bit vector has at most 4,095 bits; got {len(bits):,}", path)
        return bits.astype(np.uint8).tobytes()


BitVector = _BitVectorAdapter(Prefixed(BitsInteger(_VECTOR_LENGTH_BITS), GreedyBytes))
"""A field of a 12-bit length and that many bits. Its value is a numpy array of booleans."""


def declare_optional(width: int) -> Default:
    """Declare an integer field of `width` bits whose default is 0."""
    return Default(BitsInteger(width), 0)


REPLY_CODING = (
    "dr" / declare_optional(1),  # 0: 8; 1: 64/3
    "m" / declare_optional(2),  # 0: FM0; 1 to 3: Miller 2, 4, 8
    "trext" / declare_optional(1),
)


def declare_custom_command(
    name: str, code: int, fields: Struct, crc_width: int = 16
) -> CommandDeclaration:
    """Declare a command of a 16-bit `code`, Query's reply coding, `fields` and a CRC."""
    all_fields = Struct(*REPLY_CODING, *fields.subcons)
    return CommandDeclaration(name, f"{code:016b}", all_fields, crc_width)


class IntegerField(NamedTuple):
    """A field of fixed width, which is encoded and decoded without construct."""

    name: str
    width: int
    value_type: type[int]
    is_required: bool
    is_trailing: bool


def _describe_integer_field(subcon: Any) -> IntegerField | None:
    """Return None unless `subcon` is a flag or an unsigned integer, whose default, if any, is 0."""
    inner, is_trailing = subcon, False
    while _has_type(inner, Renamed, TrailingField) or (
        _has_type(inner, Default) and not inner.value
    ):
        is_trailing |= _has_type(inner, TrailingField)
        inner = inner.subcon
    is_integer = _has_type(inner, BitsInteger) and not (inner.signed or inner.swapped)
    if not subcon.name or not (
        _has_type(inner, type(Flag)) or (is_integer and type(inner.length) is int)
    ):
        return None
    value_type = int if is_integer else bool
    return IntegerField(
        subcon.name, inner.sizeof(), value_type, not subcon.flagbuildnone, is_trailing
    )


def _has_type(subcon: object, *types: type) -> bool:
    """Check the exact type, because a subclass may parse differently."""
    return type(subcon) in types


def list_integer_fields(declaration: CommandDeclaration) -> list[IntegerField] | None:
    """Describe the fields of `declaration`. Return None if any of them needs construct."""
    subcons = declaration.fields.subcons
    integer_fields = list(filter(None, map(_describe_integer_field, subcons)))
    return integer_fields if len(integer_fields) == len(subcons) else None


def encode_bit_bytes(bits: str) -> bytes:
    """Convert a bit string to one byte per bit."""
    return bits.encode().translate(bytes.maketrans(b"01", b"\0\1"))


def decode_bit_bytes(bit_bytes: bytes) -> str:
    """Convert one byte per bit to a bit string."""
    return bit_bytes.translate(bytes.maketrans(b"\0\1", b"01")).decode("latin-1")
