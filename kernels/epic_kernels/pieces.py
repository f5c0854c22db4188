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

from epic_kernels.launching import PLAIN, block, cdiv, launch
from epic_kernels.regimes import RESIDENT_TOKENS
from epic_kernels.tiles import load_tile, store_vector

TILE = tl.constexpr(RESIDENT_TOKENS)  # rows on chip at once; tiles of 128 spill in backward
RUN_TILES = 16  # at most this many tiles go into one partial weight gradient


class Pieces(NamedTuple):
    groups: int
    batch: int
    tokens: tuple[int, ...]
    spans: tuple[int, ...]

    @property
    def programs(self) -> int:
        return self.groups * sum(cdiv(self.batch * t, span) for t, span in zip(self.tokens, self.spans, strict=True))

    @property
    def layout(self) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
        """The kernels' `batch, TOKENS, SPANS`."""
        return self.batch, self.tokens, self.spans

    def partials(self, weight: Tensor) -> Tensor:
        """Room for each piece's share of the gradient of `weight` [G, S, ...]."""
        return weight.new_empty(self.programs, *weight.shape[2:], dtype=torch.float32)

    def total(self, partials: Tensor, weight: Tensor) -> Tensor:
        """Add up the shares of each group and scale."""
        gradient, size = torch.empty_like(weight), partials[0].numel()
        rows, columns = (32, 128) if weight.ndim == 3 else (2, 2048)  # a vector has many shares, a matrix few
        launch(_total, self.groups * cdiv(size, columns), PLAIN, partials, gradient, size, *self.layout, rows, columns)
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
def _pieces_per_group(batch: tl.tensor, TOKENS: tl.constexpr, SPANS: tl.constexpr) -> tl.tensor:
    count = 0
    for scale in tl.static_range(len(TOKENS)):
        count += (batch * TOKENS[scale] + SPANS[scale] - 1) // SPANS[scale]
    return count


@triton.jit
def locate(piece: tl.tensor, batch: tl.tensor, TOKENS: tl.constexpr, SPANS: tl.constexpr) -> tl.tuple:
    """A piece's scale, its slot in weights [G * S, ...], its first row in [G * B * T, D], and its number of rows."""
    per_group = _pieces_per_group(batch, TOKENS, SPANS)
    group, place, scale = (piece // per_group).to(tl.int64), piece % per_group, piece * 0
    for earlier in tl.static_range(len(TOKENS) - 1):
        count = (batch * TOKENS[earlier] + SPANS[earlier] - 1) // SPANS[earlier]
        beyond = (scale == earlier) & (place >= count)
        place, scale = tl.where(beyond, place - count, place), tl.where(beyond, scale + 1, scale)
    rows, span = batch * pick(TOKENS, scale), pick(SPANS, scale)
    return scale, group * len(TOKENS) + scale, group * rows + place * span, tl.minimum(span, rows - place * span)


@triton.jit(do_not_specialize=["batch"])
def _total(
    partials: tl.tensor,
    gradient: tl.tensor,
    size: tl.tensor,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    blocks = (size + COLS - 1) // COLS
    group, column = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * COLS
    piece = group * _pieces_per_group(batch, TOKENS, SPANS)
    for scale in tl.static_range(len(TOKENS)):
        end = piece + (batch * TOKENS[scale] + SPANS[scale] - 1) // SPANS[scale]
        total = tl.zeros((ROWS, COLS), tl.float32)
        while piece < end:
            total += load_tile(partials + piece * size + column, end - piece, size - column, size, ROWS, COLS)
            piece += ROWS
        store_vector(gradient + (group * len(TOKENS) + scale) * size + column, tl.sum(total, 0), size - column)
        piece = end
