"""The first layer in one launch: pool the raw window, embed it, add the position and attend, at every scale."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.embedding import embed, prepare
from epic_kernels.launching import launch, settings_for
from epic_kernels.outer import linear_gradients
from epic_kernels.pieces import locate, pick, whole_sequences
from epic_kernels.resident import attention
from epic_kernels.resident.attention import attend, head_sizes
from epic_kernels.tiles import store_tile


@triton.jit(do_not_specialize=["batch"])
def _pool_attention_forward(
    windows: tl.tensor,
    matrices: tl.tuple,
    biases: tl.tuple,
    position: tl.tensor,
    patches: tl.tuple,
    xs: tl.tuple,
    weights: tl.tuple,
    ys: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    PATCHES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> None:
    piece = locate(tl.program_id(0), batch, TOKENS, SPANS)
    scale, slot, row, rows = piece
    x = embed(windows, matrices, biases, position, patches, piece, 0, 0, batch, TOKENS, PATCHES, WIDTH, BLOCK)
    store_tile(pick(xs, scale) + row * WIDTH, x, rows, WIDTH, WIDTH)  # for the backward pass only
    y = attend(x, weights, slot, pick(TOKENS, scale), WIDTH, HEAD, HEAD_BLOCK)
    store_tile(pick(ys, scale) + row * WIDTH, y, rows, WIDTH, WIDTH)


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the four attention weights, then those of the embedding."""
    tensors, patch_sizes = prepare(inputs[4:])
    patches, xs = tensors[-2:]
    ys, pieces, width = tuple(map(torch.empty_like, xs)), whole_sequences(xs), xs[0].shape[-1]
    sizes = *pieces.layout, patch_sizes, *head_sizes(width, heads)
    settings = settings_for("resident", width, xs[0].device)
    launch(_pool_attention_forward, pieces.programs, settings, *tensors, tuple(inputs[:4]), ys, *sizes)
    return list(ys), [*patches, *xs]


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    """Gradients of the first six inputs; the others are data or fixed."""
    scales = len(dys)
    gradients = attention.backward(dys, [*inputs[:4], *saved[scales:]], [], heads)
    return gradients[:4] + linear_gradients(saved[:scales], gradients[4:], inputs[4], inputs[5])
