"""Domain-adversarial training (Jin, equation 4): min over G and C, max over D, of L_cls - lambda L_dom.

The domain head D classifies the domain. Its gradient to the encoder G is multiplied by -lambda.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import Field

from tanbench.api import AdapterSpec, Params
from tanbench.neural import ClosedFormPenalty, Schedule
from tanbench_builtin.adapters._warmup import WarmupParams, validate_warmup

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Parameter


class HeadParams(Params):
    """Parameters of the domain head."""

    #: The width of the domain head's hidden layer.
    hidden: int = Field(64, ge=1, le=16_384)


class DannParams(WarmupParams, HeadParams):
    """Parameters of `dann`."""


class DomainAdversary(ClosedFormPenalty):
    """A domain classifier behind a gradient reversal, on embeddings of size `width`."""

    def __init__(self, params: DannParams, width: int) -> None:
        from torch import nn

        from tanbench.neural.dense import Sequential

        self.params = params
        self.head = Sequential(nn.Linear(width, params.hidden), nn.ReLU(), nn.Linear(params.hidden, 2))
        #: The domain labels, by the number of rows.
        self._domains: dict[int, Tensor] = {}

    @cached_property
    def _passes(self) -> Any:
        # Created on first use, when the head is on its device.
        from tanbench.neural.backpropagation import create_passes

        return create_passes(self.head, has_input_gradient=True)

    def parameters(self) -> Iterable[Parameter]:
        """Return the domain head's parameters."""
        return self.head.parameters()

    def compute_coefficient(self, schedule: Schedule) -> float:
        """Return lambda at `schedule`."""
        return self.params.weight * (2 / (1 + math.exp(-10 * schedule.progress(self.params.warmup))) - 1)

    def compute_gradient(self, embeddings: Tensor, coefficient: float | Tensor) -> tuple[Tensor, Tensor]:
        """Return the domain head's cross-entropy on `embeddings`, and its gradient times -`coefficient`."""
        import torch

        loss, gradient = self._backpropagate(embeddings, -coefficient)
        return loss, torch.as_tensor(gradient)

    def train_parameters(self, embeddings: Tensor) -> Tensor:
        """Return the domain head's cross-entropy on `embeddings`."""
        return self._backpropagate(embeddings, None)[0]

    def _backpropagate(self, embeddings: Tensor, factor: float | Tensor | None) -> tuple[Tensor, Any]:
        import torch

        from tanbench.neural.cross_entropy import compute_cross_entropy

        logits, saved = self._passes.forward(embeddings)
        if (count := embeddings.shape[0]) not in self._domains:
            self._domains[count] = torch.arange(count, device=embeddings.device) // (count // 2)
        loss, gradient = compute_cross_entropy(logits, self._domains[count])
        return torch.as_tensor(loss), self._passes.backward(saved, gradient, factor)

    def records(self, source: Tensor, target: Tensor) -> dict[str, float]:
        """Return the domain head's accuracy on the `source` and `target` embeddings."""
        correct_count = (self.head(source).diff() <= 0).sum() + (self.head(target).diff() > 0).sum()
        return {"domain_accuracy": int(correct_count) / (len(source) + len(target))}


SPECS = [
    AdapterSpec(
        name="dann",
        summary="Trains the embedding adversarially against a domain classifier",
        citation="Ganin et al., JMLR 17, 2016; warm-up from Jin, Sensors 26(4) 1184, 2026",
        version="2",
        params=DannParams,
        validate=validate_warmup,
        penalty=DomainAdversary,
        records=("domain_accuracy",),
    ),
    AdapterSpec(
        name="no-grl",
        summary="DANN's control: the domain head trains, with no gradient to the encoder",
        citation="Jin, Sensors 26(4) 1184, 2026",
        version="2",
        params=HeadParams,
        penalty=lambda params, width: DomainAdversary(DannParams(hidden=params.hidden, weight=0), width),
        records=("domain_accuracy",),
        adapts=False,
    ),
]
