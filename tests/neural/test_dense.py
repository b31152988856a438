"""The compiled matrix product and dense layers against numpy and torch."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from tanbench.api import Alignment, Streams, Training
from tanbench.neural import product_kernels
from tanbench.neural.dense import DenseOperation, Sequential, list_dense_layers
from tanbench.neural.inference import run_inference
from tanbench.neural.layers import Dropout
from tanbench.neural.product_kernels import multiply_matrices
from tanbench_builtin.classifiers import mlp


def generate_matrix(rng, row_count, column_count, density=1.0):
    """Return a view with one of four memory layouts."""
    step, is_transposed = rng.choice([1, 1, 2]), rng.integers(2)
    shape = (column_count, step * row_count) if is_transposed else (row_count, step * column_count)
    values = (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)[:, ::step]
    return values.T if is_transposed else values


@pytest.mark.parametrize("tile_width", [64, 128])
def test_product_equals_numpy_for_any_shape_and_layout(tile_width, monkeypatch):
    monkeypatch.setattr(product_kernels, "_MAX_TILE_WIDTH", tile_width)
    rng, sizes = np.random.default_rng(0), [1, 2, 7, 8, 9, 31, 32, 33, 63, 64, 65, 128, 130, 256]
    for _ in range(300):
        row_count, inner_size, column_count = rng.choice(sizes, 3)
        a = generate_matrix(rng, row_count, inner_size, rng.choice([0, 0.1, 0.5, 1]))
        b, minimum = generate_matrix(rng, inner_size, column_count), rng.choice([0, -np.inf])
        # The rows around the output must stay as they are.
        buffer = rng.normal(size=(row_count + 2, column_count)).astype(np.float32)
        expected, out = buffer.astype(np.float64), buffer[1:-1]
        addend = [None, buffer[:1], out][rng.integers(3)]
        expected[1:-1] = np.maximum(a.astype(np.float64) @ b + (0 if addend is None else addend), minimum)
        np.testing.assert_allclose(multiply_matrices(a, b, addend, None, minimum), expected[1:-1], atol=1e-4)
        multiply_matrices(a, b, addend, out, minimum)
        np.testing.assert_allclose(buffer, expected, atol=1e-4)


@pytest.mark.parametrize("column_count", [2, 20, 64])
def test_product_keeps_nan_and_rejects_wrong_shapes(column_count):
    a, b = np.ones((3, 64), np.float32), np.ones((64, column_count), np.float32)
    a[1, 40] = np.nan
    assert np.isnan(multiply_matrices(a, b, minimum=0)).all(axis=1).tolist() == [False, True, False]
    for arguments in ((a, b[1:]), (a, b, b[:2]), (a, b, None, b[:2])):
        with pytest.raises(ValueError, match="shapes"):
            multiply_matrices(*arguments)


def create_layers():
    torch.manual_seed(0)
    layers = [nn.Linear(5, 128), nn.ReLU(), Dropout(0.3), nn.Linear(128, 64), nn.ReLU()]
    return Sequential(*layers, nn.Linear(64, 20), Dropout(0.1), nn.ReLU(), nn.Linear(20, 3))


def compute_with_base_class(module, x):
    return nn.Sequential.forward(module, x)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("row_count", [1, 150])
def test_sequence_equals_torch_with_all_derivatives(is_training, row_count):
    module, x = create_layers().train(is_training), torch.randn(row_count, 5, requires_grad=True)
    inputs, directions = [x, *module.parameters()], torch.randn(2, row_count, 3)
    assert len(list_dense_layers(module)) == 4

    def differentiate(forward):
        torch.manual_seed(1)
        output = forward(module, x)
        first = torch.autograd.grad(output, inputs, directions[0], retain_graph=True)
        batched = torch.autograd.grad(output, inputs, directions, retain_graph=True, is_grads_batched=True)
        (slope,) = torch.autograd.grad(output.sin().sum(), x, create_graph=True)
        return output, first, batched, torch.autograd.grad(slope.square().sum(), inputs)

    torch.testing.assert_close(*map(differentiate, (Sequential.forward, compute_with_base_class)))


def test_gradient_survives_mutation_of_the_output():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(9, 4), torch.randn(64, 4, requires_grad=True), torch.randn(64)
    actual = DenseOperation(0.0, needs_input_gradient=False)(x, weight, bias).add_(1)
    expected = nn.functional.linear(x, weight, bias).relu()
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), weight) for value in (actual, expected)))


def test_sequence_leaves_other_inputs_to_torch():
    module, x = create_layers().eval(), torch.randn(4, 6, 5)
    expected = compute_with_base_class(module, x)
    torch.testing.assert_close(module(x), expected)
    torch.testing.assert_close(torch.vmap(module)(x), expected)
    torch.testing.assert_close(deepcopy(module).double()(x[0].double()).float(), expected[0])


def test_inference_has_no_dropout_and_treats_rows_independently():
    module, x = create_layers(), np.random.default_rng(0).normal(size=(1100, 5)).astype(np.float32)
    outputs = run_inference(module, x, "cpu")
    for rows in (slice(700, 701), slice(3, 1000, 7), slice(0)):
        np.testing.assert_array_equal(run_inference(module, x[rows], "cpu"), outputs[rows])
    expected = compute_with_base_class(module.eval(), torch.from_numpy(x)).detach()
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


def test_autograd_penalty_without_a_term_changes_no_bit_of_the_default_mlp():
    spec, rng = mlp.SPECS[0], np.random.default_rng(0)
    x, y = rng.normal(size=(300, 6)).astype(np.float32), rng.integers(0, 2, 300)
    params = spec.params(epochs=3, batch_size=128, dropout=0.2)
    scores = [
        spec.fit(params, Training(x, y, Streams((0,)), alignment=alignment))[-1].model.score(x)
        for alignment in (None, Alignment(lambda _: lambda _: None, x, x))
    ]
    np.testing.assert_array_equal(*scores)
