"""Validate and convert tag memory contents given as hex strings or rows of bytes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError

MAX_TAGS = 20_000_000

# Memory contents of several tags: one hex string or one row of bytes for each.
MemoryContents: TypeAlias = Sequence[str] | NDArray[np.uint8]


def parse_memory_rows(
    contents: MemoryContents, field_name: str, max_words: int
) -> tuple[NDArray[np.uint8], Any]:
    """Return `contents` as zero-padded rows of bytes, and the word count of each row.

    The word count is a single int if `contents` is an array. Errors name `field_name`.
    """
    if isinstance(contents, np.ndarray) and contents.dtype == np.uint8:
        contents = np.atleast_2d(contents)
        byte_count = contents.shape[1]
        if byte_count % 2 or byte_count > 2 * max_words:
            raise InputError(
                f"each {field_name} has {byte_count} bytes, but must be up to {max_words} whole "
                "words of two bytes."
            )
        return contents, byte_count // 2
    rows = []
    for hex_text in contents:
        try:
            row = bytes.fromhex(hex_text)
        except (ValueError, TypeError):
            row = None
        if row is None or len(row) % 2 or len(row) > 2 * max_words:
            raise InputError(
                f"the {field_name} {hex_text!r:.140} must be hex text, in up to {max_words} whole "
                "words of four digits."
            )
        rows.append(row)
    row_size = max(map(len, rows), default=0)
    padded_bytes = np.frombuffer(b"".join(row.ljust(row_size, b"\0") for row in rows), np.uint8)
    word_counts = np.array([len(row) // 2 for row in rows], np.uint8)
    return padded_bytes.reshape(len(rows), row_size), word_counts


def parse_password(hex_text: str) -> NDArray[np.uint8]:
    """Return a password of eight hex digits as one row of four bytes."""
    row = parse_memory_rows([hex_text], "password", 2)[0]
    if row.size != 4:
        raise InputError(f"the password {hex_text!r} must be eight hex digits.")
    return row
