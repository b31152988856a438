"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), for few labelled rows and a large pool.

Importing scikit-learn or numba takes longer than this fit, and would dominate the time of `label next`.
"""

import math
from typing import NamedTuple

import numpy as np

from tanbench.api import Floats, Integers, Labelled

#: Above this many labelled rows, scikit-learn's trees are faster.
MAX_TRAINING_ROWS = 1000


class _Nodes(NamedTuple):
    """Trees in breadth-first order, with the roots first."""

    attack_fractions: Floats
    #: -1 for a leaf. The k-th other node has the k-th pair of nodes after the roots as its children.
    features: Integers
    thresholds: Floats


def _select_splits(x: Floats, y: Integers, sizes: Integers, rng: np.random.Generator) -> _Nodes:
    """Return one node for each run of `sizes` consecutive rows of `x` and `y`.

    Of sqrt(features) random splits on non-constant features, it takes the one of least Gini impurity.
    """
    starts, node_indices = np.cumsum(sizes) - sizes, np.arange(len(sizes))
    minima, maxima = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    # Constant features sort last.
    features = (rng.random(minima.shape) + (minima == maxima)).argsort()[:, : math.isqrt(x.shape[1])]
    low, high = np.take_along_axis(minima, features, 1), np.take_along_axis(maxima, features, 1)
    # Rounding must not raise a threshold to the maximum, which would leave one side empty.
    thresholds = np.minimum(rng.uniform(low, high).astype(x.dtype), np.nextafter(high, low))
    is_right = np.take_along_axis(x, features.repeat(sizes, 0), 1) > thresholds.repeat(sizes, 0)
    attack_counts = np.add.reduceat(y, starts)
    right_sizes, right_attacks = (np.add.reduceat(is_right * factor, starts) for factor in (1, y[:, None]))
    # The Gini impurity is a constant minus this sum.
    purities = right_attacks**2 / np.maximum(right_sizes, 1)
    purities += (attack_counts[:, None] - right_attacks) ** 2 / (sizes[:, None] - right_sizes)
    best = node_indices, np.where(low < high, purities, -1).argmax(1)
    is_split = (low < high)[best] & (attack_counts > 0) & (attack_counts < sizes)
    return _Nodes(attack_counts / sizes, np.where(is_split, features[best], -1), thresholds[best])


def _grow_trees(training: Labelled, tree_count: int, rng: np.random.Generator) -> _Nodes:
    """Grow `tree_count` trees on `training`, one level of all of them at a time."""
    rows, sizes = np.tile(np.arange(len(training)), tree_count), np.full(tree_count, len(training))
    levels = []
    while len(rows):
        levels.append(nodes := _select_splits(training.x[rows], training.y[rows], sizes, rng))
        is_split = nodes.features >= 0
        rows, sizes = rows[is_split.repeat(sizes)], sizes[is_split]
        parents = np.arange(len(sizes)).repeat(sizes)
        is_right = training.x[rows, nodes.features[is_split][parents]] > nodes.thresholds[is_split][parents]
        children = 2 * parents + is_right
        rows, sizes = rows[children.argsort(kind="stable")], np.bincount(children)
    return _Nodes(*map(np.concatenate, zip(*levels, strict=True)))


def predict_attack_probabilities(
    training: Labelled, x: Floats, tree_count: int, rng: np.random.Generator
) -> Floats:
    """Return the mean vote on each row of `x`, of `tree_count` trees that `rng` fits to `training`."""
    nodes, columns = _grow_trees(training, tree_count, rng), np.ascontiguousarray(x.T)
    left_children = (tree_count + 2 * np.cumsum(nodes.features >= 0) - 2).tolist()
    # In shallow trees, a mask over all rows is faster than a list of a node's own rows.
    all_rows, votes = np.ones(len(x), bool), np.zeros(len(x), np.float32)
    stack = [(root, all_rows) for root in range(tree_count)]
    while stack:
        node, mask = stack.pop()
        if (feature := nodes.features[node]) >= 0:
            right_mask = mask & (columns[feature] > nodes.thresholds[node])
            stack += [(left_children[node], mask ^ right_mask), (left_children[node] + 1, right_mask)]
        elif fraction := nodes.attack_fractions[node]:
            votes += mask if fraction == 1 else mask * fraction
    return votes.astype(np.float64) / tree_count
