"""Where the network runs, through which operators, and why."""

from dataclasses import dataclass
from typing import Literal

import torch

from epic_kernels import regimes
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.parameters import compute_dtype
from epic_kit.models.transformer.tokens import encoder_shapes


@dataclass(frozen=True)
class Backend:
    device: torch.device
    name: str  # "triton" or "torch", for `Network`
    reason: str  # one sentence for the user


def choose_backend(
    device: Literal["auto", "cpu", "cuda"], backend: Literal["auto", "triton", "torch"], settings: Settings, inputs: int
) -> Backend:
    """`auto` prefers a GPU and the kernels. A device or back end that was asked for and cannot be had is an error."""
    if device == "cuda" and not torch.cuda.is_available():
        raise EpicError("--device cuda was asked for, but PyTorch sees no CUDA GPU.")
    on_gpu = device != "cpu" and torch.cuda.is_available()
    chosen = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    place = torch.cuda.get_device_name(chosen) if on_gpu else "the CPU"
    if backend == "torch":
        return Backend(chosen, "torch", f"PyTorch on {place}, as asked.")
    if backend == "auto" and not on_gpu:
        why = "as asked" if device == "cpu" else "because there is no CUDA GPU"
        return Backend(chosen, "torch", f"PyTorch on {place}, {why}.")

    shapes = [(tokens, width, settings.heads) for tokens, width in encoder_shapes(settings, inputs)]
    obstacles = [regimes.device_obstacle(chosen), regimes.dtype_obstacle(compute_dtype(chosen), multiplies=True)]
    obstacles += [regimes.shape_obstacle(*shape) for shape in shapes]
    if obstacle := next(filter(None, obstacles), None):
        if backend == "triton":
            raise EpicError(f"--backend triton was asked for, but {obstacle}.")
        return Backend(chosen, "torch", f"PyTorch on {place}, because {obstacle}.")
    mixed = on_gpu and settings.tokens == "channel"
    kernels = " and ".join(sorted({str(regimes.regime(*shape, mixed)) for shape in shapes}))
    how = "interpreted" if regimes.interpreted() else "compiled"
    why = "as asked" if backend == "triton" else "because they take this shape and this GPU"
    return Backend(chosen, "triton", f"Triton's {kernels} kernels, {how} on {place}, {why}.")
