"""Time and memory to reject an input past each limit of docs/limits.md."""

import json
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .harness import Measurement, run_command

_MAX_MEMORY_BYTES, _MAX_CPU_S = 1 << 30, 20
_TEXT_FILES = {
    "deep.toml": "seed = " + "[" * 100_000,
    "wide.csv": "epc,time" + ",more" * 2_000 + "\n3000,1" + ",0" * 2_000 + "\n",
    "long-frame.csv": f"start_us,end_us,direction,bits\n0,9e9,reader,{'01' * 1_000_000}\n",
}
_SPARSE_FILE_NAMES = ["huge.toml", "huge.csv", "huge.json"]

# A command, and the text that its error must contain.
_CASES = [
    ("run warehouse --set=population.tags=20000001", "20000000"),
    ("run warehouse --set=population.arrivals_per_round=1e7", "20000000"),
    ("run warehouse --set=rounds=1000001", "1000000"),
    ("run warehouse --set=churn.frame=4294967296", "4294967295"),
    ("run warehouse --set=churn.frame=100000001", "100000000"),
    ("run warehouse --set=reader.initial_q=16", "15"),
    ("run collisions --set=iq.rate_hz=1e9", "20"),
    ("run huge.toml", "16 MB"),
    ("run deep.toml", "nested"),
    ("run dock-door --set=groups.0.tags=5000001", "5000000"),
    ("run dock-door --set=duration_s=1e9", "2678400"),
    ("count --empty=40000 --single=1 --collided=1", "32768"),
    ("plan --departed=1e12 --remaining=1 --new=1", "1000000000"),
    ("churn huge.json huge.json", "600000000"),
    ("audit huge.csv", "1000 MB"),
    ("audit long-frame.csv", "40000"),
    ("replay huge.csv", "1000 MB"),
    ("replay wide.csv", "1000"),
    ("sweep warehouse --seeds=2000000 --out=sweep", "1000000"),
]


def _set_resource_limits() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_S, _MAX_CPU_S))


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in _TEXT_FILES.items():
            Path(scratch, name).write_text(text)
        for name in _SPARSE_FILE_NAMES:
            with Path(scratch, name).open("w") as file:
                file.write("start_us,end_us\n" * 10_000)
                file.truncate(10**10)
        rejections = []
        for command, limit in _CASES:
            rejection = run_command(
                *command.split(), "--json", status=2, cwd=scratch, preexec_fn=_set_resource_limits
            )
            assert limit in json.loads(rejection.stdout)["error"].replace(",", ""), rejection.stdout
            rejections.append(rejection)
    name = f"{len(_CASES)} inputs past a limit"
    yield Measurement(
        f"{name}: maximum time to reject",
        max(rejection.wall_s for rejection in rejections),
        "s",
        max_value=3,
    )
    yield Measurement(
        f"{name}: maximum memory",
        max(rejection.peak_mb for rejection in rejections),
        "MB",
        max_value=300,
    )
