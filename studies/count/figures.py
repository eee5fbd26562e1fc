"""Plot the paper's Figures 4 and 5 from the results for each frame size."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...base.plotting import create_figure
from .results import FrameSizeResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MODEL_LABELS_AND_COLORS = {
    "network": ("paper's network", "C0"),
    "forest": ("paper's forest", "C2"),
    "ilcm": ("ILCM as printed", "C1"),
    "nn": ("nn", "C3"),
}


def plot_error_histograms(results_by_size: Mapping[int, FrameSizeResult]) -> "Figure":
    """Plot Figure 4: the distribution of the absolute error, for L = 8, 16 and 256."""
    figure = create_figure(12, 3.9)
    panels = [(8, 1, 12), (16, 1, 16), (256, 10, 10)]
    for axes, (frame_size, bin_width, bin_count) in zip(figure.subplots(1, 3), panels, strict=True):
        result = results_by_size[frame_size]
        for model_index, (name, (label, color)) in enumerate(_MODEL_LABELS_AND_COLORS.items()):
            scores = result["models"][name]
            errors = np.arange(len(scores["error_shares"]))
            bin_indices = np.minimum(errors // bin_width, bin_count - 1)
            percents = 100 * np.bincount(bin_indices, scores["error_shares"], bin_count)
            legend_label = f"{label}: {scores['mae']:.2f}"
            if name in result["published"]["mae"]:
                legend_label += f" ({result['published']['mae'][name]:.2f})"
            positions = np.arange(bin_count) + (model_index - 1.5) / 5
            axes.bar(positions, percents, 0.2, label=legend_label, color=color)
        ticks = range(0, bin_count, 1 if bin_count < 13 else 3)
        tick_labels = [f"{tick * bin_width}{'+' * (tick == bin_count - 1)}" for tick in ticks]
        axes.set_xticks(ticks, tick_labels)
        x_label = "Absolute error, tags" + (f", in bins of {bin_width}" if bin_width > 1 else "")
        axes.set(title=f"L = {frame_size}", xlabel=x_label, ylabel="% of frames")
        legend_title = f"MAE (published); limit {result['limit']['mae']:.2f}"
        axes.legend(title=legend_title, fontsize="small", title_fontsize="small", frameon=False)
    return figure


def plot_throughput_curves(results_by_size: Mapping[int, FrameSizeResult]) -> "Figure":
    """Plot Figure 5: the throughput of the frame that follows a frame of 32 slots."""
    figure = create_figure(12, 3.9)
    result = results_by_size[32]
    max_throughput = result["limit"]["throughput"]
    tag_counts = np.arange(len(max_throughput)) + 2
    full_range_axes, high_load_axes = figure.subplots(1, 2)
    for axes, start_index in [(full_range_axes, 0), (high_load_axes, 62)]:
        x = tag_counts[start_index:]
        axes.plot(x, max_throughput[start_index:], "k--", label="known count (the limit)")
        for name, (label, color) in _MODEL_LABELS_AND_COLORS.items():
            line_style = ":" if name == "nn" else "-"  # keeps the curve beneath it visible
            throughput = result["models"][name]["throughput"]
            axes.plot(x, throughput[start_index:], line_style, label=label, color=color)
        axes.set(xlabel="Tags in a frame of 32 slots", ylabel="Single slots in the next frame, S/L")
    full_range_axes.set_title("All counts")
    high_load_axes.set_title("Two or more tags per slot")
    full_range_axes.legend(frameon=False)
    return figure
