"""Normalize columns of text cells, and parse them as numbers."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

# pyarrow generates these functions at import time, so a type checker cannot see them.
compute: Any = pyarrow.compute

_PLAIN_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SAMPLE_ROW_COUNT = 2000


class AmbiguousDecimalMarkError(ValueError):
    """No cell of the table shows whether the comma in 1,234 is a decimal mark."""

    def __init__(self, row_index: int) -> None:
        self.row_index = row_index


def to_boolean_mask(booleans: pa.Array) -> NDArray[np.bool_]:
    """Convert an Arrow boolean array to a writable numpy array."""
    return booleans.to_numpy(zero_copy_only=False, writable=True)


def match_pattern(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return a mask of the `cells` that contain a match of the regular expression `pattern`."""
    return to_boolean_mask(compute.match_substring_regex(cells, pattern))


def is_majority_match(cells: pa.Array, pattern: str) -> bool:
    """Return whether at least half of `cells` match `pattern`, whatever their order."""
    if len(cells) > _SAMPLE_ROW_COUNT:
        # A sample errs by 0.25 with a probability below 1e-100 (Hoeffding's inequality).
        rows = np.random.default_rng(0).integers(len(cells), size=_SAMPLE_ROW_COUNT)
        fraction = match_pattern(cells.take(rows), pattern).mean()
        if abs(fraction - 0.5) > 0.25:
            return bool(fraction > 0.5)
    return bool(2 * match_pattern(cells, pattern).sum() >= max(1, len(cells)))


def find_blank_cells(cells: pa.Array) -> NDArray[np.bool_]:
    """Return a mask of the `cells` that are empty or hold only whitespace."""
    return to_boolean_mask(compute.equal(compute.utf8_trim_whitespace(cells), ""))


def normalize_text(cells: pa.Array) -> pa.Array:
    """Apply Unicode NFKC (full-width digits, no-break spaces), and trim whitespace and NULs."""
    if compute.all(compute.string_is_ascii(cells)).as_py() is False:
        encoded = cells.dictionary_encode()
        distinct = [unicodedata.normalize("NFKC", cell) for cell in encoded.dictionary.to_pylist()]
        cells = pa.array(distinct).take(encoded.indices)
    return compute.ascii_trim(cells, " \t\n\0")


def parse_numbers(
    cells: pa.Array, decimal_mark: str | None = None, table_columns: Sequence[pa.Array] = ()
) -> NDArray[np.float64]:
    """Parse `cells` as finite numbers, with NaN for every other cell.

    If `decimal_mark` is None, it is inferred from `cells`, or else from `table_columns`.
    """
    if decimal_mark != ",":
        with suppress(pa.ArrowInvalid):
            values = _cast_to_finite(cells)
            if decimal_mark or not _may_have_thousands_dots(cells, values):
                return values
    encoded = cells.dictionary_encode()
    distinct = compute.replace_substring(encoded.dictionary, "−", "-")
    decimal_mark = decimal_mark or _infer_decimal_mark([distinct])
    if decimal_mark is None:
        decimal_mark = _infer_decimal_mark([normalize_text(x.unique()) for x in table_columns])
    ambiguous_pattern = _build_ambiguous_pattern(",")
    if decimal_mark is None and match_pattern(distinct, ambiguous_pattern).any():
        is_ambiguous = match_pattern(cells, ambiguous_pattern.replace("+-", "+−-"))
        raise AmbiguousDecimalMarkError(int(is_ambiguous.argmax()))
    decimal_mark, thousands_mark = (",", ".") if decimal_mark == "," else (".", ",")
    grouped_pattern = rf"^[+-]?[1-9]\d{{0,2}}([{thousands_mark} ']\d{{3}})+([{decimal_mark}]\d*)?$"
    if (is_grouped := match_pattern(distinct, grouped_pattern)).any():
        ungrouped = compute.replace_substring_regex(distinct, f"[{thousands_mark} ']", "")
        distinct = compute.if_else(is_grouped, ungrouped, distinct)
    distinct = compute.replace_substring(distinct, decimal_mark, ".")
    distinct = compute.if_else(match_pattern(distinct, _PLAIN_NUMBER_PATTERN), distinct, "nan")
    return _cast_to_finite(distinct)[encoded.indices.to_numpy()]


def _may_have_thousands_dots(cells: pa.Array, values: NDArray[np.float64]) -> bool:
    """Return whether `cells`, which parse as `values`, may use 1.234 to mean 1234."""
    sample, pattern = cells[:_SAMPLE_ROW_COUNT], _build_ambiguous_pattern(".")
    if not match_pattern(sample, r"\.").any():
        sample = cells.filter((np.abs(values) >= 1) & (np.abs(values) < 1000))
    return bool(match_pattern(sample, pattern).any())


def _cast_to_finite(cells: pa.Array) -> NDArray[np.float64]:
    values = cells.cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def _build_ambiguous_pattern(mark: str) -> str:
    """Return the pattern of a number in which `mark` may be a decimal or a thousands separator."""
    return rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def _infer_decimal_mark(columns: Sequence[pa.Array]) -> str | None:
    """Return the mark that more cells use unambiguously as a decimal mark, or None on a tie."""
    cell_counts = dict.fromkeys(".,", 0)
    for mark, other_mark in (".,", ",."):
        fraction_pattern = (
            rf"^[+-]?(\d*|\d{{1,3}}([{other_mark} ']\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?$"
        )
        millions_pattern = rf"^[+-]?[1-9]\d{{0,2}}([{other_mark}]\d{{3}}){{2,}}$"
        for column in columns:
            is_unambiguous = match_pattern(column, fraction_pattern)
            if is_unambiguous.any():
                is_unambiguous &= ~match_pattern(column, _build_ambiguous_pattern(mark))
            # In another column, such digit groups could be a reader's IP address.
            if len(columns) == 1:
                is_unambiguous |= match_pattern(column, millions_pattern)
            cell_counts[mark] += int(is_unambiguous.sum())
    if cell_counts["."] == cell_counts[","]:
        return None
    return max(cell_counts, key=lambda mark: cell_counts[mark])
