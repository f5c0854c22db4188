"""GELU and the cosine, as minimax polynomials that are accurate to float32.

CUDA's own `erf` and `cos` take about three times the instructions, which is more than the rest of a resident kernel.
"""

import math

import triton
import triton.language as tl

from epic_kernels.tiles import LOG2_E

LOG2_PEAK = tl.constexpr(-0.5 * math.log2(math.tau))
TURNS_PER_RADIAN = tl.constexpr(1 / math.tau)


@triton.jit
def _polynomial(x: tl.tensor, coefficients: tl.tuple) -> tl.tensor:
    """The highest power comes first."""
    value = coefficients[0] * x + coefficients[1]
    for place in tl.static_range(2, len(coefficients)):
        value = value * x + coefficients[place]
    return value


@triton.jit
def gelu(x: tl.tensor) -> tl.tuple:
    """Its value and its slope, in float32."""
    size = tl.abs(x)
    # The logarithm of the normal distribution's tail. It falls for ever, so `size` needs no clamp.
    log2_tail = -2.275939e-6, 3.296891e-5, -1.572835e-4, -2.024662e-4, 7.142763e-3, -0.05254642, -0.45919305, -1.151107
    tail = tl.exp2(_polynomial(size, log2_tail) * size - 1)
    left_slope = tail - size * tl.exp2(x * x * (-0.5 * LOG2_E) + LOG2_PEAK)
    return tl.maximum(x, 0.0) - size * tail, tl.where(x > 0, 1 - left_slope, left_slope)


@triton.jit
def cosine(x: tl.tensor) -> tl.tensor:
    turns = x * TURNS_PER_RADIAN
    turns -= tl.floor(turns + 0.5)
    return _polynomial(turns * turns, (6.529591, -25.9683, 60.167828, -85.450165, 64.93912, -19.739204, 1.0))
