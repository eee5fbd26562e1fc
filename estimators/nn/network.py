"""Inference: one hidden ReLU layer estimates the surplus, the mean tags per collision beyond two.

All arithmetic is on integers, so every machine and the exported C give the same result.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import inline, step
from ..frame_size import MAX_PRIOR_LOAD

# One row per hidden unit: a weight for each input, then the unit's output weight.
Weights: TypeAlias = NDArray[np.int64]

HIDDEN_UNIT_COUNT = 40  # of the networks that gen2emu trains
INPUT_COUNT = 8
# The number of fraction bits in each kind of fixed-point value.
INPUT_BITS = 15
WEIGHT_BITS = 12
SURPLUS_BITS = 20
_FIXED_POINT_ONE = 1 << INPUT_BITS


@step
def estimate_tags_nn(weights: Weights, empty: int, single: int, collided: int) -> float:
    """Estimate the tag count of a frame of L slots, as an integer from S + 2C to 4L."""
    inputs = compute_network_inputs(empty, single, collided)
    output = 0
    for unit in range(weights.shape[0]):
        activation = 0
        for input_index in range(INPUT_COUNT):
            activation += weights[unit, input_index] * inputs[input_index]
        output += weights[unit, INPUT_COUNT] * max(activation, 0)
    surplus = max(output, 0) >> (INPUT_BITS + 2 * WEIGHT_BITS - SURPLUS_BITS)
    surplus_tag_count = (collided * surplus + (1 << (SURPLUS_BITS - 1))) >> SURPLUS_BITS
    max_tag_count = MAX_PRIOR_LOAD * (empty + single + collided)
    return float(min(single + 2 * collided + surplus_tag_count, max_tag_count))


@inline
def compute_network_inputs(empty: int, single: int, collided: int) -> tuple[int, ...]:
    """Return fixed-point ratios and logarithms, whose scale is similar at every frame size."""
    frame_size = empty + single + collided
    log_frame_size = _compute_log2(frame_size + 1)
    return (
        _FIXED_POINT_ONE,
        _FIXED_POINT_ONE * single // frame_size,
        _FIXED_POINT_ONE * collided // frame_size,
        _FIXED_POINT_ONE // frame_size,
        _FIXED_POINT_ONE // (empty + single + 1),
        log_frame_size >> 3,
        (log_frame_size - _compute_log2(empty + 1)) >> 2,
        (log_frame_size - _compute_log2(empty + single + 1)) >> 2,
    )


@step
def _compute_log2(value: int) -> int:
    """Return log₂ of `value` (1 to 65,535) in fixed point. Each squaring yields one bit."""
    logarithm = INPUT_BITS
    while value < _FIXED_POINT_ONE:
        value <<= 1
        logarithm -= 1
    for _ in range(INPUT_BITS):
        value = value * value >> INPUT_BITS
        carry = value >> (INPUT_BITS + 1)
        value >>= carry
        logarithm = 2 * logarithm + carry
    return logarithm
