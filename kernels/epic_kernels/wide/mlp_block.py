"""The MLP sub-block at any width. Tokens may be float32 beside 16-bit weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels.wide import rows


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the six MLP weights, then each scale's tokens."""
    gain, shift, up, up_bias, down, down_bias, *xs = inputs
    ys, saved = [], []
    for s, x in enumerate(xs):
        normed = rows.norm(x.flatten(1, 2), gain[:, s], shift[:, s])
        product = normed.bmm(up[:, s].mT)
        hidden = rows.biased(product, up_bias[:, s])
        ys.append(rows.biased(hidden.bmm(down[:, s]), down_bias[:, s], residual=x))
        saved += [normed, product, hidden]
    return ys, saved


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    gain, _, up, up_bias, down, _, *xs = inputs
    d_gain, d_shift, d_up, d_up_bias, d_down, d_down_bias = gradients = [torch.empty_like(w) for w in inputs[:6]]
    for s, (x, dy) in enumerate(zip(xs, dys, strict=True)):
        normed, product, hidden = saved[3 * s : 3 * s + 3]
        d_out = dy.flatten(1, 2).to(down.dtype)
        d_down_bias[:, s] = d_out.sum(1)
        torch.bmm(hidden.mT, d_out, out=d_down[:, s])
        d_product = rows.gelu_backward(d_out.bmm(down[:, s].mT), product, up_bias[:, s], d_up_bias[:, s])
        torch.bmm(d_product.mT, normed, out=d_up[:, s])
        d_normed = d_product.bmm(up[:, s])
        gradients.append(rows.norm_backward(d_normed, dy, x.flatten(1, 2), gain[:, s], d_gain[:, s], d_shift[:, s]))
    return gradients
