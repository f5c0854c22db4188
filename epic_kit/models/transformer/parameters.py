"""Parameters with a leading member dimension, and the dtype that the network computes in."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class Initialiser:
    """Makes [members, *shape] tensors. Each member draws from its own generator, so its companions do not matter."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def constant(self, *shape: int, value: float = 0.0) -> nn.Parameter:
        return nn.Parameter(torch.full((len(self._generators), *shape), value))

    def matrix(self, *shape: int, fan_in: int) -> nn.Parameter:
        """As `nn.Linear` starts."""
        bound = fan_in**-0.5
        return nn.Parameter(self._draw(shape, lambda x, generator: x.uniform_(-bound, bound, generator=generator)))

    def gaussian_transform(self, *shape: int) -> tuple[Tensor, Tensor]:
        """The frequency `W / s` [..., inputs, width] and the phase `b` [..., width] of `cos(x W / s + b)`."""
        *leading, inputs, width = shape
        frequency = self._draw(shape, lambda x, generator: x.normal_(0, math.sqrt(2 / inputs), generator=generator))
        phase = self._draw((*leading, width), lambda x, generator: x.uniform_(0, math.tau, generator=generator))
        return frequency, phase

    def _draw(self, shape: Sequence[int], fill: Callable[[Tensor, torch.Generator], Tensor]) -> Tensor:
        values = torch.empty(len(self._generators), *shape)
        if not values.is_meta:
            for member, generator in zip(values, self._generators, strict=True):
                member.copy_(fill(torch.empty(shape, device="cpu"), generator))
        return values


def compute_dtype(device: torch.device) -> torch.dtype:
    """What the encoders predict in: bfloat16 on a GPU that has tensor cores for it, else float32."""
    capable = device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8
    return torch.bfloat16 if capable else torch.float32


def training_dtype(device: torch.device, backend: str) -> torch.dtype:
    """The same for training, where a CPU with the instructions uses bfloat16 too. Triton's interpreter cannot."""
    if device.type == "cpu" and backend != "triton" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return compute_dtype(device)
