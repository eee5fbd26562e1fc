"""Access to llrpkit's private names. No other module uses them, and pyproject pins its version."""

from collections.abc import Iterator

from llrpkit.exceptions import MessageDecodeError
from llrpkit.protocol import LLRPParameter
from llrpkit.protocol.codec import ByteReader, LLRPStruct, ParamSlot


def get_parameter_slots(struct_type: type[LLRPStruct]) -> tuple[ParamSlot, ...]:
    """Return the definitions of the parameters that a message or parameter type can contain."""
    return struct_type._SLOTS


def iter_child_parameters(parent: LLRPStruct) -> Iterator[LLRPParameter]:
    """Yield the parameters directly inside a message or parameter."""
    for slot in get_parameter_slots(type(parent)):
        value = getattr(parent, slot.attr)
        if slot.is_list:
            yield from value
        elif value is not None:
            yield value


def measure_field_bytes(struct_type: type[LLRPStruct], body: bytes) -> int | None:
    """Return the length of the fields that start `body`, or None if `body` ends within them."""
    byte_reader = ByteReader(body)
    try:
        struct_type._decode_fields(byte_reader, len(body))
    except MessageDecodeError:
        return None
    return byte_reader.byte_pos
