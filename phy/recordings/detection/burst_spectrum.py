"""Locate a tag's modulation in time and frequency, from the spectrum of a burst."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...iq.prefix_sums import PrefixSums

MIN_MODULATION_RATIO = 0.002  # relative to the carrier level; the carrier's spurs are weaker
MIN_POWER_CONTRAST = 10  # of modulation to the adjacent unmodulated carrier
_FREQUENCY_RANGE_MHZ = (0.016, 0.85)  # from FM0 ones at 32 kHz to above any subcarrier
_BAND_EDGE_RATIO = 1.35  # of a band's upper edge to its centre, and of that to its lower edge
_MIN_PROMINENCE = 1.4  # of a tag's band over the frequencies below it
_WEAK_PROMINENCE = 0.25  # such a band is reported only in a slot, or if it can be decoded
_MIN_BAND_SNR = 2.5
_MIN_CYCLE_COUNT = 8


class BurstSegment(NamedTuple):
    """An interval with a tag's spectrum. `start`, `end` and `period` are in samples."""

    start: float
    end: float
    period: float
    has_onset: bool  # it rises from unmodulated carrier to a level above a spur's
    has_decay: bool
    is_prominent: bool  # its band exceeds the frequencies below it


def find_burst_segment(
    baseband: PrefixSums, start: int, decimation: int, state: Any
) -> BurstSegment | None:
    """Return the first segment of `baseband` that has a tag's spectrum, or None.

    `baseband` begins at sample index `start`, and has one value per `decimation` samples.
    """
    value_count = len(baseband)
    fft_size = 1 << (3 * value_count // 2).bit_length()
    # Pad with a ramp from the last value to the first, so that drift creates no discontinuity.
    padding = np.linspace(baseband[-4:].mean(), baseband[:4].mean(), fft_size - value_count)
    spectrum = np.fft.fft(np.concatenate([baseband, padding]))
    power = (
        np.abs(spectrum[: fft_size // 2]) ** 2 + np.abs(spectrum[: -fft_size // 2 - 1 : -1]) ** 2
    )
    min_bin, max_bin = (
        frequency_mhz * decimation / state["samples_per_us"] * fft_size
        for frequency_mhz in _FREQUENCY_RANGE_MHZ
    )
    min_bin = max(min_bin, _MIN_CYCLE_COUNT * fft_size / value_count)
    max_bin = min(max_bin, 0.33 * fft_size * decimation)
    noise_power = 2 * value_count * state["noise_rms"] ** 2 * (1 + state["is_iq"]) / decimation
    centre_bin = _find_band_centre(power, min_bin, max_bin, noise_power, _MIN_PROMINENCE)
    is_prominent = centre_bin is not None
    if not is_prominent and not state["is_link_confirmed"]:
        # Around a reply that was cut out, its own mean raises the low frequencies, and its edges
        # raise the noise estimate.
        centre_bin = _find_band_centre(power, min_bin, max_bin, noise_power / 4, _WEAK_PROMINENCE)
    if centre_bin is None:
        return None
    frequency_ratio = np.abs(np.fft.fftfreq(fft_size, 1 / fft_size)) / centre_bin
    band_signal = np.fft.ifft(spectrum * (frequency_ratio**2 * np.exp(1 - frequency_ratio**2)))
    period = fft_size / centre_bin
    width = max(round(2 * period), 1)
    energy_sums = np.cumsum(np.roll(np.abs(band_signal) ** 2, width // 2 + 1))
    energies = energy_sums[width : width + value_count] - energy_sums[:value_count]
    run = _find_first_run(energies, _MIN_CYCLE_COUNT * period)
    if run is None:
        return None
    run_start, run_stop = run
    min_amplitude = max(
        MIN_MODULATION_RATIO * abs(baseband.mean()), 2 * np.sqrt(noise_power / value_count / period)
    )
    run_energy, min_energy = np.median(energies[run_start:run_stop]), width * min_amplitude**2
    # The filter spreads an edge over about two periods.
    energies_before = energies[max(run_start - 6 * width, 0) : max(run_start - width, 0)]
    energies_after = energies[run_stop + width : run_stop + 6 * width]
    has_onset, has_decay = (
        bool(len(margin) and run_energy > max(min_energy, MIN_POWER_CONTRAST * margin.mean()))
        for margin in (energies_before, energies_after)
    )
    has_onset &= has_decay or len(energies_after) < 2 * width
    segment_start, segment_end = start + run_start * decimation, start + run_stop * decimation
    return BurstSegment(
        segment_start, segment_end, period * decimation, has_onset, has_decay, is_prominent
    )


def _find_band_centre(
    power: NDArray[np.float64],
    min_bin: float,
    max_bin: float,
    noise_power: float,
    min_prominence: float,
) -> float | None:
    """Return the centre bin of the strongest band above `noise_power`, or None.

    The band must also exceed the frequencies below it, which excludes steps and drift.
    """
    max_bin = min(max_bin, len(power) - 1)
    if min_bin >= max_bin:
        return None
    centre_bins = np.geomspace(min_bin, max_bin, 40)
    power_sums = np.concatenate([[0], np.cumsum(power)])

    def compute_mean_power(
        low_bins: NDArray[np.float64], high_bins: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        start_bins = np.clip(low_bins.astype(int), 1, len(power) - 1)
        stop_bins = np.clip(high_bins.astype(int) + 1, start_bins + 1, len(power))
        return (power_sums[stop_bins] - power_sums[start_bins]) / (stop_bins - start_bins)

    band_power = compute_mean_power(centre_bins / _BAND_EDGE_RATIO, centre_bins * _BAND_EDGE_RATIO)
    lower_power = compute_mean_power(centre_bins / 8, centre_bins / 3)
    threshold = np.maximum(min_prominence * lower_power, _MIN_BAND_SNR * noise_power)
    excess_power = (band_power - noise_power) * centre_bins * (band_power > threshold)
    if not excess_power.any():
        return None
    peak_bin = centre_bins[excess_power.argmax()]
    band_bins = np.arange(int(peak_bin / 1.5), min(int(peak_bin * 1.5) + 1, len(power)))
    return float(np.average(band_bins, weights=power[band_bins] ** 2))


def _find_first_run(energies: NDArray[np.float64], min_length: float) -> tuple[int, int] | None:
    """Return (start, stop) of the first run of `min_length` or more `energies` at a high level."""
    peak_level = np.sort(energies)[-min(int(min_length), len(energies))]
    high_level = np.median(energies[energies >= peak_level / 3])
    indices = np.flatnonzero(energies > 0.3 * high_level + min(energies.min(), 0.2 * high_level))
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > min_length / 2) + 1):
        if len(run) >= min_length:
            return int(run[0]), int(run[-1]) + 1
    return None
