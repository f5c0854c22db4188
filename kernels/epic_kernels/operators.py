"""The operators. Each checks its arguments, then picks a kernel by shape and device, or its PyTorch reference.

`backend` is one of:

- "auto": kernels on a GPU, PyTorch elsewhere. If a GPU's tensors go to PyTorch, a warning gives the reason.
- "triton": kernels, or `NoKernelError`.
- "torch": PyTorch. "sdpa" and "matmul" are PyTorch too, with attention done only in that way.

The letters in shapes are explained in `weights.py`.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels import arguments, cpu, library, reference, regimes
from epic_kernels.weights import Attention, Embedding, Mlp

ATTEND = {
    "auto": reference.by_length,
    "triton": reference.by_length,
    "torch": reference.by_length,
    "sdpa": reference.by_sdpa,
    "matmul": reference.by_matmul,
}


class NoKernelError(RuntimeError):
    """The Triton back end was asked for, but no kernel takes this device, dtype or shape."""


def pool(windows: Tensor, *, backend: str = "auto") -> list[Tensor]:
    """[..., L, C] itself, then averaged over 2 and over 4 steps. A last, partial average is of the steps it has."""
    arguments.check_rank("windows", windows, "..., L, C")
    if not _use_kernels(backend, windows, multiplies=False):
        return reference.pool(windows)
    pooled, _ = library.wide_pool([windows.reshape(-1, *windows.shape[-2:])], 0)
    return [windows, *(x.view(*windows.shape[:-2], *x.shape[1:]) for x in pooled)]


def attention(qkv: Tensor, heads: int, *, backend: str = "auto") -> Tensor:
    """Multi-head self-attention: [..., T, 3 D], laid out as (Q K V, heads, head), to [..., T, D]."""
    arguments.check_rank("qkv", qkv, "..., T, 3 D")
    arguments.check_heads(qkv.shape[-1], heads, parts=3)
    if not _use_kernels(backend, qkv, regimes.shape_obstacle(qkv.shape[-2], qkv.shape[-1] // 3, heads)):
        return reference.attention(qkv, heads, ATTEND[backend])
    (mixed,), _ = library.wide_attention([qkv.reshape(-1, *qkv.shape[-2:])], heads)
    return mixed.view(*qkv.shape[:-1], -1)


def pool_attention(
    windows: Tensor, embedding: Embedding, weights: Attention, heads: int, *, backend: str = "auto"
) -> list[Tensor]:
    """Pool windows [M, B, L, C], embed their patches and apply `attention_block`: [G, B, T, D] per scale."""
    arguments.check_weights(weights)
    width, tokens = weights.gain.shape[2], arguments.check_embedding(windows, embedding, weights.gain)
    arguments.check_heads(width, heads)
    if not _use_kernels(backend, weights.gain, regimes.shape_obstacle(tokens, width, heads)):
        if ATTEND[backend] is reference.by_length and cpu.takes(windows, tokens, width, heads):
            return cpu.attention_block(cpu.embed(windows, embedding), weights, heads)
        return reference.pool_attention(windows, embedding, weights, heads, ATTEND[backend])
    fixed = [x for x in (windows, *embedding[2:]) if x is not None]
    if any(x.requires_grad for x in fixed):  # the embedding kernel takes these as constants
        embedded = reference.embed(pool(windows, backend=backend), embedding)
    elif regimes.regime(tokens, width, heads) == "resident":
        return library.resident_pool_attention([*weights, embedding.weight, embedding.bias, *fixed], heads)[0]
    elif regimes.uses_table(embedding.weight.shape[2], windows.shape[1], width):
        return library.wide_pool_attention([*weights, embedding.weight, embedding.bias, *fixed], heads)[0]
    else:
        embedded, _ = library.embedding([embedding.weight, embedding.bias, *fixed], 0)
    return attention_block(embedded, weights, heads, backend=backend)


def attention_block(tokens: Sequence[Tensor], weights: Attention, heads: int, *, backend: str = "auto") -> list[Tensor]:
    """`x + attention(norm(x) @ qkv.mT) @ out` for each scale's [G, B, T, D]."""
    arguments.check_weights(weights)
    arguments.check_tokens(tokens, weights.gain)
    shape = max([x.shape[2] for x in tokens]), weights.gain.shape[2], heads  # a generator would not compile
    arguments.check_heads(*shape[1:])
    if not _use_kernels(backend, weights.gain, regimes.shape_obstacle(*shape)):
        if ATTEND[backend] is reference.by_length and cpu.takes(weights.gain, *shape):
            return cpu.attention_block(tokens, weights, heads)
        return reference.attention_block(tokens, weights, heads, ATTEND[backend])
    resident = regimes.regime(*shape, mixed=tokens[0].dtype != weights.gain.dtype) == "resident"
    return (library.resident_attention if resident else library.wide_attention_block)([*weights, *tokens], heads)[0]


def mlp_block(tokens: Sequence[Tensor], weights: Mlp, *, backend: str = "auto") -> list[Tensor]:
    """`x + gelu(norm(x) @ up.mT + up_bias) @ down + down_bias` for each scale's [G, B, T, D]."""
    arguments.check_weights(weights)
    arguments.check_tokens(tokens, weights.gain)
    if not _use_kernels(backend, weights.gain):
        return reference.mlp_block(tokens, weights)
    resident = weights.gain.shape[2] <= regimes.RESIDENT_WIDTH and tokens[0].dtype == weights.gain.dtype
    return (library.resident_mlp if resident else library.wide_mlp_block)([*weights, *tokens], 0)[0]


def norm_mean(tokens: Tensor, *, backend: str = "auto") -> Tensor:
    """A layer norm without gain or shift, then the mean over tokens: [..., T, D] to [..., D]."""
    arguments.check_rank("tokens", tokens, "..., T, D")
    if not _use_kernels(backend, tokens, multiplies=False):
        return reference.norm_mean(tokens)
    (means,), _ = library.wide_norm_mean([tokens.reshape(-1, *tokens.shape[-2:])], 0)
    return means.view(*tokens.shape[:-2], tokens.shape[-1])


@torch.no_grad()
def adamw(
    weight: Tensor,
    working: Tensor | None,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    rates: Tensor,
    decay: bool,
    *,
    backend: str = "auto",
) -> None:
    """One AdamW update of `weight` and its two moments, in place, and a copy of the result into `working`.

    `rates` is on the device, so that a CUDA graph can follow a schedule. At step t, counted from 1, it holds
    `1 - beta1`, `1 - beta2`, `lr / (1 - beta1 ** t)`, `(1 - beta2 ** t) ** -0.5` and `lr * weight_decay`.
    """
    arguments.check("rates", rates, [5], weight)
    arguments.check("gradient", gradient, weight.shape, weight, gradient.dtype)
    written = {"weight": weight, "mean": mean, "square": square} | ({} if working is None else {"working": working})
    for name, tensor in written.items():
        arguments.check(name, tensor, weight.shape, weight, tensor.dtype if name == "working" else None)
    dense = all(tensor.is_contiguous() for tensor in (*written.values(), rates))
    obstacle = None if dense else "the update needs contiguous tensors"
    update = library.adamw if _use_kernels(backend, weight, obstacle, multiplies=False) else reference.adamw
    update(weight, working, gradient, mean, square, rates, decay)


def _use_kernels(backend: str, like: Tensor, obstacle: str | None = None, multiplies: bool = True) -> bool:
    if backend not in ATTEND:
        raise ValueError(f"unknown backend {backend!r}; choose from {', '.join(ATTEND)}")
    if backend != "triton" and not (backend == "auto" and like.is_cuda):
        return False
    obstacle = regimes.device_obstacle(like.device) or regimes.dtype_obstacle(like.dtype, multiplies) or obstacle
    if obstacle and backend == "triton":
        raise NoKernelError(f"No Triton kernel can be used: {obstacle}.")
    if obstacle and not torch.compiler.is_compiling():
        warnings.warn(f"epic_kernels uses PyTorch here: {obstacle}.", stacklevel=3)
    return not obstacle
