import numpy as np
import pytest
from in_process_readers import connect_reader

from gen2emu.estimators import posterior
from gen2emu.phy import LINKS
from gen2emu.reader.q_policy.adaptive import choose_adaptive_q, create_initial_estimate
from gen2emu.reader.q_policy.cost_model import compute_link_costs
from gen2emu.reader.state import KEEP_Q, MAC, SlotOutcome
from gen2emu.tags import Population


def measure_us_per_tag(
    tag_count, policy, link="nominal", read_count=20_000, expected=None, **options
):
    reader = connect_reader(Population(tag_count, seed=5), link, q_estimator=policy, **options)
    inventories = [reader.identify(expected=expected) for _ in range(read_count // tag_count)]
    assert all(inventory.identified == tag_count for inventory in inventories)
    return np.mean([inventory.slots.air_us for inventory in inventories]) / tag_count


def test_compute_link_costs_nominal_link_matches_reference_values():
    expected_costs = (113, 216, 92.5, 333, 0.78, 255.7)
    assert compute_link_costs(LINKS["nominal"], 0) == pytest.approx(expected_costs, 0.01)


@pytest.mark.parametrize("link", ["nominal", "speedway-0", "fm0-40"])
def test_adaptive_air_time_is_within_half_percent_of_oracle(link):
    oracle_us = measure_us_per_tag(1000, "oracle", link, read_count=200_000)
    adaptive_us = measure_us_per_tag(1000, "adaptive", link, read_count=200_000)
    assert oracle_us < adaptive_us < 1.005 * oracle_us
    assert measure_us_per_tag(1000, "ilcm", link) > 1.03 * oracle_us


def test_oracle_air_time_matches_independent_simulation():
    assert measure_us_per_tag(10_000, "oracle", read_count=100_000) == pytest.approx(1398, abs=3)


def test_adaptive_with_correct_expected_count_saves_air_time():
    baseline_us = measure_us_per_tag(100, "adaptive", read_count=50_000)
    assert measure_us_per_tag(100, "adaptive", read_count=50_000, expected=100) < baseline_us - 5


@pytest.mark.parametrize("expected_count", [0, 10, 300, 3000, 40_000])
def test_adaptive_with_wrong_expected_count_recovers(expected_count):
    assert measure_us_per_tag(1000, "adaptive", expected=expected_count) < 1430


def test_adaptive_with_compute_time_outperforms_nn():
    adaptive_us = measure_us_per_tag(1000, "adaptive", compute_us=1700)
    assert adaptive_us < 0.98 * measure_us_per_tag(1000, "nn", compute_us=1700)


def test_choose_adaptive_q_estimate_after_full_frame_matches_exact_posterior():
    rng = np.random.default_rng(6)
    outcomes = np.minimum(np.bincount(rng.integers(256, size=230), minlength=256), 2)
    state = np.zeros(1, MAC).view(np.recarray)[0]
    state.q = 8
    state.costs = compute_link_costs(LINKS["nominal"], 1e9)  # too costly to end the frame early
    state.backlog_estimate = create_initial_estimate(200, 256)
    for slot_index, outcome in enumerate(outcomes):
        state.remaining_slot_count = 255 - slot_index
        state.frame_slot_counts[outcome] += 1
        assert (choose_adaptive_q(state, outcome) == KEEP_Q) == (slot_index < 255)

    prior = np.exp(-((np.arange(1000) - 200) ** 2) / (2 * (200 + 30**2)))
    exact_posterior = posterior(*state.frame_slot_counts, prior)
    unread_counts = exact_posterior.tags - state.frame_slot_counts[SlotOutcome.SINGLE]
    expected_mean = exact_posterior.probability @ unread_counts
    expected_variance = exact_posterior.probability @ (unread_counts - expected_mean) ** 2
    assert state.backlog_estimate.remaining_mean == pytest.approx(expected_mean, abs=1)
    assert state.backlog_estimate.remaining_variance == pytest.approx(expected_variance, 0.2)


def test_adaptive_with_compute_time_gives_same_rounds_over_zeromq(cli):
    settings = [
        "rounds=2",
        "population.tags=300",
        "reader.q_estimator=adaptive",
        "reader.compute_us=40",
    ]
    arguments = ["run", "warehouse", "--json", *(f"--set={setting}" for setting in settings)]
    assert cli(*arguments).json["rounds"] == cli(*arguments, "--in-process").json["rounds"]
