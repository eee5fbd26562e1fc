"""Seeded random streams: numpy generators for Python, and SplitMix64 for kernels.

The whole state of SplitMix64 is the uint64 field `random` of a record, initialized with
`derive_stream_seed`. A stream's label is hashed into its seed, so changing a label changes every
seeded result.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

from .kernel import Record, inline

_STATE_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER_1 = np.uint64(0xBF58476D1CE4E5B9)
_MULTIPLIER_2 = np.uint64(0x94D049BB133111EB)


def create_stream(seed: int, label: str) -> np.random.Generator:
    """Create the generator for `seed` and `label`, independent of every other label's."""
    return np.random.default_rng([seed, zlib.crc32(label.encode())])


def derive_stream_seed(seed: int, label: str) -> np.uint64:
    """Return the initial value of a record's `random` field for `seed` and `label`."""
    return create_stream(seed, label).integers(2**64, dtype=np.uint64)


def create_random_state(rng: np.random.Generator) -> NDArray[np.void]:
    """Create an array of one record whose only field, `random`, is seeded from `rng`."""
    return np.array([(rng.integers(2**64, dtype=np.uint64),)], [("random", np.uint64)])


@inline
def mix_bits(word: np.uint64) -> np.uint64:
    """Apply a 64-bit bijection in which every input bit affects every output bit."""
    word = (word ^ (word >> np.uint64(30))) * _MULTIPLIER_1
    word = (word ^ (word >> np.uint64(27))) * _MULTIPLIER_2
    return word ^ (word >> np.uint64(31))


@inline
def draw_word(state: Record) -> np.uint64:
    """Draw 64 uniform bits and advance `state.random`."""
    state.random += _STATE_INCREMENT
    return mix_bits(state.random)


@inline
def draw_fraction(state: Record) -> float:
    """Draw uniformly from [0, 1)."""
    return float(np.int64(draw_word(state) >> np.uint64(11))) * 2.0**-53


@inline
def draw_integer_below(state: Record, bound: int) -> int:
    """Draw uniformly from 0 to `bound` − 1."""
    return int(draw_fraction(state) * bound)
