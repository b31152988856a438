"""The leaderboard as tables."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tanbench.api import Floats
from tanbench.report.alert_tables import build_alerts_table
from tanbench.report.dataset_tables import (
    build_dataset_table,
    get_dataset_records,
)
from tanbench.report.display_names import create_display_names
from tanbench.report.group_notes import format_group_title, get_group_notes, get_method_warnings
from tanbench.report.selection import Selection
from tanbench.report.summary_tables import build_summary_tables
from tanbench.report.tables import (
    Table,
    format_count,
    format_interval,
    format_number,
)
from tanbench.report.task_kinds import has_capture_folds
from tanbench.stats.comparisons import Comparison
from tanbench.stats.quality_flags import compute_flags
from tanbench.stats.rank_tests import MIN_PAIR_COUNT
from tanbench.stats.ranking import Ranking, RankingEntry
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import compute_mean
from tanbench.store.queries import Snapshot

#: A ranking group with more tasks than this gets no per-task columns. The site and SQL have every task.
_MAX_TASK_COLUMNS = 2
VERDICT_SCOPE_NOTE = (
    "Across networks, a verdict speaks of models from this source, on fresh traffic from this target."
)
LEGEND_NOTES = (
    "Figures are means over seeds, then over tasks; ± is the standard deviation over seeds.",
    "Methods that share a tie letter cannot be told apart on these tasks (t-test, Holm, 5%).",
    "A verdict against a control is on the mean over these tasks. Brackets count single tasks' verdicts.",
    VERDICT_SCOPE_NOTE,
)


def build_leaderboard_tables(snapshot: Snapshot, selection: Selection) -> list[Table]:
    """Return the leaderboard tables for the `selection` of `snapshot`."""
    tables: list[Table] = []
    flag_meanings: dict[str, str] = {}
    for (suite, study), study_groups in groupby(
        selection.get_groups(snapshot), lambda group: (group.key.suite, group.key.study)
    ):
        groups = list(study_groups)
        tables.append(build_dataset_table(f"{suite} / {study}: data", get_dataset_records(groups, snapshot)))
        for group in groups:
            if group.key.labelled:
                tables.append(
                    build_ranking_table(
                        group, selection.get_metrics(group.settings.headline_metrics), selection
                    )
                )
            else:
                tables.append(build_alerts_table(group, snapshot, selection))
            flag_meanings |= {flag.name: flag.meaning for flag in compute_flags(group)}
        metric = selection.get_metrics(groups[0].settings.headline_metrics)[0]
        tables += build_summary_tables(groups, metric, selection.includes_method)
    if not tables:
        return [Table("No results yet", [], [], ["Run a suite first, such as: tanbench run quickstart"])]
    return [
        *tables,
        Table(
            "How to read",
            [],
            [],
            [*LEGEND_NOTES, *(f"{name}: {text}." for name, text in flag_meanings.items())],
        ),
    ]


def format_verdict(comparison: Comparison) -> str:
    """Return the verdict of `comparison`, with the number of seeds that would probably decide it."""
    return format_verdict_text(comparison.verdict, comparison.seeds_needed, comparison.seeds)


def format_verdict_text(verdict: str, seeds_needed: int | None, seed_count: int) -> str:
    """Return `verdict`, or else advise `seeds_needed` if it was estimated from a `seed_count` above 1."""
    return f"too few seeds (try {seeds_needed})" if seeds_needed and seed_count > 1 else verdict


def summarize_verdicts(ranking: Ranking) -> dict[str, str]:
    """Return one string per method of `ranking`: its mean difference from each control, with verdicts."""
    by_pair: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in ranking.comparisons:
        by_pair.setdefault((comparison.method, comparison.control), []).append(comparison)
    means = {(comparison.method, comparison.control): comparison for comparison in ranking.mean_comparisons}
    texts: dict[str, list[str]] = {}
    for (method, control), comparisons in by_pair.items():
        control_parts = "/".join(
            control_part
            for method_part, control_part in zip(method.split("/"), control.split("/"), strict=False)
            if method_part != control_part
        )
        mean = means.get((method, control))
        counts = Counter(comparison.verdict for comparison in comparisons if ranking.task_count > 1)
        decided = ", ".join(f"{counts[name]} {name}" for name in ("better", "worse") if counts[name])
        texts.setdefault(method, []).append(
            f"{np.mean([comparison.difference for comparison in comparisons]):+.3f} vs {control_parts}: "
            + (format_verdict(mean) if mean else "incomplete")
            + f" [tasks: {decided}]" * bool(decided)
        )
    return {method: "; ".join(summaries) for method, summaries in texts.items()}


def compute_method_means(group: RankingGroup, metric: str) -> Floats:
    """Return each method's mean `metric` over the tasks of `group`, or NaN if its coverage is incomplete."""
    return np.where(
        Ranking(group, metric).coverage == 1, compute_mean(compute_mean(group.get_values(metric))), np.nan
    )


def compute_micro_fpr(group: RankingGroup) -> list[float]:
    """Return each method's FPR, pooled over the tasks of `group` and then averaged over seeds."""
    fp, tn = (
        np.where(group.ok, np.nan_to_num(group.get_values(name)), np.nan).sum(axis=1) for name in ("fp", "tn")
    )
    return compute_mean(fp / np.where(fp + tn > 0, fp + tn, np.nan)).tolist()


def _format_mean_and_std(entry: RankingEntry) -> str:
    return format_number(entry.mean) + (f" ± {entry.std:.3f}" if entry.std is not None else "")


def build_ranking_table(group: RankingGroup, metrics: Sequence[str], selection: Selection) -> Table:
    """Rank the methods of `group` by the first of `metrics`, and tabulate those in `selection`."""
    ranking = Ranking(group, metrics[0])
    entries = [entry for entry in ranking.entries if selection.includes_method(entry.method.name)]
    method_indices = [entry.index for entry in entries]
    warnings = get_method_warnings(group)
    verdicts = summarize_verdicts(ranking)
    display_names = create_display_names(method.name for method in group.methods)
    has_multiple_tasks = len(group.tasks) > 1
    has_multiple_seeds = len(group.seeds) > 1
    columns = {
        "#": [str(entry.position or "") for entry in entries],
        "Method": [display_names[entry.method.name] for entry in entries],
        ranking.metric_info.axis_label: list(map(_format_mean_and_std, entries)),
        "95% interval": [format_interval(entry.low, entry.high) for entry in entries if has_multiple_seeds],
        "Tie": [entry.tie_groups for entry in entries if has_multiple_seeds],
    }
    for task_index, task in enumerate(
        group.tasks if has_multiple_tasks and len(group.tasks) <= _MAX_TASK_COLUMNS else ()
    ):
        short_name = task.fold or task.target
        is_ambiguous = sum((other.fold or other.target) == short_name for other in group.tasks) > 1
        columns[task.name if is_ambiguous else f"on {short_name}"] = list(
            map(format_number, ranking.by_task.mean[method_indices, task_index])
        )
    if len(group.tasks) > _MAX_TASK_COLUMNS:
        columns["Mean rank"] = [format_number(entry.mean_rank, ".1f") for entry in entries]
    for metric in dict.fromkeys([*metrics[1:], "roc_auc", "fpr"]):
        if metric != metrics[0]:
            columns[group.settings.metrics[metric].title] = list(
                map(format_number, compute_method_means(group, metric)[method_indices])
            )
    if has_capture_folds(group.key):
        columns["Micro-FPR"] = list(map(format_number, np.take(compute_micro_fpr(group), method_indices)))
    if ranking.counted.any():
        columns["Coverage"] = [
            f"{int(100 * entry.coverage)}%" if entry.coverage < 1 else "" for entry in entries
        ]
    columns["Against its control"] = [verdicts.get(entry.method.name, "") for entry in entries]
    columns["Beware"] = [", ".join(warnings[index]) for index in method_indices]
    nonempty_columns = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(
        format_group_title(group),
        list(nonempty_columns),
        list(zip(*nonempty_columns.values(), strict=True)),
        get_ranking_notes(ranking),
    )


def get_ranking_notes(ranking: Ranking) -> list[str]:
    """Return the notes that qualify `ranking`."""
    group, defined_task_count = ranking.group, int(ranking.counted.sum())
    notes = [f"Task: {group.tasks[0].name}."] if len(group.tasks) == 1 else []
    if defined_task_count < len(group.tasks):
        notes.append(
            f"{ranking.metric_info.title} is defined on {defined_task_count} "
            f"of {format_count(len(group.tasks), 'task')}."
        )
    if ranking.has_too_few_rows:
        notes.append("A task has too few test rows to tell, so intervals and ties say nothing here.")
    elif len(group.seeds) < 2:
        notes.append("Too few seeds to tell which differences are real.")
    if ranking.friedman_p is not None and defined_task_count >= MIN_PAIR_COUNT:
        notes.append(
            f"Friedman's p across tasks: {ranking.friedman_p:.2g}. Tasks that share a "
            "dataset are not independent."
        )
    if defined_task_count and (ranking.coverage < 1).any():
        notes.append("A method with failed, missing or undefined cells gets no rank.")
    return notes + get_group_notes(group)
