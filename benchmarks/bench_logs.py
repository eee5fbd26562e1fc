"""Time the loading of read logs in several formats, and their replay."""

import gzip
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import write_table

from gen2emu.base.tables.conversion import compute
from gen2emu.scenarios import load_log

from .harness import Measurement, measure_median_s, run_command

ROW_COUNT = 1_000_000
READS_PER_S = 280
START_US = 1_700_000_000_000_000


def _format_numbers(values: Any) -> pa.Array:
    return pa.array(values).cast(pa.string())


def _format_times(times_us: Any, time_format: str) -> pa.Array:
    return compute.strftime(pa.array(times_us, pa.timestamp("us")), time_format)


def _format_iso_times(times_us: Any) -> pa.Array:
    return _format_times(times_us, "%Y-%m-%dT%H:%M:%SZ")


# Each format's header, and a function that returns the fragments of its rows.
LOG_FORMATS: dict[str, tuple[str, Callable[[pa.Array, Any], list[Any]]]] = {
    "epoch µs": (
        "epc,FirstSeenTime,LastSeenTime,Channel,PeakRSSI,PhaseAngle",
        lambda epcs, times_us: [
            epcs,
            ",",
            _format_numbers(times_us),
            ",0,920.625,-57.5,",
            _format_numbers(times_us % 6283 / 1e3),
        ],
    ),
    "ISO times, semicolons": (
        "// Timestamp, EPC, TID, Antenna, RSSI, Frequency, Hostname, PhaseAngle",
        lambda epcs, times_us: [
            _format_iso_times(times_us),
            ";",
            epcs,
            ";;3;-54,5;918,75;reader-7;",
        ],
    ),
    "quoted decimal commas": (
        "time,epc,rssi",
        lambda epcs, times_us: [
            *(
                '"',
                _format_numbers(times_us // 10**6),
                ",",
                compute.utf8_lpad(_format_numbers(times_us % 10**6), 6, "0"),
            ),
            *("\",b'", compute.ascii_lower(epcs), '\',"-54,5"'),
        ],
    ),
    "US dates": (
        "Tag ID,Antenna,Read Time",
        lambda epcs, times_us: [epcs, ",1,", _format_times(times_us, "%m/%d/%Y %I:%M:%S %p")],
    ),
    "dates with zone names": (
        "EPC,Timestamp",
        lambda epcs, times_us: [epcs, ",", _format_times(times_us, "%a %d %b %Y %H:%M:%S CET")],
    ),
    "JSON lines": (
        "",
        lambda epcs, times_us: [
            *(
                '{"timestamp":"',
                _format_iso_times(times_us),
                '","tagInventoryEvent":{"epcHex":"',
                epcs,
            ),
            '","antennaPort":1,"peakRssiCdbm":-5450}}',
        ],
    ),
    "JSON lines of 260 bytes": (
        "",
        lambda epcs, times_us: [
            '{"data":{"CRC":"8f1b","PC":"3000","TID":"e2801160200074cf085b0909","antenna":1,',
            *(
                '"channel":915.25,"eventNum":',
                _format_numbers(times_us % 10**6),
                ',"format":"epc","idHex":"',
                epcs,
            ),
            *(
                '","peakRssi":-54,"phase":12.5,"reads":1},"timestamp":"',
                _format_iso_times(times_us),
            ),
            '","type":"INVENTORY"}',
        ],
    ),
}


def _write_log(
    path: Path, format_name: str, row_count: int, max_tag_count: int
) -> tuple[int, int, float]:
    """Write random reads and a truncated last line. Return the reads, tags and duration in s."""
    rng, span_us = np.random.default_rng(), row_count * 10**6 // READS_PER_S
    times_us = np.sort(rng.integers(span_us, size=row_count))
    # Each tag is read during a window of about one minute.
    window_us = 60 * 10**6
    jittered_times_us = times_us + rng.integers(window_us, size=row_count)
    serials = jittered_times_us * max_tag_count // (span_us + window_us)
    all_epcs = pa.array([f"3034257BF7194E40{serial:08X}" for serial in range(max_tag_count)])
    header, build_fragments = LOG_FORMATS[format_name]
    fragments = build_fragments(all_epcs.take(serials), START_US + times_us)
    lines = compute.binary_join_element_wise(*fragments, "\n", "")
    with path.open("wb") as file:
        file.write(f"{header}\n".encode())
        file.write(lines.buffers()[2][: compute.sum(compute.binary_length(lines)).as_py()])
        file.write(b"30")
    return row_count, np.unique(serials).size, np.ptp(times_us) / 1e6


def _measure_load(path: Path, format_name: str, row_count: int, max_tag_count: int) -> Measurement:
    read_count, tag_count, duration_s = _write_log(path, format_name, row_count, max_tag_count)

    def load_and_verify() -> None:
        log = load_log(path)
        assert (log.reads, log.tags, log.duration_s) == (read_count, tag_count, duration_s)
        assert log.summary()["skipped"] == 1

    label = f"load a log of {row_count:,} rows and {tag_count:,} tags: {format_name}"
    load_s = measure_median_s(load_and_verify, repeat_count=3 if row_count <= ROW_COUNT else 1)
    return Measurement(label, load_s, "s", max_value=3 if row_count == ROW_COUNT else None)


def _measure_containers(path: Path) -> Iterator[Measurement]:
    """Load the same reads from each format that is not one line of text per read."""
    read_count, tag_count, _ = _write_log(path, "epoch µs", ROW_COUNT, 5000)
    text = path.read_bytes()
    reads = [line.split(",")[:2] for line in text.decode().splitlines()[1:-1]]
    events = [
        (reads[start][1], [epc for epc, _ in reads[start : start + 20]])
        for start in range(0, read_count, 20)
    ]

    def write_epcis_json() -> None:
        event_list = [{"eventTime": time_us, "epcList": epcs} for time_us, epcs in events]
        path.write_text(json.dumps({"epcisBody": {"eventList": event_list}}))

    def write_epcis_xml() -> None:
        elements = "".join(
            f"<ObjectEvent><eventTime>{time_us}</eventTime><epcList><epc>"
            f"{'</epc><epc>'.join(epcs)}</epc></epcList></ObjectEvent>"
            for time_us, epcs in events
        )
        path.write_text(f"<EventList>{elements}</EventList>")

    def write_json_array() -> None:
        path.write_text(json.dumps([{"epc": epc, "time": int(time_us)} for epc, time_us in reads]))

    def write_parquet() -> None:
        epcs, times_us = map(pa.array, zip(*reads, strict=True))
        write_table(pa.table({"epc": epcs, "time": times_us.cast(pa.int64())}), path)

    def load_and_verify() -> None:
        log = load_log(path)
        assert (log.reads, log.tags) == (read_count, tag_count)

    writers: dict[str, Callable[[], object]] = {
        "gzip": lambda: path.write_bytes(gzip.compress(text, 1)),
        "Parquet": write_parquet,
        "JSON array": write_json_array,
        "EPCIS JSON": write_epcis_json,
        "EPCIS XML": write_epcis_xml,
    }
    for format_name, write_file in writers.items():
        write_file()
        load_s = measure_median_s(load_and_verify, repeat_count=3)
        yield Measurement(
            f"load a log of {read_count:,} rows: {format_name}", load_s, "s", max_value=3
        )


def _measure_replay(path: Path, row_count: int) -> Iterator[Measurement]:
    read_count, tag_count, duration_s = _write_log(
        path, "ISO times, semicolons", row_count, row_count // 200
    )
    command_run = run_command("replay", path, "--json")
    summary = json.loads(command_run.stdout)
    assert summary["reads"] == read_count and summary["tags"] == summary["tags_read"] == tag_count
    label = f"replay of {row_count:,} rows over {duration_s:,.0f} s, whole command"
    yield Measurement(label, command_run.wall_s, "s")
    yield Measurement(f"{label}: peak memory", command_run.peak_mb, "MB")


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        for format_name in LOG_FORMATS:
            yield _measure_load(path, format_name, ROW_COUNT, 5000)
        yield from _measure_containers(path)
        for row_count, max_tag_count in (
            (ROW_COUNT, 500_000),
            (ROW_COUNT // 100, 50),
            (10 * ROW_COUNT, 50_000),
        ):
            yield _measure_load(path, "epoch µs", row_count, max_tag_count)
        list(_measure_replay(path, 1000))  # warms the compile cache
        for row_count in (ROW_COUNT // 100, ROW_COUNT // 10, ROW_COUNT):
            yield from _measure_replay(path, row_count)
