import pytest


def run_count(cli, empty, single, collided, *options):
    return cli("count", "--empty", empty, "--single", single, "--collided", collided, *options)


def test_count_prints_tag_count_and_next_q(cli):
    result = run_count(cli, 55, 79, 122, "--method", "ilcm", "--json").json
    assert (round(result["tags"], 2), result["q"], result["lower_bound"]) == (399.85, 8, False)
    assert "399.85" in run_count(cli, 55, 79, 122, "--method", "ILCM").out


def test_count_with_prior_prints_interval(cli):
    result = run_count(cli, 0, 0, 16, "--method", "bayes", "--prior", 1001, 2000, "--json").json
    assert (result["tags"], result["interval"], result["lower_bound"]) == (1500, [1025, 1975], True)
    assert "only a lower bound" in run_count(cli, 0, 0, 16, "--method", "bayes").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 2, 3, "--method", "shoute"), "Did you mean schoute?"),
        ((0, 0, 0), "1 to 32,768 slots"),
        ((1, 2, 3, "--prior", 1, 50), "only bayes takes a prior. Pass --method bayes"),
        ((1, 2, 3, "--method", "bayes", "--prior", 1, 7), "at least 8 tags"),
        ((1, 2, 3, "--method", "bayes", "--prior", 50, 1), "must be ascending"),
        ((1, 2, 3, "--method", "bayes", "--prior", 1, 10**30), "10,000,000"),
        ((1, 2, 3, "--method", "missing.json"), "missing.json: No such file"),
    ],
)
def test_count_with_invalid_arguments_exits_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = run_count(cli, *arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_count_with_captured_collisions_covers_tag_count(cli):
    result = run_count(cli, 55, 152, 49, "--method", "bayes", "--json").json  # 401 tags
    assert result["interval"][0] < 401 < result["interval"][1] < 460
    assert run_count(cli, 55, 152, 49, "--json").json["tags"] == result["tags"]
    assert "decoded as singles" in run_count(cli, 55, 152, 49).out
    options = ["--method", "bayes", "--capture", "absent", "--json"]
    assert run_count(cli, 55, 152, 49, *options).json["interval"] == [261, 281]


@pytest.mark.parametrize("method", ["bayes", "nn", "ilcm"])
def test_count_with_impossible_frame_prints_reason(cli, method):
    result = run_count(cli, 200, 0, 56, "--method", method, "--json").json
    assert (result["tags"], result["interval"]) == (None, None)
    assert "no population gives this frame" in run_count(cli, 200, 0, 56, "--method", method).out
