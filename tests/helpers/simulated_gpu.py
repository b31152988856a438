"""Runs the GPU code path on the CPU, under the rules of CUDA graphs."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tanbench.neural import interleaving


class SimulatedGraph(TorchDispatchMode):
    """Replays the captured operators with the same scalars and memory, without the Python code."""

    def __init__(self):
        super().__init__()
        self.calls, self.replay_count = [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        forbidden_tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        assert not forbidden_tags & set(operator.tags), f"{operator} synchronises during a capture"
        result = operator(*arguments, **keywords or {})
        if not operator.is_view:
            self.calls.append((operator, arguments, keywords or {}, result))
        return result

    def capture_begin(self):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    @torch.no_grad()
    def replay(self):
        # Unlike a real capture, this one has already run the first step.
        for operator, arguments, keywords, result in self.calls if self.replay_count else ():
            for old, new in zip(
                tree_leaves(result), tree_leaves(operator(*arguments, **keywords)), strict=True
            ):
                if old is not None and old is not new:
                    old.data.copy_(new)
        self.replay_count += 1


def simulate_gpu(monkeypatch):
    """Patch torch with `monkeypatch`, and return the name of a device that tanbench takes for a GPU."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimulatedGraph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(interleaving, "_get_stream", lambda index: index)
    return "cpu:0"
