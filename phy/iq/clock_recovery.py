"""Track a tag's clock through its reply, one chip at a time.

A chip is a run of alternating half periods that starts high (+) or low (−). In Miller it is half a
bit. In FM0 it is the two half periods around a bit boundary, which always differ. Both codes are
therefore antipodal signalling in chips, and no chip has a DC component. Positions are in samples.
"""

import math

import numpy as np

from ...base.kernel import Record, inline, step
from ..frame_records import MAX_FRAME_BITS
from .prefix_sums import PrefixSums, dot_product, integrate_to, scale_complex

MAX_CHIPS = 2 * (MAX_FRAME_BITS + 22)
# A reply ends when a CUSUM of missing amplitude reaches the equivalent of this many silent chips.
_END_OF_REPLY_CHIPS = 8

CLOCK_TRACK = np.dtype(
    [
        ("chip_width", "i8"),  # in half periods
        ("preamble_chip_count", "i8"),
        # A Kalman filter whose state is the next chip's centre and the half period
        ("centre", "f8"),
        ("half_period", "f8"),
        # Centre variance, covariance and rate variance, in half periods and half periods per chip
        ("covariance", "f8", 3),
        ("measurement_variance", "f8"),  # of one edge's position
        ("process_variance", "f8"),  # added to the rate's variance at each chip
        ("gain", "c16"),  # a moving average of half the difference between the tag's levels
        ("gain_sum", "c16"),  # over the chips up to `last_chip`
        ("last_chip", "i8"),  # the last chip in which the tag appears to be modulating
        # By chip
        ("preamble_signs", "i1", MAX_CHIPS),  # 0 marks FM0's violation
        ("centres", "f8", MAX_CHIPS),
        ("half_periods", "f8", MAX_CHIPS),
        ("precisions", "f8", MAX_CHIPS),  # the inverse variance of the forward pass's centre
        ("soft_values", "f8", MAX_CHIPS),  # the amplitude, projected on the gain
        ("dc_residuals", "f8", MAX_CHIPS),  # the DC level's second difference: ideally only noise
    ],
    align=True,
)


@inline
def get_chip_width(m: int) -> int:
    """Return the number of half periods in a chip."""
    return max(m, 2)


@inline
def get_chip_offset(m: int) -> int:
    """Return the index of the half period at which the first chip starts."""
    return 1 if m == 1 else 0


@inline
def count_data_chips(length: int, m: int) -> int:
    """Return the number of chips after the preamble that depend on `length` bits."""
    return length if m == 1 else 2 * (length + 1)


@inline
def measure_chip(
    sums: PrefixSums, centre: float, half_period: float, width: int
) -> tuple[complex, complex]:
    """Return the amplitude and the DC level of a chip of `width` half periods."""
    start = centre - half_period * width / 2
    start_integral = integrate_to(sums, start)
    end_integral = integrate_to(sums, start + width * half_period)
    alternating_sum = 0j
    for edge in range(1, width):
        alternating_sum = integrate_to(sums, start + edge * half_period) - alternating_sum
    correlation = alternating_sum + alternating_sum - start_integral - end_integral
    scale = 1 / (width * half_period)
    return scale_complex(correlation, scale), scale_complex(end_integral - start_integral, scale)


@step
def track_clock(
    sums: PrefixSums, track: Record, first_chip: int, stop_chip: int, detects_end: bool
) -> int:
    """Run the filter from `first_chip` towards `stop_chip`, and return the chip where it stopped.

    It stops early at the end of the samples or, if `detects_end`, of the reply. A backward pass
    blends its timing with the forward pass's, and needs the filter's state to be at `first_chip`.
    """
    width, direction = track.chip_width, 1 if stop_chip > first_chip else -1
    centre, half_period, gain = track.centre, track.half_period, track.gain
    p00, p01, p11 = track.covariance[0], track.covariance[1], track.covariance[2]
    dc_level = previous_mean = mean_slope = gain_sum = 0j
    previous_sign, silence_score, run_length, chip = 0.0, 0.0, 0, first_chip
    while chip != stop_chip and silence_score < _END_OF_REPLY_CHIPS / 2:
        if direction > 0 and centre + half_period * (width / 2 - 0.5) > len(sums) - 1:
            break
        if chip != first_chip:
            p00 = p00 + direction * 2 * p01 + p11
            p01, p11 = p01 + direction * p11, p11 + track.process_variance
        amplitude, mean = measure_chip(sums, centre, half_period, width)
        inverse_gain = 1 / math.sqrt(dot_product(gain, gain))
        axis = scale_complex(gain, inverse_gain)
        soft_value = dot_product(amplitude, axis)
        is_preamble = chip < track.preamble_chip_count
        sign = float(track.preamble_signs[chip]) if is_preamble else math.copysign(1.0, soft_value)
        run_length = run_length + 1 if sign else 0
        if direction > 0:
            track.centres[chip], track.half_periods[chip] = centre, half_period
            track.precisions[chip], track.soft_values[chip] = 1 / p00, soft_value
            curvature = dot_product(mean - previous_mean - mean_slope, axis)
            track.dc_residuals[chip] = curvature / math.sqrt(6) * (run_length > 2)
            gain_sum += scale_complex(amplitude, sign)
            if detects_end and not is_preamble:
                silence_score = max(silence_score + 0.5 - abs(soft_value) * inverse_gain, 0.0)
            if silence_score == 0:
                track.last_chip, track.gain_sum = chip, gain_sum
        else:
            weight = 1 / (1 + p00 * track.precisions[chip])
            track.centres[chip] += weight * (centre - track.centres[chip])
            track.half_periods[chip] += weight * (half_period - track.half_periods[chip])
        if sign:
            if chip == first_chip:
                dc_level = mean
            else:
                dc_level += scale_complex(mean - dc_level, width / 8)
            # In a window centred on an edge, the signal averages to its DC level.
            has_boundary_edge = sign == previous_sign
            first_edge = 1 - (has_boundary_edge and direction > 0)
            stop_edge = width + (has_boundary_edge and direction < 0)
            half_width, imbalance = 0.4 * half_period, 0j
            for edge in range(first_edge, stop_edge):
                position = centre + half_period * (edge - width / 2)
                area = integrate_to(sums, position + half_width)
                area -= integrate_to(sums, position - half_width)
                area -= scale_complex(dc_level, 2 * half_width)
                imbalance += scale_complex(area, 1.0 - 2 * (edge & 1))
            edge_count = stop_edge - first_edge
            timing_error = -sign * dot_product(imbalance, axis) * (inverse_gain / (2 * edge_count))
            timing_error = min(max(timing_error, -half_period), half_period)
            innovation_precision = 1 / (p00 + track.measurement_variance / edge_count)
            k0, k1 = p00 * innovation_precision, p01 * innovation_precision
            p00, p01, p11 = p00 - k0 * p00, p01 - k0 * p01, p11 - k1 * p01
            centre += k0 * timing_error
            half_period += k1 / width * timing_error
            gain += scale_complex(scale_complex(amplitude, sign) - gain, 1 / 24)
        centre += direction * width * half_period
        previous_sign, previous_mean, mean_slope = sign, mean, mean - previous_mean
        chip += direction
    track.centre = centre - direction * width * half_period
    track.half_period, track.gain = half_period, gain
    track.covariance[0], track.covariance[1], track.covariance[2] = p00, p01, p11
    return chip


@step
def remeasure_chips(sums: PrefixSums, track: Record, stop_chip: int, shift: int) -> float:
    """Move the chips before `stop_chip` by `shift` half periods, and project them on the mean gain.

    Returns the sum of the magnitudes of their soft values.
    """
    axis = scale_complex(track.gain_sum, (1 - 2 * (shift & 1)) / abs(track.gain_sum))
    track.gain_sum = scale_complex(axis, abs(track.gain_sum))
    magnitude_sum = 0.0
    for chip in range(stop_chip):
        half_period = track.half_periods[chip]
        track.centres[chip] += shift * half_period
        amplitude = measure_chip(sums, track.centres[chip], half_period, track.chip_width)[0]
        track.soft_values[chip] = dot_product(amplitude, axis)
        magnitude_sum += abs(track.soft_values[chip])
    return magnitude_sum
