"""Addresses a group of tags by a range of keys, and maps keys to slots as reader and tags both do.

Tags lose custom state when the carrier drops, so a check is split into groups that fit a dwell.
"""

from typing import TypeAlias

import numpy as np
from construct import BitsInteger, Struct
from numpy.typing import NDArray

from ..reader_protocols import ProtocolReader
from ..tag_commands import BitVector, Fields, TagBatch, TagCommand, hash_keys
from ..tag_selection import SEL_FIELD, match_sel

Keys: TypeAlias = NDArray[np.uint64]
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]

GROUP_STATE = {"group_key": np.uint64, "is_unchecked": np.bool_}
MAX_VECTOR_BITS = 4095
SEED_BITS = 16
_PREFIX_BITS = 24


def compute_prefixes(keys: Keys) -> Integers:
    """Return the leading bits of `keys`, by which groups are addressed."""
    return (keys >> np.uint64(64 - _PREFIX_BITS)).astype(np.int64)


def compute_slots(keys: Keys, seed: int, frame_size: int) -> tuple[Integers, Integers]:
    """Return each key's slot below `frame_size`, and a second, independent hash of 32 bits."""
    hashes, shift = hash_keys(keys, seed), np.uint64(32)
    slots = (hashes >> shift) * np.uint64(frame_size) >> shift
    return slots.astype(np.int64), hashes.astype(np.uint32).astype(np.int64)


def locate_unchecked_tags(
    fields: Fields, tags: TagBatch, slot_count: int
) -> tuple[Integers, Integers, Integers]:
    """Find the unchecked tags in the `slot_count` slots from `fields["offset"]` of a frame.

    Returns:
        Their indices in `tags`, their slots relative to the offset, and their second hashes.
    """
    indices = np.flatnonzero(tags.state["is_unchecked"])
    slots, second_hashes = compute_slots(
        tags.state["group_key"][indices], fields["seed"], fields["frame_size"]
    )
    slots -= fields.get("offset", 0)
    is_in_segment = (slots >= 0) & (slots < slot_count)
    return indices[is_in_segment], slots[is_in_segment], second_hashes[is_in_segment]


def send_filters(reader: ProtocolReader) -> int:
    """Send the Selects of the reader's filters, without a flag reset. Return the Sel value."""
    return reader.select_tags(reset=False)["sel"]


def draw_seed(reader: ProtocolReader) -> int:
    """Return a random value for a command's `seed` field."""
    return int(reader.random.integers(1 << SEED_BITS))


def activate_group(reader: ProtocolReader, keys: Keys) -> None:
    """Mark as unchecked the tags whose prefixes are in the range of the sorted `keys`."""
    first_prefix, last_prefix = compute_prefixes(keys[[0, -1]]).tolist()
    reader.send("Activate", sel=send_filters(reader), first=first_prefix, last=last_prefix)


def _handle_activate(fields: Fields, tags: TagBatch) -> None:
    tags.state["group_key"] = keys = tags.epc_keys
    prefixes = compute_prefixes(keys)
    is_in_range = (prefixes >= fields["first"]) & (prefixes <= fields["last"])
    tags.state["is_unchecked"] = is_in_range & match_sel(fields, tags)


ACTIVATE = TagCommand(
    "Activate",
    0xE020,
    Struct(
        SEL_FIELD,
        "first" / BitsInteger(_PREFIX_BITS),
        "last" / BitsInteger(_PREFIX_BITS),
    ),
    _handle_activate,
    reply=None,
    state=GROUP_STATE,
)

# The fields of a command that carries the part of a frame's vector that starts at slot `offset`.
SEGMENT_FIELDS = Struct(
    "seed" / BitsInteger(SEED_BITS),
    "frame_size" / BitsInteger(16),
    "offset" / BitsInteger(16),
    "vector" / BitVector,
)
