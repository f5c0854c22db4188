"""Raw windows to tokens on chip: average-pool, cut into patches, embed in either branch, and add the position.

The resident first layer goes straight on to attend. For longer or wider sequences this is a kernel of its own.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.activations import cosine
from epic_kernels.launching import PLAIN, block, cdiv, launch
from epic_kernels.outer import linear_gradients
from epic_kernels.pieces import TILE, locate, pick, single_tiles
from epic_kernels.tiles import load_tile, load_vector, store_tile
from epic_kernels.weights import token_counts


@triton.jit
def _pooled(
    window: tl.tensor,
    token: tl.tensor,
    feature: tl.tensor,
    rows: tl.tensor,
    scale: tl.tensor,
    length: tl.tensor,
    PATCHES: tl.constexpr,
) -> tl.tensor:
    """The patches of `token` [TILE, 1], counted on from the start of `window`, in the columns `feature` [1, CHUNK]."""
    steps: tl.constexpr = PATCHES[0]
    inputs: tl.constexpr = PATCHES[1]
    size: tl.constexpr = PATCHES[2]
    step = (token % length * (size // inputs) + feature // inputs) << scale  # the first of those averaged
    wanted = (tl.arange(0, TILE)[:, None] < rows) & (feature < size)
    present = tl.where(wanted, tl.minimum(steps - step, 1 << scale).to(tl.int32), 0)
    at = window + ((token // length * steps + step) * inputs + feature % inputs)
    total = tl.zeros(step.shape, tl.float32)
    for later in tl.static_range(4):
        total += tl.load(at + later * inputs, mask=later < present, other=0.0).to(tl.float32)
    return total / tl.maximum(present, 1).to(tl.float32)


@triton.jit
def embed(
    windows: tl.tensor,
    matrices: tl.tuple,
    biases: tl.tuple,
    position: tl.tensor,
    patches: tl.tuple,
    piece: tl.tuple,
    offset: tl.tensor,
    column: tl.tensor,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    PATCHES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A located piece's tokens [TILE, BLOCK] from `column` on. Its first row is token `offset` of its sequence.

    `matrices` and `biases` have an entry per branch. `PATCHES` is (L, C, K, the columns of K taken at a time).
    The plain branch also writes `patches`, for the backward pass.
    """
    size: tl.constexpr = PATCHES[2]
    chunk: tl.constexpr = PATCHES[3]
    scale, slot, row, rows = piece
    length, group = pick(TOKENS, scale), slot // len(TOKENS)
    member, branch = group // len(matrices), group % len(matrices)
    member_row, member_slot = row - (group - member) * batch * length, member * len(TOKENS) + scale
    window = windows + member_row // length * PATCHES[0] * PATCHES[1]
    matrix = pick(matrices, branch) + member_slot * (size * WIDTH) + column
    kept, kept_rows = pick(patches, scale) + member_row * size, tl.where((branch == 0) & (column == 0), rows, 0)
    token, j = offset + tl.arange(0, TILE)[:, None], tl.arange(0, BLOCK)[None, :]

    x = tl.zeros((TILE, BLOCK), tl.float32)
    for first in tl.range(0, size, chunk, num_stages=1):  # staging four float32 gathers triples the shared memory
        pooled = _pooled(window, token, first + tl.arange(0, chunk)[None, :], rows, scale, length, PATCHES)
        pooled = pooled.to(position.dtype.element_ty)
        store_tile(kept + first, pooled, kept_rows, size - first, size)
        x = tl.dot(pooled, load_tile(matrix + first * WIDTH, size - first, WIDTH - column, WIDTH, chunk, BLOCK), x)
    x += load_vector(pick(biases, branch) + member_slot * WIDTH + column, WIDTH - column, BLOCK)[None, :]
    if branch == 1:
        x = tl.where(j < WIDTH - column, cosine(x), 0.0)
    x += tl.load(position + column + (token % length * WIDTH + j), mask=j < WIDTH - column, other=0.0).to(tl.float32)
    return x.to(position.dtype.element_ty)


@triton.jit(do_not_specialize=["batch"])
def _embedding_forward(
    windows: tl.tensor,
    matrices: tl.tuple,
    biases: tl.tuple,
    position: tl.tensor,
    patches: tl.tuple,
    xs: tl.tuple,
    batch: tl.tensor,
    TOKENS: tl.constexpr,
    SPANS: tl.constexpr,
    PATCHES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    piece, column = locate(tl.program_id(0) // blocks, batch, TOKENS, SPANS), tl.program_id(0) % blocks * BLOCK
    scale, _slot, row, rows = piece
    offset = row % pick(TOKENS, scale)
    x = embed(windows, matrices, biases, position, patches, piece, offset, column, batch, TOKENS, PATCHES, WIDTH, BLOCK)
    store_tile(pick(xs, scale) + row * WIDTH + column, x, rows, WIDTH - column, WIDTH)


def prepare(inputs: Sequence[Tensor]) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """From the weight, the bias, the windows, the position and any Gaussian pair: a kernel's tensors and `PATCHES`.

    The last two of those tensors are new: the patches [M, B, T, K] and the tokens [G, B, T, D] of each scale.
    """
    weight, bias, windows, position, *gaussian = inputs
    (members, batch, steps, channels), (size, width) = windows.shape, weight.shape[2:]
    counts = token_counts(steps, size // channels, weight.shape[1])
    patches = tuple(weight.new_empty(members, batch, count, size) for count in counts)
    xs = tuple(weight.new_empty(members * (2 if gaussian else 1), batch, count, width) for count in counts)
    tensors = windows, (weight, *gaussian[:1]), (bias, *gaussian[1:]), position, patches, xs
    return tensors, (steps, channels, size, min(block(size), 32))


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    tensors, sizes = prepare(inputs)
    patches, xs = tensors[-2:]
    tiles, width = single_tiles(xs), xs[0].shape[-1]
    columns = min(block(width), 128)
    launch(
        _embedding_forward, tiles.programs * cdiv(width, columns), PLAIN, *tensors, *tiles.layout, sizes, width, columns
    )
    return list(xs), list(patches)


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    """Gradients of the weight and the bias; the other inputs are data or fixed."""
    return linear_gradients(saved, dys, inputs[0], inputs[1])
