import numpy as np
import pytest
from recording_builder import RecordingBuilder

from gen2emu.phy.bits import unpack_bits
from gen2emu.phy.frame_records import COMMAND
from gen2emu.phy.iq.pie_demodulator import PIE_MEASUREMENT, PieStatus, find_command
from gen2emu.phy.link_profiles import LINKS


def find_all_commands(samples, rate_hz, min_carrier=0.0):
    """Return (command, measurement) pairs. Runs uncompiled, which is faster for short inputs."""
    envelope, sample_ns, index, results = np.abs(samples), 1e9 / rate_hz, 0, []
    while True:
        command = np.zeros(1, COMMAND).view(np.recarray)[0]
        measurement = np.zeros(1, PIE_MEASUREMENT).view(np.recarray)[0]
        index = find_command(
            envelope, index, sample_ns, sample_ns / 2, min_carrier, command, measurement
        )
        if measurement.status == PieStatus.NONE:
            return results
        results.append((command, measurement))


@pytest.mark.parametrize("is_pr_ask", [False, True])
@pytest.mark.parametrize(
    ("link_name", "rate_hz"), [("fm0-40", 4e5), ("speedway-0", 2e6), ("e710-223", 5e6)]
)
def test_find_command_noisy_signal_recovers_bits_and_timing(link_name, rate_hz, is_pr_ask):
    link = LINKS[link_name]
    builder = (
        RecordingBuilder(link, is_pr_ask)
        .add_command("Query", q=5)
        .add_command("QueryRep")
        .add_command("ACK", rn16=0x8000)
    )
    results = find_all_commands(
        builder.render_samples(rate_hz, noise=0.02, offset_hz=30e3), rate_hz
    )
    decoded_bits = [unpack_bits(command.bits, command.length) for command, _ in results]
    assert decoded_bits == [expected.bits for expected in builder.sent_frames]
    tolerance_ns = 0.4e9 / rate_hz + 150
    for (command, measurement), expected in zip(results, builder.sent_frames, strict=True):
        assert measurement.status == PieStatus.COMMAND
        assert command.start_ns == pytest.approx(expected.start_us * 1e3, abs=tolerance_ns)
        assert measurement.end_ns == pytest.approx(expected.end_us * 1e3, abs=tolerance_ns)
        assert command.delimiter_ns == pytest.approx(12_500, abs=tolerance_ns)
        assert command.tari_ns == pytest.approx(link.tari_us * 1e3, abs=tolerance_ns)
        assert command.rtcal_ns == pytest.approx(link.rtcal_us * 1e3, abs=tolerance_ns)
        trcal_ns = link.trcal_us * 1e3 * (expected.name == "Query")
        assert command.trcal_ns == pytest.approx(trcal_ns, abs=tolerance_ns)


def test_find_command_clean_signal_measures_pulse_shape():
    builder = RecordingBuilder(LINKS["e710-222"], pulse_tari=0.4, edge_tari=0.2, depth=0.7)
    builder.add_command("NAK")
    [(_, measurement)] = find_all_commands(builder.render_samples(4e6), 4e6)
    assert measurement.pulse_ns == pytest.approx(8_000, rel=0.01)
    assert (measurement.rise_ns, measurement.fall_ns) == pytest.approx((4_000, 4_000), rel=0.03)
    assert 1 - measurement.low_level / measurement.high_level == pytest.approx(0.7, abs=0.01)


def test_find_command_half_depth_pulses_decodes_and_sets_is_shallow():
    builder = RecordingBuilder(LINKS["speedway-0"], pulse_tari=0.32).add_command("Query", q=3)
    [(command, measurement)] = find_all_commands(builder.render_samples(4e6, smooth_us=1.3), 4e6)
    assert unpack_bits(command.bits, command.length) == builder.sent_frames[0].bits
    assert measurement.is_shallow


def test_find_command_samples_end_early_returns_truncated():
    samples = RecordingBuilder(LINKS["fm0-40"]).add_command("Query").render_samples(1e6)
    [(_, measurement)] = find_all_commands(samples[:800], 1e6)
    assert measurement.status == PieStatus.TRUNCATED


def test_find_command_noise_or_strong_backscatter_finds_no_command():
    noise = np.random.default_rng(1).standard_normal(10_000).view(complex)
    assert find_all_commands(noise, 2e6) == []
    assert find_all_commands(noise, 4e5, min_carrier=4 * np.abs(noise).std()) == []
    builder = RecordingBuilder(LINKS["fm0-40"]).add_tag_read(gain=-0.8)
    assert len(find_all_commands(builder.render_samples(1e6), 1e6)) == 2
