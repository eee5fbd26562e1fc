"""Storage of ROSpecs or AccessSpecs by ID, in the order in which they were added."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from llrpkit.protocol import LLRPMessage

from .config import ReaderConfig
from .status_errors import create_field_error, validate_count

_Entry = TypeVar("_Entry")


class SpecRegistry(Generic[_Entry]):
    """`id_field` is the name of the ID field in a spec, and in the requests that refer to one."""

    def __init__(self, id_field: str, spec_name: str, max_count: int, config: ReaderConfig) -> None:
        self._id_field, self._spec_name = id_field, spec_name
        self._max_count, self._config = max_count, config
        self._entries: dict[int, _Entry] = {}

    def __iter__(self) -> Iterator[_Entry]:
        return iter(self._entries.values())

    def validate_new_spec(self, request: LLRPMessage, spec: Any) -> None:
        """Raise LlrpStatusError if the ID or state of `spec`, or the spec count, is invalid."""
        spec_id = getattr(spec, self._id_field)
        if spec_id == 0:
            raise create_field_error(spec, self._id_field, "that ID refers to all specs")
        if spec_id in self._entries:
            reason = f"an {self._spec_name} with that ID already exists"
            raise create_field_error(spec, self._id_field, reason)
        if spec.current_state:
            raise create_field_error(spec, "current_state", "a spec must be added as Disabled")
        validate_count(request, [spec] * (len(self._entries) + 1), self._max_count)

    def add_entry(self, spec_id: int, entry: _Entry) -> None:
        self._entries[spec_id] = entry
        self._config.increment_state_value()

    def remove_entry(self, spec_id: int) -> None:
        del self._entries[spec_id]
        self._config.increment_state_value()

    def get_entry(self, request: LLRPMessage) -> _Entry:
        """Return the entry whose ID is in `request`, or raise LlrpStatusError."""
        spec_id = getattr(request, self._id_field)
        if spec_id not in self._entries:
            reason = f"there is no such {self._spec_name}"
            raise create_field_error(request, self._id_field, reason)
        return self._entries[spec_id]

    def select_entries(self, request: LLRPMessage) -> list[_Entry]:
        """Return the entry whose ID is in `request`, or every entry if that ID is 0."""
        return [self.get_entry(request)] if getattr(request, self._id_field) else list(self)
