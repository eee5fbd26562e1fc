"""Builds the wire program that predicts the MAC's next commands.

A program has three parts, in this order:

1. A tree of slots. A copy of the MAC chose each slot's command for the outcomes that lead to it.
2. A loop of QueryReps. It is tentative unless the MAC is certain to send all of them.
3. The subroutine for a valid RN16: ACK, NAK, and the access commands that followed the last EPC.
"""

from typing import Any

from numpy.typing import NDArray

from ...base.constants import INFINITE_TIME_NS, MAX_Q
from ...base.kernel import Record, inline, step
from ...base.memory_copy import copy_bytes, copy_record
from ...phy.bits import put_field
from ...phy.command_fields import ACK, NAK, QUERY_REP, append_code_and_crc, get_command_kind
from ...phy.command_traits import is_access_command
from ...phy.commands import CommandKind
from ...transport.programs import (
    END_TARGET,
    MAX_INSTRUCTION_BITS,
    RETURN_TARGET,
    InstructionFlag,
    Instructions,
    ReplyCheck,
    ReplyClass,
    encode_program_header,
)
from ..mac import FAILED_ACK_PENALTY, MAX_STALL_SCORE, advance_mac
from ..q_policy.dispatch import QPolicy
from ..state import KEEP_Q, Mac, MacPhase, MacStatus, SlotOutcome

# The tree is deep if a new frame is likely within a few slots. Otherwise it matters only while
# another reader's commands interrupt a tentative loop.
_MIN_TREE_DEPTH, _MAX_TREE_DEPTH = 2, 4
_SHORT_LOOP_SLOTS = 8
_MIN_ADAPTIVE_LOOP_SLOTS = 128
_MAX_LOOP_SLOTS = 4096
_MIN_READS_FOR_SHORTER_LOOP = 512
# One MAC record for each slot that has successors, and one for all the others.
SCRATCH_STATE_COUNT = (3**_MAX_TREE_DEPTH - 1) // 2 + 1
MAX_ACCESS_COMMANDS = 16

_LOOP_PLACEHOLDER = RETURN_TARGET - 1  # the loop's index is known only when the tree is complete
_RETURN_SINGLE = RETURN_TARGET + ReplyClass.VALID.value
_RETURN_COLLIDED = RETURN_TARGET + ReplyClass.INVALID.value


@step
def advance_mac_out_of_line(mac: Mac, outcome: int) -> None:
    """Call `advance_mac`, which is thus compiled once instead of at each call site."""
    advance_mac(mac, outcome)


@step
def _set_instruction(instruction: Record, check: int, flags: int, target: int) -> None:
    """Set every field but the command's, with the same jump `target` for all replies."""
    instruction.check, instruction.flags, instruction.subroutine = check, flags, END_TARGET
    instruction.targets[0] = instruction.targets[1] = instruction.targets[2] = target
    instruction.delay_ns = instruction.frame_slot_count = 0


@step
def copy_command(instruction: Record, state: Record, check: int, flags: int) -> None:
    """Fill `instruction` with the pending command of the MAC record `state`."""
    command = state.command
    preamble_flag = InstructionFlag.PREAMBLE.value if command.trcal_ns else 0
    _set_instruction(instruction, check, flags | preamble_flag, END_TARGET)
    instruction.length = command.length
    copy_bytes(instruction.bits, 0, command.bits, 0, MAX_INSTRUCTION_BITS // 8)


@inline
def record_access_command(state: Record, access_commands: Instructions, count: int) -> int:
    """Append the MAC's pending command, if it is an access command. Return the new `count`."""
    command = state.command
    kind = get_command_kind(command.bits, command.length)
    if not is_access_command(kind):
        return count
    if count == MAX_ACCESS_COMMANDS or command.length > MAX_INSTRUCTION_BITS:
        return count
    flags = InstructionFlag.ECHO.value | InstructionFlag.TENTATIVE.value
    if count == 0 and kind == CommandKind.REQ_RN:  # its reply is the handle
        flags |= InstructionFlag.SAVE.value
    copy_command(access_commands[count], state, ReplyCheck.CRC16.value, flags)
    return count + 1


@inline
def _choose_tree_depth(state: Record) -> int:
    is_frame_short = state.policy == QPolicy.Q_ALGORITHM or state.remaining_slot_count <= 4
    return _MAX_TREE_DEPTH if is_frame_short else _MIN_TREE_DEPTH


@step
def build_tree(
    mac: Mac, scratch_states: NDArray[Any], instructions: Instructions
) -> tuple[int, bool]:
    """Write the MAC's pending slot command, ACK or NAK, and a tree of the slots after it.

    Return the number of instructions, and whether access commands follow a read.
    """
    root, has_access = scratch_states[0], False
    copy_record(root, mac.state[0])
    depth = _choose_tree_depth(root)
    root.deadline_ns = root.pause_ns = INFINITE_TIME_NS  # the request's deadline enforces both
    root.stall_score += depth * FAILED_ACK_PENALTY  # any collided slot may be a failed ACK
    root.reply.length = 0
    root.plugin_call.function_address = 0  # a plug-in must see only the slots that happen
    slot_flags = InstructionFlag.SAVE.value
    if root.policy == QPolicy.PLUGIN:  # it may end the frame after any slot
        slot_flags |= InstructionFlag.TENTATIVE.value
    check = ReplyCheck.EPC.value if root.phase == MacPhase.ACK else ReplyCheck.RN16.value
    copy_command(instructions[0], root, check, InstructionFlag.SAVE.value)
    count, level_start = 1, 0
    for level in range(depth):
        level_end = count
        for index in range(level_start, level_end):
            for outcome in range(3):
                child_index = count if level + 1 < depth else SCRATCH_STATE_COUNT - 1
                child_states = scratch_states[child_index : child_index + 1]
                child = child_states[0]
                copy_record(child, scratch_states[index])
                is_read = child.phase == MacPhase.SLOT and outcome == SlotOutcome.SINGLE
                if is_read:
                    child.phase = MacPhase.ACK
                advance_mac_out_of_line(Mac(child_states, *mac[1:]), outcome)
                if child.status != MacStatus.SEND:
                    continue
                if child.phase == MacPhase.SLOT:
                    instruction = instructions[count]
                    copy_command(instruction, child, ReplyCheck.RN16.value, slot_flags)
                    instruction.delay_ns = (
                        child.command.start_ns - child.last_frame_end_ns - child.silence_wait_ns
                    )
                    if level + 1 == depth and child.remaining_slot_count > 1:
                        for leaf_outcome in range(3):
                            instruction.targets[leaf_outcome] = _LOOP_PLACEHOLDER
                    instructions[index].targets[outcome] = count
                    count += 1
                elif is_read and is_access_command(
                    get_command_kind(child.command.bits, child.command.length)
                ):
                    instructions[index].targets[outcome], has_access = _LOOP_PLACEHOLDER, True
        level_start = level_end
    return count, has_access


@inline
def _plan_loop(state: Record) -> tuple[int, bool]:
    """Return the number of slots after the tree, and whether the MAC is certain to open them all.

    The certainty does not extend beyond a failed ACK or an access command.
    """
    tree_slot_count = _choose_tree_depth(state) + 1
    slot_count = min(state.remaining_slot_count - tree_slot_count, _MAX_LOOP_SLOTS)
    if state.policy == QPolicy.Q_ALGORITHM or slot_count < 1:
        return _SHORT_LOOP_SLOTS, False
    max_read_count = state.pause_read_count - state.read_count
    if state.remaining_read_count > 0:
        max_read_count = min(max_read_count, state.remaining_read_count)
    # The longer a frame has lasted, the longer it will.
    elapsed_count = (1 << state.q) - state.remaining_slot_count
    if state.policy == QPolicy.ADAPTIVE:
        slot_count = min(slot_count, _MIN_ADAPTIVE_LOOP_SLOTS + elapsed_count)
    elif state.policy == QPolicy.PLUGIN:
        slot_count = min(slot_count, _SHORT_LOOP_SLOTS + 8 * elapsed_count)
    elif (
        state.requested_q == KEEP_Q
        and state.stall_score + tree_slot_count + slot_count < MAX_STALL_SCORE
        and not (state.can_partition and state.q == MAX_Q)
        and max_read_count >= min(tree_slot_count + slot_count, _MIN_READS_FOR_SHORTER_LOOP)
    ):
        return min(slot_count, max_read_count - tree_slot_count), True
    # At most 37% of slots are reads, so the MAC seldom pauses or stops before the loop ends.
    return min(slot_count, 2 * max_read_count + 16), False


@step
def write_ack_subroutine(
    state: Record, instructions: Instructions, ack_index: int, nak_flags: int
) -> int:
    """Write an ACK at `ack_index`, and the NAK for its failure. Return the next free index."""
    ack, nak = instructions[ack_index], instructions[ack_index + 1]
    _set_instruction(ack, ReplyCheck.EPC.value, InstructionFlag.ECHO.value, ack_index + 1)
    ack.targets[ReplyClass.VALID.value] = _RETURN_SINGLE
    ack.length = append_code_and_crc(ack.bits, ACK)
    ack.delay_ns = state.ack_delay_ns
    _set_instruction(nak, ReplyCheck.NONE.value, nak_flags, _RETURN_COLLIDED)
    nak.length = append_code_and_crc(nak.bits, NAK)
    return ack_index + 2


@step
def complete_program(
    state: Record,
    loop_index: int,
    has_access: bool,
    access_commands: Instructions,
    request: Record,
    instructions: Instructions,
) -> int:
    """Add the header, loop and subroutine to a tree. Return the total number of instructions.

    `loop_index` and `has_access` are the result of `build_tree` for the MAC record `state`.
    `access_commands` are predicted to follow each EPC.
    """
    loop, ack_index = instructions[loop_index], loop_index + 1

    slot_count, is_certain = _plan_loop(state)
    tentative_flag, loop_count = InstructionFlag.TENTATIVE.value, slot_count - 1
    is_certain &= not has_access
    flags = InstructionFlag.SAVE.value | (0 if is_certain else tentative_flag)
    _set_instruction(loop, ReplyCheck.RN16.value, flags, loop_index if loop_count else END_TARGET)
    put_field(loop.bits, QUERY_REP.session, state.session)
    loop.length = append_code_and_crc(loop.bits, QUERY_REP)
    for index in range(loop_index + 1):
        instruction = instructions[index]
        if index or state.phase == MacPhase.SLOT:
            instruction.subroutine = ack_index
        for outcome in range(3):
            if instruction.targets[outcome] == _LOOP_PLACEHOLDER:
                instruction.targets[outcome] = loop_index

    nak_flags = tentative_flag if is_certain else 0
    access_index = write_ack_subroutine(state, instructions, ack_index, nak_flags)
    previous, access_count = instructions[ack_index], len(access_commands)
    for index in range(access_count):
        previous.targets[ReplyClass.VALID.value] = access_index + index
        previous = instructions[access_index + index]
        copy_record(previous, access_commands[index])
    pauses_at_read = state.read_count + 1 >= state.pause_read_count
    previous.targets[ReplyClass.VALID.value] = END_TARGET if pauses_at_read else _RETURN_SINGLE

    encode_program_header(request, state.command, state.trcal_ns, loop_count)
    return access_index + access_count
