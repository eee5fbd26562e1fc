"""The Q policy of a receiver that recovers replies from collisions.

When most collisions give a read, the counts of empty and collided slots underestimate the backlog.
This policy uses the receiver's tag count for each slot instead. Load means tags per slot.
"""

import numpy as np

from ...base.kernel import Record, step
from ...estimators.frame_size import compute_q
from ..state import KEEP_Q, MacPhase

# The load that minimizes air time is 1 if no collision is resolved, and this if all are.
_MAX_OPTIMAL_LOAD = 2.4
_FAILURE_RATE_WINDOW = 16  # in collisions: the time constant of the moving average
# A frame continues while its estimated load is within these multiples of the optimal load.
_MIN_LOAD_RATIO, _MAX_LOAD_RATIO = 0.55, 1.65
_PRIOR_SLOT_COUNT = 4  # the weight of the prior, which is the optimal load

RESOLVING_POLICY_STATE = np.dtype(
    [
        ("slot_tag_count", "i8"),  # a lower bound, for the current slot
        ("failure_rate", "f8"),  # the recent fraction of collisions that gave no read
        # Totals for the current frame
        ("frame_slot_count", "i8"),
        ("frame_tag_count", "i8"),
        ("frame_read_count", "i8"),
    ],
    align=True,
)


@step
def update_resolving_policy(
    policy: Record, state: Record, is_new_frame: bool, tag_count: int, is_single: bool
) -> None:
    """Update `policy` with a reply, and set the MAC's `state.requested_q` if a new frame is due.

    Called for the reply in a slot, and again for the reply to its ACK. `is_single` is whether the
    MAC accepts the reply. `is_new_frame` and the receiver's `tag_count` apply only to the former.
    """
    if state.phase == MacPhase.SLOT:
        if is_new_frame:
            policy.frame_slot_count = policy.frame_tag_count = policy.frame_read_count = 0
        policy.slot_tag_count = tag_count
        if is_single:
            return  # the reply to the ACK decides the outcome
    slot_tag_count = policy.slot_tag_count
    if slot_tag_count and not is_single:
        slot_tag_count = max(slot_tag_count, 2)
    if slot_tag_count > 1:
        policy.failure_rate += (1 - is_single - policy.failure_rate) / _FAILURE_RATE_WINDOW
    policy.frame_slot_count += 1
    policy.frame_tag_count += slot_tag_count
    policy.frame_read_count += is_single
    optimal_load = 1 + (_MAX_OPTIMAL_LOAD - 1) * (1 - policy.failure_rate) ** 2
    weighted_tag_count = policy.frame_tag_count + _PRIOR_SLOT_COUNT * optimal_load
    load = weighted_tag_count / (policy.frame_slot_count + _PRIOR_SLOT_COUNT)
    unread_count = policy.frame_tag_count - policy.frame_read_count
    q = compute_q((unread_count + load * (state.remaining_slot_count - 1)) / optimal_load)
    needs_resize = q != state.q and not _MIN_LOAD_RATIO <= load / optimal_load <= _MAX_LOAD_RATIO
    if state.requested_q == KEEP_Q and (needs_resize or state.remaining_slot_count == 1):
        state.requested_q = q
