import numpy as np
import pytest
from in_process_readers import connect_reader, get_sorted_epcs

from gen2emu.base.errors import InputError
from gen2emu.reader import Filter, Operation
from gen2emu.reader.filters import build_tid_suffix_filter
from gen2emu.tags import Chip, Population


@pytest.mark.parametrize(
    "policy", ["ilcm", "q-algorithm", lambda empty, single, collided: single + 2.39 * collided]
)
@pytest.mark.parametrize("tag_count", [0, 1, 2, 17, 500])
def test_identify_reads_every_tag_once(policy, tag_count):
    population = Population(tag_count, seed=tag_count)
    inventory = connect_reader(population, q_estimator=policy).identify()
    assert sorted(inventory.epcs) == get_sorted_epcs(population)
    assert inventory.identified == inventory.slots.single == tag_count
    assert inventory.incomplete is None


@pytest.mark.parametrize(("policy", "expected_us_per_tag"), [("ilcm", 1478), ("q-algorithm", 1545)])
def test_identify_air_time_matches_independent_simulation(policy, expected_us_per_tag):
    reader = connect_reader(Population(1000), q_estimator=policy)
    air_us = np.mean([reader.identify().slots.air_us for _ in range(40)])
    assert air_us / 1000 == pytest.approx(expected_us_per_tag, rel=0.01)


@pytest.mark.parametrize("expected_count", [None, 10, 130_000])
def test_identify_large_population_is_partitioned_by_tid(expected_count):
    population = Population(np.zeros((130_000, 12), np.uint8))  # identical EPCs
    reader = connect_reader(population)
    inventory = reader.identify(expected=expected_count, on_reads=len)
    # One pair in 65,536 draws the same RN16. With identical EPCs, that pair is read as one tag.
    assert 129_990 < inventory.identified <= 130_000 and inventory.incomplete is None
    assert reader.listen(0).empty == 1
    assert inventory.slots.total < 3.6 * 130_000


def test_identify_underestimated_count_probes_only_first_partition(monkeypatch):
    suffix_lengths = []

    def record_suffix_length(suffix, bit_count, action):
        suffix_lengths.append(bit_count)
        return build_tid_suffix_filter(suffix, bit_count, action)

    monkeypatch.setattr("gen2emu.reader.inventory.build_tid_suffix_filter", record_suffix_length)
    inventory = connect_reader(Population(300_000)).identify(expected=60_000, on_reads=len)
    assert inventory.identified == 300_000 and suffix_lengths.count(1) == 1


def test_identify_partitioning_preserves_filters():
    population = Population(120_000)
    population.add(["AAAA"] * 5_000)
    reader = connect_reader(population)
    inventory = reader.identify(filters=[Filter("30")], target="dual", on_reads=len)
    assert inventory.slots.single == 240_000
    assert reader.identify(filters=[Filter("AA")], sel="not-sl", on_reads=len).identified == 120_000


def test_identify_longer_than_s1_persistence_completes():
    reader = connect_reader(Population(5000, chip=Chip(s1_persistence_s=0.5)))
    inventory = reader.identify(session=1)
    assert len(set(inventory.epcs)) == inventory.identified == 5000
    assert inventory.incomplete is None


def test_identify_equal_rn16s_collide_in_epc_and_are_retried():
    population = Population(2)
    reader = connect_reader(population, initial_q=0)
    equal_rn16_rng_state = 159438  # the next two RN16s are equal
    population.arrays.rounds["random"] = equal_rn16_rng_state
    assert not reader.send("Query", q=0).collided
    population.arrays.rounds["random"] = equal_rn16_rng_state
    inventory = reader.identify(reset=False)
    assert len(set(inventory.epcs)) == 2 and inventory.slots.collided >= 1


@pytest.mark.parametrize("policy", ["ilcm", "q-algorithm"])
def test_identify_with_bit_errors_reads_every_tag(policy):
    population = Population(300, bit_error_rate=0.003)
    inventory = connect_reader(population, q_estimator=policy).identify()
    assert sorted(inventory.epcs) == get_sorted_epcs(population)


@pytest.mark.parametrize(
    ("create_reader", "options", "expected_reason"),
    [
        (lambda: connect_reader(Population(50), ack_delay_us=100), {}, "none could be read"),
        (lambda: connect_reader(Population(50, bit_error_rate=0.5)), {}, "none could be read"),
        (lambda: connect_reader(Population(500)), {"budget_s": 0.1}, "budget"),
        (lambda: connect_reader(Population(500)), {"max_reads": 3}, "limit of reads"),
    ],
)
def test_identify_stopped_early_reports_reason(create_reader, options, expected_reason):
    assert expected_reason in create_reader().identify(**options).incomplete


def test_identify_repeated_with_short_budget_reads_each_tag_once():
    population = Population(300)
    reader = connect_reader(population)
    epcs = [epc for _ in range(60) for epc in reader.identify(reset=False, budget_s=0.05).epcs]
    assert sorted(epcs) == get_sorted_epcs(population)


def test_identify_dual_target_without_reset_reads_every_tag():
    reader = connect_reader(Population(30))
    reader.identify(session=2, max_reads=10)
    inventory = reader.identify(session=2, reset=False, target="dual")
    assert (inventory.identified, len(inventory.reads)) == (30, 50)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"filters": [Filter("A", target="s2")]}, "set session = 2"),
        ({"filters": [Filter("A", "reserved")]}, "passwords"),
        ({"filters": [Filter("A", "reserved")], "sel": "sl"}, "passwords"),
        ({"filters": ["A"]}, r"\[Filter"),
        ({"access": Operation("read")}, r"\[Operation"),
        ({"session": 4}, "sessions 0 to 3"),
        ({"budget_s": 0}, "budget_s is 0"),
        ({"max_reads": 0}, "max_reads is 0"),
        ({"expected": float("nan")}, "expected is nan"),
        ({"expected": float("inf")}, "expected is inf"),
        ({"expected": -1}, "expected is -1"),
    ],
)
def test_identify_invalid_option_raises_input_error(options, expected_message):
    reader = connect_reader(Population(3), q_estimator="adaptive")
    with pytest.raises(InputError, match=expected_message):
        reader.identify(**options)
