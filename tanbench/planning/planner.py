"""Expands a study into cells, and finds the fits that they share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations, product
from typing import NamedTuple

from tanbench.api import InputError
from tanbench.data.datasets import PluginError
from tanbench.planning.datasets import LoadedDataset
from tanbench.planning.tasks import create_tasks
from tanbench.protocol.disjointness import check_disjoint, find_unproven_subsets
from tanbench.protocol.methods import Method
from tanbench.protocol.steps import EvaluationStep, FitStep, QueryLoop, Selection
from tanbench.protocol.subsets import SampleSubset
from tanbench.protocol.tasks import Task, TaskSplits, iterate_subsets
from tanbench.registry import PluginConfig
from tanbench.suite import Scenario, Study, check_cell_count

_CLASS_NAMES = ("benign", "attack")


class Cell(NamedTuple):
    """One result to compute."""

    task: Task
    method: Method
    seed: int
    evaluation: EvaluationStep


@dataclass
class StudyPlan:
    """A study's cells."""

    study: Study
    data: Mapping[str, LoadedDataset]
    cells: list[Cell] = field(default_factory=list)
    #: Cells that `--shard` or `--method` leaves out. The store records them, so the study stays whole.
    unselected_cells: list[Cell] = field(default_factory=list)
    #: Each task with its first seed's splits, by key.
    tasks: dict[str, tuple[Task, TaskSplits]] = field(default_factory=dict)
    #: Cells that cannot run, by reason. A whole task counts as 0.
    skipped_cell_counts: Counter[str] = field(default_factory=Counter)
    #: Among several mappers: the plan of the first, if this one has the same rows. They are ranked together.
    baseline: StudyPlan | None = field(default=None, repr=False, compare=False)


class _MissingClass(NamedTuple):
    reason: str
    #: True if the source has the class, and only the split lacks it.
    is_caused_by_split: bool


def plan_study(study: Study, data: Mapping[str, LoadedDataset], device: str) -> StudyPlan:
    """Return the cells of `study` on `data`. Classifiers that can use `device` train on it."""
    return _Planner(StudyPlan(study, data), device).run()


class _Planner:
    def __init__(self, plan: StudyPlan, device: str) -> None:
        self._plan, self._device = plan, device
        self._assumed_benign = {
            loaded.samples.name for loaded in plan.data.values() if loaded.dataset.options.assume_benign
        }
        self._fits: dict[str, FitStep] = {}
        self._definitions: dict[str, object] = {}
        self._planned: set[tuple[str, str]] = set()

    def run(self) -> StudyPlan:
        plan, study = self._plan, self._plan.study
        samples = {name: loaded.samples for name, loaded in plan.data.items()}
        for number, scenario in enumerate(study.scenarios, 1):
            try:
                tasks = list(create_tasks(scenario, study.table.split, samples))
                check_cell_count(
                    len(plan.cells) + len(tasks) * len(scenario.methods) * len(study.seeds), "with its folds"
                )
                reasons: Counter[str] = Counter({task: 0 for task in tasks if isinstance(task, str)})
                usable_count = sum(
                    self._add_task(task, scenario, reasons) for task in tasks if isinstance(task, Task)
                )
                if not usable_count and 0 in reasons.values():
                    raise InputError("nothing in it can run. " + "; ".join(list(reasons)[:3]) + ".")
            except PluginError:
                raise
            except InputError as error:
                raise InputError(f"scenario[{number}]: {error}") from None
            plan.skipped_cell_counts.update(reasons)
        return plan

    def _add_task(self, task: Task, scenario: Scenario, skipped: Counter[str]) -> bool:
        """Add the cells of `task`. Returns False if its data lets no method run."""
        self._check_recordings(task)
        seeds = self._plan.study.seeds
        first_splits, methods = task.create_splits(seeds[0]), []
        if self._definitions.setdefault(task.key, rows := _describe_rows(first_splits)) != rows:
            raise InputError(f"{task.title}: another task has its `identity`, and other rows.")
        if task.excludes_families and self._plan.study.mapper.spec.whole_captures:
            raise InputError(
                f"{task.title}: a window can hold packets of several families, so none can be held out. "
                "Use a mapper with one sample per row."
            )
        for method in scenario.methods:
            if reason := method.incompatibility_reason or method.get_skip_reason(task, first_splits):
                skipped[reason] += len(seeds)
            elif (task.key, method.name) not in self._planned:
                self._planned.add((task.key, method.name))
                methods.append(method)
        unproven_indices = find_unproven_subsets(task, first_splits)
        # A split by row has the same class counts with every seed, unless families are filtered after it.
        counts_vary = any(
            subset.split and (subset.split.by != "row" or subset.families or subset.exclude_families)
            for subset in iterate_subsets(task.definition)
        )
        is_usable, missing_class, has_benign = not methods, None, False
        for seed in seeds if methods else ():
            splits = first_splits if seed == seeds[0] else task.create_splits(seed)
            for index in unproven_indices:
                check_disjoint(task, splits.test, splits.visible[index])
            if reason := _get_short_budget_reason(task, splits):
                skipped[f"{task.title}: {reason}"] += len(methods)
                continue
            if seed == seeds[0] or counts_vary:
                _check_target_rows(task, splits, methods)
                missing_class = _find_missing_class(task, splits)
                has_benign = any(subset.counts[0] for subset in splits.train)
            runnable = methods
            if missing_class:
                runnable = [
                    method
                    for method in methods
                    if has_benign and "one-class" in method.classifier.spec.abilities
                ]
                is_required = task.definition.required and task.target not in task.sources
                if not runnable and (missing_class.is_caused_by_split or is_required):
                    raise InputError(f"{task.title}: {missing_class.reason}.")
                skipped[f"{task.title}: {missing_class.reason}"] += (
                    len(methods) - len(runnable) if runnable else 0
                )
            for method in runnable:
                self._plan.cells.append(
                    Cell(task, method, seed, self._create_evaluation(task, method, seed, splits))
                )
            if runnable:
                is_usable = True
                self._plan.tasks.setdefault(task.key, (task, splits))
        return is_usable

    def _check_recordings(self, task: Task) -> None:
        """Refuse `task` if one of its datasets combines recordings, and another holds one of them."""
        data = [loaded for loaded in self._plan.data.values() if loaded.samples in task.datasets]
        for combined, other in permutations(data, 2):
            contents = {
                other.dataset.options.origin or other.dataset.spec.origin,
                *other.table.summary.recordings,
            }
            if shared := contents.intersection(combined.table.summary.recordings):
                raise InputError(
                    f"{task.title}: {combined.samples.name!r} contains the flows of {other.samples.name!r} "
                    f"({', '.join(sorted(shared))}), so test rows would be in training. "
                    f"Leave them out with `networks = [...]` in [datasets.{combined.samples.name}]."
                )

    def _create_evaluation(self, task: Task, method: Method, seed: int, splits: TaskSplits) -> EvaluationStep:
        unlabelled = splits.unlabelled if method.selector.spec.sees == "unlabelled" else None
        selection = Selection(method.selector.configs[0], method.effective_select_from, unlabelled)
        queries, loop = task.definition.queries, None
        if method.strategy and queries and splits.pool:
            budgets = tuple(budget for budget in queries.budgets if budget <= len(splits.pool))
            loop = QueryLoop(
                method.strategy.configs[0],
                splits.pool,
                replace(queries, budgets=budgets),
                splits.earlier_pools,
            )
        return EvaluationStep(
            fits=tuple(
                self._create_fit(method, classifier, adapter, seed, splits, selection, loop)
                for classifier, adapter in product(method.classifier.configs, method.adapter.configs)
            ),
            selection=selection,
            threshold=method.threshold,
            test=splits.test,
            calibration=splits.calibration if method.threshold.sees_target else None,
            assume_benign=task.target.name in self._assumed_benign,
            oracle=self._plan.study.table.oracle,
            label_count=loop.queries.budget if loop else None,
        )

    def _create_fit(
        self,
        method: Method,
        classifier: PluginConfig,
        adapter: PluginConfig,
        seed: int,
        splits: TaskSplits,
        selection: Selection,
        loop: QueryLoop | None,
    ) -> FitStep:
        classifier_spec, adapter_spec = method.classifier.spec, method.adapter.spec
        device = self._device if "cuda" in classifier_spec.abilities else "cpu"
        source = (splits.train, splits.validation) if adapter_spec.uses_source else ((), ())
        if adapter_spec.sees_excluded_families:
            train, validation = (tuple(rows.modify(exclude_families=()) for rows in part) for part in source)
            source = train, validation
        common = (method.scaling, seed, device, *source)
        create_step = partial(
            FitStep,
            is_multiclass=method.is_multiclass,
            average_sources=splits.average_sources and len(source[1]) > 1,
        )
        target = (
            splits.unlabelled if adapter_spec.sees == "unlabelled" else None,
            splits.budget if adapter_spec.sees == "budget" else None,
            loop,
        )
        if adapter_spec.changes_training:
            fit = self._deduplicate(create_step(classifier, adapter, *common, *target))
        else:
            fit = self._deduplicate(create_step(classifier, None, *common))
        # A query loop that changes training runs every stage itself, after each batch.
        if not adapter_spec.refine or fit.query_loop:
            return fit
        has_choice = adapter_spec.train or not classifier_spec.one_checkpoint
        return self._deduplicate(
            create_step(classifier, adapter, *common, *target, fit, selection if has_choice else None)
        )

    def _deduplicate(self, fit: FitStep) -> FitStep:
        return self._fits.setdefault(fit.key, fit)


def _describe_rows(splits: TaskSplits) -> object:
    """Return a value that is equal for two `splits` of one seed if they select the same rows."""
    return [(rows.samples.name, rows.key) for rows in (splits.test, *splits.visible)]


def _count_classes(subsets: Sequence[SampleSubset]) -> list[int]:
    return [sum(subset.counts[label] for subset in subsets) for label in (0, 1)]


def _find_missing_class(task: Task, splits: TaskSplits) -> _MissingClass | None:
    for partition, subsets in (("training", splits.train), ("validation", splits.validation)):
        for label, count in enumerate(_count_classes(subsets) if splits.train else ()):
            if count:
                continue
            if not subsets:
                raise InputError(f"{task.title}: it has training rows, and needs validation rows too.")
            total = _count_classes(
                [subset.modify(partition=None, split=None, size=None) for subset in subsets]
            )[label]
            if not total:
                reason = f"the source has no {_CLASS_NAMES[label]} samples, and training needs both classes"
            else:
                reason = (
                    f"with seed {subsets[0].seed}, the {partition} split by {task.split_by} gets none "
                    f"of the source's {total:,} {_CLASS_NAMES[label]} samples. "
                    "Change the split's fractions or its `by`, or add data"
                )
            return _MissingClass(reason, is_caused_by_split=bool(total))
    return None


def _get_short_budget_reason(task: Task, splits: TaskSplits) -> str | None:
    if splits.pool and task.budget and task.budget > len(splits.pool):
        return f"the budget needs {task.budget:,} samples, and the target's pool has {len(splits.pool):,}"
    required_count = task.budget if isinstance(task.budget, int) else 1
    for name, count in zip(_CLASS_NAMES, splits.budget.counts if splits.budget else (), strict=False):
        if count < required_count:
            return (
                f"the budget needs {required_count:,} {name} samples, "
                f"and the target's training split has {count:,}"
            )
    return None


def _check_target_rows(task: Task, splits: TaskSplits, methods: Sequence[Method]) -> None:
    required = {"test": splits.test}
    if splits.calibration and any(
        method.threshold.sees_target or method.get_track(task) == "unlabelled-target" for method in methods
    ):
        required["unlabelled"] = splits.calibration
    for name, rows in required.items():
        if not len(rows):
            split = f" by {rows.subset.split.by}" if rows.subset.split else ""
            raise InputError(
                f"{task.title}: with seed {rows.seed}, the target's {name} split{split} is empty. "
                "Change the split's fractions or its `by`, or add data."
            )
