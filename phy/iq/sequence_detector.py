"""Maximum-likelihood detection of bits from the soft values of the chips after a preamble."""

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import inline, step
from ..bits import PackedBits, get_byte_count


@inline
def _set_bit(bits: PackedBits, index: int, bit: int) -> None:
    bits[index >> 3] |= bit << (7 - (index & 7))


@step
def detect_bits(
    soft_values: NDArray[np.float64],
    m: int,
    length: int,
    traceback: NDArray[np.uint8],
    bits: PackedBits,
) -> None:
    """Write `length` detected bits to `bits`. `traceback` is scratch of `length` + 1 bytes."""
    for index in range(get_byte_count(length)):
        bits[index] = 0
    if m == 1 or length == 0:
        # FM0's chips are independent, and a 1 is a change of sign.
        for index in range(length):
            was_positive = index == 0 or soft_values[index - 1] > 0
            _set_bit(bits, index, was_positive != (soft_values[index] > 0))
        return
    # Viterbi. The states are the signs of a bit's two chips: 0 low (−−), 1 rising (−+), 2 falling
    # (+−) and 3 high (++). The preamble ends in the rising state.
    low_metric, rising_metric, falling_metric, high_metric = -np.inf, 0.0, -np.inf, -np.inf
    for index in range(length + 1):
        chip_sum = soft_values[2 * index] + soft_values[2 * index + 1]
        chip_difference = soft_values[2 * index] - soft_values[2 * index + 1]
        traceback[index] = (  # each state's predecessor, in two bits
            (2 + (high_metric > falling_metric))
            | (2 * (falling_metric > low_metric)) << 2
            | (1 + 2 * (high_metric > rising_metric)) << 4
            | (1 * (rising_metric > low_metric)) << 6
        )
        low_metric, rising_metric, falling_metric, high_metric = (
            max(falling_metric, high_metric) - chip_sum,
            max(low_metric, falling_metric) - chip_difference,
            max(rising_metric, high_metric) + chip_difference,
            max(low_metric, rising_metric) + chip_sum,
        )
    state = 1 if rising_metric > falling_metric else 2
    for index in range(length, 0, -1):
        state = int(traceback[index]) >> 2 * state & 3
        _set_bit(bits, index - 1, (state ^ state >> 1) & 1)
