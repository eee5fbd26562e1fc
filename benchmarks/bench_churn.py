"""Churn estimators: speed of estimates and plans, coverage of intervals, and air time."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gen2emu.base.rng import create_stream
from gen2emu.estimators.churn import (
    ChurnEstimate,
    ChurnEstimates,
    SlotPairs,
    estimate_churn,
    estimate_churn_many,
)
from gen2emu.estimators.churn.simulate import simulate_pairs
from gen2emu.estimators.churn.sizing import AccuracyRequirement
from gen2emu.reader import MarkMonitor, Monitor, Reader, plan_scan
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population

from .harness import Measurement, measure_median_command, measure_median_s

TRIAL_COUNT = 2_000
PAPER_COUNTS = (450, 1950, 600)  # departed, remaining and new tags
# Tag counts, relative error, and the minimum air time in ms from an exhaustive search: for ECE,
# ACE, and ACE with fingerprints.
OPTIMAL_CASES = [
    (PAPER_COUNTS, 0.10, (483, 335, 286)),
    (PAPER_COUNTS, 0.05, (1326, 660, 523)),
    ((7500, 32500, 10000), 0.10, (846, 590, 504)),
    ((500, 49000, 500), 0.10, (8192, 4997, 4968)),
    ((20000, 10000, 20000), 0.05, (2271, 2196, 1248)),
]
VARIANTS = {  # the method, and whether tags reply with fingerprints
    "ECE": ("ece", False),
    "CCE": ("cce", False),
    "ACE": ("ace", False),
    "fingerprinted ACE": ("ace", True),
}
MONITOR_CLASSES = {"Self-sized ACE": Monitor, "Marks": MarkMonitor}


class _MonitorResults(NamedTuple):
    """Arrays indexed by seed and round. The two masks have a last axis of the three counts."""

    is_accurate: NDArray[np.bool_]
    is_covered: NDArray[np.bool_]
    air_us: NDArray[np.float64]


def _estimate_individually(tables: list[list[list[int]]], frame_size: int) -> list[ChurnEstimate]:
    return [estimate_churn(SlotPairs(table, frame_size)) for table in tables]


def _get_coverage_mask(estimates: ChurnEstimates, tag_counts: tuple[int, ...]) -> NDArray[np.bool_]:
    return (estimates.low <= tag_counts) & (estimates.high >= tag_counts)


def _measure_estimate_speed(rng: np.random.Generator) -> Iterator[Measurement]:
    cases = {
        "3,000 tags": (PAPER_COUNTS, 3000, 3000),
        "small churn": ((5, 2990, 5), 3000, 3000),
        "10,000,000 tags": ((10**6, 8 * 10**6, 10**6), 6 * 10**6, 6000),
    }
    for name, (tag_counts, frame_size, observed_count) in cases.items():
        counts = simulate_pairs(tag_counts, frame_size, observed_count, 10_000, rng).counts
        estimate_list = partial(_estimate_individually, counts[:2000].tolist(), frame_size)
        estimate_batch = partial(estimate_churn_many, counts, frame_size)
        batch = estimate_batch()
        exact_batch = estimate_churn_many(counts, frame_size, capture="absent")
        assert np.allclose(exact_batch.counts.mean(axis=0), tag_counts, rtol=0.03)
        assert _get_coverage_mask(batch, tag_counts).mean(axis=0).min() >= 0.93
        max_bias = np.abs(batch.counts.mean(axis=0) / tag_counts - 1).max()
        yield Measurement(f"Bias with fitted capture, {name}", 100 * max_bias, "%", max_value=3)
        assert np.array_equal([estimate[:3] for estimate in estimate_list()], batch.counts[:2000])
        call_us = measure_median_s(estimate_list) / 2000 * 1e6
        yield Measurement(f"ACE with intervals, from a list, {name}", call_us, "µs", max_value=30)
        rate = len(counts) / measure_median_s(estimate_batch)
        yield Measurement(
            f"ACE with intervals, on arrays, {name}", rate, "per second", min_value=200_000
        )
        rate = len(counts) / measure_median_s(partial(estimate_batch, capture="absent"))
        yield Measurement(
            f"The same without capture, {name}", rate, "per second", min_value=200_000
        )

    max_plan_s = max(
        measure_median_s(partial(plan_scan, *tag_counts, error))
        for tag_counts, error, _ in OPTIMAL_CASES
    )
    yield Measurement("A plan, slowest of five", max_plan_s * 1e3, "ms", max_value=20)


def _measure_commands() -> Iterator[Measurement]:
    pairs_text = "1098,223,25,165,749,167,12,125,436"
    command_run = measure_median_command("churn", "--frame", 3000, "--pairs", pairs_text, "--json")
    assert abs(json.loads(command_run.stdout)["ace"]["departed"] - 450) < 10
    yield Measurement("gen2emu churn, whole command", command_run.cpu_s, "s", max_value=1)
    command_run = measure_median_command(
        "plan", "--departed", 450, "--remaining", 1950, "--new", 600, "--json"
    )
    assert abs(json.loads(command_run.stdout)["air_us"] / 335e3 - 1) < 0.05
    yield Measurement("gen2emu plan, whole command", command_run.cpu_s, "s", max_value=1)
    with tempfile.TemporaryDirectory() as output_directory:
        command_run = measure_median_command(
            "reproduce", "churn", "--out", output_directory, "--overwrite", "--json", repeat_count=1
        )
    assert json.loads(command_run.stdout)["churn"]["trials"] == 1000
    name = "gen2emu reproduce churn, 1,000 trials per point"
    yield Measurement(name, command_run.cpu_s, "s", max_value=60)


def _measure_coverage(rng: np.random.Generator) -> Iterator[Measurement]:
    populations = [PAPER_COUNTS, (100, 2800, 100), (5, 2990, 5), (0, 3000, 0), (7500, 32500, 10000)]
    large_count_coverage, small_count_coverage, failure_percents = (
        {name: [] for name in VARIANTS} for _ in range(3)
    )
    for tag_counts, union_load, observed_fraction in product(
        populations, (0.2, 0.5, 1, 2, 3, 4), (1, 1 / 3)
    ):
        frame_size = round(sum(tag_counts) / union_load)
        observed_count = round(observed_fraction * frame_size)
        pairs = simulate_pairs(tag_counts, frame_size, observed_count, TRIAL_COUNT, rng)
        is_large = np.array(tag_counts) >= 100
        for name, (method, has_fingerprints) in VARIANTS.items():
            swapped = pairs.swapped if has_fingerprints else None
            estimates = estimate_churn_many(
                pairs.counts, frame_size, method, swapped=swapped, capture="absent"
            )
            coverage = 100 * _get_coverage_mask(estimates, tag_counts)[estimates.answered].mean(0)
            large_count_coverage[name] += coverage[is_large].tolist()
            small_count_coverage[name] += coverage[~is_large].tolist()
            failure_percents[name].append(100 - 100 * estimates.answered.mean())
    for name in VARIANTS:
        label = f"{name} coverage, counts from 100"
        yield Measurement(f"{label}: minimum", min(large_count_coverage[name]), "%", min_value=93)
        yield Measurement(f"{label}: maximum", max(large_count_coverage[name]), "%", max_value=98)
        label = f"{name} coverage, counts of 0 and 5"
        yield Measurement(f"{label}: minimum", min(small_count_coverage[name]), "%", min_value=93)
        label = f"{name} trials without an estimate"
        yield Measurement(f"{label}: maximum", max(failure_percents[name]), "%")


def _measure_plan_air_time(rng: np.random.Generator) -> Iterator[Measurement]:
    for variant_index, name in enumerate(["ECE", "ACE", "fingerprinted ACE"]):
        method, has_fingerprints = VARIANTS[name]
        air_time_ratios, success_percents = [], []
        for tag_counts, error, min_air_ms in OPTIMAL_CASES:
            plan = plan_scan(*tag_counts, error, method=method, fingerprints=has_fingerprints)
            air_time_ratios.append(plan.air_us / 1e3 / min_air_ms[variant_index])
            pairs = simulate_pairs(tag_counts, plan.frame, plan.observed, 2 * TRIAL_COUNT, rng)
            swapped = pairs.swapped if has_fingerprints else None
            estimates = estimate_churn_many(
                pairs.counts, plan.frame, method, swapped=swapped, capture="absent"
            )
            is_accurate = abs(estimates.counts / tag_counts - 1) <= error
            success_percents.append(100 * is_accurate.mean(axis=0).min())
        label = f"{name} plans over the optimal air time: maximum"
        yield Measurement(label, max(air_time_ratios), "×", max_value=1.05)
        label = f"{name} plans, trials within the error: minimum"
        yield Measurement(label, min(success_percents), "%", min_value=94)


def _run_monitor(
    monitor_class: type[Monitor | MarkMonitor],
    tag_count: int,
    churn_by_round: list[tuple[int, int]],
    seeds: range,
) -> _MonitorResults:
    """Monitor one population per seed, applying (departed, new) tags before each round."""
    shape = (len(seeds), len(churn_by_round))
    # A round that has a reason instead of an estimate counts as inaccurate, but as covered.
    results = _MonitorResults(
        np.zeros((*shape, 3), bool), np.ones((*shape, 3), bool), np.zeros(shape)
    )
    for seed_index, seed in enumerate(seeds):
        rng, population = np.random.default_rng(seed), Population(tag_count, seed=seed)
        reader = Reader(InProcess(population))
        monitor = Monitor(reader, seed=seed) if monitor_class is Monitor else MarkMonitor(reader)
        monitor.observe()
        for round_index, (departed, new) in enumerate(churn_by_round):
            true_counts = np.array([departed, len(population) - departed, new])
            population.remove(rng.choice(population.indices, departed, replace=False))
            population.add(new)
            observation = monitor.observe()
            estimate, index = list(observation.churn.values())[-1], (seed_index, round_index)
            results.air_us[index] = observation.slots.air_us
            if estimate.interval is not None:
                requirement = AccuracyRequirement(**observation.details["promise"])
                allowed_errors = requirement.compute_allowed_errors(true_counts)
                results.is_accurate[index] = abs(estimate[:3] - true_counts) <= allowed_errors
                low, high = np.transpose(list(estimate.interval.values()))
                results.is_covered[index] = (low <= true_counts) & (true_counts <= high)
    return results


def _measure_monitors() -> Iterator[Measurement]:
    seed_counts_by_tag_count = {10: 200, 100: 200, 3_000: 200, 50_000: 60}
    for (name, monitor_class), (tag_count, seed_count) in product(
        MONITOR_CLASSES.items(), seed_counts_by_tag_count.items()
    ):
        churn_by_round = [(tag_count // 10, tag_count // 10)] * 4
        results = _run_monitor(monitor_class, tag_count, churn_by_round, range(seed_count))
        label = f"{name}, {tag_count:,} tags"
        success_percent = 100 * results.is_accurate.mean((0, 1)).min()
        yield Measurement(f"{label}: within the allowed error", success_percent, "%", min_value=93)
        coverage = 100 * results.is_covered.mean((0, 1)).min()
        yield Measurement(f"{label}: coverage", coverage, "%", min_value=92)
        yield Measurement(
            f"{label}: steady-state air time", results.air_us[:, 2:].mean() / 1e3, "ms"
        )
    for (name, monitor_class), (initial_count, final_count) in product(
        MONITOR_CLASSES.items(), [(1000, 10_000), (10_000, 1000)]
    ):
        count_change = final_count - initial_count
        churn_by_round = [
            *[(initial_count // 10,) * 2] * 2,
            (max(-count_change, 0) + 100, max(count_change, 0) + 100),
            *[(final_count // 10,) * 2] * 2,
        ]
        results = _run_monitor(monitor_class, initial_count, churn_by_round, range(200))
        label = f"{name}, {initial_count:,} to {final_count:,} tags"
        coverage = 100 * results.is_covered[:, 2:].mean()
        yield Measurement(f"{label}: coverage from the step on", coverage, "%", min_value=93)
        success_percent = 100 * results.is_accurate[:, 4].mean(0).min()
        yield Measurement(
            f"{label}: within the allowed error two rounds later",
            success_percent,
            "%",
            min_value=93,
        )
    results = _run_monitor(Monitor, 10**7, [(10**6, 10**6)] * 3, range(1, 2))
    assert results.is_accurate.mean() > 0.8
    name = "Self-sized ACE, 10,000,000 tags: air time without a changeover"
    yield Measurement(name, results.air_us.min() / 1e3, "ms")


def _measure_round_time() -> Iterator[Measurement]:
    monitor = Monitor(Reader(InProcess(Population(100))))
    monitor.observe()
    assert abs(monitor.observe().churn["ace"].remaining - 100) < 5
    round_s = measure_median_s(lambda: [monitor.observe() for _ in range(200)]) / 200
    yield Measurement("A self-sized round of 100 tags, all three estimates", round_s * 1e3, "ms")


def run_benchmark() -> Iterator[Measurement]:
    yield from _measure_estimate_speed(np.random.default_rng())
    yield from _measure_round_time()
    yield from _measure_commands()
    yield from _measure_coverage(create_stream(1, "coverage"))
    yield from _measure_plan_air_time(create_stream(1, "air time"))
    yield from _measure_monitors()
