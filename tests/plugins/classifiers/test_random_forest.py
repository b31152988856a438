import pickle
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from tanbench.api import Streams, Training, sigmoid
from tanbench_builtin.classifiers import _tree_ensemble
from tanbench_builtin.classifiers._tree_ensemble import EncodedRows
from tanbench_builtin.classifiers.random_forest import Forest, ForestParams, fit_random_forest

STREAMS = Streams((0,))
RNG = np.random.default_rng(0)
X = np.round(RNG.normal(size=(500, 4)), 1).astype(np.float32)
Y = (X[:, 0] + RNG.normal(size=500) > 0).astype(np.int64)
TRAINING = Training(X, Y, STREAMS)


def fit_forest(training=TRAINING, **params):
    return fit_random_forest(ForestParams(**params), training)


def encode_rows(x, labels):
    """Return the encoded rows, and the features and labels that they decode to."""
    rows = EncodedRows(Training(x, np.minimum(labels, 1), STREAMS, classes=labels))
    indices = rows.codes.T + rows.offsets[:-1]
    return rows, rows.values[indices], rows.labels[indices[:, 0]].astype(int)


def compute_impurity(labels, weights, is_left):
    sides = [np.bincount(labels[side], weights[side]).astype(int).tolist() for side in (is_left, ~is_left)]
    return sum(sum(side) - Fraction(sum(weight**2 for weight in side), sum(side)) for side in sides)


@pytest.mark.parametrize("seed", range(30))
def test_every_split_is_optimal_by_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    row_count, feature_count = rng.integers(1, 70), rng.integers(1, 4)
    x = rng.normal(size=(row_count, feature_count)) * 10.0 ** rng.integers(-1, 3, feature_count)
    x, labels = x.round().astype(np.float32), rng.integers(rng.integers(2, 6), size=row_count)
    rows, distinct_x, distinct_labels = encode_rows(x, labels)
    assert sorted(map(tuple, np.c_[distinct_x, distinct_labels])) == sorted(set(map(tuple, np.c_[x, labels])))
    x, labels, max_depth = distinct_x, distinct_labels, rng.choice([None, 2, 10**20])
    weights = rows.draw_bootstrap(rng)
    tree = rows.grow_tree(weights, seed, max_depth, feature_count)

    pending = [(0, 0, np.flatnonzero(weights))]
    for node, depth, indices in pending:
        feature, target = tree.nodes[node]
        impurities = {
            (index, (lower + upper) / 2): compute_impurity(labels[indices], weights[indices], column <= lower)
            for index, column in enumerate(x[indices].T)
            for lower, upper in pairwise(np.unique(column).tolist())
        }
        if not impurities or len(set(labels[indices])) == 1 or depth == max_depth:
            totals = np.bincount(labels[indices], weights[indices], rows.class_count)
            assert feature == -1
            assert (tree.average_votes(x[indices], slice(None)) == totals / totals.sum()).all()
        else:
            assert impurities[feature, float(tree.thresholds[node])] == min(impurities.values())
            is_left = x[indices, feature] <= tree.thresholds[node]
            pending += [(target, depth + 1, indices[is_left]), (target + 1, depth + 1, indices[~is_left])]
    assert len(pending) == len(tree.nodes)


@pytest.mark.parametrize(
    ("feature_count", "class_count", "max_depth"), [(1, 2, None), (1, 5, None), (6, 3, 3)]
)
def test_tree_equals_scikit_learn_without_ties(feature_count, class_count, max_depth):
    rng = np.random.default_rng(0)
    x = (rng.permutation(20_000 * feature_count).reshape(20_000, -1) / 7 - 999).astype(np.float32)
    labels = np.digitize(x.sum(axis=1) / x.std() + rng.normal(size=len(x)), np.arange(1, class_count))
    rows, train_x, train_labels = encode_rows(x[:10_000], labels[:10_000])
    weights = rng.integers(1000, size=10_000, dtype=np.uint32) * (rng.random(10_000) < 0.7)
    reference = DecisionTreeClassifier(max_depth=max_depth, random_state=0).fit(
        train_x, train_labels, weights
    )
    tree = rows.grow_tree(weights, 0, max_depth, feature_count)
    assert len(tree.nodes) == reference.tree_.node_count
    np.testing.assert_allclose(tree.average_votes(x, slice(None)), reference.predict_proba(x), atol=1e-12)


def test_adjacent_and_extreme_floats_are_separated():
    limits = np.finfo(np.float32)
    positive = [
        limits.smallest_subnormal,
        1,
        1 + limits.eps,
        1 + 2 * limits.eps,
        limits.max / 1.5,
        limits.max,
    ]
    x = np.sort(np.array([*positive, 0, *np.negative(positive)], np.float32))[:, None]
    labels = np.arange(len(x)) % 2
    tree = encode_rows(x, labels)[0].grow_tree(np.ones(len(x), np.uint32), 0, None)
    assert np.array_equal(tree.average_votes(x, 1), labels)


def test_constant_features_count_as_drawn_until_all_drawn_are_constant():
    # Of 9 features, 3 are drawn. Feature 1 is worse than feature 0, and the other 7 are constant.
    x = np.zeros((4, 9), np.float32)
    x[:, 0], x[:, 1] = [0, 0, 1, 1], [0, 1, 1, 1]
    rows = encode_rows(x, np.array([0, 0, 1, 1]))[0]
    weights = np.ones(rows.codes.shape[1], np.uint32)
    features = [rows.grow_tree(weights, seed, 1).nodes[0, 0] for seed in RNG.integers(2**63, size=3000)]
    assert set(features) == {0, 1}
    # Feature 0 wins if it is among the 3, or if neither is and it is drawn first.
    assert np.mean(np.equal(features, 0)) == pytest.approx(3 / 9 + 35 / 84 / 2, abs=0.025)


@pytest.mark.parametrize(
    ("copies", "weights"),
    [([1, 2, 1, 4], None), ([10, 20, 30, 40], None), ([1, 2, 1, 1], [0, 0.5, 1, 4, 0.5])],
)
def test_bootstrap_is_multinomial_in_row_weights(copies, weights):
    groups = np.repeat(np.arange(4), copies)
    weights = weights and np.array(weights)
    rows = EncodedRows(Training(groups[:, None].astype(np.float32), groups % 2, STREAMS, weights))
    rng = np.random.default_rng(0)
    counts = np.array([rows.draw_bootstrap(rng) for _ in range(3000)])
    expected = np.bincount(groups, weights) / np.bincount(groups, weights).sum()
    assert (counts.sum(axis=1) == len(groups)).all()
    np.testing.assert_allclose(counts.mean(axis=0), len(groups) * expected, rtol=0.07)
    np.testing.assert_allclose(counts.var(axis=0), len(groups) * expected * (1 - expected), rtol=0.12)


def test_model_does_not_depend_on_threads_or_row_order():
    expected = pickle.dumps(fit_forest(n_estimators=12))
    assert (
        pickle.dumps(fit_forest(Training(X[::-1], Y[::-1], STREAMS, threads=3), n_estimators=12)) == expected
    )


def test_scores_do_not_depend_on_other_rows(monkeypatch):
    model, x = fit_forest(n_estimators=12), X + np.float32(0.05)
    x.flags.writeable = False
    expected = model.score(x)
    assert model.score(x[:0]).shape == (0,)
    monkeypatch.setattr(_tree_ensemble, "_SCORING_CHUNK_SIZE", 1)
    assert np.array_equal(model.score(x), expected)


def test_continued_forest_averages_both_fits_despite_missing_class():
    first = replace(TRAINING, classes=Y * np.where(X[:, 1] > 0, 2, 1))
    second = Training(X[:90], 1 - Y[:90], STREAMS, classes=1 - Y[:90])
    parent = fit_forest(first, n_estimators=6, max_depth=3)
    added = np.c_[fit_forest(second, n_estimators=2, max_depth=3).score_classes(X), np.zeros(len(X))]
    child = fit_forest(replace(second, start=parent), n_estimators=2, max_depth=3)
    np.testing.assert_allclose(child.score_classes(X), (6 * parent.score_classes(X) + 2 * added) / 8)


def test_wrong_feature_count_is_rejected():
    with pytest.raises(ValueError, match=r"shape \(500, 3\); expected \(rows, 4\)"):
        fit_forest(n_estimators=1).score(X[:, :3])


def test_forest_of_scikit_learn_trees_still_scores():
    reference = RandomForestClassifier(3, random_state=0).fit(X, Y)
    model = pickle.loads(pickle.dumps(Forest(tuple(estimator.tree_ for estimator in reference))))
    np.testing.assert_allclose(sigmoid(model.score(X)), reference.predict_proba(X)[:, 1], atol=1e-12)


def test_kernels_compile_without_writable_cache(monkeypatch):
    from numba.core.caching import CacheImpl

    from tanbench.api.compilation import compile_function

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert compile_function("i8(i8)")(lambda value: value + 1)(1) == 2


@pytest.mark.parametrize("name", ["nf-unsw-nb15", "nf-cse-cic-ids2018"])
def test_forest_matches_scikit_learn_on_real_flows(shared, name):
    import pandas as pd

    flows = pd.read_parquet(next((shared / "data" / name).glob("*.parquet"))).sample(14_000, random_state=0)
    x = flows[["L4_SRC_PORT", "L4_DST_PORT", "PROTOCOL", "IN_BYTES", "OUT_BYTES", "IN_PKTS", "TCP_FLAGS"]]
    x, y = x.to_numpy(np.float32), flows["Label"].to_numpy(np.int64)
    reference = RandomForestClassifier(random_state=0).fit(x[:4000], y[:4000])
    trees = fit_forest(Training(x[:4000], y[:4000], STREAMS)).trees
    actual, expected = trees.average_votes(x[4000:], 1), reference.predict_proba(x[4000:])[:, 1]
    other_seed = RandomForestClassifier(random_state=1).fit(x[:4000], y[:4000]).predict_proba(x[4000:])[:, 1]
    assert np.abs(actual - expected).mean() < 1.25 * np.abs(other_seed - expected).mean()
    assert np.mean((actual >= 0.5) == y[4000:]) == pytest.approx(
        reference.score(x[4000:], y[4000:]), abs=0.002
    )
    assert len(trees.nodes) == pytest.approx(sum(tree.tree_.node_count for tree in reference), rel=0.06)
