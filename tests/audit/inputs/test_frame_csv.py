"""Parsing frame CSV files, and solving their symbol lengths."""

import numpy as np
import pytest
from frame_sequence_builder import EPC_REPLY, RN16, SYMBOL_NAMES, SequenceBuilder, format_word

from gen2emu.audit import audit, list_frames
from gen2emu.base.errors import InputError
from gen2emu.phy.commands import build_command

# The first exchange of Table 6.16's slowest link, with an ACK that is 100 µs too late.
LATE_ACK_CSV = f"""start_us,end_us,direction,bits,delimiter_us,tari_us,rtcal_us,trcal_us
0,1012.5,reader,1000000000000010011101,12.5,25,75,200
1262.5,1837.5,tag,1010101010101010,,,,
2437.5,3225,reader,011010101010101010,12.5,25,75,
3475,6850,tag,{EPC_REPLY},,,,
"""
# Tari, RTcal and TRcal in µs, the DR bit, and M.
LINKS = [(25, 75, 200, 0, 1), (6.25, 15.625, 100 / 3, 1, 2), (20, 60, 77.86, 1, 4)]


def write_csv_text(tmp_path, text):
    (tmp_path / "frames.csv").write_text(text)
    return tmp_path / "frames.csv"


def convert_time_unit(header, scale, offset=0):
    rows = [line.split(",") for line in LATE_ACK_CSV.splitlines()[1:]]
    times = [[f"{float(cell) * scale + offset:.9f}" for cell in row[:2]] for row in rows]
    data_lines = (
        ",".join(time_cells + row[2:]) for time_cells, row in zip(times, rows, strict=True)
    )
    return "\n".join([f"{header},direction,bits,delimiter,Tari,RTcal,TRcal", *data_lines, ""])


def find_violations(path, **options):
    violations = audit(path, **options).violations
    return [
        (violation.rule, violation.measured_us, violation.allowed_us) for violation in violations
    ]


def test_audit_csv_late_ack_reports_t2_with_line_number(tmp_path):
    (violation,) = audit(write_csv_text(tmp_path, LATE_ACK_CSV)).violations
    assert (violation.rule, violation.at_us, violation.frame) == ("T2", 2437.5, 4)
    assert (violation.measured_us, violation.allowed_us) == (600, (75, 500))


@pytest.mark.parametrize(
    "text",
    [
        LATE_ACK_CSV.replace(",", ";").replace(".", ","),
        LATE_ACK_CSV.replace("reader", "R=>T").replace("tag", "T->R").upper(),
        LATE_ACK_CSV.replace("1000000000000010011101", "1000 0 00 0 00 00 0 0100 11101"),
        LATE_ACK_CSV.replace("011010101010101010", '="011010101010101010"'),
        "Capture 7\n\n" + LATE_ACK_CSV.replace("12.5,25,75,\n", "12.5,25,75,200\n"),
        "".join(LATE_ACK_CSV.splitlines(keepends=True)[row] for row in (0, 1, 3, 2, 4)),
        LATE_ACK_CSV.replace("12.5,25,75,\n", ",,,\n"),
        convert_time_unit("Start [s],End [s]", 1e-6),
        convert_time_unit("start_time,end_time", 1e-6, offset=-0.002),
        convert_time_unit("start (ms),stop (ms)", 1e-3),
        convert_time_unit("start,end", 1e3),
    ],
)
def test_audit_csv_format_variants_give_same_violation(tmp_path, text):
    assert find_violations(write_csv_text(tmp_path, text)) == [("T2", 600, (75, 500))]


def test_audit_csv_in_samples_requires_rate(tmp_path):
    path = write_csv_text(tmp_path, convert_time_unit("start_sample,end_sample", 24))
    assert find_violations(path, rate_hz=24e6) == [("T2", 600, (75, 500))]
    with pytest.raises(InputError, match="`rate_hz`"):
        audit(path)


def test_list_frames_csv_duration_column_replaces_end(tmp_path):
    text = "start_time,duration,dir,bits\n1,0.0002125,R,0000\n1.0003,0.0002125,R,0000\n"
    assert [frame.end_us for frame in list_frames(write_csv_text(tmp_path, text))] == [
        1000212.5,
        1000512.5,
    ]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("tag,10", "tog,10", "line 3, column direction: 'tog' is not a direction"),
        ("tag,10", "R<-T,10", "is not a direction"),
        ("1010101010101010,,", "1.0101E+15,,", "line 3, column bits.*spreadsheet"),
        ("reader,011010", "reader,0x1010", "line 4, column bits.*collided bit"),
        ("1837.5", "1200", "line 3, column end_us.*duration under 1 ns"),
        ("1837.5", "", "line 3, column end_us.*is empty"),
        ("1262.5", "soon", "line 3, column start_us.*not a number"),
        ("1262.5,1837.5", "1e300,2e300", "too large"),
        (",200\n", ",-200\n", "line 2, column trcal_us"),
        ("end_us", "finish", "no column is named end or duration"),
        ("start_us", "start [ticks]", "unit is unknown"),
        ("bits", "payload", "no column is named bits"),
    ],
)
def test_audit_csv_invalid_cell_error_names_location(tmp_path, old_text, new_text, message):
    with pytest.raises(InputError, match=message):
        audit(write_csv_text(tmp_path, LATE_ACK_CSV.replace(old_text, new_text)))


def test_audit_workbook_is_rejected_with_export_hint(tmp_path):
    (path := tmp_path / "frames.xlsx").write_bytes(b"PK\3\4\0\0")
    with pytest.raises(InputError, match="Export its frames as CSV"):
        audit(path)


def test_audit_csv_frame_over_40000_bits_is_rejected(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text(f"start_us,end_us,direction,bits\n0,1e6,reader,{'0' * 40_001}\n")
    with pytest.raises(InputError, match=r"line 2.*over 40000 bits"):
        audit(path)


def test_audit_csv_over_frame_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("gen2emu.audit.inputs.frame_csv.MAX_FRAMES", 2)
    with pytest.raises(InputError, match="over 2 frames"):
        audit(SequenceBuilder().read_tag().save_csv(tmp_path / "frames.csv"))


def test_audit_csv_without_leading_zeros_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*lost its leading zeros"):
        audit(write_csv_text(tmp_path, "start_us,end_us,direction,bits\n0,212.5,reader,0\n"))


@pytest.mark.parametrize("link", LINKS)
def test_solve_symbols_recovers_link_from_durations(tmp_path, link):
    report = audit(SequenceBuilder(*link).add_inventory().save_csv(tmp_path / "f.csv"))
    solved_us = [report.rule(name).measured for name in SYMBOL_NAMES]
    assert solved_us == pytest.approx([12.5, *link[:3]], abs=0.01)
    assert report.passed
    assert report.rule("T1").status == "passed"
    assert report.rule("fixed rate").status == "not checked"


def test_solve_symbols_long_delimiter_violates_its_rule(tmp_path):
    builder = SequenceBuilder()
    builder.symbols_us["delimiter"] = 14.9
    assert {
        rule for rule, *_ in find_violations(builder.add_inventory().save_csv(tmp_path / "f.csv"))
    } == {"delimiter"}


def test_solve_symbols_ignores_one_outlier(tmp_path):
    builder = (
        SequenceBuilder(20, 55, 150)
        .add_inventory()
        .add_query_rep(stretch_us=20)
        .add_query_rep()
        .add_inventory(1)
    )
    report = audit(builder.save_csv(tmp_path / "f.csv"))
    assert [violation.rule for violation in report.violations] == ["duration"]
    assert report.rule("Tari").measured == 20


def test_solve_symbols_recovers_each_of_several_links(tmp_path):
    builder = SequenceBuilder()
    for seed, (tari_us, rtcal_us, trcal_us, builder.dr, builder.m) in enumerate(LINKS * 2):
        builder.symbols_us |= {"tari": tari_us, "rtcal": rtcal_us, "trcal": trcal_us}
        builder.next_gap_us = 2000
        builder.add_inventory(seed).add_query()
    path = builder.save_csv(tmp_path / "f.csv")
    assert find_violations(path) == []
    taris_us = [frame.symbols_us["tari"] for frame in list_frames(path) if frame.name == "Query"]
    assert taris_us == pytest.approx([25, 25, 6.25, 6.25, 20, 20] * 2, abs=0.01)


def test_solve_symbols_without_query_reps_leaves_delimiter_unchecked(tmp_path):
    builder = SequenceBuilder()
    for rn16 in (0x0001, 0x1234, 0xFFF0, 0x0F0F):
        builder.read_tag(rn16)
    report = audit(builder.request_rn16().add_ack(600).save_csv(tmp_path / "f.csv"))
    assert report.rule("delimiter").status == "not checked"
    assert [violation.rule for violation in report.violations] == ["T2"]


def test_solve_symbols_too_few_commands_leave_timing_unchecked(tmp_path):
    report = audit(SequenceBuilder().read_tag().save_csv(tmp_path / "f.csv"))
    assert report.rule("T1").status == report.rule("Tari").status == "not checked"
    assert report.rule("CRC").status == report.rule("RN16").status == "passed"
    assert any("Add tari_us and rtcal_us" in note for note in report.notes)


@pytest.mark.parametrize("symbol_names", [(), SYMBOL_NAMES, ("tari", "rtcal"), ("trcal",)])
@pytest.mark.parametrize("sample_period_us", [1, 0.5, 0.1, 1 / 24])
def test_audit_csv_coarse_sampling_at_limits_reports_no_violation(
    tmp_path, sample_period_us, symbol_names
):
    for seed, link in enumerate(LINKS):
        builder = SequenceBuilder(*link)
        builder.now_us = np.random.default_rng(seed).random()
        builder.add_inventory(seed).add_query_rep().add_reply(format_word(RN16)).add_ack(
            20 * builder.tpri_us
        ).add_reply(EPC_REPLY)
        builder.add_query_rep(3 * builder.tpri_us).add_command("NAK").add_query_rep(2 * link[1])
        path = builder.save_csv(tmp_path / "f.csv", symbol_names, sample_period_us)
        assert find_violations(path, rate_hz=24e6 if sample_period_us < 0.1 else None) == []


@pytest.mark.parametrize("seed", range(40))
def test_audit_csv_mixed_links_with_jitter_reports_only_late_ack(tmp_path, seed):
    rng = np.random.default_rng(seed)
    builder = SequenceBuilder()
    links = [*LINKS, (12.5, 36.88, 83.3, 1, 2)]
    for round_index in range(rng.integers(1, 7)):
        tari_us, rtcal_us, trcal_us, builder.dr, builder.m = links[rng.integers(4)]
        builder.symbols_us |= {"tari": tari_us, "rtcal": rtcal_us, "trcal": trcal_us}
        builder.next_gap_us = 2000
        builder.add_inventory(seed + round_index, slot_count=rng.integers(12))
    builder.add_inventory(seed).request_rn16().add_ack(40 * builder.tpri_us)
    shift_us, jitter_fraction = 0, rng.choice([0, 0.003])
    for row in builder.rows:
        duration_us = row["end_us"] - row["start_us"]
        row["start_us"] += shift_us
        shift_us += duration_us * jitter_fraction * rng.uniform(-1, 1)
        row["end_us"] += shift_us
    symbol_names = [(), SYMBOL_NAMES, ("tari",)][seed % 3]
    path = builder.save_csv(
        tmp_path / "f.csv", symbol_names, sample_period_us=rng.choice([0.1, 0.01])
    )
    (violation,) = audit(path).violations
    assert (violation.rule, violation.frame) == ("T2", len(builder.rows) + 1)


def test_audit_csv_without_bits_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no frames that can be checked"):
        audit(write_csv_text(tmp_path, "start_us,end_us,direction,bits\n0,212.5,reader,\n"))


def test_audit_csv_without_replies_leaves_reply_rules_unchecked(tmp_path):
    builder = SequenceBuilder().add_inventory().add_bits(build_command("Req_RN", rn16=1))
    builder.rows = [row for row in builder.rows if "tari_ns" in row]
    report = audit(builder.save_csv(tmp_path / "f.csv"))
    assert report.passed
    assert (report.rule("T4").status, report.rule("RN16").status) == ("passed", "not checked")
