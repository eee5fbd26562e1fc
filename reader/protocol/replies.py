"""The results of a reader protocol's calls, and the exceptions that end its run."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...phy.replies import extract_epcs
from ..state import COLLIDED_SLOT, EMPTY_SLOT


class FrameReplies(NamedTuple):
    """The replies in the slots of one frame.

    Attributes:
        empty: Number of slots with no reply.
        single: Number of slots with one reply. In `read_frame`, only those that produced a read.
        collided: Number of other slots.
        values: For each slot, the first 16 bits of its reply, -1 if it was empty, or at most -2
            if it collided.
        records: The READ record of each acknowledged tag.
    """

    empty: int
    single: int
    collided: int
    values: NDArray[np.int32]
    records: NDArray[Any]

    @property
    def outcomes(self) -> NDArray[np.uint8]:
        """The `SlotOutcome` of each slot: 0 if empty, 1 if single and 2 if collided."""
        return self.is_busy.astype(np.uint8) + (self.values <= COLLIDED_SLOT)

    @property
    def is_busy(self) -> NDArray[np.bool_]:
        """True for each slot with at least one reply."""
        return self.values != EMPTY_SLOT

    @property
    def epcs(self) -> list[str]:
        """The EPCs of the acknowledged tags, in hex and in slot order."""
        return extract_epcs(self.records["bits"], self.records["length"])


class TimeLimitReached(BaseException):
    """A command does not fit in the air-time budget, dwell or window.

    Unless the protocol catches it, it ends the call of `run`. It is no `Exception`, so that a
    general handler does not catch it.

    Attributes:
        frame: The finished slots of the interrupted frame, or None if no frame had started.
    """

    def __init__(self, frame: FrameReplies | None = None) -> None:
        super().__init__()
        self.frame = frame


class ProtocolStalled(Exception):
    """Raise it from `run` to end the inventory as incomplete. The message is the reason."""
