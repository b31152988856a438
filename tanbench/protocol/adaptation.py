"""Runs an adapter's stages, each on the rows that it may see."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tanbench.api import (
    Adaptation,
    AdapterSpec,
    Alignment,
    Checkpoint,
    ClassifierSpec,
    Floats,
    Learner,
    Side,
    Streams,
    Trained,
    Training,
    Transform,
    checkpoints,
)
from tanbench.api.contexts import create_training
from tanbench.neural.classifier import BatchFit
from tanbench.protocol.preprocessing import make_read_only

#: A refined model is compared with its parent on at most this many rows of each set.
_COMPARISON_ROWS = 512


def create_learner(
    spec: ClassifierSpec, params: Any, streams: Streams, device: str = "cpu", threads: int = 1
) -> Learner:
    """Return the classifier `spec` with `params` and `streams`, to train on `device` with `threads`."""
    return Learner(params, streams, device, threads, spec.fit, spec.encoder)


def run_training_stages(adapter: AdapterSpec, params: Any, view: Adaptation) -> list[Checkpoint]:
    """Run every stage of `adapter` before `refine`, with `params`, on `view`."""
    transform, view = _run_transform(adapter, params, view)
    if adapter.train:
        trained = adapter.train(params, view)
    else:
        trained = view.classifier.train(view.classifier.params, _prepare_training(adapter, params, view))
    return _attach_transform(trained, transform)


def run_batched_training_stages(
    adapter: AdapterSpec, params: Any, views: Sequence[Adaptation], fit_batch: BatchFit
) -> list[list[Checkpoint]]:
    """Do `run_training_stages` for each of `views`, with one call of their classifier's `fit_batch`.

    `adapter`, whose parameters are `params`, must have no `train` stage.
    """
    transforms, views = zip(*(_run_transform(adapter, params, view) for view in views), strict=True)
    trainings = [_prepare_training(adapter, params, view) for view in views]
    return list(
        map(_attach_transform, fit_batch(views[0].classifier.params, trainings), transforms, strict=True)
    )


def _run_transform(adapter: AdapterSpec, params: Any, view: Adaptation) -> tuple[Transform, Adaptation]:
    transform = adapter.transform(params, view) if adapter.transform else Transform()
    return transform, _apply_transform(view, transform)


def _prepare_training(adapter: AdapterSpec, params: Any, view: Adaptation) -> Training:
    weights = alignment = None
    if adapter.reweight:
        weights = _validate_weights(adapter.name, adapter.reweight(params, view), len(view.source))
    if adapter.penalty:
        alignment = Alignment(partial(adapter.penalty, params), view.unlabelled, view.validation.x)
    return create_training(view.classifier, view.source, weights=weights, alignment=alignment)


def _attach_transform(trained: Trained, transform: Transform) -> list[Checkpoint]:
    if not (history := checkpoints(trained)):
        raise ValueError("training gave no model")
    return [replace(checkpoint, transform=transform) for checkpoint in history]


def run_refinement(adapter: AdapterSpec, params: Any, view: Adaptation, parent: Checkpoint) -> Checkpoint:
    """Run the `refine` stage of `adapter`, with `params`, on `view` and the model of `parent`."""
    assert adapter.refine
    child = checkpoints(adapter.refine(params, _apply_transform(view, parent.transform), parent.model))[-1]
    records = {**parent.records, **child.records}
    child = replace(child, records=records, epoch=parent.epoch, transform=parent.transform)
    if adapter.changes_training:
        return child
    row_sets = (view.budget.x, view.unlabelled, view.validation.x)
    x = make_read_only(np.concatenate([rows[:_COMPARISON_ROWS] for rows in row_sets]))
    return replace(child, adapted=not np.array_equal(child.score(x, "target"), parent.score(x, "target")))


def _apply_transform(view: Adaptation, transform: Transform) -> Adaptation:
    def apply(x: Floats, side: Side) -> Floats:
        return make_read_only(transform.apply(x, side)) if len(x) else x

    return replace(
        view,
        source=replace(view.source, x=apply(view.source.x, "source")),
        validation=replace(view.validation, x=apply(view.validation.x, "source")),
        unlabelled=apply(view.unlabelled, "target"),
        budget=replace(view.budget, x=apply(view.budget.x, "target")),
    )


def _validate_weights(adapter_name: str, weights: Floats, row_count: int) -> Floats:
    weights, prefix = np.array(weights, np.float64), f"Adapter {adapter_name!r}: reweight() returned"
    if weights.shape != (row_count,):
        raise ValueError(f"{prefix} shape {weights.shape}; expected ({row_count},)")
    if invalid_count := np.sum(~(np.isfinite(weights) & (weights >= 0))):
        raise ValueError(f"{prefix} {invalid_count} negative or non-finite weights")
    if not weights.any():
        raise ValueError(f"{prefix} only zero weights")
    return make_read_only(weights)
