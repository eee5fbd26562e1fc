"""The protocol role of each command, shared by the reader, tags, audit and recording decoder.

`_TRAITS_BY_KIND` is the only definition; no code depends on the order of CommandKind. Kernels call
the predicates, each of which tests one bit of a compile-time constant. Vectorized code indexes
`COMMAND_TRAITS`, as in `COMMAND_TRAITS["opens_slot"][kinds]`.
"""

from typing import NamedTuple

import numpy as np

from ..base.constants import MAX_Q
from ..base.kernel import inline
from .bits import PackedBits, get_field
from .command_fields import QUERY, QUERY_ADJUST, SCAN
from .commands import UPDN_DECREMENT, UPDN_INCREMENT, CommandKind, ScanReply


class CommandTraits(NamedTuple):
    """One row of the trait table. The predicate of the same name documents each field."""

    opens_round: bool = False
    opens_slot: bool = False
    has_session_field: bool = False
    is_access_command: bool = False
    is_block_command: bool = False
    is_cover_coded: bool = False
    has_immediate_reply: bool = False
    has_delayed_reply: bool = False


_SLOT = CommandTraits(opens_slot=True, has_immediate_reply=True)
_IMMEDIATE_ACCESS = CommandTraits(is_access_command=True, has_immediate_reply=True)
_DELAYED_ACCESS = CommandTraits(is_access_command=True, has_delayed_reply=True)

# Reply types are those of Gen2 v2.0.1 Table 6.28.
_TRAITS_BY_KIND = {
    CommandKind.INVALID: CommandTraits(),
    CommandKind.SELECT: CommandTraits(),
    CommandKind.QUERY: _SLOT._replace(opens_round=True, has_session_field=True),
    CommandKind.SCAN: _SLOT._replace(opens_round=True),
    CommandKind.PLUGIN: _SLOT._replace(opens_round=True),
    CommandKind.QUERY_REP: _SLOT._replace(has_session_field=True),
    CommandKind.QUERY_ADJUST: _SLOT._replace(has_session_field=True),
    CommandKind.ACK: CommandTraits(has_immediate_reply=True),
    CommandKind.NAK: CommandTraits(),
    CommandKind.REQ_RN: _IMMEDIATE_ACCESS,
    CommandKind.READ: _IMMEDIATE_ACCESS,
    CommandKind.ACCESS: _IMMEDIATE_ACCESS._replace(is_cover_coded=True),
    CommandKind.WRITE: _DELAYED_ACCESS._replace(is_cover_coded=True),
    CommandKind.KILL: _DELAYED_ACCESS._replace(is_cover_coded=True),
    CommandKind.LOCK: _DELAYED_ACCESS,
    CommandKind.BLOCK_WRITE: _DELAYED_ACCESS._replace(is_block_command=True),
    CommandKind.BLOCK_ERASE: _DELAYED_ACCESS._replace(is_block_command=True),
}

# Indexed by CommandKind.
COMMAND_TRAITS = np.array(
    [_TRAITS_BY_KIND[CommandKind(index)] for index in range(len(CommandKind))],
    [(trait, "?") for trait in CommandTraits._fields],
)


def _build_kind_mask(trait: str) -> int:
    """Return an integer with bit `kind` set for each kind that has `trait`."""
    return sum(getattr(traits, trait) << kind for kind, traits in _TRAITS_BY_KIND.items())


_OPENS_ROUND_MASK = _build_kind_mask("opens_round")
_OPENS_SLOT_MASK = _build_kind_mask("opens_slot")
_SESSION_FIELD_MASK = _build_kind_mask("has_session_field")
_ACCESS_COMMAND_MASK = _build_kind_mask("is_access_command")
_BLOCK_COMMAND_MASK = _build_kind_mask("is_block_command")
_COVER_CODED_MASK = _build_kind_mask("is_cover_coded")
_IMMEDIATE_REPLY_MASK = _build_kind_mask("has_immediate_reply")
_DELAYED_REPLY_MASK = _build_kind_mask("has_delayed_reply")


@inline
def _is_kind_in_mask(kind: int, mask: int) -> bool:
    """Test bit `kind` of `mask`. Sentinels from −1 to 63 that are no CommandKind give False."""
    return mask >> (int(np.int64(kind)) & 63) & 1 != 0


@inline
def opens_round(kind: int) -> bool:
    """Check for Query or a custom command, which have a preamble. Others have a frame-sync."""
    return _is_kind_in_mask(kind, _OPENS_ROUND_MASK)


@inline
def continues_round(kind: int) -> bool:
    """Check for a command that starts a later slot of the current round."""
    return _is_kind_in_mask(kind, _OPENS_SLOT_MASK & ~_OPENS_ROUND_MASK)


@inline
def opens_slot(kind: int) -> bool:
    """Check for a command that starts a slot, in a new round or the current one."""
    return _is_kind_in_mask(kind, _OPENS_SLOT_MASK)


@inline
def has_session_field(kind: int) -> bool:
    return _is_kind_in_mask(kind, _SESSION_FIELD_MASK)


@inline
def is_access_command(kind: int) -> bool:
    """Check for a command that addresses one tag by handle or RN16, including Req_RN."""
    return _is_kind_in_mask(kind, _ACCESS_COMMAND_MASK)


@inline
def is_block_command(kind: int) -> bool:
    """Check for a command that modifies a range of words. Tags ignore a word count of 0."""
    return _is_kind_in_mask(kind, _BLOCK_COMMAND_MASK)


@inline
def is_cover_coded(kind: int) -> bool:
    """Check for a command whose data or password is XORed with the preceding RN16."""
    return _is_kind_in_mask(kind, _COVER_CODED_MASK)


@inline
def has_immediate_reply(kind: int) -> bool:
    """Check for a command whose reply starts after T1."""
    return _is_kind_in_mask(kind, _IMMEDIATE_REPLY_MASK)


@inline
def has_delayed_reply(kind: int) -> bool:
    """Check for a command whose reply starts within T5. Of two Kills, only the second's does."""
    return _is_kind_in_mask(kind, _DELAYED_REPLY_MASK)


@inline
def expects_reply(kind: int) -> bool:
    return _is_kind_in_mask(kind, _IMMEDIATE_REPLY_MASK | _DELAYED_REPLY_MASK)


@inline
def get_reply_coding(kind: int, bits: PackedBits) -> tuple[int, int, int]:
    """Return the DR bit, M (1 for FM0) and TRext of a Query or a custom command."""
    is_query = kind == CommandKind.QUERY
    return (
        get_field(bits, QUERY.dr if is_query else SCAN.dr),
        1 << get_field(bits, QUERY.m if is_query else SCAN.m),
        get_field(bits, QUERY.trext if is_query else SCAN.trext),
    )


@inline
def get_slot_reply_length(kind: int, bits: PackedBits) -> int:
    """Return the length in bits of a reply in any slot of this Query or Scan."""
    return 1 if kind == CommandKind.SCAN and get_field(bits, SCAN.reply) == ScanReply.BIT else 16


@inline
def compute_next_q(kind: int, bits: PackedBits, q: int) -> int:
    """Return Q after a Query or QueryAdjust, given the current `q`."""
    if kind == CommandKind.QUERY:
        return get_field(bits, QUERY.q)
    updn = get_field(bits, QUERY_ADJUST.updn)
    if updn == UPDN_INCREMENT:
        return min(q + 1, MAX_Q)
    return max(q - 1, 0) if updn == UPDN_DECREMENT else q
