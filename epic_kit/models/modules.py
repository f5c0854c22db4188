"""Ordinary `nn.Module`s as learners: `Net(inputs, outputs)` maps [batch, steps, inputs] to [batch, outputs]."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from epic_kit.core.errors import EpicError, blamed
from epic_kit.core.settings import Settings
from epic_kit.models.learners import Compute
from epic_kit.models.neural import Forward, Neural, Steps
from epic_kit.models.own import seeded
from epic_kit.models.transformer.backend import Backend, choose_device
from epic_kit.models.transformer.step import Batch, learning_rate_at, member_losses

Make = Callable[[int, int], nn.Module]


class Lstm(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, steps: int) -> None:
        super().__init__()
        self.pool = nn.AdaptiveAvgPool1d(steps)
        self.lstm = nn.LSTM(inputs, width, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, outputs)

    def forward(self, windows: Tensor) -> Tensor:
        return self.head(self.lstm(self.pool(windows.mT).mT)[0].mean(1))


class Module(Neural):
    def __init__(self, name: str, make: Make, settings: Settings, outputs: int, compute: Compute) -> None:
        super().__init__(name, settings, outputs, compute)
        self._blame, self._make = f"The model {name}", make
        self.first_loss_fault = f"the model {name} gives outputs that are not finite before it has learned anything"

    def backend(self, inputs: int) -> Backend:
        return Backend(device := choose_device(self.compute.device), "torch", f"PyTorch on {device.type}.")

    def stepper(self, backend: Backend, inputs: int, seeds: Sequence[int], batch: Batch) -> Steps:
        return _ModuleStepper(self._new(inputs, seeds[0], backend.device), self.settings, seeds[0], batch, self._blame)

    def network(self, backend: Backend, inputs: int, seeds: Sequence[int], weights: Mapping[str, Tensor]) -> Forward:
        module = self._new(inputs, seeds[0], backend.device)  # which draws again whatever is random and not stored
        with blamed(f"{self._blame}, given the run's weights,"):
            module.load_state_dict({name: weight[0] for name, weight in weights.items()})

        def forward(windows: Tensor) -> Tensor:
            with blamed(self._blame), _seeded(seeds[0], backend.device):
                return module(windows[0])[None].float()

        return forward

    def _new(self, inputs: int, seed: int, device: torch.device) -> nn.Module:
        """In evaluation mode, and tried once, which also gives lazy layers their shapes."""
        windows = torch.zeros(2, self.settings.window, inputs, device=device)
        what = f"{self._blame}, made from ({inputs}, {self.outputs}) and given {list(windows.shape)},"
        with blamed(what), _seeded(seed, device), torch.no_grad():
            module = self._make(inputs, self.outputs).to(device).eval()
            found = module(windows)
        if getattr(found, "shape", None) != (2, self.outputs):
            gave = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
            raise EpicError(f"{self._blame} must turn {list(windows.shape)} into [2, {self.outputs}], not {gave}.")
        if others := [name for name, value in module.state_dict().items() if not isinstance(value, Tensor)]:
            raise EpicError(f"{self._blame} cannot be stored without pickle: {others[0]} in its state is no tensor.")
        return module


class _ModuleStepper:
    """One member, with PyTorch's AdamW. Dropout is seeded at each step, so resuming changes nothing."""

    def __init__(self, module: nn.Module, settings: Settings, seed: int, batch: Batch, blame: str) -> None:
        self.steps_done = 0
        self._module, self._settings, self._seed, self._batch = module.train(), settings, seed, batch
        self._blame = blame
        matrices, others = ([x for x in module.parameters() if (x.ndim > 1) == wanted] for wanted in (True, False))
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=settings.weight_decay)

    @torch.enable_grad()
    def step(self, picks: Tensor) -> Tensor:
        windows, targets = self._batch(picks)
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate_at(self._settings, self.steps_done)
        with blamed(self._blame), _seeded(self._seed + 1 + self.steps_done, picks.device):
            losses = member_losses(self._module(windows[0])[None], targets, self._settings)
            losses.sum().backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.steps_done += 1
        return losses.detach()

    def state(self) -> dict[str, Tensor]:
        state = {f"network.{name}": x[None] for name, x in self._module.state_dict().items()}
        for place, moments in self._optimiser.state_dict()["state"].items():
            state |= {f"optimiser.{place}.{name}": x for name, x in moments.items()}
        state["steps_done"] = torch.tensor(self.steps_done)
        stored = {torch.bfloat16: torch.float32}  # NumPy has no such type
        return {name: x.to("cpu", stored.get(x.dtype), copy=True) for name, x in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._module.load_state_dict({name: state[f"network.{name}"][0] for name in self._module.state_dict()})
        moments: dict[int, dict[str, Tensor]] = {}
        for key in (key for key in state if key.startswith("optimiser.")):
            _, place, name = key.split(".")
            moments.setdefault(int(place), {})[name] = state[key]
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self.steps_done = int(state["steps_done"])


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed all global generators, and give the caller theirs back."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), seeded(seed):
        torch.manual_seed(seed)
        yield
