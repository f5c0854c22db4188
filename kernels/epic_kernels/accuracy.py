"""The contract: against float64, each output and gradient of a kernel errs at most twice as much as PyTorch's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from epic_kernels import operators
from epic_kernels.problems import Problem, Problems

ALLOWED_RATIO = 2


@dataclass(frozen=True)
class Error:
    """Relative errors of one tensor against float64, in the Euclidean norm."""

    tensor: str
    ours: float
    pytorch: float  # at the same dtype

    @property
    def ratio(self) -> float:
        if not math.isfinite(self.ours):
            return math.inf
        return self.ours / self.pytorch if self.pytorch else math.inf if self.ours else 0.0

    @property
    def passed(self) -> bool:
        return self.ratio <= ALLOWED_RATIO


def errors(problem: Problem) -> list[Error]:
    with unwritten_as_nan():
        ours = solve(problem, "triton")
    return compare(ours, solve(problem, "torch"), solve(problem.map(Tensor.double), "matmul"))


def adamw_errors(problems: Problems, size: int, decay: bool = True) -> list[Error]:
    """The errors of one update of `size` float32 weights, from a gradient of the problems' dtype."""
    state = [problems.random(size, dtype=torch.float32, fixed=True) for _ in range(3)]
    gradient = problems.random(size, fixed=True)
    rates = torch.tensor([0.1, 0.001, 0.05, 3.0, 0.01], device=problems.device)

    def update(backend: str, dtype: torch.dtype, working_dtype: torch.dtype) -> dict[str, Tensor]:
        weight, mean, square = (x.to(dtype, copy=True) for x in (*state[:2], state[2].square()))
        working = torch.full_like(weight, math.nan, dtype=working_dtype)
        operators.adamw(weight, working, gradient, mean, square, rates.to(dtype), decay, backend=backend)
        return {"weight": weight, "working": working, "mean": mean, "square": square}

    ours, pytorch = (update(backend, torch.float32, problems.dtype) for backend in ("triton", "torch"))
    return compare(ours, pytorch, update("torch", torch.float64, torch.float64))


def solve(problem: Problem, backend: str) -> dict[str, Tensor]:
    """Every output and every gradient."""
    outputs = problem.call(problem.tensors, backend)
    gradients = differentiate(problem, outputs, output_gradients(outputs, outputs[0].device))
    named = {f"output {place}": y.detach() for place, y in enumerate(outputs)}
    return named | {f"d {name}": gradient for name, gradient in zip(problem.leaves(), gradients, strict=True)}


def differentiate(problem: Problem, outputs: Sequence[Tensor], dys: Sequence[Tensor]) -> tuple[Tensor, ...]:
    varying, seeds = zip(*((y, dy) for y, dy in zip(outputs, dys, strict=True) if y.requires_grad), strict=True)
    return torch.autograd.grad(varying, list(problem.leaves().values()), seeds)


def output_gradients(outputs: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Seeded, and on a grid that every dtype holds exactly, so that all of them differentiate the same thing."""
    draw = Problems(device, torch.float32, seed=1)
    return [draw.random(*y.shape, spread=16, fixed=True).round_().div_(16).to(y.dtype) for y in outputs]


def compare(ours: Mapping[str, Tensor], pytorch: Mapping[str, Tensor], exact: Mapping[str, Tensor]) -> list[Error]:
    return [Error(name, distance(ours[name], x), distance(pytorch[name], x)) for name, x in exact.items()]


def distance(found: Tensor, exact: Tensor) -> float:
    """The relative error, in the Euclidean norm."""
    return float((found.double() - exact).norm() / exact.norm().clamp_min(torch.finfo(torch.float32).tiny))


@contextmanager
def unwritten_as_nan() -> Iterator[None]:
    """Have PyTorch fill new tensors with NaN, which shows up whatever a kernel fails to write."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])
