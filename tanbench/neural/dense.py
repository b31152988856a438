"""Finds linear layers with their ReLU and dropout, and runs them as compiled operations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tanbench.neural.dense_kernels import apply_layer, differentiate_layer
from tanbench.neural.layers import Dropout, has_hooks
from tanbench.neural.operations import Operation, supports_kernels
from tanbench.neural.product_kernels import multiply_matrices


class DenseLayer(NamedTuple):
    """A `linear` layer, with the `activation` that follows it: nothing, a ReLU, or that and a dropout."""

    linear: nn.Linear
    activation: list[nn.Module]

    def get_parameters(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias."""
        return self.linear.weight, self.linear.bias

    def get_dropout_rate(self) -> float | None:
        """Return the current rate, which is 0 without dropout, and None without a ReLU."""
        rates = (layer.p * layer.training for layer in self.activation if type(layer) is Dropout)
        return sum(rates) if self.activation else None


def list_dense_layers(module: nn.Module) -> list[DenseLayer] | None:
    """Return the layers of `module`, or None unless it is nothing but a sequence of them."""
    layers: list[DenseLayer] = []
    for part in _iterate_parts(module):
        if type(part) is nn.Linear and part.bias is not None and supports_kernels(part.weight):
            layers.append(DenseLayer(part, []))
        elif layers and (
            type(part) is nn.ReLU or (type(part) is Dropout and part.p < 1 and not part.inplace)
        ):
            layers[-1].activation.append(part)
        else:
            return None
    # ReLU and dropout commute.
    activations: tuple[list[type], ...] = [], [nn.ReLU], [nn.ReLU, Dropout], [Dropout, nn.ReLU]
    is_supported = all(list(map(type, layer.activation)) in activations for layer in layers)
    return layers if layers and is_supported and not any(map(has_hooks, module.modules())) else None


def _iterate_parts(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) in (nn.Sequential, Sequential):
        for child in module._modules.values():
            yield from _iterate_parts(child)  # type: ignore[arg-type]
    else:
        yield module


class DenseOperation(Operation):
    """A dense layer with `dropout_rate`, as in `apply_layer`. The input's gradient is optional."""

    def __init__(self, dropout_rate: float | None, *, needs_input_gradient: bool) -> None:
        self._dropout_rate, self._needs_input_gradient = dropout_rate, needs_input_gradient
        self._needs_gate = dropout_rate is not None and torch.is_grad_enabled()

    def forward(self, x: Any, weight: Any, bias: Any) -> Any:
        """Return the output for `x`, of the layer with `weight` and `bias`."""
        out, self._scale = apply_layer(x, weight, bias, self._dropout_rate)
        # A copy, since the caller may modify the output in place.
        self._gate = out.copy() if self._needs_gate else None
        return out

    def backward(self, gradient: Any, x: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
        """Return the gradients of `x`, `weight` and `bias`, for the output's `gradient`."""
        totals, gradient = (np.zeros_like(weight), np.zeros_like(bias)), gradient.copy()
        differentiate_layer(x, self._gate, self._scale, gradient, *totals)
        return multiply_matrices(gradient, weight) if self._needs_input_gradient else None, *totals

    def compute_with_torch(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Return the output for `x`, of the layer with `weight` and `bias`."""
        out = nn.functional.linear(x, weight, bias)
        return out if self._gate is None else out * torch.from_numpy((self._gate != 0) * self._scale)


class Sequential(nn.Sequential):
    """Equivalent to its base class, and faster on the CPU if it holds dense layers only."""

    def forward(self, input: Any) -> Any:
        """Return the last layer's output for `input`."""
        x = input
        is_matrix = type(x) is Tensor and supports_kernels(x) and x.dim() == 2
        if not (layers := is_matrix and list_dense_layers(self)):
            return super().forward(x)  # type: ignore[no-untyped-call]
        for layer in layers:
            operation = DenseOperation(layer.get_dropout_rate(), needs_input_gradient=x.requires_grad)
            x = operation(x, *layer.get_parameters())
        return x
