from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression

from tanbench.diagnostics.panels import feature_importance

WEIGHTS = np.array([2.0, -1.0, 0.0])
X = np.random.default_rng(0).normal(size=(3000, 3))


def require_module(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"{module} is not installed")


def score_linear(x):
    return x @ WEIGHTS


def test_permutation_importance_matches_scikit_learn():
    y = (score_linear(X) + np.random.default_rng(1).logistic(size=len(X)) > 0).astype(int)
    model = LogisticRegression().fit(X, y)
    expected = permutation_importance(model, X, y, scoring="roc_auc", n_repeats=10, random_state=0)
    actual = feature_importance.compute_permutation_importance(model.decision_function, X, y, 0)
    assert actual == pytest.approx(expected.importances_mean, abs=0.015)


def test_unlabelled_permutation_importance_is_mean_score_change():
    # Two standard normal values are 2 / sqrt(pi) apart on average.
    expected = np.abs(WEIGHTS) * 2 / np.sqrt(np.pi)
    assert feature_importance.compute_permutation_importance(score_linear, X, None, 0) == pytest.approx(
        expected, rel=0.05
    )


@require_module("shap")
def test_shap_has_the_closed_form_for_a_linear_model():
    rows, background = X[:10], X[10:26]
    expected = WEIGHTS * (rows - background.mean(axis=0))
    assert feature_importance.compute_shap_values(score_linear, rows, background, 0) == pytest.approx(
        expected, abs=1e-9
    )


@require_module("lime")
def test_lime_has_the_right_signs_despite_an_outlier():
    background = np.concatenate([X, [[1e6, 1e6, 1e6]]])
    ((weights, local_r2),) = feature_importance.compute_lime_weights(
        score_linear, np.array([[-1.5, -1.5, -1.5]]), background, 0
    )
    assert weights[0] < -2 and weights[1] > 1 and abs(weights[2]) < 0.4 and local_r2 > 0.4


@require_module("shap")
def test_first_score_call_has_numba_enabled():
    from numba import config

    is_disabled = []

    def score(x):
        is_disabled.append(bool(config.DISABLE_JIT))
        return x[:, 0]

    feature_importance.compute_shap_values(score, np.eye(2), np.zeros((2, 2)), 0)
    assert not is_disabled[0]
