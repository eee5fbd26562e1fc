"""Score a count estimator against the Bayes limit, for a tag count uniform on 1 to 4L."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError
from ..base.rng import create_stream
from .bayes import Posterior, posterior
from .frame_size import MAX_PRIOR_LOAD, validate_slot_counts
from .monte_carlo import simulate_frames
from .occupancy import MAX_EXACT_COLLISION_COUNT, compute_log_likelihood

# Rarer frames are omitted. Their total probability is at most a few in a million.
_MIN_FRAME_PROBABILITY = 1e-10


class Score(NamedTuple):
    """The expected performance of a count estimator.

    Attributes:
        accuracy: The fraction of frames whose tag count is estimated exactly.
        mae: The mean absolute error, in tags.
    """

    accuracy: float
    mae: float


class EvaluationSet(NamedTuple):
    """Frames to estimate, and the joint distribution of frame and true tag count.

    Attributes:
        frames: Slot counts of shape (3, n), which unpack as `empty, single, collided`.
        modes: The posterior mode of each frame, in tags.
        medians: The posterior median of each frame, in tags.
        frame_indices: The column of `frames` for each (frame, tag count) pair.
        tag_counts: The true tag count of each pair.
        probabilities: The joint probability of each pair.
    """

    frames: NDArray[np.int64]
    modes: NDArray[np.int64]
    medians: NDArray[np.int64]
    frame_indices: NDArray[np.int64]
    tag_counts: NDArray[np.int64]
    probabilities: NDArray[np.float64]

    def compute_errors(self, estimates: NDArray) -> NDArray[np.int64]:
        """Compute the absolute error of each (frame, tag count) pair.

        Args:
            estimates: One tag count per frame. Each is rounded to an integer.

        Returns:
            The errors in tags, aligned with `probabilities`.

        Raises:
            InputError: If `estimates` has the wrong shape or a non-finite value.
        """
        if np.shape(estimates) != self.modes.shape or not np.isfinite(estimates).all():
            raise InputError(
                f"`estimates` must have one finite value for each of {self.modes.size:,} frames."
            )
        return np.abs(np.rint(estimates).astype(np.int64)[self.frame_indices] - self.tag_counts)

    def score(self, estimates: NDArray) -> Score:
        """Compute the expected accuracy and mean absolute error of an estimator.

        Args:
            estimates: One tag count per frame. Each is rounded to an integer.

        Returns:
            The score, to compare with `limit`.

        Raises:
            InputError: If `estimates` has the wrong shape or a non-finite value.
        """
        errors = self.compute_errors(estimates)
        return Score(float(self.probabilities @ (errors == 0)), float(self.probabilities @ errors))

    @property
    def limit(self) -> Score:
        """The optimal score: the accuracy of the posterior mode, and the error of its median."""
        return Score(self.score(self.modes).accuracy, self.score(self.medians).mae)


class _WeightedFrame(NamedTuple):
    slot_counts: Sequence[int]
    posterior: Posterior
    probability: float


def exam(slots: int, seed: int = 1, samples: int = 2000) -> EvaluationSet:
    """Build the evaluation set for frames of L slots, with a tag count uniform on 1 to 4L.

    Up to 256 slots it contains every frame. Above that it is a random sample of frames, each with
    its full posterior.

    Args:
        slots: The frame size L, 1 to 32,768.
        seed: The seed of the sample.
        samples: The number of frames in the sample.

    Returns:
        The frames, with a method that scores estimates of them.

    Raises:
        InputError: If `slots` is out of range.
    """
    validate_slot_counts(slots, 0, 0)
    if slots <= MAX_EXACT_COLLISION_COUNT:
        return build_exact_evaluation_set(slots)
    rng = create_stream(seed, f"exam {slots}")
    frames = simulate_frames(slots, rng.integers(1, MAX_PRIOR_LOAD * slots + 1, samples), rng)
    return _build_evaluation_set(
        _WeightedFrame(slot_counts, posterior(*slot_counts), 1 / samples)
        for slot_counts in frames.T.tolist()
    )


@lru_cache(maxsize=1)
def build_exact_evaluation_set(frame_size: int) -> EvaluationSet:
    """Enumerate every frame of `frame_size` slots, so that scores have no sampling error."""
    return _build_evaluation_set(_enumerate_frames(frame_size))


def _enumerate_frames(frame_size: int) -> Iterator[_WeightedFrame]:
    max_tag_count = MAX_PRIOR_LOAD * frame_size
    for collided in range(frame_size + 1):
        for single in range(frame_size - collided + 1):
            slot_counts = frame_size - single - collided, single, collided
            tag_counts = np.arange(max(single + 2 * collided, 1), max_tag_count + 1)
            p_joint = np.exp(compute_log_likelihood(tag_counts, *slot_counts)) / max_tag_count
            if (p_frame := p_joint.sum()) > _MIN_FRAME_PROBABILITY:
                yield _WeightedFrame(slot_counts, Posterior(tag_counts, p_joint / p_frame), p_frame)


def _build_evaluation_set(weighted_frames: Iterable[_WeightedFrame]) -> EvaluationSet:
    rows = []
    for slot_counts, distribution, p_frame in weighted_frames:
        p_joint = p_frame * distribution.probability
        # Few pairs pass this threshold, and storing all of them would take nearly a gigabyte.
        is_significant = p_joint > _MIN_FRAME_PROBABILITY / 1000
        pair_columns = distribution.tags[is_significant], p_joint[is_significant]
        rows.append((slot_counts, distribution.mode, distribution.median, *pair_columns))
    frames, modes, medians, tag_counts, probabilities = zip(*rows, strict=True)
    return EvaluationSet(
        np.array(frames).T,
        np.array(modes),
        np.array(medians),
        np.repeat(np.arange(len(rows)), list(map(len, tag_counts))),
        np.concatenate(tag_counts),
        np.concatenate(probabilities),
    )
