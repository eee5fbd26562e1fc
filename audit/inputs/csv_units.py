"""Determine the unit of a frame CSV's time column, from its header or from its values."""

import re

import numpy as np

from ...base.errors import InputError
from ...base.tables.reader import Table, normalize_column_name
from ...base.tables.time_units import UNIT_BY_SPELLING, UNIT_NS
from .frames import SYMBOL_NAMES
from .symbol_solver import FloatArray

_TYPICAL_SYMBOL_NS = 20e3
_UNIT_BY_SUFFIX = UNIT_BY_SPELLING | {"sample": "samples", "samples": "samples"}
_STEMS_BY_COLUMN = {
    "start": ["start", "start_time", "t_start", "begin", "time"],
    "end": ["end", "end_time", "t_end", "stop"],
    "duration": ["duration"],
    **{name: [name] for name in SYMBOL_NAMES},
}
TIME_COLUMN_ALIASES = {
    column: [stem + suffix for stem in stems for suffix in ("", *_UNIT_BY_SUFFIX)]
    for column, stems in _STEMS_BY_COLUMN.items()
}


def parse_header_unit_ns(table: Table, column: str, rate_hz: float | None) -> float | None:
    """Return the unit in the header of `column`, in ns, or None if the header has no unit."""
    header = table.names[table.get_column_index(column)]
    name = normalize_column_name(header)
    suffixes = (
        name.removeprefix(normalize_column_name(stem)).removeprefix("in")
        for stem in _STEMS_BY_COLUMN[column]
    )
    unit = next(filter(None, map(_UNIT_BY_SUFFIX.get, suffixes)), None)
    location = f"{table.path}, column {header}"
    if unit is None and re.search(r"[(\[]", header):
        raise InputError(f"{location}: its unit is unknown. Use s, ms, us, ns or samples.")
    if unit == "samples":
        if rate_hz is None:
            raise InputError(f"{location}: its unit is samples. Set `rate_hz` to the sample rate.")
        return 1e9 / rate_hz
    return UNIT_NS[unit] if unit else None


def infer_time_unit(symbol_lengths: FloatArray) -> str:
    """Return the key of UNIT_NS in which `symbol_lengths` are plausible.

    Every symbol is within a factor of 30 of 20 µs, and adjacent units differ by a factor of 1000.
    """
    if not len(symbol_lengths):
        return "us"
    median_length = np.median(symbol_lengths)
    return min(
        UNIT_NS, key=lambda unit: abs(np.log(median_length * UNIT_NS[unit] / _TYPICAL_SYMBOL_NS))
    )
