import numpy as np
import pytest

from gen2emu.studies.churn.monte_carlo import MonteCarloStudy


def test_reproduce_churn_saves_each_figure_and_checks_its_claims(cli, tmp_path):
    figures = cli("reproduce", "churn", "--out", tmp_path, "--json").json["churn"]["figures"]
    verdicts = {
        figure["name"]: [claim["reproduces"] for claim in figure["claims"]] for figure in figures
    }
    assert list(verdicts) == [*(f"Figure {number}" for number in range(2, 11)), "Time saved"]
    assert verdicts["Figure 4"] == [True, False]
    assert verdicts["Figure 9"] == [True, True]
    assert verdicts["Figure 10"] == [True, False, False, True]
    assert verdicts["Time saved"] == [True, False]
    for figure in figures:
        assert (tmp_path / "churn" / figure["file"]).read_bytes().startswith(b"\x89PNG")


def test_simulate_acos_errors_matches_explicit_hash_sorting():
    tag_counts, hash_count, rng = np.array([900, 1650, 450]), 100, np.random.default_rng(1)
    hashes = rng.random((2000, 3000))
    thresholds = np.partition(hashes, hash_count - 1, axis=1)[:, hash_count - 1]
    departed_fractions = (hashes[:, :900] <= thresholds[:, None]).sum(axis=1) / hash_count
    departed_estimates = departed_fractions * (hash_count - 1) / thresholds
    expected_error = 100 * abs(departed_estimates / 900 - 1).mean()
    errors = MonteCarloStudy(2000, rng).simulate_acos_errors(tag_counts, hash_count)
    assert errors[:, 0].mean() == pytest.approx(expected_error, rel=0.07)
