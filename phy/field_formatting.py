"""Format the fields of a parsed frame for display."""

from collections.abc import Mapping

from .commands import FieldValue

_HEX_DIGIT_COUNTS = {"rn16": 4, "handle": 4, "password": 4, "pc": 4, "data": 4, "error": 2}


def format_field_values(fields: Mapping[str, FieldValue]) -> dict[str, FieldValue]:
    """Return `fields` with words converted to hex, the notation of tag data sheets."""
    return {name: _format_value(name, value) for name, value in fields.items()}


def format_fields(fields: Mapping[str, FieldValue]) -> str:
    """Format `fields` as space-separated name=value pairs."""
    return " ".join(f"{name}={value}" for name, value in format_field_values(fields).items())


def _format_value(name: str, value: FieldValue) -> FieldValue:
    words = value if isinstance(value, list) else [value]
    if name not in _HEX_DIGIT_COUNTS or not all(isinstance(word, int) for word in words):
        return value
    return "".join(f"{word:0{_HEX_DIGIT_COUNTS[name]}X}" for word in words)
