"""Record types for the detectors' results and for their state between chunks."""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ....base.kernel import Record, inline
from ...frame_records import FRAME_BYTES
from ..recording import Recording

Rows: TypeAlias = NDArray[Any]  # of dtype ROW
# One record in an array of length 1, which is how a kernel's entry point receives it.
RecordArray: TypeAlias = NDArray[Any]


class RowType(IntEnum):
    """The type of a detection. The detectors compare by order: frames first, transitions last."""

    COMMAND = 0
    REPLY = 1
    BURST = 2  # modulation that has not been decoded yet
    CARRIER_OFF = 3
    CARRIER_ON = 4


class FailureCause(IntEnum):
    """The reason that a frame failed. The names, in kebab case, are the keys of `CAUSES`."""

    NONE = 0
    CUT_AT_START = 1
    CUT_AT_END = 2
    CARRIER_LOST = 3
    OVERLAP = 4
    COLLISION = 5
    WEAK = 6
    BAD_CRC = 7
    BAD_LENGTH = 8
    BAD_SYMBOLS = 9
    NO_PREAMBLE = 10
    UNKNOWN_CODE = 11
    UNDERSAMPLED = 12
    BROKEN_OFF = 13
    INTERFERENCE = 14
    LOST_SAMPLES = 15


# NaN where a row has no such measurement. Times are in samples, relative to the chunk while it is
# being decoded and to the recording afterwards.
_MEASUREMENT_FIELDS = (
    *("delimiter", "tari", "rtcal", "trcal", "pulse", "rise", "fall", "depth"),
    "carrier_level",  # a command's high level
    *("ripple", "overshoot"),  # as fractions of the command's amplitude range
    "pulse_width_range",  # maximum minus minimum
    "edge_error",  # error bound of the interval between two edges
    *("half_period", "blf_deviation", "snr_db", "level_db", "phase_deg"),
    "expected_end",  # of a truncated reply, had it been complete
)
ROW = np.dtype(
    [
        ("start", "f8"),
        ("end", "f8"),
        *((name, "f8") for name in _MEASUREMENT_FIELDS),
        ("length", "i4"),  # in bits
        ("row_type", "i1"),
        ("cause", "i1"),
        ("kind", "i1"),  # the CommandKind of a valid command
        ("m", "i1"),
        ("trext", "i1"),
        ("crc_ok", "?"),
        ("needs_blind_search", "?"),  # a burst, or a failed reply
        ("is_disturbed", "?"),  # a command whose edges interference may have moved
        # Samples were lost between the previous row's end and this row's end.
        ("follows_sample_loss", "?"),
        ("is_filtered", "?"),  # a DC block or the channel filter shaped the waveform
        ("bits", "u1", FRAME_BYTES),
    ],
    align=True,
)

DECODER_STATE = np.dtype(
    [
        ("samples_per_us", "f8"),
        ("quantization_step", "f8"),  # 0 for floating-point samples
        ("filter_blur", "f8"),  # samples by which the channel filter may lengthen or move an edge
        ("dc_offset", "c16"),  # the sample value while the carrier is off
        ("noise_rms", "f8"),  # per sample of an unmodulated envelope
        ("carrier_level", "f8"),  # at the last command; 0 before the first
        ("noise_energies", "f8", 5),  # of unmodulated carrier, per scale of the burst detector
        ("half_period", "f8"),  # the replies' nominal Tpri/2 in samples; 0 while unknown
        ("blf_tolerance", "f8"),
        ("m", "i8"),
        ("trext", "i8"),
        ("slot_reply_length", "i8"),
        ("epc_reply_length", "i8"),  # of the last EPC reply
        ("is_iq", "?"),
        ("uses_envelope", "?"),  # replies decode better from the envelope than from IQ
        ("is_link_confirmed", "?"),  # a reply has been decoded with these link settings
        ("is_carrier_off", "?"),
    ],
    align=True,
)


def create_decoder_state(recording: Recording, filter_blur_us: float = 0.0) -> RecordArray:
    """Return the initial `DECODER_STATE` for `recording`."""
    state = np.zeros(1, DECODER_STATE)
    state["samples_per_us"], state["is_iq"] = recording.samples_per_us, recording.is_iq
    state["quantization_step"] = recording.quantization_step
    state["filter_blur"] = filter_blur_us * recording.samples_per_us
    state["slot_reply_length"], state["epc_reply_length"] = 16, 128
    return state


@inline
def initialize_row(row: Record, row_type: int, start: float, end: float) -> None:
    row.start, row.end, row.row_type = start, end, row_type
    row.delimiter = row.tari = row.rtcal = row.trcal = row.pulse = row.rise = row.fall = np.nan
    row.depth = row.carrier_level = row.ripple = row.overshoot = np.nan
    row.pulse_width_range = row.edge_error = row.half_period = row.blf_deviation = np.nan
    row.snr_db = row.level_db = row.phase_deg = row.expected_end = np.nan
    row.length = row.cause = row.kind = row.m = row.trext = 0
    row.crc_ok, row.is_disturbed, row.needs_blind_search = False, False, row_type == RowType.BURST
    row.follows_sample_loss = row.is_filtered = False


def create_row(row_type: RowType, start: float, end: float, cause: FailureCause) -> Rows:
    """Return an array of one row with no measurements."""
    rows = np.zeros(1, ROW)
    initialize_row(rows.view(np.recarray)[0], row_type, start, end)
    rows["cause"] = cause
    return rows


def concatenate_rows(row_arrays: list[Rows]) -> Rows:
    """Copy `row_arrays` into one array, as bytes, which is much faster than field by field."""
    return np.concatenate([rows.view(np.uint8) for rows in row_arrays]).view(ROW)
