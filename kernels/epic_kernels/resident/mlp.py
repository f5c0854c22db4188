"""The MLP sub-block, `x + down(gelu(up(norm(x))))`. Its hidden layer never leaves the chip, forward or backward."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.activations import gelu
from epic_kernels.launching import block, cdiv, launch, settings_for
from epic_kernels.pieces import TILE, locate, pick, single_tiles, tile_runs
from epic_kernels.resident.gradients import finish_backward
from epic_kernels.tiles import affine, load_tile, load_vector, standardise, store_tile, store_vector


@triton.jit
def _chunk(
    weights: tl.tuple,
    slot: tl.tensor,
    first: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tuple:
    """`up` [CHUNK, BLOCK], its bias [CHUNK] and `down` [CHUNK, BLOCK], for the hidden units from `first` on."""
    unit = slot * HIDDEN + first
    up = load_tile(weights[2] + unit * WIDTH, HIDDEN - first, WIDTH, WIDTH, CHUNK, BLOCK)
    down = load_tile(weights[4] + unit * WIDTH, HIDDEN - first, WIDTH, WIDTH, CHUNK, BLOCK)
    return up, load_vector(weights[3] + unit, HIDDEN - first, CHUNK), down


@triton.jit(do_not_specialize=["batch"])
def _mlp_forward(
    xs: tl.tuple,
    weights: tl.tuple,
    ys: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    scale, slot, row, rows = locate(tl.program_id(0), batch, TOKENS, SPANS)
    x = load_tile(pick(xs, scale) + row * WIDTH, rows, WIDTH, WIDTH, TILE, BLOCK)
    unit, _ = standardise(x, WIDTH)
    normed = affine(unit, weights[0], weights[1], slot, WIDTH)
    y = x.to(tl.float32) + load_vector(weights[5] + slot * WIDTH, WIDTH, BLOCK)[None, :]
    for first in range(0, HIDDEN, CHUNK):
        up, bias, down = _chunk(weights, slot, first, WIDTH, BLOCK, HIDDEN, CHUNK)
        y = tl.dot(gelu(tl.dot(normed, tl.trans(up)) + bias[None, :])[0].to(x.dtype), down, y)
    store_tile(pick(ys, scale) + row * WIDTH, y, rows, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["batch"])
def _mlp_backward(
    xs: tl.tuple,
    weights: tl.tuple,
    dys: tl.tuple,
    dxs: tl.tuple,
    normeds: tl.tuple,
    d_vectors: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    d_gain, d_shift, d_down_bias = d_vectors
    scale, slot, row, rows = locate(tl.program_id(0), batch, TOKENS, SPANS)
    at = row * WIDTH
    x_at, dy_at = pick(xs, scale) + at, pick(dys, scale) + at
    unit, _ = standardise(load_tile(x_at, rows, WIDTH, WIDTH, TILE, BLOCK), WIDTH)
    normed = affine(unit, weights[0], weights[1], slot, WIDTH)
    store_tile(pick(normeds, scale) + at, normed, rows, WIDTH, WIDTH)
    dy = load_tile(dy_at, rows, WIDTH, WIDTH, TILE, BLOCK)
    d_normed = tl.zeros((TILE, BLOCK), tl.float32)
    for first in range(0, HIDDEN, CHUNK):
        up, bias, down = _chunk(weights, slot, first, WIDTH, BLOCK, HIDDEN, CHUNK)
        slope = gelu(tl.dot(normed, tl.trans(up)) + bias[None, :])[1]
        d_normed = tl.dot((tl.dot(dy, tl.trans(down)) * slope).to(dy.dtype), up, d_normed)
    store_vector(d_down_bias + tl.program_id(0).to(tl.int64) * WIDTH, tl.sum(dy.to(tl.float32), 0), WIDTH)
    gain = weights[0] + slot * WIDTH
    finish_backward(d_normed, x_at, dy_at, pick(dxs, scale) + at, rows, gain, d_gain, d_shift, WIDTH)


@triton.jit(do_not_specialize=["batch"])
def _mlp_weight_gradients(
    normeds: tl.tuple,
    dys: tl.tuple,
    weights: tl.tuple,
    shares: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A program keeps one chunk of hidden units, and recomputes them for a run of tiles."""
    chunks: tl.constexpr = (HIDDEN + CHUNK - 1) // CHUNK
    piece, first = tl.program_id(0) // chunks, tl.program_id(0) % chunks * CHUNK
    scale, slot, row, rows = locate(piece, batch, TOKENS, SPANS)
    up, bias, down = _chunk(weights, slot, first, WIDTH, BLOCK, HIDDEN, CHUNK)
    d_up, d_down = tl.zeros((CHUNK, BLOCK), tl.float32), tl.zeros((CHUNK, BLOCK), tl.float32)
    d_bias = tl.zeros((CHUNK,), tl.float32)
    normed_rows, dy_rows = pick(normeds, scale) + row * WIDTH, pick(dys, scale) + row * WIDTH
    for done in range(0, SPANS[0], TILE):
        normed = load_tile(normed_rows + done * WIDTH, rows - done, WIDTH, WIDTH, TILE, BLOCK)
        dy = load_tile(dy_rows + done * WIDTH, rows - done, WIDTH, WIDTH, TILE, BLOCK)
        hidden, slope = gelu(tl.dot(up, tl.trans(normed)) + bias[:, None])  # [CHUNK, TILE]
        d_down = tl.dot(hidden.to(dy.dtype), dy, d_down)
        d_hidden = tl.dot(down, tl.trans(dy)) * slope
        d_up = tl.dot(d_hidden.to(dy.dtype), normed, d_up)
        d_bias += tl.sum(d_hidden, 1)
    unit = piece.to(tl.int64) * HIDDEN + first
    store_tile(shares[0] + unit * WIDTH, d_up, HIDDEN - first, WIDTH, WIDTH)
    store_vector(shares[1] + unit, d_bias, HIDDEN - first)
    store_tile(shares[2] + unit * WIDTH, d_down, HIDDEN - first, WIDTH, WIDTH)


def _sizes(up: Tensor) -> tuple[int, int, int, int]:
    hidden, width = up.shape[2:]
    return width, block(width), hidden, min(block(hidden), 64)


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the six MLP weights, then each scale's tokens."""
    weights, xs = tuple(inputs[:6]), tuple(inputs[6:])
    ys, tiles, sizes = tuple(map(torch.empty_like, xs)), single_tiles(xs), _sizes(weights[2])
    settings = settings_for("resident", sizes[0], xs[0].device)
    launch(_mlp_forward, tiles.programs, settings, xs, weights, ys, *tiles.layout, *sizes)
    return list(ys), []


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    weights, xs, dys = tuple(inputs[:6]), tuple(inputs[6:]), tuple(dys)
    tiles, runs, sizes = single_tiles(xs), tile_runs(xs), _sizes(weights[2])
    settings = settings_for("resident", sizes[0], xs[0].device)
    dxs, normed = (tuple(map(torch.empty_like, xs)) for _ in range(2))
    sources = tiles, tiles, runs, runs, runs, tiles  # whose programs write each weight's shares
    shares = tuple(pieces.partials(weight) for pieces, weight in zip(sources, weights, strict=True))
    d_vectors = *shares[:2], shares[5]
    launch(_mlp_backward, tiles.programs, settings, xs, weights, dys, dxs, normed, d_vectors, *tiles.layout, *sizes)
    programs = runs.programs * cdiv(*sizes[2:])
    launch(_mlp_weight_gradients, programs, settings, normed, dys, weights, shares[2:5], *runs.layout, *sizes)
    return [pieces.total(*pair) for pieces, *pair in zip(sources, shares, weights, strict=True)] + list(dxs)
