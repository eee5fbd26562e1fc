"""The speedup of `gen2emu sweep` on two cores, and its overhead per run. Needs two idle cores."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gen2emu.scenarios import run_sweep

from .harness import CommandRun, Measurement, measure_median_s, run_command

VARY_OPTIONS = [
    "--vary",
    "reader.q_estimator=ilcm,q-algorithm",
    "--vary",
    "population.tags=1000,4000,9000",
]
MINIMAL_SETTINGS = {"rounds": 1, "population.tags": 10, "churn.estimators": []}


def _run_sweep_command(
    output_directory: Path, first_seed: int, worker_count: int, seed_count: int
) -> CommandRun:
    options = ["--seed", first_seed, "--seeds", seed_count, "--workers", worker_count, "--json"]
    return run_command("sweep", "warehouse", *VARY_OPTIONS, *options, "--out", output_directory)


def _measure_speedup(directory: Path, seed: int) -> Iterator[Measurement]:
    """Start-up and plotting are serial, so only the long sweep has a speedup target."""
    _run_sweep_command(directory / "warm-up", seed, 1, 1)
    for seed_count, min_speedup in ((20, None), (200, 1.8)):
        serial = _run_sweep_command(directory / f"{seed_count}-1", seed, 1, seed_count)
        parallel = _run_sweep_command(directory / f"{seed_count}-2", seed, 2, seed_count)
        resumed = _run_sweep_command(directory / f"{seed_count}-2", seed, 2, seed_count)
        serial_json, parallel_json, resumed_json = (
            json.loads(command_run.stdout) for command_run in (serial, parallel, resumed)
        )
        run_count = serial_json["runs"]
        assert serial_json["table"] == parallel_json["table"] == resumed_json["table"]
        assert resumed_json["reused"] == run_count
        name = f"sweep of {run_count:,} warehouse runs, whole command"
        speedup, cpu_ratio = serial.wall_s / parallel.wall_s, parallel.cpu_s / serial.cpu_s
        yield Measurement(f"{name}: one core", serial.wall_s, "s")
        yield Measurement(f"{name}: two cores against one", speedup, "×", min_speedup)
        yield Measurement(f"{name}: CPU time on two cores against one", cpu_ratio, "×")
        yield Measurement(f"{name}: peak memory of a process", parallel.peak_mb, "MB")
        yield Measurement(f"{name}: resumed with all runs finished", resumed.wall_s, "s")


def _measure_overhead_per_run(directory: Path, seed: int) -> Iterator[Measurement]:
    """The overhead per run should not grow with the number of runs."""
    for seed_count in (200, 2000):

        def run_minimal_sweep(seed_count: int = seed_count) -> None:
            (setting,) = run_sweep(
                "warehouse",
                {},
                out=directory,
                seeds=seed_count,
                settings=MINIMAL_SETTINGS | {"seed": seed},
                workers=1,
                overwrite=True,
            ).settings
            assert setting.metrics["identified"] == (10, 10, 10, seed_count)

        duration_s = measure_median_s(run_minimal_sweep, repeat_count=1)
        name = f"sweep of {seed_count:,} runs of 10 tags, from Python: each run"
        yield Measurement(name, duration_s / seed_count * 1e3, "ms")


def run_benchmark() -> Iterator[Measurement]:
    for benchmark in (_measure_speedup, _measure_overhead_per_run):
        with tempfile.TemporaryDirectory() as directory:
            yield from benchmark(Path(directory), secrets.randbits(32))
