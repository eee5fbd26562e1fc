"""Count estimators: speed, error relative to the Bayes limit, and the size of the exported C."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gen2emu.estimators import count_tags, exam, posterior, simulate_frames
from gen2emu.estimators.nn.model_file import DEFAULT_MODEL_PATH
from gen2emu.studies.count.published_results import FRAME_SIZES

from .cortex_m import count_instructions
from .harness import Measurement, measure_median_command, measure_median_s, run_command

FIRMWARE_SOURCE = """#include "gen2emu_count.h"
uint8_t choose_q(uint16_t empty, uint16_t single, uint16_t collided)
{ return gen2emu_next_q(gen2emu_count_tags(empty, single, collided), single); }
"""
FIRMWARE_FLAGS = [
    "-mthumb",
    "-Os",
    "-ffreestanding",
    "-nostdlib",
    "-fstack-usage",
    "-Wl,-e,choose_q",
]


def run_benchmark() -> Iterator[Measurement]:
    rng = np.random.default_rng()
    for frame_size in (16, 256, 32768):
        yield _measure_simulation_rate(frame_size, rng)
    for method in ("ilcm", "nn"):
        yield from _measure_estimate_time(method, rng)
    for frame_size in (256, 32768):
        yield _measure_posterior_time(frame_size, rng)
    yield from _measure_count_command()
    yield from _measure_nn_accuracy()
    model_bytes = DEFAULT_MODEL_PATH.stat().st_size
    yield Measurement("`nn`: its model file", model_bytes, "bytes", max_value=4000)
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_training(Path(directory), int(rng.integers(2**31)))
        if shutil.which("arm-none-eabi-gcc"):
            yield from _measure_firmware_size(Path(directory))


def _measure_simulation_rate(frame_size: int, rng: np.random.Generator) -> Measurement:
    tag_counts = np.full(2**24 // frame_size, frame_size)

    def simulate_and_check() -> None:
        single_fraction = simulate_frames(frame_size, tag_counts, rng)[1].mean() / frame_size
        assert abs(single_fraction - (1 - 1 / frame_size) ** (frame_size - 1)) < 0.001

    slots_per_s = 2**24 / measure_median_s(simulate_and_check)
    name = f"Frame Monte Carlo, {frame_size:,} tags in as many slots"
    return Measurement(name, slots_per_s / 1e6, "M slots/s", min_value=60)


def _measure_estimate_time(method: str, rng: np.random.Generator) -> Iterator[Measurement]:
    tag_counts = rng.integers(50, 1000, 20_000)
    frames = simulate_frames(256, tag_counts, rng)
    rows = frames.T.tolist()

    def check_estimates(estimates: ArrayLike) -> None:
        assert np.abs(np.array(estimates) / tag_counts - 1).mean() < 0.1  # ILCM's is about 0.07

    scalar_s = measure_median_s(
        lambda: check_estimates([count_tags(*row, method=method) for row in rows])
    )
    name = f"One `{method}` decision from Python"
    yield Measurement(name, scalar_s / len(rows) * 1e6, "µs", max_value=5)
    array_s = measure_median_s(lambda: check_estimates(count_tags(*frames, method=method)))
    yield Measurement(f"`{method}` on arrays", array_s / len(rows) * 1e9, "ns per frame")


def _measure_posterior_time(frame_size: int, rng: np.random.Generator) -> Measurement:
    def measure_frame_s(tag_count: int) -> float:
        slot_counts = simulate_frames(frame_size, tag_count, rng).tolist()

        def compute_and_check() -> None:
            distribution = posterior(*slot_counts)
            low, high = distribution.interval(0.999999)
            assert low <= tag_count <= high and low <= distribution.median <= high

        return measure_median_s(compute_and_check)

    max_time_s = max(
        measure_frame_s(int(load * frame_size)) for load in np.geomspace(0.01, 3.9, 40)
    )
    name = f"`bayes` with its interval, L = {frame_size:,}, the slowest of 40 loads"
    return Measurement(name, max_time_s * 1e3, "ms", max_value=1)


def _measure_count_command() -> Iterator[Measurement]:
    frame_options = "--empty", 55, "--single", 79, "--collided", 122
    for method in ("nn", "ilcm", "bayes"):
        command_run = measure_median_command("count", *frame_options, "--method", method, "--json")
        assert 399 < json.loads(command_run.stdout)["tags"] < 410
        label = f"`gen2emu count --method {method}`"
        yield Measurement(f"{label}, whole command", command_run.wall_s, "s", max_value=1)
        if method == "bayes":
            yield Measurement(f"{label}: peak memory", command_run.peak_mb, "MB")


def _measure_nn_accuracy() -> Iterator[Measurement]:
    excess_percents = {}
    for frame_size in (2**q for q in range(16)):
        evaluation_set = exam(frame_size)
        mae = evaluation_set.score(count_tags(*evaluation_set.frames)).mae
        excess_percents[frame_size] = 100 * (mae / evaluation_set.limit.mae - 1)
    label = "`nn`: MAE above the limit, worst of"
    max_paper_excess = max(excess_percents[frame_size] for frame_size in FRAME_SIZES)
    yield Measurement(f"{label} the paper's six sizes", max_paper_excess, "%", max_value=0.5)
    yield Measurement(f"{label} all 16", max(excess_percents.values()), "%", max_value=2)


def _measure_training(directory: Path, seed: int) -> Iterator[Measurement]:
    command_run = run_command("train", "--seed", seed, "--out", directory / "nn.json", "--json")
    scores = json.loads(command_run.stdout)["scores"]
    max_excess = max(score["mae"] / score["limit"] - 1 for score in scores)
    yield Measurement("`gen2emu train`, with its scoring", command_run.cpu_s, "s")
    yield Measurement("`gen2emu train`: peak memory", command_run.peak_mb, "MB")
    name = f"A new seed's ({seed}) MAE above the limit, worst Q"
    yield Measurement(name, 100 * max_excess, "%", max_value=0.5)


def _measure_firmware_size(directory: Path) -> Iterator[Measurement]:
    run_command("export", "--out", directory / "gen2emu_count.h")
    (directory / "firmware.c").write_text(FIRMWARE_SOURCE)
    for core in ("m0plus", "m3", "m4", "m7"):
        compiler = ["arm-none-eabi-gcc", f"-mcpu=cortex-{core}", *FIRMWARE_FLAGS]
        subprocess.run(
            [*compiler, "firmware.c", "-lgcc", "-o", "firmware"], cwd=directory, check=True
        )
        size_fields = subprocess.check_output(
            ["arm-none-eabi-size", directory / "firmware"]
        ).split()
        text_bytes, data_bytes, bss_bytes = map(int, size_fields[6:9])
        stack_usage_lines = (directory / "firmware.su").read_text().splitlines()
        stack_bytes = sum(int(line.split("\t")[1]) for line in stack_usage_lines)
        label = f"Exported C on Cortex-{core.upper()}"
        yield Measurement(f"{label}: flash", text_bytes + data_bytes, "bytes")
        yield Measurement(f"{label}: RAM", data_bytes + bss_bytes + stack_bytes, "bytes")
        for frame_size in FRAME_SIZES:
            counts = count_instructions(directory / "firmware", core, frame_size)
            name = f"{label}: instructions at L = {frame_size}, maximum of {len(counts)} frames"
            yield Measurement(name, max(counts), "instructions")
