"""The identification baselines. benchmarks/bench_protocols.py has tighter statistical checks."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq

from gen2emu.protocols.identification.edfsa import choose_edfsa_q
from gen2emu.protocols.identification.eom_lee import estimate_backlog
from gen2emu.reader import Filter, Operation, Reader
from gen2emu.scenarios import InProcess, TagProcess, from_dict, load, run
from gen2emu.tags import Population

PROTOCOLS = ["fixed-frame", "edfsa", "eom-lee", "binary-tree", "query-tree"]


def create_reader(protocol, epcs, **options):
    population = Population(seed=1)
    population.add(epcs)
    return Reader(InProcess(population), protocol=protocol, protocol_options=options)


def draw_epcs(count):
    return [np.random.default_rng(index).bytes(12).hex().upper() for index in range(count)]


@pytest.mark.parametrize("tag_count", [0, 1, 2, 300])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_identify_reads_each_tag_once_and_leaves_it_inventoried(protocol, tag_count):
    epcs = draw_epcs(tag_count)
    reader = create_reader(protocol, epcs)
    for _ in range(2):
        inventory = reader.identify(session=2)
        assert sorted(inventory.epcs) == sorted(epcs)
        assert not inventory.incomplete
    assert reader.identify(session=2, reset=False).identified == 0


@pytest.mark.parametrize(
    ("protocol", "slots_per_tag"),
    [("binary-tree", 2 / math.log(2)), ("query-tree", 2 / math.log(2)), ("eom-lee", math.e)],
)
def test_identify_takes_the_analytic_slots_per_tag(protocol, slots_per_tag):
    inventory = create_reader(protocol, draw_epcs(3000)).identify(expected=3000)
    assert inventory.slots.total / 3000 == pytest.approx(slots_per_tag, rel=0.04)


def test_edfsa_keeps_frames_small_and_efficiency_near_the_optimum():
    slots = create_reader("edfsa", 3000).identify().slots
    assert 0.33 < slots.single / slots.total < 0.375
    assert [choose_edfsa_q(count) for count in (177, 178, 354, 355, 709)] == [7, 8, 8, 9, 9]


def test_estimate_backlog_solves_the_expected_collision_equation():
    def compute_excess(tag_count):
        load = tag_count / 128
        collision_probability = 1 - (1 + load) * math.exp(-load)
        return 40 + 60 * load * (1 - math.exp(-load)) / collision_probability - tag_count

    expected_backlog = brentq(compute_excess, 100, 1000) - 40
    assert estimate_backlog(128, 40, 60) == pytest.approx(expected_backlog, abs=0.1)


def test_query_tree_visits_exactly_the_nodes_of_the_trie():
    epcs = draw_epcs(200)

    def count_nodes(suffixes):
        if len(suffixes) < 2:
            return 1
        halves = ([bits[1:] for bits in suffixes if bits[0] == bit] for bit in "01")
        return 1 + sum(map(count_nodes, halves))

    node_count = count_nodes([f"{int(epc, 16):096b}" for epc in epcs])
    assert create_reader("query-tree", epcs).identify().slots.total == node_count + 1


def test_query_tree_reads_tags_with_equal_or_short_epcs():
    epcs = ["AB" * 12] * 3 + ["ABAB", "ABAB"]
    assert sorted(create_reader("query-tree", epcs).identify().epcs) == sorted(epcs)


def test_select_after_epc_write_does_not_use_a_stale_index():
    reader = create_reader("aloha", ["0000" * 6, "4000" * 6, "8000" * 6])
    for mask in ("", "0", "00"):  # the descent builds the index
        reader.send("Select", target=4, bank=1, pointer=32, mask=mask)
    write = Operation("write", "epc", pointer=2, data="F000")
    assert reader.identify(sel="sl", reset=False, access=[write]).identified == 1
    inventory = reader.identify(filters=[Filter("F")], session=1, reset=False)
    assert inventory.epcs == ["F000" + "0000" * 5]


def test_fixed_frame_that_is_far_too_small_stalls():
    assert "none could be read" in create_reader("fixed-frame", 500, q=2).identify().incomplete


def test_run_over_zeromq_with_bit_errors_matches_in_process():
    document = {"rounds": 1, "population": {"tags": 60}, "faults": {"bit_error_rate": 0.002}}
    for protocol in ("eom-lee", "binary-tree"):  # the other three send only standard commands
        scenario = from_dict(document | {"reader": {"protocol": protocol}})
        result = run(scenario)
        assert result.summary["read_rate"] == 1
        with TagProcess() as process:
            assert run(scenario, tags=process).rounds == result.rounds


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_run_on_site_reads_the_tags_within_the_dwells(protocol):
    settings = {"reader.protocol": protocol, "duration_s": 4, "reader.hop_s": 0.1}
    if protocol == "query-tree":  # its long Selects take 15 ms per tag on the scenario's link
        settings |= {"reader.link": "e710-223", "duration_s": 12}
    result = run(load("two-readers", settings | {"expect": [{"clean_audit": True}]}))
    assert result.passed
    assert result.summary["read_rate"] > 0.95
    assert max(report["longest_dwell_s"] for report in result.rounds) <= 0.1
