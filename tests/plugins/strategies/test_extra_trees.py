"""The teacher's own trees against scikit-learn's."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from tanbench.api import Labelled
from tanbench_builtin.strategies._extra_trees import predict_attack_probabilities


def test_probabilities_converge_to_those_of_sklearn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 9)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] ** 2 > 1).astype(np.int64)
    expected = ExtraTreesClassifier(500, random_state=0).fit(x[:60], y[:60]).predict_proba(x)[:, 1]
    actual = predict_attack_probabilities(Labelled(x[:60], y[:60]), x, 2000, rng)
    # The sampling error alone has a mean of about 0.016.
    assert np.abs(actual - expected).mean() < 0.022


@pytest.mark.parametrize("seed", range(20))
def test_training_row_gets_attack_fraction_of_its_duplicates(seed):
    rng = np.random.default_rng(seed)
    # Adjacent floats, constant columns and conflicting duplicates.
    level_counts = rng.integers(1, 4, rng.integers(1, 6))
    levels, y = rng.integers(level_counts, size=(40, len(level_counts))), rng.integers(2, size=40)
    x = (1 + levels * np.finfo(np.float32).eps).astype(np.float32)
    expected = [y[(x == row).all(axis=1)].mean() for row in x]
    np.testing.assert_allclose(predict_attack_probabilities(Labelled(x, y), x, 5, rng), expected, atol=1e-6)


def test_teacher_imports_neither_sklearn_nor_numba():
    code = """
import sys, numpy as np
from tanbench.api import Labelled, Streams
from tanbench_builtin.strategies._teacher import predict_teacher_labels
predict_teacher_labels(Labelled(np.eye(2), np.arange(2)), np.eye(2), Streams((0,)))
print({"sklearn", "numba"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
