"""The gradients of a small Linear over many rows, for all groups and scales in one launch."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import Launch, block, cdiv, launch
from epic_kernels.pieces import TILE, locate, pick, tile_runs
from epic_kernels.tiles import load_tile, store_tile, store_vector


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
    right_blocks: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    program, first = tl.program_id(0) // right_blocks, tl.program_id(0) % right_blocks * BLOCK
    piece, column = program // blocks, program % blocks * LEFT_BLOCK
    scale, slot, row, rows = locate(piece, batch, TOKENS, SPANS)
    skipped = slot // len(TOKENS) * (EVERY - 1) * batch * pick(TOKENS, scale)
    left, right = pick(lefts, scale) + row * LEFT + column, pick(rights, scale) + (row + skipped) * WIDTH + first
    product = tl.zeros((LEFT_BLOCK, BLOCK), tl.float32)
    total = tl.zeros((TILE, BLOCK), tl.float32)
    for done in range(0, SPANS[0], TILE):
        a = load_tile(left + done * LEFT, rows - done, LEFT - column, LEFT, TILE, LEFT_BLOCK)
        b = load_tile(right + done * WIDTH, rows - done, WIDTH - first, WIDTH, TILE, BLOCK)
        product = tl.dot(tl.trans(a), b, product)
        if sums is not None:
            total += b.to(tl.float32)
    share, columns = piece.to(tl.int64), WIDTH - first
    store_tile(products + (share * LEFT + column) * WIDTH + first, product, LEFT - column, columns, WIDTH)
    if sums is not None:
        store_vector(sums + share * WIDTH + first, tl.sum(total, 0), tl.where(column == 0, columns, 0))


def linear_gradients(
    lefts: Sequence[Tensor], rights: Sequence[Tensor], weight: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    """Per group and scale, `left.T @ right` in the shape of `weight`, then the column sums of `right` for `bias`.

    If `rights` have n times the groups of `lefts`, every n-th is used.
    """
    pieces, (left, width) = tile_runs(lefts), weight.shape[2:]
    products, sums = pieces.partials(weight), None if bias is None else pieces.partials(bias)
    left_block, right_block = min(block(left), 64), min(block(width), 128)
    sizes = rights[0].shape[0] // pieces.groups, left, left_block, width, right_block
    programs = pieces.programs * cdiv(left, left_block) * cdiv(width, right_block)
    launch(_outer, programs, Launch(4, 3), tuple(lefts), tuple(rights), products, sums, *pieces.layout, *sizes)
    gradient = pieces.total(products, weight)
    return [gradient] if sums is None or bias is None else [gradient, pieces.total(sums, bias)]
