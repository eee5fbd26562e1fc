"""Merge scans that share a key, so that a tag in several of them counts once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...base.errors import InputError
from .scans import COLLIDED, SINGLE, Scan


def merge_scans(scans: Sequence[Scan]) -> Scan:
    """Return the scan of the union of several readers' zones.

    Under a shared key, a tag replies in the same slot to every reader. Without fingerprints, two
    readers' singles may be one tag or two, so the result has 1-bit states, which only ECE uses.

    Args:
        scans: One scan from each reader.

    Returns:
        A scan of the slots that all of them observed.

    Raises:
        InputError: If `scans` is empty, or has different keys (f, r).
    """
    keys = sorted({scan.key for scan in scans})
    if len(keys) != 1:
        raise InputError(f"`scans` must share one key (f, r), but has {keys or 'no scan'}.")
    slot_count = min(scan.observed for scan in scans)
    states, words = np.zeros(slot_count, np.uint8), np.zeros(slot_count, np.uint16)
    for scan in scans:
        merge_slots(states, words, scan)
    if any(scan.reply != "fingerprint" for scan in scans):
        return Scan(*keys[0], np.minimum(states, SINGLE), "bit")
    may_capture = any(scan.may_capture for scan in scans)
    return Scan(*keys[0], np.minimum(states, COLLIDED), "fingerprint", words, may_capture)


def merge_slots(states: NDArray[np.uint8], words: NDArray[np.uint16], scan: Scan) -> None:
    """Merge the leading slots of `scan` into the `states` and `words` of other antennas."""
    scan_states = scan.states[: len(states)].astype(np.uint8, copy=False)
    if scan.words is not None:
        scan_words = np.where(scan_states == SINGLE, scan.words[: len(states)], 0).astype(np.uint16)
        states[(states == SINGLE) & (scan_states == SINGLE) & (words != scan_words)] = COLLIDED
        np.maximum(words, scan_words, out=words)
    np.maximum(states, scan_states, out=states)
