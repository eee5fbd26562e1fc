"""The stages of reading a tag, and their stored names."""

from enum import IntEnum


class ReadStage(IntEnum):
    """A tag's progress towards being read by one reader. The maximum over the readers counts."""

    UNPOWERED = 0
    FORWARD_INTERFERENCE = 1
    NOT_QUERIED = 2
    DESELECTED = 3
    FLAG_MISMATCH = 4
    WAITING_FOR_SLOT = 5
    REVERSE_INTERFERENCE = 6
    WEAK_REPLY = 7
    COLLIDED = 8
    READ = 9


# The values of the `stage` column of tags.parquet.
STAGE_LABELS = {
    ReadStage.UNPOWERED: "dark",
    ReadStage.FORWARD_INTERFERENCE: "jammed",
    ReadStage.NOT_QUERIED: "unasked",
    ReadStage.DESELECTED: "deselected",
    ReadStage.FLAG_MISMATCH: "flagged",
    ReadStage.WAITING_FOR_SLOT: "waiting",
    ReadStage.REVERSE_INTERFERENCE: "drowned",
    ReadStage.WEAK_REPLY: "weak",
    ReadStage.COLLIDED: "collided",
    ReadStage.READ: "read",
}
# The values of the `cause` column, in the order of the summary's `missed` keys.
MISS_CAUSES = {
    ReadStage.UNPOWERED: "never powered",
    ReadStage.WEAK_REPLY: "reply too weak",
    ReadStage.FLAG_MISMATCH: "flag already B",
    ReadStage.DESELECTED: "deselected",
    ReadStage.COLLIDED: "collided",
    ReadStage.WAITING_FOR_SLOT: "out of time",
    ReadStage.NOT_QUERIED: "out of time",
    ReadStage.FORWARD_INTERFERENCE: "interference",
    ReadStage.REVERSE_INTERFERENCE: "interference",
}
