"""An undo log of the tag records and pool entries that tentative commands change.

`server/checkpoint.py` starts it and rolls it back. Outside a tag process it is never active.
"""

import numpy as np

from ..base.kernel import inline, step
from ..base.memory_copy import copy_record
from .state import NO_INDEX, TagArrays


@inline
def save_tag(tags: TagArrays, reader: int, index: int) -> None:
    """Append the record of tag `index`, and its link to `reader`, to the journal."""
    settings = tags.settings[0]
    entry = tags.journal[settings.journal_count]
    settings.journal_count += 1
    entry.pool, entry.index = NO_INDEX, index
    copy_record(entry.tag, tags.tags[index])
    if not settings.is_ideal_channel:
        copy_record(entry.link, tags.links[index, reader])


@inline
def save_pool_entry(tags: TagArrays, reader: int, pool: int, position: int) -> None:
    """Append the value at `position` of the Pool `pool` of `reader` to the journal."""
    settings = tags.settings[0]
    entry = tags.journal[np.uint64(settings.journal_count)]
    settings.journal_count += 1
    entry.pool, entry.index, entry.value = pool, position, tags.pools[reader, pool, position]


@step
def roll_back_journal(tags: TagArrays, reader: int) -> None:
    """Restore every journaled value of `reader`, newest first, and empty the journal."""
    settings = tags.settings[0]
    while settings.journal_count:
        settings.journal_count -= 1
        entry = tags.journal[settings.journal_count]
        if entry.pool != NO_INDEX:
            tags.pools[reader, entry.pool, entry.index] = entry.value
            continue
        copy_record(tags.tags[entry.index], entry.tag)
        if not settings.is_ideal_channel:
            copy_record(tags.links[entry.index, reader], entry.link)
