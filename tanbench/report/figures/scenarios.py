"""Charts that combine a study's ranking groups: the two from TAN-IDS."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from tanbench.report.budget_series import get_key_without_budget
from tanbench.report.figures.chart import (
    FIGURE_WIDTH,
    Chart,
    create_legend_entry,
    format_omission_note,
    get_axis_limits,
    set_row_labels,
)
from tanbench.report.figures.points import (
    INCOMPLETE_NOTE,
    MAX_SERIES,
    MAX_TARGETS,
    compute_point,
    draw_marker,
    get_target_tasks,
    get_task_indices,
    select_targets,
)
from tanbench.report.group_titles import format_budget, format_scenario
from tanbench.report.plotting import (
    GRID,
    PALETTE,
    add_legend,
    create_figure,
    format_label,
    get_series_style,
)
from tanbench.report.studies import Study
from tanbench.report.task_kinds import has_budget, has_queries, is_in_domain, is_plain_transfer, is_pooled
from tanbench.stats.ranking_groups import RankingGroup, RankingGroupKey

_MAX_ROWS = 10
#: The y coordinate of an undefined precision: below the axis, to distinguish it from 0.
_UNDEFINED_PRECISION_Y = -0.1


def _index_plotted_methods(study: Study, group: RankingGroup) -> dict[tuple[str, str], int]:
    """Return method indices by (classifier, adapter), for controls and adapters that use a label budget.

    Only the first mapper counts, and methods with the control selector take precedence.
    """
    method_indices: dict[tuple[str, str], int] = {}
    for index, method in sorted(enumerate(group.methods), key=lambda pair: not pair[1].control_selector):
        if (
            method.mapper == group.key.mapper
            and (method.control_adapter or method.adapter_sees == "budget")
            and study.selection.includes_method(method.name)
        ):
            method_indices.setdefault((method.classifier, method.adapter), index)
    return method_indices


def _get_plotted_groups(study: Study, *predicates: Callable[[RankingGroupKey], bool]) -> list[RankingGroup]:
    """Return the matching groups, except those of strategies, and of label-free adapters."""
    return [
        group
        for group in study.get_labelled_groups(*predicates)
        if group.key.track != "unlabelled-target" and not has_queries(group.key)
    ]


def _get_largest_budget_groups(study: Study) -> list[RankingGroup]:
    return list(
        {get_key_without_budget(group): group for group in _get_plotted_groups(study, has_budget)}.values()
    )


def _list_classifiers(study: Study) -> list[str]:
    """Return the classifier names in a fixed order, so that each has one colour in all charts."""
    groups = _get_plotted_groups(study, is_in_domain, is_plain_transfer, is_pooled, has_budget)
    return sorted({classifier for group in groups for classifier, _ in _index_plotted_methods(study, group)})


def _format_row_label(study: Study, group: RankingGroup, adapter: str) -> str:
    group_key = group.key
    name = (
        f"{format_label(adapter, 20)}\non {format_budget(group_key)}"
        if group_key.budget
        else format_scenario(group_key).partition(",")[0]
    )
    qualifiers = ", ".join(study.get_qualifiers(group))
    return name + (f"\n{format_label(qualifiers, 30)}" if qualifiers else "")


def iterate_scenario_charts(study: Study) -> Iterator[Chart]:
    """Yield one chart per metric and target of `study`, with each classifier's score by scenario."""
    groups = [
        *_get_plotted_groups(study, is_in_domain, is_plain_transfer, is_pooled),
        *_get_largest_budget_groups(study),
    ]
    all_classifiers = _list_classifiers(study)
    targets, omission_note = select_targets(groups)
    classifiers = all_classifiers[:MAX_SERIES]

    def draw(metric: str, target: str, rows: list[tuple[RankingGroup, str]]) -> Figure:
        step = 0.8 / len(classifiers)
        extents: list[float] = []
        height = 1.25 + len(rows) * max(0.42, 0.11 * len(classifiers))
        with create_figure(
            FIGURE_WIDTH, height, study.get_badges(get_target_tasks([row[0] for row in rows], target))
        ) as fig:
            axes, any_flagged = fig.subplots(), False
            for row, (group, adapter) in enumerate(rows):
                methods = _index_plotted_methods(study, group)
                for series_index, classifier in enumerate(classifiers):
                    method_index = methods.get((classifier, adapter))
                    y = row - 0.4 + step * (series_index + 0.5)
                    if method_index is not None and (
                        point := compute_point(
                            study, group, metric, method_index, get_task_indices(group, target)
                        )
                    ):
                        axes.plot(
                            [point.mean - point.margin, point.mean + point.margin],
                            [y, y],
                            c=PALETTE[series_index],
                            lw=1,
                        )
                        draw_marker(axes, point.mean, y, series_index, filled=not point.flagged)
                        extents += point.extents
                        any_flagged |= point.flagged
            limits = get_axis_limits(study.metric_info[metric], extents)
            axes.hlines(np.arange(1, len(rows)) - 0.5, *limits, color=GRID, lw=0.8)
            for series_index, classifier in enumerate(classifiers):
                axes.plot([], [], ls="", label=format_label(classifier, 24), **get_series_style(series_index))
            set_row_labels(axes, [_format_row_label(study, *row) for row in rows])
            axes.set(
                xlim=limits,
                xlabel=study.metric_info[metric].axis_label,
                title=f"Tested on {format_label(target, 28)}",
            )
            add_legend(fig, axes, [create_legend_entry("open: flagged", filled=False)] * any_flagged)
        return fig

    for metric, target in product(study.metrics[:2], targets):
        rows = [
            (group, adapter)
            for group in groups
            if study.get_ranking(group, metric).counted[get_task_indices(group, target)].any()
            for adapter in sorted({adapter for _, adapter in _index_plotted_methods(study, group)})
        ]
        if len({group.key.scenario for group, _ in rows}) > 1:
            caption = (
                f"{study.metric_info[metric].title} of each classifier on {target} by scenario, with "
                "95% intervals. "
                "Several sources are averaged, and fine-tuning has its largest budget."
                f"{INCOMPLETE_NOTE}{omission_note}"
                + format_omission_note(len(classifiers), len(all_classifiers), "classifiers")
                + format_omission_note(min(len(rows), _MAX_ROWS), len(rows), "rows")
            )
            yield Chart(
                "scenarios", (target, metric), caption, partial(draw, metric, target, rows[:_MAX_ROWS])
            )


def _find_initial_group(study: Study, budget_group: RankingGroup) -> RankingGroup | None:
    """Return the plain transfer group with the initial models and the test rows of `budget_group`."""
    return next(
        (
            group
            for group in _get_plotted_groups(study, is_plain_transfer)
            if get_key_without_budget(group)[:3] == get_key_without_budget(budget_group)[:3]
        ),
        None,
    )


def iterate_precision_recall_charts(study: Study) -> Iterator[Chart]:
    """Yield charts of attack precision against recall for `study`, before and after fine-tuning."""
    classifiers = _list_classifiers(study)[:MAX_SERIES]

    def get_coordinates(
        group: RankingGroup, method_index: int | None, task: int
    ) -> tuple[float, float] | None:
        if method_index is None:
            return None
        x, y = (
            compute_point(study, group, metric, method_index, [task]) for metric in ("recall", "precision")
        )
        return (x.mean, y.mean if y else _UNDEFINED_PRECISION_Y) if x else None

    def draw(
        before: RankingGroup, after: RankingGroup, task_indices: tuple[int, int], adapter: str
    ) -> Figure:
        start_indices = {
            name: index
            for (name, _), index in _index_plotted_methods(study, before).items()
            if before.methods[index].control_adapter
        }
        end_indices = _index_plotted_methods(study, after)
        task = after.tasks[task_indices[1]]
        has_no_alerts = False
        with create_figure(FIGURE_WIDTH, 3.9, study.get_badges([task])) as fig:
            axes = fig.subplots()
            for series_index, classifier in enumerate(classifiers):
                start = get_coordinates(before, start_indices.get(classifier), task_indices[0])
                if end := get_coordinates(after, end_indices.get((classifier, adapter)), task_indices[1]):
                    draw_marker(axes, *end, series_index, filled=True)
                    axes.plot(
                        [], [], ls="", label=format_label(classifier, 24), **get_series_style(series_index)
                    )
                    has_no_alerts |= min(end[1], start[1] if start else 0) < 0
                if start and end:
                    arrow = {"arrowstyle": "->", "color": PALETTE[series_index], "shrinkA": 4, "shrinkB": 4}
                    axes.annotate("", end, start, arrowprops=arrow)
                    draw_marker(axes, *start, series_index, filled=False)
            ticks = [0, 0.25, 0.5, 0.75, 1]
            axes.set_yticks(
                [_UNDEFINED_PRECISION_Y] * has_no_alerts + ticks,
                ["no alerts"] * has_no_alerts + [f"{tick:g}" for tick in ticks],
            )
            axes.set(
                xlim=get_axis_limits(study.metric_info["recall"], []),
                ylim=(-0.14 if has_no_alerts else -0.03, 1.03),
                title=format_label(task.name, 48),
            )
            axes.set(xlabel=study.metric_info["recall"].title, ylabel=study.metric_info["precision"].title)
            axes.grid()
            add_legend(
                fig,
                axes,
                [create_legend_entry("before", filled=False), create_legend_entry("after", filled=True)],
            )
        return fig

    for after in _get_largest_budget_groups(study):
        if (before := _find_initial_group(study, after)) is None:
            continue
        task_indices_before = {task.name: index for index, task in enumerate(before.tasks)}
        is_defined = study.get_ranking(after, "recall").counted
        pairs = [
            (task_indices_before[task.name], index)
            for index, task in enumerate(after.tasks)
            if task.name in task_indices_before and is_defined[index]
        ]
        adapters = {
            name
            for (_, name), index in _index_plotted_methods(study, after).items()
            if not after.methods[index].control_adapter
        }
        for task_indices, adapter in product(pairs[:MAX_TARGETS], sorted(adapters)):
            name = after.tasks[task_indices[1]].name
            caption = (
                f"Attack precision against recall on {name}, before and after {adapter} on "
                f"{after.key.budget_text}. Precision counts the seeds that raise any alert."
                + INCOMPLETE_NOTE
                + format_omission_note(len(classifiers), len(_list_classifiers(study)), "classifiers")
                + format_omission_note(min(len(pairs), MAX_TARGETS), len(pairs), "pairs")
            )
            names = (name, adapter, study.format_title(after))
            yield Chart(
                "precision recall", names, caption, partial(draw, before, after, task_indices, adapter)
            )
