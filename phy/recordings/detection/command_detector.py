"""Detect the reader's commands in successive chunks, at the best DC offset."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ....base.errors import InputError
from ...frame_records import COMMAND
from ...iq.pie_demodulator import (
    PIE_MEASUREMENT,
)
from ...iq.settings import MAX_SAMPLE_MAGNITUDE
from ...iq.synthesis import Samples
from .command_search import find_commands
from .command_validation import CommandValidator
from .dc_offset import (
    estimate_offset_from_circle,
    estimate_offset_from_extreme,
    measure_offset_from_delimiters,
)
from .records import (
    ROW,
    RecordArray,
    Rows,
    concatenate_rows,
)

_PADDING_US = 20  # of carrier, prepended because a recording may begin with a delimiter
_MIN_COMMAND_US = 17


class _Search:
    """One run of `find_commands` at a time, with its own buffers."""

    def __init__(self) -> None:
        self._envelope, self._row_buffer = np.zeros(0, np.float32), np.zeros(0, ROW)
        self._scratch_records = np.zeros(1, COMMAND), np.zeros(1, PIE_MEASUREMENT)

    def find_rows(self, samples: Samples, padding: int, state_array: RecordArray) -> Rows | None:
        """Return the commands in `samples`, as a view of a buffer; None if a sample is invalid."""
        if len(self._envelope) < len(samples) + padding:
            self._envelope = np.zeros(len(samples) + padding, np.float32)
            duration_us = len(samples) / state_array[0]["samples_per_us"]
            self._row_buffer = np.zeros(int(duration_us / _MIN_COMMAND_US) + 2, ROW)
        buffers = self._envelope, *self._scratch_records, self._row_buffer
        command_count = find_commands(samples, padding, state_array, *buffers)
        return None if command_count < 0 else self._row_buffer[:command_count]


class CommandDetector:
    """Finds the commands in successive chunks, and updates the DC offset in `state_array`."""

    def __init__(self, recording_name: str, state_array: RecordArray) -> None:
        self._recording_name, self._state_array = recording_name, state_array
        self._search, self._next_search = _Search(), _Search()
        self._has_valid_command, self._is_offset_measured = False, False
        self._validator = CommandValidator(state_array[0]["samples_per_us"])
        self._executor = ThreadPoolExecutor(1)  # its thread starts when needed, and ends with it
        self._prefetch: tuple[Samples, RecordArray, Future[Rows | None]] | None = None

    def prefetch_commands(self, samples: Samples) -> None:
        """Search `samples` in another thread, in case they are the next chunk."""
        state_array = self._state_array.copy()
        future = self._executor.submit(self._next_search.find_rows, samples, 0, state_array)
        self._prefetch = samples, state_array, future

    def detect_commands(self, samples: Samples, is_first_chunk: bool) -> tuple[Samples, Rows]:
        """Return `samples` with any invalid values replaced, and the commands in them.

        The rows may be a view of a buffer that the next call overwrites.
        """
        padding = int(_PADDING_US * self._state_array[0]["samples_per_us"]) * is_first_chunk
        rows = self._run_kernel(samples, padding)
        if rows is None:
            samples = self._replace_invalid_samples(samples)
            rows = self._run_kernel(samples, padding)
        assert rows is not None
        return samples, self._select_dc_offset(samples, padding, rows)

    def _run_kernel(self, samples: Samples, padding: int) -> Rows | None:
        """Return the commands in `samples`, or None if a sample is invalid."""
        state, prefetch = self._state_array[0], None if padding else self._prefetch
        if prefetch and prefetch[0] is samples and prefetch[1]["dc_offset"] == state["dc_offset"]:
            rows, self._prefetch = prefetch[2].result(), None
            state["noise_rms"] = prefetch[1]["noise_rms"][0]  # the kernel's only other output
            self._search, self._next_search = self._next_search, self._search
        else:
            rows = self._search.find_rows(samples, padding, self._state_array)
        if rows is None:
            return None
        return self._validator.select_commands(samples, rows, complex(state["dc_offset"]))

    def _replace_invalid_samples(self, samples: Samples) -> Samples:
        is_valid = np.abs(samples.real) < MAX_SAMPLE_MAGNITUDE
        is_valid &= np.abs(samples.imag) < MAX_SAMPLE_MAGNITUDE
        if is_valid.mean() < 0.99:
            raise InputError(
                f"{self._recording_name}: {1 - is_valid.mean():.0%} of the values are out of range "
                "or NaN, so the samples are of another type. Set `format`, such as ci16 or cu8."
            )
        # Unlike zeroing, repeating the last valid sample creates no pulse.
        last_valid_indices = np.maximum.accumulate(is_valid * np.arange(len(is_valid)))
        repaired_samples = np.where(is_valid, samples, 0)[last_valid_indices]
        repaired_samples.flags.writeable = False
        return repaired_samples

    def _select_dc_offset(self, samples: Samples, padding: int, rows: Rows) -> Rows:
        """Try other DC offsets, store the best one, and return the commands found with it."""
        state = self._state_array[0]
        dc_offset, has_failed = complex(state["dc_offset"]), not rows["kind"].any()
        candidates: list[complex | None] = []
        if has_failed:
            signal_properties = state["samples_per_us"], state["noise_rms"], state["is_iq"]
            candidates += [0j, estimate_offset_from_extreme(samples, *signal_properties)]
        if state["is_iq"] and (has_failed or not self._has_valid_command):
            candidates.append(estimate_offset_from_circle(samples, dc_offset))
        for candidate in candidates:
            rows = self._try_dc_offset(candidate, samples, padding, rows, is_measured=False)
        if state["is_iq"]:
            candidate = measure_offset_from_delimiters(samples, rows, complex(state["dc_offset"]))
            rows = self._try_dc_offset(candidate, samples, padding, rows, is_measured=True)
        self._has_valid_command |= bool(rows["kind"].any())
        if state["dc_offset"] and not self._is_offset_measured:
            rows["depth"] = np.nan
        return rows

    def _try_dc_offset(
        self,
        dc_offset: complex | None,
        samples: Samples,
        padding: int,
        rows: Rows,
        is_measured: bool,
    ) -> Rows:
        """Store `dc_offset` and return its commands if more are valid than in `rows`.

        Otherwise return `rows`. If `is_measured`, an equal number is sufficient.
        """
        state = self._state_array[0]
        if dc_offset is None or dc_offset == state["dc_offset"]:
            self._is_offset_measured |= is_measured and dc_offset is not None
            return rows
        rows = concatenate_rows([rows])  # copied out of the buffer
        previous_values = state["dc_offset"], state["noise_rms"]
        state["dc_offset"] = dc_offset
        new_rows = self._run_kernel(samples, padding)
        min_valid_count = np.count_nonzero(rows["kind"]) + (not is_measured)
        if new_rows is not None and np.count_nonzero(new_rows["kind"]) >= min_valid_count:
            self._is_offset_measured = is_measured
            return new_rows
        state["dc_offset"], state["noise_rms"] = previous_values
        return rows
