"""Bit strings, most significant bit first.

The public API takes text such as "0110". Kernels take the same bits packed into bytes. Lengths,
offsets and widths are in bits.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError
from ..base.kernel import inline, step

PackedBits: TypeAlias = NDArray[np.uint8]
# The (offset, width) of a field within a frame.
BitField: TypeAlias = tuple[int, int]

_POPCOUNT_TABLE = np.array([byte.bit_count() for byte in range(256)], np.int8)


def normalize_bits(text: str) -> str:
    """Remove spaces and underscores from `text`. Raise InputError if the result is not binary."""
    bits = "".join(text.replace("_", " ").split())
    if invalid_characters := bits.strip("01"):
        raise InputError(
            f"bits are written with 0 and 1, but {text[:60]!r} has {invalid_characters[0]!r}."
        )
    return bits


def hex_to_bits(text: str) -> str:
    """Convert each hex digit of `text` to four bits, ignoring whitespace."""
    try:
        return "".join(f"{int(digit, 16):04b}" for digit in "".join(text.split()))
    except (ValueError, AttributeError):
        raise InputError(f"{text!r:.60} is not hex. Use a string of 0 to 9 and A to F.") from None


def bits_to_hex(bits: str) -> str:
    """Convert `bits` to upper-case hex, padding the last digit with zeros on the right."""
    return pack_bits(bits).tobytes().hex().upper()[: (len(bits) + 3) // 4]


def pack_bits(bits: str) -> PackedBits:
    return np.packbits(np.frombuffer(bits.encode(), np.uint8) & 1)


def unpack_bits(packed: PackedBits, length: int) -> str:
    return (np.unpackbits(packed, count=length) + ord("0")).tobytes().decode()


@inline
def get_byte_count(length: int) -> int:
    """Return the number of bytes that hold `length` bits."""
    return (length + 7) >> 3


@inline
def get_bits(packed: PackedBits, offset: int, width: int) -> int:
    """Read an unsigned integer of `width` bits, at most 56, at `offset`."""
    value = np.int64(0)
    for index in range(offset >> 3, get_byte_count(offset + width)):
        value = value << 8 | np.int64(packed[index])
    return int(value >> (-(offset + width) & 7) & (1 << width) - 1)


@inline
def put_bits(packed: PackedBits, offset: int, width: int, value: int) -> None:
    """Write `value` to `width` bits, at most 56, at `offset`, preserving all other bits."""
    shift = -(offset + width) & 7
    mask = ((1 << width) - 1) << shift
    shifted_value = int(np.int64(value)) << shift & mask
    for index in range(get_byte_count(offset + width) - 1, (offset >> 3) - 1, -1):
        packed[index] = (np.int64(packed[index]) & ~mask | shifted_value) & 0xFF
        mask >>= 8
        shifted_value >>= 8


@inline
def get_field(packed: PackedBits, field: BitField) -> int:
    return get_bits(packed, field[0], field[1])


@inline
def put_field(packed: PackedBits, field: BitField, value: int) -> None:
    put_bits(packed, field[0], field[1], value)


@step
def copy_bits(
    source: PackedBits, source_offset: int, length: int, target: PackedBits, target_offset: int
) -> None:
    for offset in range(0, length, 8):
        width = min(8, length - offset)
        value = get_bits(source, source_offset + offset, width)
        put_bits(target, target_offset + offset, width, value)


@inline
def count_ones(packed: PackedBits, length: int) -> int:
    """Count the set bits among the first `length`."""
    one_count = 0
    for index in range(length >> 3):
        one_count += int(_POPCOUNT_TABLE[packed[index]])
    if length & 7:
        one_count += int(_POPCOUNT_TABLE[np.int64(packed[length >> 3]) >> (8 - (length & 7))])
    return one_count
