"""Average-pooling by 2 and by 4 in one pass. A partial pooling window is the mean of the steps it has."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from epic_kernels.launching import PLAIN, cdiv, launch
from epic_kernels.weights import token_counts

BLOCK = tl.constexpr(512)


@triton.jit
def _pool(
    windows: tl.tensor,
    halves: tl.tensor,
    quarters: tl.tensor,
    BACKWARD: tl.constexpr,
    STEPS: tl.constexpr,
    INPUTS: tl.constexpr,
) -> None:
    """A lane owns four steps of one input. Backward, the three tensors are gradients and the flow is reversed."""
    size: tl.constexpr = (STEPS + 3) // 4 * INPUTS
    blocks: tl.constexpr = (size + BLOCK - 1) // BLOCK
    program = tl.program_id(0).to(tl.int64)
    sequence, lane = program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)
    quarter, column = lane // INPUTS, lane % INPUTS
    present = tl.minimum(STEPS - 4 * quarter, 4).to(tl.int32)  # not positive beyond the end
    window_at = windows + (sequence * STEPS + 4 * quarter) * INPUTS + column
    half_at = halves + (sequence * ((STEPS + 1) // 2) + 2 * quarter) * INPUTS + column
    quarter_at, quarter_count = quarters + sequence * size + lane, tl.maximum(present, 1).to(tl.float32)
    if BACKWARD:
        total = tl.load(quarter_at, mask=present > 0, other=0.0).to(tl.float32) / quarter_count
    else:
        total = tl.zeros((BLOCK,), tl.float32)
    for half in tl.static_range(2):
        first, second = present > 2 * half, present > 2 * half + 1
        at, share = window_at + 2 * half * INPUTS, tl.where(second, 0.5, 1.0)
        if BACKWARD:
            gradient = total + tl.load(half_at + half * INPUTS, mask=first, other=0.0).to(tl.float32) * share
            tl.store(at, gradient, mask=first)
            tl.store(at + INPUTS, gradient, mask=second)
        else:
            pair = tl.load(at, mask=first, other=0.0).to(tl.float32) + tl.load(at + INPUTS, mask=second, other=0.0)
            tl.store(half_at + half * INPUTS, pair * share, mask=first)
            total += pair
    if not BACKWARD:
        tl.store(quarter_at, total / quarter_count, mask=present > 0)


def _launch(windows: Tensor, pooled: Sequence[Tensor], backward: bool) -> None:
    programs = windows.shape[0] * cdiv(pooled[1][0].numel(), BLOCK.value)
    launch(_pool, programs, PLAIN, windows, *pooled, backward, *windows.shape[1:])


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """The one input is [sequences, L, C]."""
    (windows,) = inputs
    sequences, steps, channels = windows.shape
    pooled = [windows.new_empty(sequences, length, channels) for length in token_counts(steps)[1:]]
    _launch(windows, pooled, backward=False)
    return pooled, []


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    d_windows = torch.empty_like(inputs[0])
    _launch(d_windows, dys, backward=True)
    return [d_windows]
