"""Runs several fits at once in one thread. A small network leaves most of a GPU idle.

Each fit launches the same kernels as it would alone, on a CUDA stream of its own. Stacking their weights
would instead make a fit's rounding depend on the other fits.
"""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from functools import cache

import torch

from tanbench.api import Checkpoint
from tanbench.neural.model import use_single_thread

#: Yields its checkpoints, and None where it would next wait for the GPU.
type TrainingLoop = Generator[Checkpoint | None]


@cache
def _get_stream(_index: int) -> torch.cuda.Stream:
    # Reused, since cuBLAS keeps a workspace for each stream.
    return torch.cuda.Stream()


def run_training_loops(loops: Sequence[TrainingLoop], device: str) -> list[list[Checkpoint]]:
    """Advance `loops`, which train on `device`, in turn. Return the checkpoints of each.

    A loop must seed torch's generators after each None, and must not yield inside a torch context manager.
    """
    histories: list[list[Checkpoint]] = [[] for _ in loops]
    queue = deque(range(len(loops)))
    try:
        with use_single_thread():
            while queue:
                index = queue.popleft()
                with nullcontext() if device == "cpu" else torch.cuda.stream(_get_stream(index)):
                    for checkpoint in loops[index]:
                        if checkpoint is None:
                            queue.append(index)
                            break
                        histories[index].append(checkpoint)
    finally:
        if device != "cpu":
            torch.cuda.synchronize()
            for loop in loops:
                loop.close()
            # Each CUDA graph had a memory pool that no other can reuse.
            torch.cuda.empty_cache()
    return histories
