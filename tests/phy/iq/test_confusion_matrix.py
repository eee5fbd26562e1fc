import numpy as np
import pytest

from gen2emu.estimators.churn import Observation, SlotPairs, estimate_churn
from gen2emu.phy.iq.confusion_matrix import SlotSimulator, measure_confusion
from gen2emu.phy.iq.settings import Channel
from gen2emu.phy.link_profiles import LINKS

LINK = LINKS["fm0-256"]
RATE_HZ = 16 * LINK.blf_hz


def test_measure_confusion_persistent_gains_gives_correlated_errors():
    simulator = SlotSimulator(LINK, Channel(RATE_HZ, snr_db=10, fading="rayleigh"))
    table = measure_confusion(simulator, trial_scale=0.03).mean(axis=0)
    assert table.sum(axis=(3, 4)) == pytest.approx(1, abs=1e-4)
    assert table[1, 0, 0, 1, 0] > 0.8
    single_miss_probability, double_miss_probability = table[0, 1, 0, 0].sum(), table[0, 1, 0, 0, 0]
    assert double_miss_probability > 0.5 * single_miss_probability > 0
    assert (
        double_miss_probability > 5 * single_miss_probability**2
    )  # independent errors would give the square


def test_from_batches_noisy_calibration_keeps_interval_coverage():
    """The receiver misses 10% of tags, and each calibration estimates that rate with error."""
    rng, tag_count, slot_count = np.random.default_rng(5), 50_000, 500_000
    ideal_table = np.zeros((3,) * 5)
    for departed, remaining, new in np.ndindex(3, 3, 3):
        ideal_table[
            departed, remaining, new, min(departed + remaining, 2), min(remaining + new, 2)
        ] = 1
    coverage = []
    for _ in range(100):
        batches = np.array([ideal_table] * 10)
        batches[:, 0, 1, 0, 0, 0] = miss_rates = rng.binomial(200, 0.1, 10) / 200
        batches[:, 0, 1, 0, 1, 1] = 1 - miss_rates
        slot_occupancy = np.bincount(rng.integers(slot_count, size=tag_count), minlength=slot_count)
        empty, single, collided = np.bincount(slot_occupancy.clip(max=2))
        missed_count = rng.binomial(single, 0.1)
        pairs = SlotPairs(
            np.diag([empty + missed_count, single - missed_count, collided]), slot_count
        )
        models = (Observation.from_batches(batches), Observation.from_confusion(batches.sum(0)))
        intervals = [estimate_churn(pairs, model).interval["remaining"] for model in models]
        coverage.append([low <= tag_count <= high for low, high in intervals])
    coverage_with_error, coverage_without_error = np.mean(coverage, axis=0)
    assert coverage_without_error < 0.6
    assert 0.9 <= coverage_with_error < 1
