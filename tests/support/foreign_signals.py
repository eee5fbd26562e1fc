"""Synthesize signals that contain no Gen2 frame: noise, tones and other protocols' bursts."""

import numpy as np


def _draw_noise(rng, sample_count):
    return rng.standard_normal(2 * sample_count).view(complex) / 2**0.5


def _generate_noise(rng, times_s):
    taps = np.hanning(int(2 ** rng.uniform(1.6, 6)))
    return np.convolve(_draw_noise(rng, len(times_s)), taps / np.linalg.norm(taps), "same")


def _generate_tones(rng, times_s):
    frequencies_hz = rng.uniform(-1, 1, rng.integers(1, 6)) * 10 ** rng.uniform(4, 5.5)
    return sum(
        rng.uniform(0.2, 1) * np.exp(2j * np.pi * (frequency_hz * times_s + rng.random()))
        for frequency_hz in frequencies_hz
    )


def _draw_symbols(rng, times_s, alphabet, is_manchester=False):
    """Return random symbols at 10 to 300 kBd, one value per sample, with smoothed edges."""
    indices = (times_s * 10 ** rng.uniform(4, 5.5)).astype(int)
    symbols = rng.choice(alphabet, indices[-1] + 2)
    if is_manchester:
        symbols[1::2] = 1 - symbols[:-1:2]
    taps = np.hanning(int(len(indices) / (indices[-1] + 1) * rng.uniform(0, 1)) + 3)
    return np.convolve(symbols[indices], taps / taps.sum(), "same")


def _generate_fsk(rng, times_s):
    deviation_rad = 2 * np.pi * 10 ** rng.uniform(4, 5.2) * times_s[1]
    return np.exp(1j * deviation_rad * np.cumsum(_draw_symbols(rng, times_s, [-1, 1])))


def _generate_chirps(rng, times_s):
    """Return chirp spread spectrum, as in LoRa."""
    bandwidth_hz, chip_count = rng.choice([125e3, 250e3]), 2 ** rng.integers(7, 10)
    positions = times_s * bandwidth_hz / chip_count
    shifts = rng.random(int(positions[-1]) + 1)[positions.astype(int)]
    return np.exp(
        2j * np.pi * bandwidth_hz * times_s[1] * np.cumsum((positions + shifts) % 1 - 0.5)
    )


GENERATORS_BY_KIND = {
    "noise": _generate_noise,
    "tones": _generate_tones,
    "OOK": lambda rng, times_s: _draw_symbols(rng, times_s, [0, 1], rng.random() < 0.5),
    "FSK": _generate_fsk,
    "PSK": lambda rng, times_s: _draw_symbols(
        rng, times_s, 1j ** np.arange(0, 4, rng.choice(2) + 1)
    ),
    "chirps": _generate_chirps,
}


def generate_foreign_signal(kind, seed, sample_count=100_000):
    """Return (samples, rate in hertz): bursts of `kind` in noise, with or without a carrier."""
    rng = np.random.default_rng(seed)
    rate_hz = float(rng.choice([1e6, 2e6, 4e6]))
    times_s = np.arange(sample_count) / rate_hz
    samples = 10 ** rng.uniform(-2.5, -0.7) * _draw_noise(rng, sample_count)
    start, is_continuous = 0, rng.random() < 0.2
    while start < sample_count - 1000:
        burst = samples[start:][: None if is_continuous else int(10 ** rng.uniform(3, 4.3))]
        offset_hz = rng.choice([0, 1e3, 1e5]) * rng.uniform(-1, 1)
        rotation = np.exp(2j * np.pi * (offset_hz * times_s[: len(burst)] + rng.random()))
        burst += GENERATORS_BY_KIND[kind](rng, times_s[: len(burst)]) * rotation
        start += len(burst) + int(10 ** rng.uniform(2.5, 4))
    carrier_level = rng.choice([0, 0, 1, 10]) * rng.uniform(0.5, 2)
    return (samples + carrier_level).astype(np.complex64), rate_hz
