"""Attention over any number of tokens, in memory linear in that number (FlashAttention-2's scheme).

A program holds some rows of one head and streams all the others past them. Backward takes one pass holding queries
and another holding keys, rather than adding into dQ with atomics, so it is reproducible.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import block, cdiv, launch, settings_for
from epic_kernels.tiles import LOG2_E, MASKED, load_tile, load_vector, store_tile, store_vector

JOINT_HEAD = 128  # above this, dK and dV together overflow the registers and take a pass each


@triton.jit
def _locate(TOKENS: tl.constexpr, WIDTH: tl.constexpr, HEAD: tl.constexpr, HELD: tl.constexpr) -> tl.tuple:
    """Where this program's head starts in [N, T, 3 D], in [N, T, D] and in [N, heads, T], and its held rows."""
    blocks: tl.constexpr = (TOKENS + HELD - 1) // HELD
    series, first = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * HELD
    at, column = series // (WIDTH // HEAD) * TOKENS * WIDTH, series % (WIDTH // HEAD) * HEAD
    return 3 * at + column, at + column, series * TOKENS, first.to(tl.int64), TOKENS - first


@triton.jit
def _remaining(done: tl.tensor, TOKENS: tl.constexpr, STREAMED: tl.constexpr) -> tl.tensor:
    """The rows left to stream; a constant where every block is whole, so that the masks compile away."""
    return STREAMED if TOKENS % STREAMED == 0 else TOKENS - done


@triton.jit
def _products(a: tl.tensor, b: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """`a @ b.T`, masked beyond `columns`. Callers scale it where they subtract, which is then one instruction."""
    return tl.where(tl.arange(0, b.shape[0])[None, :] < columns, tl.dot(a, tl.trans(b)), MASKED)


@triton.jit
def _streaming_forward(
    qkv: tl.tensor,
    mixed: tl.tensor,
    log_totals: tl.tensor,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    BLOCK: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
) -> None:
    at, mixed_at, totals_at, first, rows = _locate(TOKENS, WIDTH, HEAD, HELD)
    q = load_tile(qkv + at + first * (3 * WIDTH), rows, HEAD, 3 * WIDTH, HELD, BLOCK)
    top, total = tl.full((HELD,), MASKED, tl.float32), tl.zeros((HELD,), tl.float32)
    result = tl.zeros((HELD, BLOCK), tl.float32)
    keys = qkv + at + WIDTH
    for done in range(0, TOKENS, STREAMED):
        left = _remaining(done, TOKENS, STREAMED)
        products = _products(q, load_tile(keys, left, HEAD, 3 * WIDTH, STREAMED, BLOCK), left)
        new_top = tl.maximum(top, tl.max(products, 1) * (HEAD**-0.5 * LOG2_E))
        p, fade = tl.exp2(products * (HEAD**-0.5 * LOG2_E) - new_top[:, None]), tl.exp2(top - new_top)
        v = load_tile(keys + WIDTH, left, HEAD, 3 * WIDTH, STREAMED, BLOCK)
        result = tl.dot(p.to(q.dtype), v, result * fade[:, None])
        top, total = new_top, total * fade + tl.sum(p, 1)
        keys += STREAMED * 3 * WIDTH
    store_tile(mixed + mixed_at + first * WIDTH, result * (1 / total)[:, None], rows, HEAD, WIDTH)
    store_vector(log_totals + totals_at + first, top + tl.log2(total), rows)


@triton.jit
def _streaming_queries(
    qkv: tl.tensor,
    mixed: tl.tensor,
    d_mixed: tl.tensor,
    log_totals: tl.tensor,
    deltas: tl.tensor,
    d_qkv: tl.tensor,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    BLOCK: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
) -> None:
    """Write dQ, and for the pass over the keys each row's `sum(mixed * d_mixed)`."""
    at, mixed_at, totals_at, first, rows = _locate(TOKENS, WIDTH, HEAD, HELD)
    d_out = load_tile(d_mixed + mixed_at + first * WIDTH, rows, HEAD, WIDTH, HELD, BLOCK)
    out = load_tile(mixed + mixed_at + first * WIDTH, rows, HEAD, WIDTH, HELD, BLOCK)
    delta = tl.sum(out.to(tl.float32) * d_out.to(tl.float32), 1)
    store_vector(deltas + totals_at + first, delta, rows)
    log_total = load_vector(log_totals + totals_at + first, rows, HELD)
    q = load_tile(qkv + at + first * (3 * WIDTH), rows, HEAD, 3 * WIDTH, HELD, BLOCK)
    dq = tl.zeros((HELD, BLOCK), tl.float32)
    keys = qkv + at + WIDTH
    for done in range(0, TOKENS, STREAMED):
        left = _remaining(done, TOKENS, STREAMED)
        k = load_tile(keys, left, HEAD, 3 * WIDTH, STREAMED, BLOCK)
        p = tl.exp2(_products(q, k, left) * (HEAD**-0.5 * LOG2_E) - log_total[:, None])
        dp = tl.dot(d_out, tl.trans(load_tile(keys + WIDTH, left, HEAD, 3 * WIDTH, STREAMED, BLOCK)))
        dq = tl.dot((p * (dp - delta[:, None])).to(q.dtype), k, dq)
        keys += STREAMED * 3 * WIDTH
    store_tile(d_qkv + at + first * (3 * WIDTH), dq * HEAD**-0.5, rows, HEAD, 3 * WIDTH)


@triton.jit
def _streaming_keys(
    qkv: tl.tensor,
    d_mixed: tl.tensor,
    log_totals: tl.tensor,
    deltas: tl.tensor,
    d_qkv: tl.tensor,
    KEYS: tl.constexpr,
    VALUES: tl.constexpr,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    BLOCK: tl.constexpr,
    HELD: tl.constexpr,
    STREAMED: tl.constexpr,
) -> None:
    """Write dK, dV or both."""
    at, mixed_at, totals_at, first, rows = _locate(TOKENS, WIDTH, HEAD, HELD)
    held = at + first * (3 * WIDTH) + WIDTH
    k = load_tile(qkv + held, rows, HEAD, 3 * WIDTH, HELD, BLOCK)
    v = load_tile(qkv + held + WIDTH, rows, HEAD, 3 * WIDTH, HELD, BLOCK)
    dk, dv = tl.zeros((HELD, BLOCK), tl.float32), tl.zeros((HELD, BLOCK), tl.float32)
    queries, d_outs = qkv + at, d_mixed + mixed_at
    for done in range(0, TOKENS, STREAMED):
        left = _remaining(done, TOKENS, STREAMED)
        q = load_tile(queries, left, HEAD, 3 * WIDTH, STREAMED, BLOCK)
        d_out = load_tile(d_outs, left, HEAD, WIDTH, STREAMED, BLOCK)
        log_total = load_vector(log_totals + totals_at + done, left, STREAMED)
        p = tl.exp2(_products(k, q, left) * (HEAD**-0.5 * LOG2_E) - log_total[None, :])
        if VALUES:
            dv = tl.dot(p.to(q.dtype), d_out, dv)
        if KEYS:
            dp = tl.dot(v, tl.trans(d_out)) - load_vector(deltas + totals_at + done, left, STREAMED)[None, :]
            dk = tl.dot((p * dp).to(q.dtype), q, dk)
        queries += STREAMED * 3 * WIDTH
        d_outs += STREAMED * WIDTH
    if KEYS:
        store_tile(d_qkv + held, dk * HEAD**-0.5, rows, HEAD, 3 * WIDTH)
    if VALUES:
        store_tile(d_qkv + held + WIDTH, dv, rows, HEAD, 3 * WIDTH)


def _launch(kernel: Any, name: str, heads: int, qkv: Tensor, *arguments: Any) -> None:
    sequences, tokens, width = *qkv.shape[:2], qkv.shape[2] // 3
    head = width // heads
    settings = settings_for(name, head, qkv.device)
    sizes = tokens, width, head, block(head), settings.held, settings.streamed
    launch(kernel, sequences * heads * cdiv(tokens, settings.held), settings, qkv, *arguments, *sizes)


def forward(qkv: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """[N, T, 3 D] to [N, T, D], and the base-2 logarithm of each softmax's denominator, [N, heads, T]."""
    mixed = qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)
    log_totals = qkv.new_empty(qkv.shape[0], heads, qkv.shape[1], dtype=torch.float32)
    _launch(_streaming_forward, "streaming forward", heads, qkv, mixed, log_totals)
    return mixed, log_totals


def backward(d_mixed: Tensor, qkv: Tensor, mixed: Tensor, log_totals: Tensor, heads: int) -> Tensor:
    d_qkv, deltas = torch.empty_like(qkv), torch.empty_like(log_totals)
    _launch(_streaming_queries, "streaming dQ", heads, qkv, mixed, d_mixed, log_totals, deltas, d_qkv)
    for wanted in [(True, True)] if mixed.shape[2] // heads <= JOINT_HEAD else [(True, False), (False, True)]:
        _launch(_streaming_keys, "streaming dK, dV", heads, qkv, d_mixed, log_totals, deltas, d_qkv, *wanted)
    return d_qkv
