"""Collects the readers' scans, and compares the union of their zones between rounds."""

from collections import deque
from typing import NamedTuple

import numpy as np

from ....estimators.churn import Scan, merge_scans, slot_pairs
from ..control import UnionComparison
from .ground_truth import ChurnCounter, ResponderSnapshot


class PublishedScan(NamedTuple):
    """A scan that ended in `round_number`, with the ground truth of its responders."""

    round_number: int
    scan: Scan
    responders: ResponderSnapshot


class ZoneUnion:
    """Merges the readers' latest scans in each round by which all of them have a new one.

    The result depends only on round numbers, not on the order in which readers publish.

    Attributes:
        comparisons: Each merged scan's slot pairs with the previous one, and their ground truth.
    """

    def __init__(self, reader_count: int, churn_counter: ChurnCounter) -> None:
        self.comparisons: list[UnionComparison] = []
        self._churn_counter = churn_counter
        self._queues: list[deque[PublishedScan]] = [deque() for _ in range(reader_count)]
        self._previous: PublishedScan | None = None

    def add_scan(self, reader_index: int, published: PublishedScan) -> None:
        """Queue a scan of the reader `reader_index`, and merge any round that it completes."""
        self._queues[reader_index].append(published)
        self.merge_queued_scans(is_final=False)

    def merge_queued_scans(self, is_final: bool) -> None:
        """Merge the rounds for which no further scan can arrive. With `is_final`, none can."""
        while all(self._queues):
            round_number = max(queue[0].round_number for queue in self._queues)
            if not is_final and any(q[-1].round_number < round_number for q in self._queues):
                return
            self._merge_round(round_number)

    def _merge_round(self, round_number: int) -> None:
        for queue in self._queues:
            while len(queue) > 1 and queue[1].round_number <= round_number:
                queue.popleft()
        latest_scans = [queue.popleft() for queue in self._queues]
        snapshots = [published.responders for published in latest_scans]
        responders = ResponderSnapshot(
            max(snapshot.time_ns for snapshot in snapshots),
            np.unique(np.concatenate([snapshot.indices for snapshot in snapshots])),
        )
        scan = merge_scans([published.scan for published in latest_scans])
        previous, self._previous = self._previous, PublishedScan(round_number, scan, responders)
        if previous is None:
            return
        pairs = slot_pairs(previous.scan, scan)
        self.comparisons.append(
            {
                "round": round_number,
                "at_ns": responders.time_ns,
                "truth": self._churn_counter.count_responder_churn(previous.responders, responders),
                "pairs": pairs.counts.tolist(),
                "swapped": pairs.swapped,
                "may_capture": pairs.may_capture,
            }
        )
