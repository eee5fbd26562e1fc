"""Simple RFID counting (SRC) of Chen, Zhou and Yu. It needs `Lottery` and `SampledFrame`.

A rough LoF estimate sets the sampling probability of one frame, whose empty slots give the count.
"""

import math
from itertools import count
from statistics import median

import numpy as np
from construct import BitsInteger, Struct

from ..tag_commands import Fields, TagBatch, TagCommand, TagReplies
from .base import (
    COUNTING_FIELDS,
    CountingProtocol,
    FrameRequest,
    Measurement,
    draw_seeds,
    find_repliers,
    hash_tags,
)
from .lof import run_lotteries

_ROUGH_FRAME_COUNT = 10
_BEST_LOAD = 1.6  # replies per slot; it minimizes the variance of the estimate
_TRIAL_FAILURE_PROBABILITY = 0.2  # at most, for `compute_frame_size` slots


def _handle_sampled_frame(fields: Fields, tags: TagBatch) -> TagReplies:
    """Spread the tags over `span` slots, of which the reader opens only the first few."""
    slots = (hash_tags(fields, tags) % np.uint64(max(fields["span"], 1))).astype(np.int64)
    slots -= fields["start"]
    indices = find_repliers(fields, tags, slots >= 0)
    return TagReplies(indices, slots[indices])


SAMPLED_FRAME = TagCommand(
    "SampledFrame",
    0xE015,
    Struct(*COUNTING_FIELDS, "span" / BitsInteger(32), "start" / BitsInteger(17)),
    _handle_sampled_frame,
    reply=1,
)


def compute_frame_size(epsilon: float) -> int:
    """Return the slots with which one trial is within `epsilon` at least 80% of the time."""
    return math.ceil(65 / (1 - 0.04**epsilon) ** 2)


def compute_trial_count(delta: float) -> int:
    """Return the least odd number of trials, most of which fail with probability <= `delta`."""
    from scipy.special import bdtrc  # the binomial tail

    return next(
        trial_count
        for trial_count in count(1, 2)
        if bdtrc(trial_count // 2, trial_count, _TRIAL_FAILURE_PROBABILITY) <= delta + 1e-12
    )


class Src(CountingProtocol):
    """Returns the median of independent two-phase trials."""

    def estimate_count(self, random: np.random.Generator) -> Measurement[float]:
        frame_size, estimates = compute_frame_size(self.epsilon), []
        for seed in draw_seeds(random, compute_trial_count(self.delta)):
            rough_count = yield from run_lotteries(random, _ROUGH_FRAME_COUNT)
            span = max(round(rough_count / _BEST_LOAD), frame_size)
            is_busy = yield [FrameRequest("SampledFrame", frame_size, {"seed": seed, "span": span})]
            load = math.log(frame_size / max(frame_size - int(is_busy.sum()), 0.5))
            estimates.append(load / -math.log1p(-1 / span))
        return median(estimates)
