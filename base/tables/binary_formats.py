"""Read xlsx workbooks and Parquet files as tables of text."""

import io
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .reader import Table, build_table, check_size, parse_table

MAX_CELLS = 100_000_000
XLSX_SIGNATURE = b"PK\x03\x04"
PARQUET_SIGNATURE = b"PAR1"
_ZIP_ERRORS = (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError, zlib.error)
_QUOTED_CHARACTERS = frozenset('\t\r\n"')
_DISTANT_CELL_REGEX = re.compile(rb"""r=["'](?:[A-Za-z]{2,}\d|[A-Za-z]?\d{8})""")


def iter_sheets(
    path: Path, data: bytes, columns: Mapping[str, Iterable[str]]
) -> Iterator[tuple[str, Table]]:
    """Yield the name and table of each non-empty sheet of the xlsx workbook `data`."""
    from python_calamine import CalamineError, load_workbook

    try:
        _check_workbook_size(path, data)
        workbook = load_workbook(io.BytesIO(data))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if rows := sheet.to_python(skip_empty_area=False):
                cells_by_column = map(_format_cells, zip(*rows, strict=True))
                text = "\n".join([*map("\t".join, zip(*cells_by_column, strict=True)), ""])
                table = parse_table(path, text, columns, headerless=True)
                yield name, replace(table, row_unit="row", sheets=pa.repeat(name, len(table)))
    except InputError:
        raise
    except (*_ZIP_ERRORS, CalamineError) as error:
        raise InputError(
            f"{path} is a zip archive, but not an intact xlsx workbook. Extract the file from it, "
            "or save it again as xlsx or CSV."
        ) from error


def _check_workbook_size(path: Path, data: bytes) -> None:
    """Bound the decompressed size, and the cell range, which calamine allocates densely."""
    with ZipFile(io.BytesIO(data)) as archive:
        archive.getinfo("xl/workbook.xml")
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise BadZipFile("zipfile bounds the output of no other method")
            # The CRC check fails if the member exceeds its declared size.
            content = archive.open(member).read(member.file_size + 1)
            if b"sheetData" not in content or not _DISTANT_CELL_REGEX.search(content):
                continue
            labels = set(re.findall(rb"""\sr=["']([A-Za-z]{1,9})\d""", content.lower())) or {b"a"}
            last_label = max(labels, key=lambda label: (len(label), label))
            column_count = sum((code - 96) * 26**i for i, code in enumerate(last_label[::-1]))
            row_numbers = set(re.findall(rb"""\sr=["'][A-Za-z]*(\d{1,18})""", content))
            check_cell_count(path, column_count * max(map(int, row_numbers), default=0))


def check_cell_count(path: Path, cell_count: int) -> None:
    """Raise InputError if `cell_count`, rows times columns, exceeds `MAX_CELLS`."""
    if cell_count > MAX_CELLS:
        raise InputError(f"{path} spans over {MAX_CELLS:,} cells. Remove unused rows and columns.")


def _format_cells(cells: Sequence[Any]) -> Sequence[str]:
    """Return the `cells` of one column as a tab-separated export would hold them."""
    types = set(map(type, cells))
    if float in types:
        cells = [
            int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell
            for cell in cells
        ]
    if types != {str}:
        cells = list(map(_format_time_cell if types & {date, timedelta} else str, cells))
    content = "".join(cells)
    if not any(character in content for character in _QUOTED_CHARACTERS):
        return cells
    return [
        cell if _QUOTED_CHARACTERS.isdisjoint(cell) else '"' + cell.replace('"', '""') + '"'
        for cell in cells
    ]


def _format_time_cell(cell: Any) -> str:
    if type(cell) is date:  # calamine returns midnight as a date
        return f"{cell} 00:00:00"
    if type(cell) is timedelta:
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)


def parse_parquet(path: Path, data: bytes, columns: Mapping[str, Iterable[str]]) -> Table:
    """Return the scalar columns of the Parquet file `data`. Binary values become hex."""
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(data))
        metadata = file.metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        check_cell_count(path, metadata.num_rows * metadata.num_columns)
        table = file.read().flatten()
        names = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        cells = [_format_column(table[name].combine_chunks()) for name in names]
    except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
        raise InputError(f"{path} is a damaged Parquet file. Export it again.") from error
    return build_table(path, names, cells, columns, np.arange(1, len(table) + 1), "row")


def _format_column(column: pa.Array) -> pa.Array:
    if "binary" in str(column.type):
        return pa.array([(value or b"").hex() for value in column.to_pylist()], pa.string())
    if pa.types.is_duration(column.type):
        microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return microseconds.cast(pa.time64("us")).cast(pa.string())
    return column.cast(pa.string())
