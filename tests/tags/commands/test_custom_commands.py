"""Tag command plug-ins: their frames, state, faults, audit, and results in other processes."""

from contextlib import closing

import numpy as np
import pytest
from construct import BitsInteger, Flag, Struct

from gen2emu.audit import audit
from gen2emu.base.plugin_guard import TIMEOUT_VARIABLE
from gen2emu.phy import crc_bits
from gen2emu.phy.iq import Channel
from gen2emu.phy.trace_file import TraceWriter
from gen2emu.protocols import (
    BitVector,
    PluginError,
    TagCommand,
    TagReplies,
    compute_epc_keys,
    hash_keys,
    register_plugin,
    unregister_plugin,
)
from gen2emu.reader import Radio, Reader
from gen2emu.scenarios import InProcess
from gen2emu.tags import Field, Population

EPCS = [f"{0xABC000 + serial:024X}" for serial in range(12)]


def register_command(handler, fields=None, name="Test", code=0xE080, **options):
    command = TagCommand(name, code, fields or Struct(), handler, **options)
    return register_plugin("tag_command", name, command)


def create_reader(tags=EPCS, link="nominal"):
    population = Population(tags)
    return population, Reader(InProcess(population), link=link)


def assign_own_slots(fields, tags):
    return TagReplies(np.ones(len(tags), bool), np.arange(len(tags)))


def send_frame(reader, slot_count, **fields):
    yield reader.send("Test", **fields)
    for _ in range(slot_count - 1):
        yield reader.send("QueryRep")


def test_handler_hashed_slots_match_reader_prediction():
    def handle_command(fields, tags):
        slots = hash_keys(tags.epc_keys, fields["seed"]) % len(fields["vector"])
        is_enabled = fields["vector"][slots]
        return TagReplies(is_enabled, slots[is_enabled])

    register_command(handle_command, Struct("seed" / BitsInteger(32), "vector" / BitVector))
    epcs, vector = [*EPCS, "AAAA", "0000AAAA"], np.arange(40) % 3 > 0
    replies = list(send_frame(create_reader(epcs)[1], 40, seed=7, vector=vector))
    is_occupied = np.isin(np.arange(40), hash_keys(compute_epc_keys(epcs), 7) % 40)
    assert [reply is not None for reply in replies] == (is_occupied & vector).tolist()


@pytest.mark.parametrize("length", [1, 5, 9, 16])
def test_handler_values_in_any_order_are_sent_and_superposed(length):
    maximum = (1 << length) - 1
    replies = TagReplies([3, 0, 1], [0, 2, 2], [maximum, 0, 1])
    register_command(lambda fields, tags: replies, reply=length)
    first, second, third = send_frame(create_reader()[1], 3)
    assert (first.symbols, second, third.symbols) == ("1" * length, None, "0" * (length - 1) + "x")
    assert first.duration_us == 4 * length
    assert first.parsed.fault is None


def test_rn16_reply_is_acknowledged_and_next_command_inverts_flag():
    def handle_command(fields, tags):
        return TagReplies(np.flatnonzero(~tags.get_flags(fields["session"]))[:1])

    register_command(handle_command, Struct("session" / BitsInteger(2)), reply="rn16")
    (population, reader), epcs = create_reader(), []
    while (reply := reader.send("Test", session=2)) and len(epcs) < 20:
        epcs.append(reader.send("ACK", rn16=reply["rn16"])["epc"])
    assert epcs == EPCS
    assert population.inspect(5).sessions == "AABA"
    assert population.pop_read_counts(0, reader.now_ns) == (12, 12)


def test_epc_reply_is_parsed_in_every_slot():
    register_command(assign_own_slots, reply="epc")
    assert [reply["epc"] for reply in send_frame(create_reader()[1], 12)] == EPCS


def test_state_follows_tags_and_resets_on_arrival_and_power_loss():
    counts = {}

    def handle_command(fields, tags):
        tags.state["count"] += 1
        counts.clear()
        counts.update(zip(tags.read_memory(1)[:, 7].tolist(), tags.state["count"], strict=True))

    register_command(handle_command, state={"count": np.int8})
    register_command(handle_command, name="Other", code=0xE081, state={"count": np.int8})
    population, reader = create_reader(EPCS[:3])
    reader.send("Test")
    reader.identify()
    reader.send("Other")
    population.remove([0])
    reader.send("Test")
    assert counts == {0xC001: 3, 0xC002: 3}
    population.add(EPCS[3:4])  # it reuses index 0
    population.add(200)  # the arrays grow
    reader.send("Test")
    assert [counts[0xC000 + serial] for serial in (1, 2, 3)] == [4, 4, 1]
    reader.carrier_off()
    reader.carrier_on()
    reader.send("Test")
    assert set(counts.values()) == {1}


def test_killed_tag_leaves_batch():
    tag_counts = []

    def handle_command(fields, tags):
        tag_counts.append(len(tags))
        return TagReplies([0])

    register_command(handle_command, reply="rn16")
    population, reader = create_reader(0)
    population.add(3, kill_password="00010001")
    rn16 = reader.send("Test")["rn16"]
    reader.send("ACK", rn16=rn16)
    handle_word = reader.send("Req_RN", rn16=rn16)["rn16"]
    for _ in range(2):
        cover_code = reader.send("Req_RN", rn16=handle_word)["rn16"]
        reader.send("Kill", password=1 ^ cover_code, handle=handle_word)
    reader.send("Test")
    assert tag_counts == [3, 2]


def test_command_with_bad_crc_length_or_fields_is_ignored():
    register_command(assign_own_slots, Struct("on" / Flag), accepts=lambda fields: fields["on"])
    reader = create_reader()[1]
    bits = reader.build_command("Test", on=True)
    assert reader.send_bits(bits) is not None
    assert reader.send_bits(bits[:-1] + "10"[int(bits[-1])]) is None
    assert reader.send_bits(bits[:-16] + "0" + crc_bits(bits[:-16] + "0")) is None
    assert reader.send("Test", on=False) is None


@pytest.mark.parametrize("reply", [1, 7, 16, "epc"])
def test_handler_over_iq_samples_runs_once_and_gives_same_replies(reply):
    def handle_command(fields, tags):
        tags.state["count"] += 1
        values = None if reply == "epc" else tags.state["count"][:3]
        return TagReplies([0, 1, 2], [0, 2, 3], values)

    register_command(handle_command, reply=reply, state={"count": np.int8})
    radio = Radio(Field(Population(EPCS), Channel(rate_hz=2e6, snr_db=30)))
    actual, expected = (
        [slot_reply and slot_reply.symbols for slot_reply in send_frame(reader, 5)]
        for reader in (Reader(radio, "fm0-256"), create_reader()[1])
    )
    assert actual == expected


def loop_forever(fields, tags):
    while True:
        pass


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (lambda fields, tags: 1 / 0, r"raised ZeroDivisionError at test_custom_commands.py:\d+"),
        (lambda fields, tags: exit(), "raised SystemExit"),
        (lambda fields, tags: tags.tid_keys.fill(0), "read-only"),
        (loop_forever, "did not return within 0.2 s"),
        (lambda fields, tags: [0], "returned list"),
        (lambda fields, tags: TagReplies([True]), "must be 12 booleans"),
        (lambda fields, tags: TagReplies([12]), "outside its 12 tags"),
        (lambda fields, tags: TagReplies([-1]), "outside its 12 tags"),
        (lambda fields, tags: TagReplies([4, 2, 4]), "same tag twice"),
        (lambda fields, tags: TagReplies([[0], [1, 2]]), "no array"),
        (lambda fields, tags: TagReplies([0], 0.5), "must be integers"),
        (lambda fields, tags: TagReplies([0, 1, 2], [0, 1]), "one for each of the 3 tags"),
        (lambda fields, tags: TagReplies([0], 2**32), "a slot outside"),
        (lambda fields, tags: TagReplies([0], np.uint64(2**63)), "a slot outside"),
        (lambda fields, tags: TagReplies([0], 0, 2), "a value outside 0 to 1"),
        (lambda fields, tags: TagReplies([0], first_slot=-1), "first_slot"),
    ],
)
def test_faulty_handler_is_named_and_leaves_population_intact(handler, message, monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "0.2" if handler is loop_forever else "100")
    register_command(handler)
    reader = create_reader()[1]
    expected_states = reader.scan(16, seed=1)[0].states
    with pytest.raises(PluginError, match=f"the tag command plug-in 'Test' .*{message}"):
        reader.send("Test")
    assert (reader.scan(16, seed=1)[0].states == expected_states).all()
    assert sorted(reader.identify().epcs) == EPCS


def record_frames(path, link, reply):
    population, reader = create_reader(link=link)
    with closing(TraceWriter(path)) as population.trace:
        reader.identify(session=3)
        for slot_reply in send_frame(reader, 1 if reply is None else 14):
            if slot_reply and reply == "rn16":
                reader.send("ACK", rn16=slot_reply["rn16"])
        reader.identify()


@pytest.mark.parametrize("link", ["nominal", "speedway-2"])
@pytest.mark.parametrize("reply", [None, 1, 7, 16, "rn16", "epc"])
def test_audit_plugin_frames_are_clean_with_and_without_plugin(link, reply, tmp_path):
    register_command(assign_own_slots if reply else lambda *_: None, reply=reply)
    record_frames(tmp_path / "trace.arrows", link, reply)
    report = audit(tmp_path / "trace.arrows")
    assert not report.violations
    assert not any("custom" in note for note in report.notes)
    unregister_plugin("tag_command", "Test")
    report = audit(tmp_path / "trace.arrows")
    assert not report.violations
    assert any("custom" in note for note in report.notes)


@pytest.mark.parametrize(
    ("options", "expected_violation"),
    [
        ({"reply": 6}, ("format", "Value")),
        ({"reply": 7, "fields": Struct("extra" / Flag)}, ("format", "Test")),
        (
            {"reply": 7, "fields": Struct("extra" / BitsInteger(11)), "crc_width": 5},
            ("CRC", "Test"),
        ),
    ],
)
def test_audit_frames_that_differ_from_declaration_are_violations(
    options, expected_violation, tmp_path
):
    register_command(assign_own_slots, reply=7)
    record_frames(tmp_path / "trace.arrows", "speedway-2", 7)
    register_command(assign_own_slots, **options)
    violations = audit(tmp_path / "trace.arrows").violations
    assert {(item.rule, item.name) for item in violations} == {expected_violation}
