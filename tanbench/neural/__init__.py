"""Toolkit for torch plugins: the shared training loop. Importing this package does not import torch.

Its other modules do, so import them inside the function that needs them.
"""

from tanbench.neural.classifier import torch_classifier
from tanbench.neural.params import NetworkParams
from tanbench.neural.penalty import ClosedFormPenalty, Penalty, Schedule, Step

__all__ = ["ClosedFormPenalty", "NetworkParams", "Penalty", "Schedule", "Step", "torch_classifier"]
