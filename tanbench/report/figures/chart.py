"""The `Chart` type, and helpers shared by the charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tanbench.report.plotting import BACKGROUND, MUTED
from tanbench.stats.cells import MetricInfo
from tanbench.stats.ranking_groups import RankingGroup

#: In inches: legible on a phone, and a little wider than a paper's column.
FIGURE_WIDTH = 4.8
FLAG_SYMBOL = "▲"


@dataclass(frozen=True)
class Chart:
    """A figure's metadata and draw function. Drawing is slow, so it is deferred until selection."""

    kind: str
    #: Distinguish it from the study's other charts of the same kind.
    names: tuple[str, ...]
    caption: str
    draw: Callable[[], Figure]
    #: None if the chart combines several ranking groups.
    group: RankingGroup | None = None


def format_omission_note(shown_count: int, total_count: int, noun: str) -> str:
    """Return a caption sentence if only `shown_count` of `total_count` `noun` are drawn, else ""."""
    return f" Only {shown_count:,} of {total_count:,} {noun} are drawn." if shown_count < total_count else ""


def get_axis_limits(metric: MetricInfo, values: Sequence[float]) -> tuple[float, float]:
    """Return the limits of an axis that shows `values` of `metric`, with padding."""
    low, high = metric.get_display_range(values)
    return low - 0.03 * (high - low), high + 0.03 * (high - low)


def get_curve_limits(metric: MetricInfo, values: Sequence[float]) -> tuple[float, float]:
    """Return axis limits for curves through `values` of `metric`: at least the top third of its range.

    Curves that converge near the top are unreadable on the whole range.
    """
    low, high = get_axis_limits(metric, values)
    smallest = float(np.nanmin([high, *values]))
    return max(low, min(smallest - 0.05 * (high - low), high - (high - low) / 3)), high


def set_row_labels(axes: Axes, names: list[str]) -> None:
    """Label one row of `axes` for each of `names`, from top to bottom."""
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def create_legend_entry(name: str, *, filled: bool) -> Line2D:
    """Return a legend entry labelled `name`, with an open or a `filled` marker."""
    return Line2D([], [], ls="", marker="o", color=MUTED, mfc=MUTED if filled else BACKGROUND, label=name)
