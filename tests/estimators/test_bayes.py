import math

import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.bayes import posterior
from gen2emu.estimators.evaluation import build_exact_evaluation_set
from gen2emu.estimators.ilcm import estimate_tags_ilcm_unclamped
from gen2emu.estimators.monte_carlo import simulate_frames


@pytest.mark.parametrize(
    ("frame_size", "accuracy_percent", "mae", "ilcm_mae"),
    [
        (4, 37.50, 1.341, 3.40),
        (8, 30.57, 2.061, 3.05),
        (32, 20.11, 4.679, 6.36),
        (128, 13.07, 10.130, 16.14),
    ],
)
def test_bayes_limit_matches_reference_values(frame_size, accuracy_percent, mae, ilcm_mae):
    evaluation_set = build_exact_evaluation_set(frame_size)
    assert evaluation_set.probabilities.sum() == pytest.approx(1, abs=1e-6)
    limit = evaluation_set.limit
    assert (round(100 * limit.accuracy, 2), round(limit.mae, 3)) == (accuracy_percent, mae)
    estimates = [estimate_tags_ilcm_unclamped(*frame) for frame in evaluation_set.frames.T.tolist()]
    assert evaluation_set.score(np.array(estimates)).mae == pytest.approx(ilcm_mae, rel=0.01)


@pytest.mark.parametrize("load", [0.02, 0.2, 1, 3.9, 9, 40])
@pytest.mark.parametrize("frame_size", [1024, 32768])
def test_posterior_with_narrowed_support_matches_full_support(frame_size, load):
    frame = simulate_frames(frame_size, int(load * frame_size), np.random.default_rng(3))
    actual, expected = posterior(*frame), posterior(*frame, np.ones(4 * frame_size + 1))
    assert (actual.median, actual.mode) == (expected.median, expected.mode)
    assert actual.interval() == expected.interval()


@pytest.mark.parametrize("frame_size", [64, 4096])
def test_posterior_interval_has_nominal_coverage(frame_size):
    rng = np.random.default_rng(4)
    tag_counts = rng.integers(1, 4 * frame_size + 1, 1000)
    frames = simulate_frames(frame_size, tag_counts, rng).T
    low, high = np.array([posterior(*frame).interval(0.9) for frame in frames]).T
    assert 0.875 < np.mean((low <= tag_counts) & (tag_counts <= high)) < 0.95


def test_posterior_with_prior_weights_applies_bayes_rule():
    # In two slots, 2 tags select the same slot with probability 1/2, and 3 tags with 1/4.
    distribution = posterior(1, 0, 1, [9, 9, 1, 4])
    assert distribution.tags.tolist() == [2, 3]
    assert distribution.probability == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("frame_size", [2, 256, 32768])
def test_posterior_mode_of_fully_collided_frame_is_prior_maximum(frame_size):
    assert posterior(0, 0, frame_size, range(10**6)).mode == 10**6 - 1


def test_posterior_accepts_prior_range_with_step():
    assert posterior(55, 79, 122, range(0, 5000, 48)).median == 384


@pytest.mark.parametrize("prior", [[1, -1, 1], [math.nan], [[1, 1]], [1, 1], range(5, 9), range(0)])
def test_posterior_rejects_invalid_prior(prior):
    with pytest.raises(InputError, match="prior"):
        posterior(1, 3, 0, prior)
