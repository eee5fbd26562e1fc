import math

import pytest
from hypothesis import given, strategies as st

from gen2emu.estimators.frame_size import compute_next_q


@pytest.mark.parametrize(
    ("tag_count", "frame", "expected_q"),
    [
        (399.85, (55, 79, 122), 8),
        (936.91, (9, 18, 229), 10),
        (5, (11, 5, 0), 0),
        (1e9, (0, 1, 7), 15),
    ],
)
def test_compute_next_q_rounds_logarithm_of_backlog(tag_count, frame, expected_q):
    assert compute_next_q(tag_count, *frame) == expected_q


@given(st.floats() | st.just(math.nan), st.integers(0, 15))
def test_compute_next_q_after_fully_collided_frame_increases_for_any_estimate(tag_count, q):
    assert min(q + 1, 15) <= compute_next_q(tag_count, 0, 0, 2**q) <= 15
