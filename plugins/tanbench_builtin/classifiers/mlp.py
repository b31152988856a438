"""The multilayer perceptron of Jin's Table 3."""

from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from tanbench.neural import NetworkParams, torch_classifier

if TYPE_CHECKING:
    from torch import nn


class MlpParams(NetworkParams):
    """Parameters of `mlp`."""

    hidden: list[Annotated[int, Field(ge=1, le=16_384)]] = Field([128, 128], min_length=1)
    dropout: float = Field(0.0, ge=0, lt=1)


def create_encoder(params: MlpParams, feature_count: int) -> nn.Module:
    """Return ReLU layers of widths `params.hidden`, for `feature_count` inputs."""
    from torch import nn

    layers: list[nn.Module] = []
    for input_width, output_width in pairwise([feature_count, *params.hidden]):
        layers += [nn.Linear(input_width, output_width), nn.ReLU(inplace=True)]
        layers += [nn.Dropout(params.dropout)] if params.dropout else []
    return nn.Sequential(*layers)


SPECS = [
    torch_classifier(
        "mlp",
        create_encoder,
        params=MlpParams,
        summary="A multilayer perceptron with ReLU and a linear head",
        citation="Jin, Sensors 26(4) 1184, 2026, Table 3",
    )
]
