"""The data model of a reproduced figure, and its rendering. Field names are results.json keys."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ...base.plotting import create_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CurveStyle: TypeAlias = Literal["theory", "other", "simulated"]
_LINE_FORMATS = {"theory": "-", "other": "--", "simulated": "o-"}
_METHOD_COLORS = {"ECE": "C0", "CCE": "C1", "ACE": "C2", "ACOS": "C3"}


class ClaimJson(TypedDict):
    published: str
    measured: str
    reproduces: bool


class StudyFigureJson(TypedDict):
    file: str
    name: str
    title: str
    panels: list[dict[str, Any]]  # the fields of Panel
    claims: list[ClaimJson]


def matches_published(measured: ArrayLike, published: ArrayLike) -> bool:
    """Compare with a 20% tolerance, because the paper's text reads its values from its plots."""
    return np.allclose(measured, published, rtol=0.2, atol=0)


@dataclass(frozen=True)
class Claim:
    """A statement of the paper, the corresponding measurement, and whether the two agree."""

    published: str
    measured: str
    reproduces: bool | np.bool_

    def to_json(self) -> ClaimJson:
        return ClaimJson(
            published=self.published, measured=self.measured, reproduces=bool(self.reproduces)
        )


@dataclass(frozen=True)
class Curve:
    label: str
    x: list[float]
    y: list[float]
    style: CurveStyle


@dataclass(frozen=True)
class Panel:
    """One set of axes. `published` has the (x, y) points that the paper's text states."""

    title: str
    x_label: str
    y_label: str
    curves: list[Curve] = field(default_factory=list)
    published: Sequence[tuple[float, float]] = ()
    y_top: float | None = None
    logarithmic: bool = False

    def add_curve(self, label: str, x: ArrayLike, y: ArrayLike, style: CurveStyle) -> None:
        """Append a curve of the points of `x` and `y` that are finite."""
        x_values, y_values = np.asarray(x, float), np.asarray(y, float)
        is_finite = np.isfinite(x_values) & np.isfinite(y_values)
        self.curves.append(
            Curve(label, x_values[is_finite].tolist(), y_values[is_finite].tolist(), style)
        )

    def draw_curves(self, axes: "Axes") -> None:
        methods = [curve.label.split(",")[0] for curve in self.curves]
        is_colored_by_method = all(
            methods.count(method) <= 2 and method in _METHOD_COLORS for method in methods
        )
        for curve, method in zip(self.curves, methods, strict=True):
            color = _METHOD_COLORS[method] if is_colored_by_method else None
            line_format = _LINE_FORMATS[curve.style]
            axes.plot(curve.x, curve.y, line_format, color=color, label=curve.label, markersize=3)
        if self.published:
            axes.plot(*zip(*self.published, strict=True), "kx", label="the paper's text")
        axes.set(title=self.title, xlabel=self.x_label, ylabel=self.y_label)
        if self.logarithmic:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(0, self.y_top)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)


@dataclass(frozen=True)
class StudyFigure:
    """A reproduced figure, and the paper's claims about it."""

    name: str
    title: str
    panels: list[Panel]
    claims: list[Claim]

    @property
    def file_name(self) -> str:
        return f"{self.name.lower().replace(' ', '-')}.png"

    def to_json(self) -> StudyFigureJson:
        return {
            "file": self.file_name,
            "name": self.name,
            "title": self.title,
            "panels": [asdict(panel) for panel in self.panels],
            "claims": [claim.to_json() for claim in self.claims],
        }

    def save_image(self, output_directory: Path) -> None:
        """Draw the panels above a caption of the claims, and save them as `file_name`."""
        row_count = 1 if len(self.panels) < 4 else 2
        column_count = len(self.panels) // row_count
        caption = "\n".join(
            fill(
                f"{'Reproduces' if claim.reproduces else 'DOES NOT REPRODUCE'}. "
                f"Paper: {claim.published}. Here: {claim.measured}.",
                130,
                subsequent_indent="    ",
            )
            for claim in self.claims
        )
        figure = create_figure(9.5, 3.4 * row_count + 0.17 * len(caption.splitlines()) + 0.3)
        figure.suptitle(f"{self.name}: {self.title}")
        figure.supxlabel(caption, x=0.01, ha="left", fontsize=8.5)
        axes_grid = figure.subplots(row_count, column_count, squeeze=False)
        for axes, panel in zip(axes_grid.flat, self.panels, strict=True):
            panel.draw_curves(axes)
        save_figure(figure, output_directory / self.file_name)
