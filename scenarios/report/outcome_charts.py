"""Charts of a site's tag outcomes: cumulative reads and power margins."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .style import BLACK, GREEN, ORANGE, RED, add_legend, configure_count_axis
from .time_series import MAX_POINTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_HISTOGRAM_BINS = 60


class OutcomeCategory(NamedTuple):
    """The rows of the tag table with one outcome, and their plot style."""

    label: str
    rows: NDArray[np.intp]
    color: str
    marker: str
    marker_size: float


def categorize_tags(tag_table: pa.Table) -> list[OutcomeCategory]:
    """Return the nonempty categories in drawing order, so the most important is last."""
    is_read, is_stray = tag_table["reads"].to_numpy() > 0, tag_table["stray"].to_numpy()
    categories = [
        OutcomeCategory("read", np.flatnonzero(~is_stray & is_read), GREEN, "o", 3.2),
        OutcomeCategory(
            "stray, not read", np.flatnonzero(is_stray & ~is_read), "#aab2bf", "o", 3.2
        ),
        OutcomeCategory("stray, read", np.flatnonzero(is_stray & is_read), ORANGE, "D", 3.2),
        OutcomeCategory("missed", np.flatnonzero(~is_stray & ~is_read), RED, "X", 6),
    ]
    return [category for category in categories if category.rows.size]


def draw_cumulative_reads(axes: "Axes", tag_table: pa.Table, duration_s: float) -> None:
    """Plot how many tags had arrived and been read by each time."""
    times_s, is_stray = np.linspace(0, duration_s, MAX_POINTS), tag_table["stray"].to_numpy()
    for label, column_name, row_mask, color, line_width in (
        ("arrived", "arrived_s", ~is_stray, BLACK, 1),
        ("read", "first_read_s", ~is_stray, GREEN, 2),
        ("strays read", "first_read_s", is_stray, ORANGE, 2),
    ):
        if row_mask.any():
            event_times_s = np.sort(tag_table[column_name].to_numpy()[row_mask])
            tag_counts = event_times_s.searchsorted(times_s, "right")
            axes.plot(times_s, tag_counts, color=color, label=label, linewidth=line_width)
    axes.set_xlabel("simulated seconds")
    configure_count_axis(axes, "cumulative tags")
    add_legend(axes, handlelength=1, columnspacing=1)


def draw_power_margins(axes: "Axes", tag_table: pa.Table) -> None:
    """Plot a histogram of peak power minus sensitivity. Tags never in range are omitted."""
    margins_db = tag_table["power_dbm"].to_numpy() - tag_table["needed_power_dbm"].to_numpy()
    finite_margins_db = np.r_[-3, 3, margins_db[np.isfinite(margins_db)]]
    min_db, max_db = finite_margins_db.min(), finite_margins_db.max()
    step_db = np.ceil((max_db - min_db) / _MAX_HISTOGRAM_BINS)
    edges_db = step_db * np.arange(min_db // step_db, max_db // step_db + 2)
    baseline = np.zeros(len(edges_db) - 1)
    for category in reversed(categorize_tags(tag_table)):
        top = baseline + np.histogram(margins_db[category.rows], edges_db)[0]
        axes.stairs(top, edges_db, baseline=baseline, fill=True, color=category.color, linewidth=0)
        baseline = top
    axes.axvline(0, color=BLACK, linewidth=1, linestyle="--", label="chip sensitivity")
    axes.set_ylim(0, 1.08 * baseline.max(initial=1))
    axes.set_xlabel("peak power margin in dB")
    configure_count_axis(axes, "tags")
    add_legend(axes)
