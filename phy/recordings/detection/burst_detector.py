"""Detect bursts: intervals in which the carrier is modulated at any rate.

The statistic is the mean squared difference of consecutive values, which is insensitive to drift.
It is repeated on means of 2, 4, … values, so that slow tags are detected at a lower SNR.
"""

import numpy as np
from numpy.typing import NDArray

from ....base.kernel import Record, inline, step
from ...iq.prefix_sums import PrefixSums, dot_product, scale_complex
from ...iq.synthesis import Samples
from .downconversion import downconvert_samples
from .records import Rows, RowType, initialize_row

_MIN_HALF_PERIOD_US, _MAX_HALF_PERIOD_US = 0.8, 12.5
_VALUES_PER_WINDOW = 24
_MIN_ENERGY_RATIO = 3.3  # of a burst to unmodulated carrier
_MAX_GAP_WINDOWS = 2  # inactive windows inside one burst
_MIN_STEP_RATIO = 3e-4  # relative to the carrier level; rounding errors are smaller
_QUANTIZATION_ENERGY = 0.5  # in squared steps, of integers that toggle between two values


@inline
def get_min_window_length(samples_per_us: float) -> int:
    """Return the number of samples in a window at the finest scale."""
    return _VALUES_PER_WINDOW * max(int(_MIN_HALF_PERIOD_US * samples_per_us + 0.3), 1)


@step
def find_bursts(
    samples: Samples,
    start: int,
    stop: int,
    state: Record,
    baseband: PrefixSums,
    window_buffer: NDArray[np.float64],
    rows: Rows,
    row_count: int,
) -> int:
    """Append a row for each burst between `start` and `stop`, and return the new `row_count`."""
    window_length, first_scale = get_min_window_length(state.samples_per_us), 0
    while (  # no tag is faster than its link
        state.is_link_confirmed
        and first_scale + 1 < len(state.noise_energies)
        and 4 * window_length <= _VALUES_PER_WINDOW * state.half_period
    ):
        window_length, first_scale = 2 * window_length, first_scale + 1
    window_count, decimation = (stop - start) // window_length, window_length // _VALUES_PER_WINDOW
    if window_count < 1:
        return row_count
    downconvert_samples(samples[start:stop], decimation, False, state, baseband)
    min_energy = _MIN_STEP_RATIO**2 * dot_product(baseband[0], baseband[0])
    detection_counts = window_buffer[:window_count]
    noise_energy = 6 * state.noise_rms**2 / decimation
    for window_index in range(window_count):
        detection_counts[window_index] = 0
    for scale in range(len(state.noise_energies) - first_scale):
        energies = window_buffer[window_count : window_count + (window_count >> scale)]
        if not len(energies) or (decimation << scale) > _MAX_HALF_PERIOD_US * state.samples_per_us:
            break
        _measure_energies_and_decimate(baseband, energies)
        prior_energy = state.noise_energies[first_scale + scale] or noise_energy
        noise_energy = max(_estimate_noise_energy(energies, prior_energy), min_energy)
        noise_energy = max(
            noise_energy, _QUANTIZATION_ENERGY * state.quantization_step**2 / (decimation << scale)
        )
        state.noise_energies[first_scale + scale] = noise_energy
        threshold = _MIN_ENERGY_RATIO * noise_energy
        for window_index in range(len(energies) << scale):
            detection_counts[window_index] += energies[window_index >> scale] > threshold
        noise_energy *= 0.6
    first_window = last_window = -1
    for window_index in range(window_count + _MAX_GAP_WINDOWS + 1):
        if window_index < window_count and detection_counts[window_index]:
            first_window = window_index if first_window < 0 else first_window
            last_window = window_index
        elif (
            first_window >= 0
            and window_index > last_window + _MAX_GAP_WINDOWS
            and row_count + 1 < len(rows)
        ):
            # The adjacent windows may contain part of the burst.
            burst_start = start + max(first_window - 2, 0) * window_length
            stop_window = last_window + 2
            burst_end = start + stop_window * window_length if stop_window < window_count else stop
            row = rows[row_count]
            initialize_row(row, RowType.BURST.value, float(burst_start), float(burst_end))
            first_window, row_count = -1, row_count + 1
    return row_count


@step
def _measure_energies_and_decimate(values: PrefixSums, energies: NDArray[np.float64]) -> None:
    """Store each window's mean squared difference, and decimate `values` by 2 in place."""
    previous_value = values[0]
    for window_index in range(len(energies)):
        energy = 0.0
        for pair_index in range(
            window_index * _VALUES_PER_WINDOW // 2, (window_index + 1) * _VALUES_PER_WINDOW // 2
        ):
            even_value = values[np.uintp(2 * pair_index)]
            odd_value = values[np.uintp(2 * pair_index + 1)]
            even_step, odd_step = even_value - previous_value, odd_value - even_value
            energy += dot_product(even_step, even_step) + dot_product(odd_step, odd_step)
            values[np.uintp(pair_index)] = scale_complex(even_value + odd_value, 0.5)
            previous_value = odd_value
        energies[window_index] = energy / _VALUES_PER_WINDOW


@step
def _estimate_noise_energy(energies: NDArray[np.float64], prior_energy: float) -> float:
    """Update `prior_energy` of unmodulated carrier with the lowest cluster of `energies`.

    A cluster far above `prior_energy` is ignored, because the entire interval may be modulated.
    """
    cluster_mean = np.inf
    for energy in energies:
        cluster_mean = min(cluster_mean, energy)
    for _ in range(3):
        cluster_sum, cluster_size = 0.0, 0
        for energy in energies:
            if energy <= 2.2 * cluster_mean:
                cluster_sum, cluster_size = cluster_sum + energy, cluster_size + 1
        cluster_mean = cluster_sum / max(cluster_size, 1)
    if cluster_mean > _MIN_ENERGY_RATIO * prior_energy:
        return prior_energy
    return prior_energy + (cluster_mean - prior_energy) * len(energies) / (len(energies) + 4)
