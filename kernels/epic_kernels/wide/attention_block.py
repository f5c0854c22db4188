"""The attention sub-block at any width. Tokens may be float32 beside 16-bit weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels.wide import attention, rows


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the four attention weights, then each scale's tokens."""
    gain, shift, qkv, out, *xs = inputs
    ys, saved = [], []
    for s, x in enumerate(xs):
        normed = rows.norm(x.flatten(1, 2), gain[:, s], shift[:, s])
        projected = normed.bmm(qkv[:, s].mT).view(-1, x.shape[2], qkv.shape[2])
        (mixed,), (log_totals,) = attention.forward([projected], heads)
        ys.append(x + mixed.view_as(normed).bmm(out[:, s]).view_as(x))
        saved += [normed, projected, mixed, log_totals]
    return ys, saved


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    gain, _, qkv, out, *xs = inputs
    d_gain, d_shift, d_qkv, d_out = gradients = [torch.empty_like(weight) for weight in inputs[:4]]
    for s, (x, dy) in enumerate(zip(xs, dys, strict=True)):
        normed, projected, mixed, log_totals = saved[4 * s : 4 * s + 4]
        d_product = dy.flatten(1, 2).to(out.dtype)
        torch.bmm(mixed.view_as(normed).mT, d_product, out=d_out[:, s])
        d_mixed = d_product.bmm(out[:, s].mT).view_as(mixed)
        d_projected = attention.backward([d_mixed], [projected], [mixed, log_totals], heads)[0]
        d_projected = d_projected.view(*normed.shape[:2], -1)
        torch.bmm(d_projected.mT, normed, out=d_qkv[:, s])
        d_normed = d_projected.bmm(qkv[:, s])
        gradients.append(rows.norm_backward(d_normed, dy, x.flatten(1, 2), gain[:, s], d_gain[:, s], d_shift[:, s]))
    return gradients
