"""Write CSV files in which a spreadsheet cannot interpret text as a formula."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from .conversion import compute

FORMULA_START_PATTERN = r"[=+\-@\t\r]"


def write_csv(path: Path, tables: pa.Table | Iterable[pa.Table]) -> None:
    """Write one table, or consecutive chunks of one, to `path`, which the caller has checked.

    Text that starts like a formula gets a leading apostrophe.
    """
    chunks: Any = [tables] if isinstance(tables, pa.Table) else tables
    with path.open("wb") as file:
        for chunk_index, chunk in enumerate(chunks):
            names = _escape_formulas(pa.array(chunk.column_names)).to_pylist()
            escaped = pa.table([_escape_formulas(column) for column in chunk.columns], names=names)
            options = pyarrow.csv.WriteOptions(include_header=chunk_index == 0)
            pyarrow.csv.write_csv(escaped, file, options)


def _escape_formulas(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return compute.replace_substring_regex(column, f"^( *{FORMULA_START_PATTERN})", r"'\1")
