"""The Poisson model of the number of tags in a slot."""

import numpy as np
from numpy.typing import NDArray


def compute_collision_probability(load: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the probability of two or more tags in a slot, at a mean of `load` tags per slot."""
    p_occupied = -np.expm1(-load)
    return p_occupied - load * (1 - p_occupied)
