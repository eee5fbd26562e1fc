"""The maximum-likelihood solver for rows of slot-pair counts, used by every churn estimator."""

import math

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import optional_kernel, step
from .capture import (
    DECAY_OFFSET,
    MAX_CAPTURE_PARAMETERS,
    MIN_CAPTURE_PARAMETERS,
    REDRAW_MEAN,
    compute_single_surplus,
    has_surplus_collisions,
    has_surplus_singles,
)
from .intervals import fill_intervals
from .likelihood import (
    MAX_LOAD,
    MIN_TAG_COUNT,
    Derivatives,
    LikelihoodModel,
    Matrix,
    Vector,
    add_scaled_vector,
    combine_rows,
    compute_derivatives,
    compute_deviance,
    compute_dot_product,
    create_model,
    eliminate_capture,
    invert_matrix,
    multiply_matrix,
    offset_counts,
    replace_component,
)

# A result row has three estimates, three lower bounds, three upper bounds, a status and the fitted
# fraction of two-tag collisions that are captured.
LOW_COLUMN, HIGH_COLUMN, STATUS_COLUMN, CAPTURE_COLUMN, COLUMN_COUNT = 3, 6, 9, 10, 11
SUCCESS, SATURATED, NO_EMPTY_PAIR, NO_COLLISION, UNEXPLAINED, TOO_FEW_SLOTS, MISFIT = range(7)
# Method codes. ECE and CCE have their own preconditions. MEASURED is a user's receiver model.
ACE, ECE, CCE, MEASURED = range(4)

MIN_SLOT_COUNT = 8  # the score test is invalid for fewer
_MAX_DEVIANCE = 24.0  # of a model that fits; the false-positive rate is below 0.1%
_MAX_ECE_DEVIANCE = 60.0  # ECE fits exactly unless a count would be negative
# Few slots give a long-tailed score. A scan of this length has half the relative widening.
_SHORT_SCAN_SLOTS, _SHORT_SCAN_WIDENING = 24.0, 0.15
_PINNING_FACTOR = 1e9  # multiplies a capture parameter's information, to hold it at a bound


@step
def _count_slots_below(cells: NDArray[np.int64], state_count: int, threshold: float) -> Vector:
    """Count the slots with a state below `threshold` in the earlier, the later and both scans."""
    earlier_count = later_count = joint_count = 0.0
    for x in range(state_count):
        for y in range(state_count):
            slot_count = float(cells[x * state_count + y])
            earlier_count += slot_count * (x < threshold)
            later_count += slot_count * (y < threshold)
            joint_count += slot_count * (max(x, y) < threshold)
    return earlier_count, later_count, joint_count


@step
def _compute_bounded_step(
    tag_counts: Vector, gradient: Vector, information: Matrix, covariance: Matrix
) -> Vector:
    """Return the Fisher scoring step, constrained to keep `tag_counts` non-negative."""
    d0, d1, d2 = multiply_matrix(covariance, gradient)
    min_step = (
        MIN_TAG_COUNT - tag_counts[0],
        MIN_TAG_COUNT - tag_counts[1],
        MIN_TAG_COUNT - tag_counts[2],
    )
    if d0 < min_step[0] or d1 < min_step[1] or d2 < min_step[2]:
        d0 = d1 = d2 = 0.0
        row0, row1, row2 = information
        scale0, scale1, scale2 = 1 / row0[0], 1 / row1[1], 1 / row2[2]
        for _ in range(12):  # projected Gauss-Seidel
            previous_d1, previous_d2 = d1, d2
            d0 = max((gradient[0] - row0[1] * d1 - row0[2] * d2) * scale0, min_step[0])
            d1 = max((gradient[1] - row1[0] * d0 - row1[2] * d2) * scale1, min_step[1])
            d2 = max((gradient[2] - row2[0] * d0 - row2[1] * d1) * scale2, min_step[2])
            if abs(d1 - previous_d1) + abs(d2 - previous_d2) < 1e-3 * (abs(d1) + abs(d2)):
                break
    return d0, d1, d2


@step
def _compute_joint_step(
    model: LikelihoodModel, tag_counts: Vector, derivatives: Derivatives
) -> tuple[Vector, Vector]:
    """Return the Fisher scoring steps of the tag counts and of the bounded capture parameters."""
    direction = capture_direction = (0.0, 0.0, 0.0)
    for _ in range(4):  # each pass pins one more capture parameter
        gradient, information, regression = eliminate_capture(model, derivatives)
        direction = _compute_bounded_step(
            tag_counts, gradient, information, invert_matrix(information)
        )
        if len(model.capture) == 0:
            break
        scores, rows = derivatives.capture_gradient, derivatives.capture_information
        capture_direction = add_scaled_vector(
            multiply_matrix(invert_matrix(rows), scores), -1.0, combine_rows(regression, direction)
        )
        # Pin the parameter that would reach its bound first.
        index, min_fraction, bounded_step = -1, 1.0, 0.0
        for candidate in range(3):
            value, free_step = model.capture[candidate], capture_direction[candidate]
            candidate_step = _clamp_capture(candidate, value + free_step) - value
            if abs(candidate_step - free_step) > 1e-7 and candidate_step / free_step < min_fraction:
                index, min_fraction = candidate, candidate_step / free_step
                bounded_step = candidate_step
        if index < 0:
            break
        penalty = _PINNING_FACTOR * (rows[index][index] + abs(scores[index]))
        row = replace_component(rows[index], index, penalty)
        derivatives = Derivatives(
            derivatives.gradient,
            derivatives.information,
            replace_component(scores, index, penalty * bounded_step),
            (
                row if index == 0 else rows[0],
                row if index == 1 else rows[1],
                row if index == 2 else rows[2],
            ),
            derivatives.cross_information,
        )
    return direction, capture_direction


@step
def _clamp_capture(index: int, value: float) -> float:
    return min(max(value, MIN_CAPTURE_PARAMETERS[index]), MAX_CAPTURE_PARAMETERS[index])


@step
def _set_capture(model: LikelihoodModel, parameters: Vector) -> None:
    for index in range(len(model.capture)):
        model.capture[index] = _clamp_capture(index, parameters[index])


@step
def _compute_slope(derivatives: Derivatives, direction: Vector, capture_direction: Vector) -> float:
    capture_slope = compute_dot_product(derivatives.capture_gradient, capture_direction)
    return compute_dot_product(derivatives.gradient, direction) + capture_slope


@step
def _maximize_likelihood(
    model: LikelihoodModel, tag_counts: Vector, slot_count: float, tolerance: float
) -> tuple[bool, Vector, Derivatives]:
    """Run Fisher scoring from `tag_counts` and `model.capture`.

    Return (has converged, tag counts, the last derivatives).
    It converges when a step would increase twice the log-likelihood by less than `tolerance`.
    """
    origin, direction, gain, step_length = tag_counts, (0.0, 0.0, 0.0), 0.0, 0.0
    capture_origin = capture_direction = direction
    derivatives = compute_derivatives(model, tag_counts, slot_count)
    for _ in range(200):
        slope = _compute_slope(derivatives, direction, capture_direction)
        if slope < -0.5 * gain:  # the step overshot the maximum along `direction`: backtrack
            step_length *= max(gain / (gain - slope), 0.3)
        else:
            origin = tag_counts
            if len(model.capture):
                capture_origin = (model.capture[0], model.capture[1], model.capture[2])
            direction, capture_direction = _compute_joint_step(model, tag_counts, derivatives)
            gain = _compute_slope(derivatives, direction, capture_direction)
            if abs(gain) < tolerance:
                _set_capture(model, add_scaled_vector(capture_origin, 1.0, capture_direction))
                return True, offset_counts(tag_counts, direction, 1.0), derivatives
            union_count = tag_counts[0] + tag_counts[1] + tag_counts[2]
            if not (gain > 0 and union_count < MAX_LOAD * model.frame_size):
                break
            max_component = max(abs(direction[0]), abs(direction[1]), abs(direction[2]))
            step_length = model.frame_size / max(max_component, model.frame_size)
        tag_counts = offset_counts(origin, direction, step_length)
        _set_capture(model, add_scaled_vector(capture_origin, step_length, capture_direction))
        derivatives = compute_derivatives(model, tag_counts, slot_count)
    return False, tag_counts, derivatives


@step
def _initialize_capture(
    model: LikelihoodModel, slot_count: float, empty_counts: Vector, uncollided_counts: Vector
) -> None:
    """Start the capture parameters from the surplus of singles, averaged over the two scans."""
    empty = (empty_counts[0] + empty_counts[1]) / 2
    single = (uncollided_counts[0] + uncollided_counts[1]) / 2 - empty
    surplus = max(compute_single_surplus(empty, single, slot_count)[0], 0.0)
    a = 0.01 + 0.6 * surplus / (slot_count - empty - single + surplus + 1)
    _set_capture(model, (a, a + DECAY_OFFSET, REDRAW_MEAN))


@step
def _compute_initial_counts(
    cce_model: LikelihoodModel,
    uses_collisions: bool,
    slot_count: float,
    empty_counts: Vector,
    uncollided_counts: Vector,
) -> Vector:
    """Return the solver's starting point: ECE's closed form, refined by CCE above load 1."""
    load_per_tag = cce_model.load_per_tag
    union_count = math.log(slot_count / max(empty_counts[2], 0.25)) / load_per_tag
    departed = union_count - math.log(slot_count / max(empty_counts[1], 0.3)) / load_per_tag
    new = union_count - math.log(slot_count / max(empty_counts[0], 0.3)) / load_per_tag
    tag_counts = (max(departed, 0.5), max(union_count - departed - new, 0.5), max(new, 0.5))
    earlier_count, later_count, joint_count = uncollided_counts
    if uses_collisions and union_count * load_per_tag > 1 and joint_count > 0:
        class_counts = cce_model.class_counts
        class_counts[0] = joint_count
        class_counts[1] = earlier_count - joint_count
        class_counts[2] = later_count - joint_count
        class_counts[3] = slot_count - earlier_count - later_count + joint_count
        if class_counts[3] > 0:
            has_converged, cce_counts, _ = _maximize_likelihood(
                cce_model, tag_counts, slot_count, 30.0
            )
            if has_converged:
                return max(cce_counts[0], 0.5), max(cce_counts[1], 0.5), max(cce_counts[2], 0.5)
    return tag_counts


@step
def _fit_row(
    model: LikelihoodModel,
    cce_model: LikelihoodModel,
    cells: NDArray[np.int64],
    state_count: int,
    method_code: int,
    tests_fit: bool,
    z: float,
    result: NDArray[np.float64],
) -> int:
    """Write the estimates and bounds for one row of `cells` to `result`, and return the status."""
    slot_count = _count_slots_below(cells, state_count, math.inf)[2]
    empty_counts = _count_slots_below(cells, state_count, 1.0)
    uncollided_counts = _count_slots_below(cells, state_count, 2.0)
    unsaturated_counts = _count_slots_below(cells, state_count, state_count - 1.0)
    if slot_count < MIN_SLOT_COUNT:
        return TOO_FEW_SLOTS
    has_capture, shows_capture = len(model.capture) > 0, False
    for scan_index in range(0 if method_code == MEASURED else 2):
        empty = empty_counts[scan_index]
        single = uncollided_counts[scan_index] - empty
        if has_surplus_collisions(empty, single, slot_count):
            return UNEXPLAINED
        shows_capture |= has_surplus_singles(empty, single, slot_count)
    if method_code == ECE or has_capture:  # with capture, only empty slots bound the load
        if empty_counts[2] == 0:
            return NO_EMPTY_PAIR
    elif min(unsaturated_counts[0], unsaturated_counts[1]) == 0:
        return SATURATED
    elif method_code == CCE and max(uncollided_counts[0], uncollided_counts[1]) == slot_count:
        return NO_COLLISION

    uses_collisions = method_code in (ACE, MEASURED) and not has_capture
    initial_counts = _compute_initial_counts(
        cce_model, uses_collisions, slot_count, empty_counts, uncollided_counts
    )
    if has_capture:
        _initialize_capture(model, slot_count, empty_counts, uncollided_counts)
    tolerance = 0.04 if has_capture else 1e-5
    has_converged, tag_counts, derivatives = _maximize_likelihood(
        model, initial_counts, slot_count, tolerance
    )
    if tag_counts[0] + tag_counts[1] + tag_counts[2] >= MAX_LOAD * model.frame_size:
        return SATURATED
    if tests_fit and (
        not has_converged
        or compute_deviance(model, slot_count) > _MAX_DEVIANCE
        or (shows_capture and not has_capture)
    ):
        return MISFIT
    if not has_converged or (
        method_code == ECE and compute_deviance(model, slot_count) > _MAX_ECE_DEVIANCE
    ):
        return UNEXPLAINED
    result[CAPTURE_COLUMN] = 2 * model.capture[0] if has_capture else math.nan
    z *= 1 + _SHORT_SCAN_WIDENING / (1 + (slot_count / _SHORT_SCAN_SLOTS) ** 2)
    fill_intervals(model, tag_counts, derivatives, slot_count, z, result[LOW_COLUMN:STATUS_COLUMN])
    for count_index in range(3):
        result[count_index] = tag_counts[count_index] if tag_counts[count_index] > 1e-3 else 0.0
        if not result[HIGH_COLUMN + count_index] < math.inf:
            return SATURATED
    return SUCCESS


@optional_kernel
def fit_rows(
    terms: NDArray[np.uint32],
    weights: NDArray[np.float64],
    cell_classes: NDArray[np.uint32],
    state_count: int,
    capture: NDArray[np.float64],
    cce_terms: NDArray[np.uint32],
    cce_weights: NDArray[np.float64],
    cells: NDArray[np.int64],
    frame_size: float,
    method_code: int,
    tests_fit: bool,
    z: float,
    results: NDArray[np.float64],
) -> None:
    """Fill one row of `results` per row of `cells`, with intervals of `z` standard deviations."""
    model = create_model(terms, weights, frame_size, capture)
    cce_model = create_model(cce_terms, cce_weights, frame_size, capture[:0])
    table_size = state_count * state_count
    for row in range(len(cells)):
        for class_index in range(len(model.class_counts)):
            model.class_counts[class_index] = 0.0
        for cell_index in range(len(cell_classes)):
            model.class_counts[cell_classes[cell_index]] += cells[row, cell_index]
        # The swapped pairs and the match tables are subsets of the first table's cells.
        model.class_counts[cell_classes[state_count + 1]] -= cells[row, table_size]
        for cell_index in range(table_size + 1, len(cell_classes)):
            table_index = (cell_index - 1) % table_size
            model.class_counts[cell_classes[table_index]] -= cells[row, cell_index]
        results[row, STATUS_COLUMN] = _fit_row(
            model, cce_model, cells[row], state_count, method_code, tests_fit, z, results[row]
        )
