"""Estimate the churn of unmodified tags from counts of marked and unmarked tags.

The reader marks every tag present by setting a persistent session flag. In the next round, marked
tags are the remaining ones and unmarked tags are new. The departed count is the previous total
minus the marked count.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .estimate import CaptureMode, ChurnEstimate, compute_z_score, estimate_churn
from .observation import Observation
from .scans import SlotPairs
from .sizing import AccuracyRequirement, ScanSize, ScanSizer, SlotCosts

# A frame above Q = 15 is split into partitions, each for the tags that one Select mask matches.
_FRAME_SIZES = np.array([2.0**q for q in range(5, 32)])
# Departed = previous marked + previous unmarked − current marked. These fractions of its variance
# budget therefore sum to 1: 0.42 + 0.16 + 0.42.
_MARKED_VARIANCE_FRACTION, _UNMARKED_VARIANCE_FRACTION = 0.42, 0.16
_UNCONSTRAINED_VARIANCE = 1e100
_FOREIGN_MARK_REASON = (
    "more tags carry the mark than were given it: another reader sets this session's flag; "
    "mark with another session"
)


class TagCountEstimate(NamedTuple):
    """An estimated tag count, and the distances in tags to its lower and upper bound."""

    tag_count: float
    lower_margin: float
    upper_margin: float
    note: str | None = None

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.tag_count - self.lower_margin, 0.0), self.tag_count + self.upper_margin

    def add_estimate(self, other: "TagCountEstimate") -> "TagCountEstimate":
        """Return the sum with an independent estimate. The margins add in quadrature."""
        return TagCountEstimate(
            self.tag_count + other.tag_count,
            math.hypot(self.lower_margin, other.lower_margin),
            math.hypot(self.upper_margin, other.upper_margin),
            self.note or other.note,
        )

    def subtract_estimate(self, other: "TagCountEstimate") -> "TagCountEstimate":
        """Return the difference from an independent estimate."""
        return self.add_estimate(
            TagCountEstimate(-other.tag_count, other.upper_margin, other.lower_margin, other.note)
        )


def estimate_partitioned_count(
    partition_slot_counts: Sequence[Sequence[int]],
    frame_size: int,
    partition_count: int,
    confidence: float,
    capture: CaptureMode,
) -> TagCountEstimate | None:
    """Estimate the tags in all `partition_count` partitions. Return None if a frame is saturated.

    `partition_slot_counts` has, for each sampled partition, the empty, single and collided counts
    of the leading slots of its frame of `frame_size` slots.
    """
    total = TagCountEstimate(0.0, 0.0, 0.0)
    for slot_counts in partition_slot_counts:
        # A monitor passes "detect" only if its channel has shown no signal strength.
        unchanged_pairs = SlotPairs(np.diag(slot_counts), frame_size, may_capture=False)
        estimate = estimate_churn(unchanged_pairs, confidence=confidence, capture=capture)
        if estimate.remaining is None or estimate.interval is None:
            return None
        tag_count, (low, high) = estimate.remaining, estimate.interval["remaining"]
        total = total.add_estimate(
            TagCountEstimate(tag_count, tag_count - low, high - tag_count, estimate.note)
        )
    scale = partition_count / len(partition_slot_counts)
    # The sampled partitions contain a binomially distributed fraction of the tags.
    sampling_margin = compute_z_score(confidence) * math.sqrt(total.tag_count * scale * (scale - 1))
    scaled_total = TagCountEstimate(
        total.tag_count * scale, total.lower_margin * scale, total.upper_margin * scale, total.note
    )
    return scaled_total.add_estimate(TagCountEstimate(0.0, sampling_margin, sampling_margin))


def estimate_churn_from_marks(
    previous_total: TagCountEstimate, marked: TagCountEstimate, unmarked: TagCountEstimate
) -> ChurnEstimate:
    """Estimate the churn since `previous_total` tags were marked."""
    departed = previous_total.subtract_estimate(marked)
    if departed.tag_count < -2 * departed.upper_margin:
        return ChurnEstimate(reason=_FOREIGN_MARK_REASON)
    low, high = departed.interval
    interval = {
        "departed": (low, max(high, departed.upper_margin / 4)),
        "remaining": marked.interval,
        "new": unmarked.interval,
    }
    return ChurnEstimate(
        max(departed.tag_count, 0.0),
        marked.tag_count,
        unmarked.tag_count,
        interval,
        note=departed.note or unmarked.note,
    )


def size_marking_frames(
    requirement: AccuracyRequirement,
    tag_counts: Sequence[float],
    observation: Observation,
    costs: SlotCosts,
    is_compiled: bool = True,
) -> tuple[ScanSize, ScanSize] | None:
    """Size the frames of the marked and the unmarked tags, or return None if none suffice.

    `tag_counts` has the expected departed, remaining and new tags.
    """

    def size_frame(tag_count: float, max_variance: float) -> ScanSize | None:
        """Find the fastest frame of 2^Q slots that counts `tag_count` tags to `max_variance`."""
        sizer = ScanSizer(
            observation,
            costs,
            tag_counts=np.array([0, tag_count + math.sqrt(max_variance), 0]),
            max_variances=np.array(
                [_UNCONSTRAINED_VARIANCE, max_variance, _UNCONSTRAINED_VARIANCE]
            ),
            is_compiled=is_compiled,
        )
        return sizer.select_fastest_size(_FRAME_SIZES)

    max_variances = requirement.compute_max_variances(np.asarray(tag_counts)).tolist()
    departed_variance, remaining_variance, new_variance = max_variances
    marked_variance = min(remaining_variance, _MARKED_VARIANCE_FRACTION * departed_variance)
    unmarked_variance = min(new_variance, _UNMARKED_VARIANCE_FRACTION * departed_variance)
    marked_size = size_frame(tag_counts[1], marked_variance)
    unmarked_size = size_frame(tag_counts[2], unmarked_variance)
    return marked_size and unmarked_size and (marked_size, unmarked_size)
