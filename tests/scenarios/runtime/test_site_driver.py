"""One site reader's schedule of antennas and channels, and the files of its result."""

import numpy as np
import pyarrow as pa
import pytest
from sites import (
    FORWARD_ANTENNA,
    make_group,
    make_site,
)

from gen2emu.scenarios import (
    run,
    tags_of,
)


def load_carrier_intervals(directory):
    """Return the start, end, antenna, power and frequency of each carrier-on interval."""
    trace = pa.ipc.open_stream(directory / "trace.arrows").read_all().to_pylist()
    switches = [row for row in trace if row["event"].startswith("carrier")]
    assert [row["event"] for row in switches[:4]] == ["carrier_on", "carrier_off"] * 2
    keys = ("antenna", "power_dbm", "frequency_khz")
    return np.array(
        [
            (on_row["start_ns"] / 1e9, off_row["start_ns"] / 1e9, *(on_row[key] for key in keys))
            for on_row, off_row in zip(switches[::2], switches[1::2], strict=True)
        ]
    ).T


def test_fcc_reader_uses_all_fifty_channels_before_repeating(tmp_path):
    run(make_site(make_group(2), reader={"channels": []}, duration_s=20, round_s=20), out=tmp_path)
    on_s, off_s, _, power_dbm, frequency_khz = load_carrier_intervals(tmp_path)
    assert (
        sorted(frequency_khz[:50]) == list(range(902_750, 927_251, 500)) != list(frequency_khz[:50])
    )
    assert list(frequency_khz[50:100]) == list(frequency_khz[:50]) and set(power_dbm) == {30}
    assert (off_s - on_s).max() < 0.4 and (on_s[1:] - off_s[:-1]).min() > 0.00099


def test_etsi_reader_on_one_channel_switches_off_every_four_seconds(tmp_path):
    run(
        make_site(make_group(2), reader={"region": "etsi", "channels": [2]}, duration_s=9),
        out=tmp_path,
    )
    on_s, off_s, _, power_dbm, frequency_khz = load_carrier_intervals(tmp_path)
    assert (off_s - on_s)[:2] == pytest.approx(3.98, abs=0.019)
    assert on_s[1:] - off_s[:-1] == pytest.approx(0.1) and set(frequency_khz) == {866_300}
    assert power_dbm == pytest.approx(35.15 - 5.5)  # 2 W ERP


def test_antennas_alternate_with_own_dwell_and_power_within_window(tmp_path):
    antennas = [
        FORWARD_ANTENNA | {"dwell_s": 0.05, "power_dbm": 20},
        FORWARD_ANTENNA | {"dwell_s": 0.15},
    ]
    reader = {"power_dbm": 25, "window_s": [0.2, 0.6]}
    run(make_site(make_group(2), antennas=antennas, reader=reader, duration_s=2), out=tmp_path)
    on_s, off_s, antenna, power_dbm, _ = load_carrier_intervals(tmp_path)
    assert set(zip(antenna, power_dbm, strict=True)) == {(1, 20), (2, 25)}
    assert np.bincount(antenna.astype(int), off_s - on_s)[1:] == pytest.approx([0.2, 0.6], abs=0.03)
    assert (on_s % 1).min() > 0.199 and (off_s % 1).max() < 0.601


def test_run_exceeding_regional_limits_adds_notes():
    site = make_site(make_group(2, tags=50), reader={"power_dbm": 32}, duration_s=3)
    power_note, dwell_note = run(site).summary["notes"]
    assert "32 dBm" in power_note and "allows 30.5 dBm" in power_note
    assert "stayed 2.99 s on one channel, but fcc allows 0.4 s" in dwell_note


def test_stored_tag_table_is_independent_of_chunk_size(monkeypatch, tmp_path):
    monkeypatch.setattr("gen2emu.scenarios.results.tag_table._TAGS_PER_CHUNK", 70)
    result = run("two-readers", out=tmp_path)
    assert tags_of(tmp_path).to_pylist() == tags_of(result).to_pylist()
