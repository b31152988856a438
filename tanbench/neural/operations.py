"""Makes compiled CPU kernels part of an autograd graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class Operation:
    """One call of a fused operation. `forward` and `backward` take and return arrays."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Return the result for `inputs`, which autograd can differentiate."""
        if torch.is_grad_enabled():
            return _CompiledFunction.apply(self, *inputs)
        return torch.from_numpy(self.forward(*map(to_array, inputs)))

    def forward(self, *inputs: Any) -> Any:
        """Return the result for `inputs`."""
        raise NotImplementedError

    def backward(self, gradient: Any, *inputs: Any) -> tuple[Any, ...]:
        """Return the gradient of each of `inputs`, or None, for the result's `gradient`."""
        raise NotImplementedError

    def compute_with_torch(self, *inputs: Any) -> Tensor:
        """Repeat `forward` for `inputs` with the same dropout, for derivatives of a higher order."""
        raise NotImplementedError


def supports_kernels(x: Tensor) -> bool:
    """Return whether an `Operation` can take `x`, which must not be traced or transformed."""
    return (
        not torch.compiler.is_compiling()
        and not torch._C._is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._functorch.is_legacy_batchedtensor(x)
        and (x.is_cpu and x.dtype == torch.float32 and x.layout == torch.strided and not x.is_nested)
        and x.numel() > 0
    )


def to_array(values: Any) -> Any:
    """Return the array or CPU tensor `values` as a contiguous array, without a copy if it is contiguous."""
    if type(values) is not np.ndarray:
        values = (values.detach() if values.requires_grad else values).numpy()
    return np.ascontiguousarray(values)


def copy_to_device(values: Any, device: str) -> Any:
    """Return a copy of the array `values`: an array if `device` is the CPU, and otherwise a tensor there.

    The training loop keeps arrays on the CPU, where a small operation takes numpy a fraction of torch's time.
    """
    copy = np.array(values, order="C")
    return copy if device == "cpu" else torch.from_numpy(copy).to(device)


class _CompiledFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operation: Operation, *inputs: Tensor) -> Tensor:
        context.operation = operation
        context.save_for_backward(*inputs)
        return torch.from_numpy(operation.forward(*map(to_array, inputs)))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        operation, inputs = context.operation, context.saved_tensors
        if torch.is_grad_enabled() or not supports_kernels(upstream[0]):
            return None, *torch.func.vjp(operation.compute_with_torch, *inputs)[1](upstream[0])
        gradients = operation.backward(*map(to_array, (*upstream, *inputs)))
        return None, *(None if gradient is None else torch.from_numpy(gradient) for gradient in gradients)
