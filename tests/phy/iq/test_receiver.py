from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, strategies as st
from slots import generate_random_bits, synthesize_slot_samples

from gen2emu.base.errors import InputError
from gen2emu.phy.frame_records import MAX_FRAME_BITS
from gen2emu.phy.iq.receiver import Effort, Receiver, SlotResult
from gen2emu.phy.iq.timeline import Backscatter, Timeline
from gen2emu.phy.link_profiles import LINKS

LINK = LINKS["fm0-256"]
RATE_HZ = 16 * LINK.blf_hz


def create_receiver(noise_power, offset_hz=0.0):
    carrier = Timeline(LINK, lead_us=2000).received(RATE_HZ, 10 - 20j, noise_power, offset_hz)
    return Receiver(carrier, RATE_HZ)


def run_trials(tag_count, trial_count, effort, noise_power=0.01, link=LINK):
    """Yield each trial's transmitted RN16s and the receiver's result."""
    rng, receiver = np.random.default_rng(tag_count), create_receiver(noise_power)
    for trial in range(trial_count):
        replies = [
            (generate_random_bits(rng, 16), Backscatter.random(link, rng, 6))
            for _ in range(tag_count)
        ]
        samples = synthesize_slot_samples(link, RATE_HZ, replies, noise_power, trial)
        yield [bits for bits, _ in replies], receiver.hear(samples, link, effort=effort)


@pytest.mark.parametrize("offset_hz", [0, 12.5, -19_000])
def test_receiver_calibration_estimates_noise_and_frequency_offset(offset_hz):
    receiver = create_receiver(0.01, offset_hz)
    assert receiver.noise_power == pytest.approx(0.01, rel=0.05)
    assert receiver.offset_hz == pytest.approx(offset_hz, abs=0.1)


@pytest.mark.parametrize("noise_power", [0, 0.01])
def test_hear_single_reply_reports_rssi_and_phase_relative_to_leakage(noise_power):
    gain = (10 - 20j) / abs(10 - 20j) * 2 * np.exp(4j)
    samples = synthesize_slot_samples(
        LINK, RATE_HZ, [("01" * 8, Backscatter(gain))], noise_power, offset_hz=900
    )
    slot = create_receiver(noise_power, 900).hear(samples, LINK)
    assert (slot.tags, slot.bits) == (1, "01" * 8)
    assert slot.rssi_dbm == pytest.approx(6.02, abs=0.15)
    assert slot.phase_rad == pytest.approx(4, abs=0.02)


def test_hear_noise_only_reports_empty_slot():
    rng, receiver = np.random.default_rng(0), create_receiver(2.0)
    for _ in range(3000):
        assert receiver.hear(20 + rng.normal(size=1200).view(complex), LINK) == SlotResult(0)


@pytest.mark.parametrize("m", [1, 2, 8])
def test_hear_reply_near_sensitivity_returns_its_bits(m):
    link, noise_power = replace(LINK, m=m), 4 * m / 10  # an Eb/N0 of 10 dB
    rng, receiver, read_count = np.random.default_rng(m), create_receiver(noise_power), 0
    for trial in range(100):
        bits, tag = generate_random_bits(rng, 16), Backscatter.random(link, rng)
        if trial % 2:  # an exact clock, so every edge has the same phase on the receiver's grid
            tag = replace(tag, clock_error=0)
        samples = synthesize_slot_samples(link, RATE_HZ, [(bits, tag)], noise_power, trial)
        read_count += receiver.hear(samples, link).bits == bits
    assert read_count >= 95


@pytest.mark.parametrize("m", [1, 4])
def test_hear_detect_effort_distinguishes_single_from_collided(m):
    link = replace(LINK, m=m)
    for rn16s, slot in run_trials(1, 200, Effort.DETECT, link=link):
        assert (slot.tags, slot.bits) == (1, rn16s[0])
    for tag_count in (2, 3, 30):
        assert {slot for _, slot in run_trials(tag_count, 40, Effort.DETECT, link=link)} == {
            SlotResult(2)
        }


@pytest.mark.parametrize(
    ("tag_count", "link", "min_success_rate"),
    [
        (2, LINK, 0.95),
        (2, replace(LINK, trext=True), 0.95),
        (2, replace(LINK, m=2), 0.95),
        (3, LINK, 0.9),
        (4, LINK, 0.8),
    ],
)
def test_hear_resolve_effort_recovers_transmitted_rn16(tag_count, link, min_success_rate):
    trials = run_trials(tag_count, 200, Effort.RESOLVE, link=link)
    assert np.mean([slot.bits in rn16s for rn16s, slot in trials]) >= min_success_rate


def test_hear_resolve_effort_with_200_tags_usually_returns_no_bits():
    assert np.mean([slot.bits is None for _, slot in run_trials(200, 20, Effort.RESOLVE)]) > 0.7


@pytest.mark.parametrize("tag_count", [2, 3, 4, 6])
def test_hear_count_effort_returns_tag_count(tag_count):
    counts = [
        slot.tags for _, slot in run_trials(tag_count, 100, Effort.COUNT, noise_power=10**-2.5)
    ]
    assert counts.count(min(tag_count, 4)) >= 90


def test_receiver_short_carrier_raises_input_error():
    with pytest.raises(InputError, match="1024 samples"):
        Receiver(np.ones(100), RATE_HZ)


@given(
    st.sampled_from([link for link in LINKS.values() if not link.nominal]),
    st.floats(4, 12),
    st.sampled_from([0, 1, 16, 17, 128, MAX_FRAME_BITS]),
    st.sampled_from(Effort),
    st.lists(st.complex_numbers(max_magnitude=1e14), min_size=1, max_size=12),
    st.tuples(st.integers(1, 30), st.integers(0, 5000), st.sampled_from([0, 1e-30, 1, 1e20])),
)
@example(LINKS["e710-241"], 5.25, 0, Effort.DETECT, [46979713330055], (1, 281, 1e-30))
def test_hear_arbitrary_samples_returns_valid_result(
    link, samples_per_period, length, effort, levels, signal_parameters
):
    (repeat_count, sample_count, noise_power), rate_hz = (
        signal_parameters,
        samples_per_period * link.blf_hz,
    )
    receiver = Receiver(Timeline(link, lead_us=7000).received(rate_hz, 1, noise_power), rate_hz)
    slot = receiver.hear(
        np.resize(np.repeat(levels, repeat_count), sample_count), link, length, effort
    )
    assert 0 <= slot.tags <= 4
    if slot.bits is not None:
        assert len(slot.bits) <= (length or MAX_FRAME_BITS)
        assert np.isfinite([slot.rssi_dbm, slot.phase_rad]).all()
