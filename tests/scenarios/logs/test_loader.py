import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.scenarios.logs.loader import load_log

EPC_A, EPC_B = "3034257BF7194E4000000001", "3034257BF7194E40000000FF"
EPOCH_US_READS = [(EPC_A, 1_700_000_000_000_000), (EPC_B, 1_700_000_002_000_000)]


@pytest.fixture
def line_loader(tmp_path):
    """Return a function that writes its arguments as the lines of a log, and loads that."""

    def load_lines(*lines, end="\n", **options):
        (tmp_path / "log.csv").write_text("\n".join(lines) + end, encoding="utf-8")
        return load_log(tmp_path / "log.csv", **options)

    return load_lines


def list_reads(log):
    return [
        (log.ids[tag], time_ns / 1e9) for tag, time_ns in zip(log.tag, log.time_ns, strict=True)
    ]


@pytest.mark.parametrize(
    ("file_name", "read_count", "tag_count", "duration_s", "skipped_count"),
    [
        ("itemtest_semicolon.csv", 99, 19, 1.383, 0),
        ("octane_spaced_epc.csv", 560, 1, 6.546, 1),
        ("detego_case_study.csv", 36_475, 1_241, 3393.718, 0),
    ],
)
def test_load_log_third_party_log_gives_known_counts(
    shared, file_name, read_count, tag_count, duration_s, skipped_count
):
    log = load_log(shared / "logs" / file_name)
    assert (log.reads, log.tags, log.summary()["skipped"]) == (read_count, tag_count, skipped_count)
    assert log.duration_s == pytest.approx(duration_s, abs=0.0005)


@pytest.mark.parametrize(
    ("column_name", "first_time", "second_time"),
    [
        ("time", "1700000000.25", "1700000001.75"),
        ("time", '"1700000000,25"', '"1700000001,75"'),
        ("Timestamp", "1700000000250", "1700000001750"),
        ("Timestamp", '"1,700,000,000,250"', '"1,700,000,001,750"'),
        ("FirstSeenTimestampUTC", "1700000000250000", "1700000001750000"),
        ("FirstSeenTimestampUptime", "1700000000", "1701500000"),
        ("ts", "1700000000250000000", "1700000001750000000"),
        ("time", "638400000002500000", "638400000017500000"),
        ("offsetMs", "0", "1500"),
        ("Time (µs)", "20", "1500020"),
        ("TIME_S", "0.5", "2"),
        ("Zeit", "1700000000250", "1700000001750"),
        ("time", "2024-02-29T23:59:59.25Z", "2024-03-01T00:00:00.75Z"),
        ("time", "2024-03-31T01:59:59.2500000+01:00", "2024-03-31T03:00:00.7500000+02:00"),
        ("time", "2024-03-01T10:00:00-0330", "2024-03-01 13:30:01.5 UTC"),
        ("time", "2024-03-01 10:00:00", "2024-03-01 10:00:01.500"),
        ("time", '"2024/03/01 10:00:00,0"', '"2024/03/01 10:00:01,5"'),
        ("time", "31/01/2024 23:59:59", "01/02/2024 00:00:00.5"),
        ("time", "1/31/24 11:59:59 PM", "2/1/24 12:00:00.5 AM"),
        ("time", "01/02/2024 11:59:59 am", "01/02/2024 12:00:00.5 pm"),
        ("time", "01.02.2024 23:59:59", "02.02.2024 00:00:00:500"),
        ("time", "01-Feb-2024 10:00:00", '"Thu, February 1, 2024 10:00:01.5"'),
        ("time", "2024-10-27 02:59:59 CEST", "2024-10-27 02:00:00.5 CET"),
        ("time", "Sun Nov 3 01:59:59 PDT 2024", "Sun Nov 3 01:00:00.5 PST 2024"),
        ("time", "2024-03-01 10:00:00 WIB", "2024-03-01 10:00:01.5 WIB"),
        ("time", "Fri Mar 01 2024 10:00:00 GMT+0100 (Central Time)", "2024-03-01T09:00:01.5Z"),
        ("time", "2024-03-01T10:00:00+01:00[Europe/Berlin]", "2024-03-01 09:00:01.5 +0000 UTC"),
        ("time", "14/Mar/2031:09:20:10 +0100", "14/Mar/2031:08:20:11.5 +0000"),
        ("time", "Mar 14 23:59:59", "Mar 15 00:00:00.5"),
        ("time", "14-Mar-31 11:59:59 p.m.", "15-Mar-31 12:00:00.5 a.m."),
        ("time", "14/03/2031 23:59:59", "15/03/2031 24:00:00.5"),
        ("time", "2031-03-14T23:59:59", "2031-03-14T24:00:00.5"),
        ("time", "59:59.0", "00:00.5"),
        ("time", "2031-3-14 9:2:1", "2031-3-14 9:2:2.5"),
        ("time", "23:59:59 01/12/2024", "00:00:00.5 01/13/2024"),
        ("time", "Fr 14.03.2031 09:20:10 utc", "14 March 2031 09:20:11.5"),
        ("time", "2031年3月1日 23:59:59", "2031年3月2日 00:00:00.5"),
        ("time", "59:59.0", "60:00.5"),
        ("time", "47:59:59", "48:00:00.5"),
        ("time", "23:59:59.000", "00:00:00.500"),
        ("time", "20240131235959", "20240201_000000.5"),
        ("time", "20240131235959250", "20240201000000750"),
    ],
)
def test_load_log_each_time_format_gives_same_duration(
    line_loader, column_name, first_time, second_time
):
    log = line_loader(f"{column_name},EPC", f"{second_time},{EPC_B}", f"{first_time},{EPC_A}")
    assert [tag for tag, _ in list_reads(log)] == [EPC_A, EPC_B]
    assert log.duration_s == pytest.approx(1.5, abs=1e-5)


@pytest.mark.parametrize(
    "spelling",
    [
        EPC_A.lower(),
        f"b'{EPC_A.lower()}'",
        f"0x{EPC_A}",
        f"'{EPC_A}",
        f'"=""{EPC_A}"""',
        "3034 257B F719 4E40 0000 0001",
        bytes.fromhex(EPC_A).hex("-"),
        bytes.fromhex(EPC_A).hex(":"),
        repr(bytes.fromhex(EPC_A)),
    ],
)
def test_load_log_each_epc_spelling_gives_same_id(line_loader, spelling):
    assert line_loader("epc,time_s", f"{EPC_A},0", f"{spelling},1").ids == [EPC_A]


@pytest.mark.parametrize(
    "lines",
    [
        [
            "// 1/2/2024",
            "// Timestamp, EPC, RSSI",
            f"10:00:00;{EPC_A};-54,5",
            f"10:00:02;{EPC_B};-50",
        ],
        [f"1700000000,{EPC_A},1", f"1700000002,{EPC_B},1"],
        ["id,Code,When", f"1,{EPC_A},1700000000", f"2,{EPC_B},1700000002"],
        ["Date,Time,Tag ID", f"2024-01-01,23:59:59,{EPC_A}", f"2024-01-02,00:00:01,{EPC_B}"],
        ["Date,Time,Tag ID", f"45292,23:59:59,{EPC_A}", f"45293,00:00:01,{EPC_B}"],
        ["Expiry,EPC,Time", f"2031-05-06,{EPC_A},10:00:00", f"2029-01-01,{EPC_B},10:00:02"],
        [f"Filter: EPC={EPC_A}, Power=30", "epc,ms", f"{EPC_A},0", f"{EPC_B},2000"],
        [f"EPC, {EPC_A}, Time, 10:00:00, RSSI, -48", f"EPC, {EPC_B}, Time, 10:00:02, RSSI, -48"],
        [f"code={EPC_A} time=10:00:00", f"code={EPC_B} time=10:00:02"],
        ["epc,ms", f"urn:epc:raw:96.x{EPC_A},0", f"urn:epc:raw:96.x{EPC_B},2000"],
        ["<Door 1>", "epc,ms,note", f"{EPC_A},0,user={EPC_B}", f"{EPC_B},2000,user={EPC_A}"],
        ["epc,ms", "MDQle/cZTkAAAAAB,0", "MDQle_cZTkAAAAD_,2000"],
        [
            f"tag.report tag_id=0x{epc}, time=2024-01-01T10:00:0{second}.5"
            for epc, second in ((EPC_A, 0), (EPC_B, 2))
        ],
        [
            f"2024-01-01 10:00:0{second},250 INFO epc: {epc} rssi: -50"
            for epc, second in ((EPC_A, 0), (EPC_B, 2))
        ],
        [
            str({"EPC-96": epc.encode(), "LastSeenTimestampUTC": time_us})
            for epc, time_us in EPOCH_US_READS
        ],
        [
            json.dumps({"data": {"idHex": epc.lower()}, "timestamp": time_us})
            for epc, time_us in EPOCH_US_READS
        ],
        ["epc,host_time,reader_time_ms", f"{EPC_A},10:00:09,0", f"{EPC_B},10:00:09,2000"],
        ["epc,time,timestamp", f"{EPC_A},5,1700000000", f"{EPC_B},95,1700000002"],
        ["epc,time_s,timestamp", f"{EPC_A},5,1700000000", f"{EPC_B},7,1700000002"],
        ["epc,FirstSeen,LastSeen", f"{EPC_A},0,1700000000", f"{EPC_B},0,1700000002"],
        ["epc,FirstSeen,LastSeen", f"{EPC_A},1700000000,0", f"{EPC_B},1700000002,0"],
        ["epc,epcHex,timestamp", f"MDQl,{EPC_A},1700000000", f"MDQm,{EPC_B},1700000002"],
    ],
)
def test_load_log_each_column_layout_gives_same_reads(line_loader, lines):
    assert list_reads(line_loader(*lines)) == [(EPC_A, 0), (EPC_B, 2)]


@pytest.mark.parametrize("days", [("45292", "45294"), ("20240101", "20240103")])
def test_load_log_date_column_is_used_or_rejected(line_loader, days):
    lines = [f"{day},{EPC_A},10:00:00" for day in days]
    assert line_loader("date,epc,time", *lines).duration_s == 2 * 86_400
    with pytest.raises(InputError, match="column date: 'Monday' is not a date"):
        line_loader("date,epc,time", f"Monday,{EPC_A},10:00:00", f"Friday,{EPC_A},10:00:00")


def test_load_log_json_event_stream_skips_other_events(line_loader):
    def format_event(epc, second):
        read = {"epc": "unused", "epcHex": epc, "antennaPort": second}
        return json.dumps({"timestamp": f"2024-01-01T10:00:0{second}Z", "tagInventoryEvent": read})

    lines = [
        format_event(EPC_A, 1),
        "",
        '{"eventType": "keepalive"}',
        "data: " + format_event(EPC_B, 2),
        format_event(EPC_B, 3),
    ]
    log = line_loader(*lines, format_event(EPC_A, 4)[:-30], end="")
    assert list_reads(log) == [(EPC_A, 0), (EPC_B, 1), (EPC_B, 2)]
    assert log.skipped == {"the line has no epcHex": [3], "the last line is cut off": [6]}
    assert line_loader(*lines, where={"antennaPort": "3"}).reads == 1
    with pytest.raises(InputError, match="line 1 holds 2 reads"):
        line_loader(f"epc={EPC_A} time=1 epc={EPC_B} time=2")


JSON_READS = [{"tag": {"epc": epc}, "time": time_us} for epc, time_us in EPOCH_US_READS]


def group_digits(epc, group_size):
    return " ".join(epc[start : start + group_size] for start in range(0, len(epc), group_size))


@pytest.mark.parametrize(
    "lines",
    [
        [json.dumps(JSON_READS)],
        [json.dumps({"reader": "door", "reads": JSON_READS}, indent=2)],
        [json.dumps(read, indent=2) for read in JSON_READS],
        [
            f"Tag:{group_digits(EPC_A, 4)}, Disc:2024/03/13 10:00:00",
            f"Tag:{group_digits(EPC_B, 4)}, Disc:2024/03/13 10:00:02",
        ],
        [f"EPC: {group_digits(epc, 2)} time: {time_us}" for epc, time_us in EPOCH_US_READS],
        [
            f"[10:00:00.5] EPC: {group_digits(EPC_A, 8)}",
            f"[10:00:02.5] EPC: {group_digits(EPC_B, 8)}",
        ],
        [f"{time_us} {epc} -50" for epc, time_us in EPOCH_US_READS],
        [
            "  Tag ID     Read time",
            f"  {EPC_A}  2024-03-13 10:00:00",
            f"  {EPC_B}  2024-03-13 10:00:02",
        ],
    ],
)
def test_load_log_json_and_space_separated_layouts_give_same_reads(line_loader, lines):
    log = line_loader(*lines)
    assert (list_reads(log), log.skipped) == ([(EPC_A, 0), (EPC_B, 2)], {})


def test_load_log_batch_line_applies_its_time_to_all_reads(line_loader):
    batch = "2024-03-13 10:00:0{},250 INFO saw tag(s): [{{'EPC-96': b'{}'}}, {{'EPC-96': b'{}'}}]"
    log = line_loader(batch.format(0, EPC_A, EPC_B), batch.format(2, EPC_B, EPC_A))
    assert list_reads(log) == [(EPC_A, 0), (EPC_B, 0), (EPC_A, 2), (EPC_B, 2)]


def test_load_log_indented_json_reports_skipped_record_number(line_loader):
    log = line_loader(json.dumps([JSON_READS[0], {"tag": {"epc": EPC_A}}, JSON_READS[1]], indent=1))
    assert (log.skipped, log.row_unit) == ({"the time is missing or damaged": [2]}, "record")


@pytest.mark.parametrize("row_template", ["{},{}", "epc={} time={}", '{{"epc": "{}", "time": {}}}'])
def test_load_log_uri_is_kept_as_id(line_loader, row_template):
    uris = [
        (f"urn:epc:id:sgtin:0614141.812345.{serial}", time_us)
        for serial, (_, time_us) in enumerate(EPOCH_US_READS)
    ]
    log = line_loader("epc,time", *(row_template.format(*read) for read in uris))
    assert list_reads(log) == [(uris[0][0].upper(), 0), (uris[1][0].upper(), 2)]


def test_load_log_epc_column_selects_any_key(line_loader):
    lines = [
        f"data: {json.dumps({'data': epc, 'time': time_us})}" for epc, time_us in EPOCH_US_READS
    ]
    assert list_reads(line_loader(*lines, epc_column="data")) == [(EPC_A, 0), (EPC_B, 2)]


def test_load_log_invalid_time_format_raises_input_error(line_loader):
    with pytest.raises(InputError, match="is not a time in a known form"):
        line_loader("epc,time", f"{EPC_A},1010", time_format="%H%H")


def test_load_log_truncated_key_value_epc_is_skipped(line_loader):
    log = line_loader(
        *(f"ms={ms} epc={epc}" for ms, epc in enumerate([EPC_A, EPC_B, EPC_A, EPC_B[:12]])), end=""
    )
    assert (log.ids, log.skipped) == ([EPC_A, EPC_B], {"the line is cut off": [4]})


def test_load_log_first_and_last_seen_columns_set_end_times(line_loader):
    log = line_loader(
        "EPC,First Seen,Last Seen", f"{EPC_A},10:00:00,10:00:09", f"{EPC_B},10:00:01,10:00:02"
    )
    assert log.until_ns.tolist() == [9e9, 2e9]


def test_load_log_constant_first_seen_falls_back_to_last_seen(line_loader):
    log = line_loader(
        "EPC,First Seen,Last Seen", f"{EPC_A},10:00:00,10:00:00", f"{EPC_A},10:00:00,10:05:00"
    )
    assert (list_reads(log), log.until_ns.tolist()) == ([(EPC_A, 0), (EPC_A, 300)], [0, 300e9])


def test_load_log_anonymised_ids_are_normalized(line_loader):
    assert line_loader("epc,ms", "7,0", "1204,1", "7.0,2").ids == ["1204", "7"]
    assert line_loader("tag,ms", "box_1,0", "Box_1,1", "box_2,2").ids == ["BOX_1", "BOX_2"]


def test_load_log_invalid_rows_are_listed_by_reason(line_loader):
    valid_rows = [f"170000000{second},{EPC_A}" for second in range(6)]
    invalid_rows = ["1700000003,NO READ", f"0,{EPC_B}", "1700000003", f"1700000003,{EPC_B},7"]
    log = line_loader("time,epc", *valid_rows, *invalid_rows, f"1700000009,{EPC_B[:12]}", end="")
    assert (log.reads, log.ids, log.summary()["skipped"]) == (6, [EPC_A], 5)
    assert log.skipped["the time is missing or damaged"] == [9]
    assert log.skipped["the line is cut off"] == [10, 12]


@pytest.mark.parametrize(
    ("lines", "parameter", "value", "duration_s"),
    [
        (["epc,time", f"{EPC_A},100", f"{EPC_B},2100"], "time_unit", "ms", 2),
        (["epc,time", f"{EPC_A},45352.5", f"{EPC_B},45352.75"], "time_unit", "days", 21_600),
        (
            ["epc,time", f"{EPC_A},1/2/24 10:00", f"{EPC_B},2/2/24 10:00"],
            "date_order",
            "dmy",
            86_400,
        ),
        (["epc,time", f"{EPC_A},59:58", f"{EPC_B},59:59"], "time_format", "%M:%S", 1),
        (["epc,time", f"{EPC_A},10h00", f"{EPC_B},10h01"], "time_format", "%Hh%M", 60),
        (["epc,time", f"{EPC_A},1h0.5", f"{EPC_B},1h2.75"], "time_format", "%Hh%S.%f", 2.25),
        (["epc,time", f"{EPC_A},21:00", f"{EPC_B},06:00"], "start_time", "20:00", 9 * 3600),
        (["epc,time", f"{EPC_A},21:00", f"{EPC_B},06:00"], "start_time", "0:00", 15 * 3600),
        (["epc,time_s", f'{EPC_A},"1,250"', f'{EPC_B},"3,250"'], "decimal_mark", ",", 2),
        (["epc,time_s,ms", f"{EPC_A},0,0", f"{EPC_B},60,2000"], "time_column", "ms", 2),
        (["old,new,ms", f"{EPC_A},{EPC_B},0", f"{EPC_B},{EPC_A},2000"], "epc_column", "new", 2),
        (["epc,x", f"{EPC_A},1", f"{EPC_B},2"], "time_column", None, None),
    ],
)
def test_load_log_ambiguous_log_error_names_parameter(
    line_loader, lines, parameter, value, duration_s
):
    with pytest.raises(InputError, match=f"`{parameter}`"):
        line_loader(*lines)
    if value:
        assert line_loader(*lines, **{parameter: value}).duration_s == duration_s


def test_load_log_where_keeps_matching_rows(line_loader):
    lines = ["epc,ms,Run", f"{EPC_A},0,1", f"{EPC_B},0,2", f"{EPC_B},500,2"]
    assert list_reads(line_loader(*lines, where={"run": "2"})) == [(EPC_B, 0), (EPC_B, 0.5)]
    assert line_loader(*lines, where={"run": ["1", "2"]}).reads == 3
    with pytest.raises(InputError, match=r"no row has '3' in the column Run. Choose from 1, 2"):
        line_loader(*lines, where={"run": "3"})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["epc,time"], "no reads"),
        (["epc,time", f"{EPC_A},0", f"{EPC_B},0"], "times are missing: the column time is all 0"),
        ([f"EPC, {EPC_A}, Tag Count, 1", f"EPC, {EPC_B}, Tag Count, 2"], "times are missing"),
        (["epc,time", f"{EPC_A},Dec 31 23:59", f"{EPC_B},Jan 1 00:01"], "has no year"),
        (
            ["epc,time", f"{EPC_A},1.2.24 1:00 XYT", f"{EPC_B},1.2.24 1:00 XYST"],
            "unknown time zone",
        ),
        (["epc,ms", "3.0342570000000001e+23,0"], "was rounded"),
        (["epc,ms", "3.03426E+23,0"], "line 2, column epc: '3.03426E.23' was rounded"),
        (["epc,time", f"{EPC_A},1.7E+12"], "line 2, column time: '1.7E.12' was rounded"),
        (["epc,time_s", f"{EPC_A},0", f"{EPC_A},1", f"{EPC_A},1e308"], "line 4.*over 100 years"),
    ],
)
def test_load_log_unusable_log_raises_input_error(line_loader, lines, message):
    with pytest.raises(InputError, match=message):
        line_loader(*lines)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["epc,ms", *[f"{EPC_A},0"] * 400], "is larger than"),
        (["epc" + ",x" * 1000], "1000 columns"),
    ],
)
def test_load_log_exceeded_limit_raises_input_error(line_loader, monkeypatch, lines, message):
    monkeypatch.setattr("gen2emu.base.tables.reader.MAX_BYTES", 10_000)
    with pytest.raises(InputError, match=message):
        line_loader(*lines)


def test_load_log_first_and_last_seen_share_date_order_and_midnight(line_loader):
    header = "EPC,First Seen,Last Seen"
    assert line_loader(header, f"{EPC_A},23:59:58,00:00:03").duration_s == 5
    assert line_loader(header, f"{EPC_A},01/12/24 23:59:58,01/13/24 00:00:03").duration_s == 5
    assert line_loader(header, f"{EPC_A},14/03/2031 24:05:10,14/03/2031 24:05:15").duration_s == 5


def test_load_log_unpadded_hex_keeps_every_tag(line_loader):
    whole_ids = ["E2004A5512381150C3D1", "E2004A5512391150A7F2"] * 3
    ids = [*whole_ids, "E2004A551291150B6E", whole_ids[0][:13]]
    log = line_loader("epc,ms", *(f"{tag_id},{index}" for index, tag_id in enumerate(ids)))
    assert (log.tags, log.skipped) == (3, {"the EPC is missing or damaged": [9]})


def test_load_log_reply_with_valid_crc_gives_epc(line_loader):
    reply = "3000E2004216CB60601500951ED6B91F"  # sent by a real tag
    log = line_loader("epc,ms", f"{reply},0", f"{reply},1", f"{reply[:-1]}0,2")
    assert (log.ids, log.skipped) == ([reply[4:-4]], {"the EPC is missing or damaged": [4]})
    assert line_loader("epc,ms", f"{reply[:-1]}0,0").ids == [f"{reply[:-1]}0"]


def test_load_log_headerless_short_ids_are_detected(line_loader):
    log = line_loader("b'00020040',2031-03-14 09:20:10", "b'00020041',2031-03-14 09:20:15")
    assert list_reads(log) == [("00020040", 0), ("00020041", 5)]


def test_load_log_uris_of_one_item_give_one_tag(line_loader):
    uris = [
        "urn:epc:id:sgtin:0614141.812345.a%2F1",
        "urn:epc:tag:sgtin-198:3.0614141.812345.a%2F1",
        "https://id.gs1.org/01/80614141123458/21/a%2F1",
        "https://example.com/shop/01/80614141123458/10/LOT/21/a%2F1?17=311231",
        "urn:epc:id:sgtin:0614141.812345.A%2F1",
        "urn:epc:id:sscc:0614141.1234567890",
        "https://id.gs1.org/00/106141412345678908",
    ]
    log = line_loader(*(f"{uri},170000000{index}" for index, uri in enumerate(uris)))
    assert log.tag.tolist() == [2, 2, 2, 2, 0, 1, 1]


TIME_FORMATS = ["%H:%M:%S", "%M:%S.0", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%Y%m%d%H%M%S"]


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(st.tuples(st.sampled_from([EPC_A, EPC_B, EPC_A[:9], ""]), st.integers(0, 200_000))),
    st.sampled_from(TIME_FORMATS),
    st.sampled_from(["{},{}", "epc={} time='{}'", '{{"epc": "{}", "time": "{}"}}']),
    st.randoms(use_true_random=False),
)
def test_load_log_row_order_changes_no_result(tmp_path_factory, reads, time_format, template, rng):
    path, start = tmp_path_factory.getbasetemp() / "order.log", datetime(2031, 3, 11, 22)
    rows = [
        template.format(epc, (start + timedelta(seconds=offset_s)).strftime(time_format))
        for epc, offset_s in reads
    ]

    def load_rows(rows):
        path.write_text("\n".join(["epc,time", *rows, ""]))
        try:
            log = load_log(path)
        except InputError:
            return None
        return list_reads(log), log.until_ns.tolist(), log.summary()["skipped"]

    assert load_rows(rows) == load_rows(sorted(rows)) == load_rows(rng.sample(rows, len(rows)))


def test_load_log_times_of_day_sorted_by_epc_stay_in_one_day(line_loader):
    rows = [
        f"{epc},{hour}:00:0{second}"
        for epc, second in ((EPC_A, 0), (EPC_B, 3))
        for hour in (6, 10, 14, 18, 21)
    ]
    assert line_loader("EPC,Time", *rows).duration_s == 54_003


FUZZ_CELLS = [
    *(
        EPC_A,
        EPC_B,
        "7",
        "",
        '"',
        "'",
        "b'\\x",
        "MDQle/cZTkAAAAAB",
        "0",
        "-1",
        "1e308",
        "1,5",
        "45292",
        "é",
    ),
    *("1700000000", "10:00:00", "1/2/24", "31 Feb 2024 1:00", "9999-12-31T23:59:59Z", "\0"),
    *("20240131235959", "epc=", "time:", "{", "date", "last seen", "first seen", "ms", "epc"),
    *("[", "}", '{"epc": "AAAA"}', f'{{"epc":"{EPC_A}","time_s":1}}', "urn:epc:1"),
    *("<a>", "</a>", f"<epc>{EPC_A}</epc>", '{"a": [', "]}", "{'epc': b'AAAA'", "24:00", "1:02.5"),
    *("CET", "+99:99", "Mar 1", '{"epc": "\\ud800", "ms": [true]}', "https://a/01/1/21", "{}"),
]


@given(
    st.lists(st.lists(st.sampled_from(FUZZ_CELLS), max_size=4), max_size=5), st.sampled_from(",; ")
)
def test_load_log_arbitrary_text_loads_or_raises_input_error(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.log"
    for header in ("", "epc,time,date\n"):
        path.write_text(header + "\n".join(map(separator.join, rows)), encoding="utf-8")
        try:
            log = load_log(path)
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert log.time_ns[0] == 0 and (log.until_ns >= log.time_ns).all()
