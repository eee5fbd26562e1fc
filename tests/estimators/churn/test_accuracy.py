from itertools import product

import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import (
    CHURN_METHODS,
    Observation,
    SlotPairs,
    estimate_churn,
    estimate_churn_many,
)
from gen2emu.estimators.churn.bounds import cramer_rao, fisher_information
from gen2emu.estimators.churn.simulate import simulate_captured_pairs, simulate_pairs

TAG_COUNTS = (450, 1950, 600)


def compute_coverage(estimates, tag_counts):
    is_covered = (estimates.low <= tag_counts) & (estimates.high >= tag_counts)
    return is_covered[estimates.answered].mean(axis=0)


def build_receiver_model(level_count, state_count, classify_slot):
    """Model a receiver whose slot state is `classify_slot(tag_count)`."""
    confusion = np.zeros((level_count,) * 3 + (state_count,) * 2)
    for departed, remaining, new in product(range(level_count), repeat=3):
        x, y = classify_slot(departed + remaining), classify_slot(remaining + new)
        confusion[departed, remaining, new, x, y] = 7
    return Observation.from_confusion(confusion)


@pytest.mark.parametrize(
    ("tag_counts", "frame_size", "observed_count", "deviations"),
    [
        (TAG_COUNTS, 3000, 3000, [(26.2, 31.7, 29.6), (32.3, 39.6, 35.3), (14.6, 15.5, 15.9)]),
        ((300, 2700, 300), 20000, 20000, [(7.2, 14.0, 7.2), (45.3, 96.1, 45.3), (2.7, 3.5, 2.7)]),
        ((7500, 32500, 10000), 36000, 3200,
         [(545.9, 797.2, 619.6), (534.0, 774.1, 591.7), (382.8, 642.7, 430.7)]),
    ],
)  # fmt: skip
def test_cramer_rao_matches_reference_values(tag_counts, frame_size, observed_count, deviations):
    for method, expected in zip(CHURN_METHODS, deviations, strict=True):
        variances = cramer_rao(tag_counts, frame_size, observed_count, method).diagonal()
        assert np.sqrt(variances) == pytest.approx(expected, abs=0.06)


def test_cramer_rao_for_poisson_population_is_inverse_information():
    covariance = cramer_rao(TAG_COUNTS, 2700, fixed_population=False)
    assert covariance @ fisher_information(TAG_COUNTS, 2700) == pytest.approx(np.eye(3), abs=1e-9)
    assert covariance[0, 0] ** 0.5 / 450 == pytest.approx(0.06, abs=0.002)  # the paper's Figure 4


def test_estimate_covariance_attains_fixed_population_bound():
    pairs = simulate_pairs(TAG_COUNTS, 3000, 3000, 4000, np.random.default_rng(1))
    counts = estimate_churn_many(pairs.counts, 3000, swapped=pairs.swapped, capture="absent").counts
    assert counts.mean(axis=0) == pytest.approx(TAG_COUNTS, abs=1)
    expected_covariance = cramer_rao(TAG_COUNTS, 3000, fingerprints=True)
    assert np.cov(counts.T) == pytest.approx(expected_covariance, abs=15)


@pytest.mark.parametrize("tag_counts", [TAG_COUNTS, (5, 2990, 5), (0, 3000, 0), (10, 80, 10)])
@pytest.mark.parametrize(("load", "observed_fraction"), [(0.2, 1), (1, 1), (1, 0.3), (3, 1)])
def test_intervals_have_nominal_coverage(tag_counts, load, observed_fraction):
    frame_size = round(sum(tag_counts) / load)
    observed_count = round(observed_fraction * frame_size)
    pairs = simulate_pairs(tag_counts, frame_size, observed_count, 2000, np.random.default_rng(2))
    for method in CHURN_METHODS:
        coverage = compute_coverage(
            estimate_churn_many(pairs.counts, frame_size, method, capture="absent"), tag_counts
        )
        assert coverage.min() >= 0.93
        assert np.all(coverage[np.array(tag_counts) >= 100] <= 0.98)


@pytest.mark.parametrize(
    ("tag_counts", "frame_size"),
    [((0, 10, 0), 20), ((1, 10, 0), 22), ((5, 30, 1), 180), ((2, 5, 1), 8)],
)
def test_intervals_for_small_population_have_nominal_coverage(tag_counts, frame_size):
    pairs = simulate_pairs(tag_counts, frame_size, frame_size, 2000, np.random.default_rng(2))
    assert compute_coverage(estimate_churn_many(pairs.counts, frame_size), tag_counts).min() >= 0.93


def test_interval_coverage_matches_confidence():
    pairs = simulate_pairs(TAG_COUNTS, 3000, 1500, 4000, np.random.default_rng(3))
    for confidence in (0.5, 0.8, 0.99):
        estimates = estimate_churn_many(pairs.counts, 3000, confidence=confidence, capture="absent")
        assert compute_coverage(estimates, TAG_COUNTS) == pytest.approx([confidence] * 3, abs=0.025)


def test_interval_after_one_duplicate_rn16_includes_zero_departures():
    estimate = estimate_churn(SlotPairs([[1839, 0, 0], [0, 1839, 0], [0, 1, 1321]], 5000))
    assert estimate.interval["departed"][0] == 0


@pytest.mark.parametrize("capture_rate", [0, 0.05, 0.6])
@pytest.mark.parametrize(
    ("family", "redraw_probability"), [("log-normal", 0), ("rayleigh", 1), ("uniform", 0.3)]
)
def test_estimate_churn_many_under_capture_covers_and_outperforms_ece(
    capture_rate, family, redraw_probability
):
    rng = np.random.default_rng(4)
    counts, swapped = simulate_captured_pairs(
        TAG_COUNTS, 3000, 1500, 600, rng, capture_rate, family, redraw_probability
    )
    ece_estimates = estimate_churn_many(counts, 3000, "ece")
    for fingerprints in (None, swapped):
        estimates = estimate_churn_many(counts, 3000, swapped=fingerprints)
        # 0.92 is three standard errors of 600 trials below 0.95.
        assert compute_coverage(estimates, TAG_COUNTS).min() > 0.92
        assert estimates.answered.all() and estimates.is_fallback.mean() < 0.01
        assert estimates.counts[:, 0].std() < ece_estimates.counts[:, 0].std()
    assert np.array_equal(estimate_churn_many(counts, 3000, "cce").low, ece_estimates.low)
    if capture_rate > 0.1:
        published_estimates = estimate_churn_many(counts, 3000, capture="absent")
        assert compute_coverage(published_estimates, TAG_COUNTS).min() < 0.1
    estimate = estimate_churn(SlotPairs(counts[:50].sum(axis=0), 3000 * 50))
    assert estimate.capture_rate == pytest.approx(capture_rate, abs=0.04)


def test_estimate_churn_for_receiver_declared_ideal_fits_capture_only_if_evident():
    counts = simulate_captured_pairs(
        TAG_COUNTS, 3000, 3000, 1, np.random.default_rng(4), 0.5
    ).counts
    pairs = SlotPairs(counts, 3000, may_capture=False)
    assert estimate_churn(pairs) == estimate_churn(pairs, capture="present")
    pairs = SlotPairs([1098, 223, 25, 165, 749, 167, 12, 125, 436], 3000, may_capture=False)
    assert estimate_churn(pairs) == estimate_churn(pairs, capture="absent")


@pytest.mark.parametrize("observed_count", [1, 4, 7, 8, 12, 23])
def test_estimate_churn_many_for_short_scan_covers_or_gives_reason(observed_count):
    rng = np.random.default_rng(6)
    for tag_counts, method, capture in product(
        [(0, 400, 0), (150, 700, 150), (1000, 0, 1000)], CHURN_METHODS, ["detect", "absent"]
    ):
        counts = simulate_pairs(tag_counts, 800, observed_count, 500, rng).counts
        estimates = estimate_churn_many(counts, 800, method, capture=capture)
        is_missed = (estimates.low > tag_counts) | (estimates.high < tag_counts)
        assert is_missed.mean(axis=0).max() < 0.08
        assert estimates.answered.any() == (observed_count >= 8)


def test_from_confusion_with_ideal_three_state_receiver_matches_ace():
    pairs = SlotPairs([[1098, 223, 25], [165, 749, 167], [12, 125, 436]], 3000)
    estimate = estimate_churn(
        pairs, build_receiver_model(5, 3, lambda tag_count: min(tag_count, 2))
    )
    assert estimate[:3] == pytest.approx((456.5, 1943.4, 613.7), abs=0.1)


def test_from_confusion_corrects_bias_of_miscounting_receiver():
    def classify_slot(tag_count):
        return np.array([0, 1, 1, 2, 3])[np.minimum(tag_count, 4)]

    rng = np.random.default_rng(5)
    tables = []
    for _ in range(400):
        departed, remaining, new = (
            np.bincount(rng.integers(1500, size=count), minlength=1500) for count in TAG_COUNTS
        )
        cell_indices = 4 * classify_slot(departed + remaining) + classify_slot(remaining + new)
        tables.append(np.bincount(cell_indices, minlength=16))
    estimates = estimate_churn_many(tables, 1500, build_receiver_model(5, 4, classify_slot))
    assert estimates.counts.mean(axis=0) == pytest.approx(TAG_COUNTS, rel=0.01)
    assert compute_coverage(estimates, TAG_COUNTS) == pytest.approx([0.95] * 3, abs=0.03)


def test_from_confusion_rejects_unmeasured_combination():
    with pytest.raises(InputError, match="at least one slot pair"):
        Observation.from_confusion(np.zeros((3, 3, 3, 3, 3)))
