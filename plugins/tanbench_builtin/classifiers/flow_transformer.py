"""A transformer encoder with one token per feature, and mean pooling."""

from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from tanbench.neural import NetworkParams, torch_classifier

if TYPE_CHECKING:
    from torch import nn


class TransformerParams(NetworkParams):
    """Parameters of `flow-transformer`."""

    width: int = Field(32, ge=1, le=4096)
    heads: int = Field(4, ge=1)
    layers: int = Field(2, ge=1, le=64)
    feedforward: int = Field(64, ge=1, le=16_384)
    dropout: float = Field(0.1, ge=0, lt=1)
    epochs: int = Field(10, ge=1, le=10_000)

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


def create_encoder(params: TransformerParams, feature_count: int) -> nn.Module:
    """Return a transformer with the sizes in `params`, for `feature_count` tokens."""
    from tanbench_builtin.classifiers._transformer import FeatureTransformer

    return FeatureTransformer(
        feature_count, params.width, params.heads, params.layers, params.feedforward, params.dropout
    )


SPECS = [
    torch_classifier(
        "flow-transformer",
        create_encoder,
        version="2",
        params=TransformerParams,
        summary="A transformer encoder with one token per feature",
        citation="After Ha Thanh, PLOS ONE 21(4) e0346801, 2026; the sizes are ours",
        cost=lambda params: 20 * params.layers * params.epochs,
    )
]
