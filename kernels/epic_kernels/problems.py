"""Seeded random inputs for each operator, in the one form that checks and benchmarks take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from epic_kernels import operators
from epic_kernels.weights import SCALES, Attention, Embedding, Mlp, token_counts

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Problem:
    name: str
    call: Callable[[Tensors, str], Sequence[Tensor]]  # tensors and a back end, to outputs
    tensors: Tensors  # those that require a gradient are differentiated

    def map(self, change: Callable[[Tensor], Tensor]) -> "Problem":
        tensors = {name: change(x.detach()).requires_grad_(x.requires_grad) for name, x in self.tensors.items()}
        return replace(self, tensors=tensors)

    def leaves(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.tensors.items() if x.requires_grad}


class Problems:
    """Makes problems on one device, in one dtype."""

    def __init__(self, device: torch.device | str, dtype: torch.dtype, seed: int = 0) -> None:
        self.device, self.dtype = torch.device(device), dtype
        self._generator = None if self.device.type == "meta" else torch.Generator(device).manual_seed(seed)

    def random(self, *shape: int, spread: float = 1, dtype: torch.dtype | None = None, fixed: bool = False) -> Tensor:
        values = torch.randn(shape, device=self.device, generator=self._generator).mul_(spread)
        return values.to(dtype or self.dtype).requires_grad_(not fixed)

    def pool(self, sequences: int, steps: int, inputs: int) -> Problem:
        tensors = {"windows": self.random(sequences, steps, inputs)}
        return Problem("pool", lambda t, backend: operators.pool(t["windows"], backend=backend)[1:], tensors)

    def attention(self, sequences: int, tokens: int, width: int, heads: int) -> Problem:
        tensors = {"qkv": self.random(sequences, tokens, 3 * width)}
        return Problem("attention", lambda t, backend: [operators.attention(t["qkv"], heads, backend=backend)], tensors)

    def norm_mean(self, sequences: int, tokens: int, width: int) -> Problem:
        tensors = {"tokens": self.random(sequences, tokens, width)}
        return Problem("norm_mean", lambda t, backend: [operators.norm_mean(t["tokens"], backend=backend)], tensors)

    def pool_attention(
        self,
        members: int,
        batch: int,
        steps: int,
        inputs: int,
        patch: int,
        width: int,
        heads: int,
        gaussian: bool = True,
        scales: int = SCALES,
    ) -> Problem:
        size = patch * inputs
        tensors = {
            "windows": self.random(members, batch, steps, inputs, dtype=torch.float32, fixed=True),
            "weight": self.random(members, scales, size, width, spread=size**-0.5),
            "bias": self.random(members, scales, width),
            "position": self.random(token_counts(steps, patch)[0], width, fixed=True),
        } | self._attention(members * (1 + gaussian), scales, width)
        if gaussian:
            tensors["frequency"] = self.random(members, scales, size, width, spread=size**-0.5, fixed=True)
            tensors["phase"] = self.random(members, scales, width, fixed=True)

        def call(t: Tensors, backend: str) -> list[Tensor]:
            embedding, weights = Embedding(*_some(t, Embedding._fields)), Attention(*_some(t, Attention._fields))
            return operators.pool_attention(t["windows"], embedding, weights, heads, backend=backend)

        return Problem("pool_attention", call, tensors)

    def attention_block(
        self, groups: int, batch: int, tokens: Sequence[int], width: int, heads: int, mixed: bool = False
    ) -> Problem:
        xs = self._tokens(groups, batch, tokens, width, mixed)

        def call(t: Tensors, backend: str) -> list[Tensor]:
            weights = Attention(*_some(t, Attention._fields))
            return operators.attention_block(_some(t, xs), weights, heads, backend=backend)

        return Problem("attention_block", call, xs | self._attention(groups, len(tokens), width))

    def mlp_block(
        self, groups: int, batch: int, tokens: Sequence[int], width: int, hidden: int, mixed: bool = False
    ) -> Problem:
        xs, stack = self._tokens(groups, batch, tokens, width, mixed), (groups, len(tokens))
        weights = self._norm(*stack, width) | {
            "up": self.random(*stack, hidden, width, spread=width**-0.5),
            "up_bias": self.random(*stack, hidden),
            "down": self.random(*stack, hidden, width, spread=hidden**-0.5),
            "down_bias": self.random(*stack, width),
        }

        def call(t: Tensors, backend: str) -> list[Tensor]:
            return operators.mlp_block(_some(t, xs), Mlp(*_some(t, Mlp._fields)), backend=backend)

        return Problem("mlp_block", call, xs | weights)

    def _tokens(self, groups: int, batch: int, counts: Sequence[int], width: int, mixed: bool) -> dict[str, Tensor]:
        dtype = torch.float32 if mixed else None
        return {f"tokens {s}": self.random(groups, batch, count, width, dtype=dtype) for s, count in enumerate(counts)}

    def _norm(self, *shape: int) -> dict[str, Tensor]:
        gain = (1 + self.random(*shape, spread=0.2, fixed=True)).requires_grad_()
        return {"gain": gain, "shift": self.random(*shape, spread=0.2)}

    def _attention(self, groups: int, scales: int, width: int) -> dict[str, Tensor]:
        return self._norm(groups, scales, width) | {
            "qkv": self.random(groups, scales, 3 * width, width, spread=width**-0.5),
            "out": self.random(groups, scales, width, width, spread=width**-0.5),
        }


def _some(tensors: Tensors, names: Iterable[str]) -> list[Tensor]:
    return [tensors[name] for name in names if name in tensors]
