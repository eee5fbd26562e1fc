"""The journal of a sweep's finished runs: one JSON line per run, so that the sweep can resume."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, FiniteFloat, ValidationError

from ...base.errors import InputError
from ...base.files import check_format_version, check_output_path

JOURNAL_FILE_NAME = "runs.jsonl"
_FORMAT_NAME = "gen2emu-sweep"
_FORMAT_VERSION = 1


class _JournalEntry(BaseModel):
    key: str
    metrics: dict[str, FiniteFloat]


class Journal:
    """An open journal in `directory`. With `overwrite`, existing entries are discarded.

    Attributes:
        metrics_by_run_key: The metrics of each finished run.
    """

    def __init__(self, directory: Path, overwrite: bool) -> None:
        path = directory / JOURNAL_FILE_NAME
        self.metrics_by_run_key: dict[str, dict[str, float]] = {}
        if overwrite or not path.exists():
            check_output_path(directory, overwrite).mkdir(exist_ok=True)
            path.write_bytes(b"")
        contents = path.read_bytes()
        if contents:
            self._load_entries(path, contents.splitlines())
        self._file = path.open("ab")
        if not contents:
            self._write_line({"format": _FORMAT_NAME, "version": _FORMAT_VERSION})
        elif not contents.endswith(b"\n"):
            self._file.write(b"\n")

    def _load_entries(self, path: Path, lines: list[bytes]) -> None:
        header = {}
        with suppress(ValueError, TypeError, RecursionError):
            header = dict(json.loads(lines[0]))
        if header.get("format") != _FORMAT_NAME:
            raise InputError(f"{path} is not a sweep journal. Set `out` to another directory.")
        check_format_version(path, header.get("version"), _FORMAT_VERSION)
        for line in lines[1:]:
            # A line that was truncated by a kill or a power failure is skipped, so its run repeats.
            with suppress(ValidationError):
                entry = _JournalEntry.model_validate_json(line)
                self.metrics_by_run_key[entry.key] = entry.metrics

    def append_run(self, run_key: str, metrics: dict[str, float]) -> None:
        """Record a finished run, and flush it to the file."""
        self._write_line({"key": run_key, "metrics": metrics})
        self.metrics_by_run_key[run_key] = metrics

    def _write_line(self, document: Mapping[str, object]) -> None:
        self._file.write(json.dumps(document, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._file.close()
