import numpy as np
import pytest
from scipy import stats

from gen2emu.base.errors import InputError
from gen2emu.phy.commands import build_command
from gen2emu.phy.iq.timeline import Backscatter, Modulation, Timeline
from gen2emu.phy.link_profiles import LINKS

QUERY = "1000 0 00 0 00 00 0 0000 10000"


def find_crossings_us(envelope, level, rate_hz):
    indices = np.flatnonzero(np.diff(envelope > level))
    fractions = (level - envelope[indices]) / (envelope[indices + 1] - envelope[indices])
    return (indices + 0.5 + fractions) / rate_hz * 1e6


@pytest.mark.parametrize(("kind", "low_level"), [("dsb-ask", 0.1), ("pr-ask", 0.0)])
def test_synthesize_transmitted_query_has_standard_symbol_timing(kind, low_level):
    timeline = Timeline("fm0-40", Modulation(kind, pulse_tari=0.4, rise_tari=0.1))
    timeline.command(QUERY)
    carrier = timeline.synthesize_transmitted(4e6)
    envelope = np.abs(carrier)
    edges_us = find_crossings_us(envelope, (1 + low_level) / 2, 4e6)
    data_us = [50 if bit == "1" else 25 for bit in QUERY.replace(" ", "")]
    assert edges_us[0] == pytest.approx(200, abs=0.01)
    assert np.diff(edges_us[1::2]) == pytest.approx([25, 75, 200, *data_us], abs=0.01)
    assert np.diff(edges_us)[::2] == pytest.approx([12.5] + [10] * 25, abs=0.01)
    assert envelope.min() == pytest.approx(low_level, abs=1e-6)
    rise_start_us, rise_end_us = (
        find_crossings_us(envelope, low_level + (1 - low_level) * fraction, 4e6)[1]
        for fraction in (0.1, 0.9)
    )
    assert rise_end_us - rise_start_us == pytest.approx(2.5, abs=0.05)
    signs = np.sign(carrier.real[envelope > 0.5])
    assert np.count_nonzero(np.diff(signs)) == (26 if kind == "pr-ask" else 0)


def test_reply_custom_backscatter_sets_gain_delay_and_clock():
    timeline = Timeline("fm0-40")
    timeline.command("0000")
    start_us = timeline.reply("1", Backscatter(0.2j, delay_us=3.1, clock_error=0.04))
    assert start_us == pytest.approx(200 + 12.5 + 25 + 75 + 100 + 250 + 3.1)
    edges_us = find_crossings_us(timeline.received(2e6).imag, 0.1, 2e6)
    edge_half_periods = np.array([0, 2, 3, 4, 6, 7, 10, 12, 14, 16])
    assert edges_us == pytest.approx(start_us + edge_half_periods * 12.5 / 1.04, abs=0.05)


def test_received_with_offset_rotates_leakage_and_adds_white_gaussian_noise():
    samples = Timeline(LINKS["fm0-256"], lead_us=50_000).received(2e6, 2j, 0.5, 300, seed=3)
    noise = samples - 2j * np.exp(2j * np.pi * 300 / 2e6 * np.arange(len(samples)))
    assert stats.kstest(np.r_[noise.real, noise.imag] / 0.5, "norm").pvalue > 0.01
    assert abs(np.mean(noise[1:] * noise[:-1].conj())) < 0.006
    assert abs(np.mean(noise**2)) < 0.008


def test_timeline_nominal_link_raises_input_error():
    with pytest.raises(InputError, match="fm0-256"):
        Timeline("nominal")


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: Backscatter(clock_error=-1), "within ±0.5"),
        (lambda: Backscatter(gain=np.nan), "finite"),
        (lambda: Timeline("fm0-40").wait(-1), "0 µs or more"),
        (lambda: Timeline("fm0-40").received(2e6, noise=-1), "noise 0 or more"),
        (lambda: Timeline("fm0-40", lead_us=1e12).received(2e6), "200,000,000 samples"),
    ],
)
def test_timeline_invalid_values_raise_input_error(operation, message):
    with pytest.raises(InputError, match=message):
        operation()


@pytest.mark.parametrize(
    ("name", "fields", "trcal_us"),
    [("Query", {}, 200), ("Scan", {"frame": 8, "observed": 8, "seed": 1}, 200), ("NAK", {}, 0)],
)
def test_command_includes_trcal_only_if_it_opens_round(name, fields, trcal_us):
    bits, timeline = build_command(name, **fields), Timeline("fm0-40", lead_us=0)
    timeline.command(bits)
    symbols_us = 12.5 + 25 + 75 + trcal_us + 25 * bits.count("0") + 50 * bits.count("1")
    assert timeline.now_us == pytest.approx(symbols_us + timeline.link.silence_wait_us)
