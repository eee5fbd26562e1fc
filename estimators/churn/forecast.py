"""Forecast the next round's churn from the previous round, to size the next scan."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .estimate import ChurnEstimate
from .likelihood import Vector
from .sizing import AccuracyRequirement

_DEFAULT_ERROR = 0.1
# A count below this fraction of the population is allowed the absolute error of that fraction.
_SMALL_COUNT_FRACTION = 0.01
# After the population changes by this factor, the previous churn does not predict the next.
_MAX_GROWTH_FACTOR = 1.5
_QUANTIZATION_BASE = 1.04  # forecasts are rounded to its powers, so that scan sizes can be cached


class Forecast(NamedTuple):
    """The next round's (departed, remaining, new) tags, their range, and the accuracy to meet."""

    requirement: AccuracyRequirement
    expected_counts: Vector
    min_counts: Vector
    max_counts: Vector

    def get_worst_case_counts(self, requirement: AccuracyRequirement) -> Vector:
        """Return the counts in the forecast range that need the longest scan for `requirement`."""
        # At this count, the relative error starts to exceed the absolute tolerance.
        crossover_count = requirement.tolerance / requirement.error
        departed, remaining, new = (
            min(max(crossover_count, min_count), max_count)
            for min_count, max_count in zip(self.min_counts, self.max_counts, strict=True)
        )
        return departed, remaining, new


@dataclass(frozen=True)
class Goal:
    """The accuracy that a monitor sizes its scans for.

    If neither `error` nor `tolerance` is set, the monitor may relax the tolerance to save air time.

    Attributes:
        error: The relative error allowed on each count, between 0 and 1. None means 0.1.
        confidence: The probability that a count is within the allowed error, and the confidence
            level of the intervals.
        tolerance: An absolute error in tags that is always allowed. If None, the monitor derives
            it from the population.

    Raises:
        InputError: If a value is out of range.
    """

    error: float | None = None
    confidence: float = 0.95
    tolerance: float | None = None

    def __post_init__(self) -> None:
        self._create_requirement(1.0)  # validates the fields

    @property
    def is_explicit(self) -> bool:
        """True if `error` or `tolerance` is set."""
        return self.error is not None or self.tolerance is not None

    def _create_requirement(self, reference_count: float) -> AccuracyRequirement:
        """Resolve the defaults. The default tolerance is the error of `reference_count` tags."""
        error = _DEFAULT_ERROR if self.error is None else self.error
        tolerance = max(error * reference_count, 1.0) if self.tolerance is None else self.tolerance
        return AccuracyRequirement(error, self.confidence, tolerance)


def forecast_churn(goal: Goal, present_count: float, previous: ChurnEstimate | None) -> Forecast:
    """Forecast the churn of `present_count` tags from the `previous` round's estimate, if any."""
    present_count = _quantize_count(present_count)
    small_count = _SMALL_COUNT_FRACTION * present_count
    previous_counts = [count or 0.0 for count in (previous or ChurnEstimate())[:3]]
    departed, remaining, new = previous_counts
    growth_factor = (present_count + 1) / (departed + remaining + 1)
    is_stable = 1 / _MAX_GROWTH_FACTOR < growth_factor < _MAX_GROWTH_FACTOR
    if previous is None or previous.interval is None or not is_stable:
        expected_counts = (small_count, present_count, small_count)
        return Forecast(
            goal._create_requirement(small_count),
            expected_counts,
            min_counts=expected_counts,
            max_counts=(present_count / 4, present_count, present_count / 4),
        )

    expected_counts = (
        _quantize_count(departed * growth_factor),
        _quantize_count(remaining * growth_factor),
        _quantize_count(new),
    )
    changed_counts = expected_counts[0], expected_counts[2]
    min_counts, max_counts = [], []
    for expected_count, previous_count, (low, high) in zip(
        expected_counts, previous_counts, previous.interval.values(), strict=True
    ):
        # Two standard deviations of the Poisson variation between rounds.
        poisson_margin = 2 * math.sqrt(min(expected_count, max(changed_counts)) + 1)
        lower_margin = math.hypot(previous_count - low, poisson_margin)
        upper_margin = math.hypot(high - previous_count, poisson_margin)
        min_counts.append(_quantize_count(max(expected_count - lower_margin, 0)))
        max_counts.append(_quantize_count(expected_count + upper_margin))
    # When most tags change, the few that remain are expensive to measure and of little interest.
    requirement = goal._create_requirement(max(small_count, min(changed_counts) / 2))
    return Forecast(requirement, expected_counts, tuple(min_counts), tuple(max_counts))


def _quantize_count(tag_count: float) -> float:
    return _QUANTIZATION_BASE ** round(math.log(tag_count + 1, _QUANTIZATION_BASE)) - 1
