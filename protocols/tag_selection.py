"""The fields by which the baselines' custom commands address tags, as a Query does."""

import numpy as np
from construct import BitsInteger
from numpy.typing import NDArray

from .tag_commands import Fields, TagBatch

SEL_FIELD, SESSION_FIELD = "sel" / BitsInteger(2), "session" / BitsInteger(2)
QUERY_FIELDS = (SEL_FIELD, SESSION_FIELD, "target" / BitsInteger(1))
SEL_CLEAR, SEL_SET = 2, 3  # 0 and 1 address every tag
SL_TARGET = 4


def match_sel(fields: Fields, tags: TagBatch) -> NDArray[np.bool_] | bool:
    """Return the mask of the `tags` that the `sel` field addresses, or True for all."""
    return fields["sel"] < SEL_CLEAR or tags.get_flags(SL_TARGET) == (fields["sel"] == SEL_SET)


def match_query(fields: Fields, tags: TagBatch) -> NDArray[np.bool_]:
    """Return the mask of the `tags` that would join a Query with these `QUERY_FIELDS`."""
    return (tags.get_flags(fields["session"]) == bool(fields["target"])) & match_sel(fields, tags)
