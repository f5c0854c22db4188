"""The two things that are timed. Each builds its work afresh, for the kernels or for a peer."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Protocol

import torch
from torch import Tensor

from epic_kernels.accuracy import differentiate, output_gradients
from epic_kernels.problems import Problem, Problems
from epic_kit.bench import problems
from epic_kit.bench.cases import Case
from epic_kit.bench.clock import Work
from epic_kit.bench.peers import Peer
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper, member_losses

STATE_BYTES = 24  # per weight and step: AdamW reads and writes three float32


class Workload(Protocol):
    captures_itself: bool  # whether `ours` replays a CUDA graph of its own
    compile_guess_s: float  # for a compiled peer, until one has been timed

    def forward(self) -> Work: ...
    def ours(self) -> Work: ...
    def peer(self, peer: Peer) -> Work: ...
    def least(self) -> tuple[int, int]:
        """The operations in matrix products, and the bytes that no implementation can avoid moving."""


class PoolAttention:
    captures_itself, compile_guess_s = False, 20.0

    def __init__(self, case: Case, make: Problems) -> None:
        self._case, self._make = case, make

    def forward(self) -> Work:
        problem = problems.pool_attention(self._case, self._make)
        return torch.no_grad()(lambda: problem.call(problem.tensors, "triton"))

    def ours(self) -> Work:
        return self._with_backward("triton", lambda function: function)

    def peer(self, peer: Peer) -> Work:
        return self._with_backward(peer.backend, peer.wrap)

    def least(self) -> tuple[int, int]:
        return _least(self._on_meta())

    def _on_meta(self) -> Problem:
        return problems.pool_attention(self._case, Problems("meta", self._make.dtype))

    def _with_backward(self, backend: str, wrap: Callable[[Callable], Callable]) -> Work:
        problem, shapes = problems.pool_attention(self._case, self._make), self._on_meta()
        dys = output_gradients(shapes.call(shapes.tensors, "matmul"), self._make.device)
        call, tensors = problem.call, problem.tensors
        forward = wrap(lambda: call(tensors, backend))
        return lambda: differentiate(problem, forward(), dys)


class TrainStep:
    captures_itself, compile_guess_s = True, 120.0

    def __init__(self, case: Case, make: Problems) -> None:
        self._case, self._make = case, make

    def forward(self) -> Work:
        network, (windows, _) = self._network("triton"), self._batch()
        return torch.no_grad()(lambda: network(windows))

    def ours(self) -> Work:
        batch = self._batch()
        stepper = Stepper(self._network("triton"), self._case.settings, lambda _: batch)
        picks = torch.zeros(batch[0].shape[:2], dtype=torch.long, device=self._make.device)
        return lambda: stepper.step(picks)

    def peer(self, peer: Peer) -> Work:
        """The usual recipe: float32 weights cast at each step, as under autocast, and PyTorch's fused AdamW."""
        network, (windows, targets), settings = self._network(peer.backend), self._batch(), self._case.settings
        optimiser = torch.optim.AdamW(network.parameters(), 1e-5, fused=True, capturable=windows.is_cuda)
        loss = peer.wrap(lambda: member_losses(network(windows), targets, settings).sum())

        def step() -> None:
            loss().backward()
            optimiser.step()
            optimiser.zero_grad()

        return step

    def least(self) -> tuple[int, int]:
        problem = problems.encoders(self._case, Problems("meta", self._make.dtype))
        operations, traffic = _least(problem)
        return operations, traffic + STATE_BYTES * sum(x.numel() for x in problem.leaves().values())

    @cached_property
    def _initial(self) -> Network:
        """Drawn once, on the CPU: for the paper's presets that takes seconds."""
        return problems.network(self._case)

    def _network(self, backend: str) -> Network:
        with torch.device("meta"):
            network = problems.network(self._case, backend)
        network.to_empty(device=self._make.device)
        copies, originals = (chain(n.parameters(), n.buffers()) for n in (network, self._initial))
        for copy, original in zip(copies, originals, strict=True):
            copy.detach().copy_(original.detach())
        return network

    def _batch(self) -> tuple[Tensor, Tensor]:
        windows = problems.windows(self._case, self._make)
        return windows, self._make.random(*windows.shape[:2], self._case.outputs, dtype=torch.float32, fixed=True)


def _least(problem: Problem) -> tuple[int, int]:
    from torch.utils.flop_counter import FlopCounterMode  # it imports Triton, which must wait for TRITON_INTERPRET

    with FlopCounterMode(display=False) as counter:
        outputs = problem.call(problem.tensors, "matmul")
        torch.stack([y.sum().float() for y in outputs]).sum().backward()
    tensors = chain(problem.tensors.values(), outputs)
    return counter.get_total_flops(), sum(x.nbytes * (1 + x.requires_grad) for x in tensors)
