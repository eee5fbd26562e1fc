"""ACOS as a churn estimator."""

import numpy as np
import pytest
from in_process_readers import connect_reader

from gen2emu.protocols import register_plugin
from gen2emu.protocols.acos import Acos
from gen2emu.reader import Monitor
from gen2emu.tags import Population


class SmallAcos(Acos):
    hash_count = 100


def observe_churn(departed_count, remaining_count, new_count):
    register_plugin("churn_estimator", "small-acos", SmallAcos)
    population = Population(departed_count + remaining_count)
    monitor = Monitor(connect_reader(population), ["small-acos"], frame=2, observed=1)
    monitor.observe()
    population.remove(population.indices[:departed_count])
    population.add(new_count)
    return monitor.observe()


@pytest.mark.parametrize("counts", [(0, 0, 0), (3, 0, 0), (20, 50, 30)])
def test_acos_with_fewer_tags_than_hashes_is_exact(counts):
    assert observe_churn(*counts).churn["small-acos"][:3] == counts


def test_acos_with_3000_tags_takes_about_18_slots_per_hash():
    observation = observe_churn(900, 1650, 450)
    assert observation.slots.total / 100 == pytest.approx(18, rel=0.15)
    low, high = observation.churn["small-acos"].interval["departed"]
    assert 400 < low < 900 < high < 1800


def test_acos_estimate_is_unbiased_and_intervals_cover():
    rng, estimates, coverage_flags = np.random.default_rng(1), [], []
    for hashes in rng.random((500, 3000)):
        sketches = [np.sort(part)[:100].tolist() for part in (hashes[:2550], hashes[900:])]
        estimate = Acos().estimate_churn(*((sketch, sketch[-1]) for sketch in sketches), 0.95)
        estimates.append(estimate[:3])
        coverage_flags.append(estimate.interval["new"][0] <= 450 <= estimate.interval["new"][1])
    assert np.mean(estimates, axis=0) == pytest.approx([900, 1650, 450], rel=0.03)
    assert np.mean(coverage_flags) == pytest.approx(0.95, abs=0.03)
