"""The audit on corrupted traces and CSV files.

Arbitrary corruption gives a consistent report or an InputError, and never another exception. Intact
input and localized damage give exactly the expected report.
"""

import json

import pyarrow as pa
import pytest
from corruption import CORRUPTION_EDITS, corrupt_bytes
from frame_sequence_builder import (
    EPC_REPLY,
    SUCCESS_REPLY,
    SYMBOL_NAMES,
    SequenceBuilder,
    flip_bit,
)
from hypothesis import given, strategies as st

from gen2emu.audit import audit, list_frames, save_vcd
from gen2emu.base.errors import InputError
from gen2emu.phy.trace_buffer import NUMERIC_COLUMNS
from gen2emu.scenarios import from_dict, run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CSV_NAMES = ["plain.csv", "symbols.csv"]
TRACE_NAMES = ["run/trace.arrows", "uncompressed.arrows"]
TAG_COUNT = 4
BITS_COLUMN = 3


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with the intact inputs, none of which violates a rule."""
    directory = tmp_path_factory.mktemp("damaged")
    builder = SequenceBuilder().add_inventory(slot_count=6).open_tag().request_cover_code()
    builder.add_access("Write").add_reply(SUCCESS_REPLY, 3000, has_pilot=True)
    builder.set_carrier(False).set_carrier(True).request_rn16()
    builder.save_csv(directory / "plain.csv", sample_period_us=0.1)
    builder.save_csv(directory / "symbols.csv", SYMBOL_NAMES)
    scenario = {"rounds": 1, "population": {"tags": TAG_COUNT}, "churn": {"estimators": []}}
    run(from_dict(scenario | {"reader": {"link": "fm0-256"}}), out=directory / "run")
    save_uncompressed(load_trace(directory), directory / "uncompressed.arrows")
    return directory


def load_trace(directory):
    return pa.ipc.open_stream((directory / "run/trace.arrows").read_bytes()).read_all()


def save_uncompressed(table, path):
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table)
    return path


def replace_column(table, name, values):
    return table.set_column(
        table.column_names.index(name), name, pa.array(values, table[name].type)
    )


def load_csv_rows(path):
    return [line.split(",") for line in path.read_text().splitlines()]


def save_csv_rows(rows, path):
    path.write_text("".join(",".join(cells) + "\n" for cells in rows))
    return path


def audit_and_export(path):
    """Audit, list and export `path`, check that the results agree, and return the report."""
    report = audit(path)
    frames = list(list_frames(path))
    assert report.passed == (not report.violations)
    assert report.commands == sum(frame.event == "command" for frame in frames)
    assert report.replies == sum(frame.event == "reply" for frame in frames)
    listed_violations = {(rule, frame.frame) for frame in frames for rule in frame.broken}
    assert set(get_violation_locations(report)) <= listed_violations
    json.dumps([report.to_json(), *(frame.to_json() for frame in frames)], allow_nan=False)
    save_vcd(frames, path.with_suffix(".vcd"), readers=report.readers, overwrite=True)
    return report


def audit_unless_rejected(path):
    try:
        audit_and_export(path)
    except InputError as error:
        assert path.name in str(error) or "VCD" in str(error)


def get_violation_locations(report):
    return [(violation.rule, violation.frame) for violation in report.violations]


@pytest.mark.parametrize("name", CSV_NAMES)
def test_audit_intact_csv_passes_and_counts_every_frame(input_directory, name):
    report = audit_and_export(input_directory / name)
    assert (report.passed, report.commands, report.replies) == (True, 15, 12)
    assert {report.rule(rule).status for rule in ("T1", "T2", "T5", "CRC", "handle")} == {"passed"}


@pytest.mark.parametrize("name", TRACE_NAMES)
def test_audit_intact_trace_passes_and_counts_every_frame(input_directory, name):
    events = load_trace(input_directory)["event"].to_pylist()
    report = audit_and_export(input_directory / name)
    assert report.passed
    assert (report.commands, report.replies) == (events.count("command"), events.count("reply"))
    assert {entry.use: entry.count for entry in report.budget}["read"] == TAG_COUNT


@pytest.mark.parametrize("name", CSV_NAMES)
def test_audit_csv_with_flipped_epc_bit_reports_crc_on_that_line(input_directory, tmp_path, name):
    rows = load_csv_rows(input_directory / name)
    row_index = [cells[BITS_COLUMN] for cells in rows].index(EPC_REPLY)
    rows[row_index][BITS_COLUMN] = flip_bit(EPC_REPLY, 40)
    report = audit_and_export(save_csv_rows(rows, tmp_path / name))
    assert get_violation_locations(report) == [("CRC", row_index + 1)]


@pytest.mark.parametrize("name", CSV_NAMES)
def test_audit_csv_with_any_undecoded_frame_passes_with_note(input_directory, tmp_path, name):
    rows = load_csv_rows(input_directory / name)
    for cells in (cells for cells in rows[1:] if cells[BITS_COLUMN]):
        bits, cells[BITS_COLUMN] = cells[BITS_COLUMN], ""
        report = audit_and_export(save_csv_rows(rows, tmp_path / name))
        assert (report.violations, report.commands, report.replies) == ([], 15, 12)
        assert "Truncated or undecoded frames, which are not checked: 1." in report.notes
        cells[BITS_COLUMN] = bits


@pytest.mark.parametrize("name", CSV_NAMES)
def test_audit_csv_truncated_after_any_row_passes(input_directory, tmp_path, name):
    header, *rows = load_csv_rows(input_directory / name)
    for row_count in range(1, len(rows)):
        report = audit_and_export(save_csv_rows([header, *rows[:row_count]], tmp_path / name))
        frame_count = sum(bool(cells[BITS_COLUMN]) for cells in rows[:row_count])
        assert (report.violations, report.commands + report.replies) == ([], frame_count)


def test_audit_trace_with_flipped_epc_bit_reports_crc_on_that_row(input_directory, tmp_path):
    table = load_trace(input_directory)
    row_index = table["length"].to_pylist().index(len(EPC_REPLY))
    bits = [bytearray(value) for value in table["bits"].to_pylist()]
    bits[row_index][5] ^= 1
    path = save_uncompressed(replace_column(table, "bits", bits), tmp_path / "flipped.arrows")
    assert get_violation_locations(audit_and_export(path)) == [("CRC", row_index)]


def test_audit_trace_with_early_reply_reports_t1_on_that_row(input_directory, tmp_path):
    table = load_trace(input_directory)
    row_index = table["length"].to_pylist().index(len(EPC_REPLY))
    start_ns = table["start_ns"].to_pylist()
    start_ns[row_index] -= 15_000
    path = save_uncompressed(replace_column(table, "start_ns", start_ns), tmp_path / "early.arrows")
    assert get_violation_locations(audit_and_export(path)) == [("T1", row_index)]


@pytest.mark.parametrize("name", CSV_NAMES + TRACE_NAMES)
@given(edits=CORRUPTION_EDITS)
def test_audit_corrupted_bytes_gives_report_or_input_error(input_directory, name, edits):
    intact_path = input_directory / name
    path = (input_directory / "corrupted").with_suffix(intact_path.suffix)
    path.write_bytes(corrupt_bytes(intact_path.read_bytes(), edits))
    audit_unless_rejected(path)


@given(data=st.data())
def test_audit_arbitrary_trace_integers_give_report_or_input_error(input_directory, data):
    table = load_trace(input_directory)
    names = sorted(
        name for name, dtype in NUMERIC_COLUMNS.items() if "i" in dtype and name != "event"
    )
    for name in data.draw(st.lists(st.sampled_from(names), min_size=1, max_size=4)):
        values = table[name].to_numpy().copy()
        max_value = 2 ** (8 * values.itemsize - 1) - 1
        start_index = data.draw(st.integers(0, len(values) - 1))
        value = data.draw(st.integers(-3, 9) | st.integers(-max_value - 1, max_value))
        values[start_index : start_index + data.draw(st.integers(1, 30))] = value
        table = replace_column(table, name, values)
    audit_unless_rejected(save_uncompressed(table, input_directory / "corrupted.arrows"))
