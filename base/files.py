"""Overwrite checks, atomic writes and format-version checks for users' files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from .errors import InputError

# The files that a directory stands for as an input: those of a stored run.
_RUN_FILE_PATTERNS = (
    "results.jsonl",
    "trace.arrows",
    "tags.parquet",
    "iq.sigmf-*",
    "scans/**/*.json",
)
_SIGMF_SUFFIXES = (".sigmf-meta", ".sigmf-data")

_Item = TypeVar("_Item")
_input_paths: ContextVar[set[Path] | None] = ContextVar("input_paths", default=None)


@contextmanager
def track_inputs(*paths: str | Path) -> Iterator[set[Path]]:
    """Reject, within the block, any output that is one of `paths` or is passed to `register_input`.

    Yield the set of inputs. A nested block shares its inputs with the enclosing one.
    """
    outer_paths = _input_paths.get()
    input_paths = {*(outer_paths or ()), *(Path(path).absolute() for path in paths)}
    token = _input_paths.set(input_paths)
    try:
        yield input_paths
    finally:
        _input_paths.reset(token)
        if outer_paths is not None:
            outer_paths |= input_paths


def register_input(path: str | Path) -> None:
    """Add `path`, a file or a run's directory, to the enclosing `track_inputs` block, if any."""
    if (input_paths := _input_paths.get()) is not None:
        input_paths.add(Path(path).absolute())


def check_not_input(output_path: Path, *input_paths: Path) -> None:
    """Raise InputError if `output_path` is a tracked input or one of `input_paths`, by any name."""
    target_path = Path(os.path.realpath(output_path))  # also resolves "missing/.."
    if not target_path.is_file():
        return
    for input_path in (*input_paths, *(_input_paths.get() or ())):
        for file_path in _list_input_files(input_path):
            if file_path.is_file() and file_path.samefile(target_path):
                raise InputError(
                    f"{output_path} is the input {file_path.name}. Choose another output name."
                )


def _list_input_files(path: Path) -> list[Path]:
    """Return a run directory's files, or else `path` and the SigMF pair that it may name."""
    if path.is_dir():
        return [file_path for pattern in _RUN_FILE_PATTERNS for file_path in path.glob(pattern)]
    stem = path.stem if path.suffix.lower() in _SIGMF_SUFFIXES else path.name
    return [path, *(path.with_name(stem + suffix) for suffix in _SIGMF_SUFFIXES)]


def check_output_path(path: Path, overwrite: bool = False) -> Path:
    """Check that a file or directory may be written at `path`, create its parent, and return it."""
    check_not_input(path)
    target_path = Path(os.path.realpath(path))
    has_contents = any(target_path.iterdir()) if target_path.is_dir() else target_path.exists()
    if has_contents and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass `overwrite=True`.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_output_of_iterable(
    items: Iterable[_Item], path: Path, overwrite: bool
) -> Iterator[_Item]:
    """Call `check_output_path` once `items`, which may be lazy, has opened its inputs.

    Return an iterator over all of `items`.
    """
    iterator = iter(items)
    with track_inputs():
        first_items = list(islice(iterator, 1))
        check_output_path(path, overwrite)
    return chain(first_items, iterator)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    check_not_input(path)
    temporary_path = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_format_version(path: Path, stored_version: object, supported_version: int) -> None:
    """Raise InputError if the file at `path` has a version other than `supported_version`."""
    if stored_version not in (supported_version, str(supported_version)):
        raise InputError(
            f"{path} has format version {stored_version}, but this gen2emu reads version "
            f"{supported_version}. Upgrade gen2emu, or make the file again."
        )
