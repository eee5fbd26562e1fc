"""Prefix sums, which give the integral over any interval of samples in constant time."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import inline, step
from .synthesis import Samples

PrefixSums: TypeAlias = NDArray[np.complex128]


@step
def compute_prefix_sums(samples: Samples, sums: PrefixSums) -> None:
    """Set `sums[n]` to the sum of the first n samples, for n from 0 to `len(samples)`."""
    total = 0j
    sums[0] = total
    for index in range(len(samples)):
        total += samples[index]
        sums[np.uintp(index + 1)] = total


@inline
def integrate_to(sums: PrefixSums, position: float) -> complex:
    """Return the integral from 0 to `position`, repeating the end samples outside the array."""
    index = max(min(int(position), len(sums) - 2), 0)
    lower_sum, upper_sum = sums[np.uintp(index)], sums[np.uintp(index + 1)]
    return lower_sum + scale_complex(upper_sum - lower_sum, position - index)


@inline
def scale_complex(value: complex, factor: float) -> complex:
    """Return `value * factor`, which numba would compile as a full complex multiplication."""
    return complex(value.real * factor, value.imag * factor)


@inline
def dot_product(value: complex, axis: complex) -> float:
    """Return the dot product of two vectors in the IQ plane."""
    return value.real * axis.real + value.imag * axis.imag
