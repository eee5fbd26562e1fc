"""One interface to every estimator of the number of tags that replied in a frame."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..base.errors import InputError, suggest_name
from ..base.kernel import optional_kernel, step
from .classic import (
    estimate_tags_chen,
    estimate_tags_lower_bound,
    estimate_tags_schoute,
    estimate_tags_vogt,
)
from .frame_size import MAX_SLOTS, compute_next_q, compute_q, validate_slot_counts
from .ilcm import estimate_tags_ilcm
from .nn.model_file import load_default_weights, load_weights
from .nn.network import Weights, estimate_tags_nn

# Maps the numbers of empty, single and collided slots to a tag count.
CountEstimator: TypeAlias = Callable[[int, int, int], float]
# A name in COUNT_METHODS, a .json model from `gen2emu train`, or a user-defined estimator.
CountMethod: TypeAlias = str | Path | CountEstimator

COUNT_METHODS = ("nn", "ilcm", "chen", "vogt", "schoute", "lower-bound", "bayes")
"""The names of the built-in count estimators."""

_NN, _ILCM, _CHEN, _VOGT, _SCHOUTE = range(5)  # indices into COUNT_METHODS
_INTEGER_TYPES = (int, np.integer)


@overload
def count_tags(  # pyright: ignore[reportOverlappingOverload]
    empty: int, single: int, collided: int, method: CountMethod = "nn"
) -> float: ...
@overload
def count_tags(
    empty: ArrayLike, single: ArrayLike, collided: ArrayLike, method: CountMethod = "nn"
) -> NDArray[np.float64]: ...
def count_tags(empty: Any, single: Any, collided: Any, method: CountMethod = "nn") -> Any:
    """Estimate the tag count of one frame, or of arrays of frames, with compiled code.

    This is the estimator alone, for an ideal receiver. `count_frame` also allows for capture.

    Args:
        empty: The number of empty slots, or an array. The three arrays are broadcast together.
        single: The number of slots with one reply, or an array.
        collided: The number of slots with two or more replies, or an array.
        method: A name in `COUNT_METHODS`, the path of a .json model, or a function that maps
            the three slot counts to a tag count.

    Returns:
        A float for three integers, and otherwise an array of the broadcast shape.

    Raises:
        InputError: If any frame does not have 1 to 32,768 slots, or if `method` is invalid.
    """
    if (
        isinstance(empty, _INTEGER_TYPES)
        and isinstance(single, _INTEGER_TYPES)
        and isinstance(collided, _INTEGER_TYPES)
    ):
        factory = _get_cached_estimator if method in COUNT_METHODS else create_estimator
        return factory(method, True)(*validate_slot_counts(empty, single, collided))  # pyright: ignore
    frames = _validate_frame_arrays(empty, single, collided)
    flat_frames = frames.reshape(3, -1)
    tag_counts = np.empty(flat_frames.shape[1])
    if callable(method) or method == "bayes":
        tag_counts[:] = list(map(create_estimator(method), *flat_frames.tolist()))
    else:
        _estimate_frames(True)(*_resolve_method(method), flat_frames, tag_counts)
    return tag_counts.reshape(frames.shape[1:])


def create_estimator(method: CountMethod, is_compiled: bool = False) -> CountEstimator:
    """Return `method` as a function of (empty, single, collided), which it does not validate.

    For a few frames, plain Python finishes sooner than `is_compiled=True` can import numba.
    """
    if callable(method):
        return partial(_call_user_estimator, method)
    if method == "bayes":
        from .bayes import posterior

        return lambda *slot_counts: float(posterior(*slot_counts).median)
    return partial(_estimate_frame(is_compiled), *_resolve_method(method))


_get_cached_estimator = cache(create_estimator)


def choose_next_q(
    method: CountMethod, tag_count: float, empty: int, single: int, collided: int
) -> int:
    """Return the Q after a frame for which `method` estimated `tag_count` tags.

    A user's estimate is used as given, even below the S + 2C tags that the frame proves.
    """
    if callable(method):
        return compute_q(tag_count - single)
    return compute_next_q(tag_count, empty, single, collided)


def _resolve_method(method: str | Path) -> tuple[int, Weights]:
    """Return the index of `method` in COUNT_METHODS, and the network weights that it selects."""
    if method in COUNT_METHODS:
        return COUNT_METHODS.index(method), load_default_weights()
    if isinstance(method, Path) or str(method).lower().endswith(".json"):
        return _NN, load_weights(Path(method))
    suggestion = suggest_name(str(method), COUNT_METHODS)
    raise InputError(f"{method!r} is not a count estimator. {suggestion}")


def _call_user_estimator(
    estimator: CountEstimator, empty: int, single: int, collided: int
) -> float:
    estimate = estimator(empty, single, collided)
    is_scalar = hasattr(estimate, "__float__") and np.ndim(estimate) == 0
    if not (is_scalar and 0 <= estimate < math.inf):
        raise InputError(
            f"the estimator {getattr(estimator, '__name__', estimator)} returned {estimate!r} "
            f"for {empty} empty, {single} single and {collided} collided slots. "
            "It must return one finite, non-negative number."
        )
    return float(estimate)


def _validate_frame_arrays(*slot_counts: ArrayLike) -> NDArray[np.int64]:
    """Broadcast the three arrays of `slot_counts`, validate them, and stack them on axis 0."""
    try:
        frames = np.array(np.broadcast_arrays(*slot_counts))
    except ValueError as error:
        raise InputError(
            f"`empty`, `single` and `collided` must broadcast to one shape: {error}"
        ) from None
    if frames.dtype.kind not in "iuf":
        raise InputError(f"slot counts must be numbers, not {frames.dtype.name} values.")
    frame_sizes = frames.sum(axis=0, dtype=np.float64)
    is_valid = np.all((frames >= 0) & (frames == np.floor(frames)), axis=0)
    is_valid &= (frame_sizes >= 1) & (frame_sizes <= MAX_SLOTS)
    if not is_valid.all():
        frame_index = int(np.argmin(is_valid))
        empty, single, collided = frames.reshape(3, -1)[:, frame_index]
        raise InputError(
            f"frame {frame_index} has {empty} empty, {single} single and {collided} collided "
            f"slots. Counts must be non-negative integers that sum to 1 to {MAX_SLOTS:,} slots."
        )
    return np.ascontiguousarray(frames, np.int64)


@step
def _dispatch_method(
    method_index: int, weights: Weights, empty: int, single: int, collided: int
) -> float:
    if method_index == _NN:
        return estimate_tags_nn(weights, empty, single, collided)
    if method_index == _ILCM:
        return estimate_tags_ilcm(empty, single, collided)
    if method_index == _CHEN:
        return estimate_tags_chen(empty, single, collided)
    if method_index == _VOGT:
        return estimate_tags_vogt(empty, single, collided)
    if method_index == _SCHOUTE:
        return estimate_tags_schoute(empty, single, collided)
    return estimate_tags_lower_bound(empty, single, collided)


@optional_kernel
def _estimate_frame(
    method_index: int, weights: Weights, empty: int, single: int, collided: int
) -> float:
    return _dispatch_method(method_index, weights, empty, single, collided)


@optional_kernel
def _estimate_frames(
    method_index: int, weights: Weights, frames: NDArray[np.int64], tag_counts: NDArray[np.float64]
) -> None:
    for index in range(tag_counts.size):
        tag_counts[index] = _dispatch_method(
            method_index, weights, frames[0, index], frames[1, index], frames[2, index]
        )
