"""The first layer of long or wide sequences with small patches. It spares most of the matrix products around the QKV.

The plain branch projects a table in place of its tokens; see `table.py`. The Gaussian branch's tokens are constants,
so nothing is multiplied back to them: its norm's gradients follow from the gradient of the QKV's weight.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from epic_kernels import embedding
from epic_kernels.outer import linear_gradients
from epic_kernels.wide import rows
from epic_kernels.wide import table as table_kernels
from epic_kernels.wide.attention_block import mix, mix_backward


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True, dtype=torch.float32)


def _branch(x: Tensor, branch: slice) -> Tensor:
    """[G, B, T, D] to [M, B * T, D], which for a single member is no copy."""
    return x[branch].flatten(1, 2).contiguous()


def _branches(inputs: Sequence[Tensor]) -> tuple[slice, slice | None]:
    """The groups of the plain branch, and those of the Gaussian branch if there is one."""
    return (slice(None), None) if len(inputs[0]) == len(inputs[4]) else (slice(0, None, 2), slice(1, None, 2))


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the four attention weights, then those of the embedding."""
    gain, shift, qkv, out, weight, bias, _, position = inputs[:8]
    (plain, gaussian), terms = _branches(inputs), weight.shape[2] + 2
    xs, patches = embedding.forward(inputs[4:], heads)
    learned, position = _centred(torch.cat([weight, bias[:, :, None]], 2)), _centred(position)
    first_rows = torch.cat([learned * gain[plain, :, None], shift[plain, :, None]], 2)
    ys, saved = [], [learned, position]
    for s, x in enumerate(xs):
        table = weight.new_empty(len(weight), terms + x.shape[2], x.shape[3])
        table[:, :terms] = first_rows[:, s]
        torch.mul(position[: x.shape[2]], gain[plain, s, None], out=table[:, terms:])
        projected_table = table.bmm(qkv[plain, s].mT)
        projected = x.new_empty(len(x), x.shape[1] * x.shape[2], qkv.shape[2])
        factors = table_kernels.forward(_branch(x, plain), patches[s], projected_table, projected)
        if gaussian:
            normed = rows.norm(_branch(x, gaussian), gain[gaussian, s], shift[gaussian, s])
            torch.bmm(normed, qkv[gaussian, s].mT, out=projected[gaussian])
        y, kept = mix(x, projected, out[:, s], heads)
        ys.append(y)
        saved += [x, patches[s], table, projected_table, factors, *kept]
    return ys, saved


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    """Gradients of the first six inputs; the others are data or fixed."""
    gain, shift, qkv, out, weight = inputs[:5]
    (plain, gaussian), size = _branches(inputs), weight.shape[2]
    learned, position, *saved = saved
    d_gain, d_shift, d_qkv, d_out = gradients = [torch.empty_like(w) for w in inputs[:4]]
    dxs, d_terms, by_position, d_sums = [], [], [], []
    for s in range(len(dys)):
        x, patches, table, projected_table, factors, *kept = saved[8 * s : 8 * s + 8]
        d_projected = mix_backward(dys[s], kept, out[:, s], d_out[:, s], heads)
        d_projected_table, dx = table_kernels.backward(
            d_projected, _branch(x, plain), patches, projected_table, factors
        )
        torch.bmm(d_projected_table.mT, table, out=d_qkv[plain, s])
        d_table = d_projected_table.bmm(qkv[plain, s])
        dxs.append(dx.unflatten(1, x.shape[1:3]))
        d_terms.append(d_table[:, : size + 2])
        by_position.append((d_table[:, size + 2 :] * position[: x.shape[2]]).sum(1))
        if gaussian:
            torch.bmm(d_projected[gaussian].mT, rows.standardised(_branch(x, gaussian)), out=d_qkv[gaussian, s])
            d_sums.append(d_projected[gaussian].sum(1))

    d_first_rows = torch.stack(d_terms, 1).float()
    d_learned, d_shift[plain] = d_first_rows[:, :, :-1], d_first_rows[:, :, -1]
    d_gain[plain] = (d_learned * learned).sum(2) + torch.stack(by_position, 1)
    d_learned = _centred(d_learned * gain[plain, :, None])
    d_embedding = [d_learned[:, :, :size].contiguous(), d_learned[:, :, size].contiguous()]
    for route in (dys, dxs):  # around the block, and through the factors; in float32, since they partly cancel
        shares = linear_gradients(saved[1::8], route, *d_embedding)
        d_embedding = [total + share for total, share in zip(d_embedding, shares, strict=True)]
    if gaussian:  # so far `d_qkv` is that of a norm without gain and shift
        d_sum = torch.stack(d_sums, 1)[..., None]  # [M, S, 3 D, 1]
        d_gain[gaussian] = (d_qkv[gaussian] * qkv[gaussian]).sum(2)
        d_shift[gaussian] = (d_sum * qkv[gaussian]).sum(2)
        d_qkv[gaussian].mul_(gain[gaussian, :, None]).addcmul_(d_sum, shift[gaussian, :, None])
    return gradients + [gradient.to(weight.dtype) for gradient in d_embedding]
