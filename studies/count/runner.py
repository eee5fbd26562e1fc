"""Run the count study: train the paper's models, and score them beside `nn` and the limits."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...base.constants import MAX_Q
from ...base.plotting import save_figure
from ...base.rng import create_stream
from ...estimators.count import count_tags
from ...estimators.evaluation import EvaluationSet, build_exact_evaluation_set
from ...estimators.frame_size import MAX_PRIOR_LOAD, compute_next_q
from ...estimators.ilcm import estimate_tags_ilcm_unclamped
from ...protocols.forest.dataset import QUICK_FRAME_COUNT, Dataset, generate_datasets
from . import published_results as published
from .figures import plot_error_histograms, plot_throughput_curves
from .results import CountStudyResults, FrameSizeResult, ModelScores, ThroughputSummary


class StudySize(NamedTuple):
    """The dataset size and training length for each frame size."""

    frame_count: int | None  # None selects the paper's 100,000 frames per tag count
    epoch_count: int


QUICK_SIZE = StudySize(frame_count=QUICK_FRAME_COUNT, epoch_count=20)
FULL_SIZE = StudySize(frame_count=None, epoch_count=published.EPOCH_COUNT)


def run_study(
    output_directory: Path, is_full_size: bool, seed: int, on_progress: Callable[[float], None]
) -> CountStudyResults:
    """Evaluate every frame size, save Figures 4 and 5 in `output_directory`, and return the scores.

    `on_progress` receives the completed fraction, from 0 to 1.
    """
    study_size = FULL_SIZE if is_full_size else QUICK_SIZE
    results_by_size: dict[int, FrameSizeResult] = {}

    def report_progress(fraction: float) -> None:
        on_progress((len(results_by_size) + fraction) / len(published.FRAME_SIZES))

    for frame_size in published.FRAME_SIZES:
        results_by_size[frame_size] = evaluate_models(frame_size, study_size, seed, report_progress)
    save_figure(plot_error_histograms(results_by_size), output_directory / "figure-4.png")
    save_figure(plot_throughput_curves(results_by_size), output_directory / "figure-5.png")
    return {
        "frame_sizes": list(results_by_size.values()),
        "throughput_check": summarize_throughput(results_by_size[published.THROUGHPUT_FRAME_SIZE]),
    }


def summarize_throughput(result: FrameSizeResult) -> dict[str, ThroughputSummary]:
    """Reduce each throughput curve of `result` over the tag counts, for the paper's section 5.4."""
    curves = {name: scores["throughput"] for name, scores in result["models"].items()}
    curves["limit"] = result["limit"]["throughput"]
    return {
        name: {
            "mean": float(np.mean(curve)),
            "min": min(curve),
            "published": published.THROUGHPUT.get(name),
        }
        for name, curve in curves.items()
    }


def evaluate_models(
    frame_size: int,
    study_size: StudySize,
    seed: int,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> FrameSizeResult:
    """Train and score the models for `frame_size`, which must be one of the paper's sizes."""
    # These import the optional libraries autograd and scikit-learn.
    from ...protocols.forest.training import FOREST_PARAMETERS, fit_and_predict_forest
    from .neural_network import train_classifier

    rng = create_stream(seed, f"count study {frame_size}")
    max_tag_count = MAX_PRIOR_LOAD * frame_size
    frames_per_tag_count = published.FRAMES_PER_TAG_COUNT
    if study_size.frame_count is not None:
        frames_per_tag_count = -(-study_size.frame_count // max_tag_count)
    training_set, test_set = generate_datasets(frame_size, frames_per_tag_count, rng)
    evaluation_set = build_exact_evaluation_set(frame_size)
    frames, frame_indices = np.unique(
        np.hstack([evaluation_set.frames, test_set.frames]), axis=1, return_inverse=True
    )
    evaluation_indices, test_indices = np.split(frame_indices, [evaluation_set.frames.shape[1]])

    classifier = train_classifier(
        training_set, study_size.epoch_count, rng, lambda fraction: on_progress(fraction / 3)
    )
    estimates_by_model = {
        "network": classifier.predict_counts(frames),
        "network_int8": classifier.predict_counts_int8(frames, training_set.sample_rows(500, rng)),
        "forest": fit_and_predict_forest(
            FOREST_PARAMETERS[frame_size],
            training_set,
            frames,
            rng,
            lambda fraction: on_progress((1 + 2 * fraction) / 3),
        ),
        "ilcm": np.array([estimate_tags_ilcm_unclamped(*frame) for frame in frames.T.tolist()]),
        "nn": count_tags(*frames, method="nn"),
    }
    max_accuracy, min_mae = evaluation_set.limit
    max_throughput = _compute_max_throughput(evaluation_set)
    return {
        "slots": frame_size,
        "frames": frames_per_tag_count * max_tag_count,
        "limit": {"accuracy": max_accuracy, "mae": min_mae, "throughput": max_throughput},
        "published": _get_published_scores(frame_size),
        "models": {
            name: _score_model(
                evaluation_set, estimates[evaluation_indices], test_set, estimates[test_indices]
            )
            for name, estimates in estimates_by_model.items()
        },
    }


def _get_published_scores(frame_size: int) -> dict[str, dict[str, float]]:
    column = published.FRAME_SIZES.index(frame_size)
    tables = {
        "accuracy": published.ACCURACY,
        "mae": published.MAE,
        "int8": published.QUANTIZATION_ACCURACY,
    }
    return {
        table_name: {model_name: values[column] for model_name, values in table.items()}
        for table_name, table in tables.items()
    }


def _score_model(
    evaluation_set: EvaluationSet, estimates: NDArray, test_set: Dataset, test_estimates: NDArray
) -> ModelScores:
    accuracy, mae = evaluation_set.score(estimates)
    errors = evaluation_set.compute_errors(estimates)
    test_errors = np.abs(np.rint(test_estimates) - test_set.tag_counts)
    next_q = np.array(
        list(map(compute_next_q, estimates.tolist(), *evaluation_set.frames.tolist()))
    )
    next_frame_sizes = 2.0 ** next_q[evaluation_set.frame_indices]
    throughput = _compute_throughput(_compute_backlogs(evaluation_set), next_frame_sizes)
    return {
        "accuracy": accuracy,
        "mae": mae,
        "held_out_accuracy": float(np.average(test_errors == 0, weights=test_set.multiplicities)),
        "held_out_mae": float(np.average(test_errors, weights=test_set.multiplicities)),
        "error_shares": np.bincount(errors, evaluation_set.probabilities).tolist(),
        "throughput": _average_by_tag_count(evaluation_set, throughput),
    }


def _compute_max_throughput(evaluation_set: EvaluationSet) -> list[float]:
    """Return the next frame's throughput by tag count, for a reader that knows the backlog."""
    backlogs = _compute_backlogs(evaluation_set)
    frame_sizes = 2.0 ** np.arange(MAX_Q + 1)
    throughput_table = _compute_throughput(np.arange(backlogs.max() + 1)[:, None], frame_sizes)
    return _average_by_tag_count(evaluation_set, throughput_table.max(axis=1)[backlogs])


def _compute_backlogs(evaluation_set: EvaluationSet) -> NDArray[np.int64]:
    """Return the unread tags of each (frame, tag count) pair: the count minus the single slots."""
    return evaluation_set.tag_counts - evaluation_set.frames[1, evaluation_set.frame_indices]


def _compute_throughput(
    tag_counts: NDArray[np.int64], frame_sizes: NDArray[np.floating]
) -> NDArray[np.float64]:
    """Return the expected fraction of single slots."""
    return tag_counts / frame_sizes * (1 - 1 / frame_sizes) ** np.maximum(tag_counts - 1, 0)


def _average_by_tag_count(
    evaluation_set: EvaluationSet, values: NDArray[np.float64]
) -> list[float]:
    """Average `values` for each tag count from 2 up, over the frames that leave a backlog."""
    weights = evaluation_set.probabilities * (_compute_backlogs(evaluation_set) > 0)
    weighted_sums = np.bincount(evaluation_set.tag_counts, weights * values)
    return (weighted_sums[2:] / np.bincount(evaluation_set.tag_counts, weights)[2:]).tolist()
