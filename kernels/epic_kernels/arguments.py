"""Argument checks. A kernel given a wrong shape would read or write out of bounds, so every back end has them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels.weights import SCALES, Attention, Embedding, Mlp, token_counts


def check_rank(name: str, tensor: Tensor, axes: str) -> None:
    """`axes` is such as "M, B, L, C"; one that starts with "..." allows any leading axes."""
    named = axes.removeprefix("..., ").count(",") + 1
    if (tensor.ndim < named if axes.startswith("...") else tensor.ndim != named) or not tensor.numel():
        raise ValueError(f"{name} must be [{axes}] and not empty, not {list(tensor.shape)}")
    if not tensor.is_floating_point():
        raise ValueError(f"{name} must hold floating-point numbers, not {tensor.dtype}")


def check(name: str, tensor: Tensor, shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> None:
    """`tensor` has `shape`, and the device and (unless one is given) the dtype of `like`."""
    dtype = dtype or like.dtype
    if tuple(tensor.shape) != tuple(shape) or tensor.dtype != dtype or tensor.device != like.device:
        found = f"{list(tensor.shape)} of {tensor.dtype} on {tensor.device}"
        raise ValueError(f"{name} must be {list(shape)} of {dtype} on {like.device}, not {found}")


def check_heads(width: int, heads: int, parts: int = 1) -> None:
    if heads < 1 or width % (parts * heads):
        raise ValueError(f"a last axis of {width} cannot be split into {parts} times {heads} heads")


def check_weights(weights: Attention | Mlp) -> None:
    check_rank("gain", weights.gain, "G, S, D")
    width = weights.gain.shape[2]
    if isinstance(weights, Attention):
        shapes = [[width], [width], [3 * width, width], [width, width]]
    else:
        check_rank("up", weights.up, "G, S, F, D")
        hidden = weights.up.shape[2]
        shapes = [[width], [width], [hidden, width], [hidden], [hidden, width], [width]]
    for name, weight, shape in zip(weights._fields, weights, shapes, strict=True):
        check(name, weight, [*weights.gain.shape[:2], *shape], weights.gain)


def check_tokens(tokens: Sequence[Tensor], gain: Tensor) -> None:
    groups, scales, width = gain.shape
    if isinstance(tokens, Tensor) or len(tokens) != scales:
        raise ValueError(f"tokens must be a list of {scales} tensors, one for each scale of the weights")
    dtype = torch.float32 if tokens[0].dtype == torch.float32 and gain.element_size() == 2 else gain.dtype
    for x in tokens:
        check_rank("tokens", x, "G, B, T, D")
        check("tokens", x, [groups, tokens[0].shape[1], x.shape[2], width], gain, dtype)


def check_embedding(windows: Tensor, embedding: Embedding, gain: Tensor) -> int:
    """Return the number of tokens at the finest scale."""
    check_rank("windows", windows, "M, B, L, C")
    check("windows", windows, windows.shape, gain, windows.dtype)
    check_rank("weight", embedding.weight, "M, S, K, D")
    (members, _, steps, channels), size, width = windows.shape, embedding.weight.shape[2], gain.shape[2]
    if size % channels:
        raise ValueError(f"the embedding takes {size} values, which is no whole number of steps of {channels} inputs")
    if (embedding.frequency is None) != (embedding.phase is None):
        raise ValueError("frequency and phase go together")
    tokens, scales = token_counts(steps, size // channels)[0], gain.shape[1]
    if scales > SCALES:
        raise ValueError(f"a window has at most {SCALES} scales, not {scales}")
    matrix, vector = [members, scales, size, width], [members, scales, width]
    for name, weight, shape in zip(
        embedding._fields, embedding, [matrix, vector, [tokens, width], matrix, vector], strict=True
    ):
        if weight is not None:
            check(name, weight, shape, gain)
    check("gain", gain, [members * (1 if embedding.phase is None else 2), scales, width], gain)
    return tokens
