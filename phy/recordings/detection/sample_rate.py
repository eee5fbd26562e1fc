"""Estimate a recording's sample rate from its delimiters, which last 12.5 µs on every link."""

import math
from dataclasses import replace

import numpy as np

from ...timing import DELIMITER_NS
from ..recording import Recording
from .command_detector import CommandDetector
from .records import create_decoder_state

_PROBE_SAMPLE_COUNT = 1 << 21
_TRIAL_RATES_HZ = (2e6, 8e6, 32e6, 0.5e6)


def suggest_sample_rate(recording: Recording, stated_rate_hz: float = 0.0) -> str | None:
    """Return a hint with the estimated rate.

    Return None if no command is found, or the estimate is within 20% of `stated_rate_hz`.
    """
    samples = recording.read_samples(0, _PROBE_SAMPLE_COUNT)
    for rate_hz in _TRIAL_RATES_HZ:
        state_array = create_decoder_state(replace(recording, rate_hz=rate_hz))
        detector = CommandDetector(recording.name, state_array)
        _, commands = detector.detect_commands(samples, is_first_chunk=False)
        if len(delimiters := commands["delimiter"][commands["kind"] > 0]):
            delimiter_samples = float(np.median(delimiters))
            if math.isclose(delimiter_samples / DELIMITER_NS * 1e9, stated_rate_hz, rel_tol=0.2):
                return None
            return (
                f"A delimiter lasts {delimiter_samples:.0f} samples, so the rate is near "
                f"{delimiter_samples / DELIMITER_NS * 1e3:.2g}e6. Set `rate_hz` to the exact rate."
            )
    return None
