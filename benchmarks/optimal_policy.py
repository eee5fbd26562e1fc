"""The minimum expected air time over all choices of Q, by dynamic programming.

It is the reference for the oracle policy, which is a heuristic.
"""

import numpy as np
from numpy.typing import NDArray

from gen2emu.base.kernel import kernel
from gen2emu.phy.timing import Link
from gen2emu.reader.q_policy.cost_model import compute_link_costs

# A frame can leave the unread count unchanged, so each count needs value iteration.
_ITERATION_COUNT = 16


def compute_min_air_us(link: Link, tag_count: int) -> float:
    """Return the optimum from the first Query to the last empty slot, for a known `tag_count`."""
    empty_us, collided_us, query_adjust_us, query_us, *_ = compute_link_costs(link, 0)
    read_us = collided_us + link.compute_ack_exchange_us()
    q_count = tag_count.bit_length() + 2
    new_frame_us = empty_us * 2.0 ** np.arange(q_count)  # time to finish from a new frame, by Q
    # Time to finish, by Q, remaining slots of the frame, and tags in those slots.
    remaining_us = np.zeros((q_count, 2 ** (q_count - 1) + 1, tag_count + 1))
    for unread_count in range(tag_count + 1):
        after_read_us = read_us + remaining_us
        if unread_count:
            new_frame_us += read_us  # initial value
        for _ in range(_ITERATION_COUNT):
            for q in range(q_count):
                adjacent_q_us = query_adjust_us + new_frame_us[max(q - 1, 0) : q + 2].min()
                remaining_us[q] = min(adjacent_q_us, query_us + new_frame_us.min())
                if unread_count:
                    frame_us = remaining_us[q, : 2**q + 1, : unread_count + 1]
                    new_frame_us[q] = _relax_frame(
                        frame_us, after_read_us[q], empty_us, collided_us
                    )
    return query_us + new_frame_us.min()


@kernel
def _relax_frame(
    remaining_us: NDArray, after_read_us: NDArray, empty_us: float, collided_us: float
) -> float:
    """Lower `remaining_us` where one more slot beats a new frame. Return the full frame's time."""
    expected_us = 0.0
    for slot_count in range(1, remaining_us.shape[0]):
        for tag_count in range(remaining_us.shape[1]):
            expected_us, probability = 0.0, (1 - 1 / slot_count) ** tag_count
            for reply_count in range(tag_count + 1):
                if slot_count == 1:
                    probability = 1.0 * (reply_count == tag_count)
                if reply_count == 1:
                    expected_us += probability * after_read_us[slot_count - 1, tag_count - 1]
                else:
                    slot_us = collided_us if reply_count else empty_us
                    later_us = remaining_us[slot_count - 1, tag_count - reply_count]
                    expected_us += probability * (slot_us + later_us)
                probability *= (
                    (tag_count - reply_count) / (reply_count + 1) / max(slot_count - 1, 1)
                )
                if probability < 1e-12 and reply_count > tag_count / slot_count:
                    break
            previous_us = remaining_us[slot_count, tag_count]
            remaining_us[slot_count, tag_count] = min(previous_us, expected_us)
    return expected_us
