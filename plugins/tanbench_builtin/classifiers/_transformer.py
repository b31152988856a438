"""The torch module of `flow-transformer`."""

import torch
from torch import Tensor, nn


class FeatureTransformer(nn.Module):
    """A transformer encoder with one token per feature, and mean pooling."""

    supports_cuda_graph = True

    def __init__(
        self, feature_count: int, width: int, heads: int, layers: int, feedforward: int, dropout: float
    ) -> None:
        super().__init__()
        # Token i is direction[i] * x[i] + offset[i].
        self.direction = nn.Parameter(torch.empty(width, feature_count, 1).uniform_(-1, 1))
        self.offset = nn.Parameter(torch.empty(width, feature_count, 1).uniform_(-1, 1))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        )

    def forward(self, x: Tensor) -> Tensor:
        # In memory, the tokens are (channel, token, row), which is the order of the layers' CPU path.
        tokens = (x.T.contiguous() * self.direction).add_(self.offset)
        encoded = self.layers(tokens.permute(1, 2, 0)).permute(2, 0, 1)
        return (encoded.sum(1) / x.shape[1]).T.contiguous()
