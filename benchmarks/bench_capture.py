"""Estimates under capture: coverage of default intervals, and air time on a site."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

import numpy as np

from gen2emu.base.rng import create_stream
from gen2emu.estimators import count_frame
from gen2emu.estimators.churn import CHURN_METHODS, estimate_churn_many
from gen2emu.estimators.churn.simulate import GainFamily, simulate_captured_pairs, simulate_pairs
from gen2emu.scenarios import load, run

from .harness import Measurement

TRIAL_COUNT = 2_000
CAPTURE_RATES = (0, 0.05, 0.2, 0.6)  # of two-tag collisions
GAIN_FAMILIES = get_args(GainFamily)
# The departed, remaining and new tags, the frame size and the observed slot count.
SCAN_CASES = [((450, 1950, 600), 3000, 1500), ((30, 2970, 30), 2000, 500)]
SITE_VARIANTS: dict[str, dict[str, Any]] = {
    "ECE, 1-bit replies": {"estimators": ["ece"], "reply_bits": 1},
    "ECE": {"estimators": ["ece"]},
    "ACE": {"estimators": ["ace"]},
    "fingerprinted ACE": {"estimators": ["ace"], "fingerprints": True},
}


def _measure_churn_coverage(rng: np.random.Generator) -> Iterator[Measurement]:
    """Report the worst count, over the cases, constant and redrawn gains, and both reply types."""
    for family, capture_rate in product(GAIN_FAMILIES, CAPTURE_RATES):
        coverages = []
        for (tag_counts, frame_size, observed_count), p_redraw in product(SCAN_CASES, (0, 1)):
            pairs = simulate_captured_pairs(
                tag_counts,
                frame_size,
                observed_count,
                TRIAL_COUNT,
                rng,
                capture_rate,
                family,
                p_redraw,
            )
            for swapped in (None, pairs.swapped):
                estimates = estimate_churn_many(pairs.counts, frame_size, swapped=swapped)
                is_covered = (estimates.low <= tag_counts) & (estimates.high >= tag_counts)
                coverages.append(100 * is_covered.mean(axis=0).min())
        name = f"ACE coverage, {family} gains, {capture_rate:.0%} capture"
        yield Measurement(name, min(coverages), "%", min_value=93)


def _measure_count_coverage(rng: np.random.Generator) -> Iterator[Measurement]:
    for family in GAIN_FAMILIES:
        coverages = []
        for capture_rate, (tag_count, frame_size) in product(CAPTURE_RATES, [(401, 256), (20, 32)]):
            pairs = simulate_captured_pairs(
                (0, tag_count, 0), frame_size, frame_size, TRIAL_COUNT, rng, capture_rate, family
            )
            frames, multiplicities = np.unique(pairs.counts.sum(axis=1), axis=0, return_counts=True)
            intervals = [
                count_frame(empty, single, collided, "bayes").interval or (0, 0)
                for empty, single, collided in frames
            ]
            is_covered = [low <= tag_count <= high for low, high in intervals]
            coverages.append(100 * np.average(is_covered, weights=multiplicities))
        name = f"count --method bayes, {family} gains, 0% to 60% capture: minimum coverage"
        yield Measurement(name, min(coverages), "%", min_value=93)


def _measure_short_scans(rng: np.random.Generator) -> Iterator[Measurement]:
    percents = []
    for observed_count, load_factor, frame_factor, churn_fraction in product(
        (8, 12, 16, 23), (0.2, 0.5, 1, 2, 4), (1, 100), (0, 0.15, 0.5)
    ):
        frame_size = observed_count * frame_factor
        fractions = np.array([churn_fraction, 1 - 2 * churn_fraction, churn_fraction])
        tag_counts = np.rint(load_factor * frame_size * fractions)
        counts = simulate_pairs(tag_counts, frame_size, observed_count, TRIAL_COUNT, rng).counts
        for method, capture in product(CHURN_METHODS, ("detect", "absent")):
            estimates = estimate_churn_many(counts, frame_size, method, capture=capture)
            is_missed = (estimates.low > tag_counts) | (estimates.high < tag_counts)
            percents.append(100 - 100 * is_missed.mean(axis=0).max())
    name = "Scans of 8 to 23 slots that cover or give a reason: minimum"
    yield Measurement(name, min(percents), "%", min_value=93)


def _run_shelf(settings: dict[str, Any], seed_count: int) -> tuple[float, float, float]:
    """Return the worst count's coverage in %, the median scan time and the captured fraction."""
    coverage_flags, air_us, capture_count, collision_count = [], [], 0, 0
    for seed in range(seed_count):
        overrides = {"seed": seed, "duration_s": 150, "reader.identify": "none", "expect": []}
        result = run(load("shelf", overrides | settings))
        capture_count += result.summary["readers"][0]["captured"]
        collision_count += result.summary["readers"][0]["collisions"]
        for round_result in result.rounds[1:]:
            true_counts = round_result["truth"]["answering"]
            intervals = list(round_result["churn"].values())[-1]["interval"]
            assert intervals is not None
            coverage_flags.append(
                [low <= true_counts[name] <= high for name, (low, high) in intervals.items()]
            )
        air_us += [round_result["scan"]["air_us"] for round_result in result.rounds[2:]]
    coverage = 100 * np.mean(coverage_flags, axis=0).min()
    return coverage, float(np.median(air_us)), capture_count / collision_count


def _measure_site_coverage() -> Iterator[Measurement]:
    for capture_db, has_fingerprints in [(200, False), (15, False), (6, False), (6, True)]:
        settings = {"radio.capture_db": capture_db, "churn": {"fingerprints": has_fingerprints}}
        coverage, _, capture_rate = _run_shelf(settings, 40)
        name = f"{'Fingerprinted ' * has_fingerprints}ACE on a shelf, {capture_rate:.0%} capture"
        yield Measurement(f"{name}: coverage", coverage, "%", min_value=90)


def _measure_site_air_time() -> Iterator[Measurement]:
    """Compare self-sized scans for 10% error, with about 90 of 600 tags replaced per round."""
    events = [{"kind": "departure", "per_s": 3}, {"kind": "arrival", "per_s": 3}]
    air_us = {}
    for name, churn in SITE_VARIANTS.items():
        settings = {"events": events, "radio.capture_db": 9, "churn": churn | {"tolerance": 9}}
        coverage, air_us[name], capture_rate = _run_shelf(settings, 20)
        label = f"{name} on a shelf with 15% churn, {capture_rate:.0%} capture"
        yield Measurement(f"{label}: coverage", coverage, "%", min_value=88)
        yield Measurement(f"{label}: air time", air_us[name] / 1e3, "ms")
    for name, max_ratio in (("ACE", 0.9), ("fingerprinted ACE", 0.7)):
        ratio = air_us[name] / air_us["ECE"]
        yield Measurement(f"Air time of {name} over ECE", ratio, "×", max_value=max_ratio)


def run_benchmark() -> Iterator[Measurement]:
    yield from _measure_churn_coverage(create_stream(1, "capture"))
    yield from _measure_count_coverage(create_stream(1, "count"))
    yield from _measure_short_scans(create_stream(1, "short scans"))
    yield from _measure_site_coverage()
    yield from _measure_site_air_time()
