"""The monitor that each [churn] table creates."""

import pytest

from gen2emu.audit import list_frames
from gen2emu.base.errors import InputError
from gen2emu.scenarios import (
    from_dict,
    load,
    run,
)


def make_scenario(churn, reader=None, **tables):
    population = {"tags": 1000, "arrivals_per_round": 100, "departures_per_round": 100}
    reader = reader or {"identify": "none"}
    return from_dict(
        {"rounds": 4, "population": population, "reader": reader, "churn": churn} | tables
    )


def test_run_fixed_key_stored_scans_of_any_two_rounds_are_comparable(cli, tmp_path):
    scenario = make_scenario({"frame": 2500, "key": 9, "fingerprints": True})
    rounds = run(scenario, out=tmp_path).rounds
    assert {(report["scan"]["frame"], report["scan"]["key"]) for report in rounds} == {(2500, 9)}

    def estimate_from_files(first_round, second_round):
        paths = [
            tmp_path / "scans" / f"round-{number}.json" for number in (first_round, second_round)
        ]
        return cli("churn", *paths, "--json").json["ace"]

    assert estimate_from_files(2, 3) == rounds[2]["churn"]["ace"]
    assert estimate_from_files(1, 4)["departed"] == pytest.approx(1000 * (1 - 0.9**3), rel=0.2)
    run(scenario.model_copy(update={"rounds": 2}), out=tmp_path, overwrite=True)
    assert len(list((tmp_path / "scans").iterdir())) == 2


def test_run_key_change_stored_scans_of_adjacent_rounds_are_comparable(cli, tmp_path):
    rounds = run(make_scenario({}), out=tmp_path).rounds
    assert "changeover" in rounds[1]["scan"]
    for round_number in (2, 3):
        paths = [
            tmp_path / "scans" / f"round-{number}.json"
            for number in (round_number - 1, round_number)
        ]
        assert (
            cli("churn", *paths, "--json").json["ace"] == rounds[round_number - 1]["churn"]["ace"]
        )


def test_run_marks_with_inventory_sends_no_scan_command(tmp_path):
    rounds = run(make_scenario({"estimators": "Marks"}, {"identify": "new"}), out=tmp_path).rounds
    for report in rounds[1:]:
        assert report["inventory"]["identified"] == report["truth"]["new"]
        assert report["churn"]["marks"]["departed"] == pytest.approx(
            report["truth"]["departed"], rel=0.2
        )
    assert "Scan" not in {frame.name for frame in list_frames(tmp_path)}


def test_run_fingerprints_with_bit_errors_estimates_departures():
    noisy_scenario = make_scenario(
        {"frame": 2000, "fingerprints": True}, faults={"bit_error_rate": 0.002}
    )
    for report in run(noisy_scenario).rounds[1:]:
        assert "note" not in report["churn"]["ace"]
        assert report["churn"]["ace"]["departed"] == pytest.approx(
            report["truth"]["departed"], abs=12
        )


@pytest.mark.parametrize("capture_db", [30, 6])
def test_run_site_with_any_capture_rate_fits_capture(capture_db):
    settings = {"duration_s": 90, "radio.capture_db": capture_db, "reader.identify": "none"}
    for report in run(load("shelf", settings | {"churn": {}})).rounds[1:]:
        ece, ace = report["churn"]["ece"], report["churn"]["ace"]
        assert "note" not in ace and ace["interval"] != ece["interval"]
        assert (ace["capture_rate"] > 0.3) == (capture_db == 6)
        low, high = ace["interval"]["departed"]
        assert low <= report["truth"]["answering"]["departed"] <= high


@pytest.mark.parametrize(
    ("churn", "message"),
    [
        ({"error": 10}, "For 10%, give 0.1"),
        ({"confidence": 95}, "give 0.95"),
        ({"observed": 100}, "need a frame"),
        ({"frame": 100, "observed": 101}, "Set observed = 100 or less"),
        ({"frame": 100, "error": 0.1}, "which frame has fixed"),
        ({"reply_bits": 1, "fingerprints": True}, "a fingerprint has 16 bits"),
        ({"reply_bits": 1, "estimators": ["ace"]}, "cannot show a collision"),
        ({"estimators": ["marks", "ace"]}, "no other estimator"),
        ({"estimators": ["marks"], "session": 2}, "Set churn.session = 3"),
    ],
)
def test_churn_section_contradictory_settings_raise_input_error(churn, message):
    with pytest.raises(InputError, match=message):
        make_scenario(churn, {"identify": "new"})
