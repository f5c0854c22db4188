"""What the resident backward passes share: the way back through the norm, and a Linear's weight gradient."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import Launch, block, cdiv, launch
from epic_kernels.pieces import TILE, locate, pick, tile_runs
from epic_kernels.tiles import (
    column_sums,
    load_tile,
    load_vector,
    standardise,
    standardise_backward,
    store_tile,
    store_vector,
)


@triton.jit
def finish_backward(
    d_normed: tl.tensor,
    x: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    rows: tl.tensor,
    gain: tl.tensor,
    d_gain: tl.tensor,
    d_shift: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Write a tile's `dx`, through the norm and around the block, and this program's share of the norm's gradients.

    It reads `x` and `dy` again, from the cache, so that they need no registers during the caller's loop.
    """
    columns: tl.constexpr = d_normed.shape[1]
    unit, factor = standardise(load_tile(x, rows, WIDTH, WIDTH, TILE, columns), WIDTH)
    share = tl.program_id(0).to(tl.int64) * WIDTH
    store_vector(d_gain + share, column_sums(d_normed * unit, dx.dtype.element_ty), WIDTH)
    store_vector(d_shift + share, column_sums(d_normed, dx.dtype.element_ty), WIDTH)
    through = standardise_backward(d_normed * load_vector(gain, WIDTH, columns)[None, :], unit, factor, WIDTH)
    store_tile(dx, through + load_tile(dy, rows, WIDTH, WIDTH, TILE, columns), rows, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["batch"])
def _outer(
    lefts: tl.tuple,
    rights: tl.tuple,
    products: tl.tensor,
    sums: tl.tensor,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    EVERY: tl.constexpr,
    LEFT: tl.constexpr,
    LEFT_BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (LEFT + LEFT_BLOCK - 1) // LEFT_BLOCK
    piece, column = tl.program_id(0) // blocks, tl.program_id(0) % blocks * LEFT_BLOCK
    scale, slot, row, rows = locate(piece, batch, TOKENS, SPANS)
    skipped = slot // len(TOKENS) * (EVERY - 1) * batch * pick(TOKENS, scale)
    left, right = pick(lefts, scale) + row * LEFT + column, pick(rights, scale) + (row + skipped) * WIDTH
    product = tl.zeros((LEFT_BLOCK, BLOCK), tl.float32)
    total = tl.zeros((TILE, BLOCK), tl.float32)
    for done in range(0, SPANS[0], TILE):
        a = load_tile(left + done * LEFT, rows - done, LEFT - column, LEFT, TILE, LEFT_BLOCK)
        b = load_tile(right + done * WIDTH, rows - done, WIDTH, WIDTH, TILE, BLOCK)
        product = tl.dot(tl.trans(a), b, product)
        if sums is not None:
            total += b.to(tl.float32)
    store_tile(products + (piece.to(tl.int64) * LEFT + column) * WIDTH, product, LEFT - column, WIDTH, WIDTH)
    if sums is not None:
        store_vector(sums + piece.to(tl.int64) * WIDTH, tl.sum(total, 0), tl.where(column == 0, WIDTH, 0))


def linear_gradients(
    lefts: Sequence[Tensor], rights: Sequence[Tensor], weight: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    """Per group and scale, `left.T @ right` in the shape of `weight`, then the column sums of `right` for `bias`.

    If `rights` have n times the groups of `lefts`, every n-th is used.
    """
    pieces, (left, width) = tile_runs(lefts), weight.shape[2:]
    products, sums = pieces.partials(weight), None if bias is None else pieces.partials(bias)
    left_block = min(block(left), 64)
    sizes = rights[0].shape[0] // pieces.groups, left, left_block, width, block(width)
    programs = pieces.programs * cdiv(left, left_block)
    launch(_outer, programs, Launch(4, 3), tuple(lefts), tuple(rights), products, sums, *pieces.layout, *sizes)
    gradient = pieces.total(products, weight)
    return [gradient] if sums is None or bias is None else [gradient, pieces.total(sums, bias)]
