"""The weights that the operators take.

Shapes, here and throughout: M members, G groups (independent encoders per scale), S scales, B sequences, L steps,
C inputs, T tokens, D width, F hidden width, K = patch * C. The width D is the last axis of every matrix.
"""

from typing import NamedTuple

from torch import Tensor

SCALES = 3  # at most: a window is pooled by 1, 2 and 4
NORM_EPSILON = 1e-6


class Embedding(NamedTuple):
    """Patches to tokens: `patches @ weight + bias + position`.

    With the Gaussian pair, each member has a second group: `cos(patches @ frequency + phase) + position`.
    """

    weight: Tensor  # [M, S, K, D]
    bias: Tensor  # [M, S, D]
    position: Tensor  # [T of the finest scale, D]; coarser scales use its first rows
    frequency: Tensor | None = None  # [M, S, K, D]
    phase: Tensor | None = None  # [M, S, D]


class Attention(NamedTuple):
    """A layer norm, then multi-head attention without biases."""

    gain: Tensor  # [G, S, D]
    shift: Tensor  # [G, S, D]
    qkv: Tensor  # [G, S, 3 D, D], applied as `x @ qkv.mT`
    out: Tensor  # [G, S, D, D], applied as `x @ out`


class Mlp(NamedTuple):
    """A layer norm, then Linear, GELU, Linear."""

    gain: Tensor  # [G, S, D]
    shift: Tensor  # [G, S, D]
    up: Tensor  # [G, S, F, D], applied as `x @ up.mT`
    up_bias: Tensor  # [G, S, F]
    down: Tensor  # [G, S, F, D], applied as `x @ down`
    down_bias: Tensor  # [G, S, D]


def token_counts(steps: int, patch: int = 1, scales: int = SCALES) -> list[int]:
    """Tokens at each scale. A partial pooling window is a step, and a partial patch a token."""
    return [-(-steps // (patch << scale)) for scale in range(scales)]


def by_scale(weights: tuple[Tensor, ...]) -> list[tuple[Tensor, ...]]:
    """Split every [G, S, ...] tensor into S of [G, ...]."""
    # The gradient of `unbind` is a copy, which a single scale can do without.
    return list(zip(*(w.unbind(1) if w.shape[1] > 1 else [w.squeeze(1)] for w in weights), strict=True))
