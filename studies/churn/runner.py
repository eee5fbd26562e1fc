"""Run the churn study: Figures 2 to 10 of Xiao et al., and ACE's air-time saving over ECE."""

from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from ...base.rng import create_stream
from . import analytic
from .figures import StudyFigureJson
from .monte_carlo import MonteCarloStudy

FULL_TRIAL_COUNT, QUICK_TRIAL_COUNT = 10_000, 1_000  # per data point


class ChurnStudyResults(TypedDict):
    """The content of the study's results.json. `trials` is the trial count per data point."""

    trials: int
    figures: list[StudyFigureJson]


def run_study(
    output_directory: Path, is_full_size: bool, seed: int, on_progress: Callable[[float], None]
) -> ChurnStudyResults:
    """Save each figure as a PNG file in `output_directory`, and return the data and claims.

    `on_progress` receives the completed fraction, from 0 to 1.
    """
    trial_count = FULL_TRIAL_COUNT if is_full_size else QUICK_TRIAL_COUNT
    monte_carlo = MonteCarloStudy(trial_count, create_stream(seed, "churn study"))
    figure_builders = [
        analytic.compute_figure_2,
        analytic.compute_figure_3,
        analytic.compute_figure_4,
        analytic.compute_figure_5,
        monte_carlo.simulate_figure_6,
        monte_carlo.simulate_figure_7,
        monte_carlo.simulate_figure_8,
        monte_carlo.simulate_figure_9,
        monte_carlo.simulate_figure_10,
        analytic.compute_time_saving_figure,
    ]
    documents = []
    for build_figure in figure_builders:
        figure = build_figure()
        figure.save_image(output_directory)
        documents.append(figure.to_json())
        on_progress(len(documents) / len(figure_builders))
    return {"trials": trial_count, "figures": documents}
