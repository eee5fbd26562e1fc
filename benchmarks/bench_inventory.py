"""Identification and scans: through the library, ZeroMQ and the command line."""

import json
import secrets
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess, Result, TagProcess, from_dict, run
from gen2emu.tags import Population

from .harness import Measurement, measure_median_command, run_command

_TAG_COUNTS = (100, 1_000, 10_000, 50_000)
_TAGS_PER_TRIAL = 100_000


def _draw_seed() -> int:
    return secrets.randbelow(2**31)


def _measure_slot_ns(reader: Reader, tags: int) -> float:
    slots, start_s = 0, time.process_time()
    for _ in range(max(1, _TAGS_PER_TRIAL // tags)):
        inventory = reader.identify()
        assert inventory.identified == tags
        slots += inventory.slots.total
    return (time.process_time() - start_s) / slots * 1e9


def _measure_identification() -> Iterator[Measurement]:
    for policy in ("ilcm", "q-algorithm"):
        readers = {
            tag_count: Reader(
                InProcess(Population(tag_count, seed=_draw_seed())), q_estimator=policy
            )
            for tag_count in _TAG_COUNTS
        }
        # Sizes are interleaved, so that a load spike does not affect only one.
        trials = [
            [_measure_slot_ns(readers[tag_count], tag_count) for tag_count in _TAG_COUNTS]
            for _ in range(12)
        ][1:]
        costs_ns = list(map(statistics.median, zip(*trials, strict=True)))
        for tags, cost_ns in zip(_TAG_COUNTS, costs_ns, strict=True):
            target = 5 if tags in (1_000, 10_000) else None
            yield Measurement(
                f"Identify {tags:,} tags, {policy}", 1e3 / cost_ns, "M slots/s", target
            )
        cost_ratio = max(costs_ns) / min(costs_ns)
        yield Measurement(
            f"Maximum over minimum slot cost of these, {policy}", cost_ratio, "×", max_value=2
        )
    for tags in (1_000_000, 10_000_000):
        reader = Reader(InProcess(Population(tags, seed=_draw_seed())))
        cost_ns = statistics.median(_measure_slot_ns(reader, tags) for _ in range(3))
        yield Measurement(f"Identify {tags:,} tags, split by Select", 1e3 / cost_ns, "M slots/s")


def _time_rounds(document: dict[str, Any], uses_tag_process: bool) -> tuple[Result, list[float]]:
    """Run `document`, and time each round after the second: wall time with a tag process."""
    clock = time.perf_counter if uses_tag_process else time.process_time
    ends_s: list[float] = []
    scenario = from_dict(document | {"seed": _draw_seed()})
    options: dict[str, Any] = {"on_round": lambda _: ends_s.append(clock())}
    if uses_tag_process:
        with TagProcess() as tags:
            result = run(scenario, tags=tags, **options)
    else:
        result = run(scenario, **options)
    return result, [end - start for start, end in pairwise(ends_s[1:])]


def _measure_scenarios() -> Iterator[Measurement]:
    for tags in (100, 1_000, 10_000):
        document = {"rounds": 2 + max(9, 100_000 // tags), "population": {"tags": tags}}
        result, times_s = _time_rounds(document, uses_tag_process=False)
        rate = statistics.median(
            report["slots"] / time_s
            for report, time_s in zip(result.rounds[2:], times_s, strict=True)
        )
        yield Measurement(
            f"Default rounds of {tags:,} tags, scan and estimates too", rate / 1e6, "M slots/s"
        )


def _measure_million_tag_scan() -> Iterator[Measurement]:
    churn = {"frame": 700_000, "observed": 50_000}
    population = {"tags": 1_000_000, "arrivals_per_round": 10_000, "departures_per_round": 10_000}
    document = {
        "rounds": 22,
        "population": population,
        "reader": {"identify": "none"},
        "churn": churn,
    }
    result, times_s = _time_rounds(document, uses_tag_process=True)
    for round_report in result.rounds[1:]:
        assert abs(round_report["churn"]["ace"]["new"] / round_report["truth"]["new"] - 1) < 0.3
    name = "Scan and three estimates over ZeroMQ, 1,000,000 tags, 1% churn"
    yield Measurement(
        f"{name}, wall time", statistics.median(times_s) * 1e3, "ms a round", max_value=50
    )

    settings = [f"--set=churn.{key}={value}" for key, value in churn.items()]
    command = ("run", "warehouse", "--set=reader.identify=none", *settings)
    peaks_mb = [
        run_command(*command, f"--set=population.tags={tag_count}").peak_mb
        for tag_count in (100, 10**6)
    ]
    yield Measurement(
        "Its memory, over that of 100 tags", peaks_mb[1] - peaks_mb[0], "bytes a tag", max_value=300
    )


def _measure_commands() -> Iterator[Measurement]:
    yield Measurement("`--help`", measure_median_command("--help").wall_s, "s", max_value=0.3)
    small_run_arguments = ("run", "warehouse", "--set=population.tags=100", "--json")
    command_run = measure_median_command(*small_run_arguments)
    assert json.loads(command_run.stdout)["complete"]
    yield Measurement("`run` on 100 tags, whole command", command_run.wall_s, "s", max_value=2)
    for tags, options, target in [
        (3_000, (), 15_000),
        (30_000, (), 15_000),
        (3_000, ("--in-process",), None),
        (300_000, ("--in-process",), None),
    ]:
        settings = (f"--set=population.tags={tags}", "--set=rounds=5", f"--seed={_draw_seed()}")
        command_run = measure_median_command(
            "run", "warehouse", "--json", *settings, *options, repeat_count=1
        )
        result = json.loads(command_run.stdout)
        assert all(
            report["inventory"]["identified"] == report["truth"]["present"]
            for report in result["rounds"]
        )
        name = " ".join([f"`run` on {tags:,} tags, 5 rounds, with start-up", *options])
        yield Measurement(name, result["slots"] / command_run.wall_s, "slots/s", target)
        yield Measurement("Its peak memory", command_run.peak_mb, "MB")


def run_benchmark() -> Iterator[Measurement]:
    for measure_part in (
        _measure_identification,
        _measure_scenarios,
        _measure_million_tag_scan,
        _measure_commands,
    ):
        yield from measure_part()
