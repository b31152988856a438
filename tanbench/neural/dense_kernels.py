"""The compiled passes of a dense layer, on contiguous float32 arrays."""

from typing import Any

import numpy as np

from tanbench.neural.kernels import allocate_array, apply_dropout, compile_kernel
from tanbench.neural.layers import sample_dropout
from tanbench.neural.product_kernels import TILE_WIDTH, multiply_matrices

_ONE = np.float32(1)


@compile_kernel
def _apply_gate(gradient: Any, gate: Any, scale: Any, totals: Any) -> Any:
    """Multiply `gradient` by `scale`, or by 0 where `gate` is 0, and add its rows to `totals`.

    Returns whether most gates are 0, in every eighth row.
    """
    balance = 0
    for row in range(0, len(gradient), 8):
        for column in range(len(totals)):
            balance += 1 if gate[row, column] == 0 else -1
    for row in range(len(gradient)):
        for column in range(len(totals)):
            value = gradient[row, column] * scale
            gradient[row, column] = value = np.float32(0) if gate[row, column] == 0 else value
            totals[column] += value
    return balance > 0


@compile_kernel
def _add_rows(values: Any, totals: Any) -> None:
    for row in range(len(values)):
        for column in range(len(totals)):
            totals[column] += values[row, column]


@compile_kernel
def _add_transposed(values: Any, totals: Any) -> None:
    # Eight rows at a time, since a whole column maps to a few sets of the cache.
    for start in range(0, len(totals), 8):
        for column in range(len(values)):
            for row in range(np.uint64(start), np.uint64(min(start + 8, len(totals)))):
                totals[row, column] += values[column, row]


def apply_layer(
    x: Any, weight: Any, bias: Any, dropout_rate: float | None, out: Any = None
) -> tuple[Any, Any]:
    """Return the output for `x` of the layer with `weight` and `bias`, and the scale of its dropout.

    ReLU and dropout at `dropout_rate` follow, unless that is None. The output is stored in `out` if given.
    """
    if not dropout_rate:
        minimum = -np.inf if dropout_rate is None else 0.0
        return multiply_matrices(x, weight.T, bias[None], out, minimum), _ONE
    values = multiply_matrices(x, weight.T, bias[None])
    out = allocate_array(values.shape) if out is None else out
    dropout = sample_dropout((out.size,), dropout_rate)
    apply_dropout(values.ravel(), values.ravel(), tuple(dropout), out.ravel())
    return out, dropout.scale


def differentiate_layer(
    x: Any, gate: Any, scale: Any, gradient: Any, weight_gradient: Any, bias_gradient: Any
) -> None:
    """Add to `weight_gradient` and `bias_gradient`, for the `gradient` of the output for `x`.

    `gradient` becomes the one before the ReLU. `gate` and `scale` are from `apply_layer`. Without a ReLU,
    `gate` is None.
    """
    if gradient.shape != (len(x), len(bias_gradient)):
        raise ValueError(f"a gradient has the shape {gradient.shape}; expected {len(x), len(bias_gradient)}")
    if gate is None:
        _add_rows(gradient, bias_gradient)
    is_sparse = gate is not None and _apply_gate(gradient, gate, scale, bias_gradient)
    # A product's cost is proportional to the left factor's non-zeros, times the right factor's tiles.
    output_width, input_width = weight_gradient.shape
    transposed_cost = input_width * -(-output_width // TILE_WIDTH)
    if output_width * -(-input_width // TILE_WIDTH) - is_sparse < transposed_cost:
        multiply_matrices(gradient.T, x, weight_gradient, weight_gradient)
    else:
        _add_transposed(multiply_matrices(x.T, gradient), weight_gradient)
