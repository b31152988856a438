"""Trains the detector `my-labels`. Equal labels always give an equal detector, so no model is stored."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tanbench.api import FLOW_HEADERS, Checkpoint, Fields, Floats, InputError, Labelled, Streams
from tanbench.data.locality import stack_features
from tanbench.labelling.records import Labels
from tanbench.labelling.stored_pool import deserialize_fields
from tanbench.protocol.active_learning import add_pseudo_labels
from tanbench.protocol.adaptation import create_learner
from tanbench.protocol.detector import Detector, resolve_mapper
from tanbench.protocol.preprocessing import make_read_only
from tanbench.protocol.scaling import Scaler, Scaling, fit_scaler
from tanbench.registry import Registry, resolve_plugin
from tanbench.utils.hardware import get_core_count
from tanbench.utils.hashing import hash_values

DETECTOR_NAME = "my-labels"
STREAMS = Streams((DETECTOR_NAME,))
_SCALING: Scaling = "log-standard"
_MAX_SERIAL_ROWS = 5000


def get_mapper_entry(field_names: Collection[str]) -> dict[str, Any]:
    """Return the mapper for flows with `field_names`. It uses ports and flags wherever a log has them."""
    return {"name": "netflow8", "drop": [name for name in FLOW_HEADERS if name not in field_names]}


def gather_fields(labels: Labels, keys: Sequence[str]) -> Fields:
    """Return the fields that all of the flows `keys` of `labels` have, as columns."""
    rows = [labels.flows[key].fields for key in keys]
    return {
        name: np.array([row[name] for row in rows])
        for name in (rows[0] if rows else ())
        if all(name in row for row in rows)
    }


def extract_features(
    fields: Fields, mapper_entry: Mapping[str, Any], registry: Registry
) -> tuple[list[str], Floats]:
    """Return the feature names and the matrix that `mapper_entry`, from `registry`, makes of `fields`."""
    mapper, params = resolve_mapper(mapper_entry, registry)
    if missing := [name for name in (mapper.needs(params) if mapper.needs else ()) if name not in fields]:
        raise InputError(
            f"this log has no {', '.join(missing)}, which the flows labelled so far have. "
            "Label it in another --workspace."
        )
    samples = mapper.map(params, fields)
    return list(samples.features), stack_features(samples)


def fit_label_scaler(x: Floats) -> Scaler:
    """Return a scaler fitted to the features `x`."""
    return fit_scaler(_SCALING, lambda: [x])


def fit_classifier(labels: Labels, registry: Registry, training: Labelled) -> Checkpoint:
    """Return the classifier that `labels` names, from `registry`, fitted to `training`."""
    spec, params = resolve_plugin(registry.get("classifier", labels.classifier), {})
    threads = get_core_count() if "threads" in spec.abilities and len(training) > _MAX_SERIAL_ROWS else 1
    return create_learner(spec, params, STREAMS, threads=threads).fit(training)[-1]


def compute_training_key(labels: Labels) -> str:
    """Return a key that is equal for `labels` that give an equal detector."""
    answers = sorted((key, labels.answers[key]) for key in labels.list_training_keys())
    pseudo_label_inputs = (labels.strategy, labels.serialized_pool) if labels.serialized_pool else ()
    return hash_values(labels.classifier, answers, *pseudo_label_inputs)


def train_detector(labels: Labels, registry: Registry, count: int | None = None) -> Detector | None:
    """Train on the first `count` (by default, all) of `labels`, with a classifier from `registry`.

    Returns None unless they include both classes. The strategy pseudo-labels `labels.serialized_pool`.
    """
    keys = sorted(labels.list_training_keys()[:count])
    y = np.array([labels.answers[key] == "attack" for key in keys], np.int64)
    if not 0 < y.sum() < len(y):
        return None
    fields = gather_fields(labels, keys)
    pool_fields = deserialize_fields(labels.serialized_pool, keys) if labels.serialized_pool else None
    mapper_entry = get_mapper_entry(fields.keys() & (pool_fields or fields))
    features, x = extract_features(fields, mapper_entry, registry)
    scaler = fit_label_scaler(x)
    training = Labelled(make_read_only(scaler(x)), make_read_only(y))
    if pool_fields:
        strategy, strategy_params = resolve_plugin(registry.get("strategy", labels.strategy), {})
        unlabelled = scaler(extract_features(pool_fields, mapper_entry, registry)[1])
        training = add_pseudo_labels(strategy, strategy_params, training, unlabelled, STREAMS)
    spec, params = resolve_plugin(registry.get("classifier", labels.classifier), {})
    flows = [labels.flows[key] for key in keys]
    classes_by_source: dict[tuple[str, str | None], list[int]] = {}
    for flow, label in zip(flows, y.tolist(), strict=True):
        classes_by_source.setdefault((flow.dataset, flow.byte_layer), []).append(label)
    parameters = {"classifier": {"name": spec.name, **params.model_dump(mode="json")}}
    provenance = {
        "scaling": _SCALING,
        "threshold_rule": "fixed",
        "synthetic": any(flow.synthetic for flow in flows),
        "parameters": parameters,
        "training_data": [
            {"name": name, "byte_layer": layer, "samples": len(group), "attack_samples": sum(group)}
            for (name, layer), group in classes_by_source.items()
        ],
        "training_rows": len(keys),
    }
    if pseudo_label_count := len(training) - len(keys):
        parameters["strategy"] = {"name": labels.strategy, "pseudo_labelled_rows": pseudo_label_count}
    return Detector(
        DETECTOR_NAME,
        mapper_entry,
        features,
        scaler,
        fit_classifier(labels, registry, training),
        0.0,
        provenance,
    )
