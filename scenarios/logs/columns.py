"""Recognize the columns of a read log by name, and its EPC column by value."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ...base.errors import InputError
from ...base.tables.conversion import compute, is_majority_match, match_pattern
from ...base.tables.epc_parser import normalize_epcs
from ...base.tables.reader import Table, normalize_column_name
from .gs1_uri import URI_PATTERN
from .time_column import is_time_name

EPC_KEY = "tag's EPC"  # unlike "epc", a name that does not occur in headers
_EPC_NAMES = (
    "epchex epc epc96 epcdata epcid epccode epcvalue tagepc idhex tagidhex tagid uii tag rfid tid"
)
# Only the EPC column is selected by these names. The others distinguish the header from titles.
_HEADER_ALIASES = {
    EPC_KEY: _EPC_NAMES.split(),
    "timestamp": ["time", "datetime", "firstseen", "firstseentime", "milliseconds"],
    "antenna": ["antennaid", "antennaport", "ant"],
    "rssi": ["peakrssi", "rssidbm"],
}
_SHORT_ID_PATTERN = r"""^(b?['"]|0x)?([[:xdigit:]]{2} ?){4,}['"]?$"""
_NUMERIC_TIME_PATTERN = r"^[1-6]\d{9,18}$"


@dataclass(frozen=True)
class ColumnRequest:
    """The column names in the arguments of `load_log`."""

    names: list[str]
    epc_column: str | None

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """The `columns` argument of `parse_table`."""
        return {name: [] for name in self.names} | _HEADER_ALIASES

    def is_requested(self, name: str) -> bool:
        """Return whether `name` is one of `names`, ignoring case and punctuation."""
        return normalize_column_name(name) in map(normalize_column_name, self.names)

    def is_relevant(self, name: str) -> bool:
        """Return whether the column `name` is requested or may hold times."""
        return is_time_name(name) or self.is_requested(name)


def detect_epc_column(table: Table) -> int:
    """Return the index of the column with an EPC name, or else of the only one with EPC values."""
    named_index = table.column_indices.get(EPC_KEY)
    if named_index is not None and normalize_column_name(table.names[named_index])[:3] == "epc":
        return named_index
    all_indices = range(len(table.names))
    candidates = [index for index in all_indices if has_epc_values(table.get_text(index))]
    if named_index is not None and (named_index in candidates or len(candidates) != 1):
        return named_index
    candidates = candidates or [
        index
        for index in all_indices
        if not is_time_name(table.names[index])
        and is_majority_match(table.get_text(index), _SHORT_ID_PATTERN)
        and not is_majority_match(table.get_text(index), _NUMERIC_TIME_PATTERN)
    ]
    if len(candidates) == 1:
        return candidates[0]
    choices = "its name, label or number"
    if candidates or table.column_indices:
        choices = "one of: " + ", ".join(table.names[index] for index in candidates or all_indices)
    raise InputError(f"{table.path}: cannot detect the EPC column. Set `epc_column` to {choices}.")


def has_epc_values(cells: pa.Array) -> bool:
    """Return whether at least half of `cells` are GS1 URIs or hex values of 64 bits or more."""
    if is_majority_match(cells, URI_PATTERN):
        return True
    if not is_majority_match(cells, "^.{16}") or is_majority_match(
        cells, r"^\d{1,20}(\.\d+)?$|\d[-/.]\d+[T ]\d\d?:\d\d|^\w{8}(-\w{4}){3}-\w{12}$"
    ):
        return False  # short values, times or UUIDs
    distinct_cells, counts = compute.value_counts(cells).flatten()
    ids = normalize_epcs(distinct_cells)
    is_epc = match_pattern(ids, "^[0-9A-F]{16,}$") & ~match_pattern(ids, r"^\d{1,20}$")
    return bool(2 * counts.to_numpy()[is_epc].sum() >= len(cells))
