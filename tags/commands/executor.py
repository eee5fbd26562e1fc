"""Runs the handlers of custom commands. A kernel halts before each such command for this."""

import struct
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...base.dispatchers import get_entry_point
from ...base.kernel import Record
from ...base.plugin_guard import PluginGuard
from ...base.plugins import get_registry_version
from ...base.rng import create_stream
from ...phy.custom_commands import (
    MAX_VALUE_BITS,
    NO_REPLY,
    SCAN_CODE,
    CommandCodec,
    Fields,
    find_codec_by_code,
)
from ...phy.frame_records import COMMAND, is_custom_frame
from ..state import TagArrays
from .batch import StateVariable, TagBatch, TagReplies, set_batch_time
from .custom_frame import (
    MAX_SLOT,
    UNCHANGED,
    HandlerStatus,
    ReplyFault,
    collect_receivers,
    load_replies,
)
from .scan import SCAN_COMMAND

_SCAN_CODEC = CommandCodec(SCAN_COMMAND)
_INTEGER_TYPES = (int, np.integer)
_NO_CACHE = -1  # as a number of killed tags
_NO_VALUES, _ZERO, _NEGATIVE = (np.array(values, np.int64) for values in ([], [0], [-1]))
_HEADER = struct.Struct("<q12xi8xibb")  # a COMMAND's start_ns, trcal_ns, length, action and reader
_BITS_OFFSET = COMMAND["header"].itemsize
_NOT_INCREASING = ReplyFault.POSITIONS_NOT_INCREASING.value
_ACCEPTED, _IGNORED = HandlerStatus.ACCEPTED.value, HandlerStatus.IGNORED.value


class _DecodedCommand(NamedTuple):
    codec: CommandCodec
    guard: PluginGuard
    fields: Fields
    reply_code: int
    session: int


class _InvalidRepliesError(Exception):
    """A handler's result is invalid. The message completes the sentence "it returned …"."""


class CommandExecutor:
    """The state of custom commands in the population that has these ROUND records and `seed`."""

    def __init__(self, rounds: NDArray[Any], seed: int) -> None:
        self._get_generator = cache(partial(create_stream, seed, "custom commands"))
        self._handler_statuses = rounds["handler_status"].data
        # A protocol with a command in each slot has few distinct ones.
        self._decode_command = lru_cache(maxsize=64)(partial(_decode_command, {}))
        self._variables: dict[tuple[str, np.dtype], StateVariable] = {}
        # The tags that received the latest command, which are often those of the next.
        self._batches: dict[CommandCodec, TagBatch] = {}
        self._tags: TagArrays | None = None
        self._index_buffer, self._key_buffer = np.empty(0, np.int32), np.empty(0, np.uint64)
        self._indices, self._killed_count = self._index_buffer, _NO_CACHE
        self._collect_receivers: Callable[..., int] = collect_receivers
        self._load_replies: Callable[..., int] = load_replies

    def forget_tags(self, indices: NDArray[np.int64]) -> None:
        """Discard the state of the removed tags at `indices`."""
        self._killed_count = _NO_CACHE
        for variable in self._variables.values():
            variable.clear_values(indices)

    def run_handler(self, tags: TagArrays, command: Record) -> None:
        """If `command` is a custom command, prepare its frame for the tag state machine.

        Raises:
            PluginError: The command's plug-in failed. Tags then have no slot in the frame.
        """
        record = command.tobytes()  # faster than reading five fields
        now_ns, trcal_ns, length, action, reader = _HEADER.unpack_from(record)
        bits = record[_BITS_OFFSET : _BITS_OFFSET + (length + 7 >> 3)]
        if self._handler_statuses[reader] or not is_custom_frame(action, trcal_ns, bits, length):
            return
        decoded = self._decode_command(bits, length, get_registry_version())
        if decoded is not None:
            codec, guard, fields, _, _ = decoded
            batch = self._collect_batch(tags, reader, now_ns, codec)
            with guard:
                replies = codec.command.handler(fields, batch)
            try:
                if replies is not None:
                    self._store_replies(tags, reader, decoded, replies)
            except _InvalidRepliesError as error:
                raise guard.create_error(f"returned {error}.") from None
        self._handler_statuses[reader] = _IGNORED if decoded is None else _ACCEPTED

    def _collect_batch(
        self, tags: TagArrays, reader: int, now_ns: int, codec: CommandCodec
    ) -> TagBatch:
        if tags is not self._tags:
            self._tags, self._killed_count = tags, _NO_CACHE
            self._index_buffer = np.empty(len(tags.tags), np.int32)
            self._key_buffer = np.empty(len(tags.tags), np.uint64)
        receiver_count = self._collect_receivers(
            tags, reader, now_ns, self._killed_count, self._index_buffer, self._key_buffer
        )
        if receiver_count != UNCHANGED:
            self._collect_receivers = get_entry_point(collect_receivers)
            self._indices = self._index_buffer[:receiver_count]
            self._killed_count = int(tags.settings["killed_count"][0])
            self._batches.clear()
            for variable in self._variables.values():
                variable.store_values()
        if (batch := self._batches.get(codec)) is None:
            batch = self._batches[codec] = self._create_batch(tags, codec)
        set_batch_time(batch, now_ns)
        return batch

    def _create_batch(self, tags: TagArrays, codec: CommandCodec) -> TagBatch:
        variables = {}
        for name, dtype in codec.command.state.items():
            if (key := (name, np.dtype(dtype))) not in self._variables:
                self._variables[key] = StateVariable(dtype)
            variables[name] = self._variables[key]
        tid_keys = self._key_buffer[: len(self._indices)]
        tid_keys.flags.writeable = False
        return TagBatch(tags, self._indices, tid_keys, variables, self._get_generator)

    def _store_replies(
        self, tags: TagArrays, reader: int, decoded: _DecodedCommand, replies: object
    ) -> None:
        _, _, _, reply_code, session = decoded
        indices = self._indices
        positions, slots, values, first_slot = _convert_replies(replies, len(indices), reply_code)
        settings = first_slot, reply_code, session
        if self._load_replies is load_replies:  # a handler's read-only array would compile again
            load_replies(tags, reader, indices, _NEGATIVE, _ZERO, _ZERO, *settings)  # no effect
            self._load_replies = get_entry_point(load_replies)
        fault = self._load_replies(tags, reader, indices, positions, slots, values, *settings)
        if fault == _NOT_INCREASING:
            order = np.argsort(positions)
            arrays = [
                array[order] if len(array) > 1 else array for array in (positions, slots, values)
            ]
            fault = self._load_replies(tags, reader, indices, *arrays, *settings)
        if fault:
            raise _InvalidRepliesError(_describe_fault(fault, len(indices), reply_code))


def _decode_command(
    guards: dict[CommandCodec, PluginGuard], bits: bytes, length: int, registry_version: int
) -> _DecodedCommand | None:
    """Decode a frame of `length` packed `bits`. Return None if tags ignore it."""
    code, value = int.from_bytes(bits[:2]), int.from_bytes(bits) >> (-length & 7)
    codec = _SCAN_CODEC if code == SCAN_CODE else find_codec_by_code(code)
    if codec is None or not codec.has_valid_crc(value, length):
        return None
    if codec not in guards:
        guards[codec] = PluginGuard("tag_command", codec.command.name)
    with guards[codec]:
        if (field_values := codec.decode_fields(value, length)) is None:
            return None
        fields, accepts = MappingProxyType(field_values), codec.command.accepts
        if accepts and not accepts(fields):
            return None
        reply_code, session = codec.get_reply_code(fields), fields.get("session")
    session = int(session) & 3 if isinstance(session, int) else 0
    return _DecodedCommand(codec, guards[codec], fields, reply_code, session)


def _convert_replies(
    replies: object, receiver_count: int, reply_code: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], int]:
    """Check a handler's result, and convert it to the arguments of `load_replies`."""
    if not isinstance(replies, TagReplies):
        raise _InvalidRepliesError(f"{type(replies).__name__}, but must return TagReplies or None")
    if reply_code == NO_REPLY:
        raise _InvalidRepliesError("TagReplies, but its reply is None")
    selection, slots, values, first_slot = replies
    selection = _convert_to_array("tags", selection)
    is_mask = selection.dtype.kind == "b"
    if selection.ndim != 1 or (is_mask and len(selection) != receiver_count):
        raise _InvalidRepliesError(
            f"tags of shape {selection.shape}, but they must be {receiver_count:,} booleans or a "
            "list of positions"
        )
    positions = np.ascontiguousarray(selection.nonzero()[0] if is_mask else selection, np.int64)
    is_slot_zero = type(slots) is int and slots == 0
    slots = _ZERO if is_slot_zero else _convert_to_entries("slots", slots, len(positions))
    if values is None:
        values = _NO_VALUES
    elif reply_code > MAX_VALUE_BITS:
        raise _InvalidRepliesError('values, but the replies "rn16" and "epc" take none')
    else:
        values = _convert_to_entries("values", values, len(positions))
    if not (isinstance(first_slot, _INTEGER_TYPES) and 0 <= first_slot <= MAX_SLOT):
        raise _InvalidRepliesError(f"first_slot = {first_slot!r}, but it must be 0 to {MAX_SLOT:,}")
    return positions, slots, values, int(first_slot)


def _convert_to_array(name: str, values: Any) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except Exception as error:
        raise _InvalidRepliesError(f"{name} that are no array: {error}") from None
    if array.size and array.dtype.kind not in "biu":
        raise _InvalidRepliesError(f"{name} of type {array.dtype}, but they must be integers")
    return array


def _convert_to_entries(name: str, values: Any, reply_count: int) -> NDArray[np.int64]:
    array = _convert_to_array(name, values)
    if array.shape not in ((), (reply_count,)):
        raise _InvalidRepliesError(
            f"{name} of shape {array.shape}, but there must be one integer, or one for each of the "
            f"{reply_count:,} tags that reply"
        )
    return np.ascontiguousarray(array, np.int64)  # a scalar gets one dimension


def _describe_fault(fault: int, receiver_count: int, reply_code: int) -> str:
    return {
        ReplyFault.POSITION_OUT_OF_RANGE: f"a position outside its {receiver_count:,} tags",
        ReplyFault.POSITIONS_NOT_INCREASING: "the same tag twice, but a tag has only one slot",
        ReplyFault.SLOT_OUT_OF_RANGE: f"a slot outside 0 to {MAX_SLOT:,}",
        ReplyFault.VALUE_OUT_OF_RANGE: f"a value outside 0 to {(1 << reply_code) - 1:,}",
    }[ReplyFault(fault)]
