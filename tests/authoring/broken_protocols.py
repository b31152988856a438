"""Scenarios, metrics and strategies with one defect each. A name starts with the check that must fail."""

import ctypes
import itertools
from dataclasses import replace

import numpy as np

from tanbench.api import (
    MetricSpec,
    Params,
    Queries,
    ScenarioSpec,
    Split,
    StrategySpec,
    Subset,
    TaskDefinition,
    hookimpl,
)

_call_counter = itertools.count(1)
QUERIES = Queries(pool=Subset("second", "train"), budget=20, budgets=(20,), first_batch_size=10, batch_size=5)


def create_task(source="first", **fields):
    task = TaskDefinition(
        train=(Subset(source, "train"),),
        validation=(Subset(source, "validation"),),
        test=Subset("second", "test"),
    )
    return replace(task, **fields)


def create_tasks_from_second_capture(_, context):
    for name, dataset in context.datasets.items():
        yield create_task(
            unlabelled=Subset(name, "train", captures=(list(dataset.captures)[1],)),
            test=Subset("second", captures=("capture-1",)),
            fold=name,
        )


def remove_capture(_, context):
    context.datasets["first"].captures.popitem()
    yield create_task()


class ReservedParams(Params):
    split: float = 0.5


@hookimpl
def tanbench_scenarios():
    def create_spec(name, *tasks, create_tasks=None, fold_kind="case", **options):
        return ScenarioSpec(
            name=name, fold_kind=fold_kind, create_tasks=create_tasks or (lambda *_: tasks), **options
        )

    small_train = (Subset("first", "train", size=0.5),)
    return [
        create_spec("valid.transfer", create_task(), count_tasks=lambda *_: 1),
        create_spec("spec.reserved-parameter", create_task(), params=ReservedParams),
        create_spec("spec.unknown-adapter", create_task(), default_adapters=["finetune"]),
        create_spec("runs.no-tasks"),
        create_spec("runs.not-a-task", Subset("first")),
        create_spec("runs.unknown-dataset", create_task("office")),
        create_spec("runs.unknown-family", create_task(test=Subset("second", exclude_families=("scna",)))),
        create_spec("runs.no-tuple", create_tasks=lambda *_: [create_task(train=Subset("first", "train"))]),
        create_spec(
            "runs.budgets", create_tasks=lambda *_: [create_task(queries=replace(QUERIES, budget=10))]
        ),
        create_spec("runs.integer-fold", create_tasks=lambda *_: [create_task(fold=1)]),
        create_spec("runs.size", create_tasks=lambda *_: [create_task(test=Subset("second", size=10.0))]),
        create_spec("repeats.stateful", create_tasks=lambda *_: [create_task(fold=str(next(_call_counter)))]),
        create_spec("disjoint.whole-dataset", create_task(unlabelled=Subset("second"))),
        create_spec(
            "disjoint.other-population",
            create_task(unlabelled=Subset("second", "train", exclude_captures=("capture-1",))),
        ),
        create_spec(
            "disjoint.other-split", create_task(budget=Subset("second", "train", split=Split(by="time")))
        ),
        create_spec("disjoint.pool", create_task(queries=replace(QUERIES, pool=Subset("second")))),
        create_spec("plans.no-validation", create_task(validation=())),
        create_spec("plans.empty-test", create_task(test=Subset("second", time_range=(0, 1)))),
        create_spec("plans.no-adapter", create_task(train=(), validation=(), queries=QUERIES)),
        create_spec("plans.no-strategy", create_task(queries=QUERIES)),
        create_spec("distinct.no-fold", create_task(), create_task(train=small_train)),
        create_spec(
            "plans.equal-identity",
            create_task(identity=(1,), fold="all"),
            create_task(identity=(1,), fold="half", train=small_train),
        ),
        create_spec("distinct.no-fold-kind", create_task(fold="all"), fold_kind=None),
        create_spec("count_tasks.too-high", create_task(), count_tasks=lambda _, names: len(names)),
        create_spec("degenerate.one-capture", create_tasks=create_tasks_from_second_capture),
        create_spec(
            "degenerate.no-times",
            create_tasks=lambda _, context: [create_task(fold=str(context.datasets["third"].time_range[0]))],
        ),
        create_spec("inputs.captures", create_tasks=remove_capture),
    ]


def compute_accuracy(predictions):
    return np.mean(predictions.alerts == predictions.y)


def compute_precision_of_top_rows(predictions):
    return predictions.y[np.argsort(-predictions.scores, kind="stable")[:1200]].mean()


def clear_families(predictions):
    predictions.family.codes[:] = 0
    return compute_accuracy(predictions)


@hookimpl
def tanbench_metrics():
    def create_spec(name, compute=compute_accuracy, **options):
        return MetricSpec(name=name, compute=lambda _, predictions: compute(predictions), **options)

    return [
        create_spec("valid.alert-rate", lambda rows: rows.alerts.mean(), greater_is_better=False),
        create_spec("spec.reversed-bounds", bounds=(1, 0)),
        create_spec("spec.title", title=lambda _: None),
        create_spec("runs.no-return", lambda _: None),
        create_spec("runs.array", lambda rows: rows.alerts == rows.y),
        create_spec("runs.sorts-in-place", lambda rows: rows.scores.sort()),
        create_spec("repeats.jitter", lambda rows: compute_accuracy(rows) + np.random.random() / 100),
        create_spec(
            "finite.log-loss",
            lambda rows: np.log1p(np.exp(rows.scores * (1 - 2 * rows.y))).mean(),
            greater_is_better=False,
        ),
        create_spec("finite.no-alerts", lambda rows: int(rows.y[rows.alerts].sum()) / int(rows.alerts.sum())),
        create_spec("finite.no-threshold", lambda rows: np.mean((rows.scores >= rows.threshold) == rows.y)),
        create_spec("bounds.percent", lambda rows: 100 * compute_accuracy(rows), bounds=(0, 1)),
        create_spec("direction.error-rate", lambda rows: 1 - compute_accuracy(rows)),
        create_spec("direction.accuracy", greater_is_better=False),
        create_spec("order.top-rows", compute_precision_of_top_rows),
        create_spec(
            "one-class.median-attack", lambda rows: np.sort(rows.scores[rows.y == 1])[rows.y.sum() // 2]
        ),
        create_spec("inputs.families", clear_families),
    ]


def list_unqueried_rows(context):
    return np.setdiff1d(np.arange(len(context.x)), context.queried)


def select_nearest_to_threshold(context, rows):
    margins = context.score_pool()
    return rows if margins is None else rows[np.argsort(np.abs(margins[rows]))]


def select_nearest_to_class_midpoint(context):
    rows = list_unqueried_rows(context)
    if not len(context.queried):
        return rows
    midpoint = sum(context.x[context.queried[context.labels == label][0]] for label in (0, 1)) / 2
    return rows[np.argsort(np.square(context.x[rows] - midpoint).sum(axis=1))]


def select_from_candidates(context):
    return context.streams.generator("candidates").choice(list_unqueried_rows(context), 100, replace=False)


def select_distinct_rows(context):
    rows = list_unqueried_rows(context)
    return rows[np.unique(context.x[rows], axis=0, return_index=True)[1]]


def shuffle_without_seed_if_unlabelled(context):
    rows = list_unqueried_rows(context)
    return rows if len(context.queried) else np.random.permutation(rows)


def overwrite_pool(context):
    if len(context.x) > 1000:
        ctypes.memset(context.x.ctypes.data, 0, 4)
    return list_unqueried_rows(context)


@hookimpl
def tanbench_strategies():
    ranking_functions = {
        "valid.margin": lambda context: select_nearest_to_threshold(context, list_unqueried_rows(context)),
        "runs.already-queried": lambda context: select_nearest_to_threshold(
            context, np.arange(len(context.x))
        ),
        "runs.repeated-row": lambda context: list_unqueried_rows(context).repeat(2),
        "runs.too-few": lambda context: list_unqueried_rows(context)[:5],
        "runs.feature-rows": lambda context: context.x[list_unqueried_rows(context)],
        "repeats.unseeded": lambda context: np.random.permutation(list_unqueried_rows(context)),
        "repeats.unseeded-first-batch": shuffle_without_seed_if_unlabelled,
        "no-labels.last-query": lambda context: np.roll(list_unqueried_rows(context), context.queried[-1]),
        "one-class.midpoint": select_nearest_to_class_midpoint,
        "skips.bincount": lambda context: np.roll(
            list_unqueried_rows(context), np.bincount(context.labels).sum()
        ),
        "duplicates.distinct-only": select_distinct_rows,
        "exhausted.candidates": select_from_candidates,
        "inputs.overwritten": overwrite_pool,
    }
    specs = [
        StrategySpec(name=name, select_rows=lambda _, context, rank=rank: rank(context)[: context.count])
        for name, rank in ranking_functions.items()
    ]
    prediction_functions = {
        "pseudo-labels.margins": lambda _params, _labelled, x, _streams: x[:, 0],
        "pseudo-labels.too-few": lambda _params, labelled, _x, _streams: labelled.y,
        "pseudo-labels.unseeded": lambda _params, _labelled, x, _streams: np.random.randint(2, size=len(x)),
    }
    return specs + [
        StrategySpec(name=name, select_rows=specs[0].select_rows, predict_labels=predict_labels)
        for name, predict_labels in prediction_functions.items()
    ]
