"""Read WAV files, including those whose size fields are wrong.

A recorder that is killed, writes to a pipe or passes 4 GB leaves sizes that do not match the file.
"""

import io
import struct
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....base.errors import InputError
from ..recording import Recording
from .arrays import check_loaded_size
from .channel_selection import select_from_columns

_RIFF_HEADER_BYTES, _CHUNK_HEADER_BYTES, _MAX_CHUNK_COUNT = 12, 8, 1000
_BLOCK_SIZE_OFFSET = 12  # in the "fmt " chunk


def read_wav(path: Path, channel: str | None) -> Recording:
    from scipy.io import wavfile

    with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
        rate_hz, samples = _read_samples(path)
    channels = np.atleast_2d(np.asarray(samples).T)
    columns = {str(number): column for number, column in enumerate(channels, 1)}
    return replace(select_from_columns(str(path), columns, channel), rate_hz=float(rate_hz))


def _read_samples(path: Path) -> tuple[int, NDArray[Any]]:
    """Return the rate and the samples, with one column per channel."""
    from scipy.io import wavfile

    contents = np.memmap(path, np.uint8, "r")
    if bytes(contents[:4]) != b"RIFF" or bytes(contents[8:12]) != b"WAVE":
        try:
            return wavfile.read(path, mmap=True)  # RF64 or big-endian
        except ValueError:  # 24-bit samples, or a file shorter than its header states
            check_loaded_size(path, len(contents))
            return wavfile.read(path)
    chunks, is_complete = _find_chunks(contents)
    if b"data" not in chunks or b"fmt " not in chunks:
        raise InputError(f'{path} lacks the "fmt " or "data" chunk of a WAV file. Save it again.')
    format_chunk, sample_bytes = contents[chunks[b"fmt "]], contents[chunks[b"data"]]
    if not is_complete:
        sample_bytes = contents[chunks[b"data"].start :]
    [block_size] = struct.unpack_from("<H", bytes(format_chunk), _BLOCK_SIZE_OFFSET)
    sample_bytes = sample_bytes[: len(sample_bytes) // block_size * block_size]
    if not len(sample_bytes):
        raise InputError(f"{path} contains no samples. Record or copy it again.")
    rate_hz, first_block = wavfile.read(_build_wav(format_chunk, sample_bytes[:block_size]))
    if first_block.nbytes == block_size:
        return rate_hz, sample_bytes.view(first_block.dtype).reshape(-1, first_block.size)
    check_loaded_size(path, len(sample_bytes))  # 24-bit samples cannot be memory-mapped
    return wavfile.read(_build_wav(format_chunk, sample_bytes))


def _find_chunks(contents: NDArray[np.uint8]) -> tuple[dict[bytes, slice], bool]:
    """Return the byte range of each chunk, and whether the chunks account for the whole file."""
    chunks, offset = {}, _RIFF_HEADER_BYTES
    for _ in range(_MAX_CHUNK_COUNT):
        if offset + _CHUNK_HEADER_BYTES > len(contents):
            return chunks, offset <= len(contents) + 1
        name, size = struct.unpack_from("<4sI", contents.data, offset)
        if not name.replace(b" ", b"").replace(b"_", b"").isalnum():
            break
        offset += _CHUNK_HEADER_BYTES
        chunks.setdefault(name, slice(offset, offset + size))
        offset += size + size % 2
    return chunks, False


def _build_wav(format_chunk: NDArray[np.uint8], sample_bytes: NDArray[np.uint8]) -> io.BytesIO:
    """Return a WAV file with correct size fields."""
    parts = [b"WAVE"]
    for name, body in ((b"fmt ", format_chunk), (b"data", sample_bytes)):
        parts += [name, struct.pack("<I", len(body)), bytes(body), b"\0" * (len(body) % 2)]
    return io.BytesIO(b"".join([b"RIFF", struct.pack("<I", sum(map(len, parts))), *parts]))
