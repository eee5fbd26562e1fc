"""Estimate the DC offset: the sample value while the carrier is off."""

import numpy as np

from ...iq.synthesis import Samples
from .records import Rows

_CIRCLE_POINT_COUNT = 1024
_CIRCLE_TOLERANCE = 0.15  # as a fraction of the radius
_MIN_SINGULAR_VALUE_RATIO = 0.2  # below it, the points lie on a line and not on an arc
_MIN_COMMAND_COUNT, _MAX_COMMAND_COUNT = 4, 64
_MAX_LOW_LEVEL_RATIO = 0.4  # relative to the carrier level
_MIN_OFFSET_CHANGE = 0.02  # relative to the carrier level


def estimate_offset_from_extreme(
    samples: Samples, samples_per_us: float, noise_rms: float, is_iq: bool
) -> complex | None:
    """Return the value furthest from the median, or None if noise can account for it.

    That value is the DC offset after a DC block or an inverting detector.
    """
    points = samples[:: max(int(samples_per_us * 4), 1)]
    distances = np.abs(points - complex(np.median(points.real), np.median(points.imag)))
    if not distances.max() > 12 * noise_rms:
        return None
    return complex(
        points[distances > 0.8 * distances.max()].mean() if is_iq else points[distances.argmax()]
    )


def estimate_offset_from_circle(samples: Samples, current_offset: complex) -> complex | None:
    """Return the centre of the circle traced by a carrier that rotates, or that PR-ASK reverses.

    Return None if the samples fit no circle, or its centre is close to `current_offset`.
    """
    points = inliers = samples[:: len(samples) // _CIRCLE_POINT_COUNT + 1].astype(complex)
    centre, radius, distances = current_offset, 0.0, np.zeros(0)
    for _ in range(3):
        centred_points = inliers - inliers.mean()
        coordinates = np.column_stack([centred_points.real, centred_points.imag])
        power = np.abs(centred_points) ** 2
        shift = np.linalg.lstsq(2 * coordinates, power - power.mean(), _MIN_SINGULAR_VALUE_RATIO)[0]
        centre = complex(inliers.mean() + complex(*shift))
        distances = np.abs(points - centre)
        radius = float(np.median(distances))
        inliers = points[distances >= 0.7 * radius]  # excludes the pulses
    tolerance = _CIRCLE_TOLERANCE * radius
    is_circle = np.median(np.abs(distances - radius)) < tolerance
    return centre if is_circle and abs(centre - current_offset) > tolerance else None


def measure_offset_from_delimiters(
    samples: Samples, commands: Rows, current_offset: complex
) -> complex | None:
    """Return the DC offset, `current_offset` if that is within its error, or None if unmeasurable.

    A delimiter's low level is the offset plus a fixed fraction of the carrier, so commands at
    different carrier phases separate the two terms.
    """
    complete_indices = np.flatnonzero((commands["kind"] > 0) & (commands["delimiter"] > 0))
    indices = complete_indices[:: len(complete_indices) // _MAX_COMMAND_COUNT + 1]
    if len(indices) < _MIN_COMMAND_COUNT:
        return None
    start, delimiter, tari, rtcal, carrier_levels = (
        commands[name][indices] for name in ("start", "delimiter", "tari", "rtcal", "carrier_level")
    )
    low_values = samples[(start + delimiter / 2).astype(int)].astype(complex)
    high_values = samples[(start + delimiter + tari + 0.4 * rtcal).astype(int)].astype(complex)
    carrier_level, high_std = carrier_levels.mean(), high_values.std()
    if high_std < carrier_level / 4:
        return None
    command_count, high_mean = len(indices), high_values.mean()
    low_ratio = np.vdot(high_values - high_mean, low_values) / command_count / high_std**2
    if abs(low_ratio) > _MAX_LOW_LEVEL_RATIO:
        return None
    offset = complex((low_values.mean() - low_ratio * high_mean) / (1 - low_ratio))
    residual_std = (low_values - low_ratio * high_values).std()
    standard_error = residual_std * carrier_level / high_std / np.sqrt(command_count - 2)
    min_change = max(_MIN_OFFSET_CHANGE * carrier_level, 4 * standard_error)
    return offset if abs(offset - current_offset) > min_change else current_offset
