"""The classes of slot pair that an estimator distinguishes. The methods differ only in these."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...base.errors import InputError, suggest_name
from ...base.fingerprints import MAX_FINGERPRINT_BIT_ERRORS
from .capture import build_capture_weights, get_capture_parameters
from .scans import COLLIDED, SINGLE, ScanReplyName

CHURN_METHODS = ("ece", "cce", "ace")
"""The names of the built-in estimators for seeded scans."""

_WORD_MATCH_PROBABILITY = 2.0**-16  # that two tags send the same 16 bits
_FINGERPRINT_MATCH_PROBABILITY = _WORD_MATCH_PROBABILITY * sum(
    math.comb(16, error_count) for error_count in range(MAX_FINGERPRINT_BIT_ERRORS + 1)
)

# The symbol to which each method maps an empty, a single and a collided slot.
_SYMBOLS_BY_METHOD = {"ece": (0, 1, 1), "cce": (0, 0, 1), "ace": (0, 1, 2)}


@dataclass(frozen=True, eq=False)
class Observation:
    """A receiver model: the classes of slot pair, and their probabilities given a slot's tags.

    Create one with `from_confusion` or `from_batches`.

    Attributes:
        name: The name of the method that the model implements.
        reply: The reply type that the model needs.
        state_count: The number of slot states that the receiver reports.
        cell_classes: The class of each cell of `SlotPairs`. With resolved fingerprints, one more
            table follows for each nonzero number of matches.
        terms: Rows of (class, d, r, n): a slot with d departed, r remaining and n new tags can
            fall in that class. The highest level stands for that many tags or more.
        weights: The probability of each row of `terms`.
        replicas: Jackknife replicas of the model, each measured without one batch.
        capture: The capture parameters that scans are sized for. If not empty, the estimate fits
            them, and `terms` indexes the factors of the capture model instead of tag counts.
        count_model: With resolved fingerprints, the same receiver's model for slot pairs that
            have only its tag counts.
    """

    name: str
    reply: ScanReplyName
    state_count: int
    cell_classes: NDArray[np.uint32]
    terms: NDArray[np.uint32]
    weights: NDArray[np.float64]
    replicas: tuple["Observation", ...] = ()
    capture: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    count_model: "Observation | None" = None

    @classmethod
    def from_batches(cls, confusions: ArrayLike, name: str = "ace") -> Self:
        """Create a model from several independent confusion tables of equal sample size.

        Its intervals include the sampling error of the tables, which dominates in a large scan.

        Args:
            confusions: Four or more tables, each as `from_confusion` takes it.
            name: The name of the method that the model implements.

        Returns:
            The model of the summed tables, with one jackknife replica per table.

        Raises:
            InputError: If there are fewer than four tables, or if a table is invalid.
        """
        batches = np.asarray(confusions, np.float64)
        if batches.ndim not in (6, 7) or len(batches) < 4:
            raise InputError(
                f"`confusions` has shape {batches.shape}. Pass 4 or more confusion tables."
            )
        replicas = tuple(
            cls.from_confusion(np.delete(batches, batch_index, 0).sum(0), name)
            for batch_index in range(len(batches))
        )
        count_model = cls.from_batches(batches.sum(-1), name) if batches.ndim == 7 else None
        model = cls.from_confusion(batches.sum(0), name)
        return replace(model, replicas=replicas, count_model=count_model)

    @classmethod
    def from_confusion(cls, confusion: ArrayLike, name: str = "ace") -> Self:
        """Create the model of a receiver that may miscount, or count more than two tags.

        Measure the table on slot pairs: a remaining tag keeps its channel gain, so the receiver's
        errors in the two scans are correlated.

        Args:
            confusion: `confusion[d, r, n, x, y]` is the count or fraction of slots with d
                departed, r remaining and n new tags that were classified as state x in the
                earlier scan and y in the later. The shape is (L, L, L, S, S), with L, S ≥ 3.
                For a receiver that recovers the fingerprints in a collision, a sixth axis has the
                number of fingerprints that the two slots have in common.
            name: The name of the method that the model implements.

        Returns:
            The model, which is accepted wherever a method name is.

        Raises:
            InputError: If the shape is wrong, an entry is negative or not finite, or some
                (d, r, n) has no slot pair.
        """
        table = np.asarray(confusion, np.float64)
        shape = table.shape
        if (
            table.ndim not in (5, 6)
            or len({*shape[:3]}) > 1
            or shape[3] != shape[4]
            or min(shape[:5]) < 3
        ):
            raise InputError(
                f"`confusion` has shape {shape}, but must be (L, L, L, S, S): "
                "L levels of tag count and S slot states, at least 3 of each. "
                "Resolved fingerprints add a sixth axis."
            )
        match_table = table if table.ndim == 6 else table[..., None]
        totals = match_table.sum(axis=(3, 4, 5))
        if not (np.all(table >= 0) and np.all(np.isfinite(totals)) and np.all(totals > 0)):
            raise InputError(
                "`confusion` must have finite, non-negative counts, and at least one slot pair "
                "for each combination of departed, remaining and new tags."
            )
        state_count = shape[3]
        # Classes are ordered by the number of matches, then by the earlier and the later state.
        probabilities = match_table.transpose(5, 3, 4, 0, 1, 2).reshape(-1, *shape[:3]) / totals
        cell_classes = [*range(len(probabilities))]
        cell_classes.insert(state_count**2, state_count * SINGLE + SINGLE)  # the swapped pairs
        if table.ndim == 5:
            return cls._from_probabilities(name, "rn16", state_count, cell_classes, probabilities)
        model = cls._from_probabilities(
            name, "fingerprint", state_count, cell_classes, probabilities
        )
        return replace(model, count_model=cls.from_confusion(table.sum(-1), name))

    @classmethod
    def _from_probabilities(
        cls,
        name: str,
        reply: ScanReplyName,
        state_count: int,
        cell_classes: list[int],
        probabilities: NDArray[np.float64],
    ) -> Self:
        """Create the sparse model from the dense array `probabilities[class, d, r, n]`."""
        terms = np.ascontiguousarray(np.argwhere(probabilities), np.uint32)
        weights = probabilities[probabilities != 0]
        return cls(name, reply, state_count, np.array(cell_classes, np.uint32), terms, weights)


ChurnMethod: TypeAlias = str | Observation


def get_observation(method: ChurnMethod, has_fingerprints: bool = False) -> Observation:
    """Return the ideal receiver model for a method name, or `method` itself if it is a model."""
    return _build_ideal_observation(method, has_fingerprints) if isinstance(method, str) else method


def get_sizing_observation(
    method: ChurnMethod, has_fingerprints: bool, capture_rate: float | None
) -> Observation:
    """Return the model that an estimate by `method` uses, to size scans for it.

    `capture_rate` is the expected fraction of two-tag collisions that are captured, or None for a
    receiver that is known to have no capture.
    """
    observation = get_observation(method, has_fingerprints)
    if capture_rate is None or not isinstance(method, str):
        return observation
    if method != "ace":
        return get_observation("ece")
    return get_capture_observation(has_fingerprints, round(capture_rate, 2))


@cache
def get_capture_observation(has_fingerprints: bool, capture_rate: float = 0.0) -> Observation:
    """Return ACE's model with unknown capture, to be evaluated at `capture_rate` for sizing."""
    ideal = get_observation("ace", has_fingerprints)
    cell_weights = build_capture_weights(_FINGERPRINT_MATCH_PROBABILITY if has_fingerprints else 0)
    weights = np.zeros((ideal.cell_classes.max() + 1, *cell_weights.shape[1:]))
    np.add.at(weights, ideal.cell_classes, cell_weights)
    model = Observation._from_probabilities(
        "ace", ideal.reply, 3, ideal.cell_classes.tolist(), weights
    )
    return replace(model, capture=get_capture_parameters(capture_rate))


@cache
def _build_ideal_observation(method: str, has_fingerprints: bool) -> Observation:
    """Build `method`'s model for a receiver that distinguishes 0, 1 and more tags exactly."""
    if method not in CHURN_METHODS:
        suggestion = suggest_name(method, CHURN_METHODS)
        raise InputError(f"there is no churn estimator {method!r}. {suggestion}")
    symbols = _SYMBOLS_BY_METHOD[method]
    symbol_count = max(symbols) + 1
    cell_classes = [symbols[x] * symbol_count + symbols[y] for x, y in product(range(3), repeat=2)]
    same_tag_class = cell_classes[3 * SINGLE + SINGLE]
    swapped_class = symbol_count**2 if has_fingerprints and method == "ace" else same_tag_class
    cell_classes.append(swapped_class)
    probabilities = np.zeros((max(cell_classes) + 1, 3, 3, 3))
    for departed, remaining, new in product(range(3), repeat=3):
        x, y = min(departed + remaining, COLLIDED), min(remaining + new, COLLIDED)
        probabilities[cell_classes[3 * x + y], departed, remaining, new] = 1
    probabilities[same_tag_class, 1, 0, 1] = _FINGERPRINT_MATCH_PROBABILITY
    probabilities[swapped_class, 1, 0, 1] += 1 - _FINGERPRINT_MATCH_PROBABILITY
    if method != "ece" and not has_fingerprints:
        # Two remaining tags may draw the same RN16 in one scan. If the model excluded that event,
        # one occurrence would rule out zero churn.
        probabilities[cell_classes[3 * SINGLE + COLLIDED], 0, 2, 0] += _WORD_MATCH_PROBABILITY
        probabilities[cell_classes[3 * COLLIDED + SINGLE], 0, 2, 0] += _WORD_MATCH_PROBABILITY
        probabilities[cell_classes[3 * COLLIDED + COLLIDED], 0, 2, 0] -= 2 * _WORD_MATCH_PROBABILITY
    reply = "bit" if method == "ece" else "fingerprint" if has_fingerprints else "rn16"
    return Observation._from_probabilities(method, reply, 3, cell_classes, probabilities)
