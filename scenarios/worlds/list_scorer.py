"""Scores the list of tags that a reader keeps against the tags that are present, by EPC."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence

import numpy as np

from ...tags.hashing import Keys, compute_epc_keys
from .control import ListChanges, ListScore

NO_KEYS: Keys = np.empty(0, np.uint64)
_KEYS_PER_PAGE = 150_000  # two such lists fit in one control message


def encode_list_changes(added: Sequence[str], missing: Sequence[str]) -> Iterator[ListChanges]:
    """Yield the keys of the EPCs `added` and `missing` in at least one page."""
    for start in range(0, max(len(added), len(missing), 1), _KEYS_PER_PAGE):
        added_page, missing_page = (
            b64encode(compute_epc_keys(epcs[start : start + _KEYS_PER_PAGE]).astype("<u8").data)
            for epcs in (added, missing)
        )
        yield {"added": added_page.decode(), "missing": missing_page.decode()}


class ListScorer:
    """A copy of one reader's list, which is updated from the changes that it reports."""

    def __init__(self) -> None:
        self._listed = self._added = self._missing = self._previously_present = NO_KEYS

    def add_changes(self, changes: ListChanges) -> None:
        """Store one page of the current round's changes."""
        self._added = np.append(self._added, np.frombuffer(b64decode(changes["added"]), "<u8"))
        missing = np.frombuffer(b64decode(changes["missing"]), "<u8")
        self._missing = np.append(self._missing, missing)

    def score_round(self, start_keys: Keys, end_keys: Keys, stolen_keys: Keys | None) -> ListScore:
        """Apply the stored changes. A tag that arrives or leaves within the round is no error.

        Args:
            start_keys: The tags present at the start of the round.
            end_keys: The tags present at its end.
            stolen_keys: The tags stolen until then, or None if the world has no thefts.
        """
        added, missing = self._added, self._missing
        listed = np.concatenate([self._listed, added[~_find_members(added, self._listed)]])
        self._listed = listed = np.sort(listed[~_find_members(listed, missing)])
        constant_keys = start_keys[_find_members(start_keys, end_keys)]
        absent_keys = missing[~_find_members(missing, constant_keys)]
        transient_keys = np.concatenate([start_keys, end_keys])
        score: ListScore = {
            "true_positives": len(absent_keys),
            "false_positives": len(missing) - len(absent_keys),
            "false_negatives": len(listed) - _count_members(listed, transient_keys),
            "false_new": _count_members(added, self._previously_present),
            "unlisted": len(constant_keys) - _count_members(constant_keys, listed),
        }
        if stolen_keys is not None:
            score["stolen"] = _count_members(absent_keys, stolen_keys)
        self._previously_present, self._added, self._missing = constant_keys, NO_KEYS, NO_KEYS
        return score


def _find_members(keys: Keys, members: Keys) -> np.ndarray:
    """Return which `keys` are in `members`. `np.isin` takes several times as long."""
    if not len(members):
        return np.zeros(len(keys), bool)
    members = np.sort(members)
    return members.take(members.searchsorted(keys), mode="clip") == keys


def _count_members(keys: Keys, members: Keys) -> int:
    return int(np.count_nonzero(_find_members(keys, members)))
