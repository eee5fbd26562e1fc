"""The slot-pair likelihood, for any set of observation classes.

A slot's departed, remaining and new tags are independent, so a class has the probability
Σ weight · P(d) P(r) P(n) over its terms (Xiao et al., Eq. 10). Vectors are tuples in the order
departed, remaining, new, and matrices are tuples of rows, which kernels keep in registers.

A model with capture has other factors in its terms, and three more parameters (see `capture`).
They are nuisance parameters: the solver eliminates them from the score and the information.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import allocating_step, inline, step
from .capture import (
    DECAY_DEVIATION,
    DECAY_OFFSET,
    MIN_REDRAW_EFFECT,
    REDRAW_DEVIATION,
    REDRAW_MEAN,
    SAME_CELL,
    SWAPPED_CELL,
    compute_swap_deviation,
    fill_changed_factors,
    fill_remaining_factors,
)

Vector: TypeAlias = tuple[float, float, float]
Matrix: TypeAlias = tuple[Vector, Vector, Vector]

# At exactly zero tags some classes cannot occur, and the information is infinite.
MIN_TAG_COUNT = 1e-6
MAX_LOAD = 40.0  # tags per slot, far above the load at which any frame has an empty slot


class LikelihoodModel(NamedTuple):
    """An observation's terms for one frame size, the observed counts, and scratch arrays."""

    terms: NDArray[np.uint32]
    weights: NDArray[np.float64]
    frame_size: float
    load_per_tag: float  # −ln(1 − 1/f)
    class_counts: NDArray[np.float64]  # [class]: the number of observed slot pairs
    capture: NDArray[np.float64]  # the current capture parameters; empty without capture
    # The last axis has a value, and its derivatives in the tag counts and the capture parameters.
    level_table: NDArray[np.float64]  # [count, tags in a slot or factor]
    class_table: NDArray[np.float64]  # [class], and a spare row


class Derivatives(NamedTuple):
    """The log-likelihood's gradient and the Fisher information, in blocks."""

    gradient: Vector
    information: Matrix
    capture_gradient: Vector
    capture_information: Matrix
    cross_information: Matrix  # [tag count][capture parameter]


@allocating_step
def create_model(
    terms: NDArray[np.uint32],
    weights: NDArray[np.float64],
    frame_size: float,
    capture: NDArray[np.float64],
) -> LikelihoodModel:
    """Allocate a model with zero `class_counts`, from the fields of an `Observation`."""
    class_count = max_level = 0
    for term_index in range(len(terms)):
        class_count = max(class_count, int(terms[term_index, 0]) + 1)
        max_level = max(max_level, int(terms[term_index, 2]))
    class_counts, parameters = np.empty(class_count), np.empty(len(capture))
    for class_index in range(class_count):
        class_counts[class_index] = 0.0
    for index in range(len(capture)):
        parameters[index] = capture[index]
    level_table, class_table = np.empty((3, max_level + 1, 5)), np.empty((class_count + 1, 7))
    load_per_tag = -math.log1p(-1 / frame_size)
    return LikelihoodModel(
        terms, weights, frame_size, load_per_tag, class_counts, parameters, level_table, class_table
    )


@inline
def add_scaled_vector(left: Vector, scale: float, right: Vector) -> Vector:
    return left[0] + scale * right[0], left[1] + scale * right[1], left[2] + scale * right[2]


@inline
def replace_component(vector: Vector, index: int, value: float) -> Vector:
    return (
        value if index == 0 else vector[0],
        value if index == 1 else vector[1],
        value if index == 2 else vector[2],
    )


@inline
def _add_outer_product(matrix: Matrix, scale: float, left: Vector, right: Vector) -> Matrix:
    return (
        add_scaled_vector(matrix[0], scale * left[0], right),
        add_scaled_vector(matrix[1], scale * left[1], right),
        add_scaled_vector(matrix[2], scale * left[2], right),
    )


@inline
def compute_dot_product(left: Vector, right: Vector) -> float:
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


@inline
def multiply_matrix(matrix: Matrix, vector: Vector) -> Vector:
    return (
        compute_dot_product(matrix[0], vector),
        compute_dot_product(matrix[1], vector),
        compute_dot_product(matrix[2], vector),
    )


@inline
def offset_counts(tag_counts: Vector, direction: Vector, distance: float) -> Vector:
    """Return `tag_counts` + `distance` × `direction`, clamped to at least MIN_TAG_COUNT."""
    return (
        max(tag_counts[0] + distance * direction[0], MIN_TAG_COUNT),
        max(tag_counts[1] + distance * direction[1], MIN_TAG_COUNT),
        max(tag_counts[2] + distance * direction[2], MIN_TAG_COUNT),
    )


@inline
def invert_matrix(symmetric_matrix: Matrix) -> Matrix:
    """Invert a symmetric 3 × 3 matrix by its cofactors."""
    (m00, m01, m02), (_, m11, m12), (_, _, m22) = symmetric_matrix
    c00, c01, c02 = m11 * m22 - m12 * m12, m02 * m12 - m01 * m22, m01 * m12 - m02 * m11
    scale = 1 / (m00 * c00 + m01 * c01 + m02 * c02)
    c11, c12, c22 = m00 * m22 - m02 * m02, m01 * m02 - m00 * m12, m00 * m11 - m01 * m01
    return (
        (c00 * scale, c01 * scale, c02 * scale),
        (c01 * scale, c11 * scale, c12 * scale),
        (c02 * scale, c12 * scale, c22 * scale),
    )


@inline
def _fill_level_table(model: LikelihoodModel, count_index: int, tag_count: float) -> None:
    """Store the probability that a slot has 0, 1, … of `tag_count` tags, and each derivative."""
    level_table, load_per_tag = model.level_table, model.load_per_tag
    max_level = level_table.shape[1] - 1
    load = tag_count * load_per_tag
    p_empty = math.exp(-load)
    p_level, p_previous, p_tail = p_empty, 0.0, 1.0
    for level in range(max_level):
        level_table[count_index, level, 0] = p_level
        level_table[count_index, level, 1] = (p_previous - p_level) * load_per_tag
        p_tail -= p_level
        p_previous, p_level = p_level, p_level * load / (level + 1)
    if load < 0.01:  # the subtraction suffers cancellation, so sum the series instead
        p_tail = p_level * (1 + load / (max_level + 1) * (1 + load / (max_level + 2)))
    level_table[count_index, max_level, 0] = p_tail
    level_table[count_index, max_level, 1] = p_previous * load_per_tag
    # The binomial distribution has slightly more singles than the Poisson (Eq. 5). The correction
    # is tapered below a few tags, where the binomial probability of two would be negative.
    taper = tag_count / (tag_count + 2)
    correction = (1 / (model.frame_size - 1) - load_per_tag) * p_empty * taper
    correction_slope = correction * (2 - taper - load)
    level_table[count_index, 1, 0] += correction * tag_count
    level_table[count_index, 2, 0] -= correction * tag_count
    level_table[count_index, 1, 1] += correction_slope
    level_table[count_index, 2, 1] -= correction_slope


@inline
def _fill_class_table(model: LikelihoodModel, tag_counts: Vector) -> None:
    """Store each class's probability and gradient, at `tag_counts` and `model.capture`."""
    terms, level_table, class_table = model.terms, model.level_table, model.class_table
    has_capture = len(model.capture) > 0
    if has_capture:
        fill_changed_factors(level_table, 0, tag_counts[0], model.load_per_tag, model.capture)
        fill_remaining_factors(level_table, tag_counts[1], model.load_per_tag, model.capture)
        fill_changed_factors(level_table, 2, tag_counts[2], model.load_per_tag, model.capture)
    else:
        for count_index in range(3):
            _fill_level_table(model, count_index, tag_counts[count_index])
    term_index = 0
    for class_index in range(len(model.class_counts)):
        # The gradient of one class's probability: s in the tag counts, c in the capture parameters.
        probability = s0 = s1 = s2 = c0 = c1 = c2 = 0.0
        while term_index < len(terms) and terms[term_index, 0] == class_index:
            d, r, n = terms[term_index, 1], terms[term_index, 2], terms[term_index, 3]
            p0, p1, p2 = level_table[0, d, 0], level_table[1, r, 0], level_table[2, n, 0]
            weight = model.weights[term_index]
            q0, q1, q2 = p1 * (weight * p2), p0 * (weight * p2), weight * p0 * p1
            probability += q2 * p2
            s0 += level_table[0, d, 1] * q0
            s1 += level_table[1, r, 1] * q1
            s2 += level_table[2, n, 1] * q2
            if has_capture:
                c0 += (
                    level_table[0, d, 2] * q0
                    + level_table[1, r, 2] * q1
                    + level_table[2, n, 2] * q2
                )
                c1 += (
                    level_table[0, d, 3] * q0
                    + level_table[1, r, 3] * q1
                    + level_table[2, n, 3] * q2
                )
                c2 += level_table[1, r, 4] * q1
            term_index += 1
        class_table[class_index, 0] = probability
        class_table[class_index, 1] = s0
        class_table[class_index, 2] = s1
        class_table[class_index, 3] = s2
        class_table[class_index, 4] = c0
        class_table[class_index, 5] = c1
        class_table[class_index, 6] = c2


@inline
def get_class_gradients(model: LikelihoodModel, class_index: int) -> tuple[Vector, Vector]:
    """Return a class probability's gradients in the tag counts and in the capture parameters."""
    table = model.class_table
    return (
        (table[class_index, 1], table[class_index, 2], table[class_index, 3]),
        (table[class_index, 4], table[class_index, 5], table[class_index, 6]),
    )


@inline
def _discount_fingerprints(model: LikelihoodModel, slot_count: float) -> None:
    """Reduce the weight of the split into same and swapped tags, by the model's uncertainty.

    The split's score is scaled by κ, the sampling variance over the total variance, which scales
    its information by κ². The class table's spare last row adds the missing κ − κ².
    """
    table = model.class_table
    p_same, p_swapped = table[SAME_CELL, 0], table[SWAPPED_CELL, 0]
    variance = p_same * p_swapped / (p_same + p_swapped)
    deviation = compute_swap_deviation(model.level_table, model.capture[0], p_swapped)
    weight = variance / (variance + slot_count * deviation * deviation)
    table[-1, 0] = variance * weight * (1 - weight)
    for column in range(1, 7):
        log_odds_slope = table[SWAPPED_CELL, column] / p_swapped - table[SAME_CELL, column] / p_same
        table[SWAPPED_CELL, column] -= (1 - weight) * variance * log_odds_slope
        table[SAME_CELL, column] += (1 - weight) * variance * log_odds_slope
        table[-1, column] = table[-1, 0] * log_odds_slope


@step
def compute_derivatives(
    model: LikelihoodModel, tag_counts: Vector, slot_count: float
) -> Derivatives:
    """Differentiate the log-likelihood of `slot_count` pairs at `tag_counts` and `model.capture`.

    This also updates `model.class_table`.
    """
    _fill_class_table(model, tag_counts)
    gradient = capture_gradient = zero = (0.0, 0.0, 0.0)
    information = capture_information = cross_information = (zero, zero, zero)
    has_capture, row_count = len(model.capture) > 0, len(model.class_counts)
    if has_capture:
        capture_gradient, capture_information = _differentiate_prior(model.capture)
        if row_count > SWAPPED_CELL:
            _discount_fingerprints(model, slot_count)
            row_count += 1
    for class_index in range(row_count):
        probability = model.class_table[class_index, 0]
        if probability > 0:
            slopes, capture_slopes = get_class_gradients(model, class_index)
            scale = 1 / probability
            is_class = class_index < len(model.class_counts)
            score_scale = model.class_counts[class_index] * scale if is_class else 0.0
            scale *= slot_count
            gradient = add_scaled_vector(gradient, score_scale, slopes)
            information = _add_outer_product(information, scale, slopes, slopes)
            if has_capture:
                capture_gradient = add_scaled_vector(capture_gradient, score_scale, capture_slopes)
                capture_information = _add_outer_product(
                    capture_information, scale, capture_slopes, capture_slopes
                )
                cross_information = _add_outer_product(
                    cross_information, scale, slopes, capture_slopes
                )
    return Derivatives(
        gradient,
        _mirror_upper_triangle(information),
        capture_gradient,
        _mirror_upper_triangle(capture_information),
        cross_information,
    )


@inline
def _mirror_upper_triangle(matrix: Matrix) -> Matrix:
    """Return the symmetric matrix. The compiler then omits the lower triangle's computation."""
    (m00, m01, m02), (_, m11, m12), (_, _, m22) = matrix
    return (m00, m01, m02), (m01, m11, m12), (m02, m12, m22)


@inline
def _differentiate_prior(capture: NDArray[np.float64]) -> tuple[Vector, Matrix]:
    """Return the gradient and the information of the capture parameters' log-prior."""
    decay_precision = 1 / (DECAY_DEVIATION * DECAY_DEVIATION)
    redraw_deviation = REDRAW_DEVIATION + MIN_REDRAW_EFFECT / capture[0]
    redraw_precision = 1 / (redraw_deviation * redraw_deviation)
    decay_score = (capture[0] + DECAY_OFFSET - capture[1]) * decay_precision
    return (-decay_score, decay_score, (REDRAW_MEAN - capture[2]) * redraw_precision), (
        (decay_precision, -decay_precision, 0.0),
        (-decay_precision, decay_precision, 0.0),
        (0.0, 0.0, redraw_precision),
    )


@inline
def eliminate_capture(
    model: LikelihoodModel, derivatives: Derivatives
) -> tuple[Vector, Matrix, Matrix]:
    """Return the tag counts' efficient score and information, and a regression matrix.

    Row i of that matrix is the decrease of the fitted capture parameters per tag of count i.
    """
    gradient, information, capture_gradient, capture_information, cross = derivatives
    if len(model.capture) == 0:
        return gradient, information, cross
    inverse = invert_matrix(capture_information)
    regression = (
        multiply_matrix(inverse, cross[0]),
        multiply_matrix(inverse, cross[1]),
        multiply_matrix(inverse, cross[2]),
    )
    return (
        add_scaled_vector(gradient, -1.0, multiply_matrix(regression, capture_gradient)),
        (
            add_scaled_vector(information[0], -1.0, multiply_matrix(regression, cross[0])),
            add_scaled_vector(information[1], -1.0, multiply_matrix(regression, cross[1])),
            add_scaled_vector(information[2], -1.0, multiply_matrix(regression, cross[2])),
        ),
        regression,
    )


@inline
def combine_rows(matrix: Matrix, weights: Vector) -> Vector:
    """Return the sum of the rows of `matrix`, multiplied by `weights`."""
    total = add_scaled_vector((0.0, 0.0, 0.0), weights[0], matrix[0])
    return add_scaled_vector(add_scaled_vector(total, weights[1], matrix[1]), weights[2], matrix[2])


@step
def compute_score_and_information(
    model: LikelihoodModel, tag_counts: Vector, slot_count: float
) -> tuple[Vector, Matrix, Matrix]:
    """Return the result of `eliminate_capture` for `slot_count` pairs, at `tag_counts`."""
    return eliminate_capture(model, compute_derivatives(model, tag_counts, slot_count))


@step
def compute_deviance(model: LikelihoodModel, slot_count: float) -> float:
    """Return twice the log-likelihood ratio to a perfect fit, at the counts last evaluated."""
    deviance = 0.0
    for class_index in range(len(model.class_counts)):
        observed_count = model.class_counts[class_index]
        if observed_count > 0:
            expected_count = max(slot_count * model.class_table[class_index, 0], 1e-300)
            deviance += 2 * observed_count * math.log(observed_count / expected_count)
    return deviance
