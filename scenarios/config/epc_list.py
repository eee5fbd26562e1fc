"""Read a group's EPCs from a file: a plain list, or a table with an EPC column."""

from pathlib import Path

import numpy as np

from ...base.errors import InputError
from ...base.tables.conversion import match_pattern
from ...base.tables.epc_parser import EPC_WORDS_PATTERN, SPREADSHEET_ROUNDED_PATTERN, normalize_epcs
from ...base.tables.reader import Table, read_table

_EPC_COLUMN_ALIASES = ["epcs", "epc hex", "epc code", "tag epc", "tag id", "tag", "rfid"]
_EXPORT_HINT = "Export the column again, formatted as text"
_LONG_HEX_PATTERN = "^[0-9A-F]{16,}$"
_PLAIN_NUMBER_PATTERN = r"^[1-9]\d{0,14}([.,]0+)?$"


def read_epcs(path: Path) -> list[str]:
    """Return the EPCs in `path` as upper-case hex, or raise InputError for the first bad cell."""
    if not path.is_file():
        raise InputError(f"there is no file {path}. The path is relative to the scenario file.")
    table = read_table(path, {"epc": _EPC_COLUMN_ALIASES}, headerless=True)
    table.raise_if_rows_skipped()
    if not len(table):
        raise InputError(f"{path} lists no EPCs. Give one per line, in hex.")
    column = "epc" if "epc" in table else _detect_epc_column(table)
    cells = table.get_text(column)
    epcs = normalize_epcs(cells)
    is_rounded = match_pattern(epcs, SPREADSHEET_ROUNDED_PATTERN)
    is_invalid = ~match_pattern(epcs, EPC_WORDS_PATTERN)
    has_long_epcs = match_pattern(epcs, _LONG_HEX_PATTERN).any()
    is_unpadded = match_pattern(cells, _PLAIN_NUMBER_PATTERN) & has_long_epcs
    row_masks_by_message = {
        "is empty. Fill it in, or remove that row.": match_pattern(cells, "^$"),
        f"was rounded by a spreadsheet. {_EXPORT_HINT}.": is_rounded,
        f"seems to have lost its leading zeros. {_EXPORT_HINT}, or start it with 0x.": is_unpadded,
        "is not an EPC: hex, in whole words of four digits. Name their column EPC.": is_invalid,
    }
    for message, row_mask in row_masks_by_message.items():
        if row_mask.any():
            raise table.create_cell_error(int(np.argmax(row_mask)), column, message)
    return epcs.to_pylist()


def _detect_epc_column(table: Table) -> int:
    """Return the index of the column that holds long hex numbers, or else 0."""
    candidates = [
        index
        for index in range(len(table.names))
        if match_pattern(normalize_epcs(table.get_text(index)), _LONG_HEX_PATTERN).any()
    ]
    if len(candidates) > 1:
        raise InputError(
            f"{table.path} has {len(candidates)} columns that could be EPCs. "
            "Name the right one EPC in a header row."
        )
    return candidates[0] if candidates else 0
