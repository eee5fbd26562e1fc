"""Select and apply a front-end correction: a channel filter, or the inverse of a DC block.

Neither is evaluated while the envelope is stable, nor applied unless it improves the commands.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...iq.synthesis import Samples
from ..detection.command_detector import CommandDetector
from ..detection.records import RecordArray, Rows, create_decoder_state
from ..recording import Recording, zero_invalid_samples
from .channel_filter import Passband, find_candidate_passbands
from .dc_block import DcBlock, find_candidate_dc_blocks

_ENVELOPE_POINT_COUNT, _MIN_REPRESENTATIVE_COMMANDS = 1024, 16
_PREAMBLE_FIELDS = ("start", "delimiter", "tari", "rtcal")
_MAX_DISTORTION, _MAX_DROOP = 0.06, 0.003  # relative to the carrier level
_MAX_DROOP_COMMANDS = 32
_MIN_DROOP_CORNER_HZ = 100  # the inverse of a slower DC block would also fit a drifting level
# In chunks. Retries become sparse so that a recording without Gen2 is processed quickly.
_INITIAL_ATTEMPT_COUNT, _RETRY_INTERVAL = 4, 16


class FrontEnd:
    """Reads corrected chunks of one recording. Each starts within, or at the end of, the last."""

    def __init__(self, recording: Recording, passband: Passband | None = None) -> None:
        self.recording, self.passband = recording, passband
        if passband:
            filter_taps = passband.design_taps(recording.samples_per_us * 1e6)
            self.recording = replace(recording, filter_taps=filter_taps)
        self.dc_offset = 0j  # the latest estimate for the uncorrected samples
        self.dc_block: DcBlock | None = None
        # The signal that `dc_block` subtracted from the last chunk, and that chunk's start index.
        self._baseline, self._baseline_start = np.zeros(1, complex), 0
        self._attempt_count = 0
        self.is_confirmed = False  # by a valid command or by a successful correction

    @property
    def has_correction(self) -> bool:
        return bool(self.passband or self.dc_block)

    @property
    def corner_hz(self) -> float:
        """The corner frequency of `dc_block`, or 0."""
        leak = self.dc_block.leak if self.dc_block else 0.0
        return leak * self.recording.samples_per_us * 1e6 / (2 * np.pi)

    @property
    def notes(self) -> list[str]:
        """A description of the correction for the user, if there is one."""
        if self.passband:
            carrier_khz, lower_khz, upper_khz = (value_hz / 1e3 for value_hz in self.passband)
            return [
                f"The carrier is near {carrier_khz:+,.0f} kHz. To reject noise and other signals, "
                f"only {carrier_khz - lower_khz:+,.0f} to {carrier_khz + upper_khz:+,.0f} kHz "
                "was used."
            ]
        if self.dc_block:
            return [f"The receiver blocks DC below {self.corner_hz:,.0f} Hz, which was undone."]
        return []

    def create_state(self) -> RecordArray:
        """Return the initial decoder state for the corrected samples."""
        return create_decoder_state(self.recording, self.passband.blur_us if self.passband else 0.0)

    def read_samples(self, start: int, stop: int) -> Samples:
        """Return the corrected samples from index `start` to `stop`, read-only."""
        samples = self.recording.read_samples(start, stop)
        if self.dc_block:
            samples = zero_invalid_samples(samples)
            initial_baseline = self._baseline[start - self._baseline_start]
            self._baseline = self.dc_block.compute_baseline(samples, initial_baseline)
            self._baseline_start = start
            samples += self._baseline[:-1]
            samples.flags.writeable = False
        return samples

    def needs_correction(self, samples: Samples, commands: Rows, dc_offset: complex) -> bool:
        """Return whether a chunk is distorted or has many invalid commands; False if confirmed."""
        if self.is_confirmed:
            return False
        is_drooping = _is_drooping(*_measure_droop(samples, commands, dc_offset))
        return is_drooping or _is_degraded(samples, commands, dc_offset)

    def select_correction(
        self, samples: Samples, start: int, commands: Rows, dc_offset: complex
    ) -> bool:
        """Apply the best correction for the chunk at `start`; return whether one improves it."""
        current_count, current_distortion = _measure_quality(samples, commands, dc_offset)
        current_droop, noise = _measure_droop(samples, commands, dc_offset)
        is_final_attempt = current_count > 0 and not self.is_confirmed
        self._attempt_count += 1
        is_scheduled = (
            self._attempt_count <= _INITIAL_ATTEMPT_COUNT
            or self._attempt_count % _RETRY_INTERVAL == 0
        )
        if self.passband or not (is_scheduled or is_final_attempt):
            return False
        best_candidate, best_score = self, (0, 0.0)
        is_exhaustive = self.is_confirmed or _is_degraded(samples, commands, dc_offset)
        for candidate in self._iter_candidates(samples, start, is_exhaustive):
            state_array = candidate.create_state()
            corrected_samples = candidate.read_samples(start, start + len(samples))
            detector = CommandDetector(candidate.recording.name, state_array)
            _, rows = detector.detect_commands(corrected_samples, is_first_chunk=False)
            candidate_offset = state_array["dc_offset"][0]
            valid_count, distortion = _measure_quality(corrected_samples, rows, candidate_offset)
            is_less_distorted = distortion < (current_distortion - _MAX_DISTORTION) / 2
            droop, _ = _measure_droop(corrected_samples, rows, candidate_offset)
            if candidate.corner_hz > _MIN_DROOP_CORNER_HZ and _is_drooping(current_droop, noise):
                is_less_distorted |= droop < current_droop / 2
            score = valid_count, -distortion - droop
            is_improvement = valid_count > 1.1 * current_count or (
                valid_count >= current_count and is_less_distorted
            )
            if is_improvement and score > best_score:
                best_candidate, best_score = candidate, score
        if best_candidate is self:
            return False
        self.recording, self.passband = best_candidate.recording, best_candidate.passband
        self.dc_block, self._baseline = best_candidate.dc_block, best_candidate._baseline
        self._baseline_start, self._attempt_count, self.is_confirmed = start, 0, True
        return True

    def _iter_candidates(
        self, samples: Samples, start: int, is_exhaustive: bool
    ) -> Iterator["FrontEnd"]:
        """Yield the corrections to try. Unless `is_exhaustive`, only those that remove droop."""
        recording = self.recording
        if self.dc_block:
            samples = zero_invalid_samples(recording.read_samples(start, start + len(samples)))
        elif is_exhaustive:
            rate_hz = recording.samples_per_us * 1e6
            for passband in find_candidate_passbands(samples, rate_hz, recording.is_iq):
                yield FrontEnd(recording, passband)
        dc_blocks = find_candidate_dc_blocks(samples, recording.samples_per_us, is_exhaustive)
        for dc_block, baseline in dc_blocks:
            candidate = FrontEnd(recording)
            candidate.dc_block = dc_block
            candidate._baseline[0], candidate._baseline_start = baseline, start
            yield candidate


def _is_degraded(samples: Samples, commands: Rows, dc_offset: complex) -> bool:
    """Return whether the envelope is distorted, or has pulses that give too few valid commands."""
    valid_count, distortion = _measure_quality(samples, commands, dc_offset)
    if not valid_count:  # the commands may fill only a small part of the chunk
        distortion = _measure_envelope_variation(samples, 0, quantile=0.995) / 3 + distortion
    return distortion > _MAX_DISTORTION or len(commands) > 1.2 * valid_count + 1


def _measure_droop(samples: Samples, commands: Rows, dc_offset: complex) -> tuple[float, float]:
    """Return the RMS change of the carrier level across a command, and the noise, relative to it.

    The pulses shift a DC block's baseline, which recovers only after the command.
    """
    indices = np.flatnonzero((commands["kind"] > 0) & (commands["start"] > commands["rtcal"]))
    if not len(indices := indices[:_MAX_DROOP_COMMANDS]):
        return 0.0, 0.0
    start, end, tari, rtcal, level = (
        commands[name][indices, None] for name in ("start", "end", "tari", "rtcal", "carrier_level")
    )
    fractions = np.linspace(0, 1, 8)
    before, after = (
        np.abs(samples.take(positions.astype(int), mode="clip") - complex(dc_offset)) / level
        for positions in (
            start - tari * (0.4 + 0.3 * fractions),
            end + rtcal * (0.2 + fractions / 2),
        )
    )
    errors = after - before.mean(1, keepdims=True)
    return float(np.sqrt(np.mean(errors**2))), float(np.sqrt(before.var(1, ddof=1).mean()))


def _is_drooping(droop: float, noise: float) -> bool:
    return droop > max(_MAX_DROOP, 2 * noise)


def _measure_quality(samples: Samples, commands: Rows, dc_offset: complex) -> tuple[int, float]:
    """Return the valid command count, and the envelope's distortion from two constant levels."""
    valid_indices = np.flatnonzero(commands["kind"])
    valid_count = len(valid_indices)
    if not valid_count:
        return 0, _measure_envelope_variation(samples, 0)
    # Fewer commands may be only those from the good parts of a poor signal.
    if valid_count >= _MIN_REPRESENTATIVE_COMMANDS:
        start, delimiter, tari, rtcal = (
            commands[name][valid_indices[1:]] for name in _PREAMBLE_FIELDS
        )
        rtcal_indices = (start + delimiter + tari + 0.35 * rtcal).astype(int)
        carrier_indices = np.minimum(rtcal_indices[:, None] + np.arange(-1, 2), len(samples) - 1)
        samples = samples[carrier_indices.ravel()]
    overshoot = np.sort(commands["overshoot"][valid_indices])[valid_count * 3 // 4]
    return valid_count, _measure_envelope_variation(samples, dc_offset) + float(overshoot)


def _measure_envelope_variation(
    samples: Samples, dc_offset: complex, quantile: float = 2 / 3
) -> float:
    """Return the envelope's relative deviation from its median. The default excludes pulses."""
    envelope = np.abs(samples[:: len(samples) // _ENVELOPE_POINT_COUNT | 1] - complex(dc_offset))
    median = np.sort(envelope)[len(envelope) // 2]
    return float(
        np.sort(np.abs(envelope - median))[int(len(envelope) * quantile)] / (median + 1e-30)
    )
