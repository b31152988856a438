from dataclasses import replace

import numpy as np
import pytest
import xgboost
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeClassifier

from tanbench.api import Streams, Training, sigmoid
from tests.helpers.suites import REGISTRY

RNG = np.random.default_rng(0)
X = np.round(RNG.normal(size=(500, 4)), 1).astype(np.float32)
Y = (X[:, 0] + RNG.normal(size=500) > 0).astype(np.int64)
TRAINING = Training(X, Y, Streams((0,)))


def fit_classifier(name, training=TRAINING, **params):
    spec = REGISTRY.get("classifier", name).spec
    return spec.fit(spec.params(**params), training)


def test_random_forest_approximates_scikit_learn_ensemble():
    coarse = replace(TRAINING, x=np.round(X))
    reference = RandomForestClassifier(400, random_state=0).fit(coarse.x, Y).predict_proba(X)[:, 1]
    assert (
        np.abs(sigmoid(fit_classifier("random-forest", coarse, n_estimators=400).score(X)) - reference).mean()
        < 0.025
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_each_extra_tree_equals_scikit_learn_on_all_rows(threads):
    training = replace(TRAINING, x=np.round(X), threads=threads)
    trees = [ExtraTreeClassifier(random_state=TRAINING.streams.seed(f"weights {i}")) for i in range(10)]
    expected = np.mean([tree.fit(training.x, Y).predict_proba(X)[:, 1] for tree in trees], axis=0)
    actual = sigmoid(fit_classifier("extra-trees", training, n_estimators=10).score(X))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_extra_trees_approximates_scikit_learn_ensemble():
    training = replace(TRAINING, x=np.round(X))
    expected = ExtraTreesClassifier(200, random_state=0).fit(training.x, Y).predict_proba(X)[:, 1]
    assert (
        np.abs(sigmoid(fit_classifier("extra-trees", training, n_estimators=200).score(X)) - expected).mean()
        < 0.025
    )


@pytest.mark.parametrize("name", ["random-forest", "extra-trees"])
@pytest.mark.parametrize("label", [0, 1])
def test_forest_fitted_on_one_class_predicts_that_class(name, label):
    model = fit_classifier(name, replace(TRAINING, x=X[:5], y=np.full(5, label)), n_estimators=3)
    np.testing.assert_allclose(sigmoid(model.score(X)), label, atol=1e-12)


@pytest.mark.parametrize(
    ("row_count", "params", "min_child_weight"),
    [(1000, {}, 1), (999, {}, 0), (100, {"min_child_weight": 1.0}, 1), (1000, {"min_child_weight": 0.0}, 0)],
)
def test_xgboost_equals_its_scikit_learn_interface(row_count, params, min_child_weight):
    x, y = np.concatenate([X, X + 0.05])[:row_count], np.tile(Y, 2)[:row_count]
    reference = xgboost.XGBClassifier(
        n_estimators=20, max_depth=6, learning_rate=0.1, min_child_weight=min_child_weight, n_jobs=1
    ).fit(x, y)
    model = fit_classifier("xgboost", replace(TRAINING, x=x, y=y), n_estimators=20, **params)
    np.testing.assert_allclose(model.score(X), reference.predict(X, output_margin=True), atol=1e-5)


def test_logistic_regression_converges():
    reference = LogisticRegression(tol=1e-12, max_iter=10_000).fit(X.astype(float), Y)
    np.testing.assert_allclose(fit_classifier("logistic").score(X), reference.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("name", ["random-forest", "xgboost", "mlp"])
def test_continued_training_does_not_modify_parent(name):
    def get_last_model(trained):
        return trained[-1].model if isinstance(trained, list) else trained

    parent = get_last_model(fit_classifier(name))
    parent_scores = parent.score(X)
    child = get_last_model(
        fit_classifier(name, replace(TRAINING, x=X[:60], y=1 - Y[:60], start=parent, min_steps=200))
    )
    assert np.array_equal(parent.score(X), parent_scores)
    assert np.mean((child.score(X) > 0) == Y) < np.mean((parent_scores > 0) == Y) - 0.1
