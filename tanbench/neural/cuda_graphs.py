"""Replays a training step as a CUDA graph. Launching a small step's kernels takes longer than they run."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from tanbench.neural.layers import has_hooks

#: The layers of these modules run the same kernels for all inputs of one shape.
_STATIC_MODULES = {
    "tanbench.neural.dense",
    "tanbench.neural.layers",
    "tanbench.neural.transformer",
    *(
        f"torch.nn.modules.{name}"
        for name in ("activation", "container", "conv", "dropout", "flatten", "linear", "normalization")
    ),
}


def supports_cuda_graph(module: nn.Module, device: str) -> bool:
    """Return whether `device` is a GPU, and every part of `module` is a known layer or declares support.

    A part declares it with `supports_cuda_graph = True`. A graph would freeze what it computes in Python.
    """
    return device != "cpu" and all(
        (type(part).__module__ in _STATIC_MODULES or getattr(part, "supports_cuda_graph", False))
        and not has_hooks(part)
        for part in module.modules()
    )


def create_replay(function: Callable[..., None]) -> Callable[..., None]:
    """Return a replacement of `function`, which takes tensors or None and stores its results in place.

    The first call for each combination of shapes runs normally, and later ones are replayed. All calls must
    be on one CUDA stream, other than the default one.
    """
    graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Any]] | None] = {}

    def replay(*arguments: Tensor | None) -> None:
        key = tuple(None if argument is None else argument.shape for argument in arguments)
        if key not in graphs:
            graphs[key] = None
            return function(*arguments)
        graph, buffers = graphs[key] = graphs[key] or _capture_graph(function, arguments)
        for buffer, argument in zip(buffers, arguments, strict=True):
            if buffer is not None:
                buffer.copy_(argument)
        graph.replay()

    return replay


def _capture_graph(
    function: Callable[..., None], arguments: tuple[Tensor | None, ...]
) -> tuple[torch.cuda.CUDAGraph, list[Any]]:
    buffers = [None if argument is None else argument.clone() for argument in arguments]
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        function(*buffers)
    finally:
        graph.capture_end()
    return graph, buffers
