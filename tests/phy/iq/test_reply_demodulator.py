from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from slots import generate_random_bits, synthesize_slot_samples

from gen2emu.base.errors import InputError
from gen2emu.phy.bits import bits_to_hex, hex_to_bits
from gen2emu.phy.crc import crc_bits
from gen2emu.phy.iq.reply_demodulator import demodulate_reply
from gen2emu.phy.iq.timeline import Backscatter
from gen2emu.phy.link_profiles import LINKS
from gen2emu.phy.timing import Link

MAX_TOLERANCE_LINK = Link(6.25, 18, 50)  # a BLF of 427 kHz, ±22%
LINKS_BY_CODING = [
    replace(MAX_TOLERANCE_LINK, m=m, trext=trext) for m in (1, 2, 4, 8) for trext in (False, True)
]
EPC = hex_to_bits("3000E2004216CB60601500951ED6B91F")
parametrize_codings = pytest.mark.parametrize(
    "link", LINKS_BY_CODING, ids=lambda link: f"m{link.m}-{link.trext}"
)


@parametrize_codings
@pytest.mark.parametrize("samples_per_period", [4, 7.3, 200])
def test_demodulate_reply_drifting_clock_unknown_length_returns_bits_and_timing(
    link, samples_per_period
):
    rng, rate_hz = np.random.default_rng(1), samples_per_period * link.blf_hz
    for trial in range(8):
        bits = generate_random_bits(rng, [16, 17, 112, 497][trial % 4])
        bits += crc_bits(bits) * (len(bits) > 16)
        tag = replace(Backscatter.random(link, rng), drift=rng.choice([-0.025, 0.025]))
        samples = synthesize_slot_samples(link, rate_hz, [(bits, tag)], 0.003, trial)
        reply = demodulate_reply(samples, rate_hz, link)
        assert (reply.bits, reply.is_truncated) == (bits, False)
        start_us = link.t1_us + tag.delay_us
        end_us = start_us + link.reply_us(len(bits)) / (1 + tag.clock_error)
        assert (reply.start_us, reply.end_us) == pytest.approx((start_us, end_us), abs=0.6)
        assert reply.blf_hz == pytest.approx(link.blf_hz * (1 + tag.clock_error), rel=0.005)
        assert abs(np.angle(reply.gain / tag.gain)) < 0.05


@parametrize_codings
def test_demodulate_reply_filtered_envelope_with_dc_drift_returns_bits(link):
    rng, rate_hz = np.random.default_rng(2), 10 * link.blf_hz
    for trial in range(8):
        tag = replace(Backscatter.random(link, rng), gain=(-1) ** trial * (0.6 - 0.8j))
        envelope = np.abs(synthesize_slot_samples(link, rate_hz, [(EPC, tag)], 0.01, trial))
        envelope += 3 * np.sin(np.arange(len(envelope)) / 200 + trial)
        assert demodulate_reply(gaussian_filter1d(envelope, 1.5), rate_hz, link).bits == EPC


@pytest.mark.parametrize(("m", "eb_n0_db"), [(1, 8.33), (2, 10.3), (4, 10.3), (8, 10.3)])
def test_demodulate_reply_low_snr_keeps_bit_error_rate_under_limit(m, eb_n0_db):
    link = replace(MAX_TOLERANCE_LINK, m=m, trext=True)
    rng, rate_hz, error_count = np.random.default_rng(3), 16 * link.blf_hz, 0
    noise_power = 0.25 * 16 * m / 10 ** (eb_n0_db / 10)
    for trial in range(150):
        bits = generate_random_bits(rng, 128)
        samples = synthesize_slot_samples(
            link, rate_hz, [(bits, Backscatter.random(link, rng))], noise_power, trial
        )
        reply = demodulate_reply(samples, rate_hz, link, length=128)
        error_count += sum(
            expected != actual for expected, actual in zip(bits, reply.bits, strict=True)
        )
    assert 0 < error_count <= 1e-3 * 128 * 150


@parametrize_codings
def test_demodulate_reply_noise_or_constant_input_returns_none(link):
    rng, rate_hz = np.random.default_rng(4), 4 * link.blf_hz
    for trial in range(60):
        assert demodulate_reply(rng.normal(size=1500), rate_hz, link, length=trial % 2 * 16) is None
    for samples in ([], [1], np.zeros(2000), np.ones(2000)):
        assert demodulate_reply(samples, rate_hz, link) is None


@pytest.mark.parametrize("m", [1, 4])
@pytest.mark.parametrize("length", [0, 128])
def test_demodulate_reply_samples_end_early_sets_is_truncated(m, length):
    link = replace(LINKS["fm0-256"], m=m)
    samples = synthesize_slot_samples(link, 4e6, [(EPC, Backscatter(1))], 0.001)
    reply = demodulate_reply(samples[: len(samples) // 2], 4e6, link, length=length)
    assert reply.is_truncated
    assert len(reply.bits) > 40
    assert EPC.startswith(reply.bits)


def test_demodulate_reply_invalid_arguments_raises_input_error():
    with pytest.raises(InputError, match="at least 1024000 Hz"):
        demodulate_reply(np.ones(100), 1e6, "fm0-256")
    with pytest.raises(InputError, match="finite"):
        demodulate_reply([1, np.nan], 2e6, "fm0-256")
    with pytest.raises(InputError, match="earliest start"):
        demodulate_reply(np.ones(100), 2e6, "fm0-256", start_us=(9, 1))


def test_demodulate_reply_real_captures_returns_known_bits(shared):
    def demodulate_hex(samples, rate_hz, link):
        return bits_to_hex(demodulate_reply(samples, rate_hz, link).bits)

    fm0_40_samples = np.fromfile(shared / "recordings/kargas_fm0_2Msps_from_eps.f32", "<f4")
    assert demodulate_hex(fm0_40_samples[2377:4960], 2e6, LINKS["fm0-40"]) == "6756"
    assert (
        demodulate_hex(fm0_40_samples[6526:], 2e6, LINKS["fm0-40"])
        == "3000300833B2DDD9014000000004793F"
    )
    miller_samples = np.fromfile(shared / "recordings/anplus_m4_8Msps.cf32", "<c8")
    link = Link(10, 25, 50, "8", m=4, trext=True)
    rn16s = [
        demodulate_hex(miller_samples[start : start + 8770], 8e6, link)
        for start in range(11487, 70000, 18240)
    ]
    assert rn16s == ["7985", "3719", "B485", "1D0E"]
    fm0_640_samples = np.loadtxt(shared / "recordings/delft_ack_epc_reqrn.txt")
    link = Link(7.1, 18, 100 / 3)
    assert (
        demodulate_hex(fm0_640_samples[2518:5080], 1e7, link) == "34000034B00710ADE30000000000F165"
    )
    assert demodulate_hex(fm0_640_samples[9456:], 1e7, link).startswith("FFFF")
