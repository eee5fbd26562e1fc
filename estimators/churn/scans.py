"""The result of a seeded scan, and the slot-pair counts of two scans."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...base.errors import InputError
from ...base.fingerprints import MAX_FINGERPRINT_BIT_ERRORS, count_matching_fingerprints

ScanReplyName: TypeAlias = Literal["bit", "rn16", "fingerprint"]
"""The reply of a tag in a seeded scan: one bit, a random word, or a hash of its TID."""

EMPTY, SINGLE, COLLIDED = 0, 1, 2
MAX_RESOLVED_WORDS = 3  # per slot
MAX_FRAME_SIZE = 2**32 - 1  # the seeded Query has 32 bits each for f, f′ and r
MAX_OBSERVED_SLOTS = 100_000_000  # the limit of gen2emu's reader


@dataclass(frozen=True, eq=False)
class Scan:
    """The leading f′ slots of a frame in which each tag replied in slot h(ID ⊕ r) mod f.

    Attributes:
        frame: The frame size f, in slots.
        seed: The hash seed r.
        states: The state of each observed slot: 0 empty, 1 single, 2 collided. With 1-bit replies,
            any nonzero value means busy. A receiver that counts colliding tags may use 3, 4, …
        reply: The reply type: "bit", "rn16" or "fingerprint".
        words: The 16-bit reply of each slot, which is valid in single slots.
        may_capture: False if the receiver never decodes a collision as a single reply.
        resolved_words: If the receiver recovers the fingerprints in a collision, three words per
            slot. As many are valid as the slot's state says.

    Raises:
        InputError: If `frame` or the number of slots is out of range, or if `words` or
            `resolved_words` does not match the slots.
    """

    frame: int
    seed: int
    states: NDArray[np.uint8]
    reply: ScanReplyName = "rn16"
    words: NDArray[np.uint16] | None = None
    may_capture: bool = True
    resolved_words: NDArray[np.uint16] | None = None

    def __post_init__(self) -> None:
        validate_scan_size(self.frame, self.observed)
        if self.reply == "fingerprint" and (
            self.words is None or np.shape(self.words) != self.states.shape
        ):
            raise InputError("a scan with fingerprints needs one word for each slot in `words`.")
        if self.resolved_words is not None and (
            self.reply != "fingerprint"
            or np.shape(self.resolved_words) != (self.observed, MAX_RESOLVED_WORDS)
        ):
            raise InputError(
                f"`resolved_words` needs fingerprints, and {MAX_RESOLVED_WORDS} words per slot."
            )

    @property
    def key(self) -> tuple[int, int]:
        """The pair (f, r). Only scans with the same key can be compared."""
        return self.frame, self.seed

    @property
    def observed(self) -> int:
        """The number of observed slots f′."""
        return self.states.size


class SlotPairs:
    """The slots of two scans, counted by their earlier and their later state.

    Args:
        counts: `counts[x][y]` is the number of slots in state x in the earlier scan and y in the
            later. The table is 3 × 3 (empty, single, collided), 2 × 2 (empty, busy) for 1-bit
            replies, or larger for a receiver that counts colliding tags. It may be flattened in
            row-major order. With resolved fingerprints, `counts[x][y][m]` is the number of those
            slots that have m fingerprints in common; m is 0 if both have the highest state.
        frame: The frame size f of both scans, in slots.
        swapped: With fingerprints, the number of single-single pairs with two different tags.
        may_capture: False if the receiver never decodes a collision as a single reply.

    Raises:
        InputError: If `counts` is not a square table of non-negative integers that sum to 1 to
            `frame`, or if `frame` or `swapped` is out of range.
    """

    __slots__ = ("cells", "frame", "match_counts", "may_capture", "state_count", "swapped")

    def __init__(
        self, counts: ArrayLike, frame: int, swapped: int | None = None, may_capture: bool = True
    ) -> None:
        table = validate_integer_counts(counts)
        self.match_counts = None
        if table.ndim == 3 and table.shape[0] == table.shape[1] > COLLIDED:
            if np.any(table < 0):
                raise InputError(f"a slot-pair count is {table.min()}, but none can be negative.")
            self.match_counts, table = table.astype(np.int64), table.sum(axis=2)
        flat_counts = table.ravel().tolist()
        self.state_count = compute_state_count(len(flat_counts))
        if min(flat_counts) < 0:
            raise InputError(f"a slot-pair count is {min(flat_counts)}, but none can be negative.")
        validate_scan_size(frame, sum(flat_counts))
        if swapped is not None and self.state_count == 2:
            raise InputError("1-bit replies have no fingerprints. Omit `swapped`.")
        if swapped is not None and not 0 <= swapped <= flat_counts[self.state_count + 1]:
            raise InputError(
                f"`swapped` is {swapped}, but must be from 0 to the "
                f"{flat_counts[self.state_count + 1]} single-single pairs."
            )
        self.frame, self.swapped, self.may_capture = frame, swapped, may_capture
        # The solver's input row: the flattened table, then the swapped count.
        self.cells = np.array([[*flat_counts, swapped or 0]], np.int64)

    @property
    def counts(self) -> NDArray[np.int64]:
        """The square table of slot counts, indexed by the earlier and the later state."""
        return self.cells[0, :-1].reshape(self.state_count, self.state_count)

    @property
    def observed(self) -> int:
        """The number of slot pairs f′."""
        return int(self.counts.sum())

    def __repr__(self) -> str:
        counts = self.counts if self.match_counts is None else self.match_counts
        return f"SlotPairs({counts.tolist()}, frame={self.frame}, swapped={self.swapped})"


def slot_pairs(before: Scan, now: Scan) -> SlotPairs:
    """Count the slots that both scans observed, by their earlier and their later state.

    Args:
        before: The earlier scan.
        now: The later scan.

    Returns:
        The counts, with `swapped` set if both scans have fingerprints, and `match_counts` if both
        have resolved fingerprints.

    Raises:
        InputError: If the scans have different keys (f, r).
    """
    if before.key != now.key:
        raise InputError(
            f"the scans differ in (f, r): {before.key} and {now.key}, so their slots are "
            "unrelated. Set frame and key under [churn] to compare any two rounds."
        )
    slot_count = min(before.observed, now.observed)
    earlier_states, later_states = before.states[:slot_count], now.states[:slot_count]
    if "bit" in (before.reply, now.reply):
        state_count, earlier_states, later_states = 2, earlier_states > EMPTY, later_states > EMPTY
    else:
        state_count = 1 + max(COLLIDED, int(earlier_states.max()), int(later_states.max()))
    cell_indices = earlier_states.astype(np.intp) * state_count + later_states
    counts = np.bincount(cell_indices, minlength=state_count**2)
    if before.resolved_words is not None and now.resolved_words is not None:
        counts = _count_resolved_pairs(
            before.states[:slot_count],
            before.resolved_words,
            now.states[:slot_count],
            now.resolved_words,
        )
    swapped_count = None
    if before.reply == now.reply == "fingerprint":
        assert before.words is not None and now.words is not None
        hamming_distances = np.bitwise_count(before.words[:slot_count] ^ now.words[:slot_count])
        is_single_pair = (earlier_states == SINGLE) & (later_states == SINGLE)
        is_swapped = is_single_pair & (hamming_distances > MAX_FINGERPRINT_BIT_ERRORS)
        swapped_count = int(np.count_nonzero(is_swapped))
    return SlotPairs(counts, now.frame, swapped_count, before.may_capture or now.may_capture)


def _count_resolved_pairs(
    earlier_states: NDArray[np.integer],
    earlier_words: NDArray[np.uint16],
    later_states: NDArray[np.integer],
    later_words: NDArray[np.uint16],
) -> NDArray[np.int64]:
    """Count the slots by [earlier state, later state, number of fingerprints in common]."""
    slot_count, max_state = len(earlier_states), MAX_RESOLVED_WORDS + 1
    x, y = np.minimum(earlier_states, max_state), np.minimum(later_states, max_state)
    matches = count_matching_fingerprints(
        x, earlier_words[:slot_count], y, later_words[:slot_count]
    )
    counts = np.zeros((max_state + 1, max_state + 1, MAX_RESOLVED_WORDS + 1), np.int64)
    np.add.at(counts, (x, y, matches), 1)
    return counts


def validate_scan_size(frame_size: int, observed_count: int) -> None:
    """Raise InputError unless 2 ≤ `frame_size` < 2³² and 1 ≤ `observed_count` ≤ `frame_size`."""
    if not 2 <= frame_size <= MAX_FRAME_SIZE:
        raise InputError(
            f"the frame has {frame_size} slots, but it must have 2 to {MAX_FRAME_SIZE:,}."
        )
    if not 1 <= observed_count <= frame_size:
        raise InputError(
            f"{observed_count} slots were observed, but a frame of {frame_size} allows 1 to "
            f"{frame_size}. `frame` is the f of the seeded Query, before truncation."
        )


def compute_state_count(cell_count: int) -> int:
    """Return the side of a square table of `cell_count` slot-pair counts, or raise InputError."""
    state_count = round(cell_count**0.5)
    if state_count < 2 or state_count**2 != cell_count:
        raise InputError(
            f"there are {cell_count} slot-pair counts. Give nine (N00, N01, N02, N10, … N22), "
            "or four for 1-bit replies (N00, N01, N10, N11)."
        )
    return state_count


def validate_integer_counts(counts: ArrayLike) -> NDArray[np.integer]:
    """Return `counts` as an integer array. Raise InputError if a value is not an exact integer."""
    values = np.asarray(counts)
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind != "f" or not np.all((values == np.rint(values)) & (abs(values) < 2**53)):
        raise InputError(f"slot-pair counts must be integers, up to {MAX_FRAME_SIZE:,}.")
    return values.astype(np.int64)
