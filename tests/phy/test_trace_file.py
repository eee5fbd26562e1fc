import numpy as np
import pyarrow as pa
import pytest

from gen2emu.base.errors import InputError
from gen2emu.phy.frame_records import COMMAND, FRAME_BYTES, REPLY, ReaderAction
from gen2emu.phy.trace_buffer import NO_TRACE, has_trace_capacity, trace_command, trace_reply
from gen2emu.phy.trace_file import TraceWriter, read_trace


def add_exchange(trace, start_ns=1000, reply_length=16):
    command, reply = np.zeros(1, COMMAND)[0], np.zeros(1, REPLY)[0]
    command["start_ns"], command["length"], command["reader"] = start_ns, 4, 3
    command["bits"][0] = 0b0010_1111  # the last four bits are stale
    reply["start_ns"], reply["duration_ns"], reply["length"] = start_ns + 90, 40, reply_length
    reply["bits"][:2] = 0xA0, 0x01
    reply["collision_mask"][:2], reply["has_collision"] = (0x0F, 0), 1
    reply["rssi_dbm"] = -61.5
    trace_command(trace, command, start_ns + 70)
    trace_reply(trace, command, reply)


def read_rows(path):
    return pa.ipc.open_stream(path).read_all().to_pylist()


def test_trace_writer_command_and_reply_stores_both_rows(tmp_path):
    with TraceWriter(tmp_path / "t.arrows") as writer:
        add_exchange(writer.buffer)
        add_exchange(writer.buffer, 2000, reply_length=0)
    column_names = ["event", "start_ns", "duration_ns", "reader", "length", "bits", "clash"]
    rows = read_rows(tmp_path / "t.arrows")
    assert [[row[name] for name in column_names] for row in rows] == [
        ["command", 1000, 70, 3, 4, b"\x20", b""],
        ["reply", 1090, 40, 3, 16, b"\xa0\x01", b"\x0f\0"],
        ["command", 2000, 70, 3, 4, b"\x20", b""],
    ]
    assert rows[1]["rssi_dbm"] == -61.5


def test_trace_command_carrier_change_stores_no_bits(tmp_path):
    command = np.zeros(1, COMMAND)[0]
    command["action"], command["length"] = ReaderAction.CARRIER_OFF, 22
    with TraceWriter(tmp_path / "t.arrows") as writer:
        trace_command(writer.buffer, command, 0)
    (row,) = read_rows(tmp_path / "t.arrows")
    assert (row["event"], row["length"], row["bits"]) == ("carrier_off", 0, b"")


def test_has_trace_capacity_max_length_frames_prevents_overflow(tmp_path):
    with TraceWriter(tmp_path / "t.arrows") as writer:
        exchange_count = 0
        while has_trace_capacity(writer.buffer):
            add_exchange(writer.buffer, reply_length=8 * FRAME_BYTES)
            exchange_count += 1
        writer.flush()
        assert has_trace_capacity(writer.buffer)
    assert len(read_rows(tmp_path / "t.arrows")) == 2 * exchange_count > 0


def test_has_trace_capacity_tracing_off_is_always_true():
    add_exchange(NO_TRACE)
    assert has_trace_capacity(NO_TRACE)


def test_trace_writer_interrupted_write_keeps_earlier_batches_readable(tmp_path):
    path = tmp_path / "t.arrows"
    with TraceWriter(path) as writer:
        assert read_rows(path) == []
        add_exchange(writer.buffer)
        writer.flush()
        first_contents = path.read_bytes()
        add_exchange(writer.buffer)
        writer.flush()
        final_contents = path.read_bytes()
    assert final_contents.startswith(first_contents[:-8])
    for size in range(len(first_contents), len(final_contents), 97):
        path.write_bytes(first_contents + final_contents[len(first_contents) : size])
        assert len(read_rows(path)) == sum(map(len, read_trace(path))) == 2


def test_trace_writer_existing_file_raises_input_error(tmp_path):
    TraceWriter(tmp_path / "t.arrows").close()
    with pytest.raises(InputError, match="already exists"):
        TraceWriter(tmp_path / "t.arrows")


@pytest.fixture
def intact_trace(tmp_path):
    """The bytes of a closed trace with three batches of rows."""
    with TraceWriter(tmp_path / "intact.arrows") as writer:
        for _ in range(3):
            add_exchange(writer.buffer)
            writer.flush()
    return (tmp_path / "intact.arrows").read_bytes()


def find_message_offsets(contents):
    """Return the offset of each Arrow message, and of the end-of-stream marker."""
    source = pa.BufferReader(contents)
    return [0, *(source.tell() for _ in pa.ipc.MessageReader.open_stream(source))]


def assert_reported_as_damaged(path, contents):
    path.write_bytes(contents)
    with pytest.raises(InputError, match="is damaged"):
        list(read_trace(path))


@pytest.mark.parametrize(("byte_count", "stride"), [(512, 61), (4, 28)])
def test_read_trace_zeroed_bytes_are_reported_as_damage(tmp_path, intact_trace, byte_count, stride):
    marker_offsets = find_message_offsets(intact_trace)
    length_offsets = [offset + 4 for offset in marker_offsets]
    harmless_damage = (length_offsets[-2], 4)  # ends the stream before its last, empty batch
    for offset in [*range(0, len(intact_trace), stride), *marker_offsets, *length_offsets]:
        contents = bytearray(intact_trace)
        contents[offset : offset + byte_count] = bytes(len(contents[offset : offset + byte_count]))
        if contents != intact_trace and (offset, byte_count) != harmless_damage:
            assert_reported_as_damaged(tmp_path / "t.arrows", contents)


def test_read_trace_flipped_bit_or_truncation_is_reported_as_damage(tmp_path, intact_trace):
    for offset in range(0, len(intact_trace), 37):
        contents = bytearray(intact_trace)
        contents[offset] ^= 1 << offset % 8
        assert_reported_as_damaged(tmp_path / "t.arrows", contents)
    for offset in find_message_offsets(intact_trace):
        assert_reported_as_damaged(tmp_path / "t.arrows", intact_trace[:offset])


def test_read_trace_during_writes_yields_flushed_rows(tmp_path):
    with TraceWriter(tmp_path / "t.arrows") as writer:
        batches = read_trace(tmp_path / "t.arrows")
        assert len(next(batches)) == 0
        add_exchange(writer.buffer)
        writer.flush()
        assert sum(map(len, batches)) == 2
