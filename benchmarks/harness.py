"""Measure functions and commands, and compare the results with their targets."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

# A process inherits its parent's peak_rss memory, so a small wrapper process starts the command.
_MEASURE_SCRIPT = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
cpu_s = usage.ru_utime + usage.ru_stime
print("\\n", status, time.perf_counter() - start, cpu_s, usage.ru_maxrss, file=sys.stderr)"""


@dataclass(frozen=True)
class Measurement:
    """One measurement, with its target if it has one."""

    name: str
    value: float
    unit: str
    min_value: float | None = None
    max_value: float | None = None

    @property
    def meets_target(self) -> bool:
        is_too_low = self.min_value is not None and self.value < self.min_value
        is_too_high = self.max_value is not None and self.value > self.max_value
        return not (is_too_low or is_too_high)


class CommandRun(NamedTuple):
    """A command's cost. CPU time includes children; memory is its largest process's peak."""

    stdout: str
    wall_s: float
    cpu_s: float
    peak_mb: float


def measure_median_s(
    operation: Callable[[], object],
    repeat_count: int = 7,
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Return the median time of `operation`, after one call that warms caches and compiles."""
    operation()
    times_s = []
    for _ in range(repeat_count):
        start_s = clock()
        operation()
        times_s.append(clock() - start_s)
    return statistics.median(times_s)


def run_command(*arguments: object, status: int = 0, **options: Any) -> CommandRun:
    """Run `gen2emu` as users launch it, and check its exit status. `options` are subprocess's."""
    command = [sys.executable, "-m", "gen2emu.cli", *map(str, arguments)]
    completed = subprocess.run(
        [sys.executable, "-c", _MEASURE_SCRIPT, *command], capture_output=True, text=True, **options
    )
    exit_status, wall_s, cpu_s, peak_rss = map(float, completed.stderr.splitlines()[-1].split())
    assert exit_status == status, completed.stderr
    return CommandRun(
        completed.stdout, wall_s, cpu_s, peak_rss / (1e6 if sys.platform == "darwin" else 1e3)
    )


def measure_median_command(
    *arguments: object, repeat_count: int = 5, status: int = 0
) -> CommandRun:
    """Return the run of median wall time, after one that warms caches and compiles."""
    runs = [run_command(*arguments, status=status) for _ in range(repeat_count + 1)][1:]
    return sorted(runs, key=lambda run: run.wall_s)[repeat_count // 2]
