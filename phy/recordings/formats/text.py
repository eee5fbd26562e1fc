"""Read text recordings: an envelope, I and Q, or complex numbers, with an optional time column."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....base.errors import InputError
from ....base.tables.conversion import compute, match_pattern, parse_numbers
from ....base.tables.reader import MAX_BYTES, MAX_TITLE_LINES, Table, read_table
from ..recording import Recording
from .channel_selection import (
    IQ_COLUMN_NAMES,
    MAX_CHANNELS,
    Columns,
    select_from_array,
    select_from_columns,
)

# Used only to locate the header row. Columns are then classified by their values.
_HEADER_NAMES = {
    "time": ["t", "time s", "time ms", "time us", "time ns", "second", "index", "sample"],
    "i": [i_name for i_name, _ in IQ_COLUMN_NAMES],
    "q": [q_name for _, q_name in IQ_COLUMN_NAMES],
    "envelope": ["amplitude", "ampl", "magnitude", "abs", "signal", "value", "volt", "ch1"],
}
_COMPLEX_PATTERN = r"^\(?[-+\d.][^ij]*\d[ij]\)?$"
_MIN_ROW_VECTOR_CHARACTERS = 4096


def read_text(path: Path, channel: str | None) -> Recording:
    with path.open(encoding="latin-1") as file:  # text mode, to accept any line ending
        is_row_vector = len(file.readline(_MIN_ROW_VECTOR_CHARACTERS)) == _MIN_ROW_VECTOR_CHARACTERS
    if is_row_vector and path.stat().st_size <= MAX_BYTES:
        return select_from_array(str(path), _read_row_vectors(path), channel)
    table = read_table(path, _HEADER_NAMES, headerless=True)
    for line_number, reason in table.skipped_rows:
        if "cut off" not in reason:
            raise InputError(f"{path}, line {line_number}: {reason}. Correct or remove that line.")
    columns: Columns = {}
    table_indices: dict[str, int] = {}
    for column_index in range(len(table.names)):
        for name, column in _parse_columns(table, column_index).items():
            if 2 * np.isfinite(column).sum() > len(column):
                columns[name], table_indices[name] = column, column_index
    if not columns:
        raise InputError(f"{path} has no column of numbers. Save one sample per line.")
    # Instruments write their settings above the samples, and a capture may end within a line.
    is_numeric = np.logical_and.reduce([np.isfinite(column) for column in columns.values()])
    start = min(int(is_numeric.argmax()), MAX_TITLE_LINES)
    stop = len(is_numeric) - (table.ends_mid_line and not is_numeric[-1])
    if not is_numeric[start:stop].all():
        row_index = start + int(is_numeric[start:stop].argmin())
        name = next(name for name, column in columns.items() if not np.isfinite(column[row_index]))
        message = "is not a number. Correct it, or remove that line."
        raise table.create_cell_error(row_index, table_indices[name], message)
    columns = {name: column[start:stop] for name, column in columns.items()}
    return select_from_columns(str(path), columns, channel)


def _parse_columns(table: Table, column_index: int) -> Columns:
    """Parse a column of real or complex (NumPy or MATLAB) numbers, with NaN for other cells.

    A table's only column is split further if whitespace separates several values.
    """
    cells, name = table.get_text(column_index), table.names[column_index] or str(column_index + 1)
    if match_pattern(cells[: 2 * MAX_TITLE_LINES], _COMPLEX_PATTERN).any():
        return {name: np.array([_parse_complex(cell) for cell in cells.to_pylist()])}
    field_count = len(cells[len(cells) // 2].as_py().split()) if len(cells) else 1
    if len(table.names) > 1 or not 1 < field_count <= MAX_CHANNELS:
        return {name: table.parse_numbers(column_index, strict=False)}
    rows = compute.ascii_split_whitespace(cells)
    has_all_fields = compute.equal(compute.list_value_length(rows), field_count)
    rows = compute.if_else(has_all_fields, rows, pa.scalar([""] * field_count))
    headers = [row for row in rows[:MAX_TITLE_LINES].to_pylist() if all(map(_is_column_name, row))]
    has_header = headers and len(set(headers[-1])) == field_count
    return {
        str(name): parse_numbers(compute.list_element(rows, field_index), ".")
        for field_index, name in enumerate(headers[-1] if has_header else range(1, field_count + 1))
    }


def _is_column_name(text: str) -> bool:
    return text[:1].isalpha() and text.lower() not in ("nan", "inf")


def _parse_complex(text: str) -> complex:
    try:
        return complex(text.replace(" ", "").replace("i", "j").replace("+-", "-"))
    except ValueError:
        return np.nan


def _read_row_vectors(path: Path) -> NDArray[Any]:
    """Read a file with one row of samples, or one row each for I and Q."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").strip().splitlines()
    rows = [re.split(r"\s*[,;]\s*|\s+", line.strip(" \t,;[]")) for line in lines]
    values = [[_parse_complex(cell) for cell in row] for row in rows]
    if len(set(map(len, rows))) > 1 or not np.isfinite(array := np.array(values)).all():
        raise InputError(
            f"{path} has a very long first line, but is not rows of numbers. If it is binary, "
            "set `format` to its sample type."
        )
    return array if np.imag(array).any() else np.real(array)
