"""Replay of read logs."""

import pytest

from gen2emu.base.errors import InputError
from gen2emu.scenarios import (
    load_log,
    read_results,
    replay,
)
from gen2emu.scenarios.logs.presence_intervals import derive_epcs, find_presence_intervals

EPC_A, EPC_B, EPC_C = (f"3034257BF7194E400000000{serial}" for serial in "123")


@pytest.fixture
def write_log(tmp_path):
    def write_reads(reads):
        path = tmp_path / "door.csv"
        path.write_text("epc,time_s\n" + "".join(f"{epc},{time_s}\n" for epc, time_s in reads))
        return path

    return write_reads


def make_periodic_reads(epc, first_s, last_s, step_s=0.25):
    return [
        (epc, first_s + index * step_s) for index in range(round((last_s - first_s) / step_s) + 1)
    ]


def test_find_presence_intervals_gap_above_hold_splits_interval(write_log):
    intervals = find_presence_intervals(
        load_log(write_log([(EPC_A, 0), (EPC_A, 1), (EPC_B, 2), (EPC_A, 5), (EPC_A, 100)])),
        hold_s=2,
    )
    assert intervals.tag_index.tolist() == [0, 1, 0, 0]
    assert (intervals.enter_ns / 1e9).tolist() == [0, 2, 5, 100]
    assert (intervals.leave_ns / 1e9).tolist() == [3, 4, 7, 102]
    assert (intervals.active_periods_ns / 1e9).tolist() == [[0, 5], [100, 100]]


def test_find_presence_intervals_default_hold_exceeds_read_interval(write_log):
    intervals = find_presence_intervals(
        load_log(write_log(make_periodic_reads(EPC_A, 0, 60, step_s=5)))
    )
    assert (intervals.hold_s, len(intervals.tag_index)) == (10, 1)


def test_derive_epcs_distinct_ids_give_distinct_epcs():
    assert derive_epcs([EPC_A, "3000"]) == [EPC_A, "3000"]
    assert derive_epcs(["7", "1000"]) == ["7".zfill(24), "1000".zfill(24)]
    for ids in (["BOX_1", "BOX_2"], ["7", "07", "0007"]):
        assert len({bytes.fromhex(epc) for epc in derive_epcs(ids)}) == len(ids)


def test_replay_ground_truth_matches_log(write_log):
    result = replay(
        write_log(
            make_periodic_reads(EPC_A, 0, 6)
            + make_periodic_reads(EPC_B, 1, 2)
            + make_periodic_reads(EPC_B, 5, 6)
        ),
        period_s=0.8,
    )
    ground_truths = [report["truth"] for report in result.rounds]
    assert [report["start_us"] for report in result.rounds] == [*range(0, 6_000_000, 800_000), 6e6]
    assert [truth["present"] for truth in ground_truths] == [1, 1, 2, 2, 1, 1, 1, 2, 2]
    assert [truth["departed"] for truth in ground_truths] == [0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert [truth["new"] for truth in ground_truths] == [1, 0, 1, 0, 0, 0, 0, 1, 0]
    assert [report["inventory"]["identified"] for report in result.rounds] == [
        truth["present"] for truth in ground_truths
    ]


def test_replay_tag_returning_between_rounds_is_not_churn(write_log):
    second_round = replay(write_log([(EPC_A, 0), (EPC_A, 4)]), period_s=4).rounds[1]
    assert second_round["truth"] == {"present": 1, "departed": 0, "remaining": 1, "new": 0}
    assert second_round["churn"]["ece"]["new"] == 0


def test_replay_air_time_excludes_inactive_periods(write_log):
    year_s = 365 * 86_400
    result = replay(
        write_log(
            make_periodic_reads(EPC_A, 0, 2)
            + make_periodic_reads(EPC_B, year_s, year_s + 1)
            + [(EPC_C, 2 * year_s)]
        )
    )
    assert 3 <= result.air_us / 1e6 < 3.5
    assert result.rounds[-1]["start_us"] == 2e6 * year_s
    assert (result.summary["runs"], result.summary["tags_read"]) == (3, 3)


def test_replay_default_period_reads_briefly_present_tag(write_log, monkeypatch):
    monkeypatch.setattr("gen2emu.scenarios.logs.playback._STEADY_STATE_ROUND_COUNT", 10)
    path = write_log([*make_periodic_reads(EPC_A, 0, 600), (EPC_B, 333.3)])
    result = replay(path)
    assert (result.summary["unread"], len(result.rounds) < 20) == ([], True)
    assert replay(path, period_s=60).summary["unread"] == [EPC_B]


def test_replay_reversed_rows_give_same_rounds(write_log):
    reads = (
        make_periodic_reads(EPC_A, 0, 1)
        + make_periodic_reads(EPC_B, 0, 1)
        + make_periodic_reads(EPC_C, 0.5, 1)
    )
    assert replay(write_log(reads)).rounds == replay(write_log(reads[::-1])).rounds


def test_replay_command_reports_skipped_rows_and_stores_result(cli, write_log, tmp_path):
    path = write_log([(EPC_A, 0), (EPC_B, 0.2), (EPC_B, "never")])
    outcome = cli(
        "replay", path, "--json", "--set", "reader.q_estimator=q-algorithm", "--out", tmp_path / "o"
    )
    assert (
        outcome.status,
        outcome.json["reads"],
        outcome.json["tags"],
        outcome.json["skipped"],
    ) == (
        0,
        2,
        2,
        1,
    )
    assert "skipped 1 row (line 4): the time is missing" in outcome.err
    assert read_results(tmp_path / "o").to_json() == outcome.json
    assert "The reader read 2 of 2 tags." in cli("replay", path).out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "population.tags=5"], "--set population.tags: the log determines the tags"),
        (["--hold", "nan"], "--hold is nan"),
        (["--where", "run"], "COLUMN=VALUE"),
        (["--time-unit", "msec"], "Did you mean ms?"),
        (["--epc-column", "epcs"], "has no column epcs. Did you mean epc?"),
    ],
)
def test_replay_command_invalid_option_exits_with_2(cli, write_log, options, message):
    outcome = cli("replay", write_log([(EPC_A, 0)]), *options)
    assert outcome.status == 2 and message in outcome.err


def test_replay_too_many_rounds_raises_input_error(write_log, monkeypatch):
    path = write_log([(EPC_A, 0), (EPC_A, 20)])
    with pytest.raises(InputError, match="over 1,000,000 rounds"):
        replay(path, period_s=1e-5)
    monkeypatch.setattr("gen2emu.scenarios.logs.playback.MAX_ROUNDS", 5)
    with pytest.raises(InputError, match="over 5 rounds"):
        replay(path, period_s=0)


def test_replay_command_itemtest_log_reads_every_tag(cli, shared):
    document = cli("replay", shared / "logs" / "itemtest_semicolon.csv", "--json").json
    assert (document["reads"], document["tags"], document["tags_read"]) == (99, 19, 19)
    assert document["air_us"] == pytest.approx(1.383e6, rel=0.15)


def test_replay_defers_arrivals_during_scan_but_not_inventory(write_log):
    late_reads = [(f"{serial:024X}", 0.05) for serial in range(20)]
    settings = {"churn.frame": 2000}  # a quarter of a second
    first_round = replay(write_log([(EPC_A, 0), *late_reads]), settings).rounds[0]
    assert (first_round["truth"]["present"], first_round["scan"]["single"]) == (1, 1)
    assert first_round["inventory"]["identified"] == 21
