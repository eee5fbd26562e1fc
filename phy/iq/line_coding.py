"""FM0 and Miller coding (Gen2 v2.0.1 §6.3.1.3.2): a reply as one level per half period, Tpri/2.

`m` is 1 for FM0, or 2, 4 or 8 for Miller.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...base.kernel import inline, step
from ..bits import PackedBits, get_bits, normalize_bits, pack_bits
from ..frame_records import MAX_FRAME_BITS
from ..timing import count_reply_periods

# One entry per half period: 1 in the reflecting state, and 0 in the idle state.
Levels: TypeAlias = NDArray[np.int8]

MAX_HALF_PERIODS = 2 * count_reply_periods(MAX_FRAME_BITS, 8, 1)
_FM0_PREAMBLE_LEVELS = 0b11_01_00_10_00_11
_MILLER_PREAMBLE_BITS = 0b010111


@inline
def count_preamble_half_periods(m: int, trext: int) -> int:
    """Return the combined length of the pilot tone and the preamble."""
    return 2 * (count_reply_periods(0, m, trext) - m)


@step
def write_reply_levels(bits: PackedBits, length: int, m: int, trext: int, levels: Levels) -> int:
    """Encode a reply into `levels`, from pilot tone to dummy bit. Return the number of levels."""
    offset = count_preamble_half_periods(m, trext) - 12 * m
    for level_index in range(offset):
        levels[level_index] = 1 - level_index % 2
    if m == 1:
        for level_index in range(12):
            levels[offset + level_index] = _FM0_PREAMBLE_LEVELS >> (11 - level_index) & 1
        offset += 12
    level, previous_bit = 1, 1
    for bit_index in range(0 if m == 1 else -6, length + 1):
        bit = 1  # the dummy bit
        if bit_index < 0:
            bit = _MILLER_PREAMBLE_BITS >> (-1 - bit_index) & 1
        elif bit_index < length:
            bit = get_bits(bits, bit_index, 1)
        boundary_inversion = 1 if m == 1 else 1 - (bit | previous_bit)
        mid_bit_inversion = 1 - bit if m == 1 else bit
        for inversion in (boundary_inversion, mid_bit_inversion):
            level ^= inversion
            for level_index in range(m):
                levels[offset + level_index] = level ^ level_index & 1
            offset += m
        previous_bit = bit
    return offset


def encode_reply(bits: str, m: int = 1, trext: bool = False) -> Levels:
    """Return the levels of a reply, with its preamble and dummy bit.

    >>> "".join(map(str, encode_reply("0010")))
    '1101001000110101001011'
    """
    bits = normalize_bits(bits)
    levels = np.zeros(2 * count_reply_periods(len(bits), m, trext), np.int8)
    write_reply_levels(pack_bits(bits), len(bits), m, int(trext), levels)
    return levels
