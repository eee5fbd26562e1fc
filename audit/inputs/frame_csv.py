"""Read a CSV file of frames, as exported from a logic analyser (docs/audit.md)."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...base.errors import InputError
from ...base.tables.conversion import compute, match_pattern
from ...base.tables.reader import Table, normalize_column_name, read_table
from ...base.tables.time_units import UNIT_NS
from ...phy.command_fields import MIN_COMMAND_LENGTHS, QUERY, RESUMING_SCAN_LENGTH
from ...phy.commands import COMMANDS, OPTIONAL_COMMAND_NAMES, CommandKind
from ...phy.frame_records import MAX_READERS
from ...phy.trace_buffer import TraceEvent
from .csv_units import TIME_COLUMN_ALIASES, infer_time_unit, parse_header_unit_ns
from .frames import COLLIDED_BIT, MAX_TIME_NS, SYMBOL_NAMES, FrameBatch, create_frame_batch
from .symbol_solver import BoolArray, CommandColumns, FloatArray, IntArray, solve_symbols

MAX_FRAME_LENGTH = 40_000  # in bits; the standard's longest frame has 33,328
MAX_FRAMES = 5_000_000  # the symbol solver needs all frames in memory
_MAX_GRID_STEP_NS = 1000
_MAX_FRAME_DURATION_NS = 1e10
_MAX_SYMBOL_NS = 1e9
_PREAMBLE_SYMBOL_COUNT = 6  # approximate; used only to infer the time unit
_COLUMN_ALIASES = TIME_COLUMN_ALIASES | {
    "direction": ["dir", "event", "sender"],
    "bits": ["binary"],
    "reader": [],
}
_EVENT_BY_DIRECTION = {
    spelling: event
    for event, spellings in {
        TraceEvent.COMMAND: "reader r interrogator command cmd rt r2t readertag readertotag",
        TraceEvent.REPLY: "tag t reply response tr t2r tagreader tagtoreader",
        TraceEvent.CARRIER_ON: "carrieron on",
        TraceEvent.CARRIER_OFF: "carrieroff off",
    }.items()
    for spelling in spellings.split()
}
_SPREADSHEET_HINT = (
    "If a spreadsheet converted it to a number, format the column as text and import again."
)


def read_frame_csv(path: Path, rate_hz: float | None = None) -> FrameBatch:
    """Read all frames of the file at `path`. `rate_hz` is the analyser's sample rate, if known."""
    table = _read_frame_table(path)
    events = _parse_events(table)
    bits = _parse_bits(table, events)
    lengths = compute.binary_length(bits).to_numpy().astype(np.intp)
    is_frame = (events == TraceEvent.COMMAND) | (events == TraceEvent.REPLY)
    notes = ["Frames are numbered by their line in the file."]
    start_ns, end_ns, resolution_ns = _parse_times(table, is_frame, lengths, rate_hz, notes)
    if rate_hz is None:
        resolution_text = (
            f"its times are multiples of {resolution_ns / 1e3:g} µs; `rate_hz` overrides this"
        )
    else:
        resolution_ns = 1e9 / rate_hz + (1e9 % rate_hz > 0)  # times are rounded to nanoseconds
        resolution_text = f"one sample is {1e6 / rate_hz:.4g} µs"
    readers = _parse_readers(table)

    is_command = (events == TraceEvent.COMMAND) & (lengths > 0)
    measured_ns = np.column_stack(
        [_parse_symbol_column(table, name, is_command, rate_hz) for name in SYMBOL_NAMES]
    )
    symbols_ns, errors_ns = np.full((2, *measured_ns.shape), np.nan)
    is_solved = np.zeros(len(table), bool)
    for reader in np.unique(readers[is_command]):
        indices = np.flatnonzero(is_command & (readers == reader))
        indices = indices[np.argsort(start_ns[indices], kind="stable")]
        durations_ns = (end_ns - start_ns)[indices].astype(float)
        commands = _build_command_columns(bits.take(indices), durations_ns, lengths[indices])
        solution = solve_symbols(commands, measured_ns[indices], resolution_ns)
        symbols_ns[indices], errors_ns[indices], is_solved[indices] = solution

    symbol_columns = {}
    for index, name in enumerate(SYMBOL_NAMES):
        symbol_columns[f"{name}_ns"] = symbols_ns[:, index]
        symbol_columns[f"{name}_error_ns"] = np.nan_to_num(errors_ns[:, index])
    batch = create_frame_batch(
        start_ns,
        end_ns,
        events,
        bits.to_pylist(),
        resolution_ns=resolution_ns,
        has_all_replies=bool((events == TraceEvent.REPLY).any()),
        frame_number=table.line_numbers,
        reader=readers,
        is_damaged=(lengths == 0) & is_frame,
        is_solved=is_solved,
        **symbol_columns,
    )
    if resolution_ns > 1:
        notes.append(f"Checks allow for the file's resolution: {resolution_text}.")
    notes += _build_solver_notes(measured_ns[is_command], symbols_ns[is_command])
    if not batch.has_all_replies:
        notes.append(
            "The file has no tag frames, so replies are not checked and all slots appear empty."
        )
    return replace(batch, notes=tuple(notes))


def _read_frame_table(path: Path) -> Table:
    table = read_table(path, _COLUMN_ALIASES, required=["start", "direction", "bits"])
    table.raise_if_rows_skipped()
    if "end" not in table and "duration" not in table:
        raise InputError(f"{path}: no column is named end or duration. Add or rename that column.")
    if not len(table):
        raise InputError(f"{path} has a header but no frames. Export it again.")
    if len(table) > MAX_FRAMES:
        raise InputError(
            f"{path} has over {MAX_FRAMES:,} frames. Split it at any row, and audit each part."
        )
    return table


def _parse_events(table: Table) -> NDArray[np.int8]:
    directions = table.get_text("direction").dictionary_encode()
    # Normalization drops arrows, so reject one that points left: it reverses the direction.
    spellings = [
        "" if re.search("[<←⇐]", text) else normalize_column_name(text)
        for text in directions.dictionary.to_pylist()
    ]
    distinct_events = [_EVENT_BY_DIRECTION.get(spelling, -1) for spelling in spellings]
    events = np.array(distinct_events, np.int8)[directions.indices.to_numpy()]
    _reject_rows(table, "direction", events < 0, "is not a direction. Use reader, tag, on or off.")
    return events


def _parse_bits(table: Table, events: NDArray[np.int8]) -> pa.Array:
    bits = compute.ascii_lower(table.get_text("bits"))
    bit_string_pattern = f"^[01{COLLIDED_BIT}]*$"
    if not match_pattern(bits, bit_string_pattern).all():
        bits = compute.replace_substring_regex(bits, r"""^'|^0b|^="|"$|[\s_]""", "")
    _reject_rows(
        table,
        "bits",
        ~match_pattern(bits, bit_string_pattern),
        f"is not a bit string. Use 0, 1, and {COLLIDED_BIT} for a collision. {_SPREADSHEET_HINT}",
    )
    _reject_rows(
        table,
        "bits",
        (events != TraceEvent.REPLY) & match_pattern(bits, COLLIDED_BIT),
        "has a collided bit, which only a reply can have. Use 0 and 1.",
    )
    lengths = compute.binary_length(bits).to_numpy()
    message = f"has over {MAX_FRAME_LENGTH} bits. Write one frame per row."
    _reject_rows(table, "bits", lengths > MAX_FRAME_LENGTH, message)
    if not match_pattern(bits, "^0.").any():
        # These are the lengths of a QueryRep or an ACK whose leading zeros were dropped.
        stripped_ack_length = MIN_COMMAND_LENGTHS[CommandKind.ACK] - 1
        is_stripped = (lengths > 0) & ((lengths <= 2) | (lengths == stripped_ack_length))
        message = f"has lost its leading zeros. {_SPREADSHEET_HINT}"
        _reject_rows(table, "bits", is_stripped & (events == TraceEvent.COMMAND), message)
    return bits


@np.errstate(over="ignore", invalid="ignore")  # values that overflow are rejected
def _parse_times(
    table: Table, is_frame: BoolArray, lengths: IntArray, rate_hz: float | None, notes: list[str]
) -> tuple[NDArray[np.int64], NDArray[np.int64], float]:
    """Return the start times, the end times and their common step, in ns.

    If the unit has to be inferred, a note is appended to `notes`.
    """
    has_end_column = "end" in table
    end_column = "end" if has_end_column else "duration"
    start_values, end_values = table.parse_numbers("start"), table.parse_numbers(end_column)
    _reject_rows(table, "start", np.isnan(start_values), "is empty. Every row needs a start time.")
    message = f"is empty. Every frame needs its {end_column}."
    _reject_rows(table, end_column, is_frame & np.isnan(end_values), message)
    start_unit_ns = parse_header_unit_ns(table, "start", rate_hz)
    end_unit_ns = parse_header_unit_ns(table, end_column, rate_hz)
    if start_unit_ns is None and end_unit_ns is None:
        durations = end_values - start_values if has_end_column else end_values
        symbol_lengths = durations / (lengths + _PREAMBLE_SYMBOL_COUNT)
        unit = infer_time_unit(symbol_lengths[is_frame & (symbol_lengths > 0)])
        start_unit_ns = UNIT_NS[unit]
        notes.append(f"The header has no unit. The frame durations imply that times are in {unit}.")
    start_ns = start_values * (start_unit_ns or end_unit_ns or 1)
    end_values_ns = end_values * (end_unit_ns or start_unit_ns or 1)
    end_ns = end_values_ns if has_end_column else start_ns + end_values_ns
    end_ns = np.where(is_frame, end_ns, start_ns)
    message = "is too large for a time. Check its unit."
    _reject_rows(table, "start", np.abs(start_ns) > MAX_TIME_NS, message)
    durations_ns = end_ns - start_ns
    message = "gives the frame a duration under 1 ns. Correct it."
    _reject_rows(table, end_column, is_frame & (durations_ns < 1), message)
    message = "gives the frame a duration over 10 s. Check its unit."
    _reject_rows(table, end_column, durations_ns > _MAX_FRAME_DURATION_NS, message)
    times_ns = np.rint([start_ns, end_ns]).astype(np.int64)
    grid_step_ns = min(np.gcd.reduce(times_ns.ravel() - times_ns[0, 0]) or 1, _MAX_GRID_STEP_NS)
    # For times since 1970, the precision of a float64 is coarser than 1 ns.
    float_precision_ns = 3 * np.spacing(np.abs(end_ns).max())
    return times_ns[0], times_ns[1], float(max(grid_step_ns, float_precision_ns))


@np.errstate(over="ignore")
def _parse_symbol_column(
    table: Table, column: str, is_command: BoolArray, rate_hz: float | None
) -> FloatArray:
    """Return the symbol lengths in `column`, in ns, with NaN where none is measured."""
    if column not in table:
        return np.full(len(table), np.nan)
    values = np.where(is_command, table.parse_numbers(column), np.nan)
    unit_ns = parse_header_unit_ns(table, column, rate_hz)
    values_ns = values * (unit_ns or UNIT_NS[infer_time_unit(values[values > 0])])
    message = "is not a symbol length from 0 to 1 s. Correct it, or leave the cell empty."
    _reject_rows(table, column, (values_ns < 0) | (values_ns > _MAX_SYMBOL_NS), message)
    # Exporters write 0 for "not measured". A TRcal of 0 is kept, because it means a frame-sync.
    return values_ns if column == "trcal" else np.where(values_ns == 0, np.nan, values_ns)


def _parse_readers(table: Table) -> IntArray:
    if "reader" not in table:
        return np.zeros(len(table), np.intp)
    readers = np.nan_to_num(table.parse_numbers("reader"))
    message = f"is not a reader index. Use 0 to {MAX_READERS - 1}."
    _reject_rows(table, "reader", ~np.isin(readers, range(MAX_READERS)), message)
    return readers.astype(np.intp)


def _build_command_columns(
    bits: pa.Array, durations_ns: FloatArray, lengths: IntArray
) -> CommandColumns:
    """Classify one reader's commands, which are in time order, for the symbol solver."""

    def match_codes(*codes: str) -> BoolArray:
        return match_pattern(bits, f"^({'|'.join(codes)})")

    is_query = match_codes(COMMANDS[CommandKind.QUERY].code)
    has_scan_length = np.isin(
        lengths, (MIN_COMMAND_LENGTHS[CommandKind.SCAN], RESUMING_SCAN_LENGTH)
    )
    has_preamble = is_query | (match_codes(COMMANDS[CommandKind.SCAN].code) & has_scan_length)
    standard_codes = [
        command.code for kind, command in COMMANDS.items() if kind != CommandKind.SCAN
    ]
    has_frame_sync = ~has_preamble & match_codes(*standard_codes, *OPTIONAL_COMMAND_NAMES)
    challenge_codes = [code for code, name in OPTIONAL_COMMAND_NAMES.items() if name == "Challenge"]
    is_select = match_codes(COMMANDS[CommandKind.SELECT].code, *challenge_codes)
    round_ids = np.cumsum(has_preamble | is_select)
    one_counts = compute.count_substring(bits, "1").to_numpy().astype(np.intp)
    # A round has its own Query's coding. A Select, or the start of a capture, has the next Query's.
    query_indices = np.flatnonzero(is_query)
    coding_bits = compute.utf8_slice_codeunits(bits.take(query_indices), QUERY.dr[0], QUERY.sel[0])
    query_coding_ids = np.append(coding_bits.dictionary_encode().indices.to_numpy(), -1)
    next_query_indices = np.searchsorted(round_ids[query_indices], round_ids)
    coding_ids = query_coding_ids[np.minimum(next_query_indices, len(query_indices) - 1)]
    return CommandColumns(
        durations_ns, lengths, one_counts, has_preamble, has_frame_sync, round_ids, coding_ids
    )


def _build_solver_notes(measured_ns: FloatArray, symbols_ns: FloatArray) -> list[str]:
    was_solved = (np.isnan(measured_ns) & ~np.isnan(symbols_ns)).any(axis=0)
    names = np.array(["the delimiter", "Tari", "RTcal", "TRcal"])[was_solved]
    notes = [f"Solved from the commands' durations: {', '.join(names)}."] if len(names) else []
    if unsolved_count := int(np.isnan(symbols_ns[:, 1:3]).any(axis=1).sum()):
        notes.append(
            f"The durations do not determine Tari and RTcal for {unsolved_count:,} of "
            f"{len(symbols_ns):,} commands, whose timing is not checked. "
            "Add tari_us and rtcal_us columns."
        )
    return notes


def _reject_rows(table: Table, column: str, is_invalid: BoolArray, message: str) -> None:
    """Raise InputError for the first row where `is_invalid` is true, if there is one."""
    if is_invalid.any():
        raise table.create_cell_error(int(is_invalid.argmax()), column, message)
