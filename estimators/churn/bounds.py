"""The Fisher information and the Cramér-Rao bound of the churn estimators."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...base.errors import InputError
from ...base.kernel import optional_kernel
from .estimate import COUNT_NAMES
from .likelihood import MIN_TAG_COUNT, compute_score_and_information, create_model, invert_matrix
from .observation import ChurnMethod, Observation, get_observation
from .scans import validate_scan_size

MAX_TAG_COUNT = 10**9


def fisher_information(
    tags: Sequence[float],
    frame: int,
    observed: int | None = None,
    method: ChurnMethod = "ace",
    *,
    fingerprints: bool = False,
) -> NDArray[np.float64]:
    """Compute the Fisher information F = f′ Σ (∂P/∂nᵢ)(∂P/∂nⱼ)/P, summed over a method's classes.

    Args:
        tags: The true departed, remaining and new tag counts.
        frame: The frame size f, in slots.
        observed: The number of observed slots f′. The default is `frame`.
        method: "ece", "cce", "ace" or a receiver's `Observation`.
        fingerprints: True if the tags reply with fingerprints.

    Returns:
        A 3 × 3 matrix in 1/tags², in the order of `tags`.

    Raises:
        InputError: If a tag count or slot count is out of range, or `method` is unknown.
    """
    observed = frame if observed is None else observed
    validate_scan_size(frame, observed)
    observation = get_observation(method, fingerprints)
    tag_counts = validate_tag_counts(tags)
    information, _ = compute_slot_information(observation, tag_counts, np.array([float(frame)]))
    return observed * information[0]


def cramer_rao(
    tags: Sequence[float],
    frame: int,
    observed: int | None = None,
    method: ChurnMethod = "ace",
    *,
    fingerprints: bool = False,
    fixed_population: bool = True,
) -> NDArray[np.float64]:
    """Compute the Cramér-Rao bound on the covariance of the three estimates: F⁻¹ − diag(n).

    Args:
        tags: The true departed, remaining and new tag counts n.
        frame: The frame size f, in slots.
        observed: The number of observed slots f′. The default is `frame`.
        method: "ece", "cce", "ace" or a receiver's `Observation`.
        fingerprints: True if the tags reply with fingerprints.
        fixed_population: If False, return the paper's F⁻¹, which includes the variance of a
            population that is redrawn from a Poisson distribution for each trial.

    Returns:
        A 3 × 3 matrix in tags², in the order of `tags`.

    Raises:
        InputError: If a tag count or slot count is out of range, or `method` is unknown.
    """
    observed = frame if observed is None else observed
    validate_scan_size(frame, observed)
    tag_counts = validate_tag_counts(tags)
    observation = get_observation(method, fingerprints)
    _, inverses = compute_slot_information(observation, tag_counts, np.array([float(frame)]))
    covariance = inverses[0] / observed
    if fixed_population:
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal() - tag_counts, 0))
    return covariance


def validate_tag_counts(tag_counts: Sequence[float]) -> NDArray[np.float64]:
    """Return (departed, remaining, new) as an array. Raise InputError if they are out of range."""
    if len(tag_counts) != len(COUNT_NAMES):
        raise InputError(
            f"got {len(tag_counts)} tag counts, but expected three: departed, remaining and new."
        )
    for name, tag_count in zip(COUNT_NAMES, tag_counts, strict=True):
        if not 0 <= tag_count <= MAX_TAG_COUNT:
            raise InputError(f"`{name}` is {tag_count}, but must be 0 to {MAX_TAG_COUNT:,} tags.")
    return np.array(tag_counts, np.float64)


def compute_slot_information(
    observation: Observation,
    tag_counts: NDArray[np.float64],
    frame_sizes: NDArray[np.float64],
    is_compiled: bool = True,
    observed_counts: NDArray[np.float64] | None = None,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the information in one slot pair and its inverse: n × 3 × 3, for n `frame_sizes`.

    The priors of a model with capture are shared among `observed_counts` slots (default: all).
    """
    observed_counts = frame_sizes if observed_counts is None else observed_counts
    matrices = np.empty((2, len(frame_sizes), 3, 3))
    with np.errstate(all="ignore"):
        _fill_information(is_compiled)(
            observation.terms,
            observation.weights,
            observation.capture,
            tag_counts,
            frame_sizes,
            observed_counts,
            matrices,
        )
    return matrices[0], matrices[1]


@optional_kernel
def _fill_information(
    terms: NDArray[np.uint32],
    weights: NDArray[np.float64],
    capture: NDArray[np.float64],
    tag_counts: NDArray[np.float64],
    frame_sizes: NDArray[np.float64],
    observed_counts: NDArray[np.float64],
    matrices: NDArray[np.float64],
) -> None:
    clamped_counts = (
        max(tag_counts[0], MIN_TAG_COUNT),
        max(tag_counts[1], MIN_TAG_COUNT),
        max(tag_counts[2], MIN_TAG_COUNT),
    )
    for size_index in range(len(frame_sizes)):
        model = create_model(terms, weights, frame_sizes[size_index], capture)
        slot_count = observed_counts[size_index] if len(capture) else 1.0
        information = compute_score_and_information(model, clamped_counts, slot_count)[1]
        covariance = invert_matrix(information)
        for row in range(3):
            for column in range(3):
                matrices[0, size_index, row, column] = information[row][column] / slot_count
                matrices[1, size_index, row, column] = covariance[row][column] * slot_count
            if not covariance[row][row] > 0:  # the information is numerically singular
                matrices[1, size_index, row, row] = math.inf
