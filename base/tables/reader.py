"""Read delimited text as people and spreadsheets save it: find the header and build a Table."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import InputError
from .conversion import (
    AmbiguousDecimalMarkError,
    compute,
    find_blank_cells,
    match_pattern,
    normalize_text,
    parse_numbers,
    to_boolean_mask,
)
from .tokenizer import (
    DELIMITERS,
    MAX_SAMPLE_LINE_LENGTH,
    compute_line_numbers,
    detect_delimiter,
    split_line,
    split_rows,
)
from .writer import FORMULA_START_PATTERN

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 1000
MAX_TITLE_LINES = 200
_GZIP_SIGNATURE = b"\x1f\x8b"
_SAMPLE_CHARACTER_COUNT = 200_000
_COMMENT_PATTERN = r"^\s*(?://+|#+|```)"
_BRACKETED_UNIT = re.compile(r"[(\[].*?[)\]]")


class SkippedRow(NamedTuple):
    line: int
    reason: str


class _Header(NamedTuple):
    line_number: int  # 0 if there is no header
    names: list[str]
    column_indices: dict[str, int]


@dataclass(frozen=True)
class Table:
    """Columns of text. A `column` argument is a key of `read_table`'s `columns`, or an index."""

    path: Path
    names: list[str]  # as the header spells them; "1", "2", … if there is no header
    column_indices: dict[str, int]
    line_numbers: NDArray[np.int64]  # each row's first line in the file
    is_short_row: NDArray[np.bool_]  # the row had too few cells, and was padded with empty ones
    skipped_rows: list[SkippedRow]  # rows with too many cells, and a truncated last line
    ends_mid_line: bool
    _columns: list[pa.Array]
    row_unit: str = "line"  # what `line_numbers` count: "line", "row" or "record"
    sheets: pa.Array | None = None  # each row's sheet name, in a workbook

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, column: str) -> bool:
        return column in self.column_indices

    def filter_rows(self, row_mask: NDArray[np.bool_]) -> "Table":
        """Return a table of the rows where `row_mask` is true."""
        return replace(
            self,
            line_numbers=self.line_numbers[row_mask],
            is_short_row=self.is_short_row[row_mask],
            ends_mid_line=self.ends_mid_line and bool(row_mask[-1:].any()),
            _columns=[column.filter(row_mask) for column in self._columns],
            sheets=None if self.sheets is None else self.sheets.filter(row_mask),
        )

    def get_column_index(self, column: str | int) -> int:
        return self.column_indices[column] if isinstance(column, str) else column

    def get_text(self, column: str | int) -> pa.Array:
        """Return the normalized cells of `column`, without the apostrophe that `write_csv` adds."""
        cells = normalize_text(self._columns[self.get_column_index(column)])
        if compute.any(compute.starts_with(cells, "'")).as_py():
            return compute.replace_substring_regex(cells, f"^'({FORMULA_START_PATTERN})", r"\1")
        return cells

    def parse_numbers(
        self,
        column: str | int,
        strict: bool = True,
        decimal: str | None = None,
        decimal_parameter: str = "",
    ) -> NDArray[np.float64]:
        """Parse `column` as finite numbers, with NaN for empty cells.

        Any other cell raises InputError if `strict`, and is NaN otherwise. `decimal` is the decimal
        mark, for a table where it is ambiguous. The error for that case names `decimal_parameter`.
        """
        cells = self.get_text(column)
        try:
            values = parse_numbers(cells, decimal, self._columns)
        except AmbiguousDecimalMarkError as error:
            fix = "Write it without a comma"
            if decimal_parameter:
                fix = f"Give the decimal mark with {decimal_parameter}"
            message = f"may have a decimal comma or a thousands separator. {fix}."
            raise self.create_cell_error(error.row_index, column, message) from error
        if strict:
            invalid_rows = np.flatnonzero(np.isnan(values) & ~match_pattern(cells, "^$"))
            if invalid_rows.size:
                message = "is not a number. Correct or remove it."
                raise self.create_cell_error(invalid_rows[0], column, message)
        return values

    def create_cell_error(self, row_index: int, column: str | int, message: str) -> InputError:
        """Create an error that names the file, line, column and value, followed by `message`."""
        index = self.get_column_index(column)
        value = self._columns[index][int(row_index)].as_py().strip()
        column_name = self.names[index] or index + 1
        sheet = "" if self.sheets is None else f", sheet {self.sheets[int(row_index)]}"
        location = f"{self.path}{sheet}, {self.row_unit} {self.line_numbers[row_index]}"
        return InputError(f"{location}, column {column_name}: {value[:80]!r} {message}")

    def raise_if_rows_skipped(self) -> None:
        """Raise InputError for the first skipped row, in a table that must be complete."""
        for line, reason in self.skipped_rows[:1]:
            raise InputError(f"{self.path}, line {line}: {reason}. Correct or remove that line.")


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces or punctuation, and with u for µ."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()).replace("μ", "u")


def read_table(
    path: Path,
    columns: Mapping[str, Iterable[str]],
    required: Sequence[str] = (),
    headerless: bool = False,
) -> Table:
    """Read a table whose header names some of `columns`, which maps each key to its aliases.

    Names are compared by `normalize_column_name`, with or without a unit in brackets; earlier
    aliases take precedence. Title rows, comments (#, //), empty rows and repeated headers are
    dropped. With `headerless`, a file that names no column is read from its first line, and
    `required` is not checked.
    """
    return parse_table(path, decode_text(path, read_bytes(path)), columns, required, headerless)


def parse_table(
    path: Path,
    text: str,
    columns: Mapping[str, Iterable[str]],
    required: Sequence[str] = (),
    headerless: bool = False,
) -> Table:
    """Parse `text`, the contents of `path`, as `read_table` does."""
    first_lines = text[:_SAMPLE_CHARACTER_COUNT].split("\n")[: 2 * MAX_TITLE_LINES]
    header_line, names, column_indices = _find_header(first_lines[:MAX_TITLE_LINES], columns)
    missing_keys = [key for key in required if key not in column_indices]
    if not column_indices and not headerless:
        raise InputError(
            f"{path}: no header row in the first {MAX_TITLE_LINES} lines. "
            f"Add one that names the columns: {', '.join(required or columns)}."
        )
    if column_indices and missing_keys:
        raise InputError(
            f"{path}, line {header_line}: no column is named {missing_keys[0]}. The header has "
            f"{', '.join(names):.300}. Add or rename that column."
        )
    sample_lines = [
        line
        for line in first_lines[header_line:]
        if line.strip() and not re.match(_COMMENT_PATTERN, line)
    ]
    delimiter, modal_width = detect_delimiter(sample_lines, len(names))
    if max(modal_width, len(names)) > MAX_COLUMNS:
        raise InputError(f"{path} has over {MAX_COLUMNS} columns. Is it a table?")
    names = names or [str(index + 1) for index in range(modal_width)]
    body = text[sum(len(line) + 1 for line in first_lines[:header_line]) :]
    if any(f'{delimiter} "' in line for line in sample_lines):
        body = re.sub(f'{re.escape(delimiter)} +"(?=[^\n"]*")', f'{delimiter}"', body)
    try:
        cells, cell_counts = split_rows(body, delimiter, max(modal_width, len(names)), modal_width)
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"{path} is not a table, or a quotation mark is left open.") from error
    line_numbers = compute_line_numbers(path, cells, body, delimiter, header_line)

    is_data = _find_data_rows(cells, names, column_indices)
    is_short = cell_counts < min(modal_width, len(names))
    extra_blanks = map(find_blank_cells, cells[len(names) :])
    has_extra_cells = ~np.logical_and.reduce([np.ones_like(is_data), *extra_blanks])
    is_long = is_data & (has_extra_cells | (cell_counts > len(cells)))
    reason = f"the row has more cells than the table's {len(names)} columns"
    skipped_rows = [SkippedRow(line, reason) for line in line_numbers[is_long].tolist()]
    is_data &= ~is_long
    ends_mid_line = not text.endswith("\n")
    ends_mid_row = ends_mid_line and is_data[-1] and line_numbers[-1] == text.count("\n") + 1
    if ends_mid_row and (is_short[-1] or body[body.rfind("\n") + 1 :].count('"') % 2):
        skipped_rows.append(SkippedRow(int(line_numbers[-1]), "the last line is cut off"))
        is_data[-1] = ends_mid_line = False
    data_columns = [
        column if is_data.all() else column.filter(is_data) for column in cells[: len(names)]
    ]
    return Table(
        path,
        names,
        column_indices,
        line_numbers[is_data],
        is_short[is_data],
        skipped_rows,
        ends_mid_line,
        data_columns,
    )


def build_table(
    path: Path,
    names: list[str],
    cells: list[pa.Array],
    columns: Mapping[str, Iterable[str]],
    row_numbers: NDArray[np.int64],
    row_unit: str,
) -> Table:
    """Return a table of the text columns `cells`, in which null becomes an empty cell."""
    is_short_row = np.zeros(len(row_numbers), bool)
    cells = [column.fill_null("") for column in cells]
    column_indices = find_columns(names, columns)
    return Table(path, names, column_indices, row_numbers, is_short_row, [], False, cells, row_unit)


def check_size(path: Path, byte_count: int) -> None:
    """Raise InputError if `byte_count`, the uncompressed size of `path`, exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_BYTES // 10**6:,} MB uncompressed. Split it into parts."
        )


def read_bytes(path: Path) -> bytes:
    """Read `path`, and decompress it if it is gzip. Neither form may exceed `MAX_BYTES`."""
    check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        data = file.read(None if path.is_file() else MAX_BYTES + 1)  # a pipe may be endless
    check_size(path, len(data))
    if data.startswith(_GZIP_SIGNATURE):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                f"{path} is a damaged or truncated gzip file. Copy it again."
            ) from error
        check_size(path, len(data))
    return data


def decode_text(path: Path, data: bytes) -> str:
    """Decode `data`, the contents of `path`, as non-empty UTF-8 with universal newlines."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Save or export it again.")
    return text


def find_columns(names: list[str], columns: Mapping[str, Iterable[str]]) -> dict[str, int]:
    """Map each key of `columns` that occurs in `names`, itself or by an alias, to its index."""
    indices_by_name: dict[str, int] = {}
    names_without_units = (_BRACKETED_UNIT.sub("", name) for name in names)
    for index, name in [*enumerate(names), *enumerate(names_without_units)]:
        indices_by_name.setdefault(normalize_column_name(name), index)
    column_indices = {}
    for key, aliases in columns.items():
        for alias in map(normalize_column_name, (key, *aliases)):
            if alias in indices_by_name:
                column_indices[key] = indices_by_name[alias]
                break
    return column_indices


def _find_header(lines: list[str], columns: Mapping[str, Iterable[str]]) -> _Header:
    """Find the first of `lines` that names the greatest number of `columns`."""
    header = _Header(0, [], {})
    for line_number, line in enumerate(lines, 1):
        line = re.sub(_COMMENT_PATTERN, "", line[:MAX_SAMPLE_LINE_LENGTH])
        for delimiter in [candidate for candidate in DELIMITERS if candidate in line] or ",":
            names = [name.strip() for name in split_line(line, delimiter)]
            column_indices = find_columns(names, columns)
            if len(column_indices) > len(header.column_indices):
                header = _Header(line_number, names, column_indices)
    return header


def _find_data_rows(
    columns: list[pa.Array], names: list[str], column_indices: dict[str, int]
) -> NDArray[np.bool_]:
    """Return a mask without comments, empty rows, and headers repeated in concatenated files."""
    is_empty = find_blank_cells(columns[0])
    for column in columns[1:]:
        if is_empty.any():
            is_empty &= find_blank_cells(column)
    # A spreadsheet's error value, such as #N/A, is not a comment.
    is_comment = match_pattern(columns[0], _COMMENT_PATTERN)
    if is_comment.any():
        is_comment &= ~match_pattern(columns[0], r"^#(N/A|[A-Z/0]+[!?])$")
    is_header = np.full(len(is_empty), bool(column_indices))
    for index in column_indices.values():
        if is_header.any():
            cells = normalize_text(columns[index])
            is_header &= to_boolean_mask(compute.equal(cells, names[index]))
    return ~(is_empty | is_comment | is_header)
