"""The first use of each command on an empty compile cache, and `gen2emu compile`."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .harness import Measurement, run_command

_RECORD_IQ = ("--set=population.tags=20", "--set=rounds=1", "--set=iq.record_s=0.05")
# In order of use. Release 0.1.0 took 116 s for all but the first, on the reference machine.
_COMMANDS = [
    ("run", "warehouse", "--out=rounds"),
    ("run", "warehouse", "--in-process"),
    ("audit", "rounds"),
    ("run", "dock-door", "--out=site"),
    ("report", "site"),
    ("decode", "../iq/iq.sigmf-meta"),
    ("run", "collisions"),
]


def _time_commands(directory: Path, environment: dict[str, str]) -> list[float]:
    directory.mkdir()
    return [run_command(*command, cwd=directory, env=environment).wall_s for command in _COMMANDS]


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        full_cache = directory / "full-cache"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(full_cache)}
        yield Measurement("`compile`", run_command("compile", env=environment).wall_s, "s")
        cached_paths = set(full_cache.rglob("*.nbc"))
        run_command("run", "collisions", *_RECORD_IQ, "--out=iq", cwd=directory, env=environment)
        _time_commands(directory / "warm", environment)
        new_count = len(set(full_cache.rglob("*.nbc")) - cached_paths)
        yield Measurement("Kernels that commands compile after it", new_count, "", max_value=0)

        environment["NUMBA_CACHE_DIR"] = str(directory / "empty-cache")
        first_s, *later_times_s = _time_commands(directory / "cold", environment)
    yield Measurement("First `run warehouse`", first_s, "s", max_value=15)
    for command, time_s in zip(_COMMANDS[1:], later_times_s, strict=True):
        yield Measurement(f"Then the first `{' '.join(command)}`", time_s, "s")
    yield Measurement("The total of those", sum(later_times_s), "s", max_value=58)
