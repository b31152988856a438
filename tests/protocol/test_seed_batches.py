"""A run on a simulated GPU trains seeds in batches, which change no result."""

import pandas as pd
import pytest

from tanbench.api import AdapterSpec, Transform
from tanbench.planning import plan
from tanbench.runner import run, scheduler, worker
from tanbench.utils.hardware import Gpu
from tests.helpers.simulated_gpu import simulate_gpu
from tests.helpers.suites import NUMBERS, run_suite, write_suite

CLASSIFIERS = '[{ name = "mlp", hidden = [8], dropout = 0.2, epochs = 2 }]'


@pytest.fixture
def batch_sizes(monkeypatch):
    """Make every run use a simulated GPU. Return the list of the sizes of the batches that succeed."""
    sizes, train_models, device = [], worker.train_models, simulate_gpu(monkeypatch)

    def record_size(fits, registry):
        models = train_models(fits, registry)
        sizes.append(len(fits))
        return models

    monkeypatch.setattr(plan, "resolve_device", lambda *_, **__: device)
    monkeypatch.setattr(run, "get_gpu", lambda: Gpu("simulated", 10**10))
    monkeypatch.setattr(worker, "train_models", record_size)
    return sizes


def test_batches_give_results_of_single_fits(tmp_path, batch_sizes, monkeypatch):
    scenario = 'cross\npairs = [["a", "b"]]\nadapters = ["none", "deep-coral", "coral", "mcd"]'
    suite = write_suite(tmp_path, scenario, classifiers=CLASSIFIERS, seeds=[1, 2, 3])
    batched = run_suite(suite, "batched")
    monkeypatch.setattr(scheduler, "_MAX_BATCH_SIZE", 1)
    single = run_suite(suite, "single")
    assert batch_sizes == [3, 3, 3]
    assert batched.sql("SELECT status FROM results")["status"].tolist() == ["ok"] * 12
    for query in (NUMBERS, "SELECT method, seed, row, score FROM scores ORDER BY ALL"):
        pd.testing.assert_frame_equal(batched.sql(query), single.sql(query), check_exact=True)


def transform_unless_seed_is_2(params, view):
    if view.streams.names[0] == 2:
        raise ValueError("seed 2")
    return Transform()


def test_error_in_batch_fails_one_seed_only(tmp_path, batch_sizes):
    scenario = 'cross\npairs = [["a", "b"]]\nadapters = ["failing"]'
    suite = write_suite(tmp_path, scenario, classifiers=CLASSIFIERS, seeds=[1, 2, 3])
    with pytest.warns(UserWarning, match="seed 2"):
        results = run_suite(
            suite, plugins=[AdapterSpec(name="failing", transform=transform_unless_seed_is_2)]
        )
    assert results.sql("SELECT status FROM results ORDER BY seed")["status"].tolist() == [
        "ok",
        "failed",
        "ok",
    ]
    assert not batch_sizes
