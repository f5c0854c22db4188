"""The QKV of embedded tokens, without multiplying the tokens.

A token is `patch @ weight + bias + position`, and a layer norm is linear but for one factor r per token. So a normed
token is a sum of rows that the whole batch shares, the rows of a table:

    K rows of the weight   centred, times the gain   with coefficients r * patch
    the bias               the same                  r
    the norm's shift                                 1
    T positions            centred, times the gain   r for the token's own

Project that table, and the same sum of its rows is the token's QKV. The rows before the positions are its "terms".
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import PLAIN, block, cdiv, launch
from epic_kernels.pieces import TILE
from epic_kernels.tiles import load_tile, load_vector, standardise, store_tile, store_vector
from epic_kernels.wide import rows as row_kernels

COLUMNS = tl.constexpr(64)


@triton.jit(do_not_specialize=["rows"])
def _factors(
    x: tl.tensor,
    factors: tl.tensor,
    dx: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Forward, write each row's r. Backward, read the gradient of log r there, and write what it gives `x`."""
    _group, at, left = row_kernels.locate(rows, WIDTH, SPAN)
    unit, factor = standardise(load_tile(x + at, left, WIDTH, WIDTH, ROWS, BLOCK), WIDTH)
    if dx is None:
        store_tile(factors + at // WIDTH, factor, left, 1, 1)
    else:
        through = load_tile(factors + at // WIDTH, left, 1, 1, ROWS, 1) * factor * (-1 / WIDTH) * unit
        store_tile(dx + at, through, left, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["batch"])
def _combine(
    patches: tl.tensor,
    factors: tl.tensor,
    table: tl.tensor,
    qkv: tl.tensor,
    gradients: tl.tuple,
    batch: tl.tensor,
    BRANCHES: tl.constexpr,
    TOKENS: tl.constexpr,
    SIZE: tl.constexpr,
    TERMS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """A program keeps a tile of the table's positions, and goes through the batch. `WIDTH` is that of the QKV.

    Forward, write `qkv`. Backward, read its gradient there and write `gradients`: the table's rows of positions, this
    program's share of its terms, and its share of each token's log r.
    """
    blocks: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    tiles: tl.constexpr = (TOKENS + TILE - 1) // TILE
    piece, place = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    member, first, column = piece // tiles, piece % tiles * TILE, place * COLUMNS
    rows, columns = (TOKENS - first).to(tl.int32), WIDTH - column
    terms_at = member * (SIZE + 2 + TOKENS) * WIDTH + column
    positions_at = terms_at + (SIZE + 2 + first) * WIDTH
    terms = load_tile(table + terms_at, SIZE + 2, columns, WIDTH, TERMS, COLUMNS)
    positions = load_tile(table + positions_at, rows, columns, WIDTH, TILE, COLUMNS)
    d_terms, d_positions = tl.zeros((TERMS, COLUMNS), tl.float32), tl.zeros((TILE, COLUMNS), tl.float32)
    term, done = tl.arange(0, TERMS)[None, :], member * 0
    while done < batch:
        row = (member * batch + done) * TOKENS + first
        qkv_at = qkv + ((member * BRANCHES * batch + done) * TOKENS + first) * WIDTH + column
        r = load_vector(factors + row, rows, TILE)[:, None]
        scaled = r * tl.where(term == SIZE, 1.0, load_tile(patches + row * SIZE, rows, SIZE, SIZE, TILE, TERMS))
        coefficients = tl.where(term == SIZE + 1, 1.0, scaled).to(terms.dtype)
        if gradients is None:
            store_tile(qkv_at, tl.dot(coefficients, terms, r * positions), rows, columns, WIDTH)
        else:
            d = load_tile(qkv_at, rows, columns, WIDTH, TILE, COLUMNS)
            d_terms = tl.dot(tl.trans(coefficients), d, d_terms)
            d_positions += r * d
            d_log = tl.sum(d * tl.dot(scaled.to(terms.dtype), terms, r * positions), 1)
            store_vector(gradients[2] + ((member * blocks + place) * batch + done) * TOKENS + first, d_log, rows)
        done += 1
    if gradients is not None:
        store_tile(gradients[0] + positions_at, d_positions, rows, columns, WIDTH)
        store_tile(gradients[1] + piece * (SIZE + 2) * WIDTH + column, d_terms, SIZE + 2, columns, WIDTH)


def _launch(patches: Tensor, factors: Tensor, table: Tensor, qkv: Tensor, gradients: Any) -> None:
    (members, batch, tokens, size), width = patches.shape, table.shape[2]
    programs = members * cdiv(tokens, TILE.value) * cdiv(width, COLUMNS.value)
    sizes = batch, len(qkv) // members, tokens, size, block(size + 2), width
    launch(_combine, programs, PLAIN, patches, factors, table, qkv, gradients, *sizes)


def forward(x: Tensor, patches: Tensor, table: Tensor, qkv: Tensor) -> Tensor:
    """Fill each member's first group of `qkv` [G, B * T, 3 D], and return the factors.

    `x` is [M, B * T, D], `patches` [M, B, T, K] and the projected `table` [M, K + 2 + T, 3 D].
    """
    factors = x.new_empty(x.shape[:2], dtype=torch.float32)
    row_kernels.Rows(x).launch(_factors, x, factors, None)
    _launch(patches, factors, table, qkv, None)
    return factors


def backward(d_qkv: Tensor, x: Tensor, patches: Tensor, table: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of `table`, and what reaches `x` through the factors."""
    members, batch, tokens, size = patches.shape
    d_table, dx, width = torch.empty_like(table), torch.empty_like(x), table.shape[2]
    d_terms = factors.new_empty(members, cdiv(tokens, TILE.value), size + 2, width)
    d_logs = factors.new_empty(members, cdiv(width, COLUMNS.value), batch * tokens)
    _launch(patches, factors, table, d_qkv, (d_table, d_terms, d_logs))
    d_table[:, : size + 2] = d_terms.sum(1)
    row_kernels.Rows(x).launch(_factors, x, d_logs.sum(1), dx)
    return d_table, dx
