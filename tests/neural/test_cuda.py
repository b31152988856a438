"""Every neural built-in on a GPU against the CPU. A simulated GPU tests the same code on any machine."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tanbench.api import Adaptation, Labelled, Learner, Streams, Training
from tanbench.neural import cuda_graphs, torch_classifier
from tanbench.neural.classifier import get_batch_fit
from tanbench.protocol.adaptation import run_batched_training_stages, run_refinement, run_training_stages
from tests.helpers.simulated_gpu import simulate_gpu
from tests.helpers.suites import REGISTRY

NETWORKS = {"mlp": {"hidden": [32, 32]}, "flow-transformer": {"width": 16}}
PENALTIES = ["deep-coral", "mmd", "dann", "no-grl"]
ADAPTERS = ["none", *PENALTIES, "mcd", "group-dro", "v-rex", "weight-averaging", "balanced", "fine-tune"]


@pytest.fixture(
    params=[
        "simulated",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ]
)
def select_gpu(request, monkeypatch):
    """Return a function that gives the device. CPU results must be computed before it is called."""
    return lambda: "cuda" if request.param == "cuda" else simulate_gpu(monkeypatch)


def generate_rows(seed, count, shift=0.0):
    rng = np.random.default_rng(seed)
    y = (rng.random(count) < 0.3).astype(np.int64)
    x = rng.normal(shift, size=(count, 6)) + y[:, None] * np.linspace(0, 2, 6)
    return Labelled(x.astype(np.float32), y, rng.integers(0, 3, count))


TEST_X = generate_rows(9, 300, 0.5).x


def create_view(network, device, dropout, seed=3, row_count=300):
    classifier = REGISTRY.get("classifier", network).spec
    params = classifier.params(**NETWORKS[network], epochs=5, batch_size=128, dropout=dropout)
    streams = Streams((seed,))
    return Adaptation(
        generate_rows(0, row_count),
        generate_rows(1, 100),
        generate_rows(2, 200, 0.5).x,
        generate_rows(3, 40, 0.5),
        Learner(params, streams, device, 1, classifier.fit, classifier.encoder),
        streams,
    )


def train(network, adapter, device, dropout=0.0):
    spec, view = REGISTRY.get("adapter", adapter).spec, create_view(network, device, dropout)
    history = run_training_stages(spec, spec.params(), view)
    return [run_refinement(spec, spec.params(), view, history[-1])] if spec.refine else history


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_gpu_equals_cpu(network, adapter, select_gpu):
    references = [(item, item.score(TEST_X, "target")) for item in train(network, adapter, "cpu")]
    device = select_gpu()
    for actual, (expected, scores) in zip(train(network, adapter, device), references, strict=True):
        assert (actual.model.device, actual.adapted) == (device, expected.adapted)
        assert actual.records == pytest.approx(expected.records, rel=0.01, abs=1e-5)
        np.testing.assert_allclose(actual.score(TEST_X, "target"), scores, atol=0.01 * np.abs(scores).max())


@pytest.mark.parametrize(
    ("network", "adapter"),
    [*(("mlp", name) for name in ("none", *PENALTIES, "mcd")), ("flow-transformer", "dann")],
)
def test_replayed_steps_equal_eager_steps_with_dropout(network, adapter, select_gpu, monkeypatch):
    capture_graph, graphs, device = cuda_graphs._capture_graph, [], select_gpu()

    def record_graph(*arguments):
        graphs.append(capture_graph(*arguments))
        return graphs[-1]

    monkeypatch.setattr(cuda_graphs, "_capture_graph", record_graph)
    replayed = train(network, adapter, device, dropout=0.2)
    graph_count = len(graphs)
    monkeypatch.setattr(cuda_graphs, "_STATIC_MODULES", ())
    for actual, expected in zip(replayed, train(network, adapter, device, dropout=0.2), strict=True):
        assert actual.records == expected.records
        np.testing.assert_array_equal(actual.score(TEST_X, "target"), expected.score(TEST_X, "target"))
    assert len(graphs) == graph_count >= 2


@pytest.mark.parametrize(
    ("network", "adapter"),
    [*(("mlp", name) for name in ("none", *PENALTIES, "v-rex", "balanced")), ("flow-transformer", "none")],
)
def test_batched_seeds_equal_single_fits_exactly(network, adapter, select_gpu):
    spec, device = REGISTRY.get("adapter", adapter).spec, select_gpu()
    views = [create_view(network, device, 0.2, seed, 200 + 50 * seed) for seed in range(3)]
    fit_batch = get_batch_fit(REGISTRY.get("classifier", network).spec)

    def describe(history):
        return [(item.records, item.adapted, item.score(TEST_X, "target").tolist()) for item in history]

    batched = list(map(describe, run_batched_training_stages(spec, spec.params(), views, fit_batch)))
    assert batched == [describe(run_training_stages(spec, spec.params(), view)) for view in views]
    assert batched[0] != batched[1] and torch.is_grad_enabled()


def test_batched_fits_alternate_by_epoch_on_separate_streams(monkeypatch):
    device, indices = simulate_gpu(monkeypatch), []
    monkeypatch.setattr(torch.cuda, "stream", lambda index: nullcontext(indices.append(index)))
    spec, views = (
        REGISTRY.get("adapter", "none").spec,
        [create_view("mlp", device, 0, seed) for seed in (0, 1)],
    )
    run_batched_training_stages(
        spec, spec.params(), views, get_batch_fit(REGISTRY.get("classifier", "mlp").spec)
    )
    assert indices == [0, 1] * 6


def test_classifier_with_custom_fit_is_not_batched():
    assert get_batch_fit(replace(REGISTRY.get("classifier", "mlp").spec, fit=lambda *_: None)) is None


def test_custom_encoder_runs_its_python_code_at_every_step(select_gpu):
    calls = []

    class Counter(nn.Linear):
        def forward(self, x):
            calls.append(self.training)
            return super().forward(x)

    spec, rows = torch_classifier("counter", lambda _, count: Counter(count, 4)), generate_rows(0, 100)
    spec.fit(
        spec.params(epochs=3, batch_size=10), Training(rows.x, rows.y, Streams((0,)), device=select_gpu())
    )
    assert sum(calls) == 30


def test_multiclass_gpu_equals_cpu(select_gpu):
    spec, rows = REGISTRY.get("classifier", "mlp").spec, generate_rows(0, 300)

    def score_classes(device):
        training = Training(rows.x, rows.y, Streams((0,)), device=device, classes=rows.y * (1 + rows.domain))
        return spec.fit(spec.params(epochs=4, batch_size=64), training)[-1].score_classes(TEST_X, "target")

    expected = score_classes("cpu")
    np.testing.assert_allclose(score_classes(select_gpu()), expected, atol=1e-3)
