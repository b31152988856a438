"""The answers that open the site, each computed from one study's results."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isnan

from tanbench.report.budget_series import TARGET_FRACTION, list_budget_series
from tanbench.report.figures.chart import Chart
from tanbench.report.figures.differences import create_difference_chart, list_part_comparisons
from tanbench.report.figures.learning_curves import LearningCurves, create_learning_curves
from tanbench.report.figures.points import Point
from tanbench.report.figures.score_changes import (
    estimate_score_pair,
    get_domain_noun,
    iterate_score_change_charts,
)
from tanbench.report.group_titles import format_budget
from tanbench.report.studies import Study
from tanbench.report.tables import format_count
from tanbench.report.task_kinds import has_capture_folds, is_plain_transfer
from tanbench.stats.cells import MetricInfo
from tanbench.stats.ranking_groups import GroupMethod, RankingGroup


@dataclass(frozen=True)
class Finding:
    """A question, with one study's answer and its evidence."""

    study: Study
    #: The ranking group that holds the evidence.
    group: RankingGroup
    question: str
    answer: str
    explanation: str
    chart: Chart


def _list_transfer_groups(study: Study, track: str) -> list[RankingGroup]:
    """Return the groups of `study` on `track` that hold out a network, then those that hold out a capture."""
    return [
        group
        for predicate in (is_plain_transfer, has_capture_folds)
        for group in study.get_labelled_groups(predicate)
        if group.key.track == track
    ]


def _format_point(point: Point, metric: MetricInfo) -> str:
    if isnan(point.margin):
        return f"{point.mean:.3f} (no interval)"
    low, high = max(point.extents[0], metric.bounds[0]), min(point.extents[2], metric.bounds[1])
    return f"{point.mean:.3f} (95% interval {low:.3f} to {high:.3f})"


def find_transfer_loss(study: Study) -> Finding | None:
    """Return how the best in-domain method of `study` scores on a new network or capture, if known."""
    for group in _list_transfer_groups(study, "source-only"):
        if (chart := next(iterate_score_change_charts(study, group), None)) is None:
            continue
        ranking, changes = study.get_ranking(group), study.compute_score_changes(group)
        metric, noun = ranking.metric_info, get_domain_noun(group)
        # The method that one would deploy after an in-domain evaluation. No target score selects it.
        selected = max(changes, key=lambda change: (ranking.sign * change.in_domain.mean, change.method))
        best = max(changes, key=lambda change: ranking.sign * change.cross_domain.mean)
        pair = estimate_score_pair(study, group, selected)
        before, after = pair.in_domain, pair.cross_domain
        movement = f"from {before.mean:.3f} to {after.mean:.3f}"
        is_decided = abs(after.mean - before.mean) > before.margin + after.margin
        explanation = (
            f"{pair.method}{', the best method in-domain,' * (len(changes) > 1)} scores "
            f"{_format_point(after, metric)} on a {noun} that it was not trained on."
        )
        if best.cross_domain.mean != selected.cross_domain.mean:
            explanation += (
                f" The best of {len(changes)} methods there is {study.display_names[best.method]}, with "
                f"{best.cross_domain.mean:.3f}."
            )
        if not is_decided:
            has_intervals = not isnan(before.margin + after.margin)
            explanation += (
                " The two intervals overlap."
                if has_intervals
                else " There are too few seeds or test rows to tell."
            )
        answer = (
            f"{metric.axis_label} {'falls' if after.mean < before.mean else 'rises'} {movement}"
            if is_decided
            else f"Undecided: {metric.axis_label} goes {movement}"
        )
        return Finding(study, group, f"What is lost on a new {noun}?", answer, explanation, chart)
    return None


def find_adaptation_effect(study: Study) -> Finding | None:
    """Return how the label-free adapters of `study` compare with their controls, if it has both."""
    for group in _list_transfer_groups(study, "unlabelled-target"):
        if not (comparisons := list_part_comparisons(study, group, "adapter")):
            continue
        ranking, verdicts = study.get_ranking(group), Counter(item.verdict for item in comparisons)
        counts = {
            "better": verdicts["better"],
            "worse": verdicts["worse"],
            "equivalent": verdicts["equivalent"] + verdicts["identical"],
        }
        counts["undecided"] = len(comparisons) - sum(counts.values())
        total = format_count(len(comparisons), "adapted method")
        explanation = (
            "Against the same classifier without adaptation: "
            + ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
            + "."
        )
        if best := next((item for item in comparisons if item.verdict == "better"), None):
            answer = f"{counts['better']} of {total} clearly {'helps' if counts['better'] == 1 else 'help'}"
            mean = next(entry.mean for entry in ranking.entries if entry.method.name == best.method)
            explanation += (
                f" The largest significant gain is that of {study.display_names[best.method]}: "
                f"{best.difference:+.3f} {ranking.metric_info.title}, to {mean:.3f}."
            )
        elif counts["undecided"]:
            answer = f"Undecided: no gain is significant among {total}"
        else:
            answer = f"No: 0 of {total} help"
        chart = create_difference_chart(study, group, "adapter", comparisons)
        return Finding(study, group, "Does adaptation without labels help?", answer, explanation, chart)
    return None


def _find_sufficient_index(points: Sequence[Point | None], threshold: float, *, uses_interval: bool) -> int:
    """Return the index from which all `points` reach `threshold`, or their number if the last does not.

    With `uses_interval`, a point's whole interval must reach it.
    """
    index = len(points)
    while index and (point := points[index - 1]) and point.extents[0 if uses_interval else 1] >= threshold:
        index -= 1
    return index


def _describe_spread(curves: LearningCurves, group: RankingGroup, method: GroupMethod) -> str:
    """Return a clause with the lowest score of `method` in `group` on the tasks of `curves`, if several."""
    if len(curves.tasks) == 1:
        return ""
    means = curves.study.get_ranking(group).by_task.mean[group.methods.index(method)]
    lowest = means[curves.get_task_indices(group)].min()
    return f" on average, and {lowest:.3f} on the worst of {len(curves.tasks)} tasks"


def _explain_label_budget(curves: LearningCurves, reference: float) -> Finding | None:
    study, groups, threshold = curves.study, curves.groups, TARGET_FRACTION * reference
    metric, candidates = study.metric_info[study.metrics[0]], []
    for method, points in curves.points.items():
        sufficient_index = _find_sufficient_index(points, threshold, uses_interval=False)
        if point := points[min(sufficient_index, len(groups) - 1)]:
            candidates.append((sufficient_index, point, method))
    if not candidates:
        return None
    index, point, method = min(candidates, key=lambda candidate: (candidate[0], -candidate[1].mean))
    group = groups[min(index, len(groups) - 1)]
    budget = format_budget(group.key)
    explanation = (
        f"With {budget}, the best method, {study.display_names[method.name]}, scores "
        f"{_format_point(point, metric)} {metric.title}"
        f"{_describe_spread(curves, group, method)}. All labels give {reference:.3f}, and "
        f"{TARGET_FRACTION:.0%} of that counts as enough."
    )
    decided_index = _find_sufficient_index(curves.points[method], threshold, uses_interval=True)
    if index == len(groups):
        is_decided = all(candidate[1].extents[2] < threshold for candidate in candidates)
        answer = f"More than {budget}" if is_decided else f"Undecided: perhaps more than {budget}"
        explanation += " That is the largest budget in this series."
    elif decided_index == index:
        answer = budget
        explanation += (
            f" The next smaller budget tried is {format_budget(groups[index - 1].key)}."
            if index
            else " No smaller budget was tried."
        )
    else:
        answer = f"Undecided: perhaps {budget}"
        if decided_index < len(groups):
            explanation += (
                f" Its whole interval is high enough from {format_budget(groups[decided_index].key)}."
            )
    return Finding(study, group, "How many labels are enough?", answer, explanation, curves.create_chart())


def find_label_budget(study: Study) -> Finding | None:
    """Return the smallest budget at which a method of `study` nears the in-domain score, if both exist."""
    if not study.metric_info[study.metrics[0]].greater_is_better:
        return None
    for series in sorted(list_budget_series(study.groups), key=len, reverse=True):
        curves = create_learning_curves(study, series)
        if (
            curves
            and (reference := curves.reference or 0) > 0
            and (finding := _explain_label_budget(curves, reference))
        ):
            return finding
    return None


#: In the order of the front page.
FINDERS: tuple[Callable[[Study], Finding | None], ...] = (
    find_transfer_loss,
    find_adaptation_effect,
    find_label_budget,
)
