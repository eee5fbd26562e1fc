import json

import numpy as np
import pytest

from gen2emu.protocols.forest.dataset import generate_datasets
from gen2emu.studies.count import runner
from gen2emu.studies.count.published_results import FRAME_SIZES

pytest.importorskip("autograd")
pytest.importorskip("sklearn")


@pytest.fixture(scope="module")
def frame_size_result():
    return runner.evaluate_models(8, runner.StudySize(frame_count=30_000, epoch_count=6), seed=1)


def test_generate_datasets_balances_tag_counts_and_splits_70_to_30():
    training_set, test_set = generate_datasets(8, 500, np.random.default_rng(1))
    row_counts = sum(
        np.bincount(dataset.tag_counts, dataset.multiplicities)
        for dataset in (training_set, test_set)
    )
    assert row_counts.tolist() == [0] + [500] * 32
    assert training_set.multiplicities.sum() / row_counts.sum() == pytest.approx(0.7, abs=0.015)


@pytest.mark.parametrize("model_name", ["network", "network_int8", "forest", "nn"])
def test_evaluate_models_scores_between_ilcm_and_limit(frame_size_result, model_name):
    models, limit = frame_size_result["models"], frame_size_result["limit"]
    scores = models[model_name]
    assert 0.25 < scores["accuracy"] <= limit["accuracy"] + 1e-12
    assert limit["mae"] - 1e-12 <= scores["mae"] < models["ilcm"]["mae"]
    assert scores["held_out_mae"] == pytest.approx(scores["mae"], rel=0.05)
    assert scores["held_out_accuracy"] == pytest.approx(scores["accuracy"], abs=0.02)
    assert np.all(np.array(scores["throughput"]) <= np.array(limit["throughput"]) + 1e-12)


def test_throughput_limit_for_two_collided_tags_is_one_half(frame_size_result):
    assert frame_size_result["limit"]["throughput"][0] == pytest.approx(0.5)


def test_reproduce_count_prints_tables_and_saves_figures_and_results(cli, tmp_path, monkeypatch):
    stub_result = runner.evaluate_models(32, runner.StudySize(1000, epoch_count=1), seed=1)
    monkeypatch.setattr(
        runner, "evaluate_models", lambda frame_size, *_: stub_result | {"slots": frame_size}
    )
    outcome = cli("reproduce", "count", "--out", tmp_path)
    assert all(text in outcome.out for text in ["Table 5", "Table 6", "Table 7", "(19.78)", "4.68"])
    document = json.loads((tmp_path / "count/results.json").read_text())
    assert [result["slots"] for result in document["frame_sizes"]] == list(FRAME_SIZES)
    check = document["throughput_check"]
    assert "0.2498" in outcome.out and f"{check['ilcm']['mean']:.4f}" in outcome.out
    assert check["ilcm"]["min"] < check["ilcm"]["mean"] < check["nn"]["mean"]
    assert check["nn"]["mean"] < check["limit"]["mean"]
    assert check["limit"]["mean"] == pytest.approx(1 / np.e, abs=0.015)
    assert (document["version"], document["size"]) == (1, "quick")
    assert len(list(tmp_path.glob("count/figure-[45].png"))) == 2
    assert "already exists" in cli("reproduce", "count", "--out", tmp_path).err
