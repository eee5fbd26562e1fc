"""Every format that release 0.1.0 stored still opens, complete.

The files in 0.1.0/ were written by that release and must never be regenerated. The expected values
are those that it reported, or are read here with the standard library and pyarrow.
"""

import json
import shutil
import tomllib
from pathlib import Path

import pyarrow.parquet
import pytest

from gen2emu.audit import audit
from gen2emu.base.errors import InputError
from gen2emu.estimators import count_tags
from gen2emu.estimators.churn.store import load_scans
from gen2emu.phy.recordings import decode
from gen2emu.scenarios import (
    export_reads,
    from_dict,
    load,
    misses,
    read_results,
    run_sweep,
    tags_of,
    write_report,
)
from gen2emu.scenarios.sweep.migration import remove_newer_keys

RELEASE_DIRECTORY = Path(__file__).with_name("0.1.0")
RUN_NAMES = ["rounds", "site", "iq"]


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def assert_contains(actual, expected):
    """Assert that `actual` has all of `expected`. A later release may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    "path", sorted(RELEASE_DIRECTORY.glob("scenarios/*.toml")), ids=lambda path: path.stem
)
def test_load_opens_scenario_file(path):
    document, scenario = tomllib.loads(path.read_text("utf-8")), load(path)
    assert scenario.seed == document.get("seed", 1)
    assert scenario.population.tags == document.get("population", {}).get("tags", 0)
    group_names = [group.name for group in getattr(scenario, "groups", [])]
    assert group_names == [group["name"] for group in document.get("groups", [])]
    assert len(scenario.expect) == len(document.get("expect", []))


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_read_results_returns_every_stored_value(run_name):
    header, *rounds, footer = read_json_lines(RELEASE_DIRECTORY / run_name / "results.jsonl")
    result = read_results(RELEASE_DIRECTORY / run_name)
    assert result.complete
    assert_contains(result.scenario, header["scenario"])
    assert_contains(result.rounds, rounds)
    assert_contains(result.summary, footer["end"])
    assert_contains(from_dict(result.scenario).model_dump(mode="json"), header["scenario"])


@pytest.mark.parametrize(
    ("run_name", "command_count", "reply_count"),
    [("rounds", 2178, 1303), ("site", 638, 100), ("iq", 95, 81)],
)
def test_audit_reads_every_frame_of_trace(run_name, command_count, reply_count):
    report = audit(RELEASE_DIRECTORY / run_name / "trace.arrows")
    assert (report.commands, report.replies, report.passed) == (command_count, reply_count, True)


@pytest.mark.parametrize("round_number", [1, 2, 3])
def test_load_scans_returns_every_slot(round_number):
    path = RELEASE_DIRECTORY / "rounds" / "scans" / f"round-{round_number}.json"
    (stored,), (scan,) = json.loads(path.read_text("utf-8"))["scans"], load_scans(path)
    assert (scan.frame, scan.seed, scan.may_capture) == (256, stored["seed"], False)
    assert "".join(map(str, scan.states)) == stored["states"]


def test_tags_of_returns_every_row_of_tag_table():
    directory = RELEASE_DIRECTORY / "site"
    stored_rows = pyarrow.parquet.read_table(directory / "tags.parquet").to_pylist()
    assert len(stored_rows) == 70  # 60 on the pallet, and 10 strays
    assert_contains(tags_of(directory).to_pylist(), stored_rows)
    assert misses(directory)["cause"].to_pylist() == ["never powered"] * 22


def test_export_reads_reproduces_read_export(tmp_path):
    stored = pyarrow.parquet.read_table(RELEASE_DIRECTORY / "reads.parquet")
    export_reads(RELEASE_DIRECTORY / "site", tmp_path / "reads.parquet")
    exported = pyarrow.parquet.read_table(tmp_path / "reads.parquet")
    assert len(stored) == 38
    assert exported.select(stored.column_names).equals(stored)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_write_report_renders_stored_run(run_name, tmp_path):
    write_report(RELEASE_DIRECTORY / run_name, tmp_path / "report.html")
    scenario_name = read_results(RELEASE_DIRECTORY / run_name).scenario["name"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert scenario_name in page and "<svg" in page


def test_decode_opens_sigmf_recording():
    decoded = decode(RELEASE_DIRECTORY / "iq" / "iq.sigmf-meta")
    serials = [0x03, 0x0D, 0x14, 0x07, 0x06, 0x0E]
    assert decoded.epcs == {f"3034257BF7194E40{serial:08X}": 1 for serial in serials}


def test_count_tags_opens_model_file():
    assert count_tags(55, 79, 122, method=RELEASE_DIRECTORY / "model.json") == 406


def resume_sweep(directory, seed_count):
    return run_sweep(
        RELEASE_DIRECTORY / "scenarios" / "warehouse.toml",
        {"population.tags": [50, 80]},
        settings={"rounds": 2},
        seeds=seed_count,
        workers=1,
        out=shutil.copytree(RELEASE_DIRECTORY / "sweep", directory / "sweep"),
    )


def test_run_sweep_reuses_every_journal_entry(tmp_path):
    _, *entries = read_json_lines(RELEASE_DIRECTORY / "sweep" / "runs.jsonl")
    sweep = resume_sweep(tmp_path, seed_count=2)
    assert sweep.reused == 4
    assert [run.metrics for run in sweep.runs] == [entry["metrics"] for entry in entries]


def test_run_sweep_does_not_mix_releases(tmp_path):
    with pytest.raises(InputError, match="version differ"):
        resume_sweep(tmp_path, seed_count=3)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_remove_newer_keys_gives_stored_scenario(run_name):
    stored = read_json_lines(RELEASE_DIRECTORY / run_name / "results.jsonl")[0]["scenario"]
    document = from_dict(stored).model_dump(mode="json")
    remove_newer_keys(document)
    assert document == stored
