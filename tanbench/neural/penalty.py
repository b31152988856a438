"""The interface between the training loop and an adapter's penalty."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Parameter


@dataclass(frozen=True)
class Schedule:
    """The position of an optimiser step in a fit."""

    #: The current epoch, from 1.
    epoch: int
    epochs: int
    #: The completed fraction of the current epoch.
    within_epoch: float

    def progress(self, warmup: int = 0) -> float:
        """Return 0 during the first `warmup` epochs, then a linear ramp towards 1 (Jin, section 3.3)."""
        elapsed_epochs = self.epoch - 1 - warmup + self.within_epoch
        return elapsed_epochs / (self.epochs - warmup) if elapsed_epochs > 0 else 0.0


@dataclass
class Step:
    """One optimiser step. The forward pass on the target batch runs only if the penalty accesses it."""

    #: The source batch's embeddings, logits (benign, attack) and labels.
    source: Tensor
    source_logits: Tensor
    labels: Tensor
    #: As in `Schedule`.
    epoch: int
    epochs: int
    within_epoch: float
    embed_target: Callable[[], Tensor]
    head: Callable[[Tensor], Tensor]
    #: Each source row's dataset index, below `domain_count`. None unless there are several sources.
    domain: Tensor | None = None
    domain_count: int = 1
    #: The source batch's features. The loop sets this field and the next two.
    source_inputs: Tensor | None = None
    #: The network's encoder, in training mode.
    encoder: Callable[[Tensor], Tensor] | None = None
    get_target_inputs: Callable[[], Tensor] | None = None

    @property
    def target_inputs(self) -> Tensor:
        """Features of the target batch. Accessing them runs no forward pass."""
        assert self.get_target_inputs is not None
        return self.get_target_inputs()

    @cached_property
    def target(self) -> Tensor:
        """Embeddings of a batch of unlabelled target rows, of the same size as the source batch."""
        return self.embed_target()

    @cached_property
    def target_logits(self) -> Tensor:
        """Logits of the target batch."""
        return self.head(self.target)

    def progress(self, warmup: int = 0) -> float:
        """Return `Schedule.progress` of this step for `warmup`."""
        return Schedule(self.epoch, self.epochs, self.within_epoch).progress(warmup)


class Penalty:
    """A term added to the loss. Without parameters or records, a function of a `Step` is sufficient."""

    def __call__(self, step: Step) -> Tensor | None:
        """Return the scalar term for `step`, or None to add nothing."""
        raise NotImplementedError

    def create_parameters(self, feature_count: int) -> None:
        """Create any layers that depend on `feature_count`. The loop calls this once, before `parameters`."""

    def parameters(self) -> Iterable[Parameter]:
        """Return the penalty's trainable parameters, which the loop optimises."""
        return ()

    def records(self, source: Tensor, target: Tensor) -> Mapping[str, float | Tensor]:
        """Return values to record after an epoch.

        `source` and `target` embed equal numbers of source validation rows and unlabelled target rows.
        """
        return {}


class ClosedFormPenalty(Penalty):
    """A penalty on the embeddings that computes its own gradient, without autograd.

    The loop may record `compute_gradient` in a CUDA graph, so it must run the same tensor operations for
    all arguments of the same shapes, and must not read a tensor's values in Python.
    """

    def __call__(self, step: Step) -> Tensor | None:
        """Return the term of `step` as part of an autograd graph, for use inside another penalty."""
        import torch

        from tanbench.neural.layers import attach_gradients

        coefficient = self.compute_coefficient(Schedule(step.epoch, step.epochs, step.within_epoch))
        parameters = list(self.parameters())
        if not (coefficient or parameters):
            return None
        embeddings = torch.cat([step.source, step.target])
        with torch.no_grad():
            if coefficient:
                term, gradient = self.compute_gradient(embeddings.detach(), coefficient)
            else:
                term, gradient = self.train_parameters(embeddings.detach()), torch.zeros_like(embeddings)
        gradients = [gradient]
        for parameter in parameters:
            # A copy, since the penalty may reuse its buffer.
            gradients.append(
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.clone()
            )
            parameter.grad = None
        return attach_gradients(term, [embeddings, *parameters], gradients)

    def compute_coefficient(self, schedule: Schedule) -> float:
        """Return the factor of the gradient at `schedule`. At 0, the network receives no gradient."""
        raise NotImplementedError

    def compute_gradient(self, embeddings: Tensor, coefficient: float | Tensor) -> tuple[Tensor, Tensor]:
        """Return the term, and its gradient with respect to `embeddings`, for a non-zero `coefficient`.

        `embeddings` has the source batch, and then as many target rows. Gradients of `parameters()` are
        stored in their `grad`.
        """
        raise NotImplementedError

    def train_parameters(self, embeddings: Tensor) -> Tensor:
        """Return the term for `embeddings` while the coefficient is 0, and set the parameters' `grad`.

        Only called if there are `parameters()`.
        """
        raise NotImplementedError
