"""Which kernels serve a shape and a device, and why none does. Nothing here imports Triton."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path
from typing import Literal

import torch

Regime = Literal["resident", "few tokens", "streaming"]

RESIDENT_TOKENS = 64
RESIDENT_WIDTH = 128
RESIDENT_HEAD = 32
FEW_TOKENS = 16
FEW_TOKENS_HEAD = 512
STREAMING_HEAD = 256
TABLE_PATCH = 30  # values in a patch; with the bias and the shift they fill a tile of 32
TABLE_WIDTH_PER_WINDOW = 16

HAS_TRITON = importlib.util.find_spec("triton") is not None


def build_obstacle() -> str | None:
    """Why Triton cannot build its launcher, a C extension, on first use. It looks for the same two things."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler, and there is none (install gcc, or name one in CC)"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # the first is Debian's
    if not Path(folder := sysconfig.get_path("include", scheme), "Python.h").exists():
        return f"Triton needs Python.h, which is not in {folder} (install Python's headers, such as python3-dev)"
    return None


BUILD_OBSTACLE = build_obstacle() if HAS_TRITON else None  # a constant to `torch.compile`


def regime(tokens: int, width: int, heads: int, mixed: bool = False) -> Regime | None:
    """The kernels for sequences of up to `tokens` tokens, or None if the shape is outside all of them.

    `mixed` means float32 tokens beside 16-bit weights.
    """
    head = width // heads
    if tokens <= RESIDENT_TOKENS and width <= RESIDENT_WIDTH and head <= RESIDENT_HEAD and not mixed:
        return "resident"
    if tokens <= FEW_TOKENS and head <= FEW_TOKENS_HEAD:
        return "few tokens"
    return "streaming" if head <= STREAMING_HEAD else None


def uses_table(patch_values: int, batch: int, width: int) -> bool:
    """Whether a first layer outside the resident regime takes its QKV from a projected table; see `wide/table.py`.

    That kernel spreads the width over programs, each of which goes through the whole batch. And with a width of
    only two or three, a token's variance can be so small that the norm magnifies the table's rounding.
    """
    return patch_values <= TABLE_PATCH and width >= TABLE_WIDTH_PER_WINDOW * batch


def interpreted() -> bool:
    """Whether Triton runs kernels in its interpreter, which works on a CPU and is only fit for checks."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def device_obstacle(device: torch.device) -> str | None:
    """Why no kernel can run on `device`, or None if they can."""
    if not HAS_TRITON:
        return "Triton is not installed (it exists for Linux only)"
    if device.type != "cuda":
        return None if interpreted() else "the kernels need a CUDA GPU, or TRITON_INTERPRET=1 to be interpreted slowly"
    card = torch.cuda.get_device_properties(device)  # a constant to `torch.compile`
    if torch.version.hip or card.major < 8:
        return f"the kernels need an NVIDIA GPU of compute capability 8.0 or more, not a {card.name}"
    return None if interpreted() else BUILD_OBSTACLE


def dtype_obstacle(dtype: torch.dtype, multiplies: bool) -> str | None:
    """Why a kernel, with or without matrix products, cannot take `dtype`, or None if it can."""
    if interpreted():  # it gets bfloat16 wrong, and says nothing
        taken = dtype in (torch.float32, torch.float16)
        return None if taken else f"Triton's interpreter takes float32 and float16, not {dtype}"
    if dtype in (torch.bfloat16, torch.float16) or (dtype == torch.float32 and not multiplies):
        return None
    return f"this kernel is built for bfloat16 and float16, not {dtype}"


def shape_obstacle(tokens: int, width: int, heads: int) -> str | None:
    """Why no kernel takes this shape, or None if one does."""
    if regime(tokens, width, heads):
        return None
    limit = FEW_TOKENS_HEAD if tokens <= FEW_TOKENS else STREAMING_HEAD
    return f"with {tokens} tokens the kernels take heads of up to {limit}, not {width // heads}"
