"""Estimate and invert a first-order DC block.

For input x and baseline m, the block outputs y = x − m and adds `leak` · y to m at each sample.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...iq.synthesis import Samples

_AVERAGING_US = 3
_MAX_MEAN_COUNT = 1 << 13
_INITIAL_DECAYS = np.append(0, np.geomspace(0.004, 0.8, 28))  # per averaging interval
_REWEIGHTING_ITERATIONS = 8
_TRIAL_CORNERS_HZ = np.geomspace(8, 32e3, 13)
_CIRCLE_POINT_COUNT = 1024
_MIN_SINGULAR_VALUE_RATIO = 0.1  # below it, the points lie on a line and not on an arc


class DcBlock(NamedTuple):
    """The parameters of a receiver's DC block."""

    leak: float
    drift: complex  # the baseline error per sample from an offset added after the block

    def compute_baseline(
        self, samples: Samples, initial_baseline: complex
    ) -> NDArray[np.complex128]:
        """Return the baseline m at each of the output `samples`, and after the last."""
        increments = np.empty(len(samples) + 1, complex)
        increments[0], increments[1:] = initial_baseline, self.leak * samples
        increments[1:] -= self.drift
        return np.cumsum(increments, out=increments)


def find_candidate_dc_blocks(
    samples: Samples, samples_per_us: float, includes_slow_decays: bool = True
) -> list[tuple[DcBlock, complex]]:
    """Return DC blocks that fit `samples`, without and with drift, and their initial baselines."""
    leaks = [_estimate_leak(samples, max(int(_AVERAGING_US * samples_per_us), 1))]
    stride = len(samples) // _CIRCLE_POINT_COUNT + 1
    outputs = samples[::stride]
    output_sums = DcBlock(1.0, 0).compute_baseline(samples, 0)[:-1:stride]

    def compute_circle_error(log_leak: float) -> float:
        points = outputs + np.exp(log_leak) * output_sums
        radii = np.abs(points - _fit_moving_centre(points))
        return float(np.minimum(np.abs(radii / (np.median(radii) + 1e-60) - 1), 0.1).mean())

    if len(outputs) < _CIRCLE_POINT_COUNT // 2:
        return []
    if includes_slow_decays:  # backscatter masks them, but the correct leak gives the best circle
        from scipy.optimize import minimize_scalar

        trial_log_leaks = np.log(2e-6 * np.pi * _TRIAL_CORNERS_HZ / samples_per_us)
        initial_log_leak = min(trial_log_leaks, key=compute_circle_error)
        bounds, options = (initial_log_leak - 0.7, initial_log_leak + 0.7), {"xatol": 0.01}
        optimum: Any = minimize_scalar(
            compute_circle_error, bounds=bounds, method="bounded", options=options
        )
        leaks.append(float(np.exp(optimum.x)))
    candidates: list[tuple[DcBlock, complex]] = []
    for leak in leaks:
        if leak * len(samples) > 0.02:
            centres = _fit_moving_centre(outputs + leak * output_sums)[:2].tolist()
            drift = (centres[1] - centres[0]) / stride
            candidates += [(DcBlock(leak, 0), 0), (DcBlock(leak, drift), -centres[0])]
    return candidates


def _estimate_leak(samples: Samples, samples_per_mean: int) -> float:
    """Estimate the leak from the decay between edges, where the input x only rotates."""
    usable_length = len(samples) // samples_per_mean * samples_per_mean
    means = samples[:usable_length].reshape(-1, samples_per_mean).mean(1, dtype=complex)
    if len(means) < 64:
        return 0.0
    variation = np.cumsum(np.abs(np.diff(means)))
    start = np.argmax(np.append(variation[_MAX_MEAN_COUNT:] - variation[:-_MAX_MEAN_COUNT], 0))
    means = means[start : start + _MAX_MEAN_COUNT]
    differences, midpoints = np.diff(means), (means[1:] + means[:-1]) / 2
    sums = np.cumsum(means)[:-1]
    # The first regressor is the decay. The others model the rotation of m and any offset in it.
    trend = np.vander(np.linspace(-1, 1, len(sums)), 2).T
    regressors = np.stack([midpoints, sums - sums.mean(), *trend])
    norms = np.linalg.norm(regressors, axis=1, keepdims=True) + 1e-60
    regressors /= norms
    # A fast decay resembles additional edges, unless the fit starts close to it.
    trial_errors = np.abs(differences + _INITIAL_DECAYS[:, None] * midpoints) ** 2
    noise_floor = 9 * np.percentile(trial_errors[0], 30) + 1e-60
    is_informative = np.abs(midpoints) ** 2 > 100 * noise_floor
    max_errors = noise_floor + (0.1 * np.abs(differences[is_informative])) ** 2
    inlier_counts = (trial_errors[:, is_informative] < max_errors).sum(1)
    errors, coefficients = trial_errors[inlier_counts.argmax()], np.zeros(len(regressors))
    for _ in range(_REWEIGHTING_ITERATIONS):
        # The tail of an edge resembles a decay, so an outlier's neighbours get its low weight.
        padded_errors = np.pad(errors, 1)
        local_errors = np.maximum(np.maximum(padded_errors[:-2], padded_errors[2:]), errors)
        error_scale = 9 * np.percentile(local_errors, 30) + 1e-60
        weights = regressors.conj() / (1 + local_errors / error_scale) ** 2
        coefficients = np.linalg.lstsq(weights @ regressors.T, weights @ differences)[0]
        errors = np.abs(differences - coefficients @ regressors) ** 2
    slope = coefficients[0] / norms[0, 0]
    if not -1 < slope.real < 0:
        return 0.0
    return float(1 - abs((2 + slope) / (2 - slope)) ** (1 / samples_per_mean))


def _fit_moving_centre(points: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Fit a circle whose centre moves linearly in time, and return its centre at each point."""
    quadratic_basis = np.vander(np.linspace(-1, 1, len(points)) * 3**0.5, 3, increasing=True)
    linear_basis, is_inlier, centres = quadratic_basis[:, :2], np.ones(len(points), bool), points
    for _ in range(6):
        centres = linear_basis @ np.linalg.lstsq(linear_basis[is_inlier], points[is_inlier])[0]
        offsets = points - centres
        regressors = (2 * offsets[:, None] * linear_basis).view(float)
        terms = np.column_stack([regressors, np.abs(offsets) ** 2])[is_inlier]
        terms -= quadratic_basis[is_inlier] @ np.linalg.lstsq(quadratic_basis[is_inlier], terms)[0]
        coefficients = np.linalg.lstsq(terms[:, :4], terms[:, 4], _MIN_SINGULAR_VALUE_RATIO)[0]
        centres += linear_basis @ coefficients.view(complex)
        radii = np.abs(points - centres)
        radius_errors = np.abs(radii - np.median(radii))
        is_inlier = radius_errors <= 4 * np.median(radius_errors)  # excludes the pulses
    return centres
