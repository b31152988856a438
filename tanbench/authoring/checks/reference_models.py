"""Two small classifiers for checking adapters and selectors, independent of the installed plugins."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tanbench.api import ClassifierSpec, Floats, Learner, Params, Training, sigmoid
from tanbench.authoring.check_results import CheckSkippedError
from tanbench.authoring.checks.synthetic_data import STREAMS
from tanbench.neural import NetworkParams, torch_classifier
from tanbench.protocol.adaptation import create_learner


class LinearParams(Params):
    """Parameters of the linear reference classifier."""

    step_count: int = 100


@dataclass(frozen=True)
class _LinearModel:
    #: The last element is the bias.
    weights: Floats

    def score(self, x: Floats) -> Floats:
        return x @ self.weights[:-1] + self.weights[-1]


def _fit_linear_model(params: LinearParams, training: Training) -> _LinearModel:
    """Fit logistic regression by full-batch gradient descent."""
    x = np.column_stack([training.x, np.ones(len(training.x))])
    weights = training.start.weights if isinstance(training.start, _LinearModel) else np.zeros(x.shape[1])
    learning_rate = 4 / np.square(x).sum(axis=1).mean()
    for _ in range(params.step_count):
        residuals = sigmoid(x @ weights) - training.y
        weights = weights - learning_rate * np.average(
            x * residuals[:, None], axis=0, weights=training.weights
        )
    return _LinearModel(weights)


def _build_encoder(_params: NetworkParams, feature_count: int) -> Any:
    from torch import nn

    return nn.Sequential(nn.Linear(feature_count, 32), nn.ReLU())


LINEAR_SPEC = ClassifierSpec(
    name="linear", fit=_fit_linear_model, abilities=("probabilities", "weights", "continue", "threads")
)
_NETWORK_SPEC = torch_classifier("network", _build_encoder)


def create_reference_learner(required_abilities: Collection[str]) -> Learner:
    """Return the linear learner if it has `required_abilities`, else the network, which imports torch."""
    for spec, params in (
        (LINEAR_SPEC, LinearParams()),
        (_NETWORK_SPEC, NetworkParams(batch_size=256, learning_rate=3e-3)),
    ):
        if set(required_abilities) <= set(spec.abilities):
            return create_learner(spec, params, STREAMS)
    raise CheckSkippedError(
        f"No reference classifier has the abilities {sorted(required_abilities)}. Test the plugin in a suite."
    )
