import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

from gen2emu.base.errors import InputError
from gen2emu.estimators import occupancy
from gen2emu.estimators.monte_carlo import simulate_frames
from gen2emu.estimators.occupancy import compute_log_likelihood


def compute_probability(tag_count, *slot_counts):
    return math.exp(compute_log_likelihood(np.array([tag_count]), *slot_counts)[0])


@pytest.mark.parametrize(("frame_size", "tag_count"), [(1, 3), (2, 9), (4, 7), (5, 4)])
def test_log_likelihood_matches_exhaustive_enumeration(frame_size, tag_count):
    assignment_counts = Counter()
    for assignment in product(range(frame_size), repeat=tag_count):
        states = Counter(min(assignment.count(slot), 2) for slot in range(frame_size))
        assignment_counts[states[0], states[1], states[2]] += 1
    for frame, assignment_count in assignment_counts.items():
        expected = assignment_count / frame_size**tag_count
        assert compute_probability(tag_count, *frame) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("tag_count", [512, 1024])
def test_log_likelihood_matches_integer_inclusion_exclusion(tag_count):
    frame_size = 256

    def count_assignments(uncollided_count):
        """Count the assignments in which `uncollided_count` fixed slots have at most one tag."""
        return sum(
            math.comb(uncollided_count, single_count)
            * math.perm(tag_count, single_count)
            * (frame_size - uncollided_count) ** (tag_count - single_count)
            for single_count in range(uncollided_count + 1)
        )

    assignment_count = sum(
        (-1) ** k * math.comb(frame_size, k) * count_assignments(k) for k in range(frame_size + 1)
    )
    expected = assignment_count / frame_size**tag_count
    assert compute_probability(tag_count, 0, 0, frame_size) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("collided", [257, 400])
def test_log_likelihood_approximation_is_within_documented_error(collided, monkeypatch):
    tag_counts = np.arange(300 + 2 * collided, 60 * collided)
    approximate_values = compute_log_likelihood(tag_counts, 200, 300, collided)
    monkeypatch.setattr(occupancy, "MAX_EXACT_COLLISION_COUNT", collided)
    exact_values = compute_log_likelihood(tag_counts, 200, 300, collided)
    assert 0 < np.abs(approximate_values - exact_values).max() < 2e-4


@pytest.mark.parametrize(("frame_size", "tag_count"), [(4, 7), (5, 8), (12, 13)])
def test_simulate_frames_matches_exact_distribution(frame_size, tag_count):
    samples = simulate_frames(frame_size, np.full(200_000, tag_count), np.random.default_rng(5))
    frames, observed_counts = np.unique(samples, axis=1, return_counts=True)
    probabilities = np.array([compute_probability(tag_count, *frame) for frame in frames.T])
    assert probabilities.sum() > 0.9999
    expected_counts = probabilities * observed_counts.sum() / probabilities.sum()
    assert chisquare(observed_counts, expected_counts).pvalue > 0.001


def test_simulate_frames_with_same_seed_is_deterministic():
    first_frames, second_frames = (
        simulate_frames(64, [[0, 1], [90, 90]], np.random.default_rng(6)) for _ in range(2)
    )
    assert first_frames.tolist() == second_frames.tolist()
    assert first_frames[:, 0].T.tolist() == [[64, 0, 0], [63, 1, 0]]


@pytest.mark.parametrize(
    ("frame_size", "tag_count"), [(0, 1), (2**15 + 1, 1), (4, -1), (4, 1.5), (4.5, 1)]
)
def test_simulate_frames_rejects_invalid_arguments(frame_size, tag_count):
    with pytest.raises(InputError):
        simulate_frames(frame_size, tag_count, np.random.default_rng(7))
