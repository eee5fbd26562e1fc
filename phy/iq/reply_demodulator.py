"""Demodulate one tag's reply, given its coding and approximate clock and start.

A strong reply is located from the end of its preamble and tracked once, by a loop fast enough for
any clock that Gen2 allows. A weak reply is located from the whole preamble and tracked in both
directions by loops of several bandwidths, and the best result is kept. Nothing depends on the DC
level or on the orientation of the IQ plane, so the input may also be an envelope. Positions and
half periods are in samples.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from ...base.errors import InputError
from ...base.kernel import Record, kernel, step
from ..bits import PackedBits, get_bits, unpack_bits
from ..crc import is_crc_valid
from ..frame_records import FRAME_BYTES, MAX_FRAME_BITS
from ..timing import Link
from .clock_recovery import (
    CLOCK_TRACK,
    MAX_CHIPS,
    count_data_chips,
    get_chip_offset,
    get_chip_width,
    remeasure_chips,
    track_clock,
)
from .line_coding import count_preamble_half_periods, write_reply_levels
from .preamble_search import MAX_BLF_DRIFT, PREAMBLE_SEARCH, search_template
from .prefix_sums import PrefixSums, compute_prefix_sums, scale_complex
from .sequence_detector import detect_bits
from .settings import check_reply_length, resolve_sampled_link
from .synthesis import Samples, convert_to_samples


class DemodulationStatus(IntEnum):
    NONE = 0  # no significant reply; if `length` is not 0, the other fields are the best candidate
    COMPLETE = 1
    TRUNCATED = 2  # the samples ended after `length` bits


DEMODULATION_RESULT = np.dtype(
    [
        ("status", "i8"),
        ("length", "i8"),
        ("start", "f8"),  # the first rising edge
        ("end", "f8"),  # the end of the dummy bit
        ("half_period", "f8"),  # the mean over the reply
        ("gain", "c16"),  # the reflecting level minus the idle level
        ("snr_db", "f8"),  # Eb/N0 from the variance of the chips, so distortion counts as noise
        ("preamble_correlation", "f8"),  # normalized, up to 1
        ("significance", "f8"),  # about −ln of the probability that noise would fit as well
        ("bits", "u1", FRAME_BYTES),
        # Scratch
        ("preamble_levels", "i1", 368),
        ("traceback", "u1", MAX_FRAME_BITS + 1),
        ("search", PREAMBLE_SEARCH),
        ("track", CLOCK_TRACK),
    ],
    align=True,
)

_STRONG_REPLY_SNR_DB = 12.0  # for FM0; Miller needs 2 dB more
_MIN_SIGNIFICANCE = 16.0
_MIN_PREAMBLE_CORRELATION = 0.6
_PILOT_SEARCH_HALF_PERIODS = 32
# For each tracking loop, the standard deviations in half periods of an edge's position and of the
# change of rate per chip. Loop 0 is for strong replies.
_LOOP_DEVIATIONS = np.array([(0.08, 6e-3), (0.2, 0.0), (0.2, 6e-4), (0.15, 4e-3)])


@dataclass(frozen=True)
class DemodulatedReply:
    """A reply and its measured parameters.

    Attributes:
        bits: The reply as a string of 0 and 1, without preamble or dummy bit.
        start_us: The time of the first rising edge, from the first sample.
        end_us: The end of the dummy bit.
        blf_hz: The tag's mean backscatter link frequency.
        gain: The complex difference between the tag's two levels.
        eb_n0_db: The estimated Eb/N0. Distortion counts as noise.
        is_truncated: Whether the samples ended before the reply did.
    """

    bits: str
    start_us: float
    end_us: float
    blf_hz: float
    gain: complex
    eb_n0_db: float
    is_truncated: bool


def demodulate_reply(
    samples: ArrayLike,
    rate_hz: float,
    link: str | Link,
    start_us: tuple[float, float] | None = None,
    length: int = 0,
) -> DemodulatedReply | None:
    """Find and demodulate one reply.

    Args:
        samples: Complex IQ samples or a real envelope, in one dimension.
        rate_hz: The sample rate: at least 4 samples per subcarrier period.
        link: A standard link or its name.
        start_us: The earliest and latest start of the reply, from the first sample. None means
            the link's T1 range, for samples that begin at the end of a command.
        length: The number of bits in the reply, or 0 if it is unknown.

    Returns:
        The reply, or None if none is detected.

    Raises:
        InputError: An argument is out of range, a sample is not finite, or `link` is nominal.
    """
    link, samples_per_us = resolve_sampled_link(link, rate_hz), rate_hz / 1e6
    check_reply_length(length)
    min_start, max_start = (time_us * samples_per_us for time_us in start_us or link.t1_range_us)
    if not -math.inf < min_start <= max_start < math.inf:
        raise InputError(f"start_us is {start_us}. Pass the earliest start, and then the latest.")
    clock = (link.tpri_us / 2 * samples_per_us, link.blf_tolerance)
    coding = (link.m, int(link.trext), length)
    results = np.empty(1, DEMODULATION_RESULT)
    _demodulate_samples(convert_to_samples(samples), min_start, max_start, *clock, *coding, results)
    result = results[0]
    if result["status"] == DemodulationStatus.NONE:
        return None
    return DemodulatedReply(
        bits=unpack_bits(result["bits"], result["length"]),
        start_us=float(result["start"] / samples_per_us),
        end_us=float(result["end"] / samples_per_us),
        blf_hz=float(rate_hz / 2 / result["half_period"]),
        gain=complex(result["gain"]),
        eb_n0_db=float(result["snr_db"]),
        is_truncated=bool(result["status"] == DemodulationStatus.TRUNCATED),
    )


@kernel
def _demodulate_samples(
    samples: Samples,
    min_start: float,
    max_start: float,
    half_period: float,
    tolerance: float,
    m: int,
    trext: int,
    length: int,
    results: np.ndarray,
) -> None:
    sums = np.empty(len(samples) + 1, np.complex128)
    compute_prefix_sums(samples, sums)
    demodulate_backscatter(
        sums, min_start, max_start, half_period, tolerance, m, trext, length, results[0]
    )


@step
def demodulate_backscatter(
    sums: PrefixSums,
    min_start: float,
    max_start: float,
    half_period: float,
    tolerance: float,
    m: int,
    trext: int,
    length: int,
    result: Record,
) -> None:
    """Fill `result` from a reply that starts between positions `min_start` and `max_start`.

    `sums` must cover only unmodulated carrier. `half_period` is the nominal Tpri/2, and the tag's
    BLF is within ± `tolerance` of nominal. With a `length` of 0, the reply ends where modulation
    stops, or up to two bits from there if that gives a valid CRC-16 or a length of 1 or 16.
    """
    track, search, preamble = result.track, result.search, result.preamble_levels
    write_reply_levels(result.bits, 0, m, trext, preamble)
    preamble_length = count_preamble_half_periods(m, trext)
    track.chip_width = get_chip_width(m)
    track.preamble_chip_count = preamble_length // track.chip_width
    for chip in range(track.preamble_chip_count):
        index = get_chip_offset(m) + chip * track.chip_width
        track.preamble_signs[chip] = preamble[index] - preamble[index + 1]
    start_range, max_error = (min_start, max_start), min(tolerance + MAX_BLF_DRIFT, 0.5)
    full_clock_range = clock_range = (half_period / (1 + max_error), half_period / (1 - max_error))
    result.status, result.length = DemodulationStatus.NONE, 0
    result.significance = result.preamble_correlation = 0.0
    if m >= 4:  # the pilot tone narrows the clock range cheaply
        pilot = preamble[:_PILOT_SEARCH_HALF_PERIODS]
        if not search_template(sums, pilot, 0, start_range, clock_range, 3, search):
            return
        clock_range = (search.half_period * 0.96, search.half_period * 1.04)
    offset = max(preamble_length - max(40, 16 * m), 0)
    template, oversampling = preamble[offset:preamble_length], 6 if preamble_length == 12 else 4
    if search_template(sums, template, offset, start_range, clock_range, oversampling, search):
        _demodulate_with_loop(sums, m, length, offset, 0, result)
        is_strong = result.snr_db >= _STRONG_REPLY_SNR_DB + 2 * (m > 1)
        is_detected = result.status != DemodulationStatus.NONE
        if is_detected and (is_strong or _has_valid_crc(result.bits, result.length)):
            return
    template = preamble[:preamble_length]
    if search_template(sums, template, 0, start_range, full_clock_range, 6, search):
        best_loop, max_energy = 0, -np.inf
        for loop in range(len(_LOOP_DEVIATIONS) - 1, 0, -1):
            energy = _demodulate_with_loop(sums, m, length, 0, loop, result)
            if energy > max_energy:
                best_loop, max_energy = loop, energy
        if best_loop > 1:  # loop 1 ran last, so `result` already holds its output
            _demodulate_with_loop(sums, m, length, 0, best_loop, result)


@step
def _demodulate_with_loop(
    sums: PrefixSums, m: int, length: int, template_offset: int, loop: int, result: Record
) -> float:
    """Track and decode the reply that `result.search` located. Return the energy of the fit."""
    track, search = result.track, result.search
    width, preamble_chip_count = track.chip_width, track.preamble_chip_count
    first_chip = template_offset // width
    track.measurement_variance = _LOOP_DEVIATIONS[loop, 0] ** 2
    track.process_variance = _LOOP_DEVIATIONS[loop, 1] ** 2
    track.centre = search.position + search.half_period * (get_chip_offset(m) + width / 2)
    track.half_period, track.gain = search.half_period, search.gain
    _initialize_covariance(track, preamble_chip_count - first_chip, -1.0)
    chip_limit = MAX_CHIPS
    if length:
        chip_limit = min(preamble_chip_count + count_data_chips(length, m), MAX_CHIPS)
    stop_chip = track_clock(sums, track, first_chip, chip_limit, length == 0)
    result.status, result.length = DemodulationStatus.NONE, 0
    if stop_chip < preamble_chip_count:
        return -np.inf
    for chip in range(first_chip):
        track.precisions[chip] = track.centres[chip] = track.half_periods[chip] = 0.0
    reversal_chip = track.last_chip if loop else preamble_chip_count - 1
    if reversal_chip != stop_chip - 1:
        track.centre = track.centres[reversal_chip]
        track.half_period, track.gain = track.half_periods[reversal_chip], search.gain
        if loop == 0:
            _initialize_covariance(track, preamble_chip_count - first_chip, 1.0)
    track_clock(sums, track, reversal_chip, -1, False)
    if loop:
        # Miller's preamble correlates almost as well one half period off, but its data do not.
        best_shift, max_amplitude = 0, 0.0
        for trial in range(3 if m > 1 else 0):
            amplitude = remeasure_chips(sums, track, stop_chip, -1 if trial == 0 else 1)
            if amplitude > max_amplitude:
                best_shift, max_amplitude = trial - 2, amplitude
        remeasure_chips(sums, track, stop_chip, best_shift)
    energy = _measure_fit_quality(m, first_chip, result)
    _decode_chips(m, length, stop_chip, result)
    result.gain = scale_complex(track.gain_sum, 2 / (track.last_chip + 1 - first_chip - (m == 1)))
    if not (
        result.significance >= _MIN_SIGNIFICANCE
        and result.preamble_correlation >= _MIN_PREAMBLE_CORRELATION
    ):
        result.status = DemodulationStatus.NONE
    return energy


@step
def _has_valid_crc(bits: PackedBits, length: int) -> bool:
    return length > 20 and is_crc_valid(bits, length, 16)


@step
def _initialize_covariance(track: Record, chip_count: int, side: float) -> None:
    """Set the covariance to the search grid's, at the template's start (`side` −1) or end (1)."""
    rate_variance = (0.25 / chip_count) ** 2
    track.covariance[0] = 0.08**2 + rate_variance * chip_count**2 / 4
    track.covariance[1] = side * rate_variance * chip_count / 2
    track.covariance[2] = rate_variance


@step
def _measure_fit_quality(m: int, first_chip: int, result: Record) -> float:
    """Set the correlation, SNR and significance of `result`. Return the energy of the fit."""
    track = result.track
    chip_count, amplitude_sum, total_energy, dc_energy = 0, 0.0, 0.0, 0.0
    for chip in range(first_chip, track.last_chip + 1):
        soft_value, is_data = track.soft_values[chip], chip >= track.preamble_chip_count
        if is_data or track.preamble_signs[chip]:
            chip_count += 1
            amplitude_sum += abs(soft_value) if is_data else soft_value * track.preamble_signs[chip]
            total_energy += soft_value**2
            dc_energy += track.dc_residuals[chip] ** 2
        if chip == track.preamble_chip_count - 1:
            result.preamble_correlation = amplitude_sum / math.sqrt(chip_count * total_energy)
    fit_energy = max(amplitude_sum, 0.0) ** 2 / chip_count
    snr = fit_energy / max((total_energy - fit_energy + dc_energy) / 2, 1e-6 * fit_energy)
    result.snr_db = 10 * math.log10(snr / 2 if m == 1 else snr)
    data_chip_count = track.last_chip + 1 - track.preamble_chip_count
    result.significance = (chip_count - 2) * math.log1p(snr / 2) - data_chip_count * math.log(2)
    return fit_energy


@step
def _decode_chips(m: int, length: int, stop_chip: int, result: Record) -> None:
    """Detect the bits in the chips before `stop_chip`, and their number if `length` is 0."""
    track, traceback, bits = result.track, result.traceback, result.bits
    soft_values = track.soft_values[track.preamble_chip_count : stop_chip]
    max_length = len(soft_values) if m == 1 else max(len(soft_values) // 2 - 1, 0)
    max_length = min(max_length, MAX_FRAME_BITS)
    if length:
        is_complete = max_length >= length
        length = min(length, max_length)
        detect_bits(soft_values, m, length, traceback, bits)
    else:
        # An FM0 reply ends on a falling edge, so a low dummy bit looks like the idle state, and a
        # preceding 1 like the dummy bit. Only a CRC or a known length resolves the ambiguity.
        chip_count = track.last_chip + 1 - track.preamble_chip_count
        estimate = min(max(chip_count - 1 if m == 1 else (chip_count + 1) // 2 - 1, 0), max_length)
        length, is_complete = estimate, track.last_chip < stop_chip - 1
        if m == 1:
            detect_bits(soft_values, m, max_length, traceback, bits)
            length += estimate < max_length and not get_bits(bits, estimate, 1)
        for trial in range(5):  # the estimate + 0, 1, −1, 2, −2
            candidate = estimate + (trial + 1) // 2 * (1 if trial & 1 else -1)
            if 0 < candidate <= max_length:
                detect_bits(soft_values, m, candidate, traceback, bits)
                is_slot_reply = trial < 3 and (candidate == 1 or candidate == 16)
                if is_slot_reply or _has_valid_crc(bits, candidate):
                    length, is_complete = candidate, True
                    break
        detect_bits(soft_values, m, length, traceback, bits)
    result.status = DemodulationStatus.COMPLETE if is_complete else DemodulationStatus.TRUNCATED
    result.length = length
    centres, half_periods, width = track.centres, track.half_periods, track.chip_width
    last_chip = min(track.preamble_chip_count + count_data_chips(length, m), stop_chip) - 1
    result.start = centres[0] - half_periods[0] * (get_chip_offset(m) + width / 2)
    result.end = centres[last_chip] + half_periods[last_chip] * (2 if m == 1 else width / 2)
    result.half_period = (centres[last_chip] - centres[0]) / (last_chip * width)
