"""The parts of the modules: initial weights, a Transformer layer, and encoders that run side by side.

Parameters are [members, encoders, scales, ...]. The operators see members and encoders as one axis of groups.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from epic_kernels import operators
from epic_kernels.weights import Attention, Embedding, Mlp


class Initialiser:
    """Makes [members, *shape] tensors. Each member draws from its own generator, so its companions do not matter.

    Without seeds there is one member, which draws from PyTorch's global generator.
    """

    def __init__(self, seeds: Sequence[int] | None = None) -> None:
        self._generators = [None] if seeds is None else [torch.Generator().manual_seed(seed) for seed in seeds]

    def constant(self, *shape: int, value: float = 0.0) -> nn.Parameter:
        return nn.Parameter(torch.full((len(self._generators), *shape), value))

    def matrix(self, *shape: int, fan_in: int) -> nn.Parameter:
        """As `nn.Linear` starts."""
        bound = fan_in**-0.5
        return nn.Parameter(self._draw(shape, lambda x, generator: x.uniform_(-bound, bound, generator=generator)))

    def gaussian_transform(self, *shape: int) -> tuple[Tensor, Tensor]:
        """The frequency `W / s` [..., inputs, width] and the phase `b` [..., width] of `cos(x W / s + b)`."""
        *leading, inputs, width = shape
        frequency = self._draw(shape, lambda x, generator: x.normal_(0, math.sqrt(2 / inputs), generator=generator))
        phase = self._draw((*leading, width), lambda x, generator: x.uniform_(0, math.tau, generator=generator))
        return frequency, phase

    def _draw(self, shape: Sequence[int], fill: Callable[[Tensor, torch.Generator | None], Tensor]) -> Tensor:
        values = torch.empty(len(self._generators), *shape)
        if not values.is_meta:
            for member, generator in zip(values, self._generators, strict=True):
                member.copy_(fill(torch.empty(shape, device="cpu"), generator))
        return values


class AttentionWeights(nn.Module):
    """The weights of `x + MSA(LN(x))`. `stack` is the number of encoders and of scales."""

    def __init__(self, new: Initialiser, stack: tuple[int, int], width: int) -> None:
        super().__init__()
        self.attention_gain = new.constant(*stack, width, value=1.0)
        self.attention_shift = new.constant(*stack, width)
        self.qkv_weight = new.matrix(*stack, 3 * width, width, fan_in=width)
        self.out_weight = new.matrix(*stack, width, width, fan_in=width)

    def attention(self, dtype: torch.dtype) -> Attention:
        weights = self.attention_gain, self.attention_shift, self.qkv_weight, self.out_weight
        return Attention(*_grouped(weights, dtype))


class Layer(AttentionWeights):
    """Those of `y + MLP(LN(y))` as well."""

    def __init__(self, new: Initialiser, stack: tuple[int, int], width: int, hidden: int) -> None:
        super().__init__(new, stack, width)
        self.mlp_gain = new.constant(*stack, width, value=1.0)
        self.mlp_shift = new.constant(*stack, width)
        self.up_weight = new.matrix(*stack, hidden, width, fan_in=width)
        self.up_bias = new.constant(*stack, hidden)
        self.down_weight = new.matrix(*stack, hidden, width, fan_in=hidden)
        self.down_bias = new.constant(*stack, width)

    def mlp(self, dtype: torch.dtype) -> Mlp:
        weights = self.mlp_gain, self.mlp_shift, self.up_weight, self.up_bias, self.down_weight, self.down_bias
        return Mlp(*_grouped(weights, dtype))


class Encoders(nn.Module):
    """Pre-norm Transformer encoders of one width, each with its own weights, and each ending in a mean over tokens."""

    def __init__(
        self,
        new: Initialiser,
        stack: tuple[int, int],
        width: int,
        *,
        heads: int,
        layers: int,
        mlp_width: int,
        encoder_width: int,
        backend: str,
    ) -> None:
        super().__init__()
        self.heads, self.backend = heads, backend
        self.layers = nn.ModuleList(Layer(new, stack, width, mlp_width) for _ in range(layers))
        self.projects = bool(encoder_width)
        if self.projects:
            self.last_weight = new.matrix(*stack, width, encoder_width, fan_in=width)
            self.last_bias = new.constant(*stack, encoder_width)
        self.last_gain = new.constant(*stack, encoder_width or width, value=1.0)
        self.last_shift = new.constant(*stack, encoder_width or width)
        self.features = math.prod(self.last_gain.shape[1:])

    def forward(self, inputs: Sequence[Tensor], dtype: torch.dtype, embedding: Embedding | None = None) -> Tensor:
        """Encode tokens [G, B, T, D] per scale, or with `embedding` one tensor of windows, to [M, B, features]."""
        tokens, heads, backend = inputs, self.heads, self.backend
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            if depth == 0 and embedding is not None:
                tokens = operators.pool_attention(inputs[0], embedding, layer.attention(dtype), heads, backend=backend)
            else:
                tokens = operators.attention_block(tokens, layer.attention(dtype), heads, backend=backend)
            tokens = operators.mlp_block(tokens, layer.mlp(dtype), backend=backend)
        if self.projects:
            weight, bias = _grouped((self.last_weight, self.last_bias), dtype)
            tokens = [
                torch.baddbmm(bias[:, s, None], x.flatten(1, 2).to(dtype), weight[:, s]).unflatten(1, x.shape[1:3])
                for s, x in enumerate(tokens)
            ]
        # The last norm's gain and shift commute with the mean over tokens, and are cheaper after it.
        means = torch.stack([operators.norm_mean(x, backend=backend) for x in tokens], 1)  # [G, S, B, D]
        means = means.unflatten(0, self.last_gain.shape[:2]).permute(0, 3, 1, 2, 4).flatten(2)
        return torch.addcmul(self.last_shift.flatten(1)[:, None], means, self.last_gain.flatten(1)[:, None])


def _grouped(weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [weight.flatten(0, 1).to(dtype) for weight in weights]
