"""The binary messages that carry Gen2 commands and replies (docs/wire-protocol.md).

A request contains a chain of commands. Each has a condition on its reply under which the chain
continues, so a scan costs one round trip. `programs.py` has the request type with jumps.
All offsets are byte offsets into a message's body.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.kernel import Record, inline
from ..base.memory_copy import copy_bytes
from ..phy.bits import PackedBits, get_byte_count
from ..phy.command_fields import get_validated_kind
from ..phy.commands import CommandKind
from ..phy.frame_records import (
    COMMAND,
    FRAME_BYTES,
    MAX_FRAME_BITS,
    REPLY,
    has_valid_epc,
    is_reply_intact,
)

PROTOCOL_VERSION = 1
MAX_MESSAGE_BYTES = 1 << 22
BINARY_MESSAGE_KIND = 1  # a binary message's first byte; a JSON message starts with "{"
MALFORMED = -1  # returned instead of an offset

_UINT32_BYTES = 4
_COMMAND_HEADER_BYTES: int = COMMAND["header"].itemsize
_REPLY_HEADER_BYTES: int = REPLY["header"].itemsize
MAX_REPLY_BYTES = _UINT32_BYTES + _REPLY_HEADER_BYTES + 2 * FRAME_BYTES
HEADER_BYTES = 24

# The field names are those of the wire protocol.
MESSAGE = np.dtype(
    [
        ("kind", "<i4"),
        # In a response, the number of transmissions made. In a request, the number of tentative
        # transmissions to discard from the end of the previous response.
        ("sent", "<i4"),
        # Request only: commands after the first are timed by the waits, up to the deadline.
        ("deadline_ns", "<i8"),
        ("silence_wait_ns", "<i4"),
        ("reply_wait_ns", "<i4"),
        ("body", "u1", MAX_MESSAGE_BYTES - HEADER_BYTES),
    ],
    align=True,
)


class ContinueCondition(IntEnum):
    """The condition on a command's reply under which the chain continues."""

    IF_SILENT = 0
    IF_INTACT = 1
    ALWAYS = 2
    AT_START_TIME = 3  # always, and the next command keeps its own `start_ns`


def create_message() -> tuple[NDArray[Any], memoryview]:
    """Return an empty binary message as a record array for kernels and a byte view for sockets."""
    message = np.zeros(1, MESSAGE)
    message["kind"] = BINARY_MESSAGE_KIND
    return message, message.view(np.uint8).data


@inline
def should_continue_chain(condition: int, command: Record, reply: Record) -> bool:
    """Return whether the `reply` to `command` meets `condition`, a ContinueCondition."""
    if condition == ContinueCondition.IF_SILENT:
        return reply.length == 0
    if condition >= ContinueCondition.ALWAYS:
        return True
    if get_validated_kind(command.bits, command.length) == CommandKind.ACK:
        return has_valid_epc(reply)
    return is_reply_intact(reply)


@inline
def write_uint32(body: PackedBits, offset: int, value: int) -> int:
    """Write `value` at `offset`, and return the next offset."""
    for index in range(_UINT32_BYTES):
        body[offset + index] = value >> 8 * index & 0xFF
    return offset + _UINT32_BYTES


@inline
def read_uint32(body: PackedBits, offset: int) -> int:
    value = 0
    for index in range(_UINT32_BYTES):
        value |= int(np.int64(body[offset + index])) << 8 * index
    return value


@inline
def _write_bytes(body: PackedBits, offset: int, source: PackedBits, byte_count: int) -> int:
    copy_bytes(body, offset, source, 0, byte_count)
    return offset + byte_count


@inline
def _read_bytes(
    body: PackedBits, offset: int, end_offset: int, destination: PackedBits, byte_count: int
) -> int:
    """Copy `byte_count` bytes to `destination`. Return the next offset, or MALFORMED."""
    if offset == MALFORMED or offset + byte_count > end_offset:
        return MALFORMED
    copy_bytes(destination, 0, body, offset, byte_count)
    return offset + byte_count


@inline
def encode_command(
    body: PackedBits, offset: int, command: Record, repeat_count: int, condition: int
) -> int:
    """Write `command` at `offset`, and return the next offset."""
    offset = write_uint32(body, offset, repeat_count)
    offset = write_uint32(body, offset, condition)
    offset = _write_bytes(body, offset, command.header, _COMMAND_HEADER_BYTES)
    return _write_bytes(body, offset, command.bits, get_byte_count(command.length))


@inline
def decode_command(
    body: PackedBits, offset: int, end_offset: int, command: Record
) -> tuple[int, int, int]:
    """Read the command at `offset` into `command`.

    Return the next offset (or MALFORMED), the repeat count and the ContinueCondition.
    """
    header_offset = offset + 2 * _UINT32_BYTES
    bits_offset = _read_bytes(
        body, header_offset, end_offset, command.header, _COMMAND_HEADER_BYTES
    )
    if bits_offset == MALFORMED or not 0 <= command.length <= MAX_FRAME_BITS:
        return MALFORMED, 0, 0
    byte_count = get_byte_count(command.length)
    next_offset = _read_bytes(body, bits_offset, end_offset, command.bits, byte_count)
    return next_offset, read_uint32(body, offset), read_uint32(body, offset + _UINT32_BYTES)


@inline
def encode_reply(body: PackedBits, offset: int, transmission_index: int, reply: Record) -> int:
    """Write the `reply` to transmission `transmission_index` at `offset`. Return the next one."""
    byte_count = get_byte_count(reply.length)
    offset = write_uint32(body, offset, transmission_index)
    offset = _write_bytes(body, offset, reply.header, _REPLY_HEADER_BYTES)
    offset = _write_bytes(body, offset, reply.bits, byte_count)
    if not reply.has_collision:
        return offset
    return _write_bytes(body, offset, reply.collision_mask, byte_count)


@inline
def decode_reply(
    body: PackedBits, offset: int, end_offset: int, transmission_index: int, reply: Record
) -> int:
    """Read the reply to transmission `transmission_index` into `reply`, with length 0 for none.

    Return the next offset, or MALFORMED.
    """
    if offset + _UINT32_BYTES > end_offset or read_uint32(body, offset) != transmission_index:
        reply.length = reply.has_collision = 0
        return offset
    header_offset = offset + _UINT32_BYTES
    offset = _read_bytes(body, header_offset, end_offset, reply.header, _REPLY_HEADER_BYTES)
    if not 0 < reply.length <= MAX_FRAME_BITS:
        return MALFORMED
    byte_count = get_byte_count(reply.length)
    offset = _read_bytes(body, offset, end_offset, reply.bits, byte_count)
    if not reply.has_collision:
        return offset
    return _read_bytes(body, offset, end_offset, reply.collision_mask, byte_count)
