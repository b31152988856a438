"""The ranking metric as a function of the label budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib.figure import Figure

from tanbench.report.budget_series import compute_in_domain_means, get_key_without_budget, list_budget_series
from tanbench.report.figures.chart import (
    FIGURE_WIDTH,
    Chart,
    create_legend_entry,
    format_omission_note,
    get_curve_limits,
)
from tanbench.report.figures.points import (
    INCOMPLETE_NOTE,
    MAX_SERIES,
    Point,
    compute_point,
    draw_marker,
    select_targets,
)
from tanbench.report.plotting import MUTED, add_legend, create_figure, format_label, get_series_style
from tanbench.report.studies import Study
from tanbench.report.tables import format_count
from tanbench.stats.ranking_groups import GroupMethod, GroupTask, RankingGroup

_AXIS_LABELS = {
    "share": "Target labels (fraction of its training split)",
    "rows_per_class": "Target labels per class",
    "labels": "Selected target labels",
}


@dataclass(frozen=True)
class LearningCurves:
    """The leading methods' means over the same tasks, at each of several budgets."""

    study: Study
    #: By ascending budget. Each has all of `tasks`.
    groups: list[RankingGroup]
    tasks: list[GroupTask]

    def get_task_indices(self, group: RankingGroup) -> list[int]:
        """Return the indices of its tasks among those of `group`."""
        names = {task.name for task in self.tasks}
        return [index for index, task in enumerate(group.tasks) if task.name in names]

    @cached_property
    def candidates(self) -> list[GroupMethod]:
        """The displayed methods, best first at the largest budget, with one selector for each."""
        distinct: dict[tuple[str | None, ...], GroupMethod] = {}
        for entry in self.study.get_displayed_entries(self.study.get_ranking(self.groups[-1])):
            method = entry.method
            key = method.classifier, method.adapter, method.strategy, method.mapper
            if key not in distinct or method.control_selector:
                distinct[key] = method
        return list(distinct.values())

    @cached_property
    def points(self) -> dict[GroupMethod, list[Point | None]]:
        """Each drawn method's point at each budget. None where a cell failed or is missing."""
        study, task_indices = self.study, list(map(self.get_task_indices, self.groups))
        return {
            method: [
                compute_point(study, group, study.metrics[0], group.methods.index(method), indices)
                if method in group.methods
                else None
                for group, indices in zip(self.groups, task_indices, strict=True)
            ]
            for method in sorted(self.candidates[:MAX_SERIES], key=lambda method: method.name)
        }

    @cached_property
    def reference(self) -> float | None:
        """The best in-domain mean, on the same targets, among the drawn methods' classifiers."""
        metric = self.study.metrics[0]
        in_domain = compute_in_domain_means(self.study.groups, self.groups[-1], metric)
        means = [
            float(
                np.mean(
                    [
                        in_domain.get((method.classifier, method.mapper, task.target), np.nan)
                        for task in self.tasks
                    ]
                )
            )
            for method in self.candidates[:MAX_SERIES]
        ]
        select_best = max if self.study.metric_info[metric].greater_is_better else min
        return select_best((mean for mean in means if not np.isnan(mean)), default=None)

    def create_chart(self, omission_note: str = "") -> Chart:
        """Return its chart, whose caption ends with `omission_note`."""
        targets, study = sorted({task.target for task in self.tasks}), self.study
        subject = targets[0] if len(targets) == 1 else format_count(len(targets), "target")
        caption = (
            f"{study.metric_info[study.metrics[0]].title} on {subject} by label budget: means over "
            f"{format_count(len(self.tasks), 'task')}, with 95% intervals. A dashed line is a control."
            + INCOMPLETE_NOTE * any(not group.ok.all() for group in self.groups)
            + format_omission_note(MAX_SERIES, len(self.candidates), "methods")
            + omission_note
        )
        names = (subject, self.groups[-1].key.scenario, *get_key_without_budget(self.groups[-1]))
        return Chart(
            "budgets" if len(targets) == 1 else "mean budgets",
            names,
            caption,
            partial(_draw_curves, self, subject),
        )


def _list_counted_tasks(study: Study, group: RankingGroup, target: str | None) -> list[GroupTask]:
    counted = study.get_ranking(group).counted
    return [
        task for index, task in enumerate(group.tasks) if counted[index] and target in (None, task.target)
    ]


def create_learning_curves(
    study: Study, series: Sequence[RankingGroup], target: str | None = None
) -> LearningCurves | None:
    """Return the curves of `series` in `study` on `target` (by default, on all), or None without results.

    Only tasks that ran at every budget count, so that the points of a curve are comparable.
    """
    groups = [group for group in series if _list_counted_tasks(study, group, target)]
    if not groups:
        return None
    names = set.intersection(
        *({task.name for task in _list_counted_tasks(study, group, target)} for group in groups)
    )
    tasks = [task for task in groups[-1].tasks if task.name in names]
    curves = LearningCurves(study, groups, tasks)
    return curves if tasks and curves.candidates else None


def iterate_budget_charts(study: Study) -> Iterator[Chart]:
    """Yield a chart of the mean and one per target, for each scenario of `study` with several budgets."""
    for series in list_budget_series(study.groups):
        targets, omission_note = select_targets(series)
        for target in (None, *targets):
            curves = create_learning_curves(study, series, target)
            if (
                curves
                and len(curves.groups) > 1
                and (target or len({task.target for task in curves.tasks}) > 1)
            ):
                yield curves.create_chart(omission_note if target else "")


def _label_methods(methods: Sequence[GroupMethod]) -> list[str]:
    """Return a name for each of `methods`, from the parts in which they differ."""
    parts = [(method.classifier, method.adapter, method.strategy or "", method.mapper) for method in methods]
    varies = [len(set(values)) > 1 for values in zip(*parts, strict=True)]
    return [
        "/".join(
            part for part, shown in zip(names, varies, strict=True) if part and (shown or not any(varies))
        )
        for names in parts
    ]


def _draw_curves(curves: LearningCurves, subject: str) -> Figure:
    study, groups, methods = curves.study, curves.groups, list(curves.points)
    metric, budgets = study.metric_info[study.metrics[0]], np.array([group.key.budget for group in groups])
    drawn_points = [point for points in curves.points.values() for point in points if point]
    with create_figure(FIGURE_WIDTH, 3.1 + 0.1 * len(methods), study.get_badges(curves.tasks)) as figure:
        axes = figure.subplots()
        for index, (method, name) in enumerate(zip(methods, _label_methods(methods), strict=True)):
            points = curves.points[method]
            means, margins = np.array(
                [(point.mean, point.margin) if point else (np.nan, np.nan) for point in points]
            ).T
            # Offset the series horizontally, so that their intervals do not overlap.
            x = budgets * max(2, budgets[-1] / budgets[0]) ** (0.008 * (index - (len(methods) - 1) / 2))
            is_control = method.control_strategy if method.strategy else method.control_adapter
            style = get_series_style(index)
            axes.plot(x, means, ls="--" if is_control else "-", lw=1.3, label=format_label(name, 28), **style)
            axes.vlines(x, means - margins, means + margins, color=style["color"], lw=0.7)
            for budget, point in zip(x, points, strict=True):
                if point and point.flagged:
                    draw_marker(axes, budget, point.mean, index, filled=False)
        values = [value for point in drawn_points for value in point.extents]
        if curves.reference is not None:
            axes.axhline(curves.reference, color=MUTED, ls=":", lw=1.2, label="all labels (in-domain)")
            values.append(curves.reference)
        axes.set_xscale("log")
        axes.minorticks_off()
        tick_keys = [group.key for group in groups[:: -(-len(groups) // 8)]]
        axes.set_xticks(
            [key.budget or 0 for key in tick_keys], [key.budget_text.split()[0] for key in tick_keys]
        )
        axes.set(
            title=f"Tested on {format_label(subject)}",
            xlabel=_AXIS_LABELS[groups[0].key.budget_unit or ""],
            ylabel=metric.axis_label,
            ylim=get_curve_limits(metric, values),
        )
        axes.grid(axis="y")
        is_flagged = any(point.flagged for point in drawn_points)
        add_legend(figure, axes, [create_legend_entry("open: flagged", filled=False)] * is_flagged)
    return figure
