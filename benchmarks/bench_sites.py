"""Sites: moving tags, several readers and `why`, through the library, ZeroMQ and the CLI."""

import json
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gen2emu.scenarios import Result, TagProcess, from_dict, load, run

from .harness import Measurement, measure_median_command, run_command

_CONTINUOUS_READING_SETTINGS = {
    "readers.west.window_s": [0, 1],
    "readers.east.window_s": [0, 1],
    "reader.target": "dual",
    "expect": [],
}
_EPC_HEX_DIGITS = 24


def _draw_seed() -> int:
    return secrets.randbelow(2**31)


def _load_with_random_seed(name: str, settings: dict[str, object] | None = None) -> Any:
    return load(name, {"seed": _draw_seed()} | (settings or {}))


def _measure_speed(
    create_site: Callable[[], Any], is_valid: Callable[[Result], bool], repeat_count: int = 3
) -> float:
    """Return the median simulated seconds per CPU second, including setup and the summary."""
    speeds = []
    for _ in range(repeat_count):
        site, start_s = create_site(), time.process_time()
        result = run(site)
        speeds.append(site.duration_s / (time.process_time() - start_s))
        assert is_valid(result), (site.name, site.seed)
    return statistics.median(speeds)


def _has_high_read_rate(result: Result) -> bool:
    """Check looser limits than [[expect]], which a random seed can miss by one tag."""
    return (result.summary["read_rate"] or 0) > 0.97 and result.summary["strays_read"] <= 1


def _measure_bundled_sites() -> Iterator[Measurement]:
    run("conveyor")  # compiles the kernels
    for name, repeat_count, min_speed in [
        ("dock-door", 15, 200),
        ("conveyor", 5, None),
        ("shelf", 5, None),
        ("two-readers", 5, None),
        ("cycle-count", 1, None),
    ]:
        create_site = partial(_load_with_random_seed, name)
        speed = _measure_speed(create_site, _has_high_read_rate, repeat_count)
        yield Measurement(f"`{name}`", speed, "× real time", min_speed)
    create_site = partial(_load_with_random_seed, "two-readers", _CONTINUOUS_READING_SETTINGS)
    speed = _measure_speed(create_site, _has_high_read_rate)
    yield Measurement("`two-readers`, both reading all the time", speed, "× real time")


def _create_moving_site(tag_count: int, arrive_singly: bool, duration_s: float) -> Any:
    """Create a site whose tags move back and forth through the dock door.

    No tag is ever out of range, so every link budget is computed every 10 ms, and the reader
    always has tags to read.
    """
    group = {
        "tags": 0 if arrive_singly else tag_count,
        "size": [1, 1.2, 1.5],
        "loss_db_per_m": 8,
        "path": [[0, -3, 0.9], [0, 3, 0.9], [0, -3, 0.9]],
        "speed_m_per_s": 1.5,
        "at_end": "repeat",
    }
    arrivals = {"kind": "arrival", "every_s": 0.5 / tag_count, "until_s": 0.5}
    return from_dict(
        load("dock-door").model_dump(include={"antennas", "walls"})
        | {
            "seed": _draw_seed(),
            "duration_s": duration_s,
            "reader": {"link": "speedway-4", "target": "dual"},
            "groups": [group],
            "events": [arrivals] if arrive_singly else [],
        }
    )


def _has_read_continuously(result: Result) -> bool:
    world_read_count = result.summary["readers"][0]["reads"]
    reader_read_count = sum(report["inventory"]["reads"] for report in result.rounds)
    return world_read_count == reader_read_count > 200 * result.summary["duration_s"]


def _measure_moving_tags() -> Iterator[Measurement]:
    for arrive_singly, label in [(False, "on one pallet"), (True, "each on its own")]:
        for tag_count, duration_s in [(1_000, 30), (10_000, 30), (100_000, 10)]:
            create_site = partial(_create_moving_site, tag_count, arrive_singly, duration_s)
            speed = _measure_speed(create_site, _has_read_continuously)
            min_speed = 60 if tag_count == 10_000 else None
            yield Measurement(
                f"{tag_count:,} moving tags, {label}", speed, "× real time", min_speed
            )


def _measure_zeromq_run(name: str, duration_s: float = 60) -> Measurement:
    site = _load_with_random_seed(name, {"duration_s": duration_s, "expect": []})
    end_times_s: list[float] = []
    with TagProcess() as tags:
        result = run(site, tags=tags, on_round=lambda _: end_times_s.append(time.monotonic()))
    assert result == run(site)
    speed = duration_s * (1 - 1 / len(end_times_s)) / (end_times_s[-1] - end_times_s[0])
    return Measurement(f"`{name}` over ZeroMQ, after its first round", speed, "× real time")


def _measure_commands(directory: Path) -> Iterator[Measurement]:
    for name in ("dock-door", "two-readers"):
        for options in (["--in-process"], []):
            settings = ("--seed", _draw_seed(), "--set", "expect=[]", "--json")
            command_run = measure_median_command("run", name, *options, *settings, repeat_count=1)
            assert json.loads(command_run.stdout)["read_rate"] > 0.97
            yield Measurement(" ".join([f"`run {name}`", *options]), command_run.wall_s, "s")

    groups = load("cycle-count").model_dump()["groups"]
    for scale in (1, 10):
        size_options = [
            f"--set=groups.{index}.tags={scale * group['tags']}"
            for index, group in enumerate(groups)
        ]
        output_directory, tag_count = directory / str(scale), 100_000 * scale
        options = ("--in-process", "--seed", _draw_seed(), "--set", "expect=[]", "--json")
        command_run = run_command(
            "run", "cycle-count", *size_options, *options, "--out", output_directory
        )
        summary = json.loads(command_run.stdout)
        assert summary["tags"] == tag_count and summary["read"] > 97_000
        yield Measurement(f"`run cycle-count --out`, {tag_count:,} tags", command_run.wall_s, "s")
        yield Measurement("Its peak memory", command_run.peak_mb, "MB")
        command_run = run_command("why", output_directory, "--json")
        missed_count = sum(json.loads(command_run.stdout)["missed"].values())
        assert missed_count == tag_count - summary["read"]
        yield Measurement("`why` on that run", command_run.wall_s, "s")
        yield Measurement("Its peak memory", command_run.peak_mb, "MB")


def _measure_epc_list_loading(directory: Path) -> Iterator[Measurement]:
    for epc_count in (100_000, 1_000_000):
        digits = secrets.token_hex(_EPC_HEX_DIGITS // 2 * epc_count).upper()
        offsets, path = range(0, len(digits), _EPC_HEX_DIGITS), directory / "epcs.csv"
        path.write_text("\n".join(digits[offset : offset + _EPC_HEX_DIGITS] for offset in offsets))
        settings = {"groups.0.sgtin": None, "groups.0.tags": epc_count, "groups.0.epcs": str(path)}
        start_s = time.process_time()
        site: Any = load("dock-door", settings)
        yield Measurement(f"Load a list of {epc_count:,} EPCs", time.process_time() - start_s, "s")
        assert "".join(site.groups[0].epcs) == digits


def run_benchmark() -> Iterator[Measurement]:
    """Yield every measurement of this topic."""
    yield from _measure_bundled_sites()
    yield from _measure_moving_tags()
    yield from map(_measure_zeromq_run, ("conveyor", "two-readers"))
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_commands(Path(directory))
        yield from _measure_epc_list_loading(Path(directory))
