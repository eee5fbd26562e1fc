"""Compile the churn kernels ahead of their first use."""

from functools import cache

from .bounds import fisher_information
from .estimate import estimate_churn
from .scans import SlotPairs


@cache
def compile_churn_kernels() -> None:
    """Compile the kernels that size scans and estimate churn, or load them from the cache."""
    fisher_information((1, 1, 1), frame=4)
    estimate_churn(SlotPairs([[1, 1, 1]] * 3, frame=9))
