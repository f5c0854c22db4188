"""What lies between the matrix products, each in one pass over [G, rows, D]: the norm, the biases and GELU."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.activations import gelu
from epic_kernels.launching import Launch, block, cdiv, launch
from epic_kernels.tiles import (
    affine,
    load_tile,
    load_vector,
    standardise,
    standardise_backward,
    store_tile,
    store_vector,
)

TILE_ELEMENTS = 4096
SUMMED_ROWS = 16  # a program that sums over rows takes at least this many, so that its partial sums are few


@triton.jit
def locate(rows: tl.tensor, WIDTH: tl.constexpr, SPAN: tl.constexpr) -> tl.tuple:
    """This program's group, the offset of its `SPAN` rows, and how many rows the group has from there on."""
    spans = tl.cdiv(rows, SPAN)
    group, first = (tl.program_id(0) // spans).to(tl.int64), tl.program_id(0) % spans * SPAN
    return group, (group * rows + first) * WIDTH, rows - first


class Rows:
    """Deals the rows of `x` [G, rows, D] out to programs: one tile each, or with `summed` a span of tiles."""

    def __init__(self, x: Tensor, summed: bool = False) -> None:
        self._x, (self._groups, self._rows, self._width) = x, x.shape
        self._block = block(self._width)
        self._tile = max(1, min(TILE_ELEMENTS // self._block, block(self._rows)))
        self._span = max(self._tile, SUMMED_ROWS) if summed else self._tile

    def launch(self, kernel: Any, *tensors: Tensor | None) -> None:
        """The kernel takes `tensors`, then `rows, WIDTH, BLOCK, ROWS, SPAN`."""
        settings = Launch(8 if self._tile * self._block >= TILE_ELEMENTS else 4, 2)
        sizes = self._rows, self._width, self._block, self._tile, self._span
        launch(kernel, self._groups * cdiv(self._rows, self._span), settings, *tensors, *sizes)

    def partials(self) -> Tensor:
        """Room for one row from each program, [G, spans, D]."""
        return self._x.new_empty(self._groups, cdiv(self._rows, self._span), self._width, dtype=torch.float32)


@triton.jit(do_not_specialize=["rows"])
def _norm_forward(
    x: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    normed: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    group, at, left = locate(rows, WIDTH, SPAN)
    unit, _ = standardise(load_tile(x + at, left, WIDTH, WIDTH, ROWS, BLOCK), WIDTH)
    store_tile(normed + at, unit if gain is None else affine(unit, gain, shift, group, WIDTH), left, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _norm_backward(
    x: tl.tensor,
    gain: tl.tensor,
    d_normed: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    d_gains: tl.tensor,
    d_shifts: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    group, at, left = locate(rows, WIDTH, SPAN)
    scale = load_vector(gain + group * WIDTH, WIDTH, BLOCK)[None, :]
    d_gain, d_shift = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for done in range(0, SPAN, ROWS):
        unit, factor = standardise(load_tile(x + at, left - done, WIDTH, WIDTH, ROWS, BLOCK), WIDTH)
        d = load_tile(d_normed + at, left - done, WIDTH, WIDTH, ROWS, BLOCK).to(tl.float32)
        d_gain, d_shift = d_gain + d * unit, d_shift + d
        around = load_tile(dy + at, left - done, WIDTH, WIDTH, ROWS, BLOCK)
        store_tile(dx + at, around + standardise_backward(d * scale, unit, factor, WIDTH), left - done, WIDTH, WIDTH)
        at += ROWS * WIDTH
    share = tl.program_id(0).to(tl.int64) * WIDTH
    store_vector(d_gains + share, tl.sum(d_gain, 0), WIDTH)
    store_vector(d_shifts + share, tl.sum(d_shift, 0), WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _biased(
    product: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Add the bias, then add the residual or, without one, apply GELU."""
    group, at, left = locate(rows, WIDTH, SPAN)
    z = load_tile(product + at, left, WIDTH, WIDTH, ROWS, BLOCK) + load_vector(bias + group * WIDTH, WIDTH, BLOCK)
    z = gelu(z)[0] if residual is None else z + load_tile(residual + at, left, WIDTH, WIDTH, ROWS, BLOCK)
    store_tile(result + at, z, left, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _gelu_backward(
    product: tl.tensor,
    bias: tl.tensor,
    d_hidden: tl.tensor,
    d_product: tl.tensor,
    d_biases: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    group, at, left = locate(rows, WIDTH, SPAN)
    offset = load_vector(bias + group * WIDTH, WIDTH, BLOCK)[None, :]
    d_bias = tl.zeros((ROWS, BLOCK), tl.float32)
    for done in range(0, SPAN, ROWS):
        slope = gelu(load_tile(product + at, left - done, WIDTH, WIDTH, ROWS, BLOCK) + offset)[1]
        d = load_tile(d_hidden + at, left - done, WIDTH, WIDTH, ROWS, BLOCK) * slope
        store_tile(d_product + at, d, left - done, WIDTH, WIDTH)
        d_bias += d
        at += ROWS * WIDTH
    store_vector(d_biases + tl.program_id(0).to(tl.int64) * WIDTH, tl.sum(d_bias, 0), WIDTH)


def norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    normed = torch.empty_like(x, dtype=gain.dtype)
    Rows(x).launch(_norm_forward, x, gain.contiguous(), shift.contiguous(), normed)
    return normed


def standardised(x: Tensor) -> Tensor:
    """A norm without gain and shift."""
    unit = torch.empty_like(x)
    Rows(x).launch(_norm_forward, x, None, None, unit)
    return unit


def norm_backward(d_normed: Tensor, dy: Tensor, x: Tensor, gain: Tensor, d_gain: Tensor, d_shift: Tensor) -> Tensor:
    """Fill `d_gain` and `d_shift`, and return the gradient of `x`, including the `dy` that passes around the block."""
    rows = Rows(x, summed=True)
    dx, gains, shifts = torch.empty_like(dy), rows.partials(), rows.partials()
    rows.launch(_norm_backward, x, gain.contiguous(), d_normed, dy, dx, gains, shifts)
    d_gain.copy_(gains.sum(1))
    d_shift.copy_(shifts.sum(1))
    return dx


def biased(product: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    """`residual + product + bias`, or without a residual `gelu(product + bias)`."""
    result = torch.empty_like(product if residual is None else residual)
    Rows(product).launch(_biased, product, bias.contiguous(), residual, result)
    return result


def gelu_backward(d_hidden: Tensor, product: Tensor, bias: Tensor, d_bias: Tensor) -> Tensor:
    """Fill `d_bias` and return the gradient of `product`."""
    rows = Rows(product, summed=True)
    d_product, biases = torch.empty_like(product), rows.partials()
    rows.launch(_gelu_backward, product, bias.contiguous(), d_hidden, d_product, biases)
    d_bias.copy_(biases.sum(1))
    return d_product
