import numpy as np
import pytest
from sites import make_group, make_site

from gen2emu.scenarios import load, read_results, run

GROUPS = [
    make_group(3, name="near", tags=9),
    make_group(30, name="far"),
    make_group(4, name="next door", tags=2, stray=True),
    make_group(40, name="yard", tags=5, stray=True),
]


@pytest.mark.parametrize(
    ("expectation", "should_pass", "expected_value"),
    [
        ({"read_rate": 0.9}, True, 0.9),
        ({"read_rate": 0.901}, False, 0.9),
        ({"read_rate": 1, "group": "Near"}, True, 1),
        ({"read_rate": 0.1, "group": "far", "reader": "reader 1"}, False, 0),
        ({"max_strays": 2}, True, 2),
        ({"max_strays": 1}, False, 2),
        ({"max_strays": 0, "group": "yard"}, True, 0),
        ({"clean_audit": True}, True, 0),
    ],
)
def test_evaluate_expectation_on_site_reports_measurement(expectation, should_pass, expected_value):
    result = run(make_site(*GROUPS, expect=[expectation]))
    (verdict,) = result.summary["expect"]
    assert (result.passed, verdict["passed"]) == (should_pass, should_pass)
    assert verdict["measured"] == expected_value


def test_evaluate_expectation_without_data_fails():
    expectations = [{"read_rate": 0}, {"churn_error": 1}]
    site = make_site(make_group(3, arrive_s=5), churn={"frame": 100}, expect=expectations)
    verdicts = run(site).summary["expect"]
    assert [(verdict["passed"], verdict["measured"]) for verdict in verdicts] == [(False, None)] * 2


def test_max_strays_without_arrived_strays_fails():
    late_strays = make_group(4, stray=True, arrive_s=5)
    result = run(make_site(make_group(3), late_strays, expect=[{"max_strays": 0}]))
    assert not result.passed and result.summary["expect"][0]["measured"] is None


def test_clean_audit_with_late_ack_fails():
    site = make_site(make_group(3), faults={"ack_delay_us": 200}, expect=[{"clean_audit": True}])
    (verdict,) = run(site).summary["expect"]
    assert not verdict["passed"] and "(T2" in verdict["text"]


def test_churn_error_measures_max_relative_rmse():
    expectations = [
        {"churn_error": 0.2, "estimator": "ECE"},
        {"churn_error": 0.001},
        {"read_rate": 1},
    ]
    result = run(load("warehouse", {"rounds": 4, "expect": expectations}))
    relative_errors = []
    for count_name in ("departed", "remaining", "new"):
        estimates = np.array([round_["churn"]["ece"][count_name] for round_ in result.rounds[1:]])
        true_counts = np.array([round_["truth"][count_name] for round_ in result.rounds[1:]])
        rmse = np.sqrt(np.mean((estimates - true_counts) ** 2))
        relative_errors.append(rmse / true_counts.mean())
    loose_verdict, tight_verdict, read_rate_verdict = result.summary["expect"]
    assert loose_verdict["passed"]
    assert loose_verdict["measured"] == pytest.approx(max(relative_errors), abs=1e-6)
    assert not tight_verdict["passed"] and tight_verdict["text"].startswith("ACE's")
    assert read_rate_verdict["passed"] and not result.passed


def test_run_command_failed_expectation_exits_1_and_stores_result(cli, tmp_path):
    outcome = cli("run", "dock-door", "--in-process", "--set", "walls=[]", "--out", tmp_path)
    assert outcome.status == 1
    assert "PASS read_rate" in outcome.out and "FAIL max_strays" in outcome.out
    assert read_results(tmp_path).complete and not read_results(tmp_path).passed


def test_clean_audit_with_injected_bit_errors_on_site_fails():
    tables = {"faults": {"bit_error_rate": 0.01}, "expect": [{"clean_audit": True}]}
    (verdict,) = run(make_site(make_group(3, tags=10), **tables)).summary["expect"]
    assert not verdict["passed"] and "(CRC" in verdict["text"]
