"""Addresses individual tags by short hashes of their EPCs, and gives each a one-bit slot."""

import numpy as np
from construct import BitsInteger, Struct

from ..reader_protocols import ProtocolReader
from ..tag_commands import BitVector, Fields, TagBatch, TagCommand, TagReplies, hash_keys
from ..tag_selection import SEL_FIELD, match_sel
from .groups import (
    MAX_VECTOR_BITS,
    SEED_BITS,
    Integers,
    Keys,
    Mask,
    draw_seed,
    send_filters,
)
from .monitor import COMMAND_OVERHEAD_BITS, AirCost, reserve_air_time

# Beyond the bits that count the known tags. At most 1 in 16 addresses is then ambiguous.
_EXTRA_ADDRESS_BITS = 4
_MIN_ADDRESS_BITS = 16  # so that unlisted tags seldom match an address when few are listed


def estimate_poll_cost(known_count: int) -> AirCost:
    """Return the cost of polling one of `known_count` tags."""
    return AirCost(1, max(known_count.bit_length() + _EXTRA_ADDRESS_BITS, _MIN_ADDRESS_BITS))


def poll_tags(
    reader: ProtocolReader, antenna_index: int, known_keys: Keys, indices: Integers
) -> tuple[Integers, Mask]:
    """Send one Poll to the first tags of `known_keys[indices]`, as many as fit the dwell.

    A tag whose address another of `known_keys` shares is omitted, so no known tag can reply for it.

    Returns:
        The indices of the polled tags, and whether each replied.
    """
    cost = estimate_poll_cost(len(known_keys))
    width, available_us = int(cost.bit_count), reserve_air_time(reader, antenna_index)
    filter_length = sum(len(select_filter.bits) for select_filter in reader.search.select_filters)
    overhead = AirCost(0, 2 * (COMMAND_OVERHEAD_BITS + filter_length))
    available_us -= overhead.compute_duration_us(reader)
    max_count = max(int(available_us / cost.compute_duration_us(reader)), 1)
    indices, seed = indices[: min(max_count, MAX_VECTOR_BITS // width)], draw_seed(reader)
    addresses = _compute_addresses(known_keys, seed, width)
    slots = _match_addresses(addresses, addresses[indices])[1]
    indices = indices[np.bincount(slots, minlength=len(indices)) == 1]
    if not len(indices):
        return indices, np.zeros(0, bool)
    vector = (addresses[indices, None] >> np.arange(width)[::-1] & 1).ravel()
    frame = reader.observe_frame(
        "Poll", len(indices), sel=send_filters(reader), seed=seed, width=width, vector=vector
    )
    return indices, frame.is_busy


def _compute_addresses(keys: Keys, seed: int, width: int) -> Integers:
    return (hash_keys(keys, seed) >> np.uint64(64 - width)).astype(np.int64)


def _match_addresses(addresses: Integers, polled_addresses: Integers) -> tuple[Integers, Integers]:
    """Return the indices of the `addresses` that are polled, and the first slot that has each."""
    indices = np.flatnonzero(np.isin(addresses, polled_addresses))
    order = polled_addresses.argsort(kind="stable")
    return indices, order[polled_addresses.searchsorted(addresses[indices], sorter=order)]


def _handle_poll(fields: Fields, tags: TagBatch) -> TagReplies:
    width = fields["width"]
    polled_addresses = fields["vector"].reshape(-1, width) @ (1 << np.arange(width)[::-1])
    addresses = _compute_addresses(tags.epc_keys, fields["seed"], width)
    return TagReplies(
        *_match_addresses(np.where(match_sel(fields, tags), addresses, -1), polled_addresses)
    )


def _has_whole_addresses(fields: Fields) -> bool:
    return fields["width"] > 0 and len(fields["vector"]) % fields["width"] == 0


POLL = TagCommand(
    "Poll",
    0xE025,
    Struct(
        SEL_FIELD,
        "seed" / BitsInteger(SEED_BITS),
        "width" / BitsInteger(5),
        "vector" / BitVector,
    ),
    _handle_poll,
    accepts=_has_whole_addresses,
)
