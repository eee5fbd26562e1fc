"""Q policy plug-ins, the Gymnasium environment, and the forest and ACOS baselines."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numba

from gen2emu.protocols import KEEP_Q, QPolicyPlugin, SlotOutcome, SlotReport, register_plugin
from gen2emu.reader import Monitor, Reader
from gen2emu.scenarios import InProcess
from gen2emu.scenarios.environment import ENVIRONMENT_ID, KEEP_Q_ACTION
from gen2emu.tags import Population

from .bench_zeromq import connect_to_tags
from .harness import Measurement, measure_median_s

_TAG_COUNT = 10_000
_STEP_COUNT = 50_000


def _run_q_algorithm(state: Any, slot: SlotReport) -> int:
    if slot.outcome == SlotOutcome.EMPTY:
        state.qfp = max(0.0, state.qfp - 0.3)
    elif slot.outcome == SlotOutcome.COLLIDED:
        state.qfp = min(15.0, state.qfp + 0.3)
    q = int(state.qfp + 0.5)
    return KEEP_Q if q == slot.q else q


def _reset_qfp(state: Any, q: int) -> int:
    state.qfp = float(q)
    return q


def _measure_policies(
    backend: Any, label: str, min_python_rate: int | None
) -> Iterator[Measurement]:
    readers = [Reader(backend, q_estimator=name) for name in ("q-algorithm", "python", "numba")]
    rates: list[list[float]] = [[], [], []]
    for _ in range(7):  # interleaved, so that a load spike does not affect only one
        for reader, reader_rates in zip(readers, rates, strict=True):
            reader.advance_clock_to(max(other.now_ns for other in readers))
            start_s = time.perf_counter()
            slot_count = reader.identify().slots.total
            reader_rates.append(slot_count / (time.perf_counter() - start_s))
    builtin_rate, python_rate, numba_rate = map(statistics.median, rates)
    name = f"Q algorithm as a plug-in, {_TAG_COUNT:,} tags {label}"
    yield Measurement(f"{name}: Python", python_rate, "slots/s", min_python_rate)
    yield Measurement(f"{name}: numba", numba_rate, "slots/s")
    yield Measurement(f"{name}: numba over built-in time", builtin_rate / numba_rate, "×", None, 2)


def _measure_environment() -> Measurement:
    environment = gymnasium.make(ENVIRONMENT_ID)

    def run_steps() -> None:
        action = environment.reset()[1]["tag_count"].bit_length()
        for _ in range(_STEP_COUNT):
            observation, _, is_terminated, is_truncated, _ = environment.step(action)
            remaining_count, action = observation[2], KEEP_Q_ACTION
            if is_terminated or is_truncated:
                action = environment.reset()[1]["tag_count"].bit_length()
            elif not remaining_count:
                action = int(2 * observation[5]).bit_length()

    rate = _STEP_COUNT / measure_median_s(run_steps)
    return Measurement("Gymnasium, default settings, with resets", rate, "steps/s", 100_000)


def run_benchmark() -> Iterator[Measurement]:
    for name, function in (("python", _run_q_algorithm), ("numba", numba.njit(_run_q_algorithm))):
        register_plugin("q_policy", name, QPolicyPlugin(function, {"qfp": 0.0}, _reset_qfp))
    yield from _measure_policies(InProcess(Population(_TAG_COUNT)), "in process", 200_000)
    with connect_to_tags(_TAG_COUNT) as (backend, _):
        yield from _measure_policies(backend, "over ZeroMQ", None)
    yield _measure_environment()
    reader = Reader(InProcess(Population(_TAG_COUNT)), q_estimator="forest")
    forest_s = measure_median_s(reader.identify)
    yield Measurement(f"Identify {_TAG_COUNT:,} tags, forest", forest_s, "s", max_value=1)
    acos_s = measure_median_s(Monitor(reader, ["acos"]).observe, 3)
    yield Measurement(f"One round of ACOS, {_TAG_COUNT:,} tags", acos_s, "s", max_value=1)
