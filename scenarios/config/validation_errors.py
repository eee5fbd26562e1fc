"""Format TOML and pydantic errors with their location, cause and fix."""

import dataclasses
import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ...base.errors import suggest_name
from .types import normalize_key

_MAX_ERROR_COUNT = 5
_REQUIRED_TABLE_EXAMPLES = {
    "population": "[population] with tags = 100",
    "antennas": "[[antennas]] with position = [0, 0, 1]",
    "groups": "[[groups]] with tags = 100 and a position",
}
_TABLE_HEADER = re.compile(r"\s*\[\[?\s*([\w.\s-]+?)\s*\]")


def format_syntax_error(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Format `error` with its line of `text` in ASCII, which reveals curly quotes and the like."""
    line_match = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(line_match[1]) - 1 if line_match else -1]
    hint = 'Each line is [table] or key = value, with text in quotes, as in link = "nominal".'
    return f"{error}. The line is {line[:80]!a}. {hint}"


def format_validation_errors(
    validation_error: ValidationError,
    model: type[BaseModel],
    overridden_keys: Collection[str],
    source_name: str,
    text: str,
) -> str:
    """Format the first errors, one per line, each located in `text` or among `overridden_keys`."""
    # A missing key is listed last, because it is often only misspelt.
    errors = sorted(validation_error.errors(), key=lambda error: error["type"] == "missing")
    lines = []
    for error in errors[:_MAX_ERROR_COUNT]:
        dotted_key = ".".join(map(str, error["loc"]))
        if any(f"{normalize_key(key)}.".startswith(f"{dotted_key}.") for key in overridden_keys):
            location = "`settings`"
        elif line_number := _find_line_number(error["loc"], text):
            location = f"{source_name}, line {line_number}"
        else:
            location = source_name
        lines.append(f"{location}: {_format_error(error, dotted_key, model)}")
    return "\n".join(lines)


def _format_error(error: ErrorDetails, dotted_key: str, model: type[BaseModel]) -> str:
    key_path = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return _format_unknown_key(key_path, dotted_key, model)
    if error["type"] == "missing":
        return f"{dotted_key} is missing. Add {_REQUIRED_TABLE_EXAMPLES.get(dotted_key, 'it')}."
    value = error["input"]
    subject = dotted_key if isinstance(value, dict) else f"{dotted_key} is {str(value)[:80]!r}"
    subject = f"{dotted_key} is {value}" if isinstance(value, int | float) else subject
    if error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
        return f"{subject}: {cause}" if dotted_key else cause
    if error["type"] == "string_type":
        fix = """Put it in quotes, as "…", or as '"…"' on a command line."""
        return f"{subject}, but must be text. {fix}"
    table_name = ".".join(key_path)
    if error["msg"].endswith("instance of Sequence") or error["type"] == "sequence_str":
        is_table_list = bool(_list_table_keys(key_path, model))
        fix = f"[[{table_name}]] above each entry" if is_table_list else "it in [ ]"
        return f"{dotted_key} must be a list. Write {fix}."
    if error["type"] in ("model_type", "dataclass_type"):
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            has_plural = (f"{table_name}s",) in _iter_key_paths(model)
            plural_hint = f", or [[{table_name}s]] for several" if has_plural else ""
            return f"{dotted_key} is one table. Write [{table_name}]{plural_hint}."
        valid_keys = ", ".join(_list_table_keys(key_path, model))
        return f"{subject}, but it must be a table of {valid_keys}."
    rule = error["msg"].replace("Input should", "it must")
    if error["type"] in ("int_parsing", "float_parsing"):
        rule = "it must be a number, written like 1000 or 0.5"
    is_invalid_choice = error["type"] == "literal_error" and isinstance(value, str)
    if is_invalid_choice and (choices := re.findall(r"'([^']*)'", error["msg"])):
        return f"{subject}. {suggest_name(str(value), choices)}"
    return f"{subject}, but {rule}."


def _format_unknown_key(key_path: list[str], dotted_key: str, model: type[BaseModel]) -> str:
    key, valid_keys = key_path[-1], _list_table_keys(key_path[:-1], model)
    tables_with_key = [path[:-1] for path in _iter_key_paths(model) if path[-1] == key]
    if not tables_with_key or f"{key}s" in valid_keys:
        return f"there is no key {dotted_key}. {suggest_name(key, valid_keys)}"
    table_name = ".".join(tables_with_key[0])
    location = f"under [{table_name}]" if table_name else "at the top, before any [table]"
    return (
        f"{dotted_key} is misplaced or misnamed. There is a key {key} {location}. "
        f"The keys here are {', '.join(valid_keys)}."
    )


def _list_table_keys(table_path: Sequence[str], model: type[BaseModel]) -> list[str]:
    return [path[-1] for path in _iter_key_paths(model) if list(path[:-1]) == table_path]


def _iter_key_paths(annotation: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of every key of the type `annotation` and of the tables nested in it."""
    field_types = {}
    if isinstance(annotation, type) and not get_args(annotation):
        if issubclass(annotation, BaseModel):
            fields = annotation.model_fields
            field_types = {name: field.annotation for name, field in fields.items()}
        elif dataclasses.is_dataclass(annotation):
            field_types = get_type_hints(annotation)
    for name in field_types:
        yield (*prefix, name)
    for name, field_type in field_types.items():
        yield from _iter_key_paths(field_type, (*prefix, name))
    for type_argument in get_args(annotation):
        yield from _iter_key_paths(type_argument, prefix)


def _find_line_number(location: Sequence[str | int], text: str) -> int | None:
    """Find the line that defines the longest prefix of `location`. tomllib keeps no positions."""
    best_line_number, best_depth = None, 0
    table_path: list[str | int] = []
    entry_indices: dict[str, int] = {}
    for line_number, line in enumerate(text.split("\n"), 1):
        path = table_path
        if header := _TABLE_HEADER.match(line):
            table_name = normalize_key("".join(header[1].split()))
            if line.lstrip().startswith("[["):
                entry_indices[table_name] = entry_indices.get(table_name, -1) + 1
            path = table_path = []
            for depth, key in enumerate(keys := table_name.split("."), 1):
                index = entry_indices.get(".".join(keys[:depth]))
                table_path += [key] if index is None else [key, index]
        elif "=" in line:
            path = [*table_path, *normalize_key(line.split("=")[0].strip()).split(".")]
        path = path[: len(location)]
        if len(path) > best_depth and list(location[: len(path)]) == path:
            best_line_number, best_depth = line_number, len(path)
    return best_line_number
