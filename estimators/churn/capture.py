"""The slot-pair probabilities of a receiver with capture, as terms of the likelihood.

Each of k ≥ 2 colliding tags is decoded alone with probability w(k) = a·b^(k − 2). That is exact for
Rayleigh gains if b = a. The likelihood has three capture parameters beside the tag counts:

- a, half the fraction of two-tag collisions that are captured. It has no prior.
- b, the decay with each further tag, which depends on the distribution of the gains.
- φ, the probability that the remaining tags' gains are redrawn between the scans, as by fading.

Given r remaining tags in a slot, the sums over its departed and its new tags have closed forms. A
term is therefore a product of three factors, which replace the level probabilities P(d) P(r) P(n).
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import inline, step

# A value, and its derivatives in the load, a, b and φ.
Factor: TypeAlias = tuple[float, float, float, float, float]

MIN_CAPTURE_PARAMETERS = (5e-4, 0.02, 2.0**-16)
MAX_CAPTURE_PARAMETERS = (0.49, 0.65, 1.0)  # every class keeps a positive probability
# The Gaussian priors span Rayleigh, log-normal and uniform-in-dB gains, constant or redrawn. They
# add the uncertainty about the channel to the intervals, until a scan is long enough to resolve it.
DECAY_OFFSET, DECAY_DEVIATION = 0.08, 0.15  # of b − a
REDRAW_MEAN, REDRAW_DEVIATION = 0.5, 0.5  # of φ
MIN_REDRAW_EFFECT = 0.015  # added to the deviation of a·φ, since an estimated a may be too low
# Between partly correlated gains, the strongest tag changes less often than between independent
# ones with the same number of changed states. This is the ratio's mean and standard deviation.
_SWAP_RATIO, _SWAP_RATIO_DEVIATION = 0.75, 0.5
_SWAP_MODEL_ERROR = 0.06  # times a: the relative error of the product form in the swapped class
SAME_CELL, SWAPPED_CELL = 4, 9  # the single-single pairs with one tag, and with two

# The factors of the departed or new tags. The first three are the slot's states if r = 0.
_EMPTY, _SINGLE, _COLLIDED = range(3)
_ONE_KEPT, _ONE_REPLACED, _ONE_COLLIDED = range(3, 6)  # r = 1: that tag, another or none is decoded
_MANY_KEPT, _MANY_REPLACED, _ANY = range(6, 9)  # r ≥ 2: E[b^d], E[d·b^d] and 1
# The factors of the remaining tags: P(r = 0), P(r = 1), and sums over r ≥ 2 of P(r) times…
_NONE, _ONE, _MANY = range(3)
_W, _RW, _WW, _RWW = range(3, 7)  # w, r·w, w² and r·w²
_SAME, _SWAPPED, _BOTH = range(7, 10)  # the probability of two captures: of one tag, two, either


def get_capture_parameters(capture_rate: float) -> NDArray[np.float64]:
    """Return (a, b, φ) at the priors' means, for a `capture_rate` of two-tag collisions."""
    parameters = (capture_rate / 2, capture_rate / 2 + DECAY_OFFSET, REDRAW_MEAN)
    return np.clip(parameters, MIN_CAPTURE_PARAMETERS, MAX_CAPTURE_PARAMETERS)


def build_capture_weights(match_probability: float) -> NDArray[np.float64]:
    """Return the signed term weights [cell, departed factor, remaining factor, new factor].

    The cells are the nine state pairs and, last, the single-single pairs of two different tags.
    Two tags have matching fingerprints with `match_probability`.
    """
    weights = np.zeros((10, _ANY + 1, _BOTH + 1, _ANY + 1))
    for x, y in np.ndindex(3, 3):
        weights[SWAPPED_CELL if x == y == _SINGLE else 3 * x + y, x, _NONE, y] = 1
    states = {_ONE_KEPT: _SINGLE, _ONE_REPLACED: _SINGLE, _ONE_COLLIDED: _COLLIDED}
    for earlier, x in states.items():
        for later, y in states.items():
            is_swapped = x == y == _SINGLE and _ONE_REPLACED in (earlier, later)
            weights[SWAPPED_CELL if is_swapped else 3 * x + y, earlier, _ONE, later] = 1

    # With two or more remaining tags, the other cells follow by inclusion and exclusion.
    earlier_single, later_single, both_single = np.zeros((3, *weights.shape[1:]))
    earlier_single[_MANY_KEPT, _RW, _ANY] = earlier_single[_MANY_REPLACED, _W, _ANY] = 1
    later_single[:] = earlier_single.transpose()
    both_single[_MANY_KEPT, _RWW, _MANY_REPLACED] = 1
    both_single[_MANY_REPLACED, _RWW, _MANY_KEPT] = 1
    both_single[_MANY_REPLACED, _WW, _MANY_REPLACED] = 1
    weights[SWAPPED_CELL] += both_single
    weights[SWAPPED_CELL, _MANY_KEPT, _SWAPPED, _MANY_KEPT] = _SWAP_RATIO
    weights[SAME_CELL, _MANY_KEPT, _SWAPPED, _MANY_KEPT] = 1 - _SWAP_RATIO
    weights[SAME_CELL, _MANY_KEPT, _SAME, _MANY_KEPT] = 1
    both_single[_MANY_KEPT, _BOTH, _MANY_KEPT] = 1
    weights[3 * _SINGLE + _COLLIDED] += earlier_single - both_single
    weights[3 * _COLLIDED + _SINGLE] += later_single - both_single
    weights[3 * _COLLIDED + _COLLIDED] += both_single - earlier_single - later_single
    weights[3 * _COLLIDED + _COLLIDED, _ANY, _MANY, _ANY] = 1

    weights[SAME_CELL] += match_probability * weights[SWAPPED_CELL]
    weights[SWAPPED_CELL] *= 1 - match_probability
    return weights


@inline
def compute_swap_deviation(table: NDArray[np.float64], a: float, p_swapped: float) -> float:
    """Return the model's uncertainty about `p_swapped`, from the factors in `table`."""
    p_redrawn = table[0, _MANY_KEPT, 0] * table[1, _SWAPPED, 0] * table[2, _MANY_KEPT, 0]
    return _SWAP_RATIO_DEVIATION * p_redrawn + _SWAP_MODEL_ERROR * a * p_swapped


@inline
def compute_single_surplus(empty: float, single: float, slot_count: float) -> tuple[float, float]:
    """Return a frame's singles minus those that its empty slots imply, and the standard deviation.

    Capture makes the surplus positive. Nothing but a faulty receiver or hash makes it negative.
    """
    empty = max(empty, 0.5)
    load = math.log(slot_count / empty)
    variance = empty * (1 - load + load * load - empty / slot_count)
    return single - load * empty, math.sqrt(max(variance, 0.0))


@inline
def has_surplus_singles(empty: float, single: float, slot_count: float) -> bool:
    """Test a frame for capture, with a false-positive rate below 0.1%."""
    surplus, deviation = compute_single_surplus(empty, single, slot_count)
    return surplus > 3.1 * deviation + 1


@inline
def has_surplus_collisions(empty: float, single: float, slot_count: float) -> bool:
    """Test whether a frame has too few singles for any tag count and capture rate."""
    surplus, deviation = compute_single_surplus(empty, single, slot_count)
    return -surplus > max(5 * deviation + 2.5, single / 3)


@inline
def _compute_exponential_tail(z: float, expm1_z: float) -> float:
    """Return eᶻ − 1 − z without cancellation."""
    return expm1_z - z if z > 1e-3 else 0.5 * z * z * (1 + z / 3 * (1 + z / 4))


@inline
def _compute_moments(load: float, p_empty: float, base: float) -> tuple[float, float, float, float]:
    """Return the sums over r ≥ 2 of Poisson(r; `load`) · `base`^(r − 2) · r^j, for j = 0 to 3."""
    z = base * load
    growth, scale = math.expm1(z), p_empty / (base * base)
    first, square = scale * z * growth, scale * z * z * (1 + growth)
    tail = scale * _compute_exponential_tail(z, growth)
    return tail, first, first + square, first + square * (3 + z)


@inline
def _compute_p_collided(load: float, p_empty: float) -> float:
    """Return the Poisson probability of two or more tags."""
    if load > 1e-3:
        return 1 - p_empty * (1 + load)
    return p_empty * _compute_exponential_tail(load, 0.0)


@inline
def _differentiate_moment(
    moment: float, next_moment: float, power: int, load: float, a: float, b: float
) -> Factor:
    """Return the factor Σ P(r) · w(r)^`power` · r^j from moments j and j + 1 of b^`power`."""
    scale = a if power == 1 else a * a
    return (
        scale * moment,
        scale * (next_moment / load - moment),
        power * scale / a * moment,
        power * scale / b * (next_moment - 2 * moment),
        0.0,
    )


@inline
def _add_scaled(left: Factor, scale: float, right: Factor) -> Factor:
    return (
        left[0] + scale * right[0],
        left[1] + scale * right[1],
        left[2] + scale * right[2],
        left[3] + scale * right[3],
        left[4] + scale * right[4],
    )


@inline
def _store_factors(
    table: NDArray[np.float64], count_index: int, factors: tuple[Factor, ...], load_per_tag: float
) -> None:
    """Write `factors` to `table`, with the derivative in the load converted to one per tag."""
    for index in range(len(factors)):
        value, load_slope, a_slope, b_slope, redraw_slope = factors[index]
        table[count_index, index, 0] = value
        table[count_index, index, 1] = load_slope * load_per_tag
        table[count_index, index, 2] = a_slope
        table[count_index, index, 3] = b_slope
        table[count_index, index, 4] = redraw_slope


@step
def fill_changed_factors(
    table: NDArray[np.float64],
    count_index: int,
    tag_count: float,
    load_per_tag: float,
    parameters: NDArray[np.float64],
) -> None:
    """Store the factors of `tag_count` departed (`count_index` 0) or new (2) tags in `table`."""
    a, b, load = parameters[0], parameters[1], tag_count * load_per_tag
    p_empty, growth = math.exp(-load), math.expm1(b * load)
    p_single, p_collided = load * p_empty, _compute_p_collided(load, p_empty)
    masked = p_empty * (1 + growth)  # E[b^d]
    masked_slope = masked * (1 - (1 - b) * load)  # of load × masked
    excess = p_empty * growth / b  # E[b^(d − 1)] over d ≥ 1
    kept = (
        a * excess,
        a * (masked - excess),
        excess,
        a * (load * masked - excess) / b,
        0.0,
    )
    captured = (load * kept[0], kept[0] + load * kept[1], load * kept[2], load * kept[3], 0.0)
    replaced = (a * load * masked, a * masked_slope, load * masked, a * load * load * masked, 0.0)
    empty, busy = (
        (p_empty, -p_empty, 0.0, 0.0, 0.0),
        (p_single + p_collided, p_empty, 0.0, 0.0, 0.0),
    )
    factors = (
        empty,
        _add_scaled((p_single, p_empty - p_single, 0.0, 0.0, 0.0), 1.0, captured),
        _add_scaled((p_collided, p_single, 0.0, 0.0, 0.0), -1.0, captured),
        _add_scaled(empty, 1.0, kept),
        replaced,
        _add_scaled(_add_scaled(busy, -1.0, kept), -1.0, replaced),
        (masked, (b - 1) * masked, 0.0, load * masked, 0.0),
        (b * load * masked, b * masked_slope, 0.0, load * masked * (1 + b * load), 0.0),
        (1.0, 0.0, 0.0, 0.0, 0.0),
    )
    _store_factors(table, count_index, factors, load_per_tag)


@step
def fill_remaining_factors(
    table: NDArray[np.float64],
    tag_count: float,
    load_per_tag: float,
    parameters: NDArray[np.float64],
) -> None:
    """Store the factors of `tag_count` remaining tags in `table`."""
    a, b, p_redraw, load = parameters[0], parameters[1], parameters[2], tag_count * load_per_tag
    p_empty = math.exp(-load)
    p_single = load * p_empty
    moments = _compute_moments(load, p_empty, b)
    square_moments = _compute_moments(load, p_empty, b * b)
    rw = _differentiate_moment(moments[1], moments[2], 1, load, a, b)
    rww = _differentiate_moment(square_moments[1], square_moments[2], 2, load, a, b)
    rrww = _differentiate_moment(square_moments[2], square_moments[3], 2, load, a, b)
    same_change, swapped_change = _add_scaled(rww, -1.0, rw), _add_scaled(rrww, -1.0, rww)
    same = _add_scaled((rw[0], rw[1], rw[2], rw[3], same_change[0]), p_redraw, same_change)
    swapped = _add_scaled((0.0, 0.0, 0.0, 0.0, swapped_change[0]), p_redraw, swapped_change)
    factors = (
        (p_empty, -p_empty, 0.0, 0.0, 0.0),
        (p_single, p_empty - p_single, 0.0, 0.0, 0.0),
        (_compute_p_collided(load, p_empty), p_single, 0.0, 0.0, 0.0),
        _differentiate_moment(moments[0], moments[1], 1, load, a, b),
        rw,
        _differentiate_moment(square_moments[0], square_moments[1], 2, load, a, b),
        rww,
        same,
        swapped,
        _add_scaled(same, 1.0, swapped),
    )
    _store_factors(table, 1, factors, load_per_tag)
