"""The operators."""

from collections.abc import Sequence

from torch import Tensor

from epic_kernels import reference
from epic_kernels.weights import Attention, Embedding, Mlp


def pool(windows: Tensor, *, backend: str = "auto") -> list[Tensor]:
    return reference.pool(windows)


def pool_attention(
    windows: Tensor, embedding: Embedding, weights: Attention, heads: int, *, backend: str = "auto"
) -> list[Tensor]:
    return reference.pool_attention(windows, embedding, weights, heads)


def attention_block(tokens: Sequence[Tensor], weights: Attention, heads: int, *, backend: str = "auto") -> list[Tensor]:
    return reference.attention_block(tokens, weights, heads)


def mlp_block(tokens: Sequence[Tensor], weights: Mlp, *, backend: str = "auto") -> list[Tensor]:
    return reference.mlp_block(tokens, weights)


def norm_mean(tokens: Tensor, *, backend: str = "auto") -> Tensor:
    return reference.norm_mean(tokens)


def adamw(
    weight: Tensor,
    working: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    rates: Tensor,
    decay: bool,
    *,
    backend: str = "auto",
) -> None:
    reference.adamw(weight, working, gradient, mean, square, rates, decay)
