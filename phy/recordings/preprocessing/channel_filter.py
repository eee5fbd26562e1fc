"""Design band-pass filters that isolate one carrier from the DC spike and other spectral lines."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...iq.synthesis import Samples

_MAX_BIN_WIDTH_HZ = 8e3
_MAX_WINDOW_COUNT = 128
_MAX_LINE_COUNT = 4
_MIN_LINE_SNR = 10
_MIN_INTERFERER_RATIO = 0.003  # of an interfering line's power to the carrier's
_MIN_LINE_SPACING_HZ = 180e3  # a line closer to a stronger one may be its modulation
_MIN_IF_HZ = 90e3
_MAX_SIDEBAND_HZ = 1.4e6  # sufficient for the fastest tag
_TRANSITION_WIDTH_RATIO = 0.3  # relative to the narrower sideband


class Passband(NamedTuple):
    """The band from `lower_width_hz` below a carrier to `upper_width_hz` above it."""

    carrier_hz: float
    lower_width_hz: float
    upper_width_hz: float

    @property
    def blur_us(self) -> float:
        """The maximum time by which the filter lengthens or moves an edge."""
        return 0.5e6 / min(self.lower_width_hz, self.upper_width_hz)

    def design_taps(self, rate_hz: float) -> Samples:
        """Return an odd number of FIR taps, which have zero delay when centred."""
        transition_hz = _TRANSITION_WIDTH_RATIO * min(self.lower_width_hz, self.upper_width_hz)
        half_length = int(1.5 * rate_hz / transition_hz)
        times_s = np.arange(-half_length, half_length + 1) / rate_hz
        bandwidth_hz = self.lower_width_hz + self.upper_width_hz
        centre_hz = self.carrier_hz + (self.upper_width_hz - self.lower_width_hz) / 2
        low_pass = np.sinc(bandwidth_hz * times_s) * np.kaiser(len(times_s), 7)
        frequency_shift = np.exp(2j * np.pi * centre_hz * times_s)
        return (low_pass / low_pass.sum() * frequency_shift).astype(np.complex64)


class _SpectralLine(NamedTuple):
    frequency_hz: float
    mean_power: float
    lower_quartile_power: float  # over time; near zero for the sidebands of commands and replies


def find_candidate_passbands(samples: Samples, rate_hz: float, is_iq: bool) -> Iterator[Passband]:
    """Yield the interference-free band around each spectral line that may be a reader's carrier."""
    lines = _find_spectral_lines(samples, rate_hz)
    for carrier_hz, power, lower_quartile_power in lines:
        interferers_hz = [
            line.frequency_hz
            for line in lines
            if line.frequency_hz != carrier_hz
            and line.lower_quartile_power > _MIN_INTERFERER_RATIO * power
        ]
        if not is_iq:
            interferers_hz += [0.0, rate_hz / 2]  # beyond these lies the mirror image
        is_sideband = any(
            line.frequency_hz and line.mean_power > 10 * power > 1000 * lower_quartile_power
            for line in lines
        )
        if is_sideband or not (is_iq or _MIN_IF_HZ < carrier_hz < rate_hz / 2 - _MIN_IF_HZ):
            continue
        upward_offsets_hz = (np.array(interferers_hz) - carrier_hz) % rate_hz
        lower_width_hz, upper_width_hz = (
            min(0.72 * offsets_hz.min(initial=np.inf), _MAX_SIDEBAND_HZ)
            for offsets_hz in (rate_hz - upward_offsets_hz, upward_offsets_hz)
        )
        if lower_width_hz + upper_width_hz < 0.8 * rate_hz:
            yield Passband(carrier_hz, float(lower_width_hz), float(upper_width_hz))


def _find_spectral_lines(samples: Samples, rate_hz: float) -> list[_SpectralLine]:
    """Return the strongest lines in the spectrum of `samples`, in descending order of power."""
    fft_size = 1 << int(rate_hz / _MAX_BIN_WIDTH_HZ).bit_length()
    windows = samples[: len(samples) // fft_size * fft_size].reshape(-1, fft_size)
    if not len(windows):
        return []
    windows = windows[:: len(windows) // _MAX_WINDOW_COUNT + 1]
    spectra = np.abs(np.fft.fft(windows * np.blackman(fft_size))) ** 2
    power, frequencies_hz = spectra.mean(0), np.fft.fftfreq(fft_size, 1 / rate_hz)
    threshold, lines = _MIN_LINE_SNR * np.median(power), []
    while len(lines) < _MAX_LINE_COUNT and power.max() > threshold:
        peak_bin = power.argmax()
        line_hz = float(frequencies_hz[peak_bin])
        lines.append(_SpectralLine(line_hz, power.max(), np.percentile(spectra[:, peak_bin], 25)))
        distances_hz = np.abs((frequencies_hz - line_hz + rate_hz / 2) % rate_hz - rate_hz / 2)
        is_masked = distances_hz < (_MIN_LINE_SPACING_HZ if line_hz else _MIN_IF_HZ)
        power[is_masked & ((frequencies_hz != 0) | (abs(line_hz) < _MIN_IF_HZ))] = 0
    return lines
