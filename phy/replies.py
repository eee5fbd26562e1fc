"""Tag replies (Gen2 v2.0.1 §6.3.2.12, annex I): parsing, EPC extraction and truncation.

A reply has no code of its own, so its type follows from the preceding command. An EPC reply, the
reply to an ACK, is a PC word, the EPC and a CRC-16. If a Select requested truncation, it is five
zeros, the EPC bits after the Select's mask, and a CRC-16. Lengths are in bits.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.kernel import inline
from .bits import PackedBits, bits_to_hex, get_bits, pack_bits, unpack_bits
from .commands import COMMAND_KINDS_BY_NAME, ParsedFrame, build_parsed_frame
from .crc import compute_integer_crc, crc_bits, is_crc_valid
from .custom_commands import find_codec_by_name

MAX_EPC_WORDS = 31
TRUNCATED_HEADER_BITS = 5  # in the position of the PC word's length field
MIN_EPC_REPLY_LENGTH = TRUNCATED_HEADER_BITS + 16

_PC_BYTES = _CRC_BYTES = 2
_XI_MASK = 0b10  # the XPC indicator, in the PC word's first byte
_HEX_BY_BYTE = np.array([f"{byte:02X}" for byte in range(256)], "S2")

_SLOT_COMMANDS = ("Query", "QueryRep", "QueryAdjust", "Scan")
_HANDLE_COMMANDS = ("Req_RN", "Access", "Kill")
_HEADER_COMMANDS = ("Read", "Write", "Kill", "Lock", "BlockWrite", "BlockErase", "BlockPermalock")


class TagError(IntEnum):
    """The code in an error reply."""

    OTHER = 0x00
    NOT_SUPPORTED = 0x01
    INSUFFICIENT_PRIVILEGES = 0x02
    MEMORY_OVERRUN = 0x03
    MEMORY_LOCKED = 0x04
    CRYPTO_SUITE = 0x05
    NOT_ENCAPSULATED = 0x06
    BUFFER_OVERFLOW = 0x07
    SECURITY_TIMEOUT = 0x08
    INSUFFICIENT_POWER = 0x0B
    NON_SPECIFIC = 0x0F


@inline
def get_epc_word_count(bits: PackedBits) -> int:
    """Return the length field of an EPC reply's PC word, which is 0 in a truncated reply."""
    return get_bits(bits, 0, TRUNCATED_HEADER_BITS)


@inline
def compute_epc_reply_length(word_count: Any) -> Any:
    """Return the length of a PC word, `word_count` words and a CRC-16. Accepts an array."""
    return 16 * (word_count + 2)


@inline
def is_truncated_epc_reply(bits: PackedBits, length: int) -> bool:
    """Check for a truncated reply. One of 32 bits is ambiguous, and counts as an empty EPC."""
    return get_epc_word_count(bits) == 0 and length != compute_epc_reply_length(0)


@inline
def is_epc_length_valid(bits: PackedBits, length: int) -> bool:
    """Check that an EPC reply is truncated, or has the `length` that its PC word specifies."""
    word_count = get_epc_word_count(bits)
    return word_count == 0 or length == compute_epc_reply_length(word_count)


@inline
def is_epc_reply_valid(bits: PackedBits, length: int) -> bool:
    """Check an EPC reply's length and CRC. The CRC alone accepts 1 in 65,536 corrupted replies."""
    return is_epc_length_valid(bits, length) and is_crc_valid(bits, length, 16)


def is_plain_epc_reply(bit_rows: PackedBits, lengths: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Check each row for a nonempty, untruncated EPC of the specified length, with no XPC word."""
    first_bytes = bit_rows[:, 0].astype(np.int64)
    word_counts = first_bytes >> 8 - TRUNCATED_HEADER_BITS
    is_complete = (word_counts > 0) & (lengths == compute_epc_reply_length(word_counts))
    return is_complete & (first_bytes & _XI_MASK == 0)


def _locate_epcs(reply_offsets: Any, lengths: Any) -> tuple[Any, Any]:
    """Return the (start, stop) byte offsets of the EPCs in untruncated replies.

    Accepts integers or arrays. The span is everything between the PC word and the CRC, so it
    includes any XPC words; only `parse_reply` removes those.
    """
    starts = reply_offsets + _PC_BYTES
    byte_counts = lengths // 8 - _PC_BYTES - _CRC_BYTES
    return starts, starts + byte_counts * (byte_counts > 0)


def _slice_epcs(
    data: Any, units_per_byte: int, bit_rows: PackedBits, lengths: NDArray[np.integer]
) -> list[Any]:
    """Slice each row's EPC from `data`, which is all of `bit_rows` as bytes or as hex digits."""
    row_count, row_size = bit_rows.shape
    offsets = _locate_epcs(np.arange(row_count) * row_size, lengths.astype(np.int64))
    starts, stops = ((units_per_byte * column).tolist() for column in offsets)
    return [data[start:stop] for start, stop in zip(starts, stops, strict=True)]


def extract_epcs(bit_rows: PackedBits, lengths: NDArray[np.integer]) -> list[str]:
    """Return the EPC in each row of the 2-D `bit_rows`, in upper-case hex."""
    used_bytes = bit_rows[:, : int(lengths.max(initial=0)) // 8]
    return _slice_epcs(used_bytes.tobytes().hex().upper(), 2, used_bytes, lengths)


def extract_epc_bytes(bit_rows: PackedBits, lengths: NDArray[np.integer]) -> list[bytes]:
    """Return the EPC in each row of the 2-D `bit_rows`, as bytes."""
    start, stop = _locate_epcs(0, int(lengths.max(initial=0)))
    if stop > start and (lengths == lengths[0]).all():  # the common case needs no Python loop
        epc_rows = np.ascontiguousarray(bit_rows[:, start:stop])
        return epc_rows.view(f"V{stop - start}").ravel().tolist()
    return _slice_epcs(bit_rows.tobytes(), 1, bit_rows, lengths)


def extract_epc_column(
    data: PackedBits, offsets: NDArray[np.integer], lengths: NDArray[np.integer]
) -> tuple[NDArray[np.int32], bytes]:
    """Extract the EPCs of the replies that start at byte `offsets` of `data`.

    Returns the two buffers of an Arrow string array: the offsets, and the upper-case hex text.
    """
    starts, stops = _locate_epcs(offsets, lengths)
    byte_counts = stops - starts
    output_offsets = np.cumsum(np.r_[0, byte_counts], dtype=np.int32)
    indices = np.arange(output_offsets[-1]) + np.repeat(starts - output_offsets[:-1], byte_counts)
    return 2 * output_offsets, _HEX_BY_BYTE[data[indices]].tobytes()


def restore_truncated_epc(reply_bits: str, mask_bits: str) -> str | None:
    """Return the EPC bits of a truncated reply, given the Select mask that matched their prefix.

    Returns None if `reply_bits` does not start with the truncation header.
    """
    if not reply_bits.startswith("0" * TRUNCATED_HEADER_BITS):
        return None
    return mask_bits + reply_bits[TRUNCATED_HEADER_BITS:-16]


def restore_truncated_replies(
    bit_rows: PackedBits, lengths: NDArray[np.integer], mask_bits: str
) -> None:
    """Rewrite each truncated row of `bit_rows` and `lengths`, in place, as a PC, EPC and CRC."""
    for index, row in enumerate(bit_rows):
        epc_bits = restore_truncated_epc(unpack_bits(row, int(lengths[index])), mask_bits)
        if epc_bits is not None and len(epc_bits) % 16 == 0:
            pc = len(epc_bits) // 16 << 16 - TRUNCATED_HEADER_BITS
            payload_bits = f"{pc & 0xFFFF:016b}{epc_bits}"
            packed = pack_bits(payload_bits + crc_bits(payload_bits))[: row.size]
            row[: packed.size], lengths[index] = packed, 8 * packed.size


def parse_reply(bits: str, command: str, may_be_truncated: bool = False) -> ParsedFrame:
    """Parse a tag's reply.

    Args:
        bits: The reply as a string of 0 and 1, with its CRC but without preamble or dummy bit.
        command: The name of the preceding command, such as "ACK". In the frame of a tag command
            plug-in, pass its name for QueryRep too.
        may_be_truncated: A Select has requested truncation. Otherwise, a truncated reply of 32
            bits is parsed as an empty EPC.

    Returns:
        A frame named RN16, Bit, Value, EPC, Handle, Data, Success or Error. Words are integers;
        EPCs and memory contents are hex strings. Bits that match no reply to `command` give a frame
        named Reply with `fault` set, and raise no exception.
    """
    length = len(bits)
    is_slot_reply = command in _SLOT_COMMANDS
    is_plugin = command not in COMMAND_KINDS_BY_NAME and find_codec_by_name(command) is not None
    if (is_slot_reply or is_plugin) and length == 1:
        return ParsedFrame("Bit", {"value": 0} if is_plugin and bits == "0" else {})
    if (is_slot_reply or is_plugin) and length == 16:
        return ParsedFrame("RN16", {"rn16": int(bits, 2)})
    if is_plugin and 1 < length < 16:
        return ParsedFrame("Value", {"value": int(bits, 2)})
    if (command == "ACK" or is_plugin) and length >= MIN_EPC_REPLY_LENGTH:
        return _parse_epc_reply(bits, may_be_truncated)
    if command in _HANDLE_COMMANDS and length == 32:
        return build_parsed_frame("Handle", {"rn16": int(bits[:16], 2)}, bits)
    if command in _HEADER_COMMANDS and length >= 33:
        handle, body = int(bits[-32:-16], 2), bits[1:-32]
        if bits[0] == "1" and len(body) == 8:
            return build_parsed_frame("Error", {"error": int(body, 2), "handle": handle}, bits)
        if bits[0] == "0" and not body:
            return build_parsed_frame("Success", {"handle": handle}, bits)
        if bits[0] == "0" and len(body) % 16 == 0:
            return build_parsed_frame("Data", {"data": bits_to_hex(body), "handle": handle}, bits)
    return ParsedFrame("Reply", {}, fault=f"no reply to {command} has these {length} bits")


def _parse_epc_reply(bits: str, may_be_truncated: bool) -> ParsedFrame:
    length, value, pc = len(bits), int(bits, 2), int(bits[:16], 2)
    word_count = pc >> 16 - TRUNCATED_HEADER_BITS
    expected_length = compute_epc_reply_length(word_count)
    if word_count == 0 and (may_be_truncated or length != expected_length):
        return build_parsed_frame("EPC", {"truncated": restore_truncated_epc(bits, "")}, bits)
    if length != expected_length:
        fault = f"its PC word specifies {expected_length} bits, but it has {length}"
        return ParsedFrame("EPC", {"pc": pc}, fault=fault)
    # XI indicates one XPC word before the EPC, and that word's first bit indicates a second.
    xpc_word_count = 1 + int(bits[16]) if pc >> 8 & _XI_MASK else 0
    epc_bytes = value.to_bytes(length >> 3)[_PC_BYTES + 2 * xpc_word_count : -_CRC_BYTES]
    crc_ok = compute_integer_crc(value >> 16, length - 16, 16) == value & 0xFFFF
    return ParsedFrame("EPC", {"pc": pc, "epc": epc_bytes.hex().upper()}, 16, crc_ok)
