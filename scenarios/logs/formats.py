"""Select the parser for a read log from its contents."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...base.errors import InputError, suggest_name
from ...base.garbage_collection import suspend_garbage_collection
from ...base.tables.binary_formats import (
    PARQUET_SIGNATURE,
    XLSX_SIGNATURE,
    iter_sheets,
    parse_parquet,
)
from ...base.tables.conversion import compute, is_majority_match
from ...base.tables.epc_parser import normalize_epcs
from ...base.tables.reader import (
    Table,
    decode_text,
    find_columns,
    normalize_column_name,
    parse_table,
    read_bytes,
)
from .columns import ColumnRequest, detect_epc_column
from .date_parser import CLOCK_PATTERN
from .key_value_parser import MultipleReadsError, parse_key_value_log
from .nested_parser import parse_json_log, parse_xml_log
from .time_column import is_time_name

_SAMPLE_CHARACTER_COUNT = 200_000
_OBJECT_START_REGEX = re.compile(r"""\{\s*u?["'][^"']""")
_LABEL_CELL_REGEX = re.compile(r"(?im)(?:^|[,;\t]) *(?:epc|tag ?id) *[,;\t] *[0-9a-f ]{8}")


@suspend_garbage_collection()
def read_log_table(path: Path, request: ColumnRequest, sheet: str | None) -> Table:
    """Read `path` as a table. `sheet` selects one sheet of a workbook."""
    data = read_bytes(path)
    if data.startswith(XLSX_SIGNATURE):
        return _merge_sheets(path, dict(iter_sheets(path, data, request.aliases)), request, sheet)
    if sheet is not None:
        raise InputError(f"{path} is not an xlsx workbook. Omit `sheet`.")
    if data.startswith(PARQUET_SIGNATURE):
        return parse_parquet(path, data, request.aliases)
    text = decode_text(path, data)
    del data
    if re.match(r"\s*<[?!A-Za-z]", text) and re.search("</|/>|<[?!]", text):
        return parse_xml_log(path, text, request)
    table = _parse_labelled_text(path, text, request)
    return _parse_delimited_text(path, text, request) if table is None else table


def _parse_labelled_text(path: Path, text: str, request: ColumnRequest) -> Table | None:
    """Parse lines of one read each, or else nested JSON. Return None for other text."""
    sample_text = text[:_SAMPLE_CHARACTER_COUNT]
    if not _OBJECT_START_REGEX.search(sample_text):
        return parse_key_value_log(path, text, request)
    *complete_lines, last_line = sample_text.split("\n")
    has_nested_lines = _has_repeated_key(last_line) or any(
        line.count("{") + line.count("[") != line.count("}") + line.count("]")
        or _has_repeated_key(line)
        for line in complete_lines
    )
    try:
        table = None if has_nested_lines else parse_key_value_log(path, text, request)
    except MultipleReadsError:
        table = None
    if table is None:
        table = parse_json_log(path, text, request)
    return parse_key_value_log(path, text, request) if table is None else table


def _has_repeated_key(line: str) -> bool:
    keys = re.findall(r"""["']([\w-]+)["'] ?:""", line)
    return len(set(keys)) < len(keys)


def _parse_delimited_text(path: Path, text: str, request: ColumnRequest) -> Table:
    """Parse `text` as delimited or space-aligned columns."""
    sample_text = text[:10_000]
    if 2 * len(_LABEL_CELL_REGEX.findall(sample_text)) > sample_text.count("\n"):
        return _name_columns_by_labels(parse_table(path, text, {}, headerless=True), request)
    table = parse_table(path, text, request.aliases, headerless=True)
    if len(table.names) == 1:
        has_wide_gaps = re.search(r"\S  +\S", sample_text)
        text = re.sub("  +" if has_wide_gaps else " ", "\t", re.sub("(?m)^ +", "", text))
        table = parse_table(path, text, request.aliases, headerless=True)
    if len(table.names) == 1:
        raise InputError(
            f"{path} has a single column, but a log needs an EPC and a time for each read. "
            "Export it as CSV or JSON, with both."
        )
    return table


def _name_columns_by_labels(table: Table, request: ColumnRequest) -> Table:
    """Name each column after the label cell before it, as in `EPC, 3074…, RSSI, -48`."""
    names = list(table.names)
    for index in range(len(names) - 1 if len(table) else 0):
        labels, counts = compute.value_counts(table.get_text(index)).flatten()
        label = labels[int(counts.to_numpy().argmax())].as_py()
        is_label = names[index].isdecimal() and re.fullmatch(r"[^\W\d]\D*", label)
        if is_label and 2 * counts.to_numpy().max() > len(table):
            names[index + 1] = label
    return replace(table, names=names, column_indices=find_columns(names, request.aliases))


def _merge_sheets(
    path: Path, sheets: dict[str, Table], request: ColumnRequest, sheet: str | None
) -> Table:
    """Concatenate the sheets of reads. Sheets that only summarize their tags are ignored."""
    if not sheets:
        raise InputError(f"{path} is empty. Save or export it again.")
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path} has no `sheet` {sheet!r}. {suggest_name(sheet, sheets)}")
        return sheets[sheet]
    if len(sheets) == 1:
        return next(iter(sheets.values()))
    groups: dict[tuple[str, ...], list[Table]] = {}
    epcs_by_group: dict[tuple[str, ...], set[str]] = {}
    for table in sheets.values():
        if epcs := _find_timed_epcs(table, request):
            key = tuple(sorted(map(normalize_column_name, table.names)))
            groups.setdefault(key, []).append(table)
            epcs_by_group.setdefault(key, set()).update(epcs)
    if not groups:
        return max(sheets.values(), key=len)  # the loader reports what it lacks
    largest_key = max(groups, key=lambda key: sum(map(len, groups[key])))
    for key, tables in groups.items():
        is_summary = sum(map(len, tables)) == len(epcs_by_group[key])
        if key != largest_key and not (
            is_summary and epcs_by_group[key] <= epcs_by_group[largest_key]
        ):
            raise InputError(
                f"{path}: several sheets hold reads, in different columns. Give them the same "
                f"header, or set `sheet` to one of: {', '.join(sheets)}."
            )
    return _concatenate_sheets(groups[largest_key])


def _find_timed_epcs(table: Table, request: ColumnRequest) -> set[str]:
    """Return the distinct EPCs of `table`, or none unless it also has a column of times."""
    has_times = any(
        is_time_name(name) or is_majority_match(table.get_text(index), CLOCK_PATTERN + r"|^\d{10}")
        for index, name in enumerate(table.names)
    )
    if not (has_times and len(table)):
        return set()
    try:
        index = table.column_indices.get(request.epc_column or "")
        cells = table.get_text(detect_epc_column(table) if index is None else index)
    except InputError:
        return set()
    return set(normalize_epcs(cells.unique()).to_pylist())


def _concatenate_sheets(tables: list[Table]) -> Table:
    """Concatenate `tables`, which have the same column names in any order."""
    orders = [
        np.argsort([normalize_column_name(name) for name in table.names], kind="stable")
        for table in tables
    ]
    columns = [
        pa.concat_arrays(
            [table.get_text(int(order[rank])) for table, order in zip(tables, orders, strict=True)]
        )
        for rank in np.argsort(orders[0])
    ]
    return replace(
        tables[0],
        line_numbers=np.concatenate([table.line_numbers for table in tables]),
        is_short_row=np.concatenate([table.is_short_row for table in tables]),
        skipped_rows=[row for table in tables for row in table.skipped_rows],
        _columns=columns,
        sheets=pa.concat_arrays([table.sheets for table in tables]),
    )
