"""Launch settings, and the one place that starts a kernel. Importing this does not import Triton."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from epic_kernels import machine_code


class Launch(NamedTuple):
    warps: int
    stages: int
    held: int = 0  # streaming only: the rows that a program keeps,
    streamed: int = 0  # and the rows that it reads at a time
    probed: bool = False  # the best of those timed on an H100, with a simpler prototype of the kernel

    @property
    def options(self) -> dict[str, int]:
        """For Triton's compiler. Later versions do not fuse a product with a sum unless they are told to."""
        return {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": True}


PLAIN = Launch(4, 2)  # for kernels that memory traffic alone limits

# Kernel, then the largest width (resident) or head that a row serves: (on an H100, on any other card).
# The second fits the 101,376 bytes of shared memory of an RTX 3090. None has run on a GPU with these kernels.
LAUNCHES: dict[str, dict[int, tuple[Launch, Launch]]] = {
    "resident": {
        64: (Launch(4, 3, probed=True), Launch(4, 3)),
        128: (Launch(4, 2, probed=True), Launch(4, 2)),
    },
    "few tokens": {512: (Launch(2, 3), Launch(2, 3))},
    "streaming forward": {
        64: (Launch(8, 3, 128, 64, probed=True), Launch(8, 3, 128, 64)),
        128: (Launch(8, 3, 128, 64), Launch(8, 2, 128, 32)),
        256: (Launch(8, 2, 128, 64, probed=True), Launch(4, 2, 64, 32)),
    },
    "streaming dQ": {
        64: (Launch(8, 3, 128, 64, probed=True), Launch(8, 3, 128, 64)),
        128: (Launch(8, 3, 128, 64), Launch(4, 2, 64, 32)),
        256: (Launch(8, 3, 128, 32, probed=True), Launch(4, 2, 64, 16)),
    },
    "streaming dK, dV": {
        64: (Launch(4, 2, 64, 128, probed=True), Launch(4, 2, 64, 64)),
        128: (Launch(8, 3, 128, 32), Launch(4, 2, 64, 16)),
        256: (Launch(8, 3, 128, 32, probed=True), Launch(4, 2, 64, 16)),
    },
}

Launcher = Callable[[Any, int, Launch, tuple[Any, ...]], object]  # kernel, programs, settings, arguments


def run(kernel: Any, programs: int, settings: Launch, arguments: tuple[Any, ...]) -> None:
    # One grid axis: the other two stop at 65,535.
    compiled = kernel[(programs,)](*arguments, **settings.options)
    if compiled is not None:  # the interpreter compiles nothing
        machine_code.require_safe(compiled)


_launcher: ContextVar[Launcher] = ContextVar("launcher", default=run)


def launch(kernel: Any, programs: int, settings: Launch, *arguments: Any) -> None:
    _launcher.get()(kernel, programs, settings, arguments)


@contextmanager
def launching_with(launcher: Launcher) -> Iterator[None]:
    """Hand this thread's launches to `launcher`: to skip them for fake tensors, or to compile without a GPU."""
    token = _launcher.set(launcher)
    try:
        yield
    finally:
        _launcher.reset(token)


@contextmanager
def launching_on(device: torch.device) -> Iterator[None]:
    """Prepare Triton for `device`. It launches on the current GPU, wherever the tensors are."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if is_hopper(device):
            machine_code.avoid_faulty_assembler(stack)
        yield


def settings_for(kernel: str, size: int, device: torch.device) -> Launch:
    rows = LAUNCHES[kernel]
    return rows[min(limit for limit in rows if size <= limit)][0 if is_hopper(device) else 1]


def is_hopper(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major == 9


def cdiv(size: int, step: int) -> int:
    return (size + step - 1) // step


def block(size: int, least: int = 16) -> int:
    """The power of two that holds `size`. A matrix product needs 16 or more."""
    return max(least, 1 << (int(size) - 1).bit_length())
