"""The base model and the field types that all tables of a scenario file use."""

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def normalize_key(key: str) -> str:
    """Return `key` in lower case, with underscores for hyphens."""
    return key.lower().replace("-", "_")


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("this is a number, not true or false.")
    return value


CaseInsensitive = BeforeValidator(_normalize_case)  # annotates a choice among lower-case names
NonNegativeInt: TypeAlias = Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)]
NonNegativeFloat: TypeAlias = Annotated[float, Field(ge=0), BeforeValidator(_reject_boolean)]
Number: TypeAlias = Annotated[float, BeforeValidator(_reject_boolean)]


class Section(BaseModel):
    """An immutable TOML table that rejects unknown keys, infinities and NaN."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, validate_default=True
    )
