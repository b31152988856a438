"""Selects the cells to diagnose, and loads the related cells that a diagnosis reads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection

from tanbench.api import InputError, suggest
from tanbench.protocol.tasks import SMALL_CLASS, parse_definition
from tanbench.report.comparison import resolve_method_name
from tanbench.report.display_names import shorten_method_name
from tanbench.report.task_kinds import get_diagnosis_priority, is_in_domain, is_pooled
from tanbench.stats.comparisons import iterate_control_pairs
from tanbench.stats.ranking import Ranking
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import compute_mean
from tanbench.store.queries import Snapshot
from tanbench.store.stored_results import StoredCell, load_stored_cells
from tanbench.store.workspace import Workspace


@dataclass(frozen=True)
class CellFilter:
    """Required values of `results` columns. None matches any value, and `method` may be a glob."""

    method: str | None = None
    scenario: str | None = None
    source: str | None = None
    target: str | None = None
    fold: str | None = None
    budget: float | None = None
    seed: int | None = None
    cell: str | None = None


@dataclass(frozen=True)
class SelectedCell:
    """A selected cell's key, and the reason for selecting it."""

    cell: str
    #: The name of the control method.
    control: str | None
    reason: str


@dataclass(frozen=True)
class _Candidate:
    """The cells of one ranking group for one source and target pair."""

    ranking: Ranking
    #: (method, task, seed): the finished cells that match the filter.
    mask: Any

    @property
    def sort_key(self) -> tuple[Any, ...]:
        group_key = self.ranking.group.key
        # Prefer the unlabelled-target group, which also contains the source-only controls.
        return (
            bool(group_key.variant),
            get_diagnosis_priority(group_key),
            group_key.track != "unlabelled-target",
        )

    @property
    def is_cross_domain(self) -> bool:
        group_key = self.ranking.group.key
        return not (is_in_domain(group_key) or is_pooled(group_key))

    @property
    def method_indices(self) -> list[int]:
        return np.flatnonzero(self.mask.any(axis=(1, 2))).tolist()


def select_cells(snapshot: Snapshot, cell_filter: CellFilter) -> list[SelectedCell]:
    """Return the cells of `snapshot` to diagnose. Raise `InputError` if none matches `cell_filter`."""
    matches = _match_cells(snapshot, cell_filter)
    candidates_by_pair: dict[tuple[str, ...], list[_Candidate]] = defaultdict(list)
    for group in snapshot.groups:
        group_mask = group.ok & matches[group.index]
        ranking = Ranking(group, group.settings.headline_metrics[0])
        dataset_pairs = [(task.source or "", task.target) for task in group.tasks]
        for dataset_pair in dict.fromkeys(dataset_pairs):
            pair_mask = group_mask & np.array([other == dataset_pair for other in dataset_pairs])[:, None]
            if pair_mask.any():
                candidates_by_pair[group.key.suite, group.key.study, *dataset_pair].append(
                    _Candidate(ranking, pair_mask)
                )
    sorted_candidates = {
        pair: sorted(candidates, key=lambda candidate: candidate.sort_key)
        for pair, candidates in candidates_by_pair.items()
    }
    cross_domain_pairs = {
        pair for pair, candidates in sorted_candidates.items() if candidates[0].is_cross_domain
    }
    cross_domain_studies = {pair[:2] for pair in cross_domain_pairs}
    selected_cells = [
        selected
        for pair, candidates in sorted(sorted_candidates.items())
        if pair in cross_domain_pairs or pair[:2] not in cross_domain_studies
        for selected in (
            _select_named_methods(candidates)
            if cell_filter.method or cell_filter.cell
            else _select_default_methods(candidates[0])
        )
    ]
    if not selected_cells:
        raise InputError("no board of the leaderboard holds those cells. Too few methods ran that seed.")
    return selected_cells


def _match_cells(snapshot: Snapshot, cell_filter: CellFilter) -> Any:
    frame = snapshot.cells.frame
    matches = (frame["status"] == "ok").fillna(value=False).to_numpy(bool)
    if not matches.any():
        raise InputError("the workspace has no finished cell to diagnose. Run a suite first.")
    for name in (field.name for field in fields(cell_filter)):
        if (value := getattr(cell_filter, name)) is None:
            continue
        available_values = set(frame[name][matches].dropna())
        matching_values = {
            available
            for available in available_values
            if available == value or (name == "method" and fnmatchcase(available, value))
        }
        if name == "method" and not matching_values and not set(value) & set("*?["):
            matching_values = {resolve_method_name(value, available_values)}
        if not matching_values:
            hint = suggest(str(value), sorted(map(str, available_values))[:50])
            raise InputError(f"--{name} {value}: no finished cell matches this and the other options. {hint}")
        matches = matches & frame[name].isin(matching_values).to_numpy()
    return matches


def _select_named_methods(candidates: list[_Candidate]) -> Iterator[SelectedCell]:
    selected_names = set()
    for candidate in candidates:
        group = candidate.ranking.group
        for method_index in candidate.method_indices:
            if group.methods[method_index].name not in selected_names:
                selected_names.add(group.methods[method_index].name)
                task_index, seed_index, reason = _select_task_and_seed(candidate, method_index)
                yield _create_selected_cell(group, method_index, task_index, seed_index, reason)


def _select_default_methods(candidate: _Candidate) -> list[SelectedCell]:
    """Return the cells of the leader, of the best adapted method, and of their controls."""
    group = candidate.ranking.group
    leader_index, reason = _find_best_method(candidate, candidate.method_indices, "method")
    reasons = {leader_index: reason}
    is_adapted = {}
    for index in candidate.method_indices:
        if not group.methods[index].control_adapter:
            task_index, seed_index, _ = _select_task_and_seed(candidate, index)
            is_adapted[index] = not group.get_values("unadapted")[index, task_index, seed_index] > 0
    # Prefer cells on which the adapter had an effect.
    adapted_indices = [index for index in is_adapted if is_adapted[index]] or list(is_adapted)
    if adapted_indices and leader_index not in adapted_indices:
        adapted_index, reasons[adapted_index] = _find_best_method(
            candidate, adapted_indices, "adapted method"
        )
    selected_cells: dict[str, SelectedCell] = {}
    for method_index, reason in reasons.items():
        for selected in _select_method_and_control(candidate, method_index, reason):
            selected_cells.setdefault(selected.cell, selected)
    return list(selected_cells.values())


def _find_best_method(candidate: _Candidate, method_indices: list[int], noun: str) -> tuple[int, str]:
    """Return the best of `method_indices`, and the reason, which calls it a `noun`."""
    ranking, group = candidate.ranking, candidate.ranking.group
    values = np.where(candidate.mask, ranking.values, np.nan)
    signed_means = ranking.sign * compute_mean(compute_mean(values))
    cell_counts = (~np.isnan(values)).sum(axis=(1, 2))
    metric_name = ranking.metric_info.title
    if cell_counts.any():
        # Compare cell counts first, so that missing cells cannot improve a method's rank.
        return (
            max(method_indices, key=lambda index: (cell_counts[index], signed_means[index])),
            f"It is the {noun} with the best mean {metric_name} on this pair's test rows.",
        )
    reason = f"{metric_name} is undefined on this pair. It is the best {noun} on"
    if ranking.counted.any():
        method_index = next(entry.index for entry in ranking.entries if entry.index in method_indices)
        return method_index, f"{reason} the study's other pairs."
    source_roc_auc = np.nan_to_num(compute_mean(compute_mean(group.get_values("source_roc_auc"))))
    return max(method_indices, key=lambda index: source_roc_auc[index]), f"{reason} source validation."


def _select_method_and_control(
    candidate: _Candidate, method_index: int, reason: str
) -> Iterator[SelectedCell]:
    group = candidate.ranking.group
    task_index, seed_index, fold_reason = _select_task_and_seed(candidate, method_index)
    yield _create_selected_cell(
        group, method_index, task_index, seed_index, f"{reason} {fold_reason}".strip()
    )
    control_index = _find_control_index(group, method_index)
    if control_index is not None and group.ok[control_index, task_index, seed_index]:
        yield _create_selected_cell(
            group,
            control_index,
            task_index,
            seed_index,
            f"It is the control of {shorten_method_name(group.methods[method_index].name)}.",
        )


def _select_task_and_seed(candidate: _Candidate, method_index: int) -> tuple[int, int, str]:
    """Return the task index, the first seed's index, and the reason for the choice of task.

    Of several folds, select the worst, preferring those with enough rows of both classes.
    """
    ranking = candidate.ranking
    group = candidate.ranking.group
    mask = candidate.mask[method_index]
    task_indices = np.flatnonzero(mask.any(axis=1)).tolist()
    tn, fp, fn, tp = (
        compute_mean(group.get_values(count)[method_index]) for count in ("tn", "fp", "fn", "tp")
    )
    has_small_class = ~(np.minimum(tn + fp, fn + tp) >= SMALL_CLASS)
    signed_means = np.nan_to_num(ranking.sign * compute_mean(ranking.values[method_index]), nan=np.inf)
    task_index = min(task_indices, key=lambda index: (has_small_class[index], signed_means[index]))
    reason = ""
    if len(task_indices) > 1 and np.isfinite(signed_means[task_index]):
        qualifier = (
            "" if has_small_class[task_index] else f" of those with at least {SMALL_CLASS} rows of each class"
        )
        reason = f"This is its worst fold{qualifier}."
    return task_index, int(np.argmax(mask[task_index])), reason


def _find_control_index(group: RankingGroup, method_index: int) -> int | None:
    # The panels apply both models to the same features.
    controls = (control for index, control in iterate_control_pairs(group) if index == method_index)
    return next(
        (index for index in controls if group.methods[index].mapper == group.methods[method_index].mapper),
        None,
    )


def _create_selected_cell(
    group: RankingGroup, method_index: int, task_index: int, seed_index: int, reason: str
) -> SelectedCell:
    control_index = _find_control_index(group, method_index)
    key = group.cells.columns["cell"][group.index[method_index, task_index, seed_index]]
    return SelectedCell(key, None if control_index is None else group.methods[control_index].name, reason)


@dataclass(frozen=True)
class DiagnosisTarget:
    """A cell to diagnose, with the other cells that its diagnosis reads."""

    cell: StoredCell
    #: The control's cell, on the same task and seed.
    control: StoredCell | None
    #: The key of the fit that the model was refined from.
    parent: str | None
    #: The same task, classifier and adapter, under every selector and seed.
    selector_cells: list[StoredCell]
    #: The same method and datasets, in every scenario, fold and seed.
    related_cells: list[StoredCell]
    #: The same classifier, seed and test rows, at the study's smallest label budget.
    budget_cells: list[StoredCell]
    #: Why the cell was selected, as shown in the report.
    reason: str = ""

    @property
    def keys(self) -> list[str | None]:
        """The keys of the parent fit and of all cells, for the cache key."""
        cells = (self.cell, self.control, *self.selector_cells, *self.related_cells, *self.budget_cells)
        return [self.parent, *(cell.row["cell"] for cell in cells if cell)]


def load_diagnosis_target(
    connection: DuckDBPyConnection, workspace: Workspace, key: str, control: str | None, reason: str
) -> DiagnosisTarget:
    """Load the cell `key` and its related cells from `connection` and `workspace`.

    `control` is the name of the control method. `reason` explains the selection in the report.
    """
    (cell,) = load_stored_cells(connection, workspace, "cell = ?", [key])

    def load_matching_cells(*columns: str, **column_values: str) -> list[StoredCell]:
        conditions = {name: cell.row[name] for name in ("suite", "study", *columns)} | column_values
        where = " AND ".join(f"{name} = ?" for name in conditions)
        return load_stored_cells(connection, workspace, where, list(conditions.values()))

    controls = load_matching_cells("task", "seed", method=control) if control else []
    query = "SELECT parent FROM store.fit WHERE current AND key = ?"
    (parent,) = connection.execute(query, [cell.row["fit"]]).fetchone() or (None,)
    selector_cells = load_matching_cells(
        "task", "mapper", "classifier", "adapter", "scaling", "threshold_rule"
    )
    identities = [dataset["identity"] for dataset in cell.datasets]
    related_cells = [
        other
        for other in load_matching_cells("method", "target")
        if [dataset["identity"] for dataset in other.datasets] == identities
    ]
    budget_cells = (
        _filter_budget_cells(cell, load_matching_cells("source", "target", "mapper", "classifier", "seed"))
        if cell.row["budget"] is None
        else []
    )
    return DiagnosisTarget(
        cell, controls[0] if controls else None, parent, selector_cells, related_cells, budget_cells, reason
    )


def _filter_budget_cells(cell: StoredCell, others: list[StoredCell]) -> list[StoredCell]:
    """Return those of `others` that have the test rows of `cell`, and the smallest label budget."""
    test_subset = parse_definition(cell.row["recipe"]).test
    cells = [
        other
        for other in others
        if other.row["budget"] and parse_definition(other.row["recipe"]).test == test_subset
    ]
    budgets = [(other.row["budget_unit"], other.row["budget"]) for other in cells]
    smallest_budget = min(budgets, default=None)
    return [other for other, budget in zip(cells, budgets, strict=True) if budget == smallest_budget]
