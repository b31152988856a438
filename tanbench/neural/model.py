"""The encoder-and-head network, and the model that a checkpoint of it stores."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tanbench.api import Floats, OnnxGraph, SoftmaxModel, Streams
from tanbench.neural.dense import Sequential
from tanbench.neural.inference import run_inference
from tanbench.neural.layers import Dropout
from tanbench.neural.transformer import TransformerEncoderLayer

#: Subclasses that replace torch's layers in every encoder. They add no state.
_FASTER_LAYERS: dict[type, type] = {
    nn.Dropout: Dropout,
    nn.Sequential: Sequential,
    nn.TransformerEncoderLayer: TransformerEncoderLayer,
}


class Network(nn.Module):
    """An `encoder` from features to an embedding, and a `head` from that to class logits (benign first)."""

    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of each row of `x`."""
        return self.head(self.encoder(x))


def _to_sequence(network: Network) -> nn.Module:
    """Return `network` as a sequence of layers, unless it is a subclass, which may compute something else."""
    return nn.Sequential(network.encoder, network.head) if type(network) is Network else network


def infer_embedding_width(encoder: nn.Module, feature_count: int) -> int:
    """Return the output width of `encoder` for rows of `feature_count` features, and set evaluation mode."""
    with torch.no_grad():
        shape = encoder.eval()(torch.zeros(2, feature_count)).shape
    if len(shape) != 2 or shape[0] != 2:
        raise ValueError(f"the encoder must map (rows, features) to (rows, width), not to {tuple(shape)}")
    return shape[1]


def create_network(
    create_encoder: Callable[[Any, int], nn.Module],
    params: Any,
    feature_count: int,
    streams: Streams,
    class_count: int = 2,
) -> Network:
    """Return `create_encoder(params, feature_count)` with a linear head of `class_count` outputs.

    The initial weights are seeded from `streams`, so they are equal for every method of a task.
    """
    set_seed(streams.seed("weights"))
    encoder = create_encoder(params, feature_count)
    for module in encoder.modules():
        if faster_type := _FASTER_LAYERS.get(type(module)):
            module.__class__ = faster_type
    return Network(encoder, nn.Linear(infer_embedding_width(encoder, feature_count), class_count))


def set_seed(seed: int, device: str = "cpu") -> None:
    """Set `seed` on torch's CPU generator, and on the CUDA generator if `device` is "cuda"."""
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch on one thread, for reproducible rounding, and flush denormal numbers, which are slow."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


@dataclass(frozen=True)
class NetworkModel:
    """The weights of a network at one checkpoint."""

    #: A CPU module that all checkpoints of a fit share. `state` is loaded into it before each use.
    template_module: Network
    state: Mapping[str, NDArray[Any]]
    device: str

    @classmethod
    def from_network(cls, network: Network, template_module: Network, device: str) -> NetworkModel:
        """Copy the weights of `network`, to score on `device`. `template_module` is an untrained CPU copy."""
        state = {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}
        return cls(template_module, state, device)

    def copy_network(self) -> Network:
        """Return an independent network with this checkpoint's weights."""
        return deepcopy(self._load_state())

    def score(self, x: Floats) -> Floats:
        """Return the attack logit minus the benign logit for each row of `x`."""
        logits = self.compute_logits(x)
        return logits[:, 1] - logits[:, 0]

    def compute_logits(self, x: Floats) -> Floats:
        """Return the network's output for each row of `x`."""
        return self._run_inference(x, _to_sequence).astype(np.float64)

    def embed(self, x: Floats) -> Floats:
        """Return the encoder's output for each row of `x`."""
        return self._run_inference(x, lambda network: network.encoder)

    def add_to_onnx(self, graph: OnnxGraph, input_name: str) -> str:
        """Add the computation of `score` on the tensor `input_name` to `graph`."""
        from tanbench.neural.onnx_export import export_module

        module = export_module(self.copy_network(), graph.infer_column_count(input_name))
        logits = graph.add_cast(graph.add_model(input_name, module), np.float64)
        return graph.add_node("MatMul", logits, [-1.0, 1.0])

    def _load_state(self) -> Network:
        state = {name: torch.from_numpy(value) for name, value in self.state.items()}
        self.template_module.load_state_dict(state)
        return self.template_module

    def _run_inference(self, x: Floats, get_module: Callable[[Network], nn.Module]) -> Floats:
        device = self.device if self.device == "cpu" or torch.cuda.is_available() else "cpu"
        network = self._load_state() if device == "cpu" else self.copy_network().to(device)
        with use_single_thread():
            return run_inference(get_module(network), x, device)


@dataclass(frozen=True)
class MulticlassNetworkModel(SoftmaxModel):
    """A checkpoint of a network that was trained on attack families."""

    network_model: NetworkModel

    def compute_logits(self, x: Floats) -> Floats:
        """Return the logit of each class, for each row of `x`."""
        return self.network_model.compute_logits(x)

    def embed(self, x: Floats) -> Floats:
        """Return the encoder's output for each row of `x`."""
        return self.network_model.embed(x)

    def copy_network(self) -> Network:
        """Return an independent network with this checkpoint's weights."""
        return self.network_model.copy_network()
