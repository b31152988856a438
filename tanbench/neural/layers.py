"""Faster dropout, and support for losses with closed-form gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tanbench.neural.kernels import generate_bits


class DropoutSample(NamedTuple):
    """An element is kept, and multiplied by `scale`, if its `bits` are at least `cutoff`."""

    bits: NDArray[np.uint16]
    cutoff: np.uint16
    scale: np.float32

    def to_mask(self) -> Tensor:
        """Return the factor of each element."""
        mask = (self.bits >= self.cutoff).view(np.uint8).astype(np.float32)
        mask *= self.scale
        return torch.from_numpy(mask)


def sample_dropout(shape: Sequence[int], rate: float) -> DropoutSample:
    """Select the elements of `shape` to drop, each with probability `rate` (to 1/65,536)."""
    count, cutoff = math.prod(shape), min(round(rate * 2**16), 2**16 - 1)
    if not cutoff:
        return DropoutSample(np.zeros(shape, np.uint16), np.uint16(0), np.float32(1))
    # torch draws 64 bits per element from a slow generator. This draws 16 from a fast one.
    words = np.empty(-(-count // 4), np.uint64)
    generate_bits(np.uint64(int(torch.randint(2**62, ()))), words)
    bits = words.view(np.uint16)
    return DropoutSample(bits[:count].reshape(shape), np.uint16(cutoff), np.float32(2**16 / (2**16 - cutoff)))


class Dropout(nn.Dropout):
    """`torch.nn.Dropout` with faster mask generation on the CPU."""

    def forward(self, x: Tensor) -> Tensor:
        """Apply dropout to `x` in training mode."""
        if x.is_cpu and self.training and 0 < self.p < 1 and not self.inplace:
            return x * sample_dropout(x.shape or (1,), self.p).to_mask().view(x.shape).to(x.dtype)
        return super().forward(x)


def has_hooks(module: nn.Module) -> bool:
    """Return whether `module` itself has a forward or backward hook."""
    return any(
        (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    )


class _PrecomputedGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, gradients: Sequence[Tensor], *_inputs: Tensor) -> Tensor:
        context.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        return None, None, *(gradient * upstream[0] for gradient in context.gradients)


def attach_gradients(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """Return the scalar `value`, with the precomputed `gradients` with respect to `inputs`."""
    return _PrecomputedGradients.apply(value, gradients, *inputs)
