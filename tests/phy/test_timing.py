import pytest

from gen2emu.base.errors import InputError
from gen2emu.phy.commands import build_command
from gen2emu.phy.link_profiles import LINKS
from gen2emu.phy.timing import Link

# Computed by an independent implementation: Tari, RTcal, TRcal, DR, M, TRext; BLF; the ranges
# of T1 and T2; Query, QueryRep, ACK, RN16 and EPC in µs; the Query's bits.
# fmt: off
VECTORS = [
    ((25, 75, 200, "8", 1, 0), 40000.0, (238.0, 262.0), (75.0, 500.0),
     (1012.5, 212.5, 787.5, 575.0, 3375.0), "1000000000000010011101"),
    ((25, 62.5, 250 / 3, "64/3", 4, 1), 256000.0, (54.25, 70.75), (11.7188, 78.125),
     (820.8333, 200.0, 662.5, 609.375, 2359.375), "1000110100000010001010"),
    ((25, 75, 256 / 3, "64/3", 4, 0), 250000.0, (65.5, 84.5), (12.0, 80.0),
     (897.8333, 212.5, 787.5, 432.0, 2224.0), "1000110000000010001001"),
    ((12.5, 37.5, 200 / 3, "64/3", 4, 0), 320000.0, (31.75, 43.25), (9.375, 62.5),
     (479.1667, 112.5, 400.0, 337.5, 1737.5), "1000110000000010001001"),
    ((12.5, 31.25, 50, "8", 2, 1), 160000.0, (56.125, 68.875), (18.75, 125.0),
     (418.75, 106.25, 337.5, 487.5, 1887.5), "1000001100000010011000"),
    ((6.25, 15.625, 100 / 3, "64/3", 1, 0), 640000.0, (11.2812, 19.9688), (4.6875, 31.25),
     (220.8333, 59.375, 175.0, 35.9375, 210.9375), "1000100000000010000101"),
    ((6.25, 18.75, 25, "8", 1, 1), 320000.0, (26.125, 36.375), (9.375, 62.5),
     (243.75, 62.5, 206.25, 109.375, 459.375), "1000000100000010011110"),
    ((20, 60, 400 / 3, "64/3", 8, 1), 160000.0, None, (18.75, 125.0),
     (825.8333, 172.5, 632.5, 1950.0, 7550.0), "1000111100000010001100"),
    ((6.25, 18.75, 46.875, "8", 8, 0), 170666.667, (50.7344, 66.4531), (17.5781, 117.1875),
     (271.875, 62.5, 206.25, 1265.625, 6515.625), "1000011000000010010111"),
    ((12.5, 37.5, 75, "64/3", 2, 0), 284444.444, (31.0, 44.0), (10.5469, 70.3125),
     (487.5, 112.5, 400.0, 189.8438, 977.3437), "1000101000000010000011"),
]
# fmt: on


@pytest.mark.parametrize(
    ("settings", "blf_hz", "t1_range_us", "t2_range_us", "durations_us", "query"), VECTORS
)
def test_link_timing_matches_independent_vectors(
    settings, blf_hz, t1_range_us, t2_range_us, durations_us, query
):
    link = Link(*settings)
    assert build_command("Query", dr=link.dr_bit, m=link.m_bits, trext=link.trext, q=4) == query
    assert link.blf_hz == pytest.approx(blf_hz)
    assert t1_range_us is None or link.t1_range_us == pytest.approx(t1_range_us, abs=1e-3)
    assert link.t2_range_us == pytest.approx(t2_range_us, abs=1e-3)
    actual_us = (
        link.command_us(22, query.count("1"), preamble=True),
        link.command_us(4, 0),
        link.command_us(18, 9),
        link.reply_us(16),
        link.reply_us(128),
    )
    assert actual_us == pytest.approx(durations_us, abs=1e-3)


def test_slot_us_nominal_and_standard_links_match_documented_durations():
    assert [LINKS["nominal"].slot_us(bits) for bits in (0, 1, 16)] == [113, 156, 216]
    assert [round(LINKS["fm0-256"].slot_us(bits)) for bits in (0, 1, 16)] == [186, 221, 280]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((40, 100, 200), "tari_us is 40"),
        ((12.5, 40, 80), "rtcal_us is 40"),
        ((12.5, 35, 36), "trcal_us is 36"),
        ((6.25, 15.625, 20), "with DR 64/3"),
        ((float("nan"), 35, 80), "tari_us is nan"),
    ],
)
def test_link_value_out_of_range_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Link(*settings)
