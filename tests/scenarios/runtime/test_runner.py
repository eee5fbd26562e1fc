"""Runs of round-based scenarios."""

from itertools import pairwise

import pytest

from gen2emu.base.errors import InputError
from gen2emu.scenarios import (
    from_dict,
    load,
    run,
)

COUNT_NAMES = ("departed", "remaining", "new")


def test_run_warehouse_identifies_all_tags_and_estimates_churn(cli):
    result = cli("run", "warehouse", "--in-process", "--json").json
    rounds = result["rounds"]
    assert len(rounds) == 12 and "churn" not in rounds[0]
    assert all(report["inventory"]["identified"] == report["truth"]["present"] for report in rounds)
    phases = [report[phase] for report in rounds for phase in ("scan", "inventory")]
    assert result["slots"] == sum(
        phase["empty"] + phase["single"] + phase["collided"] for phase in phases
    )
    assert result["air_us"] == pytest.approx(sum(phase["air_us"] for phase in phases))
    for previous, current in pairwise(rounds):
        truth = current["truth"]
        assert truth["departed"] + truth["remaining"] == previous["truth"]["present"]
        assert truth["remaining"] + truth["new"] == truth["present"]
        for name in COUNT_NAMES:
            assert current["churn"]["ace"][name] == pytest.approx(truth[name], rel=0.2)


def test_run_command_table_shows_estimates_and_ground_truth(cli):
    stdout = cli("run", "warehouse", "--in-process", "--set", "rounds=2").out
    second_round = run(load("warehouse", {"rounds": 2})).rounds[1]
    for counts in (second_round["truth"], second_round["churn"]["ace"]):
        assert "/".join(f"{counts[name]:,.0f}" for name in COUNT_NAMES) in stdout


def test_run_ground_truth_depends_on_seed_but_not_on_reader():
    def run_warehouse(**settings):
        return run(load("warehouse", {"rounds": 3} | settings)).rounds

    assert run_warehouse() == run_warehouse() != run_warehouse(seed=2)
    other_rounds = run_warehouse(reader={"q_estimator": "q-algorithm"})
    assert [report["truth"] for report in other_rounds] == [
        report["truth"] for report in run_warehouse()
    ]


@pytest.mark.parametrize(
    "population",
    [{"tags": 0}, {"tags": 1}, {"tags": 50, "departures_per_round": 1000}, {"tags": 2000}],
)
@pytest.mark.parametrize("churn", [{}, {"frame": 16}, {"reply_bits": 1}])
def test_run_degenerate_frames_give_estimate_or_reason(population, churn):
    scenario = from_dict({"rounds": 3, "population": population, "churn": churn})
    for report in run(scenario).rounds[1:]:
        assert report["inventory"]["identified"] == report["truth"]["present"]
        for estimate in report["churn"].values():
            assert all(
                estimate["reason"] if estimate[name] is None else estimate[name] >= 0
                for name in COUNT_NAMES
            )


@pytest.mark.parametrize(("pause_s", "flags_expire"), [(5, False), (20, True)])
def test_run_identify_new_rereads_tags_after_flags_expire(pause_s, flags_expire):
    reader = {"identify": "new", "pause_s": pause_s, "carrier_in_pause": False}
    for report in run(load("warehouse", {"rounds": 3, "reader": reader})).rounds:
        assert (
            report["inventory"]["identified"]
            == report["truth"]["present" if flags_expire else "new"]
        )


def test_run_on_progress_reports_fractions_within_a_round():
    progress_values = []
    run(
        from_dict({"rounds": 2, "population": {"tags": 10_000}}), on_progress=progress_values.append
    )
    assert (
        progress_values == sorted(progress_values)
        and progress_values[0] == 0.4096
        and 1.4096 in progress_values
        and progress_values[-1] == 2
    )


def test_run_reader_index_out_of_range_raises_input_error():
    with pytest.raises(InputError, match="`reader` is 1, but must be from 0 to 0"):
        run("warehouse", reader=1)
