"""Read the array containers: NumPy and MAT files."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....base.errors import InputError
from ....base.optional_dependencies import require_extra
from ..recording import Recording
from .channel_selection import select_from_array, select_from_variables

MAX_LOADED_BYTES = 2_000_000_000  # after decompression, for formats that cannot be memory-mapped


def read_npy(path: Path, channel: str | None) -> Recording:
    array = np.lib.format.open_memmap(path, mode="r")
    return select_from_array(str(path), np.asarray(array), channel)


def read_mat(path: Path, channel: str | None) -> Recording:
    from scipy.io import loadmat, matlab, whosmat

    check_loaded_size(path, path.stat().st_size)
    if matlab.matfile_version(str(path), appendmat=False)[0] < 2:
        shapes = [shape for _, shape, _ in whosmat(str(path), appendmat=False)]
        check_loaded_size(path, 8 * sum(map(math.prod, shapes)))
        contents = loadmat(str(path), appendmat=False, simplify_cells=True)
        return select_from_variables(str(path), dict(_iter_variables(contents)), channel)
    require_extra("h5py", "hdf5")
    import h5py

    with h5py.File(path, "r") as file:
        datasets = dict(_iter_variables(file))
        check_loaded_size(path, sum(dataset.nbytes for dataset in datasets.values()))
        arrays = {name: _load_dataset(dataset) for name, dataset in datasets.items()}
        return select_from_variables(str(path), arrays, channel)


def check_loaded_size(path: Path, size_bytes: int) -> None:
    """Raise InputError if `size_bytes` of `path` are too many to load into memory."""
    if size_bytes > MAX_LOADED_BYTES:
        raise InputError(
            f"{path} contains over {MAX_LOADED_BYTES / 1e9:g} GB, in a format that is loaded into "
            "memory. Save it as .cf32, .npy or SigMF, which have no size limit."
        )


def _load_dataset(dataset: Any) -> NDArray[Any]:
    """Load a MAT 7.3 variable. That format stores complex numbers as (real, imag) records."""
    array = np.asarray(dataset)
    return array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array


def _iter_variables(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each MAT variable, with struct fields as `name.field`."""
    for name, value in group.items():
        if name.startswith(("__", "#")):
            continue
        if hasattr(value, "items"):
            yield from _iter_variables(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            yield prefix + name, value
