"""Program requests: commands with a jump for each class of reply (docs/wire-protocol.md).

The tag process interprets a program to transmit its commands. The reader interprets it again over
the response, to check each transmission against the command that its MAC chose.
"""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from ..base.kernel import Record, inline, step
from ..base.memory_copy import copy_bytes
from ..phy.bits import PackedBits, get_bits, put_bits, put_field
from ..phy.command_fields import ACK
from ..phy.crc import append_crc
from ..phy.frame_records import COMMAND, ReaderAction, has_valid_epc, is_reply_intact
from .messages import BINARY_MESSAGE_KIND, HEADER_BYTES, read_uint32, write_uint32

PROGRAM_MESSAGE_KIND = BINARY_MESSAGE_KIND | int.from_bytes(b"\0\0PG", "little")
MAX_INSTRUCTIONS = 4096
MAX_LOOP_COUNT = 1 << 16
MAX_INSTRUCTION_BITS = 256
MAX_DELAY_NS = 1 << 60

# Jump targets other than an instruction index.
RETURN_TARGET = 0xFFFC  # plus a ReplyClass: take the calling instruction's jump for that class
END_TARGET = 0xFFFF  # as `subroutine`: the instruction calls none
END_TABLE_ENTRY = 0xFF  # in the jump table, instead of an instruction index

_COMMAND_HEADER_BYTES: int = COMMAND["header"].itemsize
PROGRAM_HEADER_BYTES = HEADER_BYTES + _COMMAND_HEADER_BYTES + 8  # loop count and jump table size
_TABLE_SIZE_OFFSET = _COMMAND_HEADER_BYTES + 4
_TRCAL_OFFSET: int = (COMMAND.fields or {})["trcal_ns"][1]
_ACK_LENGTH: int = sum(ACK.rn16)
_MIN_HANDLE_COMMAND_LENGTH = 32  # the handle and the CRC-16

Instructions: TypeAlias = Any  # an array of INSTRUCTION records


class ReplyClass(IntEnum):
    """The index into an instruction's `targets`."""

    SILENT = 0
    VALID = 1
    INVALID = 2


class ReplyCheck(IntEnum):
    """The condition, besides the absence of a bit collision, for ReplyClass.VALID."""

    NONE = 0
    RN16 = 1  # 16 bits
    EPC = 2  # a valid CRC-16, and the length that the PC word gives
    CRC16 = 3


class InstructionFlag(IntEnum):
    """The bits of an instruction's `flags`."""

    PREAMBLE = 1  # instead of a frame-sync
    ECHO = 2  # insert the saved word as the command's RN16 or handle
    SAVE = 4  # save the first 16 bits of a valid reply
    TENTATIVE = 8  # the next request may discard this transmission, and every later one
    SLOT = 16  # the jump ends a slot of the current frame, and counts as a backward jump


_MAX_FLAGS = sum(InstructionFlag)

INSTRUCTION = np.dtype(
    [
        ("delay_ns", "<i8"),  # added to the start time that the request's waits give
        ("targets", "<u2", len(ReplyClass)),
        ("subroutine", "<u2"),  # called after a valid reply, instead of the jump
        ("length", "<u2"),
        ("check", "u1"),
        ("flags", "u1"),
        ("frame_slot_count", "<u2"),  # if not 0, the instruction starts a frame of this size
        ("table_offset", "<u2"),  # of that frame's entries in the jump table
        ("bits", "u1", MAX_INSTRUCTION_BITS // 8),
    ],
    align=True,
)
INSTRUCTION_BYTES: int = INSTRUCTION.itemsize

PROGRAM_STATE = np.dtype(
    [
        ("command", COMMAND),  # of the current instruction
        ("index", "i8"),
        ("caller_index", "i8"),  # END_TARGET outside a subroutine
        ("saved_word", "i8"),
        ("loop_count", "i8"),  # remaining backward jumps
        ("trcal_ns", "i8"),
        ("instruction_count", "i8"),
        # Current frame
        ("remaining_slot_count", "i8"),
        ("nonempty_slot_count", "i8"),
        ("valid_slot_count", "i8"),
        ("table_offset", "i8"),
    ],
    align=True,
)


class ProgramFault(IntEnum):
    """The result of `validate_program`."""

    NONE = 0
    INVALID_FIELD = 1
    INVALID_TARGET = 2
    ENDLESS = 3


def view_instructions(message_bytes: memoryview) -> Instructions:
    """Return the MAX_INSTRUCTIONS records that follow the program header in `message_bytes`."""
    return np.frombuffer(message_bytes, INSTRUCTION, MAX_INSTRUCTIONS, PROGRAM_HEADER_BYTES)


@inline
def encode_program_header(request: Record, command: Record, trcal_ns: int, loop_count: int) -> None:
    """Make `request` a program with the start time and symbol timing of `command`."""
    request.kind = PROGRAM_MESSAGE_KIND
    copy_bytes(request.body, 0, command.header, 0, _COMMAND_HEADER_BYTES)
    write_uint32(request.body, _TRCAL_OFFSET, trcal_ns)
    write_uint32(request.body, write_uint32(request.body, _COMMAND_HEADER_BYTES, loop_count), 0)


@inline
def get_table_size(request: Record) -> int:
    """Return the size in bytes of the jump table that follows the instructions of `request`."""
    return read_uint32(request.body, _TABLE_SIZE_OFFSET)


@inline
def get_table_start(instruction_count: int) -> int:
    """Return the offset of the jump table in the body of a program."""
    return PROGRAM_HEADER_BYTES - HEADER_BYTES + instruction_count * INSTRUCTION_BYTES


@inline
def get_table_index(nonempty_count: int, valid_count: int) -> int:
    """Return the index, among one frame's jump table entries, of the one for these slot counts."""
    return nonempty_count * (nonempty_count + 1) // 2 + valid_count


@inline
def encode_jump_table(request: Record, instruction_count: int, table: PackedBits) -> None:
    """Append `table` to the instructions of `request`, whose header is already written."""
    write_uint32(request.body, _TABLE_SIZE_OFFSET, len(table))
    copy_bytes(request.body, get_table_start(instruction_count), table, 0, len(table))


@step
def validate_program(request: Record, instructions: Instructions, count: int) -> tuple[int, int]:
    """Check the first `count` instructions. Return a ProgramFault, and the instruction's index."""
    has_loop_limit = 0 < read_uint32(request.body, _COMMAND_HEADER_BYTES) <= MAX_LOOP_COUNT
    for index in range(count):
        instruction = instructions[index]
        length = instruction.length
        can_echo = length == _ACK_LENGTH or length >= _MIN_HANDLE_COMMAND_LENGTH
        if not (
            0 < length <= MAX_INSTRUCTION_BITS
            and 0 <= instruction.delay_ns <= MAX_DELAY_NS
            and instruction.check <= ReplyCheck.CRC16
            and instruction.flags <= _MAX_FLAGS
            and (can_echo or not instruction.flags & InstructionFlag.ECHO.value)
        ):
            return ProgramFault.INVALID_FIELD.value, index
        if instruction.subroutine != END_TARGET and not index < instruction.subroutine < count:
            return ProgramFault.INVALID_TARGET.value, index
        is_slot = instruction.flags & InstructionFlag.SLOT.value != 0
        for reply_class in range(ReplyClass.INVALID.value + 1):
            target = instruction.targets[reply_class]
            if count <= target < RETURN_TARGET:
                return ProgramFault.INVALID_TARGET.value, index
            if (is_slot or target <= index) and not has_loop_limit:
                return ProgramFault.ENDLESS.value, index
    return ProgramFault.NONE.value, 0


@inline
def _load_command(program: Record, instruction: Record) -> None:
    """Write the bits of `instruction` to `program.command`, and start its frame if it has one."""
    if instruction.frame_slot_count:
        program.remaining_slot_count = instruction.frame_slot_count
        program.nonempty_slot_count = program.valid_slot_count = 0
        program.table_offset = instruction.table_offset
    command, length = program.command, int(np.int64(instruction.length))
    command.length = length
    command.trcal_ns = program.trcal_ns if instruction.flags & InstructionFlag.PREAMBLE.value else 0
    copy_bytes(command.bits, 0, instruction.bits, 0, MAX_INSTRUCTION_BITS // 8)
    if instruction.flags & InstructionFlag.ECHO.value:
        if length == _ACK_LENGTH:
            put_field(command.bits, ACK.rn16, program.saved_word)
        else:
            put_bits(command.bits, length - _MIN_HANDLE_COMMAND_LENGTH, 16, program.saved_word)
            append_crc(command.bits, length - 16, 16)


@step
def start_program(program: Record, request: Record, instructions: Instructions, count: int) -> None:
    """Set the PROGRAM_STATE `program` to the first of `count` valid instructions of `request`."""
    program.instruction_count, program.remaining_slot_count = count, 0
    command = program.command
    copy_bytes(command.header, 0, request.body, 0, _COMMAND_HEADER_BYTES)
    command.action = ReaderAction.SEND
    program.index, program.caller_index, program.saved_word = 0, END_TARGET, 0
    program.loop_count = read_uint32(request.body, _COMMAND_HEADER_BYTES)
    program.trcal_ns = command.trcal_ns
    _load_command(program, instructions[0])


@inline
def _classify_reply(reply: Record, check: int) -> int:
    """Return the ReplyClass of `reply` under the ReplyCheck `check`."""
    if reply.length == 0:
        return ReplyClass.SILENT.value
    if check == ReplyCheck.EPC:
        is_valid = has_valid_epc(reply)
    elif check == ReplyCheck.CRC16:
        is_valid = is_reply_intact(reply)
    else:
        is_valid = not reply.has_collision and (check == ReplyCheck.NONE or reply.length == 16)
    return ReplyClass.VALID.value if is_valid else ReplyClass.INVALID.value


@inline
def _count_slot(program: Record, request: Record, reply_class: int, target: int) -> int:
    """Count a slot. Return `target`, or the jump table's target if the slot ends its frame."""
    program.nonempty_slot_count += reply_class != ReplyClass.SILENT
    program.valid_slot_count += reply_class == ReplyClass.VALID
    program.remaining_slot_count -= 1
    if program.remaining_slot_count:
        return target
    offset = program.table_offset
    offset += get_table_index(program.nonempty_slot_count, program.valid_slot_count)
    if offset >= get_table_size(request):
        return END_TARGET
    entry = int(np.int64(request.body[get_table_start(program.instruction_count) + offset]))
    return entry if entry < min(program.instruction_count, END_TABLE_ENTRY) else END_TARGET


@inline
def advance_program(
    program: Record,
    request: Record,
    instructions: Instructions,
    reply: Record,
    earliest_start_ns: int,
) -> bool:
    """Jump according to `reply`, and load the next command. Return False if the program ends."""
    index, is_call = program.index, False
    instruction = instructions[index]
    reply_class = _classify_reply(reply, instruction.check)
    target = int(np.int64(instruction.targets[reply_class]))
    if reply_class == ReplyClass.VALID:
        if instruction.flags & InstructionFlag.SAVE.value and reply.length >= 16:
            program.saved_word = get_bits(reply.bits, 0, 16)
        if instruction.subroutine != END_TARGET:
            program.caller_index, target = index, int(np.int64(instruction.subroutine))
            is_call = True
    if RETURN_TARGET <= target < END_TARGET and program.caller_index != END_TARGET:
        index, program.caller_index = program.caller_index, END_TARGET
        reply_class = target - RETURN_TARGET
        target = int(np.int64(instructions[index].targets[reply_class]))
    is_slot_end = instructions[index].flags & InstructionFlag.SLOT.value != 0 and not is_call
    if is_slot_end:
        target = _count_slot(program, request, reply_class, target)
    program.loop_count -= is_slot_end or target <= index
    if target >= RETURN_TARGET or program.loop_count < 0:
        return False
    program.index = target
    program.command.start_ns = earliest_start_ns + instructions[target].delay_ns
    _load_command(program, instructions[target])
    return True
