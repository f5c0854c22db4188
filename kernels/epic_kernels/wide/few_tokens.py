"""Attention over at most 16 tokens with wide heads: a tile packs whole sequences, and walks the head in chunks."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import block, cdiv, launch, settings_for
from epic_kernels.regimes import FEW_TOKENS
from epic_kernels.tiles import load_tile, same_sequence, softmax, softmax_backward, store_tile

TILE = tl.constexpr(FEW_TOKENS)


@triton.jit
def _locate(sequences: tl.tensor, TOKENS: tl.constexpr, WIDTH: tl.constexpr, HEAD: tl.constexpr) -> tl.tuple:
    """The offsets of this program's tile and head in [rows, 3 D] and in [rows, D], and its number of rows."""
    first, head = tl.program_id(0) // (WIDTH // HEAD) * (TILE // TOKENS), tl.program_id(0) % (WIDTH // HEAD)
    at = first.to(tl.int64) * (TOKENS * WIDTH)
    return 3 * at + head * HEAD, at + head * HEAD, tl.minimum(sequences - first, TILE // TOKENS) * TOKENS


@triton.jit
def _products(
    a: tl.tensor,
    b: tl.tensor,
    rows: tl.tensor,
    A_STRIDE: tl.constexpr,
    B_STRIDE: tl.constexpr,
    HEAD: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """`a @ b.T` of two [TILE, HEAD]."""
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, HEAD, CHUNK):
        right = load_tile(b + first, rows, HEAD - first, B_STRIDE, TILE, CHUNK)
        total = tl.dot(load_tile(a + first, rows, HEAD - first, A_STRIDE, TILE, CHUNK), tl.trans(right), total)
    return total


@triton.jit
def _mix(
    weights: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    rows: tl.tensor,
    SOURCE_STRIDE: tl.constexpr,
    TARGET_STRIDE: tl.constexpr,
    HEAD: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """`target = weights @ source`, both [TILE, HEAD]."""
    weights = weights.to(source.dtype.element_ty)
    for first in range(0, HEAD, CHUNK):
        values = load_tile(source + first, rows, HEAD - first, SOURCE_STRIDE, TILE, CHUNK)
        store_tile(target + first, tl.dot(weights, values), rows, HEAD - first, TARGET_STRIDE)


@triton.jit(do_not_specialize=["sequences"])
def _few_tokens(
    qkv: tl.tensor,
    mixed: tl.tensor,
    d_qkv: tl.tensor,
    sequences: tl.tensor,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Forward, write `mixed`. Backward, which recomputes the softmax, read its gradient there and write `d_qkv`."""
    at, mixed_at, rows = _locate(sequences, TOKENS, WIDTH, HEAD)
    stride: tl.constexpr = 3 * WIDTH
    q, k, v = qkv + at, qkv + at + WIDTH, qkv + at + 2 * WIDTH
    numerators, factor = softmax(_products(q, k, rows, stride, stride, HEAD, CHUNK), same_sequence(TOKENS, TILE), HEAD)
    p = numerators * factor
    if d_qkv is None:
        _mix(p, v, mixed + mixed_at, rows, stride, WIDTH, HEAD, CHUNK)
    else:
        d_products = softmax_backward(_products(mixed + mixed_at, v, rows, WIDTH, stride, HEAD, CHUNK), p, HEAD)
        _mix(d_products, k, d_qkv + at, rows, stride, stride, HEAD, CHUNK)
        _mix(tl.trans(d_products), q, d_qkv + at + WIDTH, rows, stride, stride, HEAD, CHUNK)
        _mix(tl.trans(p), mixed + mixed_at, d_qkv + at + 2 * WIDTH, rows, WIDTH, stride, HEAD, CHUNK)


def _launch(qkv: Tensor, mixed: Tensor, d_qkv: Tensor | None, heads: int) -> None:
    sequences, tokens, width = mixed.shape
    head = width // heads
    programs = cdiv(sequences, FEW_TOKENS // tokens) * heads
    settings = settings_for("few tokens", head, qkv.device)
    launch(_few_tokens, programs, settings, qkv, mixed, d_qkv, sequences, tokens, width, head, min(block(head), 128))


def forward(qkv: Tensor, heads: int) -> Tensor:
    """[sequences, T, 3 D] to [sequences, T, D]."""
    mixed = qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)
    _launch(qkv, mixed, None, heads)
    return mixed


def backward(d_mixed: Tensor, qkv: Tensor, heads: int) -> Tensor:
    d_qkv = torch.empty_like(qkv)
    _launch(qkv, d_mixed, d_qkv, heads)
    return d_qkv
