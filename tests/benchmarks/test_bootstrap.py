"""The paired bootstrap, against a loop over scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tanbench.stats.bootstrap import DRAWS, compute_bootstrap


@pytest.mark.benchmark(group="paired bootstrap of ROC-AUC, 100,000 rows, 1,000 draws")
@pytest.mark.parametrize("tool", ["tanbench", "scikit-learn"])
def test_bootstrap(benchmark, tool):
    rng = np.random.default_rng(0)
    y = (rng.random(100_000) < 0.3).astype(np.int8)
    scores = rng.normal(size=(2, len(y))) + y

    def run_sklearn():
        draws = (rng.integers(len(y), size=len(y)) for _ in range(DRAWS))
        return [[roc_auc_score(y[rows], method_scores[rows]) for method_scores in scores] for rows in draws]

    def run_tanbench():
        return compute_bootstrap(y, [(method_scores, 0.0) for method_scores in scores], "roc_auc", 0)

    metric_values = benchmark.pedantic(run_tanbench if tool == "tanbench" else run_sklearn)
    assert np.mean(metric_values) == pytest.approx(
        np.mean([roc_auc_score(y, method_scores) for method_scores in scores]), abs=1e-3
    )
