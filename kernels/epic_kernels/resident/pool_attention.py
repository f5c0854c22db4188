"""The first layer in one launch: average-pool the raw window, embed it, add the position and attend, at three scales."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import block, launch, settings_for
from epic_kernels.resident import attention
from epic_kernels.resident.attention import attend, head_sizes
from epic_kernels.resident.pieces import TILE, linear_gradients, locate, pick, whole_sequences
from epic_kernels.tiles import load_tile, load_vector, store_tile
from epic_kernels.weights import SCALES, token_counts


@triton.jit
def _pooled(
    windows: tl.tensor,
    scale: tl.tensor,
    length: tl.tensor,
    rows: tl.tensor,
    feature: tl.tensor,
    STEPS: tl.constexpr,
    INPUTS: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """Columns `feature` of a tile's patches. `windows` points at the window of its first sequence."""
    i = tl.arange(0, TILE)[:, None]
    step = (i % length * (SIZE // INPUTS) + feature[None, :] // INPUTS) << scale  # the first of those averaged
    present = tl.where((i < rows) & (feature[None, :] < SIZE), tl.minimum(STEPS - step, 1 << scale), 0)
    at = windows + ((i // length * STEPS + step) * INPUTS + feature[None, :] % INPUTS)
    total = tl.zeros(step.shape, tl.float32)
    for later in tl.static_range(4):
        total += tl.load(at + later * INPUTS, mask=later < present, other=0.0).to(tl.float32)
    return total / tl.maximum(present, 1).to(tl.float32)


@triton.jit(do_not_specialize=["batch"])
def _pool_attention_forward(
    windows: tl.tensor,
    matrices: tl.tuple,
    biases: tl.tuple,
    position: tl.tensor,
    weights: tl.tuple,
    patches: tl.tuple,
    xs: tl.tuple,
    ys: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    STEPS: tl.constexpr,
    INPUTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> None:
    """`matrices` and `biases` have an entry per branch. `patches` and `xs` are written for the backward pass only."""
    scale, slot, row, rows = locate(tl.program_id(0), batch, TOKENS, SPANS)
    length, group = pick(TOKENS, scale), slot // len(TOKENS)
    member, branch = group // len(matrices), group % len(matrices)
    member_row, member_slot = row - (group - member) * batch * length, member * len(TOKENS) + scale
    window = windows + member_row // length * (STEPS * INPUTS)
    matrix = pick(matrices, branch) + member_slot * (SIZE * WIDTH)
    kept, kept_rows = pick(patches, scale) + member_row * SIZE, tl.where(branch == 0, rows, 0)

    x = tl.zeros((TILE, BLOCK), tl.float32)
    for first in range(0, SIZE, CHUNK):
        pooled = _pooled(window, scale, length, rows, first + tl.arange(0, CHUNK), STEPS, INPUTS, SIZE)
        pooled = pooled.to(position.dtype.element_ty)
        store_tile(kept + first, pooled, kept_rows, SIZE - first, SIZE)
        x = tl.dot(pooled, load_tile(matrix + first * WIDTH, SIZE - first, WIDTH, WIDTH, CHUNK, BLOCK), x)
    x += load_vector(pick(biases, branch) + member_slot * WIDTH, WIDTH, BLOCK)[None, :]
    token, column = (tl.arange(0, TILE) % length)[:, None], tl.arange(0, BLOCK)[None, :]
    if branch == 1:
        x = tl.where(column < WIDTH, tl.cos(x), 0.0)
    x += tl.load(position + (token * WIDTH + column), mask=column < WIDTH, other=0.0).to(tl.float32)
    embedded = x.to(position.dtype.element_ty)
    store_tile(pick(xs, scale) + row * WIDTH, embedded, rows, WIDTH, WIDTH)
    y = attend(embedded, weights, slot, length, WIDTH, HEAD, HEAD_BLOCK)
    store_tile(pick(ys, scale) + row * WIDTH, y, rows, WIDTH, WIDTH)


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs: the four attention weights, the embedding's weight and bias, the windows, then the rest of it."""
    weight, bias, windows, position, *gaussian = inputs[4:]
    (members, batch, steps, channels), (size, width) = windows.shape, weight.shape[2:]
    counts = token_counts(steps, size // channels)
    patches = tuple(weight.new_empty(members, batch, count, size) for count in counts)
    xs = tuple(weight.new_empty(inputs[0].shape[0], batch, count, width) for count in counts)
    ys = tuple(map(torch.empty_like, xs))
    pieces = whole_sequences(xs)
    tensors = windows, (weight, *gaussian[:1]), (bias, *gaussian[1:]), position, tuple(inputs[:4]), patches, xs, ys
    sizes = steps, channels, size, min(block(size), 32), *head_sizes(width, heads)
    settings = settings_for("resident", width, windows.device)
    launch(_pool_attention_forward, pieces.count, settings, *tensors, *pieces.layout, *sizes)
    return list(ys), [*patches, *xs]


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    """Gradients of the first six inputs; the others are data or fixed."""
    gradients = attention.backward(dys, [*inputs[:4], *saved[SCALES:]], [], heads)
    return gradients[:4] + linear_gradients(saved[:SCALES], gradients[4:], inputs[4], inputs[5])
