"""The shared training loop: Adam on cross-entropy, plus an adapter's penalty."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn

from tanbench.api import Alignment, Checkpoint, Streams, Training
from tanbench.neural.adam import Adam
from tanbench.neural.cuda_graphs import create_replay, supports_cuda_graph
from tanbench.neural.inference import run_inference
from tanbench.neural.interleaving import TrainingLoop, run_training_loops
from tanbench.neural.model import (
    MulticlassNetworkModel,
    Network,
    NetworkModel,
    create_network,
    infer_embedding_width,
    set_seed,
)
from tanbench.neural.objectives import AutogradObjective, ClosedFormObjective
from tanbench.neural.operations import copy_to_device
from tanbench.neural.params import NetworkParams
from tanbench.neural.penalty import ClosedFormPenalty, Penalty, Schedule

#: The maximum number of rows per domain passed to `Penalty.records`.
_MAX_RECORD_ROWS = 8192


def train_networks(
    create_encoder: Callable[[Any, int], nn.Module], params: NetworkParams, trainings: Sequence[Training]
) -> list[list[Checkpoint]]:
    """Fit `create_encoder(params, feature_count)` and a head on each of `trainings`, which share a device.

    Returns a checkpoint per epoch for each. They do not depend on the other `trainings`.
    """
    loops = [_train_epochs(create_encoder, params, training) for training in trainings]
    return run_training_loops(loops, trainings[0].device)


def _create_initial_network(
    create_encoder: Callable[[Any, int], nn.Module], params: NetworkParams, training: Training
) -> Network:
    if training.start is None:
        feature_count = training.x.shape[1]
        return create_network(create_encoder, params, feature_count, training.streams, training.class_count)
    assert isinstance(training.start, NetworkModel | MulticlassNetworkModel)
    return training.start.copy_network()


def _train_epochs(
    create_encoder: Callable[[Any, int], nn.Module], params: NetworkParams, training: Training
) -> TrainingLoop:
    device, streams, alignment = training.device, training.streams, training.alignment
    network = _create_initial_network(create_encoder, params, training)
    template_module = deepcopy(network)
    penalty = alignment and _create_penalty(alignment, network, training)
    parameters = [*network.to(device).parameters(), *getattr(penalty, "parameters", tuple)()]
    optimiser = Adam(parameters, params.learning_rate, device)
    is_closed_form = penalty is None or isinstance(penalty, ClosedFormPenalty)
    objective = (ClosedFormObjective if is_closed_form else AutogradObjective)(network, penalty, training)

    def run_step(rows: Any, target_rows: Any, penalty_argument: Any) -> None:
        objective.compute_gradients(rows, target_rows, penalty_argument)
        optimiser.step()

    batch_size = params.batch_size
    step_count = -(-len(training.x) // batch_size)
    epochs = max(params.epochs, -(-training.min_steps // step_count))
    shuffle_rng, dropout_rng = streams.generator("batches"), streams.generator("dropout")
    record_rng = streams.generator("records")
    target_count = len(alignment.unlabelled) if alignment else 0
    target_sampler = RowSampler(target_count, streams, device)
    uses_graphs = is_closed_form and supports_cuda_graph(network.encoder, device)
    replay_step = create_replay(run_step) if uses_graphs else run_step
    for epoch in range(1, epochs + 1):
        network.train()
        objective.totals[:] = 0
        order = copy_to_device(shuffle_rng.permutation(len(training.x)), device)
        schedules = [Schedule(epoch, epochs, index / step_count) for index in range(step_count)]
        with torch.set_grad_enabled(not is_closed_form):
            for rows, seed, argument in zip(
                (order[start : start + batch_size] for start in range(0, len(order), batch_size)),
                dropout_rng.integers(2**62, size=step_count).tolist(),
                _compute_coefficients(penalty, schedules, device) if is_closed_form else schedules,
                strict=True,
            ):
                # Reseed at each step, so that a penalty's draws cannot change the source's dropout masks.
                set_seed(seed, device)
                # Until the penalty has had an effect, the step reads its gradient, which a graph cannot do.
                run = replay_step if objective.adapted or argument is None else run_step
                run(rows, target_sampler.take(len(rows)) if target_count else None, argument)
        yield None
        if epoch == epochs or not training.min_steps:
            loss_total, penalty_total = objective.totals.tolist()
            records = {"loss": loss_total / step_count}
            if alignment:
                # Other fits may have drawn from torch's generators since the last step.
                set_seed(seed, device)
                records["penalty"] = penalty_total / step_count
                records |= _compute_records(penalty, network, alignment, record_rng, device)
            model = NetworkModel.from_network(network, template_module, device)
            yield Checkpoint(
                model if training.classes is None else MulticlassNetworkModel(model),
                records,
                epoch,
                adapted=objective.adapted,
            )


class RowSampler:
    """An endless sampler of `row_count` row indices on `device`, which are reshuffled after each pass."""

    def __init__(self, row_count: int, streams: Streams, device: str) -> None:
        self._row_count, self._shuffle_rng, self._device = (
            row_count,
            streams.generator("target batches"),
            device,
        )
        self._order = self._transferred_order = np.empty(0, np.int64)

    def take(self, count: int) -> Any:
        """Return the next `count` indices, as `copy_to_device` does."""
        if len(self._order) < count:
            # Transfer many permutations at once, since each transfer synchronises with the device.
            rounds = range(-(-max(count, 1 << 16) // self._row_count))
            permutations = (self._shuffle_rng.permutation(self._row_count) for _ in rounds)
            self._order = np.concatenate([self._order, *permutations])
            self._transferred_order = copy_to_device(self._order, self._device)
        indices = self._transferred_order[:count]
        self._order, self._transferred_order = self._order[count:], self._transferred_order[count:]
        return indices


def _create_penalty(alignment: Alignment, network: Network, training: Training) -> Any:
    width = infer_embedding_width(network.encoder, training.x.shape[1])
    set_seed(training.streams.seed("penalty weights"))
    penalty = alignment.build(width)
    if isinstance(penalty, Penalty):
        penalty.create_parameters(training.x.shape[1])
    return penalty.to(training.device) if isinstance(penalty, nn.Module) else penalty


def _compute_coefficients(penalty: Any, schedules: list[Schedule], device: str) -> list[Any]:
    """Return the coefficient of `penalty` at each of `schedules`: None for 0, and a tensor on a GPU."""
    values = [0.0 if penalty is None else penalty.compute_coefficient(schedule) for schedule in schedules]
    coefficients = values if device == "cpu" else torch.tensor(values, device=device).unbind()
    return [coefficient if value else None for value, coefficient in zip(values, coefficients, strict=True)]


@torch.no_grad()
def _compute_records(
    penalty: Any, network: Network, alignment: Alignment, rng: np.random.Generator, device: str
) -> dict[str, float]:
    if getattr(type(penalty), "records", Penalty.records) is Penalty.records:
        return {}
    domains = alignment.validation, alignment.unlabelled
    count = min(_MAX_RECORD_ROWS, *map(len, domains))
    network.eval()
    samples = (x[rng.choice(len(x), count, replace=False)] for x in domains)
    embeddings = (torch.from_numpy(run_inference(network.encoder, x, device)).to(device) for x in samples)
    return {name: float(value) for name, value in penalty.records(*embeddings).items()}
