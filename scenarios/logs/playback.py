"""Replays a read log: a round schedule and a world for the common runner."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.errors import InputError
from ...phy.replies import extract_epc_bytes
from ...reader.churn.monitor_base import ChurnObservation
from ...reader.transceiver import MAX_WAIT_US
from ..config.common import MAX_ROUNDS, Scenario
from ..config.loader import from_dict
from ..results.model import Result
from ..runtime.in_process import InProcess
from ..runtime.runner import record_run
from ..runtime.sequential_driver import SequentialDriver
from ..worlds.control import ControlChannel, GroundTruth
from ..worlds.log_replay import LogReplayWorld, PresenceIntervals
from .loader import ReadLog, load_log
from .presence_intervals import derive_epcs, find_presence_intervals

MAX_HOLD_S = 1e9
_STEADY_STATE_ROUND_COUNT = 2000  # over a whole log in which the population does not change
_ROUNDS_PER_HOLD = 4  # while the population changes
_SETTABLE_KEYS = ("seed", "name", "reader", "churn", "chip", "faults")


def replay(
    log: ReadLog | str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    hold_s: float | None = None,
    period_s: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    on_progress: Callable[[float], object] | None = None,
) -> Result:
    """Run the emulated reader on a log's tags, during the periods when the real one was active.

    Args:
        log: A read log, or its path.
        settings: Scenario values by dotted key, under seed, name, reader, churn, chip or faults.
        hold_s: Seconds for which a tag stays present after a read. By default it is derived from
            the intervals between reads.
        period_s: Minimum seconds between the starts of two rounds. By default, rounds follow the
            changes in the population.
        out: Directory for the results and the trace.
        overwrite: Replace an earlier run in `out`.
        on_progress: Called after each round with the fraction of the log replayed, from 0 to 1.

    Returns:
        The complete result. Its summary describes the log and lists the unread tags.

    Raises:
        InputError: The log or an argument is invalid, `out` is not empty, or the replay needs
            more than 1,000,000 rounds.
    """
    if hold_s is not None and not 0 < hold_s <= MAX_HOLD_S:
        raise InputError(f"`hold_s` is {hold_s:g}, but must be above 0 and at most {MAX_HOLD_S:g}.")
    if period_s is not None and not 0 <= period_s <= MAX_HOLD_S:
        raise InputError(f"`period_s` is {period_s:g}, but must be from 0 to {MAX_HOLD_S:g}.")
    read_log = log if isinstance(log, ReadLog) else load_log(log)
    scenario = _build_scenario(read_log, settings or {})
    intervals = find_presence_intervals(read_log, hold_s)
    _check_round_count(read_log, _estimate_max_round_count(intervals, period_s))

    def open_driver(stack: ExitStack, trace: Path | None) -> _ReplayDriver:
        world = LogReplayWorld(scenario, trace, intervals, derive_epcs(read_log.ids))
        stack.enter_context(closing(world))
        return _ReplayDriver(world, read_log, period_s, on_progress)

    output_directory = Path(out) if out else None
    scenario.source_paths.add(read_log.path)
    return record_run(scenario, open_driver, output_directory, overwrite, store_scans=False)


def _estimate_max_round_count(intervals: PresenceIntervals, period_s: float | None) -> float:
    """Return an upper bound, except if `period_s` is 0: then only the replay itself can tell."""
    active_s = float(np.diff(intervals.active_periods_ns).sum()) / 1e9
    period_count = len(intervals.active_periods_ns)
    if period_s is None:
        change_count = 2 * len(intervals.tag_index)
        return period_count + min(change_count, _ROUNDS_PER_HOLD * active_s / intervals.hold_s)
    return period_count + (period_s and active_s / period_s)


def _check_round_count(log: ReadLog, round_count: float) -> None:
    if round_count >= MAX_ROUNDS:
        raise InputError(
            f"{log.path}: the replay would take over {MAX_ROUNDS:,} rounds. Increase `period_s` "
            "or `hold_s`, or select fewer rows with `where`."
        )


def _build_scenario(log: ReadLog, settings: Mapping[str, Any]) -> Scenario:
    for key in settings:
        if key.split(".")[0].lower() not in _SETTABLE_KEYS:
            raise InputError(
                f"`settings` {key}: the log determines the tags and the duration. "
                f"A replay can set {', '.join(_SETTABLE_KEYS)}."
            )
    document = {"name": log.path.stem, "rounds": MAX_ROUNDS, "population": {"tags": 0}}
    return from_dict(document, settings)


class _ReplayDriver(SequentialDriver):
    """Sequential rounds, with idle time inserted so that they follow the log."""

    def __init__(
        self,
        world: LogReplayWorld,
        log: ReadLog,
        period_s: float | None,
        on_log_progress: Callable[[float], object] | None,
    ) -> None:
        control = ControlChannel(world.handle_request)
        super().__init__(world.scenario, InProcess(world.population), control)
        self._world, self._log, self._period_s = world, log, period_s
        self._on_log_progress = on_log_progress
        self._read_epcs: set[bytes] = set()

    def schedule_rounds(self) -> Iterator[int]:
        rounds = zip(self._pace_rounds(), super().schedule_rounds(), strict=False)
        for replayed_fraction, deadline_ns in rounds:
            yield deadline_ns
            if self._on_log_progress:
                self._on_log_progress(replayed_fraction)

    def _pace_rounds(self) -> Iterator[float]:
        """Idle until each round is due, then yield the fraction of the log replayed."""
        reader, world, intervals = self.reader, self._world, self._world.intervals
        periods_ns = intervals.active_periods_ns.tolist()
        total_ns, replayed_ns = max(1, sum(end - start for start, end in periods_ns)), 0
        steady_period_ns = math.ceil(total_ns / _STEADY_STATE_ROUND_COUNT)
        # Every presence interval lasts at least `hold_s`, so this delay gives each one a round.
        max_delay_ns = round(intervals.hold_s * 1e9 / _ROUNDS_PER_HOLD)
        for start_ns, end_ns in periods_ns:
            due_ns = start_ns
            last_entry_ns = intervals.enter_ns[intervals.enter_ns.searchsorted(end_ns, "right") - 1]
            while True:
                while (idle_us := (due_ns - reader.now_ns) / 1e3) > 0:
                    reader.idle(min(idle_us, MAX_WAIT_US))
                round_start_ns = reader.now_ns
                world.advance_to(round_start_ns)
                if self._period_s is None:
                    due_ns = min(
                        round_start_ns + steady_period_ns, world.next_transition_ns + max_delay_ns
                    )
                else:
                    due_ns = round_start_ns + round(self._period_s * 1e9)
                due_ns = min(due_ns, end_ns)
                yield (replayed_ns + min(round_start_ns, end_ns) - start_ns) / total_ns
                if reader.now_ns >= end_ns and round_start_ns >= last_entry_ns:
                    break
            replayed_ns += end_ns - start_ns

    def observe_population(self) -> tuple[ChurnObservation | None, GroundTruth]:
        if self.monitor is None or self.scenario.churn.uses_marks:
            return super().observe_population()
        # A constant population during a seeded scan gives its estimates one ground truth.
        self._world.suspend_updates()
        observation, ground_truth = super().observe_population()
        self._world.resume_updates()
        return observation, ground_truth

    def _handle_reads(self, reads: NDArray[Any]) -> None:
        self._read_epcs.update(extract_epc_bytes(reads["bits"], reads["length"]))

    def extend_result(self, result: Result, output_directory: Path | None) -> None:
        log, intervals = self._log, self._world.intervals
        _check_round_count(log, len(result.rounds))
        result.summary = {
            **log.summary(),
            "hold_s": intervals.hold_s,
            "runs": len(intervals.active_periods_ns),
        }
        if self.settings.identify != "none":
            unread_ids = [
                tag_id
                for tag_id, epc in zip(log.ids, self._world.epcs, strict=True)
                if bytes.fromhex(epc) not in self._read_epcs
            ]
            result.summary["tags_read"] = log.tags - len(unread_ids)
            result.summary["unread"] = unread_ids
