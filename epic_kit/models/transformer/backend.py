"""Where the network runs, through which operators, and why. Nothing runs on a GPU before it has been proved there."""

import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from epic_kernels import regimes
from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic, cache_root, digest
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings
from epic_kit.models.transformer.memory import require_memory
from epic_kit.models.transformer.parameters import compute_dtype
from epic_kit.models.transformer.tokens import encoder_shapes

Device = Literal["auto", "cpu", "cuda"]

CPU = torch.device("cpu")
NO_GPU = "there is no CUDA GPU"
PROOF_TIMEOUT_S = 900  # a kernel that hangs is a kernel that fails
# The settings that decide which kernels are compiled, and how they are launched.
SHAPE = {"inputs", "window", "tokens", "patch", "scales", "gaussian", "batch"}
SHAPE |= {"width", "layers", "heads", "mlp_width", "encoder_width", "head_width"}


@dataclass(frozen=True)
class Backend:
    device: torch.device
    name: str  # "triton" or "torch", for `Network`
    reason: str  # one sentence for the user
    stepped_down: bool = False  # there is a GPU, but it or the kernels cannot be used: the user should see `reason`


def choose_backend(
    device: Device, backend: Literal["auto", "triton", "torch"], settings: Settings, inputs: int
) -> Backend:
    """The first of the kernels on a GPU, PyTorch on a GPU and PyTorch on the CPU that is allowed and passes its proof.

    A device or back end that was asked for and cannot be had is an error.
    """
    no_gpu = None if device == "cpu" else gpu_obstacle()
    if no_gpu and device == "cuda":
        raise EpicError(f"--device cuda was asked for, but {no_gpu}.")
    on_gpu = device != "cpu" and not no_gpu
    chosen = torch.device("cuda", torch.cuda.current_device()) if on_gpu else CPU
    place = torch.cuda.get_device_name(chosen) if on_gpu else "the CPU"

    no_kernels = None
    if backend == "triton" or (backend == "auto" and on_gpu):
        no_kernels = _kernel_obstacle(chosen, settings, inputs) or _unproved(chosen, "triton", settings, inputs)
        if not no_kernels:
            return Backend(chosen, "triton", _describe_kernels(chosen, place, settings, inputs))
        if backend == "triton":
            cause = no_gpu if no_gpu and not regimes.interpreted() else no_kernels
            raise EpicError(f"--backend triton was asked for, but {cause}.")
    if on_gpu:
        if not (no_gpu := _unproved(chosen, "torch", settings, inputs)):
            why = f"because {no_kernels}" if no_kernels else "as asked"
            return Backend(chosen, "torch", f"PyTorch on {place}, {why}.", stepped_down=bool(no_kernels))
        if device == "cuda":
            raise EpicError(f"--device cuda was asked for, but {no_gpu}.")
    why = f"because {no_gpu}" if no_gpu else "as asked"
    return Backend(CPU, "torch", f"PyTorch on the CPU, {why}.", stepped_down=no_gpu not in (None, NO_GPU))


def choose_device(device: Device) -> torch.device:
    """The device for a user's own module: a GPU on which PyTorch has trained a small network rightly, or the CPU."""
    chosen = choose_backend(device, "torch", Settings(), inputs=1)
    if chosen.stepped_down:
        log.warning(chosen.reason)
    return chosen.device


def gpu_obstacle() -> str | None:
    """Why PyTorch cannot use a GPU, as far as that shows without running anything on one."""
    with warnings.catch_warnings(action="ignore"):  # what PyTorch warns of here is said below, in fewer words
        if torch.cuda.is_available():
            return _card_obstacle()
    if torch.version.cuda is None:
        return NO_GPU
    reason = ""
    try:
        torch.cuda.init()  # this raises its reason every time, whereas the question above warns only once
    except RuntimeError as error:
        reason = str(error)
    if "too old" in reason:
        return (
            f"the NVIDIA driver is too old for this PyTorch, which is built for CUDA {torch.version.cuda} "
            "(update the driver, or install a PyTorch that is built for an older CUDA)"
        )
    absent = not reason or "no NVIDIA driver" in reason or "No CUDA GPUs" in reason
    return NO_GPU if absent else f"CUDA does not start: {reason.splitlines()[0].rstrip('.')}"


def _card_obstacle() -> str | None:
    """Machine code runs on later cards of its own generation, and PTX on all later cards."""
    try:
        card = torch.cuda.get_device_properties(torch.cuda.current_device())
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return f"CUDA does not start: {str(error).splitlines()[0].rstrip('.')}"
    built, own = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())), 10 * card.major + card.minor
    runs = [int(code) <= own and (kind == "compute" or int(code) // 10 == card.major) for kind, code in built]
    if built and not any(runs):
        codes = ", ".join(f"sm_{code}" for kind, code in built if kind == "sm")
        return f"this PyTorch has no code for the {card.name} (sm_{own}), only for {codes}"
    return None


def _kernel_obstacle(device: torch.device, settings: Settings, inputs: int) -> str | None:
    obstacles = [regimes.device_obstacle(device), regimes.dtype_obstacle(compute_dtype(device), multiplies=True)]
    obstacles += [regimes.shape_obstacle(*shape, settings.heads) for shape in encoder_shapes(settings, inputs)]
    return next(filter(None, obstacles), None)


def _describe_kernels(device: torch.device, place: str, settings: Settings, inputs: int) -> str:
    mixed = device.type == "cuda" and settings.tokens == "channel"
    used = {str(regimes.regime(*shape, settings.heads, mixed)) for shape in encoder_shapes(settings, inputs)}
    how = "interpreted" if regimes.interpreted() else "compiled"
    return f"Triton's {' and '.join(sorted(used))} kernels, {how} on {place}, where they match PyTorch at these shapes."


def _unproved(device: torch.device, backend: str, settings: Settings, inputs: int) -> str | None:
    """Why the proof fails, or None if it passes now or has passed under the same circumstances."""
    shape = settings.model_dump(include=SHAPE)
    request = {"device": str(device), "backend": backend, "inputs": inputs, "shape": shape}
    facts = _circumstances(device)
    receipt = cache_root() / "proofs" / digest(json.dumps([request, facts], sort_keys=True).encode())
    if facts and receipt.exists():
        return None
    try:
        require_memory(settings, inputs, 2, 1, device)
    except EpicError as error:
        return f"the network does not fit. {str(error).rstrip('.')}"
    who = "the kernels" if backend == "triton" else "PyTorch"
    log.info("Checking %s on %s at this run's shapes. A pass is remembered.", who, device)
    if failure := _run_proof(request):
        return f"the check of {who} on {'the GPU' if device.type == 'cuda' else 'the CPU'} ended in {failure}"
    with suppress(OSError), atomic(receipt, durable=False) as scratch:  # without it, the next run only checks again
        scratch.write_text(json.dumps([request, facts], indent=1))
    return None


def _run_proof(request: dict[str, Any]) -> str | None:
    """In a process of its own, since a GPU's fault leaves its process unable to go on."""
    command = [sys.executable, "-P", "-m", "epic_kit.models.transformer.proof"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(_import_roots())}
    try:
        done = subprocess.run(
            command,
            input=json.dumps(request),
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROOF_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return f"no answer within {PROOF_TIMEOUT_S} s"
    if done.returncode < 0:
        return f"a crash ({signal.strsignal(-done.returncode)})"
    last_words = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
    return last_words[-1].rstrip(".") if done.returncode else None


def _import_roots() -> list[str]:
    """Where the child finds the code that this process runs: on this path, but never in the working folder alone."""
    own = [Path(regimes.__file__).parents[1], Path(__file__).parents[3]]
    return [*(path for path in sys.path if path), *map(str, own)]


def _circumstances(device: torch.device) -> dict[str, Any] | None:
    """All that a pass depends on beside the shapes, or None if the driver's version cannot be told."""
    sources = sorted([*Path(regimes.__file__).parent.rglob("*.py"), *Path(__file__).parent.glob("*.py")])
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        sources.append(Path(triton.origin))  # it holds the version, and importing it takes long
    facts = {
        "versions": [sys.version, torch.__version__, torch.version.cuda],
        "source": digest(b"".join(path.read_bytes() for path in sources)),
        "environment": {name: value for name, value in os.environ.items() if re.search("TRITON|PTXAS|MMA_", name)},
    }
    if device.type != "cuda":
        return facts
    card, driver = torch.cuda.get_device_properties(device), _driver_version()
    return facts | {"card": [card.name, str(card.uuid)], "driver": driver} if driver else None


def _driver_version() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
    return None
