"""Convert JSON and XML documents, such as EPCIS, to a Table with one row for each EPC.

A row takes each other value from the nearest enclosing object that has it once, so the time of an
event or batch applies to all its EPCs.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...base.errors import InputError
from ...base.tables.binary_formats import check_cell_count
from ...base.tables.conversion import compute
from ...base.tables.reader import SkippedRow, Table, build_table, find_columns
from .columns import EPC_KEY, ColumnRequest, has_epc_values
from .key_value_parser import LEADING_TIME_COLUMN, LEADING_TIME_PATTERN

MAX_DEPTH = 64
MAX_KEY_PATHS = 1000
MAX_DAMAGED_VALUES = 1000
_VALUE_START_REGEX = re.compile(r'(?:\[\s*)?\{\s*"')
_PYTHON_TOKEN_REGEX = re.compile(
    r"""(?<!\w)(?:([bu]?)('[^'\n]*'|"[^"\n]*")|(True|False|None)\b|\(?(-?\d+)(?:L?,\)|L\b))"""
)
_LEADING_TIME_REGEX = re.compile(LEADING_TIME_PATTERN.removeprefix("^"))
_EPC_LIST_KEYS = ("epclist", "epcs", "childepcs", "inputepclist", "outputepclist")
_QUALIFIED_KEYS = ("id", "value", "hex", "$date", "microseconds")  # named after their parent too
_Indices = NDArray[np.intp]


@dataclass(eq=False)
class _Node:
    """All values at one key path. The items of a list are separate values."""

    name: str
    values: list[Any]
    parent: "_Node | None" = None
    parent_indices: _Indices = field(default_factory=lambda: np.empty(0, np.intp))
    is_repeated: bool = False

    def iter_ancestors(self, indices: _Indices) -> Iterator[tuple["_Node", _Indices]]:
        """Yield each ancestor, nearest first, and its values that enclose those at `indices`."""
        node = self
        while node.parent:
            node, indices = node.parent, node.parent_indices[indices]
            yield node, indices


@dataclass(eq=False)
class _Leaf:
    """The scalar values of a node, as text."""

    name: str
    node: _Node
    indices: _Indices

    def get_cells(self) -> pa.Array:
        values = self.node.values
        if len(self.indices) < len(values):
            values = [values[index] for index in self.indices.tolist()]
        # UTF-8 cannot encode a lone surrogate, which JSON can escape.
        try:
            return pa.array(values, pa.string())
        except (pa.ArrowTypeError, UnicodeError):
            return pa.array([str(value).encode(errors="replace") for value in values], pa.string())


def parse_xml_log(path: Path, text: str, request: ColumnRequest) -> Table:
    """Parse `text`, which is one XML document or several in sequence."""
    if "<!DOCTYPE" in text:
        raise InputError(f"{path} has a DOCTYPE, which can define entities. Remove the DOCTYPE.")
    content = re.sub(r"<\?xml\s[^>\n]*\?>", "", text)
    try:
        document = _convert_element(fromstring(f"<log>{content}</log>"))
    except ParseError as error:
        raise InputError(
            f"{path}, line {error.position[0]}: the XML is damaged or cut off. Export it again."
        ) from error
    except RecursionError as error:
        raise _create_depth_error(path) from error
    table = _build_read_table(path, [document], None, request)
    if table is None:
        raise InputError(f"{path}: no XML element holds EPCs. Name one with `epc_column`.")
    return table


def _convert_element(element: Element) -> dict[str, Any]:
    """Return the attributes, text and children of `element` as a JSON object."""
    children: dict[str, list[Any]] = {}
    for child in element:
        value = _convert_element(child) if len(child) or child.keys() else child.text
        children.setdefault(child.tag, []).append(value)
    result: dict[str, Any] = dict(element.items())
    result |= {tag: values if len(values) > 1 else values[0] for tag, values in children.items()}
    return result if children else result | {"": element.text}


def parse_json_log(path: Path, text: str, request: ColumnRequest) -> Table | None:
    """Parse the JSON values or printed Python dicts in `text`. Return None if none has an EPC."""
    if re.search(r"\{\s*u?'", text[:200_000]):
        text = _PYTHON_TOKEN_REGEX.sub(_convert_python_token, text)
    decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
    values, leading_times, line_numbers, damaged_rows = [], [], [], []
    offset, previous_start, line_number, leading_time = 0, 0, 1, None
    while match := _VALUE_START_REGEX.search(text, offset):
        start = match.start()
        newline_count = text.count("\n", previous_start, start)
        if newline_count or not offset:
            time_match = _LEADING_TIME_REGEX.match(text, text.rfind("\n", 0, start) + 1)
            leading_time = time_match and time_match["value"]
        line_number, previous_start = line_number + newline_count, start
        try:
            value, offset = decode(text, start)
        except RecursionError as error:
            raise _create_depth_error(path) from error
        except json.JSONDecodeError as error:
            damaged_rows.append(SkippedRow(line_number, "the JSON is damaged or cut off"))
            if len(damaged_rows) > MAX_DAMAGED_VALUES:
                raise InputError(
                    f"{path}, line {damaged_rows[0].line}: the JSON is damaged here and in over "
                    f"{MAX_DAMAGED_VALUES:,} other values. Export it again."
                ) from error
            offset = start + 1  # the complete objects inside the value are still reads
        else:
            values.append(value)
            leading_times.append(leading_time)
            line_numbers.append(line_number)
    if len(values) == 1:
        values = [_transpose_columns(values[0])]
    documents = [
        {"": value, LEADING_TIME_COLUMN: time}
        for value, time in zip(values, leading_times, strict=True)
    ]
    is_stream = len(values) > 1 or damaged_rows
    table = _build_read_table(path, documents, line_numbers if is_stream else None, request)
    if table is not None:
        table.skipped_rows.extend(dict.fromkeys(damaged_rows))
    return table


def _transpose_columns(value: Any) -> Any:
    """Convert an object of columns, as pandas writes, to records. Return any other unchanged."""
    if not isinstance(value, dict) or len(value) < 2:
        return value
    columns = list(value.values())
    if all(isinstance(column, dict) and "".join(column).isdecimal() for column in columns):
        columns = [[column.get(row) for row in columns[0]] for column in columns]
    if not all(
        isinstance(column, list)
        and len(column) == len(columns[0])
        and dict not in map(type, column)
        for column in columns
    ):
        return value
    return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]


def _convert_python_token(match: re.Match[str]) -> str:
    prefix, string, constant, number = match.groups()
    if string:
        return json.dumps(match[0] if prefix == "b" and "\\x" in string else string[1:-1])
    return number or {"True": "true", "False": "false", "None": "null"}[constant]


def _create_depth_error(path: Path) -> InputError:
    return InputError(f"{path} is nested over {MAX_DEPTH} levels deep. Export only the reads.")


def _find_leaves(path: Path, root: _Node) -> list[_Leaf]:
    """Return the leaves under `root`, breadth first. Each key path is processed as one column."""
    leaves, level, path_count, cell_count = [], [root], 0, 0
    for _ in range(MAX_DEPTH):
        children = []
        for node in level:
            types = set(map(type, node.values))
            if str in types:
                is_text = types == {str} or [type(value) is str for value in node.values]
                indices = np.flatnonzero(np.broadcast_to(is_text, len(node.values)))
                leaves.append(_Leaf(node.name, node, indices))
            if dict not in types:
                continue
            objects = node.values
            if types != {dict}:
                objects = [value if type(value) is dict else {} for value in objects]
            keys = dict.fromkeys(chain.from_iterable(objects))
            if all(re.fullmatch("[0-9A-Fa-f]{16,}", key) for key in keys):  # EPCs as keys
                objects = [{"": [{"epc": k, "tag": v} for k, v in o.items()]} for o in objects]
                keys = [""]
            if (path_count := path_count + len(keys)) > MAX_KEY_PATHS:
                raise InputError(f"{path} has over {MAX_KEY_PATHS:,} keys. Export only the reads.")
            check_cell_count(path, cell_count := cell_count + len(keys) * len(objects))
            children += [_create_child(node, key, [o.get(key) for o in objects]) for key in keys]
        if not (level := children):
            return leaves
    raise _create_depth_error(path)


def _create_child(parent: _Node, key: str, values: list[Any]) -> _Node:
    name = re.split("[:}]", key)[-1]  # without its namespace
    if not name:
        name = parent.name
    elif name.lower() in _QUALIFIED_KEYS and parent.name:
        name = f"{parent.name}.{name}"
    elif name.lower() in _EPC_LIST_KEYS:
        name = "epc"
    parent_indices, is_repeated = np.arange(len(values)), False
    while list in set(map(type, values)):
        lists = [value if type(value) is list else (value,) for value in values]
        parent_indices = parent_indices.repeat(list(map(len, lists)))
        values, is_repeated = list(chain.from_iterable(lists)), True
    if bool in set(map(type, values)):
        values = [str(value) if type(value) is bool else value for value in values]
    return _Node(name, values, parent, parent_indices, is_repeated)


def _build_read_table(
    path: Path, documents: list[Any], line_numbers: list[int] | None, request: ColumnRequest
) -> Table | None:
    """Return the reads in `documents`, located by `line_numbers` or else by record number."""
    leaves = _find_leaves(path, _Node("", documents))
    names = list(dict.fromkeys(leaf.name for leaf in leaves))
    epc_index = find_columns(names, request.aliases).get(request.epc_column or EPC_KEY)
    if epc_index is not None:
        epc_name = names[epc_index]
    else:
        candidates = sorted({leaf.name for leaf in leaves if has_epc_values(leaf.get_cells())})
        if len(candidates) > 1:
            raise InputError(
                f"{path}: cannot detect the EPC key. Set `epc_column` to one of: "
                f"{', '.join(candidates)}."
            )
        if not candidates:
            return None
        epc_name = candidates[0]
    is_selected: Callable[[str], bool] = request.is_relevant
    if "eventTime" in names:  # EPCIS: the other times describe the record or a sensor
        is_selected = lambda name: name == "eventTime" or request.is_requested(name)  # noqa: E731
    if any(not find_columns(names, {name: ()}) for name in request.names):
        is_selected = bool  # the error for an unknown name lists all names
    names = [name for name in names if name != epc_name]
    names = list(filter(is_selected, names)) or names
    epc_leaves = [leaf for leaf in leaves if leaf.name == epc_name]
    columns = [
        pa.concat_arrays(
            [
                _align_values(epc_leaf, [x for x in leaves if x.name == name])
                for epc_leaf in epc_leaves
            ]
        )
        for name in names
    ]
    columns.append(pa.concat_arrays([leaf.get_cells() for leaf in epc_leaves]))
    locations, unused_locations = _locate_reads(epc_leaves, line_numbers)
    row_unit = "line" if line_numbers else "record"
    table = build_table(path, [*names, epc_name], columns, request.aliases, locations, row_unit)
    reason = f"the {row_unit} has no {epc_name}"
    table.skipped_rows.extend(SkippedRow(location, reason) for location in unused_locations)
    table.column_indices.setdefault(EPC_KEY, len(names))
    return table


def _align_values(epc_leaf: _Leaf, leaves: list[_Leaf]) -> pa.Array:
    """Return for each EPC the nearest value of `leaves` that is unique in an enclosing object."""
    result = pa.nulls(len(epc_leaf.indices), pa.string())
    owners_by_leaf = [dict(leaf.node.iter_ancestors(leaf.indices)) for leaf in leaves]
    pending = dict(zip(leaves, owners_by_leaf, strict=True))
    for ancestor, epc_owners in epc_leaf.node.iter_ancestors(epc_leaf.indices):
        # A leaf applies only at the nearest common ancestor: beyond it, it is another read's.
        for leaf in [leaf for leaf, owners in pending.items() if ancestor in owners]:
            owners = pending.pop(leaf)[ancestor]
            cell_indices = np.zeros(len(ancestor.values), np.intp)
            cell_indices[owners] = np.arange(len(owners))
            is_unique = np.bincount(owners, minlength=len(ancestor.values)) == 1
            indices = pa.array(cell_indices[epc_owners], mask=~is_unique[epc_owners])
            result = compute.coalesce(result, leaf.get_cells().take(indices))
    return result


def _locate_reads(
    epc_leaves: list[_Leaf], line_numbers: list[int] | None
) -> tuple[NDArray[np.int64], list[int]]:
    """Return each read's line or record number, and the numbers that have no read."""
    offsets: dict[_Node, int] = {}
    record_count, record_indices = 0, []
    for leaf in epc_leaves:
        ancestors = list(leaf.node.iter_ancestors(leaf.indices))
        records = [pair for pair in ancestors if pair[0].is_repeated and not line_numbers]
        node, indices = (records or ancestors[-1:])[0]
        if node not in offsets:
            offsets[node], record_count = record_count, record_count + len(node.values)
        record_indices.append(offsets[node] + indices)
    indices = np.concatenate(record_indices)
    numbers = np.array(line_numbers) if line_numbers else np.arange(1, record_count + 1)
    return numbers[indices], numbers[np.bincount(indices, minlength=record_count) == 0].tolist()
