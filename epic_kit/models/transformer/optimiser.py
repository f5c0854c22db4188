"""AdamW on float32 weights that also keeps their bfloat16 working copies current, and its schedule."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

import epic_kernels as ops
from epic_kernels.reference import ADAM_EPSILON
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.network import Network

BETAS = 0.9, 0.999
REGISTER = 16  # float32 values in the widest register of a CPU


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
        self._fused = self._rates.is_cpu and self._backend != "triton"
        self._step: int | None = None

    def schedule(self, step: int | None) -> None:
        """Set the rates of step `step`. With None, `update` changes nothing."""
        self._step = step
        if self._fused:
            return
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
        if self._fused:
            return self._update_fused(dict(zip(self._weights, gradients, strict=True)))
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            mean, square = self.moments[f"mean.{name}"], self.moments[f"square.{name}"]
            copy = None if self.working[name].dtype == weight.dtype else self.working[name]
            ops.adamw(weight, copy, gradient, mean, square, self._rates, _decays(name), backend=self._backend)

    def _update_fused(self, gradients: Mapping[str, Tensor]) -> None:
        """On a CPU, PyTorch's own update makes one pass over each weight, where the operator's reference makes nine."""
        if self._step is None:
            return
        for decay in (False, True):
            names = [name for name in self._weights if _decays(name) == decay]
            weights = _whole_registers([self._weights[name] for name in names])
            adamw(
                weights,
                _whole_registers([gradients[name].to(weights[0].dtype).contiguous() for name in names]),
                _whole_registers([self.moments[f"mean.{name}"] for name in names]),
                _whole_registers([self.moments[f"square.{name}"] for name in names]),
                max_exp_avg_sqs=[],
                state_steps=list(torch.full([len(weights)], float(self._step))),
                fused=True,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=learning_rate_at(self._settings, self._step),
                weight_decay=self._settings.weight_decay if decay else 0.0,
                eps=ADAM_EPSILON,
                maximize=False,
            )
        self._refresh_working()

    def _refresh_working(self) -> None:
        for name, weight in self._weights.items():
            self.working[name].copy_(weight)

    @torch.no_grad()
    def restore(self, moments: Mapping[str, Tensor]) -> None:
        """Take up `moments` and the network's present weights, in place: a captured graph holds these addresses."""
        for name, moment in self.moments.items():
            moment.copy_(moments[name])
        self._refresh_working()


def _decays(name: str) -> bool:
    return name.endswith("_weight")  # not gains, shifts and biases


def _whole_registers(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Split by member what does not fill registers. The fused update rounds a tensor's last, odd values differently."""
    return [part for x in tensors for part in (x.unbind() if x.numel() // len(x) % REGISTER else [x])]
