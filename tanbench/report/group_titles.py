"""Readable names for ranking groups, from the properties that their scenario declares."""

from tanbench.report.task_kinds import has_budget, has_queries, is_pooled
from tanbench.stats.ranking_groups import RankingGroupKey

_FOLD_SUBJECTS = {"capture": "New capture", "period": "Later periods", "family": "Unseen attack family"}
_TRACK_CONDITIONS = {
    "source-only": "no target data",
    "unlabelled-target": "adapted without labels",
    "labelled-target": "with target labels",
    "in-domain": "same network",
}


def format_budget(key: RankingGroupKey) -> str:
    """Return the label budget of `key` as a noun phrase, such as "10 labels per class"."""
    if key.budget_unit == "share":
        return f"{key.budget_text} of the labels"
    noun = "label" if key.budget == 1 else "labels"
    return f"{key.budget:,.0f} " + (f"selected {noun}" if has_queries(key) else f"{noun} per class")


def format_scenario(key: RankingGroupKey) -> str:
    """Return what the tasks of `key` test on, and what their methods see of it."""
    if key.fold_kind:
        subject = _FOLD_SUBJECTS.get(key.fold_kind, f"Held-out {key.fold_kind}")
    elif has_queries(key):
        subject = "Active learning"
    else:
        subject = "Networks pooled" if is_pooled(key) else "Same network" if key.in_domain else "New network"
    if has_budget(key) and key.budget is not None:
        subject, implied_track = f"{subject}, {format_budget(key)}", "labelled-target"
    elif key.fold_kind == "family" and key.track == "labelled-target":
        subject, implied_track = f"{subject}, against training with it", key.track
    else:
        implied_track = {None: "in-domain", "period": "source-only"}.get(key.fold_kind, "")
    return subject if key.track == implied_track else f"{subject}, {_TRACK_CONDITIONS[key.track]}"


def list_qualifiers(key: RankingGroupKey) -> list[str]:
    """Return what distinguishes `key` from the default split and settings of its scenario."""
    parts = (
        key.split not in ("row", "none") and f"split by {key.split}",
        key.setting,
        not key.labelled and "unlabelled target",
    )
    return [part for part in parts if part]
