"""Deep CORAL: ||Cov(source) - Cov(target)||^2 / 4k^2 on embeddings of width k (Jin, equation 2)."""

from typing import TYPE_CHECKING

from pydantic import Field

from tanbench.api import AdapterSpec, Params
from tanbench.neural import ClosedFormPenalty, Schedule

if TYPE_CHECKING:
    from torch import Tensor


class CoralParams(Params):
    """Parameters of `deep-coral`."""

    weight: float = Field(1.0, ge=0)


class CoralPenalty(ClosedFormPenalty):
    """The CORAL loss, times `weight`."""

    def __init__(self, weight: float) -> None:
        self._weight = weight

    def compute_coefficient(self, schedule: Schedule) -> float:
        """Return the weight, at every `schedule`."""
        return self._weight

    def compute_gradient(self, embeddings: Tensor, coefficient: float | Tensor) -> tuple[Tensor, Tensor]:
        """Return `coefficient` times the loss of `embeddings`, and its gradient. A single row gives 0."""
        if embeddings.is_cpu:
            from tanbench_builtin.adapters._coral_kernels import compute_gradient

            return compute_gradient(embeddings, float(coefficient))
        domains = embeddings.unflatten(0, (2, -1))
        _, count, width = domains.shape
        centred, degrees_of_freedom = domains - domains.mean(1, keepdim=True), max(1, count - 1)
        difference = -(centred.mT @ centred).diff(dim=0)[0] / degrees_of_freedom
        gradient = centred @ (difference * (coefficient / (width**2 * degrees_of_freedom)))
        gradient[1] *= -1
        return difference.square().sum() * (coefficient / (4 * width**2)), gradient.flatten(0, 1)


SPECS = [
    AdapterSpec(
        name="deep-coral",
        summary="Penalises the difference between the embeddings' covariances",
        citation="Sun and Saenko, ECCV Workshops 2016",
        params=CoralParams,
        penalty=lambda params, _width: CoralPenalty(params.weight),
    )
]
