"""Counting the tags in a collision, and ACE on those counts.

`python -m benchmarks.bench_iq_counting TRIALS` measures the intervals' coverage more precisely.
"""

import secrets
import sys
import time
from collections.abc import Iterator

import numpy as np
from scipy.stats import binom

from gen2emu.estimators.churn import (
    COUNT_NAMES,
    ChurnEstimate,
    Observation,
    estimate_churn,
    slot_pairs,
)
from gen2emu.phy.iq import Channel
from gen2emu.phy.iq.confusion_matrix import SlotSimulator, measure_confusion
from gen2emu.reader import Radio, Reader, plan_scan
from gen2emu.tags import Chip, Field, Population

from .harness import Measurement
from .iq_trials import LINK, REFERENCE_RATE_HZ

PAPER_COUNTS = (450, 1950, 600)
LOW_CHURN_COUNTS = (30, 2970, 30)


def run_churn_trial(
    channel: Channel,
    true_counts: tuple[int, ...],
    scan_size: tuple[int, int],
    observation: Observation,
) -> ChurnEstimate:
    """Estimate churn from two IQ scans of a new population, with a new seed."""
    (departed, remaining, new), seed = true_counts, secrets.randbits(31)
    chip = Chip(clock_variation=1, t1_variation=1)
    population = Population(departed + remaining, seed=seed, chip=chip)
    reader = Reader(Radio(Field(population, channel, seed), count=True), LINK)
    earlier_scan = reader.scan(*scan_size, seed, observation.reply)[0]
    population.remove(np.arange(departed))
    population.add(new)
    return estimate_churn(
        slot_pairs(earlier_scan, reader.scan(*scan_size, seed, observation.reply)[0]), observation
    )


def summarize_estimates(
    name: str, true_counts: tuple[int, ...], estimates: list[ChurnEstimate]
) -> Iterator[Measurement]:
    # A true coverage of 95% falls below this in one run of 1,000.
    min_percent = 100 * float(binom.ppf(1e-3, len(estimates), 0.95)) / len(estimates)
    for count_name, true_count in zip(COUNT_NAMES, true_counts, strict=True):
        intervals = np.array(
            [
                estimate.interval[count_name] if estimate.interval else (0, 0)
                for estimate in estimates
            ]
        )
        coverage_percent = 100 * float(
            np.mean((intervals[:, 0] <= true_count) & (true_count <= intervals[:, 1]))
        )
        errors_percent = 100 * (
            np.array([getattr(estimate, count_name) for estimate in estimates]) / true_count - 1
        )
        yield Measurement(
            f"{name}, {len(estimates)} trials: intervals cover {count_name}",
            coverage_percent,
            "%",
            min_percent,
        )
        yield Measurement(f"{name}: bias in {count_name}", float(errors_percent.mean()), "%")
        if true_counts == PAPER_COUNTS:
            accurate_percent = 100 * float(np.mean(np.abs(errors_percent) <= 10))
            yield Measurement(
                f"{name}: {count_name} within 10%", accurate_percent, "%", min_percent
            )


def run_benchmark(trial_count: int = 70) -> Iterator[Measurement]:
    for fading in ("uniform", "rayleigh"):
        channel = Channel(REFERENCE_RATE_HZ, snr_db=25, fading=fading)
        simulator = SlotSimulator(LINK, channel)
        simulator.measure_tag_count(simulator.draw_tags(1))  # compiles
        start_s = time.process_time()
        batches = measure_confusion(simulator)
        yield Measurement(f"Calibration, {fading} gains", time.process_time() - start_s, "s")
        for tag_count in range(5):
            accuracy_percent = 100 * batches.mean(axis=0)[0, tag_count, 0, tag_count].sum()
            yield Measurement(
                f"Slots of {tag_count} tags counted correctly, {fading} gains",
                accuracy_percent,
                "%",
            )
        observation = Observation.from_batches(batches)
        plan = plan_scan(*PAPER_COUNTS, method=observation)
        air_time_ratio = plan_scan(*PAPER_COUNTS).air_us / plan.air_us
        yield Measurement(
            f"Less air time than ACE, {fading} gains", air_time_ratio, "×", min_value=1.3
        )
        true_counts, scan_size, name = (
            PAPER_COUNTS,
            (plan.frame, plan.observed),
            "That plan over samples",
        )
        if fading == "rayleigh":
            true_counts, scan_size, name = (
                LOW_CHURN_COUNTS,
                (3000, 3000),
                "1% churn, Rayleigh gains",
            )
        estimates = [
            run_churn_trial(channel, true_counts, scan_size, observation)
            for _ in range(trial_count)
        ]
        yield from summarize_estimates(name, true_counts, estimates)


if __name__ == "__main__":
    for measurement in run_benchmark(int(sys.argv[1])):
        print(f"{measurement.name}: {measurement.value:.4g} {measurement.unit}", flush=True)
