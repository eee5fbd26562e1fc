"""Simulate frames without the protocol: each tag selects a slot uniformly at random."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..base.errors import InputError
from ..base.kernel import kernel
from ..base.rng import create_random_state, draw_word
from .frame_size import MAX_SLOTS

MAX_TAG_COUNT = 2**31 - 1
_HALF_WORD_BITS = np.uint64(32)
_LOW_HALF_MASK = np.uint64(2**32 - 1)


def simulate_frames(slots: int, tags: ArrayLike, rng: np.random.Generator) -> NDArray[np.int64]:
    """Simulate one frame for each tag count in `tags`.

    Args:
        slots: The frame size, 1 to 32,768.
        tags: One tag count, or an array of them.
        rng: The source of randomness.

    Returns:
        Slot counts of shape `(3, *tags.shape)`, which unpack as `empty, single, collided`.

    Raises:
        InputError: If `slots` is out of range, or a tag count is not an integer from 0 to 2³¹ − 1.
    """
    tag_counts = np.asarray(tags)
    if slots not in range(1, MAX_SLOTS + 1):
        raise InputError(f"`slots` is {slots}, but a frame has 1 to {MAX_SLOTS:,} slots.")
    if tag_counts.size and (
        tag_counts.dtype.kind not in "iu"
        or tag_counts.min() < 0
        or tag_counts.max() > MAX_TAG_COUNT
    ):
        raise InputError(f"`tags` must contain integers from 0 to {MAX_TAG_COUNT:,}.")
    random_states = create_random_state(rng)
    frames = np.empty((3, tag_counts.size), np.int64)
    occupancy = np.zeros(int(slots), np.int32)
    _fill_frames(frames, tag_counts.astype(np.int64).ravel(), occupancy, random_states)
    return frames.reshape(3, *tag_counts.shape)


@kernel
def _fill_frames(
    frames: NDArray[np.int64],
    tag_counts: NDArray[np.int64],
    occupancy: NDArray[np.int32],
    random_states: NDArray[np.void],
) -> None:
    """Fill one column of `frames` per tag count. `occupancy` is a zeroed counter per slot."""
    random_state, frame_size = random_states[0], np.uint64(occupancy.size)
    for frame_index in range(tag_counts.size):
        for _ in range(tag_counts[frame_index] // 2):  # one 64-bit word selects two slots
            word = draw_word(random_state)
            occupancy[(word >> _HALF_WORD_BITS) * frame_size >> _HALF_WORD_BITS] += 1
            occupancy[(word & _LOW_HALF_MASK) * frame_size >> _HALF_WORD_BITS] += 1
        if tag_counts[frame_index] % 2:
            word = draw_word(random_state)
            occupancy[(word >> _HALF_WORD_BITS) * frame_size >> _HALF_WORD_BITS] += 1
        empty_count = single_count = 0
        for slot in range(occupancy.size):
            empty_count += occupancy[slot] == 0
            single_count += occupancy[slot] == 1
            occupancy[slot] = 0
        frames[0, frame_index] = empty_count
        frames[1, frame_index] = single_count
        frames[2, frame_index] = occupancy.size - empty_count - single_count
