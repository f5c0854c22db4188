"""How much memory training takes and how much there is, found without allocating any."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings

if TYPE_CHECKING:
    import torch

PROCESS_BYTES = 400e6  # Python with PyTorch loaded, or a GPU's libraries and their workspaces
SIZES = "batch", "window", "width", "mlp_width", "layers", "encoder_width", "head_width"  # what a user can lower
GROUPS = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")
# By version of Linux's control groups: the files of the limit and the use, and the entry for cache that can be freed.
GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require_memory(
    settings: Settings, inputs: int, outputs: int, members: int, device: "torch.device | str", processes: int = 1
) -> int:
    """How many of `members` each of `processes` can train at once. It is an error if one member alone cannot fit.

    The answer is 0 if one member fits, but not one in every process: use fewer processes.
    """
    on_gpu = str(device) != "cpu"
    free = _free_on_gpu(device) if on_gpu else available_bytes()

    def room(count: int) -> float:
        return free / count - PROCESS_BYTES

    # The dtype takes PyTorch to tell, so it is asked for only where float32 would not fit.
    if members * training_bytes(settings, inputs, outputs, 4, on_gpu) <= room(processes):
        return members
    value_bytes = _value_bytes(device)

    def need(**changes: int) -> int:
        return training_bytes(settings.model_copy(update=changes), inputs, outputs, value_bytes, on_gpu)

    if need() > room(1):
        # Halving what saves the most helps the most.
        first, second, *_ = sorted(SIZES, key=lambda name: need(**{name: -(-getattr(settings, name) // 2)}))
        raise EpicError(
            f"Training one network needs about {(need() + int(PROCESS_BYTES)) // 10**8 / 10:,} GB of memory, and "
            f"{'the GPU' if on_gpu else 'this machine'} has {free / 1e9:.1f} GB free. Lower {first} "
            f"(now {getattr(settings, first)}) or {second} (now {getattr(settings, second)}) with --set."
        )
    return max(0, min(members, int(room(processes) // need())))


def training_bytes(settings: Settings, inputs: int, outputs: int, value_bytes: int, on_gpu: bool) -> int:
    """One member's peak through PyTorch's operators, in a dtype of `value_bytes`. The kernels keep less."""
    s = settings
    weights = kept = features = 0
    for tokens, width, embedded, token_bytes in _encoders(s, inputs, value_bytes):
        weights += embedded * width + s.layers * (4 * width + 2 * s.mlp_width) * width + width * s.encoder_width
        features += s.encoder_width or width
        # What backward keeps of a token in a layer. Long sequences keep no scores.
        layer = 4 * width * token_bytes + (6 * width + 2 * s.mlp_width + 2 * s.heads * min(tokens, 64)) * value_bytes
        # One more layer stands for the embedding, and for the gradients in flight.
        kept += s.batch * tokens * ((s.layers + 1) * layer + 3 * s.encoder_width * value_bytes)
    weights += (features + outputs) * s.head_width
    kept += s.batch * 4 * (4 * s.window * inputs + 3 * s.head_width)  # the windows and their copies, and the head
    # A weight, its two moments, its working copy and its gradient. A CPU also holds a checkpoint's copy of the three.
    return weights * (16 if on_gpu else 28) + kept


def _encoders(s: Settings, inputs: int, value_bytes: int) -> list[tuple[int, int, int, int]]:
    """Each encoder's tokens, its width, the values that it embeds in a token, and the bytes of a token's value."""
    lengths = [-(-s.window // 2**scale) for scale in range(s.scales)]
    if s.tokens == "patch":
        return [(-(-steps // s.patch), s.width, s.patch * inputs, value_bytes) for steps in lengths] * (1 + s.gaussian)
    gaussian = [(inputs, s.width, steps, 4) for steps in lengths if s.gaussian]
    return [(inputs, steps, 0, 4) for steps in lengths] + gaussian


def available_bytes() -> int:
    """The memory that this process can still take, within the limits of its container or its cluster job."""
    free = [psutil.virtual_memory().available]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []:
        _, version, own = line.split(":", 2)
        if version in GROUP_FILES:
            limit_file, used_file, cache_entry = GROUP_FILES[version]
            for group in (Path(own), *Path(own).parents):
                folder = GROUPS / version / group.relative_to("/")
                with suppress(OSError, ValueError):  # no such group is to be seen here, or its limit is "max"
                    limit, used = (int((folder / name).read_text()) for name in (limit_file, used_file))
                    entries = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    free.append(limit - used + int(entries.get(cache_entry, 0)))
    return min(free)


def _free_on_gpu(device: "torch.device | str") -> int:
    import torch

    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _value_bytes(device: "torch.device | str") -> int:
    import torch

    from epic_kit.models.transformer.parameters import training_dtype

    return training_dtype(torch.device(device), "torch").itemsize
