"""Confidence intervals for a fixed population, valid down to zero tags.

An interval contains every count that a score test does not reject. The test evaluates its variance
at the hypothesized count, not at the estimate, which preserves the coverage of small counts.
`count_index` selects departed (0), remaining (1) or new (2).
"""

import math

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import step
from .likelihood import (
    MAX_LOAD,
    Derivatives,
    LikelihoodModel,
    Matrix,
    Vector,
    combine_rows,
    compute_dot_product,
    compute_score_and_information,
    eliminate_capture,
    get_class_gradients,
    invert_matrix,
    offset_counts,
    replace_component,
)

_SMALL_COUNT = 30.0  # below about this many tags, the test has a conservative continuity correction
_MIN_JUMP_SIZE = 2.0  # in tags: two tags in one slot shift even an estimate that has no skew
_PADDING_JUMPS = 0.3
_MAX_MIRRORED_SKEW = 0.12  # of an upper margin, relative to the Gaussian one
_MIN_LINEAR_SCORE_SLOTS = 100  # with fewer, the score does not predict the shift of an interval
_ONE_TAIL_Z_REDUCTION = 0.09  # the fraction by which z is reduced when only one tail can reject


@step
def _compute_jump_size(
    model: LikelihoodModel,
    covariance_row: Vector,
    regression: Matrix,
    count_index: int,
    slot_count: float,
) -> float:
    """Return the shift of an estimate per detected tag: its third cumulant over its second.

    `covariance_row` is that count's row of the inverse information, at the counts last evaluated.
    """
    third_cumulant = 0.0
    class_table, capture_row = model.class_table, combine_rows(regression, covariance_row)
    for class_index in range(len(model.class_counts)):
        probability = class_table[class_index, 0]
        if probability > 0:
            gradient, capture_gradient = get_class_gradients(model, class_index)
            slope = compute_dot_product(covariance_row, gradient)
            slope -= compute_dot_product(capture_row, capture_gradient)
            third_cumulant += slope * (slope / probability) ** 2
    return slot_count * third_cumulant / covariance_row[count_index]


@step
def _compute_excess(
    model: LikelihoodModel,
    tag_counts: Vector,
    slot_count: float,
    count_index: int,
    sign: float,
    z: float,
) -> float:
    """Return the distance in tags of a count beyond its upper (`sign` +1) or lower (−1) bound."""
    gradient, information, regression = compute_score_and_information(model, tag_counts, slot_count)
    covariance_row = invert_matrix(information)[count_index]
    jump_size = _compute_jump_size(model, covariance_row, regression, count_index, slot_count)
    deviation = math.sqrt(max(covariance_row[count_index] - tag_counts[count_index], 0.0))
    small_count_weight = 1 / (1 + (tag_counts[count_index] / _SMALL_COUNT) ** 2)
    margin = z * deviation + 0.5 * max(abs(jump_size), _MIN_JUMP_SIZE) * small_count_weight
    # A nearly exact estimate has integer errors, however large the count.
    margin += 0.5 * (1 - small_count_weight) / (1 + deviation**4)
    skew = -sign * (jump_size - 2)  # of a binomial fraction of the tags
    if skew > 0:  # the Cornish-Fisher correction of the long tail
        margin += skew * max(z * z - 1, 0.0) / 6
        if deviation < 1.15 * z * skew:
            margin -= _ONE_TAIL_Z_REDUCTION * z * deviation * (1 - small_count_weight)
    return -sign * compute_dot_product(covariance_row, gradient) - margin


@step
def _find_rejection_distance(
    model: LikelihoodModel,
    origin: Vector,
    direction: Vector,
    deviation: float,
    initial_distance: float,
    slot_count: float,
    count_index: int,
    z: float,
) -> float:
    """Find the distance in tags from `origin` at which the test rejects, by bracketed secants."""
    sign = direction[count_index]
    # Zero is tested at half a tag, because at exactly zero the score depends on too few classes.
    max_distance = MAX_LOAD * model.frame_size if sign > 0 else origin[count_index] - 0.5
    if max_distance <= 0:
        return math.inf
    # The interval keeps a minimum width even if the unconstrained estimate is negative.
    bracket_low = max(0.5 * deviation - origin[count_index], 0.05 * deviation)
    bracket_high = math.inf
    distance, last_distance, last_excess = initial_distance, 0.0, -initial_distance
    for _ in range(60):
        distance = min(distance, max_distance)
        tag_counts = offset_counts(origin, direction, distance)
        excess = _compute_excess(model, tag_counts, slot_count, count_index, sign, z)
        if excess > 0:
            bracket_high = distance
        elif distance == max_distance:
            return math.inf
        else:
            bracket_low = max(bracket_low, distance)
        slope = (excess - last_excess) / (distance - last_distance)
        last_distance, last_excess = distance, excess
        distance = distance - excess / slope if slope > 0.1 else 3 * distance
        tolerance = 0.1 * last_distance
        if not bracket_low <= distance <= bracket_high:
            is_bracketed = bracket_high < math.inf
            distance = 0.5 * (bracket_low + bracket_high) if is_bracketed else 2 * bracket_low
        elif abs(excess) < tolerance and abs(distance - last_distance) < tolerance:
            break
        if bracket_high - bracket_low < 0.01 * bracket_low:
            break
    return distance


@step
def fill_intervals(
    model: LikelihoodModel,
    tag_counts: Vector,
    derivatives: Derivatives,
    slot_count: float,
    z: float,
    bounds: NDArray[np.float64],
) -> None:
    """Write three lower and three upper `bounds`. An upper bound may be infinite.

    `derivatives` is the result of the last evaluation of `model`, at about `tag_counts`.
    """
    # A count estimated at zero has zero variance, and would contribute none to the other two.
    padded_counts = tag_counts
    _, information, capture_regression = eliminate_capture(model, derivatives)
    covariance = invert_matrix(information)
    for count_index in range(3):
        jump_size = abs(
            _compute_jump_size(
                model, covariance[count_index], capture_regression, count_index, slot_count
            )
        )
        padded_count = tag_counts[count_index] + _PADDING_JUMPS * min(jump_size, model.frame_size)
        padded_counts = replace_component(padded_counts, count_index, padded_count)
    gradient, information, _ = compute_score_and_information(model, padded_counts, slot_count)
    covariance, has_capture = invert_matrix(information), len(model.capture) > 0
    for count_index in range(3):
        row = covariance[count_index]
        origin = replace_component(padded_counts, count_index, tag_counts[count_index])
        variance = max(row[count_index] - padded_counts[count_index], 0.0)
        max_covariance = max(abs(row[count_index - 1]), abs(row[count_index - 2]))
        deviation, skew_ratio, shift = math.sqrt(variance), 0.0, 0.0
        # A parameter at its bound leaves a score, which shifts the interval.
        if has_capture and slot_count >= _MIN_LINEAR_SCORE_SLOTS:
            shift = compute_dot_product(row, gradient) + padded_counts[count_index]
            shift -= tag_counts[count_index]
        for bound_index in (1, 0):
            sign = 2.0 * bound_index - 1
            # The other two counts move along their regression on this one.
            scale = sign / max(variance, 0.5 * max_covariance, 1e-9)
            regression = (row[0] * scale, row[1] * scale, row[2] * scale)
            direction = replace_component(regression, count_index, sign)
            gaussian_distance = max(z * deviation + sign * shift, 0.25 * z * deviation) + 0.5
            # With capture, an evaluation is slow. A nearly Gaussian bound mirrors the other's skew.
            is_gaussian = abs(skew_ratio - 1) < _MAX_MIRRORED_SKEW
            if has_capture and is_gaussian and tag_counts[count_index] > 3 * _SMALL_COUNT:
                distance = gaussian_distance / skew_ratio
            else:
                distance = gaussian_distance
                if has_capture:  # a count's variance grows with it, about as a Poisson variable's
                    distance = max(distance + 0.5 * (sign * z * z + 1), 0.5 * distance)
                distance = _find_rejection_distance(
                    model, origin, direction, deviation, distance, slot_count, count_index, z
                )
                skew_ratio = distance / gaussian_distance
            bound = tag_counts[count_index] + sign * distance
            bounds[3 * bound_index + count_index] = max(bound, 0.0)
