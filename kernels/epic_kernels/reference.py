"""The PyTorch definition of every operator. With `cpu.py`, it is also the back end on a CPU."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from epic_kernels.weights import NORM_EPSILON, SCALES, Attention, Embedding, Mlp, by_scale

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # queries, keys and values, each [sequences, heads, T, head]

ADAM_EPSILON = 1e-8


def by_matmul(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def by_sdpa(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v)


def by_length(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Plain matmuls beat every SDPA back end on short sequences (measured on an H100 and on a CPU)."""
    return by_matmul(q, k, v) if q.shape[-2] <= 64 else by_sdpa(q, k, v)


def pool(windows: Tensor, scales: int = SCALES) -> list[Tensor]:
    flat = windows.reshape(-1, 1, *windows.shape[-2:])
    coarse = [F.avg_pool2d(flat, (1 << scale, 1), ceil_mode=True) for scale in range(1, scales)]
    return [windows, *(x.reshape(*windows.shape[:-2], *x.shape[-2:]) for x in coarse)]


def patches(series: Tensor, size: int) -> Tensor:
    """[M, B, L, C] to [M, B, T, size], with zeros after the end of a partial patch."""
    flat = series.flatten(2)
    if missing := -flat.shape[2] % size:
        flat = F.pad(flat, (0, missing))
    return flat.unflatten(2, (-1, size))


def embed(pooled: Sequence[Tensor], embedding: Embedding) -> list[Tensor]:
    """Each scale's [M, B, L, C] to its [G, B, T, D]."""
    tokens = []
    for scale, (weight, bias) in enumerate(by_scale(embedding[:2])):
        cut = patches(pooled[scale].to(weight.dtype), weight.shape[1])
        rows = cut.flatten(1, 2)
        x = torch.baddbmm(bias[:, None], rows, weight)
        if embedding.frequency is not None and embedding.phase is not None:
            gaussian = torch.baddbmm(embedding.phase[:, scale, None], rows, embedding.frequency[:, scale]).cos()
            x = torch.stack([x, gaussian], 1).flatten(0, 1)
        tokens.append(x.unflatten(1, cut.shape[1:3]) + embedding.position[: cut.shape[2]])
    return tokens


def norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """[G, rows, D] to the same, in the dtype of the weights."""
    return torch.addcmul(shift[:, None], _standardise(x).to(gain.dtype), gain[:, None])


def attention(qkv: Tensor, heads: int, attend: Attend = by_length) -> Tensor:
    q, k, v = (
        x.transpose(1, 2) for x in qkv.reshape(-1, qkv.shape[-2], 3, heads, qkv.shape[-1] // 3 // heads).unbind(2)
    )
    return attend(q, k, v).transpose(1, 2).reshape(*qkv.shape[:-1], -1)


def attention_block(
    tokens: Sequence[Tensor], weights: Attention, heads: int, attend: Attend = by_length
) -> list[Tensor]:
    result = []
    for x, (gain, shift, qkv, out) in zip(tokens, by_scale(weights), strict=True):
        projected = norm(x.flatten(1, 2), gain, shift).bmm(qkv.mT)
        mixed = attention(projected.unflatten(1, x.shape[1:3]), heads, attend)
        result.append(x + mixed.flatten(1, 2).bmm(out).view(x.shape))
    return result


def pool_attention(
    windows: Tensor, embedding: Embedding, weights: Attention, heads: int, attend: Attend = by_length
) -> list[Tensor]:
    return attention_block(embed(pool(windows, weights.gain.shape[1]), embedding), weights, heads, attend)


def mlp_block(tokens: Sequence[Tensor], weights: Mlp) -> list[Tensor]:
    result = []
    for x, (gain, shift, up, up_bias, down, down_bias) in zip(tokens, by_scale(weights), strict=True):
        hidden = F.gelu(torch.baddbmm(up_bias[:, None], norm(x.flatten(1, 2), gain, shift), up.mT))
        result.append(x + torch.baddbmm(down_bias[:, None], hidden, down).view(x.shape))
    return result


def norm_mean(tokens: Tensor) -> Tensor:
    return _standardise(tokens).mean(-2)


def adamw(
    weight: Tensor, working: Tensor | None, gradient: Tensor, mean: Tensor, square: Tensor, rates: Tensor, decay: bool
) -> None:
    mean_rate, square_rate, step_size, correction, shrink = rates.unbind()
    gradient = gradient.to(weight.dtype)
    mean.lerp_(gradient, mean_rate)
    square.lerp_(gradient * gradient, square_rate)
    if decay:
        weight.mul_(1 - shrink)
    weight.addcdiv_(mean * step_size, square.sqrt().mul_(correction).add_(ADAM_EPSILON), value=-1)
    if working is not None:
        working.copy_(weight)


def _standardise(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON)
