"""Each optimised implementation against a reference implementation."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from tanbench.api import Alignment, Streams, Training
from tanbench.neural import Penalty, Step, torch_classifier
from tanbench.neural.adam import Adam
from tanbench.neural.backpropagation import DensePasses, create_passes
from tanbench.neural.cross_entropy import compute_cross_entropy
from tanbench.neural.cuda_graphs import supports_cuda_graph
from tanbench.neural.kernels import compute_exp2, generate_bits
from tanbench.neural.layers import Dropout
from tanbench.neural.model import create_network
from tanbench.neural.products import Linear
from tanbench.neural.transformer import TransformerEncoderLayer
from tanbench.neural.transformer_operations import Attention, ReluDropout, ResidualNorm
from tanbench_builtin.adapters._warmup import WarmupParams
from tanbench_builtin.adapters.dann import DannParams, DomainAdversary
from tanbench_builtin.adapters.deep_coral import CoralPenalty
from tanbench_builtin.adapters.mmd import MmdPenalty
from tanbench_builtin.classifiers import mlp


def compute_reference_coral(source, target):
    """Equations 1 to 3 of Sun and Saenko."""

    def compute_covariance(x):
        return (x.T @ x - torch.outer(x.sum(0), x.sum(0)) / len(x)) / (len(x) - 1)

    difference = compute_covariance(source) - compute_covariance(target)
    return torch.linalg.matrix_norm(difference) ** 2 / (4 * source.shape[1] ** 2)


def compute_reference_mmd(source, target):
    z, n = torch.cat([source, target]), len(source)
    distances = (norms := z.square().sum(1)) + norms[:, None] - 2 * z @ z.T
    centre = distances.detach().sum() / (len(z) * (len(z) - 1))
    kernel = sum(torch.exp(-distances / (centre * factor)) for factor in (0.25, 0.5, 1, 2, 4))
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


def generate_embeddings(rows, dtype=torch.float64):
    torch.manual_seed(0)
    return [
        (torch.randn(count, 40, dtype=dtype) * scale + scale).requires_grad_()
        for count, scale in zip(rows, (1, 2), strict=True)
    ]


def assert_values_and_gradients_close(actual, expected, inputs, **tolerance):
    torch.testing.assert_close(actual, expected, **tolerance)
    direction = torch.randn_like(actual)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, inputs, direction, retain_graph=True) for value in (actual, expected)),
        **tolerance,
    )


@pytest.mark.parametrize("row_count", [2, 40, 64, 300])
@pytest.mark.parametrize(
    ("penalty", "reference"),
    [
        (CoralPenalty(0.25), compute_reference_coral),
        (MmdPenalty(WarmupParams(warmup=0)), compute_reference_mmd),
    ],
)
def test_penalty_and_gradient_equal_reference(penalty, reference, row_count):
    source, target = inputs = generate_embeddings((row_count, row_count))
    actual = penalty(Step(source.float(), None, None, 2, 4, 0.0, target.float, None))
    assert_values_and_gradients_close(actual.double(), reference(*inputs) / 4, inputs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("penalty", "row_count"), [(MmdPenalty(WarmupParams()), 16), (CoralPenalty(1), 2)])
def test_penalty_without_variance_is_zero_with_zero_gradient(penalty, row_count):
    term, gradient = penalty.compute_gradient(torch.ones(row_count, 3), 1.0)
    assert term == 0 and not gradient.any()


def test_compiled_exponential_equals_numpy():
    x = np.concatenate([np.linspace(-126, 0, 5001), -np.logspace(-9, 0, 50)]).astype(np.float32)
    np.testing.assert_allclose(list(map(compute_exp2, x)), np.exp2(x.astype(np.float64)), rtol=3e-7)
    assert np.isnan(compute_exp2(np.float32("nan"))) and compute_exp2(np.float32("-inf")) < 1e-37


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cross_entropy_equals_torch(class_count, is_weighted):
    torch.manual_seed(0)
    logits, labels = (torch.randn(50, class_count) * 30).requires_grad_(), torch.randint(class_count, (50,))
    weights = torch.rand(50) if is_weighted else None
    losses = nn.functional.cross_entropy(logits, labels, reduction="none")
    expected = (losses * weights if is_weighted else losses).mean()
    torch.testing.assert_close(
        tuple(
            map(
                torch.as_tensor,
                compute_cross_entropy(logits, labels, weights.numpy() if is_weighted else None),
            )
        ),
        (expected, *torch.autograd.grad(expected, logits)),
    )


@pytest.mark.parametrize(("epoch", "progress"), [(3, 0), (4, 0.5 / 17), (20, 16.5 / 17)])
def test_dann_reverses_encoder_gradient_on_schedule(epoch, progress):
    source, target = generate_embeddings((9, 9), torch.float32)
    adversary = DomainAdversary(DannParams(), 40)
    actual = adversary(Step(source, None, None, epoch, 20, 0.5, lambda: target, None))
    reference = nn.functional.cross_entropy(
        adversary.head(torch.cat([source, target])), torch.arange(18) // 9
    )
    inputs = [source, target, *adversary.parameters()]
    expected = list(torch.autograd.grad(reference, inputs))
    expected[:2] = [-(2 / (1 + np.exp(-10 * progress)) - 1) * gradient for gradient in expected[:2]]
    torch.testing.assert_close(actual, reference)
    torch.testing.assert_close(list(torch.autograd.grad(actual, inputs, materialize_grads=True)), expected)


def test_documented_layers_work_in_an_encoder():
    def create_encoder(_params, feature_count):
        return nn.Sequential(Linear(feature_count, 8), nn.ReLU(), Dropout(0.1))

    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    y, spec = (x[:, 0] > 0).astype(np.int64), torch_classifier("custom", create_encoder)
    history = spec.fit(spec.params(learning_rate=0.05), Training(x, y, Streams((0,))))
    assert np.mean((history[-1].model.score(x) >= 0) == y) > 0.9


def test_adam_equals_torch_adam():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1)).double()
    reference_module, x = deepcopy(module), torch.randn(30, 4, dtype=torch.float64)
    adam, reference = (
        Adam(module.parameters(), 0.01, "cpu"),
        torch.optim.Adam(reference_module.parameters(), 0.01),
    )
    for _ in range(30):
        reference.zero_grad()
        for network in (module, reference_module):
            (network(x) - x[:, :1]).square().mean().backward()
        adam.step()
        reference.step()
    torch.testing.assert_close(module.state_dict(), reference_module.state_dict(), rtol=1e-9, atol=1e-12)


def test_trainer_equals_reference_loop():
    rng, params, streams = (
        np.random.default_rng(0),
        mlp.MlpParams(hidden=[9], epochs=4, batch_size=16),
        Streams((1,)),
    )
    x, y = rng.normal(size=(70, 3)).astype(np.float32), rng.integers(0, 2, 70)
    history = mlp.SPECS[0].fit(params, Training(x, y, streams))
    network, shuffle_rng = (
        create_network(mlp.create_encoder, params, 3, streams),
        streams.generator("batches"),
    )
    adam = torch.optim.Adam(network.parameters(), 1e-3)
    for checkpoint in history:
        for rows in np.array_split(shuffle_rng.permutation(70), range(16, 70, 16)):
            adam.zero_grad()
            nn.functional.cross_entropy(network(torch.tensor(x[rows])), torch.tensor(y[rows])).backward()
            adam.step()
        np.testing.assert_allclose(
            checkpoint.score(x, "source"), network(torch.tensor(x)).diff().detach()[:, 0], atol=1e-6
        )
    assert len(history) == 4


def train_custom_network(layers, penalty):
    spec, rng = torch_classifier("custom", lambda *_: layers()), np.random.default_rng(0)
    x, y = rng.normal(size=(150, 3)).astype(np.float32), rng.integers(0, 2, 150)
    training = Training(
        x, y, Streams((0,)), rng.random(150), alignment=penalty and Alignment(penalty, x + 1, x)
    )
    return spec.fit(spec.params(epochs=3, batch_size=32), training)[-1].model.score(x)


def create_dense_layers():
    first = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(0.3))
    return nn.Sequential(first, nn.Linear(8, 8), nn.Dropout(0.2), nn.ReLU(), nn.Linear(8, 4))


def test_penalty_without_a_term_leaves_dense_training_unchanged():
    np.testing.assert_array_equal(
        train_custom_network(create_dense_layers, lambda _: lambda _: None),
        train_custom_network(create_dense_layers, None),
    )


@pytest.mark.parametrize(
    "create_penalty",
    [
        lambda _: CoralPenalty(5),
        lambda _: MmdPenalty(WarmupParams(warmup=1)),
        partial(DomainAdversary, DannParams(warmup=1)),
    ],
)
@pytest.mark.parametrize("layers", [create_dense_layers, lambda: nn.Sequential(nn.Linear(3, 4), nn.Tanh())])
def test_explicit_backpropagation_equals_autograd(create_penalty, layers):
    class Wrapper(Penalty):
        def __init__(self, width):
            self.inner = create_penalty(width)

        def __call__(self, step):
            return self.inner(step)

        def parameters(self):
            return self.inner.parameters()

    actual, control = train_custom_network(layers, create_penalty), train_custom_network(layers, None)
    np.testing.assert_allclose(actual, train_custom_network(layers, Wrapper), atol=1e-6)
    assert np.abs(actual - control).max() > 1e-4


def test_dense_passes_decline_layers_that_they_would_compute_differently():
    hooked, frozen = nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(requires_grad=False)
    hooked.register_forward_hook(lambda _module, _inputs, output: 2 * output)
    normalised = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    for layer in (hooked, frozen, normalised, nn.Linear(2, 2, bias=False), nn.LeakyReLU(), Dropout()):
        assert type(create_passes(nn.Sequential(nn.Linear(2, 2), layer))) is not DensePasses
    assert type(create_passes(nn.Sequential(nn.ReLU(), nn.Linear(2, 2)))) is not DensePasses
    assert type(create_passes(nn.Sequential(nn.Linear(2, 2), nn.ReLU()))) is DensePasses


def test_cuda_graphs_take_only_known_or_declared_layers():
    class Custom(nn.Linear):
        pass

    assert supports_cuda_graph(create_dense_layers(), "cuda") and not supports_cuda_graph(
        create_dense_layers(), "cpu"
    )
    assert not supports_cuda_graph(nn.Sequential(Custom(2, 2)), "cuda")
    Custom.supports_cuda_graph = True
    assert supports_cuda_graph(nn.Sequential(Custom(2, 2)), "cuda")


@pytest.mark.parametrize(
    ("batch_first", "shape"), [(False, (8, 5, 12)), (True, (130, 3, 12)), (True, (64, 1, 12))]
)
def test_encoder_layer_equals_torch_layer(batch_first, shape):
    torch.manual_seed(0)
    actual, reference = (
        layer(12, 3, 20, 0.0, batch_first=batch_first)
        for layer in (TransformerEncoderLayer, nn.TransformerEncoderLayer)
    )
    for parameter in reference.parameters():
        nn.init.normal_(parameter, std=0.5)
    actual.load_state_dict(reference.state_dict())
    x, direction = torch.randn(shape, requires_grad=True), torch.randn(shape)
    assert actual._supports(x)

    def differentiate(layer):
        output = layer(x)
        return output, torch.autograd.grad(output, [x, *layer.parameters()], direction)

    torch.testing.assert_close(differentiate(actual), differentiate(reference), rtol=1e-3, atol=2e-4)
    mask = torch.zeros(2 * [shape[batch_first]]).fill_diagonal_(-3)
    torch.testing.assert_close(actual(x, mask), reference(x, mask))


@pytest.mark.parametrize(
    ("operation", "shapes"),
    [
        (Attention(2, 3, 0.3), [(2, 30, 192)]),
        (ResidualNorm(1e-5, 0.3), [(2, 10, 192), (2, 10, 192), (10,), (10,)]),
        (ReluDropout(0.3), [(2, 10, 192)]),
    ],
)
def test_compiled_operation_equals_torch_with_dropout(operation, shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    outputs = operation(*inputs), operation.compute_with_torch(*inputs)
    assert (operation._dropout.to_mask() == 0).float().mean() == pytest.approx(0.3, abs=0.03)
    assert_values_and_gradients_close(*outputs, inputs, rtol=1e-4, atol=1e-4)
    slopes = [torch.autograd.grad(output.sin().sum(), inputs[0], create_graph=True)[0] for output in outputs]
    assert_values_and_gradients_close(*slopes, inputs, rtol=1e-3, atol=1e-3)


def test_compiled_generator_gives_the_published_sequence():
    generate_bits(np.uint64(1234567), bits := np.empty(3, np.uint64))
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_torch_layers_of_any_encoder_are_replaced():
    def create_encoder(_params, count):
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        return nn.Sequential(
            nn.Linear(count, 8),
            nn.Dropout(),
            nn.Unflatten(1, (2, 4)),
            nn.TransformerEncoder(layer, 1),
            nn.Flatten(),
        )

    types = set(map(type, create_network(create_encoder, None, 3, Streams((0,))).modules()))
    assert {Dropout, TransformerEncoderLayer} <= types and not types & {
        nn.Dropout,
        nn.TransformerEncoderLayer,
    }


def test_dropout_masks_are_independent_and_apply_only_in_training():
    torch.manual_seed(0)
    layer, x = Dropout(0.2), torch.ones(999, 333)
    first, second = layer(x), layer(x)
    assert first.unique().tolist() == pytest.approx([0, 1.25], abs=1e-4)
    assert (first == 0).float().mean() == pytest.approx(0.2, abs=0.003)
    for value, other in ((first, second), (first[:, 1:], first[:, :-1])):
        assert (value + other == 0).float().mean() == pytest.approx(0.04, abs=0.002)
    assert layer.eval()(x) is x
