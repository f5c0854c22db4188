"""How the rows of all groups and scales are dealt out to programs, and how their partial sums come together.

Programs go group by group, and within a group scale by scale. Each takes one piece: `SPANS[scale]` consecutive rows
of that scale's [G, B * T, D], or what is left of them. No sum uses atomics, so every result is reproducible.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import PLAIN, Launch, block, cdiv, launch
from epic_kernels.regimes import RESIDENT_TOKENS
from epic_kernels.tiles import load_tile, load_vector, standardise_backward, store_tile, store_vector

TILE = tl.constexpr(RESIDENT_TOKENS)  # rows on chip at once; tiles of 128 spill in backward
RUN_TILES = 16  # at most this many tiles go into one partial weight gradient


class Pieces(NamedTuple):
    groups: int
    batch: int
    tokens: tuple[int, ...]
    spans: tuple[int, ...]

    @property
    def count(self) -> int:
        return self.groups * sum(cdiv(self.batch * t, span) for t, span in zip(self.tokens, self.spans, strict=True))

    @property
    def layout(self) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
        """The kernels' `batch, TOKENS, SPANS`."""
        return self.batch, self.tokens, self.spans

    def partials(self, weight: Tensor) -> Tensor:
        """Room for each piece's share of the gradient of `weight` [G, S, ...]."""
        return weight.new_empty(self.count, *weight.shape[2:], dtype=torch.float32)

    def total(self, partials: Tensor, weight: Tensor) -> Tensor:
        """Add up the shares of each group and scale."""
        gradient, size = torch.empty_like(weight), partials[0].numel()
        columns = min(block(size), 1024)
        programs = self.groups * len(self.tokens) * cdiv(size, columns)
        launch(_total, programs, PLAIN, partials, gradient, *self.layout, size, 4096 // columns, columns)
        return gradient


def whole_sequences(tokens: Sequence[Tensor]) -> Pieces:
    """A piece is as many whole sequences as fit a tile."""
    return _pieces(tokens, [RESIDENT_TOKENS // x.shape[2] * x.shape[2] for x in tokens])


def single_tiles(tokens: Sequence[Tensor]) -> Pieces:
    return _pieces(tokens, [RESIDENT_TOKENS] * len(tokens))


def tile_runs(tokens: Sequence[Tensor]) -> Pieces:
    """A piece is a run of tiles, no longer than the shortest scale so that little of it is masked."""
    rows = min(x.shape[1] * x.shape[2] for x in tokens)
    return _pieces(tokens, [min(RUN_TILES, block(cdiv(rows, RESIDENT_TOKENS), 1)) * RESIDENT_TOKENS] * len(tokens))


def _pieces(tokens: Sequence[Tensor], spans: Sequence[int]) -> Pieces:
    return Pieces(tokens[0].shape[0], tokens[0].shape[1], tuple(x.shape[2] for x in tokens), tuple(spans))


@triton.jit
def pick(values: tl.tuple, scale: tl.tensor) -> tl.tensor:
    """`values[scale]`, for a scale that is known only at run time."""
    chosen = values[0]
    for other in tl.static_range(1, len(values)):
        chosen = tl.where(scale == other, values[other], chosen)
    return chosen


@triton.jit
def _pieces_before(scale: tl.tensor, batch: tl.tensor, TOKENS: tl.constexpr, SPANS: tl.constexpr) -> tl.tensor:
    count = batch * 0
    for other in tl.static_range(len(TOKENS)):
        count += tl.where(other < scale, tl.cdiv(batch * TOKENS[other], SPANS[other]), 0)
    return count


@triton.jit
def locate(piece: tl.tensor, batch: tl.tensor, TOKENS: tl.constexpr, SPANS: tl.constexpr) -> tl.tuple:
    """A piece's scale, its slot in weights [G * S, ...], its first row in [G * B * T, D], and its number of rows."""
    per_group = _pieces_before(len(TOKENS), batch, TOKENS, SPANS)
    group, place = (piece // per_group).to(tl.int64), piece % per_group
    scale = place * 0
    for other in tl.static_range(1, len(TOKENS)):
        scale += (place >= _pieces_before(other, batch, TOKENS, SPANS)).to(tl.int32)
    rows, span = batch * pick(TOKENS, scale), pick(SPANS, scale)
    first = (place - _pieces_before(scale, batch, TOKENS, SPANS)) * span
    return scale, group * len(TOKENS) + scale, group * rows + first, tl.minimum(span, rows - first)


@triton.jit
def norm_backward(
    d_normed: tl.tensor,
    unit: tl.tensor,
    factor: tl.tensor,
    gain: tl.tensor,
    d_gain: tl.tensor,
    d_shift: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Store this program's share of a layer norm's gradients, and return that of its input."""
    share = tl.program_id(0).to(tl.int64) * WIDTH
    store_vector(d_gain + share, tl.sum(d_normed * unit, 0), WIDTH)
    store_vector(d_shift + share, tl.sum(d_normed, 0), WIDTH)
    return standardise_backward(d_normed * load_vector(gain, WIDTH, unit.shape[1])[None, :], unit, factor, WIDTH)


@triton.jit(do_not_specialize=["batch"])
def _total(
    partials: tl.tensor,
    gradient: tl.tensor,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (SIZE + COLS - 1) // COLS
    slot, column = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * COLS
    group, scale = slot // len(TOKENS), slot % len(TOKENS)
    piece, end = _pieces_before(scale, batch, TOKENS, SPANS), _pieces_before(scale + 1, batch, TOKENS, SPANS)
    base = group * _pieces_before(len(TOKENS), batch, TOKENS, SPANS)
    total = tl.zeros((ROWS, COLS), tl.float32)
    while piece < end:
        total += load_tile(partials + (base + piece) * SIZE + column, end - piece, SIZE - column, SIZE, ROWS, COLS)
        piece += ROWS
    store_vector(gradient + slot * SIZE + column, tl.sum(total, 0), SIZE - column)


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
    programs = pieces.count * cdiv(left, left_block)
    launch(_outer, programs, Launch(4, 3), tuple(lefts), tuple(rights), products, sums, *pieces.layout, *sizes)
    gradient = pieces.total(products, weight)
    return [gradient] if sums is None or bias is None else [gradient, pieces.total(sums, bias)]
