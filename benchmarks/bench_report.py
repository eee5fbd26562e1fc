"""Time the report and the read export, from the library and from the command line."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet

from gen2emu.scenarios import export_reads, load, run, write_report
from gen2emu.scenarios.results.metrics import list_inventories

from .harness import Measurement, measure_median_s, run_command

# The scenario name and overrides of each run.
RUNS = {
    "the dock door": ("dock-door", {}),
    "the warehouse": ("warehouse", {}),
    "the warehouse, 120 rounds": ("warehouse", {"rounds": 120}),
    "the warehouse, 1,200 rounds": ("warehouse", {"rounds": 1200}),
    "the cycle count": ("cycle-count", {}),
}


def _measure_stored_run(run_name: str, directory: Path, read_count: int) -> Iterator[Measurement]:
    label = f"report of {run_name} ({read_count:,} reads)"

    def write_page() -> None:
        assert f"Reads<b>{read_count:,}</b>" in write_report(directory).read_text("utf-8")

    def write_export(path: Path) -> None:
        assert export_reads(directory, path, overwrite=True) == read_count

    yield Measurement(f"{label}: the page", measure_median_s(write_page, repeat_count=1), "s")
    yield Measurement(f"{label}: its size", (directory / "report.html").stat().st_size / 1e3, "kB")
    for suffix in ("csv", "parquet"):
        operation = partial(write_export, directory / f"reads.{suffix}")
        duration_s = measure_median_s(operation, repeat_count=1)
        yield Measurement(f"{label}: reads as {suffix}", duration_s, "s")
    export_path = directory / "all.parquet"
    command_run = run_command("report", directory, "--reads", export_path, "--json")
    assert json.loads(command_run.stdout)["reads"] == read_count
    assert pyarrow.parquet.read_metadata(export_path).num_rows == read_count
    yield Measurement(f"{label}: page and reads, whole command", command_run.wall_s, "s")
    yield Measurement(f"{label}: its peak memory", command_run.peak_mb, "MB")


def run_benchmark() -> Iterator[Measurement]:
    for run_name, (scenario_name, overrides) in RUNS.items():
        with tempfile.TemporaryDirectory() as directory:
            scenario = load(scenario_name, overrides | {"seed": secrets.randbits(32)})
            inventories = list_inventories(run(scenario, out=directory).rounds)
            read_count = sum(
                inventory.get("reads", inventory["identified"]) for inventory in inventories
            )
            yield from _measure_stored_run(run_name, Path(directory), read_count)
