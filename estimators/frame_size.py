"""Validate a frame's slot counts, and compute the Q of the next frame."""

import math
from operator import index

from ..base.constants import MAX_Q
from ..base.errors import InputError
from ..base.kernel import step

MAX_SLOTS = 2**MAX_Q
MAX_PRIOR_LOAD = 4  # tags per slot at the upper end of the default prior of `bayes` and `nn`


def validate_slot_counts(empty: int, single: int, collided: int) -> tuple[int, int, int]:
    """Return the three counts as Python integers. Raise InputError if they are not a frame."""
    try:
        slot_counts = index(empty), index(single), index(collided)
    except TypeError:
        raise InputError(
            f"slot counts must be integers; got {empty!r}, {single!r} and {collided!r}."
        ) from None
    if min(slot_counts) < 0 or not 1 <= sum(slot_counts) <= MAX_SLOTS:
        raise InputError(
            f"{empty} empty, {single} single and {collided} collided slots are not a frame: "
            f"the counts must be non-negative and sum to 1 to {MAX_SLOTS:,} slots."
        )
    return slot_counts


@step
def compute_q(backlog: float) -> int:
    """Return the Q whose frame size is nearest, by ratio, to `backlog` unread tags."""
    if not backlog > 1.0:
        return 0
    return int(math.log2(min(backlog, MAX_SLOTS)) + 0.5)


@step
def compute_next_q(tag_count: float, empty: int, single: int, collided: int) -> int:
    """Return the Q that follows a frame of about `tag_count` tags, whose singles have been read.

    This is round(log₂(n̂ − S)), Eq. 5 of Dujić Rodić et al., with the backlog n̂ − S clamped to at
    least two tags per collision. A fully collided frame therefore grows, whatever the estimate.
    """
    min_backlog = 2.0 * collided
    backlog = tag_count - single
    return compute_q(backlog if backlog > min_backlog else min_backlog)
