"""Normalize EPC text as written by readers, scripts and spreadsheets."""

import codecs
from base64 import urlsafe_b64decode
from binascii import crc_hqx
from bisect import bisect_right
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .conversion import compute, match_pattern

SPREADSHEET_ROUNDED_PATTERN = r"^\d([.,]\d{1,6})?[eE]\+\d\d$"
EPC_WORDS_PATTERN = "^([0-9A-F]{4}){1,31}$"
FLOAT_PATTERN = r"^\d([.,]\d+)?[eE]\+\d\d$"  # an EPC of digits that was stored as a number
_HEX_PATTERN = "^[0-9A-F]+$"
_CRC16_RESIDUE = 0x1D0F  # Gen2 annex F


def normalize_epcs(cells: pa.Array) -> pa.Array:
    """Convert `cells` to upper case, and strip b'…', ="…", 0x, spaces, - and : from hex values."""
    if match_pattern(cells, _HEX_PATTERN).all():
        return cells
    if match_pattern(cells, r"^b['\"].*\\x").any():
        cells = pa.array([_decode_bytes_literal(cell) for cell in cells.to_pylist()])
    cells = compute.utf8_upper(cells)
    if match_pattern(cells, "['\"]").any():
        cells = compute.replace_substring_regex(cells, r"""^[B=]?['"](.*?)['"]?$""", r"\1")
    if match_pattern(cells, r"^\d+[.,]0$").any():
        cells = compute.replace_substring_regex(cells, r"^(\d+)[.,]0$", r"\1")
    stripped_cells = cells
    for separator in ("0X", " ", "-", ":"):
        stripped_cells = compute.replace_substring(stripped_cells, separator, "")
    return compute.if_else(match_pattern(stripped_cells, _HEX_PATTERN), stripped_cells, cells)


def decode_base64_epcs(cells: pa.Array) -> pa.Array:
    """Convert a base64 column, as Impinj readers write, to hex. Return others unchanged."""
    if not match_pattern(cells, "[G-Zg-wyz]").any():
        return cells
    digit = "[A-Za-z0-9+/_-]"
    base64_pattern = f"^({digit}{{4}}){{3,}}({digit}{{4}}|{digit}{{3}}=|{digit}{{2}}==)$"
    is_hex = match_pattern(cells, "^(0[xX])?[0-9A-Fa-f-]+$")
    base64_mask = match_pattern(cells, base64_pattern) & ~is_hex
    if base64_mask.mean() < 0.5 or not match_pattern(cells, "[a-z]").any():
        return cells
    return pa.array(
        [
            urlsafe_b64decode(cell).hex() if is_base64 else cell
            for cell, is_base64 in zip(cells.to_pylist(), base64_mask.tolist(), strict=True)
        ]
    )


def _decode_bytes_literal(cell: str) -> str:
    """Convert the repr of raw bytes to hex. Return any other `cell` unchanged."""
    if cell.startswith(("b'", 'b"')) and "\\x" in cell:
        with suppress(UnicodeError):
            return codecs.decode(cell[2:-1], "unicode_escape").encode("latin-1").hex()
    return cell


def strip_pc_and_crc(ids: pa.Array, read_counts: NDArray[np.int64]) -> pa.Array:
    """Reduce `ids` to their EPCs if most reads are whole replies: PC, EPC and a valid CRC-16.

    The other ids of such a log are damaged replies, and become empty.
    """
    first_bytes = compute.binary_slice(ids.cast(pa.binary()), 0, 2).to_pylist()
    digit_counts = {b"%02X" % byte: 4 * (byte >> 3) + 8 for byte in range(8, 256)}
    expected_lengths = np.array([digit_counts.get(byte, -1) for byte in first_bytes])
    is_reply = expected_lengths == compute.binary_length(ids).to_numpy()
    if 2 * read_counts[is_reply].sum() <= read_counts.sum():
        return ids
    is_reply &= match_pattern(ids, _HEX_PATTERN)
    is_reply[is_reply] = [
        crc_hqx(bytes.fromhex(reply), 0xFFFF) == _CRC16_RESIDUE
        for reply in ids.filter(is_reply).to_pylist()
    ]
    if 2 * read_counts[is_reply].sum() <= read_counts.sum():
        return ids
    return compute.if_else(is_reply, compute.utf8_slice_codeunits(ids, 4, -4), "")


def find_valid_ids(ids: pa.Array, read_counts: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return a mask of the normalized `ids` that identify a tag.

    The form of at least half of the reads decides: among real EPCs, any other text is corrupted,
    whereas an anonymised log may hold numbers or labels.
    """

    def is_majority(pattern: str) -> bool:
        return 2 * read_counts[match_pattern(ids, pattern)].sum() >= read_counts.sum()

    if is_majority("^([0-9A-F]{4}){4,}$"):
        is_valid = match_pattern(ids, EPC_WORDS_PATTERN + r"|^\d{1,124}$")
        return is_valid | _find_unpadded_epcs(ids, read_counts, is_valid)
    if is_majority(_HEX_PATTERN):
        return match_pattern(ids, "^[0-9A-F]{1,124}$")
    return ~match_pattern(ids, f"^$|^#|^(N/?A|NAN|NULL|NONE)$|{FLOAT_PATTERN}")


def _find_unpadded_epcs(
    ids: pa.Array, read_counts: NDArray[np.int64], is_whole: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return a mask of the other hex `ids` that lost zeros, as `%x` prints each byte.

    Damage does not repeat. An id that occurs once is damaged if it is too long for an EPC of this
    log, or is the start of another id.
    """
    if is_whole.all():
        return is_whole
    is_unpadded = ~is_whole & match_pattern(ids, "^[0-9A-F]{8,124}$")
    lengths = compute.binary_length(ids).to_numpy()
    max_length = max(24, lengths[is_whole].max(initial=0))
    single_indices = np.flatnonzero(is_unpadded & (read_counts == 1))
    sorted_ids = [*sorted(ids.to_pylist()), ""] if single_indices.size else []
    for index, tag_id in zip(single_indices, ids.take(single_indices).to_pylist(), strict=True):
        next_id = sorted_ids[bisect_right(sorted_ids, tag_id, hi=len(ids))]
        is_unpadded[index] = len(tag_id) <= max_length and not next_id.startswith(tag_id)
    return is_unpadded
