"""Save and restore the state that one reader's tentative commands change.

A checkpoint is the reader's ROUND record and the trace's row count. The journal has the remainder,
so the cost depends on the tags that replied and not on the population.
"""

import numpy as np

from ...base.kernel import Record, inline, step
from ...base.memory_copy import copy_record
from ...phy.command_fields import get_command_kind
from ...phy.commands import CommandKind
from ...phy.trace_buffer import TraceBuffer
from ..journal import roll_back_journal, save_pool_entry, save_tag
from ..slot_pools import WRAP_QUERY_REP_COUNT
from ..state import ROUND, Pool, TagArrays

CHECKPOINT = np.dtype([("round", ROUND), ("trace_row_count", "i8")], align=True)

# These commands change only active tags, the tags that they make active, and the pools.
_REVERSIBLE_KIND_MASK = sum(
    1 << CommandKind[name]
    for name in ("QUERY_REP", "QUERY_ADJUST", "ACK", "NAK", "REQ_RN", "READ", "ACCESS")
)
_MAX_ENTRIES_PER_TAG = 8  # that a checkpoint and one command add, for each tag in the round


@inline
def is_reversible(tags: TagArrays, command: Record) -> bool:
    """Return True if `restore_checkpoint` could undo `command`, were it sent now."""
    round_state = tags.rounds[command.reader]
    tag_count = round_state.active_count + round_state.waiting_count + round_state.expired_end
    return (
        _REVERSIBLE_KIND_MASK >> get_command_kind(command.bits, command.length) & 1 == 1
        and round_state.custom_slot_count == 0
        # Only after a slot counter wraps are entries of Pool.EXPIRED moved.
        and round_state.query_rep_count + 1 < WRAP_QUERY_REP_COUNT
        and tags.settings[0].journal_count + _MAX_ENTRIES_PER_TAG * tag_count < len(tags.journal)
    )


@step
def save_checkpoint(tags: TagArrays, trace: TraceBuffer, reader: int, checkpoint: Record) -> None:
    """Fill the CHECKPOINT record `checkpoint`, and activate the journal."""
    settings = tags.settings[0]
    settings.is_journaling, settings.journal_count = 1, 0
    copy_record(checkpoint.round, tags.rounds[reader])
    if len(trace):
        checkpoint.trace_row_count = trace[0].row_count
    for position in range(tags.rounds[reader].active_count):
        save_pool_entry(tags, reader, Pool.ACTIVE.value, position)
        save_tag(tags, reader, int(tags.pools[reader, Pool.ACTIVE.value, position]))


@step
def save_frame_pools(tags: TagArrays, reader: int) -> None:
    """Journal the pool entries that the frame of a QueryAdjust may overwrite."""
    round_state = tags.rounds[reader]
    for position in range(round_state.expired_end):
        save_pool_entry(tags, reader, Pool.EXPIRED.value, position)
        save_pool_entry(tags, reader, Pool.WRAP_DEADLINE.value, position)
    end_position = round_state.waiting_count + round_state.expired_end + round_state.active_count
    for position in range(round_state.waiting_count, min(end_position, tags.pools.shape[2])):
        save_pool_entry(tags, reader, Pool.WAITING.value, position)


@step
def restore_checkpoint(
    tags: TagArrays, trace: TraceBuffer, reader: int, checkpoint: Record
) -> None:
    """Return the tags and `trace` to their state at `save_checkpoint`."""
    roll_back_journal(tags, reader)
    copy_record(tags.rounds[reader], checkpoint.round)
    if len(trace):
        trace[0].row_count = checkpoint.trace_row_count
