"""Pre-norm Transformer encoders of one width, run side by side.

Parameters are [members, encoders, scales, ...]. The operators see members and encoders as one axis of groups.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import epic_kernels as ops
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.parameters import Initialiser


class Layer(nn.Module):
    """The weights of `y = x + MSA(LN(x))` and of `y + MLP(LN(y))`."""

    def __init__(self, new: Initialiser, stack: tuple[int, int], width: int, hidden: int) -> None:
        super().__init__()
        self.attention_gain = new.constant(*stack, width, value=1.0)
        self.attention_shift = new.constant(*stack, width)
        self.qkv_weight = new.matrix(*stack, 3 * width, width, fan_in=width)
        self.out_weight = new.matrix(*stack, width, width, fan_in=width)
        self.mlp_gain = new.constant(*stack, width, value=1.0)
        self.mlp_shift = new.constant(*stack, width)
        self.up_weight = new.matrix(*stack, hidden, width, fan_in=width)
        self.up_bias = new.constant(*stack, hidden)
        self.down_weight = new.matrix(*stack, hidden, width, fan_in=hidden)
        self.down_bias = new.constant(*stack, width)

    def attention(self, dtype: torch.dtype) -> ops.Attention:
        weights = self.attention_gain, self.attention_shift, self.qkv_weight, self.out_weight
        return ops.Attention(*_grouped(weights, dtype))

    def mlp(self, dtype: torch.dtype) -> ops.Mlp:
        weights = self.mlp_gain, self.mlp_shift, self.up_weight, self.up_bias, self.down_weight, self.down_bias
        return ops.Mlp(*_grouped(weights, dtype))


class Encoders(nn.Module):
    """`count` encoders at each of `scales` scales, each with its own weights."""

    def __init__(self, new: Initialiser, settings: Settings, count: int, scales: int, width: int, backend: str) -> None:
        super().__init__()
        stack = count, scales
        self.heads, self.backend = settings.heads, backend
        self.layers = nn.ModuleList(Layer(new, stack, width, settings.mlp_width) for _ in range(settings.layers))
        self.projects = bool(settings.encoder_width)
        if self.projects:
            self.last_weight = new.matrix(*stack, width, settings.encoder_width, fan_in=width)
            self.last_bias = new.constant(*stack, settings.encoder_width)
        self.last_gain = new.constant(*stack, settings.encoder_width or width, value=1.0)
        self.last_shift = new.constant(*stack, settings.encoder_width or width)

    def forward(self, inputs: Sequence[Tensor], dtype: torch.dtype, embedding: ops.Embedding | None = None) -> Tensor:
        """Encode tokens [G, B, T, D] per scale, or with `embedding` one tensor of windows, to [M, B, features]."""
        tokens = inputs
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            if depth == 0 and embedding is not None:
                tokens = ops.pool_attention(
                    inputs[0], embedding, layer.attention(dtype), self.heads, backend=self.backend
                )
            else:
                tokens = ops.attention_block(tokens, layer.attention(dtype), self.heads, backend=self.backend)
            tokens = ops.mlp_block(tokens, layer.mlp(dtype), backend=self.backend)
        if self.projects:
            weight, bias = _grouped((self.last_weight, self.last_bias), dtype)
            tokens = [
                torch.baddbmm(bias[:, s, None], x.flatten(1, 2).to(dtype), weight[:, s]).unflatten(1, x.shape[1:3])
                for s, x in enumerate(tokens)
            ]
        # The last norm's gain and shift commute with the mean over tokens, and are cheaper after it.
        means = torch.stack([ops.norm_mean(x, backend=self.backend) for x in tokens], 1)  # [G, S, B, D]
        means = means.unflatten(0, self.last_gain.shape[:2]).permute(0, 3, 1, 2, 4).flatten(2)
        return torch.addcmul(self.last_shift.flatten(1)[:, None], means, self.last_gain.flatten(1)[:, None])


def _grouped(weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [weight.flatten(0, 1).to(dtype) for weight in weights]
