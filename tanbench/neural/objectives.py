"""The gradient of one batch: cross-entropy on the source, plus an adapter's penalty."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tanbench.api import Training
from tanbench.neural.backpropagation import create_passes
from tanbench.neural.cross_entropy import compute_cross_entropy
from tanbench.neural.dense import Sequential
from tanbench.neural.layers import attach_gradients
from tanbench.neural.model import Network
from tanbench.neural.operations import copy_to_device, to_array
from tanbench.neural.penalty import Schedule, Step


def _select_rows(values: Any, rows: Any) -> Any:
    return values.take(rows, 0) if type(values) is np.ndarray else values.index_select(0, rows)


class Objective:
    """The rows of `training` on its device, and the running totals of `network` with `penalty`.

    Rows and their indices are arrays on the CPU, and tensors on a GPU.
    """

    def __init__(self, network: Network, penalty: Any, training: Training) -> None:
        def transfer(values: Any) -> Any:
            return None if values is None else copy_to_device(values, training.device)

        self.network, self.penalty = network, penalty
        #: Whether the penalty has sent a non-zero gradient into the network. True without a penalty.
        self.adapted = penalty is None
        #: The sums of the loss and of the penalty over the batches so far.
        self.totals = transfer(np.zeros(2))
        weights, alignment = training.weights, training.alignment
        self._x, self._y = transfer(training.x), transfer(training.labels)
        self._weights = transfer(None if weights is None else (weights / weights.mean()).astype(np.float32))
        self._target_x = transfer(alignment and alignment.unlabelled)
        self._domain = transfer(alignment and training.domain)
        self._domain_count = 1 if self._domain is None else int(self._domain.max()) + 1

    def _get_target_inputs(self, target_rows: Any) -> Any:
        if target_rows is None:
            raise ValueError('a penalty that reads the target needs sees="unlabelled"')
        return _select_rows(self._target_x, target_rows)

    def _compute_loss_gradient(self, logits: Any, rows: Any) -> tuple[Any, Any]:
        weights = None if self._weights is None else _select_rows(self._weights, rows)
        loss, gradient = compute_cross_entropy(logits, _select_rows(self._y, rows), weights)
        self.totals[0] += loss
        return loss, gradient

    def _add_term(self, term: Tensor) -> None:
        self.totals[1] += term.item() if type(self.totals) is np.ndarray else term.detach()


class ClosedFormObjective(Objective):
    """An objective with no penalty, or with a `ClosedFormPenalty`. It runs in `torch.no_grad` mode."""

    def __init__(self, network: Network, penalty: Any, training: Training) -> None:
        super().__init__(network, penalty, training)
        self._encoder = create_passes(network.encoder)
        self._head = create_passes(network.head, has_input_gradient=True)
        self._width: Any = network.head.in_features
        self._device = training.device
        self._has_penalty_parameters = penalty is not None and bool(list(penalty.parameters()))
        self._is_encoder_trainable = any(part.requires_grad for part in network.encoder.parameters())

    def compute_gradients(self, rows: Any, target_rows: Any, coefficient: float | Tensor | None) -> None:
        """Set every `grad` for the source `rows` and the `target_rows`. A `coefficient` of 0 is None."""
        count, source_out, target_out = len(rows), None, None
        if reads_target := coefficient is not None or self._has_penalty_parameters:
            embeddings = torch.empty(2 * count, self._width, device=self._device)
            values = embeddings.numpy() if embeddings.is_cpu else embeddings
            source_out, target_out = values[:count], values[count:]
        source, source_saved = self._encoder.forward(_select_rows(self._x, rows), source_out)
        logits, head_saved = self._head.forward(source)
        logit_gradient, source_gradient = self._compute_loss_gradient(logits, rows)[1], None
        if reads_target:
            _, target_saved = self._encoder.forward(self._get_target_inputs(target_rows), target_out)
            if coefficient is None:
                self._add_term(self.penalty.train_parameters(embeddings))
        if coefficient is not None:
            term, gradient = self.penalty.compute_gradient(embeddings, coefficient)
            self._add_term(term)
            self.adapted = self.adapted or (self._is_encoder_trainable and bool(gradient.any()))
            gradient = to_array(gradient) if gradient.is_cpu else gradient
            self._encoder.backward(target_saved, gradient[count:])
            source_gradient = gradient[:count]
        self._encoder.backward(
            source_saved, self._head.backward(head_saved, logit_gradient, 1.0, source_gradient)
        )


class AutogradObjective(Objective):
    """An objective with any function of a `Step` as its penalty."""

    penalty: Callable[[Step], Tensor | None]

    def __init__(self, network: Network, penalty: Any, training: Training) -> None:
        super().__init__(network, penalty, training)
        # The kernels of `ClosedFormObjective`, so that a penalty with no gradient changes no result.
        self._head = Sequential(network.head)

    def compute_gradients(self, rows: Any, target_rows: Any, schedule: Schedule) -> None:
        """Set every `grad` for the source `rows` and the `target_rows`, at `schedule`."""

        def select_rows(values: Any) -> Tensor:
            return torch.as_tensor(_select_rows(values, rows))

        def get_target_inputs() -> Tensor:
            return torch.as_tensor(self._get_target_inputs(target_rows))

        encoder, inputs = self.network.encoder, select_rows(self._x)
        embedding = encoder(inputs)
        logits = self._head(embedding)
        loss, gradient = map(torch.as_tensor, self._compute_loss_gradient(logits.detach(), rows))
        loss = attach_gradients(loss, [logits], [gradient])
        step = Step(
            embedding,
            logits,
            select_rows(self._y),
            schedule.epoch,
            schedule.epochs,
            schedule.within_epoch,
            lambda: encoder(get_target_inputs()),
            self.network.head,
            None if self._domain is None else select_rows(self._domain),
            self._domain_count,
            inputs,
            encoder,
            get_target_inputs,
        )
        if (term := self.penalty(step)) is not None:
            self._add_term(term)
            self.adapted = self.adapted or _has_nonzero_gradient(term, self.network)
            loss = loss + term
        loss.backward()


def _has_nonzero_gradient(term: Tensor, network: Network) -> bool:
    """Return whether `term` has a non-zero gradient with respect to any parameter of `network`.

    The graph is retained and no `.grad` is written, so the optimiser step is unaffected.
    """
    if not term.requires_grad:
        return False
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(term, parameters, retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)
