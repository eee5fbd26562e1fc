"""Read and write scan files. One JSON file holds one round's scans, usually a single scan."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...base.errors import InputError
from ...base.files import check_format_version, check_output_path, write_atomically
from .scans import MAX_FRAME_SIZE, MAX_RESOLVED_WORDS, Scan, ScanReplyName, SlotPairs, slot_pairs

FORMAT_NAME, FORMAT_VERSION = "gen2emu-scans", 1
MAX_FILE_BYTES = 600_000_000  # a scan of the maximum length, with fingerprints, takes 500 MB
_WORD_DTYPE = np.dtype(">u2")

_HexWords = Annotated[str, Field(pattern=r"^([0-9a-fA-F]{4})+$")]


class _StoredScan(BaseModel):
    model_config = ConfigDict(extra="forbid")

    frame: int
    seed: Annotated[int, Field(ge=0, le=MAX_FRAME_SIZE)]
    reply: Annotated[ScanReplyName, BeforeValidator(lambda name: str(name).strip().lower())]
    states: Annotated[str, Field(pattern=r"^[0-9]+$")]
    words: _HexWords | None = None
    resolved_words: _HexWords | None = None
    may_capture: bool = True


class _FileHeader(BaseModel):
    format: Literal["gen2emu-scans"]
    version: int


class _FileBody(BaseModel):
    scans: Annotated[list[_StoredScan], Field(min_length=1)]


def save_scans(path: str | Path, scans: Sequence[Scan], overwrite: bool = False) -> None:
    """Write one round's scans to a JSON file, atomically.

    Args:
        path: The file to write.
        scans: The scans. Their words are stored only if they are fingerprints.
        overwrite: If True, replace an existing file.

    Raises:
        InputError: If `path` exists and `overwrite` is False.
    """
    entries = [encode_scan(scan) for scan in scans]
    document = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "scans": entries}
    with write_atomically(check_output_path(Path(path), overwrite)) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=1) + "\n", "utf-8")


def load_scans(path: str | Path) -> list[Scan]:
    """Read a scan file.

    Args:
        path: A file from `save_scans` or `gen2emu run --out`, of at most 600 MB.

    Returns:
        The scans, in file order.

    Raises:
        InputError: If the file is too large, is invalid, or has another format version.
        OSError: If the file cannot be read.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Name a file, such as DIR/scans/round-1.json.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a scan file.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Give a scan file.") from None
    try:
        check_format_version(path, _FileHeader.model_validate(document).version, FORMAT_VERSION)
        stored_scans = _FileBody.model_validate(document).scans
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the top level"
        raise InputError(
            f"{path} is not a scan file. At {location}: {first_error['msg']}. "
            "`gen2emu run --out DIR` writes scan files in DIR/scans."
        ) from None
    try:
        return [_decode_scan(stored_scan) for stored_scan in stored_scans]
    except InputError as error:
        # The message names keys of the file, which the command line must not turn into options.
        raise InputError(f"{path}: {str(error).replace('`', '')}") from None


def stored_pairs(before: str | Path, now: str | Path) -> SlotPairs:
    """Count the slot pairs of two scan files, from the longest scans that share a key (f, r).

    Args:
        before: The earlier round's scan file.
        now: The later round's scan file.

    Returns:
        The slot-pair counts, for `estimate_churn`.

    Raises:
        InputError: If a file is invalid, or if the files have no key in common.
        OSError: If a file cannot be read.
    """
    earlier_scans, later_scans = load_scans(before), load_scans(now)
    matching_pairs = [
        (earlier_scan, later_scan)
        for earlier_scan in earlier_scans
        for later_scan in later_scans
        if earlier_scan.key == later_scan.key
    ]
    if not matching_pairs:
        earlier_keys, later_keys = (
            ", ".join(str(scan.key) for scan in scans) for scans in (earlier_scans, later_scans)
        )
        raise InputError(
            f"{before} has (f, r) = {earlier_keys} and {now} has {later_keys}, so their slots are "
            "unrelated. Set frame and key under [churn] to compare any two rounds."
        )
    return slot_pairs(*max(matching_pairs, key=lambda pair: min(scan.observed for scan in pair)))


def encode_scan(scan: Scan) -> dict[str, object]:
    """Convert a scan to its entry in a scan file.

    Args:
        scan: The scan.

    Returns:
        A JSON object that `decode_scan` accepts.
    """
    entry: dict[str, object] = {
        "frame": int(scan.frame),
        "seed": int(scan.seed),
        "reply": scan.reply,
        "may_capture": bool(scan.may_capture),
        "states": (scan.states.astype(np.uint8) + ord("0")).tobytes().decode(),
    }
    if scan.reply == "fingerprint" and scan.words is not None:
        entry["words"] = scan.words.astype(_WORD_DTYPE).tobytes().hex()
    if scan.resolved_words is not None:
        entry["resolved_words"] = scan.resolved_words.astype(_WORD_DTYPE).tobytes().hex()
    return entry


def decode_scan(entry: object) -> Scan:
    """Convert the result of `encode_scan` back to a scan.

    Args:
        entry: One entry of a scan file.

    Returns:
        The scan.

    Raises:
        ValueError: If `entry` is invalid.
    """
    return _decode_scan(_StoredScan.model_validate(entry))


def _decode_scan(entry: _StoredScan) -> Scan:
    states = np.frombuffer(entry.states.encode(), np.uint8) - np.uint8(ord("0"))
    words, resolved_words = (
        None if text is None else np.frombuffer(bytes.fromhex(text), _WORD_DTYPE).astype(np.uint16)
        for text in (entry.words, entry.resolved_words)
    )
    if resolved_words is not None and resolved_words.size % MAX_RESOLVED_WORDS == 0:
        resolved_words = resolved_words.reshape(-1, MAX_RESOLVED_WORDS)
    return Scan(
        entry.frame, entry.seed, states, entry.reply, words, entry.may_capture, resolved_words
    )
