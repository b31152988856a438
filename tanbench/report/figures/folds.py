"""The ranking metric by test period, or by held-out attack family."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tanbench.report.figures.chart import (
    FIGURE_WIDTH,
    Chart,
    format_omission_note,
    get_axis_limits,
    get_curve_limits,
    set_row_labels,
)
from tanbench.report.figures.points import INCOMPLETE_NOTE, MAX_SERIES, MAX_TARGETS
from tanbench.report.group_titles import format_budget
from tanbench.report.plotting import GRID, add_legend, create_figure, format_label, get_series_style
from tanbench.report.studies import Study, compute_task_means
from tanbench.stats.ranking_groups import RankingGroup

_MAX_TICKS, _MAX_FAMILIES = 15, 40
_INTERVAL_NOTE = "with 95% intervals. A point without one has too few seeds or test rows."


class _Series(NamedTuple):
    name: str
    #: By fold: the mean, and half the width of its interval.
    estimates: dict[str, tuple[float, float]]


def _list_routes(study: Study, group: RankingGroup) -> list[str]:
    counted = study.get_ranking(group).counted
    return list(dict.fromkeys(task.route for index, task in enumerate(group.tasks) if counted[index]))


def _list_series(study: Study, group: RankingGroup, route: str, suffix: str = "") -> list[_Series]:
    """Return a series on `route` for each method of `group` in `study`. Its name ends with `suffix`."""
    ranking = study.get_ranking(group)
    means, margins = compute_task_means(ranking), ranking.by_task.margin
    folds = {
        index: task.fold or ""
        for index, task in enumerate(group.tasks)
        if task.route == route and ranking.counted[index]
    }
    return [
        _Series(
            study.display_names[entry.method.name] + suffix,
            {fold: (means[entry.index, index], margins[entry.index, index]) for index, fold in folds.items()},
        )
        for entry in study.get_displayed_entries(ranking)
    ]


def _create_chart(
    study: Study, groups: Sequence[RankingGroup], route: str, series: list[_Series], route_count: int
) -> Chart:
    """Return the chart of `series`, which come from `groups` of `study`, on one of `route_count` routes."""
    fold_kind, shown = groups[0].key.fold_kind, sorted(series[:MAX_SERIES], key=lambda item: item.name)
    all_folds = sorted({fold for item in shown for fold in item.estimates})
    folds = all_folds[:_MAX_FAMILIES] if fold_kind == "family" else all_folds
    title = study.format_title(groups[0])
    caption = (
        f"{study.metric_info[study.metrics[0]].title} by {fold_kind} on {route} "
        + (f"in “{title}”, " if len(groups) == 1 else f"across {len(groups)} boards, ")
        + _INTERVAL_NOTE
        + INCOMPLETE_NOTE * any(not group.ok.all() for group in groups)
        + format_omission_note(len(shown), len(series), "methods")
        + format_omission_note(len(folds), len(all_folds), "families")
        + format_omission_note(MAX_TARGETS, route_count, "datasets or pairs")
    )
    badges = study.get_badges(task for group in groups for task in group.tasks if task.route == route)
    draw = partial(_draw_folds, study, route, folds, shown, badges, is_temporal=fold_kind == "period")
    if len(groups) > 1:
        return Chart("periods", (route,), caption, draw)
    return Chart("folds", (route, title), caption, draw, groups[0])


def iterate_fold_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield a chart per source and target of `group` in `study`, if its folds are periods or families."""
    routes = _list_routes(study, group) if group.key.fold_kind in ("period", "family") else []
    for route in routes[:MAX_TARGETS]:
        yield _create_chart(study, [group], route, _list_series(study, group, route), len(routes))


def iterate_period_charts(study: Study) -> Iterator[Chart]:
    """Yield a chart per dataset on which several temporal groups of `study` ran, to compare retraining."""
    groups_by_route: dict[str, list[RankingGroup]] = {}
    for group in study.get_labelled_groups(lambda key: key.fold_kind == "period"):
        for route in _list_routes(study, group):
            groups_by_route.setdefault(route, []).append(group)
    shared_routes = [(route, groups) for route, groups in groups_by_route.items() if len(groups) > 1]
    for route, groups in shared_routes[:MAX_TARGETS]:
        settings = [
            [
                *(part for qualifier in study.get_qualifiers(group) for part in qualifier.split(", ")),
                *([format_budget(group.key)] if group.key.budget else ()),
            ]
            for group in groups
        ]
        common = set.intersection(*map(set, settings))
        series_by_group = [
            _list_series(study, group, route, "".join(f", {part}" for part in parts if part not in common))
            for group, parts in zip(groups, settings, strict=True)
        ]
        # Each group's leading method comes before any group's second.
        series = list(filter(None, chain.from_iterable(zip_longest(*series_by_group))))
        yield _create_chart(study, groups, route, series, len(shared_routes))


def _draw_folds(
    study: Study, route: str, folds: list[str], series: list[_Series], badges: list[str], *, is_temporal: bool
) -> Figure:
    metric = study.metric_info[study.metrics[0]]
    estimates = np.array([[item.estimates.get(fold, (np.nan, np.nan)) for fold in folds] for item in series])
    limits = (get_curve_limits if is_temporal else get_axis_limits)(
        metric, estimates[..., 0].ravel().tolist()
    )
    height = 3.4 if is_temporal else 0.9 + len(folds) * max(0.26, 0.085 * len(series))
    with create_figure(FIGURE_WIDTH, height + 0.15 * len(series), badges) as figure:
        axes = figure.subplots()
        for index, item in enumerate(series):
            means, margins = estimates[index].T
            positions = np.arange(len(folds)) + (0.4 if is_temporal else 0.8) * (
                (index + 0.5) / len(series) - 0.5
            )
            style: dict[str, Any] = get_series_style(index) | {
                "label": format_label(item.name, 72),
                "ms": 4.5,
            }
            if is_temporal:
                axes.plot(positions, means, lw=1.1, **style)
            else:
                axes.plot(means, positions, ls="", **style)
            draw_intervals = axes.vlines if is_temporal else axes.hlines
            draw_intervals(positions, means - margins, means + margins, color=style["color"], lw=0.7)
        if is_temporal:
            _set_period_labels(axes, folds)
            axes.set(ylabel=metric.axis_label, ylim=limits)
        else:
            axes.hlines(np.arange(1, len(folds)) - 0.5, *limits, color=GRID, lw=0.8)
            set_row_labels(axes, [format_label(fold, 24) for fold in folds])
            axes.set(xlabel=metric.axis_label, ylabel="Held-out family", xlim=limits)
        axes.set_title(format_label(route, 48 if is_temporal else 36))
        add_legend(figure, axes)
    return figure


def _set_period_labels(axes: Axes, periods: list[str]) -> None:
    ticks = range(0, len(periods), -(-len(periods) // _MAX_TICKS))
    names = [format_label(periods[tick], 20) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor", size=8)
    axes.set_xlabel("Test period (in order; not to scale)")
    axes.grid(axis="y")
