"""The `audit` command: exit status, JSON, listing, diagram and VCD."""

import io

import pytest
from frame_sequence_builder import EPC_REPLY, RN16, SYMBOL_NAMES, SequenceBuilder, format_word
from vcd.reader import TokenKind, tokenize

from gen2emu.audit import audit, list_frames, save_vcd


@pytest.fixture
def late_ack_csv(tmp_path):
    builder = (
        SequenceBuilder()
        .request_rn16()
        .add_ack(600)
        .add_query_rep()
        .add_reply(format_word(RN16))
        .add_ack()
        .add_reply(EPC_REPLY)
        .add_query_rep()
    )
    return builder.save_csv(tmp_path / "late.csv", SYMBOL_NAMES)


def test_audit_command_clean_capture_exits_with_0(cli, tmp_path):
    outcome = cli("audit", SequenceBuilder().add_inventory().save_csv(tmp_path / "clean.csv"))
    assert outcome.status == 0
    assert "No violation in 46 frames" in outcome.out


def test_audit_command_violation_exits_with_1_and_prints_detail(cli, late_ack_csv):
    outcome = cli("audit", late_ack_csv)
    assert outcome.status == 1
    line = next(line for line in outcome.out.splitlines() if "but must be" in line)
    assert " ".join(line.split()) == "2437.500 4 ACK 600 µs, but must be 75 to 500 µs"
    assert outcome.out.index("worst margin") < outcome.out.index("but must be")
    assert "Not checked" in outcome.out


def test_audit_command_json_has_documented_keys(cli, late_ack_csv):
    document = cli("audit", late_ack_csv, "--json").json
    (violation,) = document["violations"]
    keys = ("rule", "at_us", "measured_us", "allowed_us")
    assert [violation[key] for key in keys] == ["T2", 2437.5, 600, [75, 500]]
    assert "T5" in document["not_checked"]
    assert (document["passed"], document["nominal"]) == (False, None)


def test_audit_command_list_shows_fields_and_crc_coverage(cli, late_ack_csv):
    frames = cli("audit", late_ack_csv, "--list", "--json").json["frames"]
    assert (
        " ".join(frame["name"] for frame in frames)
        == "Query RN16 ACK QueryRep RN16 ACK EPC QueryRep"
    )
    assert (frames[0]["fields"]["q"], frames[0]["crc_covers"]) == (4, "10000000000000100")
    assert (frames[2]["fields"], frames[2]["broken"]) == ({"rn16": "A5C3"}, ["T2"])
    assert (frames[6]["fields"]["epc"], frames[6]["crc_ok"]) == ("111122223333444455556666", True)
    text = cli("audit", late_ack_csv, "--list", "--to-us", 1100).out
    assert "CRC-5 11101 valid over 17 bits: 10000000000000100" in text
    assert "T→R" not in text


def test_audit_command_window_starting_at_reply_parses_reply(cli, late_ack_csv):
    frames = cli(
        "audit", late_ack_csv, "--list", "--json", "--from-us", 1100, "--to-us", 2000
    ).json["frames"]
    assert [frame["name"] for frame in frames] == ["RN16"]


def test_audit_command_diagram_labels_frames_and_violated_rule(cli, late_ack_csv, tmp_path):
    cli("audit", late_ack_csv, "--diagram", tmp_path / "d.svg")
    svg_text = (tmp_path / "d.svg").read_text()
    assert "violates T2" in svg_text
    assert "EPC 111122223333444455556666" in svg_text


def read_signal_changes(path, signal_name):
    time_ns, id_code, changes = 0, None, []
    for token in tokenize(io.BytesIO(path.read_bytes())):
        if token.kind is TokenKind.VAR and token.var.reference == signal_name:
            id_code = token.var.id_code
        elif token.kind is TokenKind.CHANGE_TIME:
            time_ns = token.time_change
        elif token.kind is TokenKind.CHANGE_SCALAR and token.scalar_change.id_code == id_code:
            changes.append((time_ns / 1e3, token.scalar_change.value))
    return changes


def test_save_vcd_writes_pie_and_fm0_edges(tmp_path):
    builder = SequenceBuilder()
    builder.now_us = 100
    save_vcd(list_frames(builder.request_rn16().add_ack(600).build_batches()), tmp_path / "t.vcd")
    rise_times_us = [
        time_us
        for time_us, level in read_signal_changes(tmp_path / "t.vcd", "envelope")
        if level == "1"
    ]
    # A preamble, then a 1 and a 0.
    assert rise_times_us[1:7] == [112.5, 137.5, 212.5, 412.5, 462.5, 487.5]
    # FM0's preamble, 11 01 00 10 00 11, in steps of 12.5 µs.
    edges = [
        (time_us - 1362.5) / 12.5
        for time_us, _ in read_signal_changes(tmp_path / "t.vcd", "backscatter")
    ]
    assert edges[1:8] == [0, 2, 3, 4, 6, 7, 10]
    assert read_signal_changes(tmp_path / "t.vcd", "violation")[1] == (2537.5, "1")


def test_audit_command_existing_output_requires_overwrite(cli, late_ack_csv, tmp_path):
    (tmp_path / "t.vcd").write_text("existing")
    assert cli("audit", late_ack_csv, "--vcd", tmp_path / "t.vcd").status == 2
    assert (tmp_path / "t.vcd").read_text() == "existing"
    assert cli("audit", late_ack_csv, "--vcd", tmp_path / "t.vcd", "--overwrite").status == 1
    assert cli("audit", late_ack_csv, "--vcd", late_ack_csv, "--overwrite").status == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to-us", 5], "needs --list"),
        (["--list", "--from-us", 9, "--to-us", 5], "must come before"),
        (["--rate", 2], "samples per second"),
        (
            ["--diagram", "d.png", "--from-us", 1e9],
            "contains no frames. Change --from-us or --to-us",
        ),
        (["--diagram", "d.doc"], "no image format"),
    ],
)
def test_audit_command_invalid_options_exit_with_2(
    cli, late_ack_csv, monkeypatch, options, message
):
    monkeypatch.chdir(late_ack_csv.parent)
    outcome = cli("audit", late_ack_csv, *options, "--json")
    assert outcome.status == 2
    assert message in outcome.json["error"]


def test_audit_command_directory_without_trace_is_rejected(cli, tmp_path):
    assert "contains no trace.arrows" in cli("audit", tmp_path).err


def test_audit_command_notes_name_options_instead_of_parameters(cli, late_ack_csv):
    notes = cli("audit", late_ack_csv, "--json").json["notes"]
    assert any("--rate overrides this" in note for note in notes)
    assert any("`rate_hz` overrides this" in note for note in audit(late_ack_csv).notes)
