from itertools import product

import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import Observation, estimate_churn_many
from gen2emu.estimators.churn.simulate import simulate_captured_pairs, simulate_pairs
from gen2emu.reader.churn.planning import plan_scan

# Tag counts, relative error, and the minimum air time in ms from an exhaustive search: for ECE,
# ACE, ACE with fingerprints, and a receiver that counts exactly up to 3 tags.
OPTIMAL_CASES = [
    ((450, 1950, 600), 0.10, (483, 335, 286, 192)),
    ((450, 1950, 600), 0.05, (1326, 660, 523, 351)),
    ((7500, 32500, 10000), 0.10, (846, 590, 504, 338)),
    ((500, 49000, 500), 0.10, (8192, 4997, 4968, 2379)),
    ((20000, 10000, 20000), 0.05, (2271, 2196, 1248, 1187)),
]


def simulate_success_rate(plan, tag_counts, method):
    """Return the fraction of trials within the plan's allowed error, for the worst count."""
    pairs = simulate_pairs(tag_counts, plan.frame, plan.observed, 2000, np.random.default_rng(6))
    errors = abs(
        estimate_churn_many(pairs.counts, plan.frame, method, capture="absent").counts - tag_counts
    )
    return (errors <= list(plan.allowed_error.values())).mean(axis=0).min()


@pytest.mark.parametrize(("tag_counts", "error", "min_air_ms"), OPTIMAL_CASES)
def test_plan_scan_matches_exhaustive_search(tag_counts, error, min_air_ms):
    variants = [{"method": "ece"}, {}, {"fingerprints": True}]
    air_ms = [plan_scan(*tag_counts, error, **options).air_us / 1e3 for options in variants]
    assert air_ms == pytest.approx(min_air_ms[:3], rel=0.04)


def test_plan_scan_with_counting_receiver_reduces_air_time():
    confusion = np.zeros((5,) * 5)
    for d, r, n in product(range(5), repeat=3):
        confusion[d, r, n, min(d + r, 4), min(r + n, 4)] = 1
    tag_counts, error, (_, ace_ms, _, exact_count_ms) = OPTIMAL_CASES[0]
    plan = plan_scan(*tag_counts, error, method=Observation.from_confusion(confusion))
    assert exact_count_ms < plan.air_us / 1e3 < ace_ms / 1.45


@pytest.mark.parametrize(
    ("tag_counts", "tolerance"),
    [((450, 1950, 600), 1), ((7500, 32500, 10000), 1), ((7, 90, 5), 0.1), ((1000, 0, 1000), 30)],
)
@pytest.mark.parametrize("method", ["ece", "ace"])
def test_plan_scan_meets_accuracy_in_simulation(tag_counts, tolerance, method):
    plan = plan_scan(*tag_counts, 0.1, tolerance=tolerance, method=method)
    assert simulate_success_rate(plan, tag_counts, method) > 0.935


@pytest.mark.parametrize("tag_counts", [(15071, 554, 1020), (0, 400, 12), (200, 300, 3000)])
def test_plan_scan_for_cce_with_sparse_scan_meets_accuracy(tag_counts):
    plan = plan_scan(*tag_counts, 0.5, tolerance=1000, method="cce")
    assert simulate_success_rate(plan, tag_counts, "cce") > 0.935


def test_plan_scan_for_cce_rejects_empty_scan():
    with pytest.raises(InputError, match="only collisions"):
        plan_scan(0, 0, 5000, tolerance=1000, method="cce")


def test_plan_scan_for_zero_departures_detects_count_of_tolerance():
    plan = plan_scan(0, 3000, 0, tolerance=10)
    pairs = simulate_pairs((10, 3000, 0), plan.frame, plan.observed, 1000, np.random.default_rng(7))
    assert (
        np.mean(estimate_churn_many(pairs.counts, plan.frame, capture="absent").counts[:, 0] > 0)
        > 0.93
    )


def test_plan_scan_air_time_uses_link_timing():
    plan = plan_scan(450, 1950, 600, link="fm0-256")
    assert plan.air_us / plan.observed == pytest.approx(0.33 * 186 + 0.67 * 280, rel=0.03)
    assert plan_scan(450, 1950, 600).identify_us == pytest.approx(2550 * 1395, rel=0.01)


def test_plan_scan_reports_when_identification_is_quicker():
    assert plan_scan(5, 90, 5, method="ece").identification_is_quicker
    assert not plan_scan(450, 1950, 600).identification_is_quicker


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error": 10}, "For 10%, give 0.1"),
        ({"error": float("nan")}, "between 0 and 1"),
        ({"confidence": 95}, "give 0.95"),
        ({"tolerance": 0}, "more than 0"),
        ({"link": "nominl"}, "Did you mean nominal"),
        ({"method": "cce", "error": 0.01}, "no frame lets CCE"),
        ({"method": "ece", "fingerprints": True}, "only ACE"),
    ],
)
def test_plan_scan_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        plan_scan(450, 1950, 600, **options)


@pytest.mark.parametrize("fingerprints", [False, True])
def test_plan_scan_with_capture_rate_meets_error_under_capture(fingerprints):
    tag_counts, rng = (450, 1950, 600), np.random.default_rng(1)
    plan = plan_scan(*tag_counts, capture_rate=0.5, fingerprints=fingerprints)
    assert plan.observed < plan_scan(*tag_counts, method="ece").observed
    pairs = simulate_captured_pairs(
        tag_counts, plan.frame, plan.observed, 600, rng, 0.5, "log-normal", 0.7
    )
    swapped = pairs.swapped if fingerprints else None
    counts = estimate_churn_many(pairs.counts, plan.frame, swapped=swapped).counts
    assert np.mean(abs(counts / tag_counts - 1) <= 0.1, axis=0).min() > 0.92
