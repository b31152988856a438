"""Kinds of task, by the properties that their scenario declares."""

from collections.abc import Mapping
from typing import Any

from tanbench.stats.ranking_groups import RankingGroupKey

#: The key of a ranking group, or a cell's row.
type TaskDescription = RankingGroupKey | Mapping[str, Any]


def _get_property(task: TaskDescription, name: str) -> Any:
    return getattr(task, name) if isinstance(task, RankingGroupKey) else task[name]


def is_in_domain(task: TaskDescription) -> bool:
    """Return whether `task` trains and tests on splits of a single dataset."""
    return bool(_get_property(task, "in_domain")) and not is_pooled(task) and not _has_folds(task)


def is_pooled(task: TaskDescription) -> bool:
    """Return whether `task` trains on several datasets together, including its target."""
    return bool(_get_property(task, "pooled"))


def is_plain_transfer(task: TaskDescription) -> bool:
    """Return whether `task` tests on another dataset, with no label budget and no folds."""
    return not (_get_property(task, "in_domain") or has_budget(task) or _has_folds(task))


def has_budget(task: TaskDescription) -> bool:
    """Return whether `task` provides a budget of labelled target rows."""
    return isinstance(_get_property(task, "budget_unit"), str)


def has_queries(task: TaskDescription) -> bool:
    """Return whether a strategy selects the labelled rows of `task`."""
    return bool(_get_property(task, "budget_unit") == "labels")


def _has_folds(task: TaskDescription) -> bool:
    return isinstance(_get_property(task, "fold_kind"), str)


def has_capture_folds(task: TaskDescription) -> bool:
    """Return whether `task` is one fold of a scenario that holds out each capture in turn."""
    return bool(_get_property(task, "fold_kind") == "capture")


def has_family_folds(task: TaskDescription) -> bool:
    """Return whether `task` is one fold of a scenario that holds out each attack family in turn."""
    return bool(_get_property(task, "fold_kind") == "family")


def get_diagnosis_priority(task: TaskDescription) -> int:
    """Return the sort key of `task` for the default selection of `diagnose`. The lowest is selected."""
    predicates = (is_plain_transfer, has_capture_folds, has_budget, is_pooled, is_in_domain)
    return next((index for index, predicate in enumerate(predicates) if predicate(task)), len(predicates))
