"""The ground truth of a site's rounds: the tags present, and those that respond to a reader."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....tags.population import Indices
from ..control import GroundTruth
from ..world import compute_churn_counts

NO_TAGS: Indices = np.empty(0, np.int64)


class ResponderSnapshot(NamedTuple):
    """The indices of the tags that responded to a scan that started at `time_ns`."""

    time_ns: int
    indices: Indices = NO_TAGS


class ChurnCounter:
    """Counts scheduled `items`, in time proportional to the number that arrived or left."""

    def __init__(self, items: NDArray[Any]) -> None:
        self._arrive_ns, self._leave_ns = items["arrive_ns"].copy(), items["leave_ns"].copy()
        self._is_stolen = items["stolen"]
        self._leave_order = np.argsort(self._leave_ns, kind="stable")
        self._sorted_leave_ns = self._leave_ns[self._leave_order]

    def count_present(self, time_ns: int) -> int:
        """Return the number of tags on the site at `time_ns`."""
        arrived_count = self._arrive_ns.searchsorted(time_ns, "right")
        return int(arrived_count - self._sorted_leave_ns.searchsorted(time_ns, "right"))

    def count_churn(self, previous_ns: int, now_ns: int) -> GroundTruth:
        """Compare two times. A tag that both arrived and left between them is not counted."""
        start, end = self._sorted_leave_ns.searchsorted((previous_ns, now_ns), "right")
        departed = self._leave_order[start:end]
        departed = departed[self._arrive_ns[departed] <= previous_ns]
        counts = compute_churn_counts(
            self.count_present(previous_ns), self.count_present(now_ns), len(departed)
        )
        return {**counts, "stolen": int(np.count_nonzero(self._is_stolen[departed]))}

    def count_responder_churn(
        self, previous: ResponderSnapshot, current: ResponderSnapshot
    ) -> GroundTruth:
        """Extend `count_churn` with the responders' churn and the part that propagation caused."""
        stopped = np.setdiff1d(previous.indices, current.indices, assume_unique=True)
        started = np.setdiff1d(current.indices, previous.indices, assume_unique=True)
        responder_count = len(current.indices)
        return {
            **self.count_churn(previous.time_ns, current.time_ns),
            "answering": compute_churn_counts(len(previous.indices), responder_count, len(stopped)),
            "unpowered": max(0, self.count_present(current.time_ns) - responder_count),
            "faded": int(np.count_nonzero(self._leave_ns[stopped] > current.time_ns)),
            "revived": int(np.count_nonzero(self._arrive_ns[started] <= previous.time_ns)),
        }
