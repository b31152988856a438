"""Jin's adapters and R3, through the stages that the core runs."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tanbench.api import (
    Adaptation,
    Alignment,
    Checkpoint,
    Evidence,
    InputError,
    Labelled,
    Learner,
    Streams,
    Training,
)
from tanbench.neural import Penalty
from tanbench.protocol.adaptation import run_refinement, run_training_stages
from tests.helpers.suites import REGISTRY

NETWORKS = {
    "mlp": {"hidden": [16, 16], "dropout": 0.2, "epochs": 5, "batch_size": 64},
    "flow-transformer": {"width": 8, "layers": 1, "epochs": 5, "batch_size": 64},
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def generate_domain(seed, shift, rows=256):
    """Both features predict the label. With `shift`, the second is noise, which an aligned model ignores."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, rows)
    x = rng.normal(size=(rows, 2)) * [0.6, 0.3] + (2 * y[:, None] - 1)
    if shift:
        x[:, 1] = rng.normal(shift, shift, rows)
    return Labelled(x.astype(np.float32), y)


def train_method(classifier, classifier_params, adapter, unlabelled, seed=0, device="cpu", **options):
    learner, spec = REGISTRY.get("classifier", classifier).spec, REGISTRY.get("adapter", adapter).spec
    streams, empty_budget = Streams((seed,)), generate_domain(0, 0, 0)
    classifier = Learner(
        learner.params(**classifier_params), streams, device, 1, learner.fit, learner.encoder
    )
    adaptation, params = (
        Adaptation(
            generate_domain(1, 0), generate_domain(2, 0), unlabelled, empty_budget, classifier, streams
        ),
        spec.params(**options),
    )
    history = run_training_stages(spec, params, adaptation)
    return [run_refinement(spec, params, adaptation, history[-1])] if spec.refine else history


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network", NETWORKS)
def test_no_grl_equals_control_at_every_epoch(network, device):
    target = generate_domain(3, 3).x
    controls, no_grl_history = (
        train_method(network, NETWORKS[network], name, target, device=device) for name in ("none", "no-grl")
    )
    for checkpoint, other in zip(controls, no_grl_history, strict=True):
        assert np.array_equal(checkpoint.score(target, "target"), other.score(target, "target"))
    assert no_grl_history[-1].records["penalty"] < no_grl_history[0].records["penalty"]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("adapter", ["deep-coral", "mmd", "dann", "self-training"])
def test_model_depends_on_unlabelled_rows(network, adapter):
    options, test_x = {"confidence": 0.51} if adapter == "self-training" else {}, generate_domain(9, 0).x
    first, repeated, other = (
        train_method(network, NETWORKS[network], adapter, generate_domain(3, shift).x, **options)[-1].score(
            test_x, "target"
        )
        for shift in (3, 3, 1)
    )
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


@pytest.mark.parametrize("adapter", ["deep-coral", "mmd", "dann"])
def test_alignment_improves_target_auc_under_shift(adapter):
    classifier_params, test = (
        {"hidden": [16, 16], "epochs": 40, "batch_size": 64, "learning_rate": 0.003},
        generate_domain(4, 4, 2000),
    )

    def compute_mean_auc(name):
        models = (
            train_method("mlp", classifier_params, name, generate_domain(3, 4).x, seed)[-1]
            for seed in range(3)
        )
        return np.mean([roc_auc_score(test.y, model.score(test.x, "target")) for model in models])

    assert compute_mean_auc(adapter) > compute_mean_auc("none") + 0.1


@pytest.mark.parametrize(
    ("adapter", "params", "unadapted_count"),
    [
        ("none", {}, 0),
        ("deep-coral", {}, 0),
        ("mcd", {}, 0),
        ("mmd", {}, 3),
        ("dann", {}, 3),
        ("dann", {"warmup": 1}, 1),
        ("deep-coral", {"weight": 0.0}, 5),
        ("no-grl", {}, 5),
    ],
)
def test_warmup_checkpoints_are_marked_unadapted(adapter, params, unadapted_count):
    target = generate_domain(3, 3).x
    history = train_method("mlp", NETWORKS["mlp"], adapter, target, **params)
    assert [checkpoint.adapted for checkpoint in history] == [i >= unadapted_count for i in range(5)]
    controls = train_method("mlp", NETWORKS["mlp"], "none", target)
    for checkpoint, control in zip(history, controls, strict=True):
        equals_control = np.array_equal(checkpoint.score(target, "target"), control.score(target, "target"))
        assert equals_control == (adapter == "none" or not checkpoint.adapted)


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (lambda step: step.target.square().mean() * (step.epoch == 2), [False, True, True]),
        (lambda step: step.head.weight.square().sum() if step.epoch == 3 else None, [False, False, True]),
        (lambda step: step.target.detach().square().mean(), [False] * 3),
    ],
)
def test_adapted_follows_gradient_of_custom_penalty(penalty, expected):
    spec, source = REGISTRY.get("classifier", "mlp").spec, generate_domain(1, 0)
    alignment = Alignment(lambda _: penalty, generate_domain(3, 3).x, source.x)
    history = spec.fit(
        spec.params(hidden=[4], epochs=3), Training(source.x, source.y, Streams((0,)), alignment=alignment)
    )
    assert [checkpoint.adapted for checkpoint in history] == expected


@pytest.mark.parametrize("adapter", ["mmd", "dann"])
def test_epochs_must_exceed_warmup(adapter):
    spec, create_params = REGISTRY.get("adapter", adapter).spec, REGISTRY.get("classifier", "mlp").spec.params
    spec.validate(spec.params(), create_params(epochs=4))
    spec.validate(spec.params(), REGISTRY.get("classifier", "logistic").spec.params())
    for epochs, warmup in ((3, 3), (2, 7)):
        with pytest.raises(InputError, match=rf"epochs \({epochs}\).*warmup \({warmup}\)"):
            spec.validate(spec.params(warmup=warmup), create_params(epochs=epochs))


def test_self_training_records_its_pseudo_labels():
    target = generate_domain(3, 0)
    records = train_method("logistic", {}, "self-training", target.x)[0].records
    assert 0.9 * target.y.sum() < records["pseudo_attack"] <= target.y.sum() + 1
    assert records["pseudo_attack"] + records["pseudo_benign"] <= len(target)


@pytest.mark.parametrize(
    ("selector", "options", "history", "expected"),
    [
        ("source-auc", {}, [(0.9, 0.9, 0), (0.95, 0.7, 0), (0.95, 0.8, 0), (0.95, 0.8, 0)], 2),
        ("last", {}, [(0.9, 0.9, 0), (0.1, 0.1, 0)], 1),
        ("r3", {}, [(0.99, 0, 0.5), (0.9995, 0, 0.7), (1.0, 0, 0.9)], 1),
        ("r3", {}, [(0.999, 0, 0.6), (1.0, 0, 0.9)], 0),
        ("r3", {}, [(1.0, 0, 0.1), (1.0, 0, 0.55), (1.0, 0, 0.45)], 1),
        ("r3", {"delta": 0.0}, [(0.9995, 0, 0.5), (1.0, 0, 0.9)], 1),
        ("r3", {"delta": 0.01}, [(0.99, 0, 0.5), (0.9995, 0, 0.7), (1.0, 0, 0.9)], 0),
    ],
)
def test_selectors_return_expected_index(selector, options, history, expected):
    names, spec = (
        ("source_roc_auc", "source_average_precision", "domain_accuracy"),
        REGISTRY.get("selector", selector).spec,
    )
    epochs = [Checkpoint(None, dict(zip(names, epoch, strict=True))) for epoch in history]
    assert spec.choose(spec.params(**options), Evidence(epochs, None, None, None)) == expected


class MaskedReconstruction(Penalty):
    """Reconstructs one masked feature of each source and target row from the other feature."""

    def __init__(self, width):
        self.width, self.errors = width, []

    def create_parameters(self, feature_count):
        self.decoder = torch.nn.Linear(self.width, feature_count)

    def parameters(self):
        return self.decoder.parameters()

    def __call__(self, step):
        assert torch.equal(step.encoder(step.source_inputs), step.source)
        assert torch.equal(step.encoder(step.target_inputs), step.target)
        x = torch.cat([step.source_inputs, step.target_inputs])
        is_masked = torch.randint(2, (len(x), 1)) == torch.arange(2)
        error = (self.decoder(step.encoder(x * ~is_masked)) - x)[is_masked].square().mean()
        self.errors.append(error.item())
        return error


def test_penalty_learns_masked_reconstruction_from_input_features():
    spec, source = REGISTRY.get("classifier", "mlp").spec, generate_domain(1, 0)
    penalty = MaskedReconstruction(16)
    alignment = Alignment(lambda _: penalty, generate_domain(2, 0).x, source.x)
    params = spec.params(hidden=[16], epochs=10, batch_size=64, learning_rate=0.02)
    history = spec.fit(params, Training(source.x, source.y, Streams((0,)), alignment=alignment))
    assert history[0].adapted
    assert np.mean(penalty.errors[-4:]) < 0.5 * source.x.var()
