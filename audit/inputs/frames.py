"""The audit's input format: batches of frames from a trace, a CSV file or a recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...base.errors import InputError
from ...base.plugins import get_registry_version
from ...phy.bits import PackedBits, get_byte_count, unpack_bits
from ...phy.commands import ParsedFrame, parse_command
from ...phy.frame_records import MAX_READERS
from ...phy.replies import parse_reply
from ...phy.trace_buffer import TraceEvent

SYMBOL_NAMES = ("delimiter", "tari", "rtcal", "trcal")
MAX_TIME_NS = 4 * 10**18  # limits the magnitude, so that any difference fits in an int64
COLLIDED_BIT = "x"  # in a bit string: a position at which tags sent different bits

# A measurement is NaN if the input does not provide it. Rules that need it are then not checked.
_MEASUREMENT_FIELDS = (
    *(f"{name}_ns" for name in SYMBOL_NAMES),  # TRcal is 0 after a frame-sync
    "pulse_ns",  # a command's pulse width, PW
    "depth",  # a command's modulation depth, (A − B) / A
    "rise_ns",  # between 10% and 90%, as is the fall time
    "fall_ns",
    "blf_khz",  # a reply's measured BLF; if NaN, it is computed from the duration
    "blf_deviation",  # the maximum fractional deviation from the mean BLF during a reply
    "expected_duration_ns",  # of a truncated reply, had it been complete
    "snr_db",  # a reply's Eb/N0, counting other tags as noise
    "frequency_khz",
)
FRAME = np.dtype(
    [
        ("frame_number", "i8"),  # identifies the frame in the report
        ("start_ns", "i8"),
        ("end_ns", "i8"),
        ("bits_offset", "i8"),  # in bytes, into FrameBatch.bits
        ("collision_offset", "i8"),  # into FrameBatch.collision_mask; -1 if no bit collided
        ("length", "i8"),  # in bits
        *((name, "f8") for name in _MEASUREMENT_FIELDS),
        *((f"{name}_error_ns", "f8") for name in SYMBOL_NAMES),
        ("depth_error", "f8"),
        ("blf_deviation_error", "f8"),
        ("event", "i1"),
        ("reader", "i1"),
        ("is_nominal", "?"),
        ("is_damaged", "?"),  # truncated or undecoded: its bits and times are not checked
        ("is_noisy", "?"),  # a reply that an emulated reader received through a noisy channel
        ("is_solved", "?"),  # its Tari and RTcal are the round's, not measured on this command
        (
            "follows_sample_loss",
            "?",
        ),  # samples were lost between the previous row's end and its end
        ("is_filtered", "?"),  # a receiver's filter changed the shape of its pulses
        # What a tag command plug-in declares; see plugin_formats.py.
        ("plugin_match", "i1"),
        ("crc_width", "i1"),
        ("reply_code", "i1"),
        # Output fields, which the kernel fills in.
        ("m", "i1"),  # a reply's cycles per symbol; 0 if unknown
        ("trext", "i1"),
        ("may_be_truncated", "?"),  # a reply in a round for which truncation was requested
        ("command_code", "i8"),  # the first 16 bits of this or the preceding command; -1 if unknown
        ("violation_mask", "i8"),  # one bit per Rule
    ],
    align=True,
)


class PluginMatch(IntEnum):
    """How a command compares with the plug-in that has its code."""

    NONE = 0
    VALID = 1
    WRONG_FORMAT = 2


@lru_cache(maxsize=1024)  # few commands are distinct
def _parse_command_cached(bits: str, registry_version: int) -> ParsedFrame:
    return parse_command(bits)


@dataclass(frozen=True)
class FrameBatch:
    """Consecutive frames, ordered so that each reply follows its reader's command."""

    rows: NDArray[Any]  # FRAME records
    bits: PackedBits
    collision_mask: PackedBits
    resolution_ns: float = 0.0  # exclusive bound on the error of any measured interval
    has_all_replies: bool = True  # a missing reply means that no tag replied
    notes: tuple[str, ...] = ()  # copied to the report

    def get_bit_string(self, row_index: int) -> str:
        """Return the bits of the frame at `row_index`, with `COLLIDED_BIT` for collided ones."""
        frame = self.rows[row_index]
        length = int(frame["length"])
        byte_count = get_byte_count(length)
        bits = unpack_bits(self.bits[frame["bits_offset"] :][:byte_count], length)
        if frame["collision_offset"] < 0:
            return bits
        mask = unpack_bits(self.collision_mask[frame["collision_offset"] :][:byte_count], length)
        return "".join(
            COLLIDED_BIT if mask_bit == "1" else bit
            for bit, mask_bit in zip(bits, mask, strict=True)
        )

    def parse_frame(self, row_index: int) -> ParsedFrame:
        """Parse the frame at `row_index`. A reply can be parsed only after it has been checked."""
        frame, bits = self.rows[row_index], self.get_bit_string(row_index)
        event = TraceEvent(frame["event"])
        if event not in (TraceEvent.COMMAND, TraceEvent.REPLY):
            return ParsedFrame(event.name.capitalize().replace("_", " "), {})
        if frame["is_damaged"]:
            return ParsedFrame(event.name.capitalize(), {}, fault="truncated or not decoded")
        if event == TraceEvent.COMMAND:
            return _parse_command_cached(bits, get_registry_version())
        if COLLIDED_BIT in bits:
            return ParsedFrame("Collision", {})
        if frame["command_code"] < 0:
            return ParsedFrame("Reply", {})
        code_bits = f"{frame['command_code']:016b}"
        command_name = _parse_command_cached(code_bits, get_registry_version()).name
        return parse_reply(bits, command_name, bool(frame["may_be_truncated"]))


def create_blank_rows(row_count: int) -> NDArray[Any]:
    """Return `row_count` FRAME records in which every measurement is NaN."""
    rows = np.zeros(row_count, FRAME)
    for name in _MEASUREMENT_FIELDS:
        rows[name] = np.nan
    return rows


def create_frame_batch(
    start_ns: NDArray[Any] | Sequence[float],
    end_ns: NDArray[Any] | Sequence[float],
    events: ArrayLike,
    bit_strings: Sequence[str],
    *,
    resolution_ns: float = 0.0,
    has_all_replies: bool = True,
    **extra_columns: ArrayLike,
) -> FrameBatch:
    """Build a batch from columns in any time order. `extra_columns` are other fields of FRAME."""
    start_ns, end_ns = np.round(start_ns), np.round(end_ns)
    # A reply that starts before a command ends belongs to the previous command.
    sort_keys_ns = np.where(np.equal(events, TraceEvent.COMMAND), end_ns, start_ns)
    sort_order = np.argsort(sort_keys_ns, kind="stable")
    frame_count = len(bit_strings)
    lengths = np.fromiter(map(len, bit_strings), np.int64, frame_count)
    byte_counts = get_byte_count(lengths)  # pyright: ignore
    offsets = np.cumsum(byte_counts) - byte_counts
    columns = {
        "frame_number": np.arange(frame_count),
        "start_ns": start_ns,
        "end_ns": end_ns,
        "event": events,
        "length": lengths,
        "bits_offset": offsets,
        "collision_offset": np.where([COLLIDED_BIT in bits for bits in bit_strings], offsets, -1),
        **{f"{name}_error_ns": resolution_ns for name in SYMBOL_NAMES},
    }
    rows = create_blank_rows(frame_count)
    for name, values in (columns | extra_columns).items():
        rows[name] = np.broadcast_to(values, frame_count)[sort_order]
    if ((rows["reader"] < 0) | (rows["reader"] >= MAX_READERS)).any():
        raise InputError(f"a reader index must be from 0 to {MAX_READERS - 1}.")

    padded_text = bytearray()
    for bits in bit_strings:
        padded_text += bits.encode() + b"0" * (-len(bits) % 8)
    characters = np.frombuffer(padded_text, np.uint8)
    packed_bits = np.packbits(characters == ord("1"))
    collision_mask = np.packbits(characters == ord(COLLIDED_BIT))
    return FrameBatch(rows, packed_bits, collision_mask, resolution_ns, has_all_replies)
