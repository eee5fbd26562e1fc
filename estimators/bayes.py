"""The posterior distribution of the tag count in a frame. It is optimal under its prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError
from .frame_size import MAX_PRIOR_LOAD, validate_slot_counts
from .occupancy import compute_log_likelihood

# A range of equally probable tag counts, or one weight for each tag count from 0 up.
Prior: TypeAlias = range | Sequence[float] | NDArray[np.floating]

MAX_PRIOR_TAG_COUNT = 10_000_000
_LOG_LIKELIHOOD_CUTOFF = 20.0  # counts this far below the maximum log-likelihood are omitted
_GRID_POINT_COUNT = 128


@dataclass(frozen=True)
class Posterior:
    """A posterior distribution of the tag count.

    Attributes:
        tags: The tag counts in the support, ascending. Other counts have negligible probability.
        probability: The probability of each count in `tags`.
    """

    tags: NDArray[np.int64]
    probability: NDArray[np.float64]

    @property
    def median(self) -> int:
        """The median tag count, which minimizes the mean absolute error."""
        return self._compute_quantile(0.5)

    @property
    def mode(self) -> int:
        """The most probable tag count, which maximizes the rate of exact estimates."""
        # If every slot collided, the probability increases monotonically, but soon by less than
        # its rounding error, so argmax would be arbitrary.
        has_plateau = self.probability[-1] > (1 - 1e-6) * self.probability.max()
        return int(self.tags[-1 if has_plateau else self.probability.argmax()])

    def interval(self, confidence: float = 0.95) -> tuple[int, int]:
        """Compute the central credible interval of the tag count.

        Args:
            confidence: The minimum probability that the interval contains.

        Returns:
            The lower and the upper bound in tags, both inclusive.

        Raises:
            InputError: If `confidence` is not strictly between 0 and 1.
        """
        if not 0 < confidence < 1:
            raise InputError(f"`confidence` is {confidence}, but must be between 0 and 1.")
        return (
            self._compute_quantile((1 - confidence) / 2),
            self._compute_quantile((1 + confidence) / 2),
        )

    def _compute_quantile(self, fraction: float) -> int:
        # The relative margin breaks an exact tie the same way on every machine.
        return int(self.tags[np.searchsorted(np.cumsum(self.probability), fraction * (1 - 1e-9))])


def posterior(empty: int, single: int, collided: int, prior: Prior | None = None) -> Posterior:
    """Compute the posterior distribution of the tag count from one frame of L slots.

    Args:
        empty: The number of empty slots.
        single: The number of slots with one reply.
        collided: The number of slots with two or more replies.
        prior: A range of equally probable tag counts, up to 10,000,000, or one weight for each
            count from 0 up. The default is uniform on 1 to 4L.

    Returns:
        The distribution, with its median, mode and credible intervals.

    Raises:
        InputError: If the slot counts are not a valid frame, or if `prior` is invalid or
            excludes every tag count that is consistent with the frame.
    """
    slot_counts = empty, single, collided = validate_slot_counts(empty, single, collided)
    min_tag_count = single + 2 * collided
    if prior is None:
        prior = range(0 if min_tag_count == 0 else 1, MAX_PRIOR_LOAD * sum(slot_counts) + 1)
    if isinstance(prior, range):
        tag_counts, log_prior = _find_support(_validate_prior_range(prior), *slot_counts), 0.0
    else:
        weights = _validate_prior_weights(prior)
        tag_counts = min_tag_count + np.flatnonzero(weights[min_tag_count:])
        log_prior = np.log(weights[tag_counts])
    if tag_counts.size == 0 or (collided == 0 and tag_counts[0] != min_tag_count):
        raise InputError(
            f"the frame contains {'at least' if collided else 'exactly'} {min_tag_count:,} tags, "
            "which `prior` excludes. Widen the prior."
            + ("" if isinstance(prior, range) else " For a minimum and maximum, pass a range.")
        )
    log_posterior = log_prior + compute_log_likelihood(tag_counts, *slot_counts)
    probability = np.exp(log_posterior - log_posterior.max())
    return Posterior(tag_counts, probability / probability.sum())


def _find_support(tag_counts: range, empty: int, single: int, collided: int) -> NDArray[np.int64]:
    """Narrow `tag_counts` to the likelihood's single peak, by successively finer grids."""
    min_tag_count = single + 2 * collided
    tag_counts = tag_counts[len(range(tag_counts.start, min_tag_count, tag_counts.step)) :]
    if collided == 0:
        tag_counts = tag_counts[:1]
    while len(tag_counts) > 16 * _GRID_POINT_COUNT:
        stride = len(tag_counts) // _GRID_POINT_COUNT
        grid = _convert_to_array(tag_counts[::stride])
        log_likelihood = compute_log_likelihood(grid, empty, single, collided)
        peak_indices = np.flatnonzero(
            log_likelihood > log_likelihood.max() - _LOG_LIKELIHOOD_CUTOFF
        )
        start, stop = max(peak_indices[0] - 1, 0), peak_indices[-1] + 1
        tag_counts = tag_counts[start * stride : stop * stride]
        if peak_indices.size > _GRID_POINT_COUNT // 16:
            break
    return _convert_to_array(tag_counts)


def _convert_to_array(tag_counts: range) -> NDArray[np.int64]:
    return np.arange(tag_counts.start, tag_counts.stop, tag_counts.step, dtype=np.int64)


def _validate_prior_range(prior: range) -> range:
    if not prior or not 0 <= prior[0] <= prior[-1] <= MAX_PRIOR_TAG_COUNT:
        raise InputError(
            f"`prior` ranges from {prior.start:,} to {prior.stop - 1:,} tags, "
            f"but must be ascending and within 0 to {MAX_PRIOR_TAG_COUNT:,}."
        )
    return range(prior[0], prior[-1] + 1, abs(prior.step))


def _validate_prior_weights(prior: Prior) -> NDArray[np.float64]:
    weights = np.asarray(prior, np.float64)
    if weights.ndim != 1 or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise InputError(
            "`prior` must be a range of tag counts, or one finite, non-negative weight for each "
            "count from 0 up."
        )
    return weights
