"""Runs a fit, and measures each of its checkpoints on source validation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tanbench.api import Adaptation, AdapterSpec, Checkpoint, Floats, Integers, Labelled
from tanbench.api.counts import (
    LOW_FPR,
    RankedScores,
    compute_alerts,
    compute_calibration_gaps,
    compute_ece,
    count_confusion,
)
from tanbench.neural.classifier import BatchFit, get_batch_fit
from tanbench.protocol.active_learning import run_query_loop, sample_pool, update_model
from tanbench.protocol.adaptation import (
    create_learner,
    run_batched_training_stages,
    run_refinement,
    run_training_stages,
)
from tanbench.protocol.families import list_class_names
from tanbench.protocol.model_selection import select_checkpoint
from tanbench.protocol.prediction import FittedModel, Scorer, SourcePoint
from tanbench.protocol.preprocessing import (
    gather_column,
    gather_domains,
    iterate_feature_chunks,
    load_labelled,
    load_unlabelled,
    make_read_only,
)
from tanbench.protocol.scaling import Scaler, fit_scaler
from tanbench.protocol.steps import FitStep
from tanbench.protocol.subsets import SampleSubset
from tanbench.protocol.thresholds import compute_best_f1_threshold, compute_threshold_at_rate
from tanbench.registry import Registry

_NO_ADAPTER = AdapterSpec(name="", sees="nothing")
_SELECTION_METRICS = ("roc_auc", "average_precision")


def train_model(
    fit: FitStep, registry: Registry, parent: FittedModel | None = None, threads: int = 1
) -> FittedModel:
    """Run `fit` with the plugins of `registry` on `threads` threads. `parent` is the result of its parent."""
    adapter, params = _resolve_adapter(fit, registry)
    scaler = parent.scaler if parent else _fit_source_scaler(fit)
    view = _load_view(fit, registry, scaler, threads)
    start = (
        parent.checkpoints[select_checkpoint(fit.selection, fit, [parent], registry)[1]] if parent else None
    )
    queried_samples: list[int] = []
    if loop := fit.query_loop:
        parts = list(map(sample_pool, (*loop.earlier_pools, loop.pool)))
        rows, column = np.concatenate(parts), loop.pool.samples.column
        pool = Labelled(make_read_only(scaler(column("x")[rows])), column("attack")[rows].astype(np.int64))
        checkpoints, queried = run_query_loop(
            *loop.strategy.resolve(registry),
            loop.queries,
            pool,
            fit.streams,
            partial(_train_on_budget, adapter, params, view, start),
            np.cumsum(list(map(len, parts)))[:-1].tolist(),
            has_source=start is not None or adapter.uses_source,
        )
        queried_samples = rows[queried].tolist()
    elif start:
        checkpoints = [run_refinement(adapter, params, view, start)]
    else:
        checkpoints = _validate_checkpoints(fit, registry, run_training_stages(adapter, params, view))
    del view
    return _create_fitted_model(fit, registry, scaler, checkpoints, queried_samples)


def find_batch_fit(fit: FitStep, registry: Registry) -> BatchFit | None:
    """Return the function that trains `fit` with others, if its plugins in `registry` allow that."""
    if fit.parent or fit.query_loop or _resolve_adapter(fit, registry)[0].train:
        return None
    return get_batch_fit(registry.get("classifier", fit.classifier.name).spec)


def train_models(fits: Sequence[FitStep], registry: Registry) -> list[FittedModel]:
    """Do `train_model` for `fits` at once. They share their plugins in `registry`, and a `find_batch_fit`."""
    fit_batch, scalers = find_batch_fit(fits[0], registry), list(map(_fit_source_scaler, fits))
    assert fit_batch
    views = [_load_view(fit, registry, scaler) for fit, scaler in zip(fits, scalers, strict=True)]
    histories = run_batched_training_stages(*_resolve_adapter(fits[0], registry), views, fit_batch)
    del views
    return [
        _create_fitted_model(fit, registry, scaler, _validate_checkpoints(fit, registry, history), [])
        for fit, scaler, history in zip(fits, scalers, histories, strict=True)
    ]


def _resolve_adapter(fit: FitStep, registry: Registry) -> tuple[AdapterSpec, Any]:
    return fit.adapter.resolve(registry) if fit.adapter else (_NO_ADAPTER, None)


def _fit_source_scaler(fit: FitStep) -> Scaler:
    # A query loop without a source has no labelled rows yet, so its scaler is fitted on the pool.
    return fit_scaler(fit.scaling, partial(iterate_feature_chunks, fit.labelled or fit.inputs))


def _list_class_names(fit: FitStep) -> list[str]:
    return list_class_names(fit.train) if fit.is_multiclass else []


def _load_view(fit: FitStep, registry: Registry, scaler: Scaler, threads: int = 1) -> Adaptation:
    feature_count = len(fit.inputs[0].samples.info.features)
    return Adaptation(
        source=load_labelled(fit.train, scaler, feature_count, fit.source_names, _list_class_names(fit)),
        validation=load_labelled(
            fit.validation if fit.adapter else (), scaler, feature_count, fit.source_names
        ),
        unlabelled=load_unlabelled(fit.unlabelled, scaler, feature_count),
        budget=load_labelled([fit.budget] if fit.budget else [], scaler, feature_count),
        classifier=create_learner(*fit.classifier.resolve(registry), fit.streams, fit.device, threads),
        streams=fit.streams,
        other_classifiers=[
            create_learner(*config.resolve(registry), fit.streams)
            for config in (fit.adapter.list_dependencies(registry) if fit.adapter else ())
        ],
    )


def _validate_checkpoints(fit: FitStep, registry: Registry, history: list[Checkpoint]) -> list[Checkpoint]:
    """Return the checkpoints in `history` that a selector of `fit` can choose from."""
    classifier = registry.get("classifier", fit.classifier.name).spec
    if classifier.one_checkpoint and len(history) > 1 and not _resolve_adapter(fit, registry)[0].train:
        raise ValueError(f"{classifier.name} declares one_checkpoint, and gave {len(history)}")
    return history if fit.validation else history[-1:]


def _create_fitted_model(
    fit: FitStep,
    registry: Registry,
    scaler: Scaler,
    checkpoints: list[Checkpoint],
    queried_samples: list[int],
) -> FittedModel:
    features, class_names = fit.inputs[0].samples.info.features, _list_class_names(fit)
    if not fit.validation:
        return FittedModel(
            features, scaler, checkpoints, [{} for _ in checkpoints], queried_samples, class_names
        )
    scorer, y = create_validation_scorer(fit.validation, scaler)
    domain = gather_domains(fit.validation, fit.source_names) if fit.average_sources else None
    is_calibrated = "probabilities" in registry.get("classifier", fit.classifier.name).spec.abilities
    checkpoints, points = zip(  # type: ignore[assignment]
        *(
            _evaluate_on_validation(
                checkpoint, scorer(checkpoint, "source"), y, domain, is_calibrated=is_calibrated
            )
            for checkpoint in checkpoints
        ),
        strict=True,
    )
    return FittedModel(features, scaler, list(checkpoints), list(points), queried_samples, class_names)


def _train_on_budget(
    adapter: AdapterSpec, params: Any, view: Adaptation, start: Checkpoint | None, budget: Labelled
) -> Checkpoint | None:
    return update_model(adapter, params, replace(view, budget=budget), start)


def create_validation_scorer(subsets: Sequence[SampleSubset], scaler: Scaler) -> tuple[Scorer, Integers]:
    """Return a scorer of the rows of `subsets` under `scaler`, and their labels."""
    return Scorer(np.concatenate(list(iterate_feature_chunks(subsets))), scaler), gather_column(
        subsets, "attack"
    )


def create_source_point(scores: Floats, y: Integers, threshold: float) -> SourcePoint:
    """Count the outcomes of `threshold` on the validation `scores`, whose labels are `y`."""
    return SourcePoint(threshold, count_confusion(y, compute_alerts(scores, threshold))[0].tolist())


def _average_over_sources(ranked: RankedScores, domain: Integers) -> dict[str, Any]:
    """Return the unweighted mean of each selection metric over the sources that have both classes.

    If none has, the result is empty.
    """
    by_source = [ranked.compute_metrics(_SELECTION_METRICS, domain == index) for index in np.unique(domain)]
    defined = [metrics for metrics in by_source if not np.isnan(metrics["roc_auc"])]
    return {name: np.mean([metrics[name] for metrics in defined]) for name in _SELECTION_METRICS if defined}


def _evaluate_on_validation(
    checkpoint: Checkpoint, scores: Floats, y: Integers, domain: Integers | None, *, is_calibrated: bool
) -> tuple[Checkpoint, dict[str, SourcePoint]]:
    ranked = RankedScores.from_scores(scores, y)
    metrics = ranked.compute_metrics(_SELECTION_METRICS)
    if domain is not None:
        metrics |= _average_over_sources(ranked, domain)
    if is_calibrated:
        metrics["ece"] = compute_ece(compute_calibration_gaps(scores, y)[0], len(y))
    thresholds = {"fixed": 0.0}
    if ranked.attack.any():
        thresholds["source-f1"] = compute_best_f1_threshold(ranked.values, ranked.benign, ranked.attack)
    if ranked.benign.any():
        thresholds["source-fpr"] = compute_threshold_at_rate(scores[y == 0], LOW_FPR)
    records: dict[str, Any] = {
        **checkpoint.records,
        **{f"source_{name}": value for name, value in metrics.items()},
    }
    return (
        replace(checkpoint, records={str(name): float(value) for name, value in records.items()}),
        {rule: create_source_point(scores, y, threshold) for rule, threshold in thresholds.items()},
    )
