"""Each method's in-domain score beside its score on a new network or capture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from tanbench.report.figures.chart import (
    FIGURE_WIDTH,
    Chart,
    create_legend_entry,
    format_omission_note,
    get_axis_limits,
    set_row_labels,
)
from tanbench.report.figures.points import Point, compute_point, draw_marker
from tanbench.report.plotting import GRID, PALETTE, add_legend, create_figure, format_label, get_series_style
from tanbench.report.studies import ScoreChange, Study
from tanbench.report.tables import format_count
from tanbench.report.task_kinds import has_capture_folds, is_plain_transfer
from tanbench.stats.ranking_groups import RankingGroup

_MAX_METHODS = 12


@dataclass(frozen=True)
class ScorePair:
    """One method's in-domain and cross-domain means, with their intervals."""

    method: str
    in_domain: Point
    cross_domain: Point


def estimate_score_pair(study: Study, group: RankingGroup, change: ScoreChange) -> ScorePair:
    """Add intervals to `change`, which belongs to `group` of `study`."""
    # The mean of the tasks' margins bounds the margin of their mean, whatever their correlation.
    margin = study.get_in_domain_margins(group)[change.method_index, change.task_indices].mean()
    cross_domain = compute_point(study, group, study.metrics[0], change.method_index, change.task_indices)
    return ScorePair(
        study.display_names[change.method],
        Point(change.in_domain.mean, float(margin), change.in_domain.flagged),
        cross_domain or Point(change.cross_domain.mean, float("nan"), change.cross_domain.flagged),
    )


def get_domain_noun(group: RankingGroup) -> str:
    """Return what the tasks of `group` hold out: "network" or "capture"."""
    return "network" if is_plain_transfer(group.key) else "capture"


def iterate_score_change_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield the chart of `group` of `study`, if it is a source-only transfer with in-domain scores."""
    key = group.key
    if not (
        key.labelled and key.track == "source-only" and (is_plain_transfer(key) or has_capture_folds(key))
    ):
        return
    if changes := study.compute_score_changes(group):
        shown = changes[:_MAX_METHODS]
        caption = (
            f"{study.metric_info[study.metrics[0]].title} in-domain and on a new {get_domain_noun(group)}: "
            f"means over {format_count(shown[0].task_count, 'task')}, with 95% intervals. In-domain is the "
            "source's own test split, or the target's where a task has several sources."
            + format_omission_note(len(shown), len(changes), "methods")
        )
        draw = partial(_draw_score_changes, study, group, shown)
        yield Chart("score changes", (study.format_title(group),), caption, draw, group)


def _draw_score_changes(study: Study, group: RankingGroup, changes: Sequence[ScoreChange]) -> Figure:
    pairs = [estimate_score_pair(study, group, change) for change in changes]
    points = [point for pair in pairs for point in (pair.in_domain, pair.cross_domain)]
    metric = study.metric_info[study.metrics[0]]
    with create_figure(FIGURE_WIDTH, 1.1 + 0.36 * len(pairs), study.get_badges(group.tasks)) as figure:
        axes = figure.subplots()
        for row, pair in enumerate(pairs):
            axes.plot([pair.in_domain.mean, pair.cross_domain.mean], [row, row], color=GRID, lw=5)
            for series_index, point in enumerate((pair.in_domain, pair.cross_domain)):
                axes.plot(point.extents[::2], [row, row], color=PALETTE[series_index], lw=1.3)
                draw_marker(axes, point.mean, row, series_index, filled=not point.flagged)
        for series_index, name in enumerate(("in-domain", f"new {get_domain_noun(group)}")):
            axes.plot([], [], ls="", label=name, **get_series_style(series_index))
        set_row_labels(axes, [format_label(pair.method, 30) for pair in pairs])
        extents = [value for point in points for value in point.extents]
        axes.set(xlim=get_axis_limits(metric, extents), xlabel=metric.axis_label)
        is_flagged = any(point.flagged for point in points)
        add_legend(figure, axes, [create_legend_entry("open: flagged", filled=False)] * is_flagged)
    return figure
