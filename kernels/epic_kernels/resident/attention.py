"""The attention sub-block, `x + out(attention(qkv(norm(x))))`, on a tile of whole sequences."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import block, launch, settings_for
from epic_kernels.outer import linear_gradients
from epic_kernels.pieces import TILE, locate, pick, whole_sequences
from epic_kernels.resident.gradients import finish_backward
from epic_kernels.tiles import affine, load_tile, same_sequence, softmax, softmax_backward, standardise, store_tile


@triton.jit
def _head(
    normed: tl.tensor,
    qkv: tl.tensor,
    same: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> tl.tuple:
    """One head's weights [HEAD_BLOCK, BLOCK], its Q, K and V [TILE, HEAD_BLOCK], and the two parts of its softmax."""
    to_q = load_tile(qkv, HEAD, WIDTH, WIDTH, HEAD_BLOCK, normed.shape[1])
    to_k = load_tile(qkv + WIDTH * WIDTH, HEAD, WIDTH, WIDTH, HEAD_BLOCK, normed.shape[1])
    to_v = load_tile(qkv + 2 * WIDTH * WIDTH, HEAD, WIDTH, WIDTH, HEAD_BLOCK, normed.shape[1])
    q = tl.dot(normed, tl.trans(to_q)).to(normed.dtype)
    k = tl.dot(normed, tl.trans(to_k)).to(normed.dtype)
    v = tl.dot(normed, tl.trans(to_v)).to(normed.dtype)
    numerators, factor = softmax(tl.dot(q, tl.trans(k)), same, HEAD)
    return to_q, to_k, to_v, q, k, v, numerators, factor


@triton.jit
def attend(
    x: tl.tensor,
    weights: tl.tuple,
    slot: tl.tensor,
    length: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> tl.tensor:
    """The sub-block's output for a tile `x` of sequences of `length` tokens, in float32."""
    gain, shift, qkv, out = weights
    unit, _ = standardise(x, WIDTH)
    normed = affine(unit, gain, shift, slot, WIDTH)
    same = same_sequence(length, TILE)
    y = x.to(tl.float32)
    for first in range(0, WIDTH, HEAD):
        head = _head(normed, qkv + (3 * slot * WIDTH + first) * WIDTH, same, WIDTH, HEAD, HEAD_BLOCK)
        v, numerators, factor = head[5:]
        mixed = (tl.dot(numerators.to(x.dtype), v) * factor).to(x.dtype)
        y = tl.dot(
            mixed, load_tile(out + (slot * WIDTH + first) * WIDTH, HEAD, WIDTH, WIDTH, HEAD_BLOCK, x.shape[1]), y
        )
    return y


@triton.jit(do_not_specialize=["batch"])
def _attention_forward(
    xs: tl.tuple,
    weights: tl.tuple,
    ys: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> None:
    scale, slot, row, rows = locate(tl.program_id(0), batch, TOKENS, SPANS)
    x = load_tile(pick(xs, scale) + row * WIDTH, rows, WIDTH, WIDTH, TILE, BLOCK)
    y = attend(x, weights, slot, pick(TOKENS, scale), WIDTH, HEAD, HEAD_BLOCK)
    store_tile(pick(ys, scale) + row * WIDTH, y, rows, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["batch"])
def _attention_backward(
    xs: tl.tuple,
    weights: tl.tuple,
    dys: tl.tuple,
    dxs: tl.tuple,
    normeds: tl.tuple,
    mixeds: tl.tuple,
    d_qkvs: tl.tuple,
    d_gain: tl.tensor,
    d_shift: tl.tensor,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> None:
    """Recompute from `x`, and write the operands of the two weight gradients beside `dx`."""
    scale, slot, row, rows = locate(tl.program_id(0), batch, TOKENS, SPANS)
    gain, shift, qkv, out = weights
    at = row * WIDTH
    x_at, dy_at = pick(xs, scale) + at, pick(dys, scale) + at
    dy = load_tile(dy_at, rows, WIDTH, WIDTH, TILE, BLOCK)
    unit, _ = standardise(load_tile(x_at, rows, WIDTH, WIDTH, TILE, BLOCK), WIDTH)
    normed = affine(unit, gain, shift, slot, WIDTH)
    store_tile(pick(normeds, scale) + at, normed, rows, WIDTH, WIDTH)
    mixed, d_qkv = pick(mixeds, scale) + at, pick(d_qkvs, scale) + 3 * at
    same = same_sequence(pick(TOKENS, scale), TILE)
    d_normed = tl.zeros((TILE, BLOCK), tl.float32)
    for first in range(0, WIDTH, HEAD):
        to_q, to_k, to_v, q, k, v, numerators, factor = _head(
            normed, qkv + (3 * slot * WIDTH + first) * WIDTH, same, WIDTH, HEAD, HEAD_BLOCK
        )
        p = numerators * factor
        store_tile(mixed + first, tl.dot(p.to(dy.dtype), v), rows, HEAD, WIDTH)
        to_y = load_tile(out + (slot * WIDTH + first) * WIDTH, HEAD, WIDTH, WIDTH, HEAD_BLOCK, BLOCK)
        d_mixed = tl.dot(dy, tl.trans(to_y)).to(dy.dtype)
        d_products = softmax_backward(tl.dot(d_mixed, tl.trans(v)), p, HEAD).to(dy.dtype)
        dq = tl.dot(d_products, k).to(dy.dtype)
        dk = tl.dot(tl.trans(d_products), q).to(dy.dtype)
        dv = tl.dot(tl.trans(p.to(dy.dtype)), d_mixed).to(dy.dtype)
        store_tile(d_qkv + first, dq, rows, HEAD, 3 * WIDTH)
        store_tile(d_qkv + WIDTH + first, dk, rows, HEAD, 3 * WIDTH)
        store_tile(d_qkv + 2 * WIDTH + first, dv, rows, HEAD, 3 * WIDTH)
        d_normed = tl.dot(dv, to_v, tl.dot(dk, to_k, tl.dot(dq, to_q, d_normed)))
    finish_backward(d_normed, x_at, dy_at, pick(dxs, scale) + at, rows, gain + slot * WIDTH, d_gain, d_shift, WIDTH)


def head_sizes(width: int, heads: int) -> tuple[int, int, int, int]:
    """The kernels' `WIDTH, BLOCK, HEAD, HEAD_BLOCK`."""
    return width, block(width), width // heads, block(width // heads)


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the four attention weights, then each scale's tokens."""
    weights, xs = tuple(inputs[:4]), tuple(inputs[4:])
    ys = tuple(map(torch.empty_like, xs))
    pieces, width = whole_sequences(xs), xs[0].shape[-1]
    settings = settings_for("resident", width, xs[0].device)
    launch(_attention_forward, pieces.programs, settings, xs, weights, ys, *pieces.layout, *head_sizes(width, heads))
    return list(ys), []


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    weights, xs = tuple(inputs[:4]), tuple(inputs[4:])
    gain, shift, qkv, out = weights
    pieces, width = whole_sequences(xs), xs[0].shape[-1]
    dxs, normed, mixed = (tuple(map(torch.empty_like, xs)) for _ in range(3))
    d_qkv = tuple(x.new_empty(*x.shape[:-1], 3 * width) for x in xs)
    d_gain, d_shift = pieces.partials(gain), pieces.partials(shift)
    tensors = xs, weights, tuple(dys), dxs, normed, mixed, d_qkv, d_gain, d_shift
    settings = settings_for("resident", width, gain.device)
    launch(_attention_backward, pieces.programs, settings, *tensors, *pieces.layout, *head_sizes(width, heads))
    d_norm = pieces.total(d_gain, gain), pieces.total(d_shift, shift)
    return [*d_norm, *linear_gradients(d_qkv, normed, qkv), *linear_gradients(mixed, dys, out), *dxs]
