"""Mark the rows that lost samples affect: those the file declares, and those a reply reveals."""

from collections.abc import Sequence

import numpy as np

from ...iq.synthesis import Samples
from ..recording import SampleGap
from .records import FailureCause, Rows, RowType

_FRAGMENT_MARGIN_US = 230  # the longest symbol: a gap this near a failed frame may have cut it
_HALF_PERIODS_PER_BLOCK, _MIN_BLOCK_COUNT = 16, 5
_MIN_CLOCK_COHERENCE = 0.35
_MIN_CLOCK_JUMP_RAD, _MIN_CARRIER_JUMP_RAD = 0.6, 0.15
_MAX_SILENT_ENERGY_RATIO = 0.12
_SUSPECT_CAUSES = frozenset(
    FailureCause[name] for name in ("BAD_CRC", "INTERFERENCE", "COLLISION", "WEAK", "OVERLAP")
)


class GapMarker:
    """Marks the rows of successive chunks for the gaps that a recording declares."""

    def __init__(self, gaps: Sequence[SampleGap], start: int, samples_per_us: float) -> None:
        self._gap_indices = np.array([gap.sample_index for gap in gaps], float)
        self._margin = _FRAGMENT_MARGIN_US * samples_per_us
        self._last_end = float(start)

    def mark_rows(self, rows: Rows) -> None:
        """Update `rows`, whose times are relative to the recording."""
        if not len(self._gap_indices) or not len(rows):
            return
        count_gaps_before = self._gap_indices.searchsorted
        starts, ends = rows["start"], rows["end"]
        gap_counts = count_gaps_before(np.append(self._last_end, ends))
        rows["follows_sample_loss"] |= np.diff(gap_counts) > 0
        self._last_end = float(ends[-1])
        # A gap directly after a command may have removed its last symbols.
        is_command = rows["row_type"] == RowType.COMMAND
        has_failed = (rows["cause"] != FailureCause.NONE) | (is_command & (rows["kind"] == 0))
        margins = self._margin * has_failed
        is_cut = count_gaps_before(starts - margins) < count_gaps_before(ends + margins)
        is_cut &= rows["row_type"] <= RowType.REPLY
        rows["is_disturbed"] |= is_cut
        is_corrupted = is_cut & ~rows["crc_ok"]
        rows["cause"][is_corrupted], rows["kind"][is_corrupted] = FailureCause.LOST_SAMPLES, 0


def mark_discontinuous_replies(rows: Rows, samples: Samples, dc_offset: complex) -> None:
    """Attribute to lost samples each failed reply with a CRC whose waveform skips ahead."""
    has_failed = (rows["cause"] != FailureCause.NONE) & (rows["length"] > 20)
    for index in np.flatnonzero(has_failed & (rows["row_type"] == RowType.REPLY)).tolist():
        row = rows[index]
        if row["cause"] in _SUSPECT_CAUSES and _is_discontinuous(
            samples[max(int(row["start"]), 0) : int(row["end"])] - dc_offset, row["half_period"]
        ):
            row["cause"], row["follows_sample_loss"] = FailureCause.LOST_SAMPLES, True


def _is_discontinuous(samples: Samples, half_period: float) -> bool:
    """Return whether a clean reply ends early, or its clock or carrier phase jumps once.

    Noise, a second tag and an impulse all leave these three unchanged, or change them throughout.
    """
    block_size, lag = round(_HALF_PERIODS_PER_BLOCK * half_period), max(int(half_period / 3), 1)
    block_count = (len(samples) - 2 * lag) // block_size
    if block_count < _MIN_BLOCK_COUNT:
        return False
    indices = np.arange(block_count * block_size)
    samples = samples.astype(complex)
    phase_step = np.angle(np.vdot(samples[:-1], samples[1:]))
    samples *= np.exp(-1j * phase_step * np.arange(len(samples)))
    sums = np.append(0, np.cumsum(samples))
    steps = sums[indices + 2 * lag] - 2 * sums[indices + lag] + sums[indices]
    edge_energies = (np.abs(steps) ** 2).reshape(block_count, -1)
    clock = np.exp(2j * np.pi * indices / half_period).reshape(block_count, -1)
    clock_phasors, energies = (edge_energies * clock).sum(1), edge_energies.sum(1)
    # The second block is in the preamble or just after it, so the tag is still modulating.
    is_active = energies > _MAX_SILENT_ENERGY_RATIO * energies[:2].min()
    active_count = int(np.flatnonzero(is_active).max(initial=-1)) + 1
    coherences = np.abs(clock_phasors[:active_count]) / (energies[:active_count] + 1e-60)
    if active_count < 2 or np.median(coherences) < _MIN_CLOCK_COHERENCE:
        return False
    carrier_phasors = np.diff(sums[::block_size])[:block_count]
    return (
        active_count < block_count
        or _has_phase_jump(clock_phasors, _MIN_CLOCK_JUMP_RAD)
        or _has_phase_jump(carrier_phasors, _MIN_CARRIER_JUMP_RAD)
    )


def _has_phase_jump(phasors: Samples, min_jump_rad: float) -> bool:
    """Return whether `phasors` rotate steadily, except for one lasting step."""
    rotations = phasors[1:] * phasors[:-1].conj()
    increments = np.angle(rotations * np.exp(-1j * np.median(np.angle(rotations))))
    index = int(np.abs(increments).argmax())
    is_near = np.abs(np.arange(len(increments)) - index) <= 1
    jump_rad = abs(np.angle(np.exp(1j * increments[is_near].sum())))
    return bool(jump_rad > max(min_jump_rad, 3 * np.abs(increments[~is_near]).max(initial=0)))
