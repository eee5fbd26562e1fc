"""The probability that n tags, each in a random slot, produce the slot counts (E, S, C).

It is the probability that S tags occupy the single slots and the other m fall in the C collided
slots, times the probability that those m tags put at least two in each of the C.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from .poisson import compute_collision_probability

MAX_EXACT_COLLISION_COUNT = 256
_SATURATION_LOAD = 48  # tags per slot at which every slot collides, to double precision


def compute_log_likelihood(
    tag_counts: NDArray[np.int64], empty: int, single: int, collided: int
) -> NDArray[np.float64]:
    """Return ln P(E, S, C | n) for each n in `tag_counts`, which must be at least S + 2C.

    The probability is exact for up to 256 collided slots, and within 0.02% above that.
    """
    frame_size = empty + single + collided
    log_multinomial = math.lgamma(frame_size + 1) - sum(
        math.lgamma(slot_count + 1) for slot_count in (empty, single, collided)
    )
    log_probability = log_multinomial + gammaln(tag_counts + 1) - tag_counts * math.log(frame_size)
    colliding_counts = tag_counts - single
    if collided == 0:
        return np.where(colliding_counts == 0, log_probability, -np.inf)
    if collided > MAX_EXACT_COLLISION_COUNT:
        surplus_counts = colliding_counts - 2 * collided
        return log_probability + _approximate_log_coefficient(surplus_counts, collided)
    p_all_collided = _tabulate_all_collided(collided).take(colliding_counts, mode="clip")
    return (
        log_probability
        + colliding_counts * math.log(collided)
        - gammaln(colliding_counts + 1)
        + np.log(p_all_collided)
    )


@cache
def _tabulate_all_collided(slot_count: int) -> NDArray[np.float64]:
    """Return, for m = 0, 1, 2, …, the probability that m tags make `slot_count` slots collide."""
    if slot_count == 0:
        return np.ones(1)
    # The m-th tag completes the last collision if it joins the only single tag, while the other
    # m − 2 tags collide in every other slot.
    other_counts = np.arange(_SATURATION_LOAD * slot_count)
    p_others_collided = _tabulate_all_collided(slot_count - 1).take(other_counts, mode="clip")
    p_completion = (
        (other_counts + 1) / slot_count * (1 - 1 / slot_count) ** other_counts * p_others_collided
    )
    return np.concatenate([[0, 0], np.cumsum(p_completion)])


def _approximate_log_coefficient(
    surplus_counts: NDArray[np.int64], slot_count: int
) -> NDArray[np.float64]:
    """Return ln of the coefficient of z^(2C + s) in (eᶻ − 1 − z)^C, for C = `slot_count`.

    This is the saddle-point approximation for each s in `surplus_counts`, corrected for the error
    of Stirling's formula in s!, which keeps it accurate down to s = 0.
    """
    surplus = np.maximum(surplus_counts, 1).astype(np.float64)
    mean = 2 + surplus / slot_count
    # The exponent is stationary at the saddle point, so interpolating it loses no accuracy.
    load = mean - np.interp(mean, *_tabulate_saddle_offsets())
    p_collision = compute_collision_probability(load)
    variance = mean + load * load / p_collision - mean * mean
    exponent = slot_count * (load + np.log(p_collision) - mean * np.log(load))
    log_normalization = 0.5 * np.log(slot_count * variance / surplus)
    stirling_correction = surplus * (np.log(surplus) - 1) - gammaln(surplus + 1)
    return np.where(
        surplus_counts > 0,
        exponent - log_normalization + stirling_correction,
        -slot_count * math.log(2),
    )


@cache
def _tabulate_saddle_offsets() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean tag count of a collided slot on a grid of loads, and mean minus load."""
    load = np.geomspace(1e-5, _SATURATION_LOAD, 30_000)
    mean = load * -np.expm1(-load) / compute_collision_probability(load)
    return mean, mean - load
