"""Endurance: processes killed at random times, long runs, full disks and a shared cold cache."""

import contextlib
import os
import random
import resource
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from gen2emu.base.errors import InputError
from gen2emu.phy.trace_file import TRACE_FILE_NAME, read_trace
from gen2emu.scenarios import Result, from_dict, read_results, run

from .harness import Measurement, run_command

_KILL_COUNT = 200
_SOAK_SLOT_COUNT = 10**9
_RUN_COMMAND = [
    sys.executable,
    "-m",
    "gen2emu.cli",
    "run",
    "warehouse",
    "--set=population.tags=300",
]
_EXIT_TIMEOUT_S = 20


def _start_run(scratch_directory: Path, *arguments: str, **options: Any) -> subprocess.Popen[str]:
    (scratch_directory / "tmp").mkdir(exist_ok=True)
    environment = os.environ | {"TMPDIR": str(scratch_directory / "tmp")} | options.pop("env", {})
    pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*_RUN_COMMAND, *arguments], env=environment, **pipes, **options)


def _check_aborted_run(scratch_directory: Path, stderr: str) -> str | None:
    """Describe the first fault in the files and `stderr` of an aborted run, or return None."""
    output_directory = scratch_directory / "out"
    if "Traceback" in stderr:
        return stderr
    if any((scratch_directory / "tmp").iterdir()):
        return "a stale socket or directory"
    try:
        if (output_directory / "results.jsonl").exists():
            read_results(output_directory)
        if (output_directory / TRACE_FILE_NAME).exists():
            list(read_trace(output_directory / TRACE_FILE_NAME))
    except InputError as error:
        return str(error)
    return None


def _kill_at_random_time(rng: random.Random, start_up_s: float) -> tuple[str | None, float]:
    """Signal one process of a run. Return the fault, if any, and the seconds until both exit."""
    with tempfile.TemporaryDirectory() as name:
        scratch_directory = Path(name)
        with _start_run(
            scratch_directory, "--set=rounds=1000000", f"--out={scratch_directory / 'out'}"
        ) as launcher:
            parent = psutil.Process(launcher.pid)
            while not parent.children():
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 1.5 * start_up_s))
            target_process, signal_number = rng.choice(
                [
                    (parent, rng.choice([signal.SIGKILL, signal.SIGINT, signal.SIGTERM])),
                    (parent.children()[0], signal.SIGKILL),
                ]
            )
            target_process.send_signal(signal_number)
            killed_s = time.perf_counter()
            try:
                # The child shares this pipe, so it has exited too when the pipe closes.
                stderr = launcher.communicate(timeout=_EXIT_TIMEOUT_S)[1]
            except subprocess.TimeoutExpired:
                launcher.kill()
                return f"a hang or an orphan after {signal_number.name}", _EXIT_TIMEOUT_S
        return _check_aborted_run(scratch_directory, stderr), time.perf_counter() - killed_s


def _measure_kills() -> Iterator[Measurement]:
    start_up_s = [run_command(*_RUN_COMMAND[3:], "--set=rounds=2").wall_s for _ in range(2)][-1]
    rng = random.Random(secrets.randbits(32))
    faults, times_s = zip(
        *(_kill_at_random_time(rng, start_up_s) for _ in range(_KILL_COUNT)), strict=True
    )
    for fault in set(faults) - {None}:
        print(fault, file=sys.stderr)
    name = "hangs, orphans, tracebacks, stale sockets, unreadable results"
    yield Measurement(
        f"{_KILL_COUNT} kills at random times: {name}", sum(map(bool, faults)), "", max_value=0
    )
    yield Measurement(
        "Longest from a kill until both processes have exited", max(times_s), "s", max_value=5
    )


def _measure_memory_growth() -> Iterator[Measurement]:
    population = {"tags": 40_000, "arrivals_per_round": 2_000, "departures_per_round": 2_000}
    scenario = from_dict(
        {"rounds": 10**6, "population": population, "seed": secrets.randbelow(2**31)}
    )
    process, resident_mb, slots = psutil.Process(), [], 0

    def record_memory(result: Result) -> None:
        nonlocal slots
        round_report = result.rounds.pop()  # the rounds are the result, and would grow with the job
        assert round_report["inventory"]["identified"] == round_report["truth"]["present"]
        slots += round_report["slots"]
        resident_mb.append(process.memory_info().rss / 1e6)
        if slots >= _SOAK_SLOT_COUNT:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        run(scenario, on_round=record_memory)
    growth_mb = max(resident_mb) - resident_mb[len(resident_mb) // 10]
    yield Measurement(
        "Memory growth over the last nine tenths of 10⁹ slots", growth_mb, "MB", max_value=10
    )


def _check_full_disk(limit_bytes: int, options: list[str]) -> bool:
    """Check that a run ends cleanly when a file-size limit fails a write, as a full disk does."""

    def set_file_size_limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    with tempfile.TemporaryDirectory() as name:
        scratch_directory = Path(name)
        arguments = ["--set=rounds=1000000", f"--out={scratch_directory / 'out'}", *options]
        with _start_run(scratch_directory, *arguments, preexec_fn=set_file_size_limit) as launcher:
            stderr = launcher.communicate(timeout=6 * _EXIT_TIMEOUT_S)[1]
        return (
            launcher.returncode in (2, 3)
            and "too large" in stderr
            and not _check_aborted_run(scratch_directory, stderr)
        )


def _measure_disk_failures() -> Iterator[Measurement]:
    outcomes = [
        _check_full_disk(size, options)
        for size in (5_000, 300_000)
        for options in ([], ["--in-process"])
    ]
    yield Measurement(
        "Full disks that did not end clearly and readably", outcomes.count(False), "", max_value=0
    )
    with tempfile.TemporaryDirectory() as name:
        scratch_directory, cache = Path(name), {"NUMBA_CACHE_DIR": f"{name}/cache"}
        concurrent_runs = [
            _start_run(scratch_directory, "--in-process", env=cache) for _ in range(2)
        ]
        failure_count = sum(
            bool(concurrent_run.communicate() and concurrent_run.returncode)
            for concurrent_run in concurrent_runs
        )
        with _start_run(scratch_directory, "--in-process", env=cache) as warm_run:
            failure_count += bool(warm_run.communicate()[1] or warm_run.returncode)
    yield Measurement(
        "Failures of two runs at once on a cold cache, and a warm_run",
        failure_count,
        "",
        max_value=0,
    )


def run_benchmark() -> Iterator[Measurement]:
    for measure_part in (_measure_kills, _measure_disk_failures, _measure_memory_growth):
        yield from measure_part()
