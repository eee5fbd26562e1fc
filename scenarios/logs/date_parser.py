"""Parse dates and times of day as microseconds since 1970, with NaN for invalid cells.

Arrow parses ISO 8601, and dateutil every other form. dateutil takes 60 µs a call, so it receives
*templates*: cells whose clock is replaced by 01:00. A log has about one distinct template a day.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...base.tables.conversion import compute, is_majority_match, match_pattern

# Integer values, which a float represents exactly until the year 2255.
Microseconds = NDArray[np.float64]

US_PER_HOUR = 3600e6
US_PER_DAY = 24 * US_PER_HOUR
CLOCK_PATTERN = r"\d:\d:?\d"
COMPACT_TIMESTAMP_PATTERN = (
    r"^(20\d\d)([01]\d)([0-3]\d)[T_ -]?([0-2]\d)([0-5]\d)([0-6]\d)(?:[._](\d+)|(\d{3}|\d{6}))?Z?$"
)
DATE_ONLY_PATTERN = r"(?i)^(\d{1,4}|[a-z]{3,9})[-/. ](\d\d?|[a-z]{3,9})[-/., ]+\d{1,4}$"
TIME_ONLY_PATTERN = r"(?i)^\d+:[\d:.,]+[a-z. ]*([+-][\d:]+)?$"
_MINUTES_SECONDS_PATTERN = r"^\d+:\d\d[.,]\d+$"  # a spreadsheet's format mm:ss.0
_ISO_PATTERN = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"
_ISO_ZONE_PATTERN = r"(Z|[+-]\d\d(:?\d\d)?)"
_CLOCK_GROUPS_PATTERN = r"(?P<clock>\d+:\d\d?(?::\d\d?)?)(?:[.,:](?P<fraction>\d+))?"
_NUMERIC_DATE_REGEX = re.compile(r"(?<![\d:/.+-])(\d\d?)([-/. ])\d\d?[-/. ]+\d+(?![\d:])")
_YEAR_FIRST_REGEX = re.compile(r"(?<![\d:/.+-])\d{4}[-/. ]\w+[-/. ]\d")
# Spellings that dateutil rejects or misreads, in upper case.
_TEMPLATE_SUBSTITUTIONS = [
    (r"(GMT|UTC)(?=[+-]\d)", ""),  # dateutil inverts the sign of GMT+0100
    (r"\s*[(\[][\w/ +-]{6,}[)\]]$|(?<= [+-]\d{4}) [A-Z]+$", ""),  # a zone's name after its offset
    (r"\b([AP])\. ?M\.", r"\1M"),
    (r"^[^\W\d]+\.?,? (?=\d+[-/.]\d+[-/.]\d)", ""),  # a weekday in any language
    (r"\b([A-Z]{3})[A-Z]{2,}", r"\1"),  # many languages share a month's first three letters
    ("[年月]", "-"),
    ("[日_]", " "),
]
_MAX_TEMPLATES = 50_000
_MAX_TEMPLATE_LENGTH = 100
_MISSING_YEAR = 1904  # a leap year
# Only intervals matter, so a log in one zone is correct even if its abbreviation has two meanings.
_ZONE_NAMES_BY_OFFSET_HOURS = {
    **{-10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT"},
    **{-4: "AST EDT", -3.5: "NST", -3: "ADT", -2.5: "NDT", 0: "WET", 1: "CET MEZ WEST BST IST"},
    **{2: "EET CEST MESZ", 3: "EEST MSK", 8: "AWST", 9: "JST KST", 9.5: "ACST", 10: "AEST"},
    **{10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT"},
}
_ZONE_OFFSETS_S = {
    name: round(hours * 3600)
    for hours, names in _ZONE_NAMES_BY_OFFSET_HOURS.items()
    for name in names.split()
}


class AmbiguousTimeError(ValueError):
    """The cell at `row_index` has several meanings. The message continues the cell's value."""

    def __init__(self, row_index: int | np.integer, message: str) -> None:
        super().__init__(message)
        self.row_index = int(row_index)


class ParsedTimes(NamedTuple):
    """Times, and the period at which they wrap to 0 if they have no date."""

    times_us: Microseconds
    period_us: float | None = None


class _Template(NamedTuple):
    midnight_us: float = np.nan  # noon for a time after 12 PM
    zone: str = ""
    is_zone_known: bool = True
    has_year: bool = False


def parse_timestamps(cells: pa.Array, date_order: str | None = None) -> ParsedTimes:
    """Parse `cells`. `date_order` is "dmy", "mdy" or "ymd", and applies to ambiguous dates."""
    for pattern, zone in (
        (f"{_ISO_PATTERN}{_ISO_ZONE_PATTERN}$", "UTC"),
        (f"{_ISO_PATTERN}$", None),
    ):
        is_iso = match_pattern(cells, pattern)
        if not is_iso.any() or match_pattern(cells.filter(~is_iso), CLOCK_PATTERN).any():
            continue
        with suppress(pa.ArrowInvalid):
            times_us = np.full(len(cells), np.nan)
            timestamps = cells.filter(is_iso).cast(pa.timestamp("ns", zone))
            times_us[is_iso] = timestamps.cast(pa.int64()).to_numpy() // 1000
            return ParsedTimes(times_us)
    if is_majority_match(cells, _MINUTES_SECONDS_PATTERN):
        return _parse_minutes_seconds(cells)
    return _parse_free_form_timestamps(cells, date_order)


def expand_compact_timestamps(cells: pa.Array) -> pa.Array:
    """Convert timestamps without separators, such as 20240131235959, to ISO 8601."""
    iso_template = r"\1-\2-\3 \4:\5:\6.\7\80"
    return compute.replace_substring_regex(cells, COMPACT_TIMESTAMP_PATTERN, iso_template)


def format_spreadsheet_days(day_numbers: NDArray[np.float64]) -> pa.Array:
    """Convert a spreadsheet's serial day numbers to ISO dates."""
    day_numbers = np.where(np.abs(day_numbers) < 1e6, day_numbers, np.nan)
    return pa.array((np.datetime64("1899-12-30") + day_numbers.astype("m8[D]")).astype(str))


def parse_with_format(cells: pa.Array, time_format: str) -> ParsedTimes:
    """Parse `cells` with the strptime format `time_format`. The default zone is UTC."""

    def parse_cell(cell: str) -> float:
        try:
            timestamp = datetime.strptime(cell, time_format)
        except (ValueError, re.error):  # re.error: the format repeats a field
            return np.nan
        return round(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() * 1e6)

    fraction_us = 0
    # strptime is slow, and few distinct cells remain once the fraction is removed.
    if re.search("[.,:]%f$", time_format):
        pattern = r"(?P<mark>[.,:])(?P<fraction>\d+)$"
        fraction_us = _parse_fraction_us(compute.extract_regex(cells, pattern))
        cells = compute.replace_substring_regex(cells, pattern, r"\1")
        time_format = time_format.removesuffix("%f")
    encoded = cells.dictionary_encode()
    distinct_us = np.array([parse_cell(cell) for cell in encoded.dictionary.to_pylist()], float)
    period_us = US_PER_DAY if re.search("%[HIX]", time_format) else US_PER_HOUR
    has_date = re.search("%[cdjx]", time_format)
    times_us = distinct_us[encoded.indices.to_numpy()] + fraction_us
    return ParsedTimes(times_us, None if has_date else period_us)


def _parse_minutes_seconds(cells: pa.Array) -> ParsedTimes:
    captures = compute.extract_regex(cells, f"^{_CLOCK_GROUPS_PATTERN}$")
    minutes, seconds, _ = _split_clocks(captures)
    times_us = (minutes * 60 + seconds) * 1e6 + _parse_fraction_us(captures)
    return ParsedTimes(times_us, None if (minutes >= 60).any() else US_PER_HOUR)


def _parse_free_form_timestamps(cells: pa.Array, date_order: str | None) -> ParsedTimes:
    if is_majority_match(cells, r"/\d{4}:\d"):  # a web server's 14/Mar/2031:09:20:10
        cells = compute.replace_substring_regex(cells, r"(/\d{4}):", r"\1 ")
    with ThreadPoolExecutor(1) as executor:  # Arrow releases the GIL
        captures_future = executor.submit(compute.extract_regex, cells, _CLOCK_GROUPS_PATTERN)
        encoded = compute.replace_substring_regex(
            cells, re.sub(r"P<\w+>", ":", _CLOCK_GROUPS_PATTERN), " 01:00", max_replacements=1
        ).dictionary_encode()
    captures = captures_future.result()
    hours, minutes, seconds = _split_clocks(captures)
    templates = compute.ascii_trim_whitespace(encoded.dictionary)
    indices = encoded.indices.to_numpy()
    if len(templates) > _MAX_TEMPLATES:
        return ParsedTimes(np.full(len(cells), np.nan))
    has_meridiem = match_pattern(templates, r"(?i)01:00 ?[ap]\.? ?m\b")[indices]
    hours = np.where(has_meridiem & (hours < 24), hours % 12, hours)
    clock_us = ((hours * 60 + minutes) * 60 + seconds) * 1e6 + _parse_fraction_us(captures)

    # The form of most cells decides whether a cell needs a date.
    is_time_only = match_pattern(templates, TIME_ONLY_PATTERN)
    has_dates = 2 * is_time_only[indices].sum() <= np.isfinite(clock_us).sum()
    is_used = (is_time_only != has_dates) & match_pattern(templates, "01:00")
    texts = compute.if_else(is_used, templates, "").to_pylist()
    times_us = _parse_midnights(texts, indices, date_order, has_dates) + clock_us
    is_beyond_day = hours > 24
    if not has_dates and is_beyond_day.sum() > max(1, len(cells) // 100):  # more than damage
        if not is_majority_match(cells, r":\d+:"):
            message = "may be minutes and seconds. If it is, set `time_format` to %M:%S."
            raise AmbiguousTimeError(is_beyond_day.argmax(), message)
        return ParsedTimes(times_us)  # elapsed time
    times_us[is_beyond_day] = np.nan
    if not has_dates:
        return ParsedTimes(times_us, US_PER_DAY)
    return ParsedTimes(_resolve_hour_24(times_us, hours))


def _resolve_hour_24(times_us: Microseconds, hours: NDArray[np.float64]) -> Microseconds:
    """Read hour 24 as the start of its date (Java's `kk`) or the end, whichever spans less."""
    is_valid = np.isfinite(times_us)
    if not (is_valid & (hours == 24)).any() or (hours == 0).any():
        return times_us
    candidates = (times_us - US_PER_DAY * (hours == 24), times_us)
    return min(candidates, key=lambda candidate: np.ptp(candidate[is_valid]))


def _split_clocks(captures: pa.Array) -> NDArray[np.float64]:
    """Return three rows with the fields of each captured clock, or NaN if it is invalid."""
    encoded = compute.struct_field(captures, "clock").fill_null("").dictionary_encode()
    pattern = r"^(?P<first>\d{1,6}):(?P<second>[0-5]?\d)(?::(?P<third>[0-5]?\d|60))?$"
    fields = compute.extract_regex(encoded.dictionary, pattern).flatten()
    values = [compute.ascii_lpad(field, 1, "0").cast(pa.float64()) for field in fields]
    distinct = np.array([field.to_numpy(zero_copy_only=False) for field in values])
    return distinct[:, encoded.indices.to_numpy()]


def _parse_fraction_us(captures: pa.Array) -> Microseconds:
    digits = compute.struct_field(captures, "fraction").fill_null("")
    microsecond_digits = compute.utf8_slice_codeunits(compute.ascii_rpad(digits, 6, "0"), 0, 6)
    return microsecond_digits.cast(pa.float64()).to_numpy()


def _parse_midnights(
    texts: list[str], indices: NDArray[np.int32], date_order: str | None, has_dates: bool
) -> Microseconds:
    """Return the start of the day of each row, whose template is `texts[indices[row]]`."""
    has_numeric_dates = any(map(_NUMERIC_DATE_REGEX.search, texts))
    orders = [date_order] if date_order else ["dmy", "mdy"][: 1 + has_numeric_dates]
    candidates = [
        [_parse_template(text, order, bool(date_order)) for text in texts] for order in orders
    ]
    days_us = [np.array([entry.midnight_us for entry in entries]) for entries in candidates]
    invalid_counts = [np.isnan(values)[indices].sum() for values in days_us]
    # Only the intervals between reads matter, so a constant difference is not an ambiguity.
    differences = days_us[0] - days_us[-1]
    if len(set(invalid_counts)) == 1 and np.unique(differences[np.isfinite(differences)]).size > 1:
        message = "could start with the day or the month. Set `date_order` to dmy or mdy."
        raise AmbiguousTimeError((np.abs(differences) > 0)[indices].argmax(), message)
    best_index = int(np.argmin(invalid_counts))
    templates, midnights_us = candidates[best_index], days_us[best_index]

    is_unknown_zone = np.array([not template.is_zone_known for template in templates])
    zones = {template.zone for template in templates if np.isfinite(template.midnight_us)}
    if is_unknown_zone.any() and len(zones) > 1:
        message = "has an unknown time zone, in a log of several. Write it as an offset: +01:00."
        raise AmbiguousTimeError(is_unknown_zone[indices].argmax(), message)
    has_year = np.array([template.has_year for template in templates])
    if has_year.any():
        midnights_us[~has_year] = np.nan
    elif has_dates:
        march_us = datetime(_MISSING_YEAR, 3, 1, tzinfo=UTC).timestamp() * 1e6
        if (midnights_us < march_us).any() and (midnights_us >= march_us).any():
            message = "has no year, in a log that may span a leap day or a new year. Add the year."
            raise AmbiguousTimeError(np.isfinite(midnights_us)[indices].argmax(), message)
    return midnights_us[indices]


def _parse_template(text: str, order: str, is_order_explicit: bool) -> _Template:
    """Parse `text`, whose clock is 01:00. A numeric date is invalid unless it is in `order`."""
    from dateutil.parser import parse  # deferred, because most logs do not need it

    zone, is_zone_known = "", True

    def get_zone_offset_s(name: str | None, offset_s: int | None) -> int:
        nonlocal zone, is_zone_known
        zone = name or str(offset_s)
        is_zone_known = not name or offset_s is not None or name in _ZONE_OFFSETS_S
        return _ZONE_OFFSETS_S.get(zone, 0) if offset_s is None else offset_s

    if not 0 < len(text) <= _MAX_TEMPLATE_LENGTH:
        return _Template()
    text = text.upper()
    for pattern, replacement in _TEMPLATE_SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text)
    numeric_date = _NUMERIC_DATE_REGEX.search(text)
    if not numeric_date:
        order = "ymd" if _YEAR_FIRST_REGEX.search(text) else "dmy"
    elif not is_order_explicit:
        order = "ymd" if int(numeric_date[1]) > 31 else "dmy" if numeric_date[2] == "." else order
    try:
        timestamp = parse(
            text,
            default=datetime(_MISSING_YEAR, 1, 1),
            dayfirst=order == "dmy",
            yearfirst=order == "ymd",
            tzinfos=get_zone_offset_s,
        )
        midnight_us = timestamp.timestamp() * 1e6 - US_PER_HOUR
    except (ValueError, ArithmeticError):
        return _Template()
    # dateutil swaps the day and month of a date that is invalid in the requested order.
    first_field = {"dmy": timestamp.day, "mdy": timestamp.month, "ymd": timestamp.year % 100}[order]
    if numeric_date and int(numeric_date[1]) != first_field:
        return _Template()
    return _Template(midnight_us, zone, is_zone_known, timestamp.year != _MISSING_YEAR)


def unwrap_times(times: ParsedTimes, start_us: float | None) -> Microseconds:
    """Place times without a date on one axis, regardless of their order.

    The log starts at the clock value `start_us`. By default it starts after the longest interval
    without reads, and AmbiguousTimeError is raised unless that interval is clearly the longest.
    """
    times_us, period_us = times
    if period_us is None or np.isnan(times_us).all():
        return times_us
    if start_us is None:
        distinct_us = np.unique(times_us[np.isfinite(times_us)] % period_us)
        gaps_us = np.diff(distinct_us, prepend=distinct_us[-1] - period_us)
        longest_index = int(gaps_us.argmax())  # the gap at index 0 contains the wrap
        start_us = float(distinct_us[longest_index])
        min_gap_us = max(period_us / 24, 4 * gaps_us[0] if longest_index else 0)
        if gaps_us[longest_index] < min_gap_us:
            message = (
                "has no date, and the log may cross midnight. Set `start_time` to the time of day "
                "at which it starts: 00:00 if it does not cross midnight."
                if period_us == US_PER_DAY
                else "has no hour, and the log may cross a full hour. Export the complete times, "
                "or set `start_time` to its start as 00:MM:SS if it lasts under an hour."
            )
            raise AmbiguousTimeError((times_us % period_us == start_us).argmax(), message)
    return (times_us - start_us) % period_us + start_us
