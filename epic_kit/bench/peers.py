"""The ways in which plain PyTorch can do the same work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# SDPA's "math" back end is left out: it is the plain matmuls, in float32.
ATTENTIONS = {
    "matmul": SDPBackend.MATH,  # never reached
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


@dataclass(frozen=True)
class Peer:
    attention: str
    mode: Literal["eager", "compiled", "max-autotune"]

    @property
    def name(self) -> str:
        return f"{self.mode} {self.attention}"

    @property
    def backend(self) -> str:
        return "matmul" if self.attention == "matmul" else "sdpa"

    def wrap(self, function: Callable[[], Any]) -> Callable[[], Any]:
        sdpa = ATTENTIONS[self.attention]

        # The choice is made inside, where it becomes part of the compiled graph and so of its key in the cache.
        def restricted() -> Any:
            with sdpa_kernel(sdpa):
                return function()

        if self.mode == "eager":
            return restricted
        torch.compiler.reset()  # or the many shapes would pass the limit on recompilations
        # The clock records a CUDA graph of every peer, and graphs do not nest.
        mode = "max-autotune-no-cudagraphs" if self.mode == "max-autotune" else None
        return torch.compile(restricted, dynamic=False, mode=mode)
