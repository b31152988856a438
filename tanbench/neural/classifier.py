"""Builds a `ClassifierSpec` from a torch encoder."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tanbench.api import Checkpoint, ClassifierSpec, Trained, Training
from tanbench.neural.params import NetworkParams

#: Like `ClassifierSpec.fit`, for several trainings on one device.
type BatchFit = Callable[[Any, Sequence[Training]], list[list[Checkpoint]]]


def torch_classifier(
    name: str,
    encoder: Callable[[Any, int], Any],
    *,
    params: type[NetworkParams] = NetworkParams,
    **spec: Any,
) -> ClassifierSpec:
    """Return a classifier called `name` that trains in the shared loop, which adds a linear head.

    `encoder(params, feature_count)` returns a module that maps features to an embedding. Other keywords in
    `spec` are passed to `ClassifierSpec`.
    """
    return ClassifierSpec(
        name=name,
        params=params,
        fit=partial(_fit_network, encoder),
        encoder=encoder,
        abilities=("probabilities", "weights", "continue", "embedding", "cuda", "multiclass"),
        **{"cost": _estimate_cost, "memory": 100, **spec},
    )


def _estimate_cost(params: NetworkParams) -> float:
    return params.epochs * (2 + 300 / params.batch_size)


def _fit_network(encoder: Callable[[Any, int], Any], params: NetworkParams, training: Training) -> Trained:
    return _fit_networks(encoder, params, [training])[0]


def _fit_networks(
    encoder: Callable[[Any, int], Any], params: NetworkParams, trainings: Sequence[Training]
) -> list[list[Checkpoint]]:
    # Deferred, because the trainer imports torch.
    from tanbench.neural.trainer import train_networks

    return train_networks(encoder, params, trainings)


def get_batch_fit(spec: ClassifierSpec) -> BatchFit | None:
    """Return a function that does the `fit` of `spec` on several trainings at once, if there is one."""
    if isinstance(spec.fit, partial) and spec.fit.func is _fit_network:
        return partial(_fit_networks, *spec.fit.args)
    return None
