"""Selects the flows to label: by a strategy, for training, or at random, for an audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np

from tanbench.api import Checkpoint, Floats, InputError, Integers, Labelled, Mask
from tanbench.api.counts import compute_alerts
from tanbench.labelling.pool import Pool
from tanbench.labelling.records import Audit, Flow, Labels
from tanbench.labelling.stored_pool import merge_pools
from tanbench.labelling.training import (
    STREAMS,
    compute_training_key,
    extract_features,
    fit_classifier,
    fit_label_scaler,
    gather_fields,
    get_mapper_entry,
    train_detector,
)
from tanbench.protocol.active_learning import request_rows
from tanbench.protocol.detector import Detector
from tanbench.protocol.preprocessing import make_read_only
from tanbench.registry import Registry, resolve_plugin

MAX_BATCH_SIZE = 2000
_LABEL_CODES = {"attack": 1, "benign": 0, "skip": -1}


class PoolExhaustedError(InputError):
    """No flow is left to label."""

    def __init__(self) -> None:
        super().__init__("every flow of this log has been shown already.")


@dataclass(frozen=True)
class SelectedFlow:
    """One row of a batch."""

    key: str
    flow: Flow
    #: The log's flows that are nearer to it than to any other shown flow. None in an audit.
    similar_count: int | None


def select_queries(labels: Labels, pool: Pool, count: int, registry: Registry) -> list[SelectedFlow]:
    """Return up to `count` flows of `pool`, by the strategy of `labels` in `registry`, and add them to it."""
    query_keys = labels.list_query_keys()
    rows = pool.find_rows_except([*query_keys, *(key for key, flow in labels.flows.items() if flow.is_audit)])
    if not len(rows):
        raise PoolExhaustedError
    strategy, params = resolve_plugin(registry.get("strategy", labels.strategy), {})
    answered_fields = gather_fields(labels, query_keys)
    mapper_entry = get_mapper_entry(answered_fields or pool.fields)
    # The answered flows follow the pool's, since they may have left the log.
    x = extract_features(pool.fields, mapper_entry, registry)[1][rows]
    if query_keys:
        x = np.concatenate([x, extract_features(answered_fields, mapper_entry, registry)[1]])
    x, queried = make_read_only(fit_label_scaler(x)(x)), np.arange(len(rows), len(x))
    answers = np.array([_LABEL_CODES[labels.answers[key]] for key in query_keys], np.int64)

    def train_on_answers() -> Checkpoint | None:
        # As in the benchmark, a strategy gets the model of the answers alone, without pseudo-labels.
        training = Labelled(make_read_only(x[queried[answers >= 0]]), make_read_only(answers[answers >= 0]))
        return fit_classifier(labels, registry, training) if 0 < training.y.sum() < len(training) else None

    selected = request_rows(
        strategy, params, x, queried, answers, min(count, len(rows)), STREAMS, train_on_answers
    )
    earlier_pool = labels.serialized_pool if query_keys else ""
    labels.serialized_pool = merge_pools(earlier_pool, pool) if strategy.predict_labels else ""
    weights = pool.weights[rows]
    neighbour_weights = _sum_nearest_weights(x, weights, np.concatenate([selected, queried]))
    flow_counts = np.maximum(neighbour_weights[: len(selected)], weights[selected])
    similar_counts = dict(zip(rows[selected].tolist(), map(round, flow_counts.tolist()), strict=True))
    return _add_flows(labels, pool, similar_counts, is_audit=False)


def _sum_nearest_weights(x: Floats, weights: Floats, centres: Integers) -> Floats:
    """Sum `weights`, which are those of the first rows of `x`, by the nearest of the rows `centres`."""
    vectors, row_count = x[centres].astype(np.float64), len(weights)
    squared_norms = np.square(vectors).sum(axis=1)
    nearest = [
        (squared_norms - 2 * chunk @ vectors.T).argmin(axis=1)
        for chunk in np.array_split(x[:row_count], 1 + row_count * len(centres) // 10**6)
    ]
    return np.bincount(np.concatenate(nearest), weights, minlength=len(centres))


def compute_pool_alerts(detector: Detector | None, pool: Pool, registry: Registry) -> Mask:
    """Return whether `detector`, whose mapper is in `registry`, alerts on each flow of `pool`."""
    if detector is None:
        return np.zeros(len(pool), bool)
    x = extract_features(pool.fields, detector.mapper, registry)[1]
    return compute_alerts(detector.score(x), detector.threshold)


def select_audit(labels: Labels, pool: Pool, count: int, registry: Registry) -> list[SelectedFlow]:
    """Return up to `count` random flows of `pool`, half of them alerts, and add the audit to `labels`.

    Each half is a prefix of the pool's uniform sample, so earlier audits' answers count again where they
    fall in it. `registry` has the detector's plugins.
    """
    detector, pool = train_detector(labels, registry), pool.select_uniform_sample()
    rows = pool.find_rows_except([key for key, flow in labels.flows.items() if not flow.is_audit])
    is_alert = compute_pool_alerts(detector, pool, registry)[rows]
    strata = rows[is_alert].tolist(), rows[~is_alert].tolist()
    unanswered = [[row for row in stratum if pool.get_key(row) not in labels.answers] for stratum in strata]
    alternating = (row for pair in zip_longest(*unanswered) for row in pair if row is not None)
    if not (selected := set(islice(alternating, count))):
        raise PoolExhaustedError
    samples = []
    for stratum, candidates in zip(strata, unanswered, strict=True):
        end = next((row for row in candidates if row not in selected), len(pool))
        samples.append([row for row in stratum if row < end])
    labels.audits.append(
        Audit(
            training_key=compute_training_key(labels) if detector else "",
            training_count=len(labels.list_training_keys()),
            pool_count=len(rows),
            alert_count=len(strata[0]),
            is_pool_sampled=pool.summary["is_sampled"],
            alert_keys=[pool.get_key(row) for row in samples[0]],
            other_keys=[pool.get_key(row) for row in samples[1]],
        )
    )
    # Shuffled and without counts, so that the batch does not reveal the detector's verdicts.
    shuffled = STREAMS.generator("audit order").permutation(sorted(selected)).tolist()
    return _add_flows(labels, pool, dict.fromkeys(shuffled), is_audit=True)


def _add_flows(
    labels: Labels, pool: Pool, similar_counts: Mapping[int, int | None], *, is_audit: bool
) -> list[SelectedFlow]:
    batch = [
        SelectedFlow(pool.get_key(row), pool.create_flow(row, is_audit=is_audit), similar_count)
        for row, similar_count in similar_counts.items()
    ]
    labels.flows |= {item.key: item.flow for item in batch}
    return batch
