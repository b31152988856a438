"""The query loop. The core holds the labels, and reveals only those that the strategy asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from tanbench.api import (
    Adaptation,
    AdapterSpec,
    Checkpoint,
    Floats,
    Integers,
    Labelled,
    Queries,
    QueryContext,
    StrategySpec,
    Streams,
    log_odds,
)
from tanbench.protocol.adaptation import run_refinement, run_training_stages
from tanbench.protocol.prediction import validate_scores
from tanbench.protocol.preprocessing import make_read_only
from tanbench.protocol.subsets import SampleSubset

#: A strategy selects from a random sample of at most this many rows.
MAX_POOL_ROWS = 50_000


@dataclass(frozen=True)
class SingleClassModel:
    """The model of a learner that has seen one class only."""

    margin: float

    def score(self, x: Floats) -> Floats:
        """Return the same margin for each row of `x`."""
        return np.full(len(x), self.margin)


def sample_pool(pool: SampleSubset) -> Integers:
    """Return the samples of `pool` that a strategy sees, in random order."""
    return (
        Streams((pool.seed, pool.samples.seed_name))
        .generator("pool")
        .permutation(pool.rows())[:MAX_POOL_ROWS]
    )


def request_rows(
    strategy: StrategySpec,
    params: Any,
    x: Floats,
    queried: Integers,
    labels: Integers,
    count: int,
    streams: Streams,
    get_checkpoint: Callable[[], Checkpoint | None],
    *,
    has_source: bool = False,
) -> Integers:
    """Return `count` rows of the pool `x` that `strategy` selects with `params` and `streams`.

    `queried` and `labels` are the answers so far, and `get_checkpoint` returns the model trained on them, if
    any. It is called only if the strategy needs it. `has_source` is as in `QueryContext`.
    """

    @cache
    def score_pool() -> Floats | None:
        if (checkpoint := get_checkpoint()) is None or isinstance(checkpoint.model, SingleClassModel):
            return None
        return make_read_only(validate_scores(checkpoint.score(x, "target"), len(x)))

    context = QueryContext(
        x=x,
        queried=make_read_only(queried.copy()),
        labels=make_read_only(labels.copy()),
        count=count,
        streams=Streams((*streams.names, "query", len(queried))),
        score_pool=score_pool,
        has_source=has_source,
    )
    rows, prefix = (
        np.asarray(strategy.select_rows(params, context)),
        f"Strategy {strategy.name!r}: select_rows()",
    )
    if rows.shape != (count,) or rows.dtype.kind not in "iu":
        raise ValueError(f"{prefix} returned {rows.dtype} of shape {rows.shape}; expected {count} integers")
    if rows.min() < 0 or rows.max() >= len(x):
        raise ValueError(f"{prefix} returned an index outside the pool of {len(x)} rows")
    if len(np.setdiff1d(rows, queried)) < count:
        raise ValueError(f"{prefix} returned a row twice, or one that was queried before")
    return rows.astype(np.int64)


def add_pseudo_labels(
    strategy: StrategySpec, params: Any, labelled: Labelled, unlabelled: Floats, streams: Streams
) -> Labelled:
    """Return `labelled`, then the rows `unlabelled` as `strategy` labels them with `params` and `streams`.

    Returns `labelled` alone if it lacks a class, or `strategy` gives no pseudo-labels.
    """
    if not (strategy.predict_labels and len(unlabelled) and 0 < labelled.y.sum() < len(labelled)):
        return labelled
    streams = Streams((*streams.names, "pseudo-labels", len(labelled)))
    if (
        predictions := strategy.predict_labels(params, labelled, make_read_only(unlabelled), streams)
    ) is None:
        return labelled
    y = np.asarray(predictions)
    prefix = f"Strategy {strategy.name!r}: predict_labels() returned"
    if y.shape != (len(unlabelled),):
        raise ValueError(f"{prefix} shape {y.shape}; expected ({len(unlabelled)},)")
    if invalid_count := np.count_nonzero(~np.isin(y, [0, 1])):
        raise ValueError(f"{prefix} {invalid_count} values other than 0 and 1")
    combined = labelled + Labelled(unlabelled, y.astype(np.int64))
    return Labelled(make_read_only(combined.x), make_read_only(combined.y))


def update_model(
    adapter: AdapterSpec, params: Any, view: Adaptation, parent: Checkpoint | None
) -> Checkpoint | None:
    """Train with `adapter` and `params` on the labels in `view.budget`, starting from `parent` if given.

    Returns None if there is nothing to learn from yet.
    """
    y = view.budget.y
    has_both_classes = 0 < y.sum() < len(y)
    if parent is None and not adapter.uses_source and not has_both_classes:
        # Laplace's rule of succession gives the probability of attack.
        margin = log_odds(np.array([(y.sum() + 1) / (len(y) + 2)]))[0]
        return Checkpoint(SingleClassModel(float(margin))) if len(y) else None
    checkpoint = parent or run_training_stages(adapter, params, view)[-1]
    if not adapter.refine:
        return checkpoint
    return (
        run_refinement(adapter, params, view, checkpoint)
        if has_both_classes
        else replace(checkpoint, adapted=False)
    )


def run_query_loop(
    strategy: StrategySpec,
    params: Any,
    queries: Queries,
    pool: Labelled,
    streams: Streams,
    train: Callable[[Labelled], Checkpoint | None],
    pool_ends: Sequence[int] = (),
    *,
    has_source: bool = False,
) -> tuple[list[Checkpoint], Integers]:
    """Let `strategy`, with `params` and `streams`, query `pool` on the schedule of `queries`.

    `train` returns the model for some labelled rows. Returns the model at each budget, and the queried rows.
    The schedule does not depend on the budgets, so a smaller budget's rows are a prefix of a larger one's.
    `pool_ends` divides `pool` into parts that are queried in turn. The models are those of the last part.
    `has_source` is True if `train` also learns from a source, which pseudo-labels would override.
    """
    is_flipped = streams.generator("label noise").random(len(pool)) < queries.label_noise
    answers, queried = pool.y ^ is_flipped, np.empty(0, np.int64)

    def gather_first(count: int) -> Labelled:
        rows = queried[:count]
        return Labelled(make_read_only(pool.x[rows]), make_read_only(answers[rows]))

    @lru_cache(maxsize=1)
    def train_on_first(count: int) -> Checkpoint | None:
        return train(gather_first(count))

    for part_index, part in enumerate(np.split(np.arange(len(pool)), pool_ends)):
        # The strategy sees this part and the rows labelled before it, and never a later part.
        visible, start, models = np.concatenate([queried, part]), len(queried), []
        x, indices = make_read_only(pool.x[visible]), np.arange(start)
        for budget in (min(budget, len(part)) for budget in queries.budgets):
            while len(queried) < start + budget:
                size = queries.batch_size if len(queried) > start else queries.first_batch_size
                count, get_checkpoint = (
                    min(size, len(x) - len(queried)),
                    partial(train_on_first, len(queried)),
                )
                rows = request_rows(
                    strategy,
                    params,
                    x,
                    indices,
                    answers[queried],
                    count,
                    streams,
                    get_checkpoint,
                    has_source=has_source,
                )
                indices = np.concatenate([indices, rows])
                queried = visible[indices]
            if strategy.predict_labels and not has_source and part_index == len(pool_ends):
                # Rows of the last batch beyond the budget count as unlabelled.
                unlabelled = np.delete(x, indices[: start + budget], axis=0)
                labelled = gather_first(start + budget)
                model = train(add_pseudo_labels(strategy, params, labelled, unlabelled, streams))
            else:
                model = train_on_first(start + budget)
            assert model
            models.append(replace(model, records={**model.records, "labels": start + budget}))
        queried = queried[: start + min(queries.budgets[-1], len(part))]
    return models, queried
