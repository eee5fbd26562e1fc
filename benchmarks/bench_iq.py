"""The closed IQ loop: its speed and memory, in one process, over ZeroMQ and as a command."""

import json
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

from gen2emu.scenarios import load, run
from gen2emu.scenarios.runtime.tag_launcher import TagProcess

from .harness import Measurement, run_command

_LINKS = ("fm0-256", "fm0-40", "e710-223", "speedway-2", "e710-285")
_UNIT = "× real time"


def _are_all_tags_read(rounds: Sequence[Mapping[str, Any]]) -> bool:
    return all(
        round_result["inventory"]["identified"] == round_result["truth"]["present"]
        for round_result in rounds
    )


def _measure_real_time_factor(
    settings: Mapping[str, object], uses_tag_process: bool = False
) -> float:
    """Return the median of air time over run time, for the rounds after the first.

    Run time is wall time if the tags are in a child process, and CPU time otherwise.
    """
    clock, end_times_s = time.perf_counter if uses_tag_process else time.process_time, []
    scenario = load("collisions", {"seed": secrets.randbits(31), "iq.rate_hz": 2e6, **settings})
    with TagProcess() if uses_tag_process else nullcontext() as tags:
        rounds = run(scenario, tags=tags, on_round=lambda _: end_times_s.append(clock())).rounds
    assert _are_all_tags_read(rounds)
    return statistics.median(
        round_result["air_us"] / 1e6 / (end_s - start_s)
        for round_result, (start_s, end_s) in zip(rounds[1:], pairwise(end_times_s), strict=True)
    )


def _measure_loop() -> Iterator[Measurement]:
    for resolve, min_speedup in ((False, 5), (True, 1)):
        label, settings = "Resolving" if resolve else "IQ loop", {"iq.resolve": resolve}
        for link in _LINKS:
            speedup = _measure_real_time_factor(settings | {"reader.link": link, "rounds": 4})
            yield Measurement(f"{label}, 1,000 tags at 2 MS/s, {link}", speedup, _UNIT, min_speedup)
        for tag_count, round_count in ((100, 30), (10_000, 2)):
            speedup = _measure_real_time_factor(
                settings | {"population.tags": tag_count, "rounds": round_count}
            )
            yield Measurement(f"{label}, {tag_count:,} tags", speedup, _UNIT)
        speedup = _measure_real_time_factor(settings | {"rounds": 8}, uses_tag_process=True)
        yield Measurement(
            f"{label}, 1,000 tags over ZeroMQ, wall time", speedup, _UNIT, min_speedup
        )
    speedup = _measure_real_time_factor({"iq.resolve": False, "iq.rate_hz": 20e6, "rounds": 3})
    yield Measurement("IQ loop, 1,000 tags at 20 MS/s", speedup, _UNIT)


def _measure_commands() -> Iterator[Measurement]:
    command = ("run", "collisions", "--json", f"--seed={secrets.randbits(31)}")
    command_run = run_command(*command)
    assert _are_all_tags_read(json.loads(command_run.stdout)["rounds"])
    yield Measurement("`run collisions`, whole command", command_run.wall_s, "s")
    for duration_s in (1, 10):
        with tempfile.TemporaryDirectory() as output_directory:
            options = (f"--set=iq.record_s={duration_s}", f"--set=rounds={duration_s}")
            command_run = run_command(*command, *options, "--out", output_directory)
            assert Path(output_directory, "iq.sigmf-data").stat().st_size >= 16e6 * duration_s
        yield Measurement(f"The same, recording {duration_s} s", command_run.wall_s, "s")
        yield Measurement(f"Its memory, recording {duration_s} s", command_run.peak_mb, "MB")


def run_benchmark() -> Iterator[Measurement]:
    yield from _measure_loop()
    yield from _measure_commands()
