"""Synthesize recordings from the standard's figures, with no waveform code from the product."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gen2emu.base.errors import InputError
from gen2emu.phy.bits import hex_to_bits
from gen2emu.phy.commands import build_command
from gen2emu.phy.crc import crc_bits
from gen2emu.phy.timing import Link


class SentFrame(NamedTuple):
    name: str
    start_us: float
    end_us: float
    bits: str


def encode_reply_levels(bits, m, trext):
    """Return one level per half-period, from the pilot to the dummy bit."""
    if m == 1:
        levels = [1, 0] * 12 * trext + [1, 1, 0, 1, 0, 0, 1, 0, 0, 0, 1, 1]
        for bit in bits + "1":
            first_level = 1 - levels[-1]
            levels += [first_level, first_level if bit == "1" else 1 - first_level]
        return levels
    levels, phase, previous_bit = [1, 0] * m * (16 if trext else 4), 1, "1"
    for bit in "010111" + bits + "1":
        phase ^= bit == previous_bit == "0"
        levels += [phase, 1 - phase] * (m // 2)
        phase ^= bit == "1"
        levels += [phase, 1 - phase] * (m // 2)
        previous_bit = bit
    return levels


def append_crc(bits):
    return bits + crc_bits(bits)


def build_epc_reply(epc):
    return append_crc(f"{len(epc) // 4:05b}" + "0" * 11 + hex_to_bits(epc))


class RecordingBuilder:
    """Appends commands and replies in order of time. `sent_frames` is the ground truth."""

    def __init__(self, link, pr_ask=False, pulse_tari=0.45, edge_tari=0.15, depth=0.9, seed=0):
        self.link, self.pr_ask, self.depth = link, pr_ask, depth
        self.pulse_us, self.edge_us = pulse_tari * link.tari_us, edge_tari * link.tari_us
        self.rng = np.random.default_rng(seed)
        self.now_us = 200.0  # the start time of the next command
        self.sent_frames = []
        self._carrier_breakpoints = [(0.0, 1.0)]  # (time in µs, level)
        self._replies = []

    def _add_ramp(self, centre_us, level, edge_us):
        half_duration_us = edge_us / 0.8 / 2
        self._carrier_breakpoints += [
            (centre_us - half_duration_us, self._carrier_breakpoints[-1][1]),
            (centre_us + half_duration_us, level),
        ]

    def _add_pulse(self, end_us, width_us):
        high_level = self._carrier_breakpoints[-1][1]
        if self.pr_ask:
            self._add_ramp(end_us - width_us, 0, 0.8 * self.pulse_us)
            self._add_ramp(end_us, -high_level, 0.8 * self.pulse_us)
        else:
            self._add_ramp(end_us - width_us, 1 - self.depth, self.edge_us)
            self._add_ramp(end_us, high_level, self.edge_us)

    def add_command(self, name, delimiter_us=12.5, bits=None, **fields):
        link = self.link
        if name == "Query":
            fields = {"dr": link.dr_bit, "m": link.m_bits, "trext": int(link.trext)} | fields
        bits = bits or build_command(name, **fields)
        symbols_us = [link.tari_us, link.rtcal_us] + [link.trcal_us] * (name in ("Query", "Scan"))
        symbols_us += [link.rtcal_us - link.tari_us if bit == "1" else link.tari_us for bit in bits]
        end_us = self.now_us + delimiter_us
        self._add_pulse(end_us, delimiter_us)
        for symbol_us in symbols_us:
            end_us += symbol_us
            self._add_pulse(end_us, self.pulse_us)
        self.sent_frames.append(SentFrame(name, self.now_us, end_us, bits))
        self._command_end_us, self.now_us = end_us, end_us + link.silence_wait_us + 5
        return self

    def add_reply(
        self, name, bits, gain=0.05 + 0.03j, clock=1.0, t1_us=None, t2_us=None, pilot=None
    ):
        """Add a reply to the last command. `clock` is the ratio of actual to commanded BLF."""
        link = self.link
        levels = encode_reply_levels(bits, link.m, link.trext if pilot is None else pilot)
        start_us = self._command_end_us + (link.t1_us / clock if t1_us is None else t1_us)
        edges_us = start_us + np.arange(len(levels) + 1) * link.tpri_us / 2 / clock
        self._replies.append((edges_us, np.cumsum([0, *levels] * np.diff([0, *edges_us])), gain))
        self.sent_frames.append(SentFrame(name, start_us, edges_us[-1], bits))
        self.now_us = edges_us[-1] + (link.reply_wait_us + 2 if t2_us is None else t2_us)
        return self

    def add_tag_read(self, slot_command="Query", epc=None, **reply_options):
        """Add `slot_command`, an RN16, its ACK and an EPC reply."""
        rn16 = int(self.rng.integers(1 << 16))
        epc = epc or self.rng.bytes(12).hex().upper()
        self.add_command(slot_command).add_reply("RN16", f"{rn16:016b}", **reply_options)
        self.add_command("ACK", rn16=rn16)
        return self.add_reply("EPC", build_epc_reply(epc), **reply_options)

    def add_carrier_gap(self, off_us, settling_time_us=1600, edge_us=20):
        self._add_ramp(self.now_us + edge_us, 0, edge_us)
        self._add_ramp(self.now_us + edge_us + off_us, 1, edge_us)
        self.now_us += 2 * edge_us + off_us + settling_time_us
        return self

    def render_samples(self, rate_hz, noise=0.002, offset_hz=0.0, level_drift=0.0, smooth_us=0.0):
        """Return IQ samples, each the mean over its period. `noise` is the RMS per sample."""
        period_us = 1e6 / rate_hz
        times_us = (np.arange(int((self.now_us + 100) / period_us)) + 0.5) * period_us
        oversampling = int(np.ceil(period_us / 0.25))
        breakpoints = np.array(sorted(self._carrier_breakpoints)).T
        shifts_us = ((np.arange(oversampling) + 0.5) / oversampling - 0.5) * period_us
        carrier_sum = sum(np.interp(times_us + shift_us, *breakpoints) for shift_us in shifts_us)
        channel_gain = 1 + level_drift * (np.sin(times_us / 700) + 1j * np.cos(times_us / 1100))
        for edges_us, cumulative_on_us, gain in self._replies:
            start, stop = np.searchsorted(times_us, edges_us[[0, -1]] + [-period_us, period_us])
            bounds_us = np.arange(start, stop + 1) * period_us
            on_times_us = np.diff(np.interp(bounds_us, edges_us, cumulative_on_us))
            channel_gain[start:stop] += gain * on_times_us / period_us
        signal = carrier_sum / oversampling * channel_gain
        if smooth_us:
            from scipy.ndimage import gaussian_filter1d

            signal = gaussian_filter1d(signal, smooth_us / period_us)
        signal *= np.exp(1j * (0.7 + 2e-6 * np.pi * offset_hz * times_us))
        signal += noise / 2**0.5 * self.rng.standard_normal(2 * len(times_us)).view(complex)
        return signal.astype(np.complex64)


def draw_random_link(rng):
    """Return a random link that Gen2 allows."""
    while True:
        tari_us = rng.uniform(6.25, 25)
        rtcal_us = tari_us * rng.uniform(2.5, 3)
        coding = str(rng.choice(["8", "64/3"])), int(rng.choice([1, 2, 4, 8])), rng.random() < 0.5
        with suppress(InputError):
            return Link(tari_us, rtcal_us, rtcal_us * rng.uniform(1.1, 3), *coding)


def generate_random_session(seed, step_db=(15, 35), query=None):
    """Return (samples, rate in hertz, builder) for a random link, rate and impairments.

    `step_db` is the range of the tag's squared modulation step over the noise in one half-period.
    `query` sets whether the session includes a Query; None makes that random.
    """
    rng = np.random.default_rng(seed)
    link = draw_random_link(rng)
    rate_hz = min_rate_hz = max(4e5, 4 * link.blf_hz, 4e6 / link.tari_us)
    if rng.random() >= 0.25:
        rate_hz = min_rate_hz * (25e6 / min_rate_hz) ** rng.random()
    pulse_tari = rng.uniform(max(0.3, 2 / link.tari_us), 0.52)
    builder = RecordingBuilder(
        link, rng.random() < 0.5, pulse_tari, rng.uniform(0.02, 0.22), rng.uniform(0.8, 1), seed
    )
    is_iq, amplitude = rng.random() < 0.7, 10 ** rng.uniform(-2, -0.6)

    def draw_tag_options():
        phasor = np.exp(2j * np.pi * rng.random()) if is_iq else rng.choice([-1, 1])
        clock = 1 + link.blf_tolerance * rng.uniform(-0.95, 0.95)
        return {"gain": amplitude * phasor, "clock": clock}

    has_query = rng.random() < 0.7 if query is None else query
    if has_query:
        builder.add_command("Select", target=4, bank=1, pointer=32, mask="1010")
        builder.add_command("Query", q=3)
    builder.add_tag_read("QueryRep", **draw_tag_options())
    builder.add_command("QueryRep").add_command("QueryAdjust")
    tag_options, handle_bits = draw_tag_options(), f"{0x1601:016b}"
    epc = rng.bytes(2 * int(rng.integers(1, 12))).hex().upper()
    builder.add_tag_read("QueryRep", epc, **tag_options)
    builder.add_command("Req_RN", rn16=1)
    builder.add_reply("Handle", append_crc(handle_bits), **tag_options)
    builder.add_command("Read", bank=2, pointer=0, words=2, handle=0x1601)
    data_bits = hex_to_bits(rng.bytes(4).hex())
    builder.add_reply("Data", append_crc("0" + data_bits + handle_bits), **tag_options)
    builder.add_command("Write", bank=3, pointer=0, data=7, handle=0x1601)
    success_bits, delay_us = append_crc("0" + handle_bits), rng.uniform(400, 4000)
    builder.add_reply("Success", success_bits, t1_us=delay_us, pilot=True, **tag_options)
    builder.add_carrier_gap(1200)
    builder.add_tag_read("Query" if has_query else "QueryRep", **draw_tag_options())
    builder.add_command("NAK")
    half_period_samples = rate_hz / link.blf_hz / 2
    samples = builder.render_samples(
        rate_hz,
        noise=min(amplitude * half_period_samples**0.5 / 10 ** (rng.uniform(*step_db) / 20), 0.04),
        offset_hz=rng.choice([0, 300, 0.05 * rate_hz]) * rng.uniform(-1, 1),
        level_drift=rng.choice([0, 0.1]),
        smooth_us=rng.choice([0, min(0.1 * link.tpri_us, 0.08 * link.tari_us)]),
    )
    return (samples if is_iq else np.abs(samples)) * 10 ** rng.uniform(-3, 3), rate_hz, builder
