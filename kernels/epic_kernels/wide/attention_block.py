"""The attention sub-block at any width. Tokens may be float32 beside 16-bit weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels.wide import attention, rows


def mix(x: Tensor, projected: Tensor, out: Tensor, heads: int) -> tuple[Tensor, list[Tensor]]:
    """From one scale's tokens and their QKV [G, B * T, 3 D]: the block's output, and what `mix_backward` needs."""
    projected = projected.view(-1, x.shape[2], projected.shape[2])
    (mixed,), (log_totals,) = attention.forward([projected], heads)
    return x + mixed.view_as(x).flatten(1, 2).bmm(out).view_as(x), [projected, mixed, log_totals]


def mix_backward(dy: Tensor, saved: Sequence[Tensor], out: Tensor, d_out: Tensor, heads: int) -> Tensor:
    """Fill `d_out` and return the gradient of the QKV."""
    projected, mixed, log_totals = saved
    d_product = dy.flatten(1, 2).to(out.dtype)
    torch.bmm(mixed.view_as(d_product).mT, d_product, out=d_out)
    d_mixed = d_product.bmm(out.mT).view_as(mixed)
    return attention.backward([d_mixed], [projected], [mixed, log_totals], heads)[0].view(*d_product.shape[:2], -1)


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the four attention weights, then each scale's tokens."""
    gain, shift, qkv, out, *xs = inputs
    ys, saved = [], []
    for s, x in enumerate(xs):
        normed = rows.norm(x.flatten(1, 2), gain[:, s], shift[:, s])
        y, kept = mix(x, normed.bmm(qkv[:, s].mT), out[:, s], heads)
        ys.append(y)
        saved += [normed, *kept]
    return ys, saved


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    gain, _, qkv, out, *xs = inputs
    d_gain, d_shift, d_qkv, d_out = gradients = [torch.empty_like(weight) for weight in inputs[:4]]
    for s, (x, dy) in enumerate(zip(xs, dys, strict=True)):
        normed, *kept = saved[4 * s : 4 * s + 4]
        d_projected = mix_backward(dy, kept, out[:, s], d_out[:, s], heads)
        torch.bmm(d_projected.mT, normed, out=d_qkv[:, s])
        d_normed = d_projected.bmm(qkv[:, s])
        gradients.append(rows.norm_backward(d_normed, dy, x.flatten(1, 2), gain[:, s], d_gain[:, s], d_shift[:, s]))
    return gradients
