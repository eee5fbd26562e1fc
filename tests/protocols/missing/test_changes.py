"""`identify = "changes"` against the population, on the ideal channel and on sites."""

import numpy as np
import pytest
from in_process_readers import connect_reader, get_sorted_epcs
from sites import FORWARD_ANTENNA, make_group, make_site

from gen2emu.base.errors import InputError
from gen2emu.reader import Filter
from gen2emu.scenarios import from_dict, load, read_results, run
from gen2emu.scenarios.results.metrics import compute_metrics
from gen2emu.scenarios.worlds.site.tag_schedule import draw_tag_schedule
from gen2emu.tags import Population

ERROR_KEYS = ("false_positives", "false_negatives", "false_new", "unlisted")


def make_scenario(tag_count, churn_count, rounds=4, reader=None, **tables):
    churn = {"arrivals_per_round": churn_count, "departures_per_round": churn_count}
    reader = {"identify": "changes"} | (reader or {})
    population = {"tags": tag_count, **churn}
    return from_dict({"rounds": rounds, "population": population, "reader": reader, **tables})


def count_errors(rounds):
    return sum(round_["list_score"][key] for round_ in rounds for key in ERROR_KEYS)


def list_changes(result, key):
    return [epc for round_ in result.rounds[1:] for epc in round_["changes"][key]]


@pytest.mark.parametrize(("tag_count", "churn_count"), [(0, 0), (1, 1), (300, 300), (3_000, 40)])
def test_identify_with_churn_names_exactly_the_changed_epcs(tag_count, churn_count):
    population, rng = Population(tag_count, seed=2), np.random.default_rng(2)
    reader = connect_reader(population, protocol="changes")
    previous_epcs = set()
    for _ in range(4):
        report, epcs = reader.identify(session=2).report, set(get_sorted_epcs(population))
        assert report["missing_epcs"] == sorted(previous_epcs - epcs)
        assert report["added_epcs"] == sorted(epcs - previous_epcs)
        population.remove(rng.choice(population.indices, churn_count, replace=False))
        population.add(churn_count)
        previous_epcs = epcs


def test_identify_with_filter_and_duplicate_epcs_lists_each_selected_epc_once():
    population = Population(500)
    epcs = [f"AAAA{serial:04X}" for serial in range(200)]
    indices = population.add(epcs + epcs[:10])
    reader = connect_reader(population, protocol="changes")
    assert reader.identify(filters=[Filter("AAAA")]).report["added_epcs"] == epcs
    population.remove(indices[:60])
    assert reader.identify(filters=[Filter("AAAA")]).report["missing_epcs"] == epcs[10:60]


def test_run_with_one_percent_churn_is_exact_within_air_time_target():
    result = run(make_scenario(10_000, 100, rounds=3))
    assert "changes" not in result.rounds[0]
    for round_ in result.rounds[1:]:
        changes, truth = round_["changes"], round_["truth"]
        counts = len(changes["departed"]), len(changes["new"]), changes["present"]
        assert counts == (truth["departed"], truth["new"], truth["present"])
        assert changes["air_us"] == pytest.approx(round_["air_us"])
    assert count_errors(result.rounds[1:]) == 0
    assert 156 < compute_metrics(result)["changes_us_per_tag"] < 230
    assert result.summary["read_rate"] == 1


@pytest.mark.parametrize(
    "tables",
    [
        {"reader": {"pause_s": 60, "carrier_in_pause": False}},  # every flag expires
        {"reader": {"link": "e710-244"}, "expect": [{"clean_audit": True}]},
        {"faults": {"bit_error_rate": 0.002}},
        {"churn": {"estimators": ["ace"], "frame": 256}},
    ],
)
def test_run_with_other_settings_is_exact(tables):
    result = run(make_scenario(200, 20, **tables))
    assert result.passed
    assert count_errors(result.rounds[1:]) == 0


def test_run_with_short_budget_resumes_and_reports_no_false_departure():
    result = run(make_scenario(300, 3, rounds=40, reader={"budget_s": 0.04}))
    scores = [round_["list_score"] for round_ in result.rounds[1:]]
    assert max(round_["air_us"] for round_ in result.rounds) < 42_000
    assert sum(score["false_positives"] for score in scores) == 0
    assert sum(score["true_positives"] for score in scores) > 50


def test_run_command_over_zeromq_equals_in_process(cli, tmp_path):
    arguments = ["run", "warehouse", "--set=reader.identify=changes", "--set=rounds=3"]
    arguments += ["--set=churn.estimators=[]"]
    remote = cli(*arguments, "--json", "--out", tmp_path / "run").json
    assert remote["rounds"] == read_results(tmp_path / "run").rounds
    assert remote == cli(*arguments, "--json", "--in-process").json
    printed = cli(*arguments, "--in-process").out
    assert any(round_["changes"]["departed"][0] in printed for round_ in remote["rounds"][1:])


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        ({"protocol": "iip"}, "its own protocol"),
        ({"target": "b"}, "flag A"),
        ({"filters": [{"mask": "30", "target": "s2"}]}, "flag A"),
        ({"access": [{"op": "read", "bank": "tid"}]}, "does not support access"),
        ({"protocol_options": {"changes": {"confirm_rounds": 0}}}, "confirm_rounds"),
    ],
)
def test_run_with_conflicting_setting_raises_input_error(reader, message):
    with pytest.raises(InputError, match=message):
        run(make_scenario(10, 1, reader=reader))


def test_run_on_shelf_names_the_stolen_epcs():
    site = load("shelf", {"reader.identify": "changes", "duration_s": 420, "expect": []})
    items, epcs, _ = draw_tag_schedule(site)
    stolen_epcs = {epc.tobytes().hex().upper() for epc in epcs[items["stolen"]]}
    result = run(site)
    named_count = len(stolen_epcs & set(list_changes(result, "departed")))
    assert named_count == sum(round_["list_score"]["stolen"] for round_ in result.rounds[1:])
    assert named_count == 40


def test_run_on_site_with_short_windows_and_dwells_keeps_to_them():
    antennas = [FORWARD_ANTENNA | {"facing": [x, 0, 0], "dwell_s": 0.06} for x in (1, -1)]
    reader = {"identify": "changes", "link": "e710-223", "channels": []}
    reader |= {"hop_s": 0.1, "window_s": [0, 0.25]}
    site = make_site(
        make_group(1, tags=200, name="front"),
        make_group(-1, tags=200),
        antennas=antennas,
        reader=reader,
        events=[{"kind": "theft", "group": "front", "tags": 30, "at_s": 6.4}],
        expect=[{"clean_audit": True}],
        duration_s=16,
        round_s=0.5,
    )
    result = run(site)
    assert result.passed
    assert max(round_["longest_dwell_s"] for round_ in result.rounds) <= 0.1
    assert max(round_["air_us"] for round_ in result.rounds) <= 250_000
    assert len(list_changes(result, "departed")) == 30
    assert count_errors(result.rounds[-1:]) == 0


@pytest.mark.parametrize(("confirm_rounds", "false_count"), [(1, 5), (3, 0)])
def test_run_with_tags_briefly_out_of_range_confirms_and_lists_them_again(
    confirm_rounds, false_count
):
    # The tags are out of range in rounds 3 and 4, which is too short for them to lose flag B.
    path = [[x, 0, 1] for x in (1, 200, 200, 1)]
    moving_group = {"tags": 5, "orientation": "best", "path": path, "times_s": [1.8, 1.9, 3.8, 3.9]}
    options = {"changes": {"confirm_rounds": confirm_rounds}}
    reader = {"identify": "changes", "protocol_options": options}
    groups = moving_group, make_group(1, tags=20)
    result = run(make_site(*groups, reader=reader, duration_s=6, round_s=1))
    scores = [round_["list_score"] for round_ in result.rounds[1:]]
    assert sum(score["false_positives"] for score in scores) == false_count
    assert sum(score["false_new"] for score in scores) == false_count
    assert list_changes(result, "new") == list_changes(result, "departed")
    assert result.rounds[-1]["changes"]["present"] == 25
