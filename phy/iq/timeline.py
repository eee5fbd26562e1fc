"""Generate waveforms from bits: schedule commands and replies on a timeline, then sample it."""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...base.errors import InputError
from ...base.kernel import kernel
from ...base.rng import derive_stream_seed
from ..bits import normalize_bits, pack_bits
from ..command_encoder import pack_command_bits
from ..command_traits import opens_round
from ..frame_records import COMMAND, MAX_FRAME_BITS
from ..timing import DELIMITER_NS, Link
from .line_coding import Levels, encode_reply
from .settings import Modulation, PulseShape, resolve_waveform_link
from .synthesis import (
    RISE_TIME_FRACTION,
    Samples,
    add_backscatter,
    add_noise,
    modulate_command,
    shift_frequency,
)

MAX_TIMELINE_SAMPLES = 200_000_000


@dataclass(frozen=True)
class Backscatter:
    """The gain and timing of one tag's reply at the receiver.

    Attributes:
        gain: The complex difference between the tag's two levels.
        delay_us: The offset of the reply's start from the nominal T1.
        clock_error: The tag's BLF is 1 + `clock_error` times the commanded BLF.
        drift: During the reply, the subcarrier period changes linearly from 1 − `drift` to
            1 + `drift` times its mean.

    Raises:
        InputError: A value is not finite, or `clock_error` or `drift` is outside ±0.5.
    """

    gain: complex = 0.1
    delay_us: float = 0.0
    clock_error: float = 0.0
    drift: float = 0.0

    def __post_init__(self) -> None:
        is_clock_valid = abs(self.clock_error) <= 0.5 and abs(self.drift) <= 0.5
        if not (is_clock_valid and math.isfinite(self.delay_us) and cmath.isfinite(self.gain)):
            raise InputError(f"{self} needs finite values, and clock_error and drift within ±0.5.")

    @classmethod
    def random(cls, link: str | Link, rng: np.random.Generator, spread_db: float = 0.0) -> Self:
        """Draw a tag whose clock error and delay are uniform within Gen2's limits.

        Args:
            link: A standard link or its name.
            rng: The source of randomness.
            spread_db: The gain's magnitude is uniform in dB within this much of 1.

        Returns:
            A tag with a uniformly random phase and no drift.

        Raises:
            InputError: `link` is unknown or nominal.
        """
        link = resolve_waveform_link(link)
        gain = 10 ** (rng.uniform(-spread_db, spread_db) / 20) * np.exp(2j * np.pi * rng.random())
        delay_us = rng.uniform(*link.t1_range_us) - link.t1_us
        return cls(complex(gain), delay_us, rng.uniform(-1, 1) * link.blf_tolerance)


class _ScheduledReply(NamedTuple):
    start_us: float
    levels: Levels
    half_period_us: float
    tag: Backscatter


class Timeline:
    """A sequence of commands and replies, separated by the link's standard gaps.

    Args:
        link: A standard link or its name.
        modulation: The reader's pulse shape. None means `Modulation()`.
        lead_us: The duration of unmodulated carrier before the first frame.

    Attributes:
        now_us: The time at which the next command would start.

    Raises:
        InputError: `link` is unknown or nominal.
    """

    def __init__(
        self, link: str | Link, modulation: Modulation | None = None, lead_us: float = 200.0
    ) -> None:
        self.link = resolve_waveform_link(link)
        self.modulation = modulation or Modulation()
        self.now_us = self._command_end_us = lead_us
        self._commands: list[tuple[float, np.ndarray]] = []  # start in µs, and COMMAND record
        self._replies: list[_ScheduledReply] = []

    def wait(self, duration_us: float) -> None:
        """Insert unmodulated carrier before the next command.

        Args:
            duration_us: The time to add.

        Raises:
            InputError: `duration_us` is negative or not finite.
        """
        if not 0 <= duration_us < math.inf:
            raise InputError(f"duration_us is {duration_us:g}, but a wait is 0 µs or more.")
        self.now_us += duration_us

    def command(self, bits: str, delimiter_us: float = DELIMITER_NS / 1e3) -> float:
        """Append a command. Query and Scan get the preamble, and all others the frame-sync.

        Args:
            bits: The command as a string of 0 and 1, with its CRC.
            delimiter_us: The duration of the delimiter.

        Returns:
            The command's start time in µs.

        Raises:
            InputError: `bits` is not binary, or is longer than any frame.
        """
        bits, link, start_us = normalize_bits(bits), self.link, self.now_us
        if len(bits) > MAX_FRAME_BITS:
            raise InputError(f"a command has at most {MAX_FRAME_BITS} bits, not {len(bits)}.")
        packed = pack_bits(bits)
        has_preamble = len(bits) > 0 and opens_round(pack_command_bits(bits)[2])
        command = np.zeros(1, COMMAND)
        command["delimiter_ns"] = round(delimiter_us * 1e3)
        command["tari_ns"] = round(link.tari_us * 1e3)
        command["rtcal_ns"] = round(link.rtcal_us * 1e3)
        command["trcal_ns"] = round(link.trcal_us * 1e3) * has_preamble
        command["length"] = len(bits)
        command["bits"][0, : packed.size] = packed
        self._commands.append((start_us, command))
        duration_us = link.command_us(len(bits), bits.count("1"), has_preamble)
        self._command_end_us = start_us + duration_us + delimiter_us - DELIMITER_NS / 1e3
        self.now_us = self._command_end_us + link.silence_wait_us
        return start_us

    def reply(self, bits: str, tag: Backscatter | None = None, trext: bool | None = None) -> float:
        """Add a reply to the last command. Several replies to one command collide.

        Args:
            bits: The reply as a string of 0 and 1, with its CRC.
            tag: The reply's gain and timing. None means `Backscatter()`.
            trext: Whether the reply has the extended pilot tone. None means the link's setting.

        Returns:
            The reply's start time in µs.

        Raises:
            InputError: `bits` is not binary.
        """
        link, tag = self.link, tag or Backscatter()
        levels = encode_reply(bits, link.m, link.trext if trext is None else trext)
        start_us = self._command_end_us + link.t1_us + tag.delay_us
        half_period_us = link.tpri_us / 2 / (1 + tag.clock_error)
        self._replies.append(_ScheduledReply(start_us, levels, half_period_us, tag))
        self.now_us = max(self.now_us, start_us + len(levels) * half_period_us + link.reply_wait_us)
        return start_us

    def synthesize_transmitted(self, rate_hz: float) -> Samples:
        """Sample the reader's transmitted signal.

        Args:
            rate_hz: The sample rate.

        Returns:
            complex64 samples from time 0 to `now_us`, with a carrier amplitude of 1.

        Raises:
            InputError: `rate_hz` is not positive, or gives over 200 million samples.
        """
        if not 0 < rate_hz < math.inf:
            raise InputError(f"the sample rate is {rate_hz:g} Hz. Try `rate_hz=2e6`.")
        samples_per_us = rate_hz / 1e6
        if not 0 <= self.now_us * samples_per_us <= MAX_TIMELINE_SAMPLES:
            raise InputError(
                f"the timeline lasts {self.now_us:g} µs, but may have 0 to "
                f"{MAX_TIMELINE_SAMPLES:,} samples. Use a lower `rate_hz`, or several timelines."
            )
        carrier = np.ones(math.ceil(self.now_us * samples_per_us), np.complex64)
        edge_us = self.modulation.rise_tari * self.link.tari_us / RISE_TIME_FRACTION
        # Each command is written to its own segment, which starts before its first edge.
        offsets = [
            max(int((start_us - edge_us) * samples_per_us), 0) for start_us, _ in self._commands
        ]
        offsets.append(len(carrier))
        polarity, pulse_shape = 1.0, self.modulation.pulse_shape
        for index, (start_us, command) in enumerate(self._commands):
            segment = carrier[offsets[index] : offsets[index + 1]]
            start = start_us * samples_per_us - offsets[index]
            polarity = _modulate_command(
                segment, command, start, samples_per_us / 1e3, pulse_shape, polarity
            )
        return carrier

    def received(
        self,
        rate_hz: float,
        leakage: complex = 1.0,
        noise: float = 0.0,
        offset_hz: float = 0.0,
        seed: int = 0,
    ) -> Samples:
        """Sample the received signal: carrier × (leakage + reflections), shifted, plus noise.

        Args:
            rate_hz: The sample rate.
            leakage: The complex gain from transmitter to receiver.
            noise: The power per sample of white Gaussian noise.
            offset_hz: The receiver's frequency offset.
            seed: The seed of the noise.

        Returns:
            complex64 samples from time 0 to `now_us`.

        Raises:
            InputError: A value is not finite, `noise` is negative, or `rate_hz` is not positive
                or gives over 200 million samples.
        """
        if not (0 <= noise < math.inf and math.isfinite(offset_hz) and cmath.isfinite(leakage)):
            raise InputError("leakage, noise and offset_hz must be finite, and noise 0 or more.")
        carrier, samples_per_us = self.synthesize_transmitted(rate_hz), rate_hz / 1e6
        samples = np.full(len(carrier), leakage, np.complex64)
        for start_us, levels, half_period_us, tag in self._replies:
            timing = (start_us * samples_per_us, half_period_us * samples_per_us, float(tag.drift))
            _add_backscatter(samples, levels, *timing, complex(tag.gain))
        samples *= carrier
        noise_key = derive_stream_seed(seed, "noise")
        _add_impairments(samples, offset_hz / rate_hz, noise_key, float(noise))
        return samples


@kernel
def _modulate_command(
    carrier: Samples,
    commands: np.ndarray,
    start: float,
    samples_per_ns: float,
    pulse_shape: PulseShape,
    polarity: float,
) -> float:
    return modulate_command(carrier, commands[0], start, samples_per_ns, pulse_shape, polarity)


@kernel
def _add_backscatter(
    samples: Samples, levels: Levels, start: float, half_period: float, drift: float, gain: complex
) -> None:
    add_backscatter(samples, levels, start, half_period, drift, gain)


@kernel
def _add_impairments(
    samples: Samples, cycles_per_sample: float, noise_key: np.uint64, noise_power: float
) -> None:
    shift_frequency(samples, 0, cycles_per_sample)
    if noise_power:
        add_noise(samples, 0, noise_key, noise_power)
