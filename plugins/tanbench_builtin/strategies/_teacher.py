"""The teacher of `diverse-margin`, which guides the queries and pseudo-labels the pool for the classifier.

The teacher sees each row's features, and how often their values occur in the pool. A few labels then suffice
to separate repetitive traffic from irregular traffic on the same port, whichever of them is the attack.
"""

from dataclasses import replace

import numpy as np

from tanbench.api import Floats, Integers, Labelled, Streams, Training, log_odds
from tanbench.api.strategies import QueryContext
from tanbench_builtin.classifiers.random_forest import ForestParams, fit_extra_trees
from tanbench_builtin.strategies._extra_trees import MAX_TRAINING_ROWS, predict_attack_probabilities
from tanbench_builtin.strategies._pool import estimate_densities, standardize_features

#: The widths of the grid cells of the joint densities, in standard deviations.
_CELL_WIDTHS = (0.03, 0.3)
#: The pool's rarer class needs this share of the votes. The best threshold for a class's F1 is below a half.
_RARE_CLASS_THRESHOLD = 0.4


def _count_equal_values(values: Floats) -> Integers:
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[indices]


def _add_frequency_features(x: Floats, streams: Streams) -> Floats:
    """Return `x`, standardized, with the log count of each value and the log joint densities of each row."""
    rng, standardized = streams.generator("frequency grids"), standardize_features(x)
    log_counts = np.log(np.column_stack([_count_equal_values(values) for values in x.T]))
    # A column's entropy is log(len(x)) minus its mean log count.
    # The highest-entropy column, such as an ephemeral port, would put each row in a cell of its own.
    reduced = np.delete(standardized, log_counts.mean(axis=0).argmin(), axis=1)
    densities = [estimate_densities(reduced, cell_width, rng) for cell_width in _CELL_WIDTHS]
    # Two copies of the original features double their weight in splits and distances.
    return np.column_stack([standardized, standardized, log_counts, *np.log(densities)]).astype(np.float32)


def _compute_teacher_margins(training: Labelled, x: Floats, streams: Streams) -> Floats:
    """Return the margins on `x` of extremely randomised trees fitted to `training`."""
    params, streams = ForestParams(), Streams((*streams.names, "teacher"))
    if len(training) > MAX_TRAINING_ROWS:
        return fit_extra_trees(params, Training(training.x, training.y, streams)).score(x)
    rng = streams.generator("splits")
    return log_odds(predict_attack_probabilities(training, x, params.n_estimators, rng))


def create_teacher_context(context: QueryContext) -> QueryContext:
    """Return `context`, whose labels have both classes, with the teacher's features and margins."""
    x, is_labelled = _add_frequency_features(context.x, context.streams), context.labels >= 0
    training = Labelled(x[context.queried[is_labelled]], context.labels[is_labelled])
    margins = _compute_teacher_margins(training, x, context.streams)
    return replace(context, x=x, score_pool=lambda: margins)


def predict_teacher_labels(labelled: Labelled, unlabelled: Floats, streams: Streams) -> Integers:
    """Return the classes of the rows `unlabelled`, by a teacher fitted to `labelled` with `streams`."""
    x = _add_frequency_features(np.concatenate([labelled.x, unlabelled]), streams)
    margins = _compute_teacher_margins(Labelled(x[: len(labelled)], labelled.y), x[len(labelled) :], streams)
    threshold = _RARE_CLASS_THRESHOLD if np.mean(margins >= 0) < 0.5 else 1 - _RARE_CLASS_THRESHOLD
    return (margins >= log_odds(np.array(threshold))).astype(np.int64)
