import gzip
import io
import json
from datetime import datetime, timedelta
from pprint import pformat

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st
from pyarrow.parquet import write_table
from stored_runs import store_round_based_run

from gen2emu.base.errors import InputError
from gen2emu.scenarios import export_reads
from gen2emu.scenarios.logs.loader import load_log

EPC_A, EPC_B = "3034257BF7194E4000000001", "3034257BF7194E40000000FF"
START = datetime(2031, 3, 14, 23, 59, 58)
READS = [(EPC_A, START), (EPC_B, START), (EPC_A, START + timedelta(seconds=2))]
ISO_READS = [(epc, time.isoformat() + "Z") for epc, time in READS]
EPOCH_READS = [(epc, 1_931_246_410_000_000 + (time - START).seconds * 10**6) for epc, time in READS]
URN, LINK = "urn:epc:id:sgtin:4012345.011111.", "https://id.gs1.org/01/04012345111118/21/"
FIRST_TIME, LAST_TIME = "2031-03-14T09:20:10.000+01:00", "2031-03-14T08:20:12Z"


@pytest.fixture
def load_content(tmp_path):
    def load_content(content, **options):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_log(tmp_path / "log", **options)

    return load_content


def build_workbook(**rows_by_sheet):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def build_parquet(**columns):
    file = io.BytesIO()
    write_table(pa.table(columns), file)
    return file.getvalue()


def format_reads(template, reads=ISO_READS):
    return "".join(template.format(*read) for read in reads)


EPCIS_JSON = json.dumps(
    {
        "@context": ["https://ref.gs1.org/standards/epcis/epcis-context.jsonld", {"x": "urn:x"}],
        "creationDate": "2031-04-01T00:00:00Z",
        "epcisBody": {
            "eventList": [
                {
                    "eventTime": FIRST_TIME,
                    "recordTime": "2031-03-15T00:00:00Z",
                    "eventTimeZoneOffset": "+01:00",
                    "epcList": [f"{LINK}1", f"{LINK}2"],
                    "readPoint": {"id": "door"},
                },
                {
                    "eventTime": LAST_TIME,
                    "recordTime": "2031-03-16T00:00:00Z",
                    "childEPCs": [f"{URN}1"],
                    "readPoint": {"id": "shelf"},
                    "sensorElementList": [{"sensorMetadata": {"time": "2031-01-01T00:00:00Z"}}],
                },
            ]
        },
    }
)
EPCIS_XML = f"""<?xml version="1.0" encoding="UTF-8"?>
<epcis:EPCISDocument xmlns:epcis="urn:epcglobal:epcis:xsd:{{}}" creationDate="{LAST_TIME}">
<EPCISBody><EventList>
<ObjectEvent><eventTime>{FIRST_TIME}</eventTime><eventTimeZoneOffset>+01:00</eventTimeZoneOffset>
<epcList><epc>{URN}1</epc><epc>{URN}2</epc></epcList></ObjectEvent>
<extension><TransformationEvent><eventTime>{LAST_TIME}</eventTime>
<inputEPCList><epc>{{}}1</epc></inputEPCList></TransformationEvent></extension>
</EventList></EPCISBody></epcis:EPCISDocument>"""
SLLURP_BATCHES = [
    [
        {"EPC-96": epc.lower().encode(), "FirstSeenTimestampUTC": time_us, "AntennaID": (1,)}
        for epc, time_us in reads
    ]
    for reads in (EPOCH_READS[:2], EPOCH_READS[2:])
]
LOGS = {
    "csv": "epc,time\r\n" + format_reads("{},{}\r\n"),
    "epcis_json": EPCIS_JSON,
    "epcis_1.2_xml": EPCIS_XML.format(1, URN),
    "epcis_2.0_xml": EPCIS_XML.format(2, LINK),
    "xml_attributes": "<reads>" + format_reads('<read epc="{}" time="{}"/>') + "</reads>",
    "xml_sequence": format_reads(
        '<?xml version="1.0"?>\n<Tag><TagID>{}</TagID><DiscoveryTime>{}</DiscoveryTime></Tag>\n'
    ),
    "llrp_xml": format_reads(
        "<l:TagReportData xmlns:l='urn:llrp'>"
        "<l:EPC_96><l:EPC>{}</l:EPC></l:EPC_96><l:FirstSeenTimestampUTC>"
        "<l:Microseconds>{}</l:Microseconds></l:FirstSeenTimestampUTC></l:TagReportData>"
    ),
    "sllurp": "".join(
        f"2031-03-14 09:20:10,000 INFO: reader's tags: {pformat(batch)}\n"
        for batch in SLLURP_BATCHES
    ),
    "event_stream": format_reads(
        'event: tag\nid: 1\ndata: {{"data": "0x{}", "timestamp": {}}}\n\n', EPOCH_READS
    ),
    "json_batches": json.dumps({"time": FIRST_TIME, "epcs": [EPC_A, EPC_B]})
    + "\n"
    + json.dumps({"time": LAST_TIME, "epcs": [EPC_A]}),
    "json_nearest_time": format_reads(
        '{{"boot": {{"time": 5}}, "tag": {{"id": "{}", "time": "{}"}}}}\n'
    ),
    "json_unnamed_epc": json.dumps([{"code": epc, "ts": time} for epc, time in EPOCH_READS]),
    "json_columns": json.dumps(
        {"epc": dict(enumerate([EPC_A, EPC_B, EPC_A])), "ms": dict(enumerate([0, 0, 2000]))}
    ),
    "json_epc_keys": format_reads('{{"{}": {{"time": "{}"}}}}\n'),
    "json_truncated": json.dumps([{"epc": e, "ts": t} for e, t in EPOCH_READS * 2], indent=1)[:230],
    "parquet": build_parquet(
        epc=[bytes.fromhex(epc) for epc, _ in READS], time=[time for _, time in READS]
    ),
    "xlsx_dates": build_workbook(Reads=[["Door 1"], [], ["EPC", "Time"], *READS]),
    "xlsx_numbers": build_workbook(Reads=EPOCH_READS),
    "xlsx_date_and_time": build_workbook(
        Reads=[["EPC", "Date", "Time"], *([epc, t.date(), t.time()] for epc, t in READS)]
    ),
    "xlsx_sheets": build_workbook(
        About=[["Reader", "R420"]],
        Summary=[["EPC", "First Seen", "Count"], [EPC_A, START, 2], [EPC_B, START, 1]],
        Port1=[["EPC", "Time"], *READS[:2]],
        Port2=[["time", "epc"], READS[2][::-1]],
    ),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("name", LOGS)
def test_load_log_each_format_gives_same_reads(load_content, name, compress):
    content = LOGS[name]
    log = load_content(compress(content.encode() if isinstance(content, str) else content))
    assert (log.tags, log.time_ns.tolist()) == (2, [0, 0, 2e9])
    assert bool(log.skipped) == (name == "json_truncated")


def test_load_log_parquet_read_export_gives_its_reads(tmp_path):
    store_round_based_run(tmp_path / "run", rounds=1, population={"tags": 5})
    read_count = export_reads(tmp_path / "run", tmp_path / "reads.parquet")
    log = load_log(tmp_path / "reads.parquet")
    assert (log.reads, log.tags, log.time_column) == (read_count, 5, "time_s")


def test_load_log_where_filters_by_enclosing_object(load_content):
    assert load_content(EPCIS_JSON, where={"readPoint.id": "door"}).reads == 2


def test_load_log_record_without_time_does_not_inherit_from_sibling(load_content):
    records = [{"epc": EPC_A, "ts": FIRST_TIME}, {"epc": EPC_B}, {"ts": FIRST_TIME}]
    assert load_content(json.dumps(records)).skipped == {
        "the record has no epc": [3],
        "the time is missing or damaged": [2],
    }


def test_load_log_sheets_with_different_reads_need_sheet(load_content):
    workbook = build_workbook(
        Door=[["EPC", "Time"], *READS], Shelf=[["Tag", "ms", "Port"], [EPC_B, 0, 1], [EPC_B, 9, 2]]
    )
    with pytest.raises(InputError, match="set `sheet` to one of: Door, Shelf"):
        load_content(workbook)
    assert load_content(workbook, sheet="Shelf", where={"port": "2"}).reads == 1


INVALID_LOGS = {
    "has a DOCTYPE": '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>',
    "line 2: the XML is damaged": "<a>\n<epc></a>",
    "no XML element holds EPCs": "<a>1</a>",
    "nested over 64 levels": "<a>" * 100 + "</a>" * 100,
    "64 levels deep": '{"a":' * 5000,
    "over 1,000 keys": json.dumps([{f"key{index}": 1} for index in range(1001)]),
    "truncated gzip": gzip.compress(b"epc,time")[:-5],
    "larger than": gzip.compress(bytes(200_000)),
    "MB uncompressed": build_workbook(Reads=[["a" * 30_000 + str(index)] for index in range(5)]),
    "not UTF-8": gzip.compress("epc,time".encode("utf-16")),
    "not an intact xlsx": LOGS["xlsx_dates"][:-50],
    "damaged Parquet": LOGS["parquet"][:-5],
    "sheet Reads, row 2, column EPC.*rounded": build_workbook(Reads=[["EPC", "ms"], [3.1e23, 0]]),
}


@pytest.mark.parametrize("message", INVALID_LOGS)
def test_load_log_invalid_file_raises_input_error(load_content, monkeypatch, message):
    monkeypatch.setattr("gen2emu.base.tables.reader.MAX_BYTES", 100_000)
    with pytest.raises(InputError, match=message):
        load_content(INVALID_LOGS[message])


def test_load_log_sparse_sheet_is_rejected_before_allocation(load_content):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.worksheets[0]["A1"] = workbook.worksheets[0]["XFD20000"] = 1
    workbook.save(file)
    with pytest.raises(InputError, match="spans over 100,000,000 cells"):
        load_content(file.getvalue())


@given(st.sampled_from(list(LOGS)), st.integers(0, 9999), st.integers(0, 20), st.binary(max_size=3))
def test_load_log_damaged_file_loads_or_raises_input_error(
    tmp_path_factory, name, offset, length, replacement
):
    content, path = LOGS[name], tmp_path_factory.getbasetemp() / "damaged.log"
    data = bytearray(content.encode() if isinstance(content, str) else content)
    offset %= len(data)
    data[offset : offset + length] = replacement
    path.write_bytes(data)
    try:
        assert load_log(path).time_ns[0] == 0
    except InputError as error:
        assert str(path) in str(error)


def test_load_log_xlsx_cell_with_delimiters_stays_one_cell(load_content):
    note = 'a "b"\tc'
    rows = [["epc", "time", "note"], *([epc, time, note] for epc, time in READS)]
    log = load_content(build_workbook(reads=[*rows, [EPC_B, START, "d\ne"]]), where={"note": note})
    assert (log.reads, log.skipped) == (3, {})
