"""Decide whether a new frame would save air time, given the distribution of the unread count."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ...base.kernel import Record, inline, step
from ...estimators.frame_size import compute_q
from ...phy.timing import Link
from ..state import KEEP_Q


class TagCountDistribution(NamedTuple):
    """The distribution of a tag count.

    `dispersion` is (variance − mean) / mean²: 0 for a Poisson count, positive for a wider
    distribution, and −1/mean for an exact count. A random subset has the same dispersion.
    """

    mean: float
    dispersion: float


@cache
def compute_link_costs(link: Link, compute_us: float) -> tuple[float, ...]:
    """Return the fields of LINK_COSTS, for a delay of `compute_us` before each new frame."""
    empty_us, collided_us = link.slot_us(0), link.slot_us(16)
    query_rep_us = link.command_us(4, 0)
    query_adjust_us = link.command_us(9, 4) - query_rep_us + compute_us
    query_us = link.command_us(22, 7, preamble=True) - query_rep_us + compute_us
    loads = np.linspace(0.05, 1.5, 1451)
    overheads_us = (empty_us + collided_us * (np.expm1(loads) - loads)) / loads
    min_index = overheads_us.argmin()
    best_load, min_overhead_us = loads[min_index], overheads_us[min_index]
    return empty_us, collided_us, query_adjust_us, query_us, best_load, min_overhead_us


@inline
def compute_slot_probabilities(load: float, dispersion: float) -> tuple[float, float]:
    """Return P(empty) and P(single) for a slot with a mean of `load` tags."""
    if abs(dispersion) < 1e-9:
        return math.exp(-load), load * math.exp(-load)
    base = max(1 + dispersion * load, 0.0)
    common_factor = base ** (-1 / dispersion - 1)
    return common_factor * base, common_factor * load


@step
def _compute_regret_us(costs: Record, tags: TagCountDistribution, slot_count: int) -> float:
    """Return the overhead of one of `slot_count` slots, minus that at the optimal load."""
    # Positive dispersion is ignored: a few slots of any frame remove that uncertainty.
    empty_probability, single_probability = compute_slot_probabilities(
        tags.mean / slot_count, min(tags.dispersion, 0.0)
    )
    collision_probability = 1 - empty_probability - single_probability
    return (
        costs.empty_slot_us * empty_probability
        + costs.collided_slot_us * collision_probability
        - costs.min_overhead_us * single_probability
    )


@step
def choose_min_cost_q(
    state: Record,
    remaining_tags: TagCountDistribution,
    unread_tags: TagCountDistribution,
    max_horizon_slots: float,
) -> int:
    """Return the Q of a new frame, or KEEP_Q, whichever minimizes the expected air time.

    `remaining_tags` are in the remaining slots of the current frame; `unread_tags` also includes
    those that collided in it. Savings are summed over at most `max_horizon_slots` slots.
    """
    if unread_tags.mean < 0.1:
        return 0  # one slot, to confirm that no tag is left
    costs, remaining_slot_count = state.costs, state.remaining_slot_count
    optimal_q = compute_q(unread_tags.mean / costs.best_load)
    # After about this many slots, the backlog has changed enough to need a new decision.
    horizon_slots = min(4 + 0.15 * unread_tags.mean, max_horizon_slots)
    best_q, min_cost_us, current_regret_us = KEEP_Q, math.inf, 0.0
    if remaining_slot_count:
        horizon_slots = min(horizon_slots, remaining_slot_count)
        min_cost_us = 0.0
        current_regret_us = _compute_regret_us(costs, remaining_tags, remaining_slot_count)
        # No new frame can repay its command. Only a small exact count has negative regret.
        if current_regret_us * horizon_slots < costs.query_adjust_us and unread_tags.mean > 8:
            return KEEP_Q
    adjacent_q = max(state.q - 1, min(optimal_q, state.q + 1))
    for q, command_us in ((adjacent_q, costs.query_adjust_us), (optimal_q, costs.query_us)):
        slot_count = min(horizon_slots, 1 << q) if remaining_slot_count else horizon_slots
        regret_us = _compute_regret_us(costs, unread_tags, 1 << q)
        cost_us = command_us + slot_count * (regret_us - current_regret_us)
        if cost_us < min_cost_us:
            best_q, min_cost_us = q, cost_us
        if optimal_q == adjacent_q or state.session == 1:  # in S1, the MAC sends no second Query
            break
    return best_q
