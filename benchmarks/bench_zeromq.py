"""The cost of running the reader and the tags in two processes. All times are wall times."""

import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from gen2emu.reader import Operation, Reader, Remote

from .harness import Measurement, measure_median_s, run_command

_MIN_SLOTS_PER_S = {"nn": 1_500_000, "ilcm": 1_500_000, "adaptive": 300_000, "q-algorithm": 60_000}
_MAX_RUN_RATIOS = {
    "warehouse": 1.6,
    "dock-door": 1.6,
    "conveyor": 1.6,
    "shelf": 1.6,
    "cycle-count": 1.6,
    "two-readers": 2,
}
_IDLE_S = 3


@contextmanager
def connect_to_tags(tag_count: int) -> Iterator[tuple[Remote, psutil.Process]]:
    """Start `gen2emu tags`, and yield a backend that is connected to it, and the process."""
    with tempfile.TemporaryDirectory() as directory:
        endpoint = f"ipc://{Path(directory, 'tags')}"
        command = [sys.executable, "-m", "gen2emu.cli", "tags", "warehouse", "--bind", endpoint]
        command += [f"--set=population.tags={tag_count}", f"--seed={secrets.randbits(31)}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                with Remote(endpoint) as backend:
                    yield backend, psutil.Process(process.pid)
            finally:
                process.kill()


def _measure_slot_rate(reader: Reader, tag_count: int) -> float:
    start_s = time.perf_counter()
    inventory = reader.identify()
    assert inventory.identified == tag_count
    return inventory.slots.total / (time.perf_counter() - start_s)


def _measure_identification() -> Iterator[Measurement]:
    for tag_count in (3_000, 30_000):
        with connect_to_tags(tag_count) as (backend, _):
            now_ns = 0
            for policy, min_rate in _MIN_SLOTS_PER_S.items():
                reader = Reader(backend, q_estimator=policy)
                reader.advance_clock_to(now_ns)
                inventory_count = 1 + max(3, min_rate // (10 * tag_count))
                rates = [_measure_slot_rate(reader, tag_count) for _ in range(inventory_count)]
                now_ns = reader.now_ns
                name = f"Identify {tag_count:,} tags over ZeroMQ, {policy}"
                yield Measurement(name, statistics.median(rates[1:]), "slots/s", min_rate)


def _measure_access_and_idle_load() -> Iterator[Measurement]:
    with connect_to_tags(3_000) as (backend, process):
        reader = Reader(backend)

        def read_tids() -> None:
            assert len(reader.identify(access=[Operation("read", "tid")]).accessed) == 3_000

        rate = 3_000 / measure_median_s(read_tids, 3, time.perf_counter)
        yield Measurement("Read the TIDs of 3,000 tags over ZeroMQ", rate, "tags/s", 30_000)
        time.sleep(1)
        load = process.cpu_percent(_IDLE_S)
        yield Measurement("CPU load of an idle tag process", load, "%", max_value=1)


def _measure_whole_runs() -> Iterator[Measurement]:
    for name, max_ratio in _MAX_RUN_RATIOS.items():
        ratios = []
        for _ in range(4):
            remote_run = run_command("run", name, "--json")
            local_run = run_command("run", name, "--json", "--in-process")
            assert remote_run.stdout == local_run.stdout
            ratios.append(remote_run.wall_s / local_run.wall_s)
        ratio = statistics.median(ratios[1:])
        yield Measurement(f"`run {name}` over `--in-process`", ratio, "×", max_value=max_ratio)


def run_benchmark() -> Iterator[Measurement]:
    yield from _measure_identification()
    yield from _measure_access_and_idle_load()
    yield from _measure_whole_runs()
