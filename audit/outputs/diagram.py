"""Draw frames as a timing diagram, with one lane for each reader and one for its tags."""

from collections.abc import Iterable
from itertools import islice, pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.errors import InputError
from ...base.files import check_output_of_iterable
from ...base.plotting import FAULT_COLOUR, READER_COLOUR, TAG_COLOUR, create_figure, save_figure
from .listing import ListedFrame
from .waveform import compute_level_changes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DIAGRAM_FRAMES = 2000
_WIDTH_IN = 14
_WIDTH_CHARACTERS = 215  # the same width, at the labels' font size
_MAX_EDGES_PER_WIDTH = 900  # at a higher density, edges merge
_MAX_FRAMES_WITH_GAP_LABELS = 30  # with more, a label cannot be matched to its gap
_LANE_HEIGHT = 0.5
_COLLISION_COLOUR = "#c77700"
_ANNOTATION_COLOUR = "#555555"
_LANE_COLOURS = {"command": READER_COLOUR, "reply": TAG_COLOUR}


def save_diagram(
    frames: Iterable[ListedFrame], path: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Save a timing diagram, in which frames that violate a rule are red.

    Args:
        frames: 1 to 2,000 frames from `list_frames`.
        path: The file to write. Its suffix selects the format: .png, .svg or .pdf.
        overwrite: Replace an existing file.

    Raises:
        InputError: There are no frames or too many, the suffix is not an image format, `path`
            exists and `overwrite` is false, or matplotlib is not installed.
    """
    frames = check_output_of_iterable(frames, Path(path), overwrite)
    frames = list(islice(frames, MAX_DIAGRAM_FRAMES + 1))
    if not frames:
        raise InputError("the diagram's window contains no frames. Change `from_us` or `to_us`.")
    if len(frames) > MAX_DIAGRAM_FRAMES:
        raise InputError(
            f"a diagram shows at most {MAX_DIAGRAM_FRAMES} frames. Shorten the window with "
            "`from_us` and `to_us`."
        )
    readers = sorted({frame.reader for frame in frames})
    start_us = min(frame.start_us for frame in frames)
    end_us = max(frame.end_us for frame in frames)
    span_us = max(end_us - start_us, 1)
    figure = create_figure(_WIDTH_IN, 0.9 + 2.7 * len(readers))
    panels = figure.subplots(len(readers), sharex=True, squeeze=False)[:, 0]
    for reader, axes in zip(readers, panels, strict=True):
        reader_frames = [frame for frame in frames if frame.reader == reader]
        for frame in reader_frames:
            if frame.event in _LANE_COLOURS:
                _draw_frame(axes, frame, span_us)
            else:
                _draw_carrier_change(axes, frame)
        _draw_gaps(
            axes, [frame for frame in reader_frames if frame.event in _LANE_COLOURS], span_us
        )
        reader_label = f"reader {reader}" if len(readers) > 1 else "reader"
        axes.set_yticks([_LANE_HEIGHT / 2, 1 + _LANE_HEIGHT / 2], ["tags", reader_label])
        axes.set(ylim=(-0.7, 2.3), xlim=(start_us - span_us / 100, end_us + span_us / 100))
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    panels[-1].set_xlabel("time (µs)")
    panels[-1].ticklabel_format(axis="x", style="plain", useOffset=False)
    save_figure(figure, Path(path))


def _get_frame_colour(frame: ListedFrame) -> str:
    if frame.broken:
        return FAULT_COLOUR
    if frame.name == "Collision":
        return _COLLISION_COLOUR
    return _LANE_COLOURS.get(frame.event, _ANNOTATION_COLOUR)


def _draw_carrier_change(axes: "Axes", frame: ListedFrame) -> None:
    colour, time_us = _get_frame_colour(frame), frame.start_us
    axes.axvline(time_us, color=colour, linestyle=":", linewidth=1)
    text = " ".join([frame.name, *frame.broken])
    axes.text(time_us, 0.75, text, rotation=90, size=7, color=colour, ha="right", va="center")


def _draw_frame(axes: "Axes", frame: ListedFrame, span_us: float) -> None:
    """Draw a command or reply on an axis that spans `span_us`, with its edges if they fit."""
    colour, duration_us = _get_frame_colour(frame), frame.end_us - frame.start_us
    lane_y = idle_level = int(frame.event == "command")
    level_changes = compute_level_changes(frame)
    has_visible_edges = (
        bool(level_changes) and len(level_changes) * span_us <= _MAX_EDGES_PER_WIDTH * duration_us
    )
    axes.broken_barh(
        [(frame.start_us, duration_us)],
        (lane_y, _LANE_HEIGHT),
        color=colour,
        alpha=0.12 if has_visible_edges else 0.6,
        linewidth=0,
    )
    if has_visible_edges:
        times_us, levels = zip((frame.start_us, idle_level), *level_changes, strict=True)
        heights = [lane_y + _LANE_HEIGHT * level for level in levels]
        axes.step(times_us, heights, where="post", color=colour, linewidth=0.8)
    _draw_label(axes, frame, _WIDTH_CHARACTERS * duration_us / span_us, colour)


def _draw_label(axes: "Axes", frame: ListedFrame, width_characters: float, colour: str) -> None:
    """Draw the longest label that fits in `width_characters`, or else the name, rotated."""
    identifiers = [frame.fields[key] for key in ("epc", "rn16") if key in frame.fields]
    labels = [f"{frame.name} {identifiers[0]}" if identifiers else frame.summary, frame.name]
    fitting_labels = [label for label in labels if len(label) <= width_characters + 1]
    lines = fitting_labels[:1] or ([frame.name] if width_characters > 0.8 else [])
    if frame.broken:
        lines.append(f"violates {', '.join(frame.broken)}")
    is_above_lane = frame.event == "command"
    axes.text(
        (frame.start_us + frame.end_us) / 2,
        1.04 + _LANE_HEIGHT if is_above_lane else -0.05,
        "\n".join(lines[::-1] if is_above_lane else lines),
        size=7.5,
        color=colour,
        rotation=0 if fitting_labels else 90,
        ha="center",
        va="bottom" if is_above_lane else "top",
    )


def _draw_gaps(axes: "Axes", frames: list[ListedFrame], span_us: float) -> None:
    """Label the gaps between `frames` in µs, skipping labels that would overlap."""
    if len(frames) > _MAX_FRAMES_WITH_GAP_LABELS:
        return
    last_label_end_us = float("-inf")
    for previous_frame, next_frame in pairwise(frames):
        start_us, end_us = previous_frame.end_us, next_frame.start_us
        centre_us, label = (start_us + end_us) / 2, f"{end_us - start_us:.1f}"
        half_width_us = (len(label) + 1) / 2 * span_us / _WIDTH_CHARACTERS
        if centre_us - half_width_us > last_label_end_us:
            last_label_end_us = centre_us + half_width_us
            axes.plot([start_us, end_us], [0.68] * 2, "|-", color=_ANNOTATION_COLOUR, lw=0.7, ms=5)
            axes.text(centre_us, 0.76, label, size=7, color="#333333", ha="center")
