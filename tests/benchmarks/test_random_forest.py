"""`random-forest` on real flows with fresh ephemeral ports. TANBENCH_BENCH_FOREST_ROWS sets their number."""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from tanbench.api import Streams, Training
from tanbench_builtin.classifiers.random_forest import ForestParams, fit_random_forest

ROW_COUNT = int(os.environ.get("TANBENCH_BENCH_FOREST_ROWS", "105000"))
COLUMNS = ["L4_SRC_PORT", "L4_DST_PORT", "PROTOCOL", "FLOW_DURATION_MILLISECONDS"]
COLUMNS += ["IN_PKTS", "IN_BYTES", "OUT_BYTES", "TCP_FLAGS"]


@pytest.fixture
def training(shared):
    flows = pd.read_parquet(next((shared / "data" / "nf-cse-cic-ids2018").glob("*.parquet")))
    rng = np.random.default_rng(0)
    indices = rng.integers(len(flows), size=ROW_COUNT)
    x = flows[COLUMNS].to_numpy(np.float32)[indices]
    x[:, 0] = np.where(x[:, 0] < 1024, x[:, 0], rng.integers(1024, 2**16, ROW_COUNT))
    training = Training(x, flows["Label"].to_numpy(np.int64)[indices], Streams((0,)))
    # Compile outside the timed call.
    fit_random_forest(ForestParams(n_estimators=1), Training(x[:9], training.y[:9], training.streams))
    return training


def test_fit(benchmark, training):
    model = benchmark.pedantic(fit_random_forest, (ForestParams(), training))
    assert len(model.trees) == 100


def test_scikit_learn_fit(benchmark, training):
    model = benchmark.pedantic(RandomForestClassifier(random_state=0).fit, (training.x, training.y))
    assert len(model) == 100


def test_score(benchmark, training):
    scores = benchmark.pedantic(fit_random_forest(ForestParams(), training).score, (training.x,), rounds=3)
    assert np.mean((scores >= 0) == training.y) > 0.99
