"""Random forests and extremely randomised trees. Continued training adds `n_estimators` more trees."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from tanbench.api import ClassifierSpec, Floats, Integers, OnnxGraph, OnnxTree, Params, Training, log_odds
from tanbench_builtin.classifiers._tree_ensemble import EncodedRows, TreeEnsemble

#: A `TreeEnsemble`, or a tuple of scikit-learn's `Tree` objects: those of `extra-trees`, and of stored models
#: of `random-forest` version 1.
type Trees = Any

#: The bound at which `log_odds` clips.
_MIN_PROBABILITY = 1e-15


class ForestParams(Params):
    """Parameters of `random-forest` and `extra-trees`."""

    n_estimators: int = Field(100, ge=1, le=100_000)
    max_depth: int | None = Field(None, ge=1)


def _argsort_rows(x: Floats, *tie_breakers: Integers) -> Integers:
    """Return the indices that sort the rows of `x`, by its lowest-cardinality column first.

    Rows with the same decision path become adjacent, which improves branch prediction.
    """
    cardinalities = [len(np.unique(values)) for values in x[:2048].T]
    columns = np.argsort(cardinalities, kind="stable")[::-1]
    return np.lexsort([*tie_breakers, *(x[:, column] for column in columns)])


def _average_votes(trees: Trees, x: Floats, classes: int | slice) -> Floats:
    """Return the mean over `trees` of the probability of `classes`, for each row of `x`."""
    if isinstance(trees, TreeEnsemble):
        return trees.average_votes(x, classes)
    order = _argsort_rows(x)
    sorted_x = np.ascontiguousarray(x[order], np.float32)
    votes = np.zeros((len(x), *trees[0].value[0, 0, classes].shape))
    for tree in trees:
        votes += tree.value[:, 0, classes].take(tree.apply(sorted_x), axis=0)
    votes[order] = votes / len(trees)
    return votes


@dataclass(frozen=True)
class Forest:
    """A fitted ensemble of decision trees."""

    trees: Trees

    def score(self, x: Floats) -> Floats:
        """Return the log-odds of the trees' mean attack probability for each row of `x`."""
        return log_odds(_average_votes(self.trees, x, 1))

    def add_to_onnx(self, graph: OnnxGraph, input_name: str) -> str:
        """Add the computation of `score` on the tensor `input_name` to `graph`."""
        trees = (
            self.trees.convert_to_onnx(1)
            if isinstance(self.trees, TreeEnsemble)
            else (OnnxTree.from_sklearn(tree, tree.value[:, 0, 1]) for tree in self.trees)
        )
        probability = graph.add_node("Div", graph.add_trees(input_name, trees), float(len(self.trees)))
        clipped = graph.add_node("Clip", probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        odds = graph.add_node("Div", clipped, graph.add_node("Sub", 1.0, clipped))
        # In onnxruntime, ReduceLogSum calls the C library's logarithm, whereas Log is an approximation.
        margin = graph.add_node("ReduceLogSum", graph.add_node("Unsqueeze", odds, [1]), [1], keepdims=0)
        return graph.add_threshold_correction(probability, margin, log_odds)


@dataclass(frozen=True)
class MulticlassForest:
    """A fitted ensemble of decision trees whose leaves have a probability per class."""

    trees: Trees

    def score_classes(self, x: Floats) -> Floats:
        """Return the trees' mean probability of each class, for each row of `x`."""
        return _average_votes(self.trees, x, slice(None))

    def score(self, x: Floats) -> Floats:
        """Return the log-odds that each row of `x` is not benign."""
        return log_odds(1 - _average_votes(self.trees, x, 0))


def deduplicate_rows(training: Training) -> tuple[Floats, Integers, Floats]:
    """Return the distinct (features, label) rows of `training`, and the total weight of each."""
    order = _argsort_rows(training.x, training.labels)
    x, y = training.x.take(order, axis=0), training.labels[order]
    starts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]).any(axis=1) | (y[1:] != y[:-1])))
    weights = np.ones(len(y)) if training.weights is None else training.weights[order]
    return x[starts], y[starts], np.add.reduceat(weights, starts)


def _map_trees[T](fit_tree: Callable[[int], T], tree_count: int, thread_count: int) -> list[T]:
    """Return `fit_tree(index)` for each index below `tree_count`, computed in `thread_count` threads."""
    with ThreadPoolExecutor(thread_count) as executor:
        return list((executor.map if thread_count > 1 else map)(fit_tree, range(tree_count)))


def fit_random_forest(params: ForestParams, training: Training) -> Forest | MulticlassForest:
    """Fit `params.n_estimators` trees with the best thresholds, each on a bootstrap sample of `training`."""
    rows = EncodedRows(training)

    def fit_tree(index: int) -> TreeEnsemble:
        rng = training.streams.generator(f"bootstrap {index}")
        return rows.grow_tree(rows.draw_bootstrap(rng), int(rng.integers(2**63)), params.max_depth)

    parents = [training.start.trees] if isinstance(training.start, Forest | MulticlassForest) else []
    trees = TreeEnsemble.concatenate([*parents, *_map_trees(fit_tree, params.n_estimators, training.threads)])
    return Forest(trees) if training.classes is None else MulticlassForest(trees)


def fit_extra_trees(params: ForestParams, training: Training) -> Forest | MulticlassForest:
    """Fit `params.n_estimators` trees with random thresholds, each on every row of `training`.

    Duplicate rows are fitted as one weighted row, which gives the same tree.
    """
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    x, y, weights = deduplicate_rows(training)
    # A zero-weight row of each missing class gives every leaf a probability for all classes.
    missing_classes = np.setdiff1d(np.arange(training.class_count), y)
    if padding := len(missing_classes):
        x, y = np.concatenate([x, x[[0] * padding]]), np.append(y, missing_classes)

    def fit_tree(index: int) -> Any:
        tree = DecisionTreeClassifier(
            splitter="random",
            max_features="sqrt",
            max_depth=params.max_depth,
            random_state=training.streams.seed(f"weights {index}"),
        )
        with config_context(skip_parameter_validation=True):
            return tree.fit(x, y, np.append(weights, [0] * padding), check_input=False).tree_

    parent_trees = training.start.trees if isinstance(training.start, Forest | MulticlassForest) else ()
    trees = (*parent_trees, *_map_trees(fit_tree, params.n_estimators, training.threads))
    return Forest(trees) if training.classes is None else MulticlassForest(trees)


SPECS = [
    ClassifierSpec(
        name="random-forest",
        summary="A random forest of CART trees",
        version="2",
        citation="Breiman, Machine Learning 45, 2001",
        params=ForestParams,
        fit=fit_random_forest,
        abilities=("probabilities", "weights", "continue", "threads", "multiclass"),
        one_checkpoint=True,
        cost=lambda params: 0.08 * params.n_estimators,
        memory=200,
    ),
    ClassifierSpec(
        name="extra-trees",
        summary="Extremely randomised trees: random thresholds, and no bootstrap",
        citation="Geurts, Ernst and Wehenkel, Machine Learning 63, 2006",
        params=ForestParams,
        fit=fit_extra_trees,
        abilities=("probabilities", "weights", "continue", "threads", "multiclass"),
        one_checkpoint=True,
        cost=lambda params: 0.4 * params.n_estimators,
        memory=600,
    ),
]
