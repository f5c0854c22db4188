"""The proof that a back end is right on a device at a run's own shapes. A child process runs this file.

It reads its request from standard input. If the proof fails it ends with the reason, as the last line of its errors.
"""

import json
import math
import sys
from collections.abc import Mapping
from itertools import product

import torch
from torch import Tensor

from epic_kernels import accuracy
from epic_kernels.problems import Problems
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper

# A tensor's error against float32 may be this multiple of PyTorch's in the same dtype, or this small in any case.
ALLOWED_RATIO, ALWAYS_ALLOWED = 3, 0.02
REPLAYS = 3
ALLOWED_UPDATE_ERROR = 0.25  # AdamW turns the rounding of a gradient near zero into a whole step
SAMPLED_WEIGHTS = 4096  # of each parameter
PARTS = 4  # PyTorch takes the batch in parts, since in float32 the whole might not fit where training does
OUTPUTS = 2
UPDATED_SIZES = 1500, 1504  # Triton compiles the update apart for a size that is a multiple of 16


class WrongResultError(Exception):
    pass


class Proof:
    """A network with no weight left at 0 or 1, which would hide a kernel that ignored it, and a batch for it."""

    def __init__(self, settings: Settings, inputs: int, members: int, device: torch.device) -> None:
        self._settings = settings.model_copy(update={"loss": "mse", "learning_rate": 1e-4, "warmup": 0.0})
        self._inputs, self._members, self._device = inputs, members, device
        make = Problems(device, torch.float32)
        self._windows = make.random(members, settings.batch, settings.window, inputs, fixed=True)
        self._targets = make.random(members, settings.batch, OUTPUTS, fixed=True)
        self._state = Network(settings, inputs, OUTPUTS, range(members)).state_dict()
        for weight in self._state.values():
            if weight.min() == weight.max():
                weight += 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(weight.numel()))

    def check_kernels(self) -> None:
        """The encoders' output and every gradient, and the optimiser's update, against PyTorch's."""
        ours = self._solve("triton", parts=1)
        errors = accuracy.compare(ours, self._solve("torch", PARTS), self._solve("torch", PARTS, torch.float32))
        dtype = self._network("triton").body_dtype()
        for error in errors:
            _require(error.tensor, error.ours, max(ALLOWED_RATIO * error.pytorch, ALWAYS_ALLOWED))
        for size, decay in product(UPDATED_SIZES, (False, True)):
            for error in accuracy.adamw_errors(Problems(self._device, dtype), size, decay):
                _require(f"AdamW's {error.tensor}", error.ours, max(ALLOWED_RATIO * error.pytorch, 1e-5))

    def check_device(self) -> None:
        """PyTorch on the device against PyTorch on the CPU, for one window in float32."""
        with torch.no_grad():
            window, network = self._windows[:, :1], self._network("torch")
            found = network.body(window, torch.float32).cpu()
            expected = network.cpu().body(window.cpu(), torch.float32)
        _require("the output", accuracy.distance(found, expected), ALWAYS_ALLOWED)

    def check_replay(self, backend: str) -> None:
        """Whole steps, replayed as a graph, against the same steps launched one operator at a time."""
        losses, updates = self._train(backend, graph=True)
        eager_losses, eager_updates = self._train(backend, graph=False)
        _require("the loss of a replayed graph", accuracy.distance(losses, eager_losses), ALWAYS_ALLOWED)
        _require("the update of a replayed graph", accuracy.distance(updates, eager_updates), ALLOWED_UPDATE_ERROR)

    def _solve(self, backend: str, parts: int, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        """The head is left out: its ReLU would turn one rounding into a different gradient."""
        network, features = self._network(backend), []
        pulls = Problems(self._device, torch.float32, seed=1).random(
            *self._windows.shape[:2], network.body.features, fixed=True
        )
        for windows, pull in zip(self._windows.chunk(parts, 1), pulls.chunk(parts, 1), strict=True):
            features.append(network.body(windows, dtype or network.body_dtype()))
            features[-1].backward(pull)
        gradients = {f"the gradient of {name}": weight.grad for name, weight in network.body.named_parameters()}
        results = {"the output": torch.cat(features, 1).detach()} | gradients
        return {name: result.cpu() for name, result in results.items() if result is not None}

    def _train(self, backend: str, graph: bool) -> tuple[Tensor, Tensor]:
        network, batch = self._network(backend), self._settings.batch
        members = torch.arange(self._members, device=self._device)[:, None]
        stepper = Stepper(
            network, self._settings, lambda picks: (self._windows[members, picks], self._targets[members, picks]), graph
        )
        picks = torch.randint(batch, (REPLAYS, self._members, batch), generator=torch.Generator().manual_seed(0))
        losses = torch.stack([stepper.step(row) for row in picks.to(self._device)])
        return losses.cpu(), _sample(network.state_dict()) - _sample(self._state)

    def _network(self, backend: str) -> Network:
        network = Network(self._settings, self._inputs, OUTPUTS, range(self._members), backend)
        network.load_state_dict(self._state)
        return network.to(self._device)


def prove(settings: Settings, inputs: int, device: torch.device, backend: str) -> None:
    """Raise `WrongResultError`, or whatever the device raises, unless `backend` trains rightly there."""
    proof = Proof(settings, inputs, 2 if settings.inputs == "tracks" else 1, device)  # raw signals train one by one
    if backend == "triton":
        proof.check_kernels()
    else:
        proof.check_device()
    if device.type == "cuda":
        proof.check_replay(backend)


def _sample(state: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([weight.flatten()[:SAMPLED_WEIGHTS].cpu() for weight in state.values()])


def _require(what: str, error: float, allowed: float) -> None:
    if not error <= allowed:
        size = f"off by {error:.1%}, where {allowed:.1%} is allowed" if math.isfinite(error) else "not finite"
        raise WrongResultError(f"a wrong result: {what} is {size}")


def main() -> None:
    request = json.load(sys.stdin)
    device = torch.device(request["device"])
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        prove(Settings(**request["shape"]), request["inputs"], device, request["backend"])
    except WrongResultError as error:
        sys.exit(str(error))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


if __name__ == "__main__":
    main()
