"""Forward and backward passes that the caller runs explicitly.

They take and return tensors, for which arrays may stand in on the CPU.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from tanbench.neural.dense import DenseLayer, list_dense_layers
from tanbench.neural.dense_kernels import apply_layer, differentiate_layer
from tanbench.neural.operations import to_array
from tanbench.neural.product_kernels import multiply_matrices


def create_passes(module: nn.Module, *, has_input_gradient: bool = False) -> DensePasses | AutogradPasses:
    """Return the fastest passes for `module` in training mode, which must be on its final device.

    `has_input_gradient` allows their `backward` to return the gradient of the input.
    """
    layers = list_dense_layers(module.train())
    if layers and all(part.requires_grad and part.is_contiguous() for part in module.parameters()):
        return DensePasses(layers)
    return AutogradPasses(module, has_input_gradient=has_input_gradient)


class AutogradPasses:
    """The passes of any `module`."""

    def __init__(self, module: nn.Module, *, has_input_gradient: bool) -> None:
        self._module, self._has_input_gradient = module, has_input_gradient

    def forward(self, x: Any, out: Any = None) -> tuple[Any, Any]:
        """Return the output for `x`, also stored in `out` if given, and what `backward` needs."""
        x = torch.as_tensor(x).detach().requires_grad_(self._has_input_gradient)
        with torch.enable_grad():
            output = self._module(x)
        if out is not None:
            torch.as_tensor(out).copy_(output.detach())
        return output.detach(), (x, output)

    def backward(self, saved: Any, gradient: Any, factor: Any = None, addend: Any = None) -> Any:
        """Add to the parameters' `grad`, for the `gradient` of the output that `saved` belongs to.

        With a `factor`, return the input's gradient times that, plus `addend`. `gradient` and `addend` may be
        overwritten.
        """
        x, output = saved
        if output.requires_grad:
            output.backward(torch.as_tensor(gradient))
        if factor is None:
            return None
        scaled = x.grad if isinstance(factor, float) and factor == 1 else x.grad * factor
        return scaled if addend is None else torch.as_tensor(addend).add_(scaled)


class DensePasses:
    """`AutogradPasses` for dense `layers` on the CPU, with the same results and without autograd.

    The parameters' `grad` are views of one buffer, which the next step overwrites.
    """

    def __init__(self, layers: list[DenseLayer]) -> None:
        pairs = [layer.get_parameters() for layer in layers]
        parameters = list(dict.fromkeys(parameter for pair in pairs for parameter in pair))
        buffer = torch.zeros(sum(sizes := [parameter.numel() for parameter in parameters]))
        self._buffer = buffer.numpy()
        self._gradients = {
            parameter: part.view(parameter.shape)
            for parameter, part in zip(parameters, buffer.split(sizes), strict=True)
        }
        self._first_parameter = parameters[0]
        #: For each layer: the weight, the bias, the dropout rate, and the gradients of the first two.
        self._layers: list[Any] = [
            (*map(to_array, pair), layer.get_dropout_rate(), [self._gradients[part].numpy() for part in pair])
            for pair, layer in zip(pairs, layers, strict=True)
        ]

    def forward(self, x: Any, out: Any = None) -> tuple[Any, Any]:
        """Do the work of `AutogradPasses.forward`, with `x` and the array `out`."""
        x = to_array(x)
        saved: list[Any] = []
        for weight, bias, rate, totals in self._layers:
            output, scale = apply_layer(
                x, weight, bias, rate, out if len(saved) + 1 == len(self._layers) else None
            )
            saved.append((weight, x, None if rate is None else output, scale, totals))
            x = output
        return x, saved

    def backward(self, saved: Any, gradient: Any, factor: Any = None, addend: Any = None) -> Any:
        """Do the work of `AutogradPasses.backward`, with `saved`, `gradient`, `factor` and `addend`."""
        if self._first_parameter.grad is None:
            self._buffer.fill(0)
            for parameter, total in self._gradients.items():
                parameter.grad = total
        gradient = to_array(gradient)
        for index in reversed(range(len(saved))):
            weight, x, gate, scale, totals = saved[index]
            differentiate_layer(x, gate, scale, gradient, *totals)
            gradient = multiply_matrices(gradient, weight) if index else gradient
        if factor is None:
            return None
        out = None if addend is None else to_array(addend)
        return multiply_matrices(gradient, weight if factor == 1 else weight * np.float32(factor), out, out)
