"""The MAC's side of a Q policy plug-in: one call through a function pointer after every slot."""

from ...base.constants import MAX_Q
from ...base.function_pointer import call_function_pointer
from ...base.kernel import Record, step
from ..state import HOST_CHOOSES_Q, KEEP_Q, SlotOutcome, StopReason
from .dispatch import MAX_PLUGIN_SLOTS_WITHOUT_READ


@step
def call_policy_plugin(state: Record, outcome: int) -> None:
    """Report a slot that `state` has already counted, and apply the plug-in's result.

    After a fault, or at the end of a frame if there is no function, the MAC returns to Python.
    """
    call, counts = state.plugin_call, state.frame_slot_counts
    call.outcome, call.q, call.remaining_count = outcome, state.q, state.remaining_slot_count
    call.empty_count, call.single_count, call.collided_count = counts[0], counts[1], counts[2]
    call.slot_count += 1
    call.time_ns = state.now_ns
    if outcome == SlotOutcome.SINGLE:
        call.last_read_slot_count = call.slot_count
    address = call.function_address
    q = call.result = call_function_pointer(address, call) if address else KEEP_Q
    is_idle = call.slot_count - call.last_read_slot_count >= MAX_PLUGIN_SLOTS_WITHOUT_READ
    if q < KEEP_Q or q > MAX_Q or is_idle:
        state.requested_q = HOST_CHOOSES_Q
    elif state.stop_reason != StopReason.NONE:
        return
    elif q != KEEP_Q:
        state.requested_q = q
    elif state.requested_q == KEEP_Q and not state.remaining_slot_count:
        state.requested_q = state.q if address else HOST_CHOOSES_Q
