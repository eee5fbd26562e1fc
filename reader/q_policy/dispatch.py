"""Compiled Q selection: after each slot, decide whether to start a new frame, and its size."""

from enum import IntEnum

from ...base.constants import MAX_Q
from ...base.kernel import Record, inline
from ...estimators.frame_size import compute_next_q
from ...estimators.ilcm import estimate_tags_ilcm
from ...estimators.nn.network import estimate_tags_nn
from ..state import HOST_CHOOSES_Q, KEEP_Q, SlotOutcome
from .adaptive import choose_adaptive_q

# Eight frames at MAX_Q. A plug-in that restarts every frame early would never end an inventory.
MAX_PLUGIN_SLOTS_WITHOUT_READ = 8 << MAX_Q


class QPolicy(IntEnum):
    """The implementation that chooses Q."""

    Q_ALGORITHM = 0
    ILCM = 1
    PYTHON = 2  # any other count estimator, called at the end of each frame
    NN = 3
    ADAPTIVE = 4
    ORACLE = 5  # the backend chooses, before the first slot and after every slot
    PLUGIN = 6  # see plugin_call.py


@inline
def _run_q_algorithm(state: Record, outcome: int) -> int:
    """Run the standard's example algorithm (annex D). Return a Q whenever the rounded Q changes."""
    if outcome == SlotOutcome.EMPTY:
        state.qfp = max(0.0, state.qfp - state.q_step)
    elif outcome == SlotOutcome.COLLIDED:
        state.qfp = min(float(MAX_Q), state.qfp + state.q_step)
    q = int(state.qfp + 0.5)
    return KEEP_Q if q == state.q and state.remaining_slot_count else q


@inline
def choose_q(state: Record, outcome: int) -> int:
    """Return a Q, KEEP_Q or HOST_CHOOSES_Q, after a slot that `state` has already counted.

    The result is never KEEP_Q at the end of a frame, unless a plug-in is to choose.
    """
    if state.policy == QPolicy.Q_ALGORITHM:
        return _run_q_algorithm(state, outcome)
    if state.policy == QPolicy.ADAPTIVE:
        return choose_adaptive_q(state, outcome)
    if state.policy == QPolicy.ORACLE:
        return HOST_CHOOSES_Q
    if state.remaining_slot_count or state.policy == QPolicy.PLUGIN:
        return KEEP_Q
    slot_counts = state.frame_slot_counts
    empty_count, single_count, collided_count = slot_counts[0], slot_counts[1], slot_counts[2]
    if collided_count == 0:
        return 0  # one slot, to confirm that no tag is left
    if state.policy == QPolicy.PYTHON:
        return HOST_CHOOSES_Q
    if state.policy == QPolicy.NN:
        tag_count = estimate_tags_nn(state.nn_weights, empty_count, single_count, collided_count)
    else:
        tag_count = estimate_tags_ilcm(empty_count, single_count, collided_count)
    return compute_next_q(tag_count, empty_count, single_count, collided_count)
