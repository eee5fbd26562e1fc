"""Detect the time column of a read log and its unit, and parse it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...base.errors import InputError
from ...base.tables.conversion import compute, is_majority_match, match_pattern
from ...base.tables.epc_parser import SPREADSHEET_ROUNDED_PATTERN
from ...base.tables.reader import Table, normalize_column_name
from ...base.tables.time_units import UNIT_NS, UNIT_SPELLINGS
from . import date_parser
from .date_parser import Microseconds

UNIT_US = {
    **{unit: UNIT_NS[unit] / 1e3 for unit in ("s", "ms", "us", "ns")},
    "ticks": 0.1,
    "days": date_parser.US_PER_DAY,
}
SPREADSHEET_ROUNDED_MESSAGE = "was rounded by a spreadsheet. Use the reader's own export."
_UNIT_SPELLINGS = {
    **UNIT_SPELLINGS,
    "us": (*UNIT_SPELLINGS["us"], "uptime"),  # LLRP counts uptime in microseconds
    "ticks": ("ticks",),
}
# The years 2000 to 2100, in each representation.
_UNIX_RANGE_S = (946_684_800, 4_102_444_800)
_DOTNET_RANGE_TICKS = (6.30e17, 6.63e17)
_SPREADSHEET_RANGE_DAYS = (36_526, 73_050)
_MAX_READS_PER_S = 10_000  # several times the rate of the fastest readers
_MAX_CLOCK_DEVIATION_US = 2e6
_DATE_NAME_PATTERN = "(read|scan)?(date|day)|datum|fecha"


class _NameCategory(IntEnum):
    """Categories of column name by priority: the reader's clock precedes the host's."""

    FIRST_SEEN = 0
    GENERIC_TIME = 1
    LAST_SEEN = 2
    UNRECOGNIZED = 3


_NAME_PATTERNS = {
    _NameCategory.UNRECOGNIZED: "timezone|timeout",
    _NameCategory.FIRST_SEEN: "firstseen|firstread|discovery|reader(time|stamp|ts)",
    _NameCategory.GENERIC_TIME: (
        "^(?!.*last).*(time|stamp|epoch|second|elapsed|offset|(seen|read)at)"
        "|^(t|ts|date|millis|utc|t?[mun]?s)$"
    ),
    _NameCategory.LAST_SEEN: "last(seen|read|time)",
}


@dataclass(frozen=True)
class TimeOptions:
    """The time parameters of `load_log`. None means to detect the value."""

    column_index: int | None = None
    unit: str | None = None
    date_order: str | None = None
    format: str | None = None
    decimal_mark: str | None = None
    start_us: float | None = None


class TimeColumn(NamedTuple):
    """A parsed column. `unit` is a key of `UNIT_US`, or "date"."""

    column_index: int
    times_us: Microseconds
    unit: str


class _NotTimeColumnError(InputError):
    """Most cells of the column are not times."""


def parse_read_times(
    table: Table, tag_indices: NDArray[np.int32], options: TimeOptions
) -> tuple[TimeColumn, Microseconds]:
    """Return the column of read times, and each row's end time.

    The end time is later than the read time only in a row that aggregates several reads.
    """
    if options.column_index is not None:
        column = _parse_time_column(table, options.column_index, options)
        return column, column.times_us
    errors: list[InputError] = []
    categories = [_classify_column_name(name) for name in table.names]

    def parse_columns(category: _NameCategory) -> list[TimeColumn]:
        has_time_name, columns = category != _NameCategory.UNRECOGNIZED, []
        for index, column_category in enumerate(categories):
            if column_category == category:
                try:
                    columns.append(_parse_time_column(table, index, options, has_time_name))
                except InputError as error:
                    if has_time_name:
                        errors.append(error)
        return columns

    first_seen_columns = parse_columns(_NameCategory.FIRST_SEEN)
    if first_seen_columns and not _is_constant_per_tag(first_seen_columns[0], tag_indices):
        column = _select_finest_column(table, first_seen_columns)
        for last_seen in parse_columns(_NameCategory.LAST_SEEN):
            if last_seen.unit == column.unit and not _is_constant_per_tag(last_seen, tag_indices):
                start_us, end_us = column.times_us, last_seen.times_us
                if column.unit == "date":  # one date order and one midnight apply to both
                    indices = [column.column_index, last_seen.column_index]
                    start_us, end_us = np.split(_parse_text_times(table, indices, options), 2)
                return column._replace(times_us=start_us), np.fmax(start_us, end_us)
        return column, column.times_us

    candidates = (
        parse_columns(_NameCategory.GENERIC_TIME)
        or parse_columns(_NameCategory.LAST_SEEN)
        or first_seen_columns
    )
    # An ambiguous time column is reported rather than replaced by an unrecognized one.
    errors.sort(key=lambda error: isinstance(error, _NotTimeColumnError))
    if not candidates and all(isinstance(error, _NotTimeColumnError) for error in errors):
        candidates = parse_columns(_NameCategory.UNRECOGNIZED)
    if candidates:
        column = _select_finest_column(table, candidates)
        return column, column.times_us
    if errors:
        raise errors[0]
    raise InputError(
        f"{table.path}: the times are missing: no column holds them. It has "
        f"{', '.join(table.names):.300}. Export the log with a time for each read, or name the "
        "column with `time_column`."
    )


def is_time_name(column_name: str) -> bool:
    """Return whether `column_name` suggests a time column."""
    return _classify_column_name(column_name) != _NameCategory.UNRECOGNIZED


def _classify_column_name(column_name: str) -> _NameCategory:
    for category, pattern in _NAME_PATTERNS.items():
        if re.search(pattern, normalize_column_name(column_name)):
            return category
    return _NameCategory.UNRECOGNIZED


def _is_constant_per_tag(column: TimeColumn, tag_indices: NDArray[np.int32]) -> bool:
    """Return whether all rows of a tag repeat one time, which is then not a per-read time."""
    time_by_tag_us = np.zeros(tag_indices.max() + 1)
    time_by_tag_us[tag_indices] = column.times_us
    has_repeated_tags = len(time_by_tag_us) < len(tag_indices)
    return has_repeated_tags and bool((time_by_tag_us[tag_indices] == column.times_us).all())


def _select_finest_column(table: Table, columns: list[TimeColumn]) -> TimeColumn:
    """Return the column with the most distinct times. Raise InputError if another disagrees."""
    if len(columns) > 1:  # a column of midnights holds the dates of another
        columns = [
            column
            for column in columns
            if column.unit != "date" or np.nanmax(column.times_us % date_parser.US_PER_DAY)
        ] or columns
    if len(columns) == 1:
        return columns[0]
    distinct_counts = [np.unique(column.times_us).size for column in columns]
    finest_column = columns[int(np.argmax(distinct_counts))]
    for column, distinct_count in zip(columns, distinct_counts, strict=True):
        offsets_us = column.times_us - finest_column.times_us
        offsets_us = offsets_us[~np.isnan(offsets_us)]
        if distinct_count <= 1 or not offsets_us.size:
            continue
        if np.ptp(np.percentile(offsets_us, [5, 95])) > _MAX_CLOCK_DEVIATION_US:
            raise InputError(
                f"{table.path}: the columns {table.names[finest_column.column_index]} and "
                f"{table.names[column.column_index]} both hold times, and they disagree. "
                "Choose one with `time_column`."
            )
    return finest_column


def _parse_time_column(
    table: Table, index: int, options: TimeOptions, has_time_name: bool = True
) -> TimeColumn:
    cells = table.get_text(index)
    unit = "date"
    if (
        options.format
        or _has_compact_timestamps(cells, options)
        or is_majority_match(cells, date_parser.CLOCK_PATTERN)
    ):
        times_us = _parse_text_times(table, [index], options)
    elif is_majority_match(cells, r"^[+-]?[\d.,' ]+([eE][+-]?\d+)?$"):
        times_us, unit = _parse_numeric_times(table, index, options, has_time_name)
    else:
        times_us = np.full(len(cells), np.nan)
    is_invalid = np.isnan(times_us)
    if is_invalid.mean() > 0.5:
        if match_pattern(cells, r"^(0+([.,]0+)?)?$").all():
            state = "0" if match_pattern(cells, "0").any() else "empty"
            raise _NotTimeColumnError(
                f"{table.path}: the times are missing: the column {table.names[index]} is all "
                f"{state}. Enable timestamps on the reader, or name another with `time_column`."
            )
        message = (
            "is not a time in a known form. Name another column with `time_column`, or give "
            "the format with `time_format`, such as '%d.%m.%Y %H:%M:%S.%f'."
        )
        raise _NotTimeColumnError(table.create_cell_error(int(is_invalid.argmax()), index, message))
    return TimeColumn(index, times_us, unit)


def _has_compact_timestamps(cells: pa.Array, options: TimeOptions) -> bool:
    return options.unit is None and is_majority_match(cells, date_parser.COMPACT_TIMESTAMP_PATTERN)


def _parse_text_times(table: Table, indices: list[int], options: TimeOptions) -> Microseconds:
    """Parse the concatenated columns at `indices`, each joined with its date column if any."""
    columns, error_indices = [], []
    for index in indices:
        cells = table.get_text(index)
        if _has_compact_timestamps(cells, options) and not options.format:
            cells = date_parser.expand_compact_timestamps(cells)
        is_time_only = not options.format and is_majority_match(
            cells, date_parser.TIME_ONLY_PATTERN
        )
        if is_time_only and (date_column := next(_iter_date_columns(table, index), None)):
            index, dates = date_column
            cells = compute.binary_join_element_wise(dates, cells, " ")
        columns.append(cells)
        error_indices.append(index)
    cells = pa.concat_arrays(columns) if len(columns) > 1 else columns[0]
    try:
        if options.format:
            times = date_parser.parse_with_format(cells, options.format)
        else:
            times = date_parser.parse_timestamps(cells, options.date_order)
        return date_parser.unwrap_times(times, options.start_us)
    except date_parser.AmbiguousTimeError as error:
        column_number, row_index = divmod(error.row_index, len(table))
        raise table.create_cell_error(
            row_index, error_indices[column_number], str(error)
        ) from error


def _iter_date_columns(table: Table, time_index: int) -> Iterator[tuple[int, pa.Array]]:
    """Yield the index and cells of date columns: those named so, then those next to the time."""
    named_indices = [
        index
        for index, name in enumerate(table.names)
        if re.fullmatch(_DATE_NAME_PATTERN, normalize_column_name(name))
    ]
    for index in [*named_indices, time_index - 1, time_index + 1]:
        if not 0 <= index < len(table.names):
            continue
        dates, has_date_name = table.get_text(index), index in named_indices
        if is_majority_match(dates, "[T ]00:00:00$"):  # a date stored as a timestamp
            dates = compute.replace_substring_regex(dates, "[T ]00:00:00$", "")
        if has_date_name and is_majority_match(dates, r"^[345]\d{4}$"):
            dates = date_parser.format_spreadsheet_days(table.parse_numbers(index, strict=False))
        elif has_date_name:
            dates = compute.replace_substring_regex(dates, r"^(20\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")
        if is_majority_match(dates, date_parser.DATE_ONLY_PATTERN):
            yield index, dates
        elif has_date_name and len(dates.unique()) > 1:
            message = "is not a date in a known form. Write the dates as 2024-01-31."
            raise table.create_cell_error(0, index, message)


def _parse_numeric_times(
    table: Table, index: int, options: TimeOptions, has_time_name: bool
) -> tuple[Microseconds, str]:
    """Return the times and unit of a column of numbers. All are NaN if it holds no times."""
    values = table.parse_numbers(
        index, strict=False, decimal=options.decimal_mark, decimal_parameter="`decimal_mark`"
    )
    values = values.clip(-1e100, 1e100)  # still out of range, but finite in every unit
    valid_values = values[~np.isnan(values)]
    median = float(np.median(valid_values)) if valid_values.size else 0
    unit = options.unit or _infer_unit_from_name(table.names[index])
    epoch_unit = _infer_epoch_unit(median)
    if options.unit is None and (unit is None or median * UNIT_US[unit] > _UNIX_RANGE_S[1] * 1e6):
        unit = epoch_unit or unit
    is_unset = not valid_values.size or (not valid_values.any() and unit is None)
    if is_unset or not (has_time_name or epoch_unit):
        return np.full(len(values), np.nan), ""
    if unit is None:
        is_too_fast_for_ms = len(valid_values) > 1 + _MAX_READS_PER_S * np.ptp(valid_values) / 1e3
        is_day_number = _SPREADSHEET_RANGE_DAYS[0] < median < _SPREADSHEET_RANGE_DAYS[1]
        if not is_too_fast_for_ms or is_day_number:
            message = f"has no unit. Set `time_unit` to one of {', '.join(UNIT_US)}."
            raise table.create_cell_error(int(np.nanargmax(values)), index, message)
        unit = "s"
    if unit == epoch_unit:
        cells = table.get_text(index)
        if is_majority_match(cells, SPREADSHEET_ROUNDED_PATTERN):
            row_index = int(match_pattern(cells, SPREADSHEET_ROUNDED_PATTERN).argmax())
            raise table.create_cell_error(row_index, index, SPREADSHEET_ROUNDED_MESSAGE)
        values[(values < median / 2) | (values > median * 2)] = np.nan  # unset or truncated
    return (values * UNIT_US[unit]).round(), unit


def _infer_unit_from_name(column_name: str) -> str | None:
    """Return the unit that the last word of `column_name` spells, or None."""
    words = re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", re.sub("[µμ]", "u", column_name))
    last_word = words[-1].lower() if words else ""
    for unit, spellings in _UNIT_SPELLINGS.items():
        if re.fullmatch(f"(.*(time|stamp|offset)(?!s$))?({'|'.join(spellings)})", last_word):
            return unit
    return None


def _infer_epoch_unit(value: float) -> str | None:
    """Return the unit in which `value` is a date between 2000 and 2100, or None."""
    if _DOTNET_RANGE_TICKS[0] < value < _DOTNET_RANGE_TICKS[1]:
        return "ticks"
    for unit in UNIT_NS:
        if _UNIX_RANGE_S[0] <= value * UNIT_US[unit] / 1e6 < _UNIX_RANGE_S[1]:
            return unit
    return None
