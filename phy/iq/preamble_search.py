"""Find a preamble by a grid search over the reply's start and the tag's clock.

Positions and half periods are in samples.
"""

import math

import numpy as np

from ...base.kernel import Record, step
from .line_coding import Levels
from .prefix_sums import PrefixSums, dot_product, integrate_to, scale_complex

# The fraction by which Gen2 lets a tag's BLF vary in either direction within one reply.
MAX_BLF_DRIFT = 0.025
_STARTS_PER_BLOCK = 512
_MAX_OVERSAMPLING = 6
_MAX_PREAMBLE_HALF_PERIODS = 352
_MAX_TAPS = 12

PREAMBLE_SEARCH = np.dtype(
    [
        # The best match
        ("position", "f8"),  # of the template's first level
        ("half_period", "f8"),
        ("gain", "c16"),  # half the difference between the tag's levels
        # Scratch
        ("tap_offsets", "i8", _MAX_TAPS),
        ("tap_weights", "f8", _MAX_TAPS),
        ("grid", "c16", _STARTS_PER_BLOCK + _MAX_OVERSAMPLING * (_MAX_PREAMBLE_HALF_PERIODS + 1)),
    ],
    align=True,
)


@step
def search_template(
    sums: PrefixSums,
    template: Levels,
    template_offset: int,
    start_range: tuple[float, float],
    half_period_range: tuple[float, float],
    oversampling: int,
    search: Record,
) -> bool:
    """Store in `search` the clock and position at which `template` has the largest amplitude.

    The template is part of a preamble, `template_offset` half periods into a reply that starts
    within `start_range`. It has equally many high and low levels, so DC has no effect. The search
    tries `oversampling` positions per half period. Returns False if the samples are constant, or
    too short for the template.
    """
    # A template alternates except at a few repeated levels. Its correlation is therefore a few taps
    # on an alternating running sum, whatever its length.
    level_count, tap_count = len(template), 0
    for index in range(level_count + 1):
        is_interior = 0 < index < level_count
        if not is_interior or template[index] == template[index - 1]:
            sign = 2 * template[min(index, level_count - 1)] - 1
            search.tap_offsets[tap_count] = index * oversampling
            search.tap_weights[tap_count] = sign * (1 + is_interior)
            tap_count += 1
    grid, max_power = search.grid, 0.0
    clock_ratio = half_period_range[1] / half_period_range[0]
    clock_count = int(math.log(clock_ratio) * level_count * oversampling / 2) + 1
    for clock_index in range(clock_count):
        half_period = half_period_range[0] * clock_ratio ** ((clock_index + 0.5) / clock_count)
        stride, scale = half_period / oversampling, 1 / (level_count * half_period)
        delay = template_offset * half_period
        block_start = max(start_range[0] + delay * (1 - MAX_BLF_DRIFT), 0.0)
        max_position = min(
            start_range[1] + delay * (1 + MAX_BLF_DRIFT), len(sums) - 1 - level_count * half_period
        )
        while block_start <= max_position:
            start_count = min(int((max_position - block_start) / stride + 1.5), _STARTS_PER_BLOCK)
            point_count = start_count + level_count * oversampling
            for point in range(point_count):
                grid[point] = integrate_to(sums, block_start + point * stride)
            for phase in range(oversampling):
                point = point_count - 1 - phase
                next_integral, alternating_sum = grid[point], 0j
                while point >= 0:
                    integral = grid[np.uintp(point)]
                    alternating_sum = next_integral - integral - alternating_sum
                    grid[np.uintp(point)], next_integral = alternating_sum, integral
                    point -= oversampling
            for start_index in range(start_count):
                correlation = 0j
                for tap in range(tap_count):
                    value = grid[np.uintp(start_index + search.tap_offsets[tap])]
                    correlation += scale_complex(value, search.tap_weights[tap])
                gain = scale_complex(correlation, scale)
                if dot_product(gain, gain) > max_power:
                    max_power = dot_product(gain, gain)
                    search.position = block_start + start_index * stride
                    search.half_period, search.gain = half_period, gain
            block_start += start_count * stride
    return max_power > 0
