"""The operations between a transformer layer's matrix products, as compiled autograd functions.

Tensors are (block, channel, token x lane), where a lane is one row of the batch.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tanbench.neural import transformer_kernels as kernels
from tanbench.neural.kernels import allocate_array, apply_dropout
from tanbench.neural.layers import sample_dropout
from tanbench.neural.operations import Operation


class Attention(Operation):
    """Attention with dropout at `rate`, from the queries, keys and values stacked along the channels."""

    def __init__(self, head_count: int, token_count: int, rate: float) -> None:
        self._head_count, self._token_count, self._rate = head_count, token_count, rate

    def _split_heads(self, x: Any, *shape: int) -> Any:
        return x.reshape(len(x), *shape, self._head_count, -1, kernels.LANE_COUNT)

    def forward(self, qkv: Any) -> Any:
        """Return the attended values of `qkv`."""
        shape = len(qkv), self._head_count, self._token_count**2, kernels.LANE_COUNT
        self._dropout, self._weights = (
            sample_dropout(shape, self._rate),
            allocate_array((2, *shape)),
        )
        out = allocate_array((len(qkv), qkv.shape[1] // 3, qkv.shape[2]))
        kernels.attend(
            self._split_heads(qkv, 3),
            tuple(self._dropout),
            self._token_count,
            *self._weights,
            self._split_heads(out),
        )
        return out

    def backward(self, gradient: Any, qkv: Any) -> tuple[Any, ...]:
        """Return the gradient of `qkv`, for the output's `gradient`."""
        out, slopes = allocate_array(qkv.shape), allocate_array(self._weights.shape[3:])
        kernels.differentiate_attention(
            self._split_heads(qkv, 3),
            self._token_count,
            *self._weights,
            self._split_heads(gradient),
            slopes,
            self._split_heads(out, 3),
        )
        return (out,)

    def compute_with_torch(self, qkv: Tensor) -> Tensor:
        """Return the attended values of `qkv`."""
        query, key, value = self._split_heads(qkv, 3).unflatten(3, (-1, self._token_count)).unbind(1)
        scores = torch.einsum("bhcql,bhckl->bhqkl", query, key) * query.shape[2] ** -0.5
        weights = scores.softmax(3) * self._dropout.to_mask().view(scores.shape)
        return torch.einsum("bhqkl,bhckl->bhcql", weights, value).reshape(len(qkv), -1, qkv.shape[2])


class ResidualNorm(Operation):
    """Layer normalisation with `epsilon` of an input plus a branch, which has dropout at `rate`."""

    def __init__(self, epsilon: float, rate: float) -> None:
        self._epsilon, self._rate = epsilon, rate

    def forward(self, x: Any, branch: Any, weight: Any, bias: Any) -> Any:
        """Return `x` plus `branch`, normalised with `weight` and `bias`."""
        self._dropout, out = sample_dropout(x.shape, self._rate), allocate_array(x.shape)
        self._saved = allocate_array(x.shape), allocate_array(x.shape[::2])
        kernels.add_and_normalise(
            x, branch, tuple(self._dropout), (weight, bias), np.float32(self._epsilon), *self._saved, out
        )
        return out

    def backward(self, gradient: Any, x: Any, branch: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
        """Return the gradients of `x`, `branch`, `weight` and `bias`, for the output's `gradient`."""
        out = (
            allocate_array(x.shape),
            allocate_array(branch.shape),
            np.zeros_like(weight),
            np.zeros_like(bias),
        )
        kernels.differentiate_normalisation(tuple(self._dropout), weight, *self._saved, gradient, out)
        return out

    def compute_with_torch(self, x: Tensor, branch: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Return `x` plus `branch`, normalised with `weight` and `bias`."""
        total = x + branch * self._dropout.to_mask()
        return torch.layer_norm(total.mT, weight.shape, weight, bias, self._epsilon).mT


class ReluDropout(Operation):
    """ReLU, and then dropout at `rate`."""

    def __init__(self, rate: float) -> None:
        self._rate = rate

    def forward(self, x: Any) -> Any:
        """Return the activations of `x`."""
        self._dropout = sample_dropout((x.size,), self._rate)
        return self.backward(x, x)[0]

    def backward(self, gradient: Any, x: Any) -> tuple[Any, ...]:
        """Return the gradient of `x`, for the output's `gradient`."""
        out = allocate_array(x.shape)
        apply_dropout(gradient.ravel(), x.ravel(), tuple(self._dropout), out.ravel())
        return (out,)

    def compute_with_torch(self, x: Tensor) -> Tensor:
        """Return the activations of `x`."""
        return x.relu() * self._dropout.to_mask().view(x.shape)
