import pytest

PLAN_ARGUMENTS = ["plan", "--departed", 450, "--remaining", 1950, "--new", 600]


def test_plan_prints_scan_size_and_air_time(cli):
    plan = cli(*PLAN_ARGUMENTS, "--error", 0.1, "--json").json
    assert plan["air_us"] == pytest.approx(335_000, rel=0.03)
    assert plan["observed"] <= plan["frame"]
    assert f"frame = {plan['frame']}, observed = {plan['observed']}" in cli(*PLAN_ARGUMENTS).out


def test_plan_with_small_error_recommends_identification(cli):
    assert "Identifying every tag is quicker" in cli(*PLAN_ARGUMENTS, "--error", 0.005).out


def test_plan_with_negative_count_exits_2(cli):
    outcome = cli("plan", "--departed", -1, "--remaining", 1, "--new", 1)
    assert outcome.status == 2
    assert "--departed is -1" in outcome.err


def test_plan_above_reader_limit_prints_warning(cli):
    arguments = ["plan", "--departed", 0, "--remaining", 10**7, "--new", 0]
    assert "at most 100,000,000 slots" in cli(*arguments).out
    assert cli(*arguments, "--json").json["exceeds_reader"]
    assert not cli(*arguments, "--tolerance", 10, "--json").json["exceeds_reader"]


def test_plan_at_minimum_size_omits_tolerance_hint(cli):
    output = cli("plan", "--departed", 0, "--remaining", 0, "--new", 0).out
    assert "observed = 32" in output
    assert "tolerance" not in output
