"""Titles, warnings and notes of a ranking group."""

from collections import Counter

from tanbench.report.tables import (
    format_count,
)
from tanbench.stats.quality_flags import Flag, compute_flags
from tanbench.stats.ranking_groups import RankingGroup


def get_method_warnings(group: RankingGroup) -> list[list[str]]:
    """Return each method's failure count in `group`, and then its quality flags, most frequent first."""
    flags = [flag for flag in compute_flags(group) if not flag.of_task]
    task_count, cell_counts = len(group.tasks), group.ok.sum(axis=(1, 2)).tolist()

    def describe_flag(flag: Flag, method_index: int) -> tuple[float, str]:
        if flag.cell_counts is not None:
            count, total = int(flag.cell_counts[method_index]), cell_counts[method_index]
            return count / total, f"{flag.name} ({count}/{total} cells)"
        count = int(flag.raised[method_index].sum())
        return count / task_count, flag.name + (f" ({count}/{task_count})" if count < task_count else "")

    warnings = []
    for index, failed_count in enumerate(group.failed.sum(axis=(1, 2)).tolist()):
        described = [describe_flag(flag, index) for flag in flags if flag.raised[index].any()]
        texts = [text for _, text in sorted(described, key=lambda pair: -pair[0])]
        warnings.append([f"{failed_count} failed", *texts] if failed_count else texts)
    return warnings


def get_group_notes(group: RankingGroup) -> list[str]:
    """Return notes on the task caveats, task-level flags and excluded seeds of `group`."""
    task_counts = Counter(caveat for task in group.tasks for caveat in task.caveats)
    task_counts.update(
        {flag.name: int(flag.raised.any(axis=0).sum()) for flag in compute_flags(group) if flag.of_task}
    )
    notes = [
        f"On {count} of {format_count(len(group.tasks), 'task')}: {note}."
        for note, count in task_counts.items()
    ]
    if group.extra_seeds:
        notes.append(
            f"{format_count(len(group.extra_seeds), 'seed')} that under half the methods have: not counted."
        )
    return notes


def format_group_title(group: RankingGroup) -> str:
    """Return the title of the table of `group`."""
    key = group.key
    size = f"{format_count(len(group.tasks), 'task')}, {format_count(len(group.seeds), 'seed')}"
    return f"{key.study}: {key.title} ({size}, threshold {key.threshold_rule})"
