"""TRP, IIP and SFMTI against their analytic figures and the population."""

import math

import numpy as np
import pytest
from in_process_readers import connect_reader
from sites import make_group, make_site

from gen2emu.base.errors import InputError
from gen2emu.scenarios import from_dict, run
from gen2emu.scenarios.results.metrics import compute_metrics
from gen2emu.tags import Population

BASELINES = ["trp", "iip", "sfmti"]


def check_after_removal(protocol, tag_count, missing_count, **options):
    """Return the second inventory, the bits of its commands, and the sorted removed EPCs."""
    population = Population(tag_count, seed=1)
    reader = connect_reader(population, protocol=protocol, protocol_options=options)
    assert len(reader.identify().report["added_epcs"]) == tag_count
    indices = np.random.default_rng(1).choice(population.indices, missing_count, replace=False)
    epcs = sorted(population.inspect(index).epc for index in indices)
    population.remove(indices)
    start_bit_count = reader.bit_counts[0]
    inventory = reader.identify()
    return inventory, reader.bit_counts[0] - start_bit_count, epcs


@pytest.mark.parametrize("protocol", ["iip", "sfmti"])
@pytest.mark.parametrize(("tag_count", "missing_count"), [(0, 0), (1, 1), (50, 0), (9_000, 4_000)])
def test_identify_without_arrivals_names_exactly_the_missing(protocol, tag_count, missing_count):
    inventory, _, epcs = check_after_removal(protocol, tag_count, missing_count)
    assert inventory.report["missing_epcs"] == epcs


def test_sfmti_uses_one_slot_and_analytic_filter_length_per_tag():
    inventory, bit_count, _ = check_after_removal("sfmti", 10_000, 100)
    assert inventory.slots[:3] == (100, 9_900, 0)
    tags_per_slot = math.exp(-1.68) * (1.68 + 1.68**2 / 2 + 1.68**3 / 9)
    header_bit_count = 20 * 80  # about 20 commands
    query_rep_bit_count = 4 * 10_000
    filter_bit_count = bit_count - query_rep_bit_count - header_bit_count
    assert filter_bit_count / 10_000 == pytest.approx(2 / tags_per_slot, rel=0.03)


def test_iip_uses_analytic_slot_count_per_tag():
    inventory, _, _ = check_after_removal("iip", 10_000, 0)
    tags_per_slot = 1.516 / 2 * (math.exp(-1.516) + math.exp(-1.516 / 2))
    assert inventory.slots.total / 10_000 == pytest.approx(1 / tags_per_slot, rel=0.02)


def test_trp_names_missing_tags_with_probability_of_empty_slot():
    inventory, _, epcs = check_after_removal("trp", 10_000, 2_000)
    frame_size, named_epcs = inventory.slots.total, inventory.report["missing_epcs"]
    assert 1 - (1 - math.exp(-10_000 / frame_size)) ** 11 == pytest.approx(0.95, abs=1e-3)
    assert set(named_epcs) < set(epcs)
    assert len(named_epcs) / 2_000 == pytest.approx(math.exp(-8_000 / frame_size), abs=0.04)


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"confidence": 1}, {"confidence": 0}])
def test_trp_with_invalid_option_raises_error_naming_it(options):
    with pytest.raises(InputError, match=next(iter(options))):
        connect_reader(Population(1), protocol="trp", protocol_options=options)


@pytest.mark.parametrize("protocol", BASELINES)
def test_run_with_arrivals_scores_false_negatives(protocol):
    population = {"tags": 1_000, "arrivals_per_round": 300, "departures_per_round": 100}
    document = {"rounds": 2, "population": population, "reader": {"protocol": protocol}}
    result = run(from_dict(document))
    truth, score = result.rounds[1]["truth"], result.rounds[1]["list_score"]
    named_count = len(result.rounds[1]["protocol"]["missing_epcs"])
    assert score["false_negatives"] == truth["departed"] - named_count > 0
    assert (score["false_positives"], score["unlisted"]) == (0, truth["new"])
    false_negative_rate = compute_metrics(result)["false_negative_rate"]
    assert false_negative_rate == pytest.approx(1 - named_count / truth["departed"])


@pytest.mark.parametrize("protocol", BASELINES)
def test_run_on_hopping_site_without_departures_names_no_tag(protocol):
    reader = {"protocol": protocol, "channels": [], "hop_s": 0.05}
    result = run(make_site(make_group(1, tags=300), reader=reader, duration_s=6, round_s=2))
    assert [round_["protocol"]["missing_epcs"] for round_ in result.rounds[1:]] == [[], []]
    assert result.rounds[-1]["inventory"]["single"] >= 100
    assert max(round_["longest_dwell_s"] for round_ in result.rounds) <= 0.05
