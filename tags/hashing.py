"""The hash functions by which tags choose slots. A reader can compute the same values."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..base.errors import InputError
from ..base.kernel import inline, kernel
from ..base.rng import mix_bits
from ..phy.bits import PackedBits, get_bits
from ..phy.replies import MAX_EPC_WORDS
from .hex_data import parse_memory_rows

Keys: TypeAlias = NDArray[np.uint64]


@inline
def compute_tid_hash(tid: PackedBits) -> np.uint64:
    """Return a 64-bit hash of the 96-bit `tid`.

    XORing a small seed into the unhashed TID would only permute the serial numbers, so adjacent
    seeds would give the same scan.
    """
    high_bits = np.uint64(get_bits(tid, 0, 32)) << np.uint64(32) | np.uint64(get_bits(tid, 32, 32))
    return mix_bits(mix_bits(high_bits) ^ np.uint64(get_bits(tid, 64, 32)))


@inline
def hash_key(key: np.uint64, seed: int) -> np.uint64:
    """Return h(`key` ⊕ `seed`). Kernels can call this."""
    return mix_bits(mix_bits(key ^ np.uint64(seed)))


@kernel
def _hash_keys(keys: Keys, seed: np.uint64) -> Keys:
    hashes = np.empty(len(keys), np.uint64)
    for position in range(len(keys)):
        hashes[position] = hash_key(keys[position], seed)  # pyright: ignore
    return hashes


def hash_keys(keys: ArrayLike, seed: int) -> Keys:
    """Hash tags' keys with a seed, as the seeded scan does.

    Args:
        keys: One 64-bit key for each tag, such as `TagBatch.epc_keys`.
        seed: An integer from 0 to 2**64 − 1. Different seeds give independent hashes.

    Returns:
        One uniform 64-bit value for each key.

    Raises:
        InputError: `seed` is out of range.
    """
    if not 0 <= seed < 2**64:
        raise InputError(f"seed is {seed}, but must be from 0 to 2**64 − 1.")
    keys = np.ascontiguousarray(keys, np.uint64).reshape(-1)
    keys.flags.writeable = False  # of this view only, so that the kernel compiles once
    return _hash_keys(keys, np.uint64(seed))


@kernel
def hash_epc_rows(rows: NDArray[np.uint8], word_counts: NDArray[np.int64]) -> Keys:
    """Return a 64-bit hash of the first `word_counts` words of each of `rows`."""
    keys = np.empty(len(rows), np.uint64)
    for position in range(len(rows)):
        row, key = rows[position], mix_bits(np.uint64(word_counts[position] + 1))
        for offset in range(0, min(2 * word_counts[position], len(row)), 2):
            key = mix_bits(
                key ^ np.uint64(row[offset]) << np.uint64(8) ^ np.uint64(row[offset + 1])
            )
        keys[position] = key
    return keys


def compute_epc_keys(epcs: Sequence[str]) -> Keys:
    """Compute the values that `TagBatch.epc_keys` has for tags with these EPCs.

    Args:
        epcs: The EPCs, in hex.

    Returns:
        One 64-bit key for each.

    Raises:
        InputError: An EPC is not a whole number of words in hex.
    """
    if len(epcs) == 0:
        return np.empty(0, np.uint64)
    rows, word_counts = parse_memory_rows(epcs, "EPC", MAX_EPC_WORDS)
    word_counts = np.broadcast_to(word_counts, len(rows)).astype(np.int64)
    return hash_epc_rows(np.array(rows, order="C"), word_counts)
