"""What the kernels share: masked loads and stores, the layer norm and the softmax of packed sequences.

A tile's start is a pointer that the caller has advanced in int64; offsets within a tile are small. Rows and columns
beyond the data load as zeros.
"""

import math

import triton
import triton.language as tl

from epic_kernels.weights import NORM_EPSILON

EPSILON = tl.constexpr(NORM_EPSILON)
LOG2_E = tl.constexpr(math.log2(math.e))
MASKED = tl.constexpr(-1e30)  # finite, so that a row of nothing but masked scores gives no NaN


@triton.jit
def load_tile(
    start: tl.tensor, rows: tl.tensor, columns: tl.tensor, stride: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr
) -> tl.tensor:
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    return tl.load(start + (i * stride + j), mask=(i < rows) & (j < columns), other=0.0)


@triton.jit
def store_tile(start: tl.tensor, tile: tl.tensor, rows: tl.tensor, columns: tl.tensor, stride: tl.tensor) -> None:
    i, j = tl.arange(0, tile.shape[0])[:, None], tl.arange(0, tile.shape[1])[None, :]
    tl.store(start + (i * stride + j), tile.to(start.dtype.element_ty), mask=(i < rows) & (j < columns))


@triton.jit
def load_vector(start: tl.tensor, size: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    i = tl.arange(0, SIZE)
    return tl.load(start + i, mask=i < size, other=0.0).to(tl.float32)


@triton.jit
def store_vector(start: tl.tensor, vector: tl.tensor, size: tl.tensor) -> None:
    i = tl.arange(0, vector.shape[0])
    tl.store(start + i, vector.to(start.dtype.element_ty), mask=i < size)


@triton.jit
def standardise(x: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Each row at zero mean and unit variance, in float32, and the factor [rows, 1] that scaled it."""
    x = x.to(tl.float32)
    centred = x - tl.sum(x, 1)[:, None] / WIDTH
    if x.shape[1] > WIDTH:
        centred = tl.where(tl.arange(0, x.shape[1])[None, :] < WIDTH, centred, 0.0)
    factor = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + EPSILON)[:, None]
    return centred * factor, factor


@triton.jit
def standardise_backward(d_unit: tl.tensor, unit: tl.tensor, factor: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return (d_unit - (tl.sum(d_unit, 1)[:, None] + unit * tl.sum(d_unit * unit, 1)[:, None]) / WIDTH) * factor


@triton.jit
def affine(unit: tl.tensor, gain: tl.tensor, shift: tl.tensor, slot: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Finish a layer norm with row `slot` of the gains and shifts, in their dtype."""
    scaled = unit * load_vector(gain + slot * WIDTH, WIDTH, unit.shape[1])[None, :]
    return (scaled + load_vector(shift + slot * WIDTH, WIDTH, unit.shape[1])[None, :]).to(gain.dtype.element_ty)


@triton.jit
def same_sequence(length: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """The block-diagonal mask [ROWS, ROWS] of sequences that lie end to end."""
    i = tl.arange(0, ROWS)
    first = (i // length * length)[:, None]
    return (i[None, :] >= first) & (i[None, :] < first + length)


@triton.jit
def softmax(products: tl.tensor, allowed: tl.tensor, HEAD: tl.constexpr) -> tl.tuple:
    """From the unscaled `q @ k.T`: the attention weights' numerators, and the factor [rows, 1] that completes them."""
    products, scale = tl.where(allowed, products, MASKED), HEAD**-0.5 * LOG2_E
    numerators = tl.exp2(products * scale - (tl.max(products, 1) * scale)[:, None])
    return numerators, (1 / tl.sum(numerators, 1))[:, None]


@triton.jit
def softmax_backward(d_weights: tl.tensor, weights: tl.tensor, HEAD: tl.constexpr) -> tl.tensor:
    return weights * (d_weights * HEAD**-0.5 - (tl.sum(weights * d_weights, 1) * HEAD**-0.5)[:, None])
