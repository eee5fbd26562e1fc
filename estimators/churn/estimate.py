"""Estimate departed, remaining and new tags from slot pairs, with confidence intervals."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...base.errors import InputError
from . import fit
from .observation import ChurnMethod, Observation, get_capture_observation, get_observation
from .scans import SlotPairs, compute_state_count, validate_integer_counts, validate_scan_size

# Capture is the decoding of a collision as a single reply. "detect" is "present" unless the
# receiver is known to have none, and then tests the data for it.
CaptureMode: TypeAlias = Literal["detect", "present", "absent"]
Interval: TypeAlias = tuple[float, float]

COUNT_NAMES = ("departed", "remaining", "new")
"""The names of the three churn counts, in the order that arrays use."""

METHODS_BY_ACCURACY = ("ace", "ece", "cce", "marks")  # best first; "marks" always runs alone

_ECE_OBSERVATION, _CCE_OBSERVATION = get_observation("ece"), get_observation("cce")
_REASONS_BY_STATUS = {
    fit.SATURATED: "saturated: too few slots are free of collisions; use a larger frame",
    fit.NO_EMPTY_PAIR: "saturated: no slot is empty in both scans; use a larger frame",
    fit.NO_COLLISION: "a scan has no collided slot, and CCE counts nothing else",
    fit.UNEXPLAINED: "no population explains these slot pairs",
    fit.TOO_FEW_SLOTS: f"too few slots: an interval needs {fit.MIN_SLOT_COUNT} observed slots",
}
_FALLBACK_NOTES = {
    "ace": "fell back to ECE: no capture rate explains the singles and collisions",
    "cce": "fell back to ECE: CCE cannot distinguish capture from a smaller population",
}
_ONE_BIT_REASON = "1-bit replies do not tell a single from a collision; only ECE can use them"


class ChurnEstimateJson(TypedDict):
    """The JSON form of a `ChurnEstimate`. With a `reason`, the counts and `interval` are null."""

    departed: float | None
    remaining: float | None
    new: float | None
    interval: dict[str, list[float]] | None
    reason: NotRequired[str]
    note: NotRequired[str]
    capture_rate: NotRequired[float]


class ChurnEstimate(NamedTuple):
    """One churn estimate. If there is a `reason`, the three counts and `interval` are None.

    Attributes:
        departed: The number of tags present only in the earlier scan.
        remaining: The number of tags present in both scans.
        new: The number of tags present only in the later scan.
        interval: The lower and upper confidence bound of each count in tags, by count name.
        reason: The cause of a missing estimate.
        note: A message that the requested method fell back to ECE.
        capture_rate: The fitted fraction of two-tag collisions that were decoded as singles, or
            None if capture was not fitted.
    """

    departed: float | None = None
    remaining: float | None = None
    new: float | None = None
    interval: dict[str, Interval] | None = None
    reason: str | None = None
    note: str | None = None
    capture_rate: float | None = None

    def to_json(self) -> ChurnEstimateJson:
        """Convert the estimate to the form that the command line prints.

        Returns:
            A dictionary with the counts and interval bounds rounded to 0.1 tag.
        """
        departed, remaining, new = (
            None if count is None else round(count, 1)
            for count in (self.departed, self.remaining, self.new)
        )
        document = ChurnEstimateJson(departed=departed, remaining=remaining, new=new, interval=None)
        if self.interval is not None:
            document["interval"] = {
                name: [round(low, 1), round(high, 1)] for name, (low, high) in self.interval.items()
            }
        if self.reason is not None:
            document["reason"] = self.reason
        if self.note is not None:
            document["note"] = self.note
        if self.capture_rate is not None:
            document["capture_rate"] = round(self.capture_rate, 3)
        return document


@dataclass(frozen=True, eq=False)
class ChurnEstimates:
    """A batch of n churn estimates. The columns are departed, remaining and new tags.

    Attributes:
        counts: The estimates, n × 3. NaN in rows that have no estimate.
        low: The lower confidence bounds, n × 3.
        high: The upper confidence bounds, n × 3.
        answered: True for each row that has an estimate.
        is_fallback: True for each row that fell back to ECE because of capture.
    """

    counts: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    answered: NDArray[np.bool_]
    is_fallback: NDArray[np.bool_]


def estimate_churn(
    pairs: SlotPairs,
    method: ChurnMethod = "ace",
    *,
    confidence: float = 0.95,
    capture: CaptureMode = "detect",
    compiled: bool = True,
) -> ChurnEstimate:
    """Estimate the churn between two scans by maximum likelihood.

    Args:
        pairs: The slot-pair counts of the two scans. ACE uses their fingerprints, if any.
        method: "ece", "cce", "ace" or a receiver's `Observation`.
        confidence: The confidence level of each interval, 0.5 to 0.999999.
        capture: With "present", ACE fits the capture rate, and CCE falls back to ECE. "absent"
            gives the published estimators. "detect" is "present" if `pairs.may_capture` is set or
            the counts do not fit an ideal receiver.
        compiled: If False, run without importing numba, which is faster for a few estimates.

    Returns:
        The three counts and their intervals, or the reason why there is no estimate.

    Raises:
        InputError: If `method`, `confidence` or `capture` is invalid.
    """
    observation = get_observation(method, pairs.swapped is not None)
    if pairs.may_capture and capture == "detect":
        capture = "present"
    if pairs.state_count == 2 and observation.name != "ece":
        return ChurnEstimate(reason=_ONE_BIT_REASON)
    is_ideal, cells = isinstance(method, str), pairs.cells
    if observation.count_model:
        match_counts = None if pairs.match_counts is None else pairs.match_counts[None]
        observation, cells = _append_match_cells(observation, cells, match_counts)
    results, is_fallback = _fit_with_fallback(
        cells, pairs.frame, observation, is_ideal, confidence, capture, compiled
    )
    row = results[0].tolist()
    note = None if is_fallback is None else _FALLBACK_NOTES[observation.name]
    capture_rate = None if math.isnan(row[fit.CAPTURE_COLUMN]) else row[fit.CAPTURE_COLUMN]
    if row[fit.STATUS_COLUMN] != fit.SUCCESS:
        return ChurnEstimate(reason=_REASONS_BY_STATUS[int(row[fit.STATUS_COLUMN])], note=note)
    interval = {
        "departed": (row[3], row[6]),
        "remaining": (row[4], row[7]),
        "new": (row[5], row[8]),
    }
    return ChurnEstimate(row[0], row[1], row[2], interval, None, note, capture_rate)


def estimate_churn_many(
    counts: ArrayLike,
    frame: int,
    method: ChurnMethod = "ace",
    *,
    swapped: ArrayLike | None = None,
    confidence: float = 0.95,
    capture: CaptureMode = "detect",
) -> ChurnEstimates:
    """Apply `estimate_churn` to n tables of slot-pair counts in one compiled call.

    Args:
        counts: The tables, n × 3 × 3 or n × 9. `SlotPairs` describes a table and its other shapes.
        frame: The frame size f of every scan, in slots.
        method: "ece", "cce", "ace" or a receiver's `Observation`.
        swapped: For each table, the number of single-single pairs with different fingerprints.
        confidence: The confidence level of each interval, 0.5 to 0.999999.
        capture: "absent" for an ideal receiver, such as that of `simulate_pairs`. Otherwise ACE
            fits the capture rate of each table, and CCE falls back to ECE.

    Returns:
        The n estimates and their intervals.

    Raises:
        InputError: If a table is invalid or exceeds `frame`, if 1-bit tables are passed to a
            method other than ECE, or if `method`, `confidence` or `capture` is invalid.
    """
    tables, match_counts = validate_integer_counts(counts), None
    if tables.ndim == 4 and np.all(tables >= 0):
        tables, match_counts = tables.sum(axis=3), tables
    if tables.ndim not in (2, 3):
        raise InputError(f"`counts` has shape {tables.shape}, but must be (n, 3, 3) or (n, 9).")
    cell_count = math.prod(tables.shape[1:])
    state_count = compute_state_count(cell_count)
    cells = np.zeros((len(tables), cell_count + 1), np.int64)
    cells[:, :-1] = tables.reshape(-1, cell_count)
    cells[:, -1] = 0 if swapped is None else validate_integer_counts(swapped)
    if np.any(cells < 0) or np.any(cells[:, -1] > cells[:, state_count + 1]):
        raise InputError(
            "`counts` must be non-negative, and `swapped` from 0 to the single-single pair count."
        )
    observed_counts = cells[:, :-1].sum(axis=1)
    validate_scan_size(frame, observed_counts.min(initial=1))
    validate_scan_size(frame, observed_counts.max(initial=1))
    observation = get_observation(method, swapped is not None)
    if state_count == 2 and observation.name != "ece":
        raise InputError(f"{_ONE_BIT_REASON}.")
    if observation.count_model:
        observation, cells = _append_match_cells(observation, cells, match_counts)
    capture = "present" if capture == "detect" else capture
    results, is_fallback = _fit_with_fallback(
        cells, frame, observation, isinstance(method, str), confidence, capture, is_compiled=True
    )
    has_estimate = results[:, fit.STATUS_COLUMN] == fit.SUCCESS
    results[~has_estimate] = np.nan
    return ChurnEstimates(
        results[:, : fit.LOW_COLUMN],
        results[:, fit.LOW_COLUMN : fit.HIGH_COLUMN],
        results[:, fit.HIGH_COLUMN : fit.STATUS_COLUMN],
        has_estimate,
        np.zeros_like(has_estimate) if is_fallback is None else is_fallback,
    )


@lru_cache(maxsize=64)
def compute_z_score(confidence: float) -> float:
    """Return the half-width, in standard deviations, of a Gaussian's `confidence` interval."""
    if not 0.5 <= confidence <= 0.999999:
        raise InputError(
            f"`confidence` is {confidence:g}, but must be 0.5 to 0.999999. For 95%, give 0.95."
        )
    return NormalDist().inv_cdf((1 + confidence) / 2)


def validate_capture_mode(capture: str) -> None:
    """Raise InputError unless `capture` is a `CaptureMode`."""
    if capture not in ("detect", "present", "absent"):
        raise InputError(f"`capture` is {capture!r}. Choose from detect, present, absent.")


def _append_match_cells(
    observation: Observation, cells: NDArray[np.int64], match_counts: NDArray[np.integer] | None
) -> tuple[Observation, NDArray[np.int64]]:
    """Return the model and the solver's rows for an `observation` of resolved fingerprints."""
    if match_counts is None:
        return observation.count_model or observation, cells
    state_count = observation.state_count
    shape = (state_count, state_count, len(observation.cell_classes) // state_count**2)
    if match_counts.shape[1:] != shape:
        raise InputError(
            f"the slot pairs have shape {match_counts.shape[1:]}, but `method` models {shape}."
        )
    match_cells = np.moveaxis(match_counts[..., 1:], 3, 1).reshape(len(cells), -1)
    return observation, np.hstack([cells, match_cells], dtype=np.int64)


def _fit_with_fallback(
    cells: NDArray[np.int64],
    frame_size: int,
    observation: Observation,
    is_ideal: bool,
    confidence: float,
    capture: CaptureMode,
    is_compiled: bool,
) -> tuple[NDArray[np.float64], NDArray[np.bool_] | None]:
    """Fit each row of `cells`. If `is_ideal`, allow for `capture`, or else fall back to ECE.

    Return the result rows, and a mask of the rows that fell back, or None if none did.
    """
    validate_capture_mode(capture)
    z = compute_z_score(confidence)
    if cells.shape[1] != len(observation.cell_classes):
        cells = _resize_tables(cells, observation.state_count)
    fit_rows = fit.fit_rows(True) if is_compiled else _fit_rows_uncompiled

    # The annotations are quoted because evaluating NDArray[...] takes microseconds on every call.
    def run_fit(
        rows: "NDArray[np.int64]",
        model: Observation,
        method_code: int,
        tests_fit: bool = False,
    ) -> "NDArray[np.float64]":
        results = np.empty((len(rows), fit.COLUMN_COUNT))
        fit_rows(
            model.terms,
            model.weights,
            model.cell_classes,
            model.state_count,
            model.capture,
            _CCE_OBSERVATION.terms,
            _CCE_OBSERVATION.weights,
            rows,
            float(frame_size),
            method_code,
            tests_fit,
            z,
            results,
        )
        return results

    if not is_ideal:  # a measured confusion table already includes the receiver's captures
        results = run_fit(cells, observation, fit.MEASURED)
        if observation.replicas:
            replica_results = [
                run_fit(cells, replica, fit.MEASURED) for replica in observation.replicas
            ]
            _widen_intervals(results, np.array(replica_results), z)
        return results, None
    if observation.name == "ece":
        return run_fit(cells, _ECE_OBSERVATION, fit.ECE), None
    has_fingerprints = observation.reply == "fingerprint"
    if observation.name == "cce":
        if capture == "present":
            return run_fit(cells, _ECE_OBSERVATION, fit.ECE), np.ones(len(cells), np.bool_)
        results = test_results = run_fit(cells, observation, fit.CCE)
        if capture == "detect":  # CCE's four classes always fit, so test with ACE's nine
            test_results = run_fit(cells, get_observation("ace", has_fingerprints), fit.ACE, True)
    else:
        model = get_capture_observation(has_fingerprints) if capture == "present" else observation
        results = test_results = run_fit(cells, model, fit.ACE, capture != "absent")
    is_misfit = test_results[:, fit.STATUS_COLUMN] == fit.MISFIT
    if not np.count_nonzero(is_misfit):
        return results, None
    if observation.name == "ace" and capture == "detect":
        model = get_capture_observation(has_fingerprints)
        results[is_misfit] = run_fit(cells[is_misfit], model, fit.ACE, True)
        is_misfit = results[:, fit.STATUS_COLUMN] == fit.MISFIT
        if not np.count_nonzero(is_misfit):
            return results, None
    results[is_misfit] = run_fit(cells[is_misfit], _ECE_OBSERVATION, fit.ECE)
    return results, is_misfit


def _widen_intervals(
    results: NDArray[np.float64], replica_results: NDArray[np.float64], z: float
) -> None:
    """Add the jackknife variance of a receiver's calibration to the intervals in `results`."""
    counts, low, high = np.split(results[:, : fit.STATUS_COLUMN], 3, axis=1)
    has_estimate = replica_results[:, :, fit.STATUS_COLUMN, None] == fit.SUCCESS
    deviation = np.where(has_estimate, replica_results[:, :, : fit.LOW_COLUMN], counts).std(0)
    # There are few batches, so the margin has the variance of Student's t.
    degrees_of_freedom = len(replica_results) - 1
    margin = z * deviation * degrees_of_freedom / math.sqrt(degrees_of_freedom - 2)
    low[:] = np.maximum(counts - np.hypot(counts - low, margin), 0)
    high[:] = counts + np.hypot(high - counts, margin)


@np.errstate(all="ignore")
def _fit_rows_uncompiled(*arguments: Any) -> None:
    fit.fit_rows(False)(*arguments)


def _resize_tables(cells: NDArray[np.int64], state_count: int) -> NDArray[np.int64]:
    """Convert rows of `cells` to `state_count` states, merging higher states into the last."""
    source_state_count, last_state = math.isqrt(cells.shape[1]), state_count - 1
    resized_cells = np.zeros((len(cells), state_count**2 + 1), np.int64)
    for x, y in np.ndindex(source_state_count, source_state_count):
        target_index = min(x, last_state) * state_count + min(y, last_state)
        resized_cells[:, target_index] += cells[:, x * source_state_count + y]
    resized_cells[:, -1] = cells[:, -1]
    return resized_cells
