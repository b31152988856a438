"""Maximum classifier discrepancy: an encoder G, two heads F1 and F2, and d = mean |p1 - p2| on the target.

Each batch takes three steps, where L is the sum of the heads' cross-entropies on the source.
A: min over G, F1, F2 of L.   B: min over F1, F2 of L - d.   C: min over G of d, several times.
"""

from collections.abc import Generator
from copy import deepcopy
from typing import TYPE_CHECKING

from pydantic import Field

from tanbench.api import Adaptation, AdapterSpec, Checkpoint, Params

if TYPE_CHECKING:
    from torch import Tensor, nn


class McdParams(Params):
    """Parameters of `mcd`."""

    #: The number of repetitions of step C: n in the paper.
    encoder_steps: int = Field(4, ge=1, le=100)


class McdTrainer:
    """The encoder and the two heads, with separate optimisers."""

    def __init__(self, encoder: nn.Module, heads: nn.ModuleList, learning_rate: float, device: str) -> None:
        from tanbench.neural.adam import Adam

        self.encoder, self.heads = encoder.to(device), heads.to(device)
        self.encoder_optimiser = Adam(encoder.parameters(), learning_rate, device)
        self.head_optimiser = Adam(heads.parameters(), learning_rate, device)

    def compute_loss(self, embedding: Tensor, labels: Tensor) -> Tensor:
        """Return the sum of the heads' cross-entropies on `embedding` and `labels`."""
        from torch.nn.functional import cross_entropy

        first, second = (cross_entropy(head(embedding), labels) for head in self.heads)
        return first + second

    def compute_discrepancy(self, embedding: Tensor) -> Tensor:
        """Return the mean absolute difference of the heads' probabilities on `embedding`."""
        # With two classes, both probabilities differ by the same amount.
        first, second = (head(embedding).diff().sigmoid() for head in self.heads)
        return (first - second).abs().mean()

    def train_batch(self, source: Tensor, labels: Tensor, target: Tensor, encoder_steps: int) -> Tensor:
        """Run steps A and B, then step C `encoder_steps` times, on `source`, `labels` and `target`.

        Returns the mean loss per head in step A, and the discrepancy before the first step C.
        """
        import torch

        loss = self.compute_loss(self.encoder(source), labels)
        loss.backward()
        self.encoder_optimiser.step()
        self.head_optimiser.step()

        with torch.no_grad():
            source_embedding = self.encoder(source)
        # Step B does not update the encoder, so the first step C reuses this forward pass.
        target_embedding = self.encoder(target)
        discrepancy = self.compute_discrepancy(target_embedding.detach())
        (self.compute_loss(source_embedding, labels) - discrepancy).backward()
        self.head_optimiser.step()

        discrepancies = []
        for repeat in range(encoder_steps):
            discrepancies.append(
                self.compute_discrepancy(self.encoder(target) if repeat else target_embedding)
            )
            discrepancies[-1].backward()
            self.encoder_optimiser.step()
        self.head_optimiser.zero_grad()
        return torch.stack([loss / 2, discrepancies[0]]).detach()


def _train_epochs(params: McdParams, adaptation: Adaptation) -> Generator[Checkpoint]:
    import torch

    from tanbench.neural.cuda_graphs import create_replay, supports_cuda_graph
    from tanbench.neural.model import NetworkModel, create_network, infer_embedding_width, set_seed
    from tanbench.neural.trainer import RowSampler

    learner, streams, device = adaptation.classifier, adaptation.streams, adaptation.classifier.device
    assert learner.encoder
    network = create_network(learner.encoder, learner.params, adaptation.source.x.shape[1], streams)
    template_module = deepcopy(network)
    width = infer_embedding_width(network.encoder, adaptation.source.x.shape[1])
    set_seed(streams.seed("second head"))
    heads = torch.nn.ModuleList([deepcopy(network.head), torch.nn.Linear(width, 2)])
    trainer = McdTrainer(network.encoder, heads, learner.params.learning_rate, device)
    x, y, unlabelled = (
        torch.tensor(values, device=device)
        for values in (adaptation.source.x, adaptation.source.y, adaptation.unlabelled)
    )
    target_sampler, totals = RowSampler(len(unlabelled), streams, device), torch.zeros(2, device=device)
    shuffle_rng, dropout_rng = streams.generator("batches"), streams.generator("dropout")

    def run_step(rows: Tensor, target_rows: Tensor) -> None:
        batch = x.index_select(0, rows), y.index_select(0, rows), unlabelled.index_select(0, target_rows)
        totals.add_(trainer.train_batch(*batch, params.encoder_steps))

    network.train()
    replay_step = create_replay(run_step) if supports_cuda_graph(network.encoder, device) else run_step
    for epoch in range(1, learner.params.epochs + 1):
        set_seed(int(dropout_rng.integers(2**62)), device)
        permutation = torch.tensor(shuffle_rng.permutation(len(x)), device=device)
        batches = permutation.split(learner.params.batch_size)
        totals.zero_()
        for rows in batches:
            replay_step(rows, torch.as_tensor(target_sampler.take(len(rows))))
        # The heads are linear, so the mean of their logits is one head with the mean of their weights.
        first, second = (head.state_dict() for head in heads)
        network.head.load_state_dict({name: (first[name] + second[name]) / 2 for name in first})
        records = dict(zip(("loss", "discrepancy"), (totals / len(batches)).tolist(), strict=True))
        yield Checkpoint(NetworkModel.from_network(network, template_module, device), records, epoch)


def train_mcd(params: McdParams, adaptation: Adaptation) -> list[Checkpoint]:
    """Train the classifier's encoder on `adaptation` with `params`. Return a checkpoint per epoch."""
    from tanbench.neural.interleaving import run_training_loops

    return run_training_loops([_train_epochs(params, adaptation)], adaptation.classifier.device)[0]


SPECS = [
    AdapterSpec(
        name="mcd",
        summary="Trains the embedding to minimise the discrepancy of two heads on the target",
        citation="Saito et al., CVPR 2018",
        params=McdParams,
        train=train_mcd,
        needs=["embedding"],
        records=("discrepancy",),
    )
]
