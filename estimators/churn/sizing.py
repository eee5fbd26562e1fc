"""Find the frame size and observed slot count that meet an accuracy in minimum air time."""

from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...base.errors import InputError
from ..poisson import compute_collision_probability
from .bounds import compute_slot_information
from .estimate import compute_z_score
from .observation import Observation
from .scans import MAX_FRAME_SIZE

MIN_OBSERVED_SLOTS = 32  # the asymptotic bound is invalid for fewer
_MARGIN_SLOTS = 5  # short scans have slightly more variance than the bound
_MAX_UNION_LOAD = 4.0
_MIN_EXPECTED_COLLISIONS = 30  # per scan; with fewer, CCE's variance exceeds its bound
_COARSE_GRID, _FINE_GRID = np.linspace(0, 1, 24), np.linspace(0, 1, 11)


class AccuracyRequirementJson(TypedDict):
    """The JSON form of an `AccuracyRequirement`, stored as `scan.promise`."""

    error: float
    confidence: float
    tolerance: float


@dataclass(frozen=True)
class AccuracyRequirement:
    """A bound on each count's error: the larger of the relative `error` and `tolerance` tags."""

    error: float = 0.1
    confidence: float = 0.95
    tolerance: float = 1.0

    def __post_init__(self) -> None:
        compute_z_score(self.confidence)  # validates it
        if not 0 < self.error < 1:
            raise InputError(
                f"`error` is {self.error:g}, but must be between 0 and 1. For 10%, give 0.1."
            )
        if self.tolerance > MAX_FRAME_SIZE:
            raise InputError(f"`tolerance` must be at most {MAX_FRAME_SIZE:,} tags.")
        if not self.tolerance > 0:
            raise InputError(
                f"`tolerance` is {self.tolerance:g} tags, but must be more than 0, "
                "since a count of zero has no relative error."
            )

    def to_json(self) -> AccuracyRequirementJson:
        return {"error": self.error, "confidence": self.confidence, "tolerance": self.tolerance}

    def compute_allowed_errors(self, tag_counts: ArrayLike) -> NDArray[np.float64]:
        """Return the absolute error allowed on each of `tag_counts`, in tags."""
        return np.maximum(self.error * np.asarray(tag_counts, np.float64), self.tolerance)

    def compute_max_variances(self, tag_counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the maximum variance, in tags², of the estimate of each of `tag_counts`."""
        allowed_errors = self.compute_allowed_errors(tag_counts)
        # Errors are nearly integers, so half a tag is reserved as a continuity correction.
        corrected_errors = np.maximum(allowed_errors - 0.5, 0.6 * allowed_errors)
        return (corrected_errors / compute_z_score(self.confidence)) ** 2


class SlotCosts(NamedTuple):
    """The air time of an empty slot, of a busy slot, and of the command that starts a frame."""

    empty_us: float
    busy_us: float
    start_us: float = 0.0


class ScanSize(NamedTuple):
    """A frame size f, an observed slot count f′, and the scan's expected air time."""

    frame_size: int
    observed_count: int
    air_us: float


@dataclass(frozen=True, eq=False)
class ScanSizer:
    """Sizes scans of (departed, remaining, new) `tag_counts` to stay within `max_variances`.

    CCE gets less information from fewer tags, and none from a scan without a collision. For CCE,
    set `min_tag_counts`: a scan must then suffice for those counts too.
    """

    observation: Observation
    costs: SlotCosts
    tag_counts: NDArray[np.float64]
    max_variances: NDArray[np.float64]
    is_compiled: bool = True
    min_tag_counts: NDArray[np.float64] | None = None

    @classmethod
    def from_requirement(
        cls,
        requirement: AccuracyRequirement,
        observation: Observation,
        costs: SlotCosts,
        tag_counts: NDArray[np.float64],
        is_compiled: bool = True,
    ) -> Self:
        """Create a sizer whose scans meet `requirement` at `tag_counts`."""
        # Any scan estimates a count of zero exactly. It must also detect a count of the tolerance.
        allowed_errors = requirement.compute_allowed_errors(tag_counts)
        padded_counts = tag_counts + allowed_errors - requirement.error * tag_counts
        max_variances = requirement.compute_max_variances(tag_counts)
        return cls(observation, costs, padded_counts, max_variances, is_compiled)

    def compute_required_slots(self, frame_sizes: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the f′ that each count requires, n × 3 for n `frame_sizes`. It may exceed f."""
        required_slots = self._compute_slots_for_variance(self.tag_counts, frame_sizes)
        if self.min_tag_counts is None:
            return required_slots
        departed, remaining, new = self.min_tag_counts
        p_collision = compute_collision_probability((remaining + min(departed, new)) / frame_sizes)
        collision_slots = _MIN_EXPECTED_COLLISIONS / np.maximum(p_collision, 1 / MAX_FRAME_SIZE)
        required_slots = np.maximum(
            required_slots, self._compute_slots_for_variance(self.min_tag_counts, frame_sizes)
        )
        return np.maximum(required_slots, collision_slots[:, None])

    def _compute_slots_for_variance(
        self, tag_counts: NDArray[np.float64], frame_sizes: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Solve F⁻¹/f′ − n = `max_variances` for f′, where F is the information of one slot."""
        observed_counts = required_slots = frame_sizes
        # With capture, F depends on f′. The iteration approaches the solution from above.
        for _ in range(3 if len(self.observation.capture) else 1):
            _, inverses = compute_slot_information(
                self.observation, tag_counts, frame_sizes, self.is_compiled, observed_counts
            )
            required_slots = inverses.diagonal(axis1=1, axis2=2) / (self.max_variances + tag_counts)
            observed_counts = np.fmin(required_slots.max(axis=1) + 1, frame_sizes)
        return required_slots

    def compute_air_us(
        self, frame_sizes: ArrayLike, observed_counts: ArrayLike
    ) -> NDArray[np.float64]:
        """Return the expected air time of each scan size, averaged over the two scans."""
        departed, remaining, new = self.tag_counts
        log_p_miss = np.log1p(-1 / np.asarray(frame_sizes, np.float64))
        p_empty = (
            np.exp((departed + remaining) * log_p_miss) + np.exp((remaining + new) * log_p_miss)
        ) / 2
        slot_us = self.costs.busy_us + (self.costs.empty_us - self.costs.busy_us) * p_empty
        return self.costs.start_us + np.multiply(observed_counts, slot_us)

    def select_fastest_size(self, frame_sizes: NDArray[np.float64]) -> ScanSize | None:
        """Return the fastest sufficient scan among `frame_sizes`, or None if none suffices."""
        required_slots = self.compute_required_slots(frame_sizes).max(axis=1)
        padded_slots = np.maximum(np.ceil(required_slots) + _MARGIN_SLOTS, MIN_OBSERVED_SLOTS)
        observed_counts = np.minimum(padded_slots, frame_sizes)
        is_feasible = required_slots <= frame_sizes
        is_feasible &= frame_sizes * _MAX_UNION_LOAD >= self.tag_counts.sum()
        air_us = np.where(is_feasible, self.compute_air_us(frame_sizes, observed_counts), np.inf)
        index = int(air_us.argmin())
        if not is_feasible[index]:
            return None
        return ScanSize(int(frame_sizes[index]), int(observed_counts[index]), float(air_us[index]))

    def find_optimal_size(self) -> ScanSize | None:
        """Search all frame sizes on successively finer geometric grids for the fastest scan."""
        low, high = max(self.tag_counts.sum() / _MAX_UNION_LOAD, MIN_OBSERVED_SLOTS), MAX_FRAME_SIZE
        best_size = None
        for grid in (_COARSE_GRID, *[_FINE_GRID] * 4):
            frame_sizes = np.minimum(np.ceil(low * (high / low) ** grid), MAX_FRAME_SIZE)
            if best_size is not None:
                frame_sizes = np.append(frame_sizes, best_size.frame_size)
            best_size = self.select_fastest_size(frame_sizes)
            if best_size is None:
                return None
            grid_ratio = (high / low) ** grid[1]
            low = max(best_size.frame_size / grid_ratio, MIN_OBSERVED_SLOTS)
            high = best_size.frame_size * grid_ratio
        return best_size
