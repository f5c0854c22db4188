"""One training step for all members: gather, forward, backward and update, replayed as a CUDA graph on a GPU."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

from epic_kit.core.settings import Settings
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.optimiser import AdamW, learning_rate_at

__all__ = ["Batch", "Stepper", "capture", "learning_rate_at", "member_losses"]

Batch = Callable[[Tensor], tuple[Tensor, Tensor]]  # picks [M, B, ...] to windows [M, B, L, C], targets [M, B, outputs]
Result = TypeVar("Result")

WARM_UP_RUNS = 2


class Stepper:
    """Trains `network`, which must already be on its device. `batch` must not wait for that device."""

    def __init__(self, network: Network, settings: Settings, batch: Batch, graph: bool = True) -> None:
        self.steps_done, self._graph = 0, graph
        self._network, self._settings, self._batch = network, settings, batch
        self._optimiser = AdamW(network, settings)
        self._replay: tuple[torch.cuda.CUDAGraph, Tensor, Tensor] | None = None  # with its picks and its losses

    def step(self, picks: Tensor) -> Tensor:
        """Do one step and return each member's loss before it, [M], without waiting for the device."""
        if self._graph and picks.is_cuda and (self._replay is None or self._replay[1].shape != picks.shape):
            self._capture(picks.clone())
        self._optimiser.schedule(self.steps_done)
        if self._replay is None:
            losses = self._run(picks)
        else:
            graph, graph_picks, graph_losses = self._replay
            graph_picks.copy_(picks)
            graph.replay()
            losses = graph_losses.clone()
        self.steps_done += 1
        return losses

    def state(self) -> dict[str, Tensor]:
        """A copy, on the CPU, of all that `restore` needs."""
        weights = {f"network.{name}": tensor for name, tensor in self._network.state_dict().items()}
        state = {name: tensor.to("cpu", copy=True) for name, tensor in (weights | self._optimiser.moments).items()}
        return state | {"steps_done": torch.tensor(self.steps_done)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._network.load_state_dict({name: state[f"network.{name}"] for name in self._network.state_dict()})
        self._optimiser.restore(state)
        self.steps_done = int(state["steps_done"])

    @torch.enable_grad()
    def _run(self, picks: Tensor) -> Tensor:
        windows, targets = self._batch(picks)
        working = self._optimiser.working
        predictions = torch.func.functional_call(self._network, working, (windows,))
        losses = member_losses(predictions, targets, self._settings)
        self._optimiser.update(torch.autograd.grad(losses.sum(), list(working.values())))
        return losses.detach()

    def _capture(self, picks: Tensor) -> None:
        self._optimiser.schedule(None)  # the runs before the capture must leave no trace
        graph, losses = capture(lambda: self._run(picks))
        self._replay = graph, picks, losses


def member_losses(predictions: Tensor, targets: Tensor, settings: Settings) -> Tensor:
    """Each member's mean loss. Their sum gives every member the gradient it would have alone."""
    error = predictions - targets
    return (error.abs() if settings.loss == "l1" else error.square()).mean((1, 2))


def capture(work: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Run `work` until its kernels are compiled and loaded, then record it. Each replay rewrites the result."""
    stream = _side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    # Other threads, such as a process group's watchdog, may go on calling CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = work()
    return graph, result


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
