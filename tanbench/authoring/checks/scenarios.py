"""Scenario checks: the core plans the scenario on synthetic datasets. Nothing is trained."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tanbench.api import (
    TIME,
    Batch,
    DatasetSpec,
    InputError,
    Labels,
    MapperSpec,
    Params,
    Samples,
    ScenarioContext,
    ScenarioSpec,
    Source,
    Spec,
    Streams,
    TaskDefinition,
    Words,
)
from tanbench.authoring.check_results import CheckFailedError, Checks, wrap_plugin_error
from tanbench.authoring.checks.declarations import SPEC_IS_VALID, validate_choices
from tanbench.authoring.checks.reference_models import LINEAR_SPEC
from tanbench.data.datasets import PluginError
from tanbench.planning.datasets import DatasetLoader, LoadedDataset
from tanbench.planning.planner import plan_study
from tanbench.planning.tasks import create_tasks
from tanbench.protocol.disjointness import check_disjoint
from tanbench.protocol.tasks import Task
from tanbench.registry import Plugin, Registry
from tanbench.registry.manager import BUILTIN_PACKAGE
from tanbench.store.workspace import Workspace
from tanbench.suite import Study, load_suite
from tanbench.suite.schema import ScenarioTable

_DATASET_NAMES = ("first", "second", "third")
_FAMILY_NAMES = ("scan", "flood", "exploit")
_SEEDS = (0, 1)
#: 2024-01-01, UTC.
_START_TIME = 1_704_067_200
_CAPTURE_SECONDS = 2 * 86_400
_CAPTURE_ROW_COUNT = 1000
#: The name of the dataset, mapper and classifier that the scenario is planned with.
_REFERENCE_NAME = "scenario-check"


class _TrafficParams(Params):
    capture_count: int = 4
    has_times: bool = True
    attack_fraction: float = 0.3


def _generate_batches(params: _TrafficParams, source: Source) -> Iterator[Batch]:
    rng = Streams((source.name,)).generator("rows")
    for index in range(params.capture_count):
        values, offsets, class_draws = rng.random((3, _CAPTURE_ROW_COUNT))
        time = {TIME: _START_TIME + _CAPTURE_SECONDS * (index + np.sort(offsets))} if params.has_times else {}
        family = Words(rng.integers(len(_FAMILY_NAMES), size=_CAPTURE_ROW_COUNT), _FAMILY_NAMES)
        labels = Labels(class_draws < params.attack_fraction, family)
        yield Batch({"value": values, **time}, labels, f"capture-{index + 1}")


_REFERENCE_SPECS = (
    DatasetSpec(
        name=_REFERENCE_NAME, table="features", params=_TrafficParams, read=_generate_batches, suffixes=None
    ),
    MapperSpec(name=_REFERENCE_NAME, table="features", map=lambda _, rows: Samples({"value": rows["value"]})),
    replace(LINEAR_SPEC, name=_REFERENCE_NAME),
)
_REFERENCE_PLUGINS = [Plugin(spec, BUILTIN_PACKAGE, __name__) for spec in _REFERENCE_SPECS]
#: The keys of the last dataset in each case.
_DEGENERATE_DATASETS: dict[str, dict[str, Any]] = {
    "one capture": {"capture_count": 1},
    "no times": {"has_times": False},
    "no attacks": {"attack_fraction": 0.0},
    "no labels": {"ignore_labels": True},
}


def create_scenario_checks(
    spec: ScenarioSpec, values: Mapping[str, Any], plugins: Sequence[Path | Spec], cache_directory: Path
) -> Checks:
    """Return the checks for the scenario `spec` with the parameter `values`.

    They load `plugins`, and write samples to `cache_directory`.
    """
    checks = _ScenarioChecks(spec, values, Registry([*plugins, *_REFERENCE_PLUGINS]), cache_directory)
    return {
        "spec": checks.check_spec,
        "runs": checks.check_task_creation,
        "repeats": checks.check_determinism,
        "disjoint": checks.check_disjointness,
        "plans": checks.check_planning,
        "distinct": checks.check_task_identity,
        **({"count_tasks": checks.check_task_count} if spec.count_tasks else {}),
        "degenerate": checks.check_degenerate_datasets,
        "inputs": checks.check_context_unmodified,
    }


class _ScenarioChecks:
    def __init__(
        self, spec: ScenarioSpec, values: Mapping[str, Any], registry: Registry, cache_directory: Path
    ) -> None:
        self.spec, self.values, self.registry = spec, values, registry
        self.loader = DatasetLoader(
            registry,
            Workspace.from_path(cache_directory),
            cache_directory,
            allows_stand_ins=False,
            force=False,
            set_description=lambda _: None,
        )
        self.has_modified_context = False

    def _load_study(self, last_dataset: Mapping[str, Any]) -> tuple[Study, dict[str, LoadedDataset]]:
        """Return a study of the scenario, and its data. `last_dataset` has the keys of the last dataset."""
        datasets: dict[str, dict[str, Any]] = {name: {"plugin": _REFERENCE_NAME} for name in _DATASET_NAMES}
        datasets[_DATASET_NAMES[-1]] |= last_dataset
        table = {
            "name": "check",
            "datasets": list(datasets),
            "mapper": _REFERENCE_NAME,
            "classifiers": [_REFERENCE_NAME],
            "seeds": list(_SEEDS),
            "scenario": [{"kind": self.spec.name, **self.values}],
        }
        (study,) = load_suite({"datasets": datasets, "study": [table]}, self.registry).studies
        spec = replace(self.spec, create_tasks=self._create_tasks_from_copy)
        study = replace(study, scenarios=[replace(study.scenarios[0], spec=spec)])
        return study, self.loader.load_study(study)

    def _create_tasks_from_copy(self, params: Any, context: ScenarioContext) -> Iterator[TaskDefinition]:
        context_copy = deepcopy(context)
        yield from self.spec.create_tasks(params, context_copy)
        self.has_modified_context |= context_copy != context

    def _create_tasks(self, last_dataset: Mapping[str, Any]) -> list[Task | str]:
        study, data = self._load_study(last_dataset)
        samples = {name: loaded.samples for name, loaded in data.items()}
        return list(create_tasks(study.scenarios[0], study.table.split, samples))

    @cached_property
    def tasks_and_skip_reasons(self) -> list[Task | str]:
        try:
            return self._create_tasks({})
        except PluginError as error:
            fix = "Fix that line. `create_tasks` must yield TaskDefinition objects."
            raise wrap_plugin_error(error.__cause__ or error, fix) from None
        except InputError as error:
            fix = (
                "Take dataset, capture and family names from context.datasets. With --set, use the datasets "
                f"{', '.join(_DATASET_NAMES)} and the families {', '.join(_FAMILY_NAMES)}."
            )
            raise CheckFailedError(str(error), fix) from None

    @property
    def tasks(self) -> list[Task]:
        return [task for task in self.tasks_and_skip_reasons if isinstance(task, Task)]

    def check_spec(self) -> str:
        spec = self.spec
        if reserved_names := sorted(spec.params.model_fields.keys() & ScenarioTable.model_fields.keys()):
            raise CheckFailedError(
                f"The parameter {reserved_names[0]!r} is a key of every scenario, so a suite cannot set it.",
                "Rename the parameter.",
            )
        adapters = spec.default_adapters
        adapters = adapters(spec.params.model_validate(self.values)) if callable(adapters) else adapters
        for field_name, names, plugins in (
            ("default_adapters", adapters, self.registry.list_plugins("adapter")),
            ("default_strategies", spec.default_strategies, self.registry.list_plugins("strategy")),
        ):
            validate_choices(field_name, names, [plugin.spec.name for plugin in plugins])
        return SPEC_IS_VALID

    def check_task_creation(self) -> str:
        if not self.tasks:
            raise CheckFailedError(
                " ".join(
                    ["`create_tasks` yielded no task to run.", *map(str, self.tasks_and_skip_reasons[:1])]
                ),
                "Yield a TaskDefinition, or use --set for parameters that suit 4 captures over 8 days.",
            )
        return f"`create_tasks` yields {len(self.tasks)} valid tasks for {len(_DATASET_NAMES)} datasets."

    def check_determinism(self) -> str:
        expected = [task.definition for task in self.tasks]
        for _ in range(3):
            if [task.definition for task in self._create_tasks({}) if isinstance(task, Task)] != expected:
                raise CheckFailedError(
                    "The same datasets gave different tasks.",
                    "Use no random numbers or clock. The core draws partitions and `size` from each seed.",
                )
        return "The same datasets give the same tasks."

    def check_disjointness(self) -> str:
        for task in self.tasks:
            for splits in map(task.create_splits, _SEEDS):
                try:
                    for visible in splits.visible:
                        if visible.samples is task.target:
                            check_disjoint(task, splits.test, visible)
                except InputError as error:
                    raise CheckFailedError(
                        str(error),
                        "Separate the test rows by capture, by time_range, or by partition of one split. "
                        "Partitions are disjoint only for equal captures and time_range.",
                    ) from None
        return "No test row is among the rows that a method sees."

    def check_planning(self) -> str:
        fix = (
            "Give a task test rows, and training and validation rows of both classes. For a task with "
            "`budget` or `queries`, set default_adapters, and for `queries` also default_strategies."
        )
        try:
            plan = plan_study(*self._load_study({}), "cpu")
        except InputError as error:
            raise CheckFailedError(str(error), fix) from None
        if not plan.cells:
            raise CheckFailedError(f"No cell can run: {next(iter(plan.skipped_cell_counts))}.", fix)
        for task in self.tasks:
            if task.definition.queries and not self.spec.default_strategies:
                raise CheckFailedError(f"{task.title} has `queries`, but no method has a strategy.", fix)
        return f"The default methods give {len(plan.cells)} cells for {len(_SEEDS)} seeds."

    def check_task_identity(self) -> str:
        keys_by_name: dict[tuple[str, str | None], str] = {}
        for task in self.tasks:
            if keys_by_name.setdefault((task.title, task.definition.setting), task.key) != task.key:
                raise CheckFailedError(
                    f"Two tasks are named {task.title!r}, so reports cannot distinguish them.",
                    "Give each task of the same datasets its own `fold` or `setting`.",
                )
            if task.definition.fold and not self.spec.fold_kind:
                raise CheckFailedError(
                    f"{task.title} has a `fold`, but reports would expect one task per pair of datasets.",
                    'Set `fold_kind` in the spec to what the fold names, such as "period".',
                )
        return "Each task has its own name."

    def check_task_count(self) -> str:
        assert self.spec.count_tasks
        declared_count = self.spec.count_tasks(self.spec.params.model_validate(self.values), _DATASET_NAMES)
        if declared_count > (task_count := len(self.tasks_and_skip_reasons)):
            raise CheckFailedError(
                f"`count_tasks` returned {declared_count}, but `create_tasks` yielded {task_count} tasks.",
                "Return a lower bound of the number of tasks.",
            )
        return "`count_tasks` returns a lower bound."

    def check_degenerate_datasets(self) -> str:
        for description, keys in _DEGENERATE_DATASETS.items():
            try:
                self._create_tasks(keys)
            except PluginError as error:
                fix = "Yield a task with a `skip_reason` for such a dataset, or raise InputError."
                failure = wrap_plugin_error(error.__cause__ or error, fix)
                raise CheckFailedError(f"With a dataset that has {description}: {failure}", fix) from None
            except InputError:
                continue
        return "A dataset with one capture, or without times, attacks or labels, causes no crash."

    def check_context_unmodified(self) -> str:
        if self.has_modified_context:
            raise CheckFailedError(
                "`create_tasks` modified context.datasets, which other scenarios read.", "Work on a copy."
            )
        return "The inputs are unmodified."
