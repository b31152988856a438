"""Strategy checks: single query rounds through the core's validation, in each state of a query loop."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tanbench.api import Checkpoint, Floats, Integers, Labelled, StrategySpec
from tanbench.authoring.check_results import CheckFailedError, Checks, wrap_plugin_error
from tanbench.authoring.checks.models import SEED_FIX
from tanbench.authoring.checks.reference_models import create_reference_learner
from tanbench.authoring.checks.synthetic_data import STREAMS, SyntheticData
from tanbench.protocol.active_learning import add_pseudo_labels, request_rows
from tanbench.protocol.preprocessing import make_read_only

_BATCH_SIZE = 10
_QUERIED_COUNT = 40
_SKIPPED_LABEL = -1


@dataclass(frozen=True)
class _QueryRound:
    x: Floats
    queried: Integers
    labels: Integers
    checkpoint: Checkpoint | None
    count: int = _BATCH_SIZE


def create_strategy_checks(spec: StrategySpec, params: Any) -> Checks:
    """Return the checks for the strategy `spec` with `params`, by name."""
    data = SyntheticData()
    x, y = data.source.x, data.source.y
    checkpoint = create_reference_learner(()).fit(data.validation)[-1]
    # The rows that a strategy is most likely to select again are among the queried rows.
    scores = checkpoint.score(x, "target")
    preferred_rows = [np.argsort(key)[:5] for key in (np.abs(scores), scores, -scores)]
    typical_rows = np.union1d(np.concatenate(preferred_rows), np.arange(_QUERIED_COUNT))

    def create_round(queried: Integers, model: Checkpoint | None, pool: Floats = x) -> _QueryRound:
        return _QueryRound(make_read_only(pool), queried, y[queried], model)

    def create_check(summary: str, fix: str, rounds: dict[str, _QueryRound]) -> partial[str]:
        return partial(_check_rounds, spec, params, rounds, summary, fix)

    typical, no_rows = create_round(typical_rows, checkpoint), np.arange(0)
    is_skipped = np.arange(len(typical_rows)) % 3 == 0
    return {
        "runs": create_check(
            "`select_rows` returns the requested number of distinct, unqueried rows.",
            "Return context.count distinct indices into context.x that are not in context.queried.",
            {"both classes labelled": typical, "count=1": replace(typical, count=1)},
        ),
        "repeats": partial(_check_determinism, spec, params, [typical, create_round(no_rows, None)]),
        "no-labels": create_check(
            "It selects the first batch, with and without a source model.",
            "In the first round context.queried is empty, and context.score_pool() may return None.",
            {
                "no labels and no model": create_round(no_rows, None),
                "no labels and a source model": create_round(no_rows, checkpoint),
            },
        ),
        "one-class": create_check(
            "It selects a batch while only one class is labelled.",
            "Until both classes are labelled, context.score_pool() may return None.",
            {
                f"{name} labels only and {model_name}": create_round(
                    typical_rows[y[typical_rows] == label], model
                )
                for label, name in enumerate(("benign", "attack"))
                for model_name, model in (("no model", None), ("a source model", checkpoint))
            },
        ),
        "skips": create_check(
            "It selects a batch after the analyst skipped rows.",
            f"context.labels is {_SKIPPED_LABEL} for a skipped row, which may not be selected again.",
            {"skipped rows": replace(typical, labels=np.where(is_skipped, _SKIPPED_LABEL, typical.labels))},
        ),
        "duplicates": create_check(
            "It fills a batch from a pool with fewer distinct rows than the batch size.",
            "Real pools repeat rows, so distances and variances can be 0. Fill the batch with duplicates.",
            {
                f"{distinct_count} distinct rows": create_round(
                    typical_rows, checkpoint, x[np.arange(len(x)) % distinct_count]
                )
                for distinct_count in (4, 1)
            },
        ),
        "exhausted": create_check(
            "It selects the last rows of a pool.",
            "The pool may have only context.count unqueried rows. Limit any candidate count to those.",
            {
                f"{count} unqueried rows": replace(
                    create_round(np.arange(_QUERIED_COUNT), checkpoint, x[: _QUERIED_COUNT + count]),
                    count=count,
                )
                for count in (_BATCH_SIZE, 1)
            },
        ),
        **(
            {"pseudo-labels": partial(_check_pseudo_labels, spec, params, typical)}
            if spec.predict_labels
            else {}
        ),
        "inputs": data.check_unmodified,
    }


def _select_rows(spec: StrategySpec, params: Any, query: _QueryRound) -> Integers:
    return request_rows(
        spec, params, query.x, query.queried, query.labels, query.count, STREAMS, lambda: query.checkpoint
    )


def _check_determinism(spec: StrategySpec, params: Any, rounds: list[_QueryRound]) -> str:
    for query in rounds:
        try:
            batches = {_select_rows(spec, params, query).tobytes() for _ in range(3)}
        except Exception:
            # The check of that round reports it.
            continue
        if len(batches) > 1:
            raise CheckFailedError("The same context and streams gave different rows.", SEED_FIX)
    return "The same context gives the same rows."


def _check_pseudo_labels(spec: StrategySpec, params: Any, query: _QueryRound) -> str:
    labelled = Labelled(make_read_only(query.x[query.queried]), make_read_only(query.labels.copy()))
    unlabelled = np.delete(query.x, query.queried, axis=0)
    try:
        outputs = {
            add_pseudo_labels(spec, params, labelled, unlabelled, STREAMS).y.tobytes() for _ in range(2)
        }
    except Exception as error:
        raise wrap_plugin_error(error, "Return 0 or 1 for each unlabelled row.") from None
    if len(outputs) > 1:
        raise CheckFailedError("The same rows and streams gave different pseudo-labels.", SEED_FIX)
    return "`predict_labels` returns a reproducible 0 or 1 for each unlabelled row."


def _check_rounds(
    spec: StrategySpec, params: Any, rounds: dict[str, _QueryRound], summary: str, fix: str
) -> str:
    for description, query in rounds.items():
        try:
            _select_rows(spec, params, query)
        except Exception as error:
            failure = wrap_plugin_error(error, fix)
            raise CheckFailedError(f"With {description}: {failure}", failure.fix) from None
    return summary
