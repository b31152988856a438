"""Asks a scenario plugin for its tasks, and validates them against the data."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tanbench.api import (
    TIME,
    DatasetInfo,
    InputError,
    ScenarioContext,
    Split,
    Subset,
    TaskDefinition,
    suggest,
)
from tanbench.data.datasets import PluginError
from tanbench.data.sample_cache import SampleSet
from tanbench.protocol.splits import check_split
from tanbench.protocol.subsets import get_population
from tanbench.protocol.tasks import Task, fill_split, iterate_subsets, map_subsets
from tanbench.suite import MAX_CELLS, Scenario, check_cell_count
from tanbench.suite.entries import format_settings


@lru_cache(maxsize=64)
def describe_samples(samples: SampleSet) -> DatasetInfo:
    """Return what a scenario may know about `samples`."""
    info, time = samples.info, samples.column(TIME)
    family_counts = np.bincount(samples.column("family"), minlength=len(info.families)).tolist()
    return DatasetInfo(
        labelled=info.labelled,
        captures=(dict(zip(info.captures, map(sum, info.counts), strict=True))),
        families=(
            {name: count for name, count in zip(info.families, family_counts, strict=True) if name and count}
        ),
        time_range=None if np.isnan(time).any() else (float(time.min()), float(time.max())),
        list_periods=lambda seconds: (np.unique(samples.column(TIME) // seconds) * seconds).tolist(),
    )


def create_tasks(
    scenario: Scenario, study_split: Split, data: Mapping[str, SampleSet]
) -> Iterator[Task | str]:
    """Yield each task of `scenario` on `data`, or the reason why it is left out.

    `study_split` applies unless the scenario has its own.
    """
    spec, split = scenario.spec, scenario.table.split or study_split
    data = {name: data[name] for name in scenario.table.datasets or data}
    datasets = {name: deepcopy(describe_samples(samples)) for name, samples in data.items()}
    context = ScenarioContext(datasets, split, lists_datasets=bool(scenario.table.datasets))
    default_setting = format_settings(scenario.params.model_dump(mode="json", exclude_defaults=True))
    samples_by_name = {samples.name: samples for samples in data.values()}

    def bind_subset(subset: Subset) -> Subset:
        return _validate_subset(fill_split(subset, split), data)

    for definition in _call_plugin(scenario, context):
        setting = default_setting if definition.setting is None else definition.setting
        definition = replace(map_subsets(definition, bind_subset), setting=setting)
        in_domain = any(
            subset.dataset == definition.test.dataset
            and (spec.in_domain or get_population(subset) == get_population(definition.test))
            for subset in definition.train
        )
        task = Task(spec.name, definition, samples_by_name, in_domain, spec.pooled)
        if reason := _get_skip_reason(task) or definition.skip_reason:
            if definition.required:
                raise InputError(f"{task.title}: {reason}.")
            yield f"{task.title}: {reason}"
            continue
        for subset in iterate_subsets(definition):
            if subset.split:
                check_split(samples_by_name[subset.dataset], subset.split)
        yield task


def _call_plugin(scenario: Scenario, context: ScenarioContext) -> list[TaskDefinition]:
    definitions = []
    try:
        for definition in scenario.spec.create_tasks(scenario.params, context):
            if not isinstance(definition, TaskDefinition):
                raise TypeError(
                    f"create_tasks() must yield TaskDefinition objects, not {type(definition).__name__}"
                )
            definitions.append(definition)
            if len(definitions) > MAX_CELLS:
                check_cell_count(len(definitions), "with its folds")
    except InputError:
        raise
    except Exception as error:
        raise PluginError(
            f"the scenario {scenario.spec.name!r} raised {type(error).__name__}: {error}"
        ) from error
    return definitions


def _validate_subset(subset: Subset, data: Mapping[str, SampleSet]) -> Subset:
    """Return `subset` with hashable filters, and with the name of its samples, which a stand-in changes."""
    if not isinstance(subset, Subset) or subset.dataset not in data:
        name = str(getattr(subset, "dataset", subset))
        raise InputError(f"a task names {name!r}, which is not among the datasets. {suggest(name, data)}")
    samples, filters = data[subset.dataset], {}
    for key, valid in (("captures", samples.capture_indices), ("families", samples.info.families)):
        for field in (key, f"exclude_{key}"):
            if (names := getattr(subset, field)) is not None:
                filters[field] = (names,) if isinstance(names, str) else tuple(names)
                # A misspelled exclusion would leave the rows in.
                for name in (name for name in filters[field] if name not in valid):
                    raise InputError(
                        f"{field}: {samples.name!r} has no {name!r}. {suggest(name, list(valid)[:200])}"
                    )
    if subset.partition not in (None, "train", "validation", "test"):
        raise InputError(f"a partition is train, validation or test, not {subset.partition!r}.")
    size = subset.size
    if not (size is None or (type(size) is int and size >= 1) or (isinstance(size, float) and 0 < size <= 1)):
        raise InputError(f"a subset's size is a fraction up to 1.0, or an int of 1 or more, not {size!r}.")
    if subset.time_range and describe_samples(samples).time_range is None:
        raise InputError(
            f"a task selects rows of {samples.name!r} by time, and some of its samples have no time."
        )
    time_range = subset.time_range and (float(subset.time_range[0]), float(subset.time_range[1]))
    return replace(subset, dataset=samples.name, time_range=time_range, **filters)  # type: ignore[arg-type]


def _get_skip_reason(task: Task) -> str | None:
    target, definition = task.target, task.definition
    for subset in (*definition.train, *definition.validation):
        if not task.samples[subset.dataset].info.labelled:
            return f"{subset.dataset!r} has no labels to train on"
    for samples in task.datasets:
        if samples.info.features != target.info.features:
            return f"the features differ: {samples.info.features} and {target.info.features}"
    if definition.queries and {pool.dataset for pool in definition.queries.earlier_pools} - {
        definition.queries.pool.dataset
    }:
        return "its pools are from different datasets"
    if task.budget and not target.info.labelled:
        return f"{target.name!r} has no labels to draw a budget from"
    return None
