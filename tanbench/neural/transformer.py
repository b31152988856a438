"""torch's encoder layer, with a faster CPU path for short sequences.

A head's channels and the tokens are too few to fill vector registers, so that path vectorises along the rows
of the batch. It takes them in blocks that fit in the cache.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tanbench.neural.layers import has_hooks
from tanbench.neural.operations import supports_kernels
from tanbench.neural.transformer_kernels import LANE_COUNT
from tanbench.neural.transformer_operations import Attention, ReluDropout, ResidualNorm

#: Above these sizes, torch's attention by matrix products is used.
_MAX_TOKENS, _MAX_HEAD_WIDTH = 128, 32


def _apply_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias[:, None], weight.expand(len(x), -1, -1), x)


class TransformerEncoderLayer(nn.TransformerEncoderLayer):
    """Equivalent to its base class. It is fastest if the input's strides ascend: row, token, channel."""

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,  # noqa: FBT001, FBT002
    ) -> Tensor:
        """Encode `src`. With `src_mask`, `src_key_padding_mask` or `is_causal`, the base class does."""
        if src_mask is not None or src_key_padding_mask is not None or is_causal or not self._supports(src):
            return super().forward(src, src_mask, src_key_padding_mask, is_causal)
        is_batch_first = self.self_attn.batch_first
        x = src.permute(2, 1, 0) if is_batch_first else src.permute(2, 0, 1)
        channel_count, token_count, row_count = x.shape
        if padding := -row_count % LANE_COUNT:
            x = nn.functional.pad(x, (0, padding))
        blocks = x.unflatten(2, (-1, LANE_COUNT)).permute(2, 0, 1, 3).contiguous()
        encoded = self._encode_blocks(blocks.flatten(2), token_count).view(blocks.shape)
        x = encoded.permute(1, 2, 0, 3).reshape(channel_count, token_count, -1)
        x = x[..., :row_count] if padding else x
        return x.permute(2, 1, 0) if is_batch_first else x.permute(1, 2, 0)

    def _supports(self, src: Tensor) -> bool:
        return (
            supports_kernels(src)
            and src.dim() == 3
            and src.shape[self.self_attn.batch_first] <= _MAX_TOKENS
            and self.self_attn.head_dim <= _MAX_HEAD_WIDTH
            and (self.activation is nn.functional.relu and not self.norm_first)
            and (type(self.norm1), type(self.norm2)) == (nn.LayerNorm, nn.LayerNorm)
            and (type(self.linear1), type(self.linear2)) == (nn.Linear, nn.Linear)
            and type(self.self_attn) is nn.MultiheadAttention
            and self.linear1.bias is not None
            and not any(map(has_hooks, self.children()))
        )

    def _encode_blocks(self, x: Tensor, token_count: int) -> Tensor:
        def add_branch(x: Tensor, hidden: Tensor, linear: Any, dropout: nn.Dropout, norm: Any) -> Tensor:
            branch = _apply_linear(hidden, linear.weight, linear.bias)
            return ResidualNorm(norm.eps, dropout.p * dropout.training)(x, branch, norm.weight, norm.bias)

        attention = self.self_attn
        attended = Attention(attention.num_heads, token_count, attention.dropout * attention.training)(
            _apply_linear(x, attention.in_proj_weight, attention.in_proj_bias)
        )
        x = add_branch(x, attended, attention.out_proj, self.dropout1, self.norm1)
        hidden = ReluDropout(self.dropout.p * self.dropout.training)(
            _apply_linear(x, self.linear1.weight, self.linear1.bias)
        )
        return add_branch(x, hidden, self.linear2, self.dropout2, self.norm2)
