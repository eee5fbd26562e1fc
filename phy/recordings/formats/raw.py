"""Memory-map files of headerless binary samples."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....base.errors import InputError
from ..recording import Recording

# The SigMF sample type for each suffix that radio software uses.
SAMPLE_TYPES_BY_SUFFIX = {
    suffix: sample_type
    for sample_type, suffixes in {
        "cf32": "cf32 fc32 cfile",
        "cf64": "cf64 fc64",
        "ci16": "ci16 cs16 sc16",
        "ci8": "ci8 cs8 sc8",
        "cu8": "cu8",
        "rf32": "f32",
        "rf64": "f64",
        "ri16": "i16",
        "ru8": "u8",
    }.items()
    for suffix in suffixes.split()
}
_SAMPLE_TYPE_PATTERN = re.compile(r"([cr])(f64|f32|i32|i16|u32|u16|i8|u8)(?:_(le|be))?")


def read_raw(path: Path, sample_type: str, channel: str | None) -> Recording:
    """Open a raw file. `channel` is "k/n" for the k-th of n interleaved channels."""
    match = re.fullmatch(r"([0-9]+)(?:/([1-9][0-9]?))?", channel or "1")
    if not match or not 1 <= int(match[1]) <= int(match[2] or 1):
        raise InputError(
            f'{path} does not state its channel count, so `channel="{channel}"` is invalid. '
            'For the second of two interleaved channels, use `channel="2/2"`.'
        )
    channels = map_samples(path, sample_type, channel_count=int(match[2] or 1))
    return Recording(str(path), channels[int(match[1]) - 1])


def map_samples(
    path: Path,
    sample_type: str,
    offset_bytes: int = 0,
    size_bytes: int | None = None,
    channel_count: int = 1,
    contents: bytes | None = None,
) -> list[tuple[NDArray[Any], ...]]:
    """Return each channel's `Recording.components`, ignoring an incomplete last sample.

    `sample_type` is a SigMF type, such as ci16_le. `contents` replaces the bytes of `path`.
    """
    match = _SAMPLE_TYPE_PATTERN.fullmatch(sample_type)
    if not match:
        raise InputError(f"{path}: {sample_type!r} is not a sample type. Use one such as cf32_le.")
    domain, scalar_type, byte_order = match.groups()
    dtype_kind, item_bytes = scalar_type[0], int(scalar_type[1:]) // 8
    component_count = 2 if domain == "c" else 1
    if domain == "c" and dtype_kind == "f":
        dtype_kind, item_bytes, component_count = "c", 2 * item_bytes, 1
    dtype = np.dtype(f"{'>' if byte_order == 'be' else '<'}{dtype_kind}{item_bytes}")
    size_bytes = path.stat().st_size - offset_bytes if size_bytes is None else size_bytes
    sample_count = size_bytes // (item_bytes * channel_count * component_count)
    if sample_count <= 0:
        raise InputError(f"{path} contains no samples. Record or copy it again.")
    shape = sample_count, channel_count, component_count
    if contents is None:
        values = np.asarray(np.memmap(path, dtype, "r", offset_bytes, shape))
    else:
        values = np.ndarray(shape, dtype, contents, offset_bytes)
    return [tuple(values[:, channel_index].T) for channel_index in range(channel_count)]
