"""Applies a module to many rows, so that a row's output does not depend on the others."""

import numpy as np
import torch
from torch import nn

from tanbench.api import Floats
from tanbench.neural.dense import DenseLayer, list_dense_layers
from tanbench.neural.dense_kernels import apply_layer
from tanbench.neural.operations import to_array

_BATCH_SIZE = 512


@torch.no_grad()
def run_inference(module: nn.Module, x: Floats, device: str) -> Floats:
    """Return the output for the rows `x` of `module`, which is on `device`, in evaluation mode."""
    if len(x) and (layers := list_dense_layers(module)):
        return _apply_dense_layers(layers, x)
    # torch's rounding depends on the matrix shape, so the last batch is padded with zeros.
    batch_size = _BATCH_SIZE if device == "cpu" else 16 * _BATCH_SIZE
    padded = np.zeros((max(1, -(-len(x) // batch_size)) * batch_size, x.shape[1]), np.float32)
    padded[: len(x)] = x
    outputs = map(module.eval(), torch.from_numpy(padded).to(device).split(batch_size))
    return torch.cat(list(outputs))[: len(x)].cpu().numpy()


def _apply_dense_layers(layers: list[DenseLayer], x: Floats) -> Floats:
    parameters = [list(map(to_array, layer.get_parameters())) for layer in layers]
    outputs = []
    for start in range(0, len(x), _BATCH_SIZE):
        values = np.array(x[start : start + _BATCH_SIZE], np.float32, order="C")
        for layer, (weight, bias) in zip(layers, parameters, strict=True):
            values, _ = apply_layer(values, weight, bias, 0.0 if layer.activation else None)
        outputs.append(values)
    return np.concatenate(outputs)
