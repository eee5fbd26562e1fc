"""Plot a sweep: one panel per metric, one varied key on the x axis, and series for the others."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...base.optional_dependencies import require_extra
from ...base.plotting import create_figure, save_figure
from .intervals import CONFIDENCE_LEVEL, MetricEstimate
from .values import are_all_numbers, format_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND_ENTRIES = 20
_MAX_COLUMNS = 2
_MARKERS = "os^DvP*"
_CATEGORY_WIDTH = 0.4  # the series of one category are spread over this much of the x axis
_MIN_LOG_SCALE_RATIO = 50
_MAX_TICK_LABEL_LENGTH = 30
_MAX_UNROTATED_CHARACTERS = 45  # in all tick labels together
_SINGLE_CATEGORY = "all"  # the x value if no key is varied


class PlotPoint(NamedTuple):
    """One setting: the value of each varied key, and the estimates by metric name."""

    values: tuple[Any, ...]
    estimates: Mapping[str, MetricEstimate]


# The x value and the estimates of each point in a series.
_Series = list[tuple[Any, Mapping[str, MetricEstimate]]]


def save_sweep_plot(
    varied_keys: Sequence[str],
    points: Sequence[PlotPoint],
    metrics: Sequence[str],
    seed_count: int,
    path: Path,
) -> None:
    """Plot `metrics` over `points`, each a mean of `seed_count` runs, and save it at `path`."""
    require_extra("matplotlib", "plot")
    from matplotlib import rc_context

    x_index, x_values = _select_x_axis(points)
    series_by_label = defaultdict[str, _Series](list)
    for values, estimates in points:
        labels = [format_value(value) for index, value in enumerate(values) if index != x_index]
        x_value = _SINGLE_CATEGORY if x_index is None else values[x_index]
        series_by_label[", ".join(labels)].append((x_value, estimates))
    column_count = min(_MAX_COLUMNS, len(metrics))
    row_count = math.ceil(len(metrics) / column_count)
    with rc_context({"text.parse_math": False, "axes.formatter.useoffset": False}):
        figure = create_figure(5 * column_count + 1.5, 3.2 * row_count + 0.4)
        for panel_number, metric in enumerate(metrics, 1):
            axes = figure.add_subplot(row_count, column_count, panel_number)
            _draw_series(axes, list(series_by_label.values()), metric, x_values)
            _format_x_axis(axes, "" if x_index is None else varied_keys[x_index], x_values)
            axes.set_title(metric, loc="left", fontsize=11)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
        if 1 < len(series_by_label) <= _MAX_LEGEND_ENTRIES:
            series_keys = [key for index, key in enumerate(varied_keys) if index != x_index]
            handles: Any = figure.axes[0].containers
            figure.legend(
                handles,
                series_by_label,
                title=",\n".join(series_keys),
                loc="outside right center",
                frameon=False,
            )
        title = f"Means of {seed_count:,} seeds, with {CONFIDENCE_LEVEL:.0%} confidence intervals"
        figure.suptitle(title if seed_count > 1 else "One seed", fontsize=10)
        save_figure(figure, path)


def _select_x_axis(points: Sequence[PlotPoint]) -> tuple[int | None, list[Any]]:
    """Return the index and distinct values of the key for the x axis; None if no key is varied.

    A numeric key with several values is preferred, and then the key with the most values.
    """
    distinct_values = [
        list({format_value(value): value for value in column}.values())
        for column in zip(*(point.values for point in points), strict=True)
    ]
    if not distinct_values:
        return None, [_SINGLE_CATEGORY]
    priorities = [
        (are_all_numbers(values) and len(values) > 1, len(values)) for values in distinct_values
    ]
    key_index = priorities.index(max(priorities))
    return key_index, distinct_values[key_index]


def _draw_series(axes: "Axes", all_series: list[_Series], metric: str, x_values: list[Any]) -> None:
    is_numeric, categories = are_all_numbers(x_values), list(map(format_value, x_values))
    for series_index, series in enumerate(all_series):
        x_offset = _CATEGORY_WIDTH * ((series_index + 0.5) / len(all_series) - 0.5)
        rows = []
        for x_value, estimates in series:
            if estimate := estimates.get(metric):
                x = x_value if is_numeric else categories.index(format_value(x_value)) + x_offset
                rows.append((x, estimate.mean, *estimate.error_bar))
        x_positions, means, *errors = zip(*sorted(rows), strict=True) if rows else [()] * 4
        # Distinct, unfilled markers keep coinciding series visible.
        style = _MARKERS[series_index % len(_MARKERS)] + ("-" if is_numeric else "")
        axes.errorbar(
            x_positions, means, errors, fmt=style, fillstyle="none", capsize=3, linewidth=1.3
        )


def _format_x_axis(axes: "Axes", axis_label: str, x_values: list[Any]) -> None:
    axes.set_xlabel(axis_label)
    if not are_all_numbers(x_values):
        categories = list(map(format_value, x_values))
        rotation = 30 if sum(map(len, categories)) > _MAX_UNROTATED_CHARACTERS else 0
        tick_labels = [category[:_MAX_TICK_LABEL_LENGTH] for category in categories]
        axes.set_xticks(range(len(categories)), tick_labels, rotation=rotation)
        axes.set_xlim(-0.5, len(categories) - 0.5)
    elif 0 < _MIN_LOG_SCALE_RATIO * min(x_values) <= max(x_values):
        axes.set_xscale("log")
        # The default labels of a log axis use mathtext, which is disabled.
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.xaxis.set_minor_formatter("")
