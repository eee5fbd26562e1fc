"""Detect a table's delimiter, and split its text into rows and cells."""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from ..errors import InputError
from .conversion import compute, match_pattern

DELIMITERS = "\t;|,"  # on a tie the earlier is selected, because commas also occur in numbers
MAX_SAMPLE_LINE_LENGTH = 20_000


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one `line` into cells, with CSV quoting."""
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def detect_delimiter(sample_lines: list[str], header_width: int) -> tuple[str, int]:
    """Return the rows' delimiter, which may differ from the header's, and their modal width."""
    candidates = []
    for delimiter in DELIMITERS:
        widths = Counter(
            len(split_line(line[:MAX_SAMPLE_LINE_LENGTH], delimiter)) for line in sample_lines
        )
        modal_width = widths.most_common(1)[0][0] if sample_lines else header_width or 1
        candidates.append((delimiter, modal_width))
    if header_width:
        return min(
            candidates, key=lambda pair: (pair[1] == 1 < header_width, abs(pair[1] - header_width))
        )
    return next(((delimiter, width) for delimiter, width in candidates if width > 1), (",", 1))


def split_rows(
    body: str, delimiter: str, column_count: int, modal_width: int
) -> tuple[list[pa.Array], NDArray[np.int64]]:
    """Split `body` into `column_count` columns of text, and count the cells of each row."""
    irregular_lines: dict[int, str] = {}

    def defer_row(row: pyarrow.csv.InvalidRow) -> str:
        irregular_lines[row.number - 1] = row.text
        return "skip"

    names = [str(index) for index in range(modal_width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode() or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=defer_row,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    columns = [column.combine_chunks() for column in table.columns]
    columns += [pa.repeat("", len(table))] * (column_count - modal_width)
    cell_counts = np.full(len(table) + len(irregular_lines), modal_width)
    if not irregular_lines:
        return columns, cell_counts
    irregular_rows = []
    for row_index, line in irregular_lines.items():
        cells = split_line(line, delimiter)
        has_extra_cells = bool("".join(cells[column_count:]).strip())
        cell_counts[row_index] = len(cells) if has_extra_cells else min(len(cells), column_count)
        irregular_rows.append([*cells, *[""] * column_count][:column_count])
    is_regular = np.ones(len(cell_counts), bool)
    is_regular[list(irregular_lines)] = False
    order = np.where(is_regular, np.cumsum(is_regular), len(table) + np.cumsum(~is_regular)) - 1
    merged_columns = [
        pa.concat_arrays([regular, pa.array(irregular)]).take(order)
        for regular, irregular in zip(columns, zip(*irregular_rows, strict=True), strict=True)
    ]
    return merged_columns, cell_counts


def compute_line_numbers(
    path: Path, columns: list[pa.Array], body: str, delimiter: str, title_line_count: int
) -> NDArray[np.int64]:
    """Return each row's first line number in the file.

    A quoted cell may contain line breaks. One that contains a complete row raises InputError.
    """
    line_numbers = title_line_count + np.arange(1, len(columns[0]) + 1)
    if '"' not in body or len(line_numbers) == body.count("\n") + (not body.endswith("\n")):
        return line_numbers
    break_counts = sum(compute.count_substring(column, "\n").to_numpy() for column in columns)
    line_numbers += np.cumsum(break_counts) - break_counts
    escaped = re.escape(delimiter)
    row_pattern = f"\n([^{escaped}]*{escaped}){{{len(columns) - 1}}}"
    for column in columns:
        for row_index in np.flatnonzero(match_pattern(column, row_pattern)):
            raise InputError(
                f"{path}, line {line_numbers[row_index]}: a quotation mark is left open, and "
                "encloses the rows below. Close or remove it."
            )
    return line_numbers
