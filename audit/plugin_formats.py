"""Copies what tag command plug-ins declare into the rows of their frames, for the kernel."""

import numpy as np

from ..phy.custom_commands import CODE_BITS, FIRST_CODE, LAST_CODE, NO_REPLY, find_codec_by_code
from ..phy.trace_buffer import TraceEvent
from .inputs.frames import FrameBatch, PluginMatch


def annotate_plugin_commands(batch: FrameBatch) -> None:
    """Set `plugin_match`, `crc_width` and `reply_code` in each row with a custom code."""
    rows = batch.rows
    row_indices = np.flatnonzero(
        (rows["event"] == TraceEvent.COMMAND) & (rows["length"] >= CODE_BITS) & ~rows["is_damaged"]
    )
    first_bytes = batch.bits[rows["bits_offset"][row_indices]]
    row_indices = row_indices[(first_bytes >= FIRST_CODE >> 8) & (first_bytes <= LAST_CODE >> 8)]
    bits = batch.bits.tobytes()
    offsets, lengths = (rows[name][row_indices].tolist() for name in ("bits_offset", "length"))
    has_preambles = (rows["trcal_ns"][row_indices] > 0).tolist()
    keys = [
        (bits[offset : offset + (length + 7 >> 3)], length, has_preamble)
        for offset, length, has_preamble in zip(offsets, lengths, has_preambles, strict=True)
    ]
    formats = {key: _match_plugin(*key) for key in set(keys)}
    columns = np.array([formats[key] for key in keys], np.int8).reshape(-1, 3).T
    for name, column in zip(("plugin_match", "crc_width", "reply_code"), columns, strict=True):
        rows[name][row_indices] = column


def _match_plugin(packed_bits: bytes, length: int, has_preamble: bool) -> tuple[int, int, int]:
    codec = find_codec_by_code(int.from_bytes(packed_bits[:2]))
    if codec is None:
        return PluginMatch.NONE, 0, NO_REPLY
    value, crc_width = int.from_bytes(packed_bits) >> (-length & 7), codec.command.crc_width
    fields = codec.decode_fields(value, length)
    is_intact = fields is not None and codec.has_valid_crc(value, length)
    if not (has_preamble or is_intact):  # a chip vendor's command with the same code
        return PluginMatch.NONE, 0, NO_REPLY
    if fields is None:
        return PluginMatch.WRONG_FORMAT, crc_width, NO_REPLY
    return PluginMatch.VALID, crc_width, codec.get_reply_code(fields) if is_intact else NO_REPLY
