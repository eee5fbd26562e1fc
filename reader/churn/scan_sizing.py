"""Size the next scan within an air-time budget, and decide when to change its key."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from ...estimators.churn.forecast import Forecast, Goal
from ...estimators.churn.likelihood import Vector
from ...estimators.churn.observation import Observation
from ...estimators.churn.sizing import AccuracyRequirement, ScanSize, ScanSizer, SlotCosts
from ...phy.timing import Link
from .planning import compute_read_time_us

MAX_SLOTS_PER_ROUND = 20_000_000
_MIN_BUDGET_US = 250_000
_TOLERANCE_STEP = 1.5  # the factor by which each relaxation increases the tolerance
_VARIANCE_HEADROOM = 1.08  # keeps a key usable through small drifts of the population
_MAX_AIR_TIME_RATIO = 1.4  # the key changes when its scan exceeds the optimum by this factor

_logger = logging.getLogger("gen2emu")
_Sizes = TypeVar("_Sizes", bound=tuple[ScanSize, ...])


def compute_time_budget_us(goal: Goal, link: Link, present_count: float, limit_us: float) -> float:
    """Return the air time to read `present_count` tags, up to `limit_us`.

    An explicit `goal` has no budget: its scans take as many rounds as they need.
    """
    if goal.is_explicit:
        return math.inf
    return min(max(compute_read_time_us(link) * present_count, _MIN_BUDGET_US), limit_us)


def fit_to_time_budget(
    forecast: Forecast, budget_us: float, find_sizes: Callable[[AccuracyRequirement], _Sizes | None]
) -> tuple[_Sizes, AccuracyRequirement]:
    """Relax the tolerance of `forecast` until the frames from `find_sizes` fit in `budget_us`.

    Return those frames and the requirement that they meet.
    """
    requirement = forecast.requirement
    while True:
        if sizes := find_sizes(requirement):
            slot_count = sum(size.observed_count for size in sizes)
            air_us = sum(size.air_us for size in sizes)
            is_fully_relaxed = requirement.tolerance > sum(forecast.max_counts) + 10
            if is_fully_relaxed or (slot_count <= MAX_SLOTS_PER_ROUND and air_us <= budget_us):
                if budget_us == math.inf and requirement != forecast.requirement:
                    _warn_tolerance_raised()
                return sizes, requirement
        requirement = replace(requirement, tolerance=_TOLERANCE_STEP * requirement.tolerance)


@cache
def _warn_tolerance_raised() -> None:
    _logger.warning(
        "no scan with this estimator reaches the requested churn accuracy, so the tolerance is "
        "raised. Each round's scan.promise has the effective value."
    )


class ScanSettings(NamedTuple):
    """A scan's f and f′, and the accuracy they were sized for, or None if the user fixed them."""

    frame_size: int
    observed_count: int
    requirement: AccuracyRequirement | None = None
    air_us: float = 0.0  # expected, if sized for a new key


class ScanSelector(NamedTuple):
    """Selects the settings of the next round's seeded scan.

    A new key's scan fits in `budget_us`. A key is kept only while its scan fits in `limit_us`.
    """

    observation: Observation
    costs: SlotCosts
    forecast: Forecast
    budget_us: float
    limit_us: float = math.inf

    def select_for_new_key(self) -> ScanSettings:
        """Return the optimal settings, with a free choice of frame size."""
        size, requirement = self._find_optimal_size()
        return ScanSettings(size.frame_size, size.observed_count, requirement, size.air_us)

    def select_for_same_key(self, previous: ScanSettings) -> ScanSettings | None:
        """Return settings with the frame size of the `previous` scan, so that the two compare.

        Return None if that scan observed too few slots, or if a new key would be much faster.
        """
        assert previous.requirement is not None
        optimal_size, requirement = self._find_optimal_size()
        # Hysteresis: a relaxed tolerance causes a changeover only once it is over a step too large.
        if 1 < previous.requirement.tolerance / requirement.tolerance <= 1.1 * _TOLERANCE_STEP:
            requirement = previous.requirement
        frame_size, tag_counts = previous.frame_size, self.forecast.expected_counts
        min_size = _size_scan(
            self.observation, self.costs, requirement, tag_counts, 1.0, frame_size
        )
        if (
            min_size is None
            or min_size.observed_count > previous.observed_count
            or min_size.air_us > _MAX_AIR_TIME_RATIO * optimal_size.air_us
        ):
            return None
        size = self._size_for_worst_case(requirement, frame_size)
        observed_count = size.observed_count if size else frame_size
        air_us = min_size.air_us * observed_count / min_size.observed_count
        if air_us > max(self.limit_us, optimal_size.air_us):
            return None
        return ScanSettings(frame_size, observed_count, requirement)

    def _find_optimal_size(self) -> tuple[ScanSize, AccuracyRequirement]:
        def find_sizes(requirement: AccuracyRequirement) -> tuple[ScanSize] | None:
            size = self._size_for_worst_case(requirement, None)
            return size and (size,)

        (size,), requirement = fit_to_time_budget(self.forecast, self.budget_us, find_sizes)
        return size, requirement

    def _size_for_worst_case(
        self, requirement: AccuracyRequirement, frame_size: int | None
    ) -> ScanSize | None:
        """Return the longer of the scans for the worst-case and the maximum forecast counts."""
        worst_case_size, max_count_size = (
            _size_scan(
                self.observation, self.costs, requirement, counts, _VARIANCE_HEADROOM, frame_size
            )
            for counts in (
                self.forecast.get_worst_case_counts(requirement),
                self.forecast.max_counts,
            )
        )
        if worst_case_size is None or max_count_size is None:
            return None
        return max(worst_case_size, max_count_size, key=lambda size: size.air_us)


@lru_cache(maxsize=4096)
def _size_scan(
    observation: Observation,
    costs: SlotCosts,
    requirement: AccuracyRequirement,
    tag_counts: Vector,
    variance_headroom: float,
    frame_size: int | None,
) -> ScanSize | None:
    """Size a scan of `tag_counts` for `frame_size`, or for the optimal one if that is None."""
    sizer = ScanSizer.from_requirement(requirement, observation, costs, np.array(tag_counts))
    sizer = replace(sizer, max_variances=sizer.max_variances / variance_headroom)
    if frame_size is None:
        return sizer.find_optimal_size()
    return sizer.select_fastest_size(np.array([float(frame_size)]))
