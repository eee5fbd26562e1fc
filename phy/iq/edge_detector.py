"""Detect one short FM0 reply in a collision, from its edges.

The levels of colliding tags overlap continuously, but their edges rarely coincide. The detector
therefore uses only the signal's step across a narrow window, in which each tag is a sparse train of
± its gain. Positions and half periods are in samples. "Edge" means any boundary between half
periods, whether or not the level changes there.
"""

import math

import numpy as np

from ...base.kernel import Record, inline, step
from ..bits import put_bits
from .line_coding import Levels
from .prefix_sums import PrefixSums, dot_product, integrate_to, scale_complex

MAX_EDGE_DETECTION_BITS = 16
_MAX_OVERSAMPLING = 8
_MAX_STARTS = 256
_MAX_EDGES = 2 * (18 + MAX_EDGE_DETECTION_BITS + 1) + 1
_MAX_GRID_POINTS = _MAX_STARTS + _MAX_OVERSAMPLING * (_MAX_EDGES + 2)

EDGE_SCRATCH = np.dtype(
    [
        ("grid", "c16", _MAX_GRID_POINTS),
        # Separate float32 rows for I and Q, so that the loops over starts vectorize.
        ("steps", "f4", (2, _MAX_GRID_POINTS)),
        ("gains", "f4", (2, _MAX_STARTS)),
        ("scores", "f4", _MAX_STARTS),
        ("signs", "i1", _MAX_EDGES),  # +1 rising, −1 falling, 0 no transition
    ],
    align=True,
)


@inline
def measure_step(sums: PrefixSums, position: float, window: float) -> complex:
    """Return the mean of the `window` samples after `position`, minus that of those before."""
    outer_sum = integrate_to(sums, position + window) + integrate_to(sums, position - window)
    return scale_complex(outer_sum - scale_complex(integrate_to(sums, position), 2.0), 1 / window)


@inline
def _compute_magnitude(value: complex) -> float:
    return math.sqrt(dot_product(value, value))


@step
def detect_reply_by_edges(
    sums: PrefixSums,
    preamble: Levels,
    start_range: tuple[float, float],
    half_period_range: tuple[float, float],
    window: float,
    fit: Record,
    scratch: Record,
) -> None:
    """Set the start, half period, gain and bits of `fit` to the best reply of `fit.length` bits."""
    preamble_edge_count = len(preamble) + 1
    edge_count = preamble_edge_count + 2 * fit.length + 2
    for edge in range(preamble_edge_count):
        next_level = preamble[edge] if edge < preamble_edge_count - 1 else 0
        scratch.signs[edge] = next_level - (edge and preamble[edge - 1])
    oversampling = min(max(int(2 * half_period_range[0] / window + 0.5), 4), _MAX_OVERSAMPLING)
    clock_ratio, max_score = half_period_range[1] / half_period_range[0], -np.inf
    clock_count = int(math.log(clock_ratio) * edge_count * oversampling / 2) + 1
    for clock_index in range(clock_count):
        half_period = half_period_range[0] * clock_ratio ** ((clock_index + 0.5) / clock_count)
        stride = half_period / oversampling
        window_points = min(max(int(window / stride + 0.5), 1), oversampling)
        start_count = min(int((start_range[1] - start_range[0]) / stride) + 2, _MAX_STARTS)
        point_count, grid = start_count + edge_count * oversampling, scratch.grid
        for point in range(point_count + 2 * window_points):
            grid[point] = integrate_to(sums, start_range[0] + (point - window_points) * stride)
        for point in range(point_count):
            centre = grid[np.uintp(point + window_points)]
            difference = grid[np.uintp(point + 2 * window_points)] - centre - centre + grid[point]
            scratch.steps[0, point] = difference.real / (window_points * stride)
            scratch.steps[1, point] = difference.imag / (window_points * stride)
        start = _find_best_start(
            scratch, start_count, oversampling, preamble_edge_count, edge_count
        )
        gain = 0j + complex(scratch.gains[0, start], scratch.gains[1, start])  # as complex128
        word, score = 0, 0.0
        for _ in range(2):  # the second pass uses the gain that the first refined
            word, gain, score = _decode_edges(
                scratch, start, oversampling, preamble_edge_count, fit.length, gain
            )
        if score > max_score:
            max_score = score
            fit.start, fit.half_period = start_range[0] + start * stride, half_period
            fit.gain = gain
            put_bits(fit.bits, 0, fit.length, word)


@step
def _find_best_start(
    scratch: Record, start_count: int, oversampling: int, preamble_edge_count: int, edge_count: int
) -> int:
    """Return the grid index at which the preamble and the bit boundaries best match one gain."""
    gains_i, gains_q, scores = scratch.gains[0], scratch.gains[1], scratch.scores
    for start in range(start_count):
        gains_i[start] = gains_q[start] = scores[start] = 0
    transition_count = np.float32(0)
    for edge in range(preamble_edge_count):
        transition_count += np.float32(abs(scratch.signs[edge]))
    for edge in range(edge_count - 2):
        steps_i = scratch.steps[0, edge * oversampling :]
        steps_q = scratch.steps[1, edge * oversampling :]
        if edge < preamble_edge_count and scratch.signs[edge]:
            weight = np.float32(scratch.signs[edge]) / transition_count
            for start in range(start_count):
                gains_i[start] += weight * steps_i[start]
                gains_q[start] += weight * steps_q[start]
        elif edge >= preamble_edge_count and edge % 2 == 0:
            for start in range(start_count):
                projection = gains_i[start] * steps_i[start] + gains_q[start] * steps_q[start]
                scores[start] += abs(projection)
    best_start, max_score = 0, 0.0
    for start in range(start_count):
        magnitude = math.sqrt(gains_i[start] ** 2 + gains_q[start] ** 2)
        score = transition_count * magnitude + scores[start] / magnitude
        if score > max_score:
            best_start, max_score = start, score
    return best_start


@step
def _decode_edges(
    scratch: Record,
    start: int,
    oversampling: int,
    preamble_edge_count: int,
    length: int,
    gain: complex,
) -> tuple[int, complex, float]:
    """Run Viterbi over the tag's level. Return the bits, the refined gain and the path metric.

    The metric is the reduction in distance, not in squared distance, because the edges of other
    tags are rare and large outliers.
    """
    low_metric, high_metric = 0.0, -np.inf
    low_path = high_path = 0  # one bit per edge, set if the level changed there
    last_index = 2 * length + 1
    for index in range(last_index + 1):
        point = start + (preamble_edge_count + index) * oversampling
        observed_step = complex(scratch.steps[0, point], scratch.steps[1, point])
        magnitude = _compute_magnitude(observed_step)
        rise_metric = low_metric + magnitude - _compute_magnitude(observed_step - gain)
        fall_metric = high_metric + magnitude - _compute_magnitude(observed_step + gain)
        is_optional = index % 2 == 0 or index == last_index  # bit boundaries always invert
        is_rising = index < last_index - 1 and (not is_optional or rise_metric > high_metric)
        is_falling = index != last_index - 1 and (not is_optional or fall_metric > low_metric)
        low_path, high_path = (
            high_path << 1 | 1 if is_falling else low_path << 1,
            low_path << 1 | 1 if is_rising else high_path << 1,
        )
        low_metric = fall_metric if is_falling else low_metric
        high_metric = rise_metric if is_rising else high_metric
    word, level = 0, 0
    for index in range(last_index + 1):
        transition = low_path >> (last_index - index) & 1
        scratch.signs[preamble_edge_count + index] = transition * (1 - 2 * level)
        level ^= transition
        if index % 2 == 0 and index < last_index - 1:
            word = word << 1 | 1 - transition
    step_sum, transition_count = 0j, 0
    for edge in range(preamble_edge_count + last_index + 1):
        point, sign = start + edge * oversampling, scratch.signs[edge]
        observed_step = complex(scratch.steps[0, point], scratch.steps[1, point])
        step_sum += scale_complex(observed_step, sign)
        transition_count += abs(sign)
        if edge < preamble_edge_count and sign:
            residual = observed_step - scale_complex(gain, sign)
            low_metric += _compute_magnitude(observed_step) - _compute_magnitude(residual)
    return word, scale_complex(step_sum, 1 / transition_count), low_metric
