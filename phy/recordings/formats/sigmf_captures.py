"""SigMF capture segments: the samples lost between them, and their values in a window."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from ..recording import Capture, SampleGap

START_KEY, _GLOBAL_INDEX_KEY, _DATETIME_KEY = (
    f"core:{name}" for name in ("sample_start", "global_index", "datetime")
)
_MIN_CLOCK_ERROR_S = 2e-6  # two times, each truncated to microseconds


def find_sample_gaps(captures: Sequence[Capture], rate_hz: float | None) -> tuple[SampleGap, ...]:
    """Return a gap at each capture whose global index, or else its time, skips samples."""
    gaps, rate_hz = [], rate_hz if rate_hz and 1 <= rate_hz <= 1e12 else None
    for previous, capture in pairwise(captures):
        stored_count, lost_count = capture[START_KEY] - previous[START_KEY], 0
        if _GLOBAL_INDEX_KEY in capture:
            previous_index = previous.get(_GLOBAL_INDEX_KEY, previous[START_KEY])
            lost_count = capture[_GLOBAL_INDEX_KEY] - previous_index - stored_count
        elif rate_hz and (start := _parse_time(previous)) and (end := _parse_time(capture)):
            lost_s = (end - start).total_seconds() - stored_count / rate_hz
            resolution_s = min(map(_get_time_resolution_s, (previous, capture)))
            lost_count = round(lost_s * rate_hz) if abs(lost_s) > resolution_s else 0
        if lost_count:
            gaps.append(SampleGap(capture[START_KEY], max(lost_count, 0) or None))
    return tuple(gaps)


def slice_captures(
    captures: Sequence[Capture], start: int, stop: int, rate_hz: float
) -> list[Capture]:
    """Return the captures of samples `start` to `stop`, as a file of only those samples has."""
    sliced = [capture for capture in captures if start < capture[START_KEY] < stop]
    for first in [capture for capture in captures if capture[START_KEY] <= start][-1:]:
        first, skipped_count = dict(first), start - first[START_KEY]
        if skipped_count and (start_time := _parse_time(first)):
            start_time += timedelta(seconds=skipped_count / rate_hz)
            first[_DATETIME_KEY] = f"{start_time:%Y-%m-%dT%H:%M:%S.%f}Z"
        if any(_GLOBAL_INDEX_KEY in capture for capture in (first, *sliced)):
            global_index = first.get(_GLOBAL_INDEX_KEY, first[START_KEY])
            first[_GLOBAL_INDEX_KEY] = global_index + skipped_count
        sliced.insert(0, first)
    return [capture | {START_KEY: max(capture[START_KEY] - start, 0)} for capture in sliced]


def _parse_time(capture: Capture) -> datetime | None:
    """Return the capture's time in UTC, or None if it has no valid one."""
    try:
        time = datetime.fromisoformat(capture.get(_DATETIME_KEY, ""))
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def _get_time_resolution_s(capture: Capture) -> float:
    fraction_digits = capture[_DATETIME_KEY].partition(".")[2].rstrip("Z")
    return max(0.1 ** len(fraction_digits), _MIN_CLOCK_ERROR_S)
