"""Format the values of varied keys for tables and plots."""

import json
from collections.abc import Iterable


def are_all_numbers(values: Iterable[object]) -> bool:
    """Return whether every value is an int or a float. A bool is not a number here."""
    return all(type(value) in (int, float) for value in values)


def format_value(value: object) -> str:
    """Return a string unchanged, and any other `value` as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
