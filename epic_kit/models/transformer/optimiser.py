"""AdamW on float32 weights that also keeps their bfloat16 working copies current, and its schedule."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

import epic_kernels as ops
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.network import Network

BETAS = 0.9, 0.999


def learning_rate_at(settings: Settings, step: int) -> float:
    """The rate of step `step`, counted from 0: a linear warm-up, then `cycles` cosines to 0."""
    warmup = int(settings.warmup * settings.steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    span = settings.steps - warmup
    return settings.learning_rate * (1 + math.cos(math.pi * ((step - warmup) * settings.cycles % span) / span)) / 2


class AdamW:
    """Everything that changes from step to step is in `rates`, on the device, so `update` can be a CUDA graph."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self._settings, self._backend = settings, network.backend
        self.working = network.working_parameters()
        self._weights = {name: weight.detach() for name, weight in network.named_parameters()}
        self.moments = {
            f"{moment}.{name}": torch.zeros_like(weight)
            for name, weight in self._weights.items()
            for moment in ("mean", "square")
        }
        self._rates = network.output_bias.new_zeros(5)

    def schedule(self, step: int | None) -> None:
        """Set the rates of step `step`. With None, `update` changes nothing."""
        if step is None:
            self._rates.zero_()
            return
        rate, (first, second) = learning_rate_at(self._settings, step), BETAS
        step_size, correction = rate / (1 - first ** (step + 1)), (1 - second ** (step + 1)) ** -0.5
        values = 1 - first, 1 - second, step_size, correction, rate * self._settings.weight_decay
        for slot, value in zip(self._rates, values, strict=True):
            slot.fill_(value)  # a copy from the host would wait for the device

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor]) -> None:
        """Apply the gradients of `working`, in its order."""
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            mean, square = self.moments[f"mean.{name}"], self.moments[f"square.{name}"]
            decay = name.endswith("_weight")  # not gains, shifts and biases
            copy = None if self.working[name].dtype == weight.dtype else self.working[name]
            ops.adamw(weight, copy, gradient, mean, square, self._rates, decay, backend=self._backend)

    @torch.no_grad()
    def restore(self, moments: Mapping[str, Tensor]) -> None:
        """Take up `moments` and the network's present weights, in place: a captured graph holds these addresses."""
        for name, moment in self.moments.items():
            moment.copy_(moments[name])
        for name, weight in self._weights.items():
            self.working[name].copy_(weight)
