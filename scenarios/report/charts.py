"""Render the report's time charts: stock, churn and slots."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from ...base.formatting import format_count
from ...estimators.churn import COUNT_NAMES
from .style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    LIGHT_GREY,
    ORANGE,
    PURPLE,
    RED,
    add_legend,
    configure_count_axis,
    render_svg,
)
from .time_series import FloatArray, RoundSeries, SlotSeries, TimeAxis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_MARKERS = 60
_SLOT_OUTCOME_STYLES = {
    "read": {"color": GREEN, "label": "read"},
    "unread": {"color": RED, "label": "single reply, not read"},
    "collided": {"color": ORANGE, "label": "collided"},
    "empty": {"color": LIGHT_GREY, "label": "empty"},
}
_WIDE_LINE_STYLE = {"linewidth": 4, "markersize": 7, "markeredgewidth": 0, "alpha": 0.45}


def render_stock_chart(series: RoundSeries, axis: TimeAxis, estimator: str | None) -> Markup:
    """Plot the tags that were present, estimated by `estimator`, and read in each round."""

    def draw_figure(figure: "Figure") -> None:
        (axes,) = _create_panels(figure, axis, ["tags"])
        _plot_ground_truth(axes, series, "present", "present")
        if estimator:
            count_names = ("remaining", "new")
            counts = np.array(
                [series.extract_values("churn", estimator, name) for name in count_names]
            )
            intervals = np.array(
                [_extract_interval(series, estimator, name) for name in count_names]
            )
            # This treats the two errors as independent. They mostly cancel, so the band is wide.
            lower_error, upper_error = np.hypot(*(intervals - counts[:, None]))
            total = counts.sum(axis=0)
            _plot_line(axes, series, total, f"estimated by {estimator.upper()}", color=BLUE)
            _plot_interval(axes, series, (total - lower_error).clip(0), total + upper_error)
        read_counts = series.extract_values("inventory", "identified")
        label = "read in the round"
        _plot_line(axes, series, read_counts, label, color=GREEN, zorder=1, **_WIDE_LINE_STYLE)
        add_legend(axes)

    return render_svg(2.5, draw_figure)


def render_churn_chart(series: RoundSeries, axis: TimeAxis, estimators: Sequence[str]) -> Markup:
    """Plot the first of `estimators` as a line with its interval, and the others as dots."""

    def draw_figure(figure: "Figure") -> None:
        main_estimator, *other_estimators = estimators
        marker_size = 4 if len(series.positions_s) <= _MAX_MARKERS else 1.8
        dot_style = {"marker": "o", "markersize": marker_size, "linestyle": "none", "zorder": 1.5}
        panels = _create_panels(figure, axis, COUNT_NAMES)
        for axes, count_name in zip(panels, COUNT_NAMES, strict=True):
            _plot_ground_truth(axes, series, count_name, "real stock")
            estimates = series.extract_values("churn", main_estimator, count_name)
            _plot_line(axes, series, estimates, main_estimator.upper(), color=BLUE)
            _plot_interval(axes, series, *_extract_interval(series, main_estimator, count_name))
            for estimator, color in zip(other_estimators, (ORANGE, PURPLE, GREEN), strict=False):
                estimates = series.extract_values("churn", estimator, count_name)
                _plot_line(axes, series, estimates, estimator.upper(), color=color, **dot_style)
        stolen_counts = series.extract_values("truth", "stolen")
        if (has_theft := stolen_counts > 0).any():
            points = series.positions_s[has_theft], stolen_counts[has_theft]
            panels[0].plot(*points, "X", color=RED, markeredgewidth=0, label="stolen", zorder=4)
        add_legend(panels[0])

    return render_svg(5.2, draw_figure)


def render_slot_chart(series: SlotSeries) -> Markup:
    """Plot Q, and the stacked rates of the slot outcomes."""

    def draw_figure(figure: "Figure") -> None:
        q_axes, rate_axes = _create_panels(figure, series.axis, ["Q", "slots per second"], [2, 3])
        min_q, mean_q, max_q = series.compute_q_statistics()
        edges_s = series.bin_edges_s
        range_style = {"color": BLUE, "alpha": 0.18, "linewidth": 0, "label": "minimum to maximum"}
        q_axes.stairs(mean_q, edges_s, baseline=None, color=BLUE, linewidth=1.2, label="mean")
        q_axes.stairs(max_q + 0.15, edges_s, baseline=min_q - 0.15, fill=True, **range_style)
        q_axes.set_ylim(-0.5, np.nanmax(max_q) + 1)
        baseline = np.zeros(len(mean_q))
        for outcome, rates in series.compute_outcome_rates().items():
            style: dict[str, Any] = {"fill": True, "linewidth": 0, **_SLOT_OUTCOME_STYLES[outcome]}
            rate_axes.stairs(baseline + rates, edges_s, baseline=baseline, **style)
            baseline = baseline + rates
        rate_axes.set_ylim(0, 1.08 * baseline.max())
        add_legend(q_axes)
        add_legend(rate_axes)

    return render_svg(4.2, draw_figure)


def _create_panels(
    figure: "Figure",
    axis: TimeAxis,
    y_labels: Sequence[str],
    height_ratios: list[int] | None = None,
) -> list["Axes"]:
    """Create one panel per label, stacked vertically on the shared time `axis`."""
    grid = figure.subplots(len(y_labels), sharex=True, squeeze=False, height_ratios=height_ratios)
    panels, break_count = list(grid[:, 0]), len(axis.break_positions_s)
    for axes, y_label in zip(panels, y_labels, strict=True):
        configure_count_axis(axes, y_label)
        for position_s in axis.break_positions_s if break_count <= _MAX_MARKERS else ():
            axes.axvline(position_s, color=GREY, linestyle=":", linewidth=0.6)
    panels[-1].set_xlim(-0.01 * axis.end_s, 1.01 * axis.end_s)
    x_label = "simulated seconds"
    if break_count:
        ticks_s = axis.compute_tick_times_s()
        decimal_count = max(0, 2 - math.floor(math.log10(axis.end_s)))
        tick_labels = [f"{round(tick_s, decimal_count):,.12g}" for tick_s in ticks_s]
        panels[-1].set_xticks(axis.map_times(ticks_s), tick_labels)
        x_label += f", with {format_count(break_count, 'long pause')} removed"
    panels[-1].set_xlabel(x_label)
    figure.align_ylabels(panels)
    return panels


def _plot_ground_truth(axes: "Axes", series: RoundSeries, count_name: str, label: str) -> None:
    """Plot the true count and, if it differs, the count among the tags that answer."""
    true_counts = series.extract_values("truth", count_name)
    answering_counts = series.extract_values("truth", "answering", count_name)
    if count_name != "present":  # churn is undefined in the first round
        true_counts[0] = answering_counts[0] = np.nan
    _plot_line(axes, series, true_counts, label, color=BLACK, zorder=3, linewidth=1.1)
    if not np.array_equal(answering_counts, true_counts, equal_nan=True):
        dotted_style = {"color": GREY, "linestyle": ":", "zorder": 3}
        _plot_line(axes, series, answering_counts, "tags that answer", **dotted_style)


def _plot_line(
    axes: "Axes", series: RoundSeries, values: FloatArray, label: str, **style: Any
) -> None:
    if point_count := np.isfinite(values).sum():
        marker_style = {"marker": "o", "markersize": 3} if point_count <= _MAX_MARKERS else {}
        axes.plot(series.positions_s, values, label=label, **marker_style | style)


def _extract_interval(series: RoundSeries, estimator: str, count_name: str) -> list[FloatArray]:
    """Return the lower and the upper bounds."""
    key_path = "churn", estimator, "interval", count_name
    return [series.extract_values(*key_path, bound_index) for bound_index in (0, 1)]


def _plot_interval(axes: "Axes", series: RoundSeries, low: FloatArray, high: FloatArray) -> None:
    style: dict[str, Any] = {"color": BLUE, "label": "its interval"}
    if np.isfinite(low).sum() > 2:
        axes.fill_between(series.positions_s, low, high, alpha=0.18, linewidth=0, **style)
    else:
        axes.vlines(series.positions_s, low, high, alpha=0.3, linewidth=6, **style)
