"""Each miss cause, on a site that is constructed to produce it, and `gen2emu why`."""

import pyarrow.parquet as parquet
import pytest
from sites import FORWARD_ANTENNA, make_group, make_site

from gen2emu.scenarios import misses, run, strays, why

TWO_READERS = {
    "readers": [{"name": "a"}, {"name": "b"}],
    "antennas": [FORWARD_ANTENNA | {"reader": "a"}, FORWARD_ANTENNA | {"reader": "b"}],
}
SINGLE_SLOT_READER = {"initial_q": 0, "q_estimator": "q-algorithm", "q_step": 1e-6}
TRANSIENT_GROUP = make_group(3, arrive_s=0.05, stay_s=0.02)


@pytest.mark.parametrize(
    ("group", "tables", "expected_cause", "expected_text"),
    [
        (make_group(30), {}, "never powered", "3.7 dB short of the -20 dBm"),
        (
            TRANSIENT_GROUP,
            {"reader": {"window_s": [0.1, 1]}},
            "never powered",
            "no antenna transmitted",
        ),
        (
            make_group(3, backscatter_loss_db=60),
            {},
            "reply too weak",
            "-97.5 dBm. This link needs -80.0",
        ),
        (make_group(3, flags="AABA"), {}, "flag already B", "its S2 flag"),
        (make_group(3), {"reader": {"filters": [{"mask": "FFFF"}]}}, "deselected", "SL flag"),
        (make_group(3, tags=2), {"reader": SINGLE_SLOT_READER}, "collided", "with another tag's"),
        (TRANSIENT_GROUP, {"reader": {"poll_s": 0.1}}, "out of time", "received no Query"),
        (make_group(3, tags=3000), {"reader": {"initial_q": 12}}, "out of time", "before its slot"),
        (make_group(3), TWO_READERS, "interference", "another reader's carrier"),
    ],
)
def test_why_missed_tag_reports_cause(group, tables, expected_cause, expected_text):
    result = run(make_site(group, **tables))
    missed_rows = misses(result).to_pylist()
    (explanation,) = why(result, missed_rows[0]["epc"])
    assert explanation.cause == expected_cause
    assert expected_text in explanation.text and explanation.advice
    assert result.summary["missed"][expected_cause] > 0.9 * len(missed_rows)
    assert sum(result.summary["missed"].values()) == len(missed_rows)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("why")
    groups = [
        make_group(3, name="[bold]near", epcs=["AAAA0001"]),
        make_group(30, name="far", tags=12),
        make_group(4, name="next door", stray=True, epcs=["AAAA0002"]),
        make_group(50, name="yard", stray=True, epcs=["AAAA0001"]),
    ]
    run(make_site(*groups), out=directory)
    return directory


def test_strays_stored_run_returns_only_read_strays(run_directory):
    assert strays(run_directory)["group"].to_pylist() == ["next door"]


def test_why_command_without_epc_lists_misses_and_strays(cli, run_directory):
    document = cli("why", run_directory, "--json").json
    assert (document["missed"], len(document["tags"])) == ({"never powered": 12}, 10)
    assert [stray["epc"] for stray in document["strays"]] == ["AAAA0002"]
    expected_ending = "Missed 12: 12 never powered.\nStrays read: 1.\n--limit lists more.\n"
    assert cli("why", run_directory).out.endswith(expected_ending)
    group_output = cli("why", run_directory, "--group", "Yard").out
    assert group_output.endswith("Missed 1: 1 never powered.\n")


def test_why_command_unnormalized_epc_explains_every_matching_tag(cli, run_directory):
    outcome = cli("why", run_directory, "0xaaaa 0001")
    assert outcome.status == 0 and "AAAA0001 ([bold]near): read\n  Reads: 1" in outcome.out
    assert "AAAA0001 (yard): never powered" in outcome.out


def assert_why_fails(cli, arguments, expected_message):
    outcome = cli("why", *arguments)
    assert outcome.status == 2 and expected_message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["BEEF"], "no tag on this site has the EPC 'BEEF'"),
        (["a0002"], "Did you mean AAAA0002?"),
        (["--group", "yadr"], "Did you mean yard"),
        (["--reader", "east"], "no reader named"),
        (["AAAA0001", "--group", "yard"], "not both"),
    ],
)
def test_why_command_invalid_argument_exits_2(cli, run_directory, arguments, message):
    assert_why_fails(cli, [run_directory, *arguments], message)


def test_why_command_missing_or_invalid_tag_table_exits_2(cli, run_directory, tmp_path):
    assert_why_fails(cli, [tmp_path], "has no results.jsonl")
    cli("run", "warehouse", "--in-process", "--set", "rounds=1", "--out", tmp_path)
    assert_why_fails(cli, [tmp_path], "round-based run")
    table, path = parquet.read_table(run_directory / "tags.parquet"), tmp_path / "tags.parquet"
    parquet.write_table(table.replace_schema_metadata({"gen2emu.tags": "2"}), path)
    assert_why_fails(cli, [tmp_path], "format version 2")
    path.write_bytes(path.read_bytes()[:-20])
    assert_why_fails(cli, [tmp_path], "is damaged")


def test_why_command_two_readers_explains_each_separately(cli, tmp_path):
    readers = [{"name": "a", "window_s": [0, 0.1]}, {"name": "b", "window_s": [0.1, 1]}]
    site = make_site(make_group(3, epcs=["AAAA"]), **TWO_READERS | {"readers": readers})
    run(site, out=tmp_path)
    assert "b, flag already B: " in cli("why", tmp_path, "AAAA").out
    assert cli("why", tmp_path, "--json").json["missed"] == {}
    assert cli("why", tmp_path, "--reader", "B", "--json").json["missed"] == {"flag already B": 1}
