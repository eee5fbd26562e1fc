"""The world of a round-based scenario."""

import numpy as np
import pytest

from gen2emu.scenarios import (
    from_dict,
    load,
    run,
)


def test_poisson_world_counts_have_variance_equal_to_mean():
    settings = {"rounds": 3000, "reader.identify": "none", "churn.estimators": []}
    settings |= {"population.arrivals_per_round": 4, "population.departures_per_round": 3}
    ground_truths = [report["truth"] for report in run(load("warehouse", settings)).rounds[1:]]
    for name, mean in [("new", 4), ("departed", 3)]:
        counts = [truth[name] for truth in ground_truths]
        assert (np.mean(counts), np.var(counts)) == pytest.approx((mean, mean), rel=0.1)


def test_poisson_world_killed_tags_count_as_departed():
    population = {"tags": 7, "epcs": ["AAAA", "AAAA"], "kill_password": "DEADC0DE"}
    reader = {"filters": [{"mask": "AA"}], "access": [{"op": "kill", "password": "DEADC0DE"}]}
    first_round, second_round = run(
        from_dict({"rounds": 2, "population": population, "reader": reader})
    ).rounds
    assert [tag["operations"][0]["result"] for tag in first_round["inventory"]["access"]] == [
        "ok"
    ] * 2
    assert second_round["truth"] == {"present": 7, "departed": 2, "remaining": 7, "new": 0}
