"""The antenna scheduler and continuous inventory, with plain settings and no scenario."""

from dataclasses import replace
from itertools import groupby

import pytest

from gen2emu.phy.channel_plans import CHANNEL_PLANS
from gen2emu.reader import Reader, Search
from gen2emu.reader.antenna_scheduler import AntennaScheduler, AntennaSettings, order_channels
from gen2emu.reader.continuous_inventory import ContinuousInventory
from gen2emu.reader.results import decode_tag_reads
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population

FCC, ETSI = CHANNEL_PLANS["fcc"], CHANNEL_PLANS["etsi"]
NS_PER_S = 10**9


@pytest.fixture
def reader():
    return Reader(InProcess(Population(20)))


def test_order_channels_depends_on_reader_name_and_index():
    west, east = (order_channels(FCC, 1, name, 0).channels_khz for name in ("west", "east"))
    assert west != east and sorted(west) == sorted(east) == list(FCC.channels_khz)
    assert order_channels(ETSI, 1, "east", 1).channels_khz[0] == ETSI.channels_khz[1]


def test_read_until_switches_antenna_after_dwell_and_hops(reader):
    search, hops, reads = Search(target="dual"), [], []
    antennas = [AntennaSettings(antenna_id, 30, search, dwell_s=0.1) for antenna_id in (1, 2)]
    scheduler = AntennaScheduler(reader, FCC, antennas, on_hop=hops.append)
    inventory = ContinuousInventory(
        reader, scheduler, on_reads=lambda records: reads.extend(decode_tag_reads(records))
    )
    inventory.read_until(NS_PER_S * 55 // 100)
    assert [key for key, _ in groupby(read.antenna for read in reads)] == [1, 2] * 3
    assert hops == [0, 1, 2] and scheduler.pop_max_dwell_s() == pytest.approx(0.2, abs=0.005)


def test_read_until_polls_once_all_tags_are_read(reader):
    antennas = [AntennaSettings(1, 30, Search(session=2, reset=False), dwell_s=0.2)]
    inventory = ContinuousInventory(reader, AntennaScheduler(reader, FCC, antennas), poll_s=0.01)
    first_result = inventory.read_until(NS_PER_S)
    second_result = inventory.read_until(2 * NS_PER_S)
    assert (first_result.inventory.identified, first_result.read_count) == (20, 20)
    assert second_result.read_count == 0 and second_result.poll_count == pytest.approx(100, abs=5)


@pytest.mark.parametrize("switching", ["timed", "per-inventory"])
def test_scheduler_on_one_etsi_channel_pauses_after_max_dwell(reader, switching):
    plan, reads = replace(ETSI, channels_khz=ETSI.channels_khz[:1]), []
    antennas = [AntennaSettings(1, 30, Search(target="dual"))]
    scheduler = AntennaScheduler(reader, plan, antennas, hop_s=0.3, switching=switching)
    inventory = ContinuousInventory(
        reader, scheduler, on_reads=lambda records: reads.extend(decode_tag_reads(records))
    )
    end_ns = NS_PER_S // 2
    while reader.now_ns < end_ns:
        if switching == "timed":
            inventory.read_until(end_ns)
        else:
            inventory.run_step(end_ns)
    times_s = [read.time_us / 1e6 for read in reads]
    assert not [time_s for time_s in times_s if 0.305 < time_s < 0.4]
    assert min(times_s) < 0.3 and max(times_s) > 0.4
