"""The counting baselines. benchmarks/bench_protocols.py verifies their guarantee at full size."""

import pytest

from gen2emu.protocols.counting.lof import _compute_exact_means
from gen2emu.protocols.counting.src import compute_trial_count
from gen2emu.reader import Filter, Reader
from gen2emu.scenarios import InProcess, from_dict, load, run
from gen2emu.scenarios.results.metrics import compute_metrics
from gen2emu.tags import Population

PROTOCOLS = ["lof", "zoe", "src"]
OPTIONS = {"epsilon": 0.2, "delta": 0.01}


def count_tags(protocol, tag_count, **search):
    backend = InProcess(Population(tag_count, seed=1))
    reader = Reader(backend, protocol=protocol, protocol_options=OPTIONS)
    return reader.identify(**search).report["tag_count"]


@pytest.mark.parametrize("tag_count", [0, 1, 7, 3000])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_identify_reports_count_within_epsilon(protocol, tag_count):
    assert count_tags(protocol, tag_count) == pytest.approx(tag_count, rel=0.2)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_identify_counts_only_filtered_tags(protocol):
    filters = [Filter("0", pointer=126, length=2)]
    assert count_tags(protocol, 1000, filters=filters) == pytest.approx(250, rel=0.2)


def test_compute_exact_means_matches_enumeration_and_asymptote():
    means = _compute_exact_means()
    assert means[:3] == pytest.approx([0, 0.5, 1.0])
    assert 2 ** means[128] / 0.77351 == pytest.approx(128, rel=0.01)


def test_compute_trial_count_matches_binomial_tails():
    # Most of 1, 3, 5 and 7 trials fail with probability 0.2, 0.104, 0.058 and 0.033.
    assert [compute_trial_count(delta) for delta in (0.2, 0.11, 0.1, 0.05)] == [1, 3, 5, 7]


def test_run_scores_the_count_and_lists_no_missed_tags(cli):
    reader = {"protocol": "src", "protocol_options": {"src": OPTIONS}}
    result = run(from_dict({"rounds": 2, "population": {"tags": 500}, "reader": reader}))
    assert "missed" not in result.summary
    assert result.rounds[0]["inventory"]["complete"]
    metrics = compute_metrics(result)
    assert metrics["count_coverage"] == 1
    assert 0 < metrics["count_error"] < 0.2
    outcome = cli("run", "warehouse", "--set", "reader.protocol=src", "--set", "rounds=1")
    assert "tag_count" in outcome.out


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_run_on_site_counts_union_of_antennas_across_dwells_and_rounds(protocol):
    settings = {
        "reader.protocol": protocol,
        "reader.protocol_options": {protocol: {"epsilon": 0.25, "delta": 0.11}},
        "reader.window_s": [0, 0.3],
        "reader.hop_s": 0.05,
        "round_s": 1,
        "duration_s": 6,
        "events": [],
        "churn.estimators": [],
        "expect": [{"clean_audit": True}],
    }
    result = run(load("shelf", settings))
    counts = [report["protocol"]["tag_count"] for report in result.rounds if "protocol" in report]
    assert counts[0] == pytest.approx(600, rel=0.25)
    assert result.passed
    assert max(report["longest_dwell_s"] for report in result.rounds) <= 0.05
    assert max(report["air_us"] for report in result.rounds) <= 300_000
