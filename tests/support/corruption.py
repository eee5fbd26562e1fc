"""Hypothesis strategies that corrupt a file's bytes."""

from hypothesis import strategies as st

_TOKENS = b'- , ; " . x 0 1 nan inf 1e308 -1e308 1e-320 9e18 -0 on off tag reader [ { }'.split()
_REPLACEMENT = st.binary(max_size=8) | st.sampled_from([*_TOKENS, b"\n", b"\xff" * 4, b"\0" * 8])
# A position (a header offset or a fraction of the file), a length to remove, and its replacement.
_EDIT = st.tuples(
    st.integers(0, 400) | st.floats(0, 1),
    st.none() | st.integers(0, 40) | st.just(10**9),
    _REPLACEMENT,
)
CORRUPTION_EDITS = st.lists(_EDIT, min_size=1, max_size=4)


def corrupt_bytes(contents, edits):
    contents = bytearray(contents)
    for position, removed_length, replacement in edits:
        offset = position if isinstance(position, int) else int(position * len(contents))
        contents[
            offset : offset + (len(replacement) if removed_length is None else removed_length)
        ] = replacement
    return bytes(contents)
