"""Reconstruct a listed frame's logic levels from its bits and times."""

from itertools import accumulate, groupby

from ...phy.iq.line_coding import encode_reply
from ...phy.timing import DELIMITER_NS
from ..inputs.frames import COLLIDED_BIT
from .listing import ListedFrame

_DEFAULT_PULSE_TARI = 0.5


def compute_level_changes(frame: ListedFrame) -> list[tuple[float, int]]:
    """Return the time in µs and the new level of each edge of `frame`, ending at the idle level.

    The list is empty if the input does not determine the waveform.
    """
    if frame.coding is not None and COLLIDED_BIT not in frame.bits:
        half_period_levels = encode_reply(frame.bits, *frame.coding).tolist()
        runs = [(level, float(len(list(run)))) for level, run in groupby(half_period_levels)]
        idle_level = 0
    elif "tari" in frame.symbols_us and "rtcal" in frame.symbols_us:
        runs, idle_level = _compute_pie_runs(frame.bits, frame.symbols_us), 1
    else:
        return []
    offsets = list(accumulate((length for _, length in runs), initial=0.0))
    scale_us = (frame.end_us - frame.start_us) / offsets[-1]
    levels = [*(level for level, _ in runs), idle_level]
    return [
        (frame.start_us + offset * scale_us, level)
        for offset, level in zip(offsets, levels, strict=True)
    ]


def _compute_pie_runs(bits: str, symbols_us: dict[str, float]) -> list[tuple[int, float]]:
    """Return the level and the duration in µs of each constant run of a command's envelope."""
    tari_us, rtcal_us = symbols_us["tari"], symbols_us["rtcal"]
    pulse_us = symbols_us.get("pulse", _DEFAULT_PULSE_TARI * tari_us)
    lengths_us = [tari_us, rtcal_us, *([symbols_us["trcal"]] if "trcal" in symbols_us else [])]
    lengths_us += [rtcal_us - tari_us if bit == "1" else tari_us for bit in bits]
    runs = [(0, symbols_us.get("delimiter", DELIMITER_NS / 1e3))]
    for length_us in lengths_us:
        runs += [(1, max(length_us - pulse_us, 0.0)), (0, pulse_us)]
    return runs
