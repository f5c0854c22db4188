"""An encoder's end: standardise each token, and average over the sequence."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.tiles import load_tile, load_vector, standardise, standardise_backward, store_tile, store_vector
from epic_kernels.wide.rows import Rows, locate


@triton.jit(do_not_specialize=["tokens"])
def _norm_mean(
    x: tl.tensor,
    means: tl.tensor,
    dx: tl.tensor,
    tokens: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Forward, write this program's share of `means`. Backward, read their gradient there and write `dx`."""
    sequence, at, left = locate(tokens, WIDTH, SPAN)
    if dx is None:
        total = tl.zeros((ROWS, BLOCK), tl.float32)
        for done in range(0, SPAN, ROWS):
            total += standardise(load_tile(x + at + done * WIDTH, left - done, WIDTH, WIDTH, ROWS, BLOCK), WIDTH)[0]
        store_vector(means + tl.program_id(0).to(tl.int64) * WIDTH, tl.sum(total, 0) / tokens, WIDTH)
    else:
        unit, factor = standardise(load_tile(x + at, left, WIDTH, WIDTH, ROWS, BLOCK), WIDTH)
        d_unit = load_vector(means + sequence * WIDTH, WIDTH, BLOCK)[None, :] / tokens
        store_tile(dx + at, standardise_backward(d_unit, unit, factor, WIDTH), left, WIDTH, WIDTH)


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """The one input is [sequences, T, D]."""
    (x,) = inputs
    rows = Rows(x, summed=True)
    shares = rows.partials()
    rows.launch(_norm_mean, x, shares, None)
    return [shares.sum(1).to(x.dtype)], []


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    dx = torch.empty_like(inputs[0])
    Rows(dx).launch(_norm_mean, inputs[0], dys[0], dx)
    return [dx]
