"""AdamW in one pass: read the gradient as it is, update float32 state, and write the 16-bit working weight."""

import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import PLAIN, cdiv, launch
from epic_kernels.reference import ADAM_EPSILON
from epic_kernels.tiles import load_vector, store_vector

BLOCK = tl.constexpr(1024)
EPSILON = tl.constexpr(ADAM_EPSILON)


@triton.jit
def _adamw(
    weights: tl.tensor,
    working: tl.tensor,
    gradients: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    rates: tl.tensor,
    size: tl.tensor,
    DECAY: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK
    left = size - at
    gradient, weight = load_vector(gradients + at, left, BLOCK), load_vector(weights + at, left, BLOCK)
    mean, square = load_vector(means + at, left, BLOCK), load_vector(squares + at, left, BLOCK)
    mean += (gradient - mean) * tl.load(rates)
    square += (gradient * gradient - square) * tl.load(rates + 1)
    if DECAY:
        weight *= 1 - tl.load(rates + 4)
    weight -= tl.div_rn(mean * tl.load(rates + 2), tl.sqrt_rn(square) * tl.load(rates + 3) + EPSILON)
    store_vector(means + at, mean, left)
    store_vector(squares + at, square, left)
    store_vector(weights + at, weight, left)
    if working is not None:
        store_vector(working + at, weight, left)


def update(
    weight: Tensor, working: Tensor | None, gradient: Tensor, mean: Tensor, square: Tensor, rates: Tensor, decay: bool
) -> None:
    tensors = weight, working, gradient.contiguous(), mean, square, rates
    launch(_adamw, cdiv(weight.numel(), BLOCK.value), PLAIN, *tensors, weight.numel(), decay)
