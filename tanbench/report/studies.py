"""A study's ranking groups, for the pages and figures that combine several of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np

from tanbench.api import Floats, Integers, Mask
from tanbench.registry import BUILTIN_PACKAGE
from tanbench.report.dataset_tables import get_dataset_caveats
from tanbench.report.display_names import create_display_names
from tanbench.report.group_titles import format_scenario, list_qualifiers
from tanbench.report.selection import Selection
from tanbench.report.task_kinds import is_in_domain, is_pooled
from tanbench.stats.cells import MetricInfo
from tanbench.stats.quality_flags import Flag, compute_flags
from tanbench.stats.ranking import Ranking, RankingEntry
from tanbench.stats.ranking_groups import GroupTask, RankingGroup, RankingGroupKey
from tanbench.stats.significance import Estimate, compute_mean
from tanbench.store.queries import Snapshot
from tanbench.store.records import StudyRecord


@dataclass(frozen=True)
class Score:
    """A mean over tasks."""

    mean: float
    #: Whether a quality flag is raised on any of the averaged tasks.
    flagged: bool


@dataclass(frozen=True)
class ScoreChange:
    """One method's in-domain and cross-domain scores."""

    method: str
    method_index: int
    task_indices: list[int]
    in_domain: Score
    cross_domain: Score

    @property
    def task_count(self) -> int:
        """The number of tasks that are averaged."""
        return len(self.task_indices)


@dataclass(frozen=True)
class Study:
    """The ranking groups of one study on one version of its data."""

    snapshot: Snapshot
    selection: Selection
    groups: list[RankingGroup]
    _rankings: dict[tuple[str, str], Ranking] = field(default_factory=dict)
    _flags: dict[str, list[Flag]] = field(default_factory=dict)

    @cached_property
    def record(self) -> StudyRecord:
        """The study's stored record."""
        group_key = self.groups[0].key
        return self.snapshot.studies[group_key.suite, group_key.study]

    @property
    def name(self) -> str:
        """The study's name, followed by its data variant if it has one."""
        variant = self.groups[0].key.variant
        return self.record["study"] + (f", {variant}" if variant else "")

    @property
    def title(self) -> str:
        """The title that its suite declares, or else its name, followed by its data variant if it has one."""
        return ", ".join(
            filter(None, (self.record.get("title") or self.record["study"], self.groups[0].key.variant))
        )

    @cached_property
    def groups_by_relevance(self) -> list[RankingGroup]:
        """Its ranking groups, the main one first. Pooled, in-domain and unlabelled ones come last."""
        return sorted(
            self.groups,
            key=lambda group: (
                not group.key.labelled,
                is_in_domain(group.key) and not group.key.budget,
                is_pooled(group.key),
                # Training with the held-out family is a reference, and no result of its own.
                group.key.fold_kind == "family" and group.key.track == "labelled-target",
            ),
        )

    @cached_property
    def metrics(self) -> list[str]:
        """The displayed metrics. Methods are ranked by the first."""
        return self.selection.get_metrics(self.record["metrics"])

    @property
    def metric_info(self) -> Mapping[str, MetricInfo]:
        """Each of its metrics, by label."""
        return self.groups[0].settings.metrics

    @cached_property
    def tasks(self) -> list[GroupTask]:
        """The tasks of all ranking groups."""
        return [task for group in self.groups for task in group.tasks]

    @cached_property
    def display_names(self) -> dict[str, str]:
        """The short name of each method, by its stored name."""
        return create_display_names({method.name for group in self.groups for method in group.methods})

    @cached_property
    def _has_multiple_rules(self) -> bool:
        return len({group.key.threshold_rule for group in self.groups}) > 1

    @cached_property
    def _scenario_counts(self) -> Counter[str]:
        """The number of scenarios that each readable name would stand for."""
        return Counter(
            name for name, _ in {(format_scenario(group.key), group.key.scenario) for group in self.groups}
        )

    def get_qualifiers(self, group: RankingGroup) -> list[str]:
        """Return the settings of `group` that the readable name of its scenario omits."""
        key = group.key
        plugin = self.snapshot.plugins.get(("scenario", key.scenario))
        is_custom = plugin is not None and plugin["package"] != BUILTIN_PACKAGE
        return [
            *[key.scenario] * (is_custom or self._scenario_counts[format_scenario(key)] > 1),
            *list_qualifiers(key),
            *[f"threshold {key.threshold_rule}"] * self._has_multiple_rules,
        ]

    def format_title(self, group: RankingGroup) -> str:
        """Return a readable title that distinguishes `group` from the study's other ranking groups."""
        qualifiers = [*self.get_qualifiers(group), *["SYNTHETIC"] * group.key.synthetic]
        return format_scenario(group.key) + (f" ({', '.join(qualifiers)})" if qualifiers else "")

    def get_labelled_groups(self, *predicates: Callable[[RankingGroupKey], bool]) -> list[RankingGroup]:
        """Return the labelled ranking groups whose key satisfies any of `predicates`."""
        return [
            group
            for group in self.groups
            if group.key.labelled and any(predicate(group.key) for predicate in predicates)
        ]

    def get_ranking(self, group: RankingGroup, metric: str | None = None) -> Ranking:
        """Return the cached ranking of `group` by `metric`, which defaults to the ranking metric."""
        key = group.identifier, metric or self.metrics[0]
        if key not in self._rankings:
            self._rankings[key] = Ranking(group, key[1])
        return self._rankings[key]

    def get_displayed_entries(self, ranking: Ranking) -> list[RankingEntry]:
        """Return the entries of `ranking` that the selection displays."""
        return [entry for entry in ranking.entries if self.selection.includes_method(entry.method.name)]

    def get_flags(self, group: RankingGroup) -> list[Flag]:
        """Return the cached quality flags of `group`."""
        if group.identifier not in self._flags:
            self._flags[group.identifier] = compute_flags(group)
        return self._flags[group.identifier]

    def get_flag_mask(self, group: RankingGroup) -> Mask:
        """Return a (method, task) mask of where `group` has a method-level quality flag."""
        raised = [flag.raised for flag in self.get_flags(group) if not flag.of_task]
        return np.logical_or.reduce([np.zeros(group.index.shape[:2], bool), *raised])

    def get_badges(self, tasks: Iterable[GroupTask]) -> list[str]:
        """Return the badges that describe the datasets of `tasks`."""
        keys = {key for task in tasks for key in task.datasets}
        caveats = {badge for key in keys for badge in get_dataset_caveats(self.snapshot.datasets[key])}
        badges = [badge for badge in ("SYNTHETIC", "assumed benign", "known fault") if badge in caveats]
        return badges + ["sampled data"] * (len(caveats) > len(badges))

    def list_known_faults(self, tasks: Iterable[GroupTask]) -> list[str]:
        """Return each declared fault of the datasets of `tasks`, after its dataset's name."""
        records = [self.snapshot.datasets[key] for key in {key for task in tasks for key in task.datasets}]
        return sorted(
            {f"{record['name']}: {fault}" for record in records for fault in record["known_faults"] or ()}
        )

    def _locate_in_domain(self, group: RankingGroup) -> tuple[RankingGroup, tuple[Integers, ...]] | None:
        """Return the in-domain group that matches `group`, and its indices for each method and task.

        The index is -1 for a method or a source without an in-domain result.
        """
        group_key = group.key
        candidates = [
            candidate
            for candidate in self.get_labelled_groups(is_in_domain)
            if (candidate.key.split, candidate.key.threshold_rule)
            == (group_key.split, group_key.threshold_rule)
            and group_key.setting.startswith(candidate.key.setting)
        ]
        if not candidates:
            return None
        in_domain_group = max(candidates, key=lambda candidate: len(candidate.key.setting))
        method_indices = {method.name: index for index, method in enumerate(in_domain_group.methods)}
        dataset_indices = {task.target: index for index, task in enumerate(in_domain_group.tasks)}
        return in_domain_group, np.ix_(
            [method_indices.get(method.name, -1) for method in group.methods],
            [
                dataset_indices.get(task.target if has_several_sources(task) else task.source or "", -1)
                for task in group.tasks
            ],
        )

    def get_in_domain_margins(self, group: RankingGroup) -> Floats:
        """Return half the width of the 95% interval of each score of `get_in_domain_scores(group)`."""
        if (location := self._locate_in_domain(group)) is None:
            return np.full(group.index.shape[:2], np.nan)
        in_domain_group, indices = location
        return np.pad(self.get_ranking(in_domain_group).by_task.margin, (0, 1), constant_values=np.nan)[
            indices
        ]

    def get_in_domain_scores(self, group: RankingGroup) -> tuple[Floats, Mask]:
        """Return each method's in-domain score on the source of each task of `group`, and its flag mask.

        A task with several sources gets the score on its target. Both arrays have shape (method, task).
        """
        if (location := self._locate_in_domain(group)) is None:
            return np.full(group.index.shape[:2], np.nan), np.zeros(group.index.shape[:2], bool)
        in_domain_group, indices = location
        # Index -1 selects the padding.
        means = np.pad(compute_task_means(self.get_ranking(in_domain_group)), (0, 1), constant_values=np.nan)
        return means[indices], np.pad(self.get_flag_mask(in_domain_group), (0, 1))[indices]

    def compute_score_changes(self, group: RankingGroup) -> list[ScoreChange]:
        """Return the score change of each ranked method of `group`, over tasks with an in-domain score."""
        ranking = self.get_ranking(group)
        in_domain, in_domain_flagged = self.get_in_domain_scores(group)
        flagged = self.get_flag_mask(group)
        task_indices = np.flatnonzero(ranking.counted & ~np.isnan(in_domain).all(axis=0))
        changes = []
        for entry in self.get_displayed_entries(ranking) if len(task_indices) else ():
            indices = entry.index, task_indices
            if entry.position and not np.isnan(in_domain[indices]).any():
                means = (float(compute_mean(values[indices])) for values in (in_domain, ranking.by_task.mean))
                raised = (bool(mask[indices].any()) for mask in (in_domain_flagged, flagged))
                changes.append(
                    ScoreChange(
                        entry.method.name,
                        entry.index,
                        task_indices.tolist(),
                        *map(Score, means, raised, strict=True),
                    )
                )
        return changes


def has_several_sources(task: GroupTask) -> bool:
    """Return whether `task` transfers from more than one dataset."""
    return bool(task.source) and len(task.datasets) > 2


def compute_task_means(ranking: Ranking) -> Floats:
    """Return the (method, task) means of `ranking`, with NaN wherever a seed failed or is missing."""
    return np.where(ranking.group.ok.all(axis=-1), ranking.by_task.mean, np.nan)


def estimate_over_tasks(ranking: Ranking, method_index: int, task_indices: Sequence[int]) -> Estimate | None:
    """Return the mean in `ranking` of method `method_index` over `task_indices`.

    Return None if a cell failed or is missing, or if the metric is undefined on all of these tasks.
    """
    estimate, indices = ranking.by_task, (method_index, list(task_indices))
    if not (ranking.group.ok[indices].all() and estimate.seeds[indices].any()):
        return None
    return ranking.estimate_subset_mean(method_index, task_indices)


def compute_seed_means(ranking: Ranking) -> Floats:
    """Return the (method, seed) means of `ranking` over tasks."""
    return compute_mean(ranking.values, axis=1)


def create_studies(snapshot: Snapshot, selection: Selection, groups: Sequence[RankingGroup]) -> list[Study]:
    """Partition the `groups` of `snapshot` into studies, each of which displays `selection`.

    The studies are in the order that their suites declare, with synthetic ones last.
    """

    def get_study_key(group: RankingGroup) -> tuple[bool, float, str, int, str, str, str]:
        key = group.key
        record = snapshot.studies[key.suite, key.study]
        order, index = record.get("display_order"), record.get("index_in_suite") or 0
        return (
            key.synthetic,
            np.inf if order is None else order,
            key.suite,
            index,
            key.study,
            key.variant,
            key.mapper,
        )

    return [
        Study(snapshot, selection, list(study_groups))
        for _, study_groups in groupby(sorted(groups, key=get_study_key), get_study_key)
    ]
