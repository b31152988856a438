"""Describes a plan as the records that the store keeps."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tanbench.api import TIME, MetricSpec, Subset
from tanbench.data.sample_cache import SampleSet
from tanbench.planning.datasets import LoadedDataset
from tanbench.planning.planner import StudyPlan
from tanbench.protocol.alert_rate import compute_recorded_days
from tanbench.protocol.methods import Method, PluginGrid
from tanbench.protocol.outcomes import to_optional_float
from tanbench.protocol.steps import get_core_versions
from tanbench.protocol.subsets import SampleSubset, get_population
from tanbench.protocol.tasks import Task, dump_definition
from tanbench.protocol.versions import TRAINING_VERSION
from tanbench.registry import PluginConfig, Registry
from tanbench.store.records import (
    CellRecord,
    DatasetRecord,
    Line,
    MethodRecord,
    MetricDefinition,
    StudyRecord,
    TaskRecord,
    compute_method_variant,
)
from tanbench.suite import Study, Suite
from tanbench.utils.hashing import hash_values


def describe_parameters(configs: Sequence[PluginConfig]) -> dict[str, Any]:
    """Return the plugin entry that gives `configs`, as a suite would write it, with every default."""
    settings = [json.loads(config.params) for config in configs]
    values = {
        name: list({json.dumps(item[name]): item[name] for item in settings}.values()) for name in settings[0]
    }
    search = {name: options for name, options in values.items() if len(options) > 1}
    fixed = {name: options[0] for name, options in values.items() if name not in search}
    return {"name": configs[0].name, **fixed, **({"search": search} if search else {})}


def describe_study(suite: Suite, plan: StudyPlan, registry: Registry) -> Iterator[Line]:
    """Yield the records of `plan`, a study of `suite`, with those of its plugins in `registry`."""
    study = plan.study
    yield (
        "study",
        StudyRecord(
            key=hash_values(suite.name, study.table.name),
            suite=suite.name,
            study=study.table.name,
            description=study.table.description,
            metrics=[metric.label for metric in study.metrics],
            file=suite.path.name if suite.path else "",
            plugin_metrics=[_describe_metric(metric, registry) for metric in study.plugin_metrics],
            equivalence_margin=study.table.equivalence_margin,
            title=study.table.title,
            display_order=suite.order if study.table.order is None else study.table.order,
            index_in_suite=suite.study_names.index(study.table.name) if suite.study_names else None,
        ),
    )
    datasets = {loaded.samples.name: describe_dataset(loaded, study) for loaded in plan.data.values()}
    tasks = {key: _describe_task(task, suite, plan, datasets) for key, (task, _) in plan.tasks.items()}
    cells = [*plan.cells, *plan.unselected_cells]
    methods = {cell.method.name: cell.method for cell in cells}
    method_records = {name: _describe_method(method) for name, method in methods.items()}
    specs = [
        *(grid.spec for method in methods.values() for grid in method.grids),
        *(grid.spec for grid in (study.mapper, *study.plugin_metrics)),
        *(loaded.dataset.spec for loaded in plan.data.values()),
        *(scenario.spec for scenario in study.scenarios),
    ]
    for (kind, name), spec in {(spec.kind, spec.name): spec for spec in specs}.items():
        fields = {key: getattr(spec, key) for key in ("kind", "name", "version", "summary", "citation")}
        yield (
            "plugin",
            {"key": hash_values(kind, name), **fields, "package": registry.get(kind, name).package},
        )
    for table, records in (("dataset", datasets), ("task", tasks), ("method", method_records)):
        yield from ((table, record) for record in records.values())
    for task, method, seed, evaluation in cells:
        keys = tasks[task.key]["key"], method_records[method.name]["key"]
        yield (
            "cell",
            CellRecord(
                key=hash_values(keys, seed, evaluation.key),
                task=keys[0],
                method=keys[1],
                seed=seed,
                track=method.get_track(task),
                evaluation=evaluation.key,
            ),
        )


def _describe_metric(metric: PluginGrid[MetricSpec], registry: Registry) -> MetricDefinition:
    spec, params = metric.configs[0].resolve(registry)
    return MetricDefinition(
        label=metric.label,
        config=metric.configs[0].key,
        parameters=json.dumps(describe_parameters(metric.configs)),
        title=(spec.title(params) if callable(spec.title) else metric.label == spec.name and spec.title)
        or metric.label,
        greater_is_better=spec.greater_is_better,
        low=to_optional_float(spec.bounds[0]),
        high=to_optional_float(spec.bounds[1]),
    )


def describe_dataset(loaded: LoadedDataset, study: Study) -> DatasetRecord:
    """Return the record of the dataset `loaded`, as `study` maps it."""
    dataset, summary, info = loaded.dataset, loaded.table.summary, loaded.samples.info
    spec, options = dataset.spec, dataset.options
    available = [sum(counts) for counts in zip(*info.available, strict=True)]
    parameters = options.model_dump(exclude_defaults=True) | json.loads(dataset.choice.params)
    byte_layer, recording = dataset.byte_layer(summary.byte_layer), options.origin or spec.origin or None
    marks = (spec.synthetic, options.assume_benign, byte_layer, recording)
    return DatasetRecord(
        key=hash_values(dataset.name, info.key, summary.fingerprint, study.mapper.label, marks),
        name=dataset.name,
        identity=info.key,
        plugin=spec.name,
        parameters=json.dumps(
            {key: value for key, value in parameters.items() if key not in ("plugin", "path")}
        ),
        mapper=study.mapper.label,
        mapper_parameters=json.dumps(describe_parameters(study.mapper.configs)),
        fingerprint=summary.fingerprint,
        edition=summary.edition,
        rows_read=summary.rows_read,
        rows_kept=summary.rows_kept,
        attacks=summary.attacks,
        published_rows=spec.published_rows.get(summary.edition or ""),
        dropped=json.dumps(
            summary.dropped | {reason: {"by the mapper": count} for reason, count in info.dropped.items()}
        ),
        repaired=json.dumps(summary.repaired),
        available_samples=sum(available),
        available_attack_samples=available[1] if info.labelled else None,
        samples=len(loaded.samples),
        attack_samples=loaded.samples.totals[1] if info.labelled else None,
        captures=len(info.captures),
        days=compute_recorded_days(info),
        byte_layer=byte_layer,
        recording=recording,
        synthetic=spec.synthetic,
        assume_benign=options.assume_benign,
        address=options.about.address or spec.address,
        terms=options.about.terms or spec.terms,
        citation=options.about.citation or spec.citation,
        publisher=options.about.publisher,
        subset=options.about.subset,
        known_faults=options.about.known_faults or None,
        definition=json.dumps(dataset.definition),
        folder=loaded.samples.directory.name,
    )


def list_caveats(task: Task, plan: StudyPlan, datasets: Mapping[str, DatasetRecord]) -> list[str]:
    """Return what a reader must know about the data of `task` in `plan`, whose records are `datasets`."""
    target, caveats = datasets[task.target.name], []
    is_one_directional = {
        loaded.samples.name: loaded.table.summary.one_directional for loaded in plan.data.values()
    }
    for source in (datasets[samples.name] for samples in task.sources if samples is not task.target):
        layers = source["byte_layer"], target["byte_layer"]
        if all(layers) and layers[0] != layers[1]:
            caveats.append("byte layers differ ({} and {})".format(*sorted(map(str, layers))))
        if is_one_directional[source["name"]] != is_one_directional[target["name"]]:
            caveats.append("flow directions differ (one-direction and two-direction records)")
        if source["fingerprint"] == target["fingerprint"]:
            caveats.append("source and target are the same rows")
        elif source["recording"] and source["recording"] == target["recording"]:
            caveats.append(f"same capture ({source['recording']})")
    for samples in task.datasets:
        caveats += [f"{samples.name}: {text}" for text in datasets[samples.name]["known_faults"] or ()]
    if (
        target["attacks"] is None
        and compute_recorded_days(task.target.info, task.definition.test.captures) is None
    ):
        caveats.append("no alerts per day: the target's rows have no times")
    return list(dict.fromkeys(caveats))


def _list_time_caveats(task: Task) -> list[str]:
    """Flag rows of `task` whose classes come from different times, so that time alone predicts the class."""
    return [
        f"the classes of the {name} rows come from different times"
        for name, subsets in (("training", task.definition.train), ("test", [task.definition.test]))
        if any(_are_classes_separated(task.samples[rows.dataset], get_population(rows)) for rows in subsets)
    ]


@lru_cache(maxsize=1024)
def _are_classes_separated(samples: SampleSet, population: Subset) -> bool:
    rows = SampleSubset(samples, 0, population).rows()
    time, y = samples.column(TIME)[rows], samples.column("attack")[rows]
    benign, attack = time[y == 0], time[y == 1]
    return bool(len(benign) and len(attack) and (benign.max() < attack.min() or attack.max() < benign.min()))


def _describe_task(
    task: Task, suite: Suite, plan: StudyPlan, datasets: Mapping[str, DatasetRecord]
) -> TaskRecord:
    study, records = plan.study, [datasets[samples.name] for samples in task.datasets]
    spec = next(scenario.spec for scenario in study.scenarios if scenario.spec.name == task.scenario)
    keys = [record["key"] for record in records]
    baseline_keys = [item.samples.info.key for item in plan.baseline.data.values()] if plan.baseline else []
    return TaskRecord(
        key=hash_values(suite.name, study.table.name, task.key, keys, *baseline_keys),
        identity=task.compute_key({item.samples.name: item.samples for item in plan.baseline.data.values()})
        if plan.baseline
        else task.key,
        suite=suite.name,
        study=study.table.name,
        scenario=task.scenario,
        source=task.source_name,
        target=task.target.name,
        fold=task.definition.fold,
        budget=task.budget,
        budget_unit=task.budget_unit,
        split=task.split_by,
        setting=task.definition.setting or "",
        mapper=study.mapper.label,
        baseline_mapper=plan.baseline.study.mapper.label if plan.baseline else None,
        datasets=keys,
        synthetic=any(record["synthetic"] for record in records),
        assume_benign=records[-1]["assume_benign"],
        caveats=list_caveats(task, plan, datasets)
        + (_list_time_caveats(task) if spec.fold_kind == "period" else []),
        recipe=dump_definition(task.definition),
        in_domain=task.in_domain,
        pooled=spec.pooled,
        fold_kind=spec.fold_kind,
        scenario_order=spec.order,
        stand_in=any(loaded.is_stand_in for loaded in plan.data.values()),
    )


def _describe_method(method: Method) -> MethodRecord:
    config_keys = [config.key for grid in method.grids for config in grid.configs]
    versions = json.dumps(
        {
            grid.spec.kind: " ".join(dict.fromkeys(config.code for config in grid.configs))
            for grid in method.grids
        }
    )
    adapter = method.adapter.spec
    return MethodRecord(
        key=hash_values(method.name, method.key, config_keys, get_core_versions()),
        identity=method.key,
        method=method.name,
        classifier=method.classifier.label,
        adapter=method.adapter.label,
        selector=method.selector.label,
        parameters=json.dumps({grid.spec.kind: describe_parameters(grid.configs) for grid in method.grids}),
        scaling=method.scaling,
        threshold_rule=method.threshold.label,
        control_adapter=adapter.control,
        control_selector=method.selector.spec.control,
        adapter_sees=adapter.sees,
        variant=compute_method_variant(method.key, versions, TRAINING_VERSION),
        versions=versions,
        adapts=adapter.adapts,
        strategy=method.strategy.label if method.strategy else None,
        control_strategy=method.strategy.spec.control if method.strategy else None,
    )
