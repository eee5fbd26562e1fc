"""Simulate the slot pairs of a fixed population under independent keys, for accuracy studies."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...base.kernel import kernel
from ...base.rng import create_random_state, draw_integer_below
from .scans import validate_scan_size

GainFamily: TypeAlias = Literal["log-normal", "rayleigh", "uniform"]
"""The distribution of the tags' received power: σ = 6 dB, exponential, or within ±10 dB."""


class SimulatedPairs(NamedTuple):
    """The slot-pair counts of n trials, as `estimate_churn_many` takes them.

    Attributes:
        counts: The tables, n × 3 × 3.
        swapped: For each trial, the number of single-single pairs with two different tags.
    """

    counts: NDArray[np.int64]
    swapped: NDArray[np.int64]


def simulate_pairs(
    tags: ArrayLike, frame: int, observed: int, trials: int, rng: np.random.Generator
) -> SimulatedPairs:
    """Simulate pairs of scans with an ideal hash and an ideal receiver.

    Args:
        tags: The departed, remaining and new tag counts, or one such row per trial.
        frame: The frame size f, in slots.
        observed: The number of observed slots f′.
        trials: The number of scan pairs, each under an independent key.
        rng: The source of randomness.

    Returns:
        The slot-pair counts of each trial.

    Raises:
        InputError: If `frame` or `observed` is out of range.
    """
    validate_scan_size(frame, observed)
    replying_counts = rng.binomial(np.asarray(tags, np.int64), observed / frame, (trials, 3))
    random_states = create_random_state(rng)
    cells = np.zeros((trials, 10), np.int64)
    _fill_cells(replying_counts, np.zeros((observed, 4), np.int8), random_states, cells)
    return SimulatedPairs(cells[:, :9].reshape(-1, 3, 3), cells[:, 9])


def simulate_captured_pairs(
    tags: ArrayLike,
    frame: int,
    observed: int,
    trials: int,
    rng: np.random.Generator,
    capture_rate: float,
    family: GainFamily = "log-normal",
    redraw_probability: float = 0.0,
) -> SimulatedPairs:
    """Simulate pairs of scans with a receiver that decodes some collisions as singles.

    It decodes the strongest tag if that exceeds the sum of the others by a threshold.

    Args:
        tags: The departed, remaining and new tag counts, or one such row per trial.
        frame: The frame size f, in slots.
        observed: The number of observed slots f′.
        trials: The number of scan pairs, each under an independent key.
        rng: The source of randomness.
        capture_rate: The fraction of two-tag collisions that are captured. It sets the threshold.
        family: The distribution of the gains.
        redraw_probability: The probability that a tag has an independent gain in the later scan.

    Returns:
        The slot-pair counts of each trial.

    Raises:
        InputError: If `frame` or `observed` is out of range.
    """
    validate_scan_size(frame, observed)
    ratios = np.divide(*_draw_gains(family, (2, 200_000), rng))
    threshold = np.quantile(ratios, 1 - capture_rate / 2) if capture_rate else 1e100
    cells = np.zeros((trials, 10), np.int64)
    replying_counts = rng.binomial(np.asarray(tags, np.int64), observed / frame, (trials, 3))
    for trial, (departed, remaining, new) in enumerate(replying_counts):
        tag_count = departed + remaining + new
        slots = rng.integers(observed, size=tag_count)
        gains, later_gains = _draw_gains(family, (2, tag_count), rng)
        later_gains = np.where(rng.random(tag_count) < redraw_probability, later_gains, gains)
        earlier, later = np.arange(departed + remaining), np.arange(departed, tag_count)
        x, earlier_tags = _receive_slots(earlier, slots, gains, observed, threshold)
        y, later_tags = _receive_slots(later, slots, later_gains, observed, threshold)
        cells[trial, :9] = np.bincount(3 * x + y, minlength=9)
        cells[trial, 9] = np.count_nonzero((x == 1) & (y == 1) & (earlier_tags != later_tags))
    return SimulatedPairs(cells[:, :9].reshape(-1, 3, 3), cells[:, 9])


def _draw_gains(
    family: GainFamily, shape: tuple[int, int], rng: np.random.Generator
) -> NDArray[np.float64]:
    if family == "rayleigh":
        return rng.exponential(size=shape)
    gains_db = rng.uniform(-10, 10, shape) if family == "uniform" else rng.normal(0, 6, shape)
    return np.exp(gains_db * (np.log(10) / 10))


def _receive_slots(
    tag_indices: NDArray[np.int64],
    slots: NDArray[np.int64],
    gains: NDArray[np.float64],
    slot_count: int,
    threshold: float,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each slot's state when `tag_indices` reply, and the index of its decoded tag or −1."""
    slots, gains = slots[tag_indices], gains[tag_indices]
    total_gains = np.bincount(slots, gains, slot_count)
    is_decoded = gains > threshold * (total_gains[slots] - gains)
    decoded_tags = np.full(slot_count, -1)
    decoded_tags[slots[is_decoded]] = tag_indices[is_decoded]
    return np.where(decoded_tags >= 0, 1, 2 * (total_gains > 0)), decoded_tags


@kernel
def _fill_cells(
    replying_counts: NDArray[np.int64],
    occupancy: NDArray[np.int8],
    random_states: NDArray[np.void],
    cells: NDArray[np.int64],
) -> None:
    """Assign each trial's `replying_counts` to random slots, and count the pairs in `cells`."""
    random_state = random_states[0]
    for trial in range(len(replying_counts)):
        for count_index in range(3):
            for _ in range(replying_counts[trial, count_index]):
                slot = draw_integer_below(random_state, len(occupancy))
                occupancy[slot, count_index] = min(occupancy[slot, count_index] + 1, 2)
        for slot in range(len(occupancy)):
            departed, remaining, new = occupancy[slot, 0], occupancy[slot, 1], occupancy[slot, 2]
            occupancy[slot, 0] = occupancy[slot, 1] = occupancy[slot, 2] = 0
            cells[trial, 3 * min(departed + remaining, 2) + min(remaining + new, 2)] += 1
            cells[trial, 9] += (departed == 1) & (remaining == 0) & (new == 1)
