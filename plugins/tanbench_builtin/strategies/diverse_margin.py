"""Greedy weighted k-medoids over the pool, with the labelled rows as fixed medoids.

Each selected row gives the largest decrease of sum_i weight_i * distance(row i, its nearest medoid). A row's
weight is the square of the model's uncertainty, divided by a power of the local density. Without a source,
the model is a teacher that also sees how often each value occurs in the pool.
"""

import numpy as np
from pydantic import Field

from tanbench.api import Floats, Integers, Labelled, Params, Streams, sigmoid
from tanbench.api.strategies import QueryContext, StrategySpec
from tanbench_builtin.strategies._pool import (
    compute_nearest_distances,
    estimate_densities,
    fill_batch,
    find_distinct_rows,
    standardize_features,
)
from tanbench_builtin.strategies._teacher import create_teacher_context, predict_teacher_labels

#: The width of a grid cell of the density estimate, in standard deviations.
_CELL_WIDTH = 0.5
#: Added to the squared uncertainty, so that rows with a certain prediction are still ranked by distance.
_MIN_UNCERTAINTY_WEIGHT = 1e-9
#: Candidates are sampled again after this many selections.
_SELECTIONS_PER_SAMPLE = 20
#: The pool is subsampled if it has more (distinct row, queried row) pairs than this.
_MAX_PAIR_COUNT = 2_000_000


class DiverseMarginParams(Params):
    """Parameters of `diverse-margin`."""

    candidates: int = Field(500, ge=_SELECTIONS_PER_SAMPLE, le=5000)
    density_exponent: float = Field(0.75, ge=0, le=1)
    #: If False, the classifier's margins guide the queries, and it trains on the labelled rows alone.
    teacher: bool = True


def _compute_distances(columns: Floats, vector: Floats) -> Floats:
    """Return (sum_j |difference_j| ** 0.25) ** 2 for each row in `columns`.

    The root makes the number of differing features count more than the size of one difference: flows that
    differ only in an ephemeral port are close.
    """
    terms = columns - vector[:, None]
    for operation in (np.abs, np.sqrt, np.sqrt):
        operation(terms, out=terms)
    return np.square(terms.sum(axis=0))


def _compute_uncertainty_weights(context: QueryContext) -> Floats:
    if (margins := context.score_pool()) is None:
        return np.ones(len(context.x))
    weights = np.square(2 * sigmoid(-np.abs(margins))) + _MIN_UNCERTAINTY_WEIGHT
    if np.isin([0, 1], context.labels).all():
        return weights
    # A source model may be confidently wrong: until both classes are labelled, half the weight is uniform.
    return weights + weights.mean()


def _sample_by_priority(
    weights: Floats, priorities: Floats, draw_count: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Draw a systematic sample in proportion to `priorities`.

    Return the distinct indices drawn, and their `weights` corrected for the sampling probability.
    """
    cumulative = np.cumsum(priorities)
    step = cumulative[-1] / draw_count
    positions = np.minimum((np.arange(1, draw_count + 1) - rng.random()) * step, cumulative[-1])
    indices, multiplicities = np.unique(np.searchsorted(cumulative, positions), return_counts=True)
    return indices, weights[indices] * multiplicities * step / priorities[indices]


def _compute_initial_distances(context: QueryContext, x: Floats, columns: Floats) -> Floats:
    """Return the distance from each row in `columns` to the labelled rows of `x`.

    A skipped row gives no label, so it only halves the distance that a label would remove.
    """
    is_skipped = context.labels < 0
    distances = compute_nearest_distances(columns, x[context.queried[~is_skipped]], _compute_distances)
    if is_skipped.all():
        # No label yet. This bound is finite, and at least the distance between any two rows.
        distances[:] = 1 + 4 * _compute_distances(columns, np.zeros_like(x[0])).max()
    for vector in x[context.queried[is_skipped]]:
        np.minimum(distances, (distances + _compute_distances(columns, vector)) / 2, out=distances)
    return distances


def _select_medoids(columns: Floats, weights: Floats, distances: Floats, max_count: int) -> list[int]:
    """Greedily select up to `max_count` indices that minimize the weighted sum of `distances`."""
    pairwise = np.stack([_compute_distances(columns, vector) for vector in columns.T])
    medoids: list[int] = []
    while len(medoids) < max_count and distances.any():
        gains = np.einsum("ij,j->i", np.maximum(distances - pairwise, 0), weights)
        medoids.append(medoid := int(gains.argmax()))
        distances = np.minimum(distances, pairwise[medoid])
    return medoids


def select_diverse_rows(params: DiverseMarginParams, context: QueryContext) -> Integers:
    """Return the rows of `context` that best represent its uncertain rows, in order of selection.

    Each step compares a sample of `params.candidates` rows.
    """
    if params.teacher and not context.has_source and np.isin([0, 1], context.labels).all():
        context = create_teacher_context(context)
    rng = context.streams.generator("diverse-margin")
    x = standardize_features(context.x)
    rows, row_counts = find_distinct_rows(context)
    density_weights = estimate_densities(x, _CELL_WIDTH, rng) ** (params.density_exponent - 1)
    weights: Floats = (density_weights * _compute_uncertainty_weights(context))[rows] * row_counts
    if len(rows) * len(context.queried) > _MAX_PAIR_COUNT:
        draw_count = max(_MAX_PAIR_COUNT // len(context.queried), params.candidates + context.count)
        # The square root flattens the distribution, which keeps more distinct rows.
        indices, weights = _sample_by_priority(weights, np.sqrt(weights), draw_count, rng)
        rows = rows[indices]

    columns = np.ascontiguousarray(x[rows].T)
    distances = _compute_initial_distances(context, x, columns)
    selected_rows: list[int] = []
    while (remaining_count := context.count - len(selected_rows)) and distances.any():
        candidates, candidate_weights = _sample_by_priority(
            weights, weights * distances, params.candidates, rng
        )
        max_count = min(remaining_count, _SELECTIONS_PER_SAMPLE)
        medoids = _select_medoids(
            columns.take(candidates, axis=1), candidate_weights, distances[candidates], max_count
        )
        medoid_rows = rows[candidates[medoids]]
        selected_rows += medoid_rows.tolist()
        np.minimum(
            distances, compute_nearest_distances(columns, x[medoid_rows], _compute_distances), out=distances
        )
    return fill_batch(context, selected_rows)


def _predict_labels(
    params: DiverseMarginParams, labelled: Labelled, unlabelled: Floats, streams: Streams
) -> Integers | None:
    return predict_teacher_labels(labelled, unlabelled, streams) if params.teacher else None


SPECS = [
    StrategySpec(
        name="diverse-margin",
        summary="Representatives of the uncertain rows, by a teacher that also pseudo-labels the pool",
        version="3",
        params=DiverseMarginParams,
        select_rows=select_diverse_rows,
        predict_labels=_predict_labels,
    )
]
