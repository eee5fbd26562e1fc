"""Discard false commands: the PIE demodulator's limits are wide, and a QueryRep has only 4 bits.

A command is accepted if its CRC is valid, if it matches the timing and level of an adjacent command
whose CRC is valid, or if its waveform is clean and lies in unmodulated carrier.
"""

import numpy as np
from numpy.typing import NDArray

from ...iq.synthesis import Samples
from .records import FailureCause, Rows

_SIGNATURE_FIELDS = ("tari", "rtcal", "carrier_level")
_MAX_RELATIVE_ERRORS, _MAX_ABSOLUTE_ERRORS = np.array([0.06, 0.04, 0.3]), np.array([0.5, 1, 0])
_DELIMITER_RANGE_US = (6, 30)
_GUARD_RTCAL = 1.5  # of carrier on each side; T4 is at least 2 RTcal
_MAX_GUARD_DEVIATION = 0.15  # RMS, as a fraction of the amplitude range
_MAX_PULSE_WIDTH_RANGE_TARI = 0.2
_MIN_FAILED_LENGTH = 8  # in bits


class CommandValidator:
    """Filters the commands of successive chunks."""

    def __init__(self, samples_per_us: float) -> None:
        self._samples_per_us = samples_per_us
        self._reference = np.full(len(_SIGNATURE_FIELDS), np.nan)  # of the last valid CRC

    def select_commands(self, samples: Samples, rows: Rows, dc_offset: complex) -> Rows:
        """Return the `rows` that are probably a reader's commands."""
        signatures = np.column_stack([rows[name] for name in _SIGNATURE_FIELDS])
        has_valid_crc = rows["crc_ok"]
        references = np.concatenate([self._reference[None], signatures[has_valid_crc]])
        self._reference, previous_indices = references[-1], has_valid_crc.cumsum()
        is_accepted = _matches_reference(signatures, references[previous_indices])
        if is_accepted.all():
            return rows
        next_indices = np.minimum(previous_indices + 1, len(references) - 1)
        is_accepted |= _matches_reference(signatures, references[next_indices])
        for index in np.flatnonzero(~is_accepted).tolist():
            if not is_accepted[index] and self._is_clean(samples, rows[index], dc_offset):
                is_accepted[index] = True
                if rows["length"][index] > _MIN_FAILED_LENGTH and rows["kind"][index]:
                    is_accepted |= _matches_reference(signatures, signatures[index])
        return rows[is_accepted]

    def _is_clean(self, samples: Samples, row: np.void, dc_offset: complex) -> bool:
        """Return whether the command in `row` has regular pulses, and carrier on each side."""
        delimiter_us, tari = row["delimiter"] / self._samples_per_us, row["tari"]
        if delimiter_us < _DELIMITER_RANGE_US[0] or delimiter_us > _DELIMITER_RANGE_US[1]:
            return False
        if row["pulse_width_range"] > _MAX_PULSE_WIDTH_RANGE_TARI * tari + 0.7:
            return False
        is_short = row["length"] < _MIN_FAILED_LENGTH and row["cause"] != FailureCause.CUT_AT_END
        if is_short and not row["kind"]:
            return False
        guard, margin = _GUARD_RTCAL * row["rtcal"], 0.4 * tari + 1
        intervals = [(row["start"] - guard, row["start"] - margin)]
        if row["cause"] == FailureCause.NONE:
            intervals.append((row["end"] + margin, row["end"] + guard))
        block_size = max(int(tari / 4), 1)
        max_deviation = _MAX_GUARD_DEVIATION * row["depth"] * row["carrier_level"]
        for start, stop in intervals:
            envelope = np.abs(samples[max(int(start), 0) : max(int(stop), 0)] - dc_offset)
            means = envelope[: len(envelope) // block_size * block_size].reshape(-1, block_size)
            errors = means.mean(1, dtype=float) - row["carrier_level"]
            if errors @ errors > len(errors) * max_deviation**2:
                return False
        return True


def _matches_reference(
    signatures: NDArray[np.float64], references: NDArray[np.float64]
) -> NDArray[np.bool_]:
    max_errors = _MAX_RELATIVE_ERRORS * references + _MAX_ABSOLUTE_ERRORS
    return np.asarray((np.abs(signatures - references) <= max_errors).all(1))
