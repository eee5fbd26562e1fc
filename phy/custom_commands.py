"""Custom commands: their public declaration, their decoder, and their lookup by name or code.

Each has a preamble and opens a frame of slots. `tags/commands/executor.py` runs its handler.
"""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from construct import ConstructError, Struct, Terminated
from numpy.typing import DTypeLike

from ..base.errors import InputError
from ..base.kernel import inline
from ..base.plugins import (
    PluginError,
    find_plugin_name,
    get_plugin,
    get_registry_version,
    list_plugin_names,
)
from .crc import compute_integer_crc
from .declarations import (
    declare_custom_command,
    encode_bit_bytes,
    list_integer_fields,
)

CODE_BITS = 16
FIRST_CODE, LAST_CODE = 0xE000, 0xE1FF  # Table 6.28's custom and proprietary commands
SCAN_CODE = 0xE001

# Kernels store a reply format as an integer: one of these, or a length of 1 to 16 bits.
NO_REPLY, MAX_VALUE_BITS, RN16_REPLY, EPC_REPLY = 0, 16, 17, 18

ReplyFormat: TypeAlias = int | Literal["rn16", "epc"] | None
Fields: TypeAlias = Mapping[str, Any]

_REPLY_CODES: dict[object, int] = {None: NO_REPLY, "rn16": RN16_REPLY, "epc": EPC_REPLY}
_REPLY_CODES |= {length: length for length in range(1, MAX_VALUE_BITS + 1)}
_REPLY_HINT = 'must be 1 to 16 bits, "rn16", "epc" or None'
_RESERVED_FIELD_NAMES = ("dr", "m", "trext", "name", "link", "wait_us")  # the last are `send`'s


@dataclass(frozen=True, eq=False)
class TagCommand:
    """A custom command: its format, and what tags do when they receive it.

    Register it as a "tag_command" plug-in under its `name`.

    Attributes:
        name: The name by which a reader sends it, and under which it is listed.
        code: Its first 16 bits, 0xE000 to 0xE1FF.
        fields: Its fields, as a construct `Struct` that reads one byte per bit.
        handler: Takes the field values and a `TagBatch`. Returns `TagReplies`, or None if no tag
            replies.
        reply: What a tag sends in its slot: 1 to 16 bits; "rn16", which a standard ACK can
            acknowledge; "epc", for the PC, EPC and CRC; or None for nothing. It may also be a
            function of the field values that returns one of these.
        state: The numpy dtype of each per-tag variable, by name.
        crc_width: The length of its CRC: 16, 5 or 0 bits.
        accepts: A function of the field values. Tags ignore the command if it returns False.

    Raises:
        InputError: An attribute is invalid.
    """

    name: str
    code: int
    fields: Struct
    handler: Callable[[Fields, Any], Any]
    _: KW_ONLY
    reply: ReplyFormat | Callable[[Fields], ReplyFormat] = 1
    state: Mapping[str, DTypeLike] = field(default_factory=dict)
    crc_width: int = 16
    accepts: Callable[[Fields], bool] | None = None

    def __post_init__(self) -> None:
        if problem := self._find_problem():
            raise PluginError("tag_command", self.name, f"is invalid: {problem}.")

    def _find_problem(self) -> str | None:
        if not (isinstance(self.code, int) and FIRST_CODE <= self.code <= LAST_CODE):
            return f"code is {self.code!r}, but must be an integer from 0xE000 to 0xE1FF"
        if self.code == SCAN_CODE and self.name != "Scan":
            return "code 0xE001 is that of Scan"
        if not isinstance(self.fields, Struct):
            return f"fields must be a construct Struct; got {type(self.fields).__name__}"
        field_names = [subcon.name for subcon in self.fields.subcons if subcon.name]
        for name in field_names:
            if name in _RESERVED_FIELD_NAMES or field_names.count(name) > 1:
                return f"the field name {name!r} is reserved or is used twice"
        if not callable(self.handler) or not (self.accepts is None or callable(self.accepts)):
            return "handler and accepts must be functions"
        if not callable(self.reply) and _encode_reply_format(self.reply) is None:
            return f"reply is {self.reply!r}, but {_REPLY_HINT}"
        if self.crc_width not in (0, 5, 16):
            return f"crc_width is {self.crc_width!r}, but must be 16, 5 or 0"
        with suppress(TypeError, ValueError, AttributeError):
            if not any(np.dtype(dtype).hasobject for dtype in self.state.values()):
                return None
        return "state must map each name to a numpy dtype without Python objects"


def _encode_reply_format(reply: object) -> int | None:
    return _REPLY_CODES.get(reply) if isinstance(reply, Hashable) else None


class CommandCodec:
    """The decoder of one TagCommand."""

    def __init__(self, command: TagCommand) -> None:
        self.command = command
        self.declaration = declare_custom_command(
            command.name, command.code, command.fields, command.crc_width
        )
        self._terminated_fields = Struct(*self.declaration.fields.subcons, Terminated)
        self._integer_fields = list_integer_fields(self.declaration)

    def has_valid_crc(self, value: int, length: int) -> bool:
        """Check the CRC, if there is one, of the frame whose `length` bits are `value`."""
        width = self.command.crc_width
        return not width or (
            compute_integer_crc(value >> width, length - width, width) == value & (1 << width) - 1
        )

    def decode_fields(self, value: int, length: int) -> dict[str, Any] | None:
        """Decode the frame whose `length` bits are `value`. Return None if it has the wrong format.

        Raises:
            PluginError: A function in the declaration raised an exception.
        """
        crc_width = self.command.crc_width
        value, remaining_length = value >> crc_width, length - crc_width - CODE_BITS
        if remaining_length <= 0:
            return None
        if self._integer_fields is None:
            return self._parse_fields(f"{value:b}"[-remaining_length:])
        fields = {}
        for name, width, value_type, _, is_trailing in self._integer_fields:
            if is_trailing and not remaining_length:
                fields[name] = None
            elif (remaining_length := remaining_length - width) < 0:
                return None
            else:
                fields[name] = value_type(value >> remaining_length & (1 << width) - 1)
        return None if remaining_length else fields

    def _parse_fields(self, bits: str) -> dict[str, Any] | None:
        try:
            container: Any = self._terminated_fields.parse(encode_bit_bytes(bits))
        except ConstructError:
            return None
        except Exception as error:
            raise self.create_error("fields", error) from error
        return {name: value for name, value in container.items() if not name.startswith("_")}

    def get_reply_code(self, fields: Fields) -> int:
        """Return the integer form of the reply format for `fields`.

        Raises:
            PluginError: The `reply` function raised an exception or returned an invalid value.
        """
        reply = self.command.reply
        try:
            reply = reply(fields) if callable(reply) else reply
        except Exception as error:
            raise self.create_error("reply", error) from error
        if (reply_code := _encode_reply_format(reply)) is None:
            problem = f"has the reply {reply!r}, but it {_REPLY_HINT}."
            raise PluginError("tag_command", self.command.name, problem)
        return reply_code

    def create_error(self, attribute: str, error: Exception) -> PluginError:
        """Return the PluginError for an `error` that the command's `attribute` raised."""
        problem = f"raised {type(error).__name__} in its {attribute}: {error}"
        return PluginError("tag_command", self.command.name, problem)


@inline
def is_plugin_code(code: int) -> bool:
    """Check that a plug-in may use `code`, the first 16 bits of a frame."""
    return FIRST_CODE <= code <= LAST_CODE and code != SCAN_CODE


def find_codec_by_name(name: str) -> CommandCodec | None:
    """Return the codec of the plug-in called `name`, or None if there is no such plug-in.

    Raises:
        PluginError: The plug-in cannot be loaded, is no TagCommand, or shares its code.
    """
    return _find_codec_by_name(name, get_registry_version())


def find_codec_by_code(code: int) -> CommandCodec | None:
    """Return the codec of the plug-in whose frames start with `code`, or None. Scan is no plug-in.

    Raises:
        PluginError: Several plug-ins have `code`.
    """
    if not is_plugin_code(code):
        return None
    codec, *duplicates = _load_codecs(get_registry_version()).get(code, [None])
    if codec and duplicates and duplicates[0]:
        problem = f"has the same code, 0x{code:X}, as {duplicates[0].command.name!r}. Change one."
        raise PluginError("tag_command", codec.command.name, problem)
    return codec


@lru_cache(maxsize=256)
def _find_codec_by_name(name: str, registry_version: int) -> CommandCodec | None:
    exact_name = find_plugin_name("tag_command", name) if isinstance(name, str) else None
    return find_codec_by_code(_load_command(exact_name).code) if exact_name else None


def _load_command(name: str) -> TagCommand:
    command = get_plugin("tag_command", name)
    if not isinstance(command, TagCommand):
        problem = f"must be a TagCommand; got {type(command).__name__}."
        raise PluginError("tag_command", name, problem)
    if str(command.name).lower() != name.lower():
        problem = f"has the name {command.name!r}. Register it under that name."
        raise PluginError("tag_command", name, problem)
    return command


@lru_cache(maxsize=1)
def _load_codecs(registry_version: int) -> dict[int, list[CommandCodec]]:
    codecs_by_code: dict[int, list[CommandCodec]] = {}
    for name in list_plugin_names("tag_command"):
        with suppress(InputError):  # reported only to a reader that sends this command
            command = _load_command(name)
            codecs_by_code.setdefault(command.code, []).append(CommandCodec(command))
    return codecs_by_code
