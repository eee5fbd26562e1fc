"""The tag count of one frame of unknown origin, with its interval, its checks and the next Q."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..base.errors import InputError
from .churn.capture import has_surplus_collisions, has_surplus_singles
from .churn.estimate import CaptureMode, estimate_churn, validate_capture_mode
from .churn.scans import SlotPairs
from .classic import estimate_tags_chen
from .count import COUNT_METHODS, CountMethod, choose_next_q, create_estimator
from .frame_size import MAX_PRIOR_LOAD, compute_next_q, validate_slot_counts

if TYPE_CHECKING:
    from .bayes import Prior

_UNEXPLAINED_REASON = (
    "no population gives this frame: it has too few singles for its empty and collided slots. "
    "Check the counts, and whether the receiver reports noise as collisions"
)
_UNBOUNDED_REASON = "singles may hide collisions, and too few slots are empty to count those"


@dataclass(frozen=True)
class FrameCount:
    """The tag count estimated from one frame, and the next Q.

    Attributes:
        tags: The estimated tag count. For `bayes`, the posterior median. None if no population
            explains the frame.
        q: The Q of the next frame, assuming that the tags in single slots have been read.
        lower_bound: True if `tags` is only a lower bound on the count.
        reason: The cause of `lower_bound` or of a missing estimate, or None.
        mode: The posterior mode in tags. None unless the method is `bayes`.
        interval: The interval in tags, inclusive. None unless the method is `bayes`.
        note: A message that the frame shows capture, so that `tags` is from the capture fit.
        capture_rate: With a `note`, the fitted fraction of two-tag collisions that were captured.
    """

    tags: float | None
    q: int
    lower_bound: bool = False
    reason: str | None = None
    mode: int | None = None
    interval: tuple[int, int] | None = None
    note: str | None = None
    capture_rate: float | None = None


def count_frame(
    empty: int,
    single: int,
    collided: int,
    method: CountMethod = "nn",
    prior: "Prior | None" = None,
    confidence: float = 0.95,
    capture: CaptureMode = "detect",
) -> FrameCount:
    """Estimate the tag count of one frame, and choose the next Q.

    Args:
        empty: The number of empty slots.
        single: The number of slots with one reply.
        collided: The number of slots with two or more replies.
        method: A name in `COUNT_METHODS`, the path of a .json model, or a function that maps
            the three slot counts to a tag count.
        prior: For `bayes` only: the prior, as `posterior` takes it.
        confidence: For `bayes` only: the probability that the interval contains.
        capture: "absent" gives the published estimators. Otherwise the interval allows for
            collisions that were decoded as singles, and a fit of the capture rate replaces a
            built-in `method` if the frame shows capture ("detect") or always ("present").

    Returns:
        The estimate and the next Q.

    Raises:
        InputError: If the slot counts are not a frame of 1 to 32,768 slots, or if `method`,
            `prior`, `confidence` or `capture` is invalid.
    """
    slot_counts = validate_slot_counts(empty, single, collided)
    validate_capture_mode(capture)
    mode = interval = None
    if method == "bayes":
        from .bayes import posterior

        distribution = posterior(*slot_counts, prior)
        tag_count = float(distribution.median)
        mode, interval = distribution.mode, distribution.interval(confidence)
    elif prior is not None:
        raise InputError('only bayes takes a prior. Pass `method="bayes"`, or omit `prior`.')
    else:
        tag_count = float(create_estimator(method)(*slot_counts))
    reason = _get_lower_bound_reason(slot_counts, method, prior)
    next_q = choose_next_q(method, tag_count, *slot_counts)
    estimate = FrameCount(tag_count, next_q, reason is not None, reason, mode, interval)
    if callable(method):
        return estimate
    if has_surplus_collisions(empty, single, sum(slot_counts)):
        return FrameCount(None, next_q, reason=_UNEXPLAINED_REASON)
    if capture == "absent":
        return estimate
    return _allow_for_capture(estimate, slot_counts, prior, confidence, capture)


def _allow_for_capture(
    estimate: FrameCount,
    slot_counts: tuple[int, int, int],
    prior: "Prior | None",
    confidence: float,
    capture: CaptureMode,
) -> FrameCount:
    """Widen or replace the ideal receiver's `estimate`, with the churn likelihood's capture fit."""
    empty, single, collided = slot_counts
    frame_size, min_count = sum(slot_counts), single + 2 * collided
    uses_fit = has_surplus_singles(empty, single, frame_size) or capture == "present"
    if frame_size in (empty, collided) or not (uses_fit or estimate.interval):
        return estimate
    # A frame is a pair of scans without churn. The score test needs a confidence of 0.5 or more.
    pairs = SlotPairs(np.diag(slot_counts), max(frame_size, 2))
    fitted = estimate_churn(pairs, confidence=min(max(confidence, 0.5), 0.999999), compiled=False)
    support = range(MAX_PRIOR_LOAD * frame_size + 1) if prior is None else prior
    if not isinstance(support, range):
        support = np.flatnonzero(support)
    min_count, max_count = max(min_count, int(support[0])), int(support[-1])
    if fitted.remaining is None or fitted.interval is None:
        interval = estimate.interval and (estimate.interval[0], max_count)
        if uses_fit:
            return replace(estimate, lower_bound=True, reason=_UNBOUNDED_REASON, interval=interval)
        return replace(estimate, interval=interval)
    if prior is None:
        max_count = math.inf  # the default prior must not truncate the interval
    tag_count, low, high = (
        int(min(max(round(value), min_count), max_count))
        for value in (fitted.remaining, *fitted.interval["remaining"])
    )
    if not uses_fit:
        assert estimate.interval is not None
        # Capture only hides tags, so the ideal receiver's lower bound remains valid.
        interval = estimate.interval[0], max(high, estimate.interval[1])
        return replace(estimate, interval=interval)
    return FrameCount(
        float(tag_count),
        compute_next_q(tag_count, *slot_counts),
        mode=None if estimate.mode is None else tag_count,
        interval=estimate.interval and (low, high),
        note="the count is fitted with the capture rate, since singles may hide collisions",
        capture_rate=fitted.capture_rate and round(fitted.capture_rate, 3),
    )


def _get_lower_bound_reason(
    slot_counts: tuple[int, int, int], method: CountMethod, prior: "Prior | None"
) -> str | None:
    """Return the reason why the estimate is only a lower bound, or None if it is not."""
    frame_size = sum(slot_counts)
    if slot_counts[2] == frame_size:
        return "every slot collided, so there may be any number of tags more"
    is_model_file = not (callable(method) or method in COUNT_METHODS)
    uses_default_prior = (method in ("nn", "bayes") or is_model_file) and prior is None
    if uses_default_prior and estimate_tags_chen(*slot_counts) > MAX_PRIOR_LOAD * frame_size:
        return (
            f"the frame suggests more than the {MAX_PRIOR_LOAD} tags a slot that this method "
            "allows; use chen, or bayes with a wider prior"
        )
    if isinstance(prior, range) and estimate_tags_chen(*slot_counts) > prior[-1]:
        return f"the frame suggests more than the prior's {prior[-1]:,} tags; widen the prior"
    return None
