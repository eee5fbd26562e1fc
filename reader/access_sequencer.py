"""The compiled part of access: send a table of commands to the acknowledged tag.

`access.py` encodes the table. Only the handle, the cover code and the CRC depend on the tag, so
only those are filled in here.
"""

from enum import IntEnum

from ..base.kernel import Record, inline, step
from ..phy.bits import get_bits, get_byte_count, put_bits
from ..phy.command_traits import has_delayed_reply
from ..phy.commands import CommandKind
from ..phy.crc import append_crc
from ..phy.frame_records import is_reply_intact
from ..phy.timing import T5_MAX_NS
from .state import Mac

_HANDLE_REPLY_BITS = 32  # a handle or RN16, and a CRC
_SUCCESS_REPLY_BITS = 33  # the same after a header bit
_ERROR_REPLY_BITS = _SUCCESS_REPLY_BITS + 8


class AccessStatus(IntEnum):
    """The result of an access command. A value of 0 or more is the tag's error code."""

    OK = -1
    SILENT = -2
    CORRUPTED = -3


@step
def write_access_command(mac: Mac) -> int:
    """Write the command at `access_index` to the MAC's command bits. Return its length."""
    state = mac.state[0]
    entry, bits = mac.access_commands[state.access_index], state.command.bits
    for byte_index in range(get_byte_count(entry.length)):
        bits[byte_index] = entry.bits[byte_index]
    if entry.cover_offset:
        plain_word = get_bits(bits, entry.cover_offset, 16)
        put_bits(bits, entry.cover_offset, 16, plain_word ^ state.cover_code)
    put_bits(bits, entry.length - 32, 16, state.handle)
    return append_crc(bits, entry.length - 16, 16)


@inline
def _classify_access_reply(kind: int, reply: Record) -> int:
    """Return the AccessStatus or error code of `reply` to a command of `kind`."""
    if reply.length == 0:
        return AccessStatus.SILENT.value
    if not is_reply_intact(reply):
        return AccessStatus.CORRUPTED.value
    has_header = kind == CommandKind.READ or has_delayed_reply(kind)
    if reply.length == _HANDLE_REPLY_BITS:
        is_valid = not has_header or kind == CommandKind.KILL
    elif has_header and reply.length == _ERROR_REPLY_BITS and reply.bits[0] >= 0x80:
        return get_bits(reply.bits, 1, 8)
    else:
        data_length = reply.length - _SUCCESS_REPLY_BITS
        is_valid = has_header and reply.bits[0] < 0x80 and data_length >= 0 and not data_length & 15
    return AccessStatus.OK.value if is_valid else AccessStatus.CORRUPTED.value


@step
def process_access_reply(mac: Mac) -> bool:
    """Consume the reply to the command at `access_index`. Return True if another command follows.

    The last command of an operation, or a failed one, appends a record to `mac.access_results`.
    """
    state = mac.state[0]
    entry, reply = mac.access_commands[state.access_index], state.reply
    status = _classify_access_reply(entry.kind, reply)
    is_ok = status == AccessStatus.OK
    if status == AccessStatus.SILENT:
        state.pause_read_count = 0  # the inventory must learn the EPC, to skip its next read
        if has_delayed_reply(entry.kind):
            state.now_ns = state.last_frame_end_ns + T5_MAX_NS
    elif is_ok and entry.kind == CommandKind.REQ_RN:
        state.cover_code = get_bits(reply.bits, 0, 16)
        if entry.requests_handle:
            state.handle = state.cover_code
    if entry.ends_operation or not is_ok:
        result = mac.access_results[state.access_result_count]
        state.access_result_count += 1
        result.read_index, result.command_index = state.read_count - 1, state.access_index
        result.status, result.data_size = status, 0
        if is_ok and entry.kind == CommandKind.READ:
            result.data_size = (reply.length - _SUCCESS_REPLY_BITS) >> 3
            bits, data = reply.bits, result.data
            for index in range(result.data_size):  # drop the header bit; faster than `copy_bits`
                data[index] = (bits[index] << 1 | bits[index + 1] >> 7) & 0xFF
    state.access_index += 1
    return is_ok and state.access_index < len(mac.access_commands)
