import math

import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.count import COUNT_METHODS, count_tags
from gen2emu.estimators.frame_count import count_frame
from gen2emu.estimators.monte_carlo import simulate_frames


def test_count_tags_with_linear_methods_matches_formulas():
    assert count_tags(4, 7, 5, "lower-bound") == 17
    assert count_tags(4, 7, 5, "schoute") == pytest.approx(18.95)


@pytest.mark.parametrize("frame_size", [2, 3, 16, 32])
def test_count_tags_with_vogt_and_chen_matches_exhaustive_search(frame_size):
    for collided in range(1, frame_size):
        for single in range(frame_size - collided + 1):
            frame = np.array([frame_size - single - collided, single, collided])
            tag_counts = np.arange(single + 2 * collided, 20 * frame_size)
            p_empty = (1 - 1 / frame_size) ** tag_counts
            p_single = tag_counts / frame_size * (1 - 1 / frame_size) ** (tag_counts - 1)
            probabilities = np.array([p_empty, p_single, 1 - p_empty - p_single]).T
            distances = np.linalg.norm(frame_size * probabilities - frame, axis=1)
            assert count_tags(*frame, "vogt") == tag_counts[distances.argmin()]
            assert (
                count_tags(*frame, "chen") == tag_counts[(np.log(probabilities) @ frame).argmax()]
            )


@pytest.mark.parametrize("method", COUNT_METHODS)
def test_count_tags_array_scalar_and_uncompiled_paths_agree(method):
    rng = np.random.default_rng(1)
    frames = np.hstack([simulate_frames(2**q, rng.integers(0, 6 << q, 4), rng) for q in range(16)])
    estimates = count_tags(*frames, method)
    assert list(estimates) == [count_tags(*frame, method) for frame in frames.T]
    assert estimates == pytest.approx(
        [count_frame(*frame, method, capture="absent").tags for frame in frames.T]
    )
    assert np.all(estimates >= frames[1] + 2 * frames[2])


@pytest.mark.parametrize("method", COUNT_METHODS)
def test_count_tags_without_collisions_is_exact(method):
    assert list(count_tags([16, 11, 0, 32000], [0, 5, 1, 768], 0, method)) == [0, 5, 1, 768]
    assert not count_frame(11, 5, 0, method).lower_bound


@pytest.mark.parametrize("method", COUNT_METHODS)
def test_count_frame_fully_collided_sets_lower_bound_and_increases_q(method):
    for q in range(16):
        estimate = count_frame(0, 0, 2**q, method)
        assert estimate.lower_bound and "every slot collided" in estimate.reason
        assert min(q + 1, 15) <= estimate.q <= 15


def test_count_frame_above_prior_maximum_sets_reason():
    frame = simulate_frames(1024, 6000, np.random.default_rng(2))
    for method in ("nn", "bayes"):
        assert "4 tags a slot" in count_frame(*frame, method).reason
    assert "prior's 4,999 tags" in count_frame(*frame, "bayes", range(5000)).reason
    for estimate in count_frame(*frame, "chen"), count_frame(*frame, "bayes", range(10**5)):
        assert estimate.tags == pytest.approx(6000, rel=0.1) and not estimate.lower_bound


def test_count_tags_accepts_function_as_method():
    def estimate_tags(empty, single, collided):
        assert type(collided) is int
        return single + 3 * collided

    assert count_tags([[1], [2]], [3, 4], 5, estimate_tags).tolist() == [[18, 19], [18, 19]]
    assert count_frame(1, 4, 11, estimate_tags).q == 5


@pytest.mark.parametrize("return_value", [None, "7", math.nan, math.inf, -1, np.ones(2)])
def test_count_tags_with_invalid_return_value_names_function(return_value):
    def return_invalid(empty, single, collided):
        return return_value

    message = r"return_invalid returned .* for 1 empty, 2 single and 3 collided"
    with pytest.raises(InputError, match=message):
        count_tags(1, 2, 3, return_invalid)


@pytest.mark.parametrize(
    "slot_counts",
    [
        (0, 0, 0),
        (-1, 3, 2),
        (32768, 1, 0),
        (1.5, 2, 3),
        ("1", 2, 3),
        (math.nan, 1, 1),
        (2**70, 1, 1),
    ],
)
def test_count_functions_reject_invalid_slot_counts(slot_counts):
    for count_function in count_tags, count_frame:
        with pytest.raises(InputError):
            count_function(*slot_counts)
    with pytest.raises(InputError):
        count_tags(*([1, slot_count] for slot_count in slot_counts))


def test_count_tags_accepts_uint8_float_and_empty_arrays():
    uint8_counts = np.array([200], np.uint8)
    assert count_tags(uint8_counts, uint8_counts, uint8_counts, "lower-bound") == 600
    assert count_tags([1.0], [2.0], [3.0], "lower-bound") == 8
    assert count_tags([], [], []).shape == (0,)


def test_count_tags_rejects_incompatible_shapes():
    with pytest.raises(InputError, match="one shape"):
        count_tags([1, 2], [1, 2, 3], 1)
