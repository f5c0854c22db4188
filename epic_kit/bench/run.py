"""The benchmark from end to end: choose where to run, check every operator, then time."""

import os
import platform
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

import torch

import epic_kit
from epic_kernels import accuracy, regimes
from epic_kernels.problems import Problem, Problems
from epic_kit.bench import problems
from epic_kit.bench.cases import Case, select
from epic_kit.bench.clock import Clock
from epic_kit.bench.results import Benchmark, Check, Row
from epic_kit.bench.timing import time_kernels, time_peers
from epic_kit.bench.workloads import PoolAttention, TrainStep, Workload
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import progress
from epic_kit.models.transformer.tokens import encoder_shapes

DEFAULT_MINUTES = 7.0
CHECKED_MEMBERS = 2  # on a GPU; float64 takes four times the memory
CHECKED_STEPS = 4096  # of all the windows of one member that go through the whole network in float64


def bench_kernels(
    cases: Sequence[str] = (), shape: Mapping[str, int] | None = None, minutes: float = DEFAULT_MINUTES
) -> Benchmark:
    """Check and time `cases`, or all of them. `shape` changes their `members`, `inputs` or settings.

    Compiled peers that would end after `minutes` are left out, and named. Without a suitable GPU nothing is timed and
    the checks run on smaller shapes in Triton's interpreter, which then stays switched on in this process.
    """
    deadline = time.monotonic() + 60 * minutes
    chosen = select(cases, shape or {})
    for case in chosen:
        for tokens, width in encoder_shapes(case.settings, case.inputs):
            if obstacle := regimes.shape_obstacle(tokens, width, case.settings.heads):
                raise EpicError(f"No kernel takes this shape: {obstacle}.")
    make = _choose_device()
    if make.device.type == "cuda":
        return benchmark(chosen, make, Clock(), deadline)
    small = [case.changed(**{**case.interpreted, "members": 1, "batch": 2, "layers": 1}) for case in chosen]
    return benchmark(small, make, None, deadline)


def benchmark(cases: Sequence[Case], make: Problems, clock: Clock | None, deadline: float) -> Benchmark:
    jobs = [job for case in cases for job in _jobs(case, make)]
    ceilings = clock.ceilings() if clock else {}
    if clock:  # before the checks, which would otherwise do the compiling
        time_kernels(jobs, clock, ceilings)
    checks: list[Check] = []
    with progress("Checking", len(cases)) as advance:
        for case in cases:
            checks += _checks(case, make)
            advance(1)
    errors = {(check.case, check.operator): check.error for check in checks}
    for row, _ in jobs:
        row.error = errors[row.case, "encoders" if row.what == "train_step" else row.what]
    if clock:
        time_peers(jobs, clock, deadline)
    dtype = str(make.dtype).removeprefix("torch.")
    return Benchmark(clock.gpu if clock else None, dtype, _versions(), ceilings, checks, [row for row, _ in jobs])


def _jobs(case: Case, make: Problems) -> Iterator[tuple[Row, Workload]]:
    yield Row(case.name, "pool_attention", case.describe()), PoolAttention(case, make)
    if case.whole_step:
        yield Row(case.name, "train_step", case.describe()), TrainStep(case, make)


def _choose_device() -> Problems:
    if not regimes.HAS_TRITON:
        raise EpicError(f"There are no kernels to check: {regimes.device_obstacle(torch.device('cpu'))}.")
    if not regimes.interpreted():
        if torch.cuda.is_available() and not regimes.device_obstacle(torch.device("cuda")):
            return Problems(torch.device("cuda", torch.cuda.current_device()), torch.bfloat16)
        if "triton" in sys.modules:
            raise EpicError(
                "Without a GPU the kernels are interpreted: set TRITON_INTERPRET=1 before importing Triton."
            )
        os.environ["TRITON_INTERPRET"] = "1"
    return Problems("cpu", torch.float16)  # the nearest it has to bfloat16


def _checks(case: Case, make: Problems) -> Iterator[Check]:
    for problem in _checked_problems(case.changed(members=min(case.members, CHECKED_MEMBERS)), make):
        yield _summarise(case, problem.name, accuracy.errors(problem))
    if case.whole_step:
        yield _summarise(case, "adamw", accuracy.adamw_errors(make, 5000))


def _checked_problems(case: Case, make: Problems) -> Iterator[Problem]:
    yield problems.pool_attention(case, make)
    yield from problems.other_operators(case, make)
    if case.whole_step:
        batch = max(1, min(case.settings.batch, CHECKED_STEPS // case.settings.window))
        yield problems.encoders(case.changed(batch=batch), make)


def _summarise(case: Case, operator: str, errors: Sequence[accuracy.Error]) -> Check:
    worst = max(errors, key=lambda error: error.ratio)
    largest = float(torch.tensor([error.ours for error in errors]).max())  # unlike Python's, this keeps a NaN
    return Check(case.name, operator, len(errors), largest, worst.tensor, worst.ratio, worst.passed)


def _versions() -> dict[str, str]:
    versions = {"epic-kit": epic_kit.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    return versions | {"triton": sys.modules["triton"].__version__, "cuda": str(torch.version.cuda)}
