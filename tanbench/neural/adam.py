"""Adam in one fused kernel. Constructing `torch.optim.Adam` imports the compiler, which takes seconds."""

from collections.abc import Iterable
from itertools import compress

import torch
from torch import nn


class Adam:
    """Kingma and Ba (2015), with torch's defaults. It moves the parameters to `device`."""

    def __init__(self, parameters: Iterable[nn.Parameter], learning_rate: float, device: str) -> None:
        self.parameters = [parameter for parameter in dict.fromkeys(parameters) if parameter.requires_grad]
        self._learning_rate = learning_rate
        # On the device, so that a CUDA graph can increment them.
        self._step_counts = torch.zeros(len(self.parameters), device=device)
        self._increment = torch.ones((), device=device)
        for parameter in self.parameters:
            parameter.data = parameter.data.to(device).contiguous()
        values = [parameter.data for parameter in self.parameters]
        moments = ([torch.zeros_like(value) for value in values] for _ in range(2))
        self._states = [values, *moments, list(self._step_counts)]

    def step(self) -> None:
        """Apply the parameters' gradients, and clear them. A parameter without one is skipped."""
        gradients = [
            gradient.contiguous() for parameter in self.parameters if (gradient := parameter.grad) is not None
        ]
        if not gradients:
            return
        if len(gradients) == len(self.parameters):
            values, means, squares, step_counts = self._states
            self._step_counts.add_(self._increment)
        else:
            has_gradient = [parameter.grad is not None for parameter in self.parameters]
            values, means, squares, step_counts = (
                list(compress(state, has_gradient)) for state in self._states
            )
            for step_count in step_counts:
                step_count.add_(self._increment)
        torch._fused_adam_(
            values,
            gradients,
            means,
            squares,
            (),
            step_counts,
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        self.zero_grad()

    def zero_grad(self) -> None:
        """Clear the parameters' gradients."""
        for parameter in self.parameters:
            parameter.grad = None
