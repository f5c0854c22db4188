"""Multi-head attention alone, through the kernel that suits the number of tokens."""

from collections.abc import Sequence

from torch import Tensor

from epic_kernels.regimes import FEW_TOKENS
from epic_kernels.wide import few_tokens, streaming


def forward(inputs: Sequence[Tensor], heads: int) -> tuple[list[Tensor], list[Tensor]]:
    """The one input is [sequences, T, 3 D]."""
    (qkv,) = inputs
    if qkv.shape[1] <= FEW_TOKENS:
        return [few_tokens.forward(qkv, heads)], [qkv.new_empty(0)]
    mixed, log_totals = streaming.forward(qkv, heads)
    return [mixed], [log_totals]


def backward(dys: Sequence[Tensor], inputs: Sequence[Tensor], saved: Sequence[Tensor], heads: int) -> list[Tensor]:
    """`saved` starts with the output."""
    (qkv,), (mixed, log_totals) = inputs, saved
    if qkv.shape[1] <= FEW_TOKENS:
        return [few_tokens.backward(dys[0], qkv, heads)]
    return [streaming.backward(dys[0], qkv, mixed, log_totals, heads)]
