"""Figures 2 to 5 and ACE's air-time saving, computed from the Fisher information."""

import numpy as np
from numpy.typing import NDArray

from ...estimators.churn import CHURN_METHODS, COUNT_NAMES
from ...estimators.churn.bounds import cramer_rao, validate_tag_counts
from ...estimators.churn.observation import get_observation
from ...estimators.churn.sizing import AccuracyRequirement, ScanSizer, SlotCosts
from .figures import Claim, Panel, StudyFigure, matches_published

TAG_COUNTS = np.array([450, 1950, 600])  # the paper's departed, remaining and new tags
UNION_COUNT = int(TAG_COUNTS.sum())
LOAD_LABEL = "union load, tags per slot"

_LOADS = np.linspace(0.1, 4, 196)
_ERROR_LABEL = "relative standard error, %"
_PUBLISHED_COSTS = {"ece": SlotCosts(113, 156), "ace": SlotCosts(113, 216)}


def _compute_error_bounds(
    max_observed: int | None = None, fixed_population: bool = False
) -> dict[str, NDArray[np.float64]]:
    """Return each method's relative standard errors in %, with one row per load in _LOADS."""

    def compute_errors(method: str, frame_size: int) -> NDArray[np.float64]:
        observed_count = min(frame_size, max_observed or frame_size)
        covariance = cramer_rao(
            TAG_COUNTS.tolist(),
            frame_size,
            observed_count,
            method,
            fixed_population=fixed_population,
        )
        return 100 * np.sqrt(covariance.diagonal()) / TAG_COUNTS

    return {
        method: np.array([compute_errors(method, round(UNION_COUNT / load)) for load in _LOADS])
        for method in CHURN_METHODS
    }


def _build_error_panels(max_observed: int | None) -> list[Panel]:
    poisson_errors = _compute_error_bounds(max_observed)
    fixed_errors = _compute_error_bounds(max_observed, fixed_population=True)
    panels = []
    for count_index, y_max in enumerate((30, 8)):
        panel = Panel(COUNT_NAMES[count_index], LOAD_LABEL, _ERROR_LABEL, y_top=y_max)
        for method in CHURN_METHODS:
            label = method.upper()
            panel.add_curve(label, _LOADS, poisson_errors[method][:, count_index], "theory")
            panel.add_curve(
                f"{label}, fixed population", _LOADS, fixed_errors[method][:, count_index], "other"
            )
        panels.append(panel)
    return panels


def _interpolate_slots_per_tag(errors: NDArray[np.float64], target_error: float) -> float:
    """Return the slots per tag at which `errors`, one per load, equal `target_error`."""
    return float(np.interp(target_error, errors, 1 / _LOADS))


def _compute_state_probabilities(frame_size: NDArray[np.float64] | int) -> NDArray[np.float64]:
    p_empty = (1 - 1 / frame_size) ** UNION_COUNT
    p_single = p_empty * UNION_COUNT / (frame_size - 1)
    return np.array([p_empty, p_single, 1 - p_empty - p_single])


def compute_figure_2() -> StudyFigure:
    """Compute the probability of each slot state against the load."""
    panel = Panel("3,000 tags", "load, tags per slot", "probability", published=[(1, 1 / 3)])
    state_probabilities = _compute_state_probabilities(UNION_COUNT / _LOADS)
    for label, curve in zip(("empty", "single", "collided"), state_probabilities, strict=True):
        panel.add_curve(label, _LOADS, curve, "theory")
    p_empty = float(_compute_state_probabilities(UNION_COUNT)[0])
    claim = Claim(
        "about a third of slots are empty at load 1",
        f"{p_empty:.1%}",
        matches_published(p_empty, 1 / 3),
    )
    return StudyFigure("Figure 2", "the state of a slot", [panel], [claim])


def compute_figure_3() -> StudyFigure:
    """Compute the error bounds against the load, with the full frame observed."""
    errors = _compute_error_bounds()
    crossover_load = _LOADS[np.argmax(errors["cce"][:, 0] < errors["ece"][:, 0])]
    max_ratio = float(np.max(errors["ace"] / np.minimum(errors["ece"], errors["cce"])))
    claims = [
        Claim(
            "on departed tags ECE beats CCE below load 1, and CCE wins above load 2",
            f"they cross at load {crossover_load:.2f}",
            1 <= crossover_load <= 2,
        ),
        Claim(
            "ACE is the most accurate",
            f"its error is at most {max_ratio:.3f} of the better of the others",
            max_ratio <= 1,
        ),
    ]
    title = "the bound with the whole frame observed"
    return StudyFigure("Figure 3", title, _build_error_panels(None), claims)


def compute_figure_4() -> StudyFigure:
    """Compute the slots per tag that each method needs for a given error."""
    errors = _compute_error_bounds()
    panels = [
        Panel(COUNT_NAMES[0], _ERROR_LABEL, "slots per tag", published=[(6, 2), (6, 0.9)], y_top=4),
        Panel(COUNT_NAMES[1], _ERROR_LABEL, "slots per tag", y_top=4),
    ]
    for count_index, (panel, max_error) in enumerate(zip(panels, (16, 5), strict=True)):
        for method in CHURN_METHODS:
            method_errors = errors[method][:, count_index]
            is_plotted = method_errors <= max_error
            if method == "cce":  # below its optimal load, more slots increase its error
                is_plotted[: method_errors.argmin()] = False
            panel.add_curve(
                method.upper(), method_errors[is_plotted], 1 / _LOADS[is_plotted], "theory"
            )
    ece_errors, ace_errors = errors["ece"][:, 0], errors["ace"][:, 0]
    slots_per_tag = [_interpolate_slots_per_tag(curve, 6) for curve in (ece_errors, ace_errors)]
    slot_ratios = [
        _interpolate_slots_per_tag(ace_errors, error)
        / _interpolate_slots_per_tag(ece_errors, error)
        for error in (5.5, 15)
    ]
    claims = [
        Claim(
            "6% on departed tags takes 2 slots per tag with ECE and 0.9 with ACE",
            "{:.2f} and {:.2f}".format(*slots_per_tag),
            matches_published(slots_per_tag, (2, 0.9)),
        ),
        Claim(
            "ACE needs at most half of ECE's slots",
            "{:.0%} of them at an error of 5.5%, but {:.0%} at 15%".format(*slot_ratios),
            max(slot_ratios) <= 0.5,
        ),
    ]
    return StudyFigure("Figure 4", "slots needed for a given error", panels, claims)


def compute_figure_5() -> StudyFigure:
    """Compute the error bounds against the load, with at most 2,000 slots observed."""
    slot_covariances = [
        cramer_rao(TAG_COUNTS.tolist(), frame_size, 1, fixed_population=False)
        for frame_size in np.rint(UNION_COUNT / _LOADS).astype(int)
    ]
    optimal_loads = _LOADS[np.diagonal(slot_covariances, axis1=1, axis2=2).argmin(axis=0)][:2]
    capped_optimal_loads = _LOADS[_compute_error_bounds(2000)["ace"].argmin(axis=0)][:2]
    claims = [
        Claim(
            "at a fixed f′, ACE's best load is 1.6 for departed tags and 2.5 for remaining",
            "{:.2f} and {:.2f}".format(*optimal_loads),
            matches_published(optimal_loads, (1.6, 2.5)),
        ),
        Claim(
            "those are the best loads for 3,000 tags, with f′ cut to f when f is below 2,000",
            "that cut starts at load 1.5, and the best loads become {:.2f} and {:.2f}".format(
                *capped_optimal_loads
            ),
            matches_published(capped_optimal_loads, (1.6, 2.5)),
        ),
    ]
    title = "the bound with at most 2,000 slots observed"
    return StudyFigure("Figure 5", title, _build_error_panels(2000), claims)


def _create_sizer(method: str, tag_counts: tuple[int, int, int], error: float) -> ScanSizer:
    return ScanSizer.from_requirement(
        AccuracyRequirement(error),
        get_observation(method),
        _PUBLISHED_COSTS[method],
        validate_tag_counts(tag_counts),
    )


def _compute_saving_percent(tag_counts: tuple[int, int, int], error: float) -> float:
    """Return ACE's air-time saving over ECE, each at its optimal size for the relative `error`."""
    ece_size = _create_sizer("ece", tag_counts, error).find_optimal_size()
    ace_size = _create_sizer("ace", tag_counts, error).find_optimal_size()
    assert ece_size is not None and ace_size is not None
    return 100 * (1 - ace_size.air_us / ece_size.air_us)


def compute_time_saving_figure() -> StudyFigure:
    """Compute ACE's air-time saving over ECE against the allowed error."""
    panel = Panel("", "error allowed at 95%, %", "air time saved, %", y_top=100)
    error_percents = np.linspace(2, 20, 37)
    populations = [(450, 1950, 600), (7500, 32500, 10000), (500, 49000, 500), (20000, 10000, 20000)]
    for tag_counts in populations:
        savings = [_compute_saving_percent(tag_counts, percent / 100) for percent in error_percents]
        label = "{:,} departed, {:,} remaining, {:,} new".format(*tag_counts)
        panel.add_curve(label, error_percents, savings, "theory")
    panel.add_curve("the paper's claim", error_percents[[0, -1]], [35, 35], "other")

    error_bounds = _compute_error_bounds()
    air_us = {}
    for method in _PUBLISHED_COSTS:
        frame_size = UNION_COUNT * _interpolate_slots_per_tag(error_bounds[method][:, 0], 6)
        sizer = _create_sizer(method, populations[0], 0.1)
        air_us[method] = float(sizer.compute_air_us(frame_size, frame_size))
    full_frame_saving = 100 * (1 - air_us["ace"] / air_us["ece"])
    optimal_size_savings = [
        _compute_saving_percent(populations[0], 0.05),
        _compute_saving_percent(populations[0], 0.1),
        _compute_saving_percent(populations[3], 0.05),
    ]
    claims = [
        Claim(
            "ACE takes 35% less time than ECE, at Figure 4's 6% with whole frames",
            f"{full_frame_saving:.0f}% less",
            full_frame_saving >= 35,
        ),
        Claim(
            "the saving is at least 35%",
            "with both sized for least air time, {:.0f}% within ±5% on the paper's population, "
            "{:.0f}% within ±10%, and {:.0f}% when most tags change".format(*optimal_size_savings),
            min(optimal_size_savings) >= 35,
        ),
    ]
    return StudyFigure("Time saved", "ACE against ECE for the same accuracy", [panel], claims)
