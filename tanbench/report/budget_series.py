"""Ranking groups that differ only in their label budget, and the labels that a good score needs."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tanbench.report.display_names import create_display_names
from tanbench.report.studies import compute_task_means
from tanbench.report.tables import UNDEFINED, Table
from tanbench.report.task_kinds import has_budget, has_queries, is_in_domain
from tanbench.stats.ranking import Ranking
from tanbench.stats.ranking_groups import RankingGroup

#: A budget is enough if it reaches this fraction of the in-domain score.
TARGET_FRACTION = 0.95


def get_key_without_budget(group: RankingGroup) -> tuple[str, str, str, str]:
    """Return the split, the setting, the threshold rule and the budget's unit of `group`."""
    key = group.key
    return key.split, key.setting, key.threshold_rule, key.budget_unit or ""


def _get_data_key(group: RankingGroup) -> tuple[object, ...]:
    key = group.key
    return key.synthetic, key.variant, key.mapper, key.split, key.threshold_rule


def list_budget_series(groups: Sequence[RankingGroup]) -> list[list[RankingGroup]]:
    """Return those of a study's `groups` that have a budget, in series of ascending budgets."""
    series: dict[object, list[RankingGroup]] = {}
    for group in groups:
        # A merged export may hold any budget.
        if (
            has_budget(group.key)
            and (group.key.budget or 0) > 0
            and group.key.track == "labelled-target"
            and not group.key.fold_kind
        ):
            key = group.key.scenario, _get_data_key(group), get_key_without_budget(group)
            series.setdefault(key, []).append(group)
    return list(series.values())


def compute_in_domain_means(
    groups: Sequence[RankingGroup], budget_group: RankingGroup, metric: str
) -> dict[tuple[str, str, str], float]:
    """Return the in-domain `metric` by classifier, mapper and dataset, from a study's `groups`.

    Only groups with the data, the split and the threshold rule of `budget_group` count.
    """
    means = {}
    for group in sorted(groups, key=lambda group: len(group.key.setting)):
        matches = _get_data_key(group) == _get_data_key(budget_group)
        if is_in_domain(group.key) and matches and budget_group.key.setting.startswith(group.key.setting):
            for (method_index, task_index), mean in np.ndenumerate(
                compute_task_means(Ranking(group, metric))
            ):
                method = group.methods[method_index]
                if method.control_adapter and method.control_selector and not np.isnan(mean):
                    means[method.classifier, method.mapper, group.tasks[task_index].target] = float(mean)
    return means


def iterate_labels_needed_tables(
    groups: Sequence[RankingGroup], metric: str, includes_method: Callable[[str], bool]
) -> Iterator[Table]:
    """Yield a table for each active-learning series of a study's `groups` that has in-domain scores.

    It gives the labels needed to reach 95% of the in-domain `metric`. `includes_method` filters its rows.
    """
    for series in list_budget_series(groups):
        last = series[-1]
        info, in_domain = last.settings.metrics[metric], compute_in_domain_means(groups, last, metric)
        if not (has_queries(last.key) and info.greater_is_better and in_domain):
            continue
        curves: dict[tuple[str, str], list[tuple[float, float]]] = {}
        for group in series:
            for (method, task), mean in np.ndenumerate(compute_task_means(Ranking(group, metric))):
                curve = curves.setdefault((group.methods[method].name, group.tasks[task].name), [])
                curve.append((group.key.budget or 0, float(mean)))
        display_names = create_display_names(method.name for method in last.methods)
        rows = [
            [
                display_names[method.name],
                *(
                    _format_labels_needed(
                        curves[method.name, task.name],
                        in_domain.get((method.classifier, method.mapper, task.target)),
                    )
                    for task in last.tasks
                ),
            ]
            for method in last.methods
            if includes_method(method.name)
        ]
        qualifiers = "".join(
            f", {text}"
            for text in (last.key.setting, last.key.variant, "SYNTHETIC" * last.key.synthetic)
            if text
        )
        yield Table(
            f"{last.key.study}: labels needed to reach {TARGET_FRACTION:.0%} of the in-domain "
            f"{info.title}{qualifiers}",
            ["Method", *(task.name for task in last.tasks)],
            rows,
            [
                "The smallest budget from which the mean over seeds stays at that level. In-domain "
                "uses every label."
            ],
            ascending_columns=[task.name for task in last.tasks],
        )


def _format_labels_needed(curve: Sequence[tuple[float, float]], in_domain: float | None) -> str:
    """Return the smallest budget of `curve` from which its means stay near the score `in_domain`."""
    if in_domain is None or in_domain <= 0 or np.isnan(curve[-1][1]):
        return UNDEFINED
    text = f"over {curve[-1][0]:,.0f}"
    for budget, mean in reversed(curve):
        if not mean >= TARGET_FRACTION * in_domain:
            break
        text = f"{budget:,.0f}"
    return text
