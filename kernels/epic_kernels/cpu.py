"""The same operators in the order that a CPU does fastest. There, copies and short rows cost more than products.

Attention needs no Q, K and V. A head's scores are `x (Wq' Wk) x'` and its share of the output is `P x (Wv' Wo)`, so
with those two products of weights formed first, all heads attend over the tokens themselves and nothing is rearranged.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels import reference
from epic_kernels.weights import Attention, Embedding, by_scale

MERGED_TOKENS, MERGED_HEADS, MERGED_WIDTH = 64, 4, 64  # the work grows with heads times width
VECTOR = 32  # bfloat16 values in an AVX-512 register


def takes(like: Tensor, tokens: int, width: int, heads: int) -> bool:
    return like.is_cpu and tokens <= MERGED_TOKENS and heads <= MERGED_HEADS and width <= MERGED_WIDTH


def embed(windows: Tensor, embedding: Embedding) -> list[Tensor]:
    pooled, scales = [windows], embedding.weight.shape[1]
    if windows.shape[-2] % (1 << scales - 1):
        return reference.embed(reference.pool(windows, scales), embedding)
    for _ in range(1, scales):
        pooled.append((pooled[-1][..., ::2, :] + pooled[-1][..., 1::2, :]) / 2)
    return reference.embed(pooled, embedding)


def attention_block(tokens: Sequence[Tensor], weights: Attention, heads: int) -> list[Tensor]:
    width = weights.gain.shape[2]
    to_q, to_k, to_v = weights.qkv.unflatten(2, (3, heads, -1)).unbind(2)  # each [G, S, heads, head, D]
    asking = (to_k.mT @ to_q * (width // heads) ** -0.5).flatten(2, 3)  # [G, S, heads * D, D]
    answering = (to_v.mT @ weights.out.unflatten(2, (heads, -1))).flatten(2, 3)  # the same
    result = []
    for x, (gain, shift, ask, answer) in zip(tokens, by_scale((*weights[:2], asking, answering)), strict=True):
        groups, batch, count, _ = x.shape
        normed = reference.norm(x.flatten(1, 2), gain, shift)
        keys = normed.view(groups * batch, count, width)
        queries = normed.bmm(ask.mT).view(groups * batch, count * heads, width)
        shares = _softmax_down(keys.bmm(queries.mT))  # [G * B, T, T * heads]
        mixed = shares.mT.bmm(keys).view(groups, batch * count, heads * width)
        result.append(x + mixed.bmm(answer).view(x.shape))
    return result


def _softmax_down(scores: Tensor) -> Tensor:
    """Over the keys, which lie down the columns. PyTorch's softmax is several times slower on less than a register."""
    narrow = scores.element_size() == 2 and scores.shape[2] % VECTOR
    return scores.softmax(1, dtype=torch.float32 if narrow else None).to(scores.dtype)
