"""The missing-tag baselines and `identify = "changes"`: air time, errors and speed."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess, from_dict, load, run
from gen2emu.scenarios.results.metrics import compute_metrics
from gen2emu.tags import Population

from .harness import Measurement, measure_median_s

_ERROR_NAMES = ("false_positives", "false_negatives", "false_new", "unlisted")


def _run_rounds(reader: dict[str, str], round_count: int, tag_count: int = 10_000) -> dict:
    """Return the metrics of a run with 1% churn each way."""
    churn_count = tag_count / 100
    churn = {"arrivals_per_round": churn_count, "departures_per_round": churn_count}
    document = {"rounds": round_count, "population": {"tags": tag_count, **churn}, "reader": reader}
    return compute_metrics(run(from_dict(document)))


def _measure_trp_detection(trial_count: int = 1_000) -> float:
    """Return the fraction of trials in which TRP detects that 11 of 1,000 tags are missing."""
    detection_count = 0
    for seed in range(trial_count):
        population = Population(1_000, seed=seed)
        reader = Reader(InProcess(population), protocol="trp", seed=seed)
        reader.identify()
        population.remove(population.indices[:11])
        detection_count += bool(reader.identify().report["missing_epcs"])
    return detection_count / trial_count


def _measure_shelf_errors(confirm_rounds: int) -> Iterator[Measurement]:
    totals = Counter[str]()
    for seed in range(1, 4):
        options = {"changes": {"confirm_rounds": confirm_rounds}}
        settings = {"seed": seed, "reader.identify": "changes", "reader.protocol_options": options}
        for round_ in run(load("shelf", settings | {"churn.estimators": [], "expect": []})).rounds:
            totals.update(round_.get("list_score", {}))
    name = f"`shelf`, 3 seeds, `confirm_rounds` = {confirm_rounds}"
    unit = f"of {totals['false_positives'] + totals['true_positives']:,}"
    yield Measurement(f"{name}: false departures", totals["false_positives"], unit)
    yield Measurement(f"{name}: stolen tags named", totals["stolen"], "of 120")


def run_benchmark() -> Iterator[Measurement]:
    metrics = _run_rounds({"identify": "changes"}, 101)
    air_us = metrics["changes_us_per_tag"]
    yield Measurement("Changes: 10,000 tags, 1% churn", air_us, "µs per tag", max_value=230)
    error_count = sum(metrics[name] for name in _ERROR_NAMES)
    yield Measurement("Changes: errors in 100 rounds", error_count, "per round", max_value=0)
    for protocol in ("trp", "iip", "sfmti", "changes"):
        reader = {"identify": "changes"} if protocol == "changes" else {"protocol": protocol}
        time_s = measure_median_s(partial(_run_rounds, reader, 2), 3)
        yield Measurement(f"{protocol}: list and check 10,000 tags", time_s, "s", max_value=1)
        if protocol != "changes":
            air_us = _run_rounds(reader, 2)["protocol.us_per_tag"]
            yield Measurement(f"{protocol}: air time of a check", air_us, "µs per tag")
    for tag_count in (30_000, 100_000):
        time_s = measure_median_s(partial(_run_rounds, {"identify": "changes"}, 2, tag_count), 1)
        yield Measurement(f"changes: list and check {tag_count:,} tags", time_s, "s")
    min_rate = 0.95 - 2 * math.sqrt(0.95 * 0.05 / 1_000)
    yield Measurement("trp: 11 of 1,000 missing", _measure_trp_detection(), "detected", min_rate)
    for confirm_rounds in (1, 2):
        yield from _measure_shelf_errors(confirm_rounds)
