"""Solve the delimiter, Tari, RTcal and TRcal of commands from their bits and durations.

A command of n bits, k of them ones, lasts delimiter + (1 + n − 2k) Tari + (1 + k) RTcal, and a
Query one TRcal more. Three commands of independent composition (n, k) therefore determine the first
three symbols, which are constant within a round. Each solved value has an error bound.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...phy.timing import DELIMITER_NS, DELIMITER_TOLERANCE, TRCAL_RANGES_NS

FloatArray: TypeAlias = NDArray[Any]
BoolArray: TypeAlias = NDArray[Any]
IntArray: TypeAlias = NDArray[Any]

# Column indices of a table of symbols.
_DELIMITER, _TARI, _RTCAL, _TRCAL = range(4)
_FRAME_SYNC_COLUMNS = slice(_DELIMITER, _TRCAL)
_DATA_RATE_COLUMNS = slice(_TARI, _TRCAL)

_MAX_LINKS = 32
_DURATION_TOLERANCE = 0.01  # the standard's tolerance on each symbol, and so on their sum
_JITTER_FACTOR = 3  # the residuals of a fit underestimate the jitter
# With fewer redundant commands, jitter is unobservable, so a fraction of the tolerance is assumed.
_MIN_REDUNDANT_COMMANDS = 2
_ASSUMED_JITTER_FRACTION = 0.3
_MAX_SAMPLE_SIZE = 20_000
_MIN_INLIER_FRACTION = 0.9  # for a fit across rounds
# Minimal subsets are drawn from this many rounds, start offsets per round, and commands per offset.
_SUBSET_ROUND_COUNT, _SUBSET_OFFSET_COUNT, _SUBSET_WINDOW_SIZE = 4, 6, 5000


class CommandColumns(NamedTuple):
    """One reader's commands in time order, one element per command."""

    durations_ns: FloatArray
    lengths: IntArray  # in bits
    one_counts: IntArray
    has_preamble: BoolArray
    has_frame_sync: BoolArray  # a command with an unknown code has neither flag
    round_ids: IntArray  # increments wherever the reader may change its symbols
    coding_ids: IntArray  # equal for rounds whose Queries have the same DR, M and TRext


class SymbolSolution(NamedTuple):
    """One row per command: delimiter, Tari, RTcal and TRcal. NaN where they are undetermined."""

    values_ns: FloatArray
    errors_ns: FloatArray
    is_solved: BoolArray  # Tari and RTcal were not measured on the command itself


class _Equations(NamedTuple):
    """One row per command: `coefficients` @ unknown symbols = `targets_ns`, within `errors_ns`."""

    coefficients: FloatArray
    targets_ns: FloatArray  # the duration, less the known symbols
    errors_ns: FloatArray
    tolerances_ns: FloatArray  # the deviation that the standard allows in addition
    composition_ids: IntArray  # equal for rows with equal coefficients

    def select_rows(self, selection: IntArray | BoolArray) -> "_Equations":
        return _Equations(*(column[selection] for column in self))  # pyright: ignore

    def concatenate_rows(self, other: "_Equations") -> "_Equations":
        return _Equations(*map(np.concatenate, zip(self, other, strict=True)))  # pyright: ignore

    def group_by_composition(self) -> tuple[IntArray, IntArray]:
        """Return the first row index of each composition, and each row's group index."""
        _, first_indices, group_indices = np.unique(
            self.composition_ids, return_index=True, return_inverse=True
        )
        return first_indices, group_indices


class _SymbolFit(NamedTuple):
    values_ns: FloatArray
    pseudoinverse: FloatArray  # maps the targets of the fitted equations to `values_ns`
    equation_errors_ns: FloatArray  # the error bounds of those equations

    def compute_error_bounds_ns(self, equations: _Equations) -> FloatArray:
        """Return the largest residual of each equation that measurement errors can cause."""
        first_indices, group_indices = equations.group_by_composition()
        sensitivities = np.abs(equations.coefficients[first_indices] @ self.pseudoinverse)
        return (sensitivities @ self.equation_errors_ns)[group_indices] + equations.errors_ns

    def compute_residuals_ns(self, equations: _Equations) -> FloatArray:
        return equations.targets_ns - equations.coefficients @ self.values_ns

    def find_inliers(self, equations: _Equations) -> BoolArray:
        max_residuals_ns = self.compute_error_bounds_ns(equations) + equations.tolerances_ns
        return np.abs(self.compute_residuals_ns(equations)) <= max_residuals_ns


def solve_symbols(
    commands: CommandColumns, measured_ns: FloatArray, resolution_ns: float
) -> SymbolSolution:
    """Fill in the NaN entries of `measured_ns`, which has one row of four symbols per command."""
    durations_ns, lengths, one_counts, has_preamble, has_frame_sync, round_ids, _ = commands
    coefficients = np.column_stack(
        [np.ones(len(lengths)), 1 + lengths - 2 * one_counts, 1 + one_counts, has_preamble]
    )
    values_ns, errors_ns = measured_ns.copy(), np.full(measured_ns.shape, resolution_ns)
    values_ns[has_frame_sync, _TRCAL] = errors_ns[has_frame_sync, _TRCAL] = 0
    is_solved = np.isnan(values_ns[:, _TARI] + values_ns[:, _RTCAL])
    # A Query's Tari and RTcal apply to its whole round.
    data_rates_ns = values_ns[:, _DATA_RATE_COLUMNS]
    round_data_rates_ns = data_rates_ns[np.searchsorted(round_ids, round_ids)]
    data_rates_ns[:] = np.where(np.isnan(data_rates_ns), round_data_rates_ns, data_rates_ns)
    # Symbols that sum to the durations are the reader's exact settings, not rounded measurements.
    residuals_ns = np.abs((coefficients * values_ns).sum(axis=1) - durations_ns)
    is_exact = residuals_ns < resolution_ns
    composition_ids = _compute_composition_ids(commands)
    inexact_count = len(np.unique(composition_ids[residuals_ns >= resolution_ns]))
    if len(np.unique(composition_ids[is_exact])) > 3 * inexact_count:
        errors_ns[is_exact] = 0

    def solve_incomplete_rows(row_mask: BoolArray) -> None:
        row_mask = row_mask & np.isnan(values_ns[:, _FRAME_SYNC_COLUMNS]).any(axis=1)
        for coding_id in np.unique(commands.coding_ids[row_mask]):
            indices = np.flatnonzero(row_mask & (commands.coding_ids == coding_id))
            _solve_links(commands, coefficients, values_ns, errors_ns, indices, resolution_ns)

    has_known_code = has_preamble | has_frame_sync
    solve_incomplete_rows(has_known_code)
    # With too few compositions, the standard delimiter is assumed, and is then not checked.
    is_delimiter_assumed = np.isnan(values_ns[:, _DELIMITER]) & has_known_code
    values_ns[is_delimiter_assumed, _DELIMITER] = DELIMITER_NS
    errors_ns[is_delimiter_assumed, _DELIMITER] = DELIMITER_TOLERANCE * DELIMITER_NS
    solve_incomplete_rows(is_delimiter_assumed)

    lacks_trcal = has_preamble & np.isnan(values_ns[:, _TRCAL])
    other_symbols_ns = (coefficients * values_ns)[lacks_trcal, _FRAME_SYNC_COLUMNS].sum(axis=1)
    other_errors_ns = (np.abs(coefficients) * errors_ns)[lacks_trcal, _FRAME_SYNC_COLUMNS]
    values_ns[lacks_trcal, _TRCAL] = durations_ns[lacks_trcal] - other_symbols_ns
    errors_ns[lacks_trcal, _TRCAL] = resolution_ns + other_errors_ns.sum(axis=1)
    # A TRcal that is consistent with 0, and not with the minimum, means a frame-sync.
    trcals_ns = values_ns[:, _TRCAL]
    uncertainty_ns = errors_ns[:, _TRCAL] + _DURATION_TOLERANCE * durations_ns
    is_trcal_absent = (np.abs(trcals_ns) <= uncertainty_ns) & (
        trcals_ns + uncertainty_ns < TRCAL_RANGES_NS[0][0]
    )
    values_ns[has_preamble & is_trcal_absent, _TRCAL] = 0
    values_ns[is_delimiter_assumed, _DELIMITER] = values_ns[~has_preamble, _TRCAL] = np.nan
    return SymbolSolution(values_ns, errors_ns, is_solved)


def _compute_composition_ids(commands: CommandColumns) -> IntArray:
    return commands.lengths << 32 | commands.one_counts


def _solve_links(
    commands: CommandColumns,
    coefficients: FloatArray,
    values_ns: FloatArray,
    errors_ns: FloatArray,
    indices: IntArray,
    resolution_ns: float,
) -> None:
    """Fill in the rows at `indices` of `values_ns` and `errors_ns`, fitting one link at a time."""
    unknown_columns = np.flatnonzero(np.isnan(values_ns[indices, _FRAME_SYNC_COLUMNS]).any(axis=0))
    is_known = np.isfinite(values_ns[indices])
    is_known[:, unknown_columns] = False
    durations_ns, row_coefficients = commands.durations_ns[indices], coefficients[indices]
    equations = _Equations(
        row_coefficients[:, unknown_columns],
        durations_ns - (row_coefficients * values_ns[indices]).sum(axis=1, where=is_known),
        resolution_ns + (np.abs(row_coefficients) * errors_ns[indices]).sum(axis=1, where=is_known),
        _DURATION_TOLERANCE * durations_ns,
        _compute_composition_ids(commands)[indices],
    )
    # The targets of the other equations still include an unknown TRcal.
    is_trcal_known, round_ids = is_known[:, _TRCAL], commands.round_ids[indices]
    for link_index in range(_MAX_LINKS):
        fit = _find_consensus_fit(
            equations.select_rows(is_trcal_known), round_ids[is_trcal_known], link_index == 0
        )
        if fit is None:
            return
        residuals_ns = fit.compute_residuals_ns(equations)
        bounds_ns = fit.compute_error_bounds_ns(equations)
        votes = np.where(fit.find_inliers(equations), 1, -1) * is_trcal_known
        has_votes = np.bincount(round_ids, is_trcal_known)[round_ids] > 0
        is_on_link = has_votes & (np.bincount(round_ids, votes)[round_ids] >= 0)
        # A round with only a Query is on this link if its TRcal then matches another round's.
        trcals_ns = np.unique(np.round(residuals_ns[is_on_link & ~is_trcal_known], -2))
        for trcal_ns in trcals_ns[:: len(trcals_ns) // 100 + 1]:
            max_difference_ns = 2 * bounds_ns + _DURATION_TOLERANCE * trcal_ns
            is_on_link |= ~has_votes & (np.abs(residuals_ns - trcal_ns) <= max_difference_ns)
        if not is_on_link.any():
            return
        fit_errors_ns = np.abs(fit.pseudoinverse) @ fit.equation_errors_ns
        for column, value_ns, error_ns in zip(
            unknown_columns, fit.values_ns, fit_errors_ns, strict=True
        ):
            blank_indices = indices[is_on_link & np.isnan(values_ns[indices, column])]
            values_ns[blank_indices, column], errors_ns[blank_indices, column] = value_ns, error_ns
        lacks_trcal = is_on_link & ~is_trcal_known
        values_ns[indices[lacks_trcal], _TRCAL] = residuals_ns[lacks_trcal]
        errors_ns[indices[lacks_trcal], _TRCAL] = bounds_ns[lacks_trcal]
        is_remaining = ~is_on_link
        indices, equations = indices[is_remaining], equations.select_rows(is_remaining)
        is_trcal_known, round_ids = is_trcal_known[is_remaining], round_ids[is_remaining]


def _find_consensus_fit(
    equations: _Equations, round_ids: IntArray, is_first_link: bool
) -> _SymbolFit | None:
    """Return the fit with the most inliers, as in RANSAC, or None if no valid fit exists.

    Minimal subsets come from the longest rounds and, if that fails, from across all rounds.
    """
    equation_count = len(round_ids)
    if not equation_count:
        return None
    sample_size = min(equation_count, _MAX_SAMPLE_SIZE)
    sample = equations.select_rows(np.linspace(0, equation_count - 1, sample_size, dtype=int))
    round_starts = np.flatnonzero(np.diff(round_ids, prepend=-1))
    round_ends = np.append(round_starts[1:], equation_count)
    longest_rounds = np.argsort(round_starts - round_ends, kind="stable")[:_SUBSET_ROUND_COUNT]
    round_spans = [
        np.arange(int(round_starts[index]), int(round_ends[index])) for index in longest_rounds
    ]
    for spans, is_across_rounds in ((round_spans, False), ([np.arange(equation_count)], True)):
        best_fit, max_inlier_count = None, 0
        for subset in _iter_minimal_subsets(equations, spans):
            candidates = sample.select_rows(_fit_least_squares(subset).find_inliers(sample))
            # An ill-conditioned subset admits commands of other links, which a refit exposes.
            initial_fit = _fit_least_squares(subset.concatenate_rows(candidates))
            max_residuals_ns = 2 * sample.errors_ns + sample.tolerances_ns
            is_close = np.abs(initial_fit.compute_residuals_ns(sample)) <= max_residuals_ns
            fit = _fit_least_squares(subset.concatenate_rows(sample.select_rows(is_close)))
            is_inlier = fit.find_inliers(sample) & is_close
            # Any three commands have a solution. If their links may differ, require a fourth.
            is_confirmed = is_first_link or len(fit.equation_errors_ns) > len(fit.values_ns)
            is_valid = not is_across_rounds or (
                is_confirmed and is_inlier.mean() >= _MIN_INLIER_FRACTION
            )
            if is_valid and fit.values_ns.min() > 0 and is_inlier.sum() > max_inlier_count:
                best_fit, max_inlier_count = fit, is_inlier.sum()
        if best_fit is None:
            continue
        if max_inlier_count < len(best_fit.values_ns) + _MIN_REDUNDANT_COMMANDS:
            jitter_ns = _ASSUMED_JITTER_FRACTION * sample.tolerances_ns.max()
            return best_fit._replace(equation_errors_ns=best_fit.equation_errors_ns + jitter_ns)
        return best_fit
    return None


def _iter_minimal_subsets(equations: _Equations, spans: list[IntArray]) -> Iterator[_Equations]:
    """Yield minimal full-rank sets of neighbouring equations from each span of row indices."""
    for span in spans:
        for offset in np.unique(np.linspace(0, len(span), _SUBSET_OFFSET_COUNT, False, dtype=int)):
            window = np.roll(span, -offset)[:_SUBSET_WINDOW_SIZE]
            first_indices = np.unique(equations.composition_ids[window], return_index=True)[1]
            subset: list[int] = []
            for row_index in window[np.sort(first_indices)]:
                rank = np.linalg.matrix_rank(equations.coefficients[[*subset, row_index]])
                if rank > len(subset):
                    subset.append(row_index)
                if len(subset) == equations.coefficients.shape[1]:
                    yield equations.select_rows(np.array(subset))
                    break


def _fit_least_squares(equations: _Equations) -> _SymbolFit:
    """Fit the mean target of each composition. The error bounds grow to cover the residuals."""
    first_indices, group_indices = equations.group_by_composition()
    coefficients = equations.coefficients[first_indices]
    mean_targets_ns = np.bincount(group_indices, equations.targets_ns) / np.bincount(group_indices)
    pseudoinverse = np.linalg.pinv(coefficients)
    values_ns = pseudoinverse @ mean_targets_ns
    # A residual beyond the resolution is the reader's jitter, or one of a few faulty commands.
    residuals_ns = np.abs(equations.coefficients @ values_ns - equations.targets_ns)
    is_excess = residuals_ns > equations.errors_ns
    relative_residuals = np.where(is_excess, residuals_ns / equations.tolerances_ns, 0)
    jitter_fraction = min(_JITTER_FACTOR * np.quantile(relative_residuals, 0.9), 1)
    errors_ns = (equations.errors_ns + jitter_fraction * equations.tolerances_ns)[first_indices]
    max_residual_ns = np.abs(coefficients @ values_ns - mean_targets_ns).max()
    return _SymbolFit(values_ns, pseudoinverse, np.maximum(errors_ns, max_residual_ns))
