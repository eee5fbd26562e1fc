"""Builds cyclic wire programs, which span many frames, for Q policies that have few states.

A copy of the MAC chooses every command in them. Each is limited to a number of slots in which no
stop condition of the MAC can occur, so no transmission is tentative.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.constants import INFINITE_TIME_NS, MAX_Q
from ...base.kernel import Record, inline, step
from ...base.memory_copy import copy_record
from ...phy.bits import PackedBits
from ...transport.programs import (
    END_TABLE_ENTRY,
    END_TARGET,
    InstructionFlag,
    Instructions,
    ReplyCheck,
    encode_jump_table,
    encode_program_header,
    get_table_index,
)
from ..mac import FAILED_ACK_PENALTY, MAX_STALL_SCORE, OVERLOAD_WINDOW_SLOTS
from ..q_policy.dispatch import QPolicy
from ..state import KEEP_Q, Mac, MacPhase, MacStatus, SlotOutcome, StopReason
from .program_builder import advance_mac_out_of_line, copy_command, write_ack_subroutine

_MIN_SLOT_COUNT = 8  # a shorter program gains nothing over a tree
_MAX_STATE_COUNT = 32  # of the Q algorithm: about two values of Q to each side
_MAX_TABLE_Q = 6  # the table's size grows with the square of the frame size
_TABLE_Q_COUNT = _MAX_TABLE_Q + 1
_TABLE_OFFSETS = np.cumsum([0, *(get_table_index(2**q + 1, 0) for q in range(_TABLE_Q_COUNT))])
# A frame program is the pending command, a QueryRep, and a command for each change of Q.
_QUERY_REP_INDEX, _FIRST_CHANGE_INDEX = 1, 2
_SLOT_FLAGS = InstructionFlag.SAVE.value | InstructionFlag.SLOT.value

# The next frame for each frame size and slot counts, which depends only on the policy.
JUMP_TABLE = np.dtype([("policy", "i8"), ("entries", "u1", int(_TABLE_OFFSETS[-1]))], align=True)


@inline
def _compute_safe_slot_count(state: Record) -> int:
    """Return a number of slots before whose last the MAC cannot stall, pause or stop reading."""
    slot_count = (MAX_STALL_SCORE - state.stall_score) // (FAILED_ACK_PENALTY + 1)
    slot_count = min(slot_count, state.pause_read_count - state.read_count)
    if state.remaining_read_count > 0:
        slot_count = min(slot_count, state.remaining_read_count)
    return slot_count


@step
def _simulate_slot(mac: Mac, states: NDArray[Any], index: int, outcome: int) -> bool:
    """End a slot of the MAC copy `states[index]`. Return True if it opens another slot."""
    state = states[index]
    state.deadline_ns = state.pause_ns = INFINITE_TIME_NS  # the request's deadline enforces both
    state.stall_score = state.can_partition = state.reply.length = 0
    state.read_count = mac.state[0].read_count  # the copy shares `mac.reads` with the real MAC
    state.remaining_read_count, state.stop_reason = -1, StopReason.NONE
    state.phase = MacPhase.NAK if outcome == SlotOutcome.COLLIDED else MacPhase.SLOT
    if outcome == SlotOutcome.SINGLE:
        state.phase = MacPhase.ACK
    advance_mac_out_of_line(Mac(states[index : index + 1], *mac[1:]), outcome)
    return state.status == MacStatus.SEND and state.phase == MacPhase.SLOT


@inline
def _get_change_index(q: int, next_q: int) -> int:
    return _FIRST_CHANGE_INDEX + q * _TABLE_Q_COUNT + next_q


@step
def _fill_jump_table(mac: Mac, states: NDArray[Any], entries: PackedBits) -> None:
    """Run the last slot of every possible frame, and store the instruction that follows it."""
    state = states[0]
    for q in range(_TABLE_Q_COUNT):
        for nonempty_count in range((1 << q) + 1):
            for single_count in range(nonempty_count + 1):
                copy_record(state, mac.state[0])
                counts = state.frame_slot_counts
                counts[0], counts[1] = (1 << q) - nonempty_count, single_count
                counts[2] = nonempty_count - single_count
                outcome = 0 if counts[0] else 1 if counts[1] else 2
                counts[outcome] -= 1
                state.q, state.remaining_slot_count, state.session = q, 1, 0  # S1 limits changes
                entry = END_TABLE_ENTRY
                if _simulate_slot(mac, states, 0, outcome) and state.q <= _MAX_TABLE_Q:
                    entry = _get_change_index(q, state.q)
                entries[_TABLE_OFFSETS[q] + get_table_index(nonempty_count, single_count)] = entry


@step
def _write_frame_slot(instruction: Record, state: Record) -> None:
    """Fill `instruction` with the pending slot command of `state`, followed by the QueryRep."""
    copy_command(instruction, state, ReplyCheck.RN16.value, _SLOT_FLAGS)
    if state.requested_q == KEEP_Q:  # otherwise Q changes again after this slot
        for outcome in range(3):
            instruction.targets[outcome] = _QUERY_REP_INDEX
        if state.remaining_slot_count == 1 << state.q:
            instruction.frame_slot_count = state.remaining_slot_count
            instruction.table_offset = _TABLE_OFFSETS[state.q]


@step
def _build_frame_graph(mac: Mac, states: NDArray[Any], instructions: Instructions) -> int:
    """Write the instructions that the jump table refers to, and return their number."""
    state = states[0]
    _write_frame_slot(instructions[0], mac.state[0])
    copy_record(state, mac.state[0])
    state.q, state.remaining_slot_count = _MAX_TABLE_Q, 2
    _simulate_slot(mac, states, 0, SlotOutcome.COLLIDED.value)
    _write_frame_slot(instructions[_QUERY_REP_INDEX], state)
    for q in range(_TABLE_Q_COUNT):
        for next_q in range(_TABLE_Q_COUNT):
            state.q, state.requested_q = q, next_q
            _simulate_slot(mac, states, 0, SlotOutcome.COLLIDED.value)
            _write_frame_slot(instructions[_get_change_index(q, next_q)], state)
    return _get_change_index(_TABLE_Q_COUNT, 0)


@inline
def _is_same_q_algorithm_state(first: Record, second: Record) -> bool:
    """Compare two MAC copies whose pending commands are QueryRep or QueryAdjust."""
    return (
        first.qfp == second.qfp
        and first.q == second.q
        and first.command.length == second.command.length
        and first.command.bits[0] == second.command.bits[0]  # it has two bits of UpDn
    )


@step
def _build_q_algorithm_graph(
    mac: Mac, states: NDArray[Any], instructions: Instructions, slot_count: int, max_q: int
) -> int:
    """Write one instruction for each nearby state of the Q algorithm, and return their number.

    A state needs a Q of at most `max_q`, and a frame that lasts for all `slot_count` slots.
    """
    copy_record(states[0], mac.state[0])
    index, count = 0, 1
    while index < count:
        copy_command(instructions[index], states[index], ReplyCheck.RN16.value, _SLOT_FLAGS)
        for outcome in range(3):
            child, target = states[count], 1
            copy_record(child, states[index])
            child.remaining_slot_count, child.frame_slot_counts[0] = slot_count, 0
            if not (
                _simulate_slot(mac, states, count, outcome)
                and slot_count <= 1 << child.q <= 1 << max_q
            ):
                continue
            while target < count and not _is_same_q_algorithm_state(child, states[target]):
                target += 1
            count += target == count and count < _MAX_STATE_COUNT
            instructions[index].targets[outcome] = target if target < count else END_TARGET
        index += 1
    return count


@step
def build_graph(
    mac: Mac, states: NDArray[Any], jump_table: Record, request: Record, instructions: Instructions
) -> int:
    """Write a cyclic program to `request`, and return its instruction count, or 0 if none applies.

    `states` are scratch MAC records. `jump_table` is a JUMP_TABLE that is kept between calls.
    """
    state = mac.state[0]
    slot_count = _compute_safe_slot_count(state)
    if (
        state.phase != MacPhase.SLOT
        or state.requested_q != KEEP_Q
        or state.compute_ns
        or state.is_access_automatic
        or state.is_single_frame
    ):
        return 0
    uses_table = state.policy == QPolicy.NN or state.policy == QPolicy.ILCM
    if uses_table:
        is_frame_start = state.remaining_slot_count == 1 << state.q
        if not (is_frame_start and state.q <= _MAX_TABLE_Q and slot_count >= _MIN_SLOT_COUNT):
            return 0
        if jump_table.policy != state.policy:
            _fill_jump_table(mac, states, jump_table.entries)
            jump_table.policy = state.policy
        count = _build_frame_graph(mac, states, instructions)
    elif state.policy == QPolicy.Q_ALGORITHM:
        slot_count = min(slot_count, state.remaining_slot_count, (1 << state.q) // 2)
        counts = state.window_slot_counts
        window_slot_count = OVERLOAD_WINDOW_SLOTS - counts[0] - counts[1] - counts[2]
        if state.q == MAX_Q:  # the inventory may stop at the end of the overload window
            slot_count = min(slot_count, window_slot_count)
        if slot_count < _MIN_SLOT_COUNT:
            return 0
        max_q = MAX_Q - (window_slot_count < slot_count)
        count = _build_q_algorithm_graph(mac, states, instructions, slot_count, max_q)
    else:
        return 0
    for index in range(count):
        instructions[index].subroutine = count
    count = write_ack_subroutine(state, instructions, count, 0)
    encode_program_header(request, state.command, state.trcal_ns, slot_count - 1)
    if uses_table:
        encode_jump_table(request, count, jump_table.entries)
    return count
