"""Select the missed tags and the stray reads of a site from its tag table.

An [[expect]] table that names a reader or a group extends both selections: a tag that the named
reader did not read is a miss, even if another reader read it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...base.errors import InputError, suggest_name
from ...base.tables.conversion import compute

StoredExpectations: TypeAlias = Sequence[Mapping[str, Any]]  # the scenario's `expect`, as JSON


def select_reader_view(tag_table: pa.Table, reader: str | None) -> pa.Table:
    """Return `tag_table` with the columns from `reader` on describing the reader of that name."""
    if reader is None or not len(tag_table):
        return tag_table
    if "by_reader" not in tag_table.column_names:
        _resolve_name("reader", reader, [tag_table["reader"][0].as_py()])
        return tag_table
    reader_names = [link["reader"] for link in tag_table["by_reader"][0].as_py()]
    reader_index = reader_names.index(_resolve_name("reader", reader, reader_names))
    links = pa.Table.from_struct_array(compute.list_element(tag_table["by_reader"], reader_index))
    columns = {name: tag_table[name] for name in tag_table.column_names}
    return pa.table(columns | {name: links[name] for name in links.column_names}).cast(
        tag_table.schema
    )


def select_missed_tags(
    tag_table: pa.Table,
    expectations: StoredExpectations,
    group: str | None = None,
    reader: str | None = None,
) -> pa.Table:
    """Return one row for each missed tag, which describes a reader that missed it.

    Without `group`, strays are excluded. With `reader`, other readers are ignored.
    """
    return _select_rows(tag_table, expectations, group, reader, is_stray=False)


def select_read_strays(
    tag_table: pa.Table, expectations: StoredExpectations, reader: str | None = None
) -> pa.Table:
    """Return one row for each tag that was read but should not be, for a reader that read it."""
    return _select_rows(tag_table, expectations, None, reader, is_stray=True)


def mark_expected_misses(tag_table: pa.Table, expectations: StoredExpectations) -> pa.Table:
    """Return every tag in order. The row of a missed tag describes a reader that missed it."""
    numbered_table = tag_table.append_column("row", pa.array(np.arange(len(tag_table))))
    missed_tags = select_missed_tags(numbered_table, expectations)
    source_rows = np.arange(len(tag_table))
    source_rows[missed_tags["row"].to_numpy()] = len(tag_table) + np.arange(len(missed_tags))
    return pa.concat_tables([tag_table, missed_tags.drop_columns("row")]).take(source_rows)


def _select_rows(
    tag_table: pa.Table,
    expectations: StoredExpectations,
    group: str | None,
    reader: str | None,
    is_stray: bool,
) -> pa.Table:
    """Merge the offending rows of each scope in table order. The first scope describes a tag."""
    is_candidate = np.ones(len(tag_table), bool)
    if group is not None:
        group = _resolve_name("group", group, tag_table["group"].unique().to_pylist())
        is_candidate = _match_group(tag_table, group)
    parts, row_indices = [], []
    for scope_group, scope_reader in _iter_scopes(expectations, group, reader, is_stray):
        view = select_reader_view(tag_table, scope_reader)
        if scope_group:
            is_in_scope = _match_group(view, scope_group)
        else:
            is_in_scope = view["stray"].to_numpy() == is_stray
        is_read = view["cause"].is_null().to_numpy()
        rows = np.flatnonzero(is_candidate & is_in_scope & (is_read == is_stray))
        is_candidate[rows] = False
        parts.append(view.take(rows))
        row_indices.append(rows)
    return pa.concat_tables(parts).take(np.argsort(np.concatenate(row_indices)))


def _iter_scopes(
    expectations: StoredExpectations, group: str | None, reader: str | None, is_stray: bool
) -> Iterator[tuple[str | None, str | None]]:
    """Yield the (group, reader) of each applicable expectation, and last those of the query."""
    for expectation in expectations:
        if expectation["max_strays" if is_stray else "read_rate"] is None:
            continue
        expected_reader = expectation["reader"] or reader
        if reader is None or (expected_reader or "").lower() == reader.lower():
            yield expectation["group"], expected_reader
    yield group, reader


def _match_group(tag_table: pa.Table, name: str) -> NDArray[np.bool_]:
    names = [
        group for group in tag_table["group"].unique().to_pylist() if group.lower() == name.lower()
    ]
    return compute.is_in(tag_table["group"], pa.array(names, pa.string())).to_numpy().copy()


def _resolve_name(kind: str, name: str, valid_names: list[str]) -> str:
    """Return the entry of `valid_names` that equals `name`, ignoring case."""
    for valid_name in valid_names:
        if valid_name.lower() == name.lower():
            return valid_name
    raise InputError(f"this run has no {kind} named {name!r}. {suggest_name(name, valid_names)}")
