"""Checks parsed JSON against type annotations, without copying or converting it.

pydantic is not used, because it rejects `typing.TypedDict` before Python 3.12, and importing it
would slow down the commands that only read results.
"""

from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeAlias, get_args, get_origin, get_type_hints, is_typeddict

# Returns None for a valid value, else the path and the cause, such as ".truth.new is missing".
Validator: TypeAlias = Callable[[Any], str | None]

_TYPE_NAMES = {
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


@cache
def build_validator(annotation: Any) -> Validator:
    """Return a validator for a TypedDict, list[T], dict[str, T], T | None, Any or scalar type.

    Keys that a TypedDict does not declare are allowed, so that later releases can add some.
    """
    if annotation is Any:
        return lambda value: None
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        (value_type,) = set(arguments) - {NoneType}
        validate_value = build_validator(value_type)
        return lambda value: None if value is None else validate_value(value)
    if is_typeddict(annotation):
        return _build_object_validator(annotation)
    if origin in (list, dict):
        return _build_container_validator(origin, build_validator(arguments[-1]))
    accepted_types = (float, int) if annotation is float else (annotation,)
    mismatch = f" is not {_TYPE_NAMES[annotation]}"
    return lambda value: None if type(value) in accepted_types else mismatch


def _build_object_validator(typed_dict: Any) -> Validator:
    annotations = get_type_hints(typed_dict)
    validators = {key: build_validator(annotation) for key, annotation in annotations.items()}
    required_keys = typed_dict.__required_keys__

    def validate_object(document: Any) -> str | None:
        if type(document) is not dict:
            return f" is not {_TYPE_NAMES[dict]}"
        if not document.keys() >= required_keys:
            return f".{min(required_keys - document.keys())} is missing"
        for key, value in document.items():
            if type(value) is annotations.get(key):  # most scalars; saves a call for each
                continue
            if key in validators and (mismatch := validators[key](value)):
                return f".{key}{mismatch}"
        return None

    return validate_object


def _build_container_validator(container_type: Any, validate_element: Validator) -> Validator:
    def validate_container(container: Any) -> str | None:
        if type(container) is not container_type:
            return f" is not {_TYPE_NAMES[container_type]}"
        for key, element in container.items() if container_type is dict else enumerate(container):
            if mismatch := validate_element(element):
                return f".{key}{mismatch}"
        return None

    return validate_container
