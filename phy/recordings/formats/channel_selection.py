"""Select the signal and time columns of an array, a table or a MAT file."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ....base.errors import InputError, suggest_name
from ....base.tables.time_units import UNIT_NS, parse_time_unit
from ..recording import Recording

Columns: TypeAlias = dict[str, NDArray[Any]]

MAX_CHANNELS = 64
IQ_COLUMN_NAMES = [("i", "q"), ("real", "imag"), ("re", "im"), ("inphase", "quadrature")]
_RATE_VARIABLE_NAMES = {"fs", "rate", "samplerate", "samprate", "samplingrate", "ratehz"}
_TRAILING_WORD_PATTERN = re.compile(r"[\W_]([^\W_]+)\W*$")
_MAX_UNITLESS_STEP = 1e-5  # a larger step without a unit is not assumed to be in seconds
_MIN_SIGNAL_LENGTH = 16
_AXIS_POINT_COUNT = 1000


def select_from_array(source_name: str, array: NDArray[Any], channel: str | None) -> Recording:
    """Select the signal in a vector, or in a matrix whose shorter axis indexes the columns."""
    columns = _split_columns("", array)
    if not columns:
        raise InputError(
            f"{source_name} contains {array.dtype} values of shape {array.shape}, which is not a "
            f"signal. Use a vector of at least {_MIN_SIGNAL_LENGTH} numbers, or columns of I and Q."
        )
    return select_from_columns(source_name, columns, channel)


def select_from_variables(
    source_name: str, variables: Mapping[str, ArrayLike], channel: str | None
) -> Recording:
    """Select `channel`, or else the longest variable. A scalar named like `fs` is the rate."""
    columns: Columns = {}
    rate_hz = None
    for name, value in variables.items():
        array = np.asarray(value)
        has_rate_name = _normalize_name(name.rpartition(".")[2]) in _RATE_VARIABLE_NAMES
        if has_rate_name and array.size == 1 and array.dtype.kind in "fiu":
            rate_hz = float(array.item())
        columns |= _split_columns(name, array)
    if not columns:
        raise InputError(f"{source_name} has no numeric vector. Save the samples as one variable.")
    matches = {
        name: column for name, column in columns.items() if name.partition(":")[0] == channel
    }
    if matches:
        columns, channel = matches, None
    elif channel is None:
        max_length = max(map(len, columns.values()))
        columns = {name: column for name, column in columns.items() if len(column) == max_length}
    # Two variables are I and Q only if they are named so.
    is_one_variable = len({name.partition(":")[0] for name in columns}) == 1
    recording = select_from_columns(source_name, columns, channel, is_one_variable)
    return Recording(source_name, recording.components, rate_hz or recording.rate_hz)


def select_from_columns(
    source_name: str, columns: Columns, channel: str | None, allows_unnamed_iq: bool = True
) -> Recording:
    """Select one signal from `columns`. If `allows_unnamed_iq`, any two real ones are I and Q.

    A linearly increasing column is an axis and not a signal. A time axis gives the rate.
    """
    axis_steps = {
        name: step for name, column in columns.items() if (step := _get_axis_step(column))
    }
    rates_hz = [rate for name, step in axis_steps.items() if (rate := _infer_rate_hz(name, step))]
    signals = {name: column for name, column in columns.items() if name not in axis_steps}
    signals_by_key = {_normalize_name(name): column for name, column in signals.items()}
    iq_pairs = [
        (signals_by_key[i_name], signals_by_key[q_name])
        for i_name, q_name in IQ_COLUMN_NAMES
        if i_name in signals_by_key and q_name in signals_by_key
    ]
    if channel is not None:
        columns_by_key = {str(number): column for number, column in enumerate(columns.values(), 1)}
        columns_by_key |= signals_by_key
        keys = [_normalize_name(name) for name in channel.split(",")]
        if len(keys) > 2 or any(key not in columns_by_key for key in keys):
            suggestion = suggest_name(channel, signals)
            raise InputError(f"{source_name} has no channel {channel!r}. {suggestion}")
        components = tuple(columns_by_key[key] for key in keys)
    elif iq_pairs:
        components = iq_pairs[0]
    elif not signals:
        raise InputError(f"{source_name} contains only a time axis. Save the samples with it.")
    else:
        components = tuple(signals.values())
        is_polar = any(word in key for key in signals_by_key for word in ("phase", "angle", "arg"))
        is_real = not any(map(np.iscomplexobj, components))
        if len(components) > (2 if allows_unnamed_iq and is_real and not is_polar else 1):
            raise InputError(
                f"{source_name} contains several signals: {', '.join(signals)}. Set `channel` to "
                "one name, or to the names of I and Q separated by a comma."
            )
    if len(components) == 2 and (
        len(components[0]) != len(components[1]) or any(map(np.iscomplexobj, components))
    ):
        raise InputError(
            f"{source_name}: I and Q must be real and of equal length. Check `channel`."
        )
    return Recording(source_name, components, rates_hz[0] if rates_hz else None)


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, without punctuation or a bracketed unit."""
    return re.sub(r"[(\[].*?[)\]]|[\W_]", "", name.lower())


def _split_columns(name: str, array: NDArray[Any]) -> Columns:
    """Return the columns of `array` as `name:number`, or none if it cannot be a signal."""
    array = array.squeeze()
    if array.dtype.kind not in "fciub" or not 1 <= array.ndim <= 2:
        return {}
    if max(array.shape) < _MIN_SIGNAL_LENGTH or not array.size:
        return {}
    if array.ndim == 1:
        return {name or "1": array}
    columns = array.T if array.shape[0] > array.shape[1] else array
    if len(columns) > MAX_CHANNELS:
        return {}
    prefix = f"{name}:" if name else ""
    return {f"{prefix}{number}": column for number, column in enumerate(columns, 1)}


def _get_axis_step(column: NDArray[Any]) -> float | None:
    """Return the step of a linearly increasing `column`, allowing for rounding, or None."""
    if column.dtype.kind == "c" or len(column) < 2:
        return None
    indices = np.linspace(0, len(column) - 1, min(len(column), _AXIS_POINT_COUNT)).astype(np.int64)
    values = column[indices].astype(np.float64)
    with np.errstate(all="ignore"):
        step = (values[-1] - values[0]) / indices[-1]
        is_linear = np.abs(values - values[0] - step * indices).max() <= 0.01 * step * indices[-1]
    return float(step) if step > 0 and is_linear else None


def _infer_rate_hz(axis_name: str, step: float) -> float | None:
    """Return the sample rate for an axis with this `step`, or None if the axis is not time."""
    match = _TRAILING_WORD_PATTERN.search(axis_name)
    if unit := match and parse_time_unit(match[1]):
        step *= UNIT_NS[unit] / UNIT_NS["s"]
    elif step > _MAX_UNITLESS_STEP:
        return None
    return float(f"{1 / step:.7g}")
