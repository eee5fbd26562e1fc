"""The `audit` function, and the loop that runs the kernel over batches of frames."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError
from ..phy.bits import PackedBits
from .accumulator import ACCUMULATOR
from .inputs.frames import FrameBatch, create_blank_rows
from .inputs.sources import FrameSource, open_frame_batches
from .kernel import check_rows
from .plugin_formats import annotate_plugin_commands
from .protocol_state import create_protocol_states
from .report import Report, Violation
from .report_builder import build_report, create_violation

DEFAULT_VIOLATIONS_PER_RULE = 1000


class Auditor:
    """An audit in progress. It stores the first `max_violations_per_rule` of each rule."""

    def __init__(self, strict: bool, max_violations_per_rule: int) -> None:
        self._accumulators = np.zeros(1, ACCUMULATOR)
        self._accumulator = self._accumulators[0]
        self._accumulator["is_strict"] = strict
        self._accumulator["max_findings_per_rule"] = max_violations_per_rule
        self._accumulator["rule_statistics"]["min_margin"] = np.inf
        self._protocol_states = create_protocol_states()
        self._violations: list[Violation] = []
        self._notes: dict[str, None] = {}  # an ordered set

    def check_batch(self, batch: FrameBatch) -> None:
        """Check the next `batch`, and fill in the output fields of its rows."""
        accumulator, next_index = self._accumulator, 0
        accumulator["resolution_ns"] = batch.resolution_ns
        accumulator["has_all_replies"] = batch.has_all_replies
        accumulator["has_plugin_formats"] = False
        self._notes |= dict.fromkeys(batch.notes)
        while next_index < len(batch.rows):
            next_index = self._run_kernel(batch.rows, batch.bits, batch.collision_mask, next_index)
            if accumulator["needs_plugin_formats"]:
                annotate_plugin_commands(batch)
                accumulator["has_plugin_formats"], accumulator["needs_plugin_formats"] = True, False
            for finding in accumulator["findings"][: accumulator["finding_count"]]:
                row_index = finding["row_index"]
                frame_name = batch.parse_frame(row_index).name
                self._violations.append(
                    create_violation(finding, batch.rows[row_index], frame_name)
                )
            accumulator["finding_count"] = 0

    def finish_report(self) -> Report:
        """Close the air-time accounting, and return the report for all batches."""
        no_bits = np.zeros(0, np.uint8)
        self._run_kernel(create_blank_rows(0), no_bits, no_bits, 0)
        return build_report(self._accumulator, self._violations, list(self._notes))

    def _run_kernel(
        self, rows: NDArray[Any], bits: PackedBits, collision_mask: PackedBits, start_index: int
    ) -> int:
        # A trace's buffers are read-only. Making all so means that the kernel compiles only once.
        bits, collision_mask = bits.view(), collision_mask.view()
        bits.flags.writeable = collision_mask.flags.writeable = False
        return check_rows(
            self._accumulators, self._protocol_states, rows, bits, collision_mask, start_index
        )


def audit(
    source: FrameSource,
    *,
    strict: bool = False,
    rate_hz: float | None = None,
    keep: int = DEFAULT_VIOLATIONS_PER_RULE,
) -> Report:
    """Check every frame of `source` against the Gen2 standard.

    Args:
        source: Path of a run's output directory, a trace, a recording or a CSV file of frames; or
            an open recording.
        strict: Check the nominal link against the standard instead of its own timing model, and
            count CRC errors caused by an emulated channel's noise as violations.
        rate_hz: Sample rate of the recording or logic analyser, in Hz.
        keep: Maximum number of violations to describe per rule. All violations are counted.

    Returns:
        The verdict for each rule, the violations and the air-time budget.

    Raises:
        InputError: `source` is missing or malformed, or has no frame to which a rule applies.
    """
    auditor = Auditor(strict, keep)
    for batch in open_frame_batches(source, rate_hz):
        auditor.check_batch(batch)
    report = auditor.finish_report()
    if not any(verdict.checks for verdict in report.rules):
        source_name = source if isinstance(source, str | PathLike) else "the input"
        raise InputError(
            f"{source_name} has no frames that can be checked. It needs at least one command "
            "with its bits."
        )
    return report
