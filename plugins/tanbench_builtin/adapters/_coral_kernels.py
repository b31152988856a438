"""The compiled CPU form of `deep_coral.CoralPenalty.compute_gradient`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tanbench.neural.kernels import allocate_array, compile_kernel
from tanbench.neural.operations import to_array
from tanbench.neural.product_kernels import multiply_matrices


@compile_kernel
def _combine_domains(source: Any, target: Any, sums: Any, differences: Any) -> Any:
    """Set `sums` and the centred `differences` of `source` and `target`. Return minus their two means."""
    (count, width), offsets = source.shape, np.zeros((2, source.shape[1]), np.float32)
    for row in range(count):
        for column in range(width):
            offsets[0, column] -= source[row, column]
        for column in range(width):
            offsets[1, column] -= target[row, column]
    offset = np.empty(width, np.float32)
    for column in range(width):
        offsets[0, column] /= count
        offsets[1, column] /= count
        offset[column] = offsets[0, column] - offsets[1, column]
    for row in range(count):
        for column in range(width):
            sums[row, column] = source[row, column] + target[row, column]
        for column in range(width):
            differences[row, column] = source[row, column] - target[row, column] + offset[column]
    return offsets


@compile_kernel
def _compute_slopes(product: Any, factor: Any) -> Any:
    """Return the squared norm of the symmetric part of `product`, and that part times +/- `factor`."""
    width, norm = len(product), 0.0
    slopes = allocate_array((2, width, width))
    for start in range(0, width, 8):
        for column in range(width):
            for row in range(np.uint64(start), np.uint64(min(start + 8, width))):
                slopes[0, row, column] = product[column, row]
    for row in range(width):
        for column in range(width):
            value = (slopes[0, row, column] + product[row, column]) / np.float32(2)
            slopes[0, row, column], slopes[1, row, column] = value * factor, -value * factor
            norm += np.float64(value) ** 2
    return norm, slopes


def compute_gradient(embeddings: Tensor, coefficient: float) -> tuple[Tensor, Tensor]:
    """Return `coefficient` times the CORAL loss of `embeddings`, and its gradient."""
    count, width = embeddings.shape[0] // 2, embeddings.shape[1]
    gradient = torch.empty(2 * count, width)
    domains, out = to_array(embeddings).reshape(2, count, width), gradient.numpy().reshape(2, count, width)
    # S'S - T'T is the symmetric part of (S + T)'(S - T), which takes one product instead of two. Centring one
    # factor is sufficient. It borrows the gradient's memory. The other is read by column, which its padding
    # spreads over the sets of the cache.
    sums = allocate_array((count, width + 16))
    offsets = _combine_domains(*domains, sums, out[1])
    factor = coefficient / (width * max(1, count - 1)) ** 2
    norm, slopes = _compute_slopes(multiply_matrices(sums[:, :width].T, out[1]), np.float32(factor))
    for index in range(2):
        # The mean is subtracted after the product, so that the embeddings keep their zeros.
        addend = multiply_matrices(offsets[index, None], slopes[index])
        multiply_matrices(domains[index], slopes[index], addend, out[index])
    return torch.scalar_tensor(norm * factor / 4), gradient
