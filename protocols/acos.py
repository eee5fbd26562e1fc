"""ACOS, as section XI-D of Xiao et al. (IEEE/ACM ToN, 2017) describes it.

The reader collects the k smallest 24-bit hashes of each population by a binary tree search. Slot s
of a seeded scan with 2^d slots holds the tags whose hash ends in the d bits of s, so it is a node
of that tree, and hashes are ordered by their reversed bits.
"""

import math
from collections.abc import Generator
from statistics import NormalDist
from typing import Any, TypeAlias, TypeVar

from .churn_estimators import ChurnEstimate, ChurnEstimator, Scan, ScanRequest

HASH_BITS = 24
SLOTS_PER_HASH = 18  # the paper's cost for 3,000 tags
_MIN_HASH_COUNT, _MAX_HASH_COUNT = 16, 4096
_EMPTY, _SINGLE = 0, 1

# Ascending hashes as fractions of their range, and the bound up to which none is missing.
Sketch: TypeAlias = tuple[list[float], float]
_Counts = TypeVar("_Counts", bound=Any)


def scale_sample_counts(sample_counts: _Counts, hash_count: int, max_hash: Any) -> _Counts:
    """Scale counts among the union's `hash_count` smallest hashes, up to `max_hash` (0 to 1)."""
    return sample_counts / hash_count * (hash_count - 1) / max_hash


class Acos(ChurnEstimator):
    """Estimates churn from the smallest hashes of two populations.

    Attributes:
        hash_count: k. None uses about as many slots as the round's shared scan.
    """

    hash_count: int | None = None

    def __init__(self) -> None:
        self._key: int | None = None

    def observe(self, scan: Scan) -> Generator[ScanRequest, Scan, Sketch]:
        """Search the tree depth first, until k leaves are found."""
        key = self._key = scan.seed ^ 1 if self._key is None else self._key
        default_count = min(max(scan.observed // SLOTS_PER_HASH, _MIN_HASH_COUNT), _MAX_HASH_COUNT)
        hash_count, hashes = self.hash_count or default_count, []
        pending_nodes = [(1, 1), (1, 0)]  # (depth, slot); the last is queried next
        is_parent_single = False
        while pending_nodes and len(hashes) < hash_count:
            depth, slot = pending_nodes.pop()
            node_scan = yield ScanRequest(1 << depth, key, slot, 1)
            state, is_left_child = node_scan.states[0], slot < 1 << depth - 1
            if state == _EMPTY:
                is_parent_single = False
                continue
            if is_parent_single and is_left_child:
                pending_nodes.pop()  # the right child is empty
            # A captured collision looks like a single reply, and its other tags would be lost.
            is_parent_single = state == _SINGLE and not node_scan.may_capture and depth < HASH_BITS
            if depth < HASH_BITS:
                pending_nodes += [(depth + 1, slot + (1 << depth)), (depth + 1, slot)]
            else:
                hashes.append((int(f"{slot:0{HASH_BITS}b}"[::-1], 2) + 1) / 2**HASH_BITS)
        return hashes, hashes[-1] if len(hashes) == hash_count else 1.0

    def estimate_churn(self, earlier: Sketch, later: Sketch, confidence: float) -> ChurnEstimate:
        """Classify the union's k smallest hashes, and scale the three counts to the union."""
        earlier_hashes, later_hashes = set(earlier[0]), set(later[0])
        sample_sizes = [len(hashes) for hashes, bound in (earlier, later) if bound < 1]
        union = sorted(earlier_hashes | later_hashes)[: min(sample_sizes, default=None)]
        departed_count = sum(value not in later_hashes for value in union)
        new_count = sum(value not in earlier_hashes for value in union)
        sample_counts = departed_count, len(union) - departed_count - new_count, new_count
        # The fraction of all tags that the sample holds. With fewer than k tags, it holds all.
        fraction = min(1 / scale_sample_counts(1, len(union), union[-1]), 1) if sample_sizes else 1
        z = NormalDist().inv_cdf((1 + confidence) / 2)
        interval = {
            name: _compute_interval(count, fraction, z)
            for name, count in zip(("departed", "remaining", "new"), sample_counts, strict=True)
        }
        departed, remaining, new = (count / fraction for count in sample_counts)
        return ChurnEstimate(departed, remaining, new, interval)


def _compute_interval(sample_count: int, fraction: float, z: float) -> tuple[float, float]:
    """Return the score interval for n, where `sample_count` is Binomial(n, `fraction`)."""
    offset = z**2 * (1 - fraction) / 2
    margin = math.sqrt(offset * (2 * sample_count + offset))
    return (sample_count + offset - margin) / fraction, (sample_count + offset + margin) / fraction
