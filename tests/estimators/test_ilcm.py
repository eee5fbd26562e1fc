import pytest

from gen2emu.estimators.ilcm import estimate_tags_ilcm, estimate_tags_ilcm_unclamped


@pytest.mark.parametrize(("frame", "expected"), [((55, 79, 122), 399.85), ((9, 18, 229), 936.91)])
def test_ilcm_matches_reference_values(frame, expected):
    assert estimate_tags_ilcm(*frame) == pytest.approx(expected, abs=0.005)


def test_ilcm_without_collisions_is_exact():
    frames = [(16, 0, 0), (11, 5, 0), (0, 1, 0)]
    assert [estimate_tags_ilcm(*frame) for frame in frames] == [0, 5, 1]


def test_ilcm_clamps_published_fit_to_lower_bound():
    assert estimate_tags_ilcm_unclamped(0, 3, 1) < 5 == estimate_tags_ilcm(0, 3, 1)


def test_ilcm_is_bounded_at_every_frame_size():
    frames = [
        (frame_size - single - collided, single, collided)
        for frame_size in range(1, 41)
        for collided in range(frame_size + 1)
        for single in range(frame_size - collided + 1)
    ]
    frames += [(0, single, 2**q - single) for q in range(6, 16) for single in range(40)]
    for frame in frames:
        assert frame[1] + 2 * frame[2] <= estimate_tags_ilcm(*frame) < 8 * sum(frame)
